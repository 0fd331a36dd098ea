"""History and a model in; the forecasts for today and the next two days out."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Final

import numpy as np

from dayshape.analysis.model import Model
from dayshape.analysis.profiles import scale_to_model
from dayshape.analysis.table import DayTable, load_table, part_channels, stored_dates
from dayshape.arrays import Floats
from dayshape.config.schema import Home
from dayshape.errors import UserError
from dayshape.forecast.backtest import by_wall_clock
from dayshape.forecast.issue import AHEAD_H, DAYS_AHEAD, add_parts, issue, leaning, to_store
from dayshape.forecast.series import Series
from dayshape.forecast.settings import BASIS_DAYS, LOOKBACK_DAYS
from dayshape.patterns.divergence import nearest_to_forecast
from dayshape.patterns.model import PatternModel
from dayshape.records.forecasts import ISSUES, Accuracy, Forecast, Issue, IssuedForecast, Outlook
from dayshape.records.readings import HOUSE, PART
from dayshape.storage.history import History

SCORED_DAYS: Final = 28
# A forecast made later than this after its hour has seen too much weather to be scored as one.
STORING_HOURS: Final = 6


def outlook(history: History, home: Home, model: Model, now: datetime) -> Outlook:
    now = now.astimezone(home.timezone)
    series, table = recent_series(history, home, now.date())
    forecasts = issue(model.forecaster(), series, now, model.id)
    for forecast in forecasts:
        length_h = series.length_h[series.row_of(forecast.date)]
        forecast.pattern, forecast.pattern_name = expected_pattern(
            model.patterns, table, by_wall_clock(forecast.hourly_kwh, length_h)
        )
    _add_parts(forecasts, history, home, model, now)
    stored = history.issued_forecasts(now.date() - timedelta(days=SCORED_DAYS))
    return Outlook(
        days=forecasts,
        accuracy={
            kind: scored
            for kind in ISSUES
            if (scored := accuracy(stored, kind, series, now.date()))
        },
        to_store=[
            made
            for kind in ISSUES
            if 0 <= now.hour - AHEAD_H[kind] < STORING_HOURS
            and (made := to_store(model.forecaster(), series, now, kind))
        ],
    )


def _add_parts(
    forecasts: list[Forecast], history: History, home: Home, model: Model, now: datetime
) -> None:
    channels, parts = part_channels(history, now.date()), {}
    for name, channel in channels.items():
        series, _ = recent_series(history, home, now.date(), channel)
        with suppress(UserError):  # a part that is too new to forecast
            parts[name] = issue(model.forecaster(name), series, now)
    for n, forecast in enumerate(forecasts):
        inside = {name for name in parts if channels[name].startswith(PART)}
        add_parts(forecast, {name: days[n] for name, days in parts.items()}, inside)


def recent_series(
    history: History, home: Home, today: date, channel: str = HOUSE
) -> tuple[Series, DayTable]:
    """Return the days that `issue` needs today, and the newest table that holds a usable day.

    It reaches back over outages until it has enough days, whatever the history's length.
    """
    zone, first = home.timezone, today - timedelta(days=BASIS_DAYS)
    newest = load_table(history, zone, first, today + timedelta(days=DAYS_AHEAD), channel)
    stretches = [newest.series(home.country)]
    oldest, latest = stored_dates(history, zone) or (date.max, date.max)
    while first > oldest and channel == HOUSE:
        if (usable := sum((each.usable & ~each.away).sum() for each in stretches)) > LOOKBACK_DAYS:
            break
        last = min(first - timedelta(days=1), latest)
        first = max(last - timedelta(days=BASIS_DAYS), oldest)
        table = load_table(history, zone, first, last)
        if table.known.any():
            stretches.insert(0, table.series(home.country))
            newest = newest if usable else table
    return Series.join(stretches), newest


def expected_pattern(model: PatternModel, table: DayTable, hourly_kwh: Floats) -> tuple[int, str]:
    """Return the id and name of the pattern nearest to 24 wall-clock hours.

    `table` is the recent history, which scales the starter's patterns to the home.
    """
    hourly_w = np.maximum(hourly_kwh, 0) * 1000 * scale_to_model(model, table)
    pattern = model.patterns[nearest_to_forecast(model, hourly_w)]
    return pattern.id, pattern.name


def accuracy(
    stored: Iterable[IssuedForecast], kind: Issue, series: Series, today: date
) -> Accuracy | None:
    """Score the stored forecasts of one kind whose day is over and complete."""
    actual = dict(zip(series.ordinal.tolist(), series.totals_kwh.tolist(), strict=True))
    errors_kwh = [
        (abs(made.energy_kwh - actual_kwh), abs(made.baseline_kwh - actual_kwh))
        for made in stored
        if made.issued == kind
        and 0 < (today - made.date).days <= SCORED_DAYS
        and np.isfinite(actual_kwh := actual.get(made.date.toordinal(), np.nan))
    ]
    if not errors_kwh:
        return None
    ours_kwh, baseline_kwh = np.mean(errors_kwh, axis=0).round(3).tolist()
    share = leaning(series, np.array([series.row_of(today)]), np.array([ISSUES.index(kind)]))
    return Accuracy(
        days=len(errors_kwh),
        mae_kwh=ours_kwh,
        baseline_mae_kwh=baseline_kwh,
        leaning=round(float(share[0]), 2),
    )
