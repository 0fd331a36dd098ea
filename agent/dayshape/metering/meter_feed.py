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
from dayshape.metering.feed import LATE_S, MOST_PARTS, Feed
from dayshape.metering.fields import ABSENT, BadMessageError, getter
from dayshape.metering.meter_book import BOOT_S, LIVE_S, BookState, MeterBook
from dayshape.metering.slots import Days
from dayshape.metering.stamps import SLOWEST_S, TRUSTED_AHEAD_S, SourceClock
from dayshape.records.readings import DAY_S

# Two counters that are rounded apart, on each of three phases, differ by this much.
_ROUNDING_WH: Final = 6.0
# A single fall is what a device does when it restarts from an older total.
_FALLS_TO_PROVE_NET: Final = 2

_PART_EXPIRY_S: Final = 960.0
_STEP_THAT_MATTERS_S: Final = 300.0
_MOST_CLOCK_BEHIND_S: Final = 30 * DAY_S
_EARLIEST_TRUE_TIME_S: Final = 1.75e9
_OPPOSITE: Final = {"energy": "energy_export", "energy_export": "energy"}


class Totals(Struct, array_like=True):
    # By the source's key, then by part. A part is None while it is unavailable.
    parts: dict[str, dict[str, float | None]] = {}
    # What late-coming parts of a counter read at first, which is not energy used since.
    origins: dict[str, float] = {}
    power_heard_s: dict[str, float] = {}

    def update(
        self, values: list[Decoded], time_s: float, expiry_s: float
    ) -> dict[str, float | None]:
        """Return the new sum for each key in `values`, or None while a part of it is unknown."""
        sums: dict[str, float | None] = {}
        begun = list(self.parts)
        for key, part, value in values:
            parts = self.parts.get(key)
            if parts is None or part not in parts:
                if value is None:
                    continue  # a phase that the installation does not have
                parts = self.parts.setdefault(key, {})
                if len(parts) >= MOST_PARTS:
                    raise BadMessageError(f"{key}: more than {MOST_PARTS} topics match")
                if key != "power" and key in begun:
                    self.origins[key] = self.origins.get(key, 0.0) + value
            parts[part] = sums[key] = value
            if key == "power":
                self.power_heard_s[part] = time_s
        for key in sums:
            if len(self.parts[key]) > 1:
                sums[key] = self._sum(key, time_s - expiry_s)
        return sums

    def _sum(self, key: str, fresh_since_s: float) -> float | None:
        if key == "power" and min(self.power_heard_s.values()) < fresh_since_s:
            return None
        total, origin = 0.0, self.origins.get(key, 0.0)
        for value in self.parts[key].values():
            if value is None:
                return None
            total += value
        return total - origin if total >= origin else total  # below it only after a reset

    def forget_power(self) -> None:
        self.parts.pop("power", None)
        self.power_heard_s.clear()


class ImportCounter(Struct, array_like=True):
    """Import alone, from a counter that export moves too, and the export counter beside it.

    A net counter falls with export. Nothing in a message need say so, but it shows when the two
    counters move against each other.
    """

    is_net: bool = False
    falls: int = 0
    last_wh: float | None = None
    last_export_wh: float = 0.0
    # The export until the counter proved net, which stays out so that the result does not jump.
    earlier_export_wh: float = 0.0
    imported_wh: float = 0.0

    def read(self, wh: float, export_wh: float, *, counts_both: bool) -> float | None:
        """Return the total imported, or None while a fall may yet prove the counter net."""
        if counts_both:
            wh -= export_wh
        elif self.is_net or self._proves_net(wh, export_wh):
            since_wh = export_wh - self.earlier_export_wh
            wh += since_wh if since_wh >= 0 else export_wh  # below it only after a reset
        else:
            return None if self.falls else wh
        if not 0 < self.imported_wh - wh <= _ROUNDING_WH:
            self.imported_wh = max(wh, 0.0)
        return self.imported_wh

    def _proves_net(self, wh: float, export_wh: float) -> bool:
        fall_wh = 0.0 if self.last_wh is None else self.last_wh - wh
        rise_wh = export_wh - self.last_export_wh
        if rise_wh > 0 and 0 < fall_wh <= rise_wh + _ROUNDING_WH:
            self.falls += 1
        elif fall_wh or rise_wh:
            self.falls = 0
        self.is_net = self.falls >= _FALLS_TO_PROVE_NET
        if not self.falls:
            self.earlier_export_wh = export_wh if wh >= 0 else 0.0
        self.last_wh, self.last_export_wh = wh, export_wh
        return self.is_net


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
