"""Publish signed models, retained, so that a gateway that is away gets the latest on its return."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Final

from paho.mqtt.reasoncodes import ReasonCode

from dayshape.broker.connection import connect
from dayshape.config.schema import Mqtt
from dayshape.errors import UserError
from dayshape.publishing.topics import Topics
from dayshape.records.messages import Message
from dayshape.records.sharing import MODEL_UPDATE, fleet_topic
from dayshape.storage.gateway_id import is_gateway_id

ACKNOWLEDGE_TIMEOUT_S: Final = 30


def update_topic(home: str) -> str:
    """`home` is a home's name or a gateway's id."""
    return fleet_topic(home, MODEL_UPDATE) if is_gateway_id(home) else Topics(home)[MODEL_UPDATE]


@contextmanager
def publisher(mqtt: Mqtt | None) -> Iterator[Callable[[str, bytes], None]]:
    """Yield a function of a home and its signed model, which returns once the broker has it."""
    if mqtt is None:
        raise UserError("mqtt: publishing needs this section, with the broker's `host`.")
    connection = connect(mqtt, [], lambda *_: None)

    def publish(home: str, signed: bytes) -> None:
        topic, answers = update_topic(home), SimpleQueue[ReasonCode]()
        is_connected = connection.ready.wait(ACKNOWLEDGE_TIMEOUT_S)
        if is_connected and (client := connection._client):
            # Only this callback hears that the broker's access rules refused a message.
            client.on_publish = lambda _client, _data, _id, code, _properties: answers.put(code)
            connection.publish(Message(topic, signed))
        try:
            answer = answers.get(is_connected, ACKNOWLEDGE_TIMEOUT_S)
        except Empty:
            raise UserError(
                f"Broker {connection.endpoint} did not confirm {topic}. Check that it is up and "
                f"takes messages of {len(signed):,} bytes, then publish again."
            ) from None
        if answer.is_failure:
            raise UserError(
                f"Broker {connection.endpoint} refused {topic}: {answer}. Check its access rules."
            )

    try:
        yield publish
    finally:
        connection.stop()
