"""A day as a Gaussian mixture over the time of day, with energy as its mass.

The default method adds a flat component for what is always on, which leaves the Gaussians to the
peaks. The paper's method has Gaussians alone.

Expectation-maximisation fits a block of days at once, each as `shares`: its energy by slot, in
float32, summing to 1. Every product is taken day by day, so a day's fit does not depend on the
days that are fitted with it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import numpy as np

from dayshape.arrays import SLOT_CENTRES_H, Flags, Floats, Ints, coarsen, daily_kwh
from dayshape.patterns.model import Method
from dayshape.records.readings import SLOTS_PER_DAY, SLOTS_PER_HOUR
from dayshape.records.results import Peak

MAX_COMPONENTS: Final = 9
# Fewer would spend their time in calls to numpy, and more would only take memory.
BLOCK_DAYS: Final = 512
# BIC's price of a Gaussian's three parameters, on the mean log-likelihood. n is fixed at 288,
# so that neither units nor the meter's resolution change the order.
COMPONENT_COST_NATS: Final = 1.5 * float(np.log(SLOTS_PER_DAY)) / SLOTS_PER_DAY
# Higher orders are not tried once BIC has fallen this far behind its best.
GIVE_UP_NATS: Final = 0.7 * COMPONENT_COST_NATS
# A day's curve averages the orders, weighted by a softened BIC. With the best order alone,
# a little noise would make the curve jump from one order to another, and the pattern with it.
SOFTNESS_NATS: Final = COMPONENT_COST_NATS / 2
# These keep a curve's logarithm finite in an empty night and on an empty day.
FLAT_SHARE: Final = 0.001
FLOOR_W: Final = 1.0

MAX_PEAKS: Final = 4
# A Gaussian's width at half its height, in standard deviations.
HALF_HEIGHT_WIDTH: Final = 2.355
# A broader component is the day's background.
MAX_SIGMA_H: Final = 3.5
LEAST_KWH: Final = 0.05
# Measured power within a deviation of the centre, against the day's mean. Gaussians are fitted
# to a flat day too, and those are no peaks.
LEAST_RISE: Final = 1.15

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
class Mixtures:
    """One mixture a day, of the order that BIC chose. Unused Gaussians have no weight."""

    energy_kwh: Floats  # (days,)
    weights: Floats  # (days, 9); what they leave of 1 is the flat component's
    means_h: Floats  # (days, 9)
    sigmas_h: Floats  # (days, 9)
    shapes: Floats  # (days, 288), the fitted curve: positive, with a mean of 1
    measured: Floats  # (days, 24), the hours that it was fitted to, on the same scale

    def __len__(self) -> int:
        return len(self.energy_kwh)

    def take(self, rows: Ints | slice) -> "Mixtures":
        return Mixtures(**{name: values[rows] for name, values in vars(self).items()})

    def components_w(self, row: int) -> tuple[float, Floats]:
        """Return one day's flat component, and each of its Gaussians by slot, (order, 288)."""
        gaussians = np.stack([self.weights, self.means_h, self.sigmas_h])[:, row : row + 1]
        weights, means_h, sigmas_h = gaussians[..., self.weights[row] > 0]
        shares = _densities(weights, means_h - _NOON_H, sigmas_h**2)[0]
        energy_wh = float(self.energy_kwh[row]) * 1000
        return float(1 - weights.sum()) * energy_wh / 24, shares * energy_wh

    def curves_w(self, measured_share: float = 0) -> Floats:
        """Return the fitted curves, drawn that much of the way to the measured hours."""
        measured = self.measured.repeat(SLOTS_PER_HOUR, axis=1)
        shapes = self.shapes + measured_share * (measured - self.shapes)
        return shapes * self.energy_kwh[:, None] * (1000 / 24)


