"""Piece a history together: from a damaged file, or from channels that have no catalogue.

Format 1 had none. It derived house load by the config of the day, so an edit could erase days,
which their channels still hold.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Final

import msgspec

from dayshape.house.catalogue import (
    MAIN_ROLES,
    NEVER,
    Catalogue,
    CounterReading,
    MeterTerm,
    StoredSource,
    source_of,
)
from dayshape.metering.slots import known_s
from dayshape.records.forecasts import Announcements
from dayshape.records.readings import DAY_S, HOUR_S, HOUSE
from dayshape.storage.history import (
    ANNOUNCEMENTS_STATE,
    CATALOGUE_STATE,
    CORRECTED_STATE,
    LEDGER_STATE,
    PROBLEMS_STATE,
    SOUND_WEATHER,
    Corrected,
    EditableHistory,
    Problem,
    decode,
    inflate,
    unzip,
)
from dayshape.storage.sources import derive, known_span_s

_UNREADABLE: Final = (sqlite3.DatabaseError, UnicodeDecodeError)
_RECORDS: Final[dict[str, type]] = {
    CATALOGUE_STATE: Catalogue,
    CORRECTED_STATE: Corrected,
    PROBLEMS_STATE: list[Problem],
}
# Meters whose readings begin or end this close together were configured or removed together.
_TOGETHER_S: Final = HOUR_S // 4
# A meter that begins this soon after another of its role has ended took its place.
_SUCCESSION_S: Final = 30 * DAY_S


def rebuild_catalogue(history: EditableHistory) -> None:
    """Enter the channels that the catalogue lacks, and derive every day again."""
    catalogue, stored = history.catalogue(), history.channel_days()
    known, configured = catalogue.by_channel(), _last_configured(history)
    every_day, last_id = {day for days in stored.values() for day in days}, catalogue.last_id
    meters: list[StoredSource] = []
    for channel, days in stored.items():
        if channel in known:
            continue
        number = channel.partition("/#")[2]
        if number.isdigit() and int(number) <= last_id:  # an import that was taken back
            for day in days:
                history.drop_slots(day, channel)
            continue
        source = catalogue.add(source_of(channel))
        if source.kind == "import":
            runs = history.state(name := f"counter runs/{source.role}") or b"[]"
            source.counter_runs = decode(runs, list[tuple[str, CounterReading, CounterReading]])
            history.drop_state(name)
        elif source.kind == "live":
            first, last = (known_span_s(n, history.slots(channel, n)) for n in (days[0], days[-1]))
            since_s = first[0] if first else days[0] * DAY_S
            until_s = last[1] if last else days[-1] * DAY_S
            is_open = channel in configured if configured else days[-1] >= max(every_day) - 1
            source.terms = [MeterTerm(since_s, since_s, NEVER if is_open else until_s)]
            if history.version == 1 and source.role in MAIN_ROLES:
                _take_in_gaps(history, source.terms[0], days)
            meters.append(source)
    _align_terms(meters)
    derive(history, catalogue, every_day)


def _take_in_gaps(history: EditableHistory, term: MeterTerm, days: list[int]) -> None:
    """Lengthen a term by the days beside it that lack house load, for want of this silent meter.

    Days with an import prove nothing, since those are the ones that an edit could erase.
    """

    def is_gap(day: int) -> bool:
        kinds = {source_of(channel).kind for channel in history.channel_days(day, day)}
        return kinds == {"live"} and not any(known_s(history.slots(HOUSE, day)))

    for day in takewhile(is_gap, count(days[0] - 1, -1)):
        term.since_s = day * DAY_S
    for day in takewhile(is_gap, count(days[-1] + 1)):
        term.until_s = max(term.until_s, (day + 1) * DAY_S)


def _last_configured(history: EditableHistory) -> set[str]:
    """The meters' saved positions begin with a map by channel."""
    with suppress(msgspec.DecodeError, UnicodeError, LookupError, TypeError):
        return set(msgspec.msgpack.decode(history.state(LEDGER_STATE) or b"")[0])
    return set()


def _align_terms(meters: list[StoredSource]) -> None:
    """Let no meter stand for the whole home only because another was slow, or being renamed."""
    for meter in meters:
        term = meter.terms[0]
        others = [other.terms[0] for other in meters if other.role == meter.role]
        ends_s = [other.until_s for other in others if other is not term]
        if before := [s for s in ends_s if 0 <= term.since_s - s <= _SUCCESSION_S]:
            term.since_s = max(before)
        elif meter.role in MAIN_ROLES:
            term.since_s = min(o.since_s for o in others if term.since_s - o.since_s <= _TOGETHER_S)
        if meter.role in MAIN_ROLES:
            term.until_s = max(o.until_s for o in others if o.until_s - term.until_s <= _TOGETHER_S)
        term.not_before_s = term.since_s


def salvage(damaged_path: Path, fresh: sqlite3.Connection) -> int:
    """Carry over whatever still reads correctly. Return how many rows were newer, or missing."""
    recovered = 0
    uri = f"{damaged_path.absolute().as_uri()}?mode=ro"
    with suppress(*_UNREADABLE), closing(sqlite3.connect(uri, uri=True)) as damaged, fresh:
        damaged.execute("PRAGMA writable_schema = ON")  # read on past a file that was cut short
        for row in _sound_slots(damaged):
            recovered += fresh.execute(
                "INSERT INTO slots VALUES (?, ?, ?) ON CONFLICT DO UPDATE"
                " SET packed = excluded.packed WHERE packed != excluded.packed",
                row,
            ).rowcount
        for table in ("weather", "weather_forecast"):
            hours = _from_both_ends(damaged, f"SELECT * FROM {table} WHERE step_s > 0", "1")
            fresh.executemany(
                f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?, ?, ?, ?)",
                ((*hour, None)[:6] for hour in hours),  # format 1 has no irradiance
            )
            fresh.execute(f"DELETE FROM {table} WHERE NOT ({SOUND_WEATHER})")
        if recovered:
            # The backup's counter positions would count the recovered days a second time.
            fresh.execute("DELETE FROM state WHERE name = ?", (LEDGER_STATE,))
        fresh.executemany("INSERT OR REPLACE INTO state VALUES (?, ?)", _sound_state(damaged))
        return recovered
    return 0


def _from_both_ends(damaged: sqlite3.Connection, query: str, order: str) -> Iterator[Any]:
    """Yield the rows before the first bad page and after the last; all of them, once, if none."""
    for direction in ("DESC", "ASC"):
        with suppress(*_UNREADABLE):
            yield from damaged.execute(f"{query} ORDER BY {order} {direction}")
            return


def _sound_slots(damaged: sqlite3.Connection) -> Iterator[tuple[int, str, bytes]]:
    for rowid, *key in _from_both_ends(damaged, "SELECT rowid, day, channel FROM slots", "day"):
        with suppress(*_UNREADABLE):
            row = damaged.execute("SELECT * FROM slots WHERE rowid = ?", (rowid,)).fetchone()
            # The checksum covers only the readings, so the index must vouch for the key.
            if row and list(row[:-1]) == key:
                inflate(row[-1])
                yield row


def _sound_state(damaged: sqlite3.Connection) -> Iterator[tuple[str, bytes]]:
    query = "SELECT name, value FROM state WHERE typeof(name) || typeof(value) = 'textblob'"
    for name, value in _from_both_ends(damaged, query, "rowid"):
        with suppress(*_UNREADABLE):
            if name == ANNOUNCEMENTS_STATE:
                decode(value, Announcements)
            elif name in _RECORDS:
                unzip(value, _RECORDS[name])
            yield name, value
