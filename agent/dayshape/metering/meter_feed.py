"""A live meter: from a message's values to the meter's own, and on to its ledger."""

import zlib
from datetime import tzinfo
from math import inf
from typing import Any, Final

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from dayshape.config.sources import DEFAULT_MAX_POWER_W, MeterSource
from dayshape.metering.backlog import LIVE_S, Backlog, BacklogState
from dayshape.metering.decoding import ABSENT, BadMessageError, Decoded, Pick, getter
from dayshape.metering.feed import LATE_S, MOST_PARTS, Feed
from dayshape.metering.ledger import Ledger
from dayshape.metering.slots import SlotsByDay
from dayshape.metering.stamps import SLOWEST_S, TRUSTED_AHEAD_S, SourceClock
from dayshape.records.readings import DAY_S, SourceHealth

# Two counters that are rounded apart, on each of three phases, differ by this much.
_ROUNDING_WH: Final = 6.0
# A single fall is what a device does when it restarts from an older total.
_FALLS_TO_PROVE_NET: Final = 2

_PART_EXPIRY_S: Final = 960.0
_FIRST_READING_S: Final = 900.0
# A negative number read as unsigned lies just under one of these, and near the power before it.
_WRAPS_W: Final = (2.0**16, 2.0**32, 2.0**32 / 10, 2.0**32 / 100, 2.0**32 / 1000)
_WRAP_STEP_W: Final = 8000.0
_EXCESSES_TO_REPORT: Final = 5
# Too much power for this long is no passing error code, and may be watts taken for kilowatts.
_LASTING_EXCESS_S: Final = 60.0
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
    backlog: BacklogState = field(default_factory=BacklogState)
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
        self._ledger = Ledger(
            state.backlog.ledger,
            max_power_w=source.max_power_w,
            on_change=source.on_change,
            timeout_s=source.timeout_s,
            sign_lags=any(value.negative_when for value in source.values("power")),
            sleeps=source.role in ("exclude", "part"),
        )
        self._backlog = Backlog(state.backlog, self._ledger)
        is_same, has_power = state.settings == settings, bool(source.values("power"))
        self._backlog.catch_up()
        self._ledger.resume(self._backlog.newest_s, same_counters=is_same, has_power=has_power)
        if not is_same:
            state.settings, state.totals, state.imports = settings, Totals(), ImportCounter()
        state.totals.forget_power()
        super().__init__(source, zone, state.clock)
        self._last_w, self._excesses, self._excess_since_s = 0.0, 0.0, inf
        self._part_expiry_s = inf if source.on_change else source.timeout_s or _PART_EXPIRY_S
        self._by_arrival = True
        self._says_net = getter(source.net_when) if source.net_when else None

    def patience_s(self) -> float:
        return self._ledger.longest_silence_s(LIVE_S, _FIRST_READING_S)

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
        accepted = self._vet(sums, time_s, now_s)
        if not sums:
            return False
        if self.source.invert:
            sums = _inverted(sums)
        clock = self.clock
        if stamp_s is None and not self._by_arrival and clock.wrong_by_s and clock.lag_readings > 1:
            self._backlog.retime(clock.wrong_by_s, clock.lag_readings - 1)
            self.has_late_readings = True
        self._by_arrival = stamp_s is None
        in_doubt = 0 if stamp_s is None else clock.in_doubt
        self._backlog.add((time_s, sums), stamp_s is not None, now_s, in_doubt)
        if now_s - time_s > LATE_S or now_s - self._ledger.earliest_s > LATE_S:
            self.has_late_readings = True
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

    def _vet(self, sums: dict[str, float | None], time_s: float, now_s: float) -> bool:
        """Mend or drop implausible power, and say whether any sound value is left."""
        watts, max_w = sums.get("power"), self.source.max_power_w
        if watts is not None and abs(watts - self._last_w) > 2 * _WRAP_STEP_W:
            watts = sums["power"] = self._unwrapped(watts, now_s)
        if watts is not None and abs(watts) <= max_w:
            self._last_w, self._excesses, self._excess_since_s = watts, 0.98 * self._excesses, inf
        elif watts is not None:
            why = f"power: {watts:.6g} W is beyond max_power_w; an error code, or a wrong unit?"
            self.tally.reject(why, now_s)
            self._excesses += 1
            if self._excesses >= _EXCESSES_TO_REPORT:
                remedy = "correct `unit`, or if the load is real, raise `max_power_w`"
                self._report(f"its power of {watts:.6g} W is too much for a home; {remedy}", now_s)
            self._excess_since_s = min(self._excess_since_s, time_s)
            is_lasting = time_s - self._excess_since_s >= _LASTING_EXCESS_S
            # With no counter to go by, dropping it would make a running device look silent.
            if is_lasting and abs(watts) < 1000 * max_w and len(self.state.totals.parts) == 1:
                return False
            del sums["power"]
        for value in sums.values():
            if value is not None:
                return True
        if sums:
            self.offline_by = self.source.topic
            self.tally.reject("the source, or one part of its sum, is unavailable", now_s)
        return False

    def _unwrapped(self, watts: float, now_s: float) -> float:
        for wrap_w in _WRAPS_W if self.source.max_power_w <= DEFAULT_MAX_POWER_W else ():
            # All ones is an error code, and whole thousands are rather watts taken for kilowatts.
            is_code = round(watts / wrap_w * 2**32) == 2**32 - 1 or watts == wrap_w - 1
            is_code = is_code or (self._last_w >= 0 and not watts % 1000)
            if watts < wrap_w and abs(watts - wrap_w - self._last_w) < _WRAP_STEP_W and not is_code:
                text = "its negative power comes as an unsigned number, and is read as negative"
                self._report(f"{text}; have the device's register read as signed", now_s)
                return watts - wrap_w
        return watts

    def _report(self, problem: str, now_s: float) -> None:
        self.tally.complain(f"The meter {self.source.topic}: {problem}.", now_s)

    def _report_faults(self, now_s: float) -> None:
        faults = self._ledger.faults()
        if faults.refused:
            self.tally.reject(faults.note, now_s)
            self.tally.rejected += faults.refused - 1
        if faults.note:
            self.tally.warn("counter", faults.note, now_s)
        if faults.problem:
            self._report(faults.problem, now_s)

    def health(self, now_s: float) -> SourceHealth:
        self._report_faults(now_s)
        health = super().health(now_s)
        # An inverter's counter may read anything while it sleeps.
        off_track_s = SLOWEST_S if self.source.role in ("grid", "load") else DAY_S
        if problem := self._ledger.lasting_problem(off_track_s):
            health.problems.append(f"The meter {self.source.topic}: {problem}.")
        return health

    def shown(self) -> dict[str, float]:
        parts = self.state.totals.parts
        live = {key: sum(v or 0.0 for v in values.values()) for key, values in parts.items()}
        sums: dict[str, float | None] = {**super().shown(), **live}
        if abs(sums.get("power") or 0) > self.source.max_power_w:
            del sums["power"]
        return {k: v or 0.0 for k, v in (_inverted(sums) if self.source.invert else sums).items()}

    def interrupt(self, now_s: float) -> None:
        self._backlog.catch_up()
        # A source that repeats itself is missed in good time, and may yet send a backlog.
        if self.source.on_change or self.offline_by:
            self._ledger.unavailable(now_s)
        self._ledger.interrupt(now_s)

    def clock_stepped(self, by_s: float, now_s: float) -> None:
        self.clock.lag_readings = 0
        self._backlog.catch_up()
        if by_s < 0 and self._by_arrival:
            self._backlog.rewind(-by_s)
        elif by_s > _FIRST_READING_S and self.source.on_change:
            self._ledger.unavailable(now_s - by_s)

    def take(self, now_s: float) -> SlotsByDay:
        days = self._backlog.take(now_s)
        self.has_late_readings = self._backlog.is_sorting
        self._report_faults(now_s)
        ahead_s = self._backlog.newest_s - now_s
        if ahead_s <= TRUSTED_AHEAD_S:
            self.tally.clear("gateway")
        else:
            text = f"this gateway's clock is {ahead_s / 3600:.1f} h behind the stored readings"
            self.tally.warn("gateway", text, now_s)
        return days


def _inverted(sums: dict[str, float | None]) -> dict[str, float | None]:
    return {
        _OPPOSITE.get(key, key): value if key in _OPPOSITE or value is None else -value
        for key, value in sums.items()
    }
