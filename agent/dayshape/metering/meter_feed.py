"""A live meter: its sums, its ledger, and the gateway's clock going wrong under it."""

import zlib
from datetime import tzinfo
from math import inf
from typing import Any, Final

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from dayshape.config.sources import MeterSource
from dayshape.metering.decoding import Decoded, Pick
from dayshape.metering.feed import LATE_S, Feed
from dayshape.metering.fields import ABSENT, getter
from dayshape.metering.meter_book import BOOT_S, LIVE_S, BookState, MeterBook
from dayshape.metering.pace import SLOWEST_S
from dayshape.metering.slots import Days
from dayshape.metering.stamps import TRUSTED_AHEAD_S, SourceClock
from dayshape.metering.totals import ImportCounter, Totals
from dayshape.records.readings import DAY_S

_PART_EXPIRY_S: Final = 960.0
_STEP_THAT_MATTERS_S: Final = 300.0
_MOST_CLOCK_BEHIND_S: Final = 30 * DAY_S
_EARLIEST_TRUE_TIME_S: Final = 1.75e9
_OPPOSITE: Final = {"energy": "energy_export", "energy_export": "energy"}


class MeterState(Struct, array_like=True):
    settings: int = 0  # a checksum of how values are read; counters read otherwise do not compare
    book: BookState = field(default_factory=BookState)
    totals: Totals = field(default_factory=Totals)
    clock: SourceClock = field(default_factory=SourceClock)
    imports: ImportCounter = field(default_factory=ImportCounter)


