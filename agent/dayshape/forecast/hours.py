"""What the network is shown of each day and its hours.

Past days are first restated as they would have gone in the coming weather. A hint is then one way
of reading them, in kWh above their mean; the network decides how much of each hint to take.
"""

from dataclasses import dataclass
from typing import Final

import numpy as np

from dayshape.arrays import Floats, Ints
from dayshape.forecast import settings
from dayshape.forecast.features import Lookback, Rows, Situations
from dayshape.forecast.model import SUN, TEMPERATURE
from dayshape.forecast.occupancy import weighted_mean
from dayshape.forecast.response import (
    COOLING,
    FELT,
    HEATING,
    HOURS_APART,
    SUNLIGHT,
    Exposure,
    drivers_of,
)
from dayshape.forecast.series import HOURS, TINY_KWH, Series

BASELINE_DAYS: Final = 7

_HOUR: Final = np.arange(HOURS)
_SMOOTHING: Final = (HOURS_APART <= 1) / 3
# Comparing two blocks: their hours in eight groups of three, the latest counting most.
_LIKENESS: Final = np.repeat(np.eye(8), 3, axis=0) * 0.5 ** (_HOUR[::-1, None] / 20)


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
    pasts = {cut: Exposure.of(series.blocks(cut), observed) for cut in {hour, 0}}
    week_kwh = series.hourly_means(hour, BASELINE_DAYS)
    return Hours.join(
        [
            _describe(seen, Situations.of(seen, daily_weather), pasts, coming[seen.rows], week_kwh)
            for seen in Lookback.in_batches(series, rows, ahead_h, most_empty)
        ]
    )


def _mix(kwh: Floats, weights: Floats, doubt: float = 1e-30) -> Floats:
    """Average (n, days, 24) over its days. `doubt` is the weight of an imagined day of zeros."""
    shares = weights / (weights.sum(axis=1)[:, None] + doubt)
    mixed: Floats = (shares[:, None].astype(kwh.dtype) @ kwh)[:, 0]
    return mixed


