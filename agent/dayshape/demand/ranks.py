"""From clusters to the four classes, and from a total to its class."""

import numpy as np

from dayshape.demand.days import Floats, Ints
from dayshape.demand.model import DemandModel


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


def scaled_edges(model: DemandModel, usual_kwh: Floats) -> Floats:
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
