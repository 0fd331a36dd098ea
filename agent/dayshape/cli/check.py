"""`dayshape check`: validate the config, and show what each source is sending."""

import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Final

import click
import msgspec

from dayshape.cli.options import config_option, json_option, print_json_lines
from dayshape.cli.readout import in_words, keep_rejections_off_the_terminal
from dayshape.config.countries import public_holidays
from dayshape.config.schema import Config, Mqtt
from dayshape.metering.diagnosis import diagnose
from dayshape.metering.intake import Intake
from dayshape.metering.survey import Survey
from dayshape.records.messages import Message

if TYPE_CHECKING:
    from dayshape.broker.connection import Connection

# After every source has spoken, this long is left for its other topics.
_SETTLE_S: Final = 1.0


@click.command()
@config_option
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=10,
    show_default=True,
    help="How long to wait for silent sources. 0 validates without connecting.",
)
@json_option
def command(config: Config, seconds: float, as_json: bool) -> None:
    """Validate the config and show what is being read."""
    public_holidays(config.home.country)
    click.echo("The config is valid.", err=as_json)
    for key, path in _files(config):
        if not os.access(path, os.R_OK):
            click.echo(f"{key}: this user cannot read {path}; the daemon must.", err=as_json)
    if missing := [name for name in ("mqtt", "meter") if not getattr(config, name)]:
        needs = " and ".join(f"`{name}`" for name in missing)
        click.echo(f"It serves the offline commands. `run` also needs {needs}.", err=as_json)
    elif not any(meter.role in ("grid", "load") for meter in config.meter):
        click.echo("No meter has the role grid or load, so there is no house load.", err=as_json)
    if config.mqtt is None or not seconds:
        return
    keep_rejections_off_the_terminal()
    intake, survey = Intake(config, None), Survey()
    refused = _listen(config.mqtt, intake, survey, seconds)
    now_s = time.time()
    for feed in intake.feeds:
        health, values = feed.health(now_s), feed.shown()
        notes = [
            f"The broker refuses to let this user read {t}." for t in refused if t in feed.topics
        ]
        notes += diagnose(feed, survey.topics, seconds, now_s)
        if as_json:
            print_json_lines([{**msgspec.structs.asdict(health), "values": values, "notes": notes}])
            continue
        what = getattr(feed.source, "role", health.kind.replace("_", " "))
        click.echo(f"\n{health.topic} ({what}): {health.state}")
        for line in filter(None, (in_words(values), *notes)):
            click.echo(f"  {line}")


def _files(section: msgspec.Struct, above: str = "") -> Iterator[tuple[str, Path]]:
    """Yield each file that the config names, with its key."""
    for key, value in msgspec.structs.asdict(section).items():
        if isinstance(value, msgspec.Struct):
            yield from _files(value, f"{above}{key}.")
        elif key.endswith("_file") and value:
            yield above + key, value


def _listen(mqtt: Mqtt, intake: Intake, survey: Survey, seconds: float) -> list[str]:
    """Feed the intake until all sources have spoken. Return the topics that the broker refused."""
    from dayshape.broker.connection import connect, listen

    lock = threading.Lock()
    refused: list[str] = []
    waiting_s = time.monotonic()

    def on_message(topic: str, payload: bytes, retained: bool) -> None:
        with lock:
            intake.handle(topic, payload, retained, time.time())

    def each_tick(connection: "Connection") -> bool:
        nonlocal waiting_s
        refused[:] = connection.refused_topics
        with lock:
            due = intake.keepalives(time.time())
            if not all(feed.tally.accepted for feed in intake.feeds):
                waiting_s = time.monotonic()
        for topic, payload in due:
            connection.publish(Message(topic, payload, retain=False))
        return time.monotonic() - waiting_s > _SETTLE_S

    # Other topics' names, to find the one that a silent source's was meant to be.
    everything = connect(mqtt, ["#"], lambda topic, *_: survey.add(topic, b"", False, 0))
    try:
        click.echo(f"Connected to the broker. Listening for up to {seconds:g} s.", err=True)
        listen(mqtt, intake.subscriptions, seconds, on_message, each_tick)
    finally:
        everything.stop()
    return refused
