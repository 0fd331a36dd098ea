"""Set aside the slots of one source that cannot be true, and say what is likely wrong.

The rules weigh a source against what any home can do, and against its own past: those of its size
are in `scale`, and those of repeats and signs are here. `balance` then weighs the sources against
each other. Readings are never changed: what is set aside becomes a gap in the result. A day's
verdict rests on the readings alone, whichever days were asked before it.

The rules must leave alone what real homes do: a new charger, a holiday, a power cut, a very small
flat. `tests/benchmarks/plausibility.py` measures that, and how much of each fault is caught.
"""

from collections.abc import Collection, Iterator
from datetime import tzinfo
from functools import lru_cache, partial
from itertools import chain, groupby, pairwise
from math import inf, remainder
from typing import Final

from dayshape.config.sources import DEFAULT_MAX_POWER_W
from dayshape.house.catalogue import MAIN_ROLES
from dayshape.house.scale import ScaleChanges, too_large, too_small, wraps_in_tenths
from dayshape.house.trace import (
    INVERT,
    REACH_DAYS,
    Account,
    Doubt,
    Trace,
    quiet_w,
    slots_of,
    widened,
)
from dayshape.metering.slots import energy_wh, mean, median, without
from dayshape.records.readings import HOUR_S, SLOT_S, SLOTS_PER_DAY, SLOTS_PER_HOUR, SlotDay

# The least time for which a value must repeat. Inverters clip and chargers hold steady for hours.
_STUCK_H: Final = {"grid": 6.25, "load": 6.25, "solar": 14.0}
_STUCK_OTHERWISE_H: Final = 24.0
_SAME_W: Final = 0.02
_ZERO_W: Final = 0.01
_STANDBY_W: Final = 50.0
_BACKWARDS_W: Final = -15.0
# What a home may use in an outage beyond a multiple of its usual: a large car battery.
_OUTAGE_TIMES_USUAL: Final = 3.0
_OUTAGE_EXTRA_WH: Final = 100_000.0

_CLAMP: Final = f"Its clamp is likely backwards: {INVERT}"


class SourceCheck:
    """Judges one source. For a home's house load alone, give the role `grid`."""

    def __init__(
        self,
        name: str,
        role: str,
        zone: tzinfo,
        read: Account,
        max_power_w: float = DEFAULT_MAX_POWER_W,
    ) -> None:
        self._trace = trace = Trace(name, role, zone, read, max_power_w)
        self._found = lru_cache(16)(lambda rule, day: list(filter(None, rule(day))))
        # Each rule yields the doubts that show on a day. Of two that agree, the first is named.
        self._rules = partial(_repeats, trace), partial(too_large, trace)
        self._whole_home_rules = (
            partial(_dies, trace),
            *self._rules,
            partial(too_small, trace),
            ScaleChanges(trace).on,
        )

    def believed(self, day: int, beside: Collection[str] = ()) -> tuple[SlotDay, list[Doubt]]:
        """Return a day without what is set aside, and why. A sound day is returned as it was read.

        `beside` holds the roles of the other sources that make up house load with this one.
        """
        today, first = self._trace.day(day), day * SLOTS_PER_DAY
        if not today.hourly_w:
            return today.slots, []
        doubts: list[Doubt] = []
        gaps: set[int] = set()
        for one in dict.fromkeys(filter(None, self._near(day, beside))):
            start, stop = one.start_s // SLOT_S - first, one.end_s // SLOT_S - first
            if more := set(range(max(start, 0), min(stop, SLOTS_PER_DAY))) - gaps:
                gaps |= more
                doubts.append(one)
        gaps.update(_disputed(today.slots))  # the meter's own problem says why
        return without(today.slots, gaps), doubts

    def _near(self, day: int, beside: Collection[str]) -> Iterator[Doubt | None]:
        """Yield the doubts that may reach into a day. A fault may show only across midnight."""
        trace, has_battery = self._trace, "battery" in beside
        # One circuit of several may be idle, and a battery can hold the grid at zero for days.
        is_whole_home = trace.role == "load" or (trace.role == "grid" and not has_battery)
        is_whole_home &= trace.role not in beside
        for rule in self._whole_home_rules if is_whole_home else self._rules:
            for near in (day, day - 1, day + 1):
                yield from self._found(rule, near)
        yield from _runs_backwards(trace, day, has_battery)
        if trace.role == "grid":
            yield from wraps_in_tenths(trace, day)


