"""The paper's grouping: Ward's tree on the variational divergence, with no reassignment."""

import numpy as np

from dayshape.patterns.arrays import Ints
from dayshape.patterns.clustering import cut_ward_tree, tree_sample
from dayshape.patterns.mixture import Mixtures
from dayshape.patterns.variational import variational_divergences


def paper_groups(days: Mixtures, count: int) -> Ints:
    """Label every day. Those beyond the tree's limit join the group nearest to them."""
    rows = tree_sample(len(days))
    sample = days.take(rows)
    labels = np.empty(len(days), np.intp)
    labels[rows] = cut_ward_tree(variational_divergences(sample, sample), count, least_days=1)
    if len(others := np.setdiff1d(np.arange(len(days)), rows)):
        labels[others] = nearest_groups(days.take(others), sample, labels[rows])
    return labels


def nearest_groups(days: Mixtures, members: Mixtures, labels: Ints) -> Ints:
    """Choose by mean divergence from a group's members, less half the mean among them."""
    weights = np.eye(labels.max() + 1)[labels] / np.bincount(labels)
    within = np.diag(weights.T @ variational_divergences(members, members) @ weights)
    nearest: Ints = (variational_divergences(days, members) @ weights - within / 2).argmin(axis=1)
    return nearest
