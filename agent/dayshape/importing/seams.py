"""Join a file of counter readings to its neighbours, so that the step between them is not lost."""

from dataclasses import replace
from typing import Final, NamedTuple

import msgspec
import numpy as np

from dayshape.config.sources import Role
from dayshape.importing.series import Account, Series
from dayshape.importing.vocabulary import words
from dayshape.metering.counter import plausible_wh
from dayshape.records.readings import DAY_S
from dayshape.storage.history import History, HistoryWriter, decode

# Over a longer break, the rise of another meter with the same column names would look plausible.
LONGEST_SEAM_S: Final = 2 * DAY_S


class Reading(NamedTuple):
    time_s: float
    wh: float


class CounterRun(NamedTuple):
    """The first and last reading of one register in one file."""

    register: str
    first: Reading
    last: Reading


def stored_runs(history: History, role: Role) -> set[CounterRun]:
    return decode(history.state(f"counter runs/{role}") or b"[]", set[CounterRun])


def store_runs(writer: HistoryWriter, role: Role, runs: set[CounterRun]) -> None:
    if runs:
        every = sorted(runs | stored_runs(writer, role))
        writer.put_state(f"counter runs/{role}", msgspec.json.encode(every))


def joined(series: Series, runs: set[CounterRun], max_w: float, account: Account) -> Series:
    """Return an ordered counter with the readings that adjoin it, and add its own run to `runs`."""
    read = ~np.isnan(series.values)
    first, last = (
        Reading(float(series.time_s[row]), float(series.values[row]))
        for row in (read.argmax(), -1 - read[::-1].argmax())
    )
    own = CounterRun(words(series.name), first, last)
    others = [run for run in runs if run.register == own.register and run != own]
    runs.add(own)
    # An overlapping file leaves no step to fill.
    earlier = [run.last for run in others if run.first.time_s < first.time_s]
    later = [run.first for run in others if run.last.time_s > last.time_s]
    before, after = _nearest(first, earlier, -1, max_w), _nearest(last, later, 1, max_w)
    if not before and not after:
        return series
    account.note("Its total includes the rise between it and the file that it adjoins.")
    times_s, values = zip(*before, *after, strict=True)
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


def _nearest(end: Reading, readings: list[Reading], way: int, max_w: float) -> list[Reading]:
    """Return the one reading that continues the counter from `end` in this direction, or none."""
    if not readings:
        return []
    near = min(readings, key=lambda one: (way * one.time_s, abs(one.wh - end.wh)))
    gap_s, rise_wh = way * (near.time_s - end.time_s), way * (near.wh - end.wh)
    # A zero may stand in for the real total.
    woke = rise_wh > 0 and not (near.wh and end.wh)
    fits = 0 < gap_s <= LONGEST_SEAM_S and abs(rise_wh) <= plausible_wh(gap_s, max_w)
    return [near] if fits and not woke else []
