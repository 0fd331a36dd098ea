"""A table of prices: one column of plain numbers, by the time at which each starts to apply."""

from itertools import chain
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.config.tariff import PriceFile
from dayshape.errors import UserError
from dayshape.importing import DECIMAL_MARKS
from dayshape.importing.series import Account, Series, in_order
from dayshape.importing.table.layout import HEAD_ROWS, Header, cell_at, find_header, is_blank
from dayshape.importing.table.numbers import NumberReader, is_number
from dayshape.importing.table.rows import Row, csv_blocks
from dayshape.importing.table.stamps import choose_order, form_of
from dayshape.importing.table.times import TimeReader, find_time_columns, in_utc, stated_zone


def read_column(source: PriceFile, home_zone: ZoneInfo) -> Series:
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
    series = Series(header.title(column), "power", 1, time_s, numbers.finish()[column])
    series.stamps, dated = marks, ~np.isnan(time_s)
    zone = source.timezone or stated_zone(header, times, sample) or home_zone
    told = source.timezone is not None
    series = in_utc(series.take(dated), is_wall[dated], zone, Account(), told=told)
    if np.isnan(series.values).all():
        raise UserError("it holds no prices.")
    return in_order(series, home_zone, Account())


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
