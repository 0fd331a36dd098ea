"""Everything that the page tells, read from the history in one go."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Final

import numpy as np

from dayshape.analysis.costs import add_costs
from dayshape.analysis.days import report_blocks
from dayshape.analysis.forecasts import SCORED_DAYS, outlook
from dayshape.analysis.model import Model
from dayshape.analysis.savings import Case, Period
from dayshape.analysis.table import DAY, YEAR, stored_dates, stored_within
from dayshape.config.schema import HomeSettings
from dayshape.config.tariff import Tariff
from dayshape.errors import UserError
from dayshape.forecast.model import WEATHER
from dayshape.importing.open_meteo import is_credited
from dayshape.money.prices import Prices
from dayshape.records.readings import EXCLUDED, SOLAR, midnight_s
from dayshape.records.results import Outlook
from dayshape.report.calendar import Day, days_of
from dayshape.report.gaps import Coverage
from dayshape.storage.history import History

MAX_YEARS: Final = 12
# The forecast takes its shape from about this many days.
SHAPE_DAYS: Final = 28
SIZES_KWH: Final = (2.5, 5.0, 7.5, 10.0, 15.0)  # of batteries


class Past:
    """The finished days, or today alone in a home that has no other."""

    def __init__(self, history: History, home: HomeSettings, model: Model, now: datetime) -> None:
        oldest, last = stored_within(history, home.timezone)
        last = max(min(last, now.date() - DAY), oldest)
        first = max(oldest, date(last.year - MAX_YEARS + 1, 1, 1))
        self.is_cut = first > oldest
        # A block at a time, so that ten years take little more memory than one.
        self.days: list[Day] = []
        for block in report_blocks(history, home, model, first, last):
            self.days += days_of(block)
        self.reports = [day.report for day in self.days]
        end = block.table.row_of(last) + 1
        self.recent = block.table.rows(end - YEAR.days, end)
        self.expected = block.expected[:end]
        self.issued = history.issued_forecasts(last - SCORED_DAYS * DAY)
        self.coverage = Coverage(history, midnight_s(first, home.timezone), now.timestamp())

    @property
    def has_shape(self) -> bool:
        """Say whether recent readings tell when in the day energy is used."""
        with_readings = [day for day in self.days if day.report.energy_kwh is not None]
        return any(day.hourly_w for day in with_readings[-SHAPE_DAYS:])

    @property
    def weather(self) -> list[str]:
        """Return the variables that were lately observed or forecast."""
        known = np.isfinite(self.recent.weather) | np.isfinite(self.recent.weather_forecast)
        return [name for column, name in enumerate(WEATHER) if known[..., column].any()]


class Facts:
    """`problems` are the daemon's, where there is one to ask."""

    def __init__(
        self,
        history: History,
        home: HomeSettings,
        model: Model,
        now: datetime,
        tariff: Tariff | None = None,
        problems: Sequence[str] = (),
    ) -> None:
        self.home, self.model, self.now = home, model, now.astimezone(home.timezone)
        self.problems = [*problems, *history.problems()]
        self.currency = tariff and tariff.currency
        self.credits_open_meteo = is_credited(history)
        # A forecast's cost leaves out solar that is metered apart, and the loads outside the house.
        self.has_solar = history.span(SOLAR) is not None
        loads = (history.parts() | {"": EXCLUDED}).items()
        self.excluded = {name for name, s in loads if s.startswith(EXCLUDED) and history.span(s)}
        self.past: Past | None = None  # without any readings
        self.outlook: Outlook | None = None  # until there are enough
        # Given a tariff: what batteries would have saved, or else why that is not known.
        self.battery_cases: list[Case] = []
        self.no_savings_reason = ""
        stored = stored_dates(history, home.timezone)
        if stored is None or stored[0] > self.now.date():
            return
        self.past = past = Past(history, home, model, self.now)
        with suppress(UserError):
            self.outlook = outlook(history, home, model, now)
        forecasts = self.outlook.days if self.outlook else []
        self.problems += add_costs(history, tariff, home.timezone, past.reports, forecasts)
        try:
            self.battery_cases = _last_year(history, home, tariff, past) if tariff else []
        except UserError as error:
            self.no_savings_reason = str(error)


def _last_year(history: History, home: HomeSettings, tariff: Tariff, past: Past) -> list[Case]:
    """Replay the usual batteries over the last year, or the year to the end of the prices."""
    prices = Prices(tariff, home.timezone)
    until = min(past.reports[-1].date, prices.last_date) + DAY
    since = max(until - YEAR, prices.first_date)
    return Period(history, home, {tariff.name or "config": prices}, since, until).cases(SIZES_KWH)
