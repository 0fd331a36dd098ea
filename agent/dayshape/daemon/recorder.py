"""Write to the history, keeping in memory whatever cannot be written yet."""

import logging
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Final, TypeVar

import msgspec

from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.records.jobs import Health
from dayshape.records.readings import DAY_S, HOUR_S, Batch
from dayshape.records.results import IssuedForecast
from dayshape.storage import backup, corrections, sources
from dayshape.storage.files import ownership_problem
from dayshape.storage.history import LEDGER_STATE, Corrected, History, HistoryWriter, read_history
from dayshape.storage.unsaved import CrashCopy, Unsaved

log = logging.getLogger(__name__)

SAVED_AT_STATE: Final = "saved_at"
_COMMIT: Final = "commit"
_STORAGE_ERRORS: Final = (OSError, sqlite3.Error, UnicodeDecodeError)
_RESTORE_SHOWN_S: Final = 7 * DAY_S

Stored = TypeVar("Stored")


class Recorder:
    """No method raises over a full, locked or damaged history: `problem` says what is wrong."""

    def __init__(self, config: Config, now_s: float) -> None:
        self._config = config
        self._writer: HistoryWriter | None = None
        self._unsaved = Unsaved()
        self._outside_changes: int | None = None
        self._damage: str | None = None
        self.problem: str | None = None
        self.data_problems: list[str] = []
        self.corrected = Corrected()
        self._backup_problem: str | None = None
        self.restored: tuple[float, str] | None = None  # when, and what was done
        self.verify(now_s)
        self._crash_copy = CrashCopy(config.state_dir)
        self._commit = self.state(_COMMIT) or b""
        self._unsaved = self._crash_copy.read(self._commit)
        self._crash_copy.reserve_room()
        self._read_corrections()

    def verify(self, now_s: float) -> None:
        """Read the whole history, and restore the backup if it is damaged."""
        with self._guard():
            self._open(now_s)
            self.close()  # a connection's cache would hide damage to the file
            backup.verify(self._open(now_s))
        with self._guard():
            self._open(now_s)

    @contextmanager
    def reading(self) -> Iterator[History]:
        """Yield the history, or raise one of OSError, sqlite3.Error and UserError."""
        if self._writer:
            yield self._writer
        else:
            with read_history(self._config.state_dir) as history:
                yield history

    def read(self, query: Callable[[History], Stored]) -> Stored | None:
        """Return None if the history cannot be read just now."""
        with suppress(UserError, *_STORAGE_ERRORS), self.reading() as history:
            return query(history)
        return None

    def state(self, name: str) -> bytes | None:
        return self._unsaved.state.get(name) or self.read(lambda history: history.state(name))

    def put_state(self, name: str, value: bytes) -> None:
        self._unsaved.state[name] = value

    def recall(self, name: str, default: Stored) -> Stored:
        """Return what `remember` was given, which has the type of `default`."""
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            return msgspec.json.decode(self.state(name) or b"", type=type(default))
        return default

    def remember(self, name: str, value: object) -> None:
        self.put_state(name, msgspec.json.encode(value))

    def passed_s(self) -> float:
        """Return a time that is known to have passed, if the history is right."""
        passed_s = self.recall(SAVED_AT_STATE, 0)
        # A meter's own stamps may run a little ahead, and an import's up to a day.
        if not passed_s and (span := self.read(History.span)):
            passed_s = (span[1] - 1) * DAY_S
        live_s = self.read(lambda history: sources.recorded_until_s(history, history.catalogue()))
        return max(passed_s, (live_s or 0) - HOUR_S)

    def future_of(self, time_s: float) -> corrections.Future | None:
        """Save, and then weigh the readings that lie after a time."""
        return (
            self.read(lambda found: corrections.weigh(found, time_s)) if self.save(time_s) else None
        )

    def set_aside_future(self, time_s: float) -> bool:
        """Set aside the live readings after a time, and return whether that worked."""
        with self._guard():
            with (writer := self._open(time_s)).transaction():
                corrections.set_aside(writer, time_s)
                writer.put_state(SAVED_AT_STATE, b"%d" % time_s)
            return True
        return False

    def add(self, batch: Batch) -> None:
        for key, change in batch.changes.items():
            if (earlier := self._unsaved.changes.setdefault(key, change)) is not change:
                earlier.add(change)
        self._unsaved.weather.update((hour.start_s, hour) for hour in batch.weather)
        self._unsaved.weather_forecast.update((h.start_s, h) for h in batch.weather_forecast)
        self.put_state(LEDGER_STATE, batch.ledger_state)

    def put_issued(self, forecasts: Iterable[IssuedForecast]) -> None:
        for forecast in forecasts:
            self._unsaved.issued.setdefault((forecast.date, forecast.issued), forecast)

    def save(self, now_s: float) -> Unsaved | None:
        """Store all that is waiting in one transaction and return it, or None if that failed."""
        unsaved, commit, zone = self._unsaved, os.urandom(8), self._config.home.timezone.key
        with self._guard():
            with (writer := self._open(now_s)).transaction():
                sources.record(writer, self._config.meter, zone, unsaved.changes, now_s)
                writer.put_weather(unsaved.weather.values())
                writer.put_weather_forecast(unsaved.weather_forecast.values())
                writer.put_issued_forecasts(unsaved.issued.values())
                for name, value in (*unsaved.state.items(), (_COMMIT, commit)):
                    writer.put_state(name, value)
                self.data_problems = writer.problems()
            self._commit, self._unsaved = commit, Unsaved()
            self._crash_copy.free_memory()
            if self.problem:
                self._crash_copy.reserve_room()
                log.info("The history is being written again; nothing was lost.")
            self.problem = None
            return unsaved
        return None

    def keep_crash_copy(self, *, durable: bool = True) -> bool:
        """Make all that is waiting outlive a crash, and return whether that worked."""
        try:
            self._crash_copy.write(self._unsaved, self._commit, durable=durable)
        except OSError:
            return False
        return True

    def changed_outside(self) -> bool:
        """Say whether another process, such as an import, has written since the last call."""
        before = self._outside_changes
        with self._guard():
            self._outside_changes = self._writer.outside_changes() if self._writer else before
        if before != self._outside_changes:
            self._read_corrections()
        return before is not None and before != self._outside_changes

    def keep_backup(self, now_s: float) -> None:
        try:
            if self._writer and backup.backup_is_due(self._config.state_dir, now_s):
                backup.back_up(self._writer, now_s)
            self._backup_problem = None
        except _STORAGE_ERRORS as error:
            self._backup_problem = f"The history could not be backed up: {error}."
            if backup.is_damage(error):
                self.verify(now_s)

    def describe(self, health: Health) -> None:
        health.problems += filter(None, [self.problem, self._backup_problem, *self.data_problems])
        if self.restored and abs(health.time.timestamp() - self.restored[0]) < _RESTORE_SHOWN_S:
            health.notes.append(self.restored[1])

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()

    def _read_corrections(self) -> None:
        if found := self.read(lambda history: (history.corrected(), history.problems())):
            self.corrected, self.data_problems = found

    def _open(self, now_s: float) -> HistoryWriter:
        if self._writer and self._writer.is_detached():
            # All of it can still be read through the open connection.
            self._config.state_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
            backup.back_up(self._writer, now_s)
            self.close()
            self._restore("it was deleted or replaced while in use", now_s, salvaging=False)
        if self._damage:
            self._restore(self._damage, now_s, salvaging=True)
        if self._writer is None:
            self._writer = HistoryWriter(self._config.state_dir, wait=False)
        return self._writer

    def _restore(self, damage: str, now_s: float, *, salvaging: bool) -> None:
        outcome = backup.restore(self._config.state_dir, now_s, salvaging=salvaging)
        self.restored = now_s, f"The history was damaged ({damage}): {outcome}."
        log.error(self.restored[1])
        self._damage = self.problem = None

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except BlockingIOError:
            log.debug("Another process is writing the history.")
        except _STORAGE_ERRORS as error:
            # A connection opened on a read-only disk stays read-only, so begin afresh.
            self.close()
            cause = ownership_problem(self._config.state_dir) or error
            with suppress(OSError):  # SQLite often calls a full disk just an I/O error
                if shutil.disk_usage(self._config.state_dir).free < 65_536:
                    cause = "the disk is full"
            problem = f"The history cannot be written ({cause}). Readings are kept in memory."
            if backup.is_damage(error):
                self._damage = str(error)
            elif problem != self.problem:
                log.error(problem)
            self.problem = problem
