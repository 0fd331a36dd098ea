"""Weighted expectation-maximisation over the time of day, for a block of days at once.

A day is `shares`: its energy by slot, in float32, summing to 1. Every product is taken day by
day, so a day's fit does not depend on the days that are fitted with it.
"""

from dataclasses import dataclass
from typing import Final

import numpy as np

from dayshape.arrays import SLOT_CENTRES_H, Flags, Floats, coarsen
from dayshape.records.readings import SLOTS_PER_DAY, SLOTS_PER_HOUR

MAX_ROUNDS: Final = 100
TOLERANCE_NATS: Final = 5e-4

# EM counts hours from noon: smaller squares lose less in float32.
_NOON_H: Final = 12
_BASIS: Final = np.vander(SLOT_CENTRES_H - _NOON_H, 3, increasing=True).T.astype(np.float32, "C")
# Far below this, exp gives subnormal numbers, which are slow.
_LOWEST_LOG: Final = np.float32(-40)
# Overlapping runs of slots, from 10 minutes to 4.5 hours, in which a new Gaussian may start.
_RUN_STARTS, _RUN_ENDS = np.transpose(
    [
        (start, start + width)
        for width, stride in ((2, 1), (6, 2), (18, 6), (54, 18))
        for start in range(0, SLOTS_PER_DAY - width + 1, stride)
    ]
)


@dataclass(frozen=True)
class Fit:
    """Mixtures of one order. What a day's weights leave of 1 is its flat component's."""

    gaussians: Floats  # (3, days, order): weights, means and standard deviations, in hours
    density: Floats  # (days, 288), per hour
    likelihood: Floats  # (days,), the mean log-density of the day's energy

    def take(self, days: Flags) -> "Fit":
        return Fit(self.gaussians[:, days], self.density[days], self.likelihood[days])


def first_gaussian(shares: Floats, *, with_flat: bool) -> Floats:
    """Return a start of order 1: all the energy, or what stands above the quietest hours."""
    if with_flat:
        quiet = np.sort(coarsen(shares, 24))[:, :3].mean(axis=1, keepdims=True)
        shares = np.maximum(shares - 0.9 * quiet, 0)
    weights, means, variances = _from_moments(shares[:, None] @ _BASIS.T, 0)
    return np.stack([weights, means + _NOON_H, np.sqrt(variances)])


def with_one_more(fit: Fit, shares: Floats) -> Floats:
    """Return a start of the next order, with a new Gaussian where the fit falls shortest.

    This needs no seed, finds sharp peaks, and converges sooner than starting afresh.
    """
    running = np.zeros((2, len(shares), SLOTS_PER_DAY + 1), np.float32)
    np.cumsum([shares, fit.density / SLOTS_PER_HOUR], axis=2, out=running[..., 1:])
    measured, fitted = running[..., _RUN_ENDS] - running[..., _RUN_STARTS] + 1e-6
    measured = np.maximum(measured, fitted)
    missing = measured - fitted
    run = (measured * np.log(measured / fitted) - missing).argmax(axis=1)
    weight = np.clip(missing[np.arange(len(run)), run], 0.01, 0.9)
    start_h, end_h = _RUN_STARTS[run] / SLOTS_PER_HOUR, _RUN_ENDS[run] / SLOTS_PER_HOUR
    new = np.stack([weight, (start_h + end_h) / 2, (end_h - start_h) / 3])
    gaussians = np.concatenate([fit.gaussians, new[..., None]], axis=2)
    gaussians[0, :, :-1] *= 1 - weight[:, None]
    return gaussians


def converge(
    shares: Floats,
    start: Floats,
    least_sigma_h: Floats,
    *,
    with_flat: bool,
    tolerance_nats: float = TOLERANCE_NATS,
) -> Fit:
    """Run EM from `start`, which is shaped like `Fit.gaussians`. Days leave as they converge."""
    days = len(shares)
    fit = Fit(np.empty(start.shape), np.empty_like(shares), np.empty(days))
    rows, last_likelihood = np.arange(days), np.full(days, -np.inf, np.float32)
    least_variance = np.square(least_sigma_h, dtype=np.float32)[:, None]
    weights, means_h, sigmas_h = start.astype(np.float32)
    means, variances = means_h - _NOON_H, np.maximum(sigmas_h**2, least_variance)
    # From zero, the flat density stays at zero.
    flat = np.maximum(1 - weights.sum(axis=1, keepdims=True), 0) * with_flat / 24
    for round_number in range(1, MAX_ROUNDS + 1):
        densities = _densities(weights, means, variances)
        density = densities.sum(axis=1)
        density += flat
        likelihood = np.einsum("dt,dt->d", shares, np.log(density))
        ratios = shares / density
        densities *= ratios[:, None]
        moments = densities @ _BASIS.T
        flat *= ratios.sum(axis=1, keepdims=True) / 24
        going = (likelihood - last_likelihood > tolerance_nats) & (round_number < MAX_ROUNDS)
        if not going.all():
            done, ended = ~going, rows[~going]
            fit.gaussians[:, ended] = weights[done], means[done] + _NOON_H, variances[done] ** 0.5
            fit.density[ended], fit.likelihood[ended] = density[done], likelihood[done]
            if not going.any():
                break
            rows, shares, moments, flat = rows[going], shares[going], moments[going], flat[going]
            least_variance, likelihood = least_variance[going], likelihood[going]
        weights, means, variances = _from_moments(moments, least_variance)
        last_likelihood = likelihood
    return fit


def _from_moments(moments: Floats, least_variance: Floats | float) -> tuple[Floats, Floats, Floats]:
    """Return weights, means and variances from sums of 1, t and t², shape (days, order, 3)."""
    weights = np.maximum(moments[..., 0], 1e-9)
    means = moments[..., 1] / weights
    return weights, means, np.maximum(moments[..., 2] / weights - means * means, least_variance)


def _densities(weights: Floats, means: Floats, variances: Floats) -> Floats:
    """Return each Gaussian's weighted density, shape (days, order, 288)."""
    # A Gaussian's logarithm is quadratic in time, so all slots are one product with the basis.
    slope = means / variances
    height = np.log(weights / np.sqrt(2 * np.pi * variances))
    logs: Floats = np.stack([height - slope * means / 2, slope, -0.5 / variances], axis=-1) @ _BASIS
    np.maximum(logs, _LOWEST_LOG, out=logs)
    np.exp(logs, out=logs)
    return logs
