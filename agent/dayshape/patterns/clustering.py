"""Grouping days: Ward's tree, cut so that no group is a few freak days, then reassignment.

A labelling gives each day its group, from 0, or `ASIDE` for a day that shapes no group.
"""

from typing import Final

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from dayshape.arrays import Floats, Ints
from dayshape.patterns.divergence import Curves, variational_divergences
from dayshape.patterns.mixture import Mixtures
from dayshape.patterns.model import Merge

ASIDE: Final = -1
# Ward's time and memory are quadratic, so a longer history is sampled for the tree.
MAX_TREE_DAYS: Final = 1200
MAX_ROUNDS: Final = 100
# A day this many times further from every group than nine days in ten are is a freak.
FREAK_RATIO: Final = 10
MOST_MOVED_SHARE: Final = 0.07
MAX_SEEDS: Final = 300
# Groups closer than this, in √kWh, differ only by rounding.
LEAST_HEIGHT: Final = 0.01


def group_means(days: Curves, labels: Ints) -> Curves:
    """Average each group that has members, in the order of their labels."""
    return days.means(np.unique(labels[labels != ASIDE])[:, None] == labels)


def to_groups(days: Curves, labels: Ints) -> Floats:
    """Return each day's divergence from each group, shape (days, groups)."""
    return days.to(group_means(days, labels))


def _tree_sample(days: int) -> Ints:
    """Return rows spread evenly over `days`, as many as Ward's tree may have."""
    return np.linspace(0, days - 1, min(days, MAX_TREE_DAYS)).round().astype(np.intp)


def cut_ward_tree(divergences: Floats, count: int, least_days: int) -> Ints:
    """Label up to `count` groups, setting aside any branch of fewer than `least_days`."""
    if (days := len(divergences)) < 2:
        return np.zeros(days, np.intp)
    # The divergence behaves like a squared distance.
    tree = linkage(np.sqrt(np.maximum(squareform(divergences, checks=False), 0)), "ward")
    children = tree[:, :2].astype(int).tolist()
    # Each node's days, and whether two groups of full size can still be had from it.
    members, divisible = [[day] for day in range(days)], [False] * days
    for (left, right), height in zip(children, tree[:, 2], strict=True):
        halves = min(len(members[left]), len(members[right])) >= least_days
        divisible.append((halves and height > LEAST_HEIGHT) or divisible[left] or divisible[right])
        members.append(members[left] + members[right])

    groups, labels = [2 * days - 2], np.full(days, ASIDE)
    while len(groups) < count and (open_nodes := [node for node in groups if divisible[node]]):
        groups.remove(highest := max(open_nodes))
        groups += [node for node in children[highest - days] if len(members[node]) >= least_days]
    for label, node in enumerate(groups):
        labels[members[node]] = label
    return labels


