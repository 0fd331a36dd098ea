"""Rows of power or energy as 5-minute slots, many at once, and the sums of a meter's registers."""

from array import array
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from dayshape.arrays import Floats
from dayshape.house.layers import layered
from dayshape.importing.series import (
    SAMPLE_ROWS,
    Durations,
    RawSeries,
    RowTally,
    check_step,
    clock,
    gaps_s,
    spans,
    typical,
)
from dayshape.metering.slots import summed
from dayshape.metering.stamps import (
    ALWAYS_HELD_S,
    IDLE_HELD_S,
    IDLE_W,
    REMEMBERED,
    SLOWEST_S,
    UNCHANGED_HELD_S,
    Pace,
    grid_s,
)
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S, SLOTS_PER_DAY, SlotDay

# One UTC day: `SlotDay`'s five columns, shape (5, 288).
DayColumns = NDArray[np.float32]
ColumnsByDay = dict[int, DayColumns]
MEASURED_WH, COVERED_S, BRIDGED_WH, BRIDGED_S, STEP_S = range(5)
BLOCK_DAYS: Final = 64
_PLACEHOLDERS: Final = (-999.9, -9999, -9999.9, -32768)
# A register that moved less than this in a slot neither coarsens it nor hides its shape.
_IDLE_WH: Final = 0.5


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


def negate(days: ColumnsByDay) -> None:
    for columns in days.values():
        columns[[MEASURED_WH, BRIDGED_WH]] = 0 - columns[[MEASURED_WH, BRIDGED_WH]]


def interval_days(
    series: RawSeries, max_w: float, zone: ZoneInfo, account: RowTally
) -> ColumnsByDay:
    """Return the slots of an ordered series of power, or of each row's own energy."""
    is_sampled = _is_sampled(series)
    start_s, length_s = (series.time_s, _held_s(series)) if is_sampled else spans(series)
    check_step(typical(length_s))
    wh = series.values
    _reject_placeholders(wh, start_s, zone, account)
    if series.quantity == "power":
        wh *= length_s
        wh /= HOUR_S
    most_wh = length_s * np.float32(max_w / HOUR_S)
    if len(bad := np.flatnonzero((wh > most_wh) | (wh < -most_wh))):
        kw = wh[bad[0]] * HOUR_S / 1000 / length_s[bad[0]]
        first = f"{clock(start_s[bad[0]], zone)}, {kw:,.4g} kW; check --unit and --kind"
        account.reject(f"over {max_w / 1000:g} kW", len(bad), first)
        wh[bad] = np.nan
    del most_wh
    measured = (np.ones(len(wh)), wh) if is_sampled else _measured(series, length_s)
    return dict(spread_all(Intervals(start_s, length_s, wh, measured)))


def _is_sampled(series: RawSeries) -> bool:
    """Say whether rows are momentary power. On an exact grid they are means, as they are live."""
    if series.quantity != "power" or series.length_s is not None or series.stamps == "end":
        return False
    gap_s = gaps_s(series.time_s[:SAMPLE_ROWS])
    if series.held or not len(gap_s):
        return bool(len(gap_s))
    step_s = typical(gap_s)
    is_on_grid = grid_s([step_s]) and np.mean(gap_s % min(step_s, 60) == 0) > 0.5
    return step_s <= SLOWEST_S and not is_on_grid and series.coverage is None


def _held_s(series: RawSeries) -> Durations:
    """Return how long each reading of power holds. A test keeps this equal to the ledger."""
    gap_s = np.append(gaps_s(series.time_s), np.float32(np.inf))
    if series.held:
        gap_s[-1] = min(typical(gap_s[:-1]), 60)
        most_s = np.where(np.abs(series.values) <= IDLE_W, IDLE_HELD_S, UNCHANGED_HELD_S)
        return np.minimum(gap_s, most_s.astype(np.float32))
    # The pace is at least the least of any four gaps, so only a few rows need a closer look.
    paced_s = np.append(np.zeros(4, np.float32), np.where(gap_s <= SLOWEST_S, gap_s, 0))
    least_s = reduce(np.minimum, (paced_s[n : n + len(gap_s)] for n in range(4)))
    held_s = gap_s.copy()
    for row in np.flatnonzero(gap_s > np.maximum(2.5 * least_s, ALWAYS_HELD_S)).tolist():
        pace = Pace()
        for earlier_s in gap_s[max(row - 2 * REMEMBERED, 0) : row].tolist():
            pace.note(earlier_s)
        if gap_s[row] > pace.patience_s(ALWAYS_HELD_S, SLOWEST_S):
            held_s[row] = pace.usual_s() or 1
    return held_s


