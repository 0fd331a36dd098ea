"""The plausibility rules of size: a wrong unit, a changed factor, and a number that wraps."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise
from math import inf
from operator import mul
from typing import Final, NamedTuple

from dayshape.config.sources import DEFAULT_MAX_POWER_W
from dayshape.house.trace import (
    MEND,
    PAST_DAYS,
    REACH_DAYS,
    Doubt,
    Trace,
    quiet_w,
    slots_of,
    widened,
)
from dayshape.metering.counter import EXPORT_W
from dayshape.metering.slots import mean, median
from dayshape.metering.stamps import SLOWEST_S
from dayshape.records.readings import SLOT_S, SLOTS_PER_DAY, SLOTS_PER_HOUR

# In kW, a house reads under 15, and much of the time under 1.5. A router alone draws more.
_KILOWATTS_MOST: Final = 15.0
_KILOWATTS_QUIET: Final = 1.5
# Shares of `max_power_w`: only chargers reach the first, and no home stays above the second.
_SURGE_SHARE: Final = 0.6
_HEAVY_SHARE: Final = 0.14
# Export that is read as an unsigned 16-bit number lies just under this, or a tenth of it.
_WRAP_W: Final = 65_536.0
_TENTHS_WRAP_W: Final = _WRAP_W / 10
# A home's quiet hours stay within this factor from day to day.
_SAME_LEVEL: Final = 3.2
_LIVED_IN_W: Final = 120.0
# A level is told by so many hours of a day, and the usual level by so many days.
_LEAST_HOURS: Final = 18
_LEAST_DAYS: Final = 3
# A change is judged when it has lasted each of these numbers of days.
_PROVING_DAYS: Final = (1, 2, 3, 4, 6, 8, 12, 16, 32)


def too_large(trace: Trace, day: int) -> Iterator[Doubt | None]:
    heavy_w = _HEAVY_SHARE * trace.max_power_w
    if trace.day(day).high_w >= heavy_w:
        yield from trace.judge(_watts_as_kilowatts, day, heavy_w, inf)


def _watts_as_kilowatts(trace: Trace, slots: range) -> Doubt | None:
    watts, surge_w = trace.watts(slots), _SURGE_SHARE * trace.max_power_w
    # Of watts taken for kilowatts, only the quiet hours stay under `max_power_w`.
    around = trace.watts(widened(slots, SLOTS_PER_HOUR))
    is_alone = len(around) == len(watts) >= 2 * SLOTS_PER_HOUR and min(watts) > 0.6 * surge_w
    is_endless = len(slots) >= 20 * SLOTS_PER_HOUR and median(watts) > 0.4 * surge_w
    if not (is_alone or is_endless or _is_false_surge(trace, watts)):
        return None
    what = f"reads up to {max(watts) / 1000:.3g} kW, too much for a home"
    remedy = (
        f"Its unit is likely wrong: correct `unit`, and {MEND}. A value near 65.5 kW is a "
        "negative one read as unsigned. If the load is real, raise `max_power_w`"
    )
    # The fault's quieter hours belong to it, and the slots at either end hold some of it.
    slots = widened(trace.stretch(slots.start, surge_w / 16, inf), 1)
    return trace.doubt("rescaled", slots, what, remedy)


def _is_false_surge(trace: Trace, watts: list[float]) -> bool:
    """Chargers can draw this much, but evenly and for some hours. A multiplied house varies."""
    most_w = trace.max_power_w
    surge = [w for w in watts if w >= _SURGE_SHARE * most_w]
    if not surge:
        return False
    if trace.role in ("solar", "battery") or max(surge) > most_w:
        return True
    usual_w = median(surge)
    is_even = sum(abs(w - usual_w) < 0.08 * usual_w for w in surge) >= 0.6 * len(surge)
    is_wrapped = most_w <= DEFAULT_MAX_POWER_W and _WRAP_W - EXPORT_W < max(surge) < _WRAP_W
    return is_wrapped or not is_even or len(surge) < 3 or len(watts) > 12 * SLOTS_PER_HOUR


def too_small(trace: Trace, day: int) -> Iterator[Doubt | None]:
    if trace.day(day).least_w <= _KILOWATTS_MOST:
        yield from trace.judge(_kilowatts_as_watts, day, -_KILOWATTS_MOST, _KILOWATTS_MOST)


def _kilowatts_as_watts(trace: Trace, slots: range) -> Doubt | None:
    watts = trace.watts(slots) if len(slots) >= 2 * SLOTS_PER_HOUR else []
    # An idle meter flickers around zero, or reports seldom. A house in kW does neither.
    flickers = sum(a * b <= 0 for a, b in pairwise(watts))
    if len(watts) < 2 * SLOTS_PER_HOUR or flickers > len(watts) / 20:
        return None
    if median(map(trace.step_s, slots)) > min(SLOWEST_S, len(watts) * SLOT_S / 6):
        return None
    # The slot before it may hold readings in both units.
    before = trace.watts(range(slots.start - 3 * SLOTS_PER_DAY, slots.start - 1))
    if quiet_w(watts) > max(_KILOWATTS_QUIET, quiet_w(before or [0.0]) / 300):
        return None
    # For some hours, the sun can hold an import meter near zero. It will have done so before.
    if before and len(watts) < 20 * SLOTS_PER_HOUR:
        last_w, next_w = median(map(abs, before[-6:])), 1000 * median(map(abs, watts[:6]))
        idle = sum(abs(w) < _KILOWATTS_MOST for w in before)
        if idle > len(before) / 50 or not last_w / 5 < next_w < last_w * 5:
            return None
    slots = range(slots.start - bool(before), slots.stop + 1)
    what = f"reads about {median(watts):.2g} W, too little for a home"
    return trace.doubt("rescaled", slots, what, f"It is likely kW: correct `unit`, and {MEND}")


def wraps_in_tenths(trace: Trace, day: int) -> Iterator[Doubt | None]:
    if 0.9 < trace.day(day).high_w / _TENTHS_WRAP_W < 1:
        yield from (_wrapped_daylight(trace, near) for near in (day - 1, day, day + 1))


def _wrapped_daylight(trace: Trace, day: int) -> Doubt | None:
    """In sunshine, power that nears zero leaps to just under 6553.6 W, and never passes it."""
    wrap_w, past = _TENTHS_WRAP_W, range(day + 1, day - PAST_DAYS, -1)
    if any(trace.day(other).high_w >= wrap_w for other in past):
        return None
    daylight = range(trace.night(day).stop, trace.night(day + 1).start)
    near = [slot for slot in daylight if (trace.at(slot) or 0) > 0.9 * wrap_w]
    if len(near) < 4 or near[-1] - near[0] < SLOTS_PER_HOUR // 2:
        return None
    # The slot beside a crossing is a mean of both sides.
    sides_w = [trace.at(slot) or 0 for slot in (near[0] - 2, near[-1] + 2)]
    if min(sides_w) > wrap_w / 20 or min(trace.watts(daylight)) < 0:
        return None
    if any(w > 0.9 * wrap_w for other in past for w in trace.watts(trace.night(other))):
        return None
    # A cloud may have cut the first or last crossing short.
    high = [slot for slot in daylight if (trace.at(slot) or 0) > wrap_w / 2]
    what = "leaps from near zero to near 6553.6 W by day"
    remedy = "Its export likely comes as an unsigned number: have the register read as signed"
    return trace.doubt("reversed", range(high[0] - 2, high[-1] + 3), what, remedy)


class _Level(NamedTuple):
    """The size of a day's quiet, middling and busy hours."""

    quiet_w: float
    middle_w: float
    busy_w: float


