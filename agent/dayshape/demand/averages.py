"""Weighted summaries of each row of an array."""

import numpy as np

from dayshape.demand.days import Floats


def weighted_mean(values: Floats, weights: Floats, doubt: float = 1e-300) -> Floats:
    """Average along the last axis. `doubt` is the weight of an imagined zero among the values."""
    mean: Floats = (values * weights).sum(axis=-1) / (weights.sum(axis=-1) + doubt)
    return mean


def weighted_quantile(values: Floats, weights: Floats, share: float) -> Floats:
    """Return a smoothed quantile of each row, which moves gradually as days are added."""
    order = np.argsort(values, axis=1, kind="stable")
    values, weights = (np.take_along_axis(array, order, axis=1) for array in (values, weights))
    rank = (np.cumsum(weights, axis=1) - weights / 2) / (weights.sum(axis=1)[:, None] + 1e-300)
    return weighted_mean(values, weights * np.exp(-0.5 * ((rank - share) / 0.12) ** 2))
