"""Find the plain table in a sheet: its header, what stands above it, and any table beside it.

A sheet in another layout, such as a row a day, is first unfolded to a row a reading.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice, pairwise, zip_longest
from typing import Final

from dayshape.errors import UserError
from dayshape.importing.readers.cells import form_of, is_number
from dayshape.importing.readers.rows import (
    MAX_COLUMNS,
    NoReadingsError,
    Numbered,
    Row,
    RowBlock,
    cell_at,
    in_blocks,
    is_blank,
    numbered_rows,
    over_limit,
)
from dayshape.importing.vocabulary import (
    Format,
    flow_of,
    format_of,
    is_scaled_unit,
    says,
    stem,
    unit_in,
    unit_named,
    words,
)

HEAD_ROWS: Final = 200
# This many dated rows in a row are the start of a table.
BODY_ROWS: Final = 3
DAY_MINUTES: Final = 1440
# A channel's first letter gives its flow. Other letters are reactive power, voltage and the like.
NEM12_FLOWS: Final = {"E": "import", "B": "export", "N": "net"}
NEM12_NAMES: Final = ["start date", "start time", "end time", "nmi", "register", "value", "unit"]
# Australia's electricity market keeps one standard time all year.
NEM12_OFFSET: Final = "+10:00"


@dataclass(frozen=True)
class Header:
    """A table's names, the rows above them, and the first rows under them."""

    names: dict[int, str]  # by the sheet's column, and empty for one that has none
    above: list[Row]
    body: list[Row]
    time_column: int

    @cached_property
    def cells(self) -> dict[int, list[str]]:
        """A sample of each column, from the first rows that have a time."""
        dated = (row for row in self.body if form_of(cell_at(row, self.time_column)))
        sample = list(islice(dated, HEAD_ROWS))
        return {column: [cell_at(row, column) for row in sample] for column in self.names}

    @cached_property
    def format(self) -> Format:
        return format_of(self.names.values())

    def own(self, row: Row) -> Row:
        """Return the cells of a sheet's row that lie in this table."""
        return row[min(self.names) : max(self.names) + 1]

    def title(self, column: int) -> str:
        return self.names[column] or f"column {column + 1}"

    def listed(self) -> str:
        names = [repr(name[:60]) for name in self.names.values() if name]
        return ", ".join(names[:30]) or "no header"

    def named(self, name: str) -> int | None:
        """Return the column with this name or number, counted from 1."""
        exact = (column for column, own in self.names.items() if own == name.strip())
        alike = (column for column, own in self.names.items() if words(own) == words(name))
        numbered = (column for column in self.names if str(column + 1) == name)
        return next(chain(exact, alike, numbered), None)

    def heeds(self, name: str, whole: "Header") -> bool:
        """Say whether a name is not just that of a column in a table beside this one."""
        return self.named(name) is not None or whole.named(name) is None

    def require(self, name: str, option: str) -> int:
        if (column := self.named(name)) is None:
            raise UserError(f"{option} {name!r} is not among its columns: {self.listed()}.")
        return column

    def saying(self, meaning: str) -> list[int]:
        return [column for column, name in self.names.items() if says(name, meaning)]

    def facts(self, meaning: str) -> list[str]:
        """Return the values of a key above the header: after its colon, beside it or under it."""
        found = []
        for row, below in pairwise([*self.above, []]):
            for column, cell in enumerate(row):
                key, _, value = cell.partition(":")
                if says(key, meaning):
                    beside = cell_at(row, column + 1)
                    # In a list of keys and values, the cell below is the next key.
                    is_pair = column == 0 and beside and is_blank(row[2:])
                    under = "" if is_pair and not says(beside, "zone") else cell_at(below, column)
                    found += [value.strip()] if value.strip() else [under, beside]
        return list(filter(None, found))


def find_table(
    blocks: Iterator[RowBlock], title: str, time_names: tuple[str, ...]
) -> tuple[Header, Iterator[RowBlock]]:
    """Return a sheet's header, and the rows under it."""
    head, blocks = _peek(blocks)
    if unfold := _unfolder(head):
        head, blocks = _peek(in_blocks(unfold(numbered_rows(blocks))))
    header, first_row = _find_header(head, title, time_names)
    if clocks := _clock_columns(header):
        body = islice(numbered_rows(blocks), first_row, None)
        head, blocks = _peek(in_blocks(_unfold_days(header, clocks, body)))
        header, first_row = _find_header(head, title, time_names)
    under = RowBlock(next(blocks).lines[first_row:], head[first_row:])
    return header, map(partial(_no_wider, header), chain([under], blocks))


