"""Which columns say when a row starts and ends, in what zone, and the times that they give."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta, timezone, tzinfo
from itertools import combinations
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from dayshape.arrays import Flags, Floats
from dayshape.errors import UserError
from dayshape.importing.options import DateOrder, Stamps
from dayshape.importing.readers.layout import Header, cell_at
from dayshape.importing.readers.numbers import is_number
from dayshape.importing.readers.rows import Row
from dayshape.importing.readers.stamps import (
    DAY_MS,
    HOUR_MS,
    NO_DAY,
    NO_OFFSET,
    Form,
    days_of,
    form_of,
    hour_number_ms,
    read_stamps,
    split_period,
)
from dayshape.importing.series import SLICE_ROWS, RawSeries, RowTally
from dayshape.importing.vocabulary import says
from dayshape.importing.wall_clock import (
    clock_changes,
    offset_s,
    real_lengths,
    shows_ends,
    wall_to_utc,
)
from dayshape.records.readings import DAY_S


class TimePart(NamedTuple):
    """A column, or one side of a column of periods, that holds a date, a time of day or both."""

    column: int
    form: Form
    marks: Stamps | None
    side: int | None = None

    @property
    def has_date(self) -> bool:
        return self.form not in ("clock", "hour")


@dataclass(frozen=True)
class TimeColumns:
    stamp: list[TimePart]
    end: list[TimePart]  # empty unless a row has both ends
    others: set[int]  # every column that holds times

    @property
    def marks(self) -> Stamps | None:
        return "start" if self.end else self.stamp[-1].marks


def find_time_columns(header: Header, sample: list[Row], names: tuple[str, ...]) -> TimeColumns:
    everything = [
        part
        for column in range(len(header.names))
        for part in _parts(header, sample, column, names)
    ]
    chosen = [header.require(name, "--time-column") for name in names]
    for column in chosen:
        if all(part.column != column for part in everything):
            raise UserError(
                f"--time-column {header.title(column)!r} holds no date or time of day such as "
                f"2025-01-31 or 18:30, but {cell_at(sample[0], column)[:40]!r}."
            )
    parts = [part for part in everything if part.column in chosen or not chosen]

    def varies(part: TimePart) -> bool:
        return len({cell_at(row, part.column) for row in sample}) > 1

    # A date that never changes is the file's own, unless a time of day stands beside it.
    clocks = [part for part in parts if part.form == "clock" and varies(part)]
    clocks = clocks or [part for part in parts if part.form == "hour" and varies(part)][:1]
    dates = sorted((part for part in parts if part.has_date), key=lambda p: not varies(p))
    timed = [part for part in dates if varies(part) and not _is_day(part, sample)]
    if not dates:
        raise UserError("the time needs a date too: give --time-column once for each column.")
    for one, other in combinations(timed, 2):
        name = header.names[one.column]
        differ = any(cell_at(row, one.column) != cell_at(row, other.column) for row in sample)
        if differ and name and name == header.names[other.column]:
            raise UserError(
                f"columns {one.column + 1} and {other.column + 1} are both {name!r}, but differ. "
                "Give the numbers of one table's times and values with --time-column and --column."
            )
    if len(timed) > 1:
        # A stamp with an offset is never ambiguous.
        timed.sort(key=lambda part: not _has_offset(part, sample))
    whole = timed or clocks or [part for part in dates if varies(part)] or dates
    by_mark = {part.marks: part for part in reversed(whole)}
    first = by_mark.get("start") or by_mark.get(None) or by_mark["end"]
    stamp, end = [first], [by_mark["end"]] if "end" in by_mark and first.marks != "end" else []
    if not first.has_date:
        own = [part for part in dates if (part.marks == "end") == (first.marks == "end")]
        stamp.insert(0, (own or dates)[0])
        end = [*[part for part in dates if part.marks == "end" and end][:1], *end]
    return TimeColumns(stamp, end, {part.column for part in everything})


def _is_day(part: TimePart, sample: list[Row]) -> bool:
    """Say whether a column holds dates alone, perhaps as a spreadsheet's count of days."""
    cells = (cell_at(row, part.column) for row in sample)
    return part.form == "date" or all(re.fullmatch(r"\d{5}([.,]0*)?", cell) for cell in cells)


