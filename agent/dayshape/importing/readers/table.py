"""The one table reader: blocks of rows in, series out, whatever wrote the file."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, compress
from typing import Any, Final, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from dayshape.arrays import Flags, Floats
from dayshape.config.tariff import PriceFile
from dayshape.errors import UserError
from dayshape.importing.options import DECIMAL_MARKS, DateOrder, ImportOptions
from dayshape.importing.readers.columns import RegisterReader, find_value_columns, wanted_by
from dayshape.importing.readers.layout import (
    HEAD_ROWS,
    Header,
    cell_at,
    clock_columns,
    find_header,
    is_blank,
    side_by_side,
    unfold_days,
    unfold_nem12,
    unfolder,
    within,
)
from dayshape.importing.readers.numbers import NumberReader, is_number
from dayshape.importing.readers.rows import Block, Grid, Row, csv_blocks, in_blocks, numbered_rows
from dayshape.importing.readers.stamps import FIRST_YEAR, LAST_YEAR, choose_order, form_of
from dayshape.importing.readers.times import TimeReader, find_time_columns, in_utc, stated_zone
from dayshape.importing.series import (
    TOTALS_NOTE,
    Durations,
    RawSeries,
    RowTally,
    Table,
    gaps_s,
    in_order,
    typical,
)
from dayshape.importing.vocabulary import (
    WEATHER,
    NoReadingsError,
    flow_of,
    flows_in_title,
    format_of,
    says,
    settle_factor,
    to_base,
    unit_in,
    unit_named,
    words,
)
from dayshape.records.readings import DAY_S, HOUR_S

NO_TIME: Final = f"no date and time from {FIRST_YEAR} to {LAST_YEAR}"
MAX_UNDATED_ROWS: Final = 20_000


def read_tables(
    blocks: Iterable[Block], zone: ZoneInfo, options: ImportOptions, title: str = ""
) -> list[Table]:
    """Return a sheet's tables, their series in its order. Times with no offset are in `zone`."""
    head, blocks = _peek(blocks)
    if all(map(is_blank, head.rows)):
        raise NoReadingsError("it is empty. Download or save it again.")
    if unfold := unfolder(head.rows):
        head, blocks = _peek(in_blocks(unfold(numbered_rows(chain([Block(*head)], blocks)))))
    header = find_header(head.rows, options.time_column)
    if clock_columns(header):
        body = numbered_rows(chain([head.under(header)], blocks))
        head, blocks = _peek(in_blocks(unfold_days(body, header)))
        header = find_header(head.rows, options.time_column)
    header.above.insert(0, [title])
    rows = head.rows[header.first_row :]
    tables = side_by_side(header, rows)
    if len(tables) == 1:
        readers = [_TableReader(header, rows, options)]
    else:
        readers = _readers_beside(tables, rows, options)
    for block in chain([head.under(header)], blocks):
        for reader in readers:
            reader.add(block)
    if unfold is unfold_nem12:
        readers[0].account.format = "NEM12"
    return [Table(one.choice, list(one.finish(zone)), one.account) for one in readers]


def _readers_beside(
    tables: list[tuple[Header, range]], rows: list[Row], options: ImportOptions
) -> list["_TableReader"]:
    """Return a reader for each table that has a column which the user named, or else for all."""
    readers, unknown = [], {one.name for one in wanted_by(options)}
    marks: set[str] = set()
    for header, span in tables:
        own = {one.name for one in wanted_by(options) if header.named(one.name) in span}
        unknown -= own
        if own or not (options.column or options.export_column):
            named: dict[str, Any] = {
                option: tuple(
                    name for name in getattr(options, option) if header.named(name) in span
                )
                for option in ("column", "export_column", "time_column")
            }
            named |= {
                f"{kind}_column": None
                for kind in WEATHER
                if getattr(options, f"{kind}_column") not in own
            }
            readers.append(_TableReader(header, rows, replace(options, **named), span, marks))
    if unknown:
        listed = "; ".join(header.listed() for header, _ in tables)
        raise UserError(f"the column {min(unknown)!r} is not among its columns: {listed}.")
    return readers


class _Head(NamedTuple):
    """A first block, whose rows are looked at one by one."""

    lines: NDArray[np.int32]
    rows: list[Row]

    def under(self, header: Header) -> Block:
        return Block(self.lines[header.first_row :], self.rows[header.first_row :])