def _no_wider(header: Header, block: RowBlock) -> RowBlock:
    width = len(header.names)
    for line, row in numbered_rows([block] if block.width > width else []):
        if not is_blank(row[width:]) and form_of(row[header.time_column]):
            raise UserError(
                f"line {line} has more cells than the header. If its numbers hold commas, "
                "put them in quotes or save the file with another separator."
            )
    return block


def _peek(blocks: Iterator[RowBlock]) -> tuple[list[Row], Iterator[RowBlock]]:
    """Return the rows of the first block, and all the blocks."""
    first = next(blocks, RowBlock([], []))
    if all(map(is_blank, head := list(first.rows))):
        raise NoReadingsError("it is empty. Download or save it again.")
    return head, chain([first], blocks)


def _find_header(rows: list[Row], title: str, time_names: tuple[str, ...]) -> tuple[Header, int]:
    """Return the last row of names before the dates begin, and the number of the row after it."""
    filled = list(islice((n for n, row in enumerate(rows) if not is_blank(row)), 5 * HEAD_ROWS))
    rows = [rows[n] for n in filled]
    head = rows[:HEAD_ROWS]
    if max(map(len, head)) > MAX_COLUMNS:
        raise over_limit(f"{MAX_COLUMNS} columns")
    column = _time_column(head, time_names)
    dated = [n for n, row in enumerate(head) if form_of(cell_at(row, column))]
    body = next((n for n in dated if {*range(n, n + BODY_ROWS)} <= {*dated}), dated[-1])
    undated = [n for n in range(body) if n not in dated and len(head[n]) > 1]
    # Under a header may stand a row of units, and above the dates a damaged row.
    candidates = [n for n in undated if says(cell_at(head[n], column), "time")]
    candidates = candidates or [n for n in undated if not any(map(is_number, head[n]))]
    if not candidates:
        width = max(map(len, head[body : body + BODY_ROWS]))
        return Header(dict.fromkeys(range(width), ""), [[title]], rows, column), 0
    top = last = candidates[-1]
    if _only_units(head[top], column) and top - 1 in candidates:
        top -= 1
    elif top + 1 in undated and _only_units(head[top + 1], column):
        last += 1
    lines = head[top : last + 1]
    if _only_units(_joined(lines, column), column):
        # Inverters put a column's name some rows above its unit.
        lines[:0] = [row for row in head[:top] if _names_flows(row, column)][-1:]
    names = dict(enumerate(_joined(lines, column)))
    return Header(names, [[title], *head[:top]], rows[last + 1 :], column), filled[last] + 1


def _joined(lines: list[Row], time_column: int) -> Row:
    columns = zip_longest(*lines, [""] * (time_column + 1), fillvalue="")
    return [" ".join(" ".join(cells).split()) for cells in columns]


def _only_units(row: Row, time_column: int) -> bool:
    others = [cell for column, cell in enumerate(row) if column != time_column and words(cell)]
    if not cell_at(row, time_column):
        others = [unit_in(cell) or "" if is_scaled_unit(cell) else cell for cell in others]
    units = sum(unit_named(cell) is not None for cell in others)
    return units > 0 and 2 * units >= len(others) and not any(map(is_number, others))


def _names_flows(row: Row, time_column: int) -> bool:
    return not cell_at(row, time_column) and not {*map(flow_of, row)} <= {"plain", "ignored"}


def count_dates(rows: list[Row]) -> list[int]:
    """Return how many of each column's cells are dates, or numbers under a time's name."""
    counts = []
    for cells in zip_longest(*(row[:MAX_COLUMNS] for row in rows), fillvalue=""):
        dated = [n for n, cell in enumerate(cells) if form_of(cell) not in (None, "clock")]
        numbers = [n for n in dated if is_number(cells[n])]
        above = cells[: max(numbers, default=0)]
        is_named = any(says(cell, "time") for cell in above if not form_of(cell))
        # A meter's number may look like a count of seconds, but it stays the same.
        varies = len(numbers) == 1 or len({cells[n] for n in numbers}) > 1
        counts.append(len(dated) if is_named and varies else len(dated) - len(numbers))
    return counts


def _time_column(head: list[Row], time_names: tuple[str, ...]) -> int:
    if not any(counts := count_dates(head)):
        # A count of seconds, with no header or under a name that only the user knows.
        wanted = set(map(words, time_names or ("1",)))
        for column, cells in enumerate(zip_longest(*head, fillvalue="")):
            if str(column + 1) in wanted or (time_names and wanted & set(map(words, cells))):
                counts[column] = sum(form_of(cell) not in (None, "clock") for cell in cells)
    if not any(counts):
        advice = "Each row needs a time such as 2025-01-31 18:30"
        if any(form_of(cell) == "number" for row in head[-BODY_ROWS:] for cell in row):
            advice = "If a column counts seconds since 1970, name it with --time-column"
        sample = ", ".join(head[:2][-1])[:80]
        raise NoReadingsError(f"no rows with a date were found (a row reads {sample!r}). {advice}.")
    return next(column for column, count in enumerate(counts) if count >= 0.8 * max(counts))


