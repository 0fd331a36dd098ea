"""A home as a Homie 4 device."""

from collections.abc import Sequence
from typing import Final, Literal

import msgspec

from dayshape.publishing.sensors import Current, Sensor, Value, device_id, device_name
from dayshape.records.messages import Message

AWAY: Final = Sensor("away", "Away", "home", lambda _now: None, datatype="boolean")
_SERIES: Final = Sensor(
    "curve_json",
    "Curve for optimisers",
    "forecast",
    lambda now: msgspec.json.encode(now.curve).decode() if now.curve else None,
    datatype="string",
)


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
                "$unit": sensor.unit,
                "$format": ",".join(sensor.options),
                "$settable": "true" if sensor is AWAY else None,
            }
            attributes |= {f"{_path(sensor)}/{key}": text for key, text in given.items() if text}
        return [self._message(path, text) for path, text in attributes.items()]

    def values(self, sensors: Sequence[Sensor], now: Current) -> list[Message]:
        return [self.value(sensor, sensor.read(now)) for sensor in (*sensors, _SERIES)]

    def value(self, sensor: Sensor, value: Value) -> Message:
        """Homie has no null, so an unknown value clears its topic."""
        text = "" if value is None else str(value)
        return self._message(_path(sensor), text.lower() if isinstance(value, bool) else text)

    def _message(self, path: str, text: str) -> Message:
        return Message(f"{self._root}/{path}", text.encode())


def _property_id(sensor: Sensor) -> str:
    return sensor.key.replace("_", "-")


def _path(sensor: Sensor) -> str:
    return f"{sensor.group}/{_property_id(sensor)}"
