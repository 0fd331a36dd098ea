"""What a reader makes of a file: series of values in time, and a tally of the rows left out.

A series is put in order, with one value for each time, and then shows how long each row lasts.
A missing row is a gap, not a longer row before it.
"""

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo
from typing import Any, Final, NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from dayshape.arrays import Flags, Floats
from dayshape.config.sources import UNITS, Quantity
from dayshape.errors import UserError
from dayshape.importing.options import Kind, Stamps
from dayshape.importing.vocabulary import quantity_of
from dayshape.records.readings import DAY_S

Durations = NDArray[np.float32]
TOTALS_NOTE: Final = "Rows that only add up other rows were passed over."
# This many like gaps in a row are the meter's step, which may change within a file.
RUN_ROWS: Final = 8
JITTER: Final = 0.1
# A row that keeps to no step lasts until the next, for this long or three usual gaps.
IRREGULAR_HELD_S: Final = 900
# A few corrected rows are usual where downloads overlap. More are a second meter.
MAX_CONFLICT_SHARE: Final = 0.02
# So many rows show what a series is like.
SAMPLE_ROWS: Final = 2**18
_ARRAYS: Final = ("time_s", "values", "length_s", "power_w", "coverage")


@dataclass
class RawSeries:
    """One column or register. Values are in W, Wh, °C, %, m/s or W/m², and NaN in a gap."""

    name: str
    quantity: Quantity
    sign: int  # -1 for a flow that is subtracted, such as export
    time_s: Floats
    values: Floats
    length_s: Durations | None = None  # where the file gives both ends of each row
    power_w: Floats | None = None  # where the file gives power beside energy
    coverage: Floats | None = None  # the measured share of each row, as `export` writes it
    stamps: Stamps | None = None
    kind: Kind | None = None
    held: bool = False  # a row is written only when the value changes
    likely_stamps: Stamps | None = None  # where nothing states them
    offsets_s: tuple[int, int] | None = None  # from UTC, of its first and last time as written
    zone_assumed: bool = False  # --timezone would move it

    def take(self, rows: Flags | NDArray[np.intp] | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self  # ten years of minutes are too many to copy for nothing
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return replace(self, **{name: a[rows] for name, a in arrays.items() if a is not None})

    def times(self, factor: float) -> Self:
        power_w = None if self.power_w is None else self.power_w * factor
        return replace(self, values=self.values * factor, power_w=power_w)

    def followed_by(self, others: list[Self]) -> Self:
        parts = {name: [getattr(one, name) for one in (self, *others)] for name in _ARRAYS}
        joined: dict[str, Any] = {
            name: None if any(a is None for a in arrays) else np.concatenate(arrays)
            for name, arrays in parts.items()
        }
        return replace(self, **joined)


@dataclass
class Rejection:
    reason: str
    count: int
    example: str  # its line or time, and what stood there


@dataclass
class RowTally:
    """What became of a file's rows."""

    format: str = "table"
    rows: int = 0
    duplicates: int = 0
    rejections: list[Rejection] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def reject(self, reason: str, count: int, example: str) -> None:
        for rejection in self.rejections:
            if rejection.reason == reason:
                rejection.count += count
                return
        self.rejections.append(Rejection(reason, count, example))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def add(self, other: Self) -> None:
        self.format, self.rows = other.format, self.rows + other.rows
        for rejection in other.rejections:
            self.reject(rejection.reason, rejection.count, rejection.example)
        for note in other.notes:
            self.note(note)


def gaps_s(time_s: Floats) -> Durations:
    return np.subtract(time_s[1:], time_s[:-1], out=np.empty(max(len(time_s) - 1, 0), np.float32))


def typical(values: Floats | Durations) -> float:
    """Return the median of a sample spread over the values, or 0 if there are none."""
    sample = values[:: len(values) // 10_001 + 1]
    ordered = np.sort(sample[np.isfinite(sample)])
    return float(ordered[(len(ordered) - 1) // 2]) if len(ordered) else 0.0


def shape_misfit(one: Floats, other: Floats, least_rows: int) -> float:
    """Return the share by which two columns differ, whatever their units. 1 if unknown."""
    both = ~np.isnan(one + other)
    totals = one[both].sum(), other[both].sum()
    if both.sum() < least_rows or not all(totals):
        return 1.0
    return float(np.abs(one[both] / totals[0] - other[both] / totals[1]).sum())


def to_base(values: Floats, unit: str, scale: float = 1) -> Floats:
    """Turn values into W, Wh, °C, % or m/s, in place."""
    factor, offset = UNITS[quantity_of(unit)][unit]
    values *= factor * scale
    values += offset
    return values


def check_step(step_s: float) -> None:
    if step_s > 1.5 * DAY_S:
        raise UserError(
            f"its rows are {step_s / DAY_S:.0f} days apart, which shows nothing of single days. "
            "Download daily or finer data, or check --date-order."
        )


def spans(series: RawSeries) -> tuple[Floats, Durations]:
    """Return the start and length of each row of an ordered series. No two rows overlap."""
    time_s, length_s = series.time_s, series.length_s
    gap_s = gaps_s(time_s)
    if length_s is not None and typical(length_s) > 0:
        # An end may be written as the last minute or second that is included: 0:00 to 0:14.
        slack_s = typical(gap_s) - typical(length_s)
        length_s = np.where(length_s > 0, length_s, np.float32(typical(length_s)))
        length_s += slack_s if 0 < slack_s <= 60 else 0
        np.minimum(length_s[:-1], gap_s, out=length_s[:-1])
        return time_s, length_s
    if not len(gap_s):
        raise UserError("one row does not show how long a row lasts. Import a longer file.")
    if series.stamps == "end":
        length_s = _until_next(gap_s[::-1], held=False)[::-1]
        return time_s - length_s, length_s
    return time_s, _until_next(gap_s, held=series.held)


def _until_next(gap_s: Durations, *, held: bool) -> Durations:
    if held:
        return np.minimum(np.append(gap_s, np.float32(min(typical(gap_s), 60))), np.float32(DAY_S))
    step_s, on_grid = _local_steps(gap_s)
    reach_s = 1.5 * step_s[:-1] if on_grid else max(3 * step_s[0], IRREGULAR_HELD_S)
    np.copyto(step_s[:-1], gap_s, where=gap_s <= reach_s)
    return step_s


def _local_steps(gap_s: Durations) -> tuple[Durations, bool]:
    """Return the step in force at each row, the last too, and whether rows keep to steps at all."""
    unlike = (gap_s[1:] > (1 + JITTER) * gap_s[:-1]) | (gap_s[:-1] > (1 + JITTER) * gap_s[1:])
    firsts = np.append(0, np.flatnonzero(unlike) + 1)
    counts = np.diff(firsts, append=len(gap_s))
    runs = counts >= RUN_ROWS
    if counts[runs].sum() >= len(gap_s) / 2:
        firsts = firsts[runs]
        # The first gap of a run may be a day that a clock change made shorter.
        steps_s = np.sort(gap_s[firsts[:, None] + np.arange(RUN_ROWS)])[:, RUN_ROWS // 2]
        return np.repeat(steps_s, np.diff(np.append(0, firsts[1:]), append=len(gap_s) + 1)), True
    shortest_s = np.sort(gap_s)[len(gap_s) // 20]
    multiples = gap_s / shortest_s
    if shortest_s >= 30 and np.mean(np.abs(multiples - multiples.round()) < JITTER) > 0.9:
        return np.full(len(gap_s) + 1, shortest_s, np.float32), True
    return np.full(len(gap_s) + 1, typical(gap_s), np.float32), False


class ClockChange(NamedTuple):
    time_s: int
    before_s: int  # offsets from UTC
    after_s: int


def offset_s(time_s: float, zone: tzinfo) -> int:
    offset = datetime.fromtimestamp(time_s, zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def clock_changes(first_s: float, last_s: float, zone: tzinfo) -> list[ClockChange]:
    """Return the changes from two days before the first time to two days after the last."""
    changes = []
    for start_s in range(int(first_s) - 2 * DAY_S, int(last_s) + 2 * DAY_S, 7 * DAY_S):
        week = range(start_s, start_s + 7 * DAY_S + 1)
        before_s, after_s = offset_s(week[0], zone), offset_s(week[-1], zone)
        if before_s != after_s:
            at = bisect_left(week, True, key=lambda time_s: offset_s(time_s, zone) == after_s)
            changes.append(ClockChange(week[at], before_s, after_s))
    return changes


def clock(time_s: float, zone: ZoneInfo) -> str:
    return datetime.fromtimestamp(time_s, zone).strftime("%Y-%m-%d %H:%M")


def in_order(series: RawSeries, zone: ZoneInfo, account: RowTally) -> RawSeries:
    """Return the series oldest first. Of rows with one time, the last that has a value stands."""
    if series.quantity == "energy" and len(totals := _total_rows(series)):
        account.note(TOTALS_NOTE)
        series = series.take(np.delete(np.arange(len(series.values)), totals))
    time_s = series.time_s
    if (time_s[1:] > time_s[:-1]).all():
        return series
    if (time_s[1:] < time_s[:-1]).all():
        return series.take(slice(None, None, -1))
    series = series.take(np.lexsort((~np.isnan(series.values), time_s)))
    repeated = series.time_s[1:] == series.time_s[:-1]
    earlier, later = series.values[:-1], series.values[1:]
    conflicts = np.flatnonzero(repeated & (earlier != later) & ~np.isnan(earlier))
    last = np.append(~repeated, True)
    if len(conflicts):
        if (net := _net_of_blocks(series, int(last.sum()), account)) is not None:
            series = series.take(last)
            series.values = net
            return series
        first = clock(series.time_s[conflicts[0]], zone)
        if len(conflicts) > min(max(2, MAX_CONFLICT_SHARE * len(time_s)), len(time_s) / 4):
            raise UserError(
                f"{series.name!r} has different values for the same time in {len(conflicts):,} "
                f"rows, first at {first}. If it holds several meters, keep one with --where "
                "COLUMN=VALUE. If the time of day stands apart, give --time-column twice."
            )
        account.reject("replaced by a later row with the same time", len(conflicts), first)
    account.duplicates += int(repeated.sum()) - len(conflicts)
    return series.take(last)


def _total_rows(series: RawSeries) -> NDArray[np.intp]:
    """Return the rows that are the sum of their period, of their day, or of the whole file."""
    time_s, wh, length_s = series.time_s, series.values, series.length_s
    if len(wh) < 4:
        return np.zeros(0, np.intp)
    for row, rest in ((0, wh[1:]), (len(wh) - 1, wh[:-1])):
        stands_out = abs(wh[row]) > 3 * max(np.fmax.reduce(rest), -np.fmin.reduce(rest))
        if stands_out and abs(np.nansum(rest) - wh[row]) < 0.005 * abs(wh[row]):
            return np.array([row])
    in_step = (time_s[1:] > time_s[:-1]).all() or (time_s[1:] < time_s[:-1]).all()
    if length_s is not None and typical(length_s) > 0:
        rows = np.flatnonzero(length_s > 3 * typical(length_s))
        reach_s = length_s[rows]
    elif in_step:
        return np.zeros(0, np.intp)
    else:
        # A day's total stands at its midnight, beside the smaller first reading of the day.
        order = np.lexsort((np.nan_to_num(np.abs(wh)), time_s))
        rows = order[1:][(np.diff(time_s[order]) == 0) & (np.abs(np.diff(wh[order])) > 0)]
        reach_s = np.full(len(rows), DAY_S, np.float32)
    if not len(rows):
        return rows
    parts = np.delete(np.arange(len(wh)), rows)
    parts = parts[np.argsort(time_s[parts])]
    before_wh = np.append(0, np.nancumsum(wh[parts]))
    first, stop = np.searchsorted(time_s[parts], [time_s[rows], time_s[rows] + reach_s])
    # The slack is for a day that a clock change made longer or shorter.
    adds_up = np.abs(before_wh[stop] - before_wh[first] - wh[rows]) <= 0.1 * np.abs(wh[rows])
    stated = length_s is not None and adds_up.mean() > 0.5
    return np.asarray(rows[(stop - first > 2) & (adds_up | stated)])


def _net_of_blocks(series: RawSeries, times: int, account: RowTally) -> Floats | None:
    """Return the net flow of unlabelled blocks of import and export, and perhaps of their net."""
    blocks = len(series.values) // times
    if series.quantity != "energy" or blocks not in (2, 3) or blocks * times != len(series.values):
        return None
    if np.ptp(series.time_s.reshape(times, blocks), axis=1).any():
        return None
    values = series.values.reshape(times, blocks).T
    for export in (block for block in range(blocks) if (values[block] <= 0).all()):
        others = np.delete(values, export, axis=0)
        if blocks == 2 and (others[0] >= 0).all():
            account.note("Its two blocks, one of import and one of export, were added.")
            return np.asarray(others[0] + values[export])
        for imports, net in (others, others[::-1]) if blocks == 3 else ():
            # Each block is rounded apart from the others.
            if np.abs(imports + values[export] - net).sum() <= 0.02 * np.abs(net).sum():
                account.note("Its three blocks are import, export and their net; the net was read.")
                return np.array(net)
    return None
