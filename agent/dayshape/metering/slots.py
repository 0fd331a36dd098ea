"""Arithmetic on whole days of 5-minute slots."""

from array import array
from collections.abc import Collection, Iterable, Sequence
from operator import add, neg
from typing import Final

from msgspec.structs import astuple

from dayshape.records.readings import HOUR_S, SLOT_S, SLOTS_PER_DAY, SlotDay

# One channel's slots, keyed by UTC day.
SlotsByDay = dict[int, SlotDay]


def merge(days: SlotsByDay, changes: SlotsByDay) -> None:
    for day, change in changes.items():
        days.setdefault(day, SlotDay()).add(change)


def mean(values: Collection[float]) -> float:
    return sum(values) / len(values)


def median(values: Iterable[float]) -> float:
    """Importing `statistics` would cost the daemon a megabyte."""
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


# A slot with this much of its time is whole, but for rounding.
WHOLE_S: Final = SLOT_S - 0.01
# A source that moves less than this in a slot does not coarsen it.
SLIGHT_WH: Final = 2.0

NOTHING: Final = SlotDay()
_MEASURED_WHOLE: Final = array("f", [SLOT_S] * SLOTS_PER_DAY).tobytes(), bytes(4 * SLOTS_PER_DAY)

# Each slot's mean power over its known time, or None where nothing is known.
SlotWatts = list[float | None]


def copy_of(slots: SlotDay) -> SlotDay:
    return SlotDay(*(column[:] for column in astuple(slots)))


def negated(slots: SlotDay) -> SlotDay:
    measured_wh, bridged_wh = (
        array("f", map(neg, c)) for c in (slots.measured_wh, slots.bridged_wh)
    )
    return SlotDay(measured_wh, slots.covered_s, bridged_wh, slots.bridged_s, slots.step_s)


def known_s(slots: SlotDay) -> list[float]:
    return list(map(add, slots.covered_s, slots.bridged_s))


def energy_wh(slots: SlotDay) -> list[float]:
    return list(map(add, slots.measured_wh, slots.bridged_wh))


def mean_watts(slots: SlotDay) -> SlotWatts:
    amounts = zip(energy_wh(slots), known_s(slots), strict=True)
    return [wh * HOUR_S / seconds if seconds > 0.5 else None for wh, seconds in amounts]


def spread_slots(slots: SlotDay) -> set[int]:
    """Return the slots that hold a share of a long outage's total, and so show no shape."""
    steps_s = zip(slots.bridged_s, slots.step_s, strict=True)
    return {slot for slot, (seconds, step_s) in enumerate(steps_s) if seconds and step_s > HOUR_S}


def without(slots: SlotDay, gaps: Collection[int]) -> SlotDay:
    """Return the day with nothing known of these slots. Without any, it is not copied."""
    slots = copy_of(slots) if gaps else slots
    for column in astuple(slots):
        for slot in gaps:
            column[slot] = 0
    return slots


def only(slots: SlotDay, kept: Sequence[float]) -> SlotDay:
    """Return the slots with a gap wherever `kept` is false."""
    return chosen([NOTHING, slots], list(map(bool, kept)))


def scaled(slots: SlotDay, factor: float, span: range) -> SlotDay:
    slots = copy_of(slots)
    for slot in span:
        slots.measured_wh[slot] *= factor
        slots.bridged_wh[slot] *= factor
        slots.step_s[slot] = abs(slots.step_s[slot])  # the owner has settled any dispute
    return slots


def with_zero_time(slots: SlotDay, zero_s: Sequence[float]) -> SlotDay:
    """Count so many more seconds of each slot as measured at no power, or fewer if negative."""
    slots = copy_of(slots)
    for slot, seconds in enumerate(zero_s):
        if seconds:
            covered_s = min(slots.covered_s[slot] + seconds, SLOT_S - slots.bridged_s[slot])
            slots.covered_s[slot] = max(covered_s, 0)
    return slots


def chosen(accounts: Sequence[SlotDay], choices: Sequence[int]) -> SlotDay:
    """Return each slot from the account whose index `choices` gives for it."""
    if min(choices) == max(choices):
        return accounts[choices[0]]
    return SlotDay(
        *(
            array("f", [rivals[choice][slot] for slot, choice in enumerate(choices)])
            for rivals in zip(*map(astuple, accounts), strict=True)
        )
    )


def summed(sources: Sequence[SlotDay]) -> SlotDay:
    """Add the sources' mean powers over the time for which all of them are known."""
    total = sources[0]
    for other in sources[1:]:
        total = _plus(total, other)
    return total


def is_measured_whole(slots: SlotDay) -> bool:
    """Most days are, and comparing bytes tells it at once."""
    return (slots.covered_s.tobytes(), slots.bridged_wh.tobytes()) == _MEASURED_WHOLE


def _plus(one: SlotDay, other: SlotDay) -> SlotDay:
    measured_wh = array("f", list(map(add, one.measured_wh, other.measured_wh)))
    total = SlotDay(measured_wh, one.covered_s[:], step_s=one.step_s[:])
    if one.step_s.tobytes() != other.step_s.tobytes():
        for slot, (step_s, wh) in enumerate(zip(other.step_s, energy_wh(other), strict=True)):
            if step_s > total.step_s[slot] and not -SLIGHT_WH < wh < SLIGHT_WH:
                total.step_s[slot] = step_s
    if is_measured_whole(one) and is_measured_whole(other):
        return total
    for slot in range(SLOTS_PER_DAY):
        covered_s = min(one.covered_s[slot], other.covered_s[slot])
        if covered_s >= WHOLE_S and not (one.bridged_wh[slot] or other.bridged_wh[slot]):
            continue
        one_s, other_s = (s.covered_s[slot] + s.bridged_s[slot] for s in (one, other))
        both_s = min(one_s, other_s)
        if both_s <= 0:
            total.measured_wh[slot] = total.covered_s[slot] = total.step_s[slot] = 0
            continue
        wh_per_s = (one.measured_wh[slot] + one.bridged_wh[slot]) / one_s
        wh_per_s += (other.measured_wh[slot] + other.bridged_wh[slot]) / other_s
        total.measured_wh[slot], total.covered_s[slot] = wh_per_s * covered_s, covered_s
        total.bridged_wh[slot] = wh_per_s * (both_s - covered_s)
        total.bridged_s[slot] = both_s - covered_s
    return total
