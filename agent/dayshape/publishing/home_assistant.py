"""Home Assistant's discovery message. Templates hold only our own words, never a user's."""

from collections.abc import Sequence
from typing import Final

import msgspec

from dayshape.publishing.device import QUANTITIES, Quantity, device_id, device_name, slug
from dayshape.publishing.topics import Topics
from dayshape.records.messages import Message

Component = dict[str, object]

# `summary` comes each minute. Silence for this long is a daemon that died without its last will.
EXPIRE_AFTER_S: Final = 600
_DEVICE_CLASSES: Final[dict[str | None, str]] = {"kWh": "energy", "W": "power"}
_PARTICULARS: Final[dict[str, Component]] = {
    "tomorrow_class": {"icon": "mdi:gauge"},
    "yesterday_pattern": {"icon": "mdi:chart-bell-curve"},
    "unusual_day": {"icon": "mdi:calendar-alert"},
    "unusual_reason": {"icon": "mdi:text"},
    "base_load": {"state_class": "measurement"},
    "forecast_error": {
        "entity_category": "diagnostic",
        "suggested_display_precision": 2,
        "json_attributes_template": "{{ value_json.forecast_error | to_json }}",
    },
    "health": {
        "entity_category": "diagnostic",
        "icon": "mdi:heart-pulse",
        # The rest of the report changes each minute, and would fill the recorder.
        "json_attributes_template": (
            "{{ {'problems': value_json.problems, 'notes': value_json.notes} | to_json }}"
        ),
    },
    "curve": {"json_attributes_template": "{{ value or '{}' }}"},  # the topic may be cleared
}
_ATTRIBUTE_TOPICS: Final = {
    "tomorrow_energy": "forecast/tomorrow",
    "today_energy": "forecast/today",
    "curve": "forecast/curve",
    "yesterday_pattern": "day",
    "forecast_error": "health",
    "health": "health",
}


def discovery_topic(prefix: str, home_name: str) -> str:
    return f"{prefix}/device/{device_id(home_name)}/config"


def discovery(
    prefix: str, home_name: str, pattern_names: Sequence[str], version: str, *, has_chart: bool
) -> Message:
    topics, device = Topics(home_name), device_id(home_name)
    components = {quantity.key: _sensor(quantity, topics, pattern_names) for quantity in QUANTITIES}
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
        "components": components,
    }
    return Message(discovery_topic(prefix, home_name), msgspec.json.encode(document))


def _sensor(quantity: Quantity, topics: Topics, pattern_names: Sequence[str]) -> Component:
    key = quantity.key
    sensor: Component = {
        "platform": "sensor",
        "name": quantity.name,
        "state_topic": topics["summary"],
        # A null renders as `None`, which Home Assistant takes for unknown.
        "value_template": f"{{{{ value_json.{key} }}}}",
        "expire_after": EXPIRE_AFTER_S,
    }
    if quantity.datatype == "boolean":
        sensor |= {"platform": "binary_sensor", "payload_on": "True", "payload_off": "False"}
    if quantity.unit:
        # No `state_class` for energy: these are no meters, and must stay out of the statistics.
        sensor |= {
            "unit_of_measurement": quantity.unit,
            "device_class": _DEVICE_CLASSES[quantity.unit],
            "suggested_display_precision": 1 if quantity.unit == "kWh" else 0,
        }
    if options := (pattern_names if key == "yesterday_pattern" else quantity.options):
        sensor |= {"device_class": "enum", "options": options}
    if quantity.group == "forecast":
        sensor |= _while_fresh(key, topics)
    if key in _ATTRIBUTE_TOPICS:
        sensor["json_attributes_topic"] = topics[_ATTRIBUTE_TOPICS[key]]
    return sensor | _PARTICULARS.get(key, {})


def _while_fresh(key: str, topics: Topics) -> Component:
    """A retained message restarts `expire_after` when it is replayed, so look at its age too."""
    is_fresh = f"value_json.{key} is not none and now() < as_datetime(value_json.forecast_until)"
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
