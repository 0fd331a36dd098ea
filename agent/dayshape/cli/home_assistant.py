"""`dayshape add-on`, and `dayshape home-assistant remove`, which undoes the discovery."""

import threading
from pathlib import Path
from typing import Any

import click

from dayshape.broker import connect
from dayshape.cli.options import config_option
from dayshape.cli.run import prepare_process
from dayshape.config.schema import Config, Web
from dayshape.errors import UserError
from dayshape.publishing.sensors import device_name, discovery_topic
from dayshape.publishing.topics import Message


@click.command()
@click.option("--data", type=click.Path(path_type=Path), default="/data")
@click.option("--supervisor", default="http://supervisor", metavar="URL")
@click.option("--ingress-peer", default="172.30.32.2", help="The only address shown the page.")
@click.option("--listen", default="0.0.0.0", help="Where the page is served.")
@click.option("--port", type=click.IntRange(1, 65535), default=8099)
@click.option(
    "--look-every",
    "look_s",
    type=click.FloatRange(0.1),
    default=300,  # each look costs lines in the Supervisor's log
    help="Seconds between looks for changes to the Energy dashboard and the broker.",
)
@click.option("--user", help="Give the data to this user, and carry on as that user.")
def add_on_command(ingress_peer: str, listen: str, port: int, **settings: Any) -> None:
    """Run as a Home Assistant add-on. The Supervisor starts this; nobody else needs to."""
    prepare_process(needs_tls=True)
    from dayshape.setup.add_on import AddOn

    AddOn(**settings).run(Web(host=listen, port=port, trusted_proxy=ingress_peer))


@click.group()
def command() -> None:
    """Manage the device in Home Assistant."""


@command.command()
@config_option
def remove(config: Config) -> None:
    """Remove the device and its entities from Home Assistant."""
    device = f'"{device_name(config.home.name)}"'
    if clear_discovery(config, timeout_s=5):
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
    if config.mqtt is None:
        raise UserError("mqtt: `home-assistant remove` needs this section, to reach the broker.")
    topic = discovery_topic(config.home_assistant.prefix, config.home.name)
    # A broker drops a forbidden message in silence, so wait to hear ours come back.
    was_held, is_cleared = threading.Event(), threading.Event()
    broker = connect(config.mqtt, [topic], lambda _, m, _r: (was_held if m else is_cleared).set())
    broker.publish(Message(topic, b""))
    is_cleared.wait(timeout_s)
    broker.stop()
    if not is_cleared.is_set():
        raise UserError(
            f"The broker did not confirm the removal. Let mqtt.username read and write {topic}."
        )
    return was_held.is_set()
