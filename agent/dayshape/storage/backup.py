"""Keep a verified copy of the history, and fall back on it when the history is damaged."""

import errno
import math
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Final

from dayshape.records.readings import DAY_S
from dayshape.storage.files import move_into_place
from dayshape.storage.history import (
    BACKUP_FILE,
    HISTORY_FILE,
    SCHEMA,
    EditableHistory,
    History,
    history_lock,
    open_read_only,
)
from dayshape.storage.recovery import rebuild_catalogue, salvage

# A long history is copied less often than daily, to spare the SD card.
BACKUP_BYTES_PER_DAY: Final = 1_000_000
KEPT_DAMAGED_FILES: Final = 3


def is_damage(error: Exception) -> bool:
    """Tell a damaged file from a full, read-only or busy disk, which will pass."""
    if isinstance(error, sqlite3.OperationalError):
        # Our statements are fixed, so a plain SQL error means that the schema has changed.
        return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) == sqlite3.SQLITE_ERROR
    return isinstance(error, sqlite3.DatabaseError | UnicodeDecodeError)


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
    history.verify()
    partial = history.path.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    try:
        history.copy_to(partial)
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
    with history_lock(state_dir, wait=False):
        partial.unlink(missing_ok=True)
        _require_room(state_dir)
        has_backup = backup.exists() and _is_sound(backup)
        if has_backup:
            shutil.copy(backup, partial)
        with closing(sqlite3.connect(partial)) as fresh:
            if not has_backup:
                fresh.executescript(SCHEMA)
            replacement = EditableHistory(fresh, partial)
            with fresh:
                replacement.upgrade()
            if recovered := salvaging and salvage(history, fresh):
                with fresh:
                    rebuild_catalogue(replacement)
        aside.mkdir(parents=True, exist_ok=True)
        for old in sorted(aside.parent.iterdir())[:-KEPT_DAMAGED_FILES]:
            if old != aside:
                shutil.rmtree(old)
        # The log goes first: left behind, it would be replayed into the backup.
        for path in sorted(state_dir.glob(f"{HISTORY_FILE}*"), reverse=True):
            path.replace(aside / path.name)
        if backup.exists() and not has_backup:
            backup.replace(aside / backup.name)
        move_into_place(partial, history)
    outcome = "with no sound backup a new one was begun"
    if has_backup:
        made = datetime.fromtimestamp(backup.stat().st_mtime, UTC)
        outcome = f"the backup of {made:%Y-%m-%d %H:%M} UTC was restored"
    return f"it is kept in {aside}, and {outcome}" + (
        ", with the days that could still be read" if recovered else ""
    )


def _require_room(state_dir: Path) -> None:
    """Salvage takes any error for damage, so a full disk would silently cost it days."""
    needed_bytes = sum(path.stat().st_size for path in state_dir.glob("history.*"))
    if shutil.disk_usage(state_dir).free < needed_bytes:
        raise OSError(errno.ENOSPC, f"restoring it needs {needed_bytes / 1e6:.1f} MB of free space")


def _is_sound(path: Path) -> bool:
    try:
        with open_read_only(path) as history:
            history.verify()
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if not is_damage(error):
            raise
        return False
    return True
