"""A sheet of an xlsx workbook as the blocks of text rows that its CSV would give."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, Final

import numpy as np
import openpyxl

from dayshape.errors import UserError
from dayshape.importing.filetypes.rows import (
    MAX_COLUMNS,
    MAX_LINE_BYTES,
    MAX_WORKBOOK_BYTES,
    MAX_WORKBOOK_PART_BYTES,
    MIB,
    Block,
    Row,
    check_expansion,
    too_large,
)
from dayshape.importing.table.layout import time_counts
from dayshape.importing.vocabulary import words

BLOCK_ROWS: Final = 1000
SHEET_ROWS: Final = 2**20
MAX_SHEETS: Final = 100


def workbook_blocks(file: io.BufferedReader, sheet_name: str | None) -> Iterator[Block]:
    with _readable():
        _check_size(file)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with closing(book):
        with _readable():
            rows = _rows(_choose(book.worksheets, sheet_name))
        for first in range(1, SHEET_ROWS + 1, BLOCK_ROWS):
            with _readable():
                block = list(islice(rows, BLOCK_ROWS))
            if not block:
                return
            yield Block(np.arange(first, first + len(block), dtype=np.int32), block)
        raise too_large(f"{SHEET_ROWS:,} rows in a sheet")


@contextmanager
def _readable() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            yield
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise UserError(
            f"it cannot be read as an xlsx workbook ({error!s:.80}). Save it again, or as CSV."
        ) from error


def _check_size(file: io.BufferedReader) -> None:
    # zipfile never reads past the size that an entry declares.
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
    if not any(part.filename.startswith("xl/") for part in parts):
        raise UserError("it is a zip archive, not an xlsx workbook. Unpack it, or save it as CSV.")
    total_bytes = sum(part.file_size for part in parts)
    check_expansion(file.seek(0, io.SEEK_END), total_bytes)
    if total_bytes > MAX_WORKBOOK_BYTES:
        raise too_large(f"{MAX_WORKBOOK_BYTES // MIB} MiB unpacked")
    held = (part.file_size for part in parts if not part.filename.startswith("xl/worksheets/"))
    if sum(held) > MAX_WORKBOOK_PART_BYTES:
        raise too_large(f"{MAX_WORKBOOK_PART_BYTES // MIB} MiB beside sheets")


def _choose(sheets: list[Any], name: str | None) -> Any:
    if len(sheets) > MAX_SHEETS:
        raise too_large(f"{MAX_SHEETS} sheets")
    if name is not None:
        found = [sheet for sheet in sheets if words(sheet.title) == words(name)]
    else:
        times = [max(time_counts(list(islice(_rows(sheet), 100))), default=0) for sheet in sheets]
        # A cover sheet may hold a date or two.
        found = [
            sheet for sheet, count in zip(sheets, times, strict=True) if count >= min(max(times), 4)
        ]
    if len(found) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in found or sheets)
        raise UserError(f"choose one of its sheets with --sheet: {titles}.")
    return found[0]


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # exporters often declare a size of one cell
    for row in sheet.iter_rows(values_only=True):
        cells = [_text(value) for value in row[: MAX_COLUMNS + 1]]
        while cells and not cells[-1]:
            cells.pop()
        if sum(map(len, cells)) > MAX_LINE_BYTES:
            raise too_large(f"{MAX_LINE_BYTES // 1024} KiB in a row")
        yield cells


def _text(value: object) -> str:
    match value:
        case None:
            return ""
        case float() if not value.is_integer():
            return f"{value:.10f}"  # so that 1.234 cannot pass for thousands
        case datetime():
            # Times made by adding fractions of a day fall a hair short.
            return (value + timedelta(seconds=0.5)).isoformat(" ", "seconds")
        case timedelta():
            minutes = round(value.total_seconds() / 60)
            return f"{minutes // 60}:{minutes % 60:02}"
        case _:
            return str(value)
