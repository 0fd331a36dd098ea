"""Every finished day as the calendar shows it, with its hours for the page's script to draw."""

from collections.abc import Iterator
from datetime import date, timedelta
from itertools import groupby
from math import isnan
from typing import Final, NamedTuple

import numpy as np

from dayshape.analysis.days import Block, expected_power_w
from dayshape.analysis.table import MAX_STEP_H, DayTable
from dayshape.arrays import Floats, coarsen
from dayshape.records.results import DayReport
from dayshape.report.words import duration, long_date, money, number, sentence, unbroken

MONTHS_A_SHEET: Final = 12
# A day that lacks less than this is shown as whole.
NOTICED_MINUTES: Final = 15


class Day(NamedTuple):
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


Month = dict[date, Day | None]  # None outside the history


def measured_kw(table: DayTable, steps: int) -> Floats:
    """Return mean power (days, steps), NaN where most of a step was not measured."""
    is_measured = (table.step_h <= MAX_STEP_H)[:, None] & (coarsen(table.covered, steps) >= 0.5)
    return np.where(is_measured, table.known_w(steps) / 1000, np.nan)


def days_of(block: Block) -> Iterator[Day]:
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
        yield Day(
            report,
            int(missing_minutes[row] * is_partial[row]),
            None if isnan(expected_kwh[row]) else float(expected_kwh[row]),
            _joined(power_w[row], marks[row].tolist()) if is_measured[row].any() else "",
            _joined(expected_w[row], [""] * 24) if is_measured[row].any() else "",
        )


def _joined(hourly_w: Floats, marks: list[str]) -> str:
    pairs = zip(marks, hourly_w.tolist(), strict=True)
    return ",".join(["" if isnan(watts) else f"{mark}{round(watts)}" for mark, watts in pairs])


def sheets(days: list[Day]) -> list[list[Month]]:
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
