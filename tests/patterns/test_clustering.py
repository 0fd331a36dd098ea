import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score

from dayshape.patterns.clustering import (
    ASIDE,
    MOST_MOVED_SHARE,
    carry_on,
    cut_ward_tree,
    group_means,
    merge_groups,
    settle,
    to_groups,
    ward_groups,
)
from dayshape.patterns.divergence import Curves
from tests.support.day_tables import simulated_days


def curves_of(peak_hours):
    return Curves.of(simulated_days(peak_hours))


def test_with_no_least_size_the_cut_is_scipys():
    points = np.random.default_rng(0).normal(size=(80, 3))

    labels = cut_ward_tree(squareform(pdist(points, "sqeuclidean")), 6, least_days=1)

    assert adjusted_rand_score(labels, fcluster(linkage(points, "ward"), 6, "maxclust")) == 1


def test_a_small_far_branch_is_set_aside():
    points = np.array([*range(10), *range(50, 60), 900, 901])[:, None]

    labels = cut_ward_tree(squareform(pdist(points, "sqeuclidean")), 2, least_days=5)

    assert adjusted_rand_score(labels[:20], [0] * 10 + [1] * 10) == 1
    assert list(labels[20:]) == [ASIDE, ASIDE]


def test_once_settled_every_day_is_in_its_nearest_group():
    days = curves_of(np.linspace(5, 21, 200))

    labels = settle(days, ward_groups(days, 6, 8), 6, 8)

    assert len(set(labels)) == 6
    assert (labels == to_groups(days, labels).argmin(axis=1)).all()


def test_carrying_on_moves_only_a_few_days_at_a_time():
    days = curves_of(np.linspace(8, 14, 300))
    lopsided = group_means(days, (np.arange(300) >= 80).astype(int))
    before = days.to(lopsided).argmin(axis=1)

    def moved(labels):
        return np.mean(to_groups(days, labels).argmin(axis=1) != before)

    assert moved(carry_on(days, lopsided, 2, 8)) <= MOST_MOVED_SHARE
    assert moved(settle(days, before, 2, 8)) > MOST_MOVED_SHARE


def test_one_more_group_starts_small():
    days = curves_of(np.linspace(5, 21, 300))
    before = settle(days, ward_groups(days, 3, 8), 3, 8)

    labels = carry_on(days, group_means(days, before), 4, 8)

    after = to_groups(days, labels).argmin(axis=1)
    assert np.bincount(after)[3] >= 8
    assert np.mean(after != before) <= MOST_MOVED_SHARE


def test_the_dendrogram_over_single_days_is_scipys():
    days = curves_of([3, 7, 8, 12, 18, 19.5])
    expected = linkage(np.sqrt(squareform(days.to(days), checks=False)), "ward")

    merges = merge_groups(days, [1] * 6)

    found = [[merge.left, merge.right, merge.height] for merge in merges]
    assert np.array(found) == pytest.approx(expected[:, :3], abs=1e-3)
