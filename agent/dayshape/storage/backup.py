"""Find damage in a history, keep a verified copy, and fall back on it.

A restored backup gets every row of the damaged file that still reads correctly. Its catalogue is
then pieced together from the channels, as is that of a history in format 1.
"""

import errno
import math
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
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
    source_of,
)
from dayshape.metering.slots import known_s
from dayshape.records.readings import DAY_S, HOUR_S, HOUSE
from dayshape.records.results import Announcements
from dayshape.storage.files import move_into_place
from dayshape.storage.history import (
    ANNOUNCEMENTS_STATE,
    BACKUP_FILE,
    CATALOGUE_STATE,
    CORRECTED_STATE,
    HISTORY_FILE,
    LEDGER_STATE,
    PACKED,
    PROBLEMS_STATE,
    WEATHER_FIELDS,
    WEATHER_TABLES,
    Corrected,
    DamagedHistoryError,
    History,
    Problem,
    decode,
    history_lock,
    in_memory,
    inflate,
)
from dayshape.storage.sources import day_span_s, derive

# A long history is copied less often than daily, to spare the SD card.
BACKUP_BYTES_PER_DAY: Final = 1_000_000
KEPT_DAMAGED_FILES: Final = 3
_UNREADABLE: Final = (sqlite3.DatabaseError, UnicodeDecodeError)
# Weather has no checksum, so only its form can show damage.
_UNSOUND_WEATHER: Final = "typeof(step_s) != 'integer'" + "".join(
    f" OR coalesce({name}, 0) NOT BETWEEN -1000 AND 3000" for name in WEATHER_FIELDS
)
# The state that a history cannot be used without.
_RECORDS: Final[dict[str, type]] = {
    ANNOUNCEMENTS_STATE: Announcements,
    CATALOGUE_STATE: Catalogue,
    CORRECTED_STATE: Corrected,
    PROBLEMS_STATE: list[Problem],
}
# Meters whose readings begin or end this close together were configured or removed together.
_TOGETHER_S: Final = HOUR_S // 4
# A meter that begins this soon after another of its role has ended took its place.
_SUCCESSION_S: Final = 30 * DAY_S


def is_damage(error: Exception) -> bool:
    """Tell a damaged file from a full, read-only or busy disk, which will pass."""
    if isinstance(error, sqlite3.OperationalError):
        # Our statements are fixed, so a plain SQL error means that the schema has changed.
        return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) == sqlite3.SQLITE_ERROR
    return isinstance(error, _UNREADABLE)


