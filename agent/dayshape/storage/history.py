"""The history database: one SQLite file of slots, weather, issued forecasts and saved state.

A source's readings are a channel, whose name has a slash. House load, flows and parts are series,
which `storage.sources` derives from the channels. A day of either is one compressed row, so ten
years load in a blink and a commit touches few pages of an SD card. A series that equals a channel
holds only that channel's name. Every write, checkpoints included, happens under one file lock.
"""

import fcntl
import os
import sqlite3
import zlib
from array import array
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from functools import partial
from pathlib import Path
from typing import Final, Self, TypeVar

import msgspec
from msgspec.structs import astuple

from dayshape.errors import UserError
from dayshape.house.catalogue import NEVER, Catalogue
from dayshape.records.readings import (
    EXCLUDED,
    HOUSE,
    PART,
    SLOTS_PER_DAY,
    SOLAR,
    SlotDay,
    WeatherHour,
)
from dayshape.records.results import Announcements, IssuedForecast

HISTORY_FILE: Final = "history.sqlite"
BACKUP_FILE: Final = "history.backup.sqlite"
FORMAT_VERSION: Final = 2
ANNOUNCEMENTS_STATE: Final = "announcements"
LEDGER_STATE: Final = "ledger"
CATALOGUE_STATE: Final = "catalogue"
CORRECTED_STATE: Final = "corrected"
PROBLEMS_STATE: Final = "problems"
WEATHER_TABLES: Final = ("weather", "weather_forecast")
WEATHER_FIELDS: Final = ("temperature_c", "humidity_pct", "wind_speed_ms", "irradiance_wm2")
_WEATHER_COLUMNS: Final = """(start_s INTEGER PRIMARY KEY, temperature_c REAL, humidity_pct REAL,
    wind_speed_ms REAL, step_s INTEGER NOT NULL, irradiance_wm2 REAL)"""
_SCHEMA: Final = f"""
PRAGMA page_size = 1024; -- each commit rewrites a few short rows
BEGIN;
CREATE TABLE slots (day INTEGER NOT NULL, channel TEXT NOT NULL, packed BLOB NOT NULL,
    UNIQUE (day, channel));
CREATE TABLE weather {_WEATHER_COLUMNS};
CREATE TABLE weather_forecast {_WEATHER_COLUMNS};
CREATE TABLE issued (date TEXT, issued TEXT, record BLOB NOT NULL, PRIMARY KEY (date, issued))
    WITHOUT ROWID;
CREATE TABLE state (name TEXT PRIMARY KEY, value BLOB NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_WRITER_SETTINGS: Final = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA wal_autocheckpoint = 250; -- pages, after which the log is written from its start again
PRAGMA journal_size_limit = 2000000;
PRAGMA cache_size = -256; -- KiB; the daemon keeps it for years
"""
_IS_CHANNEL: Final = "instr(channel, '/')"
# A row's readings: its own, or those of the channel that it names.
PACKED: Final = """iif(typeof(packed) = 'text', (SELECT own.packed FROM slots AS own
    WHERE own.day = slots.day AND own.channel = slots.packed), packed)"""
_COLUMN_BYTES: Final = 4 * SLOTS_PER_DAY
_DAY_BYTES: Final = _COLUMN_BYTES * len(SlotDay.__struct_fields__)

Record = TypeVar("Record")
# A `WeatherHour`'s fields, in their order.
WeatherRow = tuple[int, float | None, float | None, float | None, int, float | None]


class DamagedHistoryError(sqlite3.DatabaseError):
    """SQLite reads the file, but what it holds is not what was written."""


class Problem(msgspec.Struct):
    """Live readings that are set aside. It stays current for a day after they last grew."""

    source: str
    kind: str
    text: str
    start_s: int
    end_s: int
    noted_s: float
    is_current: bool = True


class Corrected(msgspec.Struct):
    """How many corrections there have been, and the first UTC day that the latest changed."""

    count: int = 0
    first_day: int | None = None


