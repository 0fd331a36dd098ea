"""A home as a device with sensors, in the terms that Home Assistant and Homie share.

To add a sensor, add a row to `SENSORS`. A sensor shows only what is still true.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, Final, NamedTuple, get_args
from zoneinfo import ZoneInfo

import msgspec

from dayshape.publishing.curve import LoadCurve
from dayshape.records.days import DayReport
from dayshape.records.forecasts import DEMAND_CLASSES, Accuracy, AgainstRecent, Forecast
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.records.readings import HOUR_S, local_date, midnight_s

FORECAST_LIFE_S: Final = 3 * HOUR_S
# At midnight "tomorrow" and "yesterday" move on, and the analysis needs a moment to follow.
MIDNIGHT_GRACE_S: Final = 900
MONEY: Final = "¤"  # the unit of a sensor that exists only given a tariff, in its currency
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
    def curve_ready(self) -> bool:
        """Predbat plans for no load at all if it is told to rely on a curve that is not there."""
        return self.curve is not None

    @property
    def curve_json(self) -> str | None:
        return msgspec.json.encode(self.curve).decode() if self.curve else None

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

    @property
    def midnight_error(self) -> Accuracy | None:
        return self.health.forecast_error.get("midnight")


class Sensor(NamedTuple):
    key: str
    name: str
    path: str  # to its value in `Current`
    kind: str | tuple[str, ...]  # a number's unit, "boolean", "string", or an enum's options
    group: str = "home"
    part: str | None = None  # the value is then that part's, and not the whole forecast's

    @property
    def datatype(self) -> str:
        if isinstance(self.kind, tuple):
            return "enum"
        return self.kind if self.kind in ("boolean", "string") else "float"

    def read(self, now: Current) -> SensorState:
        record, _, field = self.path.partition(".")
        found: Any = getattr(now, record)
        if found and self.part:
            found = found.parts.get(self.part)
        state: SensorState = getattr(found, field) if found and field else found
        return state


SENSORS: Final = {
    "forecast": [
        Sensor("tomorrow_class", "Tomorrow's class", "tomorrow.demand_class", DEMAND_CLASSES),
        Sensor(
            "tomorrow_against_recent",
            "Tomorrow against recent days",
            "tomorrow.against_recent",
            get_args(AgainstRecent),
        ),
        Sensor("tomorrow_energy", "Tomorrow's energy", "tomorrow.energy_kwh", "kWh"),
        Sensor("tomorrow_low", "Tomorrow's low estimate", "tomorrow.low_kwh", "kWh"),
        Sensor("tomorrow_high", "Tomorrow's high estimate", "tomorrow.high_kwh", "kWh"),
        Sensor("tomorrow_cost", "Tomorrow's cost", "tomorrow.cost", MONEY),
        Sensor("today_energy", "Today's expected total", "today.energy_kwh", "kWh"),
        Sensor("today_remaining", "Today's remainder", "today.remaining_kwh", "kWh"),
        Sensor("today_cost", "Today's expected cost", "today.cost", MONEY),
        Sensor("curve", "Next 48 hours", "curve.next_48h_kwh", "kWh"),
        Sensor("curve_ready", "Curve ready", "curve_ready", "boolean"),
    ],
    "yesterday": [
        Sensor("yesterday_energy", "Yesterday's energy", "yesterday.energy_kwh", "kWh"),
        Sensor("yesterday_cost", "Yesterday's cost", "yesterday.cost", MONEY),
        Sensor("yesterday_pattern", "Yesterday's pattern", "yesterday.pattern_name", "string"),
        Sensor("unusual_day", "Unusual day", "is_unusual", "boolean"),
        Sensor("unusual_reason", "Unusual day's reason", "unusual_reason", "string"),
        Sensor("base_load", "Base load", "yesterday.base_load_w", "W"),
    ],
    "home": [
        Sensor("forecast_error", "Forecast error", "midnight_error.mae_kwh", "kWh"),
        Sensor("health", "Health", "health.state", ("ok", "degraded")),
    ],
}


def home_sensors(parts: Iterable[str], currency: str | None) -> list[Sensor]:
    """Return the sensors of one home. The currency is None without a tariff, or empty if unsaid."""
    sensors = [
        row._replace(group=group, kind=(currency or "").upper() if row.kind == MONEY else row.kind)
        for group, rows in SENSORS.items()
        for row in rows
        if row.kind != MONEY or currency is not None
    ]
    for part in parts:
        if (stem := _words(part, "_")) != part:
            stem = f"{stem}_{_hash(part)[:6]}".lstrip("_")
        for day in ("today", "tomorrow"):
            key, name = f"part_{stem}_{day}", f"{part.replace('_', ' ')} {day}"
            sensors.append(Sensor(key, name, f"{day}.energy_kwh", "kWh", "parts", part))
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
