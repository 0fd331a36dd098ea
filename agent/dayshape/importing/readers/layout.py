"""Find a table's header among what surrounds it, and unfold other layouts to a row a reading."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise, zip_longest
from typing import Final, NamedTuple

from dayshape.errors import UserError
from dayshape.importing.readers.numbers import is_number
from dayshape.importing.readers.rows import MAX_COLUMNS, Numbered, Row, too_large
from dayshape.importing.readers.stamps import form_of
from dayshape.importing.vocabulary import (
    NoReadingsError,
    flow_of,
    flows_in_title,
    is_scaled_unit,
    says,
    unit_in,
    unit_named,
    words,
)

HEAD_ROWS: Final = 200
# This many dated rows in a row are the start of a table.
BODY_ROWS: Final = 3


@dataclass(frozen=True)
class Header:
    names: list[str]  # empty for a column that has none
    above: list[Row]
    first_row: int  # of the table's body
    time_column: int

    def title(self, column: int) -> str:
        return self.names[column] or f"column {column + 1}"

    def listed(self) -> str:
        return ", ".join(repr(name[:60]) for name in self.names[:30] if name) or "no header"

    def named(self, name: str) -> int | None:
        """Return the column with this name or number, counted from 1."""
        for plain in (str.strip, words):
            if plain(name) in (names := list(map(plain, self.names))):
                return names.index(plain(name))
        known = name in map(str, range(1, len(self.names) + 1))
        return int(name) - 1 if known else None

    def require(self, name: str, option: str) -> int:
        if (column := self.named(name)) is None:
            raise UserError(f"{option} {name!r} is not among its columns: {self.listed()}.")
        return column

    def saying(self, meaning: str) -> list[int]:
        return [column for column, name in enumerate(self.names) if says(name, meaning)]

    def facts(self, meaning: str) -> list[str]:
        """Return the cells under and beside a key above the header."""
        found = []
        for row, below in pairwise([*self.above, []]):
            for column, cell in enumerate(row):
                key, _, value = cell.partition(":")
                if says(key, meaning):
                    beside = cell_at(row, column + 1)
                    # In a list of keys and values, the cell below is the next key.
                    is_pair = column == 0 and beside and is_blank(row[2:])
                    if value.strip():
                        found.append(value)
                    elif is_pair and not says(beside, "zone"):
                        found.append(beside)
                    else:
                        found += [cell_at(below, column), beside]
        return [cell.strip() for cell in found if cell.strip()]

    def subject(self, name: str) -> str:
        """Return the words above the header that give the flow of a column that does not."""
        if flow_of(name) not in ("plain", "use"):
            return ""
        stated = [fact for fact in self.facts("label") if flow_of(fact) not in ("plain", "ignored")]
        stated += [fact for fact in self.facts("unit") if says(fact, "gas_unit")]
        if stated:
            return stated[0]
        cells = [cell for row in self.above for cell in row]
        titles = [flows_in_title(cell) for cell in cells]
        flows = {flow: phrase for title in titles for flow, phrase in title.items()}
        if "gas" in flows and not any(says(cell, "electric") for cell in (*cells, *self.names)):
            return flows["gas"]
        if "import" in flows:
            return "" if "export" in flows else flows["import"]
        if any("export" in title and "use" not in title for title in titles):
            return flows["export"]
        return "" if "use" in flows or flow_of(name) == "use" else flows.get("solar", "")


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def cell_at(row: Row, column: int) -> str:
    return row[column].strip() if column < len(row) else ""


def time_counts(rows: list[Row]) -> list[int]:
    """Return how many of each column's cells are dates, or numbers under a time's name."""
    counts = []
    for cells in zip_longest(*(row[:MAX_COLUMNS] for row in rows), fillvalue=""):
        dated = [row for row, cell in enumerate(cells) if form_of(cell) not in (None, "clock")]
        numbers = [row for row in dated if is_number(cells[row])]
        count = len(dated) - len(numbers)
        if numbers:
            # A meter's number may look like a count of seconds, but it stays the same.
            names = [cell for cell in cells[: numbers[-1]] if words(cell) and not is_number(cell)]
            names = [name for name in names if form_of(name) is None and not unit_named(name)]
            varies = len(numbers) == 1 or len({cells[row] for row in numbers}) > 1
            count += len(numbers) * (varies and any(says(name, "time") for name in names))
        counts.append(count)
    return counts


def find_header(rows: list[Row], time_names: tuple[str, ...]) -> Header:
    """Return the header in a file's first rows: the last row of names before the dates begin."""
    filled = [index for index, row in enumerate(rows) if not is_blank(row)][:HEAD_ROWS]
    head = [rows[index] for index in filled]
    if max(map(len, head), default=0) > MAX_COLUMNS:
        raise too_large(f"{MAX_COLUMNS} columns")
    column = _time_column(head, time_names)
    dated = [form_of(cell_at(row, column)) is not None for row in head]
    runs = (row for row in range(len(head)) if dated[row : row + BODY_ROWS] == [True] * BODY_ROWS)
    body = next(runs, len(dated) - 1 - dated[::-1].index(True))
    undated = [row for row in range(body) if not dated[row] and len(head[row]) > 1]
    named = [row for row in undated if says(cell_at(head[row], column), "time")]
    # Under a header may stand a row of units, and above the dates a damaged row.
    candidates = named or [row for row in undated if not any(map(is_number, head[row]))]
    width = max(len(row) for row in head[body : body + BODY_ROWS])
    if not candidates:
        return Header([""] * width, [], 0, column)
    top = last = candidates[-1]
    if _only_units(head[top], column) and top - 1 in candidates:
        top -= 1
    elif top + 1 in undated and _only_units(head[top + 1], column):
        last += 1
    parts = zip_longest(*head[top : last + 1], fillvalue="")
    names = [" ".join(" ".join(cells).split()) for cells in parts]
    names += [""] * (column + 1 - len(names))
    if _only_units(names, column):
        # Inverters put a column's name some rows above its unit.
        named_above = (row for row in head[:top][::-1] if _names_flows(row, column))
        own = next(named_above, [])
        names = [f"{cell_at(own, n)} {name}".strip() for n, name in enumerate(names)]
    return Header(names, head[:top], filled[last] + 1, column)


