"""Read a file of any kind: tell what it is, read each table in it, and join their series."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.errors import UserError
from dayshape.importing.options import ImportOptions
from dayshape.importing.readers.layout import count_dates
from dayshape.importing.readers.rows import NoReadingsError, csv_blocks
from dayshape.importing.readers.table import Table, read_tables
from dayshape.importing.series import RawSeries, RowTally, clock, gaps_s, in_order, typical
from dayshape.importing.vocabulary import METERED, flow_of, words
from dayshape.records.readings import DAY_S

_TEXT: Final = rb"(?i)(?:\xef\xbb\xbf)?\s*"
# How each kind of file starts. Anything else is taken for CSV.
KINDS: Final = {
    "a database": rb"SQLite format 3\0",
    "a zip": rb"PK(\x03\x04|\x05\x06)|\xd0\xcf\x11\xe0",  # or a workbook
    "a web page": _TEXT + rb"<(!doctype html|html|table|meta)",
    "XML": _TEXT + rb"<(\?xml|!--|[\w:]+[^>]*xmlns)",
    "JSON": _TEXT + rb'(\[\s*[\[{]|\{\s*")',
    "a PDF document": rb"%PDF",
    "a Parquet file": rb"PAR1",
    "a picture": rb"\x89PNG|\xff\xd8\xff",
    "an archive other than zip or gzip": rb"7z\xbc\xaf|Rar!|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
}
# A cover sheet may hold a date or two.
LEAST_DATED_ROWS: Final = 4
Progress = Callable[[float], None]


class _Sheet(NamedTuple):
    """A plain file, a member of a zip archive, or a workbook's sheet."""

    path: Path
    title: str
    encoding: str


def read_series(
    path: Path,
    zone: ZoneInfo,
    options: ImportOptions,
    account: RowTally,
    now_s: float | None,
    progress: Progress,
) -> list[RawSeries]:
    """Return the series that have values, oldest first and without rows from the future."""
    found = _join(_read_file(path, zone, options, account, progress), account)
    usable = []
    while found:  # each is let go in turn, since ordering may copy it
        series = in_order(found.pop(0), zone, account)
        # A day's grace keeps a file whose zone or clock is a little off.
        stop = np.searchsorted(series.time_s, np.inf if now_s is None else now_s + DAY_S)
        if ahead := int((~np.isnan(series.values[stop:])).sum()):
            account.reject("in the future", ahead, clock(series.time_s[stop], zone))
        if not np.isnan(series.values[:stop]).all():
            usable.append(series.take(slice(stop)))
    return usable


