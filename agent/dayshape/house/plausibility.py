"""Set aside the slots that cannot be true, and say what is likely wrong.

`SourceCheck` weighs one source against what any home can do, and against its own past.
`house.balance` then weighs the sources against each other, and `metering.agreement` has
already weighed each counter against its power. Readings are never changed: what is set aside
becomes a gap in the result, and is judged afresh whenever its day is derived.

The rules must leave alone what real homes do: a new charger, a holiday, a power cut, a very small
flat. `tests/benchmarks/plausibility.py` measures that, and how much of each fault is caught.
"""

from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime, time, timedelta, tzinfo
from functools import cache, cached_property, lru_cache
from itertools import chain, groupby, pairwise
from math import inf
from operator import add, mul, sub
from typing import Final, Literal, NamedTuple

from msgspec.structs import astuple

from dayshape.config.sources import DEFAULT_MAX_POWER_W, Role
from dayshape.metering.counter import EXPORT_W
from dayshape.metering.slots import mean, median
from dayshape.metering.stamps import SLOWEST_S
from dayshape.records.readings import HOUR_S, SLOT_S, SLOTS_PER_DAY, SLOTS_PER_HOUR, SlotDay

Fault = Literal["zero", "stuck", "rescaled", "reversed", "jump", "negative"]
SlotWatts = list[float | None]

# New readings can change the verdict this many days away, and back to the start of a new doubt.
REACH_DAYS: Final = 2
_FURTHEST_DAYS: Final = 400
_PAST_DAYS: Final = 56
_PROBED_DAYS: Final = (1, 3, 7, 14, 28, _PAST_DAYS)

# Few power cuts last a day.
_ZERO_H: Final = 24
# The least time for which a value must repeat. Inverters clip and chargers hold steady for hours.
_STUCK_H: Final = {"grid": 6.25, "load": 6.25, "solar": 14.0}
_STUCK_OTHERWISE_H: Final = 24.0
_SAME_W: Final = 0.02
_STANDBY_W: Final = 50.0
# In kW, a house reads under 15, and much of the time under 1.5. A router alone draws more.
_KILOWATTS_MOST: Final = 15.0
_KILOWATTS_QUIET: Final = 1.5
# Shares of `max_power_w`: only chargers reach the first, and no home stays above the second.
_SURGE_SHARE: Final = 0.6
_HEAVY_SHARE: Final = 0.14
# Export that is read as an unsigned 16-bit number lies just under this, or a tenth of it.
_WRAP_W: Final = 65_536.0
# What a home may use in an outage beyond a multiple of its usual: a large car battery.
_OUTAGE_TIMES_USUAL: Final = 3.0
_OUTAGE_EXTRA_WH: Final = 100_000.0
# A home's quiet hours stay within this factor from day to day.
_SAME_LEVEL: Final = 3.2
_LIVED_IN_W: Final = 120.0
_LEAST_HOURS: Final = 18

_MEND: Final = "`dayshape history scale` mends the stored readings"
_INVERT: Final = f"Its clamp is likely backwards: set `invert: true`, and {_MEND}"


class Doubt(NamedTuple):
    """A stretch that is set aside. The text names its likely cause and the remedy."""

    kind: Fault
    source: str
    start_s: int
    end_s: int
    text: str


def doubt(kind: Fault, source: str, slots: range, zone: tzinfo, what: str, remedy: str) -> Doubt:
    start_s = slots.start * SLOT_S
    since = f"{datetime.fromtimestamp(start_s, zone):%Y-%m-%d %H:%M}"
    text = f"{source} {what}, so its readings from {since} are set aside. {remedy}."
    return Doubt(kind, source, start_s, slots.stop * SLOT_S, text)


def mean_watts(slots: SlotDay) -> SlotWatts:
    """Return each slot's mean power over its known time, or None where nothing is known."""
    energies_wh = map(add, slots.measured_wh, slots.bridged_wh)
    known_s = map(add, slots.covered_s, slots.bridged_s)
    return [
        wh * HOUR_S / s if s > 0.5 else None for wh, s in zip(energies_wh, known_s, strict=True)
    ]


def without(slots: SlotDay, gaps: Iterable[int]) -> SlotDay:
    """Return a copy of a day in which nothing is known of these slots."""
    columns = [column[:] for column in astuple(slots)]
    for slot in gaps:
        for column in columns:
            column[slot] = 0
    return SlotDay(*columns)


