"""Many intervals of energy as 5-minute slots at once, a block of days at a time."""

from array import array
from collections.abc import Iterator
from typing import Final, NamedTuple

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from dayshape.arrays import Floats
from dayshape.importing.series import Durations
from dayshape.metering.stamps import SLOWEST_S
from dayshape.records.readings import DAY_S, SLOT_S, SLOTS_PER_DAY, SlotDay

# One UTC day: `SlotDay`'s five columns, shape (5, 288).
DayColumns = NDArray[np.float32]
Days = dict[int, DayColumns]
MEASURED_WH, COVERED_S, BRIDGED_WH, BRIDGED_S, STEP_S = range(5)
BLOCK_DAYS: Final = 64


class Intervals(NamedTuple):
    """Energy over spans of time that are in order and do not overlap. NaN energy is a gap."""

    start_s: Floats
    length_s: Durations
    energy_wh: Floats
    # Where only a share of each span was measured: that share, and the energy in it.
    measured: tuple[Floats, Floats] | None = None


def to_columns(slots: SlotDay) -> DayColumns:
    return np.frombuffer(b"".join(astuple(slots)), np.float32).reshape(5, -1).copy()


def to_slot_day(columns: DayColumns) -> SlotDay:
    return SlotDay(*(array("f", column.tobytes()) for column in columns))


def known_s(columns: DayColumns) -> Durations:
    return np.asarray(columns[..., COVERED_S, :] + columns[..., BRIDGED_S, :])


def energy_wh(columns: DayColumns) -> NDArray[np.float32]:
    return np.asarray(columns[..., MEASURED_WH, :] + columns[..., BRIDGED_WH, :])


def spread_all(intervals: Intervals) -> Iterator[tuple[int, DayColumns]]:
    """Yield each UTC day that the intervals touch, with their energy shared out by time."""
    start_s, length_s = intervals.start_s, intervals.length_s
    first_day = int(start_s[0] // DAY_S)
    while True:
        days = min(BLOCK_DAYS, int((start_s[-1] + length_s[-1]) // DAY_S) - first_day + 1)
        if days <= 0:
            return
        edges_s = first_day * DAY_S + np.arange(days * SLOTS_PER_DAY + 1.0) * SLOT_S
        first, stop = np.searchsorted(start_s, edges_s[[0, -1]])
        block = _slots(intervals, slice(max(first - 1, 0), max(stop, 1)), edges_s)
        for day in np.flatnonzero(known_s(block).any(axis=1)):
            yield first_day + int(day), block[day]
        first_day += days


def _slots(intervals: Intervals, rows: slice, edges_s: Floats) -> DayColumns:
    """Return shape (days, 5, 288), by differencing running totals at the slots' edges."""
    start_s, length_s = intervals.start_s[rows], intervals.length_s[rows].astype(np.float64)
    row = np.maximum(np.searchsorted(start_s, edges_s, side="right") - 1, 0)
    passed = np.clip((edges_s - start_s[row]) / length_s[row], 0, 1)

    def per_slot(amounts: Floats) -> Floats:
        if not amounts.any():
            return np.zeros((1, SLOTS_PER_DAY))
        before = np.concatenate(([0], np.cumsum(amounts)))[row]
        # Rounding drops the running total's last digits, which depend on where the file starts.
        return np.round(np.diff(before + passed * amounts[row]), 5).reshape(-1, SLOTS_PER_DAY)

    known = ~np.isnan(intervals.energy_wh[rows])
    all_wh = np.where(known, intervals.energy_wh[rows], 0)
    if intervals.measured is None:
        # A day's total is right, but says nothing of its shape.
        share = (known & (length_s <= SLOWEST_S)).astype(np.float64)
        measured_wh, bridged = share * all_wh, known
    else:
        share, measured_wh = (np.where(known, part[rows], 0) for part in intervals.measured)
        bridged = known & ((measured_wh != all_wh) | (share == 0))
    covered_s = share * length_s
    block = np.zeros(((len(edges_s) - 1) // SLOTS_PER_DAY, 5, SLOTS_PER_DAY), np.float32)
    block[:, MEASURED_WH] = per_slot(measured_wh)
    block[:, COVERED_S] = per_slot(covered_s)
    block[:, BRIDGED_WH] = per_slot(all_wh - measured_wh)
    bridged_s = bridged * (length_s - covered_s)
    block[:, BRIDGED_S] = per_slot(bridged_s)
    weighted_s = per_slot((covered_s + bridged_s) * length_s)
    block[:, STEP_S] = np.round(weighted_s / np.maximum(known_s(block), 1e-3))
    return block
