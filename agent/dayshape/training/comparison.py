"""Is a candidate clearly worse than the serving model on the home's recent days?

Both forecast each day from the same earlier readings, and both match it to a pattern. A model
flatters itself on days that it learned from, so where only one of the two did, that is undone.
"""

import math
from dataclasses import dataclass
from datetime import date
from typing import Final

import numpy as np

from dayshape.analysis.model import Model
from dayshape.analysis.profiles import day_profiles, scale_to_model
from dayshape.analysis.table import DayTable, by_hour
from dayshape.arrays import Flags, Floats, Ints, coarsen
from dayshape.config.schema import Home
from dayshape.forecast.issue import hindcast
from dayshape.forecast.series import HOURS
from dayshape.patterns.divergence import divergence
from dayshape.patterns.mixture import FLOOR_W

COMPARED_DAYS: Final = 56
LEAST_DAYS: Final = 7
# Readings that the first compared day's forecast can look back on.
LEAD_IN_DAYS: Final = 365
# A comparison does not reach across a longer gap in the history.
MAX_SPAN_DAYS: Final = 365
# The ratio of errors that is clearly worse, if it also exceeds chance by `CERTAINTY` deviations.
CLEARLY_WORSE: Final = {"daily error": 1.3, "hourly error": 1.2, "distance from its patterns": 1.6}
CERTAINTY: Final = 3.0
# The most that having learned from a day is taken to have helped the serving model on it.
HEAD_START: Final = 1.1
# A smaller difference, as a share of a day's energy, is nothing to refuse a model over.
NEGLIGIBLE_SHARE: Final = 0.01


@dataclass(frozen=True)
class Comparison:
    """One kind of error in kWh, day by day, with neither model's hindsight in it."""

    name: str
    candidate: Floats
    serving: Floats
    day_kwh: float

    @property
    def ratio(self) -> float:
        return float(self.candidate.mean() / max(self.serving.mean(), 1e-6))

    @property
    def is_clearly_worse(self) -> bool:
        excess = self.candidate - self.serving
        chance = CERTAINTY * excess.std(ddof=1) / np.sqrt(len(excess))
        is_close = excess.mean() <= max(chance, NEGLIGIBLE_SHARE * self.day_kwh)
        return not (is_close or self.ratio <= CLEARLY_WORSE[self.name])


def compare(table: DayTable, home: Home, candidate: Model, serving: Model) -> list[Comparison]:
    """Score both on the table's last days. With too few of them there are no scores."""
    rows = np.flatnonzero(table.covered.sum(axis=1) >= 0.9 * table.length.sum(axis=1))
    rows = rows[1:][-COMPARED_DAYS:]  # the first day has nothing to be forecast from
    if len(rows) < LEAST_DAYS:
        return []
    rows = rows[np.abs(rows - rows[-LEAST_DAYS]) <= MAX_SPAN_DAYS]
    start = max(int(rows[0]) - LEAD_IN_DAYS, 0)
    table, rows = table.rows(start, int(rows[-1]) + 1), rows - start
    dates = [table.date_of(row) for row in rows]
    new_knows, old_knows = _learned_from(candidate, dates), _learned_from(serving, dates)
    day_kwh = float(np.abs(table.energy_wh[rows]).sum(axis=1).mean()) / 1000
    scores = []
    new_errors, old_errors = (_errors(table, rows, home, model) for model in (candidate, serving))
    old_errors[-1] *= _pattern_allowance(candidate, serving)
    for name, new, old in zip(CLEARLY_WORSE, new_errors, old_errors, strict=True):
        usable = np.isfinite(old)
        old = np.where(old_knows & ~new_knows, HEAD_START * old, old)
        # What the candidate alone has seen can count against it, and never in its favour.
        if new[alone := usable & new_knows & ~old_knows].sum() < old[alone].sum():
            new = np.where(alone, old, new)
        if usable.sum() >= LEAST_DAYS:
            scores.append(Comparison(name, new[usable], old[usable], day_kwh))
    return scores


def _learned_from(model: Model, dates: list[date]) -> Flags:
    return np.array(
        [not model.is_starter and model.first_date <= day <= model.last_date for day in dates]
    )


def _pattern_allowance(candidate: Model, serving: Model) -> float:
    """More patterns always fit better, even twins that a later training rightly merges."""
    return math.sqrt(max(len(serving.patterns.patterns) / len(candidate.patterns.patterns), 1))


def _errors(table: DayTable, rows: Ints, home: Home, model: Model) -> list[Floats]:
    """Return each day's errors in the order of `CLEARLY_WORSE`; NaN where there is none."""
    known = by_hour(table.known[rows]) / np.maximum(by_hour(table.length[rows]), 1)
    expected_kwh = hindcast(model.forecaster(), table.series(home.country)).hourly_kwh[rows] * known
    missed_kwh = expected_kwh - by_hour(table.energy_wh[rows]) / 1000
    return [
        np.abs(missed_kwh.sum(axis=1)),
        np.abs(missed_kwh).sum(axis=1),
        _pattern_distances(table, rows, model),
    ]


def _pattern_distances(table: DayTable, rows: Ints, model: Model) -> Floats:
    """Return each day's divergence from its nearest pattern, by hours, which needs no fitting."""
    profiles = day_profiles(table)
    days_w = coarsen(profiles.imports_w[rows], HOURS) + FLOOR_W
    means_w = coarsen(np.array([pattern.mean_w for pattern in model.patterns.patterns]), HOURS)
    scales = [scale_to_model(model.patterns, table.rows(0, row + 1)) for row in rows]
    nearest = [
        divergence(day_w, means_w / scale + FLOOR_W).min()
        for day_w, scale in zip(days_w, scales, strict=True)
    ]
    return np.where(profiles.judged[rows], nearest, np.nan)
