"""A 6×6 hexagonal self-organising map, trained in batches from a PCA start, so without a seed."""

from typing import Final

import numpy as np

from dayshape.demand.days import Floats, Ints
from dayshape.demand.model import MAP_SIDE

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
