"""A live meter: from a message's values to the meter's own sums, and on to its backlog."""

import zlib
from datetime import tzinfo
from math import inf
from typing import Any, Final

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from dayshape.config.sources import DEFAULT_MAX_POWER_W, MeterSource
from dayshape.metering.backlog import Backlog
from dayshape.metering.counter import Faults
from dayshape.metering.decoding import ABSENT, BadMessageError, Decoded, Pick, getter
from dayshape.metering.feed import Feed
from dayshape.metering.ledger import Sums
from dayshape.metering.register import Traits
from dayshape.metering.slots import SlotsByDay
from dayshape.metering.stamps import SLOWEST_S, TRUSTED_AHEAD_S, SourceClock
from dayshape.records.readings import DAY_S, HOUR_S, SourceHealth

# Two counters that are rounded apart, on each of three phases, differ by this much.
_ROUNDING_WH: Final = 6.0
# A single fall is what a device does when it restarts from an older total.
_FALLS_TO_PROVE_NET: Final = 2
_MOST_PARTS: Final = 32
_PART_EXPIRY_S: Final = 960.0
# A negative number read as unsigned lies just under one of these, and near the power before it.
_WRAPS_W: Final = (2.0**16, 2.0**32, 2.0**32 / 10, 2.0**32 / 100, 2.0**32 / 1000)
_WRAP_STEP_W: Final = 8000.0
_EXCESSES_TO_REPORT: Final = 5
# Too much power for this long is no passing error code, and may be watts taken for kilowatts.
_LASTING_EXCESS_S: Final = 60.0
_OPPOSITE: Final = {"energy": "energy_export", "energy_export": "energy"}


class Parts(Struct, array_like=True):
    """The latest value of each phase, tariff or inverter that a meter sums."""

    # By the source's key, then by part. A part is None while it is unavailable.
    values: dict[str, dict[str, float | None]] = {}
    # What new parts have added to each counter, which is not energy used. The ledger takes it.
    joined_wh: dict[str, float] = {}
    power_heard_s: dict[str, float] = {}
    # For a counter of which one part has jumped: the parts that have not reported since.
    awaited: dict[str, set[str]] = {}

    def update(self, values: list[Decoded], time_s: float, expiry_s: float) -> Sums:
        """Return the new sum for each key in `values`, or None while a part of it is unknown."""
        sums: Sums = {}
        begun, jumped = [*self.values], []
        for key, part, value in values:
            if not (parts := self.values.get(key)) or part not in parts:
                if value is None:
                    continue  # a phase that the installation does not have
                if len(parts := self.values.setdefault(key, {})) >= _MOST_PARTS:
                    raise BadMessageError(f"{key}: more than {_MOST_PARTS} topics match")
                if key in _OPPOSITE and key in begun:
                    self.joined_wh[key] = self.joined_wh.get(key, 0.0) + value
            if key == "power":
                self.power_heard_s[part] = time_s
            elif len(parts) > 1 and key in _OPPOSITE and _has_jumped(parts.get(part), value):
                jumped.append(key)
            parts[part] = sums[key] = value
        for key in sums:
            if len(known := self.values[key].values()) > 1:
                is_stale = key == "power" and min(self.power_heard_s.values()) < time_s - expiry_s
                sums[key] = None if is_stale or None in known else sum(filter(None, known))
        for key in {*jumped, *self.awaited} & sums.keys() if jumped or self.awaited else ():
            if self._is_midway(key, {part for of, part, _ in values if of == key}):
                del sums[key]
        return sums

    def _is_midway(self, key: str, heard: set[str]) -> bool:
        """Say whether a jump is still running through a report, whose sum no meter ever read.

        The report is over once every part has spoken, or one speaks again.
        """
        awaited = self.awaited.pop(key, None) or set(self.values[key])
        if heard < awaited:
            self.awaited[key] = awaited - heard
        return key in self.awaited