def side_by_side(header: Header) -> list[Header]:
    """Split a header where tables stand beside each other, each with times of its own."""
    names = header.names
    columns = [[cell_at(row, column) for row in header.body[:HEAD_ROWS]] for column in names]
    valued = [n for n in names if any(map(is_number, columns[n][:BODY_ROWS]))]
    dated = [n for n in names if any(map(_is_written_date, columns[n][:BODY_ROWS]))]
    stems = list(map(stem, names.values()))
    times, edges = dated[:1], [0]
    for column in dated[1:]:
        # Whatever stands before the first table's time stands before a repeated one too.
        is_repeat = stems[column - dated[0] : column + 1] == stems[: dated[0] + 1]
        edge = column - dated[0] if is_repeat else column
        is_apart = not (names[column - 1] or any(columns[column - 1]))
        is_uneven = list(map(bool, columns[column])) != list(map(bool, columns[times[-1]]))
        is_own = stems[column] == stems[times[-1]] or is_apart or is_uneven
        both_valued = any(edges[-1] <= n < edge <= valued[-1] for n in valued)
        if is_own and both_valued and not says(names[column], "not_time"):
            times.append(column)
            edges.append(edge)
    if len(times) < 2:
        return [header]
    tables = []
    for time_column, (start, stop) in zip(times, pairwise([*edges, len(names)]), strict=True):
        own_names = {column: names[column] for column in range(start, stop)}
        above = [row[start:stop] for row in header.above]
        tables.append(Header(own_names, above, header.body, time_column))
    return tables


def _is_written_date(cell: str) -> bool:
    return form_of(cell) in ("date", "datetime") and not is_number(cell)


def _unfolder(head: list[Row]) -> Callable[[Numbered], Numbered] | None:
    """Return what turns a sheet that starts with these rows into a plain table, if it is none."""
    if {"200", "300"} <= {_digits(row, 0) for row in head[:50]}:
        return _unfold_nem12
    if words(" ".join(head[0][:3])) == "entity id type unit" and form_of(cell_at(head[0], 3)):
        return _unfold_energy_dashboard
    for top, (names, below) in enumerate(pairwise(head[:HEAD_ROWS])):
        if splits := _split_times(names, below):
            return partial(_join_times, top, splits)
    return None


def _unfold_nem12(rows: Numbered) -> Numbered:
    """Yield a header, and then a row for each interval of each channel of active energy."""
    yield 1, NEM12_NAMES
    channel: Row = []
    # A day is held back until the quality records that follow it have been seen.
    day: list[tuple[int, Row]] = []
    for line, row in rows:
        record = _digits(row, 0)
        if record == "200":
            channel = row
        elif record == "300":
            yield from day
            day = [(line, reading) for reading in _nem12_day(channel, row, line)]
        elif record == "400" and cell_at(row, 3).upper().startswith("N"):
            for _, reading in day[_nem12_count(row, 1, line) - 1 : _nem12_count(row, 2, line)]:
                reading[NEM12_NAMES.index("value")] = ""
    yield from day


def _digits(row: Row, column: int) -> str:
    """Return a whole number without the marks that a spreadsheet gave it."""
    return re.sub(r"[.,]0$|[.,\s](?=\d{3})", "", cell_at(row, column))


def _nem12_count(row: Row, column: int, line: int) -> int:
    digits = _digits(row, column)
    if not (digits.isdecimal() and len(digits) < 5 and 0 < int(digits) <= DAY_MINUTES):
        raise UserError(
            f"line {line}: its NEM12 {cell_at(row, 0) or 200} record has {digits[:20]!r} where "
            "minutes or an interval's number belong. Download the file again."
        )
    return int(digits)