def fit_mixtures(
    power_w: Floats,
    step_h: Floats,
    method: Method,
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
    measured = (coarsen(power_w, 24) + FLOOR_W) / energy_kwh[:, None] * (24 / 1000)
    return Mixtures(energy_kwh, gaussians[0], gaussians[1], gaussians[2], shapes, measured)


def _search_orders(shares: Floats, step_h: Floats, method: Method) -> tuple[Floats, Floats]:
    """Return the best order's Gaussians, (3, days, 9), and the orders' averaged curve, unscaled."""
    best = np.zeros((3, len(shares), MAX_COMPONENTS))
    best[2] = 1
    best_score = np.full(len(shares), -np.inf)
    curves = np.zeros(shares.shape)
    rows = np.arange(len(shares))
    with_flat = method != "paper"
    start = first_gaussian(shares, with_flat=with_flat)
    for order in range(1, MAX_COMPONENTS + 1):
        fit = converge(shares, start, step_h[rows], with_flat=with_flat)
        score = fit.likelihood - order * COMPONENT_COST_NATS
        # Scores lie within ±4, so float64 holds these weights without rescaling.
        curves[rows] += fit.density * (np.exp(score / SOFTNESS_NATS) / fit.density.sum(1))[:, None]
        better = score > best_score[rows]
        best[:, rows[better], :order] = fit.gaussians[:, better]
        best_score[rows[better]] = score[better]
        going = score > best_score[rows] - GIVE_UP_NATS
        if not going.any():
            break
        rows, shares = rows[going], shares[going]
        start = with_one_more(fit.take(going), shares)
    return best, curves


@dataclass(frozen=True)
class OrderFit:
    """Mixtures of one order. What a day's weights leave of 1 is its flat component's."""

    gaussians: Floats  # (3, days, order): weights, means and standard deviations, in hours
    density: Floats  # (days, 288), per hour
    likelihood: Floats  # (days,), the mean log-density of the day's energy

    def take(self, days: Flags) -> "OrderFit":
        return OrderFit(self.gaussians[:, days], self.density[days], self.likelihood[days])


def first_gaussian(shares: Floats, *, with_flat: bool) -> Floats:
    """Return a start of order 1: all the energy, or what stands above the quietest hours."""
    if with_flat:
        quiet = np.sort(coarsen(shares, 24))[:, :3].mean(axis=1, keepdims=True)
        shares = np.maximum(shares - 0.9 * quiet, 0)
    weights, means, variances = _from_moments(shares[:, None] @ _BASIS.T, 0)
    return np.stack([weights, means + _NOON_H, np.sqrt(variances)])


def with_one_more(fit: OrderFit, shares: Floats) -> Floats:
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
) -> OrderFit:
    """Run EM from `start`, shaped like `OrderFit.gaussians`. Days leave as they converge."""
    days = len(shares)
    fit = OrderFit(np.empty(start.shape), np.empty_like(shares), np.empty(days))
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


def find_peaks(days: Mixtures, power_w: Floats) -> list[list[Peak]]:
    """Return each day's largest peaks, in order of time. `power_w` is what was fitted."""
    energy_kwh = days.weights * days.energy_kwh[:, None]
    # The slots within a deviation of each centre, (days, Gaussians), and their power.
    first = SLOT_CENTRES_H.searchsorted(days.means_h - days.sigmas_h)
    end = SLOT_CENTRES_H.searchsorted(days.means_h + days.sigmas_h, "right")
    running_w = np.pad(power_w, [(0, 0), (1, 0)]).cumsum(axis=1, dtype=float)
    near_w = np.take_along_axis(running_w, end, 1) - np.take_along_axis(running_w, first, 1)
    risen = near_w > LEAST_RISE * power_w.mean(axis=1, keepdims=True) * (end - first)
    is_peak = risen & (days.sigmas_h <= MAX_SIGMA_H) & (energy_kwh >= LEAST_KWH)
    found = []
    for row, gaussians in enumerate(np.dstack([days.means_h, days.sigmas_h, energy_kwh])):
        largest = sorted(gaussians[is_peak[row]].tolist(), key=lambda peak: -peak[2])[:MAX_PEAKS]
        found.append([_peak(*peak) for peak in sorted(largest)])
    return found


def _peak(mean_h: float, sigma_h: float, energy_kwh: float) -> Peak:
    return Peak(
        time="{:02}:{:02}".format(*divmod(round(mean_h * 60), 60)),
        width_minutes=round(HALF_HEIGHT_WIDTH * sigma_h * 60),
        energy_kwh=round(energy_kwh, 2),
    )