def _has_jumped(last_wh: float | None, wh: float | None) -> bool:
    return last_wh is not None and wh is not None and not 0 <= wh - last_wh <= abs(last_wh)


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

    def read(self, wh: float, export_wh: float | None, counts_both: bool) -> float | None:
        """Return the total imported, or None while that cannot be told."""
        if export_wh is None:
            return None if counts_both or self.is_net else wh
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
        if fall_wh or rise_wh:
            is_export = rise_wh > 0 and 0 < fall_wh <= rise_wh + _ROUNDING_WH
            self.falls = self.falls + 1 if is_export else 0
        if not self.falls:
            self.earlier_export_wh = export_wh if wh >= 0 else 0.0
        self.last_wh, self.last_export_wh = wh, export_wh
        self.is_net = self.falls >= _FALLS_TO_PROVE_NET
        return self.is_net


class SavedMeter(Struct, array_like=True):
    settings: int = 0  # a checksum of how counters are read; those read otherwise do not compare
    backlog: Backlog = field(default_factory=Backlog)
    parts: Parts = field(default_factory=Parts)
    clock: SourceClock = field(default_factory=SourceClock)
    imports: ImportCounter = field(default_factory=ImportCounter)


class MeterFeed(Feed):
    source: MeterSource

    def __init__(self, source: MeterSource, zone: tzinfo, saved: SavedMeter) -> None:
        if source.values("energy"):
            source = replace(source, energy_interval=None)
        super().__init__(source, zone, saved.clock)
        counters = source.values("energy"), source.values("energy_export"), source.invert
        settings = zlib.crc32(msgspec.json.encode(counters))
        if not (is_same := saved.settings == settings):
            saved = SavedMeter(settings, saved.backlog, clock=saved.clock)
        self.saved, self._backlog, self._parts = saved, saved.backlog, saved.parts
        self._parts.values.pop("power", None)
        self._parts.power_heard_s.clear()
        traits = Traits(
            max_power_w=source.max_power_w,
            on_change=source.on_change,
            timeout_s=source.timeout_s,
            sign_lags=any(value.negative_when for value in source.values("power")),
            sleeps=source.role in ("exclude", "part"),
        )
        self._faults, self._retained = Faults(), Parts()
        self._backlog.start(traits, self._faults, is_same, bool(source.values("power")))
        self._last_w, self._excesses, self._excess_since_s = 0.0, 0.0, inf
        self._part_expiry_s = inf if source.on_change else source.timeout_s or _PART_EXPIRY_S
        self._says_net = getter(source.net_when) if source.net_when else None

    def patience_s(self) -> float:
        return self._backlog.patience_s()

    def read(self, picks: list[Pick], document: Any, retained: bool, now_s: float) -> bool:
        if self._says_net and (said := self._says_net(document)) and said is not ABSENT:
            self.saved.imports.is_net = True
        values, stamp_s = self._decode(picks, document, retained, now_s)
        if retained:
            # Its age is unknown, and a dead meter's last word stays on the broker for ever.
            self._retained.update([one for one in values if one[2] is not None], now_s, inf)
            return False
        time_s = now_s if stamp_s is None else stamp_s
        sums = self._parts.update(values, time_s, self._part_expiry_s)
        if self._parts.joined_wh:
            self._join_parts()
        if "energy_export" in self._parts.values and (wh := sums.get("energy")) is not None:
            counts_both = self.source.counts_both_ways
            sums["energy"] = self.saved.imports.read(wh, sums.get("energy_export"), counts_both)
            if sums["energy"] is None:
                del sums["energy"]
        is_disputed = self._vet_power(sums, time_s, now_s)
        if not sums:
            return False
        sums = _inverted(sums) if self.source.invert else sums
        self.has_late_readings |= self._backlog.add(sums, stamp_s, now_s, self.clock)
        for value in sums.values():
            if value is not None:
                return not is_disputed
        self.offline_by = self.source.topic
        raise BadMessageError("the source, or one part of its sum, is unavailable")

    def _join_parts(self) -> None:
        joined_wh, self._parts.joined_wh = self._parts.joined_wh, {}
        import_wh, export_wh = (joined_wh.get(key, 0.0) for key in ("energy", "energy_export"))
        import_wh += export_wh * (-1 if self.source.counts_both_ways else self.saved.imports.is_net)
        if self.source.invert:
            import_wh, export_wh = export_wh, import_wh
        self._backlog.raise_counters(import_wh, export_wh)

    def _vet_power(self, sums: Sums, time_s: float, now_s: float) -> bool:
        """Mend or drop implausible power, and say whether it is rather kept as disputed."""
        watts, max_w = sums.get("power"), self.source.max_power_w
        if watts is None:
            return False
        if abs(watts - self._last_w) > 2 * _WRAP_STEP_W and max_w <= DEFAULT_MAX_POWER_W:
            watts = sums["power"] = self._unwrapped(watts, now_s)
        if abs(watts) <= max_w:
            self._last_w, self._excesses, self._excess_since_s = watts, 0.98 * self._excesses, inf
            return False
        why = f"power: {watts:.6g} W is beyond max_power_w; an error code, or a wrong unit?"
        self.tally.reject(why, now_s)
        self._excesses, self._excess_since_s = self._excesses + 1, min(self._excess_since_s, time_s)
        if self._excesses >= _EXCESSES_TO_REPORT:
            remedy = "correct `unit`, or if the load is real, raise `max_power_w`"
            text = f"its power of {watts:.6g} W is too much for a home; {remedy}"
            self.tally.warn("problem", text, now_s)
        is_lasting = time_s - self._excess_since_s >= _LASTING_EXCESS_S
        # With no counter to go by, dropping it would make a running device look silent.
        if is_lasting and abs(watts) < 1000 * max_w and len(self._parts.values) == 1:
            return True
        del sums["power"]
        return False

    def _unwrapped(self, watts: float, now_s: float) -> float:
        for wrap_w in _WRAPS_W:
            # All ones is an error code, and whole thousands are rather watts taken for kilowatts.
            is_code = round(watts / wrap_w * 2**32) == 2**32 - 1 or watts == wrap_w - 1
            is_code = is_code or (self._last_w >= 0 and not watts % 1000)
            if watts < wrap_w and abs(watts - wrap_w - self._last_w) < _WRAP_STEP_W and not is_code:
                text = "its negative power comes as an unsigned number, and is read as negative"
                remedy = "have the device's register read as signed"
                self.tally.warn("problem", f"{text}; {remedy}", now_s)
                return watts - wrap_w
        return watts

    def interrupt(self, now_s: float) -> None:
        self._backlog.interrupt(now_s, bool(self.offline_by))

    def clock_stepped(self, by_s: float, now_s: float) -> None:
        self.clock.lag_readings = 0
        self._backlog.clock_stepped(by_s, now_s)

    def take(self, now_s: float) -> SlotsByDay:
        days = self._backlog.take(now_s)
        self.has_late_readings = self._backlog.is_sorting
        self._report_faults(now_s)
        if (ahead_s := self._backlog.newest_s - now_s) > TRUSTED_AHEAD_S:
            text = f"this gateway's clock is {ahead_s / HOUR_S:.1f} h behind the stored readings"
            self.tally.warn("gateway", text, now_s)
        else:
            self.tally.warnings.pop("gateway", None)
        return days

    def _report_faults(self, now_s: float) -> None:
        faults = self._faults
        if faults.refused:
            self.tally.reject(faults.note, now_s, faults.refused)
        if faults.note:
            self.tally.warn("counter", faults.note, now_s)
        if faults.problem:
            self.tally.warn("problem", faults.problem, now_s)
        faults.refused, faults.note, faults.problem = 0, "", ""

    def health(self, now_s: float) -> SourceHealth:
        self._report_faults(now_s)
        health = super().health(now_s)
        # An inverter's counter may read anything while it sleeps.
        off_track_s = SLOWEST_S if self.source.role in ("grid", "load") else DAY_S
        problems = filter(None, [*health.problems, self._backlog.lasting_problem(off_track_s)])
        health.problems = [f"The meter {self.source.topic}: {problem}." for problem in problems]
        return health

    def shown(self) -> dict[str, float]:
        latest = self._retained.values | self._parts.values
        sums: Sums = {key: sum(filter(None, parts.values())) for key, parts in latest.items()}
        if abs(sums.get("power") or 0) > self.source.max_power_w:
            del sums["power"]
        return {k: v or 0.0 for k, v in (_inverted(sums) if self.source.invert else sums).items()}


def _inverted(sums: Sums) -> Sums:
    return {
        _OPPOSITE.get(key, key): value if key in _OPPOSITE or value is None else -value
        for key, value in sums.items()
    }
