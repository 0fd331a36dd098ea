"""Tell what kind of file it is, open it up, and return the series of the tables in it."""

import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final
from zoneinfo import ZoneInfo

import msgspec

from dayshape.errors import UserError
from dayshape.importing.options import ImportOptions
from dayshape.importing.readers.layout import time_counts
from dayshape.importing.readers.rows import (
    MAX_TABLES,
    MAX_UNPACKED_BYTES,
    MIB,
    Block,
    check_expansion,
    csv_blocks,
    too_large,
)
from dayshape.importing.readers.table import read_tables
from dayshape.importing.series import RawSeries, RowTally, Table, join_tables
from dayshape.importing.vocabulary import NoReadingsError, flow_of, words

_TEXT: Final = rb"(?:\xef\xbb\xbf)?\s*"
# How each kind of file starts. Anything else is taken for CSV.
KINDS: Final = {
    "database": rb"SQLite format 3\0",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "workbook": rb"\xd0\xcf\x11\xe0",
    "a web page": _TEXT + rb"<(!doctype html|html|table|meta)",
    "xml": _TEXT + rb"<(\?xml|!--|[\w:]+[^>]*xmlns)",
    "json": _TEXT + rb'(\[\s*[\[{]|\{\s*")',
    "a PDF document": rb"%PDF",
    "a Parquet file": rb"PAR1",
    "a picture": rb"\x89PNG|\xff\xd8\xff",
    "an archive other than zip or gzip": rb"7z\xbc\xaf|Rar!|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
}
# A cover sheet may hold a date or two.
LEAST_DATED_ROWS: Final = 4


def read_series(
    path: Path,
    zone: ZoneInfo,
    options: ImportOptions,
    account: RowTally,
    progress: Callable[[float], None],
) -> list[RawSeries]:
    # The size and position of a pipe are unknown, and the limits need both.
    if path.exists() and not path.is_file():
        raise UserError("it is not a regular file. Save the data to a file first.")
    if (kind := _kind(path)) == "database":
        from dayshape.importing.readers.statistics import read_statistics

        return read_statistics(path, options, account)
    if kind not in ("zip", "workbook"):
        sheet = _Sheet(path, "", kind, options.encoding)
        return join_tables(sheet.read(zone, options, "", progress), account)
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="dayshape-") as folder:
        sheets = _choose(list(_unpack(path, Path(folder), options.encoding)), options.sheet)
        return join_tables(list(_read_all(sheets, zone, options, account, progress)), account)


def _kind(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(1024)
    return next((kind for kind in KINDS if re.match(KINDS[kind], start, re.IGNORECASE)), "csv")


@dataclass(frozen=True)
class _Sheet:
    """A plain file, a member of a zip archive, or a workbook's sheet."""

    path: Path
    title: str
    kind: str
    encoding: str

    def read(
        self, zone: ZoneInfo, options: ImportOptions, title: str, progress: Callable[[float], None]
    ) -> list[Table]:
        if self.kind not in ("csv", "json", "xml"):
            what = self.kind if " " in self.kind else f"a {self.kind} inside an archive"
            raise NoReadingsError(f"it is {what}, which is not read. Save its table as CSV.")
        with self.path.open("rb") as file:
            if self.kind == "csv":
                blocks = _reporting(csv_blocks(file, self.encoding), file, progress)
                return read_tables(blocks, zone, options, title)
            from dayshape.importing.readers.documents import json_blocks, read_green_button

            if self.kind == "xml":
                return read_green_button(file, options)
            return read_tables(json_blocks(file), zone, options, title)

    def dated_rows(self) -> int:
        if self.kind != "csv":
            return LEAST_DATED_ROWS
        try:
            with self.path.open("rb") as file:
                head = next(csv_blocks(file, self.encoding), None)
        except UserError:
            return LEAST_DATED_ROWS  # reading it will say what is wrong
        return max(time_counts(list(head.rows)[:100]), default=0) if head else 0


def _reporting(
    blocks: Iterable[Block], file: io.BufferedReader, progress: Callable[[float], None]
) -> Iterator[Block]:
    size = Path(file.name).stat().st_size
    for block in blocks:
        progress(file.tell() / size)
        yield block


def _unpack(path: Path, folder: Path, encoding: str, *, inside: str = "") -> Iterator[_Sheet]:
    """Yield the sheets of a workbook, or the files of an archive and their sheets."""
    import shutil
    import zipfile
    import zlib

    folder.mkdir(exist_ok=True)
    if _kind(path) == "workbook":
        yield from _sheets_of(path, folder, inside)
        return
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            # zipfile never reads past the size that a member declares.
            unpacked_bytes = sum(member.file_size for member in members)
            check_expansion(path.stat().st_size, unpacked_bytes)
            if unpacked_bytes > MAX_UNPACKED_BYTES:
                raise too_large(f"{MAX_UNPACKED_BYTES // MIB} MiB unpacked")
            if any(re.match(r"xl/|content\.xml$", member.filename) for member in members):
                yield from _sheets_of(path, folder, inside)
                return
            if inside:
                yield _Sheet(path, inside, "zip", encoding)
                return
            # macOS adds a hidden file for each real one.
            members = [one for one in members if not Path(one.filename).name.startswith(".")]
            if len(members) > MAX_TABLES:
                raise too_large(f"{MAX_TABLES} files")
            for number, member in enumerate(members):
                own, title = folder / str(number), member.filename
                with archive.open(member) as source, own.open("wb") as target:
                    shutil.copyfileobj(source, target)
                if (kind := _kind(own)) in ("zip", "workbook"):
                    yield from _unpack(own, folder / f"{number}.sheets", encoding, inside=title)
                else:
                    yield _Sheet(own, title, kind, encoding)
    # A password raises RuntimeError, and so does a method of packing that Python lacks.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise UserError(
            f"it cannot be unpacked ({error!s:.80}). Download it again, or unpack it yourself."
        ) from error


