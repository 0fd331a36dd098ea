"""Replay a series: refit as time passes, forecast each day from what came before, and score it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from typing import Final

import msgspec
import numpy as np

from dayshape.arrays import Floats
from dayshape.errors import UserError
from dayshape.forecast import settings
from dayshape.forecast.classes import class_of
from dayshape.forecast.features import BATCH
from dayshape.forecast.fitting import fit_until
from dayshape.forecast.hours import Hours, hours_of
from dayshape.forecast.issue import AHEAD_H, adjusted, records
from dayshape.forecast.linear import TrainingSet
from dayshape.forecast.model import SUN, TEMPERATURE, WEATHER, ForecastModel
from dayshape.forecast.paper import NoWeatherError
from dayshape.forecast.prediction import Prediction, predict
from dayshape.forecast.series import HOURS, Series, row_before, trailing_mean
from dayshape.records.results import ISSUES, Issue, ReplayedForecast

OURS: Final = "dayshape"
WEEK: Final = "7-day mean"
BASELINE_DAYS: Final = {WEEK: 7, "30-day mean": 30, "yesterday": 1}


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How a replay is run. Its window runs from `since` to the day before `until`."""

    issued: Issue = "midnight"
    paper: bool = False
    retrain_days: int = 7
    since: date = date.min
    until: date = date.max
    train_until: date | None = None  # fit once, on the days before it


def replay(
    series: Series, starter: ForecastModel, protocol: Protocol
) -> Iterator[tuple[Prediction, date | None]]:
    """Yield the days of each model in turn, with the day of its fit; None is the starter."""
    lead = ISSUES.index(protocol.issued)
    series = replace(series, issued_kwh=series.issued_kwh * np.nan)
    for model, batch, fitted_on in _refits(series, starter, protocol):
        prediction, rows = predict(model, batch), batch.day.row
        said_kwh = np.stack([prediction.hourly_kwh, batch.baseline_kwh]) * series.length_h[rows]
        series.issued_kwh[rows, lead] = said_kwh.sum(axis=2).T
        yield adjusted(prediction, series, rows - lead), fitted_on


def _refits(
    series: Series, starter: ForecastModel, protocol: Protocol
) -> Iterator[tuple[ForecastModel, Hours, date | None]]:
    lead, ahead_h = ISSUES.index(protocol.issued), AHEAD_H[protocol.issued]
    if protocol.paper and np.isnan(series.daily_weather[:, :SUN]).all():
        raise NoWeatherError
    end = series.row_of(protocol.until)
    # The safety net needs the days just before the window too.
    first = max(series.row_of(protocol.since) - settings.JUDGED_DAYS - lead, 1)
    training = TrainingSet(series)
    seen = hours_of(
        series, np.arange(first, end), ahead_h, calibrated(stand_in_weather(series), series, lead)
    )
    if protocol.train_until is None:
        fits = list(range(0, end - lead, protocol.retrain_days))
    else:
        fits = sorted({0, min(series.row_of(protocol.train_until), end)})
    for fitted, following in zip(fits, [*fits[1:], end], strict=False):
        batch = seen[max(fitted + lead - first, 0) : max(following + lead - first, 0)]
        if not len(batch):
            continue
        model, until = starter, int(series.ordinal[fitted])
        if training.days_before(until) >= settings.MIN_DAYS:
            # After an outage, a forecast is made from further ahead.
            horizons_h = settings.HORIZONS_H if (batch.day.ahead_h > ahead_h).any() else [ahead_h]
            with suppress(NoWeatherError):
                model = fit_until(training, until, starter, horizons_h, paper=protocol.paper)
        for start in range(0, len(batch), BATCH):
            yield (
                model,
                batch[start : start + BATCH],
                None if model is starter else date.fromordinal(until),
            )


def replayed_kwh(series: Series, starter: ForecastModel, protocol: Protocol) -> Floats:
    """Return each day's forecast by wall-clock hour, (days, 24); NaN with nothing to go on."""
    hourly_kwh = np.full((len(series), HOURS), np.nan)
    for prediction, _ in replay(series, starter, protocol):
        informed = prediction.seen.day.known_days > 0
        hourly_kwh[prediction.seen.day.row[informed]] = prediction.hourly_kwh[informed]
    return hourly_kwh


def backtest(
    series: Series, starter: ForecastModel, protocol: Protocol, starter_id: str = "starter"
) -> Iterator[ReplayedForecast]:
    """Yield a forecast for every day of the window but the first of the series."""
    if len(series) < 2:
        raise UserError("A backtest needs readings from two days or more. Import more history.")
    lead, clock = ISSUES.index(protocol.issued), time(AHEAD_H[protocol.issued])
    for prediction, fitted_on in replay(series, starter, protocol):
        rows = prediction.seen.day.row
        issued_at = [
            datetime.combine(series.date_of(row - lead), clock, series.zone) for row in rows
        ]
        model_id = f"backtest-{fitted_on}" if fitted_on else starter_id
        baselines_kwh = (prediction.seen.baseline_kwh * series.length_h[rows]).sum(axis=1)
        for forecast, actual_kwh, baseline_kwh in zip(
            records(prediction, series, issued_at, model_id),
            series.totals_kwh[rows].tolist(),
            baselines_kwh.tolist(),
            strict=True,
        ):
            if forecast.date >= protocol.since:
                yield ReplayedForecast(
                    **msgspec.structs.asdict(forecast),
                    actual_kwh=None if np.isnan(actual_kwh) else round(actual_kwh, 3),
                    baseline_kwh=round(baseline_kwh, 3),
                    weather_error_c=settings.WEATHER_ERROR_C,
                    sunshine_error_share=settings.SUN_ERROR_SHARE,
                )


