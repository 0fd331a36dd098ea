"""The history database: one SQLite file of slots, weather, issued forecasts and saved state.

A channel's day is one compressed row, so ten years load in a blink and a commit touches
few pages of an SD card. A derived series that equals a channel holds only that channel's name.
Every write, checkpoints included, happens under one file lock.
"""

import fcntl
import os
import sqlite3
import zlib
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import date
from functools import partial
from pathlib import Path
from typing import Final, Self, TypeVar

import msgspec
from msgspec.structs import astuple

from dayshape.errors import UserError
from dayshape.house.catalogue import Catalogue
from dayshape.records.forecasts import Announcements, IssuedForecast
from dayshape.records.readings import (
    EXCLUDED,
    HOUSE,
    PART,
    SLOTS_PER_DAY,
    SOLAR,
    SlotDay,
    WeatherHour,
)

HISTORY_FILE: Final = "history.sqlite"
BACKUP_FILE: Final = "history.backup.sqlite"
FORMAT_VERSION: Final = 2
ANNOUNCEMENTS_STATE: Final = "announcements"
LEDGER_STATE: Final = "ledger"
CATALOGUE_STATE: Final = "catalogue"
CORRECTED_STATE: Final = "corrected"
PROBLEMS_STATE: Final = "problems"
ALL_TIME: Final = 2**62
_COLUMN_BYTES: Final = 4 * SLOTS_PER_DAY
_DAY_BYTES: Final = _COLUMN_BYTES * len(SlotDay.__struct_fields__)
_WEATHER_FIELDS: Final = ("temperature_c", "humidity_pct", "wind_speed_ms", "irradiance_wm2")
_WEATHER_COLUMNS: Final = """(start_s INTEGER PRIMARY KEY, temperature_c REAL, humidity_pct REAL,
    wind_speed_ms REAL, step_s INTEGER NOT NULL, irradiance_wm2 REAL)"""
# Weather has no checksum, so only its form can show damage.
SOUND_WEATHER: Final = "typeof(step_s) = 'integer'" + "".join(
    f" AND coalesce({name}, 0) BETWEEN -1000 AND 3000" for name in _WEATHER_FIELDS
)
_RAW: Final = "instr(channel, '/')"
_PACKED: Final = """iif(typeof(packed) = 'text', (SELECT own.packed FROM slots AS own
    WHERE own.day = slots.day AND own.channel = slots.packed), packed)"""