class History:
    """A home's history. Days are UTC, and ranges include their first and last.

    The `put_` and `drop_` methods need a writer's transaction, or a history in memory.
    """

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self.db, self.path = db, path
        try:
            self.version: int = db.execute("PRAGMA user_version").fetchone()[0]
            if self.version > FORMAT_VERSION:
                raise UserError(
                    f"{path} has format {self.version}, and this dayshape reads up to "
                    f"{FORMAT_VERSION}. It was left untouched: upgrade dayshape."
                )
        except BaseException:
            db.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.db.close()

    def upgrade(self) -> None:
        """Create the tables, or bring an earlier format up to date."""
        if self.version == 0:
            self.db.executescript(_SCHEMA)
        elif self.version == 1:
            from dayshape.storage.backup import rebuild_catalogue

            with self.db:
                self.db.execute("BEGIN IMMEDIATE")
                for table in WEATHER_TABLES:
                    self.db.execute(f"ALTER TABLE {table} ADD irradiance_wm2 REAL")
                rebuild_catalogue(self)
                self.db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self.version = FORMAT_VERSION

    def image(self) -> bytes:
        """Return a consistent copy for `in_memory`, even while another process writes."""
        image = self.db.serialize()
        # These two bytes say "write-ahead log", which a database in memory cannot have.
        return b"".join((image[:18], b"\x01\x01", memoryview(image)[20:]))

    def draft(self) -> "History":
        """Return a copy in memory, on which a change can be tried."""
        return in_memory(self.path, self.image())

    # Slots

    def span(self, series: str = HOUSE) -> tuple[int, int] | None:
        """Return the first and last day that hold house load, or another series or channel."""
        query = "SELECT day FROM slots WHERE channel = ? ORDER BY day {} LIMIT 1"
        first, last = (
            self.db.execute(query.format(order), (series,)).fetchone() for order in ("ASC", "DESC")
        )
        return (first[0], last[0]) if first else None

    def slots(self, series: str, day: int) -> SlotDay:
        """Return a day of a series or channel, which is empty if none is stored."""
        for _, packed in self.packed_days(series, day, day):
            return unpack(packed)
        return SlotDay()

    def packed_days(
        self, series: str, first: int = -NEVER, last: int = NEVER
    ) -> Iterator[tuple[int, bytes]]:
        """Yield a series or channel by day, oldest first, for `unpack` or `inflate`."""
        query = f"SELECT day, {PACKED} FROM slots WHERE day BETWEEN ? AND ? AND channel = ?"
        return self.db.execute(f"{query} ORDER BY day", (first, last, series))

    def channels(self, day: int) -> dict[str, SlotDay]:
        query = f"SELECT channel, packed FROM slots WHERE day = ? AND {_IS_CHANNEL}"
        return {channel: unpack(packed) for channel, packed in self.db.execute(query, (day,))}

    def channel_days(self, first: int = -NEVER, last: int = NEVER) -> dict[str, list[int]]:
        """Return the days, oldest first, on which each channel has readings."""
        query = f"SELECT day, channel FROM slots WHERE day BETWEEN ? AND ? AND {_IS_CHANNEL}"
        days: dict[str, list[int]] = {}
        for day, channel in self.db.execute(f"{query} ORDER BY day", (first, last)):
            days.setdefault(channel, []).append(day)
        return days

    def generation_days(self, first: int, last: int) -> set[int]:
        """Return the days whose house load is from behind the grid meter, by solar or loads."""
        query = "SELECT day FROM slots WHERE day BETWEEN ? AND ? AND (channel=? OR channel GLOB ?)"
        return {day for (day,) in self.db.execute(query, (first, last, SOLAR, "load/*"))}

    def parts(self, first: int = -NEVER) -> dict[str, str]:
        """Return the series of each part and named excluded load since a day, by its name."""
        query = f"SELECT channel FROM slots WHERE day >= ? AND NOT {_IS_CHANNEL}"
        rows = self.db.execute(f"{query} GROUP BY channel ORDER BY max(day)", (first,))
        named = (name for (name,) in rows if name.startswith((PART, EXCLUDED)) and name != EXCLUDED)
        return {name.partition(":")[2]: name for name in named}

    def put_slots(self, day: int, channel: str, slots: SlotDay) -> None:
        self.put_packed([(day, channel, pack(slots))])

    def put_packed(self, rows: Iterable[tuple[int, str, bytes | str]]) -> None:
        self.db.executemany(
            "INSERT INTO slots VALUES (?, ?, ?)"
            " ON CONFLICT DO UPDATE SET packed = excluded.packed WHERE packed != excluded.packed",
            rows,
        )

    def put_series(self, days: dict[int, dict[str, bytes | str]]) -> None:
        """Replace these days' series. Each is packed, or names a channel that it equals."""
        query = f"SELECT day, channel FROM slots WHERE day BETWEEN ? AND ? AND NOT {_IS_CHANNEL}"
        for day, name in self.db.execute(query, (min(days), max(days))).fetchall() if days else ():
            if day in days and name not in days[day]:
                self.drop_slots(day, name)
        self.put_packed((day, *one) for day, series in days.items() for one in series.items())

    def drop_slots(self, day: int, channel: str) -> None:
        self.db.execute("DELETE FROM slots WHERE day = ? AND channel = ?", (day, channel))

    # Weather

    def weather(
        self, first_s: int = -NEVER, last_s: int = NEVER, *, forecast: bool = False
    ) -> list[WeatherRow]:
        query = f"SELECT * FROM {WEATHER_TABLES[forecast]} WHERE start_s BETWEEN ? AND ?"
        return self.db.execute(f"{query} ORDER BY start_s", (first_s, last_s)).fetchall()

    def weather_at(
        self, starts_s: Collection[int], *, forecast: bool = False
    ) -> dict[int, WeatherHour | None]:
        rows = self.weather(min(starts_s), max(starts_s), forecast=forecast) if starts_s else []
        stored = {row[0]: WeatherHour(*row) for row in rows}
        return {start_s: stored.get(start_s) for start_s in starts_s}

    def put_weather(self, hours: Iterable[WeatherHour]) -> None:
        """Store observations. A missing or coarser value never replaces a stored one."""
        rule = "iif(excluded.step_s <= step_s, coalesce({new}, {old}), coalesce({old}, {new}))"
        self._merge_weather("weather", hours, rule)

    def put_weather_forecast(self, hours: Iterable[WeatherHour]) -> None:
        """Store a forecast over any earlier one for the same hours."""
        self._merge_weather("weather_forecast", hours, "coalesce({new}, {old})")

    def _merge_weather(self, table: str, hours: Iterable[WeatherHour], rule: str) -> None:
        merged = (f"{f} = {rule.format(new=f'excluded.{f}', old=f)}" for f in WEATHER_FIELDS)
        self.db.executemany(
            f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE"
            f" SET {', '.join(merged)}, step_s = min(step_s, excluded.step_s)",
            map(astuple, hours),
        )

    def drop_weather(self, first_s: int, last_s: int) -> None:
        for table in WEATHER_TABLES:
            self.db.execute(f"DELETE FROM {table} WHERE start_s BETWEEN ? AND ?", (first_s, last_s))

    # Forecasts and state

    def issued_forecasts(self, since: date = date.min) -> list[IssuedForecast]:
        query = "SELECT record FROM issued WHERE date >= ? ORDER BY date"
        return [decode(made, IssuedForecast) for (made,) in self.db.execute(query, (str(since),))]

    def put_issued_forecasts(self, forecasts: Iterable[IssuedForecast]) -> None:
        """Keep the first forecast for each date and issue: a later one knows more."""
        rows = ((str(made.date), made.issued, msgspec.json.encode(made)) for made in forecasts)
        self.db.executemany("INSERT OR IGNORE INTO issued VALUES (?, ?, ?)", rows)

    def state(self, name: str) -> bytes | None:
        row = self.db.execute("SELECT value FROM state WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def put_state(self, name: str, value: bytes) -> None:
        self.db.execute(
            "INSERT INTO state VALUES (?, ?)"
            " ON CONFLICT DO UPDATE SET value = excluded.value WHERE value != excluded.value",
            (name, value),
        )

    def drop_state(self, name: str) -> None:
        self.db.execute("DELETE FROM state WHERE name = ?", (name,))

    def record(self, name: str, kind: type[Record]) -> Record | None:
        return None if (value := self.state(name)) is None else decode(value, kind, deflated=True)

    def put_record(self, name: str, record: object) -> None:
        self.put_state(name, deflate(msgspec.json.encode(record)))

    def catalogue(self) -> Catalogue:
        return self.record(CATALOGUE_STATE, Catalogue) or Catalogue()

    def corrected(self) -> Corrected:
        return self.record(CORRECTED_STATE, Corrected) or Corrected()

    def problems(self) -> list[str]:
        """Return what is wrong with the live readings now, each with its cause and remedy."""
        known = self.record(PROBLEMS_STATE, list[Problem]) or []
        return list(dict.fromkeys(problem.text for problem in known if problem.is_current))

    def announcements(self) -> Announcements:
        return decode(self.state(ANNOUNCEMENTS_STATE) or b"{}", Announcements)


class HistoryWriter(History):
    """Creates the history if need be. Write inside `transaction`.

    With `wait=False`, as the daemon has it, opening and `transaction` raise BlockingIOError while
    another writer holds the lock.
    """

    def __init__(self, state_dir: Path, *, wait: bool = True) -> None:
        # The history shows when a house is empty, so other users may not read it.
        state_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
        self._locked = partial(history_lock, state_dir, wait=wait)
        self._wants_full_log = not wait
        with self._locked():
            path = _history_path(state_dir)
            super().__init__(sqlite3.connect(path, isolation_level=None), path)
            try:
                if wait and 0 < self.version < FORMAT_VERSION:
                    _refuse_beside_a_daemon(path)
                self.upgrade()
                self.db.executescript(_WRITER_SETTINGS)
                self._opened = path.stat()
            except BaseException:
                self.db.close()
                raise

    def close(self) -> None:
        # The last connection to close checkpoints. If the lock is taken, we are not the last.
        try:
            with self._locked():
                super().close()
        except OSError:
            super().close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Store everything put inside the block, or nothing."""
        with self._locked():
            with self.db:
                self.db.execute("BEGIN IMMEDIATE")
                yield
            if self._wants_full_log:
                self._wants_full_log = False
                self._grow_log()

    def _grow_log(self) -> None:
        """Give the log its full length at once, by a write that spills into it and is taken back.

        A commit that lengthens the log writes half as much again, in the file system's own tables.
        """
        with suppress(sqlite3.Error), self.db:  # which rolls back after an error
            self.db.execute("BEGIN")
            self.put_state("", bytes(550_000))  # twice the cache
            self.db.rollback()

    def is_detached(self) -> bool:
        """Say whether the file was deleted or replaced. SQLite would go on writing to nowhere."""
        return not (self.path.exists() and os.path.samestat(self._opened, self.path.stat()))

    def outside_changes(self) -> int:
        """Return a number that changes whenever another process has written."""
        return int(self.db.execute("PRAGMA data_version").fetchone()[0])


@contextmanager
def history_lock(state_dir: Path, *, wait: bool) -> Iterator[None]:
    with (state_dir / "history.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def _refuse_beside_a_daemon(path: Path) -> None:
    """A daemon locks its folder. One of an earlier release would take a new format for damage."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(
            f"{path} is in use by a daemon of an earlier release. Restart that first."
        ) from None
    finally:
        os.close(folder)


