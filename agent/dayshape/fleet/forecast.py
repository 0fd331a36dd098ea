"""Forecast a fleet's total, with a range taken from the errors on the fleet's own past.

The total is forecast as one load: what homes share is too faint to learn in each, and their own
errors mostly cancel. Half is the forecast that a home gets. The other half is a plain regression
hour by hour, which only so smooth a load can support, and which aims at the mean.
"""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Final, NamedTuple

import numpy as np
from msgspec import Struct

from dayshape.arrays import Floats, Ints
from dayshape.fleet.total import Total
from dayshape.forecast.backtest import Protocol, by_wall_clock, replayed_kwh, stand_in_weather
from dayshape.forecast.fitting import fit
from dayshape.forecast.issue import issue
from dayshape.forecast.model import RANGE_SHARES, SUN, TEMPERATURE, ForecastModel
from dayshape.forecast.series import HOURS, TINY_KWH, Series, filled
from dayshape.forecast.settings import MIN_DAYS
from dayshape.records.results import Forecast, Issue, WeatherBasis

# Chosen on fleets made of the corpus's training homes; `tests/benchmarks/fleet_forecast.py`.
USUAL_HALF_LIFE_DAYS: Final = 7
LEARNING_HALF_LIFE_DAYS: Final = 180
RIDGE: Final = 10.0
RETRAIN_DAYS: Final = 28
RANGE_DAYS: Final = 90
LEAST_RANGE_DAYS: Final = 9
HEATING_BELOW_C: Final = (5, 15)
COOLING_ABOVE_C: Final = (15, 20, 25)

_HOUR: Final = np.arange(HOURS)


class FleetForecast(Struct, kw_only=True):
    date: date
    issued_at: datetime
    energy_kwh: float
    low_kwh: float
    high_kwh: float
    hourly_kwh: list[float]  # one for each local hour: 23, 24 or 25
    hourly_low_kwh: list[float]
    hourly_high_kwh: list[float]
    homes: int
    estimated_homes: int
    readings_until: datetime
    weather: WeatherBasis
    calibration_days: int  # whose errors set the range


class Replay(NamedTuple):
    """Each day as it would have been forecast, (days, 24)."""

    regression_kw: Floats
    expected_kw: Floats  # both halves
    size_kw: Floats  # (days,), of the load at the time


def forecast_total(total: Total, starter: ForecastModel, now: datetime) -> list[FleetForecast]:
    """Return today and tomorrow. The hours that are known stand as they were."""
    series, now = total.series, now.astimezone(total.series.zone).replace(microsecond=0)
    today = series.row_of(now.date())
    is_trainable = np.isfinite(series.totals_kwh[:today]).sum() > 2 * MIN_DAYS
    as_a_home = issue(fit(series[:today], starter) if is_trainable else starter, series, now)
    return [_with_regression(made, total, starter) for made in as_a_home[:2]]


def _with_regression(made: Forecast, total: Total, starter: ForecastModel) -> FleetForecast:
    series, row = total.series, total.series.row_of(made.date)
    known_hours = int(np.flatnonzero(np.isfinite(series.kwh))[-1]) + 1
    until = datetime.combine(series.date_of(0), time(), series.zone) + timedelta(hours=known_hours)
    ahead_h, since = row * HOURS - known_hours, until.date() - timedelta(days=RANGE_DAYS)
    past = replay(series[: row + 1], starter, ahead_h, made.weather == "forecast", since)

    length_h, is_open = series.length_h[row], np.isnan(series.kwh[row])
    own_kw, *own_range_kw = (
        by_wall_clock(kwh, length_h) / np.maximum(length_h, 0.5)
        for kwh in (made.hourly_kwh, made.hourly_quantiles_kwh[0], made.hourly_quantiles_kwh[-1])
    )
    power_kw = np.where(is_open, (own_kw + past.regression_kw[row]) / 2, series.kwh[row])
    days, range_kwh, range_kw = error_range(series, past, row, ahead_h)
    if days < LEAST_RANGE_DAYS:
        days, range_kw = 0, np.array(own_range_kw) - own_kw
        range_kwh = np.array([made.low_kwh, made.high_kwh]) - made.energy_kwh
    margins_kw = np.array([range_kw[0].clip(max=0), 0 * power_kw, range_kw[1].clip(min=0)])
    curves_kw = (power_kw + is_open * margins_kw).clip(min=-np.inf if series.net[row] else 0)

    repeats = np.ceil(length_h - 0.01).astype(np.int64)
    hourly_kwh = (curves_kw * length_h / repeats.clip(min=1)).repeat(repeats, axis=1).round(3)
    energy_kwh = round(float(hourly_kwh[1].sum()), 3)
    return FleetForecast(
        date=made.date,
        issued_at=made.issued_at,
        energy_kwh=energy_kwh,
        low_kwh=round(energy_kwh + min(float(range_kwh[0]), 0), 3),
        high_kwh=round(energy_kwh + max(float(range_kwh[1]), 0), 3),
        hourly_kwh=hourly_kwh[1].tolist(),
        hourly_low_kwh=hourly_kwh[0].tolist(),
        hourly_high_kwh=hourly_kwh[2].tolist(),
        homes=total.homes,
        estimated_homes=total.estimated_homes,
        readings_until=until,
        weather=made.weather,
        calibration_days=days,
    )


