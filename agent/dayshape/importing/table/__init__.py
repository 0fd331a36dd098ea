"""The one table reader: blocks of rows in, series out, whatever wrote the file."""

from collections.abc import Iterable, Iterator
from itertools import chain, compress
from operator import itemgetter
from typing import Final
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.errors import UserError
from dayshape.importing.filetypes.rows import Block, Row
from dayshape.importing.options import DateOrder, ImportOptions
from dayshape.importing.series import Account, Floats, Mask, Seconds, Series
from dayshape.importing.table.columns import RegisterReader, find_value_columns
from dayshape.importing.table.layout import (
    HEAD_ROWS,
    Header,
    cell_at,
    clock_columns,
    find_header,
    is_blank,
    is_nem12,
    unfold_days,
    unfold_nem12,
)
from dayshape.importing.table.numbers import NumberReader
from dayshape.importing.table.stamps import FIRST_YEAR, LAST_YEAR, choose_order, form_of
from dayshape.importing.table.times import TimeReader, find_time_columns, in_utc, stated_zone
from dayshape.importing.vocabulary import format_of, says, to_base, unit_named, words
from dayshape.records.readings import DAY_S, HOUR_S

NO_TIME: Final = f"no date and time from {FIRST_YEAR} to {LAST_YEAR}"
MAX_UNDATED_ROWS: Final = 20_000


def read_table(
    blocks: Iterable[Block], zone: ZoneInfo, options: ImportOptions, account: Account
) -> list[Series]:
    """Return a file's series in the file's order. Times without an offset are in `zone`."""
    head, blocks = _peek(blocks)
    if all(map(is_blank, head.rows)):
        raise UserError("it is empty. Download or save it again.")
    if is_nem12(head.rows):
        account.format = "NEM12"
        head, blocks = _peek(unfold_nem12(chain([head], blocks)))
    header = find_header(head.rows, options.time_column)
    if clock_columns(header):
        head, blocks = _peek(unfold_days(chain([_body(head, header)], blocks), header))
        header = find_header(head.rows, options.time_column)
    reader = _TableReader(header, _body(head, header).rows, options, account)
    for block in chain([_body(head, header)], blocks):
        reader.add(block)
    return list(reader.finish(zone))


def _peek(blocks: Iterable[Block]) -> tuple[Block, Iterator[Block]]:
    rest = iter(blocks)
    return next(rest, Block(np.zeros(0, np.int32), [])), rest


def _body(head: Block, header: Header) -> Block:
    return Block(head.lines[header.first_row :], head.rows[header.first_row :])