def verify(history: History) -> None:
    """Read everything, and raise sqlite3.DatabaseError if any of it is damaged."""
    db = history.db
    (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        raise DamagedHistoryError(" ".join(verdict.split()))
    with in_memory(history.path) as empty:
        for (table,) in empty.db.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            columns = f"PRAGMA table_info({table})"
            if list(db.execute(columns)) != list(empty.db.execute(columns)):
                raise DamagedHistoryError("its tables are not dayshape's")
    for (packed,) in db.execute("SELECT packed FROM slots WHERE typeof(packed) != 'text'"):
        inflate(packed)
    if db.execute(f"SELECT 1 FROM slots WHERE typeof({PACKED}) != 'blob'").fetchone():
        raise DamagedHistoryError("a day's readings are missing")
    for table in WEATHER_TABLES:
        if db.execute(f"SELECT 1 FROM {table} WHERE {_UNSOUND_WEATHER}").fetchone():
            raise DamagedHistoryError("an hour's weather is unreadable")
    history.issued_forecasts()
    for name in _RECORDS:
        _verify_state(name, history.state(name))


def _verify_state(name: str, value: bytes | None) -> None:
    if name in _RECORDS and value is not None:
        decode(value, _RECORDS[name], deflated=name != ANNOUNCEMENTS_STATE)


def backup_is_due(state_dir: Path, now_s: float) -> bool:
    backup = state_dir / BACKUP_FILE
    if not backup.exists():
        return True
    size_bytes, copy = (state_dir / HISTORY_FILE).stat().st_size, backup.stat()
    interval_s = DAY_S * math.ceil(size_bytes / BACKUP_BYTES_PER_DAY)
    grown_by_import = size_bytes > 1.5 * copy.st_size + 200_000
    return grown_by_import or abs(now_s - copy.st_mtime) >= interval_s


def back_up(history: History, now_s: float) -> None:
    """Replace the backup, unless the history turns out to be damaged."""
    verify(history)
    partial = history.path.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    try:
        history.db.execute("VACUUM INTO ?", (str(partial),))
        os.utime(partial, (now_s, now_s))
        move_into_place(partial, history.path.with_name(BACKUP_FILE))
    finally:
        partial.unlink(missing_ok=True)


def restore(state_dir: Path, now_s: float, *, salvaging: bool = True) -> str:
    """Set the damaged history aside and put the backup in its place. Return what was done.

    The replacement is finished first, so an attempt that fails can be repeated at no loss.
    """
    history, backup = state_dir / HISTORY_FILE, state_dir / BACKUP_FILE
    partial = history.with_suffix(".partial")
    aside = state_dir / "damaged" / f"{datetime.fromtimestamp(now_s, UTC):%Y%m%dT%H%M%SZ}"
    outcome = "with no sound backup a new one was begun"
    with history_lock(state_dir, wait=False):
        partial.unlink(missing_ok=True)
        _require_room(state_dir)
        if has_backup := backup.exists() and _copy_if_sound(backup, partial):
            made = datetime.fromtimestamp(backup.stat().st_mtime, UTC)
            outcome = f"the backup of {made:%Y-%m-%d %H:%M} UTC was restored"
        with History(sqlite3.connect(partial), partial) as fresh:
            fresh.upgrade()
            if salvaging and _salvage(history, fresh):
                outcome += ", with the days that could still be read"
            # Even with no newer day, a correction since the backup may have come along.
            if salvaging:
                with fresh.db:
                    rebuild_catalogue(fresh)
        aside.mkdir(parents=True, exist_ok=True)
        for old in set(sorted(aside.parent.iterdir())[:-KEPT_DAMAGED_FILES]) - {aside}:
            shutil.rmtree(old)
        # The log goes first: left behind, it would be replayed into the backup.
        for path in sorted(state_dir.glob(f"{HISTORY_FILE}*"), reverse=True):
            path.replace(aside / path.name)
        if backup.exists() and not has_backup:
            backup.replace(aside / backup.name)
        move_into_place(partial, history)
    return f"it is kept in {aside}, and {outcome}"


def _require_room(state_dir: Path) -> None:
    """Salvage takes any error for damage, so a full disk would silently cost it days."""
    needed_bytes = sum(path.stat().st_size for path in state_dir.glob("history.*"))
    if shutil.disk_usage(state_dir).free < needed_bytes:
        raise OSError(errno.ENOSPC, f"restoring it needs {needed_bytes / 1e6:.1f} MB of free space")


def _copy_if_sound(backup: Path, partial: Path) -> bool:
    shutil.copy(backup, partial)
    try:
        with History(sqlite3.connect(partial), backup) as copy:
            if copy.version > 0:
                copy.upgrade()
                verify(copy)
                return True
    except _UNREADABLE as error:
        if not is_damage(error):
            raise
    partial.unlink()
    return False


def _salvage(path: Path, fresh: History) -> bool:
    """Carry over whatever still reads correctly. Say whether any day was newer, or missing."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    with suppress(*_UNREADABLE), closing(sqlite3.connect(uri, uri=True)) as damaged, fresh.db as db:
        damaged.execute("PRAGMA writable_schema = ON")  # read on past a file that was cut short
        changes = db.total_changes
        fresh.put_packed(_sound_slots(damaged))
        if has_news := db.total_changes > changes:
            # The backup's counter positions would count the recovered days a second time.
            fresh.drop_state(LEDGER_STATE)
        for table in WEATHER_TABLES:
            hours = _from_both_ends(damaged, f"SELECT * FROM {table} WHERE step_s > 0", "1")
            db.executemany(
                f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?, ?, ?, ?)",
                ((*hour, None)[:6] for hour in hours),  # format 1 has no irradiance
            )
            db.execute(f"DELETE FROM {table} WHERE {_UNSOUND_WEATHER}")
        query = "SELECT name, value FROM state WHERE typeof(name) || typeof(value) = 'textblob'"
        for name, value in _from_both_ends(damaged, query, "rowid"):
            with suppress(DamagedHistoryError):
                _verify_state(name, value)
                fresh.put_state(name, value)
        return has_news
    return False


def _sound_slots(damaged: sqlite3.Connection) -> Iterator[tuple[int, str, bytes]]:
    for rowid, *key in _from_both_ends(damaged, "SELECT rowid, day, channel FROM slots", "day"):
        with suppress(*_UNREADABLE):
            row = damaged.execute("SELECT * FROM slots WHERE rowid = ?", (rowid,)).fetchone()
            # The checksum covers only the readings, so the index must vouch for the key.
            if row and list(row[:-1]) == key:
                inflate(row[-1])
                yield row


def _from_both_ends(damaged: sqlite3.Connection, query: str, order: str) -> Iterator[Any]:
    """Yield the rows before the first bad page and after the last; all of them, once, if none."""
    for direction in ("DESC", "ASC"):
        with suppress(*_UNREADABLE):
            yield from damaged.execute(f"{query} ORDER BY {order} {direction}")
            return


def rebuild_catalogue(history: History) -> None:
    """Enter the channels that the catalogue lacks, and derive every day again.

    Format 1 had no catalogue. It derived house load by the config of the day, so an edit could
    erase days, which their channels still hold.
    """
    catalogue, stored = history.catalogue(), history.channel_days()
    known, configured = catalogue.by_channel(), _last_configured(history)
    every_day, last_id = {day for days in stored.values() for day in days}, catalogue.last_id
    terms: dict[str, list[MeterTerm]] = {}  # by role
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
            first, last = (day_span_s(n, history.slots(channel, n)) for n in (days[0], days[-1]))
            since_s = first[0] if first else days[0] * DAY_S
            until_s = last[1] if last else days[-1] * DAY_S
            is_open = channel in configured if configured else days[-1] >= max(every_day) - 1
            source.terms = [MeterTerm(since_s, since_s, NEVER if is_open else until_s)]
            if history.version == 1 and source.role in MAIN_ROLES:
                _take_in_gaps(history, source.terms[0], days)
            terms.setdefault(source.role, []).append(source.terms[0])
    for role, own in terms.items():
        _align(own, role in MAIN_ROLES)
    derive(history, catalogue, every_day)


def _take_in_gaps(history: History, term: MeterTerm, days: list[int]) -> None:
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


def _last_configured(history: History) -> set[str]:
    """The meters' saved positions begin with a map by channel."""
    with suppress(msgspec.DecodeError, UnicodeError, LookupError, TypeError):
        return set(msgspec.msgpack.decode(history.state(LEDGER_STATE) or b"")[0])
    return set()


def _align(terms: list[MeterTerm], is_main_role: bool) -> None:
    """Let no meter stand for the whole home only because another was slow, or being renamed."""
    for term in terms:
        ends_s = [other.until_s for other in terms if other is not term]
        if before := [s for s in ends_s if 0 <= term.since_s - s <= _SUCCESSION_S]:
            term.since_s = max(before)
        elif is_main_role:
            term.since_s = min(o.since_s for o in terms if term.since_s - o.since_s <= _TOGETHER_S)
        if is_main_role:
            term.until_s = max(o.until_s for o in terms if o.until_s - term.until_s <= _TOGETHER_S)
        term.not_before_s = term.since_s