class MeterFeed(Feed):
    source: MeterSource

    def __init__(self, source: MeterSource, zone: tzinfo, state: MeterState | None) -> None:
        if source.values("energy"):
            source = replace(source, energy_interval=None)
        counters = (source.values("energy"), source.values("energy_export"), source.invert)
        settings = zlib.crc32(msgspec.json.encode(counters))
        self.state = state = state or MeterState(settings)
        if state.settings != settings:
            state.settings, state.totals, state.imports = settings, Totals(), ImportCounter()
            state.book.ledger.imports = state.book.ledger.exports = None
        state.totals.forget_power()
        state.book.ledger.interrupted_s = state.book.newest_s
        if source.on_change:
            state.book.ledger.held_w = None  # it may have changed while we were away
        super().__init__(source, zone, state.clock)
        self._book = MeterBook(source, state.book)
        self._part_expiry_s = inf if source.on_change else source.timeout_s or _PART_EXPIRY_S
        self._by_arrival = True
        self._says_net = getter(source.net_when) if source.net_when else None

    def patience_s(self) -> float:
        ledger, state = self._book.ledger, self.state.book.ledger
        if state.held_since_s > -inf or self.source.timeout_s:
            return max(ledger.patience_s(), 2.5 * state.pace.usual_s(), LIVE_S)
        return state.imports.pace.patience_s(LIVE_S, SLOWEST_S) if state.imports else BOOT_S

    def read(self, picks: list[Pick], document: Any, retained: bool, now_s: float) -> bool:
        if self._says_net and (said := self._says_net(document)) and said is not ABSENT:
            self.state.imports.is_net = True
        return super().read(picks, document, retained, now_s)

    def book(
        self, values: list[Decoded], stamp_s: float | None, retained: bool, now_s: float
    ) -> bool:
        if retained:
            # Its age is unknown, and a dead meter's last word stays on the broker for ever.
            self.remember(values)
            return False
        time_s = now_s if stamp_s is None else stamp_s
        sums = self.state.totals.update(values, time_s, self._part_expiry_s)
        self._keep_import_apart(sums)
        if self.source.invert:
            sums = _inverted(sums)
        accepted = self._vet(sums, now_s)
        if not sums:
            return False
        book, clock = self._book, self.clock
        if stamp_s is None and not self._by_arrival and clock.wrong_by_s and clock.lag_readings > 1:
            book.move_stamps(clock.wrong_by_s, clock.lag_readings - 1)
            self.has_late_readings = True
        self._by_arrival = stamp_s is None
        book.add((time_s, sums), stamp_s is not None, now_s)
        if now_s - time_s > LATE_S or now_s - book.ledger.earliest_s > LATE_S:
            self.has_late_readings = True
        for counter in book.ledger.counters:
            if counter.note:
                self._report_faults(now_s)
        return accepted

    def _keep_import_apart(self, sums: dict[str, float | None]) -> None:
        wh, export_wh = sums.get("energy"), sums.get("energy_export")
        if wh is None:
            return
        counter, counts_both = self.state.imports, self.source.counts_both_ways
        if export_wh is not None:
            wh = counter.read(wh, export_wh, counts_both=counts_both)
        elif "energy_export" in self.state.totals.parts and (counts_both or counter.is_net):
            wh = None  # the two only mean something when read together
        if wh is None:
            del sums["energy"]
        else:
            sums["energy"] = wh

    def _vet(self, sums: dict[str, float | None], now_s: float) -> bool:
        """Drop implausible power, and say whether any value is left."""
        watts = sums.get("power")
        if watts is not None and not abs(watts) <= self.source.max_power_w:
            del sums["power"]
            why = f"power: {watts:.6g} W is beyond max_power_w; an error code, or a wrong unit?"
            self.tally.reject(why, now_s)
        for value in sums.values():
            if value is not None:
                return True
        if sums:
            self.offline_by = self.source.topic
            self.tally.reject("the source, or one part of its sum, is unavailable", now_s)
        return False

    def _report_faults(self, now_s: float) -> None:
        for counter in self._book.ledger.counters:
            if counter.refused:
                self.tally.reject(counter.note, now_s)
                self.tally.rejected += counter.refused - 1
            if counter.note:
                self.tally.warn("counter", counter.note, now_s)
            counter.note, counter.refused = "", 0

    def shown(self) -> dict[str, float]:
        parts = self.state.totals.parts
        live = {key: sum(v or 0.0 for v in values.values()) for key, values in parts.items()}
        sums: dict[str, float | None] = {**super().shown(), **live}
        if abs(sums.get("power") or 0) > self.source.max_power_w:
            del sums["power"]
        return {k: v or 0.0 for k, v in (_inverted(sums) if self.source.invert else sums).items()}

    def interrupt(self, now_s: float) -> None:
        self._book.catch_up()
        # A source that repeats itself is missed in good time, and may yet send a backlog.
        if self.source.on_change or self.offline_by:
            self._book.unavailable(now_s)
        self.state.book.ledger.interrupted_s = now_s

    def clock_stepped(self, by_s: float, now_s: float) -> None:
        self.clock.lag_readings = 0
        book = self._book
        if abs(by_s) > _STEP_THAT_MATTERS_S and book.is_booting(now_s - by_s):
            book.move_arrivals(by_s)
            self.has_late_readings = True
        elif by_s < 0 and self._by_arrival:
            book.rewind(-by_s)
        elif by_s > BOOT_S and self.source.on_change:
            book.unavailable(now_s - by_s)

    def take(self, now_s: float) -> Days:
        days = self._book.take(now_s)
        self._report_faults(now_s)
        ahead_s = self.state.book.newest_s - now_s
        if ahead_s <= TRUSTED_AHEAD_S:
            self.tally.clear("gateway")
        elif (
            ahead_s > _MOST_CLOCK_BEHIND_S
            and now_s > _EARLIEST_TRUE_TIME_S
            and not self._book.is_booting(now_s)
        ):
            self._book.rewind(ahead_s)  # it was the earlier clock that was wrong
        else:
            text = f"this gateway's clock is {ahead_s / 3600:.1f} h behind the stored readings"
            self.tally.warn("gateway", text, now_s)
        return days


def _inverted(sums: dict[str, float | None]) -> dict[str, float | None]:
    return {
        _OPPOSITE.get(key, key): value if key in _OPPOSITE or value is None else -value
        for key, value in sums.items()
    }