def _describe(
    seen: Lookback, day: Situations, pasts: dict[int, Exposure], coming: Floats, week_kwh: Floats
) -> Hours:
    past, block, weights = (
        pasts[seen.blocks.hour],
        seen.recent.block,
        seen.weights(settings.PROFILE_HALF_LIFE_DAYS),
    )
    response = past.response(seen.recent, seen.scale_kwh)
    least_kwh = np.where(day.net, -np.inf, 0).astype(np.float32)[:, None, None]
    by_temperature, by_sun = past.effects_kwh(block, response, coming)
    restated = np.maximum(past.kwh[block] + by_temperature + by_sun, least_kwh)
    profile = _mix(restated, weights)
    above = restated - profile[:, None]
    hour_kwh = day.scale_kwh[:, None] / HOURS
    # A new home is given a typical spread until its own days outweigh it.
    typical = 0.25 * np.abs(profile) + 0.1 * hour_kwh
    counted = seen.recent.relevance * seen.recent.fading(14)
    spread = typical + _mix(np.abs(above), counted, 1.5) - typical * _share(counted, 1.5)
    spread += 0.02 * hour_kwh
    capped = above.clip(-spread[:, None], spread[:, None]).astype(np.float32)
    whole_days = restated
    if seen.blocks.hour:
        effects = pasts[0].effects_kwh(seen.past.block, response, coming)
        whole_days = np.maximum(pasts[0].kwh[seen.past.block] + sum(effects), least_kwh)

    last_days = above[:, :7] * seen.recent.relevance[:, :7, None]
    last_hours = np.roll(last_days[:, 0], -seen.blocks.hour, axis=1)
    latest, relevance = restated[:, 0], seen.recent.relevance
    lead_h = day.ahead_h[:, None] + _HOUR
    short = _mix(above, seen.weights(4))
    hints = [
        *last_days.swapaxes(0, 1),
        last_days[:, 0] @ _SMOOTHING,
        _mix(above, seen.weights(1.5)),
        _mix(capped, seen.weights(2.5)),
        short,
        short @ _SMOOTHING,
        _mix(above, seen.weights(45)),
        np.roll(profile, 1, axis=1) - profile,
        np.roll(profile, -1, axis=1) - profile,
        profile @ np.linalg.matrix_power(_SMOOTHING, 3) - profile,
        *_quantiles(above, weights, 7, (0, 0.5, 1)),
        *_quantiles(above, weights, 28, (0.1, 0.3, 0.5, 0.7, 0.9)),
        *_quantiles(above, seen.weights(45), 70, (0.15, 0.5, 0.85)),
        *_days_alike(seen, whole_days, spread),
        *_quantiles(above, weights, 3, (0.5,)),
        # The latest levels themselves, as if they went on all day.
        *(
            (kwh[:, None] - profile) * relevance[:, :1]
            for kwh in (latest.min(axis=1), np.median(latest, axis=1))
        ),
        _mix(by_temperature, weights),
        _mix(by_sun, weights),
        (by_temperature[:, 0] + by_sun[:, 0]) * relevance[:, :1],
        last_hours[:, -1:] * 0.7**lead_h,
        last_hours[:, -3:].mean(axis=1)[:, None] * 0.97**lead_h,
        seen.quiet_hours_kwh[:, None] / HOURS * np.ones(HOURS),
    ]

    # A heater's hours repeat from one day to the next, and a cooker's do not.
    repeats = _mix(capped[:, 1:] * capped[:, :-1], counted[:, :-1], 3) / spread**2
    felt_c, sun = coming[:, :, FELT], coming[:, :, SUNLIGHT]
    usual = past.usual(block[:, :28], weights[:, :28])
    usual_c, usual_sun = usual[:, :, FELT], usual[:, :, SUNLIGHT]
    context = [
        np.arcsinh(profile / hour_kwh),
        np.log(spread / hour_kwh) + 1,
        2 * repeats @ _SMOOTHING,
        *(wave(turns * _HOUR * 2 * np.pi / HOURS) for turns in (1, 2) for wave in (np.sin, np.cos)),
        0.8**lead_h,
        (felt_c - 12) / 10,
        (felt_c - usual_c) / 4,
        2 * sun,
        4 * (sun - usual_sun),
    ]

    totals = above.sum(axis=2)
    slope = np.where(
        felt_c < np.mean(settings.BALANCE_C), -response[HEATING], response[COOLING]
    ) * np.isfinite(felt_c)
    week = week_kwh[seen.issue_rows.clip(min=0)]
    return Hours(
        day=day,
        profile_kwh=profile.astype(np.float64),
        spread_kwh=spread,
        baseline_kwh=np.where(np.isfinite(week), week, profile),
        hints_kwh=np.stack(hints, axis=2, dtype=np.float32),
        context=np.nan_to_num(np.stack(np.broadcast_arrays(*context), axis=2, dtype=np.float32)),
        day_hints_kwh=np.column_stack(
            [
                *_quantiles(totals[:, :, None], weights, 7, (0, 0.5, 1)),
                *_quantiles(totals[:, :, None], weights, 28, (0.1, 0.3, 0.5, 0.7, 0.9)),
                2 * last_hours.reshape(-1, 4, 6).sum(axis=2),
            ]
        ),
        day_context=_day_context(seen, day, totals, counted),
        felt_c=np.stack([felt_c, usual_c], axis=1),
        sun_kwh=np.stack(
            [_mix(by_sun, seen.weights(5)), response[SUNLIGHT] * sun], axis=1, dtype=float
        ),
        weather_doubt_kwh=np.hypot(
            settings.WEATHER_ERROR_C * slope.sum(axis=1),
            settings.SUN_ERROR_SHARE * np.nansum(response[SUNLIGHT] * sun, axis=1),
        ),
    )


def _share(weights: Floats, doubt: float) -> Floats:
    known = weights.sum(axis=1)[:, None]
    share: Floats = known / (known + doubt)
    return share


def _quantiles(kwh: Floats, weights: Floats, days: int, shares: tuple[float, ...]) -> list[Floats]:
    """Return each column's quantiles over the days of (n, 84, columns) that count most."""
    rows = np.arange(len(kwh))[:, None]
    chosen = np.argsort(-weights, axis=1, kind="stable")[:, :days]
    counts = weights[rows, chosen] >= 0.02 * weights.max(axis=1)[:, None]
    ranked = np.sort(np.where(counts[:, :, None], kwh[rows, chosen], np.inf), axis=1)
    places = np.rint((counts.sum(axis=1)[:, None] - 1) * np.array(shares)).astype(np.intp)
    return list(ranked[rows, places].swapaxes(0, 1))


