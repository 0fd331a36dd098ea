"""The divergence as the paper approximates it, from the mixtures' parameters."""

import numpy as np

from dayshape.patterns.arrays import Floats
from dayshape.patterns.mixture import Mixtures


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
