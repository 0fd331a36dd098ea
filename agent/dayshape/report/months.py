"""The calendar: every day in its month, with what is known of it."""

from datetime import date, timedelta
from itertools import groupby
from math import isnan
from typing import Final, NamedTuple

from dayshape.records.days import DayReport
from dayshape.report.facts import Past
from dayshape.report.kinds import Kind
from dayshape.report.words import long_date, number, unbroken

MONTHS_A_SHEET: Final = 12


class Cell(NamedTuple):
    style: str
    title: str = ""  # a line each for the date, the verdict and any reason
    hourly_w: str = ""  # separated by commas; empty in a gap


class Month(NamedTuple):
    first: date
    cells: list[Cell]


def sheets(past: Past, kinds: dict[int, Kind]) -> list[list[Month]]:
    """Return the months twelve at a time, the latest twelve first. Empty years are left out."""
    months, with_readings = [], set()
    days = zip(past.reports, past.hourly_kw.tolist(), strict=True)
    for first, members in groupby(days, lambda day: day[0].date.replace(day=1)):
        length = ((first + timedelta(days=31)).replace(day=1) - first).days
        cells = [Cell("outside")] * length
        for report, hourly_kw in members:
            cells[report.date.day - 1] = _cell(report, hourly_kw, kinds)
            if report.energy_kwh is not None:
                with_readings.add(first)
        months.append(Month(first, cells))
    ends = range(len(months), 0, -MONTHS_A_SHEET)
    latest, *earlier = (months[max(end - MONTHS_A_SHEET, 0) : end] for end in ends)
    return [latest, *(sheet for sheet in earlier if with_readings & {m.first for m in sheet})]


def _cell(report: DayReport, hourly_kw: list[float], kinds: dict[int, Kind]) -> Cell:
    day = long_date(report.date)
    if report.energy_kwh is None:
        return Cell("none", f"{day}\nNo readings")
    if report.pattern is None:
        style, verdict = "partial", "Too few readings for a pattern"
    else:
        style, verdict = f"k{report.pattern}", kinds[report.pattern].name
    title = f"{day}\n{number(report.energy_kwh)} kWh · {verdict}"
    if report.reason:
        style, title = f"{style} unusual", f"{title}\nUnusual: {unbroken(report.reason)}"
    return Cell(style, title, ",".join("" if isnan(kw) else f"{kw * 1000:.0f}" for kw in hourly_kw))
