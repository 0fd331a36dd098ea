"""Which pattern a day belongs to, and which days it resembles."""

import numpy as np

from dayshape.arrays import Flags, Floats, Ints, coarsen, daily_kwh
from dayshape.patterns.divergence import divergence, variational_divergences
from dayshape.patterns.mixture import FLOOR_W, Mixtures, fit_mixtures
from dayshape.patterns.model import PatternModel
from dayshape.records.readings import SLOTS_PER_HOUR


def rank_patterns(
    model: PatternModel, days: Mixtures, seen: Floats | float = 1
) -> tuple[Ints, Floats]:
    """Return each day's patterns as positions in the model, nearest first, and its divergence.

    `seen` (days, 288) is the measured share of each slot: the default method compares nothing
    else. The divergence is from the nearest pattern's mean curve, and is never negative.
    """
    curves_w = days.curves_w(model.measured_share)
    means_w = np.array([pattern.fitted_w for pattern in model.patterns])
    if model.method == "paper":
        slot_h = np.full(len(means_w), 1 / SLOTS_PER_HOUR)
        scores = variational_divergences(days, fit_mixtures(means_w, slot_h, model.method))
    else:
        # As in `cross_divergences`, but slot by slot, so that gaps can be left out.
        logs = np.log(curves_w + model.lift_w)
        scores = np.column_stack(
            [
                daily_kwh(seen * (curves_w - mean_w) * (logs - np.array(pattern.fitted_log_w)))
                for mean_w, pattern in zip(means_w, model.patterns, strict=True)
            ]
        )
    ranks = scores.argsort(axis=1, kind="stable")
    return ranks, divergence(curves_w, means_w[ranks[:, 0]])


def nearest_to_forecast(model: PatternModel, hourly_w: Floats) -> int:
    """Return the position of the pattern nearest to 24 hours of expected, non-negative power.

    A forecast is an average of possible days, so it is compared with the patterns' averages.
    """
    means_w = coarsen(np.array([pattern.mean_w for pattern in model.patterns]), 24)
    lift_w = model.lift_w + FLOOR_W
    return int(divergence(hourly_w + lift_w, means_w + lift_w).argmin())


def most_similar(
    power_w: Floats, usable: Flags, rows: Ints, memory_days: int, count: int
) -> list[list[int]]:
    """Return for each of `rows` the nearest usable earlier rows, the nearest first.

    Hourly means stand in for fitted curves here, which saves fitting a year of days.
    """
    candidates = np.flatnonzero(usable)
    hourly_w = coarsen(power_w[candidates], 24).astype(np.float64) + FLOOR_W
    logs = np.log(hourly_w)
    similar = []
    for oldest, own in candidates.searchsorted(np.column_stack([rows - memory_days, rows])):
        past = slice(oldest, own)
        scores = np.einsum("dt,dt->d", hourly_w[past] - hourly_w[own], logs[past] - logs[own])
        # Of equally near days, the latest.
        similar.append(candidates[past][::-1][scores[::-1].argsort(kind="stable")[:count]].tolist())
    return similar