def _disputed(slots: SlotDay) -> list[int]:
    steps_s = slots.step_s
    # Most days have one step, which their bytes show a hundred times as fast as their floats.
    if steps_s[0] >= 0 and steps_s.tobytes() == steps_s[:1].tobytes() * SLOTS_PER_DAY:
        return []
    return [slot for slot, step_s in enumerate(steps_s) if step_s < 0]


# Values that repeat


def _dies(trace: Trace, day: int) -> Iterator[Doubt | None]:
    if trace.day(day).least_w < _ZERO_W:
        yield from trace.judge(_dead, day, -_ZERO_W, _ZERO_W)


def _dead(trace: Trace, slots: range) -> Doubt | None:
    if len(trace.watts(slots)) < SLOTS_PER_DAY:  # few power cuts last a day
        return None
    remedy = "The meter or its logger is likely out: check it, or import a file for that time"
    return trace.doubt("zero", slots, "reads exactly zero for a day or more", remedy)


def _repeats(trace: Trace, day: int) -> Iterator[Doubt | None]:
    """A value that repeats is stuck, or else is a counter's rise spread over an outage."""
    today = trace.day(day)
    # A run that is long enough has three whole hours on one side of midnight.
    hourly_w = list(today.hourly_w.values())
    pairs = zip(hourly_w, hourly_w[2:], strict=False)
    suspects_w = {watts for watts, later_w in pairs if -_SAME_W < watts - later_w < _SAME_W}
    if today.is_bridged:
        slots = zip(today.watts, today.slots.bridged_s, strict=True)
        suspects_w |= {watts for watts, bridged_s in slots if watts and bridged_s > SLOT_S / 2}
    for watts in sorted(suspects_w):
        if abs(watts) >= (_ZERO_W if trace.role in MAIN_ROLES else _STANDBY_W):
            margin_w = 0.002 + 5e-6 * abs(watts)  # it was summed and stored in single precision
            yield from trace.judge(_stuck_or_jumped, day, watts - margin_w, watts + margin_w)


