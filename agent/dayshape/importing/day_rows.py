"""Files with a row a day, unfolded to a row a reading: NEM12, and tables with times as columns."""

import re
from collections.abc import Iterable, Iterator
from typing import Final

import numpy as np

from dayshape.errors import UserError
from dayshape.importing import limits
from dayshape.importing.header import Header, cell_at, is_blank
from dayshape.importing.rows import Block, Row
from dayshape.importing.stamps import form_of
from dayshape.importing.vocabulary import says, unit_in

DAY_MINUTES: Final = 1440
# A suffix's first letter gives the flow. Other letters are reactive power, voltage and the like.
NEM12_FLOWS: Final = {"E": "import", "B": "export", "N": "net"}
NEM12_NAMES: Final = ["start date", "start time", "end time", "nmi", "register", "value", "unit"]
# Australia's electricity market keeps one standard time all year.
NEM12_OFFSET: Final = "+10:00"
MIN_TIME_COLUMNS: Final = 23


def is_nem12(rows: list[Row]) -> bool:
    return {"200", "300"} <= {_digits(row, 0) for row in rows[:50]}


def unfold_nem12(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield a header, and then a row for each interval of each active-energy channel."""
    channel: Row = []
    day: list[Row] = []
    rows, lines = [NEM12_NAMES], [1]
    total = 0
    for block in blocks:
        for line, row in zip(block.lines.tolist(), block.rows, strict=True):
            record = _digits(row, 0)
            if record == "200":
                channel = row
            elif record == "300":
                # A day is held back until the quality records that follow it have been seen.
                if len(rows) > 5000:
                    yield Block(np.array(lines, np.int32), rows)
                    rows, lines = [], []
                day = _nem12_day(channel, row, line)
                rows += day
                lines += [line] * len(day)
                if (total := total + len(day)) > limits.MAX_ROWS:
                    raise limits.too_large(f"{limits.MAX_ROWS:,} readings")
            elif record == "400" and cell_at(row, 3).upper().startswith("N"):
                for reading in day[_whole(row, 1, line) - 1 : _whole(row, 2, line)]:
                    reading[NEM12_NAMES.index("value")] = ""
    yield Block(np.array(lines, np.int32), rows)


def _digits(row: Row, column: int) -> str:
    """Return a whole number without the marks that a spreadsheet gave it."""
    return re.sub(r"[.,]0$|[.,\s](?=\d{3})", "", cell_at(row, column))


def _whole(row: Row, column: int, line: int) -> int:
    digits = _digits(row, column)
    if not (digits.isdecimal() and len(digits) < 5 and 0 < int(digits) <= DAY_MINUTES):
        raise UserError(
            f"line {line}: its NEM12 {cell_at(row, 0) or 200} record has {digits[:20]!r} where "
            "minutes or an interval's number belong. Download the file again."
        )
    return int(digits)


def _nem12_day(channel: Row, row: Row, line: int) -> list[Row]:
    suffix = cell_at(channel, 4).upper()
    minutes = _whole(channel, 8, line)
    if suffix[:1] not in NEM12_FLOWS:
        return []
    count = DAY_MINUTES // minutes
    quality = cell_at(row, count + 2)
    if not quality[:1].isalpha():
        raise UserError(
            f"line {line}: a NEM12 day of {minutes}-minute intervals needs {count} values and "
            "then a quality flag. Download the file again."
        )
    values = [""] * count if quality.upper().startswith("N") else row[2 : count + 2]
    clocks = [f"{at // 60:02}:{at % 60:02}{NEM12_OFFSET}" for at in range(0, 1441, minutes)]
    date, meter, unit = _digits(row, 1), cell_at(channel, 1), cell_at(channel, 7)
    register = f"{NEM12_FLOWS[suffix[0]]} T{suffix[1:]}"
    return [
        [date, start, end, meter, register, value, unit]
        for start, end, value in zip(clocks, clocks[1:], values, strict=False)
    ]


def clock_columns(header: Header) -> list[int]:
    """Return the columns named by a time of day, if the table has a day's worth of them."""
    columns = [column for column, name in enumerate(header.names) if form_of(name) == "clock"]
    return columns if len(columns) >= MIN_TIME_COLUMNS else []


def unfold_days(blocks: Iterable[Block], header: Header) -> Iterator[Block]:
    """Yield a header, and then a row for each time column of each row of the body."""
    clocks = clock_columns(header)
    others = [column for column in range(len(header.names)) if column not in clocks]
    # A daily total is no reading, but its name may be the only one to give the unit.
    unit = next(filter(None, map(unit_in, header.names)), "")
    kept = [c for c in others if not (unit_in(header.names[c]) or says(header.names[c], "plain"))]
    rows = [*header.above, [*(header.names[column] for column in kept), "time", f"value {unit}"]]
    lines = [1] * len(rows)
    for block in blocks:
        for line, row in zip(block.lines.tolist(), block.rows, strict=True):
            if not is_blank(row):
                shared = [cell_at(row, column) for column in kept]
                rows += ([*shared, header.names[clock], cell_at(row, clock)] for clock in clocks)
                lines += [line] * len(clocks)
            if len(rows) > 5000:
                yield Block(np.array(lines, np.int32), rows)
                rows, lines = [], []
    yield Block(np.array(lines, np.int32), rows)
