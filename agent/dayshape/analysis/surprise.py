"""How surprising each day was, on a scale set by the home's own earlier days.

A day is measured in a few ways. Each measure's miss is divided by that measure's usual miss in
this home, and the largest of these is the day's score.
"""

from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dayshape.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class Measure:
    hours: slice
    quietest: bool  # the quietest of those hours, not their mean
    weight: float


# A raised floor means that something was left on, so it counts for more than a busy afternoon.
MEASURES: Final = (
    Measure(slice(0, 6), quietest=True, weight=1.2),
    Measure(slice(6, 24), quietest=True, weight=0),  # counts only together with the night's
    Measure(slice(0, 24), quietest=True, weight=0.8),
    Measure(slice(0, 6), quietest=False, weight=0.8),
    *(Measure(slice(hour, hour + 6), quietest=False, weight=0.7) for hour in range(3, 19, 3)),
    Measure(slice(0, 24), quietest=False, weight=0.7),
)
NIGHT_AND_DAY: Final = slice(0, 2)
NIGHT_AND_DAY_WEIGHT: Final = 2
TOTAL: Final = -1
SHORTFALL_WEIGHT: Final = 0.6

# How many earlier days each reference rests on.
FLOOR_DAYS: Final = 3
SIZE_DAYS: Final = 7
TYPICAL_DAYS: Final = 28
MISS_DAYS: Final = 120
THRESHOLD_DAYS: Final = 240
LEAST_DAYS: Final = 7

# A home that is the same every day must not be alarmed by a kettle. So a usual miss is at least
# a share of the home's mean power (for a shortfall, a log ratio), and the energy must matter.
LEAST_FLOOR_MISS: Final = 0.08
LEAST_MEAN_MISS: Final = 0.15
LEAST_SHORTFALL_MISS: Final = 0.25
LEAST_SHARE_OF_DAY: Final = 0.2
LEAST_WH: Final = 300

FLAGGED_SHARE: Final = 0.03
LEAST_THRESHOLD: Final = 2.9
# A run of odd days would raise the threshold until the next was missed. This caps it, as a
# multiple of the score that four days in five stay under.
MOST_THRESHOLD: Final = 2.3


@dataclass(frozen=True)
class Surprises:
    unusual: Flags  # (days,)
    cause: Ints  # (days,), the position in MEASURES of the most surprising excess
    more: Flags  # (days,), False where the surprise is a shortfall in the total
    floor_rise_w: Floats  # (days,), by which night and day alike stood higher, or else 0


