"""Finished days: the calendar, and the latest day against its pattern and as a mixture."""

from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby
from math import isnan
from typing import Final, NamedTuple

import numpy as np

from dayshape.analysis.profiles import day_profiles
from dayshape.analysis.table import DayTable
from dayshape.arrays import SLOT_CENTRES_H
from dayshape.patterns.mixture import fit_mixtures
from dayshape.patterns.model import QUARTERS_PER_DAY, PatternMethod
from dayshape.records.days import DayReport
from dayshape.report.facts import HourGrid, Past, measured_kw
from dayshape.report.patterns import PatternView
from dayshape.report.plot import Plot, day_centres_h, day_plot, runs, ticks_from_zero
from dayshape.report.words import duration, long_date, money, number, unbroken

MONTHS_A_SHEET: Final = 12
# An incomplete day gives way to a complete one that is at most this much older.
LOOK_BACK_DAYS: Final = 7
# A day that lacks less than this is shown as whole.
NOTICED_MINUTES: Final = 15


class Amounts(NamedTuple):
    missing_minutes: int  # 0 for a whole day
    expected_kwh: float | None  # over the time that has readings


class Cell(NamedTuple):
    date: date
    style: str
    title: str = ""  # a line each for the date, the amounts, the pattern and any reason
    # Watts by the hour, between commas: empty in a gap, and after ~ if shared out from a total.
    hourly_w: str = ""
    expected_w: str = ""
    unusual_hours: tuple[int, int] | None = None


class MixtureView(NamedTuple):
    plot: Plot
    bells: int
    has_flat: bool


@dataclass(frozen=True)
class LatestDay:
    report: DayReport
    amounts: Amounts
    pattern: PatternView | None
    # These are None when the readings are too far apart to have a shape.
    plot: Plot | None = None
    peak: str | None = None
    mixture: MixtureView | None = None


def sheets(
    past: Past, patterns: dict[int, PatternView], currency: str | None
) -> list[list[list[Cell]]]:
    """Return the months twelve at a time, the latest twelve first. Empty years are left out."""
    months = []
    for first, members in groupby(enumerate(past.reports), lambda day: day[1].date.replace(day=1)):
        length = ((first + timedelta(days=31)).replace(day=1) - first).days
        cells = [Cell(first + timedelta(days=n), "outside") for n in range(length)]
        for row, report in members:
            cells[report.date.day - 1] = _cell(report, past.hours, row, patterns, currency)
        months.append(cells)
    ends = range(len(months), 0, -MONTHS_A_SHEET)
    latest, *earlier = (months[max(end - MONTHS_A_SHEET, 0) : end] for end in ends)

    def has_readings(sheet: list[list[Cell]]) -> bool:
        return any(cell.style not in ("outside", "none") for month in sheet for cell in month)

    return [latest, *filter(has_readings, earlier)]


def _amounts(hours: HourGrid, row: int) -> Amounts:
    missing_minutes = round(60 * float((hours.length_h[row] - hours.known_h[row]).sum()))
    is_whole = missing_minutes < NOTICED_MINUTES
    expected_kwh = float(
        hours.expected_kw[row] @ (hours.length_h if is_whole else hours.known_h)[row]
    )
    return Amounts(
        0 if is_whole else missing_minutes, None if isnan(expected_kwh) else expected_kwh
    )


