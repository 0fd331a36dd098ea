import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from minisom import MiniSom
from sklearn.metrics import davies_bouldin_score

from dayshape.forecast.classes import (
    RADII,
    cluster,
    davies_bouldin,
    edges_between,
    map_demand,
    node_positions,
    ranks,
    train_map,
)


def weather_like(seed):
    random = np.random.default_rng(seed)
    temperature, wind, noise = random.normal(size=(3, 720))
    samples = np.c_[abs(temperature) + 0.4 * noise, temperature, 0.5 * noise - temperature, wind]
    return (samples - samples.mean(axis=0)) / samples.std(axis=0)


def errors(nodes, positions, samples):
    """Return the mean distance to the nearest node, and how far apart the nearest two lie."""
    distance = np.linalg.norm(samples[:, None] - nodes, axis=2)
    first, second = np.argsort(distance, axis=1)[:, :2].T
    apart = np.linalg.norm(positions[first] - positions[second], axis=1)
    return distance.min(axis=1).mean(), apart.mean()


@pytest.mark.parametrize("seed", range(3))
def test_the_map_fits_and_keeps_neighbours_as_well_as_minisom(seed):
    samples = weather_like(seed)
    oracle = MiniSom(6, 6, 4, sigma=RADII[0], topology="hexagonal", random_seed=seed)
    oracle.pca_weights_init(samples)
    oracle.train(samples, 7200)
    oracle_positions = np.stack(oracle.get_euclidean_coordinates(), axis=2).reshape(36, 2)

    ours = errors(train_map(samples), node_positions(), samples)

    theirs = errors(oracle.get_weights().reshape(36, 4), oracle_positions, samples)
    assert ours[0] < 1.05 * theirs[0]
    assert ours[1] < 1.15 * theirs[1]


def test_the_map_does_not_depend_on_units_or_order():
    samples, units = weather_like(0), np.array([1000, 1, 0.1, 3.6])

    assert train_map(samples[::-1] * units + 5) == pytest.approx(train_map(samples) * units + 5)


@given(st.integers(0, 1000), st.integers(2, 6))
def test_davies_bouldin_agrees_with_scikit_learn(seed, count):
    values = np.random.default_rng(seed).lognormal(size=36)
    clusters = cluster(values, count)

    expected = davies_bouldin_score(values[:, None], clusters)
    assert davies_bouldin(values, clusters) == pytest.approx(expected, abs=1e-6)
    assert (np.diff(clusters[np.argsort(values)]) >= 0).all()


def test_weather_that_a_home_lacks_gets_no_plane():
    samples = weather_like(0)
    samples[:, 3] = samples[::5, 1] = np.nan

    mapped = map_demand(samples[:, 0], samples[:, 1:], 4)

    assert list(mapped.planes) == ["demand", "temperature", "humidity"]


@pytest.mark.parametrize(
    ("centres", "classes", "edges"),
    [
        ([2, 4, 8, 16], [0, 1, 2, 3], [3, 6, 12]),
        ([2, 4], [0, 3], [3, 3, 3]),
        ([2, 4, 6, 8, 10, 12], [0, 1, 1, 2, 2, 3], [3, 7, 11]),
        ([5], [0], [5, 5, 5]),
    ],
)
def test_any_number_of_clusters_is_ranked_among_four_classes(centres, classes, edges):
    assert ranks(centres).tolist() == classes
    assert edges_between(centres).tolist() == edges
