"""Tell when a silent inverter, battery or excluded load is idle, and when it is missing.

Many such devices stop reporting when they have nothing to report. The evidence is what they
were doing when last heard, and what the main meter saw meanwhile.
"""

from collections.abc import Callable
from typing import Final

from dayshape.metering.slots import (
    WHOLE_S,
    SlotWatts,
    copy_of,
    is_measured_whole,
    known_s,
    mean_watts,
    without,
)
from dayshape.records.readings import HOUR_S, SLOTS_PER_DAY, SLOTS_PER_HOUR, SlotDay

MAY_FALL_SILENT: Final = ("solar", "battery", "exclude")

_LOW_W: Final = 100.0
_AWAKE_W: Final = 5.0
_DUSK_SHARE_OF_PEAK: Final = 0.15
_EXPORT_W: Final = 50.0
# How far daylight is taken to reach from a slot that shows the sun to be up.
_DAYLIGHT_SLOTS: Final = 3 * SLOTS_PER_HOUR
# A span this long holds some daylight wherever the home is, and an inverter wakes even under cloud.
_SURELY_DAYLIGHT_SLOTS: Final = 22 * SLOTS_PER_HOUR
# The share of a source's power by which the main meter must move to show that it has stopped.
_STEP_SHARE: Final = 0.7
# A main meter that shows less than this share of a load's power shows that it is off.
_IDLE_SHARE: Final = 0.3


def with_idle_time(
    role: str,
    slots: SlotDay,
    main: SlotDay,
    usual_days: Callable[[], list[SlotDay]] = list,
    unheard: Callable[[], list[bool]] = list,
) -> SlotDay:
    """Return the slots with the time that the source spent idle counted as measured.

    `usual_days` gives a live meter's last few days. `unheard` marks the slots in which it may
    have spoken in vain, so that it is idle only if it cannot have been running.
    """
    if is_measured_whole(slots) or min(slots.covered_s) >= WHOLE_S:
        return slots
    watts, main_w = mean_watts(slots), mean_watts(main)
    missing = [seconds < WHOLE_S for seconds in known_s(slots)]
    unsure = set[int]()
    if role != "solar":
        active = _still_running(watts, missing, main_w, role)
    else:
        active = _in_daylight(watts, main_w)
        if watts.count(None) == SLOTS_PER_DAY:
            lit = _daylight(_most_watts(usual_days()))
            if any(active):
                active = [is_active or slot in lit for slot, is_active in enumerate(active)]
            elif lit or SLOTS_PER_DAY - main_w.count(None) >= _SURELY_DAYLIGHT_SLOTS:
                # Panels that are silent all day while nothing is exported are under snow or off,
                # or else give little. Their day is taken as no energy, but not as measured.
                unsure = lit or set(range(SLOTS_PER_DAY))
    filled = copy_of(slots)
    for slot, main_s in enumerate(known_s(main)):
        if slot in unsure:
            filled.bridged_s[slot] = main_s
            continue
        if missing[slot] and not active[slot]:
            filled.covered_s[slot] = max(main_s - filled.bridged_s[slot], filled.covered_s[slot])
        if filled.bridged_s[slot] and abs(watts[slot] or 0) < _LOW_W / 4:
            filled.measured_wh[slot] += filled.bridged_wh[slot]
            filled.covered_s[slot] += filled.bridged_s[slot]
            filled.bridged_wh[slot] = filled.bridged_s[slot] = 0
    if gaps := {slot for slot, is_so in enumerate(unheard()) if is_so and watts[slot] is None}:
        gaps -= _surely_idle(role, _most_watts([slots, *usual_days()]), main)
    return without(filled, gaps)


def _most_watts(days: list[SlotDay]) -> SlotWatts:
    """Return the highest power that each slot of the day has had on any of these."""
    by_slot = zip(*map(mean_watts, days), strict=True)
    return [max((w for w in slot if w is not None), default=None) for slot in by_slot]


