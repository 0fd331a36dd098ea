"""A day as a Gaussian mixture over the time of day, with energy as its mass.

Weighted EM runs on the slot centres, for a block of days at once. Every product is taken
day by day, so a day's fit does not depend on the days that are fitted with it.

The default method adds a flat component for the base load, which leaves the Gaussians to the
peaks. The paper's method has Gaussians alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import numpy as np

from dayshape.patterns.arrays import SLOT_CENTRES_H, Floats, Ints, coarsen, daily_kwh
from dayshape.patterns.model import PatternMethod
from dayshape.records.readings import SLOTS_PER_DAY

MAX_COMPONENTS: Final = 9
BLOCK_DAYS: Final = 256
MAX_ROUNDS: Final = 100
TOLERANCE_NATS: Final = 2e-4
# BIC's price of a Gaussian's three parameters, on the mean log-likelihood. n is fixed at 288,
# so that neither units nor the meter's resolution change the order.
COMPONENT_COST_NATS: Final = 1.5 * float(np.log(SLOTS_PER_DAY)) / SLOTS_PER_DAY
# Higher orders are not tried once BIC has fallen this far behind its best.
GIVE_UP_NATS: Final = 1.5 * COMPONENT_COST_NATS
# A day's curve averages the orders, weighted by a softened BIC. With the best order alone,
# a little noise would make the curve jump from one order to another, and the pattern with it.
SOFTNESS_NATS: Final = COMPONENT_COST_NATS / 2
# These keep a curve's logarithm finite in an empty night and on an empty day.
FLAT_SHARE: Final = 0.001
FLOOR_W: Final = 1.0

# EM counts hours from noon: smaller squares lose less in float32.
_NOON_H: Final = 12
_BASIS: Final = np.vander(SLOT_CENTRES_H - _NOON_H, 3, increasing=True).T.astype(np.float32, "C")
# Far below this, exp gives subnormal numbers, which are slow.
_LOWEST_LOG: Final = np.float32(-40)


@dataclass(frozen=True)
class Mixtures:
    """One mixture a day, of the order that BIC chose. Unused Gaussians have no weight."""

    energy_kwh: Floats  # (days,)
    weights: Floats  # (days, 9); what they leave of 1 is the flat component's
    means_h: Floats  # (days, 9)
    sigmas_h: Floats  # (days, 9)
    shapes: Floats  # (days, 288), the fitted curve: positive, with a mean of 1

    def __len__(self) -> int:
        return len(self.energy_kwh)

    def take(self, rows: Ints | slice) -> "Mixtures":
        return Mixtures(**{name: values[rows] for name, values in vars(self).items()})

    def curves_w(self) -> Floats:
        return self.shapes * self.energy_kwh[:, None] * (1000 / 24)


@dataclass(frozen=True)
class Fit:
    """EM's result for one order."""

    gaussians: Floats  # (3, days, order): weights, means and standard deviations, in hours
    density: Floats  # (days, 288), per hour
    likelihood: Floats  # (days,), the mean log-density of the day's energy


def fit_mixtures(
    power_w: Floats,
    step_h: Floats,
    method: PatternMethod,
    progress: Callable[[float], None] = lambda _share: None,
) -> Mixtures:
    """Fit days of non-negative power, shape (days, 288), choosing each one's order by BIC.

    No Gaussian is narrower than its day's `step_h`, the spacing of the readings.
    """
    days = len(power_w)
    energy_kwh, shapes = np.empty(days), np.empty((days, SLOTS_PER_DAY))
    gaussians = np.empty((3, days, MAX_COMPONENTS))
    for start in range(0, days, BLOCK_DAYS):
        block = slice(start, start + BLOCK_DAYS)
        block_w = power_w[block].astype(np.float64) + FLOOR_W
        shares = (block_w / block_w.sum(axis=1, keepdims=True)).astype(np.float32)
        energy_kwh[block] = daily_kwh(block_w)
        gaussians[:, block], shapes[block] = _search_orders(shares, step_h[block], method)
        progress(min(1, block.stop / days))
    shapes *= (1 - FLAT_SHARE) / shapes.mean(axis=1, keepdims=True)
    shapes += FLAT_SHARE
    return Mixtures(energy_kwh, gaussians[0], gaussians[1], gaussians[2], shapes)


