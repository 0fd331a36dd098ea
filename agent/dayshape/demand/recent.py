"""The blocks that each forecast looks back on, and how much each should count.

A day counts for little when it was a one-off, or when the house was empty then and is not now.
That is what keeps a party out of next week's forecast and brings it back at once after a trip.
"""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from dayshape.demand.blocks import Blocks
from dayshape.demand.days import TINY_KWH, Flags, Floats, Ints

WINDOW_BLOCKS: Final = 84
LATE_HOURS: Final = 10
# Hour-to-hour change, as a share of the home's usual: fully empty below, fully lived in above.
EMPTY_ACTIVITY: Final = (0.2, 0.5)
# Distance above the usual day, in usual spreads: a one-off in part, and wholly.
ONE_OFF_SPREADS: Final = (5.0, 9.0)


@dataclass(frozen=True)
class Recent:
    """For each of n forecasts, its last 84 blocks, newest first. Shapes are (n, 84)."""

    block: Ints
    valid: Flags
    age_days: Floats
    total_kwh: Floats
    empty: Floats  # 0 to 1
    one_off: Floats  # 0 to 1
    empty_now: Floats  # (n,), 0 to 1: whether the last hours were as still as an empty house's
    exports: Flags  # (n,)

    @classmethod
    def recall(cls, blocks: Blocks, rows: Ints) -> Self:
        """Look back from the days `rows`. With no block yet, the blank one is all there is."""
        block = (blocks.latest(rows)[:, None] - np.arange(WINDOW_BLOCKS)).clip(min=0)
        valid = block > 0
        valid[:, 0] = True
        age_days = (blocks.clock[block[:, :1]] - blocks.clock[block]).astype(np.float64)
        weights = valid * 0.5 ** (age_days / 30)
        total_kwh = blocks.kwh.sum(axis=1)[block]
        exports = (blocks.kwh.min(axis=1) < -10 * TINY_KWH)[block].any(axis=1)
        # On a net meter, a still day is as likely to be a cloudy one.
        telling = blocks.measured[block] & ~exports[:, None]
        change_kwh = np.abs(np.diff(blocks.kwh))

        def stillness(activity: Floats) -> Floats:
            usual = weighted_quantile(activity, weights, 0.6)[:, None]
            still: Floats = telling * (
                1 - _ramp((activity + TINY_KWH) / (usual + TINY_KWH), EMPTY_ACTIVITY)
            )
            return still

        empty = stillness(change_kwh.mean(axis=1)[block])
        empty_now = stillness(change_kwh[:, 1 - LATE_HOURS :].mean(axis=1)[block])[:, 0]
        one_off = _one_off(total_kwh, weights * (1.01 - empty), valid)
        return cls(block, valid, age_days, total_kwh, empty, one_off, empty_now, exports)

    def relevance(self, empty_now: Floats) -> Floats:
        """Return how much each block says about a day to come, whatever its age."""
        unlike_now = self.empty * (1 - empty_now[:, None])
        return self.valid * (1.001 - self.one_off) * (1.001 - unlike_now)

    def fading(self, half_life_days: float) -> Floats:
        return 0.5 ** (self.age_days / half_life_days)


def weighted_mean(values: Floats, weights: Floats, doubt: float = 1e-300) -> Floats:
    """Average along the last axis. `doubt` is the weight of an imagined zero among the values."""
    mean: Floats = (values * weights).sum(axis=-1) / (weights.sum(axis=-1) + doubt)
    return mean


def weighted_quantile(values: Floats, weights: Floats, share: float) -> Floats:
    """Return a smoothed quantile of each row, which moves gradually as days are added."""
    order = np.argsort(values, axis=1, kind="stable")
    values, weights = (np.take_along_axis(array, order, axis=1) for array in (values, weights))
    rank = (np.cumsum(weights, axis=1) - weights / 2) / (weights.sum(axis=1)[:, None] + 1e-300)
    return weighted_mean(values, weights * np.exp(-0.5 * ((rank - share) / 0.12) ** 2))


def _ramp(values: Floats, ends: tuple[float, float]) -> Floats:
    return ((values - ends[0]) / (ends[1] - ends[0])).clip(0, 1)


def _one_off(total_kwh: Floats, weights: Floats, valid: Flags) -> Floats:
    """Mark days far above the usual, unless the day before or after was too."""
    usual = weighted_quantile(total_kwh, weights, 0.5)[:, None]
    distance = np.abs(total_kwh - usual)
    spread = weighted_quantile(distance, weights, 0.6)[:, None] + 0.05 * np.abs(usual) + TINY_KWH
    above = np.where(valid, total_kwh - usual, 0)
    padded = np.pad(above, ((0, 0), (1, 1)))
    neighbour = np.maximum(padded[:, :-2], padded[:, 2:]).clip(min=0)
    return _ramp((above - 2 * neighbour) / spread, ONE_OFF_SPREADS)
