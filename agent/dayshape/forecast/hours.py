"""All that is known of the hours to forecast, before any model weighs it."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from dayshape.arrays import Floats, Ints
from dayshape.forecast import hints, settings
from dayshape.forecast.features import Lookback, Rows, Situations
from dayshape.forecast.response import COOLING, FELT, HEATING, SUNLIGHT, Exposure, drivers_of
from dayshape.forecast.series import HOURS, Series

BASELINE_DAYS: Final = 7


@dataclass(frozen=True)
class Hours(Rows):
    """The hours of n days to forecast, from 00:00. Nothing here depends on a model."""

    day: Situations
    profile_kwh: Floats  # (n, 24), the recent mean in the coming weather
    spread_kwh: Floats  # (n, 24), how far recent days strayed from it
    baseline_kwh: Floats  # (n, 24), the 7-day mean
    hints_kwh: Floats  # (n, 24, hints)
    context: Floats  # (n, 24, inputs), without a unit
    day_hints_kwh: Floats  # (n, hints)
    day_context: Floats  # (n, inputs)
    felt_c: Floats  # (n, 2, 24): the temperature with the building's lag, and its recent mean
    sun_kwh: Floats  # (n, 2, 24): what the sun adds to recent days, and to a day with none
    weather_doubt_kwh: Floats  # (n,), what a typical error in the weather would cost


def hours_of(
    series: Series,
    rows: Ints,
    ahead_h: int,
    weather: Floats | None = None,
    most_empty: float = 1.0,
) -> Hours:
    """Describe the days `rows` as seen `ahead_h` hours before each begins.

    `weather` (days, 24, variables) is what the forecasts are told, by default what is expected.
    """
    weather = series.expected_weather if weather is None else weather
    hour, daily_weather = -ahead_h % HOURS, weather.mean(axis=1)
    observed = drivers_of(series.weather, series.weather)
    coming = drivers_of(weather, weather if ahead_h else series.expected_weather)
    exposures = {cut: Exposure.of(series.blocks(cut), observed) for cut in {hour, 0}}
    week_kwh = series.hourly_means(hour, BASELINE_DAYS)
    batches = []
    for seen in Lookback.in_batches(series, rows, ahead_h, most_empty):
        past = hints.Restated(
            seen, Situations.of(seen, daily_weather), exposures, coming[seen.rows]
        )
        batches.append(_describe(past, week_kwh[seen.issue_rows.clip(min=0)]))
    return Hours.join(batches)


def _describe(past: hints.Restated, week_kwh: Floats) -> Hours:
    response, felt_c = past.response, past.coming[:, :, FELT]
    sun_kwh = response[SUNLIGHT] * past.coming[:, :, SUNLIGHT]
    is_cold = felt_c < np.mean(settings.BALANCE_C)
    slope = np.where(is_cold, -response[HEATING], response[COOLING]) * np.isfinite(felt_c)
    hints_kwh, context = hints.hour_clues(past)
    return Hours(
        day=past.day,
        profile_kwh=past.profile.astype(np.float64),
        spread_kwh=past.spread,
        baseline_kwh=np.where(np.isfinite(week_kwh), week_kwh, past.profile),
        hints_kwh=hints_kwh,
        context=context,
        day_hints_kwh=hints.day_hints_kwh(past),
        day_context=hints.day_context(past),
        felt_c=np.stack([felt_c, past.usual[:, :, FELT]], axis=1),
        sun_kwh=np.stack([hints.mix(past.by_sun, past.seen.weights(5)), sun_kwh], 1, dtype=float),
        weather_doubt_kwh=np.hypot(
            settings.WEATHER_ERROR_C * slope.sum(axis=1),
            settings.SUN_ERROR_SHARE * np.nansum(sun_kwh, axis=1),
        ),
    )
