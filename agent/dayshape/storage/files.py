"""Small files: replacing one so that a crash leaves it whole, and saying why one is unusable."""

import os
import tempfile
from contextlib import suppress
from itertools import chain
from pathlib import Path

from dayshape.errors import UserError


def write_atomically(path: Path, content: bytes, mode: int = 0o644) -> None:
    try:
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".partial")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        partial.chmod(mode)
        move_into_place(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def move_into_place(finished: Path, path: Path) -> None:
    _sync(finished)
    finished.replace(path)
    _sync(path.parent)


def read_secret(path: Path, key: str) -> str:
    """Return the text of the file that a key of the config names, without its line's end."""
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise UserError(f"{key}: cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise UserError(f"{key}: save {path} as UTF-8 text.") from None


def ownership_problem(folder: Path) -> str | None:
    """Say so if another user's files, as left by a command under sudo, keep us from writing."""
    with suppress(OSError):
        for path in chain([folder], folder.glob("*")):
            if path.stat().st_uid != os.geteuid() and not os.access(path, os.W_OK):
                return (
                    f"{path} belongs to another user; hand it over with "
                    f"`sudo chown -R {os.geteuid()} {folder}`"
                )
    return None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
