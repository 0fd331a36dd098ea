"""Files that are no tables: Green Button's XML, portals' JSON, and Home Assistant's database."""

import sqlite3
from array import array
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Final
from xml.parsers import expat

import msgspec
import numpy as np

from dayshape.errors import UserError
from dayshape.importing.options import ImportOptions
from dayshape.importing.readers.archives import cell_text
from dayshape.importing.readers.cells import FIRST_S, LARGEST, LAST_S, number_or_nan
from dayshape.importing.readers.columns import Wanted, choose_flows, find_wanted, wanted_by
from dayshape.importing.readers.rows import (
    MAX_COLUMNS,
    MAX_ROWS,
    MAX_UNPACKED_BYTES,
    MIB,
    NoReadingsError,
    Row,
    RowBlock,
    in_blocks,
    over_limit,
)
from dayshape.importing.readers.table import Table
from dayshape.importing.series import RawSeries, RowTally, to_base
from dayshape.importing.vocabulary import METERED, known_unit, quantity_of, settle_unit, words
from dayshape.records.readings import HOUR_S

MAX_DEPTH: Final = 32
MAX_JSON_BYTES: Final = 64 * MIB
MAX_ENTRIES: Final = 100_000
# Codes of the ESPI standard, which Green Button follows.
UNIT_CODES: Final = {"72": "Wh", "38": "W"}
FLOW_CODES: Final = {"1": "import", "19": "export", "4": "net"}
ELECTRICITY: Final = ("0", "1", "2")  # commodities: unstated, and metered on either side
EACH_INTERVAL: Final = "4"
_READING_FIELDS: Final = ("start", "duration", "value")


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise over_limit(f"{MAX_DEPTH} levels of nesting")


@dataclass(eq=False)
class _AtomEntry:
    """An entry of the Atom feed: a usage point, a meter reading, a reading type or readings."""

    holds: str = ""
    links: dict[str, str] = field(default_factory=dict)  # to itself and up
    related: list[str] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)
    readings: "array[float]" = field(default_factory=lambda: array("d"))


class _AtomFeed:
    """Collects entries as the parser meets them, so that no tree is ever held."""

    def __init__(self, path: Path) -> None:
        self.entries = [_AtomEntry()]
        self._depth = self._closed = 0
        self._text = ""
        self._reading: dict[str, str] = {}
        if path.stat().st_size > MAX_UNPACKED_BYTES:
            raise over_limit(f"{MAX_UNPACKED_BYTES // MIB} MiB of XML")
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartDoctypeDeclHandler = self._refuse_doctype
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._add_text
        try:
            with path.open("rb") as file:
                while chunk := file.read(MIB):
                    self._closed = 0
                    parser.Parse(chunk if file.tell() > MIB else chunk.lstrip())
                    if not self._closed and len(chunk) == MIB:
                        raise over_limit("1 MiB in an XML element")
            parser.Parse(b"", True)
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise UserError(f"its XML is damaged ({error}). Download it again.") from error

    def _refuse_doctype(self, *_declaration: object) -> None:
        # With no document type there are no entities to expand or fetch.
        raise UserError("its XML declares a document type, which Green Button never does.")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth, self._text = self._depth + 1, ""
        _check_depth(self._depth)
        tag, entry = tag.rpartition(":")[2], self.entries[-1]
        if tag == "IntervalReading":
            self._reading = {}
        elif tag == "entry":
            self.entries.append(_AtomEntry())
            if len(self.entries) > MAX_ENTRIES:
                raise over_limit(f"{MAX_ENTRIES:,} entries")
        elif tag == "link":
            relation, target = attributes.get("rel"), attributes.get("href", "").rstrip("/")
            if relation == "related" and len(entry.related) < 100:
                entry.related.append(target)
            elif relation in ("self", "up"):
                entry.links.setdefault(relation, target)
        elif tag in ("UsagePoint", "MeterReading", "ReadingType"):
            entry.holds = tag

    def _add_text(self, text: str) -> None:
        self._text = (self._text + text.strip())[:100]

    def _end(self, tag: str) -> None:
        self._depth, self._closed = self._depth - 1, self._closed + 1
        tag, entry = tag.rpartition(":")[2], self.entries[-1]
        if tag in _READING_FIELDS:
            self._reading[tag] = self._text
        elif tag == "IntervalReading":
            entry.readings.extend(number_or_nan(self._reading.get(f, "")) for f in _READING_FIELDS)
        elif entry.holds and len(entry.fields) < 100:
            entry.fields.setdefault(tag, self._text)