def _sheets_of(path: Path, folder: Path, inside: str) -> Iterator[_Sheet]:
    import subprocess

    from dayshape.importing.readers import workbook

    command = [sys.executable, "-P", workbook.__file__, str(path), str(folder)]
    done = subprocess.run(command, capture_output=True, check=False)
    cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].rpartition("Error")[2]
    if done.returncode < 0 or re.search(rb"MemoryError|Cell limit", done.stderr):
        memory_mib = workbook.MAX_MEMORY_BYTES // MIB
        raise too_large(f"{workbook.MAX_CELLS:,} cells, empty ones too, or {memory_mib:,} MiB")
    if done.returncode:
        raise UserError(
            f"it cannot be read as a workbook ({cause.strip(': ')[:80]}). Save it again without "
            "a password, or as CSV."
        )
    titles = msgspec.json.decode(done.stdout, type=list[str])
    if len(titles) > MAX_TABLES:
        raise too_large(f"{MAX_TABLES} sheets")
    for number, title in enumerate(titles):
        yield _Sheet(folder / f"{number}.csv", f"{inside} {title}".strip(), "csv", "utf-8")


def _choose(sheets: list[_Sheet], name: str | None) -> list[_Sheet]:
    if not sheets:
        raise UserError("it is empty. Download or save it again.")
    if name is not None:
        if found := [sheet for sheet in sheets if words(sheet.title) == words(name)]:
            return found
        titles = ", ".join(repr(sheet.title) for sheet in sheets)
        raise UserError(f"--sheet {name!r} is not among its sheets: {titles}.")
    if len(sheets) == 1:
        return sheets
    counts = [sheet.dated_rows() for sheet in sheets]
    least = min(max(counts), LEAST_DATED_ROWS)
    return [sheet for sheet, count in zip(sheets, counts, strict=True) if count >= least]


def _read_all(
    sheets: list[_Sheet],
    zone: ZoneInfo,
    options: ImportOptions,
    account: RowTally,
    progress: Callable[[float], None],
) -> Iterator[Table]:
    # Alone, a sheet called Export is only a download. Beside Import, it is a flow.
    flows = [flow_of(sheet.title) for sheet in sheets]
    paired = "export" in flows and bool({"import", "use"} & set(flows))
    passed_over: list[UserError] = []
    for done, (sheet, flow) in enumerate(zip(sheets, flows, strict=True)):
        title = f"direction: {sheet.title}" if paired and flow != "plain" else sheet.title
        choice = f"--sheet {sheet.title!r}"
        try:
            progress(done / len(sheets))
            for table in sheet.read(zone, options, title, lambda _share: None):
                table.choice = choice if len(sheets) > 1 else table.choice
                yield table
        except NoReadingsError as error:
            passed_over.append(UserError(f"{sheet.title!r}: {error}"))
            account.note(f"{sheet.title!r} holds no electricity or weather that can be read.")
        except UserError as error:
            others = ", ".join(repr(other.title) for other in sheets[:30] if other != sheet)
            advice = f" To read only one of {others}, name it with --sheet." if others else ""
            raise UserError(f"{sheet.title!r}: {error}{advice}") from error
    if len(passed_over) == len(sheets):
        raise passed_over[0]