def _stuck_or_jumped(trace: Trace, slots: range) -> Doubt | None:
    day, slot = divmod(slots[len(slots) // 2], SLOTS_PER_DAY)
    middle, watts = trace.day(day).slots, trace.at(slots.start) or 0.0
    if middle.bridged_s[slot] > middle.covered_s[slot]:
        return _jumped(trace, slots, watts)
    is_main, step_h = trace.role in MAIN_ROLES, middle.step_s[slot] / HOUR_S
    hours = len(trace.watts(slots)) / SLOTS_PER_HOUR
    if hours < max(_STUCK_H.get(trace.role, _STUCK_OTHERWISE_H), 12 * step_h):
        return None
    # A coarse meter repeats itself by nature, so a run must be long for this source too.
    starts = range(slots.start - 3 * SLOTS_PER_DAY, slots.start, SLOTS_PER_DAY)
    before = [trace.watts(range(start, start + SLOTS_PER_DAY)) for start in starts]
    runs = [found for one in before if (found := _run_lengths(one, is_main))]
    if sum(map(len, runs)) < 6 or _is_within_grain(watts, step_h, [*chain(*before)]):
        return None
    if hours < min(4 * median(map(max, runs)) / SLOTS_PER_HOUR, 24 * REACH_DAYS):
        return None
    remedy = "The meter, or the bridge that relays it, is likely stuck: restart it"
    return trace.doubt("stuck", slots, f"keeps repeating {watts:.4g} W", remedy)


def _run_lengths(watts: list[float], with_idle: bool) -> list[int]:
    runs = groupby(round(w, 1) for w in watts)
    return [len(list(run)) for w, run in runs if w and (with_idle or abs(w) > _STANDBY_W)]


def _is_within_grain(watts: float, step_h: float, before: list[float]) -> bool:
    """Say whether a meter, by the values that it gave before, is too coarse to vary at this one."""
    shown_w = sorted(set(map(round, before)))
    grain_w = min((b - a for a, b in pairwise(shown_w)), default=inf)
    if abs(watts) >= 40 * grain_w:
        return False
    # A counter of whole kWh can tick once, or twice, in each of many hours.
    tick_w = min((abs(w - watts) for w in shown_w if abs(w - watts) > 1), default=inf)
    is_few_ticks = abs(watts) < 3.5 * tick_w * min(step_h, 1) and abs(remainder(watts, tick_w)) < 2
    # A home at its lowest varies less than many ticks.
    return is_few_ticks or abs(watts) < max(1.5 * quiet_w(before), 2 * _STANDBY_W)


def _jumped(trace: Trace, outage: range, watts: float) -> Doubt | None:
    hours = len(outage) / SLOTS_PER_HOUR
    if abs(watts) * hours < _OUTAGE_EXTRA_WH:
        return None
    before = trace.watts(range(outage.start - 7 * SLOTS_PER_DAY, outage.start))
    after = trace.watts(range(outage.stop, outage.stop + REACH_DAYS * SLOTS_PER_DAY))
    sides = [before, after if len(after) >= SLOTS_PER_DAY or not before else []]
    usual_w = max((mean([*map(abs, side)]) for side in sides if side), default=inf)
    if (abs(watts) - _OUTAGE_TIMES_USUAL * usual_w) * hours < _OUTAGE_EXTRA_WH:
        return None
    what = f"moved by {watts * hours / 1000:,.0f} kWh in an outage, far more than is usual"
    remedy = "It is likely another meter; if so, an imported file can fill the gap"
    return trace.doubt("jump", outage, what, remedy)


# Signs


def _runs_backwards(trace: Trace, day: int, has_battery: bool) -> Iterator[Doubt | None]:
    today = trace.day(day)
    hourly_w = today.hourly_w.values()
    if trace.role == "load":
        if min(energy_wh(today.slots)) < 0:
            yield from trace.judge(_negative_load, day, -inf, 0)
    elif trace.role == "grid":
        # Export that belongs to a night lasts an hour, or else runs over midnight.
        edges_w = (today.slots.measured_wh[slot] * SLOTS_PER_HOUR for slot in (0, -1))
        if min(*hourly_w, *edges_w) < _BACKWARDS_W and not has_battery:
            yield from (_exports_all_night(trace, near) for near in range(day - 1, day + 3))
    # An inverter draws a little at night, and a charger may give some back.
    elif trace.role != "battery" and min(hourly_w) < min(-2 * _STANDBY_W, -10 * max(hourly_w)):
        yield trace.doubt("reversed", slots_of(day, day), "runs backwards", _CLAMP)


def _negative_load(trace: Trace, slots: range) -> Doubt | None:
    if len(slots) < SLOTS_PER_HOUR or mean(trace.watts(slots)) > _BACKWARDS_W:
        return None
    return trace.doubt("reversed", slots, "is a load that runs backwards", _CLAMP)


def _exports_all_night(trace: Trace, day: int) -> Doubt | None:
    """A night of export discredits all that follows, until a night that imports."""
    night = trace.night(day)
    middle = night[len(night) // 2]
    utc_day, hour = divmod(middle // SLOTS_PER_HOUR, 24)
    if trace.day(utc_day).hourly_w.get(hour, -1) >= 0:
        return None
    watts = trace.watts(night)
    if len(watts) < 3 * SLOTS_PER_HOUR or max(watts) >= 0 or mean(watts) > _BACKWARDS_W:
        return None
    # A battery may export for some hours. A backwards clamp does so from evening to morning.
    slots = trace.stretch(middle, -inf, 0, days=1)
    if len(slots) < 8 * SLOTS_PER_HOUR and max(trace.watts(widened(slots, SLOTS_PER_HOUR))) > 0:
        return None
    later = trace.night(day + 1)
    if max(trace.watts(later), default=-1) < 0:
        slots = range(slots.start, later.stop)
    remedy = f"{_CLAMP}. If a battery or generator exports then, add its meter"
    return trace.doubt("reversed", slots, "exports all night", remedy)