def _channels(entries: list[_AtomEntry]) -> list[tuple[dict[str, str], list[_AtomEntry]]]:
    """Return the reading type's fields and the readings of each channel of an electricity meter."""
    by_link = {one.links["self"]: one for one in entries if one.holds and one.links.get("self")}
    owners = {link: one for one in entries if one.holds == "MeterReading" for link in one.related}
    types = {link: one for link, one in by_link.items() if one.holds == "ReadingType"}
    latest = next((one for one in entries if one.holds == "ReadingType"), _AtomEntry())
    channels = defaultdict(list)
    for entry in entries:
        latest = entry if entry.holds == "ReadingType" else latest
        if not entry.readings:
            continue
        up = entry.links.get("up", "")
        link = entry.links.get("self") or up
        above = (by_link.get(link[:n]) for n, mark in enumerate(link[:500]) if mark == "/")
        parents = {one.holds: one for one in above if one}
        meter = owners.get(up) or owners.get(link) or parents.get("MeterReading", entry)
        # Some feeds have no links, and put each type before its readings.
        kind = next(filter(None, map(types.get, entry.related + meter.related)), latest)
        point, fields = parents.get("UsagePoint"), kind.fields
        is_electric = fields.get("commodity", "0") in ELECTRICITY
        is_electric &= not point or point.fields.get("kind", "0") == "0"
        if is_electric and fields.get("uom", "72") in UNIT_CODES:
            channels[point, kind].append(entry)
    return [(kind.fields, blocks) for (_, kind), blocks in channels.items()]


def read_green_button(path: Path, options: ImportOptions) -> list[Table]:
    """Return a table for each channel that the user named, by flow or number, or of the role."""
    entries = _AtomFeed(path).entries
    if not any(entry.readings for entry in entries):
        raise NoReadingsError("it is XML, but has no Green Button readings. Download it as CSV.")
    if not (channels := _channels(entries)):
        raise NoReadingsError("it measures gas or water. Download the file for electricity.")
    flows = {
        str(number): FLOW_CODES.get(fields.get("flowDirection", ""), "usage")
        for number, (fields, _) in enumerate(channels, 1)
    }
    signs = {words(one.name): one.sign for one in wanted_by(options) if "energy" in one.quantities}
    if unknown := signs.keys() - {*flows, *flows.values()}:
        listed = ", ".join(f"{number} ({flow})" for number, flow in flows.items())
        raise UserError(f"it has no channel {min(unknown)!r}. Its channels are {listed}.")
    names = list(dict.fromkeys(flows.values()))
    signs = signs or {names[n]: sign for n, sign in choose_flows(names, options.role).items()}
    tables = []
    for (number, flow), (fields, blocks) in zip(flows.items(), channels, strict=True):
        if sign := signs.get(number) or signs.get(flow):
            account = RowTally("Green Button XML")
            series = _channel_series(flow, sign, fields, blocks, options, account)
            tables.append(Table(f"--column {number}", [series], account))
    return tables


