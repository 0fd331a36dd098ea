"""A live meter: its sums, its ledger, and the gateway's clock going wrong under it."""

import zlib
from datetime import tzinfo
from math import inf
from typing import Final

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from dayshape.config.sources import MeterSource
from dayshape.metering.decoding import Decoded
from dayshape.metering.feed import LATE_S, Feed
from dayshape.metering.meter_book import BookState, MeterBook, Reading
from dayshape.metering.pace import SLOWEST_S
from dayshape.metering.slots import Days, merge
from dayshape.metering.stamps import TRUSTED_AHEAD_S, SourceClock
from dayshape.metering.totals import Totals
from dayshape.records.readings import DAY_S

_LIVE_S: Final = 120.0
_PART_EXPIRY_S: Final = 960.0
# A gateway without a clock of its own learns the time within minutes of booting.
_BOOT_S: Final = 900.0
_MOST_BOOT_READINGS: Final = 3000
_STEP_THAT_MATTERS_S: Final = 300.0
_MOST_CLOCK_BEHIND_S: Final = 30 * DAY_S
_EARLIEST_TRUE_TIME_S: Final = 1.75e9
_OPPOSITE: Final = {"energy": "energy_export", "energy_export": "energy"}


class MeterState(Struct, array_like=True):
    settings: int = 0  # a checksum of how values are read; counters read otherwise do not compare
    book: BookState = field(default_factory=BookState)
    totals: Totals = field(default_factory=Totals)
    clock: SourceClock = field(default_factory=SourceClock)


class Boot(Struct):
    """What was booked by arrival time since the start, kept in case that time was wrong."""

    state: bytes
    readings: list[Reading] = []
    booked: Days = {}


