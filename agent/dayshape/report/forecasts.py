"""Today and tomorrow: their hours and parts, their classes and the reasons for their totals."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from math import inf
from typing import Final, Literal, NamedTuple
from zoneinfo import ZoneInfo

from dayshape.forecast.features import CALENDAR, LEVEL
from dayshape.records.forecasts import DEMAND_CLASSES, FiredRule, Forecast, PartForecast
from dayshape.records.readings import HOUR_S, midnight_s
from dayshape.report.gaps import Coverage
from dayshape.report.plot import Plot, Tick, ticks_from_zero
from dayshape.report.words import number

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


class ClassBand(NamedTuple):
    name: str
    span: str
    chance: float
    is_named: bool  # it holds the total, or is likelier than the one that does


class Reason(NamedTuple):
    name: str
    kwh: float


class Progress(NamedTuple):
    """As rounded, these add up to the day's total."""

    measured_kwh: float
    estimated_kwh: float  # for time gone by without readings
    remaining_kwh: float


class Part(NamedTuple):
    name: str
    forecast: PartForecast
    plot: Plot


@dataclass(frozen=True)
class ForecastView:
    forecast: Forecast
    digits: int
    plot: Plot
    busiest: str | None
    classes: list[ClassBand]
    progress: Progress
    start: Reason
    changes: list[Reason]  # as rounded, they lead from `start` to the total
    rules: list[FiredRule]
    parts: list[Part]


def view_forecast(forecast: Forecast, zone: ZoneInfo, coverage: Coverage) -> ForecastView:
    hours = forecast_hours(forecast, zone, coverage)
    digits = 2 if sum(map(abs, forecast.hourly_kwh)) < SMALL_DAY_KWH else 1
    start, *changes = reasons(forecast, digits)
    rules = [rule for rule in forecast.rules if rule.strength >= FAINT_RULE]
    return ForecastView(
        forecast=forecast,
        digits=digits,
        plot=_plot(forecast, hours),
        busiest=_busiest(hours),
        classes=_classes(forecast, digits),
        progress=progress(forecast, digits),
        start=start,
        changes=changes,
        rules=sorted(rules, key=lambda rule: -abs(rule.kwh)),
        parts=[_part(name, part, hours) for name, part in forecast.parts.items()],
    )


def forecast_hours(forecast: Forecast, zone: ZoneInfo, coverage: Coverage) -> list[Hour]:
    """Return a forecast's 23, 24 or 25 hours."""
    first_s, issued_s = midnight_s(forecast.date, zone), forecast.issued_at.timestamp()
    hours = []
    for step, kwh in enumerate(forecast.hourly_kwh):
        start_s, end_s = first_s + step * HOUR_S, first_s + (step + 1) * HOUR_S
        hour = Hour(datetime.fromtimestamp(start_s, zone).hour, kwh, "expected")
        if end_s <= issued_s:
            is_measured = coverage.measured_share(start_s, end_s) >= MEASURED_SHARE
            hour = hour._replace(style="used" if is_measured else "estimated")
        hours.append(hour)
    return hours


def clock_steps(hours: list[Hour]) -> dict[int, str]:
    """Return the steps at which every sixth hour of the clock begins, with their labels."""
    return {
        sum(hour.clock < clock for hour in hours): f"{clock:02}:00" for clock in range(0, 25, 6)
    }


def _hourly_plot(description: str, hours: list[Hour], y_ticks: list[Tick]) -> Plot:
    x_ticks = [Tick(*tick) for tick in clock_steps(hours).items()]
    return Plot(description, "kWh an hour", (0, len(hours)), x_ticks, y_ticks)


def _plot(forecast: Forecast, hours: list[Hour]) -> Plot:
    quantiles_kwh = forecast.hourly_quantiles_kwh
    y_ticks = ticks_from_zero(forecast.hourly_kwh, *quantiles_kwh)
    plot = _hourly_plot(f"Use in each hour of {forecast.date:%A}", hours, y_ticks)
    for step, hour in enumerate(hours):
        title = f"{hour.clock:02}:00, {number(hour.kwh, 2)} kWh"
        if hour.style != "expected":
            title += ", measured" if hour.style == "used" else ", estimated"
        elif quantiles_kwh:
            low_kwh, high_kwh = quantiles_kwh[0][step], quantiles_kwh[-1][step]
            plot.whisker(step, low_kwh, high_kwh)
            title += f", likely {number(low_kwh, 2)} to {number(high_kwh, 2)}"
        plot.bar(hour.style, step, hour.kwh, title)
    return plot


def _part(name: str, part: PartForecast, hours: list[Hour]) -> Part:
    plot = _hourly_plot(
        f"Use in each hour: {name}", hours, ticks_from_zero(part.hourly_kwh, most=3)
    )
    for step, (hour, kwh) in enumerate(zip(hours, part.hourly_kwh, strict=True)):
        plot.bar("expected", step, kwh, f"{hour.clock:02}:00, {number(kwh, 2)} kWh")
    return Part(name, part, plot)


def progress(forecast: Forecast, digits: int) -> Progress:
    estimated_kwh = forecast.energy_kwh - forecast.used_kwh - forecast.remaining_kwh
    parts_kwh = [forecast.used_kwh, estimated_kwh, forecast.remaining_kwh]
    return Progress(*_rounded_to_total(parts_kwh, forecast.energy_kwh, digits))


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
    scale = 10**digits
    units = [round(part * scale) for part in parts]
    missing = round(round(total, digits) * scale) - sum(units)
    step = 1 if missing > 0 else -1
    for _ in range(abs(missing)):
        # The part that was rounded furthest the other way.
        n = max(range(len(parts)), key=lambda n: step * (parts[n] * scale - units[n]))
        units[n] += step
    return [unit / scale for unit in units]


def _busiest(hours: list[Hour]) -> str | None:
    spans = [hours[step : step + BUSY_HOURS] for step in range(len(hours) - BUSY_HOURS + 1)]
    totals_kwh = [sum(hour.kwh for hour in span) for span in spans]
    if max(totals_kwh) - min(totals_kwh) <= max(EVEN_SHARE * abs(max(totals_kwh)), EVEN_KWH):
        return None
    busy = spans[totals_kwh.index(max(totals_kwh))]
    return f"{busy[0].clock:02}:00 to {busy[-1].clock + 1:02}:00"


def _classes(forecast: Forecast, digits: int) -> list[ClassBand]:
    first, second, third = (number(edge, digits) for edge in forecast.class_edges_kwh)
    spans = (f"under {first}", f"{first} to {second}", f"{second} to {third}", f"over {third}")
    chances = forecast.class_probabilities
    # An open-ended class gathers chance, so the total can lie just outside the likeliest one.
    named = {forecast.demand_class, max([forecast.demand_class, *chances], key=chances.__getitem__)}
    # The paper's method can find fewer than four classes, and leaves the others no width.
    bounds = pairwise([-inf, *forecast.class_edges_kwh, inf])
    return [
        ClassBand(name, span, chances[name], name in named)
        for name, span, (low, high) in zip(DEMAND_CLASSES, spans, bounds, strict=True)
        if low < high
    ]
