"""Array types, and the time-of-day grid, for all the code that uses numpy."""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from dayshape.records.readings import SLOTS_PER_DAY, SLOTS_PER_HOUR

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]

SLOT_CENTRES_H: Final = (np.arange(SLOTS_PER_DAY) + 0.5) / SLOTS_PER_HOUR


def coarsen(curves: Floats, steps: int) -> Floats:
    """Average the last axis of `curves`, a whole day, down to `steps` values."""
    width = curves.shape[-1] // steps
    grouped = curves.reshape(*curves.shape[:-1], steps, width)
    # einsum sums a short axis several times faster than mean does.
    means: Floats = np.einsum("...w->...", grouped) / width
    return means


def daily_kwh(curves_w: Floats) -> Floats:
    """Return the energy of curves whose last axis is a whole day, at any step."""
    energy_kwh: Floats = curves_w.mean(axis=-1) * 24 / 1000
    return energy_kwh