def _only_units(row: Row, time_column: int) -> bool:
    others = [cell for column, cell in enumerate(row) if column != time_column and words(cell)]
    if not cell_at(row, time_column):
        others = [unit_in(cell) or "" if is_scaled_unit(cell) else cell for cell in others]
    units = sum(unit_named(cell) is not None for cell in others)
    return units > 0 and 2 * units >= len(others) and not any(map(is_number, others))


def _names_flows(row: Row, time_column: int) -> bool:
    return not cell_at(row, time_column) and any(
        flow_of(cell) not in ("plain", "ignored") for cell in row
    )


def side_by_side(header: Header, rows: list[Row]) -> list[tuple[Header, range]]:
    """Return the tables that stand beside each other, each with times of its own.

    Every header keeps the file's numbering of columns, with no names left of its own.
    """
    columns = [[cell_at(row, n) for row in rows[:HEAD_ROWS]] for n in range(len(header.names))]
    dated = [
        n
        for n, cells in enumerate(columns)
        if any(form_of(cell) in ("date", "datetime") and not is_number(cell) for cell in cells[:3])
    ]
    valued = [n for n, cells in enumerate(columns) if any(map(is_number, cells[:BODY_ROWS]))]
    stems = [re.sub(r"[\d ]", "", words(name)) for name in header.names]
    firsts, edges = dated[:1], [0]
    for column in dated[1:]:
        first = firsts[-1]
        # Whatever stands before the first table's time stands before a repeated one too.
        lead = firsts[0] if stems[column - firsts[0] : column + 1] == stems[: firsts[0] + 1] else 0
        apart = not (header.names[column - 1] or any(columns[column - 1]))
        uneven = list(map(bool, columns[column])) != list(map(bool, columns[first]))
        own = stems[column] == stems[first] or apart or uneven
        both_valued = any(edges[-1] <= n < column - lead <= max(valued) for n in valued)
        if own and both_valued and not says(header.names[column], "not_time"):
            firsts.append(column)
            edges.append(column - lead)
    if len(firsts) < 2:
        return [(header, range(len(header.names)))]
    spans = [range(*pair) for pair in pairwise([*edges, len(header.names)])]
    return [
        (
            replace(
                header,
                names=within(header.names, span),
                above=[within(row, span) for row in header.above],
                time_column=first,
            ),
            span,
        )
        for first, span in zip(firsts, spans, strict=True)
    ]