class _Level(NamedTuple):
    """The size of a day's quiet, middling and busy hours."""

    quiet_w: float
    middle_w: float
    busy_w: float


class _Day:
    """A source's day. Most are sound, which a sample from each hour shows at little cost."""

    def __init__(self, slots: SlotDay) -> None:
        self.slots = slots
        # Arrays of floats compare a hundred times as fast as bytes.
        self.is_bridged = slots.bridged_s.tobytes() != _NONE
        steps_s = slots.step_s
        is_even = steps_s.tobytes() == steps_s[:1].tobytes() * SLOTS_PER_DAY
        self.is_disputed = (steps_s[0] if is_even else min(steps_s)) < 0
        self._is_whole = slots.covered_s.tobytes() == _WHOLE and not self.is_bridged
        if self._is_whole:
            wh = slots.measured_wh
            samples_w = [one * SLOTS_PER_HOUR for one in wh[::SLOTS_PER_HOUR]]
            self.high_w, last_w = max(wh) * SLOTS_PER_HOUR, wh[-1] * SLOTS_PER_HOUR
        else:
            samples_w, known_w = list(self.hourly_w.values()), _known(self.watts) or [0.0]
            self.high_w, last_w = max(known_w), min(known_w)
        self.is_empty = not samples_w
        # For each hour, whether the next is the same.
        self.repeats = bytes(
            [-_SAME_W < step < _SAME_W for step in map(sub, samples_w, samples_w[1:])]
        )
        sizes_w = sorted(samples_w) or [0.0]
        # Whatever lasts an hour, or reaches into the next day, is no lower than this.
        self.low_w = min(sizes_w[0], last_w)
        if sizes_w[0] < 0:
            sizes_w = sorted(map(abs, sizes_w))
        self.quiet_w = sizes_w[len(sizes_w) // 5] if len(sizes_w) >= _LEAST_HOURS else 0.0

    @cached_property
    def watts(self) -> SlotWatts:
        return mean_watts(self.slots)

    @cached_property
    def hourly_w(self) -> dict[int, float]:
        """The mean of each hour of which anything is known."""
        if self._is_whole:
            hours_wh = zip(*[iter(self.slots.measured_wh)] * SLOTS_PER_HOUR, strict=True)
            return dict(enumerate(map(sum, hours_wh)))
        hours = zip(*[iter(self.watts)] * SLOTS_PER_HOUR, strict=True)
        return {n: mean(known) for n, hour in enumerate(hours) if (known := _known(hour))}


_RUN: Final = b"\1" * 4
_NONE: Final = SlotDay().bridged_s.tobytes()
_WHOLE: Final = array("f", [SLOT_S] * SLOTS_PER_DAY).tobytes()


class SourceCheck:
    """Judges one source. `read` gives its slots on any UTC day; they must not change meanwhile.

    For a home's house load alone, as a fleet server has it, give the role `grid`.
    """

    def __init__(
        self,
        name: str,
        role: Role,
        zone: tzinfo,
        read: Callable[[int], SlotDay | None],
        max_power_w: float = DEFAULT_MAX_POWER_W,
    ) -> None:
        self._name, self._role, self._zone, self._max_w = name, role, zone, max_power_w
        self._is_main = role in ("grid", "load")
        self._day = lru_cache(2 * _PAST_DAYS)(lambda day: _Day(read(day) or SlotDay()))
        self._level = cache(self._level_of)
        self._quiet_w = cache(lambda day: self._day(day).quiet_w)
        self._level_verdict = lru_cache(4)(self._judge_level)
        self._has_moved = lru_cache(4)(self._is_off_its_level)
        self._night_exports = lru_cache(8)(self._exports_all_night)
        # The stretch that each rule judged last, which may reach over many days.
        self._judged: dict[str, tuple[range, Doubt | None]] = {}

    def believed(self, day: int, beside: Collection[Role] = ()) -> tuple[SlotDay, list[Doubt]]:
        """Return a day without what is set aside, and why. A sound day is returned as it was read.

        `beside` holds the roles of the other sources that make up house load with this one.
        """
        today, first = self._day(day), day * SLOTS_PER_DAY
        if today.is_empty:
            return today.slots, []
        # One circuit of several may be idle, and a battery can hold the grid at zero for days.
        is_whole = self._is_main and self._role not in beside
        is_whole &= self._role == "load" or "battery" not in beside
        found: list[Doubt | None] = []
        repeats = (self._day(day - 1).repeats[-4:], today.repeats, self._day(day + 1).repeats[:4])
        if today.is_bridged or _RUN in b"\1".join(repeats):
            found += self._flat(day, is_whole)
        if today.high_w >= _HEAVY_SHARE * self._max_w:
            found += self._too_large(day)
        if is_whole and today.low_w <= _KILOWATTS_MOST:
            found += self._too_small(day)
        if is_whole and any(map(self._has_moved, (day - 1, day, day + 1))):
            found += self._rescaled(day)
        if self._role != "battery" and today.low_w < -_KILOWATTS_MOST:
            found += self._reversed(day, beside)
        if self._role == "grid" and 0.9 < today.high_w / (_WRAP_W / 10) < 1:
            found += map(self._wraps_in_tenths, (day - 1, day, day + 1))
        doubts: list[Doubt] = []
        gaps: set[int] = set()
        for one in filter(None, found):
            start, stop = one.start_s // SLOT_S - first, one.end_s // SLOT_S - first
            if more := set(range(max(start, 0), min(stop, SLOTS_PER_DAY))) - gaps:
                gaps |= more
                doubts.append(one)
        if today.is_disputed:  # the meter's own problem says why
            gaps.update(slot for slot, step_s in enumerate(today.slots.step_s) if step_s < 0)
        return (without(today.slots, gaps) if gaps else today.slots), doubts

    def _doubt(self, kind: Fault, slots: range, what: str, remedy: str) -> Doubt:
        return doubt(kind, self._name, slots, self._zone, what, remedy)

    def _watts(self, slots: range) -> list[float]:
        """Return the known values among some slots, which are numbered from 1970."""
        found: list[float] = []
        for day in range(slots.start // SLOTS_PER_DAY, (slots.stop - 1) // SLOTS_PER_DAY + 1):
            first = day * SLOTS_PER_DAY
            found += _known(self._day(day).watts[max(slots.start - first, 0) : slots.stop - first])
        return found

    def _stretch(self, slot: int, low_w: float, high_w: float, days: int = _FURTHEST_DAYS) -> range:
        """Return the slots around one that stay within bounds. Only a day's gap parts them."""
        ends = []
        for way in (-1, 1):
            end = slot
            for at, watts in self._walk(slot, way, days):
                if watts is None and abs(at - end) < SLOTS_PER_DAY:
                    continue
                if watts is None or not low_w <= watts <= high_w:
                    break
                end = at
            ends.append(end)
        return range(ends[0], ends[1] + 1)

    def _walk(self, slot: int, way: int, days: int) -> Iterator[tuple[int, float | None]]:
        """Yield each slot and its power from beside this one, forwards or backwards."""
        loaded, watts = None, SlotWatts()
        for at in range(slot + way, slot + way * (days * SLOTS_PER_DAY + 1), way):
            day, index = divmod(at, SLOTS_PER_DAY)
            if day != loaded:
                loaded, watts = day, self._day(day).watts
            yield at, watts[index]

    def _judge(
        self,
        rule: Callable[[range, float], Doubt | None],
        day: int,
        suspects: Iterable[int],
        bounds: Callable[[float], tuple[float, float]],
    ) -> Iterator[Doubt | None]:
        """Apply a rule once to the stretch around each of a day's suspect slots."""
        slots, verdict = self._judged.get(rule.__name__, (range(0), None))
        yield verdict
        for suspect in suspects:
            slot = day * SLOTS_PER_DAY + suspect
            if slot not in slots and (watts := self._day(day).watts[suspect]) is not None:
                slots = self._stretch(slot, *bounds(watts))
                self._judged[rule.__name__] = slots, (verdict := rule(slots, watts))
                yield verdict

    def _flat(self, day: int, is_whole: bool) -> Iterator[Doubt | None]:
        today = self._day(day)
        hours, hourly_w = list(today.hourly_w), list(today.hourly_w.values())
        # A run that counts spans whole hours of this day, or else of the day next to it.
        suspects = [
            hours[n] * SLOTS_PER_HOUR
            for n in range(2, len(hours), 2)
            if abs(hourly_w[n] - hourly_w[n - 2]) < _SAME_W and (is_whole or hourly_w[n])
        ]
        if today.is_bridged:
            suspects += [n for n, s in enumerate(today.slots.bridged_s) if s > SLOT_S / 2]
        if self._is_flat_at_midnight(day, is_whole):
            suspects.append(hours[0] * SLOTS_PER_HOUR)
        if self._is_flat_at_midnight(day + 1, is_whole):
            suspects.append((hours[-1] + 1) * SLOTS_PER_HOUR - 1)
        rule = self._judge_flat_whole if is_whole else self._judge_flat
        return self._judge(rule, day, sorted(suspects), _same_as)

    def _is_flat_at_midnight(self, day: int, with_zeros: bool) -> bool:
        before, after = (list(self._day(n).hourly_w.values()) for n in (day - 1, day))
        pairs = pairwise(before[-3:] + after[:3])
        return any(abs(a - b) < _SAME_W and (with_zeros or a) for a, b in pairs)

    def _judge_flat_whole(self, slots: range, watts: float) -> Doubt | None:
        if abs(watts) > 0.01 or len(self._watts(slots)) < _ZERO_H * SLOTS_PER_HOUR:
            return self._judge_flat(slots, watts)
        remedy = "The meter or its logger is likely out: check it, or import a file for that time"
        return self._doubt("zero", slots, "reads exactly zero for a day or more", remedy)

    def _judge_flat(self, slots: range, watts: float) -> Doubt | None:
        """A value that repeats is stuck, or else is a counter's rise spread over an outage."""
        day, slot = divmod(slots[len(slots) // 2], SLOTS_PER_DAY)
        middle = self._day(day).slots
        if middle.bridged_s[slot] > middle.covered_s[slot]:
            return self._judge_outage(slots, watts)
        least_h = max(
            _STUCK_H.get(self._role, _STUCK_OTHERWISE_H), 12 * middle.step_s[slot] / HOUR_S
        )
        is_idle = abs(watts) < (0.01 if self._is_main else _STANDBY_W)
        if is_idle or len(slots) < least_h * SLOTS_PER_HOUR:
            return None
        # A coarse meter repeats itself by nature, so a run must be long for this source too.
        start = slots.start
        days = [
            range(start - n * SLOTS_PER_DAY, start - (n - 1) * SLOTS_PER_DAY) for n in (1, 2, 3)
        ]
        before = [self._watts(one) for one in days]
        runs = [found for one in before if (found := _run_lengths(one, self._is_main))]
        if sum(map(len, runs)) < 6 or _is_coarse_standby(abs(watts), [*chain(*before)]):
            return None
        usual_h = median(map(max, runs)) / SLOTS_PER_HOUR
        hours = len(self._watts(slots)) / SLOTS_PER_HOUR
        if hours < max(least_h, min(4 * usual_h, 24 * REACH_DAYS)):
            return None
        remedy = "The meter, or the bridge that relays it, is likely stuck: restart it"
        return self._doubt("stuck", slots, f"keeps repeating {watts:.4g} W", remedy)

    def _judge_outage(self, slots: range, watts: float) -> Doubt | None:
        hours = len(slots) / SLOTS_PER_HOUR
        if abs(watts) * hours < _OUTAGE_EXTRA_WH:
            return None
        before = self._watts(range(slots.start - 7 * SLOTS_PER_DAY, slots.start))
        after = self._watts(range(slots.stop, slots.stop + REACH_DAYS * SLOTS_PER_DAY))
        sides = [before, after if len(after) >= SLOTS_PER_DAY or not before else []]
        usual_w = max((mean([*map(abs, side)]) for side in sides if side), default=inf)
        if (abs(watts) - _OUTAGE_TIMES_USUAL * usual_w) * hours < _OUTAGE_EXTRA_WH:
            return None
        what = f"moved by {watts * hours / 1000:,.0f} kWh in an outage, far more than is usual"
        remedy = "It is likely another meter; if so, an imported file can fill the gap"
        return self._doubt("jump", slots, what, remedy)

    def _too_large(self, day: int) -> Iterator[Doubt | None]:
        today, heavy_w = self._day(day), _HEAVY_SHARE * self._max_w
        suspects = [n for n, w in enumerate(today.watts) if w and w >= heavy_w]
        return self._judge(self._judge_heavy, day, suspects, lambda _: (heavy_w, inf))

    def _judge_heavy(self, slots: range, _watts: float) -> Doubt | None:
        watts, surge_w = self._watts(slots), _SURGE_SHARE * self._max_w
        around = self._watts(range(slots.start - SLOTS_PER_HOUR, slots.stop + SLOTS_PER_HOUR))
        # Of watts taken for kilowatts, only the quiet hours stay under `max_power_w`.
        is_alone = len(around) == len(watts) >= 2 * SLOTS_PER_HOUR and min(watts) > 0.6 * surge_w
        is_endless = len(slots) >= 20 * SLOTS_PER_HOUR and median(watts) > 0.4 * surge_w
        if not (is_alone or is_endless or self._is_false_surge(watts)):
            return None
        remedy = (
            f"Its unit is likely wrong: correct `unit`, and {_MEND}. A value near 65.5 kW is a "
            "negative one read as unsigned. If the load is real, raise `max_power_w`"
        )
        what = f"reads up to {max(watts) / 1000:.3g} kW, too much for a home"
        # The fault's quieter hours belong to it, and the slots at either end hold some of it.
        slots = self._stretch(slots.start, surge_w / 16, inf)
        return self._doubt("rescaled", range(slots.start - 1, slots.stop + 1), what, remedy)

    def _is_false_surge(self, watts: list[float]) -> bool:
        """Chargers can draw this much, but evenly and for some hours. A multiplied house varies."""
        surge = [w for w in watts if w >= _SURGE_SHARE * self._max_w]
        if not surge:
            return False
        if self._role in ("solar", "battery") or max(surge) > self._max_w:
            return True
        usual_w = median(surge)
        is_even = sum(abs(w - usual_w) < 0.08 * usual_w for w in surge) >= 0.6 * len(surge)
        is_wrapped = (
            self._max_w <= DEFAULT_MAX_POWER_W and _WRAP_W - EXPORT_W < max(surge) < _WRAP_W
        )
        return is_wrapped or not is_even or len(surge) < 3 or len(watts) > 12 * SLOTS_PER_HOUR

    def _wraps_in_tenths(self, day: int) -> Doubt | None:
        """In sunshine, power that nears zero leaps to just under 6553.6 W, and never passes it."""
        wrap_w, daylight = _WRAP_W / 10, range(self._night(day).stop, self._night(day + 1).start)
        past = range(day + 1, day - _PAST_DAYS, -1)
        if any(self._day(other).high_w >= wrap_w for other in past):
            return None
        seen = dict(self._walk(daylight.start - 1, 1, 1))
        near = [at for at in daylight if 0.9 * wrap_w < (seen[at] or 0) < wrap_w]
        if len(near) < 4 or near[-1] - near[0] < SLOTS_PER_HOUR // 2:
            return None
        # A cloud may have cut the first or last crossing short.
        high = [at for at in daylight if (seen[at] or 0) > wrap_w / 2]
        # The slot beside a crossing is a mean of both sides.
        sides_w = [seen.get(at) or 0 for at in (near[0] - 2, near[-1] + 2)]
        if min(sides_w) > wrap_w / 20 or min(self._watts(daylight)) < 0:
            return None
        if any(w > 0.9 * wrap_w for other in past for w in self._watts(self._night(other))):
            return None
        what = "leaps from near zero to near 6553.6 W by day"
        remedy = "Its export likely comes as an unsigned number: have the register read as signed"
        return self._doubt("reversed", range(high[0] - 2, high[-1] + 3), what, remedy)

    def _too_small(self, day: int) -> Iterator[Doubt | None]:
        today = self._day(day)
        suspects = [n for n, w in enumerate(today.watts) if w and abs(w) < _KILOWATTS_MOST]
        bounds = (-_KILOWATTS_MOST, _KILOWATTS_MOST)
        return self._judge(self._judge_slight, day, suspects, lambda _: bounds)

    def _judge_slight(self, slots: range, _watts: float) -> Doubt | None:
        watts = self._watts(slots) if len(slots) >= 2 * SLOTS_PER_HOUR else []
        # An idle meter flickers around zero, or reports seldom. A house in kW does neither.
        flickers = sum(a * b <= 0 for a, b in pairwise(watts))
        if len(watts) < 2 * SLOTS_PER_HOUR or flickers > len(watts) / 20:
            return None
        steps_s = (self._day(n // SLOTS_PER_DAY).slots.step_s[n % SLOTS_PER_DAY] for n in slots)
        if median(steps_s) > min(SLOWEST_S, len(watts) * SLOT_S / 6):
            return None
        # The slot before it may hold readings in both units.
        before = self._watts(range(slots.start - 3 * SLOTS_PER_DAY, slots.start - 1))
        if _quiet(watts) > max(_KILOWATTS_QUIET, _quiet(before or [0.0]) / 300):
            return None
        # For some hours, the sun can hold an import meter near zero. It will have done so before.
        if before and len(watts) < 20 * SLOTS_PER_HOUR:
            last_w, next_w = median(map(abs, before[-6:])), 1000 * median(map(abs, watts[:6]))
            idle = sum(abs(w) < _KILOWATTS_MOST for w in before)
            if idle > len(before) / 50 or not last_w / 5 < next_w < last_w * 5:
                return None
        slots = range(slots.start - bool(before), slots.stop + 1)
        what = f"reads about {median(watts):.2g} W, too little for a home"
        return self._doubt("rescaled", slots, what, f"It is likely kW: correct `unit`, and {_MEND}")

    def _level_of(self, day: int) -> _Level | None:
        sizes_w = sorted(map(abs, self._day(day).hourly_w.values()))
        if (count := len(sizes_w)) < _LEAST_HOURS or sizes_w[count // 5] < _KILOWATTS_QUIET:
            return None
        return _Level(sizes_w[count // 5], sizes_w[count // 2], sizes_w[-3])

    def _is_off_its_level(self, day: int) -> bool:
        """Say quickly whether a day's quiet hours are far from those of some earlier days."""
        quiet_w = self._quiet_w(day)
        for back in _PROBED_DAYS if quiet_w >= _KILOWATTS_QUIET else ():
            earlier_w = self._quiet_w(day - back)
            if earlier_w >= _KILOWATTS_QUIET and not 0.25 < earlier_w / quiet_w < 4:
                return True
        return False

    def _rescaled(self, day: int) -> Iterator[Doubt | None]:
        for near in (day - 1, day, day + 1):
            days, verdict = self._judged.get("level", (range(0), None))
            if near not in days:
                days, verdict = self._level_verdict(near)
                if len(days) > 1 or verdict:
                    self._judged["level"] = days, verdict
            yield verdict

    def _judge_level(self, day: int) -> tuple[range, Doubt | None]:
        """A new appliance adds to some hours. A wrong factor multiplies them all alike."""
        if not self._has_moved(day) or not (level := self._level(day)):
            return range(0), None

        def differs(other: int) -> bool:
            found = self._level(other)
            return bool(found and not 1 / _SAME_LEVEL < found.quiet_w / level.quiet_w < _SAME_LEVEL)

        first = next((n for n in range(day, day - _PAST_DAYS, -1) if differs(n - 1)), None)
        if first is None:
            return range(0), None
        limit = first + _PAST_DAYS - 1
        last = next((n for n in range(day, limit) if differs(n + 1)), limit)
        days = [n for n in range(first, last + 1) if self._level(n)]
        past = [n for n in range(first - _PAST_DAYS, first) if self._level(n)]
        if len(past) < 3 or sum(map(differs, past)) < 0.9 * len(past):
            return range(0), None
        now, usual = (
            _Level(*map(median, zip(*filter(None, map(self._level, some)), strict=True)))
            for some in (days[1:] or days, past)  # the first day may be half sound
        )
        factors = [a / b for a, b in zip(now, usual, strict=True)]
        factor = median(factors)
        swing = (now.busy_w - now.quiet_w + 1) / (usual.busy_w - usual.quiet_w + 1)
        is_up = min(factors) > 5 and max(factors) < 2.5 * min(factors) and swing > factor / 2.5
        # An empty house uses less too, so only a slip of the decimal point counts.
        is_down = any(all(0.7 < f * power < 1.4 for f in factors) for power in (10, 100))
        is_down = is_down and self._routine_left(days, past) > factor / 2
        # Against an empty house, everything rises.
        if usual.busy_w < _LIVED_IN_W or not (is_up or (is_down and len(days) > 1)):
            return range(0), None
        bounds = (now.quiet_w / 2, inf) if is_up else (-inf, now.busy_w * 2)
        start, stop = days[0] * SLOTS_PER_DAY, (days[-1] + 1) * SLOTS_PER_DAY
        start, stop = (
            self._stretch(start, *bounds, 1).start,
            self._stretch(stop - 1, *bounds, 1).stop,
        )
        what = f"reads {factor:.2g} times what it used to, day and night"
        remedy = f"Its scale has likely changed: check `unit` and `scale`. {_MEND}, before or since"
        return range(first, last + 1), self._doubt("rescaled", range(start, stop), what, remedy)

    def _routine_left(self, days: list[int], past: list[int]) -> float:
        """Return how much of the past's daily rhythm some days show: none, in an empty house."""
        now_w, usual_w = (
            [
                mean([self._day(n).hourly_w.get(hour, self._quiet_w(n)) for n in some])
                for hour in range(24)
            ]
            for some in (days[1:] or days, past)
        )
        rhythm_w = [watts - mean(usual_w) for watts in usual_w]
        return sum(map(mul, rhythm_w, now_w)) / (sum(map(mul, rhythm_w, rhythm_w)) + 1)

    def _reversed(self, day: int, beside: Collection[Role]) -> Iterator[Doubt | None]:
        today = self._day(day)
        if self._role == "load":
            suspects = [n for n, w in enumerate(today.watts) if w and w < 0]
            yield from self._judge(self._judge_negative, day, suspects, lambda _: (-inf, 0))
        elif self._role != "grid":
            # An inverter draws a little at night, and a charger may give some back.
            lowest_w = min(today.hourly_w.values())
            if lowest_w < -2 * _STANDBY_W and max(today.hourly_w.values()) < -lowest_w / 10:
                slots = range(day * SLOTS_PER_DAY, (day + 1) * SLOTS_PER_DAY)
                yield self._doubt("reversed", slots, "runs backwards", _INVERT)
        elif "battery" not in beside:
            remedy = f"{_INVERT}. If a battery or generator exports then, add its meter"
            for night in filter(None, map(self._night_exports, range(day - 1, day + 3))):
                yield self._doubt("reversed", night, "exports all night", remedy)

    def _judge_negative(self, slots: range, _watts: float) -> Doubt | None:
        if len(slots) < SLOTS_PER_HOUR or mean(self._watts(slots)) > -_KILOWATTS_MOST:
            return None
        return self._doubt("reversed", slots, "is a load that runs backwards", _INVERT)

    def _night(self, day: int) -> range:
        """Return the slots from 23:00 to 04:00 in the night that the local date of `day` ends."""
        date = datetime.fromordinal(datetime(1970, 1, 1).toordinal() + day)  # noqa: DTZ001
        dawn = datetime.combine(date, time(4), self._zone)
        start, stop = (int(t.timestamp()) // SLOT_S for t in (dawn - timedelta(hours=5), dawn))
        return range(start, stop)

    def _exports_all_night(self, day: int) -> range | None:
        """Return the slots that a night of export discredits: until a night that imports."""
        night = self._night(day)
        watts = self._watts(night)
        if len(watts) < 3 * SLOTS_PER_HOUR or max(watts) >= 0 or mean(watts) > -_KILOWATTS_MOST:
            return None
        slots = self._stretch(night[len(night) // 2], -inf, 0, 1)
        # A battery may export for some hours. A backwards clamp does so from evening to morning.
        around = self._watts(range(slots.start - SLOTS_PER_HOUR, slots.stop + SLOTS_PER_HOUR))
        if len(slots) < 8 * SLOTS_PER_HOUR and max(around) > 0:
            return None
        later = self._night(day + 1)
        if max(self._watts(later), default=-1) < 0:
            return range(slots.start, later.stop)
        return slots


def _known(watts: Iterable[float | None]) -> list[float]:
    return [w for w in watts if w is not None]


def _quiet(watts: list[float]) -> float:
    return sorted(map(abs, watts))[len(watts) // 4]


def _same_as(watts: float) -> tuple[float, float]:
    """Return the bounds of a value that has been summed and stored in single precision."""
    margin_w = 0.002 + 5e-6 * abs(watts)
    return watts - margin_w, watts + margin_w


def _is_coarse_standby(watts: float, before: list[float]) -> bool:
    """Say whether a value is too few steps of its meter to vary, as at a home's lowest."""
    grain_w = min((b - a for a, b in pairwise(sorted({round(w) for w in before}))), default=inf)
    # A counter of whole kWh can tick once an hour for days.
    is_one_tick = abs(watts - 1000) < 1 and grain_w > 100
    return is_one_tick or watts < min(40 * grain_w, max(1.5 * _quiet(before), 2 * _STANDBY_W))


def _run_lengths(watts: list[float], with_idle: bool) -> list[int]:
    runs = groupby(round(w, 1) for w in watts)
    return [len(list(run)) for w, run in runs if w and (with_idle or abs(w) > _STANDBY_W)]