def replay(
    series: Series, starter: ForecastModel, ahead_h: int, has_forecast: bool, since: date = date.min
) -> Replay:
    """Forecast each day from the readings that end `ahead_h` before it, or within it if negative.

    Past days get the weather that a forecast would have given, or else that of the days before.
    """
    issued: Issue = "noon" if ahead_h > HOURS // 4 else "midnight"
    protocol = Protocol(issued=issued, retrain_days=RETRAIN_DAYS, since=since)
    own_kwh = replayed_kwh(series, starter, protocol)
    weather = stand_in_weather(series) if has_forecast else None
    if weather is not None:
        weather[-1] = series.expected_weather[-1]
    regression_kw, size_kw = _regression(series, weather, ahead_h)
    own_kw = own_kwh / np.maximum(series.length_h, 0.5)
    return Replay(regression_kw, (own_kw + regression_kw) / 2, size_kw)


def error_range(series: Series, past: Replay, row: int, ahead_h: int) -> tuple[int, Floats, Floats]:
    """Return the days that it rests on, and the range around a total (2,) and hours (2, 24)."""
    counted = (-ahead_h <= _HOUR) & (series.length_h[:row] > 0)
    errors = np.where(counted, series.kwh[:row] - past.expected_kw[:row], 0)
    errors = (errors / past.size_kw[:row, None])[np.isfinite(errors).all(axis=1)][-RANGE_DAYS:]
    if not len(errors):
        return 0, np.zeros(2), np.zeros((2, HOURS))
    # By this method, a new error falls between the quantiles as often as they say.
    of_day, of_hours = (
        past.size_kw[row] * np.quantile(each, RANGE_SHARES, axis=0, method="weibull")
        for each in (errors.sum(axis=1), errors)
    )
    return len(errors), of_day, of_hours


def _regression(series: Series, weather: Floats | None, ahead_h: int) -> tuple[Floats, Floats]:
    """Fit each hour's departure from its usual value, afresh for each day on those before it.

    Return the forecast (days, 24) and the load's size (days,). All features share one ridge, so
    the factor on each says how freely it may be used.
    """
    # How many days back each hour of the day was last read.
    lag = (ahead_h + _HOUR) // HOURS + 1
    load_kw = filled(series.kwh)
    for row in np.flatnonzero(np.isnan(load_kw).any(axis=1)).tolist():
        load_kw[row] = np.where(np.isnan(load_kw[row]), load_kw[max(row - 1, 0)], load_kw[row])
    load_kw = np.nan_to_num(load_kw)
    usual_kw = _lagged(_smoothed(load_kw, USUAL_HALF_LIFE_DAYS), lag)
    size_kw = np.abs(usual_kw).mean(axis=1, keepdims=True) + TINY_KWH
    features = np.dstack(
        [
            *(3 * kw / size_kw for kw in _load_features(series, load_kw, usual_kw, lag, ahead_h)),
            0.3 * series.holiday[:, None].repeat(HOURS, axis=1),
            *_weather_features(series.expected_weather, weather, lag),
        ]
    )
    known = np.isfinite(series.kwh) & (lag > 0)
    departures, examples = (load_kw - usual_kw) / size_kw, features * known[..., None]
    gram, moments = np.zeros((features.shape[2],) * 2), np.zeros(features.shape[2])
    ridge, fading = RIDGE * np.eye(len(gram)), 0.5 ** (1 / LEARNING_HALF_LIFE_DAYS)
    expected = np.zeros_like(load_kw)
    for row in range(len(series)):
        if (learned := row - int(lag.max())) > lag.max():
            gram = fading * gram + examples[learned].T @ examples[learned]
            moments = fading * moments + examples[learned].T @ departures[learned]
        expected[row] = features[row] @ np.linalg.solve(gram + ridge, moments)
    return usual_kw + size_kw * expected, size_kw[:, 0]


