"""The report on each finished day: its pattern, peaks, base load and whether it was unusual.

The calendar is cut into fixed blocks of a year, and a day is judged on its own block and the one
before. So the work is bounded, and a report is the same however it was asked for.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from typing import Final, NamedTuple

import numpy as np

from dayshape.analysis.base_load import base_loads
from dayshape.analysis.model import Model
from dayshape.analysis.table import (
    DAY,
    LEAST_COVERAGE,
    YEAR,
    DayTable,
    load_table,
    scale_to_model,
    stored_dates,
)
from dayshape.analysis.unusual import unusual_days
from dayshape.arrays import Floats, Ints, coarsen
from dayshape.config.schema import HomeSettings
from dayshape.forecast.classes import class_of
from dayshape.forecast.issue import Hindcast, hindcast
from dayshape.patterns.divergence import most_similar, rank_patterns
from dayshape.patterns.mixture import find_peaks, fit_mixtures
from dayshape.patterns.model import PatternModel
from dayshape.records.readings import HOUSE, PART
from dayshape.records.results import DEMAND_CLASSES, DayReport
from dayshape.storage.history import History

SIMILAR_DAYS: Final = 3


class ReportedYear(NamedTuple):
    reports: list[DayReport]
    table: DayTable  # it holds their days, and the year before
    expected: Hindcast  # of the table's days


def report_days(
    history: History, home: HomeSettings, model: Model, first: date, last: date
) -> list[DayReport]:
    """Return a report for each date from `first` to `last`, with or without readings."""
    blocks = report_blocks(history, home, model, first, last)
    return [report for block in blocks for report in block.reports]


def report_blocks(
    history: History, home: HomeSettings, model: Model, first: date, last: date
) -> Iterator[ReportedYear]:
    """Yield the reports a block at a time, with what they rest on. Each day is forecast once."""
    oldest, newest = stored_dates(history, home.timezone) or (first, last)
    oldest, newest = min(oldest, first), max(newest, last)
    lead_in = max(first - YEAR, oldest).toordinal()
    ordinals = range(lead_in - lead_in % YEAR.days, last.toordinal() + 1, YEAR.days)
    parts = [channel for channel in history.parts().values() if channel.startswith(PART)]

    def load(since: date, until: date, channel: str = HOUSE) -> DayTable:
        span = max(since, oldest), min(until - DAY, newest)
        return load_table(history, home.timezone, *span, channel)

    start = date.fromordinal(ordinals[0])
    before, expected_before = load(start - YEAR, start), list[Hindcast]()
    for start in map(date.fromordinal, ordinals):
        own = load(start, start + YEAR)
        table = before.followed_by(own)
        series = table.series(home.country)
        if table.known.any():
            expected_own = hindcast(model.forecaster(), series, len(before))
        else:  # With nothing to go on, as in the years after a stray old reading, days are alike.
            expected_own = hindcast(model.forecaster(), series[:1])[np.zeros(len(own), int)]
        if len(rows := np.arange(series.row_of(max(first, start)), series.row_of(last + DAY))):
            expected = Hindcast.join([*expected_before, expected_own])
            parts_w = [load(start - YEAR, start + YEAR, part).known_w(24) for part in parts]
            reports = report_rows(table, expected, model, rows, np.nansum(parts_w, axis=0))
            yield ReportedYear(reports, table, expected)
        before, expected_before = own, [expected_own]


def report_rows(
    table: DayTable, expected: Hindcast, model: Model, rows: Ints, parts_w: Floats | float = 0
) -> list[DayReport]:
    """Report on some rows, each judged on those before. `parts_w` is metered apart, (days, 24)."""
    known, coverage = table.share(table.known), table.share(table.covered)
    energy_kwh, expected_kwh = table.energy_wh.sum(axis=1) / 1000, expected.hourly_kwh.sum(axis=1)
    expected_w = expected_power_w(table, expected)
    unusual = unusual_days(table, expected_w, expected)
    # A heat pump that is metered apart is known not to be base load.
    base_w, changes = base_loads(
        table.measured_hourly_w - parts_w, table.net, table.temperature_c, table.first_date
    )
    # The class is that of the whole day, so a gap counts as what was expected in it.
    gap_w = np.where(np.isnan(expected_w), coarsen(table.power_w, 24), expected_w)
    gap_kwh = (coarsen(table.length - table.known, 24) * gap_w).sum(axis=1) / 1000
    classes = class_of((energy_kwh + gap_kwh).round(3), expected.class_edges_kwh)
    reports = {
        row: DayReport(
            date=table.date_of(row),
            energy_kwh=_rounded(energy_kwh[row]) if known[row] else None,
            coverage=round(float(coverage[row]), 3),
            basis="net" if table.net[row] else "load",
            demand_class=DEMAND_CLASSES[classes[row]] if known[row] >= LEAST_COVERAGE else None,
            expected_kwh=_rounded(expected_kwh[row]),
            base_load_w=_rounded(base_w[row], 1),
            unusual=row in unusual,
            reason=unusual[row].reason if row in unusual else None,
            unusual_hours=unusual[row].hours if row in unusual else None,
            lasting_change=changes.get(row),
            model=model.id,
        )
        for row in rows.tolist()
    }
    if len(judged := rows[table.judged[rows]]):
        _add_shapes(reports, judged, table, model.patterns)
    return list(reports.values())


def expected_power_w(table: DayTable, expected: Hindcast) -> Floats:
    """Return the mean power that was expected in each hour of the clock, (days, 24)."""
    return expected.hourly_kwh * 1000 / np.maximum(coarsen(table.length, 24), 0.5)


def _add_shapes(
    reports: dict[int, DayReport], rows: Ints, table: DayTable, model: PatternModel
) -> None:
    power_w = table.imports_w[rows]
    mixtures = fit_mixtures(power_w, table.step_h[rows], model.method)
    scales = np.array([scale_to_model(model, table.rows(0, row + 1)) for row in rows])
    scaled = replace(mixtures, energy_kwh=mixtures.energy_kwh * scales)
    ranks, divergences = rank_patterns(model, scaled, table.seen[rows])
    peaks = find_peaks(mixtures, power_w)
    similar = most_similar(table.imports_w, table.judged, rows, YEAR.days, SIMILAR_DAYS)
    for n, row in enumerate(rows):
        report, (nearest, *others) = reports[row], (model.patterns[rank] for rank in ranks[n, :2])
        report.pattern, report.pattern_name = nearest.id, nearest.name
        if others:
            report.runner_up, report.runner_up_name = others[0].id, others[0].name
        report.divergence, report.peaks = _rounded(divergences[n] / scales[n]), peaks[n]
        report.similar_days = [table.date_of(other) for other in similar[n]]


def _rounded(value: float, digits: int = 3) -> float | None:
    return round(float(value), digits) if np.isfinite(value) else None
