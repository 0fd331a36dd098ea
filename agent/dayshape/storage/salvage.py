"""Carry whatever still reads correctly from a damaged history into its replacement."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Final

from dayshape.records.forecasts import Announcements
from dayshape.storage.history import (
    ANNOUNCEMENTS_STATE,
    LEDGER_STATE,
    SOUND_WEATHER,
    decode,
    inflate,
)

_UNREADABLE: Final = (sqlite3.DatabaseError, UnicodeDecodeError)


def salvage(damaged_path: Path, fresh: sqlite3.Connection) -> int:
    """Return how many channel-days were newer than, or missing from, the replacement."""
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
            hours = _from_both_ends(damaged, f"SELECT * FROM {table} WHERE {SOUND_WEATHER}", "1")
            fresh.executemany(
                f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?, ?, ?, ?)",
                ((*h, None)[:6] for h in hours),
            )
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
            yield name, value