def _kind(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(1024)
    return next((kind for kind in KINDS if re.match(KINDS[kind], start)), "CSV")


def _read_file(
    path: Path, zone: ZoneInfo, options: ImportOptions, account: RowTally, progress: Progress
) -> list[Table]:
    # The size and position of a pipe are unknown, and the limits need both.
    if path.exists() and not path.is_file():
        raise UserError("it is not a regular file. Save the data to a file first.")
    if (kind := _kind(path)) == "a database":
        from dayshape.importing.readers.statistics import read_statistics

        return [read_statistics(path, options)]
    if kind != "a zip":
        return _read_sheet(_Sheet(path, "", options.encoding), zone, options, progress)
    from tempfile import TemporaryDirectory

    from dayshape.importing.readers.archives import unpack

    with TemporaryDirectory(prefix="dayshape-") as folder:
        sheets = [_Sheet(*member) for member in unpack(path, Path(folder), options.encoding)]
        return _read_sheets(_choose(sheets, options.sheet), zone, options, account, progress)


def _read_sheet(
    sheet: _Sheet, zone: ZoneInfo, options: ImportOptions, progress: Progress
) -> list[Table]:
    if (kind := _kind(sheet.path)) == "CSV":
        blocks = csv_blocks(sheet.path, sheet.encoding, progress)
        return read_tables(blocks, sheet.title, zone, options)
    from dayshape.importing.readers.documents import json_blocks, read_green_button

    if kind == "JSON":
        return read_tables(json_blocks(sheet.path), sheet.title, zone, options)
    if kind == "XML":
        return read_green_button(sheet.path, options)
    place = " inside an archive" if sheet.title else ""
    raise NoReadingsError(f"it is {kind}{place}, which is not read. Save its table as CSV.")


def _choose(sheets: list[_Sheet], title: str | None) -> list[_Sheet]:
    """Return the sheet with this title, or else all that have rows of dates."""
    if not sheets:
        raise UserError("it is empty. Download or save it again.")
    if title is None:
        counts = list(map(_dated_rows, sheets))
        least = min(max(counts), LEAST_DATED_ROWS)
        return [sheet for sheet, count in zip(sheets, counts, strict=True) if count >= least]
    if found := [sheet for sheet in sheets if words(sheet.title) == words(title)]:
        return found
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    raise UserError(f"--sheet {title!r} is not among its sheets: {titles}.")


def _dated_rows(sheet: _Sheet) -> int:
    if _kind(sheet.path) != "CSV":
        return LEAST_DATED_ROWS
    try:
        head = next(csv_blocks(sheet.path, sheet.encoding), None)
    except UserError:
        return LEAST_DATED_ROWS  # reading it will say what is wrong
    return max(count_dates(list(head.rows)[:100]), default=0) if head else 0


def _read_sheets(
    sheets: list[_Sheet],
    zone: ZoneInfo,
    options: ImportOptions,
    account: RowTally,
    progress: Progress,
) -> list[Table]:
    # Alone, a sheet called Export is only a download. Beside Import, it is a flow.
    flows = {flow_of(sheet.title) for sheet in sheets}
    are_flows = "export" in flows and not flows.isdisjoint({"import", "use"})
    tables, faults = [], []
    for done, sheet in enumerate(sheets):
        progress(done / len(sheets))
        title, choice = sheet.title, f"--sheet {sheet.title!r}"
        if are_flows and flow_of(title) != "plain":
            title = f"direction: {title}"
        try:
            for table in _read_sheet(sheet._replace(title=title), zone, options, lambda _: None):
                tables.append(table._replace(choice=choice) if len(sheets) > 1 else table)
        except NoReadingsError as error:
            faults.append(f"{sheet.title!r}: {error}")
            account.note(f"{sheet.title!r} holds no electricity or weather that can be read.")
        except UserError as error:
            others = ", ".join(repr(other.title) for other in sheets[:30] if other != sheet)
            advice = f" To read only one of {others}, name it with --sheet." if others else ""
            raise UserError(f"{sheet.title!r}: {error}{advice}") from error
    if len(faults) == len(sheets):
        raise UserError(faults[0])
    return tables


def _join(tables: list[Table], account: RowTally) -> list[RawSeries]:
    """Return the series of tables that follow or complete each other. Of rivals, the finer."""
    kept: list[Table] = []
    for table in sorted(tables, key=_step_s):
        rival = next((other for other in kept if _compete(other, table)), None)
        if rival is None:
            kept.append(table)
            account.add(table.account)
        elif _step_s(table) > 1.5 * _step_s(rival):
            account.note(f"A coarser table of the same times was left out: see {table.choice}.")
        else:
            raise UserError(
                f"it holds several tables for the same times. Give {rival.choice} or "
                f"{table.choice}."
            )
    parts = defaultdict(list)
    for table in kept:
        # Columns of one table that share a name are still apart.
        seen: Counter[tuple[str, str, int]] = Counter()
        for series in table.series:
            seen[key := (series.name, series.quantity, series.sign)] += 1
            parts[key, seen[key]].append(series)
    return [first.followed_by(rest) if rest else first for first, *rest in parts.values()]


def _step_s(table: Table) -> float:
    return min((typical(np.abs(gaps_s(one.time_s[:10_000]))) for one in table.series), default=0)


def _compete(table: Table, other: Table) -> bool:
    """Say whether both give one flow, or one kind of weather, for more than the edge of a span."""
    for one, two in product(table.series, other.series):
        alike = one.quantity == two.quantity or {one.quantity, two.quantity} <= {*METERED}
        if alike and one.sign == two.sign and len(one.time_s) and len(two.time_s):
            firsts_s, lasts_s = np.array([(s.time_s.min(), s.time_s.max()) for s in (one, two)]).T
            if lasts_s.min() - firsts_s.max() >= min(2 * DAY_S, (lasts_s - firsts_s).min() / 2):
                return True
    return False