def _days_alike(seen: Lookback, whole_days: Floats, spread: Floats) -> list[Floats]:
    """Return how the same weekdays went, and the days that came after hours like the latest."""
    everyday = seen.past_relevance * seen.past.fading(45)
    above = whole_days - _mix(whole_days, everyday)[:, None]
    capped = above.clip(-spread[:, None], spread[:, None]).astype(np.float32)
    same_weekday = everyday * seen.same_weekday(seen.rows)
    same_part_of_week = seen.same_part_of_week(seen.rows)

    marks = (np.sign(seen.blocks.kwh) * np.sqrt(np.abs(seen.blocks.kwh))) @ _LIKENESS
    before = seen.blocks.latest(seen.past_row - seen.lead_days)
    distance = ((marks[before] - marks[seen.recent.block[:, :1]]) ** 2) @ np.ones(8)
    similar = seen.past_relevance * (before > 0) * seen.past.fading(30)
    usual = weighted_mean(distance, similar)[:, None] + TINY_KWH * seen.scale_kwh[:, None]
    similar *= np.exp(-3 * seen.fresh[:, None] * distance / usual) * (1 + same_part_of_week) / 2
    weekday, after_similar = _mix(above, same_weekday, 2), _mix(above, similar, 0.5)
    return [
        weekday,
        weekday @ _SMOOTHING,
        _mix(capped - _mix(capped, everyday)[:, None], same_weekday, 2),
        _mix(above, everyday * same_part_of_week, 2),
        *_quantiles(above, everyday * (same_part_of_week + 1e-3), 14, (0.2, 0.5, 0.8)),
        after_similar,
        after_similar @ _SMOOTHING,
    ]


def _day_context(seen: Lookback, day: Situations, above_kwh: Floats, counted: Floats) -> Floats:
    """Describe the day and the home's character. `above_kwh` (n, 84) are the restated totals."""
    recent = seen.recent
    strayed = np.arcsinh(above_kwh / day.spread_kwh[:, None]) * recent.relevance
    moved = (strayed[:, :-1] - strayed[:, 1:]) * recent.valid[:, 1:]
    weights = seen.recent.fading(30) * recent.valid

    def persistence(values: Floats, lag: int) -> Floats:
        together = weighted_mean(
            values[:, lag:] * values[:, :-lag], weights[:, : values.shape[1] - lag], 5
        )
        share: Floats = together / (weighted_mean(values**2, weights[:, : values.shape[1]]) + 0.01)
        return share

    raw_kwh = recent.total_kwh - weighted_mean(recent.total_kwh, counted)[:, None]
    floor_kwh = 0.02 * day.scale_kwh
    restated_kwh, raw_kwh = (
        weighted_mean(np.abs(kwh), counted) + floor_kwh for kwh in (above_kwh, raw_kwh)
    )
    return np.column_stack(
        [
            seen.kind[seen.rows, None] == np.arange(7),
            day.holiday,
            day.net,
            0.5 ** (day.ahead_h / 6),
            0.5 ** (day.ahead_h / 36),
            np.sin(seen.blocks.hour * 2 * np.pi / HOURS) * np.ones(len(day)),
            3 / (day.known_days + 2),
            day.known_days / recent.valid.shape[1],
            day.empty_now,
            recent.empty[:, :3],
            recent.empty[:, :14].mean(axis=1),
            np.arcsinh(2 * recent.liveliness * seen.fresh[:, None]),
            np.log(day.spread_kwh / day.scale_kwh) + 2,
            np.log(restated_kwh / day.spread_kwh).clip(min=-1),
            2 * np.log(restated_kwh / raw_kwh).clip(min=-1.2),
            np.log(day.usual_kwh[:, 1] / day.scale_kwh).clip(-2, 2),
            *(2 * persistence(strayed, lag) for lag in (1, 2, 7)),
            2 * persistence(moved, 1),
            np.isfinite(day.weather[:, [TEMPERATURE, SUN]]),
        ]
    ).astype(np.float32)
