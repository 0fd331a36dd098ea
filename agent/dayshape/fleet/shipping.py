"""Publish signed models, retained, so that a gateway that is away gets the latest on its return."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dayshape.broker.connection import connect
from dayshape.config.schema import Mqtt
from dayshape.errors import UserError
from dayshape.publishing.topics import Topics
from dayshape.records.messages import Message
from dayshape.records.sharing import MODEL_UPDATE, fleet_topic
from dayshape.storage.gateway_id import is_gateway_id


def update_topic(home: str) -> str:
    """`home` is a home's name or a gateway's id."""
    return fleet_topic(home, MODEL_UPDATE) if is_gateway_id(home) else Topics(home)[MODEL_UPDATE]


@contextmanager
def publisher(mqtt: Mqtt | None) -> Iterator[Callable[[str, bytes], None]]:
    """Yield a function of a home and its signed model, which returns once the broker has it."""
    if mqtt is None:
        raise UserError("mqtt: publishing needs this section, with the broker's `host`.")
    connection = connect(mqtt, [], lambda *_: None)
    try:
        yield lambda home, signed: connection.deliver(Message(update_topic(home), signed))
    finally:
        connection.stop()
