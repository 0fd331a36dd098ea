"""The times of a table's rows: which columns give a row's start and end, and those in UTC."""

import re
from collections import Counter
from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from itertools import combinations
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.arrays import Flags, Floats
from dayshape.errors import UserError
from dayshape.importing.options import DateOrder, ImportOptions, Stamps
from dayshape.importing.readers import cells as written
from dayshape.importing.readers.cells import (
    DAY_MS,
    HOUR_MS,
    NO_OFFSET,
    Form,
    WrittenTimes,
    is_number,
)
from dayshape.importing.readers.layout import Header
from dayshape.importing.readers.rows import RowBlock
from dayshape.importing.series import Durations, RawSeries, RowTally, clock_changes, offset_s
from dayshape.importing.vocabulary import says
from dayshape.records.readings import DAY_S, HOUR_S

NO_TIME: Final = f"no date and time from {written.FIRST_YEAR} to {written.LAST_YEAR}"
_OFFSET_IN_NAME: Final = r"(?i)(?<![a-z])(?:utc|gmt)(?![a-z])(?: ?([-+])(1[0-4]|0?\d):?([0-5]\d)?)?"


class _Part(NamedTuple):
    """A column, or one side of a column of periods, that holds a date, a time of day or both."""

    column: int
    form: Form
    marks: Stamps | None
    side: int | None = None

    @property
    def has_date(self) -> bool:
        return self.form not in ("clock", "hour")

    def read(self, cells: list[str]) -> WrittenTimes:
        if self.side is not None:
            cells = [(written.split_period(cell) or ("", ""))[self.side] for cell in cells]
        return written.read_stamps(cells, self.form)


class TimeReader:
    """Collects the rows' times compactly, until the whole file shows how to read its dates."""

    def __init__(self, header: Header, options: ImportOptions, home_zone: ZoneInfo) -> None:
        named = [header.require(name, "--time-column") for name in options.time_column]
        parts = [part for column in header.names for part in _parts(header, column, named)]
        self.columns = {part.column for part in parts}
        for column in sorted(set(named) - self.columns):
            raise UserError(
                f"--time-column {header.title(column)!r} holds no date or time of day such as "
                f"2025-01-31 or 18:30, but {header.cells[column][0][:40]!r}."
            )
        chosen = [part for part in parts if part.column in named or not named]
        self._stamp_parts, self._end_parts = _choose(header, chosen)
        self._zone = options.timezone or _stated_zone(header, self._stamp_parts) or home_zone
        self._options, self._format_marks = options, header.format.stamps
        self._stamps, self._ends = bytearray(), bytearray()

    def add(self, block: RowBlock) -> Flags:
        """Say which of these rows have a time, and keep their times."""
        stamps = _read(self._stamp_parts, block)
        timed: Flags = stamps["clock_ms"] >= 0
        rows = slice(None) if timed.all() else timed
        self._stamps += stamps[rows].tobytes()
        if self._end_parts:
            self._ends += _read(self._end_parts, block)[rows].tobytes()
        return timed

    def finish(self, account: RowTally) -> RawSeries:
        """Return the rows' times as written, in a series that has no values yet."""
        stamps, ends = (np.frombuffer(read, written.STAMP) for read in (self._stamps, self._ends))
        self._stamps = self._ends = bytearray()
        order = self._options.date_order or written.choose_order(stamps["date"])
        marks = self._marks(stamps, order)
        time_s, self._is_wall = _seconds(stamps, order), stamps["offset_min"] == NO_OFFSET
        if impossible := int(np.isnan(time_s).sum()):
            account.reject(NO_TIME, impossible, f"an impossible date when read as {order}")
        series = RawSeries("", "power", 1, time_s, time_s, stamps=marks)
        first_s, last_s = (60 * int(offset_min) for offset_min in stamps["offset_min"][[0, -1]])
        series.offsets_s = (last_s, first_s) if time_s[0] > time_s[-1] else (first_s, last_s)
        del stamps  # ten years of minutes leave no room for all of these at once
        if self._end_parts:
            length_s = _seconds(ends, order)
            length_s -= time_s
            if not self._end_parts[0].has_date:
                # An end a little before its start lies in a repeated hour, not on the next day.
                length_s = (length_s + 2 * HOUR_S) % DAY_S - 2 * HOUR_S
            series.length_s, series.stamps = length_s.astype(np.float32), "start"
        return series

    def _marks(self, stamps: WrittenTimes, order: DateOrder) -> Stamps | None:
        """Return the end of its interval that each time marks, if anything states it."""
        _close_days(stamps)
        # Only the ends of intervals run up to 24:00 and not from 00:00.
        ends_days = (stamps["clock_ms"] == DAY_MS).any() and stamps["clock_ms"].all()
        if ends_days and self._stamp_parts[-1].form == "hour":
            _start_counted_hours(stamps, order, self._zone)
            return "start"
        stated = self._options.stamps or self._stamp_parts[-1].marks
        return stated or ("end" if ends_days else self._format_marks)

    def in_utc(self, series: RawSeries, rows: Flags, account: RowTally) -> RawSeries:
        """Return some rows of a series that `finish` began, with their times in UTC."""
        rows = rows & ~np.isnan(series.time_s)
        is_told = self._options.timezone is not None
        return _wall_rows_in_utc(
            series.take(rows), self._is_wall[rows], self._zone, account, is_told=is_told
        )


