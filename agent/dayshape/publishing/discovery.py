"""A home's sensors as Home Assistant discovers them. Templates hold only our own words."""

from collections.abc import Iterable, Sequence
from typing import Final

import msgspec

from dayshape.publishing.sensors import Sensor, device_id, device_name, slug
from dayshape.publishing.topics import Message, Topics

Component = dict[str, object]

# `summary` comes each minute. Silence for this long is a daemon that died without its last will.
EXPIRE_AFTER_S: Final = 600
_KINDS: Final = {"kWh": ("energy", 1), "W": ("power", 0)}  # device class and decimals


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
