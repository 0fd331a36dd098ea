"""A series of power or energy as slots: running counter or amounts, and are they plausible?"""

from functools import reduce
from typing import Final
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.arrays import Floats
from dayshape.errors import UserError
from dayshape.importing.counters import counter_days
from dayshape.importing.options import Kind
from dayshape.importing.series import (
    Durations,
    RawSeries,
    RowTally,
    check_step,
    clock,
    gaps_s,
    spans,
    typical,
)
from dayshape.importing.slots import ColumnsByDay, Intervals, spread_all
from dayshape.importing.vocabulary import says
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
from dayshape.records.readings import DAY_S, HOUR_S

_SAMPLE_ROWS: Final = 2**18
_PLACEHOLDERS: Final = (-999.9, -9999, -9999.9, -32768)


def kind_of(registers: list[RawSeries], max_w: float) -> Kind:
    """Tell running counters from amounts. A file's registers are all one or all the other."""
    if registers[0].quantity == "power":
        return "interval"
    if registers[0].kind:
        return registers[0].kind
    if registers[0].held:
        return "counter"
    rises = falls = 0
    too_much = False
    for series in registers:
        wh = np.abs(series.values[np.isfinite(series.values) & (series.values != 0)][:_SAMPLE_ROWS])
        rises += int((wh[1:] > wh[:-1]).sum())
        falls += int((wh[1:] < wh[:-1]).sum())
        step_s = typical(gaps_s(series.time_s[:_SAMPLE_ROWS])) or DAY_S
        if typical(wh) * HOUR_S > max_w * step_s:
            too_much = True
            # A net meter falls often, but never by much of its reading.
            if typical(np.abs(np.diff(wh))) < 0.02 * typical(wh) and wh.min() < wh.max():
                return "counter"
    if too_much and (falls <= max(rises / 4, 3)):
        return "counter"
    if falls >= rises / 4 or (registers[0].length_s is not None and falls > rises / 100):
        return "interval"
    if any(says(series.name, "counter") for series in registers) or (not falls and rises >= 24):
        return "counter"
    if falls > rises / 100 and any(map(_saws_above_zero, registers)):
        return "interval"
    if rises < (100 if falls else 12) and (registers[0].stamps or says(registers[0].name, "use")):
        return "interval"
    raise UserError(
        f"{registers[0].name!r} mostly rises, so it may be a running total or the energy of each "
        "row. Give --kind counter or --kind interval."
    )


def _saws_above_zero(series: RawSeries) -> bool:
    """Say whether values climb and then drop, but not to nothing as a daily counter does."""
    wh = series.values[np.isfinite(series.values)][:_SAMPLE_ROWS]
    change_wh = np.diff(wh)
    rise_wh, falls = typical(change_wh[change_wh > 0]), change_wh < 0
    return min(-typical(change_wh[falls]), typical(wh[1:][falls])) > 3 * rise_wh


def series_days(
    series: RawSeries, kind: Kind, max_w: float, zone: ZoneInfo, account: RowTally
) -> ColumnsByDay:
    """Return the slots of an ordered series, in which the series' own flow is positive."""
    if series.sign < 0 and not (series.values > 0).any():
        series.values = -series.values  # export, already written as negative
    if kind == "counter":
        check_step(typical(gaps_s(series.time_s)))
        return counter_days(series, max_w, account)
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
    gap_s = gaps_s(series.time_s[:_SAMPLE_ROWS])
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
