"""A home as a device with sensors, and the message by which Home Assistant discovers it.

To add a sensor, add an entry to `sensors.yaml`. A sensor shows only what is still true, and its
templates hold only our own words.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Final, Literal, NamedTuple, cast
from zoneinfo import ZoneInfo

import msgspec

from dayshape.publishing.curve import LoadCurve
from dayshape.publishing.topics import Message, Topics
from dayshape.records.jobs import AnalysisResult, Health
from dayshape.records.readings import HOUR_S, local_date, midnight_s
from dayshape.records.results import DayReport, Forecast

FORECAST_LIFE_S: Final = 3 * HOUR_S
# At midnight "tomorrow" and "yesterday" move on, and the analysis needs a moment to follow.
MIDNIGHT_GRACE_S: Final = 900
_LONGEST_STATE: Final = 255  # Home Assistant's limit, in characters

SensorState = float | str | None

Component = dict[str, object]

# `summary` comes each minute. Silence for this long is a daemon that died without its last will.
EXPIRE_AFTER_S: Final = 600
_KINDS: Final = {"kWh": ("energy", 1), "W": ("power", 0)}  # device class and decimals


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


def discovery_topic(prefix: str, home_name: str) -> str:
    return f"{prefix}/device/{device_id(home_name)}/config"


def discovery(
    prefix: str,
    home_name: str,
    sensors: Sequence[Sensor],
    pattern_names: Sequence[str],
    version: str,
    *,
    has_chart: bool,
    removed: Iterable[str] = (),
) -> Message:
    """`removed` are the keys of sensors that were announced before, and are gone."""
    topics, device = Topics(home_name), device_id(home_name)
    components = {sensor.key: _component(sensor, topics, pattern_names) for sensor in sensors}
    components["away"] = {
        "platform": "switch",
        "name": "Away",
        "icon": "mdi:bag-suitcase",
        "command_topic": topics["set/away"],
        "state_topic": topics["announcements"],
        "value_template": "{{ 'ON' if value_json.away_today else 'OFF' }}",
    }
    if has_chart:
        components["chart"] = {
            "platform": "image",
            "name": "Today and tomorrow",
            "image_topic": topics.chart,
            "content_type": "image/png",
            **_while_fresh("tomorrow_energy", topics),
        }
    stem = slug(home_name).replace("-", "_")
    for key, component in components.items():
        component["unique_id"] = f"{device}_{key}"
        component["default_entity_id"] = f"{component['platform']}.{stem}_{key}"
    document = {
        "device": {
            "identifiers": [device],
            "name": device_name(home_name),
            "model": "Day patterns and load forecast",
            "manufacturer": "dayshape",
            "sw_version": version,
        },
        "origin": {"name": "dayshape", "sw_version": version},
        "availability": [{"topic": topics["status"]}],
        "qos": 1,
        "components": {key: {"platform": "sensor"} for key in removed} | components,
    }
    return Message(discovery_topic(prefix, home_name), msgspec.json.encode(document))


def _component(sensor: Sensor, topics: Topics, pattern_names: Sequence[str]) -> Component:
    key = sensor.key
    component: Component = {
        "platform": "sensor",
        "name": sensor.name,
        "state_topic": topics["summary"],
        # A null renders as `None`, which Home Assistant takes for unknown. A key that is missing,
        # from a summary older than the sensor, must do so too.
        "value_template": f"{{{{ value_json.get('{key}') }}}}",
        "expire_after": EXPIRE_AFTER_S,
    }
    if sensor.datatype == "boolean":
        component |= {"platform": "binary_sensor", "payload_on": "True", "payload_off": "False"}
    if sensor.unit:
        # No `state_class` for energy or money: these are no meters, and stay out of the statistics.
        device_class, precision = _KINDS.get(sensor.unit, ("monetary", 2))
        component |= {"unit_of_measurement": sensor.unit, "device_class": device_class}
        component["suggested_display_precision"] = precision
    if options := (pattern_names if key == "yesterday_pattern" else sensor.options):
        component |= {"device_class": "enum", "options": options}
    if sensor.group in ("forecast", "parts"):
        component |= _while_fresh(key, topics)
    if sensor.attributes:
        component["json_attributes_topic"] = topics[sensor.attributes]
        component["json_attributes_template"] = "{{ value or '{}' }}"  # the topic may be cleared
    return component | sensor.home_assistant


def _while_fresh(key: str, topics: Topics) -> Component:
    """A retained message restarts `expire_after` when it is replayed, so look at its age too."""
    is_fresh = (
        f"value_json.get('{key}') is not none and (not value_json.forecast_until"
        " or now() < as_datetime(value_json.forecast_until))"
    )
    return {
        "availability_mode": "all",
        "availability": [
            {"topic": topics["status"]},
            {
                "topic": topics["summary"],
                "value_template": f"{{{{ 'online' if {is_fresh} else 'offline' }}}}",
            },
        ],
    }
