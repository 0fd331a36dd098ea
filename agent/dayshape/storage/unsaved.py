"""What waits for the next commit, and a copy of it that outlives a crash.

A commit dirties 16 to 28 kB, about half of it SQLite's index of its log, and even the smallest
write costs 4 to 8 kB. So the copy that is renewed each minute is kept in a folder in memory.
"""

import os
import zlib
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import BinaryIO, Final

import msgspec

from dayshape.records.readings import DAY_S, SLOT_S, SlotDay, WeatherHour
from dayshape.records.results import IssuedForecast
from dayshape.storage.files import write_atomically
from dayshape.storage.history import pack, unpack

_MAX_COPY_BYTES: Final = 16_000_000
# A meter's day takes under 2 kB, so this lasts a home for weeks.
_RESERVED_BYTES: Final = 256 * 1024


class Unsaved(msgspec.Struct):
    """Merged by day and hour, so a long outage of the disk costs a few kilobytes a day."""

    changes: dict[tuple[int, str], SlotDay] = {}
    weather: dict[int, WeatherHour] = {}
    weather_forecast: dict[int, WeatherHour] = {}
    issued: dict[tuple[date, str], IssuedForecast] = {}
    state: dict[str, bytes] = {}

    def slot_starts_s(self) -> list[int]:
        """Return the start of every slot that changes, oldest first."""
        return sorted(
            {
                day * DAY_S + slot * SLOT_S
                for (day, _), change in self.changes.items()
                for slot, values in enumerate(zip(*msgspec.structs.astuple(change), strict=True))
                if any(values[:4])
            }
        )


class _Copy(msgspec.Struct, array_like=True):
    after_commit: bytes
    number: int
    packed_changes: dict[tuple[int, str], bytes]
    weather: dict[int, WeatherHour]
    weather_forecast: dict[int, WeatherHour]
    issued: dict[tuple[date, str], IssuedForecast]
    state: dict[str, bytes]


class CrashCopy:
    """A copy names the commit that it follows, and is void once there has been another.

    On disk there are two files, written in turn, so that a power cut leaves the one before.
    """

    def __init__(self, state_dir: Path) -> None:
        self._paths = [state_dir / f"unsaved.{turn}" for turn in (0, 1)]  # the next is first
        folder = Path(os.environ.get("RUNTIME_DIRECTORY") or "/dev/shm")
        key = zlib.crc32(os.fsencode(state_dir.resolve()))
        self._in_memory = folder / f"dayshape-{key:08x}.unsaved"
        self._number = 0

    def reserve_room(self) -> None:
        """Take the blocks now, so that a copy can still be written when the disk is full."""
        for path in self._paths:
            with suppress(OSError), _opened(path) as file:
                os.posix_fallocate(file.fileno(), 0, _RESERVED_BYTES)

    def write(self, unsaved: Unsaved, after_commit: bytes, *, durable: bool = True) -> None:
        """A durable copy outlives a power cut too."""
        self._number += 1
        changes, *rest = msgspec.structs.astuple(unsaved)
        packed = {key: pack(change) for key, change in changes.items()}
        copy = _Copy(after_commit, self._number, packed, *rest)
        content = zlib.compress(msgspec.msgpack.encode(copy), 1)
        # Only a commit's random name ties a file outside `state_dir` to this history.
        if after_commit and not durable:
            with suppress(OSError):
                write_atomically(self._in_memory, content, mode=0o600)
                return
        with _opened(self._paths[0]) as file:
            file.write(content)
            file.flush()
            os.fdatasync(file.fileno())
        self._paths.reverse()  # a write that fails never goes on to spoil the other file

    def read(self, after_commit: bytes) -> Unsaved:
        paths = [*self._paths, self._in_memory] if after_commit else self._paths
        copies = {path: copy for path in paths if (copy := _read(path, after_commit))}
        if not copies:
            return Unsaved()
        self._paths.sort(key=lambda path: copies[path].number if path in copies else 0)
        newest = max(copies.values(), key=lambda copy: copy.number)
        _, self._number, packed, *rest = msgspec.structs.astuple(newest)
        return Unsaved({key: unpack(change) for key, change in packed.items()}, *rest)

    def free_memory(self) -> None:
        with suppress(OSError):
            self._in_memory.unlink()


def _opened(path: Path) -> BinaryIO:
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o640), "wb")


def _read(path: Path, after_commit: bytes) -> _Copy | None:
    with suppress(OSError, zlib.error, msgspec.DecodeError):
        # The tail of a longer, older copy may follow.
        inflater = zlib.decompressobj()
        content = inflater.decompress(path.read_bytes() if path.is_file() else b"", _MAX_COPY_BYTES)
        if inflater.eof:
            copy = msgspec.msgpack.decode(content, type=_Copy)
            return copy if copy.after_commit == after_commit else None
    return None
