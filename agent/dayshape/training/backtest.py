"""Replay a history: retrain as time passes, and forecast each day from what came before it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from typing import Final

import msgspec
import numpy as np

from dayshape.analysis.hourly import hourly_days
from dayshape.analysis.issuing import (
    draft_day,
    expected_weather,
    published,
    readings_until,
    unleaned_kwh,
)
from dayshape.analysis.likely import likely_pattern
from dayshape.analysis.model import Method, Model
from dayshape.analysis.profiles import day_profiles
from dayshape.analysis.table import DayTable
from dayshape.config.schema import Home
from dayshape.demand.days import HOURS, Days, Floats
from dayshape.demand.leaning import JUDGED_DAYS, lean_share
from dayshape.demand.learning import MIN_DAYS, learn_horizons
from dayshape.demand.lessons import Lessons
from dayshape.demand.model import HORIZONS_H, WEATHER_ERROR_C
from dayshape.demand.predict import predict
from dayshape.demand.situations import situations
from dayshape.errors import UserError
from dayshape.patterns.model import PatternModel
from dayshape.records.forecasts import Issue, ReplayedForecast, WeatherBasis
from dayshape.training.patterns import LEAST_DAYS, train_patterns

AHEAD_H: Final[dict[Issue, int]] = {"midnight": 0, "noon": 12}
# Patterns take longer to learn than all the rest, and change slowly. A replay learns them each
# time the history has doubled, and then once a year from that year.
FIRST_PATTERN_DAYS: Final = 28
PATTERN_DAYS: Final = 365


@dataclass(frozen=True)
class Replay:
    days: Days
    issued: Issue
    forecasts: list[ReplayedForecast]  # for every day after the first
    hourly_kwh: Floats  # (forecasts, 24), their curves by wall-clock hour


def backtest(
    table: DayTable,
    home: Home,
    starter: Model,
    *,
    issued: Issue = "midnight",
    method: Method = "default",
    retrain_days: int = 7,
    progress: Callable[[float], None] = lambda _share: None,
) -> Replay:
    """Forecast every day after the first. Announcements are left out: their time is unknown."""
    if len(table) < 2:
        raise UserError("A backtest needs readings from two days or more. Import more history.")
    table = _as_measured(table)
    days, lead = hourly_days(table, home.country), int(issued == "noon")
    forecasts, curves = [], []
    patterns, due = starter.patterns, FIRST_PATTERN_DAYS
    for forecast, curve in _replay(days, home, starter, issued, method, retrain_days):
        finished = table.row_of(forecast.date) - lead
        past = table.rows(finished - PATTERN_DAYS, finished)
        if finished >= due:
            patterns, due = _relearned(patterns, past, method), due + min(due, PATTERN_DAYS)
        forecast.pattern, forecast.pattern_name = likely_pattern(patterns, past, curve)
        forecast.readings_until = readings_until(days, finished - 1)
        forecasts.append(forecast)
        curves.append(curve)
        progress(len(forecasts) / (len(days) - 1))
    return Replay(days, issued, forecasts, np.array(curves))


def _relearned(patterns: PatternModel, past: DayTable, method: Method) -> PatternModel:
    if day_profiles(past).judged.sum() < LEAST_DAYS:
        return patterns
    return train_patterns(past, patterns, None, method, lambda _share: None)


def _replay(
    days: Days, home: Home, starter: Model, issued: Issue, method: Method, retrain_days: int
) -> Iterator[tuple[ReplayedForecast, Floats]]:
    lessons, actual_kwh = Lessons(days), days.totals_kwh
    lead = int(AHEAD_H[issued] > 0)
    weather, sources = stand_in_weather(days)
    seen = situations(days, np.arange(len(days)), AHEAD_H[issued])
    baseline_kwh = (seen.baseline_kwh * days.length_h).sum(axis=1)
    model_kwh = np.full(len(days), np.nan)
    for trained in range(0, len(days) - lead, retrain_days):
        batch = seen[max(trained + lead, 1) : trained + lead + retrain_days]
        model, model_id, until = starter.demand, starter.id, int(days.ordinal[trained])
        if lessons.days_before(until) >= MIN_DAYS:
            # After an outage, a forecast is made from further ahead.
            after_gap = (batch.ahead_h > AHEAD_H[issued]).any()
            horizons_h = [AHEAD_H[issued], *(h for h in HORIZONS_H if after_gap and h >= HOURS)]
            model = learn_horizons(lessons, until, model, horizons_h, paper=method == "paper")
            model_id = f"backtest-{date.fromordinal(until)}"
        prediction = predict(model, batch, weather[batch.row])
        for n, row in enumerate(batch.row):
            judged = slice(max(row - lead - JUDGED_DAYS, 0), row - lead)
            lean = lean_share(model_kwh[judged], baseline_kwh[judged], actual_kwh[judged])
            # The paper's method is there to be scored as it is.
            draft = draft_day(days, batch, prediction, n, 0 if method == "paper" else lean)
            model_kwh[row] = unleaned_kwh(draft)
            issue_date = date.fromordinal(days.ordinal[row - lead])
            issued_at = datetime.combine(issue_date, time(AHEAD_H[issued]), home.timezone)
            forecast = published(
                draft, days, batch, n, issued_at=issued_at, weather=sources[row], model_id=model_id
            )
            replayed = ReplayedForecast(
                **msgspec.structs.asdict(forecast),
                actual_kwh=None if np.isnan(actual_kwh[row]) else round(float(actual_kwh[row]), 3),
                baseline_kwh=round(float(baseline_kwh[row]), 3),
                weather_error_c=WEATHER_ERROR_C,
            )
            yield replayed, draft.hourly_kwh


def stand_in_weather(days: Days) -> tuple[Floats, list[WeatherBasis]]:
    """Return observed weather as if forecast: each date has its own error of temperature."""
    weather = expected_weather(days)
    for row, ordinal in enumerate(days.ordinal):
        weather[row, 0] += np.random.default_rng(ordinal).normal(0, WEATHER_ERROR_C)
    return weather, [
        "forecast" if own.any() else "recent" if any_known.any() else "none"
        for own, any_known in zip(*np.isfinite([days.daily_weather, weather]), strict=True)
    ]


def _as_measured(table: DayTable) -> DayTable:
    """Drop what a counter bridged, which became known only when its outage ended."""
    measured = table.covered / np.maximum(table.known, 1e-6)
    return replace(table, energy_wh=(table.energy_wh * measured).astype("f"), known=table.covered)
