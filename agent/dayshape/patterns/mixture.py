"""A day as a Gaussian mixture over the time of day, with energy as its mass.

Weighted EM runs on the slot centres, for a block of days at once. Every product is taken
day by day, so a day's fit does not depend on the days that are fitted with it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import numpy as np

from dayshape.patterns.arrays import SLOT_CENTRES_H, Floats, Ints, daily_kwh
from dayshape.records.readings import SLOTS_PER_DAY

MAX_COMPONENTS: Final = 9
BLOCK_DAYS: Final = 128
MAX_ROUNDS: Final = 100
TOLERANCE_NATS: Final = 2e-4
# BIC's price of a component's three parameters, on the mean log-likelihood. n is fixed at 288,
# so that neither units nor the meter's resolution change the order.
COMPONENT_COST_NATS: Final = 1.5 * float(np.log(SLOTS_PER_DAY)) / SLOTS_PER_DAY
# These keep a curve's logarithm finite in an empty night and on an empty day.
FLAT_SHARE: Final = 0.001
FLOOR_W: Final = 1.0

# Hours from noon: smaller squares lose less in float32.
_NOON_H: Final = 12
_BASIS: Final = np.vander(SLOT_CENTRES_H - _NOON_H, 3, increasing=True).T.astype(np.float32, "C")
# Below this, exp gives subnormal numbers, which are slow and then zero.
_LOWEST_LOG: Final = np.float32(-60)


@dataclass(frozen=True)
class Mixtures:
    """One mixture a day. A day's unused components have no weight."""

    energy_kwh: Floats  # (days,)
    weights: Floats  # (days, 9)
    means_h: Floats  # (days, 9)
    sigmas_h: Floats  # (days, 9)

    def __len__(self) -> int:
        return len(self.energy_kwh)

    def take(self, rows: Ints | slice) -> "Mixtures":
        return Mixtures(
            self.energy_kwh[rows], self.weights[rows], self.means_h[rows], self.sigmas_h[rows]
        )

    def components(self) -> Floats:
        """Return each component's weighted density per hour, shape (days, 9, 288)."""
        return _densities(self.weights, self.means_h - _NOON_H, self.sigmas_h**2)

    def curves_w(self) -> Floats:
        """Return the fitted power, shape (days, 288): positive, and holding the day's energy."""
        shapes = np.empty((len(self), SLOTS_PER_DAY))
        for start in range(0, len(self), BLOCK_DAYS):
            block = slice(start, start + BLOCK_DAYS)
            shapes[block] = self.take(block).components().sum(axis=1)
        shapes *= (1 - FLAT_SHARE) / shapes.mean(axis=1, keepdims=True)
        return (shapes + FLAT_SHARE) * self.energy_kwh[:, None] * (1000 / 24)


def fit_mixtures(
    power_w: Floats, step_h: Floats, progress: Callable[[float], None] = lambda _share: None
) -> Mixtures:
    """Fit days of non-negative power, shape (days, 288), choosing each one's order by BIC.

    No component is narrower than its day's `step_h`, the spacing of the readings.
    """
    power_w = power_w + FLOOR_W
    shares = (power_w / power_w.sum(axis=1, keepdims=True)).astype(np.float32)
    least_variance = np.square(step_h).astype(np.float32)[:, None]
    fits = np.empty((3, len(shares), MAX_COMPONENTS), np.float32)
    for start in range(0, len(shares), BLOCK_DAYS):
        block = slice(start, start + BLOCK_DAYS)
        fits[:, block] = _best_order(shares[block], least_variance[block])
        progress(min(1, block.stop / len(shares)))
    weights, means, variances = fits.astype(np.float64)
    return Mixtures(
        daily_kwh(power_w.astype(np.float64)), weights, means + _NOON_H, np.sqrt(variances)
    )


def _best_order(shares: Floats, least_variance: Floats) -> Floats:
    """Return weights, means and variances, shape (3, days, 9)."""
    best = np.zeros((3, len(shares), MAX_COMPONENTS), np.float32)
    best[2] = 1
    best_score = np.full(len(shares), -np.inf)
    for order in range(1, MAX_COMPONENTS + 1):
        fit, likelihood = fit_order(shares, least_variance, order)
        score = likelihood - order * COMPONENT_COST_NATS
        better = score > best_score
        best[:, better, :order], best_score[better] = fit[:, better], score[better]
    return best


def fit_order(
    shares: Floats, least_variance: Floats, order: int, tolerance_nats: float = TOLERANCE_NATS
) -> tuple[Floats, Floats]:
    """Run EM with `order` components on float32 `shares` (days, 288), whose rows sum to 1.

    Return the weights, means (hours from noon) and variances, shape (3, days, order), and each
    day's mean log-likelihood.
    """
    fits = np.empty((3, len(shares), order), np.float32)
    likelihoods = np.full(len(shares), -np.inf, np.float32)
    rows = np.arange(len(shares))
    moments = _equal_masses(shares, order) @ _BASIS.T
    for _ in range(MAX_ROUNDS):
        weights = np.maximum(moments[..., 0], 1e-9)
        means = moments[..., 1] / weights
        variances = np.maximum(moments[..., 2] / weights - means * means, least_variance)
        densities = _densities(weights, means, variances)
        total = densities.sum(axis=1)
        likelihood = (shares * np.log(total)).sum(axis=1)
        going = likelihood - likelihoods[rows] > tolerance_nats
        fits[:, rows], likelihoods[rows] = (weights, means, variances), likelihood
        densities *= (shares / total)[:, None]
        moments = densities @ _BASIS.T
        if not going.all():
            rows, shares, moments = rows[going], shares[going], moments[going]
            least_variance = least_variance[going]
            if not len(rows):
                break
    return fits, likelihoods


def _equal_masses(shares: Floats, order: int) -> Floats:
    """Cut each day into `order` runs of equal energy, shape (days, order, 288). Needs no seed."""
    after = shares.cumsum(axis=1)[:, None]
    edges = np.linspace(0, 1, order + 1, dtype=np.float32)[:, None]
    overlap = np.minimum(after, edges[1:]) - np.maximum(after - shares[:, None], edges[:-1])
    masses: Floats = np.maximum(overlap, 0)
    return masses


def _densities(weights: Floats, means: Floats, variances: Floats) -> Floats:
    # A Gaussian's logarithm is quadratic in time, so all slots are one product with the basis.
    slope = means / variances
    height = np.log(np.maximum(weights, 1e-30) / np.sqrt(2 * np.pi * variances))
    logs: Floats = np.stack([height - slope * means / 2, slope, -0.5 / variances], axis=-1) @ _BASIS
    np.maximum(logs, _LOWEST_LOG, out=logs)
    np.exp(logs, out=logs)
    return logs
