"""The stored house load as arrays of consecutive UTC slots."""

import numpy as np
from numpy.typing import NDArray

from dayshape.records.readings import DAY_S, HOUSE, SLOT_S, SLOTS_PER_DAY, SlotDay
from dayshape.storage.history import History, inflate


def house_slots(
    history: History, start_s: int, count: int, series: str = HOUSE
) -> NDArray[np.float32]:
    """Return `SlotDay`'s columns for `count` slots from `start_s`, shape (5, count).

    `series` may also be GRID, SOLAR, BATTERY or one of `history.parts()`.
    """
    columns = len(SlotDay.__struct_fields__)
    first, last = start_s // DAY_S, (start_s + max(count - 1, 0) * SLOT_S) // DAY_S
    days = np.zeros((columns, last - first + 1, SLOTS_PER_DAY), np.float32)
    for day, packed in history.packed_days(series, first, last):
        days[:, day - first] = np.frombuffer(inflate(packed), np.float32).reshape(columns, -1)
    skipped = start_s % DAY_S // SLOT_S
    return days.reshape(columns, -1)[:, skipped : skipped + count]


def known_span_s(history: History, series: str = HOUSE) -> tuple[int, int] | None:
    """Return the start of the first and of the last slot that hold any of a series."""
    if (days := history.span(series)) is None:
        return None
    first, last = (_known_starts_s(history, day, series) for day in days)
    return first[0], last[-1]


def _known_starts_s(history: History, day: int, series: str) -> list[int]:
    _, covered_s, _, bridged_s, _ = house_slots(history, day * DAY_S, SLOTS_PER_DAY, series)
    known: list[int] = np.flatnonzero(covered_s + bridged_s).tolist()
    return [day * DAY_S + slot * SLOT_S for slot in known or [0]]
