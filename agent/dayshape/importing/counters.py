"""Running counters as slots. The ledger judges every reading that is in any way unusual."""

from collections.abc import Iterable
from dataclasses import replace
from math import inf
from typing import Final, NamedTuple, Self

import numpy as np

from dayshape.arrays import Floats
from dayshape.errors import UserError
from dayshape.house.catalogue import CounterReading
from dayshape.importing.series import RawSeries, RowTally, gaps_s, typical
from dayshape.importing.slots import (
    STEP_S,
    ColumnsByDay,
    DayColumns,
    Intervals,
    spread_all,
    to_columns,
)
from dayshape.importing.vocabulary import words
from dayshape.metering.agreement import AGREEING_RATIO
from dayshape.metering.counter import EXPORT_W, plausible_wh
from dayshape.metering.ledger import Ledger
from dayshape.metering.register import LEAP_SHARE, Traits
from dayshape.metering.stamps import SLOWEST_S
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S

# The ledger sees this many readings on each side of anything unusual, to learn the pace.
MARGIN_ROWS: Final = 32
# The ledger spreads the ticks of a coarser counter over the time that they took to build up.
FINE_WH: Final = 10
OFF_TRACK: Final = "off the counter's track"
_SLICE_ROWS: Final = 2**16


def counter_days(series: RawSeries, max_w: float, account: RowTally) -> ColumnsByDay:
    """Return what an ordered series of counter readings recorded, as positive energy."""
    days: ColumnsByDay = {}
    read = series.take(~np.isnan(series.values))
    if len(read.values) < 2:
        return days
    # A file shows at once what a live counter must prove by falling.
    if is_net := _runs_backwards(read.values):
        account.note(f"{series.name!r} runs both ways, so its falls were read as export.")
    traits = Traits(max_power_w=max_w, on_change=series.held, is_net=is_net)
    stretches = _plain_stretches(read, max_w, is_net)
    # Power adds nothing to a counter that is fine, sound and in step with it throughout.
    is_plain = [first for first, _ in stretches] == [0]
    if read.power_w is not None and not (is_plain and _agrees(read, read.power_w)):
        read, stretches = series, []
    else:
        read.power_w = None
    ledger, row = Ledger().start(traits), 0
    for first, last in stretches:
        while row < last - MARGIN_ROWS and (row < first + MARGIN_ROWS or not ledger.is_settled):
            _feed(ledger, read.take(slice(row, stop := max(row, first) + MARGIN_ROWS)), max_w)
            row = stop
        if row < last - MARGIN_ROWS:
            _close(ledger, days, account)
            for start in range(row - 1, last, _SLICE_ROWS):
                plain = read.take(slice(start, min(start + _SLICE_ROWS, last) + 1))
                rises = Intervals(plain.time_s[:-1], gaps_s(plain.time_s), np.diff(plain.values))
                _add(days, spread_all(rises))
            ledger, row = Ledger().start(traits), last
    _feed(ledger, read.take(slice(row, None)), max_w)
    _close(ledger, days, account)
    if any((columns[STEP_S] < 0).any() for columns in days.values()):
        raise UserError(
            f"{series.name!r} and the power beside it differ by a steady factor, so one has a "
            "wrong unit. Name the right one with --column."
        )
    return days


def _runs_backwards(wh: Floats) -> bool:
    """A net meter falls reading after reading. A dip, a reset or a swap falls once."""
    falls = wh[1:] < wh[:-1]
    lasting = int((falls[2:] & falls[1:-1] & falls[:-2]).sum())
    return lasting > 0.01 * int((wh[1:] != wh[:-1]).sum())