class MeterFeed(Feed):
    source: MeterSource

    def __init__(self, source: MeterSource, zone: tzinfo, state: MeterState | None) -> None:
        if source.values("energy"):
            source = replace(source, energy_interval=None)
        counters = (source.values("energy"), source.values("energy_export"), source.invert)
        settings = zlib.crc32(msgspec.json.encode(counters))
        self.state = state = state or MeterState(settings)
        if state.settings != settings:
            state.settings, state.totals = settings, Totals()
            state.book.ledger.imports = state.book.ledger.exports = None
        state.totals.forget_power()
        state.book.ledger.interrupted_s = state.book.newest_s
        if source.on_change:
            state.book.ledger.held_w = None  # it may have changed while we were away
        super().__init__(source, zone, state.clock)
        self._book = MeterBook(source, state.book)
        self._boot: Boot | None = Boot(msgspec.msgpack.encode(state.book))
        self._part_expiry_s = inf if source.on_change else source.timeout_s or _PART_EXPIRY_S
        self._has_flag = any(value.negative_when for value in source.values("power"))
        self._earlier_w = 0.0
        self._by_arrival = True

    def patience_s(self) -> float:
        ledger, state = self._book.ledger, self.state.book.ledger
        if state.held_since_s > -inf or self.source.timeout_s:
            return max(ledger.patience_s(), 2.5 * state.pace.usual_s(), _LIVE_S)
        return state.imports.pace.patience_s(_LIVE_S, SLOWEST_S) if state.imports else _BOOT_S

    def book(
        self, values: list[Decoded], stamp_s: float | None, retained: bool, now_s: float
    ) -> bool:
        if retained:
            # Its age is unknown, and a dead meter's last word stays on the broker for ever.
            self.remember(values)
            return False
        time_s = now_s if stamp_s is None else stamp_s
        sums = self.state.totals.update(values, time_s, self._part_expiry_s)
        if self.source.invert:
            sums = _inverted(sums)
        accepted = self._vet(sums, now_s)
        if not sums:
            return False
        if stamp_s is None and not self._by_arrival:
            self._leave_wrong_clock(now_s)
        self._by_arrival = stamp_s is None
        if self._boot:
            self._note_boot(self._boot, (time_s, sums))
        book = self._book
        book.add((time_s, sums), stamp_s is not None, now_s - time_s > _LIVE_S, now_s)
        if now_s - time_s > LATE_S or now_s - book.ledger.earliest_s > LATE_S:
            self.has_late_readings = True
        for counter in book.ledger.counters:
            if counter.note:
                self._report_faults(now_s)
        return accepted

    def _leave_wrong_clock(self, now_s: float) -> None:
        """The hours by which a source's stamps prove to be behind were no outage."""
        self._book.catch_up()
        if 0 < self.clock.wrong_by_s <= now_s - self.state.book.newest_s:
            self._rewind(-self.clock.wrong_by_s)

    def _vet(self, sums: dict[str, float | None], now_s: float) -> bool:
        """Drop or mend implausible power, and say whether any value is left."""
        watts = sums.get("power")
        if watts is not None and not abs(watts) <= self.source.max_power_w:
            del sums["power"]
            why = f"power: {watts:.6g} W is beyond max_power_w; an error code, or a wrong unit?"
            self.tally.reject(why, now_s)
        elif watts is not None and self._has_flag:
            self._mend_direction(watts)
        for value in sums.values():
            if value is not None:
                return True
        if sums:
            self.offline_by = self.source.topic
            self.tally.reject("the source, or one part of its sum, is unavailable", now_s)
        return False

    def _mend_direction(self, watts: float) -> None:
        """Some clamps send a new size with the old direction, and the new direction next."""
        ledger = self.state.book.ledger
        held_w = ledger.held_w or 0.0
        if held_w * watts < 0 and abs(held_w + watts) < 0.2 * abs(held_w - self._earlier_w):
            self._book.ledger.reverse_held()
        self._earlier_w = ledger.held_w or 0.0

    def _report_faults(self, now_s: float) -> None:
        for counter in self._book.ledger.counters:
            if counter.refused:
                self.tally.reject(counter.note, now_s)
                self.tally.rejected += counter.refused - 1
            if counter.note:
                self.tally.warn("counter", counter.note, now_s)
            counter.note, counter.refused = "", 0

    def _note_boot(self, boot: Boot, reading: Reading) -> None:
        boot.readings.append(reading)
        if (
            not self._by_arrival
            or reading[0] - boot.readings[0][0] > _BOOT_S
            or len(boot.readings) > _MOST_BOOT_READINGS
        ):
            self._boot = None

    def shown(self) -> dict[str, float]:
        parts = self.state.totals.parts
        live = {key: sum(v or 0.0 for v in values.values()) for key, values in parts.items()}
        sums: dict[str, float | None] = {**super().shown(), **live}
        return {k: v or 0.0 for k, v in (_inverted(sums) if self.source.invert else sums).items()}

    def interrupt(self, now_s: float) -> None:
        self._book.catch_up()
        # A source that repeats itself is missed in good time, and may yet send a backlog.
        if self.source.on_change or self.offline_by:
            self._book.ledger.unavailable(now_s)
        self.state.book.ledger.interrupted_s = now_s

    def clock_stepped(self, by_s: float, now_s: float) -> None:
        self.clock.lag_readings = 0
        if self._boot and abs(by_s) > _STEP_THAT_MATTERS_S:
            self._rebook(self._boot, by_s)
        elif by_s < 0 and self._by_arrival:
            self._rewind(-by_s)
        elif by_s > _BOOT_S and self.source.on_change:
            self._book.ledger.unavailable(now_s - by_s)

    def _rebook(self, boot: Boot, by_s: float) -> None:
        """Take back what was booked under the wrong clock, and book it at the right time."""
        self._boot = None
        self.state.book = msgspec.msgpack.decode(boot.state, type=BookState)
        self._book = MeterBook(self.source, self.state.book)
        merge(self._book.ledger.days, boot.booked, -1)
        for time_s, sums in boot.readings:
            self._book.add((time_s + by_s, sums), False, False, time_s + by_s)
        self.has_late_readings = bool(boot.readings)

    def _rewind(self, by_s: float) -> None:
        self._book.catch_up()
        self._book.ledger.rewind(by_s)
        self.state.book.newest_s -= by_s

    def take(self, now_s: float) -> Days:
        days = self._book.take(now_s)
        self._report_faults(now_s)
        if self._boot:
            merge(self._boot.booked, days)
        ahead_s = self.state.book.newest_s - now_s
        if ahead_s <= TRUSTED_AHEAD_S:
            self.tally.clear("gateway")
        elif ahead_s > _MOST_CLOCK_BEHIND_S and now_s > _EARLIEST_TRUE_TIME_S and not self._boot:
            self._rewind(ahead_s)  # it was the earlier clock that was wrong
        else:
            text = f"this gateway's clock is {ahead_s / 3600:.1f} h behind the stored readings"
            self.tally.warn("gateway", text, now_s)
        return days


def _inverted(sums: dict[str, float | None]) -> dict[str, float | None]:
    return {
        _OPPOSITE.get(key, key): value if key in _OPPOSITE or value is None else -value
        for key, value in sums.items()
    }
