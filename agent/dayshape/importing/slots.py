"""Intervals of energy as 5-minute slots, a block of days at a time."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from dayshape.records.readings import DAY_S, SLOT_S, SLOTS_PER_DAY, SlotDay

Floats = NDArray[np.float64]
# One UTC day: `SlotDay`'s five columns, shape (5, 288).
DayColumns = NDArray[np.float32]
MEASURED_WH, COVERED_S, BRIDGED_WH, BRIDGED_S, STEP_S = range(5)
BLOCK_DAYS: Final = 64


@dataclass(frozen=True)
class Intervals:
    """Energy over spans of time that are in order and do not overlap."""

    start_s: Floats
    length_s: Floats
    energy_wh: Floats


def to_columns(slots: SlotDay) -> DayColumns:
    return np.array([getattr(slots, name) for name in SlotDay.__struct_fields__], np.float32)


def to_slot_day(columns: DayColumns) -> SlotDay:
    return SlotDay(*(array("f", column.tobytes()) for column in columns))


def spread(intervals: Intervals) -> Iterator[tuple[int, DayColumns]]:
    """Yield each UTC day that the intervals touch, with their energy shared out by time."""
    start_s, length_s = intervals.start_s, intervals.length_s
    if not len(start_s):
        return
    last_day = int((start_s[-1] + length_s[-1]) // DAY_S)
    for first_day in range(int(start_s[0] // DAY_S), last_day + 1, BLOCK_DAYS):
        edges_s = first_day * DAY_S + np.arange(BLOCK_DAYS * SLOTS_PER_DAY + 1.0) * SLOT_S
        first, stop = np.searchsorted(start_s, edges_s[[0, -1]])
        rows = slice(max(first - 1, 0), max(stop, 1))
        block = _slots(start_s[rows], length_s[rows], intervals.energy_wh[rows], edges_s)
        for day in np.flatnonzero(block[:, COVERED_S].any(axis=1)):
            yield first_day + int(day), block[day]


def _slots(start_s: Floats, length_s: Floats, energy_wh: Floats, edges_s: Floats) -> DayColumns:
    """Return shape (days, 5, 288), by differencing running totals at the slots' edges."""
    row = np.maximum(np.searchsorted(start_s, edges_s, side="right") - 1, 0)
    passed = np.clip((edges_s - start_s[row]) / length_s[row], 0, 1)

    def per_slot(amounts: Floats) -> Floats:
        before = np.concatenate(([0], np.cumsum(amounts)))[row]
        # Rounding drops the running total's last digits, which depend on where the file starts.
        shares = np.round(np.diff(before + passed * amounts[row]), 5)
        return shares.reshape(-1, SLOTS_PER_DAY)

    block = np.zeros((BLOCK_DAYS, 5, SLOTS_PER_DAY), np.float32)
    covered_s = per_slot(length_s)
    block[:, MEASURED_WH] = per_slot(energy_wh)
    block[:, COVERED_S] = covered_s
    block[:, STEP_S] = np.round(per_slot(length_s**2) / np.maximum(covered_s, 1e-3))
    return block
