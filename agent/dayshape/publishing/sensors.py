"""A home as a device with sensors, in the terms that Home Assistant and Homie share.

To add a sensor, add a row to `SENSORS`. A sensor shows only what is still true.
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Final, Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo

from dayshape.publishing.curve import LoadCurve
from dayshape.records.days import DayReport
from dayshape.records.forecasts import DEMAND_CLASSES, AgainstRecent, Forecast
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.records.readings import HOUR_S, local_date, midnight_s

FORECAST_LIFE_S: Final = 3 * HOUR_S
# At midnight "tomorrow" and "yesterday" move on, and the analysis needs a moment to follow.
MIDNIGHT_GRACE_S: Final = 900
NOTHING_UNUSUAL: Final = "Nothing unusual"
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


class Sensor(NamedTuple):
    key: str
    name: str
    group: Literal["forecast", "parts", "yesterday", "home"]
    read: Callable[[Current], SensorState]
    unit: str | None = None
    datatype: Literal["float", "boolean", "string", "enum"] = "float"
    options: tuple[str, ...] = ()
    attributes: str | None = None  # the topic whose JSON Home Assistant shows with it
    particulars: Mapping[str, object] = {}  # further keys of Home Assistant's discovery


def _field(record: str, name: str) -> Callable[[Current], SensorState]:
    return lambda now: getattr(found, name) if (found := getattr(now, record)) else None


def _is_unusual(now: Current) -> bool | None:
    """A day too incomplete to judge is not thereby an ordinary one."""
    day = now.yesterday
    return day.unusual if day and (day.unusual or day.pattern is not None) else None


def _unusual_reason(now: Current) -> str | None:
    if not (now.yesterday and now.yesterday.unusual):
        return None if _is_unusual(now) is None else NOTHING_UNUSUAL
    return now.yesterday.reason and now.yesterday.reason[:_LONGEST_STATE]


def _forecast_error(now: Current) -> float | None:
    accuracy = now.health.forecast_error.get("midnight")
    return accuracy.mae_kwh if accuracy else None


SENSORS: Final = (
    Sensor(
        "tomorrow_class",
        "Tomorrow's class",
        "forecast",
        _field("tomorrow", "demand_class"),
        datatype="enum",
        options=DEMAND_CLASSES,
        particulars={"icon": "mdi:gauge"},
    ),
    Sensor(
        "tomorrow_against_recent",
        "Tomorrow against recent days",
        "forecast",
        _field("tomorrow", "against_recent"),
        datatype="enum",
        options=get_args(AgainstRecent),
        particulars={"icon": "mdi:swap-vertical"},
    ),
    Sensor(
        "tomorrow_energy",
        "Tomorrow's energy",
        "forecast",
        _field("tomorrow", "energy_kwh"),
        "kWh",
        attributes="forecast/tomorrow",
    ),
    Sensor(
        "tomorrow_low", "Tomorrow's low estimate", "forecast", _field("tomorrow", "low_kwh"), "kWh"
    ),
    Sensor(
        "tomorrow_high",
        "Tomorrow's high estimate",
        "forecast",
        _field("tomorrow", "high_kwh"),
        "kWh",
    ),
    Sensor("tomorrow_cost", "Tomorrow's cost", "forecast", _field("tomorrow", "cost"), MONEY),
    Sensor(
        "today_energy",
        "Today's expected total",
        "forecast",
        _field("today", "energy_kwh"),
        "kWh",
        attributes="forecast/today",
    ),
    Sensor(
        "today_remaining", "Today's remainder", "forecast", _field("today", "remaining_kwh"), "kWh"
    ),
    Sensor("today_cost", "Today's expected cost", "forecast", _field("today", "cost"), MONEY),
    Sensor(
        "curve",
        "Next 48 hours",
        "forecast",
        _field("curve", "next_48h_kwh"),
        "kWh",
        attributes="forecast/curve",
    ),
    # Predbat plans for no load at all if it is told to rely on a curve that is not there.
    Sensor(
        "curve_ready",
        "Curve ready",
        "forecast",
        lambda now: now.curve is not None,
        datatype="boolean",
        particulars={"icon": "mdi:chart-line"},
    ),
    Sensor(
        "yesterday_energy",
        "Yesterday's energy",
        "yesterday",
        _field("yesterday", "energy_kwh"),
        "kWh",
    ),
    Sensor("yesterday_cost", "Yesterday's cost", "yesterday", _field("yesterday", "cost"), MONEY),
    Sensor(
        "yesterday_pattern",
        "Yesterday's pattern",
        "yesterday",
        _field("yesterday", "pattern_name"),
        datatype="string",
        attributes="day",
        particulars={"icon": "mdi:chart-bell-curve"},
    ),
    Sensor(
        "unusual_day",
        "Unusual day",
        "yesterday",
        _is_unusual,
        datatype="boolean",
        particulars={"icon": "mdi:calendar-alert"},
    ),
    Sensor(
        "unusual_reason",
        "Unusual day's reason",
        "yesterday",
        _unusual_reason,
        datatype="string",
        particulars={"icon": "mdi:text"},
    ),
    Sensor(
        "base_load",
        "Base load",
        "yesterday",
        _field("yesterday", "base_load_w"),
        "W",
        particulars={"state_class": "measurement"},
    ),
    Sensor(
        "forecast_error",
        "Forecast error",
        "home",
        _forecast_error,
        "kWh",
        attributes="health",
        particulars={
            "entity_category": "diagnostic",
            "suggested_display_precision": 2,
            "json_attributes_template": "{{ value_json.forecast_error | to_json }}",
        },
    ),
    Sensor(
        "health",
        "Health",
        "home",
        _field("health", "state"),
        datatype="enum",
        options=("ok", "degraded"),
        attributes="health",
        particulars={
            "entity_category": "diagnostic",
            "icon": "mdi:heart-pulse",
            # The rest of the report changes each minute, and would fill the recorder.
            "json_attributes_template": (
                "{{ {'problems': value_json.problems, 'notes': value_json.notes} | to_json }}"
            ),
        },
    ),
)


def home_sensors(parts: Iterable[str], currency: str | None) -> list[Sensor]:
    """Return the sensors of one home. The currency is None without a tariff, or empty if unsaid."""
    sensors = [sensor for sensor in SENSORS if sensor.unit != MONEY]
    if currency is not None:
        unit = currency.upper() or None
        sensors += [sensor._replace(unit=unit) for sensor in SENSORS if sensor.unit == MONEY]
    return sensors + [_part_sensor(part, day) for part in parts for day in ("today", "tomorrow")]


def _part_sensor(part: str, day: str) -> Sensor:
    def read(now: Current) -> SensorState:
        forecast = now.today if day == "today" else now.tomorrow
        return forecast.parts[part].energy_kwh if forecast and part in forecast.parts else None

    stem = _words(part, "_")
    if stem != part:
        stem = f"{stem}_{_hash(part)[:6]}".lstrip("_")
    return Sensor(f"part_{stem}_{day}", f"{part.replace('_', ' ')} {day}", "parts", read, "kWh")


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
            now = Current(
                health, datetime.fromtimestamp(stale_from_s, zone), today, tomorrow, curve
            )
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