def has_history(state_dir: Path) -> bool:
    """A writer that was killed as it began leaves a file without tables."""
    if not (state_dir / HISTORY_FILE).exists():
        return False
    with open_read_only(_history_path(state_dir)) as history:
        return history.version > 0


def read_history(state_dir: Path) -> History:
    """An earlier format is upgraded in memory, and its file left as it is."""
    if not (path := _history_path(state_dir)).exists():
        raise UserError(
            f"There is no history in {state_dir} yet. Load some with `dayshape import`, "
            "or collect it with `dayshape run`."
        )
    history = open_read_only(path)
    if not 0 < history.version < FORMAT_VERSION:
        return history
    with history:
        return history.draft()


def in_memory(path: Path, image: bytes = b"") -> History:
    """Return the history of an `image`, in today's format, or else an empty one."""
    db = sqlite3.connect(":memory:")
    if image:
        db.deserialize(image)
    history = History(db, path)
    history.upgrade()
    return history


def open_read_only(path: Path) -> History:
    """Open a file in whichever format it has."""
    uri, log = f"{path.absolute().as_uri()}?mode=ro", path.with_name(f"{path.name}-wal")
    try:
        return History(sqlite3.connect(uri, uri=True), path)
    except sqlite3.OperationalError:
        # A full disk has no room for the index of the log, which an empty log can do without.
        if log.exists() and log.stat().st_size:
            raise
        return History(sqlite3.connect(f"{uri}&immutable=1", uri=True), path)