def within(row: Row, columns: range) -> Row:
    return [""] * columns.start + row[columns.start : columns.stop]


def _time_column(head: list[Row], time_names: tuple[str, ...]) -> int:
    counts = time_counts(head)
    if not any(counts):
        # A count of seconds, with no header or under a name that only the user knows.
        wanted = set(map(words, time_names))
        for column, cells in enumerate(zip_longest(*head, fillvalue="")):
            if wanted & {str(column + 1), *map(words, cells)} or (column == 0 and not wanted):
                counts[column] = sum(form_of(cell) not in (None, "clock") for cell in cells)
    if not any(counts):
        sample = ", ".join(head[min(len(head) - 1, 1)])[:80] if head else ""
        epochs = any(form_of(cell) == "number" for row in head[-BODY_ROWS:] for cell in row)
        advice = "If a column counts seconds since 1970, name it with --time-column"
        raise NoReadingsError(
            f"no rows with a date were found{f' (one row reads {sample!r})' if sample else ''}. "
            f"{advice if epochs else 'Each row needs a time such as 2025-01-31 18:30'}."
        )
    return next(column for column, count in enumerate(counts) if count >= 0.8 * max(counts))


DAY_MINUTES: Final = 1440
# A suffix's first letter gives the flow. Other letters are reactive power, voltage and the like.
NEM12_FLOWS: Final = {"E": "import", "B": "export", "N": "net"}
NEM12_NAMES: Final = ["start date", "start time", "end time", "nmi", "register", "value", "unit"]
# Australia's electricity market keeps one standard time all year.
NEM12_OFFSET: Final = "+10:00"
MIN_TIME_COLUMNS: Final = 23


def unfolder(head: list[Row]) -> Callable[[Numbered], Numbered] | None:
    """Return what turns a file that starts with these rows into a plain table, if it is none."""
    if {"200", "300"} <= {_digits(row, 0) for row in head[:50]}:
        return unfold_nem12
    if words(" ".join(head[0][:3])) == "entity id type unit" and form_of(cell_at(head[0], 3)):
        return _unfold_energy_dashboard
    for top, (names, below) in enumerate(pairwise(head[:HEAD_ROWS])):
        if splits := _split_times(names, below):
            return partial(_join_times, top, splits)
    return None


def unfold_nem12(rows: Numbered) -> Numbered:
    """Yield a header, and then a row for each interval of each active-energy channel."""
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
            for _, reading in day[_whole(row, 1, line) - 1 : _whole(row, 2, line)]:
                reading[NEM12_NAMES.index("value")] = ""
    yield from day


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


def _unfold_energy_dashboard(rows: Numbered) -> Numbered:
    """Turn Home Assistant's table, which has a row a sensor and a column a time, on its side."""
    every = (row for _, row in rows if len(row) > 3)
    header, *sensors = islice(every, MAX_COLUMNS + 2)
    if max(len(header), len(sensors)) > MAX_COLUMNS:
        raise too_large(f"{MAX_COLUMNS} columns")
    counts: Counter[str] = Counter()
    names = ["start"]
    for entity, kind, unit, *_ in sensors:
        # Sensors of one kind add up, as tariffs do. A device is read only where it is named.
        counts[kind] += 1
        own = entity if kind.startswith("device") else f"T{counts[kind]}"
        names.append(f"{kind} {own} {unit}")
    yield 1, names
    for column in range(3, len(header)):
        yield 1, [cell_at(row, column) for row in (header, *sensors)]


