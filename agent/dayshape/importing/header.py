"""Find a table's header among the titles, banners and account details around it."""

from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import Final

from dayshape.errors import UserError
from dayshape.importing import limits
from dayshape.importing.numbers import is_number
from dayshape.importing.rows import Row
from dayshape.importing.stamps import form_of
from dayshape.importing.vocabulary import says, unit_named, words

HEAD_ROWS: Final = 200
RUN_ROWS: Final = 3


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
                    found += [value, *below[column : column + 1], *row[column + 1 : column + 2]]
        return [cell.strip() for cell in found if cell.strip()]


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def cell_at(row: Row, column: int) -> str:
    return row[column].strip() if column < len(row) else ""


def time_counts(rows: list[Row]) -> list[int]:
    """Return how many of each column's cells are dates, or numbers under a time's name."""
    counts = []
    for cells in zip_longest(*(row[: limits.MAX_COLUMNS] for row in rows), fillvalue=""):
        forms = [form_of(cell) if cell else None for cell in cells]
        dates = [
            cell for cell, form in zip(cells, forms, strict=True) if form not in (None, "clock")
        ]
        named = bool(dates) and any(says(cell, "time") for cell in cells if not is_number(cell))
        counts.append(sum(named or not is_number(cell) for cell in dates))
    return counts


def find_header(rows: list[Row], time_names: tuple[str, ...]) -> Header:
    """Return the header in a file's first rows: the last row of names before the dates begin."""
    filled = [index for index, row in enumerate(rows) if not is_blank(row)][:HEAD_ROWS]
    head = [rows[index] for index in filled]
    if max(map(len, head), default=0) > limits.MAX_COLUMNS:
        raise limits.too_large(f"{limits.MAX_COLUMNS} columns")
    column = _time_column(head, time_names)
    dated = [form_of(cell_at(row, column)) is not None for row in head]
    runs = (row for row in range(len(head)) if dated[row : row + RUN_ROWS] == [True] * RUN_ROWS)
    body = next(runs, len(dated) - 1 - dated[::-1].index(True))
    undated = [row for row in range(body) if not dated[row] and len(head[row]) > 1]
    named = [row for row in undated if says(cell_at(head[row], column), "time")]
    # Under a header may stand a row of units, and above the dates a damaged row.
    candidates = named or [row for row in undated if not any(map(is_number, head[row]))]
    width = max(len(row) for row in head[body : body + RUN_ROWS])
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
    return Header(names, head[:top], filled[last] + 1, column)


def _only_units(row: Row, time_column: int) -> bool:
    others = [cell for column, cell in enumerate(row) if column != time_column and words(cell)]
    units = sum(unit_named(cell) is not None for cell in others)
    return units > 0 and 2 * units >= len(others) and not any(map(is_number, others))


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
        raise UserError(
            f"no rows with a date were found{f' (one row reads {sample!r})' if sample else ''}. "
            "It should be a CSV or xlsx table with times such as 2025-01-31 18:30; "
            "for epoch times, give --time-column."
        )
    return next(column for column, count in enumerate(counts) if count >= 0.8 * max(counts))