def _parts(header: Header, column: int, named: list[int]) -> list[_Part]:
    """Return what a column tells of the time: nothing, one part, or both ends of a period."""
    name, cells = header.names[column], header.cells[column]
    form = Counter(map(written.form_of, cells)).most_common(1)[0][0]
    marks: Stamps | None = "start" if says(name, "start") else "end" if says(name, "end") else None
    if form is None:
        hours = _Part(column, "hour", marks)
        is_named = column in named or says(name, "hour_number")
        return [hours] if is_named and (hours.read(cells)["clock_ms"] >= 0).mean() > 0.5 else []
    cell = next(cell for cell in cells if written.form_of(cell) == form)
    is_named = column in (header.time_column, *named) or says(name, "time")
    if says(name, "not_time") or (is_number(cell) and not is_named):
        return []
    if period := written.split_period(cell):
        end_form = written.form_of(period[1]) or form
        return [_Part(column, form, "start", 0), _Part(column, end_form, "end", 1)]
    # Spreadsheets write a day as its midnight, and a midnight as its day.
    if form in ("date", "datetime"):
        form = "datetime" if (written.read_stamps(cells, form)["clock_ms"] > 0).any() else "date"
    return [_Part(column, form, marks)]


def _choose(header: Header, parts: list[_Part]) -> tuple[list[_Part], list[_Part]]:
    """Return the parts of a row's time, its date first, and those of its end if it has both."""
    varying = [part for part in parts if len(set(header.cells[part.column])) > 1]
    # A date that never changes is the file's own, unless a time of day stands beside it.
    dates = sorted((part for part in parts if part.has_date), key=lambda part: part not in varying)
    if not dates:
        raise UserError("the time needs a date too: give --time-column once for each column.")
    best = (
        _whole_times(header, [part for part in dates if part in varying])
        or [part for part in varying if part.form == "clock"]
        or [part for part in varying if part.form == "hour"][:1]
        or [part for part in dates if part in varying]
        or dates
    )
    by_mark = {part.marks: part for part in reversed(best)}
    first = by_mark.get("start") or by_mark.get(None) or by_mark["end"]
    end = [by_mark["end"]] if "end" in by_mark and first.marks != "end" else []
    if first.has_date:
        return [first], end
    own_dates = [part for part in dates if (part.marks == "end") == (first.marks == "end")]
    end_dates = [part for part in dates if part.marks == "end" and end]
    if end_dates and not own_dates:  # the last start of a day is not of the date beside it
        return [end_dates[0], *end], []
    return [(own_dates or dates)[0], first], end_dates[:1] + end


def _whole_times(header: Header, dates: list[_Part]) -> list[_Part]:
    """Return the dates that have a time of day. One with an offset is never ambiguous, so leads."""
    cells = {part: header.cells[part.column] for part in dates}
    # A spreadsheet's count of days may be whole too.
    days = [p for p in dates if all(re.fullmatch(r"\d{5}([.,]0*)?", cell) for cell in cells[p])]
    whole = [part for part in dates if part.form != "date" and part not in days]
    for one, other in combinations(whole, 2):
        name = header.names[one.column]
        if name and name == header.names[other.column] and cells[one] != cells[other]:
            raise UserError(
                f"columns {one.column + 1} and {other.column + 1} are both {name!r}, but differ. "
                "Give the numbers of one table's times and values with --time-column and --column."
            )
    return sorted(whole, key=lambda p: bool((p.read(cells[p])["offset_min"] == NO_OFFSET).all()))


