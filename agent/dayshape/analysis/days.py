"""The report on each finished day: its pattern, peaks, base load and whether it was unusual."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from typing import Final, NamedTuple

import numpy as np

from dayshape.analysis.base_load import base_loads
from dayshape.analysis.model import Model
from dayshape.analysis.profiles import Profiles, daily_temperature_c, day_profiles, scale_to_model
from dayshape.analysis.table import DayTable, load_table, stored_dates
from dayshape.analysis.unusual import unusual_reasons
from dayshape.arrays import Floats, Ints, coarsen
from dayshape.config.schema import Home
from dayshape.forecast.classes import class_of
from dayshape.forecast.issue import hindcast
from dayshape.patterns.divergence import most_similar, rank_patterns
from dayshape.patterns.mixture import find_peaks, fit_mixtures
from dayshape.patterns.model import PatternModel
from dayshape.records.days import DayReport
from dayshape.records.forecasts import DEMAND_CLASSES, Announcements
from dayshape.records.readings import PART, SLOTS_PER_HOUR
from dayshape.storage.history import History

# The calendar is cut into fixed blocks, and a day is always judged on its own block and the
# year before it. So the work is bounded, and a report is the same however it was asked for.
BLOCK_DAYS: Final = 256
MEMORY_DAYS: Final = 365
SIMILAR_DAYS: Final = 3


class JudgedDays(NamedTuple):
    reports: list[DayReport]
    table: DayTable  # of the same days
    expected_w: Floats  # (days, 24), NaN where there was nothing to go on


def report_days(
    history: History, home: Home, model: Model, first: date, last: date
) -> list[DayReport]:
    """Return a report for each date from `first` to `last`, with or without readings."""
    blocks = judge_days(history, home, model, first, last)
    return [report for block in blocks for report in block.reports]


def judge_days(
    history: History, home: Home, model: Model, first: date, last: date
) -> Iterator[JudgedDays]:
    """Yield the reports a block at a time, with what they rest on."""
    stored_first, stored_last = stored_dates(history, home.timezone) or (first, last)
    for start, end in _blocks(first, last):
        wanted_first, wanted_last = max(start, first), min(end, last)
        table = load_table(
            history,
            home.timezone,
            min(max(start - timedelta(days=MEMORY_DAYS), stored_first), wanted_first),
            max(min(end, stored_last), wanted_last),
        )
        rows = np.arange(table.row_of(wanted_first), table.row_of(wanted_last) + 1)
        announced, parts_w = history.announcements(), _parts_w(history, table)
        reports, expected_w = report_rows(table, home, model, rows, announced, parts_w)
        yield JudgedDays(reports, table.rows(rows[0], rows[-1] + 1), expected_w)


def _parts_w(history: History, table: DayTable) -> Floats:
    """Return the hourly power of the parts of house load that are metered apart, (days, 24)."""
    parts_w = np.zeros((len(table), 24))
    for series in history.parts().values():
        if series.startswith(PART):
            part = load_table(
                history, table.zone, table.first_date, table.date_of(len(table) - 1), series
            )
            parts_w += coarsen(part.energy_wh, 24) / np.maximum(coarsen(part.known, 24), 0.01)
    return parts_w * SLOTS_PER_HOUR


def _blocks(first: date, last: date) -> Iterator[tuple[date, date]]:
    for block in range(first.toordinal() // BLOCK_DAYS, last.toordinal() // BLOCK_DAYS + 1):
        start = date.fromordinal(block * BLOCK_DAYS)
        yield start, start + timedelta(days=BLOCK_DAYS - 1)


def report_rows(
    table: DayTable,
    home: Home,
    model: Model,
    rows: Ints,
    announced: Announcements,
    parts_w: Floats | float = 0,
) -> tuple[list[DayReport], Floats]:
    """Return reports and expected hourly power for some rows, each judged on the rows before."""
    profiles = day_profiles(table)
    reports = {
        row: DayReport(
            date=table.date_of(row),
            energy_kwh=_kwh(table.energy_wh[row].sum() / 1000) if table.known[row].any() else None,
            coverage=round(float(profiles.coverage[row]), 3),
            basis="net" if profiles.net[row] else "load",
            model=model.id,
        )
        for row in rows.tolist()
    }
    judged = rows[profiles.judged[rows]]
    if len(judged):
        _add_patterns(reports, judged, table, profiles, model.patterns)
        _add_comparisons(reports, judged, table, profiles, parts_w)
    expected_w = np.full((len(table), 24), np.nan)
    if table.known[rows].any():
        expected_w = _add_expectations(reports, table, profiles, home, model, announced)
    return list(reports.values()), expected_w[rows]


def _add_patterns(
    reports: dict[int, DayReport],
    rows: Ints,
    table: DayTable,
    profiles: Profiles,
    model: PatternModel,
) -> None:
    power_w = profiles.imports_w[rows]
    mixtures = fit_mixtures(power_w, profiles.step_h[rows], model.method)
    scales = np.array([scale_to_model(model, table.rows(0, row + 1)) for row in rows])
    scaled = replace(mixtures, energy_kwh=mixtures.energy_kwh * scales)
    ranks, divergences = rank_patterns(model, scaled, profiles.seen[rows])
    for row, ranking, divergence, peaks in zip(
        rows, ranks, divergences / scales, find_peaks(mixtures, power_w), strict=True
    ):
        report, nearest = reports[row], model.patterns[ranking[0]]
        report.pattern, report.pattern_name = nearest.id, nearest.name
        report.divergence, report.peaks = _kwh(divergence), peaks
        if len(ranking) > 1:
            runner_up = model.patterns[ranking[1]]
            report.runner_up, report.runner_up_name = runner_up.id, runner_up.name


def _add_comparisons(
    reports: dict[int, DayReport],
    rows: Ints,
    table: DayTable,
    profiles: Profiles,
    parts_w: Floats | float,
) -> None:
    # A heat pump that is metered apart is known not to be base load.
    base_w, changes = base_loads(
        profiles.measured_hourly_w - parts_w,
        profiles.net,
        daily_temperature_c(table),
        table.first_date,
    )
    similar = most_similar(profiles.imports_w, profiles.judged, rows, MEMORY_DAYS, SIMILAR_DAYS)
    for row, similar_rows in zip(rows, similar, strict=True):
        report = reports[row]
        report.similar_days = [table.date_of(other) for other in similar_rows]
        report.base_load_w = round(float(base_w[row]), 1) if np.isfinite(base_w[row]) else None
        report.lasting_change = changes.get(int(row))


def _add_expectations(
    reports: dict[int, DayReport],
    table: DayTable,
    profiles: Profiles,
    home: Home,
    model: Model,
    announced: Announcements,
) -> Floats:
    expected = hindcast(model.forecaster(), table.series(home.country))
    expected_w: Floats = expected.hourly_kwh * 1000 / np.maximum(coarsen(table.length, 24), 0.5)
    reasons = unusual_reasons(table, profiles.measured_hourly_w, expected_w, expected, announced)
    # The class is that of the whole day, so a gap counts as what was expected in it.
    missing = table.length - table.known
    gap_w = np.where(np.isnan(expected_w), coarsen(profiles.power_w, 24), expected_w)
    whole_kwh = (table.energy_wh.sum(axis=1) + (coarsen(missing, 24) * gap_w).sum(axis=1)) / 1000
    classes = class_of(whole_kwh.round(3), expected.class_edges_kwh)
    for row, report in reports.items():
        if np.isfinite(expected_kwh := expected.hourly_kwh[row].sum()):
            report.expected_kwh = _kwh(expected_kwh)
        if profiles.totalled[row]:
            report.demand_class = DEMAND_CLASSES[classes[row]]
        if row in reasons:
            report.unusual, (report.reason, report.unusual_hours) = True, reasons[row]
    return expected_w


def _kwh(value: float) -> float:
    return round(float(value), 3)
