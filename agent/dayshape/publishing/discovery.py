"""A home's sensors as Home Assistant and Homie 4 discover them.

Templates hold only our own words, never a user's.
"""

from collections.abc import Iterable, Sequence
from typing import Final, Literal

import msgspec

from dayshape.publishing.sensors import Current, Sensor, SensorState, device_id, device_name, slug
from dayshape.publishing.topics import Message, Topics

Component = dict[str, object]

# `summary` comes each minute. Silence for this long is a daemon that died without its last will.
EXPIRE_AFTER_S: Final = 600
_KINDS: Final = {"kWh": ("energy", 1), "W": ("power", 0)}  # device class and decimals
# The topic may be cleared. In 15-minute steps its range would take it past what the recorder keeps.
_CURVE_ATTRIBUTES: Final = (
    "{% if value and value_json.step_minutes == 15 %}"
    "{{ dict(value_json, load_power_low=none, load_power_high=none) | to_json }}"
    "{% else %}{{ value or '{}' }}{% endif %}"
)

# The topic whose JSON a sensor shows as its attributes, and a template that picks from it.
_ATTRIBUTES: Final = {
    "tomorrow_energy": ("forecast/tomorrow", None),
    "today_energy": ("forecast/today", None),
    "curve": ("forecast/curve", _CURVE_ATTRIBUTES),
    "yesterday_pattern": ("day", None),
    "forecast_error": ("health", "{{ value_json.forecast_error | to_json }}"),
    # The rest of the report changes each minute, and would fill the recorder.
    "health": (
        "health",
        "{{ {'problems': value_json.problems, 'notes': value_json.notes} | to_json }}",
    ),
}
_PARTICULARS: Final[dict[str, Component]] = {
    "tomorrow_class": {"icon": "mdi:gauge"},
    "tomorrow_against_recent": {"icon": "mdi:swap-vertical"},
    "curve_ready": {"icon": "mdi:chart-line"},
    "yesterday_pattern": {"icon": "mdi:chart-bell-curve"},
    "unusual_day": {"icon": "mdi:calendar-alert"},
    "unusual_reason": {"icon": "mdi:text"},
    "base_load": {"state_class": "measurement"},
    "forecast_error": {"entity_category": "diagnostic", "suggested_display_precision": 2},
    "health": {"entity_category": "diagnostic", "icon": "mdi:heart-pulse"},
}

# Homie has two properties more.
AWAY: Final = Sensor("away", "Away", "", "boolean")
_SERIES: Final = Sensor("curve_json", "Curve for optimisers", "curve_json", "string", "forecast")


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
    if sensor.datatype == "float" and sensor.kind:
        # No `state_class` for energy or money: these are no meters, and stay out of the statistics.
        device_class, precision = _KINDS.get(str(sensor.kind), ("monetary", 2))
        component |= {"unit_of_measurement": sensor.kind, "device_class": device_class}
        component["suggested_display_precision"] = precision
    if sensor.datatype == "enum":
        component |= {"device_class": "enum", "options": sensor.kind}
    if key == "yesterday_pattern" and pattern_names:
        component |= {"device_class": "enum", "options": pattern_names}
    if sensor.group in ("forecast", "parts"):
        component |= _while_fresh(key, topics)
    if key in _ATTRIBUTES:
        topic, template = _ATTRIBUTES[key]
        component["json_attributes_topic"] = topics[topic]
        if template:
            component["json_attributes_template"] = template
    return component | _PARTICULARS.get(key, {})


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


class HomieDevice:
    def __init__(self, prefix: str, home_name: str) -> None:
        self.id = device_id(home_name)
        self._root, self._name = f"{prefix}/{self.id}", device_name(home_name)
        self.set_away_topic = f"{self._root}/{_path(AWAY)}/set"

    def state(self, state: Literal["init", "ready", "disconnected", "lost"]) -> Message:
        return self._message("$state", state)

    def description(self, sensors: Sequence[Sensor]) -> list[Message]:
        properties = [*sensors, _SERIES, AWAY]
        nodes = dict.fromkeys(sensor.group for sensor in properties)
        attributes = {
            "$homie": "4.0.0",
            "$name": self._name,
            "$nodes": ",".join(nodes),
            "$extensions": "",
            "$implementation": "dayshape",
        }
        for node in nodes:
            members = [_property_id(one) for one in properties if one.group == node]
            attributes |= {
                f"{node}/$name": node.capitalize(),
                f"{node}/$type": node,
                f"{node}/$properties": ",".join(members),
            }
        for sensor in properties:
            given = {
                "$name": sensor.name,
                "$datatype": sensor.datatype,
                "$unit": str(sensor.kind) if sensor.datatype == "float" else None,
                "$format": ",".join(sensor.kind) if sensor.datatype == "enum" else None,
                "$settable": "true" if sensor is AWAY else None,
            }
            attributes |= {f"{_path(sensor)}/{key}": text for key, text in given.items() if text}
        return [self._message(path, text) for path, text in attributes.items()]

    def values(self, sensors: Sequence[Sensor], now: Current) -> list[Message]:
        return [self.value(sensor, sensor.read(now)) for sensor in (*sensors, _SERIES)]

    def value(self, sensor: Sensor, value: SensorState) -> Message:
        """Homie has no null, so an unknown value clears its topic."""
        text = "" if value is None else str(value)
        return self._message(_path(sensor), text.lower() if isinstance(value, bool) else text)

    def _message(self, path: str, text: str) -> Message:
        return Message(f"{self._root}/{path}", text.encode())


def _property_id(sensor: Sensor) -> str:
    return sensor.key.replace("_", "-")


def _path(sensor: Sensor) -> str:
    return f"{sensor.group}/{_property_id(sensor)}"