def _parts(
    header: Header, sample: list[Row], column: int, names: tuple[str, ...]
) -> list[TimePart]:
    name = header.names[column]
    cells = [cell_at(row, column) for row in sample]
    forms = Counter(map(form_of, cells))
    form = forms.most_common(1)[0][0]
    marks: Stamps | None = "start" if says(name, "start") else "end" if says(name, "end") else None
    if form is None:
        named = says(name, "hour_number") or column in map(header.named, names)
        is_hour = named and 2 * sum(hour_number_ms(cell) >= 0 for cell in cells) > len(cells)
        return [TimePart(column, "hour", marks)] if is_hour else []
    if says(name, "not_time"):
        return []
    cell = next(cell for cell in cells if form_of(cell) == form)
    named = says(name, "time") or column in (header.time_column, *map(header.named, names))
    if is_number(cell) and not named:
        return []
    if period := split_period(cell):
        return [
            TimePart(column, form, "start", 0),
            TimePart(column, form_of(period[1]) or form, "end", 1),
        ]
    # Spreadsheets write a day as its midnight, and a midnight as its day.
    if form != "clock":
        times = read_stamps(cells, form).clock_ms
        form = form if form == "number" else "datetime" if (times > 0).any() else "date"
    return [TimePart(column, form, marks)]


def _cells(part: TimePart, cells: Sequence[str]) -> Sequence[str]:
    side = part.side
    return (
        cells
        if side is None
        else [(split_period(cell.strip()) or ("", ""))[side] for cell in cells]
    )


def _has_offset(part: TimePart, sample: list[Row]) -> bool:
    cells = _cells(part, [cell_at(row, part.column) for row in sample])
    return bool((read_stamps(cells, part.form).offset_min != NO_OFFSET).any())


class TimeReader:
    """Collects one end of every row, compactly, until the whole file shows how to read dates."""

    def __init__(self, parts: list[TimePart]) -> None:
        self._parts = parts
        self._dates, self._clocks_ms, self._offsets_min = array("i"), array("i"), array("h")

    @property
    def dates(self) -> NDArray[np.int32]:
        return np.frombuffer(self._dates, np.int32)

    @property
    def has_dates(self) -> bool:
        return self._parts[0].has_date

    def add(self, column: Callable[[int], Sequence[str]]) -> Flags:
        """Read more rows, and say which of them have a time."""
        stamps, *clocks = (read_stamps(_cells(p, column(p.column)), p.form) for p in self._parts)
        for clock in clocks:
            stamps.clock_ms = np.where(stamps.clock_ms < 0, stamps.clock_ms, clock.clock_ms)
            stamps.offset_min = clock.offset_min
        stamps.date[stamps.clock_ms < 0] = 0
        self._dates.frombytes(stamps.date.tobytes())
        self._clocks_ms.frombytes(stamps.clock_ms.tobytes())
        self._offsets_min.frombytes(stamps.offset_min.tobytes())
        return stamps.clock_ms >= 0

    def ends_days(self) -> bool:
        """Say whether days run up to 24:00 and not from 00:00, as only the ends of intervals do."""
        clocks_ms = np.frombuffer(self._clocks_ms, np.int32)
        return bool((clocks_ms == DAY_MS).any() and not (clocks_ms == 0).any())

    def edge_offsets_s(self) -> tuple[int, int]:
        """Return the offsets written with the file's first and last time."""
        offsets_min = np.frombuffer(self._offsets_min, np.int16)[self.dates != 0]
        first, last = 60 * offsets_min[[0, -1]].astype(int) if len(offsets_min) else (0, 0)
        return int(first), int(last)

    def start_counted_hours(self, order: DateOrder, zone: tzinfo) -> None:
        """Turn hours that are counted from 1 into their starts on the wall clock."""
        days, clocks_ms = days_of(self.dates, order), np.frombuffer(self._clocks_ms, np.int32)
        clocks_ms[clocks_ms > 0] -= HOUR_MS
        dated = days[days != NO_DAY].tolist() or [0]
        for time_s, before_s, after_s in clock_changes(
            min(dated) * DAY_S, max(dated) * DAY_S, zone
        ):
            day, change_s = divmod(time_s + before_s, DAY_S)
            shift_ms, rows = 1000 * (after_s - before_s), days == day
            # Some count on to 23 or 25, and others skip or repeat a number as the clock does.
            if clocks_ms[rows].max(initial=0) + shift_ms == DAY_MS - HOUR_MS:
                clocks_ms[rows & (clocks_ms >= 1000 * change_s)] += shift_ms

    def finish(self, order: DateOrder) -> tuple[Floats, Flags]:
        """Return seconds, NaN where there is no time, and which of them are wall clock, not UTC."""
        dates, clocks_ms = self.dates, np.frombuffer(self._clocks_ms, np.int32)
        offsets_min = np.frombuffer(self._offsets_min, np.int16)
        self._dates, self._clocks_ms, self._offsets_min = array("i"), array("i"), array("h")
        seconds, is_wall = np.empty(len(dates)), offsets_min == NO_OFFSET
        for start in range(0, len(dates), SLICE_ROWS):
            rows = slice(start, start + SLICE_ROWS)
            days = days_of(dates[rows], order) if self.has_dates else np.zeros_like(dates[rows])
            offsets_s = np.where(is_wall[rows], 0, offsets_min[rows] * 60.0)
            known = (days != NO_DAY) & (clocks_ms[rows] >= 0)
            times_s = days * float(DAY_S) + clocks_ms[rows] / 1000 - offsets_s
            seconds[rows] = np.where(known, times_s, np.nan)
        return seconds, is_wall


