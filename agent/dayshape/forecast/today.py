"""Correct the rest of today by how the hours so far differed from the midnight forecast."""

from collections.abc import Iterable

import numpy as np

from dayshape.arrays import Floats
from dayshape.forecast import settings
from dayshape.forecast.linear import ridge, rounded
from dayshape.forecast.model import ForecastModel
from dayshape.forecast.prediction import Prediction
from dayshape.forecast.series import HOURS, Series


def _recent_misses(missed_kwh: Floats, hour_spread_kwh: Floats) -> Floats:
    """Return (n, hours left, 3), each in kWh for the hour that it corrects.

    `missed_kwh` (n, hours so far) is actual minus forecast, or NaN. `hour_spread_kwh` is (n, 24).
    """
    hour = missed_kwh.shape[1]
    so_far, left = hour_spread_kwh[:, :hour], hour_spread_kwh[:, hour:]
    usual = hour_spread_kwh.mean(axis=1)[:, None]
    limit = settings.LARGEST_MISS * np.maximum(so_far, usual)
    missed = np.nan_to_num(missed_kwh).clip(-limit, limit)
    # Quiet night hours are too little evidence to scale the whole day by.
    in_spreads = missed.sum(axis=1)[:, None] / (so_far.sum(axis=1)[:, None] + 6 * usual)
    last_hour, last_hours = (missed[:, -n:].sum(axis=1)[:, None] / n + 0 * left for n in (1, 4))
    return np.stack([last_hour, last_hours, in_spreads * left], axis=2)


def fit_gains(homes: Iterable[tuple[Floats, Floats]]) -> list[list[float]]:
    """Fit `today_gains` to homes' misses and spreads, each (days, 24), in units of their spread."""
    gram, moment = np.zeros((HOURS, 3, 3)), np.zeros((HOURS, 3))
    for missed_kwh, spread_kwh in homes:
        missed, spread = missed_kwh / spread_kwh.mean(), spread_kwh / spread_kwh.mean()
        for hour in range(1, HOURS):
            inputs = _recent_misses(missed[:, :hour], spread).swapaxes(0, 1)
            gram[: HOURS - hour] += inputs.mT @ inputs
            moment[: HOURS - hour] += (missed.T[hour:, None].clip(-8, 8) @ inputs)[:, 0]
    return list(map(rounded, ridge(gram, moment, 0 * moment, np.eye(3))))


def correct_today(
    prediction: Prediction, model: ForecastModel, series: Series, hour: int, open_h: Floats
) -> None:
    """Put what was measured in place of the first day's forecast, and correct the time to come."""
    seen, row = prediction.seen, prediction.seen.day.row[0]
    length_h, known_h, used_kwh = series.length_h[row], series.known_h[row], series.energy_kwh[row]
    expected_kw = prediction.hourly_kwh[0] / np.where(length_h > 0, length_h, 1)
    missed_kw = series.kwh[row] - series.spent_extra_kwh[row] - expected_kw
    misses = _recent_misses(missed_kw[None, :hour], seen.spread_kwh[:1])[0]
    change_kw = np.pad(
        (misses * model.across_homes.today_gains[: HOURS - hour]).sum(axis=1), (hour, 0)
    )
    if not seen.day.net[0]:
        change_kw = np.maximum(change_kw, -settings.DEEPEST_CUT * expected_kw)
        prediction.least_kwh[0] = used_kwh
    unknown_h = (length_h - known_h).clip(min=0)
    so_far_kwh = used_kwh + expected_kw * unknown_h
    for term, today_kwh in {
        "Used so far, against the forecast": so_far_kwh,
        "Rest of the day, corrected": so_far_kwh + change_kw * open_h,
    }.items():
        prediction.adjust(term, np.vstack([today_kwh, prediction.hourly_kwh[1:]]))
    unknown_share = seen.spread_kwh[0] @ unknown_h / (seen.spread_kwh[0] @ length_h)
    prediction.hour_errors_kwh[0] *= (unknown_h / np.maximum(length_h, 1e-9))[:, None]
    prediction.errors_kwh[0] *= unknown_share**settings.RANGE_NARROWING
