"""What all sources share: their topics, availability, keepalive, stamps and health."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import tzinfo
from functools import partial
from math import inf
from typing import Any, ClassVar, Final

from dayshape.config.sources import Keepalive, Source
from dayshape.metering.decoding import (
    BadMessageError,
    Decoded,
    Decoder,
    Pick,
    nothing_found,
    parse,
    wildcard_levels,
)
from dayshape.metering.stamps import SourceClock
from dayshape.records.readings import DAY_S, SourceHealth

log = logging.getLogger(__name__)

_LOG_EVERY_S: Final = 600.0
MOST_PARTS: Final = 32

# Takes a payload, its retain flag and the time.
Handler = Callable[[bytes, bool, float], None]

# A reading this old belongs to a slot that ended minutes ago.
LATE_S: Final = 420.0
# Long enough to outlast a sensor's pause. After it, a new identity was only a new battery.
_RIVAL_REMEMBERED_S: Final = 3600.0
_DOWN_WORDS: Final = ("offline", "false", "down", "0", "lost", "disconnected", "not connected")


class Tally:
    """What one source has delivered and what was wrong, for `health`, `check` and the log."""

    def __init__(self, topic: str) -> None:
        self.accepted = 0
        self.rejected = 0
        self.accepted_s: float | None = None
        self.last_rejection: str | None = None
        self._topic = topic
        self._warnings: dict[str, tuple[float, str]] = {}
        self._problem = (-inf, "")
        self._logged_s: dict[str, float] = {}

    def reject(self, why: str, now_s: float) -> None:
        self.rejected += 1
        self.last_rejection = why
        if self._may_log("", now_s):
            log.warning("%s: rejected (%d so far): %s", self._topic, self.rejected, why)

    def warn(self, subject: str, text: str, now_s: float) -> None:
        """Show `text` for a day, in place of any earlier warning on the subject."""
        is_new = subject not in self._warnings
        self._warnings[subject] = (now_s, text)
        if is_new and self._may_log(subject, now_s):
            log.warning("%s: %s", self._topic, text)

    def complain(self, text: str, now_s: float) -> None:
        """Show `text` as a problem for a day, in place of any earlier one."""
        self._problem = (now_s, text)
        if self._may_log("problem", now_s):
            log.warning("%s", text)

    def problems(self, now_s: float) -> list[str]:
        return [self._problem[1]] if now_s - self._problem[0] < DAY_S else []

    def clear(self, subject: str) -> None:
        self._warnings.pop(subject, None)

    def warnings(self, now_s: float) -> list[str]:
        self._warnings = {k: v for k, v in self._warnings.items() if now_s - v[0] < DAY_S}
        return [text for _, text in self._warnings.values()]

    def _may_log(self, subject: str, now_s: float) -> bool:
        if abs(now_s - self._logged_s.get(subject, -inf)) < _LOG_EVERY_S:
            return False
        self._logged_s[subject] = now_s
        return True


class Feed(ABC):
    """One configured source. Subclasses book its values."""

    MOST_BYTES: ClassVar[int] = 64 * 1024

    def __init__(self, source: Source, zone: tzinfo, clock: SourceClock | None = None) -> None:
        self.source = source
        self.decoder = Decoder(source, zone)
        self.tally = Tally(source.topic)
        self.clock = clock or SourceClock()
        self.has_late_readings = False
        # The topic that said the source is down, until it or a new reading says otherwise.
        self.offline_by: str | None = None
        # For `check`: the latest values, retained ones too, and why a message held none.
        self._latest: dict[tuple[str, str], float] = {}
        self.last_miss: str | None = None
        self.retained_s: float | None = None
        # On a shared topic: the device last heard, and the one before with the time of the change.
        self._device: str | None = None
        self._rival = ("", -inf)
        self._keepalive_s = -inf
        self._awaiting_unit: Callable[[float], None] | None = None

    @abstractmethod
    def patience_s(self) -> float:
        """Return the longest silence that is normal for this source."""

    @abstractmethod
    def book(
        self, values: list[Decoded], stamp_s: float | None, retained: bool, now_s: float
    ) -> bool:
        """Take a message's values, and say whether any was accepted."""

    @property
    def topics(self) -> list[str]:
        decoder = self.decoder
        return [*decoder.value_topics, *decoder.unit_topics, *self.source.availability_topics()]

    def handler(self, topic: str) -> Handler | None:
        if topic in self.decoder.unit_topics:
            return partial(self._on_unit, topic)
        if any(wildcard_levels(t, topic) is not None for t in self.source.availability_topics()):
            return partial(self._on_availability, topic)
        picks = self.decoder.picks(topic)
        return partial(self._on_values, picks) if picks else None

    def _document(self, payload: bytes) -> Any:
        if len(payload) > self.MOST_BYTES:
            raise BadMessageError(
                f"{len(payload)} bytes is over the limit of {self.MOST_BYTES // 1024} KiB"
            )
        return parse(payload)

    def _on_values(self, picks: list[Pick], payload: bytes, retained: bool, now_s: float) -> None:
        if self.decoder.unit_topics:
            # Home Assistant sends a state before its unit.
            is_first = self._awaiting_unit is None
            self._awaiting_unit = partial(self._on_values, picks, payload, retained)
            if is_first and not self.decoder.units and not any(p.conversion for p in picks):
                self.last_miss = "its unit has not been published; set `unit` in the config"
                return
        try:
            document = self._document(payload)
            if self.source.match and not self.decoder.is_ours(document):
                self.last_miss = "messages arrive, but none fits `match`"
            elif self.read(picks, document, retained, now_s):
                self.tally.accepted += 1
                self.tally.accepted_s = now_s
                self.offline_by = None
        except BadMessageError as error:
            self.tally.reject(str(error), now_s)

    def read(self, picks: list[Pick], document: Any, retained: bool, now_s: float) -> bool:
        problems: list[str] = []
        values = self.decoder.decode(picks, document, problems)
        if problems:
            self.tally.reject(problems[0], now_s)
        if values:
            if self.source.told_apart_by and not self.source.match:
                self._require_one_device(document, now_s)
            if retained:
                self.retained_s = now_s
            return self.book(values, self._stamp_s(document, retained, now_s), retained, now_s)
        if self.decoder.units:
            self.last_miss = f"its unit, {' '.join(self.decoder.units.values())!r}, does not fit"
        elif not problems:
            self.last_miss = nothing_found(picks, document)
            if not self.source.partial or type(document) is not dict:
                raise BadMessageError(self.last_miss)
        return False

    def _require_one_device(self, document: Any, now_s: float) -> None:
        """Refuse readings while several devices share the topic: one may be in a freezer."""
        found = document if type(document) is dict else {}
        keys = [key for key in self.source.told_apart_by if key in found]
        device = ", ".join(f"{key}: {str(found[key])[:40]!r}" for key in keys)
        if self._device not in (None, device):
            self._rival = self._device, now_s
        self._device = device
        rival, heard_s = self._rival
        if now_s - heard_s < _RIVAL_REMEMBERED_S:
            raise BadMessageError(
                f"several devices share this topic; add `match: {{{device}}}` "
                f"or `match: {{{rival}}}`"
            )

    def _stamp_s(self, document: Any, retained: bool, now_s: float) -> float | None:
        try:
            stamp = self.decoder.stamp(document)
        except BadMessageError as error:
            self.tally.warn("clock", f"time: {error}; arrival time is used", now_s)
            return None
        if stamp is None:
            if self.decoder.get_time and not self.source.device:
                self.tally.warn("clock", "time: the field is absent; arrival time is used", now_s)
            return None
        # A retained message is old by nature, and says nothing about the source's clock.
        stamp_s = (SourceClock() if retained else self.clock).time_of(*stamp, now_s)
        if stamp_s is not None:
            self.tally.clear("clock")
        elif not retained:
            lag_h = min(abs(now_s - stamp[0]) / 3600, 1e9)
            way = "behind" if now_s > stamp[0] else "ahead"
            text = f"its clock is {lag_h:.2f} h {way}, so arrival time is used; check its time zone"
            self.tally.warn("clock", text, now_s)
        return stamp_s

    def _on_unit(self, topic: str, payload: bytes, _retained: bool, now_s: float) -> None:
        unit = payload[:40].decode(errors="replace").strip().strip('"').replace("\\u00b0", "°")
        if self.decoder.units.get(topic) != unit:
            self.decoder.units[topic] = unit
            if self._awaiting_unit:
                self._awaiting_unit(now_s)

    def _on_availability(self, topic: str, payload: bytes, _retained: bool, now_s: float) -> None:
        try:
            said = self._document(payload)
        except BadMessageError as error:
            self.tally.reject(f"availability: {error}", now_s)
            return
        word = said.get("state") if type(said) is dict else said
        if type(word) in (str, bool, int) and str(word).lower().replace("_", " ") in _DOWN_WORDS:
            self.offline_by = topic
            self.interrupt(now_s)
        elif self.offline_by == topic:
            self.offline_by = None

    def remember(self, values: list[Decoded]) -> None:
        if len(self._latest) < MOST_PARTS * len(self.source.QUANTITIES):
            self._latest.update({(key, part): v for key, part, v in values if v is not None})

    def shown(self) -> dict[str, float]:
        """Return the latest value for each key, as `check` and `init` show it."""
        sums: dict[str, float] = {}
        for (key, _), value in self._latest.items():
            sums[key] = sums.get(key, 0.0) + value
        return sums

    @abstractmethod
    def interrupt(self, now_s: float) -> None:
        """The source or the broker went away, so its last values no longer hold."""

    def connected(self) -> None:
        self._keepalive_s = -inf

    def keepalive(self, now_s: float) -> tuple[str, bytes] | None:
        wanted = self.source.keepalive
        if not isinstance(wanted, Keepalive) or 0 <= now_s - self._keepalive_s < wanted.every_s:
            return None
        # A device that restarted needs asking for everything again.
        silent = now_s - (self.tally.accepted_s or -inf) > 2 * wanted.every_s
        is_first, self._keepalive_s = silent or self._keepalive_s == -inf, now_s
        first = wanted.payload if wanted.first_payload is None else wanted.first_payload
        return wanted.topic, (first if is_first else wanted.payload).encode()

    def health(self, now_s: float) -> SourceHealth:
        tally = self.tally
        age_s = None if tally.accepted_s is None else max(now_s - tally.accepted_s, 0)
        heard_s = self.retained_s if tally.accepted_s is None else tally.accepted_s
        if self.offline_by:
            state = "offline"
        elif heard_s is not None and now_s - heard_s > self.patience_s():
            state = "stale"
        else:
            state = "waiting" if age_s is None else "ok"
        return SourceHealth(
            topic=self.source.topic,
            kind=self.source.KIND,
            state=state,
            age_s=None if age_s is None else round(age_s, 1),
            accepted=tally.accepted,
            rejected=tally.rejected,
            last_rejection=tally.last_rejection,
            warnings=tally.warnings(now_s),
            problems=tally.problems(now_s),
        )