def _peek(blocks: Iterable[Block]) -> tuple[_Head, Iterator[Block]]:
    rest = iter(blocks)
    lines, rows = next(rest, Block(np.zeros(0, np.int32), []))
    return _Head(lines, list(rows)), rest


class _TableReader:
    def __init__(
        self,
        header: Header,
        rows: list[Row],
        options: ImportOptions,
        span: range | None = None,
        marks: set[str] | None = None,
    ) -> None:
        self._header, self._options, self._span = header, options, span
        self.account = account = RowTally()
        rows = [within(row, span) for row in rows[: 5 * HEAD_ROWS]] if span else rows
        sample = [row for row in rows[: 5 * HEAD_ROWS] if form_of(cell_at(row, header.time_column))]
        sample = sample[:HEAD_ROWS]
        self._format = format_of(header.names)
        if self._format.name:
            account.format = self._format.name
        self._times = find_time_columns(header, sample, options.time_column)
        self._columns = find_value_columns(header, sample, self._times.others, options, account)
        self._zone = stated_zone(header, self._times, sample)
        self._where = [
            (header.require(name, "--where"), words(text)) for name, text in options.where
        ]
        self._stamps, self._ends = TimeReader(self._times.stamp), TimeReader(self._times.end)
        self._numbers = NumberReader(options.decimal, marks)
        self._registers = RegisterReader(self._columns, header)
        self.choice = f"--column {self._columns.values[0].column + 1}"
        self._banners = set(map(_banner, header.above))
        self._block_names = header.names
        self._rows = self._undated = 0
        self._first_unreadable: dict[int, str] = {}
        # For telling 1,234 kWh from 1,234 Wh, where the unit stands in a column of its own.
        unit_cell = "" if self._columns.unit is None else cell_at(sample[0], self._columns.unit)
        self._likely_unit = unit_named(unit_cell) or next(iter(options.unit), None)

    def add(self, block: Block) -> None:
        lines, rows = self._tidy(block)
        if not rows:
            return

        def column(index: int) -> list[str]:
            return rows.column(index) if isinstance(rows, Grid) else [row[index] for row in rows]

        timed = self._stamps.add(column)
        if self._times.end:
            self._ends.add(column)
        self._registers.add(column, timed)
        self.account.rows += int(timed.sum())
        untimed = np.flatnonzero(~timed).tolist()
        for row in untimed:
            self._pass_over(int(lines[row]), rows[row], self._rows + row)
        self._rows += len(rows)
        columns = self._columns
        read = [(value.column, value.unit) for value in (*columns.values, columns.power) if value]
        for index, unit in read + ([] if columns.coverage is None else [(columns.coverage, None)]):
            cells = column(index)
            for row in untimed:
                cells[row] = ""
            if columns.status is not None and (
                zero := {cell for cell in set(column(columns.status)) if says(cell, "nothing_used")}
            ):
                statuses = zip(cells, column(columns.status), strict=True)
                cells = [
                    cell.strip() or ("0" if status in zero else "") for cell, status in statuses
                ]
            values = self._numbers.add(index, cells, unit or self._likely_unit)
            if len(bad := np.flatnonzero(np.isinf(values))):
                first = f"line {lines[bad[0]]}, {cells[bad[0]].strip()[:40]!r}"
                self._first_unreadable.setdefault(index, first)

    def _tidy(self, block: Block) -> Block:
        """Return the wanted rows, each as long as the header."""
        width = len(self._header.names)
        whole = not (self._span or self._where)
        if whole and isinstance(block.rows, Grid) and block.rows.width == width:
            return block
        lines, rows = block.lines, list(block.rows)
        if self._span:
            rows = [within(row, self._span) for row in rows]
        if not all(map(any, rows)):
            filled = list(map(any, rows))
            lines, rows = lines[filled], list(compress(rows, filled))
        if set(map(len, rows)) != {width}:
            for line, row in zip(lines.tolist(), rows, strict=True):
                if not is_blank(row[width:]) and form_of(row[self._header.time_column]):
                    raise UserError(
                        f"line {line} has more cells than the header. If its numbers hold commas, "
                        "put them in quotes or save the file with another separator."
                    )
                row += [""] * (width - len(row))
        for index, text in self._where:
            kept = [n for n, row in enumerate(rows) if words(row[index]) == text]
            lines, rows = lines[kept], [rows[n] for n in kept]
        return Block(lines, rows)

    def _pass_over(self, line: int, row: Row, index: int) -> None:
        """Account for a row without a time: a header, a title, a total, an empty one or damage."""
        self._undated += 1
        if self._undated > max(MAX_UNDATED_ROWS, self.account.rows / 2):
            raise UserError(f"most of its rows up to line {line} have no date. Is it a table?")
        filled = [cell for cell in row if cell.strip()]
        if not words("".join(filled)) or self._follow_header(line, row, index):
            return
        flows = flows_in_title(filled[0]) if len(filled) == len(self._columns.values) == 1 else {}
        if len(directions := flows.keys() & {"import", "export"}) == 1:
            self._registers.start_block(index, flows[directions.pop()])
        elif any(says(cell, "total") for cell in filled[:3] if not is_number(cell)):
            self.account.note(TOTALS_NOTE)
        elif not _banner(row) or _banner(row) not in self._banners:
            self.account.rows += 1
            self.account.reject(NO_TIME, 1, f"line {line}, {', '.join(filled)[:60]!r}")

    def _follow_header(self, line: int, row: Row, index: int) -> bool:
        """Say whether a row is a header: the same again, or one for a block of another flow."""
        if words(" ".join(row)) == words(" ".join(self._block_names)):
            return True
        time_column, (value, *others) = self._header.time_column, self._columns.values
        time, old, new = row[time_column], self._block_names[value.column], row[value.column]
        same_time = words(time) and words(time) == words(self._header.names[time_column])
        if not (same_time or (says(time, "time") and unit_in(new) and not is_number(new))):
            return False
        if not others and unit_in(new) == unit_in(old) and flow_of(new) != flow_of(old):
            self._registers.start_block(index, " ".join(new.split()))
            self._block_names = row
            return True
        if _banner(row) in self._banners or not self.account.rows:
            return False
        raise UserError(
            f"line {line} starts a second table with other columns. Put each in its own file."
        )

    def finish(self, home_zone: ZoneInfo) -> Iterator[RawSeries]:
        options, columns = self._options, self._columns
        zone = options.timezone or self._zone or home_zone
        order = options.date_order or choose_order(self._stamps.dates)
        ends_days = self._stamps.ends_days()
        marks = options.stamps or self._times.marks or ("end" if ends_days else self._format.stamps)
        if ends_days and self._times.stamp[-1].form == "hour":
            self._stamps.start_counted_hours(order, zone)
            marks = "start"
        first_s, last_s = self._stamps.edge_offsets_s()
        time_s, is_wall, length_s = self._finish_times(order)
        newest_first = len(time_s) and time_s[0] > time_s[-1]
        values = self._numbers.finish()
        if not values:
            raise UserError("no row is left to read. Check --where.")
        for index, first in self._first_unreadable.items():
            self._reject_unreadable(values[index], first)
        _void_damaged_rows([values[v.column] for v in columns.values if "energy" in v.quantities])
        for value in columns.values:
            name = self._header.title(value.column)
            split = self._registers.split(value, name, values[value.column], options, self.account)
            for label, quantity, sign, rows in split:
                series = RawSeries(
                    name=label or name,
                    quantity=quantity,
                    sign=sign,
                    time_s=time_s,
                    values=values[value.column],
                    length_s=length_s,
                    stamps="start" if self._times.end else marks,
                    kind=options.kind or self._format.kind,
                    held=self._format.held,
                    likely_stamps=columns.stamps or self._format.likely_stamps,
                    offsets_s=(last_s, first_s) if newest_first else (first_s, last_s),
                )
                if words(name) == self._format.ending != "" and not options.stamps:
                    series.stamps = "end"
                if self._format.counted_at_end and quantity == "energy" and length_s is None:
                    step_s = typical(np.abs(gaps_s(time_s[rows])))
                    series.length_s = np.full(len(time_s), step_s, np.float32)
                if quantity == "energy" and (power := columns.power) and power.unit:
                    factor = settle_factor(
                        self._header.title(power.column), power.unit, options.scale
                    )
                    series.power_w = to_base(values[power.column].copy(), power.unit, factor)
                    series.coverage = None if columns.coverage is None else values[columns.coverage]
                timed = ~np.isnan(time_s[rows])
                series = series.take(rows).take(timed)
                told = options.timezone is not None
                yield in_utc(series, is_wall[rows][timed], zone, self.account, told=told)

    def _reject_unreadable(self, values: Floats, first: str) -> None:
        """Count the cells that are no numbers, except a run that stands for days to come."""
        unreadable, read = np.isinf(values), np.flatnonzero(np.isfinite(values))
        if len(read) and (ends := unreadable.sum() - unreadable[read[0] : read[-1]].sum()) > 2:
            self.account.note(f"{ends:,} rows at its start or end hold no number.")
            unreadable = unreadable[read[0] : read[-1]]
        if count := int(unreadable.sum()):
            self.account.reject("not a number", count, first)

    def _finish_times(self, order: DateOrder) -> tuple[Floats, Flags, Durations | None]:
        dated = self._stamps.dates != 0
        time_s, is_wall = self._stamps.finish(order)
        if count := int((dated & np.isnan(time_s)).sum()):
            self.account.reject(NO_TIME, count, f"an impossible date when read as {order}")
        if not self._times.end:
            return time_s, is_wall, None
        length_s = self._ends.finish(order)[0]
        length_s -= time_s
        if not self._ends.has_dates:
            # An end a little before its start lies in a repeated hour, not on the next day.
            length_s = (length_s + 2 * HOUR_S) % DAY_S - 2 * HOUR_S
        return time_s, is_wall, length_s.astype(np.float32)


