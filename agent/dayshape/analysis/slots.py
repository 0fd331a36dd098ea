"""The stored series as arrays of consecutive UTC slots, and the flow through the grid meter."""

from typing import NamedTuple

import numpy as np

from dayshape.arrays import Flags, Floats, LocalDays
from dayshape.records.readings import (
    BATTERY,
    DAY_S,
    EXCLUDED,
    GRID,
    HOUSE,
    SLOT_S,
    SLOTS_PER_DAY,
    SOLAR,
)
from dayshape.storage.history import History, inflate


class Slots(NamedTuple):
    """`SlotDay`'s columns, for any run of slots. Export is negative."""

    measured_wh: Floats
    covered_s: Floats
    bridged_wh: Floats
    bridged_s: Floats
    step_s: Floats

    @property
    def kwh(self) -> Floats:
        return (self.measured_wh + self.bridged_wh) / 1000

    @property
    def known_s(self) -> Floats:
        return np.minimum(self.covered_s + self.bridged_s, SLOT_S)

    def plus(self, other: "Slots", sign: int, where: Flags) -> "Slots":
        """Add another series in some slots. Where that one is missing, so is the sum."""
        share = np.minimum(self.known_s / np.maximum(other.known_s, 1e-9), 1)
        added_wh, is_measured = sign * 1000 * other.kwh * share, self.covered_s > 0
        summed = self._replace(
            measured_wh=self.measured_wh + added_wh * is_measured,
            bridged_wh=self.bridged_wh + added_wh * ~is_measured,
            step_s=np.maximum(self.step_s, other.step_s),
        )
        return Slots(*np.where(where, np.array(summed) * (other.known_s > 0), self))


def read_slots(history: History, start_s: int, count: int, series: str = HOUSE) -> Slots:
    """Return `count` slots from `start_s` of HOUSE, GRID, SOLAR, BATTERY or a part, in float32."""
    columns = len(Slots._fields)
    first, last = start_s // DAY_S, (start_s + max(count - 1, 0) * SLOT_S) // DAY_S
    days = np.zeros((columns, last - first + 1, SLOTS_PER_DAY), np.float32)
    for day, packed in history.packed_days(series, first, last):
        days[:, day - first] = np.frombuffer(inflate(packed), np.float32).reshape(columns, -1)
    skipped = start_s % DAY_S // SLOT_S
    return Slots(*days.reshape(columns, -1)[:, skipped : skipped + count])


def known_span_s(history: History, series: str = HOUSE) -> tuple[int, int] | None:
    """Return the start of the first and of the last slot that hold any of a series."""

    def known_starts_s(day: int) -> list[int]:
        known_s = read_slots(history, day * DAY_S, SLOTS_PER_DAY, series).known_s
        return [day * DAY_S + slot * SLOT_S for slot in np.flatnonzero(known_s).tolist() or [0]]

    days = history.span(series)
    return days and (known_starts_s(days[0])[0], known_starts_s(days[1])[-1])


def metered(history: History, days: LocalDays, series: str) -> tuple[Slots, Flags]:
    """Return a series, and the slots that lie between its first reading ever and its last."""
    times_s = np.arange(days.start_s, days.end_s, SLOT_S)
    first_s, last_s = known_span_s(history, series) or (1, 0)
    slots = np.array(read_slots(history, days.start_s, len(times_s), series), float)
    return Slots(*slots), (times_s >= first_s) & (times_s <= last_s)


def grid_flow(history: History, days: LocalDays) -> Slots:
    """Return the grid meter's flow, or before and after its time what the other meters imply."""
    grid, has_grid = metered(history, days, GRID)
    if has_grid.all():
        return grid
    flow, _ = metered(history, days, HOUSE)
    for series in sorted({EXCLUDED, *history.parts().values()}):
        if series.startswith(EXCLUDED):
            # Just what was taken out of house load, which is nothing on a day without a charge.
            load, _ = metered(history, days, series)
            flow = flow.plus(load, 1, load.known_s > 0)
    for series in (SOLAR, BATTERY):
        source, is_metered = metered(history, days, series)
        flow = flow.plus(source, -1, is_metered)
    return Slots(*np.where(has_grid, grid, flow))
