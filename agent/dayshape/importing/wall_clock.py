"""Wall-clock times as UTC, through the hours that a clock change skips or repeats."""

from bisect import bisect_left
from datetime import datetime, tzinfo
from typing import NamedTuple

import numpy as np

from dayshape.arrays import Flags, Floats
from dayshape.errors import UserError
from dayshape.importing.series import Durations, RawSeries, RowTally
from dayshape.records.readings import DAY_S, HOUR_S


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


def in_utc(
    series: RawSeries, is_wall: Flags, zone: tzinfo, account: RowTally, *, is_told: bool
) -> RawSeries:
    """Convert the rows that are on the wall clock. `is_told` says that the user gave the zone."""
    if not is_wall.any():
        return series
    wall_s, series.zone_assumed = series.time_s, True
    series.offsets_s = offset_s(wall_s.min(), zone), offset_s(wall_s.max(), zone)
    if is_wall.all():
        if not series.stamps and _shows_ends(wall_s, series.values, zone):
            series.likely_stamps = "end"
        series.time_s = wall_to_utc(wall_s, zone, series.values)
    else:
        series.time_s = wall_s.copy()
        series.time_s[is_wall] = wall_to_utc(wall_s[is_wall], zone)
    if series.length_s is not None:
        series.length_s = _real_lengths(series.time_s, series.length_s, is_wall, zone)
    skipped = np.isnan(series.time_s)
    # Some utilities fill the hour that was skipped with zeros.
    if len(used_s := wall_s[skipped][np.abs(series.values[skipped]) > 0]):
        first = str(np.datetime64(int(used_s[0]), "s")).replace("T", " ")
        if not is_told:
            raise UserError(
                f"it has a reading at {first}, a time that the clocks of {zone} skipped. "
                f"Give the zone of its times, such as --timezone UTC, or --timezone {zone} "
                "to leave such rows out."
            )
        account.reject("a time that the clocks skipped", len(used_s), first)
    return series.take(~skipped)


def wall_to_utc(wall_s: Floats, zone: tzinfo, values: Floats | None = None) -> Floats:
    """Return one series' times, given in the file's order, with NaN for those that never were."""
    first_s = wall_s.min()
    changes = clock_changes(first_s, wall_s.max(), zone)
    offsets_s = np.array(
        [offset_s(first_s - 2 * DAY_S, zone), *(c.after_s for c in changes)], float
    )
    # Until the wall clock has passed both its readings of a change, the earlier offset holds.
    passed_s = [change.time_s + max(change.before_s, change.after_s) for change in changes]
    utc_s: Floats = offsets_s[np.searchsorted(passed_s, wall_s, side="right")]
    np.subtract(wall_s, utc_s, out=utc_s)
    forward = 1 if (wall_s[1:] > wall_s[:-1]).sum() >= (wall_s[1:] < wall_s[:-1]).sum() else -1
    for time_s, before_s, after_s in changes:
        low_s, high_s = sorted((time_s + before_s, time_s + after_s))
        rows = np.flatnonzero((wall_s >= low_s) & (wall_s <= high_s))[::forward]
        near_s = wall_s[rows]
        if after_s > before_s:
            # The instant of the change goes by either name, but not by both.
            used_s = near_s if values is None else near_s[np.abs(values[rows]) > 0]
            early = low_s in used_s and high_s not in used_s
            name_s = low_s if early or high_s not in near_s else high_s
            utc_s[rows[near_s != name_s]] = np.nan
        else:
            # Stamps that end an interval may repeat 03:00 where those that start one repeat 02:00.
            ends = (near_s == high_s).sum() > max((near_s == low_s).sum(), 1)
            rows = rows[near_s != (low_s if ends else high_s)]
            utc_s[rows] = wall_s[rows] - np.where(_second_pass(wall_s[rows]), after_s, before_s)
    return utc_s


def _shows_ends(wall_s: Floats, values: Floats, zone: tzinfo) -> bool:
    """Say whether a clock change goes by its old name, as only the end of an interval does."""
    for time_s, before_s, after_s in clock_changes(float(wall_s.min()), float(wall_s.max()), zone):
        old, new = (np.abs(values[wall_s == time_s + offset]) for offset in (before_s, after_s))
        if after_s > before_s and (old > 0).any() and not (new > 0).any():
            return True
        if after_s < before_s and (len(old), len(new)) == (2, 1):
            return True
    return False


def _second_pass(wall_s: Floats) -> Flags:
    """Say which rows of a repeated hour belong to its repeat."""
    steps_s = np.diff(wall_s, prepend=-np.inf)
    if (steps_s < 0).any():
        return np.asarray(np.cumsum(steps_s < 0) % 2 == 1)
    # Sorted by wall clock, the two passes alternate.
    return np.asarray((np.arange(len(wall_s)) - np.searchsorted(wall_s, wall_s)) % 2 == 1)


def _real_lengths(start_s: Floats, written_s: Durations, is_wall: Flags, zone: tzinfo) -> Durations:
    """Correct the intervals, measured on the wall clock, that a clock change falls in."""
    length_s = written_s.copy()
    first_s = float(np.nanmin(start_s, initial=np.inf))
    last_s = float(np.nanmax(start_s, initial=0))
    for time_s, before_s, after_s in clock_changes(min(first_s, last_s), last_s, zone):
        shift_s = after_s - before_s
        rows = np.flatnonzero((start_s < time_s) & (start_s > time_s - 2 * DAY_S) & is_wall)
        # Before a repeated hour, a short interval that runs forward is as long as it looks.
        as_it_looks = (shift_s < 0) & (written_s[rows] > 0) & (written_s[rows] <= 2 * HOUR_S)
        across = start_s[rows] + written_s[rows] - shift_s >= time_s
        length_s[rows[across & ~as_it_looks]] -= shift_s
    return length_s
