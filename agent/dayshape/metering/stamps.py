"""A source's timing: whether to believe its stamps, and how often it reports."""

from itertools import pairwise
from math import gcd, inf
from typing import Final

from msgspec import Struct

from dayshape.records.readings import DAY_S, HOUR_S

TRUSTED_BACK_S: Final = 7 * DAY_S
TRUSTED_AHEAD_S: Final = 300.0
LIVE_S: Final = 120.0  # a reading that is older than this on arrival is late
LATE_S: Final = 420.0  # one this old belongs to a slot that ended minutes ago
_STEADY_WITHIN_S: Final = 5.0
_STEADY_FOR_S: Final = 3.5
_STEADY_READINGS: Final = 3

# Readings this soon after a silence are a broker's backlog, or the other phases of one report.
BURST_S: Final = 10.0
# An hour, and some jitter. A longer silence is never a source's normal pace.
SLOWEST_S: Final = 3900.0
REMEMBERED: Final = 12
# Power holds through a silence this long, whatever its pace.
ALWAYS_HELD_S: Final = 90.0
# From a source that reports only changes it holds for hours, or for a day if it is idle.
UNCHANGED_HELD_S: Final = 6 * HOUR_S
IDLE_HELD_S: Final = DAY_S
IDLE_W: Final = 10.0
# Stamps this far apart and exactly on a grid label means, not momentary values.
_SHORTEST_GRID_S: Final = 30


class SourceClock(Struct, array_like=True):
    """Watches one source's stamps against their arrival."""

    last_stamp_s: float = -inf
    # The current run of readings that are all late by the same amount.
    lag_s: float = 0.0
    lag_since_s: float = 0.0
    lag_readings: int = 0
    # How far the source's clock is known to be behind; 0 while it is believed.
    wrong_by_s: float = 0.0
    # How many of the latest readings may yet prove to have come from a wrong clock.
    in_doubt: int = 0

    def time_of(self, earliest_s: float, latest_s: float, now_s: float) -> float | None:
        """Return when a reading was taken, or None if its stamp is not to be believed."""
        stamp_s = earliest_s
        if latest_s != earliest_s and latest_s <= now_s + TRUSTED_AHEAD_S:
            is_live = now_s - latest_s < TRUSTED_AHEAD_S
            stamp_s = latest_s if is_live or earliest_s < self.last_stamp_s else earliest_s
        lag_s, step_s = now_s - stamp_s, stamp_s - self.last_stamp_s
        self.last_stamp_s, self.in_doubt = stamp_s, 0
        if -LIVE_S / 2 <= lag_s <= LIVE_S:
            self.lag_readings, self.wrong_by_s = 0, 0.0
            return stamp_s
        if not -TRUSTED_AHEAD_S <= lag_s <= TRUSTED_BACK_S:
            return None
        if not self.lag_readings or abs(lag_s - self.lag_s) > _STEADY_WITHIN_S:
            self.lag_s, self.lag_since_s, self.lag_readings = lag_s, now_s, 0
        self.lag_readings += 1
        # A mean is stamped with its start, and so is rightly one step late.
        is_mean = 0 < lag_s <= min(step_s, SLOWEST_S) + LIVE_S
        # Stamps keep step with their arrival only at a live pace. A replay gains on the clock.
        watched_s = now_s - self.lag_since_s
        is_live = watched_s >= 3 * abs(lag_s - self.lag_s) and step_s > 0
        if is_live and watched_s >= _STEADY_FOR_S and self.lag_readings >= _STEADY_READINGS:
            # One long silence can make a known fault look like a mean.
            is_known = abs(lag_s - self.wrong_by_s) <= _STEADY_WITHIN_S
            self.wrong_by_s = lag_s if is_known or not is_mean else 0.0
        # A backlog from a wrong clock still tells how far apart its readings were.
        if self.wrong_by_s and lag_s <= self.wrong_by_s + LIVE_S:
            return None
        self.in_doubt = self.lag_readings if is_live and not (is_mean and step_s < inf) else 0
        return stamp_s + self.wrong_by_s


class Pace(Struct, array_like=True):
    """How often a source reports, learnt from its last few intervals."""

    recent_s: list[float] = []

    def note(self, interval_s: float) -> None:
        if 0.5 < interval_s <= SLOWEST_S:  # anything faster is a burst
            recent = self.recent_s
            recent.append(interval_s)
            if len(recent) > REMEMBERED:
                del recent[0]

    def usual_s(self) -> float:
        """Return the upper quartile, which neither a burst nor an outage moves; 0 if unknown."""
        recent = self.recent_s
        return sorted(recent)[3 * (len(recent) - 1) // 4] if recent else 0.0

    def patience_s(self, at_least_s: float, unknown_s: float) -> float:
        """Return the longest silence that is no outage: one lost reading is forgiven."""
        return max(2.5 * self.usual_s(), at_least_s) if self.recent_s else unknown_s

    def grid_of(self, times_s: list[float]) -> int:
        """Return the step of the exact grid that some more readings lie on, or 0."""
        intervals_s = [b - a for a, b in pairwise(times_s)]
        if len(intervals_s) >= REMEMBERED:
            return grid_s(intervals_s)
        intervals_s += self.recent_s
        # A few scattered stamps can share a divisor by chance.
        return step_s if (step_s := grid_s(intervals_s)) in intervals_s else 0


def grid_s(intervals_s: list[float]) -> int:
    """Return the step of which every interval is an exact multiple, or 0 if there is none."""
    step_s = 0
    for interval_s in intervals_s:
        if interval_s % 1:
            return 0
        step_s = gcd(step_s, int(interval_s))
    return step_s if _SHORTEST_GRID_S <= step_s <= SLOWEST_S else 0
