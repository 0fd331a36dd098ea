"""Readings in nested documents: Green Button's XML, and the JSON of inverters' portals."""

import io
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Final
from xml.parsers import expat

import msgspec
import numpy as np

from dayshape.errors import UserError
from dayshape.importing.options import ImportOptions
from dayshape.importing.readers.numbers import LARGEST
from dayshape.importing.readers.rows import (
    MAX_COLUMNS,
    MAX_ROWS,
    MAX_UNPACKED_BYTES,
    MIB,
    Block,
    Row,
    in_blocks,
    too_large,
)
from dayshape.importing.readers.stamps import FIRST_S, LAST_S
from dayshape.importing.readers.workbook import cell_text
from dayshape.importing.series import RawSeries, RowTally, Table
from dayshape.importing.vocabulary import (
    METERED,
    NoReadingsError,
    choose_flows,
    quantity_of,
    settle_unit,
    to_base,
    words,
)

MAX_DEPTH: Final = 32
MAX_JSON_BYTES: Final = 64 * MIB
MAX_ENTRIES: Final = 100_000
# Codes of the ESPI standard, which Green Button follows.
UNIT_CODES: Final = {"72": "Wh", "38": "W"}
FLOW_CODES: Final = {"1": "import", "19": "export", "4": "net"}
ELECTRICITY: Final = ("0", "1", "2")  # commodities: unstated, and metered on either side
EACH_INTERVAL: Final = "4"
_READING_FIELDS: Final = ("start", "duration", "value")


@dataclass(eq=False)
class _Entry:
    """An entry of the Atom feed: a usage point, a meter reading, a reading type or readings."""

    links: dict[str, list[str]] = field(default_factory=dict)
    holds: str = ""
    fields: dict[str, str] = field(default_factory=dict)
    readings: "array[float]" = field(default_factory=lambda: array("d"))

    def link(self, relation: str) -> str:
        return self.links.get(relation, [""])[0]


class _Feed:
    """Collects entries as the parser meets them, so that no tree is ever held."""

    def __init__(self) -> None:
        self.entries = [_Entry()]
        self.readings = 0
        self.progress = 0
        self._depth = 0
        self._text = ""
        self._reading: dict[str, str] = {}

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth, self._text = self._depth + 1, ""
        if self._depth > MAX_DEPTH:
            raise too_large(f"{MAX_DEPTH} levels of nesting")
        tag, entry = tag.rpartition(":")[2], self.entries[-1]
        if tag == "IntervalReading":
            self._reading = {}
        elif tag == "entry":
            self.entries.append(_Entry())
            if len(self.entries) > MAX_ENTRIES:
                raise too_large(f"{MAX_ENTRIES:,} entries")
        elif tag == "link" and len(entry.links) < 10:
            links = entry.links.setdefault(attributes.get("rel", ""), [])
            links += [attributes.get("href", "").rstrip("/")][: 100 - len(links)]
        elif tag in ("UsagePoint", "MeterReading", "ReadingType"):
            entry.holds = tag

    def text(self, text: str) -> None:
        self._text = (self._text + text.strip())[:100]

    def end(self, tag: str) -> None:
        self._depth, self.progress = self._depth - 1, self.progress + 1
        tag, entry = tag.rpartition(":")[2], self.entries[-1]
        if tag in _READING_FIELDS:
            self._reading[tag] = self._text
        elif tag == "IntervalReading":
            entry.readings.extend(_number(self._reading.get(name, "")) for name in _READING_FIELDS)
            self.readings += 1
        elif entry.holds and len(entry.fields) < 100:
            entry.fields.setdefault(tag, self._text)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _refuse_doctype(*_declaration: object) -> None:
    # With no document type there are no entities to expand or fetch.
    raise UserError("its XML declares a document type, which Green Button never does.")