_OFFSET: Final = re.compile(
    r"(?<![a-z])(?:utc|gmt)(?![a-z])(?: ?([-+])(1[0-4]|0?\d)(?::?([0-5]\d))?)?", re.IGNORECASE
)


def stated_zone(header: Header, times: TimeColumns, sample: list[Row]) -> tzinfo | None:
    """Return the zone that the lines above the header, a column or the time's own name state."""
    # Open-Meteo names a zone too, but keeps one offset through a clock change.
    for text in header.facts("offset"):
        with suppress(ValueError, OverflowError):
            return timezone(timedelta(seconds=float(text)))
    names = [header.names[part.column] for part in times.stamp]
    beside = [cell_at(row, column) for column in header.saying("zone") for row in sample[:1]]
    named = re.findall(r"[A-Z]\w+/[A-Z][\w/+-]+", " ".join(names + beside))
    if "UTC" in beside or any(says(cell, "in_utc") for row in header.above for cell in row):
        named.append("UTC")
    for text in (*header.facts("zone"), *named):
        with suppress(ValueError, LookupError, OSError):
            return ZoneInfo(text)
    for name in names:
        if found := _OFFSET.search(name):
            sign, hours, minutes = found.groups("0")
            offset = timedelta(hours=int(hours), minutes=int(minutes))
            return timezone(-offset if sign == "-" else offset)
    return None


def in_utc(
    series: RawSeries, is_wall: Flags, zone: tzinfo, account: RowTally, *, told: bool
) -> RawSeries:
    """Convert the rows that are on the wall clock. `told` says that the user gave the zone."""
    if not is_wall.any():
        return series
    wall_s, series.zone_assumed = series.time_s, True
    series.offsets_s = offset_s(wall_s.min(), zone), offset_s(wall_s.max(), zone)
    if is_wall.all():
        if not series.stamps and shows_ends(wall_s, series.values, zone):
            series.likely_stamps = "end"
        series.time_s = wall_to_utc(wall_s, zone, series.values)
    else:
        series.time_s = wall_s.copy()
        series.time_s[is_wall] = wall_to_utc(wall_s[is_wall], zone)
    if series.length_s is not None:
        series.length_s = real_lengths(series.time_s, series.length_s, is_wall, zone)
    skipped = np.isnan(series.time_s)
    # Some utilities fill the hour that was skipped with zeros.
    if len(used_s := wall_s[skipped & (series.values != 0) & ~np.isnan(series.values)]):
        first = str(np.datetime64(int(used_s[0]), "s")).replace("T", " ")
        if not told:
            raise UserError(
                f"it has a reading at {first}, a time that the clocks of {zone} skipped. "
                f"Give the zone of its times, such as --timezone UTC, or --timezone {zone} "
                "to leave such rows out."
            )
        account.reject("a time that the clocks skipped", len(used_s), first)
    return series.take(~skipped)