class _SplitTime(NamedTuple):
    """Columns that give a date or a time of day only together, and are joined into the first."""

    columns: list[int]
    pattern: str
    name: str | None  # for the joined column


def _split_times(names: Row, below: Row) -> list[_SplitTime]:
    """Return a header's columns of year, month and day, of hour and minute, and of AM or PM."""
    if not 2 < len(names) <= MAX_COLUMNS or any(cell[:1].isdecimal() for cell in names[:3]):
        return []
    parts = ("year", "month", "day", "hour_number", "minute")
    at = {part: n for n, name in enumerate(names) for part in parts if says(name, part)}
    found = []
    if at.keys() >= {*parts[:3]} and not {"date", "datetime"} & set(map(form_of, below)):
        pattern = "{2} {1} {0}" if cell_at(below, at["month"]).isalpha() else "{}-{}-{}"
        found.append(_SplitTime([at["year"], at["month"], at["day"]], pattern, "date"))
    if at.keys() >= {*parts[3:]} and cell_at(below, at["minute"]).isdecimal():
        found.append(_SplitTime([at["hour_number"], at["minute"]], "{}:{:0>2}", "time"))
    for column, cell in enumerate(below):
        if column and words(cell) in ("am", "pm", "a m", "p m"):
            clock = at.get("hour_number", 0) if column - 1 == at.get("minute") else column - 1
            found.append(_SplitTime([clock, column], "{} {}", None))
    return found


def _join_times(top: int, splits: list[_SplitTime], rows: Numbered) -> Numbered:
    """Join the cells of each split time from the header on. Other columns keep their numbers."""
    yield from islice(rows, top)
    for number, (line, row) in enumerate(rows):
        for columns, pattern, name in splits:
            cells = [cell_at(row, column) for column in columns]
            if len(row) > max(columns) and (not number or cells[0][:1].isdecimal()):
                for column in columns:
                    row[column] = ""
                row[columns[0]] = pattern.format(*cells) if number else name or cells[0]
        yield line, row


def clock_columns(header: Header) -> dict[int, str]:
    """Return the columns named by a time or an hour's number, if there is a day's worth of them."""
    clocks = {n: name for n, name in enumerate(header.names) if form_of(name) == "clock"}
    numbered = (re.fullmatch(r"(?:hour|hr|he?)? ?0?(\d\d?)", words(name)) for name in header.names)
    hours = {n: found[1] for n, found in enumerate(numbered) if found}
    if len(clocks) < MIN_TIME_COLUMNS and len(hours) in (24, 25):
        return hours
    return clocks if len(clocks) >= MIN_TIME_COLUMNS else {}


def unfold_days(body: Numbered, header: Header) -> Numbered:
    """Yield a header, and then a row for each time column of each row of the body."""
    clocks = clock_columns(header)
    others = [column for column in range(len(header.names)) if column not in clocks]
    # A daily total is no reading, but its name may be the only one to give the unit.
    unit = next(filter(None, map(unit_in, header.names)), "")
    kept = [c for c in others if not (unit_in(header.names[c]) or says(header.names[c], "plain"))]
    time = "hour" if all(map(str.isdecimal, clocks.values())) else "time"
    yield from ((1, row) for row in header.above)
    yield 1, [*(header.names[column] for column in kept), time, f"value {unit}"]
    for line, row in body:
        if not is_blank(row):
            shared = [cell_at(row, column) for column in kept]
            yield from ((line, [*shared, clock, cell_at(row, n)]) for n, clock in clocks.items())