def _read(parts: list[_Part], block: RowBlock) -> WrittenTimes:
    stamps, *clocks = (part.read(block.column(part.column)) for part in parts)
    for clock in clocks:
        stamps["clock_ms"] = np.where(stamps["clock_ms"] < 0, -1, clock["clock_ms"])
        stamps["offset_min"] = clock["offset_min"]
    return stamps


def _seconds(stamps: WrittenTimes, order: DateOrder) -> Floats:
    """Return UTC where a time has an offset, the wall clock where not, and NaN for no time."""
    times, offset_min = written.midnights_s(stamps["date"], order), stamps["offset_min"]
    times *= 1000
    times += stamps["clock_ms"]
    times /= 1000
    np.subtract(times, offset_min * np.int32(60), out=times, where=offset_min != NO_OFFSET)
    times[stamps["clock_ms"] < 0] = np.nan
    return times


def _close_days(stamps: WrittenTimes) -> None:
    """Turn the 00:00 or 23:59 that ends each date, after its 23:00 or 23:30, into 24:00."""
    dates, clocks_ms = stamps["date"], stamps["clock_ms"]
    for way in (1, -1):  # oldest first, or newest
        date, clock_ms = dates[::way], clocks_ms[::way]
        is_edge = (clock_ms == 0) | (clock_ms >= DAY_MS - 60_000)
        # Each register may have a row at that time.
        turns = np.flatnonzero(np.diff(is_edge, prepend=False, append=False))
        firsts, stops = turns[::2], turns[1::2]
        before_ms = clock_ms[firsts - 1] * (date[firsts - 1] == date[firsts]) * (firsts > 0)
        closes = (before_ms >= DAY_MS - 3 * HOUR_MS) & (before_ms % 300_000 == 0)
        closes &= (date[firsts] == date[stops - 1]) & (clock_ms[firsts] == clock_ms[stops - 1])
        # Where a day has a block for each flow, a 00:00 after 23:00 opens the next block.
        ends_date = (stops == len(date)) | (date[stops % len(date)] != date[firsts])
        if (closes & ends_date).any() and closes.mean() > 0.5:
            for first, stop in zip(firsts[closes], stops[closes], strict=True):
                clock_ms[first:stop] = DAY_MS


def _start_counted_hours(stamps: WrittenTimes, order: DateOrder, zone: tzinfo) -> None:
    """Turn hours that are counted from 1 into their starts on the wall clock."""
    midnights_s, clocks_ms = written.midnights_s(stamps["date"], order), stamps["clock_ms"]
    clocks_ms -= HOUR_MS
    dated_s = midnights_s[~np.isnan(midnights_s)].tolist() or [0]
    for time_s, before_s, after_s in clock_changes(min(dated_s), max(dated_s), zone):
        day, change_s = divmod(time_s + before_s, DAY_S)
        shift_ms, rows = 1000 * (after_s - before_s), midnights_s == day * DAY_S
        # Some count on to 23 or 25, and others skip or repeat a number as the clock does.
        if clocks_ms[rows].max(initial=0) + shift_ms == DAY_MS - HOUR_MS:
            clocks_ms[rows & (clocks_ms >= 1000 * change_s)] += shift_ms


def _stated_zone(header: Header, parts: list[_Part]) -> tzinfo | None:
    """Return the zone that the lines above the header, a column or the time's own name state."""
    # Open-Meteo names a zone too, but keeps one offset through a clock change.
    for text in header.facts("offset"):
        with suppress(ValueError, OverflowError):
            return timezone(timedelta(seconds=float(text)))
    names = " ".join(header.names[part.column] for part in parts)
    beside = [header.cells[column][0] for column in header.saying("zone")]
    named = re.findall(r"[A-Z]\w+/[A-Z][\w/+-]+", " ".join([names, *beside]))
    if "UTC" in beside or any(says(cell, "in_utc") for row in header.above for cell in row):
        named.append("UTC")
    for text in (*header.facts("zone"), *named):
        with suppress(ValueError, LookupError, OSError):
            return ZoneInfo(text)
    if found := re.search(_OFFSET_IN_NAME, names):
        sign, hours, minutes = found.groups("0")
        offset = timedelta(hours=int(hours), minutes=int(minutes))
        return timezone(-offset if sign == "-" else offset)
    return None


# The wall clock, through the hours that a clock change skips or repeats


def _wall_rows_in_utc(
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
