"""Demand classes: k-means on the map's demand plane, with edges midway between the centres."""

from typing import Final

import numpy as np
from scipy.cluster.vq import kmeans, vq

from dayshape.demand.days import Floats, Ints
from dayshape.demand.model import WEATHER, DemandMap
from dayshape.demand.som import train_map

CLASSES: Final = 4
CLUSTER_COUNTS: Final = range(2, 7)


def map_demand(demand_kwh: Floats, weather: Floats, cluster_count: int | None) -> DemandMap:
    """Map samples (n,) and (n, 3), and cluster the demand plane.

    Without a count, Davies-Bouldin chooses one. Weather known for under half the samples is
    left out, and other gaps take the mean.
    """
    columns = {"demand": demand_kwh}
    for name, values in zip(WEATHER, weather.T, strict=True):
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