def _channel_series(
    flow: str,
    sign: int,
    fields: dict[str, str],
    blocks: list[_AtomEntry],
    options: ImportOptions,
    account: RowTally,
) -> RawSeries:
    start_s, length_s, values = np.concatenate([one.readings for one in blocks]).reshape(-1, 3).T
    account.rows = len(values)
    sound = (start_s > FIRST_S) & (start_s < LAST_S) & (np.abs(values) < LARGEST)
    sound &= (length_s >= 0) & (length_s < 1e8)
    if not sound.all():
        account.reject("no time or value", int((~sound).sum()), f"reading {sound.argmin() + 1}")
    if not abs(power := number_or_nan(fields.get("powerOfTenMultiplier") or "0")) <= 12:
        raise UserError("its powerOfTenMultiplier is damaged. Download it again.")
    stated = UNIT_CODES.get(fields.get("uom", ""))
    unit = settle_unit(flow, stated, options.unit, METERED, override=bool(options.column))
    values, lengths_s = to_base(values[sound], unit, 10**power), length_s[sound].astype(np.float32)
    is_interval = fields.get("accumulationBehaviour") == EACH_INTERVAL
    kind = options.kind or ("interval" if is_interval else None)
    return RawSeries(
        flow, quantity_of(unit), sign, start_s[sound], values, lengths_s, stamps="start", kind=kind
    )


def json_blocks(path: Path) -> Iterator[RowBlock]:
    """Yield a document's lists of records as one table, with what surrounds them as titles."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise over_limit(f"{MAX_JSON_BYTES // MIB} MiB of JSON")
    titles: list[Row] = []
    try:
        documents = msgspec.json.Decoder().decode_lines(path.read_bytes().removeprefix(BOM_UTF8))
        document = documents[0] if len(documents) == 1 else documents
        records = list(_records(document, {}, titles, 0))
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise UserError(f"its JSON cannot be read ({error}). Download it again.") from error
    names = list(dict.fromkeys(chain.from_iterable(records)))
    if len(records) < 2:
        raise NoReadingsError(
            "it is JSON without a list of records that each hold a time and a value, which is "
            "the only kind that is read. Download it as CSV."
        )
    if len(names) > MAX_COLUMNS:
        raise over_limit(f"{MAX_COLUMNS} columns")
    body = ([cell_text(record.get(name)) for name in names] for record in records)
    yield from in_blocks(enumerate(chain(titles[:100], [names], body), 1))


def _records(
    node: Any, shared: dict[str, Any], titles: list[Row] | None, depth: int
) -> Iterator[dict[str, Any]]:
    """Yield the innermost records, each with the texts of the records that it lies in."""
    _check_depth(depth)
    if isinstance(node, list):
        for item in node:
            yield from _records(item, shared, None, depth + 1)
    elif isinstance(node, dict):
        own, lists = _flatten(node, "", depth)
        if titles is not None:
            titles += ([f"{key.rpartition('.')[2]}: {value}"] for key, value in own.items())
        elif lists:
            shared = shared | {key: value for key, value in own.items() if isinstance(value, str)}
        else:
            yield shared | own
        if len(shared) > 20:
            raise over_limit("20 texts around a list of readings")
        for key, items in lists.items():
            # Of several lists, such as `consumption` and `production`, each is a register.
            own_list = {"register": key} if len(lists) > 1 else {}
            yield from _records(items, shared | own_list, None, depth + 1)


def _flatten(
    node: dict[str, Any], prefix: str, depth: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a record's plain values and its lists of records, by their paths."""
    _check_depth(depth)
    own: dict[str, Any] = {}
    lists: dict[str, Any] = {}
    for key, value in node.items():
        if isinstance(value, dict):
            inner, inner_lists = _flatten(value, f"{prefix}{key}.", depth + 1)
            own |= inner
            lists |= inner_lists
        elif not isinstance(value, list):
            own[prefix + key] = value
        elif value and isinstance(value[0], dict):
            lists[prefix + key] = value
    return own, lists


# Home Assistant's long-term statistics, from its SQLite file, which is only read

_TABLES: Final = """SELECT count(*) FROM sqlite_master
    WHERE type = 'table' AND name IN ('statistics', 'statistics_meta')"""
_STATISTICS: Final = """SELECT CAST(statistic_id AS TEXT), id, CAST(unit_of_measurement AS TEXT)
    FROM statistics_meta WHERE statistic_id NOT NULL AND unit_of_measurement NOT NULL"""
