"""Demand classes: a self-organising map of the days, and k-means on its demand plane.

The map is trained in batches from a PCA start, so it needs no seed.
"""

from typing import Final

import numpy as np
from scipy.cluster.vq import kmeans, vq

from dayshape.arrays import Floats, Ints
from dayshape.forecast.model import MAP_SIDE, WEATHER, DemandMap, ForecastModel

EPOCHS: Final = 16
RADII: Final = (2.5, 0.7)  # of the neighbourhood, in nodes, at the first and last epoch


def node_positions() -> Floats:
    """Return (36, 2): x and y of each node, neighbours lying one apart."""
    row, column = np.divmod(np.arange(MAP_SIDE**2), MAP_SIDE)
    return np.stack([column + row % 2 / 2, row * np.sqrt(3) / 2], axis=1)


def nearest_nodes(nodes: Floats, samples: Floats) -> Ints:
    nearest: Ints = ((nodes**2).sum(axis=1) - 2 * samples @ nodes.T).argmin(axis=1)
    return nearest


def train_map(samples: Floats) -> Floats:
    """Return the nodes (36, variables) for samples (n, variables), in the samples' units."""
    mean, deviation = samples.mean(axis=0), samples.std(axis=0)
    # Rounding error in a constant variable must not be blown up to the size of the others.
    deviation = np.where(deviation > 1e-6, deviation, 1)
    standard = (samples - mean) / deviation
    positions = node_positions()
    squared_distance = ((positions[:, None] - positions) ** 2).sum(axis=2)
    nodes = _spread_on_main_axes(standard, positions)
    for radius in np.geomspace(*RADII, EPOCHS):
        won = nearest_nodes(nodes, standard)
        sums = np.stack([np.bincount(won, values, len(nodes)) for values in standard.T], axis=1)
        pull = np.exp(-squared_distance / (2 * radius**2))
        nodes = pull @ sums / (pull @ np.bincount(won, minlength=len(nodes)))[:, None]
    in_units: Floats = mean + nodes * deviation
    return in_units


def _spread_on_main_axes(standard: Floats, positions: Floats) -> Floats:
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    main = (axes * np.sqrt(variances.clip(min=0)))[:, ::-1][:, :2]
    # An eigenvector's sign is arbitrary, and differs between processors.
    main = main * np.where(np.arange(1, len(main) + 1) ** 0.5 @ main < 0, -1, 1)
    grid = (positions - positions.mean(axis=0)) / positions.std(axis=0)
    nodes: Floats = grid[:, : main.shape[1]] @ main.T
    return nodes


CLASSES: Final = 4
CLUSTER_COUNTS: Final = range(2, 7)


def map_demand(demand_kwh: Floats, weather: Floats, cluster_count: int | None) -> DemandMap:
    """Map samples (n,) and (n, variables), and cluster the demand plane.

    Without a count, Davies-Bouldin chooses one. Weather known for under half the samples is
    left out, and other gaps take the mean.
    """
    columns = {"demand": demand_kwh}
    for name, values in zip(WEATHER, weather.T, strict=False):
        if (known := np.isfinite(values)).mean() >= 0.5:
            columns[name] = np.where(known, values, values[known].mean())
    nodes = train_map(np.stack(list(columns.values()), axis=1)).round(3)
    demand = nodes[:, 0]
    if cluster_count:
        clusters = cluster(demand, cluster_count)
    else:
        options = (cluster(demand, count) for count in CLUSTER_COUNTS)
        clusters = min(options, key=lambda option: davies_bouldin(demand, option))
    planes = dict(zip(columns, nodes.T, strict=True))
    return DemandMap(
        planes={name: plane.tolist() for name, plane in planes.items()},
        clusters=clusters.tolist(),
        cluster_averages={
            name: _averages(plane, clusters).round(3).tolist() for name, plane in planes.items()
        },
    )


def cluster(values: Floats, count: int) -> Ints:
    """Label values by k-means from the lowest cluster up. Equal values can give fewer clusters."""
    start = np.quantile(values, (np.arange(count) + 0.5) / count)
    centres = np.unique(kmeans(values, start)[0])
    return np.unique(vq(values, centres)[0], return_inverse=True)[1]


def davies_bouldin(values: Floats, clusters: Ints) -> float:
    """Return the clusters' scatter over their separation (Davies and Bouldin, 1979)."""
    centres = _averages(values, clusters)
    scatter = _averages(np.abs(values - centres[clusters]), clusters)
    separation = np.abs(centres[:, None] - centres)
    np.fill_diagonal(separation, np.inf)
    return float(((scatter[:, None] + scatter) / separation).max(axis=1).mean())


def _averages(values: Floats, clusters: Ints) -> Floats:
    return np.bincount(clusters, values) / np.bincount(clusters)


def ranks(averages: list[float]) -> Ints:
    """Place each cluster's average among four terms, 0 being the lowest."""
    order = np.argsort(np.argsort(averages, kind="stable"))
    return np.rint(order * 3 / max(len(averages) - 1, 1)).astype(np.int64)


def edges_between(centres_kwh: list[float]) -> Floats:
    """Return three edges for rising centres. A class without a cluster gets no width."""
    centres = np.array([*centres_kwh, centres_kwh[-1]])
    below = np.searchsorted(ranks(centres_kwh), np.arange(3), side="right") - 1
    edges: Floats = (centres[below] + centres[below + 1]) / 2
    return edges


def class_edges(demand_map: DemandMap) -> Floats:
    """Return the three edges. A map with fewer clusters than classes is cut in four for them."""
    centres_kwh = demand_map.cluster_averages["demand"]
    if len(centres_kwh) < CLASSES:
        plane = np.array(demand_map.planes["demand"])
        centres_kwh = _averages(plane, cluster(plane, CLASSES)).tolist()
    return edges_between(centres_kwh)


def scaled_edges(model: ForecastModel, usual_kwh: Floats) -> Floats:
    """Return edges (n, 3) for homes with this level and scale (n, 2)."""
    edges = np.tile(model.class_edges_kwh, (len(usual_kwh), 1))
    if model.scales_to_home:
        edges = usual_kwh[:, :1] + usual_kwh[:, 1:] * (edges / model.typical_kwh - 1)
    # As published: in whole Wh, and apart even where every day is the same.
    apart = np.arange(3) / 1000
    rising: Floats = (np.maximum.accumulate(edges.round(3) - apart, axis=1) + apart).round(3) + 0.0
    return rising


def class_of(total_kwh: Floats, edges_kwh: Floats) -> Ints:
    """Return 0 to 3 for totals (n,) and edges (n, 3). A total on an edge is the lower class."""
    classes: Ints = (total_kwh[:, None] > edges_kwh).sum(axis=1)
    return classes
