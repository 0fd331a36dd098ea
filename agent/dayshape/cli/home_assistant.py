"""`dayshape home-assistant`"""

import threading
from typing import Final

import click

from dayshape.cli.options import config_option
from dayshape.config.schema import Config
from dayshape.errors import UserError

_CONFIRMATION_S: Final = 5


@click.group()
def command() -> None:
    """Manage the device in Home Assistant."""


@command.command()
@config_option
def remove(config: Config) -> None:
    """Remove the device and its entities from Home Assistant."""
    from dayshape.publishing.sensors import device_name

    device = f'"{device_name(config.home.name)}"'
    if clear_discovery(config, _CONFIRMATION_S):
        click.echo(f"Removed {device} from Home Assistant.")
    else:
        click.echo(f"The broker held no device {device}. If Home Assistant had one, it is gone.")
    if config.home_assistant.discovery:
        click.echo(
            "The daemon will announce it again. To keep it away, set "
            "`home_assistant: {discovery: false}` and restart the daemon."
        )


def clear_discovery(config: Config, timeout_s: float) -> bool:
    """Return whether the broker held the device."""
    from dayshape.broker.connection import connect
    from dayshape.publishing.discovery import discovery_topic
    from dayshape.records.messages import Message

    if config.mqtt is None:
        raise UserError("mqtt: `home-assistant remove` needs this section, to reach the broker.")
    topic = discovery_topic(config.home_assistant.prefix, config.home.name)
    was_announced, is_cleared = threading.Event(), threading.Event()
    # A broker drops a forbidden message in silence, so wait to hear ours come back.
    connection = connect(
        config.mqtt,
        [topic],
        lambda _t, payload, _r: (was_announced if payload else is_cleared).set(),
    )
    try:
        connection.publish(Message(topic, b""))
        if not is_cleared.wait(timeout_s):
            raise UserError(
                f"The broker did not confirm the removal. Let mqtt.username read and write {topic}."
            )
    finally:
        connection.stop()
    return was_announced.is_set()