class _TableReader:
    def __init__(
        self, header: Header, rows: list[Row], options: ImportOptions, account: Account
    ) -> None:
        self._header, self._options, self._account = header, options, account
        sample = [row for row in rows[: 5 * HEAD_ROWS] if form_of(cell_at(row, header.time_column))]
        sample = sample[:HEAD_ROWS]
        self._format = format_of(header.names)
        if self._format.name:
            account.format = self._format.name
        self._times = find_time_columns(header, sample, options.time_column)
        self._columns = find_value_columns(header, sample, self._times.others, options, account)
        self._where = [
            (header.require(name, "--where"), words(text)) for name, text in options.where
        ]
        self._stamps, self._ends = TimeReader(self._times.stamp), TimeReader(self._times.end)
        self._numbers = NumberReader(options.decimal)
        self._registers = RegisterReader(self._columns, " ".join(header.facts("label")[:1]))
        self._banners = {words(" ".join(row)) for row in (*header.above, header.names)}
        self._undated = 0
        # For telling 1,234 kWh from 1,234 Wh, where the unit stands in a column of its own.
        unit_cell = "" if self._columns.unit is None else cell_at(sample[0], self._columns.unit)
        self._likely_unit = unit_named(unit_cell) or next(iter(options.unit), None)

    def add(self, block: Block) -> None:
        lines, rows = self._tidy(block)
        if not rows:
            return

        def column(index: int) -> list[str]:
            return list(map(itemgetter(index), rows))

        timed = self._stamps.add(column)
        if self._times.end:
            self._ends.add(column)
        self._registers.add(column, timed)
        self._account.rows += int(timed.sum())
        untimed = np.flatnonzero(~timed).tolist()
        for row in untimed:
            self._pass_over(int(lines[row]), rows[row])
        columns = self._columns
        read = [(value.column, value.unit) for value in (*columns.values, columns.power) if value]
        for index, unit in read + ([] if columns.coverage is None else [(columns.coverage, None)]):
            cells = column(index)
            for row in untimed:
                cells[row] = ""
            if columns.status is not None:
                zero = {cell for cell in set(column(columns.status)) if says(cell, "nothing_used")}
                statuses = zip(cells, column(columns.status), strict=True)
                cells = [
                    cell.strip() or ("0" if status in zero else "") for cell, status in statuses
                ]
            values = self._numbers.add(index, cells, unit or self._likely_unit)
            if len(bad := np.flatnonzero(np.isinf(values))):
                first = f"line {lines[bad[0]]}, {cells[bad[0]].strip()[:40]!r}"
                self._account.reject("not a number", len(bad), first)

    def _tidy(self, block: Block) -> Block:
        """Return the wanted rows, each as long as the header."""
        lines, rows = block
        if not all(map(any, rows)):
            filled = list(map(any, rows))
            lines, rows = lines[filled], list(compress(rows, filled))
        width = len(self._header.names)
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

    def _pass_over(self, line: int, row: Row) -> None:
        """Account for a row without a time: an empty one, a banner, a header or damage."""
        self._undated += 1
        if self._undated > max(MAX_UNDATED_ROWS, self._account.rows / 2):
            raise UserError(f"most of its rows up to line {line} have no date. Is it a table?")
        if is_blank(row) or words(" ".join(row)) in self._banners:
            return
        name = words(self._header.names[self._header.time_column])
        if name and words(row[self._header.time_column]) == name and self._account.rows:
            raise UserError(
                f"line {line} starts a second table with other columns. Put each in its own file."
            )
        self._account.rows += 1
        self._account.reject(NO_TIME, 1, f"line {line}, {', '.join(filter(None, row))[:60]!r}")

    def finish(self, home_zone: ZoneInfo) -> Iterator[Series]:
        options, columns = self._options, self._columns
        zone = options.timezone or stated_zone(self._header, self._times) or home_zone
        order = options.date_order or choose_order(self._stamps.dates)
        ends_days = self._stamps.ends_days()
        marks = options.stamps or self._times.marks or ("end" if ends_days else self._format.stamps)
        if ends_days and self._times.stamp[-1].form == "hour":
            self._stamps.start_counted_hours(order, zone)
            marks = "start"
        time_s, is_wall, length_s = self._finish_times(order)
        values = self._numbers.finish()
        if not values:
            raise UserError("no row is left to read. Check --where.")
        _void_damaged_rows([values[v.column] for v in columns.values if "energy" in v.quantities])
        for value in columns.values:
            name = self._header.title(value.column)
            split = self._registers.split(value, name, values[value.column], options, self._account)
            for label, quantity, sign, rows in split:
                series = Series(
                    name=label if columns.labels and len(columns.values) == 1 else name,
                    quantity=quantity,
                    sign=min(sign, value.sign),
                    time_s=time_s,
                    values=values[value.column],
                    length_s=length_s,
                    stamps="start" if self._times.end else marks,
                    kind=options.kind or self._format.kind,
                    held=self._format.held,
                )
                if quantity == "energy" and columns.power and columns.power.unit:
                    series.power_w = to_base(
                        values[columns.power.column].copy(), columns.power.unit
                    )
                    series.coverage = None if columns.coverage is None else values[columns.coverage]
                timed = ~np.isnan(time_s[rows])
                series = series.take(rows).take(timed)
                told = options.timezone is not None
                yield in_utc(series, is_wall[rows][timed], zone, self._account, told=told)

    def _finish_times(self, order: DateOrder) -> tuple[Floats, Mask, Seconds | None]:
        dated = self._stamps.dates != 0
        time_s, is_wall = self._stamps.finish(order)
        if count := int((dated & np.isnan(time_s)).sum()):
            self._account.reject(NO_TIME, count, f"an impossible date when read as {order}")
        if not self._times.end:
            return time_s, is_wall, None
        length_s = self._ends.finish(order)[0]
        length_s -= time_s
        if not self._ends.has_dates:
            # An end a little before its start lies in a repeated hour, not on the next day.
            length_s = (length_s + 2 * HOUR_S) % DAY_S - 2 * HOUR_S
        return time_s, is_wall, length_s.astype(np.float32)


def _void_damaged_rows(columns: list[Floats]) -> None:
    """A row's other tariffs or phases would pass for the whole of it."""
    if len(columns) > 1:
        damaged = np.logical_or.reduce([np.isinf(values) for values in columns])
        for values in columns:
            values[damaged] = np.nan
