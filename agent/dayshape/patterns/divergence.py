"""How far apart two days are: the symmetrised generalised Kullback-Leibler divergence.

It weighs shape and size together, behaves like a squared distance, and is in kWh.
"""

import numpy as np

from dayshape.patterns.arrays import Floats, daily_kwh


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
