"""A home's usual level of use: the days far from it, and the scale of borrowed patterns."""

from typing import Final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dayshape.analysis.table import DayTable
from dayshape.arrays import Flags, coarsen
from dayshape.patterns.mixture import FLOOR_W
from dayshape.patterns.model import PatternModel
from dayshape.records.readings import SLOTS_PER_HOUR

# Patterns from other homes are scaled by this many recent days.
LEVEL_DAYS: Final = 28
# A day with this many times the usual use in its quiet and its busy hours alike has a wrong unit.
WILD_RATIO: Final = 4
# No house holds its power this steady for hours on end, far above its usual quiet hours.
STUCK_HOURS: Final = 12
STUCK_SHARE: Final = 0.002


def doubtful_days(table: DayTable) -> Flags:
    """Return the days that look like a meter's fault: stuck, dead, reversed or far too high.

    Nothing is learned from these, so a real day among them costs little. The day on either side
    of a run is doubtful too, since a fault seldom begins at midnight.
    """
    doubtful = np.zeros(len(table), bool)
    if not table.judged.any():
        return doubtful
    hourly_w = coarsen(table.power_w[table.judged], 24)
    # Low, middle and high hours of each day, and the same of the days in the months around it.
    levels_w = np.sort(np.abs(hourly_w))[:, [2, 12, 21]]
    around = sliding_window_view(np.pad(levels_w, [(45, 45), (0, 0)], "symmetric"), 91, axis=0)
    usual_w = np.median(around, axis=2) + FLOOR_W
    night_w = np.median(hourly_w[:, :5], axis=1)
    spans_w = sliding_window_view(hourly_w, STUCK_HOURS, axis=1)
    steady = np.ptp(spans_w, axis=2) <= STUCK_SHARE * spans_w[..., 0]
    doubtful[table.judged] = (
        (steady & (spans_w[..., 0] > 2 * usual_w[:, :1])).any(axis=1)
        | (hourly_w == 0).all(axis=1)
        | (night_w < 0) & (np.median(night_w) > 0)
        | (levels_w > WILD_RATIO * usual_w).all(axis=1)
    )
    return np.convolve(doubtful, [1, 1, 1])[1:-1] > 0


def recent_level_w(table: DayTable) -> float | None:
    """Return the mean imported power of the table's last days, if anything is known of them."""
    known = table.known[-LEVEL_DAYS:].sum(axis=1)
    if not known.any():
        return None
    imported_wh = np.maximum(table.energy_wh[-LEVEL_DAYS:], 0).sum(axis=1)[known > 0]
    daily_w = imported_wh / known[known > 0] * SLOTS_PER_HOUR
    usual = daily_w <= WILD_RATIO * np.median(daily_w)
    return max(float(np.average(daily_w[usual], weights=known[known > 0][usual])), FLOOR_W)


def scale_to_model(model: PatternModel, table: DayTable) -> float:
    """Return the factor that brings a home, as the table's last days show it, to the patterns."""
    if model.reference_w is None or (level_w := recent_level_w(table)) is None:
        return 1
    return model.reference_w / level_w