def _reject_placeholders(
    values: Floats, start_s: Floats, zone: ZoneInfo, account: RowTally
) -> None:
    """Loggers write -9999 for no reading. It is export only where other values come near it."""
    lowest = np.fmin.reduce(values)
    if lowest in _PLACEHOLDERS:
        marked = np.flatnonzero(values < lowest / 2)
        if (values[marked] == lowest).all():
            first = clock(start_s[marked[0]], zone)
            account.reject(f"{lowest:g}, which stands for no reading", len(marked), first)
            values[marked] = np.nan


def _measured(series: RawSeries, length_s: Durations) -> tuple[Floats, Floats] | None:
    """Undo `export`: energy that the mean power does not explain was spread over an outage."""
    if series.coverage is None or series.power_w is None:
        return None
    hours = length_s.astype(np.float64) / HOUR_S
    share = np.round(np.clip(np.nan_to_num(series.coverage), 0, 1) * length_s) / length_s
    watts = np.nan_to_num(series.power_w, posinf=0, neginf=0).clip(-1e6, 1e6)
    wh = watts * share * hours
    rounding_wh = hours * (1e-4 * np.abs(watts) + 0.01) + 1e-3
    whole = (share == 1) | ((np.abs(series.values - wh) <= rounding_wh) & (share > 0))
    return share, np.where(whole, series.values, wh)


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


def add_registers(
    registers: Sequence[tuple[int, ColumnsByDay]], *, all_needed: bool = False
) -> ColumnsByDay:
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


def _add_phases(phases: list[ColumnsByDay]) -> ColumnsByDay:
    """Phases add up as live meters do."""
    shared = sorted(set(phases[0]).intersection(*phases[1:]))
    totals = {day: to_columns(summed([to_slot_day(one[day]) for one in phases])) for day in shared}
    return {day: columns for day, columns in totals.items() if known_s(columns).any()}


def run_together(registers: list[ColumnsByDay]) -> bool:
    """Tell phases or circuits, which draw at the same time, from tariffs, which take turns."""
    both = either = 0
    for day in set(registers[0]).intersection(*registers[1:]):
        stack = np.array([days[day] for days in registers])
        running = (np.abs(energy_wh(stack)) > _IDLE_WH).sum(axis=0)[known_s(stack).all(axis=0)]
        both, either = both + int((running > 1).sum()), either + int((running > 0).sum())
    return both > either / 2


def overlaid(earlier: ColumnsByDay, later: ColumnsByDay, *, replaces: bool = False) -> ColumnsByDay:
    """Return one file laid over another, as the history would."""
    if not earlier:
        return later
    lower, upper = ({day: to_slot_day(one[day]) for day in one} for one in (earlier, later))
    merged = layered(lower.get, upper.get, replaces=replaces)
    return {day: to_columns(slots) for day in lower | upper if (slots := merged(day))}


def disagree(days: ColumnsByDay, more: ColumnsByDay) -> bool:
    """Say whether two accounts are of different meters: alike in step, but mostly not in energy."""
    differing = 0
    for day in days.keys() & more.keys():
        old, new = days[day], more[day]
        rivals = (known_s(old) > 0) & (known_s(old) == known_s(new)) & (old[STEP_S] == new[STEP_S])
        differing += int((rivals & ~np.isclose(energy_wh(old), energy_wh(new), 0.05, 0.1)).sum())
    slots = (sum(np.count_nonzero(known_s(day)) for day in one.values()) for one in (days, more))
    return differing > 0 and differing > min(slots) / 2
