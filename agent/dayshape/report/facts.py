"""Everything that the page tells, read from the history in one go."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Final

import numpy as np

from dayshape.analysis.costs import add_costs
from dayshape.analysis.days import report_blocks
from dayshape.analysis.forecasts import SCORED_DAYS, outlook
from dayshape.analysis.model import Model
from dayshape.analysis.savings import Case, Period
from dayshape.analysis.table import DAY, YEAR, stored_within
from dayshape.config.schema import Home
from dayshape.config.tariff import Tariff
from dayshape.errors import UserError
from dayshape.forecast.model import WEATHER
from dayshape.importing.open_meteo import is_credited
from dayshape.money.prices import Prices
from dayshape.records.forecasts import Outlook
from dayshape.records.readings import EXCLUDED, SOLAR, midnight_s
from dayshape.report.calendar import Day, days_of
from dayshape.report.gaps import Coverage
from dayshape.storage.history import History

MAX_YEARS: Final = 12
# The forecast takes its shape from about this many days.
SHAPE_DAYS: Final = 28
BATTERIES_KWH: Final = (2.5, 5.0, 7.5, 10.0, 15.0)


class Past:
    """The finished days, or today alone in a home that has no other."""

    def __init__(self, history: History, home: Home, model: Model, now: datetime) -> None:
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


@dataclass
class Facts:
    home: Home
    now: datetime
    model: Model
    problems: list[str]
    excluded: set[str]  # the loads that are outside house load; "" for those without a name
    credits_open_meteo: bool
    has_solar: bool  # metered apart, so that the cost of the house's load overstates the bill
    currency: str | None
    outlook: Outlook | None = None  # until there are enough readings
    past: Past | None = None  # without any
    # Given a tariff: what batteries would have saved, or else why that is not known.
    battery_cases: Sequence[Case] = ()
    no_savings_reason: str | None = None


def gather(
    history: History,
    home: Home,
    model: Model,
    now: datetime,
    tariff: Tariff | None = None,
    problems: Sequence[str] = (),
) -> Facts:
    """Read the facts. `problems` are the daemon's, where there is one to ask."""
    zone, loads = home.timezone, history.parts() | {"": EXCLUDED}
    facts = Facts(
        home=home,
        now=now.astimezone(zone),
        model=model,
        problems=[*problems, *history.problems()],
        excluded={name for name, s in loads.items() if s.startswith(EXCLUDED) and history.span(s)},
        credits_open_meteo=is_credited(history),
        has_solar=history.span(SOLAR) is not None,
        currency=tariff.currency if tariff else None,
    )
    try:
        stored_within(history, zone, until=facts.now.date() + DAY)
    except UserError:
        return facts
    facts.past = Past(history, home, model, facts.now)
    with suppress(UserError):
        facts.outlook = outlook(history, home, model, now)
    if tariff:
        forecasts = facts.outlook.days if facts.outlook else []
        facts.problems += add_costs(history, tariff, zone, facts.past.reports, forecasts)
        try:
            prices = Prices(tariff, zone)
            until = min(facts.past.reports[-1].date, prices.last_date) + DAY
            since, name = max(until - YEAR, prices.first_date), tariff.name or "config"
            period = Period(history, home, {name: prices}, since, until)
            facts.battery_cases = period.cases(BATTERIES_KWH)
        except UserError as error:
            facts.no_savings_reason = str(error)
    return facts