class ScaleChanges:
    """Finds whole days that read about ten times what the source used to, or a tenth."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._level = cache(self._level_of)
        self._sample = lru_cache(4)(self._sample_until)
        self._change = cache(self._change_seen_from)

    def on(self, day: int) -> Iterator[Doubt | None]:
        """A change shows better from some of its days than from others, so each is asked."""
        if self._has_moved(day):
            yield from map(self._change, range(day - PAST_DAYS + 1, day + 1))

    def _level_of(self, day: int) -> _Level | None:
        sizes_w = self._trace.day(day).sizes_w
        if (count := len(sizes_w)) < _LEAST_HOURS or sizes_w[count // 5] < _KILOWATTS_QUIET:
            return None
        return _Level(sizes_w[count // 5], sizes_w[count // 2], sizes_w[-3])

    def _sample_until(self, day: int) -> list[float]:
        levels = map(self._level, range(day, day - PAST_DAYS, -_LEAST_DAYS))
        return sorted(level.quiet_w for level in levels if level)

    def _has_moved(self, day: int) -> bool:
        """Say quickly, from a sample of the past, whether a day's quiet hours are far from it."""
        # Days near each other take the same sample, so that the daemon reads few.
        level, past_w = self._level(day), self._sample((day - 1) // _LEAST_DAYS * _LEAST_DAYS)
        return bool(level and past_w and not past_w[-1] / 4 < level.quiet_w < past_w[0] * 4)

    def _change_seen_from(self, day: int) -> Doubt | None:
        """Find the days around this one that share its level, if those before them do not."""
        if not self._has_moved(day) or not (level := self._level(day)):
            return None

        def differs(other: int) -> bool:
            found = self._level(other)
            return bool(found and not 1 / _SAME_LEVEL < found.quiet_w / level.quiet_w < _SAME_LEVEL)

        first = next((n for n in range(day, day - PAST_DAYS, -1) if differs(n - 1)), day)
        past = list(filter(self._level, range(first - PAST_DAYS, first)))
        if len(past) < _LEAST_DAYS or sum(map(differs, past)) < 0.9 * len(past):
            return None
        # Readings that come after a gap are out of reach, and must not change the verdict.
        ends = (n for n in range(day, first + PAST_DAYS) if differs(n) or not self._level(n))
        stop = next(ends, first + PAST_DAYS)
        days = list(filter(self._level, range(first, stop)))
        # Only finished days can prove what lies out of reach, and later days take no proof back.
        finished = len(days) - (not self._trace.day(stop).hourly_w)
        counts = [n for n in _PROVING_DAYS if n <= max(finished, min(len(days), REACH_DAYS))]
        proofs = (self._slip(days[:count], past) for count in counts)
        if not (slip := next(filter(None, proofs), None)):
            return None
        factor, now = slip
        bounds = (now.quiet_w / 2, inf) if factor > 1 else (-inf, now.busy_w * 2)
        slots = slots_of(days[0], days[-1])
        start, end = (self._trace.stretch(slot, *bounds, days=1) for slot in (slots[0], slots[-1]))
        what = f"reads {factor:.2g} times what it used to, day and night"
        remedy = f"Its scale has likely changed: check `unit` and `scale`. {MEND}, before or since"
        return self._trace.doubt("rescaled", range(start.start, end.stop), what, remedy)

    def _slip(self, days: list[int], past: list[int]) -> tuple[float, _Level] | None:
        """Return the wrong factor that some days show, and their level.

        A new appliance adds to some hours. A wrong factor multiplies them all alike.
        """
        whole_days = days[1:] or days  # the first may be half sound
        now, usual = self._median_level(whole_days), self._median_level(past)
        factors = [a / b for a, b in zip(now, usual, strict=True)]
        factor = median(factors)
        swing = (now.busy_w - now.quiet_w + 1) / (usual.busy_w - usual.quiet_w + 1)
        is_up = min(factors) > 5 and max(factors) < 2.5 * min(factors) and swing > factor / 2.5
        # An empty house uses less too, so only a slip of the decimal point counts.
        is_slip = any(all(0.7 < f * power < 1.4 for f in factors) for power in (10, 100))
        is_down = is_slip and len(days) > 1 and self._routine_left(whole_days, past) > factor / 2
        # Against an empty house, everything rises.
        return (factor, now) if usual.busy_w >= _LIVED_IN_W and (is_up or is_down) else None

    def _median_level(self, days: list[int]) -> _Level:
        return _Level(*map(median, zip(*filter(None, map(self._level, days)), strict=True)))

    def _routine_left(self, days: list[int], past: list[int]) -> float:
        """Return how much of the past's daily rhythm some days show: none, in an empty house."""
        now_w, usual_w = self._mean_day_w(days), self._mean_day_w(past)
        rhythm_w = [watts - mean(usual_w) for watts in usual_w]
        return sum(map(mul, rhythm_w, now_w)) / (sum(map(mul, rhythm_w, rhythm_w)) + 1)

    def _mean_day_w(self, days: list[int]) -> list[float]:
        hourly_w = [self._trace.day(day).hourly_w for day in days]
        filled = [(one, quiet_w(list(one.values()))) for one in hourly_w]
        return [mean([one.get(hour, else_w) for one, else_w in filled]) for hour in range(24)]