def _load_features(
    series: Series, load_kw: Floats, usual_kw: Floats, lag: Ints, ahead_h: int
) -> Iterator[Floats]:
    """Yield departures from the usual: of recent days, of the last hours, of this kind of day."""

    def of_day(kw: Floats) -> Floats:
        return np.repeat(kw.mean(axis=1, keepdims=True), HOURS, axis=1)

    def of_neighbours(kw: Floats) -> Floats:
        return (np.roll(kw, 1, axis=1) + np.roll(kw, -1, axis=1)) / 2

    for half_life_days in (0.3, 1.5, 25):
        yield (recent_kw := _lagged(_smoothed(load_kw, half_life_days), lag) - usual_kw)
        yield of_day(recent_kw)
    surprise_kw = load_kw - _lagged(_smoothed(load_kw, USUAL_HALF_LIFE_DAYS), np.ones_like(lag))
    yield of_neighbours(usual_kw) - usual_kw
    yield of_neighbours(_lagged(surprise_kw, lag))
    last_read = HOURS * np.arange(len(series))[:, None] - ahead_h - 1
    for hours, fading_h in ((1, 1.5), (3, 6), (6, 1000)):
        latest_kw = surprise_kw.ravel()[(last_read - np.arange(hours)).clip(0)].mean(axis=1)
        yield latest_kw[:, None] * np.exp(-(ahead_h + _HOUR).clip(0) / fading_h)
    for kinds in ((series.weekday >= 5) | series.holiday, series.weekday):
        habit_kw = np.zeros_like(load_kw)
        for kind in np.unique(kinds):
            rows, count = kinds == kind, np.cumsum(kinds == kind)
            # Until there are a few days of a kind, what sets them apart is mostly chance.
            so_far_kw = _smoothed(surprise_kw[rows], 12)[count - 1] * (count / (count + 3))[:, None]
            so_far_kw[count == 0] = 0
            habit_kw[rows] = _lagged(so_far_kw, lag)[rows]
        yield from (habit_kw, of_neighbours(habit_kw), of_day(habit_kw), _lagged(habit_kw, lag))


def _weather_features(observed: Floats, forecast: Floats | None, lag: Ints) -> Iterator[Floats]:
    """The usual load already holds the usual weather, so each is a departure from that."""
    drivers = _drivers(observed)
    usual = _lagged(_smoothed(drivers, USUAL_HALF_LIFE_DAYS), lag)
    latest = _lagged(drivers, lag) - usual
    coming = latest if forecast is None else _drivers(forecast) - usual
    angle = 2 * np.pi * _HOUR[:, None] / HOURS
    yield from (coming, 0.7 * np.cos(angle) * coming, 0.7 * np.sin(angle) * coming)
    yield from (latest, _lagged(_smoothed(drivers, 1.5), lag) - usual)


def _drivers(weather: Floats) -> Floats:
    """Return cold and heat, in the air and in the walls, and sunshine: (days, 24, drivers)."""
    air_c, sun = (_gapless(weather[..., column]) for column in (TEMPERATURE, SUN))
    walls_c = _smoothed(air_c.ravel(), 6).reshape(air_c.shape)
    degrees = [
        *(edge - each for each in (air_c, walls_c) for edge in HEATING_BELOW_C),
        *(each - edge for each in (air_c, walls_c) for edge in COOLING_ABOVE_C),
    ]
    warmth = ((walls_c - HEATING_BELOW_C[-1]) / 10).clip(-1, 1)
    return np.dstack([np.dstack(degrees).clip(min=0) / 10, sun / 500, sun / 500 * warmth])


def _gapless(values: Floats) -> Floats:
    """Let each hour's last known value stand in, or before there is one, its first."""
    known = np.isfinite(values)
    rows = np.maximum.accumulate(np.where(known, np.arange(len(values))[:, None], known.argmax(0)))
    return np.nan_to_num(values[rows, _HOUR].astype(np.float64))


def _smoothed(values: Floats, half_life: float) -> Floats:
    """Return the exponentially weighted mean of each row and those before it."""
    kept, means, weight = 0.5 ** (1 / half_life), values.astype(np.float64), 1.0
    for row in range(1, len(values)):
        weight = kept * weight + 1
        means[row] = means[row - 1] + (values[row] - means[row - 1]) / weight
    return means


def _lagged(values: Floats, lag: Ints) -> Floats:
    """Return for each day and hour what that hour held `lag` (24,) days before."""
    lagged: Floats = values[(np.arange(len(values))[:, None] - lag).clip(0), _HOUR]
    return lagged
