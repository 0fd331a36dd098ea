"""Today and tomorrow: their hours, their classes and the reasons for their totals."""

from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

from dayshape.forecast.model import CALENDAR, LEVEL
from dayshape.records.forecasts import DEMAND_CLASSES, FiredRule, Forecast
from dayshape.report.hours import Hour, clock_steps, forecast_hours
from dayshape.report.plot import Plot, Tick, ticks_from_zero
from dayshape.report.words import number

BUSY_HOURS: Final = 3
EVEN_SHARE: Final = 0.1
# Below this a tenth of a kWh is too coarse to explain a day.
SMALL_DAY_KWH: Final = 3
FAINT_RULE: Final = 0.05
NAMED_CHANGES: Final = 4
PLAINER_NAMES: Final = {
    "Last few days": "How the last few days went",
    "Latest hours": "Use in the latest hours",
    "Base load": "A change in what is always on",
}


class DemandClass(NamedTuple):
    name: str
    span: str
    chance: float


class Reason(NamedTuple):
    name: str
    kwh: float


class Progress(NamedTuple):
    """As rounded, these add up to the day's total."""

    measured_kwh: float
    estimated_kwh: float  # for time gone by without readings
    remaining_kwh: float


@dataclass(frozen=True)
class Coming:
    forecast: Forecast
    digits: int
    plot: Plot
    busiest: str | None
    classes: list[DemandClass]
    progress: Progress
    start: Reason
    changes: list[Reason]  # as rounded, they lead from `start` to the total
    rules: list[FiredRule]


def coming_day(forecast: Forecast, zone: ZoneInfo) -> Coming:
    hours = forecast_hours(forecast, zone)
    plot = Plot(
        f"Expected use in each hour of {forecast.date:%A}",
        "kWh an hour",
        (0, len(hours)),
        [Tick(*tick) for tick in clock_steps(hours).items()],
        ticks_from_zero(forecast.hourly_kwh),
    )
    for step, hour in enumerate(hours):
        title = f"{hour.clock:02}:00, {number(hour.kwh, 2)} kWh"
        plot.bar("used" if hour.is_over else "expected", step, hour.kwh, title)
    digits = 2 if sum(map(abs, forecast.hourly_kwh)) < SMALL_DAY_KWH else 1
    start, *changes = reasons(forecast, digits)
    rules = [rule for rule in forecast.rules if rule.strength >= FAINT_RULE]
    return Coming(
        forecast=forecast,
        digits=digits,
        plot=plot,
        busiest=_busiest(hours),
        classes=_classes(forecast, digits),
        progress=progress(forecast, digits),
        start=start,
        changes=changes,
        rules=sorted(rules, key=lambda rule: -abs(rule.kwh)),
    )


def progress(forecast: Forecast, digits: int) -> Progress:
    measured_kwh = round(forecast.used_kwh, digits)
    estimated_kwh = round(forecast.energy_kwh - forecast.used_kwh - forecast.remaining_kwh, digits)
    remaining_kwh = round(forecast.energy_kwh, digits) - measured_kwh - estimated_kwh
    return Progress(measured_kwh, estimated_kwh, round(remaining_kwh, digits))


def reasons(forecast: Forecast, digits: int, named: int = NAMED_CHANGES) -> list[Reason]:
    """Return the starting point and then the changes, largest first, rounded so as to add up."""
    names = {**PLAINER_NAMES, CALENDAR: f"It is a {forecast.date:%A}"}
    parts = {names.get(term.name, term.name): term.kwh for term in forecast.terms}
    weather_kwh = sum(rule.kwh for rule in forecast.rules)
    if LEVEL in parts:
        start = Reason("What the home has used lately", round(parts.pop(LEVEL), digits))
        parts["Weather, against recent days"] = weather_kwh
    else:
        start = Reason("What the weather rules give", round(weather_kwh, digits))
    changes = sorted(
        (Reason(name, round(kwh, digits)) for name, kwh in parts.items()),
        key=lambda reason: -abs(reason.kwh),
    )[:named]
    rest_kwh = round(forecast.energy_kwh, digits) - start.kwh - sum(kwh for _, kwh in changes)
    changes.append(Reason("Everything else", round(rest_kwh, digits)))
    return [start, *(change for change in changes if change.kwh)]


def _busiest(hours: list[Hour]) -> str | None:
    spans = [hours[step : step + BUSY_HOURS] for step in range(len(hours) - BUSY_HOURS + 1)]
    totals_kwh = [sum(hour.kwh for hour in span) for span in spans]
    if max(totals_kwh) - min(totals_kwh) <= EVEN_SHARE * abs(max(totals_kwh)):
        return None
    busy = spans[totals_kwh.index(max(totals_kwh))]
    return f"{busy[0].clock:02}:00 to {busy[-1].clock + 1:02}:00"


def _classes(forecast: Forecast, digits: int) -> list[DemandClass]:
    first, second, third = (number(edge, digits) for edge in forecast.class_edges_kwh)
    spans = (f"up to {first}", f"up to {second}", f"up to {third}", f"over {third}")
    # The paper's method can find fewer than four classes, and leaves the others no width.
    bounds = pairwise([-inf, *forecast.class_edges_kwh, inf])
    return [
        DemandClass(name, span, forecast.class_probabilities[name])
        for name, span, (low, high) in zip(DEMAND_CLASSES, spans, bounds, strict=True)
        if low < high
    ]
