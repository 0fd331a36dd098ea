"""How far apart two days are: the symmetrised generalised Kullback-Leibler divergence.

It weighs shape and size together, behaves like a squared distance, and is in kWh.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dayshape.arrays import Flags, Floats, Ints, coarsen, daily_kwh
from dayshape.patterns.mixture import FLOOR_W, Mixtures, fit_mixtures
from dayshape.patterns.model import PatternModel
from dayshape.records.readings import SLOTS_PER_HOUR


def divergence(first_w: Floats, second_w: Floats) -> Floats:
    """Return ½ ∫ (p − q)(ln p − ln q) dt between positive curves, paired by broadcasting."""
    return daily_kwh((first_w - second_w) * (np.log(first_w) - np.log(second_w))) / 2


@dataclass(frozen=True)
class Curves:
    """Power and its logarithm, (rows, 288) each: of days, or each averaged over a group of days."""

    power_w: Floats
    logs: Floats

    @classmethod
    def of(cls, power_w: Floats, lift_w: float = 0) -> "Curves":
        return cls(power_w, np.log(power_w + lift_w))

    def __len__(self) -> int:
        return len(self.power_w)

    @cached_property
    def _own_sums(self) -> Floats:
        return np.asarray(np.einsum("dt,dt->d", self.power_w, self.logs))

    def take(self, rows: Ints) -> "Curves":
        return Curves(self.power_w[rows], self.logs[rows])

    def means(self, weights: Floats | Flags) -> "Curves":
        """Return a weighted mean of the rows for each row of `weights`."""
        shares = weights / weights.sum(axis=1, keepdims=True)
        return Curves(shares @ self.power_w, shares @ self.logs)

    def to(self, others: "Curves") -> Floats:
        """Return `divergence` for every pair, shape (own, others), by matrix products.

        To a group, it is the mean divergence to its members, less half the mean among them.
        """
        sums = self.power_w @ others.logs.T
        sums += self.logs @ others.power_w.T
        sums -= self._own_sums[:, None]
        sums -= others._own_sums
        sums *= -24 / 1000 / 2 / self.power_w.shape[1]
        return sums


def variational_divergences(first: Mixtures, second: Mixtures) -> Floats:
    """Return the paper's approximation (its equations 11 to 13), shape (first, second).

    It compares components instead of curves (Hershey and Olsen, 2007), and can dip below zero.
    """
    forth = _generalised_kl(first, second)
    back = forth if first is second else _generalised_kl(second, first)
    return (forth + back.T) / 2


def _generalised_kl(p: Mixtures, q: Mixtures) -> Floats:
    shapes = np.empty((len(p), len(q)))
    for row in range(len(p)):
        used = p.weights[row] > 0
        means_h, sigmas_h = p.means_h[row, used], p.sigmas_h[row, used]
        near_p = _log_nearness(means_h, sigmas_h, p.take(slice(row, row + 1)))
        shapes[row] = p.weights[row, used] @ (near_p - _log_nearness(means_h, sigmas_h, q))
    p_kwh, q_kwh = p.energy_kwh[:, None], q.energy_kwh
    divergences: Floats = p_kwh * (shapes + np.log(p_kwh / q_kwh)) - p_kwh + q_kwh
    return divergences


def _log_nearness(means_h: Floats, sigmas_h: Floats, others: Mixtures) -> Floats:
    """Return ln Σ weight · exp(−KL) from each Gaussian to each mixture, (Gaussians, mixtures)."""
    means_h, sigmas_h = means_h[:, None, None], sigmas_h[:, None, None]
    other_means_h, other_sigmas_h = others.means_h.T.copy(), others.sigmas_h.T.copy()
    with np.errstate(divide="ignore"):
        heights = np.log(others.weights.T / other_sigmas_h).copy() + 0.5
    terms = heights - (sigmas_h**2 + (means_h - other_means_h) ** 2) / (2 * other_sigmas_h**2)
    # A sharp peak far from every component of the other day would underflow outside log space.
    top = terms.max(axis=1)
    below = np.maximum(terms - top[:, None], -60)
    nearness: Floats = top + np.log(np.exp(below).sum(axis=1) * sigmas_h[:, 0])
    return nearness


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
        # As in `Curves.to`, but slot by slot, so that gaps can be left out.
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
