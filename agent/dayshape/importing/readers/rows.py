"""Blocks of rows of text, the limits that every file must keep, and CSV."""

import csv
import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dayshape.errors import UserError

MIB: Final = 2**20
MAX_ROWS: Final = 20_000_000
MAX_TEXT_BYTES: Final = 2048 * MIB
MAX_LINE_BYTES: Final = 64 * 1024
MAX_COLUMNS: Final = 2000
MAX_SERIES: Final = 1000
MAX_UNPACKED_BYTES: Final = 512 * MIB
MAX_TABLES: Final = 200
# Real readings shrink by 5 to 40 times. Small files may shrink by more.
MAX_EXPANSION: Final = 100
FREE_EXPANSION_BYTES: Final = 4 * MIB


def check_expansion(packed_bytes: int, expanded_bytes: int) -> None:
    if expanded_bytes > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed_bytes):
        raise UserError(
            f"it expands to over {MAX_EXPANSION} times its size, which is the limit. "
            "If it really holds readings, import them as a plain CSV file."
        )


def too_large(what: str) -> UserError:
    return UserError(f"it is over the limit of {what}. Split it, or leave out what is not needed.")


BLOCK_ROWS: Final = 5000
BLOCK_BYTES: Final = 256 * 1024
# A comma comes last, since it is also the decimal mark of files with another separator.
SEPARATORS: Final = "\t;|,"
MAX_CELL_LINES: Final = 8
UTF_16_ADVICE: Final = "If it is UTF-16, as Windows writes it, give --encoding utf-16-le."

Row = list[str]


class Grid:
    """Rows of one width in one flat list, from which a column is a slice."""

    def __init__(self, cells: list[str], width: int) -> None:
        self._cells, self.width = cells, width  # each row is followed by its line break

    def __len__(self) -> int:
        return len(self._cells) // (self.width + 1)

    def __getitem__(self, row: int) -> Row:
        first = row * (self.width + 1)
        return self._cells[first : first + self.width]

    def __iter__(self) -> Iterator[Row]:
        return map(list, zip(*map(self.column, range(self.width)), strict=True))

    def column(self, index: int) -> list[str]:
        return self._cells[index : -1 : self.width + 1]


Numbered = Iterator[tuple[int, Row]]  # rows, each with its line


class Block(NamedTuple):
    lines: NDArray[np.int32]  # where each row starts in the file, from 1
    rows: list[Row] | Grid


def numbered_rows(blocks: Iterable[Block]) -> Numbered:
    for lines, rows in blocks:
        yield from zip(lines.tolist(), rows, strict=True)


def in_blocks(rows: Iterable[tuple[int, Row]]) -> Iterator[Block]:
    """Gather rows, each with its line, that were made from another layout."""
    rest, total = iter(rows), 0
    while some := list(islice(rest, BLOCK_ROWS)):
        if (total := total + len(some)) > MAX_ROWS:
            raise too_large(f"{MAX_ROWS:,} readings")
        yield Block(np.array([line for line, _ in some], np.int32), [row for _, row in some])


def csv_blocks(file: io.BufferedReader, encoding: str) -> Iterator[Block]:
    packed = file.peek(2).startswith(b"\x1f\x8b")
    source = _Limited(gzip.GzipFile(fileobj=file), file.tell) if packed else _Limited(file, None)
    # A stray byte in a name or a note does no harm, and in a number it rejects the row.
    text = io.TextIOWrapper(io.BufferedReader(source), encoding, errors="replace")
    separator, first_line = "", 1
    try:
        while chunk := text.read(BLOCK_BYTES) + text.readline():
            if not separator:
                chunk = chunk.removeprefix("\ufeff")
                separator = _separator(chunk.split("\n", 500)[:500])
            if '"' in chunk and chunk.count('"') % 2:
                chunk += "".join(_rest_of_cell(text))
            count = chunk.count("\n")
            if first_line > 1 and (grid := _as_grid(chunk, count, separator)):
                yield Block(np.arange(first_line, first_line + count, dtype=np.int32), grid)
            elif chunk.strip():
                yield _split(io.StringIO(chunk).readlines(), separator, first_line)
            first_line += count
            if first_line > MAX_ROWS:
                raise too_large(f"{MAX_ROWS:,} rows")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"the gzip file is damaged ({error}). Download it again.") from error
    except csv.Error as error:
        raise UserError(f"a quote after line {first_line} is never closed. Remove it.") from error
    except UnicodeError as error:
        raise UserError(f"it is not {encoding} text ({error}). {UTF_16_ADVICE}") from error


class _Limited(io.RawIOBase):
    """Passes bytes on until they break a limit, so that nothing reads a huge line or file."""

    def __init__(self, source: io.BufferedIOBase, packed_bytes: Callable[[], int] | None) -> None:
        self._source, self._packed_bytes = source, packed_bytes
        self._total_bytes = self._line_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._source.read(min(len(buffer), MAX_LINE_BYTES))
        buffer[: len(data)] = data
        self._total_bytes += len(data)
        line_end = max(data.rfind(b"\n"), data.rfind(b"\r"))
        self._line_bytes = len(data) - line_end + (self._line_bytes if line_end < 0 else 0)
        if self._line_bytes > MAX_LINE_BYTES:
            raise UserError(
                f"a line is over the limit of {MAX_LINE_BYTES // 1024} KiB. Is this a CSV file?"
            )
        if self._total_bytes > MAX_TEXT_BYTES:
            raise too_large(f"{MAX_TEXT_BYTES // MIB} MiB of text")
        if self._packed_bytes:
            check_expansion(self._packed_bytes(), self._total_bytes)
        return len(data)


def _separator(lines: list[str]) -> str:
    if sum(line.count("\0") for line in lines) > sum(map(len, lines)) / 4:
        raise UserError(f"it is not UTF-8 text. {UTF_16_ADVICE}")
    splits = {
        separator: sum(
            sum(map(bool, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))) > 1
            for line in lines
            if separator in line
        )
        for separator in SEPARATORS
    }
    return next(each for each in SEPARATORS if splits[each] >= max(splits.values()) / 2)


def _rest_of_cell(text: io.TextIOWrapper) -> list[str]:
    lines = []
    for line in islice(text, MAX_CELL_LINES):
        lines.append(line)
        if line.count('"') % 2:
            break
    return lines


def _as_grid(text: str, count: int, separator: str) -> Grid | None:
    """Split lines at twice the csv module's speed, if they are alike and have no quotes."""
    width = text.count(separator, 0, text.find("\n")) + 1
    if '"' in text or f"\n{separator * (width - 1)}\n" in text:
        return None
    text = text.replace(f"{separator} ", separator).replace("\n", f"{separator}\n{separator}")
    cells = text.split(separator)
    alike = len(cells) == count * (width + 1) + 1 and set(cells[width :: width + 1]) == {"\n"}
    return Grid(cells, width) if alike and not cells[-1] else None


def _split(lines: list[str], separator: str, first_line: int) -> Block:
    rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    if len(rows) == len(lines):
        return Block(np.arange(first_line, first_line + len(rows), dtype=np.int32), rows)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    starts = first_line + np.array([0, *(reader.line_num for _ in reader)], np.int32)
    # An open quote would swallow the rows after it without a trace.
    if (swallowed := np.diff(starts) > MAX_CELL_LINES).any():
        raise UserError(f"line {starts[swallowed.argmax()]}: a quote is never closed. Remove it.")
    return Block(starts[:-1], rows)
