"""Find a solar meter, battery or excluded load whose scale the grid meter contradicts.

What such a meter reads must show on the grid meter too, watt for watt. The share that does show
is 1 for a sound meter, a half for one that reads double, and 10 for one that reads a tenth.
"""

from bisect import bisect
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Final, NamedTuple

from dayshape.house.trace import quiet_w
from dayshape.metering.counter import EXPORT_W
from dayshape.metering.slots import mean_watts, median, spread_slots, without
from dayshape.metering.stamps import SLOWEST_S
from dayshape.records.readings import HOUR_S, SLOTS_PER_DAY, SLOTS_PER_HOUR, SlotDay

# How each role counts in house load.
SIGNS: Final = {"exclude": -1, "battery": 1, "solar": 1, "grid": 1}

_LEAST_SLOTS: Final = 2 * SLOTS_PER_HOUR
# No inverter, battery or charger gives or takes more, and none whose scale matters gives less.
_MOST_W: Final = 25_000.0
_STRONG_W: Final = 1000.0
# A house that is said to use most of this much sun, from dawn to dusk, does not.
_MUCH_SUN_W: Final = 5000.0
# A battery, or a car that takes the sun's surplus, holds the grid meter within this.
_HELD_W: Final = 60.0
_WEEK_DAYS: Final = 7
_LEAST_HOURS: Final = 20
# Within a week, a sound solar meter has an hour of which at least this share shows.
_SOUND_SHARE: Final = 0.6

# The slots that are spoilt, and what house load does in them.
Finding = tuple[list[int], str]
# A meter's power in a slot, and what the others add to it to make house load.
_Pair = tuple[float, float]


def misscaled(house: SlotDay, flows: Mapping[str, SlotDay]) -> Finding | None:
    """Find a wrong scale that one day proves. `flows` has each role that went into the house."""
    for role, flow in flows.items():
        peak_w = _peak_w(flow)
        is_small, is_large = 0 < peak_w < _MOST_W / 10, role == "solar" and peak_w > _MUCH_SUN_W
        if role == "grid" or not (is_small or is_large):
            continue
        own_w = [SIGNS[role] * (w or 0.0) for w in mean_watts(flow)]
        watts = mean_watts(without(house, spread_slots(house)))
        pairs = [(own, w - own) for own, w in zip(own_w, watts, strict=True) if w is not None]
        idle_w = [rest_w for own, rest_w in pairs if abs(own) < peak_w / 50]
        if len(idle_w) < _LEAST_SLOTS:
            continue
        if is_large:
            what = _far_too_high(pairs, peak_w, median(idle_w))
        else:
            what = _too_low(role, pairs, peak_w, median(idle_w))
        if not what and role == "battery":
            what = _covers_too_little(pairs, peak_w, quiet_w(idle_w))
        if what:
            return _running_slots(flow), what
    return None


def _peak_w(flow: SlotDay) -> float:
    return max(map(abs, flow.measured_wh)) * SLOTS_PER_HOUR


def _running_slots(flow: SlotDay) -> list[int]:
    least_w = _peak_w(flow) / 500
    return [slot for slot, watts in enumerate(mean_watts(flow)) if abs(watts or 0) > least_w]


def _share(active: list[_Pair], level_w: float) -> float:
    """Return the share of a meter's power that shows, against the house's usual level."""
    return median((level_w - rest_w) / own for own, rest_w in active)


def _is_steady(active: list[_Pair], level_w: float, share: float, slack_w: float) -> bool:
    strays = sum(abs(level_w - rest_w - share * own) > slack_w for own, rest_w in active)
    return strays <= len(active) / 5


def _too_low(role: str, pairs: list[_Pair], peak_w: float, level_w: float) -> str | None:
    active = [(own, rest_w) for own, rest_w in pairs if abs(own) > 0.75 * peak_w]
    if len(active) < _LEAST_SLOTS:
        return None
    share = _share(active, level_w)
    # A small load may start together with a larger one, though hardly one of just ten times.
    is_slip = share * peak_w > _STRONG_W and any(0.9 < share / by < 1.1 for by in (10, 100))
    if (is_slip or 700 < share < 1400) and _is_steady(active, level_w, share, peak_w * share / 8):
        name = "excluded load" if role == "exclude" else f"{role} meter"
        how = f"{share:.0f} times too low" if is_slip else "kW as W"
        return f"shows that the {name} reads {how}"
    return None


def _covers_too_little(pairs: list[_Pair], peak_w: float, least_w: float) -> str | None:
    """While a battery holds the grid at zero, it must give all that the house needs."""
    covered_w = [own + rest for own, rest in pairs if own > peak_w / 50 and abs(rest) < _HELD_W / 2]
    if len(covered_w) >= _LEAST_SLOTS and median(covered_w) < min(_HELD_W, least_w / 4):
        return "all but vanishes while it runs on a battery whose meter likely reads too low"
    return None