def _cell(
    report: DayReport,
    hours: HourGrid,
    row: int,
    patterns: dict[int, PatternView],
    currency: str | None,
) -> Cell:
    if report.energy_kwh is None:
        return Cell(report.date, "none", f"{long_date(report.date)}\nNo readings")
    missing_minutes, expected_kwh = _amounts(hours, row)
    amount = f"{number(report.energy_kwh)} kWh"
    if missing_minutes:
        amount += f" so far as known: no readings for {duration(missing_minutes)}"
    lines = [long_date(report.date), amount]
    if report.cost is not None and not missing_minutes:
        lines[-1] += f", {money(report.cost, currency)}"
    if expected_kwh is not None:
        when = " in the time with readings" if missing_minutes else ""
        lines.append(f"Expected {number(expected_kwh)} kWh{when}")
    measured = hours.measured[row].tolist()
    if report.pattern is not None:
        style, verdict = f"k{report.pattern}", patterns[report.pattern].name
    else:
        style = "partial"
        verdict = "Too few readings for a pattern" if any(measured) else "Only the total is known"
    lines.append(verdict)
    if report.reason:
        style += " unusual"
        lines.append(f"Unusual: {report.reason}")
    title = unbroken("\n".join(lines))
    if not any(measured):
        return Cell(report.date, style, title)
    # An hour that the clocks skipped is no gap.
    power_kw = np.where(hours.length_h[row] > 0, hours.power_kw[row], 0).tolist()
    hourly_w = (
        "" if isnan(kw) else f"{'' if is_measured or not kw else '~'}{kw * 1000:.0f}"
        for kw, is_measured in zip(power_kw, measured, strict=True)
    )
    expected_w = ("" if isnan(kw) else f"{kw * 1000:.0f}" for kw in hours.expected_kw[row].tolist())
    return Cell(
        report.date, style, title, ",".join(hourly_w), ",".join(expected_w), report.unusual_hours
    )


def latest_day(past: Past, patterns: dict[int, PatternView], method: PatternMethod) -> LatestDay:
    newest = past.reports[::-1][: len(past.recent)]
    judged = [day for day in newest[:LOOK_BACK_DAYS] if day.pattern is not None]
    report = (judged or [day for day in newest if day.energy_kwh is not None] or newest)[0]
    row = past.recent.row_of(report.date)
    day = past.recent.rows(row, row + 1)
    amounts = _amounts(past.hours, row - len(past.recent))
    pattern = None if report.pattern is None else patterns[report.pattern]
    power_kw = measured_kw(day, QUARTERS_PER_DAY)[0]
    if np.isnan(power_kw).all():
        return LatestDay(report, amounts, pattern)
    plot = day_plot(
        f"Power through {long_date(report.date)}",
        ticks_from_zero(power_kw, pattern.high_kw if pattern else []),
    )
    for run in runs(np.isnan(power_kw) & (day.length[0, ::3] > 0)):
        plot.shade("gap", run.start / 4, run.stop / 4)
    if report.unusual_hours:
        plot.shade("odd", *report.unusual_hours)
    if pattern:
        pattern.draw(plot)
    plot.line("measured", day_centres_h(len(power_kw)), power_kw)
    hour, quarter = divmod(int(np.nanargmax(power_kw)), 4)
    peak = f"{number(float(np.nanmax(power_kw)))} kW at {hour:02}:{15 * quarter:02}"
    mixture = _mixture(day, method) if pattern else None
    return LatestDay(report, amounts, pattern, plot, peak, mixture)


def _mixture(day: DayTable, method: PatternMethod) -> MixtureView:
    profiles = day_profiles(day)
    fitted = fit_mixtures(profiles.imports_w, profiles.step_h, method)
    used = fitted.weights[0] > 0
    weights, means_h, sigmas_h = (
        values[0, used, None] for values in (fitted.weights, fitted.means_h, fitted.sigmas_h)
    )
    bells = np.exp(-(((SLOT_CENTRES_H - means_h) / sigmas_h) ** 2) / 2) / sigmas_h
    bells_kw = bells * weights * fitted.energy_kwh[0] / np.sqrt(2 * np.pi)
    flat_kw = float((1 - weights.sum()) * fitted.energy_kwh[0] / 24)
    total_kw = flat_kw + bells_kw.sum(axis=0)
    imports_kw = np.maximum(measured_kw(day, QUARTERS_PER_DAY)[0], 0)
    plot = day_plot("The day as a sum of bell curves", ticks_from_zero(imports_kw, total_kw))
    plot.band("used", day_centres_h(len(imports_kw)), imports_kw)
    for bell_kw in bells_kw:
        visible = bell_kw > 0.002 * bell_kw.max()
        plot.band("bell", SLOT_CENTRES_H, np.where(visible, flat_kw + bell_kw, np.nan), flat_kw)
    plot.line("expected", SLOT_CENTRES_H, total_kw)
    return MixtureView(plot, len(bells_kw), has_flat=method != "paper")