def ward_groups(days: Curves, count: int, least_days: int) -> Ints:
    """Label days by Ward's tree on the exact divergence."""
    sample = days.take(rows := _tree_sample(len(days)))
    cut = cut_ward_tree(sample.to(sample), count, -(-least_days * len(rows) // len(days)))
    labels: Ints = days.to(group_means(sample, cut)).argmin(axis=1)
    labels[rows] = cut
    return labels


def settle(days: Curves, labels: Ints, count: int, least_days: int) -> Ints:
    """Bring a labelling to `count` groups of `least_days`, each day in the group nearest to it.

    There are fewer groups only if the days do not differ enough to make them.
    """
    labels = _reassign(days, labels)
    while len(sizes := _sizes(labels)) > 1 and sizes.min() < least_days:
        labels = _reassign(days, np.where(labels == sizes.argmin(), ASIDE, labels))
    while labels.max() + 1 < count and (split := _one_more(days, labels, least_days)) is not None:
        labels = split
    return labels


def carry_on(days: Curves, old_centres: Curves, count: int, least_days: int) -> Ints:
    """Like `settle`, from an earlier model's groups.

    A few new days can start an avalanche of moves. While the old groups are all still sound,
    it is stopped early, and the next training takes it further. One more group starts small
    for the same reason.
    """
    labels = old_labels = _assign(days.to(old_centres))
    are_sound = np.sum(_sizes(labels) >= least_days) == len(old_centres)
    if are_sound and count == len(old_centres) + 1:
        labels = _with_a_small_group(days, labels, least_days)
    if not are_sound or labels.max() + 1 != count:
        return settle(days, labels, count, least_days)
    accepted = labels
    for _ in range(MAX_ROUNDS):
        moved = _assign(to_groups(days, labels))
        if np.mean(moved != old_labels) > MOST_MOVED_SHARE:
            return accepted
        if np.array_equal(moved, labels) or np.sum(_sizes(moved) >= least_days) < count:
            break
        accepted, labels = labels, moved
    return labels


def _with_a_small_group(days: Curves, labels: Ints, least_days: int) -> Ints:
    """Add the group that fits best of those that move few days, or else the one that moves fewest.

    A day and its nearest neighbours make each candidate.
    """
    kept = np.flatnonzero(labels != ASIDE)
    seeds = kept[np.linspace(0, len(kept) - 1, min(len(kept), MAX_SEEDS)).astype(np.intp)]
    best, best_cost = labels, (np.inf, np.inf)
    for neighbours in days.take(seeds).to(days.take(kept)).argsort(axis=1)[:, :least_days]:
        trial = labels.copy()
        trial[kept[neighbours]] = labels.max() + 1
        distances = to_groups(days, trial)[kept]
        nearest = distances.argmin(axis=1)
        sizes = np.bincount(nearest, minlength=labels.max() + 2)
        moved_share = max(np.mean(nearest != labels[kept]), MOST_MOVED_SHARE)
        cost = (float(moved_share), float(distances.min(axis=1).sum()))
        if cost < best_cost and sizes.min() >= least_days:
            best, best_cost = trial, cost
    return best


def scatter_kwh(days: Curves, labels: Ints) -> float:
    """Return the days' mean divergence from the nearest group: lower is a better grouping."""
    distances = to_groups(days, labels).min(axis=1)
    return float(np.minimum(distances, _freak_distance(distances)).mean())


def _assign(distances: Floats) -> Ints:
    """Label each day with its nearest group, setting aside those that are far from all."""
    nearest = distances.min(axis=1)
    return np.where(nearest > _freak_distance(nearest), ASIDE, distances.argmin(axis=1))


def _reassign(days: Curves, labels: Ints) -> Ints:
    """Move days to their nearest group until none moves. A group left empty is dropped."""
    for _ in range(MAX_ROUNDS):
        if np.array_equal(moved := _assign(to_groups(days, labels)), labels):
            break
        labels = moved
    return np.where(labels == ASIDE, ASIDE, np.unique(labels[labels != ASIDE]).searchsorted(labels))


def _freak_distance(distances: Floats) -> float:
    return max(FREAK_RATIO * float(np.quantile(distances, 0.9, method="lower")), LEAST_HEIGHT)


def _sizes(labels: Ints) -> Ints:
    return np.bincount(labels[labels != ASIDE])


def _one_more(days: Curves, labels: Ints, least_days: int) -> Ints | None:
    """Split the widest group that still leaves every group large enough after reassignment."""
    kept = np.flatnonzero(labels != ASIDE)
    widths = np.bincount(labels[kept], to_groups(days, labels)[kept, labels[kept]])
    for label in np.argsort(-widths):
        rows = np.flatnonzero(labels == label)
        halves = ward_groups(days.take(rows), 2, least_days)
        if halves.max() == 1:
            split = labels.copy()
            split[rows] = np.choose(halves + 1, [ASIDE, label, len(widths)])
            sizes = _sizes(split := _reassign(days, split))
            if len(sizes) > len(widths) and sizes.min() >= least_days:
                return split
    return None


def merge_groups(centres: Curves, sizes: list[int]) -> list[Merge]:
    """Carry Ward's method on from the groups to the root of the dendrogram."""
    # Each node that is not yet merged, with the days that it holds of each group.
    nodes, merges = dict(enumerate(np.diag(sizes))), []
    for node in range(len(sizes), 2 * len(sizes) - 1):
        held = np.array(list(nodes.values()))
        means, days = centres.means(held), held.sum(axis=1)
        squared = 2 * np.outer(days, days) / np.add.outer(days, days) * means.to(means)
        squared[np.tril_indices(len(nodes))] = np.inf
        left, right = (list(nodes)[place] for place in divmod(squared.argmin(), len(nodes)))
        nodes[node] = nodes.pop(left) + nodes.pop(right)
        height = max(float(squared.min()), 0) ** 0.5
        merges.append(Merge(left=left, right=right, height=round(height, 3)))
    return merges


def paper_groups(days: Mixtures, count: int) -> Ints:
    """Label every day as the paper does: Ward's tree on its divergence, with no reassignment.

    Days beyond the tree's limit join the group nearest to them.
    """
    sample = days.take(rows := _tree_sample(len(days)))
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
