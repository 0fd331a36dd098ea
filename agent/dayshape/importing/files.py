"""Read one history file of any kind: find its tables, join their series, and make slots of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.config.schema import Config
from dayshape.config.sources import DEFAULT_MAX_POWER_W
from dayshape.errors import UserError
from dayshape.house.derivation import Derivation
from dayshape.importing.counters import OFF_TRACK, CounterJoins, CounterRun, counter_days
from dayshape.importing.evidence import (
    check_against_stored,
    check_export_counted,
    check_role,
    check_units,
    ending_short,
    kind_of,
    read_at_ends,
    settle_stamps,
)
from dayshape.importing.options import ImportOptions, Kind
from dayshape.importing.readers.layout import count_dates
from dayshape.importing.readers.rows import NoReadingsError, csv_blocks
from dayshape.importing.readers.table import Table, read_tables
from dayshape.importing.series import (
    RawSeries,
    RowTally,
    check_step,
    clock,
    gaps_s,
    in_order,
    typical,
)
from dayshape.importing.slots import (
    ColumnsByDay,
    DayColumns,
    add_registers,
    energy_wh,
    interval_days,
    known_s,
    negate,
    to_columns,
)
from dayshape.importing.vocabulary import METERED, flow_of, says, words
from dayshape.importing.weather import weather_hours
from dayshape.records.readings import DAY_S, HOUR_S, SLOTS_PER_DAY, WeatherHour
from dayshape.storage.history import History

# Past this share, the fault lies in how the file is read and not in a few rows.
MAX_REJECTED_SHARE: Final = 0.2
# No home averages less. Such a file is in kW or kWh, whatever it says.
LEAST_MEAN_W: Final = 2.0
_TEXT: Final = rb"(?i)(?:\xef\xbb\xbf)?\s*"
# How each kind of file starts. Anything else is taken for CSV.
KINDS: Final = {
    "a database": rb"SQLite format 3\0",
    "a zip": rb"PK(\x03\x04|\x05\x06)|\xd0\xcf\x11\xe0",  # or a workbook
    "a web page": _TEXT + rb"<(!doctype html|html|table|meta)",
    "XML": _TEXT + rb"<(\?xml|!--|[\w:]+[^>]*xmlns)",
    "JSON": _TEXT + rb'(\[\s*[\[{]|\{\s*")',
    "a PDF document": rb"%PDF",
    "a Parquet file": rb"PAR1",
    "a picture": rb"\x89PNG|\xff\xd8\xff",
    "an archive other than zip or gzip": rb"7z\xbc\xaf|Rar!|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
}
# A cover sheet may hold a date or two.
LEAST_DATED_ROWS: Final = 4
Progress = Callable[[float], None]


@dataclass
class FileContents:
    path: Path
    account: RowTally = field(default_factory=RowTally)
    series: list[tuple[str, int]] = field(default_factory=list)  # names and signs
    kind: Kind | None = None
    days: ColumnsByDay = field(default_factory=dict)
    weather: list[WeatherHour] = field(default_factory=list)
    counter_runs: list[CounterRun] = field(default_factory=list)
    only_export: bool = False  # and then its days are negative
    is_house_load: bool = False  # written by `export`, with solar and the rest already counted
    zone_assumed: bool = False  # its times state no offset


class FileReader:
    """Reads the files of one import, beside what the history has of their role. Stores nothing."""

    def __init__(self, config: Config, options: ImportOptions, history: History) -> None:
        self._options, self._zone = options, config.home.timezone
        limits_w = (meter.max_power_w for meter in config.meter if meter.role == options.role)
        self.max_power_w = max([DEFAULT_MAX_POWER_W, *limits_w])
        self._catalogue, self._group = history.catalogue(), (options.role, options.name)
        self._derivation = Derivation(self._catalogue, history.channels)
        own = [one for one in self._catalogue.sources if one.group == self._group]
        days = history.channel_days()
        self._stored_days = {day for source in own for day in days.get(source.channel, ())}
        # Each counter's first and last readings, in the role's other files.
        self._runs = [
            run for one in own if not self._catalogue.corrections(one) for run in one.counter_runs
        ]

    @cached_property
    def _joins(self) -> CounterJoins:
        return CounterJoins(self._runs)

    def read(self, path: Path, now_s: float | None, progress: Progress) -> FileContents:
        file = FileContents(path)
        try:
            found = _read_series(path, self._zone, self._options, file.account, now_s, progress)
            _refuse_if_mostly_rejected(file.account, len(found))
            file.series = [(series.name, series.sign) for series in found]
            if weather := [series for series in found if series.quantity not in METERED]:
                file.weather = weather_hours(weather, self._zone, file.account)
            if registers := [series for series in found if series.quantity in METERED]:
                self._add_meter(file, registers)
            _refuse_if_mostly_rejected(file.account, len(found))
            if not file.days and not file.weather:
                raise UserError(
                    " ".join(["it holds no readings that can be used.", *file.account.notes])
                )
        except UserError as error:
            raise UserError(f"{path}: {error}") from error
        if path in self._options.export_file:
            if sum(energy_wh(columns).sum() for columns in file.days.values()) > 0:
                negate(file.days)
            file.only_export, file.series = True, [(name, -1) for name, _ in file.series]
        return file

    def compare(self, days: ColumnsByDay, zone_assumed: bool) -> None:
        """Refuse readings that fit the stored ones better when shifted, negated or scaled."""
        check_against_stored(
            days, self._stored, self._zone, self._options, zone_assumed=zone_assumed
        )

    def _stored(self, day: int) -> DayColumns | None:
        derivation = self._derivation
        if day not in self._stored_days or not (flow := derivation.flow(self._group, day)):
            return None
        if derivation.live(self._group, day) and derivation.live_doubts(day):
            return None  # a file that differs from these is their remedy
        return to_columns(flow.slots)

    def _add_meter(self, file: FileContents, registers: list[RawSeries]) -> None:
        options, zone, account = self._options, self._zone, file.account
        if len({series.quantity for series in registers}) > 1:
            raise UserError(
                "power and energy are never added. Name only one of them with --column."
            )
        if options.scale:
            registers = [series.times(options.scale) for series in registers]
        check_units(registers, options)
        file.kind = registers[0].kind = kind_of(registers, self.max_power_w)
        if options.role in ("grid", "battery"):
            check_export_counted(registers[0])
        file.only_export = all(series.sign < 0 for series in registers)
        file.is_house_load = registers[0].coverage is not None
        file.zone_assumed = registers[0].zone_assumed
        registers, question = self._placed_in_time(file, registers)
        file.days = add_registers(
            [(series.sign, self._days(series, file)) for series in registers],
            all_needed=any(says(series.name, "phase") for series in registers),
        )
        self._settle_size_and_sign(file)
        if question and not (options.add or options.replace or file.only_export):
            # A file in another zone is off the day's edge too, and that is the better question.
            self.compare(file.days, file.zone_assumed)
        is_explained = options.invert or file.path in options.export_file
        if not (is_explained or file.is_house_load or file.only_export) and (
            doubt := check_role(file.path, registers, file.days, zone, options)
        ):
            account.note(doubt)
        if question:
            raise UserError(question)

    def _days(self, series: RawSeries, file: FileContents) -> ColumnsByDay:
        """Return a register's slots, in which its own flow is positive."""
        if series.sign < 0 and not (series.values > 0).any():
            series.values = -series.values  # export, already written as negative
        if file.kind == "interval":
            return interval_days(series, self.max_power_w, self._zone, file.account)
        check_step(typical(gaps_s(series.time_s)))
        return counter_days(series, self.max_power_w, file.account)

    def _placed_in_time(
        self, file: FileContents, registers: list[RawSeries]
    ) -> tuple[list[RawSeries], str]:
        """Settle which moment each row stands for. Return a question too, if that is open."""
        if file.kind == "counter":
            registers = list(map(read_at_ends, registers))
            file.counter_runs = list(map(CounterRun.of, registers))
            return [self._joins.join(one, self.max_power_w, file.account) for one in registers], ""
        registers = list(map(ending_short, registers))
        stamps, question = settle_stamps(registers, self._zone, self._stored)
        if stamps == "end":
            file.account.note("Each time was found to end its interval.")
        return [replace(series, stamps=stamps or series.stamps) for series in registers], question

    def _settle_size_and_sign(self, file: FileContents) -> None:
        options, some_days = self._options, list(file.days.values())[:: len(file.days) // 100 + 1]
        stack = np.array(some_days, np.float32).reshape(-1, 5, SLOTS_PER_DAY)
        wh = energy_wh(stack)
        mean_w = float(np.abs(wh).sum()) * HOUR_S / max(float(known_s(stack).sum()), 1)
        is_whole_home = options.role in ("grid", "load") and not file.only_export
        if is_whole_home and 0 < mean_w < LEAST_MEAN_W and not (options.unit or options.decimal):
            raise UserError(
                f"its readings average {mean_w:.2g} W, too little for a home. Give the right "
                "--unit with --column, or --decimal if its marks group thousands."
            )
        # Panels only generate, whichever way round their meter was wired.
        if wh.sum() < 0 if options.role == "solar" else options.invert:
            file.only_export = False
            negate(file.days)


def _refuse_if_mostly_rejected(account: RowTally, series: int) -> None:
    rejections = [one for one in account.rejections if one.reason != OFF_TRACK]
    count = sum(one.count for one in rejections)
    if rejections and (not series or count > max(MAX_REJECTED_SHARE * account.rows, 2)):
        worst = max(rejections, key=lambda one: one.count)
        raise UserError(
            f"too much of it cannot be used. In {account.rows:,} rows, {worst.count:,} times: "
            f"{worst.reason} ({worst.example})."
        )


class _Sheet(NamedTuple):
    """A plain file, a member of a zip archive, or a workbook's sheet."""

    path: Path
    title: str
    encoding: str


# From a file of any kind to its series


def _read_series(
    path: Path,
    zone: ZoneInfo,
    options: ImportOptions,
    account: RowTally,
    now_s: float | None,
    progress: Progress,
) -> list[RawSeries]:
    """Return the series that have values, oldest first and without rows from the future."""
    found = _join(_read_file(path, zone, options, account, progress), account)
    usable = []
    while found:  # each is let go in turn, since ordering may copy it
        series = in_order(found.pop(0), zone, account)
        # A day's grace keeps a file whose zone or clock is a little off.
        stop = np.searchsorted(series.time_s, np.inf if now_s is None else now_s + DAY_S)
        if ahead := int((~np.isnan(series.values[stop:])).sum()):
            account.reject("in the future", ahead, clock(series.time_s[stop], zone))
        if not np.isnan(series.values[:stop]).all():
            usable.append(series.take(slice(stop)))
    return usable


def _kind(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(1024)
    return next((kind for kind in KINDS if re.match(KINDS[kind], start)), "CSV")


def _read_file(
    path: Path, zone: ZoneInfo, options: ImportOptions, account: RowTally, progress: Progress
) -> list[Table]:
    # The size and position of a pipe are unknown, and the limits need both.
    if path.exists() and not path.is_file():
        raise UserError("it is not a regular file. Save the data to a file first.")
    if (kind := _kind(path)) == "a database":
        from dayshape.importing.readers.documents import read_statistics

        return [read_statistics(path, options)]
    if kind != "a zip":
        return _read_sheet(_Sheet(path, "", options.encoding), zone, options, progress)
    from tempfile import TemporaryDirectory

    from dayshape.importing.readers.archives import unpack

    with TemporaryDirectory(prefix="dayshape-") as folder:
        sheets = [_Sheet(*member) for member in unpack(path, Path(folder), options.encoding)]
        return _read_sheets(_choose(sheets, options.sheet), zone, options, account, progress)


def _read_sheet(
    sheet: _Sheet, zone: ZoneInfo, options: ImportOptions, progress: Progress
) -> list[Table]:
    if (kind := _kind(sheet.path)) == "CSV":
        blocks = csv_blocks(sheet.path, sheet.encoding, progress)
        return read_tables(blocks, sheet.title, zone, options)
    from dayshape.importing.readers.documents import json_blocks, read_green_button

    if kind == "JSON":
        return read_tables(json_blocks(sheet.path), sheet.title, zone, options)
    if kind == "XML":
        return read_green_button(sheet.path, options)
    place = " inside an archive" if sheet.title else ""
    raise NoReadingsError(f"it is {kind}{place}, which is not read. Save its table as CSV.")


def _choose(sheets: list[_Sheet], title: str | None) -> list[_Sheet]:
    """Return the sheet with this title, or else all that have rows of dates."""
    if not sheets:
        raise UserError("it is empty. Download or save it again.")
    if title is None:
        counts = list(map(_dated_rows, sheets))
        least = min(max(counts), LEAST_DATED_ROWS)
        return [sheet for sheet, count in zip(sheets, counts, strict=True) if count >= least]
    if found := [sheet for sheet in sheets if words(sheet.title) == words(title)]:
        return found
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    raise UserError(f"--sheet {title!r} is not among its sheets: {titles}.")


def _dated_rows(sheet: _Sheet) -> int:
    if _kind(sheet.path) != "CSV":
        return LEAST_DATED_ROWS
    try:
        head = next(csv_blocks(sheet.path, sheet.encoding), None)
    except UserError:
        return LEAST_DATED_ROWS  # reading it will say what is wrong
    return max(count_dates(list(head.rows)[:100]), default=0) if head else 0


def _read_sheets(
    sheets: list[_Sheet],
    zone: ZoneInfo,
    options: ImportOptions,
    account: RowTally,
    progress: Progress,
) -> list[Table]:
    # Alone, a sheet called Export is only a download. Beside Import, it is a flow.
    flows = {flow_of(sheet.title) for sheet in sheets}
    are_flows = "export" in flows and not flows.isdisjoint({"import", "use"})
    tables, faults = [], []
    for done, sheet in enumerate(sheets):
        progress(done / len(sheets))
        title, choice = sheet.title, f"--sheet {sheet.title!r}"
        if are_flows and flow_of(title) != "plain":
            title = f"direction: {title}"
        try:
            for table in _read_sheet(sheet._replace(title=title), zone, options, lambda _: None):
                tables.append(table._replace(choice=choice) if len(sheets) > 1 else table)
        except NoReadingsError as error:
            faults.append(f"{sheet.title!r}: {error}")
            account.note(f"{sheet.title!r} holds no electricity or weather that can be read.")
        except UserError as error:
            others = ", ".join(repr(other.title) for other in sheets[:30] if other != sheet)
            advice = f" To read only one of {others}, name it with --sheet." if others else ""
            raise UserError(f"{sheet.title!r}: {error}{advice}") from error
    if len(faults) == len(sheets):
        raise UserError(faults[0])
    return tables


def _join(tables: list[Table], account: RowTally) -> list[RawSeries]:
    """Return the series of tables that follow or complete each other. Of rivals, the finer."""
    kept: list[Table] = []
    for table in sorted(tables, key=_step_s):
        rival = next((other for other in kept if _compete(other, table)), None)
        if rival is None:
            kept.append(table)
            account.add(table.account)
        elif _step_s(table) > 1.5 * _step_s(rival):
            account.note(f"A coarser table of the same times was left out: see {table.choice}.")
        else:
            raise UserError(
                f"it holds several tables for the same times. Give {rival.choice} or "
                f"{table.choice}."
            )
    parts = defaultdict(list)
    for table in kept:
        # Columns of one table that share a name are still apart.
        seen: Counter[tuple[str, str, int]] = Counter()
        for series in table.series:
            seen[key := (series.name, series.quantity, series.sign)] += 1
            parts[key, seen[key]].append(series)
    return [first.followed_by(rest) if rest else first for first, *rest in parts.values()]


def _step_s(table: Table) -> float:
    return min((typical(np.abs(gaps_s(one.time_s[:10_000]))) for one in table.series), default=0)


def _compete(table: Table, other: Table) -> bool:
    """Say whether both give one flow, or one kind of weather, for more than the edge of a span."""
    for one, two in product(table.series, other.series):
        alike = one.quantity == two.quantity or {one.quantity, two.quantity} <= {*METERED}
        if alike and one.sign == two.sign and len(one.time_s) and len(two.time_s):
            firsts_s, lasts_s = np.array([(s.time_s.min(), s.time_s.max()) for s in (one, two)]).T
            if lasts_s.min() - firsts_s.max() >= min(2 * DAY_S, (lasts_s - firsts_s).min() / 2):
                return True
    return False
