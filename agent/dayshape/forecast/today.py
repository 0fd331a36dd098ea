"""Correct the rest of today by how the hours so far differed from the midnight forecast."""

from typing import Final

import numpy as np

from dayshape.arrays import Floats
from dayshape.forecast.model import TODAY_SIGNALS, ForecastModel
from dayshape.forecast.prediction import Prediction
from dayshape.forecast.series import HOURS, Series

# An oven or a car says little about the hours after it, so a miss counts up to this many spreads.
LARGEST_MISS: Final = 2.5
DEEPEST_CUT: Final = 0.8
# The range shrinks as if the hours erred independently: with the root of what is left.
RANGE_NARROWING: Final = 0.5


def today_signals(missed_kwh: Floats, hour_spread_kwh: Floats) -> Floats:
    """Return (n, hours left, signals), each in kWh for the hour that it corrects.

    `missed_kwh` (n, hours so far) is actual minus forecast, or NaN. `hour_spread_kwh` is (n, 24).
    """
    hour = missed_kwh.shape[1]
    so_far, left = hour_spread_kwh[:, :hour], hour_spread_kwh[:, hour:]
    usual = hour_spread_kwh.mean(axis=1)[:, None]
    limit = LARGEST_MISS * np.maximum(so_far, usual)
    missed = np.nan_to_num(missed_kwh).clip(-limit, limit)
    # Quiet night hours are too little evidence to scale the whole day by.
    in_spreads = missed.sum(axis=1)[:, None] / (so_far.sum(axis=1)[:, None] + 6 * usual)
    signals = {
        "last_hour": missed[:, -1:].sum(axis=1)[:, None] * np.ones_like(left),
        "last_hours": missed[:, -4:].sum(axis=1)[:, None] / 4 * np.ones_like(left),
        "so_far": in_spreads * left,
    }
    return np.stack([signals[name] for name in TODAY_SIGNALS], axis=2)


def correction_kw(model: ForecastModel, missed_kwh: Floats, hour_spread_kwh: Floats) -> Floats:
    """Return what to add to each of the 24 hours, (n, 24); zero for those that are over."""
    hour = missed_kwh.shape[1]
    gains = np.array([model.today_gains[name] for name in TODAY_SIGNALS]).T[: HOURS - hour]
    left = (today_signals(missed_kwh, hour_spread_kwh) * gains).sum(axis=2)
    return np.pad(left, ((0, 0), (hour, 0)))


def correct_today(
    prediction: Prediction, model: ForecastModel, series: Series, hour: int, open_h: Floats
) -> None:
    """Put what was measured in place of the first day's forecast, and correct the time to come."""
    seen, row = prediction.seen, prediction.seen.row[0]
    length_h, known_h, used_kwh = series.length_h[row], series.known_h[row], series.energy_kwh[row]
    expected_kw = prediction.hourly_kwh[0] / np.where(length_h > 0, length_h, 1)
    missed_kw = series.kwh[row] - series.spent_extra_kwh[row] - expected_kw
    change_kw = correction_kw(model, missed_kw[None, :hour], seen.hour_spread_kwh[:1])[0]
    if not seen.net[0]:
        change_kw = np.maximum(change_kw, -DEEPEST_CUT * expected_kw)
        prediction.least_kwh[0] = used_kwh.sum()
    unknown_h = (length_h - known_h).clip(min=0)
    so_far_kwh = used_kwh + expected_kw * unknown_h
    for term, today_kwh in {
        "Used so far, against the forecast": so_far_kwh,
        "Rest of the day, corrected": so_far_kwh + change_kw * open_h,
    }.items():
        prediction.adjust(term, np.vstack([today_kwh, prediction.hourly_kwh[1:]]))
    unknown_share = seen.hour_spread_kwh[0] @ unknown_h / (seen.hour_spread_kwh[0] @ length_h)
    prediction.errors_kwh[0] *= unknown_share**RANGE_NARROWING