def _history_path(state_dir: Path) -> Path:
    """Refuse where only the backup is left: a new history would soon be copied over it."""
    path = state_dir / HISTORY_FILE
    if (state_dir / BACKUP_FILE).exists() and not (path.exists() and path.stat().st_size):
        raise DamagedHistoryError("the file is missing or empty")
    return path


# Days of slots, and records, as the bytes that are stored. zlib's checksum shows any damage.


def pack(slots: SlotDay) -> bytes:
    return deflate(b"".join(astuple(slots)))


def unpack(packed: bytes) -> SlotDay:
    columns = inflate(packed)
    starts = range(0, _DAY_BYTES, _COLUMN_BYTES)
    return SlotDay(*(array("f", columns[start : start + _COLUMN_BYTES]) for start in starts))


def deflate(content: bytes) -> bytes:
    # Setting up zlib's usual tables takes as long as packing a day.
    deflater = zlib.compressobj(level=1, wbits=11, memLevel=5)
    return deflater.compress(content) + deflater.flush()


def inflate(packed: bytes) -> bytes:
    """Return a day's columns, in `SlotDay`'s order, as 288 float32 each."""
    try:
        inflater = zlib.decompressobj()
        columns = inflater.decompress(packed, _DAY_BYTES + 1)
    except (zlib.error, TypeError) as error:
        raise DamagedHistoryError("a day's readings fail their checksum") from error
    if len(columns) != _DAY_BYTES or not inflater.eof:
        raise DamagedHistoryError("a day's readings have the wrong length")
    return columns


def decode(content: bytes, kind: type[Record], *, deflated: bool = False) -> Record:
    """Return a record from its JSON."""
    try:
        return msgspec.json.decode(zlib.decompress(content) if deflated else content, type=kind)
    except (zlib.error, msgspec.DecodeError, UnicodeDecodeError, TypeError) as error:
        raise DamagedHistoryError(f"a stored record is unreadable: {error}") from error
