"""Add up a meter's registers, and lay one account of a day over another."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from dayshape.importing.slots import (
    BRIDGED_WH,
    COVERED_S,
    STEP_S,
    Days,
    energy_wh,
    known_s,
    to_columns,
    to_slot_day,
)
from dayshape.metering.layers import layered
from dayshape.metering.slot_sums import summed
from dayshape.records.readings import SLOT_S

# A register that moved less than this in a slot neither coarsens it nor hides its shape.
_IDLE_WH: Final = 0.5


def add_registers(registers: Sequence[tuple[int, Days]], *, all_needed: bool = False) -> Days:
    """Return the signed sum of tariffs and of export, or of phases, which are all needed.

    A tariff may have no rows while another runs. Export alone shows a slot only if it flowed.
    """
    if len(registers) == 1 and registers[0][0] > 0:
        return registers[0][1]
    if all_needed and sum(sign > 0 for sign, _ in registers) > 1:
        phases = _add_phases([days for sign, days in registers if sign > 0])
        exports = [(sign, days) for sign, days in registers if sign < 0]
        return add_registers([(1, phases), *exports], all_needed=True)
    signs = np.array([sign for sign, _ in registers], np.float32)[:, None]
    telling = (signs > 0) | (signs < 0).all()
    total = {}
    for day in sorted({day for _, days in registers for day in days}):
        some = next(days[day] for _, days in registers if day in days)
        stack = np.array([days.pop(day, np.zeros_like(some)) for _, days in registers])
        wh = energy_wh(stack)
        seconds = np.where(telling | (wh != 0), known_s(stack), 0)
        known = seconds.max(axis=0)
        if all_needed:
            known[(np.where(telling, seconds, SLOT_S) == 0).any(axis=0)] = 0
        unshaped = np.abs(stack[:, BRIDGED_WH]) > _IDLE_WH
        covered = np.minimum(known, stack[:, COVERED_S].max(axis=0))
        covered = np.where(unshaped, stack[:, COVERED_S], covered).min(axis=0).clip(0, covered)
        all_wh = np.where(known > 0, (signs * wh).sum(axis=0), 0)
        measured_wh = all_wh * (covered / np.maximum(known, 1e-6))
        steps_s = stack[:, STEP_S]
        finest_s = np.where(steps_s > 0, steps_s, np.inf).min(axis=0)
        step_s = np.where(np.abs(wh) > _IDLE_WH, steps_s, finest_s).max(axis=0)
        step_s = np.where((known > 0) & np.isfinite(step_s), step_s, 0)
        if known.any():
            columns = [measured_wh, covered, all_wh - measured_wh, known - covered, step_s]
            total[day] = np.array(columns, np.float32) + np.float32(0)
    return total


def _add_phases(phases: list[Days]) -> Days:
    """Phases add up as live meters do."""
    shared = sorted(set(phases[0]).intersection(*phases[1:]))
    totals = {day: to_columns(summed([to_slot_day(one[day]) for one in phases])) for day in shared}
    return {day: columns for day, columns in totals.items() if known_s(columns).any()}


def run_together(registers: list[Days]) -> bool:
    """Tell phases or circuits, which draw at the same time, from tariffs, which take turns."""
    both = either = 0
    for day in set(registers[0]).intersection(*registers[1:]):
        stack = np.array([days[day] for days in registers])
        running = (np.abs(energy_wh(stack)) > _IDLE_WH).sum(axis=0)[known_s(stack).all(axis=0)]
        both, either = both + int((running > 1).sum()), either + int((running > 0).sum())
    return both > either / 2


def overlay_days(days: Days, more: Days) -> None:
    """Lay a later file over an earlier one, as the history would."""
    if not days:
        days.update(more)
        return
    lower, upper = ({day: to_slot_day(one[day]) for day in one} for one in (days, more))
    merged = layered(lower.get, upper.get)
    days.update({day: to_columns(slots) for day in lower | upper if (slots := merged(day))})


def disagree(days: Days, more: Days) -> bool:
    """Say whether two accounts are of different meters: alike in step, but mostly not in energy."""
    differing = 0
    for day in days.keys() & more.keys():
        old, new = days[day], more[day]
        rivals = (known_s(old) > 0) & (known_s(old) == known_s(new)) & (old[STEP_S] == new[STEP_S])
        differing += int((rivals & ~np.isclose(energy_wh(old), energy_wh(new), 0.05, 0.1)).sum())
    slots = (sum(np.count_nonzero(known_s(day)) for day in one.values()) for one in (days, more))
    return differing > 0 and differing > min(slots) / 2
