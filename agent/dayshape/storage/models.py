"""The installed models: numbered files, of which the highest that is sound serves.

Installing is one rename, so there is no moment without a whole model.
"""

import codecs
import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

import msgspec

from dayshape.errors import UserError
from dayshape.records.jobs import KEPT_ATTEMPTS, Attempt
from dayshape.storage.files import write_atomically

KEPT_MODELS: Final = 5
KEPT_WITHDRAWALS: Final = 200
MAX_MODEL_BYTES: Final = 1_000_000
MAX_SIGNED_BYTES: Final = MAX_MODEL_BYTES + 1000


def read_limited(path: Path) -> bytes:
    """Read a model, signed or not, or enough of it to see that it is too large."""
    with path.open("rb") as file:
        return file.read(2 * MAX_SIGNED_BYTES).removeprefix(codecs.BOM_UTF8)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


@contextmanager
def parsing(content: bytes, limit: int = MAX_MODEL_BYTES) -> Iterator[None]:
    """Refuse a model that is too large, and turn a failure to parse it into its cause."""
    if len(content) > limit:
        raise UserError(f"the model is larger than the limit of {MAX_MODEL_BYTES:,} bytes")
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = repr(str(error)[:200])[1:-1]
        if re.search(rb"[:,\[\s]-?(NaN|Infinity)\b", content):
            cause = "it holds NaN or infinite numbers"
        elif cause == "Input data was truncated":
            cause = "it is truncated. Copy or send it again"
        raise UserError(f"not a valid model file: {cause}") from error


class Journal(msgspec.Struct):
    attempts: list[Attempt] = []  # newest first
    withdrawn: list[str] = []  # ids of the models that were rolled back, newest first


class ModelStore:
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / "models"
        # Outside the folder, so that a refusal leaves the revision as it is.
        self._journal_path = state_dir / "model-updates.json"
        self._is_locked = False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from changing the models. Readers need no lock."""
        if self._is_locked:
            yield
            return
        self.folder.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self.folder.mkdir()
            # After `sudo dayshape train`, the daemon must still be able to install models.
            if os.geteuid() == 0:
                owner = self.folder.parent.stat()
                os.chown(self.folder, owner.st_uid, owner.st_gid, follow_symlinks=False)
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            self._is_locked = True
            yield
        finally:
            self._is_locked = False
            os.close(descriptor)

    def installed(self) -> list[Path]:
        """Return the kept models, newest first."""
        return sorted(self.folder.glob("[0-9]" * 6 + ".json"), reverse=True)

    def install(self, content: bytes) -> None:
        with self.locked():
            kept = self.installed()
            number = int(kept[0].stem) + 1 if kept else 1
            write_atomically(self.folder / f"{number:06}.json", content)
            for stale in [*kept[KEPT_MODELS - 1 :], *self.folder.glob(".*.partial")]:
                stale.unlink(missing_ok=True)

    def withdraw_after(self, kept: Path | None) -> None:
        """Remove every model newer than `kept`, the serving one last, so that it changes once."""
        with self.locked():
            for path in reversed(self.installed()):
                if kept is None or path > kept:
                    path.unlink()

    def revision(self) -> int:
        """Return a number that changes whenever a model is installed or withdrawn."""
        try:
            return self.folder.stat().st_mtime_ns
        except OSError:
            return 0

    def journal(self) -> Journal:
        """A journal that is lost or damaged starts afresh: it must not block the next model."""
        try:
            return msgspec.json.decode(self._journal_path.read_bytes(), type=Journal)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            return Journal()

    def note(self, attempt: Attempt, withdrawn: list[str] | None = None) -> None:
        with self.locked():
            old = self.journal()
            journal = Journal(
                [attempt, *old.attempts][:KEPT_ATTEMPTS],
                [*(withdrawn or []), *old.withdrawn][:KEPT_WITHDRAWALS],
            )
            write_atomically(self._journal_path, msgspec.json.encode(journal))