def _far_too_high(pairs: list[_Pair], peak_w: float, level_w: float) -> str | None:
    active = [(own, rest_w) for own, rest_w in pairs if abs(own) > 0.2 * peak_w]
    if len(active) < _LEAST_SLOTS:
        return None
    share, grid_shares = _share(active, level_w), [rest_w / peak_w for _, rest_w in active]
    is_free = peak_w > EXPORT_W and median(map(abs, grid_shares)) > 0.025
    is_off = abs(share) < 0.4 and (is_free or median(grid_shares) < -0.035)
    slack_w = peak_w * max(share / 4, 0.1 if peak_w > EXPORT_W else 0)
    if is_off and _is_steady(active, level_w, share, slack_w):
        return f"follows a solar meter that reads up to {peak_w / 1000:.3g} kW, likely far too high"
    return None


class _Sun(NamedTuple):
    """How the other meters answered the solar meter on one day."""

    shares: list[float]  # of each hour of strong sun, against the house's lowest in the dark
    rest_w: list[float]  # what they read in those hours
    step_shares: list[float]  # of each large change from one hour to the next


class SolarWeeks:
    """Finds a solar meter that reads twice too high or more, which takes a week to show.

    `read` gives a UTC day's house load and solar power, if the one is made from the other.
    """

    def __init__(self, read: Callable[[int], tuple[SlotDay, SlotDay] | None]) -> None:
        self._read, self._sun = read, lru_cache(4 * _WEEK_DAYS)(self._sun_of)

    def on(self, day: int) -> tuple[Finding, range] | None:
        """Return what is spoilt on a day, and the days that are in doubt with it."""
        today = self._read(day)
        if not today or self._is_sound(day):
            return None
        first = next(filter(self._is_sound, range(day - 1, day - _WEEK_DAYS - 1, -1)), None)
        first = day - _WEEK_DAYS if first is None else first + 1
        for last in range(day - 1, day + _WEEK_DAYS):
            if last > day and self._is_sound(last):
                break
            week = range(last - _WEEK_DAYS + 1, last + 1)
            # A day that is under way may yet prove sound, and a verdict on the past must last.
            if week.start >= first and self._read(last + 1) and (share := self._share(week)):
                what = f"follows a solar meter that likely reads {1 / share:.2g} times too high"
                return (_running_slots(today[1]), what), range(week.start, max(last, day) + 1)
        return None

    def _is_sound(self, day: int) -> bool:
        return max(self._sun(day).shares, default=0) >= _SOUND_SHARE

    def _sun_of(self, day: int) -> _Sun:
        hours = _whole_hours(*read) if (read := self._read(day)) else {}
        peak_w = max((sun_w for sun_w, _ in hours.values()), default=0)
        dark_w = [rest_w for sun_w, rest_w in hours.values() if sun_w <= peak_w / 50]
        strong = [pair for pair in hours.values() if pair[0] > max(_STRONG_W, 0.4 * peak_w)]
        if len(dark_w) < 4 or not strong:
            return _Sun([], [], [])
        steps = ((hours[a], hours[b]) for a, b in pairwise(hours) if b == a + 1)
        return _Sun(
            [(min(dark_w) - rest_w) / sun_w for sun_w, rest_w in strong],
            [rest_w for _, rest_w in strong],
            [(a[1] - b[1]) / (b[0] - a[0]) for a, b in steps if abs(b[0] - a[0]) > peak_w / 8],
        )

    def _share(self, week: range) -> float | None:
        """Return the share that shows, if the best hours and the changes of the sun agree on it."""
        days = zip(*map(self._sun, week), strict=True)
        shares, rest_w, steps = (sorted(v for day in column for v in day) for column in days)
        if min(len(shares), len(steps)) < _LEAST_HOURS:
            return None
        held = max(bisect(rest_w, watts + _HELD_W) - n for n, watts in enumerate(rest_w))
        best = shares[len(shares) * 9 // 10]
        low, usual, high = (steps[len(steps) * quarter // 4] for quarter in (1, 2, 3))
        # Air conditioning follows the sun too, but loosely, and leaves little to export.
        exports_in_step = median(rest_w) < -_HELD_W and low > 0.3 * usual and high < 0.8
        is_off = best / 1.4 < usual < best * 1.4 and (exports_in_step or high < 0.25)
        return usual if is_off and held < len(rest_w) / 5 else None


def _whole_hours(house: SlotDay, solar: SlotDay) -> dict[int, _Pair]:
    hours = {}
    for hour, first in enumerate(range(0, SLOTS_PER_DAY, SLOTS_PER_HOUR)):
        own = slice(first, first + SLOTS_PER_HOUR)
        covered_s = min(sum(house.covered_s[own]), sum(solar.covered_s[own]))
        if covered_s > 0.99 * HOUR_S and max(house.step_s[own]) <= SLOWEST_S:
            sun_w = sum(solar.measured_wh[own])
            hours[hour] = sun_w, sum(house.measured_wh[own]) - sun_w
    return hours
