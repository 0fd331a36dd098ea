"""All that passes between a sharing gateway and the collector, and the topics that carry it.

The gateway announces a digest of each week that it holds. The collector asks for the weeks whose
digest is new to it or gone, so a first contact, an hour's news, a long outage and a forgotten
week are the same case. A gateway may also have lost readings, so a gap alone removes nothing: its
slot replaces the server's only where its own record is of as high a grade.

Releases differ across a fleet: add fields with defaults, and change none.
"""

from datetime import date
from typing import Annotated, Final

from msgspec import Meta, Struct

from dayshape.records.readings import DAY_S, SLOTS_PER_DAY, SlotDay

ROOT: Final = "dayshape-fleet"
SUMMARY: Final = "summary"
REQUEST: Final = "request"
READINGS: Final = "readings"
MODEL_UPDATE: Final = "model/update"
TOTAL_TOPIC: Final = f"{ROOT}/forecast"  # and /today or /tomorrow

WEEK_DAYS: Final = 7
WEEK_S: Final = WEEK_DAYS * DAY_S
WEEK_HOURS: Final = WEEK_DAYS * 24
# Only this many weeks before the present are shared, which bounds a home's size on the server.
MAX_WEEKS: Final = 1600
WEEKS_PER_REQUEST: Final = 16
MAX_SUMMARY_BYTES: Final = 64_000
MAX_READINGS_BYTES: Final = 2_000_000

# The grades of a slot.
UNKNOWN, BY_TOTAL, MEASURED = range(3)

Week = Annotated[int, Meta(ge=0, lt=10_000)]  # counts seven UTC days from 1970-01-01
Digest = Annotated[int, Meta(ge=0, lt=2**32)]
_WeatherValue = Annotated[float, Meta(ge=-1000, le=1000)] | None
_EpochSeconds = Annotated[int, Meta(ge=0, lt=2**34)]
_SharedHours = Annotated[
    list[tuple[_EpochSeconds, _WeatherValue, _WeatherValue, _WeatherValue, _EpochSeconds]],
    Meta(max_length=WEEK_HOURS),
]
_Sunshine = Annotated[
    dict[_EpochSeconds, Annotated[float, Meta(ge=-1000, le=3000)]], Meta(max_length=WEEK_HOURS)
]
_Grades = Annotated[bytes, Meta(min_length=SLOTS_PER_DAY, max_length=SLOTS_PER_DAY)]
_Word = Annotated[str, Meta(pattern=r"^[a-z0-9 ]{0,32}\Z")]


class GatewaySummary(Struct):
    timezone: Annotated[str, Meta(max_length=64)]
    country: Annotated[str, Meta(max_length=16)] | None
    weeks: Annotated[dict[Week, Digest], Meta(max_length=MAX_WEEKS + 2)]
    sent_s: _EpochSeconds = 0
    # The kinds of fault that its own checks find now. Their texts would name its devices.
    faults: Annotated[list[_Word], Meta(max_length=16)] = []
    max_power_w: Annotated[float, Meta(gt=0)] | None = None
    away: Annotated[list[date], Meta(max_length=2000)] | None = None  # None unless shared


class WeeksRequest(Struct):
    weeks: Annotated[list[Week], Meta(max_length=WEEKS_PER_REQUEST)]
    nonce: _Word = ""  # comes back signed, so that an old answer cannot be played again


class SharedWeek(Struct):
    digest: Digest
    # House load by UTC day, packed as the history stores it.
    days: Annotated[dict[int, bytes], Meta(max_length=WEEK_DAYS)]
    weather: _SharedHours
    weather_forecast: _SharedHours
    irradiance_wm2: _Sunshine = {}
    irradiance_forecast_wm2: _Sunshine = {}
    # The grades of days on which it has forgotten or set aside readings, as if it had not.
    withdrawn: Annotated[dict[int, _Grades], Meta(max_length=WEEK_DAYS)] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.days or self.weather or self.weather_forecast)


class WeeksAnswer(Struct):
    weeks: Annotated[dict[Week, SharedWeek], Meta(max_length=WEEKS_PER_REQUEST)]
    nonce: _Word = ""


def grades(slots: SlotDay) -> bytes:
    return bytes(
        MEASURED if covered_s > 0.5 else BY_TOTAL if bridged_s > 0.5 else UNKNOWN
        for covered_s, bridged_s in zip(slots.covered_s, slots.bridged_s, strict=True)
    )


def week_days(week: int) -> range:
    return range(week * WEEK_DAYS, (week + 1) * WEEK_DAYS)


def fleet_topic(gateway_id: str, name: str) -> str:
    return f"{ROOT}/{gateway_id}/{name}"


def shared_weeks(now_s: float) -> range:
    """Return the weeks that may be shared, with one to spare for clocks that differ."""
    present = int(now_s // WEEK_S)
    return range(max(present - MAX_WEEKS, 0), present + 2)
