"""Everything that the page tells, read from the history in one go."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Final

import numpy as np

from dayshape.analysis.costs import add_costs
from dayshape.analysis.days import judge_days
from dayshape.analysis.forecasts import outlook
from dayshape.analysis.model import Model
from dayshape.analysis.profiles import MAX_STEP_H
from dayshape.analysis.savings import Case
from dayshape.analysis.table import DayTable, load_table, stored_dates
from dayshape.arrays import Flags, Floats, coarsen
from dayshape.config.schema import Home
from dayshape.config.tariff import Tariff
from dayshape.errors import UserError
from dayshape.forecast.model import WEATHER
from dayshape.importing.open_meteo import is_credited
from dayshape.records.days import DayReport
from dayshape.records.forecasts import IssuedForecast, Outlook
from dayshape.records.readings import EXCLUDED, HOUR_S, SLOTS_PER_HOUR, SOLAR, midnight_s
from dayshape.report.gaps import Coverage, read_coverage
from dayshape.report.savings import replay_last_year
from dayshape.storage.history import History

MAX_YEARS: Final = 12
RECENT_DAYS: Final = 400
# The forecast takes its shape from about this many days.
SHAPE_DAYS: Final = 28


@dataclass(frozen=True)
class HourGrid:
    """Days by the hour of the wall clock, (days, 24)."""

    power_kw: Floats  # NaN in a gap
    measured: Flags  # as against shared out from a total
    expected_kw: Floats  # NaN where there was nothing to go on
    known_h: Floats
    length_h: Floats  # 0 if the clocks skipped it, and 2 if they repeated it


@dataclass(frozen=True)
class Past:
    """The finished days, or today alone in a home that has no other."""

    reports: list[DayReport]
    hours: HourGrid
    recent: DayTable  # the last of the same days
    issued: list[IssuedForecast]
    coverage: Coverage  # up to now
    is_cut: bool  # older days are stored, and left out

    @property
    def has_shape(self) -> bool:
        """Say whether recent readings tell when in the day energy is used."""
        with_readings = np.flatnonzero(self.hours.known_h.any(axis=1))[-SHAPE_DAYS:]
        return bool(self.hours.measured[with_readings].any())

    @property
    def weather(self) -> list[str]:
        """Return the variables that were lately observed or forecast."""
        known = np.isfinite(self.recent.weather) | np.isfinite(self.recent.weather_forecast)
        return [name for column, name in enumerate(WEATHER) if known[..., column].any()]


@dataclass(frozen=True)
class Facts:
    home: Home
    now: datetime
    model: Model
    problems: list[str]
    outlook: Outlook | None  # None until there are enough readings
    past: Past | None  # None without any
    excluded: frozenset[str]  # the loads that are outside house load; "" for those without a name
    credits_open_meteo: bool
    has_solar: bool  # metered apart, so that the cost of the house's load overstates the bill
    currency: str | None
    # Given a tariff: what batteries would have saved, or else why that is not known.
    battery_cases: list[Case]
    no_savings_reason: str | None


def gather(
    history: History,
    home: Home,
    model: Model,
    now: datetime,
    tariff: Tariff | None = None,
    problems: Sequence[str] = (),
) -> Facts:
    """Read the facts. `problems` are the daemon's, where there is one to ask."""
    now = now.astimezone(home.timezone)
    try:
        coming = outlook(history, home, model, now)
    except UserError:
        coming = None
    past = _past(history, home, model, now)
    reports, forecasts = past.reports if past else [], coming.days if coming else []
    problems = [*problems, *history.problems()]
    problems += add_costs(history, tariff, home.timezone, reports, forecasts)
    cases, no_savings_reason = [], None
    if tariff and past:
        try:
            cases = replay_last_year(history, home, tariff, past.reports[-1].date)
        except UserError as error:
            no_savings_reason = str(error)
    return Facts(
        home=home,
        now=now,
        model=model,
        problems=list(dict.fromkeys(problems)),
        outlook=coming,
        past=past,
        excluded=frozenset(
            name
            for name, series in (history.parts() | {"": EXCLUDED}).items()
            if series.startswith(EXCLUDED) and history.span(series)
        ),
        credits_open_meteo=is_credited(history),
        has_solar=history.span(SOLAR) is not None,
        currency=tariff.currency if tariff else None,
        battery_cases=cases,
        no_savings_reason=no_savings_reason,
    )


def measured_kw(table: DayTable, steps: int) -> Floats:
    """Return mean power (days, steps), NaN where most of a step was not measured."""
    is_fine = (table.step_s <= MAX_STEP_H * HOUR_S)[:, None]
    measured = is_fine & (coarsen(table.covered, steps) >= 0.5)
    return np.where(measured, _known_kw(table, steps), np.nan)


def _known_kw(table: DayTable, steps: int) -> Floats:
    known = coarsen(table.known, steps)
    slot_wh = coarsen(table.energy_wh, steps) / np.where(known >= 0.5, known, np.nan)
    power_kw: Floats = slot_wh * SLOTS_PER_HOUR / 1000
    return power_kw


def _past(history: History, home: Home, model: Model, now: datetime) -> Past | None:
    zone, today = home.timezone, now.date()
    stored = stored_dates(history, zone)
    if stored is None or stored[0] > today:
        return None
    last = max(min(stored[1], today - timedelta(days=1)), stored[0])
    first = max(stored[0], date(last.year - MAX_YEARS + 1, 1, 1))
    # A block at a time, so that ten years take little more memory than one.
    reports, blocks = [], []
    for block_reports, table, expected_w in judge_days(history, home, model, first, last):
        reports += block_reports
        measured, power_kw = np.isfinite(measured_kw(table, 24)), _known_kw(table, 24)
        known_h, length_h = coarsen(table.known, 24), coarsen(table.length, 24)
        blocks.append((power_kw, measured, expected_w / 1000, known_h, length_h))
    recent = load_table(history, zone, max(first, last - timedelta(days=RECENT_DAYS - 1)), last)
    return Past(
        reports=reports,
        hours=HourGrid(*map(np.concatenate, zip(*blocks, strict=True))),
        recent=recent,
        issued=history.issued_forecasts(recent.first_date),
        coverage=read_coverage(history, midnight_s(first, zone), int(now.timestamp())),
        is_cut=first > stored[0],
    )
