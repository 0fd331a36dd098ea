"""A home as a device with sensors, in the terms that Home Assistant and Homie share.

To add a sensor, add an entry to `sensors.yaml`. A sensor shows only what is still true.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Final, Literal, NamedTuple, cast
from zoneinfo import ZoneInfo

import msgspec

from dayshape.publishing.curve import LoadCurve
from dayshape.records.jobs import AnalysisResult, Health
from dayshape.records.readings import HOUR_S, local_date, midnight_s
from dayshape.records.results import DayReport, Forecast

FORECAST_LIFE_S: Final = 3 * HOUR_S
# At midnight "tomorrow" and "yesterday" move on, and the analysis needs a moment to follow.
MIDNIGHT_GRACE_S: Final = 900
_LONGEST_STATE: Final = 255  # Home Assistant's limit, in characters

SensorState = float | str | None


class Current(NamedTuple):
    """The results that hold at the time of a health report."""

    health: Health
    forecast_until: datetime | None = None  # when the forecast goes stale
    today: Forecast | None = None
    tomorrow: Forecast | None = None
    curve: LoadCurve | None = None
    yesterday: DayReport | None = None

    @property
    def has_curve(self) -> bool:
        return self.curve is not None

    @property
    def is_unusual(self) -> bool | None:
        """A day too incomplete to judge is not thereby an ordinary one."""
        day = self.yesterday
        return day.unusual if day and (day.unusual or day.pattern is not None) else None

    @property
    def unusual_reason(self) -> str | None:
        if self.yesterday and self.yesterday.unusual:
            return self.yesterday.reason and self.yesterday.reason[:_LONGEST_STATE]
        return None if self.is_unusual is None else "Nothing unusual"


class Sensor(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The head of `sensors.yaml` explains the fields."""

    key: str
    name: str
    group: Literal["forecast", "parts", "yesterday", "home"]
    value: str = ""
    unit: str | None = None
    datatype: Literal["float", "boolean", "string", "enum"] = "float"
    options: tuple[str, ...] = ()
    attributes: str | None = None
    home_assistant: dict[str, Any] = {}
    part: str | None = None  # its name stands for `*` in `value`

    def read(self, now: Current) -> SensorState:
        found: Any = now
        for step in self.value.split("."):
            if isinstance(found, dict):
                found = found.get(self.part if step == "*" else step)
            elif found is not None:
                found = getattr(found, step)
        return cast(SensorState, found)


_TABLE: Final = Path(__file__).with_suffix(".yaml")
SENSORS: Final = msgspec.yaml.decode(_TABLE.read_bytes(), type=list[Sensor])


def home_sensors(parts: Iterable[str], currency: str | None) -> list[Sensor]:
    """Return the sensors of one home. The currency is None without a tariff, or empty if unsaid."""
    sensors = [sensor for sensor in SENSORS if sensor.unit != "money"]
    if currency is not None:
        costs = (sensor for sensor in SENSORS if sensor.unit == "money")
        sensors += [msgspec.structs.replace(cost, unit=currency.upper()) for cost in costs]
    for part in parts:
        if (stem := _words(part, "_")) != part:
            stem = f"{stem}_{_hash(part)[:6]}".lstrip("_")
        for day in ("today", "tomorrow"):
            key, name = f"part_{stem}_{day}", f"{part.replace('_', ' ')} {day}"
            sensors.append(
                Sensor(key, name, "parts", f"{day}.parts.*.energy_kwh", "kWh", part=part)
            )
    return sensors


def current(
    result: AnalysisResult | None, curve: LoadCurve | None, health: Health, zone: ZoneInfo
) -> Current:
    now, now_s = Current(health), health.time.timestamp()
    if result and result.outlook:
        today, tomorrow, *_ = result.outlook.days
        stale_from_s = min(
            today.issued_at.timestamp() + FORECAST_LIFE_S,
            midnight_s(tomorrow.date, zone) + MIDNIGHT_GRACE_S,
        )
        if now_s < stale_from_s:
            until = datetime.fromtimestamp(stale_from_s, zone)
            now = Current(health, until, today, tomorrow, curve)
    yesterday = local_date(now_s - MIDNIGHT_GRACE_S, zone) - timedelta(days=1)
    if result and result.days and result.days[-1].date >= yesterday:
        now = now._replace(yesterday=result.days[-1])
    return now


def summary(sensors: Iterable[Sensor], now: Current) -> dict[str, SensorState | datetime]:
    """Return the payload of `summary`."""
    return {"forecast_until": now.forecast_until} | {one.key: one.read(now) for one in sensors}


def device_name(home_name: str) -> str:
    return f"dayshape {home_name}"


def slug(home_name: str) -> str:
    return _words(device_name(home_name), "-")


def device_id(home_name: str) -> str:
    """Return an id of its own for each name: where the slug loses anything, a hash follows."""
    readable = slug(home_name)
    return readable if readable == f"dayshape-{home_name}" else f"{readable}--{_hash(home_name)}"


def _words(name: str, joint: str) -> str:
    """Return a name's lowercase ASCII letters and digits, word by word."""
    plain = unicodedata.normalize("NFKD", name.casefold())
    unaccented = "".join(letter for letter in plain if not unicodedata.combining(letter))
    return joint.join(re.findall("[a-z0-9]+", unaccented))


def _hash(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:12]
