"""How often a source reports, learnt from its last few intervals."""

from math import gcd
from typing import Final

from msgspec import Struct

# An hour, and some jitter. A longer silence is never a source's normal pace.
SLOWEST_S: Final = 3900.0
_REMEMBERED: Final = 12
# Stamps this far apart and exactly on a grid label means, not momentary values.
_SHORTEST_GRID_S: Final = 30


class Pace(Struct, array_like=True):
    recent_s: list[float] = []

    def note(self, interval_s: float) -> None:
        if interval_s <= SLOWEST_S:
            recent = self.recent_s
            recent.append(interval_s)
            if len(recent) > _REMEMBERED:
                del recent[0]

    def usual_s(self) -> float:
        """Return the upper quartile, which neither a burst nor an outage moves; 0 if unknown."""
        recent = self.recent_s
        return sorted(recent)[3 * (len(recent) - 1) // 4] if recent else 0.0

    def patience_s(self, at_least_s: float, unknown_s: float) -> float:
        """Return the longest silence that is no outage: one lost reading is forgiven."""
        return max(2.5 * self.usual_s(), at_least_s) if self.recent_s else unknown_s


def grid_s(intervals_s: list[float]) -> int:
    """Return the step of which every interval is an exact multiple, or 0 if there is none."""
    step_s = 0
    for interval_s in intervals_s:
        if interval_s % 1:
            return 0
        step_s = gcd(step_s, int(interval_s))
    return step_s if _SHORTEST_GRID_S <= step_s <= SLOWEST_S else 0