def _search_orders(shares: Floats, step_h: Floats, method: PatternMethod) -> tuple[Floats, Floats]:
    """Return the best order's Gaussians, (3, days, 9), and the orders' averaged curve, unscaled."""
    best = np.zeros((3, len(shares), MAX_COMPONENTS))
    best[2] = 1
    best_score = np.full(len(shares), -np.inf)
    curves = np.zeros(shares.shape)
    rows = np.arange(len(shares))
    for order in range(1, MAX_COMPONENTS + 1):
        fit = fit_order(shares[rows], step_h[rows], order, with_flat=method != "paper")
        score = fit.likelihood.astype(np.float64) - order * COMPONENT_COST_NATS
        # Scores lie within ±4, so float64 holds these weights without rescaling.
        curves[rows] += fit.density * (np.exp(score / SOFTNESS_NATS) / fit.density.sum(1))[:, None]
        better = score > best_score[rows]
        best[:, rows[better], :order] = fit.gaussians[:, better]
        best_score[rows[better]] = score[better]
        rows = rows[score > best_score[rows] - GIVE_UP_NATS]
        if not len(rows):
            break
    return best, curves


def fit_order(
    shares: Floats,
    step_h: Floats,
    order: int,
    *,
    with_flat: bool,
    tolerance_nats: float = TOLERANCE_NATS,
) -> Fit:
    """Run EM with `order` Gaussians on float32 `shares` (days, 288), whose rows sum to 1."""
    days = len(shares)
    fit = Fit(np.empty((3, days, order)), np.empty_like(shares), np.empty(days, np.float32))
    rows, last_likelihood = np.arange(days), np.full(days, -np.inf, np.float32)
    least_variance = np.square(step_h, dtype=np.float32)[:, None]
    # The flat component starts just under the quietest hours. From zero it stays at zero.
    flat_share = np.sort(coarsen(shares, 24))[:, :3].mean(axis=1, keepdims=True) * (0.9 * with_flat)
    moments = _equal_masses(np.maximum(shares - flat_share, 0), order) @ _BASIS.T
    flat = np.maximum(1 - moments[..., 0].sum(axis=1, keepdims=True), 0) * with_flat / 24
    for round_number in range(1, MAX_ROUNDS + 1):
        weights = np.maximum(moments[..., 0], 1e-9)
        means = moments[..., 1] / weights
        variances = np.maximum(moments[..., 2] / weights - means * means, least_variance)
        densities = _densities(weights, means, variances)
        density = densities.sum(axis=1)
        density += flat
        likelihood = np.einsum("dt,dt->d", shares, np.log(density))
        ratios = shares / density
        densities *= ratios[:, None]
        moments = densities @ _BASIS.T
        flat = flat * ratios.sum(axis=1, keepdims=True) / 24
        going = (likelihood - last_likelihood > tolerance_nats) & (round_number < MAX_ROUNDS)
        last_likelihood = likelihood
        if not going.all():
            done, ended = ~going, rows[~going]
            fit.gaussians[:, ended] = weights[done], means[done] + _NOON_H, variances[done] ** 0.5
            fit.density[ended], fit.likelihood[ended] = density[done], likelihood[done]
            rows, shares, moments, flat = rows[going], shares[going], moments[going], flat[going]
            least_variance, last_likelihood = least_variance[going], likelihood[going]
            if not len(rows):
                break
    return fit


def _equal_masses(shares: Floats, order: int) -> Floats:
    """Cut each day into `order` runs of equal energy, shape (days, order, 288). Needs no seed."""
    after = shares.cumsum(axis=1)[:, None]
    edges = np.linspace(0, 1, order + 1, dtype=np.float32)[:, None] * after[..., -1:]
    masses: Floats = np.minimum(after, edges[:, 1:])
    masses -= np.maximum(after - shares[:, None], edges[:, :-1])
    np.maximum(masses, 0, out=masses)
    return masses


def _densities(weights: Floats, means: Floats, variances: Floats) -> Floats:
    """Return each Gaussian's weighted density, shape (days, order, 288)."""
    # A Gaussian's logarithm is quadratic in time, so all slots are one product with the basis.
    slope = means / variances
    height = np.log(weights / np.sqrt(2 * np.pi * variances))
    logs: Floats = np.stack([height - slope * means / 2, slope, -0.5 / variances], axis=-1) @ _BASIS
    np.maximum(logs, _LOWEST_LOG, out=logs)
    np.exp(logs, out=logs)
    return logs
