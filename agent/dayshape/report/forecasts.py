"""Today and tomorrow: their hours and parts, their classes and the reasons for their totals."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from math import inf
from typing import Final, Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.forecast.features import CALENDAR, LEVEL
from dayshape.records.readings import HOUR_S, midnight_s
from dayshape.records.results import DEMAND_CLASSES, Forecast
from dayshape.report.gaps import Coverage
from dayshape.report.plot import Plot, Ticks, ticks_from_zero
from dayshape.report.words import class_spans, number

BUSY_HOURS: Final = 3
EVEN_SHARE: Final = 0.1
EVEN_KWH: Final = 0.01
# With less of an hour measured than this, its bar is drawn as an estimate.
MEASURED_SHARE: Final = 0.9
# Below this a tenth of a kWh is too coarse to explain a day.
SMALL_DAY_KWH: Final = 3
FAINT_RULE: Final = 0.05
PLAINER_NAMES: Final = {
    "Last few days": "How the last few days went",
    "Latest hours": "Use in the latest hours",
}


class Hour(NamedTuple):
    clock: int  # at its start
    kwh: float
    style: Literal["used", "estimated", "expected"]  # measured, gone by unmeasured, or to come


class Reason(NamedTuple):
    name: str
    kwh: float


class ForecastView:
    def __init__(self, forecast: Forecast, zone: ZoneInfo, coverage: Coverage) -> None:
        self.forecast, self.hours = forecast, []
        self.digits = 2 if sum(map(abs, forecast.hourly_kwh)) < SMALL_DAY_KWH else 1
        self.start, *self.changes = reasons(forecast, self.digits)
        firm = [rule for rule in forecast.rules if rule.strength >= FAINT_RULE]
        self.rules = sorted(firm, key=lambda rule: -abs(rule.kwh))
        for step, kwh in enumerate(forecast.hourly_kwh):
            start_s = midnight_s(forecast.date, zone) + step * HOUR_S
            hour = Hour(datetime.fromtimestamp(start_s, zone).hour, kwh, "expected")
            if start_s + HOUR_S <= forecast.issued_at.timestamp():
                is_measured = coverage.measured_share(start_s, start_s + HOUR_S) >= MEASURED_SHARE
                hour = hour._replace(style="used" if is_measured else "estimated")
            self.hours.append(hour)
        # Every sixth hour of the clock, at the step at which it begins.
        self.ticks: Ticks = {
            sum(hour.clock < clock for hour in self.hours): f"{clock:02}:00"
            for clock in range(0, 25, 6)
        }

    def plot(self) -> Plot:
        quantiles_kwh = self.forecast.hourly_quantiles_kwh
        y_ticks = ticks_from_zero(self.forecast.hourly_kwh, *quantiles_kwh)
        plot = self._by_hour(f"Use in each hour of {self.forecast.date:%A}", y_ticks)
        for step, hour in enumerate(self.hours):
            title = f"{hour.clock:02}:00, {number(hour.kwh, 2)} kWh"
            if hour.style != "expected":
                title += ", measured" if hour.style == "used" else ", estimated"
            elif quantiles_kwh:
                low_kwh, high_kwh = quantiles_kwh[0][step], quantiles_kwh[-1][step]
                plot.line("range", np.full(2, step + 0.5), np.array([low_kwh, high_kwh]))
                title += f", likely {number(low_kwh, 2)} to {number(high_kwh, 2)}"
            plot.bar(hour.style, step, hour.kwh, title)
        return plot

    def part_plot(self, name: str) -> Plot:
        hourly_kwh = self.forecast.parts[name].hourly_kwh
        plot = self._by_hour(f"Use in each hour: {name}", ticks_from_zero(hourly_kwh, most=3))
        for step, (hour, kwh) in enumerate(zip(self.hours, hourly_kwh, strict=True)):
            plot.bar("expected", step, kwh, f"{hour.clock:02}:00, {number(kwh, 2)} kWh")
        return plot

    def _by_hour(self, description: str, y_ticks: Ticks) -> Plot:
        return Plot(description, y_ticks, "kWh an hour", (0, len(self.hours)), self.ticks)

    def progress(self) -> list[float]:
        """Return the kWh measured, estimated for time without readings, and still to come."""
        day = self.forecast
        used, total, to_come = day.used_kwh, day.energy_kwh, day.remaining_kwh
        return _rounded_to_total([used, total - used - to_come, to_come], total, self.digits)

    def busiest(self) -> str | None:
        totals_kwh = np.convolve(self.forecast.hourly_kwh, np.ones(BUSY_HOURS), "valid")
        if np.ptp(totals_kwh) <= max(EVEN_SHARE * abs(totals_kwh.max()), EVEN_KWH):
            return None
        busy = self.hours[totals_kwh.argmax() :][:BUSY_HOURS]
        return f"{busy[0].clock:02}:00 to {busy[-1].clock + 1:02}:00"

    def classes(self) -> dict[str, str]:
        """Return each class's span. The paper's method can leave some with no width."""
        edges_kwh = self.forecast.class_edges_kwh
        spans = class_spans(edges_kwh, self.digits)
        classes = zip(DEMAND_CLASSES, spans, pairwise([-inf, *edges_kwh, inf]), strict=True)
        return {name: span for name, span, (low, high) in classes if low < high}

    def named_classes(self) -> list[str]:
        """An open-ended class gathers chance, so the total can lie just outside the likeliest."""
        own, chances = self.forecast.demand_class, self.forecast.class_probabilities
        likeliest = max([own, *chances], key=chances.__getitem__)
        return [name for name in self.classes() if name in (own, likeliest)]


def reasons(forecast: Forecast, digits: int) -> list[Reason]:
    """Return the starting point and then every change that shows, largest first."""
    names = {**PLAINER_NAMES, CALENDAR: f"It is a {forecast.date:%A}"}
    terms = {names.get(term.name, term.name): term.kwh for term in forecast.terms}
    weather_kwh = sum(rule.kwh for rule in forecast.rules)
    if LEVEL in terms:
        terms = {"What the home has used lately": terms.pop(LEVEL), **terms}
        terms["Weather, against recent days"] = weather_kwh
    else:
        terms = {"What the weather rules give": weather_kwh, **terms}
    rounded_kwh = _rounded_to_total(list(terms.values()), forecast.energy_kwh, digits)
    start, *changes = map(Reason, terms, rounded_kwh)
    return [start, *sorted((each for each in changes if each.kwh), key=lambda each: -abs(each.kwh))]


def _rounded_to_total(parts: Sequence[float], total: float, digits: int) -> list[float]:
    """Round each part up or down so that they add up as printed. None changes its sign."""
    scaled = np.array(parts) * 10**digits
    units = np.floor(scaled)
    missing = round(round(total, digits) * 10**digits - units.sum())
    units[np.argsort(units - scaled, kind="stable")[:missing]] += 1  # the largest remainders
    return [unit / 10**digits for unit in units.tolist()]
