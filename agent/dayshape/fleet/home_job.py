"""One home's training as a parcel of bytes, so that a worker needs no shared disk."""

import hashlib
import sqlite3
from contextlib import closing
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

import msgspec

from dayshape.analysis.model import Model, encode_model, starter_model
from dayshape.config.schema import Home
from dayshape.errors import UserError
from dayshape.fleet.homes import explained
from dayshape.records.calendar import midnight_s
from dayshape.records.readings import DAY_S, SLOT_S
from dayshape.storage.history import History, unpack


class HomeJob(msgspec.Struct, kw_only=True):
    release: str
    now: datetime
    least_days: int
    name: str
    timezone: str
    country: str | None
    history: bytes
    previous: Model


class HomeResult(msgspec.Struct):
    outcome: Literal["trained", "waiting", "broken"]
    reason: str = ""
    model: bytes = b""


def release() -> str:
    """Name all that a model depends on besides its home."""
    return f"{version('dayshape')} with {starter_model().id}"


def run_home_job(parcel: bytes) -> bytes:
    """This is what runs on a worker, local or not. No fault of one home's escapes it."""
    # The command and Dask's scheduler import this module too, and need no numerical library.
    from dayshape.training.nightly import TooFewDaysError, retrain

    job = msgspec.msgpack.decode(parcel, type=HomeJob)
    try:
        if job.release != (own := release()):
            raise UserError(
                f"the worker has dayshape {own}, not {job.release}. Install the same on it, and "
                "restart it"
            )
        home = Home(name=job.name, timezone=ZoneInfo(job.timezone), country=job.country)
        with open_snapshot(job.history) as history:
            model = retrain(history, home, job.previous, job.now, job.least_days)
        result = HomeResult("trained", model=encode_model(model))
    except TooFewDaysError as error:
        result = HomeResult("waiting", str(error))
    except Exception as error:
        result = HomeResult("broken", explained(error))
    return msgspec.msgpack.encode(result)


def snapshot(path: Path) -> bytes:
    """Return a consistent copy of a history, which the collector may be writing."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
        database.execute("PRAGMA schema_version")  # a damaged file fails here, and says why
        image = database.serialize()
    # These two bytes say "write-ahead log", which a database in memory cannot have.
    return image[:18] + b"\x01\x01" + image[20:]


def open_snapshot(image: bytes) -> History:
    database = sqlite3.connect(":memory:")
    database.deserialize(image)
    return History(database, Path("the collected history"))


def fingerprint(job: HomeJob) -> str:
    """Digest what training would read. Today's readings are not part of it."""
    zone = ZoneInfo(job.timezone)
    end_s = midnight_s(job.now.astimezone(zone).date(), zone)
    digest = hashlib.sha256(msgspec.json.encode([job.release, job.name, job.timezone, job.country]))
    with open_snapshot(job.history) as history:
        newest_day = -1
        for newest_day, packed in history.packed_house_days(last=end_s // DAY_S):
            if (slots := (end_s - newest_day * DAY_S) // SLOT_S) < DAY_S // SLOT_S:
                columns = msgspec.structs.astuple(unpack(packed))
                packed = b"".join(column[:slots].tobytes() for column in columns).strip(b"\0")
            digest.update(packed and b"%d" % newest_day + packed)
        # Weather that goes on arriving after a meter has died changes no model.
        last_s = min(end_s, (newest_day + 2) * DAY_S) - 1
        for is_forecast in (False, True):
            digest.update(msgspec.msgpack.encode(history.weather(0, last_s, forecast=is_forecast)))
    return digest.hexdigest()
