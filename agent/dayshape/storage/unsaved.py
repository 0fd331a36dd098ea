"""What waits for the next commit, and a copy of it on disk that outlives a crash.

A commit dirties about 15 kB, half of it SQLite's index of its log. The copy fits one 4 kB block and
is overwritten in place, so it can be renewed every minute while commits wait for a slot to end.
"""

import os
import zlib
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import BinaryIO, Final

import msgspec

from dayshape.records.forecasts import IssuedForecast
from dayshape.records.readings import DAY_S, SLOT_S, SlotDay, WeatherHour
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
    """Two files written in turn, so that a power cut during a write leaves the one before.

    A copy names the commit that it follows, and is void once there has been another.
    """

    def __init__(self, state_dir: Path) -> None:
        self._paths = [state_dir / f"unsaved.{turn}" for turn in (0, 1)]
        self._number = 0

    def reserve_room(self) -> None:
        """Take the blocks now, so that a copy can still be written when the disk is full."""
        for path in self._paths:
            with suppress(OSError), _opened(path) as file:
                os.posix_fallocate(file.fileno(), 0, _RESERVED_BYTES)

    def write(self, unsaved: Unsaved, after_commit: bytes) -> None:
        number = self._number + 1
        changes, *rest = msgspec.structs.astuple(unsaved)
        packed = {key: pack(change) for key, change in changes.items()}
        content = msgspec.msgpack.encode(_Copy(after_commit, number, packed, *rest))
        with _opened(self._paths[number % 2]) as file:
            file.write(zlib.compress(content, 1))
            file.flush()
            os.fdatasync(file.fileno())
        self._number = number  # a write that fails never goes on to spoil the other file

    def read(self, after_commit: bytes) -> Unsaved:
        copies = [copy for path in self._paths if (copy := _read(path))]
        current = [copy for copy in copies if copy.after_commit == after_commit]
        if not current:
            return Unsaved()
        newest = max(current, key=lambda copy: copy.number)
        _, self._number, packed, *rest = msgspec.structs.astuple(newest)
        return Unsaved({key: unpack(change) for key, change in packed.items()}, *rest)


def _opened(path: Path) -> BinaryIO:
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o640), "wb")


def _read(path: Path) -> _Copy | None:
    with suppress(OSError, zlib.error, msgspec.DecodeError):
        # The tail of a longer, older copy may follow.
        inflater = zlib.decompressobj()
        content = inflater.decompress(path.read_bytes(), _MAX_COPY_BYTES)
        if inflater.eof:
            return msgspec.msgpack.decode(content, type=_Copy)
    return None