def _agrees(series: RawSeries, power_w: Floats) -> bool:
    """Say whether a counter and its power tell of about the same energy on every day."""
    rise_wh, known = np.diff(series.values), ~np.isnan(power_w[:-1])
    powered_wh = power_w[:-1] * np.diff(series.time_s) / HOUR_S
    day = ((series.time_s[:-1] - series.time_s[0]) // DAY_S).astype(np.intp)[known]
    counted, powered = (np.bincount(day, np.maximum(wh[known], 0)) for wh in (rise_wh, powered_wh))
    least_wh = np.minimum(counted, powered)
    return not ((least_wh > 0) & (counted + powered > (1 + AGREEING_RATIO) * least_wh)).any()


def _plain_stretches(series: RawSeries, max_w: float, is_net: bool) -> list[tuple[int, int]]:
    """Return the first and last row of each long stretch that rises plausibly at a steady pace.

    There the ledger would book each rise as it stands, which arrays do twenty times as fast.
    """
    wh, gap_s = series.values, gaps_s(series.time_s)
    if not (np.round(wh[:: len(wh) // 1000 + 1], 2) % (10 * FINE_WH)).any():
        return []
    step_s, rise_wh = typical(gap_s), gaps_s(wh)
    steady = (gap_s >= 0.7 * step_s) & (gap_s <= min(1.5 * step_s, SLOWEST_S))
    plain = (steady | (gap_s <= SLOT_S)) & (rise_wh <= gap_s * (max_w / HOUR_S))
    if is_net:
        is_gentle = rise_wh >= gap_s * -(min(EXPORT_W, max_w) / HOUR_S)
        is_gentle &= (wh[1:] < 0) | (2 * wh[1:] >= wh[:-1])
        # The ledger judges a steep fall by the fastest that it has seen, so it must see them all.
        if not (is_gentle | (wh[1:] == 0)).all():
            return []
        plain &= wh[1:] != 0
    else:
        plain &= (rise_wh >= 0) & (wh[1:] >= 0)
    # A sharp rise after a standstill may be a frozen counter's leap.
    plain[1:] &= (rise_wh[:-1] != 0) | (rise_wh[1:] < gap_s[1:] * (LEAP_SHARE * max_w / HOUR_S))
    breaks = np.concatenate(([-1], np.flatnonzero(~plain), [len(plain)]))
    stretches = []
    for index in np.flatnonzero(np.diff(breaks) > 4 * MARGIN_ROWS):
        first, last = int(breaks[index]) + 1, int(breaks[index + 1])
        if last < len(plain):
            # How long a counter stood still bears on how far it may then leap.
            last = first + int(np.max(np.flatnonzero(rise_wh[first:last]), initial=-1)) + 1
        stretches.append((first, last - MARGIN_ROWS))
    return stretches


def _feed(ledger: Ledger, series: RawSeries, max_w: float) -> None:
    for start in range(0, len(series.values), _SLICE_ROWS):
        part = series.take(slice(start, start + _SLICE_ROWS))
        power_w = np.full(len(part.values), np.nan) if part.power_w is None else part.power_w
        for time_s, wh, watts in zip(
            part.time_s.tolist(), part.values.tolist(), power_w.tolist(), strict=True
        ):
            if -max_w <= watts <= max_w:  # nor NaN
                ledger.power(time_s, watts)
            if wh == wh:
                ledger.counter(time_s, wh)


def _close(ledger: Ledger, days: ColumnsByDay, account: RowTally) -> None:
    _add(days, ((day, to_columns(slots)) for day, slots in ledger.take().items()))
    faults = ledger.faults
    if faults.refused:
        account.reject(OFF_TRACK, faults.refused, faults.note.partition(";")[0])
    if problem := ledger.lasting_problem(inf) or faults.problem:
        account.note(f"In this file, {problem.partition(';')[0]}.")


def _add(days: ColumnsByDay, more: Iterable[tuple[int, DayColumns]]) -> None:
    for day, columns in more:
        if (earlier := days.get(day)) is not None:
            columns[:STEP_S] += earlier[:STEP_S]
            columns[STEP_S] = np.maximum(columns[STEP_S], earlier[STEP_S])
        days[day] = columns


# Over a longer break, the rise of another meter with the same column names would look plausible.
LONGEST_JOIN_S: Final = 2 * DAY_S


class CounterPoint(NamedTuple):
    time_s: float
    wh: float


class CounterRun(NamedTuple):
    """The first and last reading of one register in one file."""

    register: str
    first: CounterPoint
    last: CounterPoint

    @classmethod
    def of(cls, series: RawSeries) -> Self:
        rows = np.flatnonzero(~np.isnan(series.values))[[0, -1]]
        ends = map(CounterPoint, series.time_s[rows].tolist(), series.values[rows].tolist())
        return cls(words(series.name), *ends)


class CounterJoins:
    """The runs of a role's counters in this import, and in the sources imported earlier."""

    def __init__(self, earlier: Iterable[tuple[str, CounterReading, CounterReading]]) -> None:
        self._runs = {
            CounterRun(register, CounterPoint(*first), CounterPoint(*last))
            for register, first, last in earlier
        }
        self._closed: set[frozenset[CounterPoint]] = set()

    def join(self, series: RawSeries, max_w: float, account: RowTally) -> RawSeries:
        """Return an ordered counter with the readings of other files that adjoin it."""
        _, first, last = own = CounterRun.of(series)
        self._runs.add(own)
        runs = [run for run in self._runs if run.register == own.register]
        earlier = [run.last for run in runs if run.first.time_s < first.time_s]
        later = [run.first for run in runs if run.last.time_s > last.time_s]
        beside = self._close(first, earlier, -1, max_w) + self._close(last, later, 1, max_w)
        if not beside:
            return series
        account.note("Its total includes the rise between it and the file that it adjoins.")
        times_s, values = zip(*beside, strict=True)
        inside = series.take((series.time_s >= first.time_s) & (series.time_s <= last.time_s))
        rows = np.searchsorted(inside.time_s, times_s)
        return replace(
            series,
            time_s=np.insert(inside.time_s, rows, times_s),
            values=np.insert(inside.values, rows, values),
            power_w=None if inside.power_w is None else np.insert(inside.power_w, rows, np.nan),
            length_s=None,
            coverage=None,
        )

    def _close(
        self, end: CounterPoint, others: list[CounterPoint], way: int, max_w: float
    ) -> list[CounterPoint]:
        """Return the reading that continues the counter from `end` in this direction, if any."""
        if not others:
            return []
        near = min(others, key=lambda one: (way * one.time_s, abs(one.wh - end.wh)))
        # The gap is negative where another file overlaps this end.
        gap_s, rise_wh = way * (near.time_s - end.time_s), way * (near.wh - end.wh)
        fits = 0 < gap_s <= LONGEST_JOIN_S and abs(rise_wh) <= plausible_wh(gap_s, max_w)
        # A zero may stand in for the real total.
        woke = rise_wh > 0 and not (near.wh and end.wh)
        if not fits or woke or (join := frozenset((near, end))) in self._closed:
            return []
        self._closed.add(join)
        return [near]
