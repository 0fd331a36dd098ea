"""Rows of text in blocks, the limits that every file must keep, and the reading of CSV.

A file is never held whole. Ten years of minutes pass through a block at a time.
"""

import csv
import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, islice, pairwise
from pathlib import Path
from typing import Final, NamedTuple

from dayshape.errors import UserError

MIB: Final = 2**20
MAX_ROWS: Final = 20_000_000
MAX_TEXT_BYTES: Final = 2048 * MIB
MAX_UNPACKED_BYTES: Final = 512 * MIB
MAX_LINE_LENGTH: Final = 64 * 1024
MAX_CELL_LINES: Final = 8
MAX_COLUMNS: Final = 2000
# Real readings shrink by 5 to 40 times. Small files may shrink by more.
MAX_EXPANSION: Final = 100
FREE_EXPANSION_BYTES: Final = 4 * MIB
BLOCK_ROWS: Final = 5000
BLOCK_LENGTH: Final = 4 * MAX_LINE_LENGTH
# A comma comes last, since it is also the decimal mark of files with another separator.
SEPARATORS: Final = "\t;|,"
UTF_16_ADVICE: Final = "If it is UTF-16, as Windows writes it, give --encoding utf-16-le."

Row = list[str]
Numbered = Iterator[tuple[int, Row]]  # rows, each with its line


class NoReadingsError(UserError):
    """A table holds nothing to import, which is no fault where another beside it does."""


def over_limit(what: str) -> UserError:
    return UserError(f"it is over the limit of {what}. Split it, or leave out what is not needed.")


def check_expansion(packed_bytes: int, expanded_bytes: int) -> None:
    if expanded_bytes > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed_bytes):
        raise UserError(
            f"it expands to over {MAX_EXPANSION} times its size, which is the limit. "
            "If it really holds readings, import them as a plain CSV file."
        )


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def cell_at(row: Row, column: int) -> str:
    return row[column].strip() if column < len(row) else ""


class Grid:
    """Rows of one width, kept as columns."""

    def __init__(self, columns: list[list[str]]) -> None:
        self.columns = columns

    def __iter__(self) -> Iterator[Row]:
        return map(list, zip(*self.columns, strict=True))


class RowBlock(NamedTuple):
    lines: Sequence[int]  # where each row starts in the file, from 1
    rows: list[Row] | Grid

    @property
    def width(self) -> int:
        rows = self.rows
        return len(rows.columns) if isinstance(rows, Grid) else max(map(len, rows), default=0)

    def column(self, index: int) -> list[str]:
        if isinstance(self.rows, Grid) and index < self.width:
            return self.rows.columns[index]
        try:
            return [row[index] for row in self.rows]
        except IndexError:
            return [cell_at(row, index) for row in self.rows]

    def only(self, kept: list[bool]) -> "RowBlock":
        return RowBlock(list(compress(self.lines, kept)), list(compress(self.rows, kept)))


def numbered_rows(blocks: Iterable[RowBlock]) -> Numbered:
    for lines, rows in blocks:
        yield from zip(lines, rows, strict=True)


def in_blocks(rows: Numbered) -> Iterator[RowBlock]:
    total = 0
    while some := list(islice(rows, BLOCK_ROWS)):
        if (total := total + len(some)) > MAX_ROWS:
            raise over_limit(f"{MAX_ROWS:,} readings")
        yield RowBlock([line for line, _ in some], [row for _, row in some])


def csv_blocks(
    path: Path, encoding: str, progress: Callable[[float], None] = lambda _share: None
) -> Iterator[RowBlock]:
    """Yield the rows of a CSV file, which may be gzipped."""
    with path.open("rb") as file:
        source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        # A stray byte in a name or a note does no harm, and in a number it rejects the row.
        text = io.TextIOWrapper(source, encoding, errors="replace")
        separator, line, size = "", 1, path.stat().st_size
        try:
            while chunk := _whole_rows(text):
                check_expansion(file.tell(), source.tell())
                if source.tell() > MAX_TEXT_BYTES or line > MAX_ROWS:
                    raise over_limit(f"{MAX_ROWS:,} rows or {MAX_TEXT_BYTES // MIB} MiB of text")
                progress(file.tell() / size)
                if not separator:
                    chunk = chunk.removeprefix("\ufeff")
                    separator = _separator(chunk.split("\n", 500)[:500])
                lines = range(line, line + chunk.count("\n"))
                if line > 1 and (grid := _as_grid(chunk, len(lines), separator)):
                    yield RowBlock(lines, grid)
                elif chunk.strip():
                    yield _parse(io.StringIO(chunk).readlines(), separator, line)
                line = lines.stop
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"the gzip file is damaged ({error}). Download it again.") from error
        except csv.Error as error:
            raise UserError(f"a quote after line {line} is never closed. Remove it.") from error
        except UnicodeError as error:
            raise UserError(f"it is not {encoding} text ({error}). {UTF_16_ADVICE}") from error


def _whole_rows(text: io.TextIOBase) -> str:
    """Read a block of text, and on to the end of its line and of any quoted cell."""
    chunk = text.read(BLOCK_LENGTH) + text.readline(MAX_LINE_LENGTH)
    for _ in range(MAX_CELL_LINES):
        if '"' not in chunk or chunk.count('"') % 2 == 0:
            break
        chunk += text.readline(MAX_LINE_LENGTH)
    edges = range(0, len(chunk) + 1, MAX_LINE_LENGTH)
    if any(chunk.find("\n", start, stop) < 0 for start, stop in pairwise(edges)):
        raise UserError(
            f"a line is over the limit of {MAX_LINE_LENGTH // 1024} KiB. Is this a CSV file?"
        )
    return chunk


def _separator(lines: list[str]) -> str:
    """Return the first separator that splits at least half as many lines as any other."""
    if sum(line.count("\0") for line in lines) > sum(map(len, lines)) / 4:
        raise UserError(f"it is not UTF-8 text. {UTF_16_ADVICE}")

    def splits(line: str, separator: str) -> bool:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        return sum(map(bool, cells)) > 1

    counts = {one: sum(splits(line, one) for line in lines if one in line) for one in SEPARATORS}
    return next(one for one in SEPARATORS if counts[one] >= max(counts.values()) / 2)


def _as_grid(text: str, count: int, separator: str) -> Grid | None:
    """Split `count` lines at twice the csv module's speed, if they are alike and unquoted.

    Spaces around cells stay, since the readers of times, numbers and names all pass over them.
    """
    if '"' in text or not text.endswith("\n"):
        return None
    # Each line break becomes a cell, which falls in one column only if the rows are of one width.
    cells = text.replace("\n", f"{separator}\n{separator}").split(separator)
    stride = cells.index("\n") + 1
    if len(cells) != count * stride + 1 or cells[stride - 1 :: stride].count("\n") != count:
        return None
    return Grid([cells[column:-1:stride] for column in range(stride - 1)])


def _parse(lines: list[str], separator: str, first_line: int) -> RowBlock:
    rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    if len(rows) == len(lines):
        return RowBlock(range(first_line, first_line + len(rows)), rows)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    starts = [first_line, *(first_line + reader.line_num for _ in reader)]
    # An open quote would swallow the rows after it without a trace.
    for start, stop in pairwise(starts):
        if stop - start > MAX_CELL_LINES:
            raise UserError(f"line {start}: a quote is never closed. Remove it.")
    return RowBlock(starts[:-1], rows)
