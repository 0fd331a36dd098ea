"""Unpack a zip archive or a workbook into plain files, one for each member or sheet.

Calamine holds a sheet as a full grid, so one stray cell in a far corner asks for gigabytes, and a
failed allocation ends the process that made it. This module therefore runs itself as a child with
limited memory, which writes each sheet as CSV.
"""

import csv
import json
import resource
import shutil
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Final

from dayshape.errors import UserError
from dayshape.importing.readers.rows import MAX_UNPACKED_BYTES, MIB, check_expansion, over_limit

MAX_TABLES: Final = 200
MAX_CELLS: Final = 20_000_000
MAX_MEMORY_BYTES: Final = 1024 * MIB
Member = tuple[Path, str, str]  # a file, its title and its encoding


def unpack(path: Path, folder: Path, encoding: str) -> Iterator[Member]:
    """Yield a workbook's sheets, or an archive's files and the sheets of any workbooks in it."""
    try:
        if _is_workbook(path):
            yield from _sheets(path, folder, "")
            return
        with zipfile.ZipFile(path) as archive:
            # macOS adds a hidden file for each real one.
            members = [
                one
                for one in archive.infolist()
                if not (one.is_dir() or Path(one.filename).name.startswith("."))
            ]
            if len(members) > MAX_TABLES:
                raise over_limit(f"{MAX_TABLES} files")
            for number, member in enumerate(members):
                own = folder / str(number)
                with archive.open(member) as source, own.open("wb") as target:
                    shutil.copyfileobj(source, target)
                if _is_workbook(own):
                    yield from _sheets(own, folder / f"{number}.sheets", member.filename)
                else:
                    yield own, member.filename, encoding
    # A password raises RuntimeError, and so does a method of packing that Python lacks.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise UserError(
            f"it cannot be unpacked ({error!s:.80}). Download it again, or unpack it yourself."
        ) from error


def _is_workbook(path: Path) -> bool:
    """Tell a workbook from other files. Any zip, as most workbooks are, must keep the limits."""
    with path.open("rb") as file:
        start = file.read(4)
    if start not in (b"PK\x03\x04", b"PK\x05\x06"):
        return start == b"\xd0\xcf\x11\xe0"
    with zipfile.ZipFile(path) as archive:
        # zipfile never reads past the size that a member declares.
        unpacked_bytes = sum(member.file_size for member in archive.infolist())
        check_expansion(path.stat().st_size, unpacked_bytes)
        if unpacked_bytes > MAX_UNPACKED_BYTES:
            raise over_limit(f"{MAX_UNPACKED_BYTES // MIB} MiB unpacked")
        return any(name.startswith("xl/") or name == "content.xml" for name in archive.namelist())


def _sheets(path: Path, folder: Path, book_title: str) -> Iterator[Member]:
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-P", "-m", __name__, str(path), str(folder)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode < 0 or "MemoryError" in done.stderr or "Cell limit" in done.stderr:
        raise over_limit(f"{MAX_CELLS:,} cells, empty ones too, or {MAX_MEMORY_BYTES // MIB:,} MiB")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2].rpartition("Error")[2].strip(": ")
        raise UserError(
            f"it cannot be read as a workbook ({cause[:80]}). Save it again without a password, "
            "or as CSV."
        )
    if len(titles := json.loads(done.stdout)) > MAX_TABLES:
        raise over_limit(f"{MAX_TABLES} sheets")
    for number, title in enumerate(titles):
        yield folder / f"{number}.csv", f"{book_title} {title}".strip(), "utf-8"


def _write_sheets(path: Path, folder: Path) -> list[str]:
    """Write 0.csv, 1.csv and so on, and return the sheets' titles."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    # Given a file and not a path, calamine goes by content. Portals name xlsx files `.xls`.
    with path.open("rb") as source:
        book = CalamineWorkbook.from_filelike(source)
    titles = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    cells = characters = 0
    for number, title in enumerate(titles):
        sheet = book.get_sheet_by_name(title, load_merged_cells=False)
        last_row, last_column = sheet.end or (0, 0)
        if (cells := cells + (last_row + 1) * (last_column + 1)) > MAX_CELLS:
            raise MemoryError
        margin = [""] * (sheet.start or (0, 0))[1]
        with (folder / f"{number}.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter="\t")
            for row in sheet.iter_rows(preserve_errors=True) if sheet.end else ():
                characters += writer.writerow([*margin, *map(cell_text, row)])
                if characters > MAX_UNPACKED_BYTES:
                    raise MemoryError
    return titles


def cell_text(value: object) -> str:
    """Write a typed cell so that the table reader cannot mistake it."""
    match value:
        case str():
            return value.replace("\n", " ")
        case float():
            # Ten decimals, so that 1.234 cannot pass for thousands.
            return f"{value:.0f}" if value.is_integer() else f"{value:.10f}"
        case datetime():
            # Times made by adding fractions of a day fall a hair short.
            return (value + timedelta(seconds=0.5)).isoformat(" ", "seconds")
        case timedelta():
            minutes = round(value.total_seconds() / 60)
            return f"{minutes // 60}:{minutes % 60:02}"
        case None:
            return ""
        case _:
            return str(getattr(value, "value", value))  # an error, such as #DIV/0!


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    json.dump(_write_sheets(Path(sys.argv[1]), Path(sys.argv[2])), sys.stdout)