def surprises(actual_w: Floats, expected_w: Floats, empty: Flags) -> Surprises:
    """Judge consecutive days of hourly power, (days, 24). NaN is an hour that is not known.

    `empty` marks the days on which nobody was in, and never the last.
    """
    actual_w = np.where(np.isfinite(expected_w), actual_w, np.nan)
    known = np.isfinite(actual_w).any(axis=1, keepdims=True)
    filled_w = np.where(np.isnan(actual_w) & known, expected_w, actual_w)
    size_w = np.maximum(_past_quantile(np.abs(filled_w).mean(axis=1), SIZE_DAYS, 0.5), 10)

    floors = np.array([measure.quietest for measure in MEASURES])
    actual, expected = _measure(actual_w, filled_w), _measure(expected_w, expected_w)
    # A forecast is a mean, with no true quiet hour. So a floor is expected to be like the last few,
    # raised as much as the forecast has risen, as in a cold snap, or lowered by half its fall.
    change = expected - _past_quantile(expected, FLOOR_DAYS, 0.5)
    recent = _past_quantile(actual, FLOOR_DAYS, 0.5) + np.maximum(change, change / 2)
    expected = np.where(floors, recent, expected)
    # However long a holiday lasts, what is typical stays as it was while the house was lived in.
    typical = _past_quantile(actual[~empty], TYPICAL_DAYS, 0.5)[np.cumsum(~empty) - ~empty]
    compared = np.stack([actual, expected, typical])

    # Excesses are compared in watts, softened above a few times the mean. Shortfalls are ratios.
    excesses = _scaled_misses(
        2.5 * np.arcsinh(compared / (2.5 * size_w[:, None])),
        np.where(floors, LEAST_FLOOR_MISS, LEAST_MEAN_MISS),
    )
    shortfall = -SHORTFALL_WEIGHT * _scaled_misses(
        np.arcsinh(compared[..., TOTAL] / (0.05 * size_w)), LEAST_SHORTFALL_MISS
    )
    weighted = np.nan_to_num(excesses * [measure.weight for measure in MEASURES])
    both_floors = excesses[:, NIGHT_AND_DAY].min(axis=1)
    excess = np.fmax(weighted.max(axis=1), NIGHT_AND_DAY_WEIGHT * both_floors)
    misses_wh = np.abs(actual - expected) * [m.hours.stop - m.hours.start for m in MEASURES]
    matters = misses_wh > np.maximum(LEAST_SHARE_OF_DAY * 24 * size_w, LEAST_WH)[:, None]
    score = np.maximum(excess, shortfall) * matters.any(axis=1)
    night_w, day_w = (actual - expected)[:, NIGHT_AND_DAY].T
    rose_alike = (both_floors > 1) & (night_w < 2.5 * day_w)
    return Surprises(
        unusual=score > _threshold(score),
        cause=weighted.argmax(axis=1),
        more=excess >= shortfall,
        floor_rise_w=np.where(rose_alike, np.minimum(night_w, day_w), 0),
    )


def _threshold(scores: Floats) -> Floats:
    rarest, common = (
        _past_quantile(scores, THRESHOLD_DAYS, share, LEAST_DAYS)
        for share in (1 - FLAGGED_SHARE, 0.8)
    )
    # Until there are scores to go by, only a glaring day is unusual.
    threshold: Floats = np.nan_to_num(
        np.minimum(rarest, MOST_THRESHOLD * common), nan=2 * LEAST_THRESHOLD
    )
    return threshold.clip(min=LEAST_THRESHOLD)


def _measure(hourly_w: Floats, filled_w: Floats) -> Floats:
    return np.column_stack(
        [
            np.fmin.reduce(hourly_w[:, measure.hours], axis=1)
            if measure.quietest
            else filled_w[:, measure.hours].mean(axis=1)
            for measure in MEASURES
        ]
    )


def _scaled_misses(compared: Floats, least_miss: Floats | float) -> Floats:
    """Take actual, expected and typical values; return each miss in units of the usual miss."""
    actual, expected, typical = compared
    miss, from_typical = actual - expected, 2 * (actual - typical)
    usual_miss = np.hypot(_past_quantile(np.abs(miss), MISS_DAYS, 0.75, LEAST_DAYS), least_miss)
    # The forecast is off after an odd day or a holiday. A return to normal is not unusual.
    scaled: Floats = np.clip(miss, np.minimum(from_typical, 0), np.maximum(from_typical, 0))
    return scaled / usual_miss


def _past_quantile(values: Floats, days: int, share: float, least_days: int = 1) -> Floats:
    """Return for each row a quantile of the `days` rows before it, leaving out NaN."""
    before = np.full((days, *values.shape[1:]), np.nan)
    padded = np.concatenate([before, values[:-1]], dtype=np.float32)
    windows = np.sort(sliding_window_view(padded, days, axis=0))
    known = np.isfinite(windows).sum(axis=-1, keepdims=True)
    position = share * np.maximum(known - 1, 0)
    low, high = (
        np.take_along_axis(windows, rounded(position).astype(np.intp), axis=-1)
        for rounded in (np.floor, np.ceil)
    )
    return np.where(known >= least_days, low + (high - low) * (position % 1), np.nan)[..., 0]
