"""Test vectors that travel in a model, to show that it computes here what it did when trained.

The days are invented, so they say nothing of the home but its size.
"""

from datetime import date
from typing import Final
from zoneinfo import ZoneInfo

import numpy as np
from msgspec.structs import replace

from dayshape.analysis.model import InventedDay, Model, SelfTest, with_id
from dayshape.arrays import Floats
from dayshape.errors import UserError
from dayshape.forecast.issue import hindcast
from dayshape.forecast.model import WEATHER, ForecastModel
from dayshape.forecast.series import HOURS, Series
from dayshape.patterns.divergence import divergence
from dayshape.patterns.mixture import FLOOR_W
from dayshape.records.readings import SLOTS_PER_HOUR

DAYS: Final = 15
FORECAST_DAYS: Final = 3
FIRST_DATE: Final = date(2024, 1, 1)
# As a share of each result's largest value. Processors and BLAS libraries differ by far less.
TOLERANCE: Final = 1e-3
_LEAST_TOLERANCE_KWH: Final = 1e-5


def sealed(model: Model, forecaster: ForecastModel | None = None) -> Model:
    """Return a finished model: with its self-test, and then its id.

    Only a new built-in starter needs to be given a `forecaster`, its own.
    """
    days = _invented_days(model.demand.typical_kwh)
    results = _results_kwh(model, forecaster or model.forecaster(), days)
    expected = {name: kwh.round(6).tolist() for name, kwh in results.items()}
    return with_id(replace(model, self_test=SelfTest(days, expected)))


def run_self_test(model: Model) -> None:
    if model.self_test is None:
        raise UserError("it carries no self-test")
    with np.errstate(all="ignore"):
        results = _results_kwh(model, model.forecaster(), model.self_test.days)
    if model.demand.features != model.forecaster().features:
        del results["hourly_forecast"]  # its weights are not used
    for name, kwh in results.items():
        expected = np.array(model.self_test.expected_kwh.get(name, []))
        allowed_kwh = max(TOLERANCE * np.abs(kwh).max(), _LEAST_TOLERANCE_KWH)
        is_sound = np.isfinite(kwh).all() and expected.shape == kwh.shape
        if not is_sound or np.abs(kwh - expected).max() > allowed_kwh:
            raise UserError(
                f"it fails its self-test ({name}): it was edited, or trained by a release that "
                "computes differently. Train it again with this gateway's version of dayshape"
            )


def _invented_days(typical_kwh: float) -> list[InventedDay]:
    """No two days are alike, since rounding could break a tie either way."""
    day, hour = np.arange(DAYS)[:, None], np.arange(HOURS)
    shape = 1 + 0.4 * np.sin((hour - 13) / 3.8) + 0.25 * np.sin(2.4 * (HOURS * day + hour))
    hourly_w = shape * (1 + 0.2 * np.sin(1.1 * day)) * max(typical_kwh, 1) * 1000 / HOURS
    weather = np.array([12, 70, 4, 150]) + [11, 20, 3, 100] * np.sin(day * [0.9, 1.7, 2.3, 1.3])
    return list(map(InventedDay, hourly_w.round(1).tolist(), weather.round(1).tolist()))


def _results_kwh(
    model: Model, forecaster: ForecastModel, days: list[InventedDay]
) -> dict[str, Floats]:
    hourly_w = np.array([day.hourly_w for day in days])
    # Format 1 has no sunshine.
    weather = np.array([[[*day.weather, np.nan][: len(WEATHER)]] * HOURS for day in days])
    series = Series.of(FIRST_DATE, ZoneInfo("UTC"), hourly_w / 1000, weather)
    expected = hindcast(forecaster, series)
    last_w = np.abs(hourly_w[-1]).repeat(SLOTS_PER_HOUR) + FLOOR_W
    patterns_w = np.array([pattern.fitted_w for pattern in model.patterns.patterns])
    return {
        "hourly_forecast": expected.hourly_kwh[-FORECAST_DAYS:].ravel(),
        "class_edges": expected.class_edges_kwh[-1],
        "divergences": divergence(last_w, patterns_w),
    }
