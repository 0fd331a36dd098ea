"""The finished days: the calendar, each day's hours for the page's script, and the track record."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from itertools import groupby
from math import isnan
from typing import Final, NamedTuple

import numpy as np

from dayshape.analysis.days import ReportedYear, expected_power_w, report_blocks
from dayshape.analysis.forecasts import SCORED_DAYS, accuracy, stored_kwh
from dayshape.analysis.model import Model
from dayshape.analysis.table import DAY, MAX_STEP_H, YEAR, DayTable, stored_within
from dayshape.arrays import Floats, coarsen
from dayshape.config.schema import HomeSettings
from dayshape.forecast.model import WEATHER
from dayshape.forecast.series import Series
from dayshape.records.readings import midnight_s
from dayshape.records.results import Accuracy, DayReport
from dayshape.report.gaps import Coverage
from dayshape.report.plot import Plot, Ticks, ticks_from_zero
from dayshape.report.words import day_month, duration, long_date, money, number, sentence, unbroken
from dayshape.storage.history import History

MONTHS_A_SHEET: Final = 12
# A day that lacks less than this is shown as whole.
NOTICED_MINUTES: Final = 15
MAX_YEARS: Final = 12
# The forecast takes its shape from about this many days.
SHAPE_DAYS: Final = 28
LEAST_SCORED_DAYS: Final = 3


class CalendarDay(NamedTuple):
    report: DayReport
    missing_minutes: int  # 0 for a whole day
    expected_kwh: float | None  # over the time that has readings
    # Watts by the hour, between commas: empty in a gap, and after ~ if shared out from a total.
    # A day with no measured hour has neither.
    hourly_w: str
    expected_w: str

    def title(self, currency: str | None) -> str:
        """Return a line each for the date, the amounts, the pattern and any reason."""
        report, lines = self.report, [long_date(self.report.date)]
        if report.energy_kwh is None:
            return f"{lines[0]}\nNo readings"
        lines.append(f"{number(report.energy_kwh)} kWh")
        if self.missing_minutes:
            lines[-1] += f" so far as known: no readings for {duration(self.missing_minutes)}"
        elif report.cost is not None:
            lines[-1] += f", {money(report.cost, currency)}"
        if self.expected_kwh is not None:
            when = " in the time with readings" if self.missing_minutes else ""
            lines.append(f"Expected {number(self.expected_kwh)} kWh{when}")
        why_none = "Too few readings for a pattern" if self.hourly_w else "Only the total is known"
        lines.append(sentence(report.pattern_name or why_none))
        if report.reason:
            lines.append(f"Unusual: {report.reason}")
        return unbroken("\n".join(lines))


Month = dict[date, CalendarDay | None]  # None outside the history


class Past:
    """The finished days, or today alone in a home that has no other."""

    def __init__(self, history: History, home: HomeSettings, model: Model, now: datetime) -> None:
        oldest, last = stored_within(history, home.timezone)
        last = max(min(last, now.date() - DAY), oldest)
        first = max(oldest, date(last.year - MAX_YEARS + 1, 1, 1))
        self.is_cut = first > oldest
        # A block at a time, so that ten years take little more memory than one.
        self.days: list[CalendarDay] = []
        for block in report_blocks(history, home, model, first, last):
            self.days += _calendar_days(block)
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


def measured_kw(table: DayTable, steps: int) -> Floats:
    """Return mean power (days, steps), NaN where most of a step was not measured."""
    is_measured = (table.step_h <= MAX_STEP_H)[:, None] & (coarsen(table.covered, steps) >= 0.5)
    return np.where(is_measured, table.known_w(steps) / 1000, np.nan)


def _calendar_days(block: ReportedYear) -> Iterator[CalendarDay]:
    table, expected_w = block.table, expected_power_w(block.table, block.expected)
    known_h, length_h = coarsen(table.known, 24), coarsen(table.length, 24)
    missing_minutes = (60 * (length_h - known_h).sum(axis=1)).round()
    is_partial = missing_minutes >= NOTICED_MINUTES
    expected_kwh = (expected_w * np.where(is_partial[:, None], known_h, length_h)).sum(1) / 1000
    is_measured = np.isfinite(measured_kw(table, 24))
    power_w = np.where(length_h > 0, table.known_w(24), 0)  # a skipped hour is no gap
    marks = np.where(is_measured | (power_w == 0), "", "~")
    for report in block.reports:
        row = table.row_of(report.date)
        yield CalendarDay(
            report,
            int(missing_minutes[row] * is_partial[row]),
            None if isnan(expected_kwh[row]) else float(expected_kwh[row]),
            _joined(power_w[row], marks[row].tolist()) if is_measured[row].any() else "",
            _joined(expected_w[row], [""] * 24) if is_measured[row].any() else "",
        )


def _joined(hourly_w: Floats, marks: list[str]) -> str:
    pairs = zip(marks, hourly_w.tolist(), strict=True)
    return ",".join(["" if isnan(watts) else f"{mark}{round(watts)}" for mark, watts in pairs])


def sheets(days: list[CalendarDay]) -> list[list[Month]]:
    """Return the months twelve at a time, the latest twelve first. Empty years are left out."""
    months: list[Month] = []
    for first, members in groupby(days, lambda day: day.report.date.replace(day=1)):
        dates = (first + timedelta(days=n) for n in range(31))
        months.append({day: None for day in dates if day.month == first.month})
        months[-1] |= {day.report.date: day for day in members}
    ends = range(len(months), 0, -MONTHS_A_SHEET)
    latest, *earlier = (months[max(end - MONTHS_A_SHEET, 0) : end] for end in ends)
    read = {day.report.date for day in days if day.report.energy_kwh is not None}
    return [latest, *(sheet for sheet in earlier if any(read & month.keys() for month in sheet))]


class TrackRecord(NamedTuple):
    accuracy: Accuracy
    is_replay: bool  # worked out now, for want of forecasts that were stored at the time
    plot: Plot


def track_record(past: Past) -> TrackRecord | None:
    days, expected = past.recent.series()[-SCORED_DAYS:], past.expected[-SCORED_DAYS:]
    replayed_kwh = np.column_stack([expected.hourly_kwh.sum(axis=1), expected.baseline_kwh])
    for said_kwh in (stored_kwh(past.issued, "midnight", days), replayed_kwh):
        errors = accuracy(said_kwh, days.totals_kwh)
        if errors and errors.days >= LEAST_SCORED_DAYS:
            return TrackRecord(errors, said_kwh is replayed_kwh, _record_plot(days, said_kwh))
    return None


def _record_plot(days: Series, said_kwh: Floats) -> Plot:
    dates, every = [days.date_of(row) for row in range(len(days))], -(-len(days) // 4)
    labelled = range(every // 2, len(days), every)
    x_ticks: Ticks = {n + 0.5: f"{dates[n].day} {dates[n]:%b}" for n in labelled}
    description = "Each recent day's use, its forecast and the 7-day mean"
    y_ticks = ticks_from_zero(days.totals_kwh, said_kwh)
    plot = Plot(description, y_ticks, "kWh a day", (0, len(days)), x_ticks)
    for step, (day, kwh) in enumerate(zip(dates, days.totals_kwh.tolist(), strict=True)):
        if np.isfinite(kwh):
            plot.bar("used", step, kwh, f"{day_month(day)}, {number(kwh)} kWh")
    plot.line("baseline", np.arange(len(days)) + 0.5, said_kwh[:, 1])
    plot.line("expected", np.arange(len(days)) + 0.5, said_kwh[:, 0])
    return plot
