"""Spell out a source that names Home Assistant's entities, as a profile spells out a device.

An entity's id serves as its topic. `home_assistant/entities.py` writes the messages.
"""

from typing import Any, Final

from msgspec.structs import replace

from dayshape.config.sources import Availability, ForecastSource, Source, Time, Value
from dayshape.errors import UserError

# Says whether Home Assistant is there. It has no dot, so no entity has this id.
LINK_TOPIC: Final = "Home Assistant"
FORECAST_SUFFIX: Final = "/forecast"
_MQTT_KEYS: Final = ("topic", "device", "availability", "keepalive", "time", "rows")
_TOLD_BY_UNIT: Final = ("power", "energy", "temperature", "humidity", "wind", "irradiance")


def is_external(entity: str) -> bool:
    """An external statistic, such as a utility's, has no state and arrives hours or days late."""
    return ":" in entity


def spell_out_entity(kind: type[Source], given: dict[str, Any]) -> dict[str, Any]:
    """Return a source's keys. What `entity` measures is told by its unit, unless a value says."""
    if extra := [key for key in _MQTT_KEYS if key in given]:
        raise UserError(f"`{extra[0]}` is for MQTT, and does not go with `entity`. Remove one.")
    entity = given["entity"]
    if kind is ForecastSource:
        return _forecast(entity, given)
    stated = kind(**given, topic=entity)
    keys = {
        key: [_placed(value, key, entity) for value in stated.values(key)]
        for key in kind.QUANTITIES
        if stated.values(key)
    }
    is_read = any(value.topic == entity for values in keys.values() for value in values)
    if not is_read or entity.startswith("weather."):
        for key in kind.QUANTITIES:
            if key in _TOLD_BY_UNIT and key not in given:
                keys[key] = [Value(topic=entity, field=key, unit_field=f"{key}_unit")]
    link = Availability(topic=LINK_TOPIC)
    return {"on_change": True, **given, **keys, "topic": entity, "availability": link}


def _placed(value: Value, key: str, source_entity: str) -> Value:
    if value.topic or value.unit_topic:
        raise UserError(f"{key}: a source reads either entities or topics. Make it two sources.")
    entity = value.entity or source_entity
    field, unit_field = (key, f"{key}_unit") if entity.startswith("weather.") else ("state", "unit")
    return replace(
        value,
        topic=entity,
        field=value.field or field,
        # The entity's unit is that of its state, and says nothing of an attribute.
        unit_field=value.unit_field or (None if value.field or value.unit else unit_field),
        part=value.part or entity,
    )


def _forecast(entity: str, given: dict[str, Any]) -> dict[str, Any]:
    if not entity.startswith("weather."):
        raise UserError("a forecast comes from a weather entity, such as weather.forecast_home.")
    return {
        "temperature": Value(field="temperature", unit_field="temperature_unit"),
        "humidity": Value(field="humidity"),
        "wind": Value(field="wind", unit_field="wind_unit"),
        **given,
        "topic": entity + FORECAST_SUFFIX,
        "rows": "forecast",
        "time": Time(field="datetime"),
    }
