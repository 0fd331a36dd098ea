"""Tell when a silent inverter, battery or excluded load is idle, and when it is missing.

Many such devices stop reporting when they have nothing to report. The evidence is what they
were doing when last heard, and what the main meter saw meanwhile.
"""

from collections.abc import Sequence
from typing import Final

from dayshape.config.sources import Role
from dayshape.metering.slot_sums import WHOLE_S, copy_of
from dayshape.records.readings import HOUR_S, SLOT_S, SLOTS_PER_DAY, SLOTS_PER_HOUR, SlotDay

_LOW_W: Final = 100.0
_DUSK_SHARE_OF_PEAK: Final = 0.15
_EXPORT_W: Final = 50.0
# How far daylight is taken to reach from a slot that shows the sun to be up.
_DAYLIGHT_SLOTS: Final = 3 * SLOTS_PER_HOUR


def _mean_watts(slots: SlotDay) -> list[float | None]:
    """Return each slot's mean power over its known time, or None where nothing is known."""
    return [
        (wh + bridged_wh) * HOUR_S / (seconds + bridged_s) if seconds + bridged_s > 0.5 else None
        for wh, seconds, bridged_wh, bridged_s in zip(
            slots.measured_wh, slots.covered_s, slots.bridged_wh, slots.bridged_s, strict=True
        )
    ]


def with_idle_time(role: Role, slots: SlotDay, main: SlotDay) -> SlotDay:
    """Return the slots with the time that the source spent idle counted as measured."""
    if min(slots.covered_s) >= WHOLE_S:
        return slots
    watts, main_w = _mean_watts(slots), _mean_watts(main)
    missing = [c + b < WHOLE_S for c, b in zip(slots.covered_s, slots.bridged_s, strict=True)]
    if role == "solar":
        active = _in_daylight(watts, missing, main_w)
    else:
        active = _still_running(watts, missing, main_w if role == "exclude" else None)
    filled = copy_of(slots)
    for slot in range(SLOTS_PER_DAY):
        if missing[slot] and not active[slot]:
            filled.covered_s[slot] = SLOT_S - filled.bridged_s[slot]
        if filled.bridged_s[slot] and abs(watts[slot] or 0) < _LOW_W / 4:
            filled.measured_wh[slot] += filled.bridged_wh[slot]
            filled.covered_s[slot] += filled.bridged_s[slot]
            filled.bridged_wh[slot] = filled.bridged_s[slot] = 0
    return filled


def _in_daylight(
    watts: list[float | None], missing: list[bool], main_w: Sequence[float | None]
) -> list[bool]:
    """Mark the silent slots near strong production, or near export that nothing explains."""
    dusk_w = max(_LOW_W, _DUSK_SHARE_OF_PEAK * max(w or 0 for w in watts))
    active = [False] * SLOTS_PER_DAY
    for slot, own_w in enumerate(watts):
        exporting = own_w is None and (main_w[slot] or 0) < -_EXPORT_W
        if not exporting and (own_w or 0) <= dusk_w:
            continue
        active[slot] = True
        for direction in (-1, 1):
            if not 0 <= slot + direction < SLOTS_PER_DAY or not missing[slot + direction]:
                continue
            for near in range(slot + direction, slot + direction * _DAYLIGHT_SLOTS, direction):
                if not 0 <= near < SLOTS_PER_DAY or not missing[near] or watts[near] is not None:
                    break
                active[near] = True
    return active


def _still_running(
    watts: list[float | None], missing: list[bool], main_w: Sequence[float | None] | None
) -> list[bool]:
    """Mark silences that began under load, until the main meter is too low to contain it."""
    active, last_w = [], 0.0
    for slot, own_w in enumerate(watts):
        if own_w is not None:
            # A load that starts within a slot was idle for the rest of it.
            active.append(missing[slot] and min(abs(last_w), abs(own_w)) > _LOW_W)
            last_w = own_w
            continue
        if main_w and (total_w := main_w[slot]) is not None and total_w < 0.8 * last_w:
            last_w = 0.0
        active.append(abs(last_w) > _LOW_W)
    return active