def _parse(file: io.BufferedReader) -> list[_Entry]:
    feed, parser = _Feed(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler, parser.EndElementHandler = feed.start, feed.end
    parser.CharacterDataHandler = feed.text
    if Path(file.name).stat().st_size > MAX_UNPACKED_BYTES:
        raise too_large(f"{MAX_UNPACKED_BYTES // MIB} MiB of XML")
    try:
        while chunk := file.read(MIB):
            before = feed.progress
            parser.Parse(chunk if file.tell() > MIB else chunk.lstrip())
            if feed.progress == before and len(chunk) == MIB:
                raise too_large("1 MiB in an XML element")
            if feed.readings > MAX_ROWS:
                raise too_large(f"{MAX_ROWS:,} readings")
        parser.Parse(b"", True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise UserError(f"its XML is damaged ({error}). Download it again.") from error
    return feed.entries


def _channels(entries: list[_Entry]) -> Iterator[tuple[_Entry, list[_Entry]]]:
    """Yield the reading type and the readings of each channel of an electricity meter."""
    by_link = {entry.link("self"): entry for entry in entries if entry.holds and entry.link("self")}
    owners = {
        link: entry
        for entry in entries
        if entry.holds == "MeterReading"
        for link in entry.links.get("related", [])
    }
    types = [entry for entry in entries if entry.holds == "ReadingType"]
    latest = types[0] if types else _Entry()
    channels: dict[tuple[_Entry | None, _Entry], list[_Entry]] = {}
    for entry in entries:
        latest = entry if entry.holds == "ReadingType" else latest
        if not entry.readings:
            continue
        link = entry.link("self") or entry.link("up")
        parents = [by_link.get(link[:n]) for n, mark in enumerate(link[:500]) if mark == "/"]
        parent = {one.holds: one for one in parents if one}
        meter = owners.get(entry.link("up")) or owners.get(link) or parent.get("MeterReading")
        related = [*entry.links.get("related", []), *(meter or entry).links.get("related", [])]
        # Some feeds have no links, and put each type before its readings.
        linked = (one for one in map(by_link.get, related) if one and one.holds == "ReadingType")
        if parent.get("UsagePoint", _Entry()).fields.get("kind", "0") == "0":
            channels.setdefault((parent.get("UsagePoint"), next(linked, latest)), []).append(entry)
    for (_, reading_type), blocks in channels.items():
        fields = reading_type.fields
        if fields.get("commodity", "0") in ELECTRICITY and fields.get("uom", "72") in UNIT_CODES:
            yield reading_type, blocks


def read_green_button(file: io.BufferedReader, options: ImportOptions) -> list[Table]:
    entries = _parse(file)
    if not any(entry.readings for entry in entries):
        raise NoReadingsError("it is XML, but has no Green Button readings. Download it as CSV.")
    if not (channels := list(_channels(entries))):
        raise NoReadingsError("it measures gas or water. Download the file for electricity.")
    flows = [FLOW_CODES.get(kind.fields.get("flowDirection", ""), "usage") for kind, _ in channels]
    numbers = [str(number) for number in range(1, len(channels) + 1)]
    named = dict.fromkeys(options.column, 1) | dict.fromkeys(options.export_column, -1)
    if unknown := {words(name) for name in named} - {*flows, *numbers}:
        listed = ", ".join(
            f"{number} ({flow})" for number, flow in zip(numbers, flows, strict=True)
        )
        raise UserError(f"it has no channel {min(unknown)!r}. Its channels are {listed}.")
    distinct = list(dict.fromkeys(flows))
    signs = {words(name): sign for name, sign in named.items()} or {
        distinct[position]: sign for position, sign in choose_flows(distinct, options.role).items()
    }
    return [
        _table(*channel, flow, sign, f"--column {number}", options)
        for channel, flow, number in zip(channels, flows, numbers, strict=True)
        if (sign := signs.get(number) or signs.get(flow))
    ]


def _table(
    reading_type: _Entry,
    blocks: list[_Entry],
    flow: str,
    sign: int,
    choice: str,
    options: ImportOptions,
) -> Table:
    fields = reading_type.fields
    readings = np.concatenate([block.readings for block in blocks]).reshape(-1, 3)
    account = RowTally("Green Button XML", len(readings))
    start_s, length_s, values = readings.T
    sound = (start_s > FIRST_S) & (start_s < LAST_S) & (np.abs(values) < LARGEST)
    sound &= (length_s >= 0) & (length_s < 1e8)
    if not sound.all():
        account.reject("no time or value", int((~sound).sum()), f"reading {sound.argmin() + 1}")
    power = _number(fields.get("powerOfTenMultiplier") or "0")
    if not abs(power) <= 12:
        raise UserError("its powerOfTenMultiplier is damaged. Download it again.")
    stated = UNIT_CODES.get(fields.get("uom", ""))
    unit = settle_unit(flow, stated, options.unit, METERED, override=bool(options.column))
    series = RawSeries(
        name=flow,
        quantity=quantity_of(unit),
        sign=sign,
        time_s=start_s[sound],
        values=to_base(values[sound] * 10**power, unit),
        length_s=length_s[sound].astype(np.float32),
        stamps="start",
        kind=options.kind
        or ("interval" if fields.get("accumulationBehaviour") == EACH_INTERVAL else None),
    )
    return Table(choice, [series], account)


def json_blocks(file: io.BufferedReader) -> Iterator[Block]:
    """Yield a document's lists of records as one table, with what surrounds them as titles."""
    if Path(file.name).stat().st_size > MAX_JSON_BYTES:
        raise too_large(f"{MAX_JSON_BYTES // MIB} MiB of JSON")
    titles: list[Row] = []
    try:
        documents = msgspec.json.Decoder().decode_lines(file.read().removeprefix(b"\xef\xbb\xbf"))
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
        raise too_large(f"{MAX_COLUMNS} columns")
    body = ([cell_text(record.get(name)) for name in names] for record in records)
    yield from in_blocks(enumerate(chain(titles[:100], [names], body), 1))


def _records(
    node: Any, shared: dict[str, Any], titles: list[Row] | None, depth: int
) -> Iterator[dict[str, Any]]:
    """Yield the innermost records, each with the texts of the records that it lies in."""
    if depth > MAX_DEPTH:
        raise too_large(f"{MAX_DEPTH} levels of nesting")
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
            raise too_large("20 texts around a list of readings")
        for key, items in lists.items():
            # Of several lists, such as `consumption` and `production`, each is a register.
            own_list = {"register": key} if len(lists) > 1 else {}
            yield from _records(items, shared | own_list, None, depth + 1)


def _flatten(
    node: dict[str, Any], prefix: str, depth: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a record's plain values and its lists of records, by their paths."""
    if depth > MAX_DEPTH:
        raise too_large(f"{MAX_DEPTH} levels of nesting")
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
