"""A home as a Homie 4 device."""

from typing import Final, Literal

from dayshape.publishing.device import QUANTITIES, Quantity, device_id, device_name
from dayshape.publishing.summary import Summary
from dayshape.records.messages import Message

AWAY: Final = Quantity("away", "Away", "home", "boolean")
SERIES: Final = Quantity("curve_json", "Curve for optimisers", "forecast", "string")
_PROPERTIES: Final = (*QUANTITIES, SERIES, AWAY)


class HomieDevice:
    def __init__(self, prefix: str, home_name: str) -> None:
        self.id = device_id(home_name)
        self._root, self._name = f"{prefix}/{self.id}", device_name(home_name)
        self.set_away_topic = f"{self._root}/{_path(AWAY)}/set"

    def state(self, state: Literal["init", "ready", "disconnected", "lost"]) -> Message:
        return self._message("$state", state)

    def description(self) -> list[Message]:
        nodes = dict.fromkeys(quantity.group for quantity in _PROPERTIES)
        attributes = {
            "$homie": "4.0.0",
            "$name": self._name,
            "$nodes": ",".join(nodes),
            "$extensions": "",
            "$implementation": "dayshape",
        }
        for node in nodes:
            members = [_property_id(one) for one in _PROPERTIES if one.group == node]
            attributes |= {
                f"{node}/$name": node.capitalize(),
                f"{node}/$type": node,
                f"{node}/$properties": ",".join(members),
            }
        for quantity in _PROPERTIES:
            given = {
                "$name": quantity.name,
                "$datatype": quantity.datatype,
                "$unit": quantity.unit,
                "$format": ",".join(quantity.options),
                "$settable": "true" if quantity is AWAY else None,
            }
            attributes |= {f"{_path(quantity)}/{key}": text for key, text in given.items() if text}
        return [self._message(path, text) for path, text in attributes.items()]

    def values(self, summary: Summary) -> list[Message]:
        return [self.value(quantity, getattr(summary, quantity.key)) for quantity in QUANTITIES]

    def value(self, quantity: Quantity, value: float | str | None) -> Message:
        """Homie has no null, so an unknown value clears its topic."""
        text = "" if value is None else str(value)
        return self._message(_path(quantity), text.lower() if isinstance(value, bool) else text)

    def _message(self, path: str, text: str) -> Message:
        return Message(f"{self._root}/{path}", text.encode())


def _property_id(quantity: Quantity) -> str:
    return quantity.key.replace("_", "-")


def _path(quantity: Quantity) -> str:
    return f"{quantity.group}/{_property_id(quantity)}"