SCHEMA: Final = f"""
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

Record = TypeVar("Record")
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


def pack(slots: SlotDay) -> bytes:
    return pack_columns(b"".join(astuple(slots)))


def pack_columns(columns: bytes) -> bytes:
    return zlib.compress(columns, 1)


def inflate(packed: bytes) -> bytes:
    """Return a day's columns, in `SlotDay`'s order, as 288 float32 each."""
    try:
        inflater = zlib.decompressobj()
        raw = inflater.decompress(packed, _DAY_BYTES + 1)
    except (zlib.error, TypeError) as error:
        raise DamagedHistoryError("a day's readings fail their checksum") from error
    if len(raw) != _DAY_BYTES or not inflater.eof:
        raise DamagedHistoryError("a day's readings have the wrong length")
    return raw


def unpack(packed: bytes) -> SlotDay:
    raw = inflate(packed)
    starts = range(0, _DAY_BYTES, _COLUMN_BYTES)
    return SlotDay(*(array("f", raw[start : start + _COLUMN_BYTES]) for start in starts))


def decode(content: bytes, kind: type[Record]) -> Record:
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, TypeError) as error:
        raise DamagedHistoryError(f"a stored record is unreadable: {error}") from error


def unzip(content: bytes, kind: type[Record]) -> Record:
    try:
        return decode(zlib.decompress(content), kind)
    except (zlib.error, TypeError) as error:
        raise DamagedHistoryError("a stored record fails its checksum") from error


def _tables(connection: sqlite3.Connection) -> list[list[tuple[object, ...]]]:
    names = ("slots", "weather", "weather_forecast", "issued", "state")
    return [connection.execute(f"PRAGMA table_info({name})").fetchall() for name in names]


class History:
    """Read access to a home's history. Day and time ranges include their first and last."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._db = connection
        self.path = path
        try:
            self.version: int = connection.execute("PRAGMA user_version").fetchone()[0]
            if self.version > FORMAT_VERSION:
                raise UserError(
                    f"{path} has format {self.version}, and this dayshape reads up to "
                    f"{FORMAT_VERSION}. It was left untouched: upgrade dayshape."
                )
        except BaseException:
            connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def span(self, series: str = HOUSE) -> tuple[int, int] | None:
        """Return the first and last UTC day that hold house load, or another series or channel."""
        query = "SELECT day FROM slots WHERE channel = ? ORDER BY day {} LIMIT 1"
        first, last = (
            self._db.execute(query.format(order), (series,)).fetchone() for order in ("ASC", "DESC")
        )
        return (first[0], last[0]) if first else None

    def channels(self, day: int) -> dict[str, SlotDay]:
        """Return one UTC day of every source, without the series derived from them."""
        rows = self._db.execute(
            f"SELECT channel, packed FROM slots WHERE day = ? AND {_RAW}", (day,)
        )
        return {channel: unpack(packed) for channel, packed in rows}

    def channel_days(self, first: int = -ALL_TIME, last: int = ALL_TIME) -> dict[str, list[int]]:
        """Return the UTC days, oldest first, on which each source has readings."""
        query = f"SELECT day, channel FROM slots WHERE day BETWEEN ? AND ? AND {_RAW} ORDER BY day"
        days: dict[str, list[int]] = {}
        for day, channel in self._db.execute(query, (first, last)):
            days.setdefault(channel, []).append(day)
        return days

    def slots(self, series: str, day: int) -> SlotDay:
        """Return one UTC day of a series or channel, which is empty if none is stored."""
        for _, packed in self.packed_days(series, day, day):
            return unpack(packed)
        return SlotDay()

    def packed_house_days(
        self, first: int = -ALL_TIME, last: int = ALL_TIME
    ) -> Iterator[tuple[int, bytes]]:
        return self.packed_days(HOUSE, first, last)

    def packed_days(
        self, series: str, first: int = -ALL_TIME, last: int = ALL_TIME
    ) -> Iterator[tuple[int, bytes]]:
        """Yield a series or channel by UTC day, oldest first, for `unpack` or `inflate`."""
        return self._db.execute(
            f"SELECT day, {_PACKED} FROM slots WHERE day BETWEEN ? AND ? AND channel = ?"
            " ORDER BY day",
            (first, last, series),
        )

    def sees_generation(self, day: int) -> bool:
        """Say whether a UTC day's house load is from behind the grid meter, by solar or loads."""
        query = "SELECT 1 FROM slots WHERE day = ? AND (channel = ? OR channel GLOB 'load/*')"
        return self._db.execute(query, (day, SOLAR)).fetchone() is not None

    def parts(self, first: int = -ALL_TIME) -> dict[str, str]:
        """Return the series of each part and named excluded load since a UTC day, by its name."""
        rows = self._db.execute(
            f"SELECT channel FROM slots WHERE day >= ? AND NOT {_RAW}"
            " GROUP BY channel ORDER BY max(day)",
            (first,),
        )
        return {
            name.partition(":")[2]: name
            for (name,) in rows
            if name.startswith((PART, EXCLUDED)) and name != EXCLUDED
        }

    def weather(
        self, first_s: int = -ALL_TIME, last_s: int = ALL_TIME, *, forecast: bool = False
    ) -> list[WeatherRow]:
        """Return hours of weather, oldest first, as tuples in `WeatherHour`'s order."""
        table = "weather_forecast" if forecast else "weather"
        query = f"SELECT * FROM {table} WHERE start_s BETWEEN ? AND ? ORDER BY start_s"
        return self._db.execute(query, (first_s, last_s)).fetchall()

    def issued_forecasts(self, since: date = date.min) -> list[IssuedForecast]:
        rows = self._db.execute(
            "SELECT record FROM issued WHERE date >= ? ORDER BY date", (since.isoformat(),)
        )
        return [decode(record, IssuedForecast) for (record,) in rows]

    def state(self, name: str) -> bytes | None:
        row = self._db.execute("SELECT value FROM state WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def record(self, name: str, kind: type[Record]) -> Record | None:
        """Return what `put_record` stored."""
        return None if (value := self.state(name)) is None else unzip(value, kind)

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

    def verify(self) -> None:
        """Read everything, and raise sqlite3.DatabaseError if any of it is damaged."""
        (verdict,) = self._db.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            raise DamagedHistoryError(" ".join(verdict.split()))
        with closing(sqlite3.connect(":memory:")) as empty:
            empty.executescript(SCHEMA)
            if _tables(self._db) != _tables(empty):
                raise DamagedHistoryError("its tables are not dayshape's")
        for (packed,) in self._db.execute(
            "SELECT packed FROM slots WHERE typeof(packed) != 'text'"
        ):
            inflate(packed)
        if self._db.execute(f"SELECT 1 FROM slots WHERE typeof({_PACKED}) != 'blob'").fetchone():
            raise DamagedHistoryError("a day's readings are missing")
        for table in ("weather", "weather_forecast"):
            if self._db.execute(f"SELECT 1 FROM {table} WHERE NOT ({SOUND_WEATHER})").fetchone():
                raise DamagedHistoryError("an hour's weather is unreadable")
        self.issued_forecasts()
        self.announcements()
        self.catalogue()
        self.problems()
        self.corrected()

    def draft(self) -> "EditableHistory":
        db = sqlite3.connect(":memory:")
        self._db.backup(db)
        copy = EditableHistory(db, self.path)
        with db:
            copy.upgrade()
        return copy

    def copy_to(self, path: Path) -> None:
        self._db.execute("VACUUM INTO ?", (str(path),))


def has_history(state_dir: Path) -> bool:
    """A writer that was killed as it began leaves a file without tables."""
    if not (state_dir / HISTORY_FILE).exists():
        return False
    with _open_as_it_is(_history_path(state_dir)) as history:
        return history.version > 0


def _history_path(state_dir: Path) -> Path:
    """Refuse where only the backup is left: a new history would soon be copied over it."""
    path = state_dir / HISTORY_FILE
    if (state_dir / BACKUP_FILE).exists() and not (path.exists() and path.stat().st_size):
        raise DamagedHistoryError("the file is missing or empty")
    return path


def read_history(state_dir: Path) -> History:
    path = _history_path(state_dir)
    if not path.exists():
        raise UserError(
            f"There is no history in {state_dir} yet. Load some with `dayshape import`, "
            "or collect it with `dayshape run`."
        )
    return open_read_only(path)


def _open_as_it_is(path: Path) -> History:
    uri, log = f"{path.absolute().as_uri()}?mode=ro", path.with_name(f"{path.name}-wal")
    try:
        return History(sqlite3.connect(uri, uri=True), path)
    except sqlite3.OperationalError:
        # A full disk has no room for the index of the log, which an empty log can do without.
        if log.exists() and log.stat().st_size:
            raise
        return History(sqlite3.connect(f"{uri}&immutable=1", uri=True), path)


def open_read_only(path: Path) -> History:
    """An earlier format is upgraded in memory, and its file left as it is."""
    history = _open_as_it_is(path)
    if not 0 < history.version < FORMAT_VERSION:
        return history
    with history:
        return history.draft()


def draft_history(state_dir: Path) -> "EditableHistory":
    """Return a copy in memory, on which a change can be tried. It is empty if the history is."""
    if has_history(state_dir):
        with read_history(state_dir) as history:
            return history.draft()
    return empty_history(state_dir)


def empty_history(state_dir: Path) -> "EditableHistory":
    db = sqlite3.connect(":memory:")
    db.executescript(SCHEMA)
    return EditableHistory(db, state_dir / HISTORY_FILE)


@contextmanager
def history_lock(state_dir: Path, *, wait: bool) -> Iterator[None]:
    with (state_dir / "history.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


class EditableHistory(History):
    """The rows alone. `storage.sources` keeps the derived series in step with the readings."""

    def put_slots(self, day: int, channel: str, slots: SlotDay) -> None:
        self.put_packed([(day, channel, pack(slots))])

    def put_packed(self, rows: Iterable[tuple[int, str, bytes | str]]) -> None:
        self._db.executemany(
            "INSERT INTO slots VALUES (?, ?, ?)"
            " ON CONFLICT DO UPDATE SET packed = excluded.packed WHERE packed != excluded.packed",
            rows,
        )

    def put_weather(self, hours: Iterable[WeatherHour]) -> None:
        """Store observations. A missing or coarser value never replaces a stored one."""
        merged = ", ".join(
            f"{name} = iif(excluded.step_s <= step_s, coalesce(excluded.{name}, {name}),"
            f" coalesce({name}, excluded.{name}))"
            for name in _WEATHER_FIELDS
        )
        self._db.executemany(
            "INSERT INTO weather VALUES (?, ?, ?, ?, ?, ?)"
            f" ON CONFLICT DO UPDATE SET {merged}, step_s = min(step_s, excluded.step_s)",
            map(astuple, hours),
        )

    def put_weather_forecast(self, hours: Iterable[WeatherHour]) -> None:
        """Store a forecast over any earlier one for the same hours."""
        merged = ", ".join(
            f"{name} = coalesce(excluded.{name}, {name})" for name in _WEATHER_FIELDS
        )
        self._db.executemany(
            "INSERT INTO weather_forecast VALUES (?, ?, ?, ?, ?, ?)"
            f" ON CONFLICT DO UPDATE SET {merged}",
            map(astuple, hours),
        )

    def put_issued_forecasts(self, forecasts: Iterable[IssuedForecast]) -> None:
        """Keep the first forecast for each date and issue: a later one knows more."""
        self._db.executemany(
            "INSERT OR IGNORE INTO issued VALUES (?, ?, ?)",
            ((made.date.isoformat(), made.issued, msgspec.json.encode(made)) for made in forecasts),
        )

    def put_state(self, name: str, value: bytes) -> None:
        self._db.execute(
            "INSERT INTO state VALUES (?, ?)"
            " ON CONFLICT DO UPDATE SET value = excluded.value WHERE value != excluded.value",
            (name, value),
        )

    def put_series(self, days: Mapping[int, Mapping[str, bytes | str]]) -> None:
        """Replace these days' derived series. Each is packed, or names a channel that it equals."""
        query = f"SELECT day, channel FROM slots WHERE day BETWEEN ? AND ? AND NOT {_RAW}"
        for day, name in self._db.execute(query, (min(days), max(days))).fetchall():
            if day in days and name not in days[day]:
                self.drop_slots(day, name)
        self.put_packed((day, *one) for day, series in days.items() for one in series.items())

    def drop_slots(self, day: int, channel: str) -> None:
        self._db.execute("DELETE FROM slots WHERE day = ? AND channel = ?", (day, channel))

    def replace_weather(self, rows: Mapping[int, WeatherRow | None]) -> None:
        """Put back hours of observed weather as they were, by their start. None is no row."""
        self._db.executemany("DELETE FROM weather WHERE start_s = ?", ((key,) for key in rows))
        self._db.executemany(
            "INSERT INTO weather VALUES (?, ?, ?, ?, ?, ?)", filter(None, rows.values())
        )

    def drop_weather(self, first_s: int, last_s: int) -> None:
        for table in ("weather", "weather_forecast"):
            self._db.execute(
                f"DELETE FROM {table} WHERE start_s BETWEEN ? AND ?", (first_s, last_s)
            )

    def drop_after(self, time_s: int, last_date: date) -> None:
        """Drop the weather observed after a time, and the forecasts issued for after a date."""
        self._db.execute("DELETE FROM weather WHERE start_s > ?", (time_s,))
        self._db.execute("DELETE FROM issued WHERE date > ?", (last_date.isoformat(),))

    def drop_state(self, name: str) -> None:
        self._db.execute("DELETE FROM state WHERE name = ?", (name,))

    def put_record(self, name: str, record: object) -> None:
        self.put_state(name, zlib.compress(msgspec.json.encode(record), 1))

    def upgrade(self) -> None:
        """Bring an earlier format up to date, inside the caller's transaction."""
        if self.version == 1:
            from dayshape.storage.recovery import rebuild_catalogue

            for table in ("weather", "weather_forecast"):
                self._db.execute(f"ALTER TABLE {table} ADD irradiance_wm2 REAL")
            rebuild_catalogue(self)
            self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self.version = FORMAT_VERSION


class HistoryWriter(EditableHistory):
    """Creates the history if need be. Call the `put_` methods inside `transaction`.

    With `wait=False`, opening and `transaction` raise BlockingIOError while another
    writer holds the lock.
    """

    def __init__(self, state_dir: Path, *, wait: bool = True) -> None:
        # The history shows when a house is empty, so other users may not read it.
        state_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
        self._locked = partial(history_lock, state_dir, wait=wait)
        with self._locked():
            path = _history_path(state_dir)
            super().__init__(sqlite3.connect(path, isolation_level=None), path)
            try:
                if self.version == 0:
                    self._db.executescript(SCHEMA)
                    self.version = FORMAT_VERSION
                elif self.version < FORMAT_VERSION:
                    self._upgrade_file(is_daemon=not wait)
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.execute("PRAGMA synchronous = FULL")
                self._db.execute("PRAGMA journal_size_limit = 2000000")
                self._db.execute("PRAGMA cache_size = -256")  # KiB; the daemon keeps it for years
                self._opened = path.stat()
            except BaseException:
                self._db.close()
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
        with self._locked(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def is_detached(self) -> bool:
        """Say whether the file was deleted or replaced. SQLite would go on writing to nowhere."""
        return not (self.path.exists() and os.path.samestat(self._opened, self.path.stat()))

    def outside_changes(self) -> int:
        """Return a number that changes whenever another process has written."""
        return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def _upgrade_file(self, is_daemon: bool) -> None:
        """A daemon of the release before would take the new format for damage."""
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            if not is_daemon:
                fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"{self.path} is in use by a daemon of an earlier release. Restart that first."
            ) from None
        finally:
            os.close(folder)
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self.upgrade()
