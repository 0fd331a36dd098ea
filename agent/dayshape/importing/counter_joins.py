"""Join a file of counter readings to its neighbours, so that the step between them is not lost."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np

from dayshape.importing.series import Account, RawSeries
from dayshape.importing.vocabulary import words
from dayshape.metering.channels import Source
from dayshape.metering.counter import plausible_wh
from dayshape.records.readings import DAY_S

# Over a longer break, the rise of another meter with the same column names would look plausible.
LONGEST_JOIN_S: Final = 2 * DAY_S


class Reading(NamedTuple):
    time_s: float
    wh: float


class CounterRun(NamedTuple):
    """The first and last reading of one register in one file."""

    register: str
    first: Reading
    last: Reading


class CounterJoins:
    """The runs of a role's counters in this import, and in the sources imported earlier."""

    def __init__(self, earlier: Iterable[Source] = ()) -> None:
        self._runs = {
            CounterRun(register, Reading(*first), Reading(*last))
            for source in earlier
            for register, first, last in source.counter_runs
        }
        self._closed: set[frozenset[Reading]] = set()
        self._new: list[CounterRun] = []

    def take_new_runs(self) -> list[CounterRun]:
        runs, self._new = self._new, []
        return runs

    def join(self, series: RawSeries, max_w: float, account: Account) -> RawSeries:
        """Return an ordered counter with the readings of other files that adjoin it."""
        read = ~np.isnan(series.values)
        first, last = (
            Reading(float(series.time_s[row]), float(series.values[row]))
            for row in (read.argmax(), -1 - read[::-1].argmax())
        )
        own = CounterRun(words(series.name), first, last)
        self._runs.add(own)
        self._new.append(own)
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

    def _close(self, end: Reading, others: list[Reading], way: int, max_w: float) -> list[Reading]:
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
