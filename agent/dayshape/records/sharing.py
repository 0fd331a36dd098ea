"""All that passes between a sharing gateway and the collector, and the topics that carry it.

The gateway announces a digest of each week that it holds. The collector asks for the weeks whose
digest is new to it, so a first contact, an hour's news and a long outage are the same case.
"""

from typing import Annotated, Final

from msgspec import Meta, Struct

from dayshape.records.readings import DAY_S

ROOT: Final = "dayshape-fleet"
SUMMARY: Final = "summary"
REQUEST: Final = "request"
READINGS: Final = "readings"
MODEL_UPDATE: Final = "model/update"

WEEK_DAYS: Final = 7
WEEK_S: Final = WEEK_DAYS * DAY_S
WEEK_HOURS: Final = WEEK_DAYS * 24
# Only this many weeks before the present are shared, which bounds a home's size on the server.
MAX_WEEKS: Final = 1600
WEEKS_PER_REQUEST: Final = 16
MAX_SUMMARY_BYTES: Final = 32_000
MAX_READINGS_BYTES: Final = 2_000_000

Week = Annotated[int, Meta(ge=0, lt=10_000)]  # counts seven UTC days from 1970-01-01
Digest = Annotated[int, Meta(ge=0, lt=2**32)]
_Value = Annotated[float, Meta(ge=-1000, le=1000)] | None
_Seconds = Annotated[int, Meta(ge=0, lt=2**40)]
_Hours = Annotated[
    list[tuple[_Seconds, _Value, _Value, _Value, _Seconds]], Meta(max_length=WEEK_HOURS)
]


class Summary(Struct):
    timezone: Annotated[str, Meta(max_length=64)]
    country: Annotated[str, Meta(max_length=16)] | None
    weeks: Annotated[dict[Week, Digest], Meta(max_length=MAX_WEEKS + 2)]


class Request(Struct):
    weeks: Annotated[list[Week], Meta(max_length=WEEKS_PER_REQUEST)]


class SharedWeek(Struct):
    digest: Digest
    # House load by UTC day, packed as the history stores it.
    days: Annotated[dict[int, bytes], Meta(max_length=WEEK_DAYS)]
    weather: _Hours
    weather_forecast: _Hours


class Readings(Struct):
    weeks: Annotated[dict[Week, SharedWeek], Meta(max_length=WEEKS_PER_REQUEST)]


def fleet_topic(gateway_id: str, name: str) -> str:
    return f"{ROOT}/{gateway_id}/{name}"


def shared_weeks(now_s: float) -> range:
    """Return the weeks that may be shared, with one to spare for clocks that differ."""
    present = int(now_s // WEEK_S)
    return range(max(present - MAX_WEEKS, 0), present + 2)
