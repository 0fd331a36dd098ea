"""Array types, the slots of a day, and runs of local days, for all the code that uses numpy."""

from datetime import date, datetime, timedelta
from typing import Any, Final
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from dayshape.records.readings import SLOT_S, SLOTS_PER_DAY, SLOTS_PER_HOUR, midnight_s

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


class LocalDays:
    """The days from `first` to `last`: their slots of real time, and each one's cell on the clock.

    The clock has 288 cells a day. When it goes forward some get no slot, and when back, two.
    """

    def __init__(self, first: date, last: date, zone: ZoneInfo) -> None:
        dates = [first + timedelta(days=row) for row in range(max((last - first).days, -1) + 2)]
        midnights_s = [midnight_s(day, zone) for day in dates]
        self.dates, self.start_s, self.end_s = dates[:-1], midnights_s[0], midnights_s[-1]
        # The first slot of each day, and the end of the last.
        self.edges: Ints = (np.array(midnights_s) - self.start_s) // SLOT_S
        lengths = np.diff(self.edges)
        shifts = np.arange(len(lengths)) * SLOTS_PER_DAY - self.edges[:-1]
        # The cell of each slot, counted from the first midnight.
        self.cells: Ints = np.arange(self.edges[-1]) + np.repeat(shifts, lengths)
        for row in np.flatnonzero(lengths != SLOTS_PER_DAY):
            for slot in range(self.edges[row], self.edges[row + 1]):
                clock = datetime.fromtimestamp(self.start_s + slot * SLOT_S, zone)
                minute = 60 * clock.hour + clock.minute
                self.cells[slot] = row * SLOTS_PER_DAY + 60 * minute // SLOT_S

    def slots(self, row: int) -> slice:
        return slice(self.edges[row], self.edges[row + 1])

    def on_clock(self, values: Floats | None = None) -> Floats:
        """Add up a value for each slot by its cell, (days, 288). Without values, count slots."""
        sums = np.bincount(self.cells, values, len(self.dates) * SLOTS_PER_DAY)
        return sums.astype(np.float32).reshape(-1, SLOTS_PER_DAY)

    @property
    def length_h(self) -> Floats:
        """Return the length of each hour of the clock, (days, 24): 0 if skipped, 2 if repeated."""
        return coarsen(self.on_clock(), 24)

    def spread(self, hourly: Floats) -> Floats:
        """Share out amounts by the hour of the clock, (days, 24), evenly over their slots."""
        hours = self.cells // SLOTS_PER_HOUR
        return hourly.ravel()[hours] / np.bincount(hours)[hours]
