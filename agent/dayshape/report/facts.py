"""Everything that the page tells, read from the history in one go."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Final

import numpy as np

from dayshape.analysis.days import report_days
from dayshape.analysis.forecasts import outlook
from dayshape.analysis.model import Model
from dayshape.analysis.table import DayTable, load_table, stored_dates
from dayshape.arrays import Flags, Floats, coarsen
from dayshape.config.schema import Home
from dayshape.errors import UserError
from dayshape.records.days import DayReport
from dayshape.records.forecasts import IssuedForecast, Outlook
from dayshape.records.readings import SLOTS_PER_HOUR
from dayshape.storage.history import History

MAX_YEARS: Final = 12
# History is read a stretch at a time, so that ten years take little more memory than one.
STRETCH_DAYS: Final = 400


@dataclass(frozen=True)
class Past:
    """The finished days, or today alone in a home that has no other."""

    reports: list[DayReport]
    hourly_kw: Floats  # (days, 24), NaN in a gap
    unmeasured: Flags  # (days, 288)
    unknown: Flags  # (days, 288): unmeasured, and no counter gave the energy either
    recent: DayTable  # the last of the same days
    issued: list[IssuedForecast]
    last_stored: date
    is_cut: bool  # older days are stored, and left out


@dataclass(frozen=True)
class Facts:
    home: Home
    now: datetime
    model: Model
    outlook: Outlook | None  # None until there are enough readings
    past: Past | None  # None without any


def gather(history: History, home: Home, model: Model, now: datetime) -> Facts:
    now = now.astimezone(home.timezone)
    try:
        coming = outlook(history, home, model, now)
    except UserError:
        coming = None
    return Facts(home, now, model, coming, _past(history, home, model, now.date()))


def measured_kw(table: DayTable, steps: int) -> Floats:
    """Return mean power (days, steps), NaN where most of a step was not measured."""
    power_kw = coarsen(table.energy_wh, steps) / np.maximum(coarsen(table.known, steps), 0.01)
    return np.where(coarsen(table.covered, steps) >= 0.5, power_kw * SLOTS_PER_HOUR / 1000, np.nan)


def _past(history: History, home: Home, model: Model, today: date) -> Past | None:
    stored = stored_dates(history, home.timezone)
    if stored is None or stored[0] > today:
        return None
    last = max(min(stored[1], today - timedelta(days=1)), stored[0])
    first = max(stored[0], date(last.year - MAX_YEARS + 1, 1, 1))
    hourly_kw, unmeasured, unknown = [], [], []
    for days_back in reversed(range(0, (last - first).days + 1, STRETCH_DAYS)):
        end = last - timedelta(days=days_back)
        start = max(end - timedelta(days=STRETCH_DAYS - 1), first)
        table = load_table(history, home.timezone, start, end)
        hourly_kw.append(measured_kw(table, 24))
        unmeasured.append(table.covered < table.length / 2)
        unknown.append(table.known < table.length / 2)
    return Past(
        reports=report_days(history, home, model, first, last),
        hourly_kw=np.concatenate(hourly_kw),
        unmeasured=np.concatenate(unmeasured),
        unknown=np.concatenate(unknown),
        recent=table,
        issued=history.issued_forecasts(table.first_date),
        last_stored=stored[1],
        is_cut=first > stored[0],
    )
