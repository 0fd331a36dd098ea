"""How far apart two days are: the symmetrised generalised Kullback-Leibler divergence.

It weighs shape and size together, behaves like a squared distance, and is in kWh.
"""

import numpy as np

from dayshape.arrays import Floats, daily_kwh
from dayshape.patterns.mixture import Mixtures


def divergence(first_w: Floats, second_w: Floats) -> Floats:
    """Return ½ ∫ (p − q)(ln p − ln q) dt between positive curves, paired by broadcasting."""
    return daily_kwh((first_w - second_w) * (np.log(first_w) - np.log(second_w))) / 2


def cross_divergences(
    first_w: Floats, first_logs: Floats, second_w: Floats, second_logs: Floats
) -> Floats:
    """Return `divergence` for every pair, shape (first, second), by matrix products.

    Given a group's mean curve and mean logarithm in place of a curve and its logarithm, this is
    the mean divergence to its members, less half the mean divergence among them.
    """
    sums = first_w @ second_logs.T
    sums += first_logs @ second_w.T
    sums -= np.einsum("dt,dt->d", first_w, first_logs)[:, None]
    sums -= np.einsum("dt,dt->d", second_w, second_logs)
    sums *= -24 / 1000 / 2 / first_w.shape[1]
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
