"""Readings as they are stored: 5-minute slots of energy, and hours of weather.

Times are UTC epoch seconds, and a local day lasts 23, 24 or 25 hours. A gap is never a zero: a
slot says how much of it was measured.
"""

from array import array
from datetime import date, datetime, time
from typing import Final
from zoneinfo import ZoneInfo

import msgspec

SLOT_S: Final = 300
HOUR_S: Final = 3600
DAY_S: Final = 86_400
SLOTS_PER_DAY: Final = DAY_S // SLOT_S
SLOTS_PER_HOUR: Final = HOUR_S // SLOT_S

# The series that are derived from the sources' readings. Import, generation and discharge are
# positive.
HOUSE: Final = "house"
GRID: Final = "grid"
SOLAR: Final = "solar"
BATTERY: Final = "battery"
PART: Final = "part:"  # followed by the name of a part of house load
EXCLUDED: Final = "exclude:"  # followed by the name of a load that is left out of it


def _zeros() -> "array[float]":
    return array("f", bytes(4 * SLOTS_PER_DAY))


class SlotDay(msgspec.Struct):
    """One channel's 288 slots of one UTC day. Day n starts at `n * DAY_S`."""

    measured_wh: "array[float]" = msgspec.field(default_factory=_zeros)
    covered_s: "array[float]" = msgspec.field(default_factory=_zeros)
    # A counter's rise over an outage: the total is right, the shape is unknown.
    bridged_wh: "array[float]" = msgspec.field(default_factory=_zeros)
    bridged_s: "array[float]" = msgspec.field(default_factory=_zeros)
    # The spacing of the readings behind a slot; 0 where there were none. It is negative in a
    # meter's disputed slots, which count only once `history scale` has been laid over them.
    step_s: "array[float]" = msgspec.field(default_factory=_zeros)

    def add(self, change: "SlotDay") -> None:
        """Add energy and time, which are negative in a correction. A newer step replaces ours."""
        for slot, (wh, seconds, bridged_wh, bridged_s, step_s) in enumerate(
            zip(*msgspec.structs.astuple(change), strict=True)
        ):
            if wh or seconds or bridged_wh or bridged_s or step_s < 0:
                self.measured_wh[slot] += wh
                self.covered_s[slot] += seconds
                self.bridged_wh[slot] += bridged_wh
                self.bridged_s[slot] += bridged_s
                if step_s and self.step_s[slot] >= 0:
                    self.step_s[slot] = step_s


class WeatherHour(msgspec.Struct, frozen=True):
    """Mean weather over the UTC hour from `start_s`, observed or forecast."""

    start_s: int
    temperature_c: float | None = None
    humidity_pct: float | None = None
    wind_speed_ms: float | None = None
    # Above an hour when a coarser value, such as a daily mean, was spread over its hours.
    step_s: int = HOUR_S
    irradiance_wm2: float | None = None


class Batch(msgspec.Struct):
    """What live messages have added since the last batch. It is stored whole or not at all."""

    # Keyed by UTC day and channel; added to what is stored.
    changes: dict[tuple[int, str], SlotDay]
    weather: list[WeatherHour]
    weather_forecast: list[WeatherHour]
    # What the ledgers need to carry on after a restart without counting anything twice.
    ledger_state: bytes


class SourceHealth(msgspec.Struct, kw_only=True):
    """One configured source, as `health` and `check` show it."""

    topic: str
    kind: str  # meter, weather or weather_forecast
    state: str  # ok, waiting, stale or offline
    age_s: float | None  # since its last accepted reading
    accepted: int
    rejected: int
    last_rejection: str | None = None
    warnings: list[str] = []
    problems: list[str] = []  # wrong or lost readings, with their remedy; `health` lists them too


def midnight_s(day: date, zone: ZoneInfo) -> int:
    """Return the first instant of a local day, also where its midnight is skipped or repeated."""
    return int(datetime.combine(day, time(), zone).timestamp())


def local_date(time_s: float, zone: ZoneInfo) -> date:
    return datetime.fromtimestamp(time_s, zone).date()
