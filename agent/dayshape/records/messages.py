"""An MQTT message to publish."""

from typing import NamedTuple


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = True