def _banner(row: Row) -> str:
    """Return a row's words without its digits, which change from one day's title to the next."""
    return re.sub(r"[\d ]", "", words(" ".join(row)))


def _void_damaged_rows(columns: list[Floats]) -> None:
    """A row's other tariffs or phases would pass for the whole of it."""
    if len(columns) > 1:
        damaged = np.logical_or.reduce([np.isinf(values) for values in columns])
        for values in columns:
            values[damaged] = np.nan


def read_prices(source: PriceFile, home_zone: ZoneInfo) -> RawSeries:
    """Return one column of plain numbers, by the time at which each starts to apply."""
    if source.file.exists() and not source.file.is_file():
        raise UserError("it is not a regular file.")
    with source.file.open("rb") as file:
        blocks = csv_blocks(file, "utf-8-sig")
        rows = list(chain.from_iterable(block.rows for block in blocks))
    if all(map(is_blank, rows)):
        raise UserError("it is empty.")
    header = find_header(rows[: 5 * HEAD_ROWS], ())
    rows = [row for row in rows[header.first_row :] if not is_blank(row)]
    sample = [row for row in rows[:HEAD_ROWS] if form_of(cell_at(row, header.time_column))]
    if any(not is_blank(row[len(header.names) :]) for row in sample):
        raise UserError("its rows have more cells than its header. Put decimal commas in quotes.")
    times = find_time_columns(header, sample, ())
    column = _price_column(header, sample, times.others, source.column)

    stamps, numbers = TimeReader(times.stamp), NumberReader(DECIMAL_MARKS.get(source.decimal or ""))
    timed = stamps.add(lambda index: [cell_at(row, index) for row in rows])
    cells = [cell_at(row, column).strip("€£$ \xa0") for row in rows]
    for row in np.flatnonzero(np.isinf(numbers.add(column, cells, None)) & timed)[:1]:
        raise UserError(f"{cells[row][:40]!r} is not a price. Mend or empty that cell.")
    marks = times.marks or ("end" if stamps.ends_days() else "start")
    time_s, is_wall = stamps.finish(source.date_order or choose_order(stamps.dates))
    series = RawSeries(header.title(column), "power", 1, time_s, numbers.finish()[column])
    series.stamps, dated = marks, ~np.isnan(time_s)
    zone = source.timezone or stated_zone(header, times, sample) or home_zone
    told = source.timezone is not None
    series = in_utc(series.take(dated), is_wall[dated], zone, RowTally(), told=told)
    if np.isnan(series.values).all():
        raise UserError("it holds no prices.")
    return in_order(series, home_zone, RowTally())


def _price_column(header: Header, sample: list[Row], times: set[int], name: str | None) -> int:
    if name:
        return header.require(name, "`column`")
    numeric = [
        column
        for column in range(len(header.names))
        if column not in times
        and any(is_number(cell_at(row, column).strip("€£$ \xa0")) for row in sample)
    ]
    if len(numeric) != 1:
        raise UserError(
            f"name the prices with `column`, by its name or number: it has {header.listed()}."
        )
    return numeric[0]