def stand_in_weather(series: Series, seed: int = 0) -> Floats:
    """Return observed weather as if forecast: each date has its own error of heat and of sun."""
    weather = series.expected_weather.copy()
    for row, ordinal in enumerate(series.ordinal):
        temperature, sun = np.random.default_rng([ordinal, seed]).normal(size=2)
        weather[row, :, TEMPERATURE] += settings.WEATHER_ERROR_C * temperature
        weather[row, :, SUN] *= max(1 + settings.SUN_ERROR_SHARE * sun, 0)
    return weather


def calibrated(stand_in: Floats, series: Series, lead_days: int) -> Floats:
    """Draw each day's stand-in toward what earlier days suggest, as far as its error warrants.

    A weather service's forecast is right on average, whatever it says. One made by adding noise is
    too extreme, and a network that learned to discount it would ignore part of each real cold snap.
    """
    weather, told = stand_in.copy(), stand_in.mean(axis=1)
    last = series.expected_weather.mean(axis=1)
    for _ in range(1 + lead_days):
        last = row_before(last)
    persistence = np.where(np.arange(len(WEATHER)) == SUN, 0.25, 0.75)
    suggested = persistence * last + (1 - persistence) * trailing_mean(last, 14)
    variance = trailing_mean((told - suggested) ** 2, 45)

    def pull(column: int, error: Floats | float) -> Floats:
        # A few days may show less variance than the error alone has.
        share = error**2 / np.maximum(variance[:, column], 2 * error**2 + 1e-9)
        change: Floats = np.nan_to_num(share * (suggested - told)[:, column])
        return change

    weather[:, :, TEMPERATURE] += pull(TEMPERATURE, settings.WEATHER_ERROR_C)[:, None]
    sun_error = settings.SUN_ERROR_SHARE * (told + suggested)[:, SUN] / 2
    weather[:, :, SUN] *= 1 + (pull(SUN, sun_error) / told[:, SUN].clip(min=1))[:, None]
    return weather


def by_wall_clock(hourly_kwh: list[float], length_h: Floats) -> Floats:
    """Put a record's 23 to 25 hours back on the 24 of the wall clock."""
    hours = np.repeat(np.arange(HOURS), np.ceil(length_h - 0.01).astype(np.int64))
    return np.bincount(hours, hourly_kwh, HOURS).astype(np.float64)


@dataclass(frozen=True)
class Errors:
    daily_mae_kwh: float
    hourly_rmse_kwh: float
    bias_kwh: float
    class_right: float  # share of days


@dataclass(frozen=True)
class Scorecard:
    days: int
    by_method: dict[str, Errors]
    in_range: float  # share of days
    commonest_class: float  # share of days


def score(series: Series, forecasts: list[ReplayedForecast], issued: Issue) -> Scorecard | None:
    """Score the days on which every hour is known beside simple baselines, if there are any."""
    rows = np.array([series.row_of(made.date) for made in forecasts])
    length_h = series.length_h[rows]
    ours = map(by_wall_clock, (made.hourly_kwh for made in forecasts), length_h)
    curves = {OURS: np.array(list(ours))} | {
        name: series.hourly_means(AHEAD_H[issued], count)[rows - ISSUES.index(issued)] * length_h
        for name, count in BASELINE_DAYS.items()
    }
    actual = np.where(length_h > 0, series.kwh[rows] * length_h, 0)
    scored = np.isfinite(actual + curves[WEEK]).all(axis=1)
    if not scored.any():
        return None
    actual = actual[scored]
    total = actual.sum(axis=1)
    edges = np.array([made.class_edges_kwh for made in forecasts])[scored]
    low, high = np.array([(made.low_kwh, made.high_kwh) for made in forecasts])[scored].T
    classes = class_of(total, edges)

    def judge(curve: Floats) -> Errors:
        missed = curve - actual
        return Errors(
            daily_mae_kwh=float(np.abs(missed.sum(axis=1)).mean()),
            hourly_rmse_kwh=float(np.sqrt((missed**2).mean())),
            bias_kwh=float(missed.sum(axis=1).mean()),
            class_right=float((class_of(curve.sum(axis=1).round(3), edges) == classes).mean()),
        )

    return Scorecard(
        days=len(total),
        by_method={name: judge(curve[scored]) for name, curve in curves.items()},
        in_range=float(((low <= total) & (total <= high)).mean()),
        commonest_class=float(np.bincount(classes).max() / len(classes)),
    )
