"""The backtest of a stored home: the forecast's replay, with day patterns and parts."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date
from typing import Final

from dayshape.analysis.forecasts import expected_pattern
from dayshape.analysis.model import Model
from dayshape.analysis.table import DayTable, load_table, part_channels, stored_within
from dayshape.config.schema import HomeSettings
from dayshape.errors import UserError
from dayshape.forecast.backtest import Protocol, backtest, by_wall_clock
from dayshape.forecast.issue import add_parts
from dayshape.forecast.series import Series
from dayshape.patterns.model import Method
from dayshape.records.readings import PART
from dayshape.records.results import ISSUES, Announcements, ReplayedForecast
from dayshape.storage.history import History
from dayshape.training.trainer import LEAST_DAYS, train_patterns

# Patterns take longer to learn than all the rest, and change slowly. A replay learns them each
# time the history has doubled, and then once a year from that year.
FIRST_PATTERN_DAYS: Final = 28
PATTERN_DAYS: Final = 365


def as_known_then(table: DayTable) -> DayTable:
    """Drop announcements, whose time is unknown, and what a counter bridged over an outage."""
    measured = table.covered / table.known.clip(min=1e-6)
    return replace(
        table,
        energy_wh=(table.energy_wh * measured).astype("f"),
        known=table.covered,
        announcements=Announcements(),
    )


def backtest_history(
    history: History,
    home: HomeSettings,
    starter: Model,
    protocol: Protocol,
    with_parts: bool = False,
    progress: Callable[[float], None] = lambda _share: None,
) -> tuple[Series, list[ReplayedForecast]]:
    first, last = stored_within(history, home.timezone)
    table, channels = load_table(history, home.timezone, first, last), part_channels(history, first)
    if not table.covered.any():
        raise UserError(
            "A backtest needs readings within the day, and the history has only totals. "
            "`dayshape days` shows what was expected of each."
        )
    parts = {
        name: load_table(history, home.timezone, first, last, channel)
        for name, channel in channels.items()
        if with_parts
    }
    series, forecasts = backtest_home(table, home, starter, protocol, parts, progress)
    if not forecasts:
        raise UserError(f"No such day can be forecast: the history runs from {first} to {last}.")
    return series, forecasts


def backtest_home(
    table: DayTable,
    home: HomeSettings,
    starter: Model,
    protocol: Protocol,
    parts: Mapping[str, DayTable] | None = None,
    progress: Callable[[float], None] = lambda _share: None,
) -> tuple[Series, list[ReplayedForecast]]:
    """Return the series as it was replayed, and its forecasts."""
    table, parts = as_known_then(table), parts or {}
    series, lead = table.series(home.country), ISSUES.index(protocol.issued)
    by_part = {name: _part_days(part, home, starter, protocol) for name, part in parts.items()}
    inside = {name for name, part in parts.items() if part.channel.startswith(PART)}
    last_learned = table.row_of(protocol.train_until) if protocol.train_until else len(table)
    forecasts, patterns, due = [], starter.patterns, FIRST_PATTERN_DAYS
    for forecast in backtest(series, starter.forecaster(), protocol, starter.id):
        row = table.row_of(day := forecast.date)
        if due <= (finished := min(row - lead, last_learned)):
            while due <= finished:
                learned, due = due, due + min(due, PATTERN_DAYS)
            past = table.rows(learned - PATTERN_DAYS, learned)
            if past.judged.sum() >= LEAST_DAYS:
                method: Method = "paper" if protocol.paper else "default"
                patterns = train_patterns(past, patterns, None, method)
        forecast.pattern, forecast.pattern_name = expected_pattern(
            patterns,
            table.rows(row - lead - PATTERN_DAYS, row - lead),
            by_wall_clock(forecast.hourly_kwh, series.length_h[row]),
        )
        if by_part:
            own = {name: days[day] for name, days in by_part.items() if day in days}
            add_parts(forecast, own, inside)
        forecasts.append(forecast)
        progress(row / (len(table) - 1))
    return series, forecasts


def _part_days(
    part: DayTable, home: HomeSettings, starter: Model, protocol: Protocol
) -> dict[date, ReplayedForecast]:
    series = as_known_then(part).series(home.country)
    forecasts = backtest(series, starter.forecaster(), replace(protocol, paper=False))
    return {made.date: made for made in forecasts if made.readings_until}
