"""Days of slots, and records, as the bytes that are stored. zlib's checksum shows any damage."""

import sqlite3
import zlib
from array import array
from typing import Final, TypeVar

import msgspec
from msgspec.structs import astuple

from dayshape.records.readings import SLOTS_PER_DAY, SlotDay

_COLUMN_BYTES: Final = 4 * SLOTS_PER_DAY
_DAY_BYTES: Final = _COLUMN_BYTES * len(SlotDay.__struct_fields__)

Record = TypeVar("Record")


class DamagedHistoryError(sqlite3.DatabaseError):
    """SQLite reads the file, but what it holds is not what was written."""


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
