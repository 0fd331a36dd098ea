"""Spread the energy of an interval over the 5-minute slots that it touches."""

from array import array
from operator import neg

from msgspec.structs import astuple

from dayshape.records.readings import SLOT_S, SLOTS_PER_DAY, SlotDay

# One channel's slots, keyed by UTC day.
Days = dict[int, SlotDay]


def spread(
    days: Days,
    start_s: float,
    end_s: float,
    wh: float,
    step_s: float,
    bridged: bool = False,
    cover: int = 1,
) -> None:
    """Add `wh` evenly over an interval, whose time then counts as measured or bridged.

    `cover=0` corrects energy without adding time, and `cover=-1` takes time back.
    A `step_s` of 0 leaves the slots' spacing as it is.
    """
    index = int(start_s // SLOT_S)
    length_s = end_s - start_s
    while True:
        day, slot = divmod(index, SLOTS_PER_DAY)
        slots = days.get(day)
        if slots is None:
            slots = days[day] = SlotDay()
        index += 1
        edge_s = index * SLOT_S
        seconds = (end_s if end_s < edge_s else edge_s) - start_s
        share_wh = wh * seconds / length_s if length_s else wh
        if bridged:
            slots.bridged_wh[slot] += share_wh
            slots.bridged_s[slot] += seconds * cover
        else:
            slots.measured_wh[slot] += share_wh
            slots.covered_s[slot] += seconds * cover
        if step_s:
            slots.step_s[slot] = step_s
        if end_s <= edge_s:
            return
        start_s = edge_s


def merge(days: Days, changes: Days, sign: int = 1) -> None:
    """Add `changes` to `days`, or with `sign=-1` take them back."""
    for day, change in changes.items():
        if sign < 0:
            *amounts, step_s = astuple(change)
            change = SlotDay(*[array("f", map(neg, column)) for column in amounts] + [step_s])
        days.setdefault(day, SlotDay()).add(change)
