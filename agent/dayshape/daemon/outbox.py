"""Publish, remembering the latest of each retained topic for a broker that comes back empty."""

from dayshape.broker.connection import Connection
from dayshape.records.messages import Message


class Outbox:
    def __init__(self) -> None:
        self.connection: Connection | None = None
        self._retained: dict[str, Message] = {}

    def publish(self, message: Message) -> bool:
        """Return whether the message was handed to a live connection."""
        if message.retain:
            self._retained[message.topic] = message
        return bool(self.connection and self.connection.publish(message))

    def publish_if_changed(self, message: Message) -> None:
        """Automations fire on every message, so an unchanged one is not sent again."""
        if self._retained.get(message.topic) != message:
            self.publish(message)

    def latest(self, topic: str) -> bytes | None:
        return self._retained[topic].payload if topic in self._retained else None

    def republish(self) -> None:
        for message in list(self._retained.values()):
            self.publish(message)