def _nem12_day(channel: Row, row: Row, line: int) -> Iterator[Row]:
    suffix, minutes = cell_at(channel, 4).upper(), _nem12_count(channel, 8, line)
    if suffix[:1] not in NEM12_FLOWS:
        return
    count = DAY_MINUTES // minutes
    if not (quality := cell_at(row, count + 2)[:1].upper()).isalpha():
        raise UserError(
            f"line {line}: a NEM12 day of {minutes}-minute intervals needs {count} values and "
            "then a quality flag. Download the file again."
        )
    clocks = [f"{at // 60:02}:{at % 60:02}{NEM12_OFFSET}" for at in range(0, 1441, minutes)]
    date, meter, unit = _digits(row, 1), cell_at(channel, 1), cell_at(channel, 7)
    register = f"{NEM12_FLOWS[suffix[0]]} T{suffix[1:]}"
    for (start, end), value in zip(pairwise(clocks), row[2:], strict=False):
        yield [date, start, end, meter, register, "" if quality == "N" else value, unit]


def _unfold_energy_dashboard(rows: Numbered) -> Numbered:
    """Turn Home Assistant's table, which has a row a sensor and a column a time, on its side."""
    times, *sensors = islice((row for _, row in rows if len(row) > 3), MAX_COLUMNS + 2)
    if max(len(times), len(sensors)) > MAX_COLUMNS:
        raise over_limit(f"{MAX_COLUMNS} columns")
    counts: Counter[str] = Counter()
    names = ["start"]
    for entity, kind, unit, *_ in sensors:
        # Sensors of one kind add up, as tariffs do. A device is read only where it is named.
        counts[kind] += 1
        own = entity if words(kind).startswith("device") else f"T{counts[kind]}"
        names.append(f"{kind} {own} {unit}")
    yield 1, names
    for column in range(3, len(times)):
        yield 1, [cell_at(row, column) for row in (times, *sensors)]


# Columns that give a date or a time only together, the pattern that joins them, and its name.
_SplitTime = tuple[list[int], str, str]


def _split_times(names: Row, below: Row) -> list[_SplitTime]:
    """Return a header's columns of year, month and day, of hour and minute, and of AM or PM."""
    if not 2 < len(names) <= MAX_COLUMNS or any(cell[:1].isdecimal() for cell in names[:3]):
        return []
    date, clock = ("year", "month", "day"), ("hour_number", "minute")
    at = {part: n for n, name in enumerate(names) for part in date + clock if says(name, part)}
    found = []
    if at.keys() >= {*date} and not {"date", "datetime"} & set(map(form_of, below)):
        pattern = "{2} {1} {0}" if cell_at(below, at["month"]).isalpha() else "{}-{}-{}"
        found.append(([at[part] for part in date], pattern, "date"))
    if at.keys() >= {*clock} and cell_at(below, at["minute"]).isdecimal():
        found.append(([at[part] for part in clock], "{}:{:0>2}", "time"))
    for column, cell in enumerate(below):
        if column and words(cell) in ("am", "pm", "a m", "p m"):
            hour = at.get("hour_number", 0) if column - 1 == at.get("minute") else column - 1
            found.append(([hour, column], "{} {}", ""))
    return found


def _join_times(top: int, splits: list[_SplitTime], rows: Numbered) -> Numbered:
    """Join each split time into its first column. Other columns keep their numbers."""
    yield from islice(rows, top)
    for number, (line, row) in enumerate(rows):
        for columns, pattern, name in splits:
            cells = [cell_at(row, column) for column in columns]
            if len(row) > max(columns) and (not number or cells[0][:1].isdecimal()):
                for column in columns:
                    row[column] = ""
                row[columns[0]] = pattern.format(*cells) if number else name or cells[0]
        yield line, row


def _clock_columns(header: Header) -> dict[int, str]:
    """Return the columns named by a time or an hour's number, if there is a day's worth of them."""
    clocks = {column: name for column, name in header.names.items() if form_of(name) == "clock"}
    hours = {
        column: found[1]
        for column, name in header.names.items()
        if (found := re.fullmatch(r"(?:hour|hr|he?)? ?0?(\d\d?)", words(name)))
    }
    return clocks if len(clocks) >= 23 else hours if len(hours) in (24, 25) else {}


def _unfold_days(header: Header, clocks: dict[int, str], body: Numbered) -> Numbered:
    """Yield a header, and then a row for each time of day in each row of the body."""
    # A daily total is no reading, but its name may be the only one to give the unit.
    unit = next(filter(None, map(unit_in, header.names.values())), "")
    kept = {
        column: name
        for column, name in header.names.items()
        if not (column in clocks or unit_in(name) or says(name, "plain"))
    }
    time = "hour" if all(map(str.isdecimal, clocks.values())) else "time"
    yield from ((1, row) for row in header.above[1:])
    yield 1, [*kept.values(), time, f"value {unit}"]
    for line, row in body:
        shared = [cell_at(row, column) for column in kept]
        for column, clock in () if is_blank(row) else clocks.items():
            yield line, [*shared, clock, cell_at(row, column)]
