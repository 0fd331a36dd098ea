"""What all sources share: their topics, availability, keepalive, stamps and health."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import tzinfo
from functools import partial
from math import inf
from typing import Any, ClassVar, Final

from dayshape.config.sources import Keepalive, Source, is_external
from dayshape.metering.decoding import (
    ABSENT,
    BadMessageError,
    Decoded,
    Decoder,
    Pick,
    getter,
    instants,
    nothing_found,
    parse,
    wildcard_levels,
)
from dayshape.metering.stamps import SourceClock
from dayshape.records.readings import DAY_S, HOUR_S, SourceHealth

log = logging.getLogger(__name__)

# Takes a payload, its retain flag and the time.
Handler = Callable[[bytes, bool, float], None]

_LOG_EVERY_S: Final = 600.0
# Long enough to outlast a sensor's pause. After it, a new identity was only a new battery.
_RIVAL_REMEMBERED_S: Final = 3600.0
_DOWN_WORDS: Final = ("offline", "false", "down", "0", "lost", "disconnected", "not connected")


class Tally:
    """What one source has delivered and what was wrong, for `health`, `check` and the log."""

    def __init__(self, topic: str) -> None:
        self._topic, self.accepted, self.rejected = topic, 0, 0
        self.accepted_s: float | None = None
        self.last_rejection: str | None = None
        self.warnings: dict[str, tuple[float, str]] = {}  # the latest on each subject
        self._logged_s: dict[str, float] = {}

    def reject(self, why: str, now_s: float, count: int = 1) -> None:
        self.rejected, self.last_rejection = self.rejected + count, why
        self._log("rejected", f"rejected ({self.rejected} so far): {why}", now_s)

    def warn(self, subject: str, text: str, now_s: float) -> None:
        """Show `text` for a day, in place of any earlier warning on the subject."""
        # A problem is logged for as long as it recurs, and anything else once.
        if subject == "problem" or now_s - self.warnings.get(subject, (-inf,))[0] >= DAY_S:
            self._log(subject, text, now_s)
        self.warnings[subject] = now_s, text

    def _log(self, subject: str, text: str, now_s: float) -> None:
        if abs(now_s - self._logged_s.get(subject, -inf)) >= _LOG_EVERY_S:
            self._logged_s[subject] = now_s
            log.warning("%s: %s", self._topic, text)


class Feed(ABC):
    """One configured source."""

    MOST_BYTES: ClassVar[int] = 64 * 1024

    def __init__(self, source: Source, zone: tzinfo, clock: SourceClock | None = None) -> None:
        self.source, self.clock = source, clock or SourceClock()
        self.decoder, self.tally = Decoder(source, zone), Tally(source.topic)
        self.topics = self.decoder.value_topics + self.decoder.unit_topics
        self.topics += source.availability_topics()
        self.has_late_readings = False
        # The topic that said the source is down, until it or a new reading says otherwise.
        self.offline_by: str | None = None
        # For `check`: the latest values, retained ones too, and why a message held none.
        self._latest: dict[str, float] = {}
        self.last_miss: str | None = None
        self._retained_s = inf
        # On a shared topic: the device last heard, and the one before with the time of the change.
        self._match = [(getter(field), wanted.lower()) for field, wanted in source.match.items()]
        self._device: str | None = None
        self._rival = "", -inf
        self.keepalive_s = -inf  # when one was last sent on this connection
        self._awaiting_unit: Callable[[float], None] | None = None

    @abstractmethod
    def patience_s(self) -> float:
        """Return the longest silence that is normal for this source."""

    @abstractmethod
    def read(self, picks: list[Pick], document: Any, retained: bool, now_s: float) -> bool:
        """Take a message's values, and say whether any was accepted."""

    @abstractmethod
    def interrupt(self, now_s: float) -> None:
        """The source or the broker went away."""

    def handler(self, topic: str) -> Handler | None:
        if topic in self.decoder.unit_topics:
            return partial(self._on_unit, topic)
        if any(wildcard_levels(t, topic) is not None for t in self.source.availability_topics()):
            return partial(self._on_availability, topic)
        picks = self.decoder.picks(topic)
        return partial(self._on_values, picks) if picks else None

    def _on_values(self, picks: list[Pick], payload: bytes, retained: bool, now_s: float) -> None:
        if self.decoder.unit_topics:
            # Home Assistant sends a state before its unit.
            is_first = self._awaiting_unit is None
            self._awaiting_unit = partial(self._on_values, picks, payload, retained)
            if is_first and not self.decoder.units and not any(p.conversion for p in picks):
                self.last_miss = "its unit has not been published; set `unit` in the config"
                return
        try:
            document = parse(payload, self.MOST_BYTES)
            if self._match and any(str(get(document)).lower() != to for get, to in self._match):
                self.last_miss = "messages arrive, but none fits `match`"
            elif self.read(picks, document, retained, now_s):
                self.tally.accepted += 1
                self.tally.accepted_s, self.offline_by = now_s, None
        except BadMessageError as error:
            self.tally.reject(str(error), now_s)

    def _on_unit(self, topic: str, payload: bytes, _retained: bool, now_s: float) -> None:
        unit = payload[:40].decode(errors="replace").strip().strip('"').replace("\\u00b0", "°")
        if self.decoder.units.get(topic) != unit:
            self.decoder.units[topic] = unit
            if self._awaiting_unit:
                self._awaiting_unit(now_s)

    def _on_availability(self, topic: str, payload: bytes, _retained: bool, now_s: float) -> None:
        try:
            said = parse(payload, self.MOST_BYTES)
        except BadMessageError as error:
            self.tally.reject(f"availability: {error}", now_s)
            return
        word = said.get("state") if type(said) is dict else said
        if type(word) in (str, bool, int) and str(word).lower().replace("_", " ") in _DOWN_WORDS:
            self.offline_by = topic
            self.interrupt(now_s)
        elif self.offline_by == topic:
            self.offline_by = None

    def _decode(
        self, picks: list[Pick], document: Any, retained: bool, now_s: float
    ) -> tuple[list[Decoded], float | None]:
        """Return a message's values, and its own time if that is to be believed."""
        problems: list[str] = []
        values = self.decoder.decode(picks, document, problems)
        if problems:
            self.tally.reject(problems[0], now_s)
        if values:
            if self.source.told_apart_by and not self._match:
                self._require_one_device(document, now_s)
            if retained:
                self._retained_s = now_s
            get = self.decoder.get_time
            return values, self._stamp_s(get(document), document, retained, now_s) if get else None
        if self.decoder.units:
            self.last_miss = f"its unit, {' '.join(self.decoder.units.values())!r}, does not fit"
        elif not problems:
            self.last_miss = nothing_found(picks, document)
            if not self.source.partial or type(document) is not dict:
                raise BadMessageError(self.last_miss)
        return [], None

    def _require_one_device(self, document: Any, now_s: float) -> None:
        """Refuse readings while several devices share the topic: one may be in a freezer."""
        keys = [k for k in self.source.told_apart_by if type(document) is dict and k in document]
        device = ", ".join(f"{key}: {str(document[key])[:40]!r}" for key in keys)
        if self._device not in (None, device):
            self._rival = self._device, now_s
        self._device, (rival, heard_s) = device, self._rival
        if now_s - heard_s < _RIVAL_REMEMBERED_S:
            remedy = f"add `match: {{{device}}}` or `match: {{{rival}}}`"
            raise BadMessageError(f"several devices share this topic; {remedy}")

    def _stamp_s(self, found: Any, document: Any, retained: bool, now_s: float) -> float | None:
        if found is None or found is ABSENT:
            if not self.source.device:
                self.tally.warn("clock", "time: the field is absent; arrival time is used", now_s)
            return None
        try:
            earliest_s, latest_s = instants(found, self.decoder.zone(document))
        except BadMessageError as error:
            self.tally.warn("clock", f"time: {error}; arrival time is used", now_s)
            return None
        # A retained message is old by nature, and says nothing about the source's clock.
        stamp_s = (SourceClock() if retained else self.clock).time_of(earliest_s, latest_s, now_s)
        if stamp_s is not None:
            self.tally.warnings.pop("clock", None)
        elif not retained:
            lag_h = min(abs(now_s - earliest_s) / HOUR_S, 1e9)
            way = "behind" if now_s > earliest_s else "ahead"
            text = f"its clock is {lag_h:.2f} h {way}, so arrival time is used; check its time zone"
            self.tally.warn("clock", text, now_s)
        return stamp_s

    def shown(self) -> dict[str, float]:
        """Return the latest value for each key, as `check` and `init` show it."""
        return dict(self._latest)

    def keepalive(self, now_s: float) -> tuple[str, bytes] | None:
        """Return the message that is due, if the source publishes only while it is asked."""
        wanted, since_s = self.source.keepalive, now_s - self.keepalive_s
        if not isinstance(wanted, Keepalive) or 0 <= since_s < wanted.every_s:
            return None
        self.keepalive_s = now_s
        # A device that restarted needs asking for everything again.
        is_first = since_s == inf or now_s - (self.tally.accepted_s or -inf) > 2 * wanted.every_s
        first = wanted.payload if wanted.first_payload is None else wanted.first_payload
        return wanted.topic, (first if is_first else wanted.payload).encode()

    def health(self, now_s: float) -> SourceHealth:
        tally, heard_s = self.tally, self.tally.accepted_s
        if is_external(self.source.entity or ""):
            state = "statistics"  # nothing live is awaited
        elif self.offline_by:
            state = "offline"
        elif now_s - (self._retained_s if heard_s is None else heard_s) > self.patience_s():
            state = "stale"
        else:
            state = "waiting" if heard_s is None else "ok"
        said = {key: text for key, (at_s, text) in tally.warnings.items() if now_s - at_s < DAY_S}
        return SourceHealth(
            topic=self.source.topic,
            kind=self.source.KIND,
            state=state,
            age_s=None if heard_s is None else round(max(now_s - heard_s, 0), 1),
            accepted=tally.accepted,
            rejected=tally.rejected,
            last_rejection=tally.last_rejection,
            problems=[said.pop("problem")] if "problem" in said else [],
            warnings=list(said.values()),
        )
