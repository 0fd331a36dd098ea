"""History and a model in; the forecasts for today and the next two days out."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from typing import Final

import numpy as np

from dayshape.analysis.model import Model
from dayshape.analysis.table import (
    DAY,
    DayTable,
    load_table,
    part_channels,
    scale_to_model,
    stored_dates,
)
from dayshape.arrays import Floats
from dayshape.config.schema import HomeSettings
from dayshape.errors import UserError
from dayshape.forecast.backtest import by_wall_clock
from dayshape.forecast.issue import AHEAD_H, DAYS_AHEAD, add_parts, issue, leaning, to_store
from dayshape.forecast.series import Series
from dayshape.forecast.settings import BASIS_DAYS, LOOKBACK_DAYS
from dayshape.patterns.divergence import nearest_to_forecast
from dayshape.patterns.model import PatternModel
from dayshape.records.readings import HOUSE, PART
from dayshape.records.results import ISSUES, Accuracy, Issue, IssuedForecast, Outlook
from dayshape.storage.history import History

SCORED_DAYS: Final = 28
# A forecast made later than this after its hour has seen too much weather to be scored as one.
STORING_HOURS: Final = 6


def outlook(history: History, home: HomeSettings, model: Model, now: datetime) -> Outlook:
    now, forecaster = now.astimezone(home.timezone), model.forecaster()
    series, table = _recent_series(history, home, now)
    made = Outlook(days=issue(forecaster, series, now, model.id))

    parts, channels = {}, part_channels(history, now.date())
    for name, channel in channels.items():
        part, _ = _recent_series(history, home, now, channel)
        with suppress(UserError):  # a part that is too new to forecast
            parts[name] = issue(model.forecaster(name), part, now)
    inside = {name for name in parts if channels[name].startswith(PART)}
    for n, day in enumerate(made.days):
        hourly_kwh = by_wall_clock(day.hourly_kwh, series.length_h[series.row_of(day.date)])
        day.pattern, day.pattern_name = expected_pattern(model.patterns, table, hourly_kwh)
        add_parts(day, {name: days[n] for name, days in parts.items()}, inside)

    today = series.row_of(now.date())
    scored = series[today - SCORED_DAYS : today]
    for number, kind in enumerate(ISSUES):
        said_kwh = stored_kwh(history.issued_forecasts(scored.date_of(0)), kind, scored)
        if errors := accuracy(said_kwh, scored.totals_kwh):
            errors.leaning = round(leaning(series, np.array([today]), np.array([number])).item(), 2)
            made.accuracy[kind] = errors
        is_due = 0 <= now.hour - AHEAD_H[kind] < STORING_HOURS
        if is_due and (kept := to_store(forecaster, series, now, kind)):
            made.to_store.append(kept)
    return made


def _recent_series(
    history: History, home: HomeSettings, now: datetime, channel: str = HOUSE
) -> tuple[Series, DayTable]:
    """Return the days that `issue` needs now, and the newest table that holds a usable day.

    It reaches back over outages until it has enough days, whatever the history's length.
    """
    zone, first, last = home.timezone, now.date() - BASIS_DAYS * DAY, now.date() + DAYS_AHEAD * DAY
    newest = load_table(history, zone, first, last, channel, until_s=now.timestamp())
    stretches = [newest.series(home.country)]
    oldest, latest = stored_dates(history, zone) or (date.max, date.max)
    while first > oldest and channel == HOUSE:
        if (usable := sum((each.usable & ~each.away).sum() for each in stretches)) > LOOKBACK_DAYS:
            break
        last = min(first - DAY, latest)
        first = max(last - BASIS_DAYS * DAY, oldest)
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


def stored_kwh(stored: Iterable[IssuedForecast], kind: Issue, days: Series) -> Floats:
    """Return what one kind of forecast and the 7-day mean said of each day, (days, 2), or NaN."""
    said = {one.date: (one.energy_kwh, one.baseline_kwh) for one in stored if one.issued == kind}
    return np.array([said.get(days.date_of(row), (np.nan, np.nan)) for row in range(len(days))])


def accuracy(said_kwh: Floats, actual_kwh: Floats) -> Accuracy | None:
    """Score the forecast and the 7-day mean, (days, 2), on the days that are complete."""
    missed_kwh = np.abs(said_kwh - actual_kwh[:, None])
    if not (scored := np.isfinite(missed_kwh).all(axis=1)).any():
        return None
    ours_kwh, baseline_kwh = missed_kwh[scored].mean(axis=0).round(3).tolist()
    return Accuracy(days=int(scored.sum()), mae_kwh=ours_kwh, baseline_mae_kwh=baseline_kwh)