def _daylight(most_w: SlotWatts) -> set[int]:
    lit = {slot for slot, watts in enumerate(most_w) if (watts or 0) > _AWAKE_W}
    return lit if len(lit) >= _DAYLIGHT_SLOTS else set()


def _surely_idle(role: str, most_w: SlotWatts, main: SlotDay) -> set[int]:
    """Return the slots in which a source cannot have been running."""
    peak_w = max(watts or 0 for watts in most_w)
    if role == "solar" and (lit := _daylight(most_w)):
        # Its nights are known only if it was heard at both ends of its day, when it gives least.
        dusk_w = max(_LOW_W, 2 * _DUSK_SHARE_OF_PEAK * peak_w)
        edges = zip(most_w, [*most_w[1:], most_w[0]], strict=True)
        if all((a or b or 0) <= dusk_w for a, b in edges if (a is None) != (b is None)):
            return set(range(SLOTS_PER_DAY)) - lit
    if role != "exclude" or peak_w < _LOW_W:
        return set()
    return {
        slot
        for slot, watts in enumerate(mean_watts(main))
        if watts is not None and 0 <= watts < _IDLE_SHARE * peak_w and main.step_s[slot] <= HOUR_S
    }


def _is_off_beside(slot: int, direction: int, watts: SlotWatts, main_w: SlotWatts) -> bool:
    """Say whether the main meter takes over a source's power in the silence beside a slot."""
    own_w, off = watts[slot], slot + direction
    if not own_w or not 0 <= off < SLOTS_PER_DAY or watts[off] is not None:
        return False
    off_w = main_w[off]
    # The source may have run for only part of its outermost slot.
    on_w = [main_w[on] for on in (slot, slot - direction) if 0 <= on < SLOTS_PER_DAY]
    return off_w is not None and any(
        (off_w - w) / own_w > _STEP_SHARE for w in on_w if w is not None
    )


def _in_daylight(watts: SlotWatts, main_w: SlotWatts) -> list[bool]:
    """Mark the silent slots near strong production, or near export that nothing explains."""
    dusk_w = max(_LOW_W, _DUSK_SHARE_OF_PEAK * max(w or 0 for w in watts))
    exports = [w is not None and w < -_EXPORT_W for w in main_w]
    active = [False] * SLOTS_PER_DAY
    for slot, own_w in enumerate(watts):
        if own_w is None:
            # One slot of export may be no more than meters out of step.
            if not (exports[slot] and sum(exports[max(slot - 1, 0) : slot + 2]) > 1):
                continue
        elif own_w <= dusk_w:
            continue
        open_sides = [way for way in (-1, 1) if not _is_off_beside(slot, way, watts, main_w)]
        active[slot] |= len(open_sides) == 2
        for way in open_sides:
            for near in range(slot + way, slot + way * _DAYLIGHT_SLOTS, way):
                if not 0 <= near < SLOTS_PER_DAY or watts[near] is not None:
                    break
                active[near] = True
    return active


def _still_running(
    watts: SlotWatts, missing: list[bool], main_w: SlotWatts, role: str
) -> list[bool]:
    """Mark silences that began under load, until the main meter shows that the load has ended."""

    def has_ended(slot: int, running_w: float) -> bool:
        if role == "battery":
            return _is_off_beside(slot - 1, 1, watts, main_w)
        if slot == SLOTS_PER_DAY or watts[slot] is not None:
            return False
        return (total_w := main_w[slot]) is not None and total_w < 0.8 * running_w

    active, last_w = [], 0.0
    for slot, own_w in enumerate(watts):
        now_w = last_w if own_w is None else own_w
        # A load that starts or ends within a slot was idle for the rest of it.
        is_running = min(abs(last_w), abs(now_w)) > _LOW_W
        last_w = 0.0 if has_ended(slot + 1, now_w) else now_w
        active.append(missing[slot] and is_running and (own_w is None or last_w != 0))
    return active