_HOURS: Final = f"""SELECT start_ts, {{0}} FROM statistics
    WHERE metadata_id = ? AND {{0}} BETWEEN -{LARGEST} AND {LARGEST}
    AND start_ts BETWEEN {FIRST_S} AND {LAST_S} ORDER BY start_ts LIMIT ?"""
# Over a century of hours.
_MAX_HOURS: Final = MAX_ROWS // 20


def read_statistics(path: Path, options: ImportOptions) -> Table:
    # Without a log beside it nobody is writing, and SQLite need not create one to read the file.
    in_use = Path(f"{path.resolve()}-wal").exists()
    uri = f"{path.resolve().as_uri()}?mode=ro{'' if in_use else '&immutable=1'}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as database:
            if database.execute(_TABLES).fetchone()[0] != 2:
                raise UserError("it is an SQLite file, but not Home Assistant's database.")
            known = {
                name: (number, unit)
                for name, number, spelling in database.execute(_STATISTICS)
                if (unit := known_unit(spelling))
            }
            wanted = _wanted_statistics({name: unit for name, (_, unit) in known.items()}, options)
            series = [
                _statistic(database, one, *known[name], options) for name, one in wanted.items()
            ]
    except sqlite3.Error as error:
        raise UserError(
            f"its statistics cannot be read ({error}). They must come from Home Assistant 2023.4 "
            "or later. If the file is a copy, make it again while Home Assistant is stopped."
        ) from error
    rows = sum(len(one.values) for one in series)
    return Table("", series, RowTally("Home Assistant statistics", rows))


def _wanted_statistics(units: dict[str, str], options: ImportOptions) -> dict[str, Wanted]:
    if wanted := wanted_by(options):
        return find_wanted(wanted, units)
    meters = [name for name, unit in units.items() if quantity_of(unit) in METERED]
    # A database holds every plug in the house, and no name says which meter is the main one.
    if len(meters) != 1:
        temperatures = [name for name, unit in units.items() if quantity_of(unit) == "temperature"]
        offered = meters[:200] + temperatures[:200] or list(units)[:200]
        listed = "".join(f"\n  {name!r} ({units[name]})" for name in offered)
        raise UserError(
            "name the statistics to read with --column, --export-column or --temperature-column. "
            f"It has:{listed or ' none in a unit of energy, power or weather.'}"
        )
    return {meters[0]: Wanted(meters[0], choose_flows(meters, options.role)[0], METERED)}


def _statistic(
    database: sqlite3.Connection, wanted: Wanted, number: int, unit: str, options: ImportOptions
) -> RawSeries:
    name, sign, quantities = wanted
    if quantity_of(unit) not in quantities:
        raise UserError(f"{name!r} is in {unit}, which is no {' or '.join(quantities)}.")
    unit = settle_unit(name, unit, options.unit, quantities, override=True)
    counts = quantity_of(unit) == "energy"
    query = _HOURS.format("sum" if counts else "mean")
    hours = np.array(database.execute(query, (number, _MAX_HOURS)).fetchall()).reshape(-1, 2)
    if len(hours) == _MAX_HOURS:
        raise over_limit(f"{_MAX_HOURS:,} hours in a statistic")
    start_s, values = hours[:, 0].astype(float), to_base(hours[:, 1].astype(float), unit)
    if counts:
        # `sum` is the total at the end of its hour, and starts from zero unless it was adjusted.
        end_s = start_s + HOUR_S
        if len(values) > 1 and 0 < values[0] <= np.diff(values).max():
            end_s, values = np.append(start_s[0], end_s), np.append(0, values)
        # Adjusting it can also make it negative.
        return RawSeries(
            name, "energy", sign, end_s, values - values.min(initial=0), kind="counter"
        )
    length_s = np.full(len(values), HOUR_S, np.float32)
    return RawSeries(name, quantity_of(unit), sign, start_s, values, length_s, stamps="start")
