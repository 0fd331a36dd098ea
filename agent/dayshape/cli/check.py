"""`dayshape check`: validate the config, and show what each source is sending.

`init` shows what it heard in the same words.
"""

import logging
import os
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Final

import click
import msgspec

from dayshape.cli.options import config_option, json_option, print_json_lines
from dayshape.config.countries import public_holidays
from dayshape.config.entities import is_external
from dayshape.config.schema import Config, Mqtt
from dayshape.config.sources import MeterSource, Role
from dayshape.metering.decoding import wildcard_levels
from dayshape.metering.feed import Feed
from dayshape.metering.intake import Intake
from dayshape.metering.same_meter import counted_twice
from dayshape.metering.survey import Survey
from dayshape.publishing.topics import Message

if TYPE_CHECKING:
    from dayshape.broker import Connection
    from dayshape.home_assistant.entities import Follower

# After every source has spoken, this long is left for its other topics.
_SETTLE_S: Final = 1.0
_TOO_LITTLE_W: Final = 15.0
_TOO_MUCH_WH: Final = 2e9
_STANDBY_W: Final = 50.0
_FORMATS: Final = {
    "power": ("{:.1f} W", 1),
    "energy": ("total {:.3f} kWh", 1000),
    "energy_export": ("exported {:.3f} kWh", 1000),
    "energy_interval": ("{:.1f} Wh a report", 1),
    "temperature": ("{:.1f} °C", 1),
    "humidity": ("{:.0f} %", 1),
    "wind": ("wind {:.1f} m/s", 1),
    "irradiance": ("sun {:.0f} W/m²", 1),
}
# What a role's positive and its negative power mean.
_DIRECTIONS: Final[dict[Role, tuple[str, str]]] = {
    "grid": ("importing", "exporting"),
    "solar": ("generating", "drawing"),
    "battery": ("discharging", "charging"),
    "load": ("using", "giving back"),
    "exclude": ("using", "giving back"),
    "part": ("using", "giving back"),
}
# Meters that are read a moment apart disagree by this much.
_SLACK_W: Final = 50.0

# Each meter with its power, or None if it has shown none.
Powers = Sequence[tuple[MeterSource, float | None]]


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
        for _, sentence in counted_twice(config.meter, [{}] * len(config.meter)):
            click.echo(f"Warning: {sentence}", err=as_json)
        return
    keep_rejections_off_the_terminal()
    intake, survey = Intake(config, None), Survey()
    lock = threading.Lock()
    with _following(config, intake, lock) as follower:
        refused = _listen(config.mqtt, intake, survey, seconds, lock)
    now_s = time.time()
    shown = [{} if feed.offline_by else feed.shown() for feed in intake.feeds[: len(config.meter)]]
    repeats = list(counted_twice(config.meter, shown))
    for index, feed in enumerate(intake.feeds):
        health, values = feed.health(now_s), feed.shown()
        notes = [
            f"The broker refuses to let this user read {t}." for t in refused if t in feed.topics
        ]
        notes += (follower and _entity_notes(feed, follower)) or _diagnose(
            feed, survey.topics, seconds, now_s
        )
        notes += [f"Warning: {sentence}" for second, sentence in repeats if second == index]
        if as_json:
            print_json_lines([{**msgspec.structs.asdict(health), "values": values, "notes": notes}])
            continue
        what = getattr(feed.source, "role", health.kind.replace("_", " "))
        click.echo(f"\n{health.topic} ({what}): {health.state}")
        for line in filter(None, (in_words(values), *notes)):
            click.echo(f"  {line}")
    powers = [values.get("power") for values in shown]
    show_house_load(list(zip(config.meter, powers, strict=True)), err=as_json)
    if repeats:
        click.echo("A meter seems to be counted twice; see the warning above.", err=as_json)


def _files(section: msgspec.Struct, above: str = "") -> Iterator[tuple[str, Path]]:
    """Yield each file that the config names, with its key."""
    for key, value in msgspec.structs.asdict(section).items():
        if isinstance(value, msgspec.Struct):
            yield from _files(value, f"{above}{key}.")
        elif key.endswith("_file") and value:
            yield above + key, value


@contextmanager
def _following(config: Config, intake: Intake, lock: threading.Lock) -> Iterator["Follower | None"]:
    """Feed the intake from Home Assistant too, if a source names an entity."""
    if not (sources := config.entity_sources()):
        yield None
        return
    from dayshape.home_assistant.client import connected
    from dayshape.home_assistant.entities import Follower

    def deliver(topic: str, payload: bytes) -> None:
        with lock:
            intake.handle(topic, payload, False, time.time())

    with connected(config.home_assistant):
        click.echo("Connected to Home Assistant.", err=True)
    follower = Follower(config.home_assistant, sources, deliver)
    follower.start()
    try:
        yield follower
    finally:
        follower.stop()


def _entity_notes(feed: Feed, follower: "Follower") -> list[str]:
    if is_external(feed.source.entity or ""):
        return ["It has no live state. The daemon reads its statistics every hour."]
    return follower.mistakes(feed.source) if feed.source.entity else []


def _listen(
    mqtt: Mqtt, intake: Intake, survey: Survey, seconds: float, lock: threading.Lock
) -> list[str]:
    """Feed the intake until all sources have spoken. Return the topics that the broker refused."""
    from dayshape.broker import connect, listen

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


def _diagnose(feed: Feed, heard: Collection[str], seconds: float, now_s: float) -> list[str]:
    """Say why a source is silent or odd. `heard` holds every topic of the last `seconds`."""
    health, values = feed.health(now_s), feed.shown()
    notes = [*health.problems, *health.warnings]
    if health.last_rejection:
        notes.append(f"Rejected {health.rejected}, most recently: {health.last_rejection}")
    if health.state == "offline":
        notes.append("It reports itself offline or unavailable.")
    elif not health.accepted and values:
        notes.append(
            "Only a retained message came. Its age is unknown, so it is shown and not counted."
        )
    elif not health.accepted and not health.rejected:
        notes.append(feed.last_miss or _silence(feed, heard, seconds))
    if values and not (feed.source.device or feed.source.entity):
        unread = [key for key in feed.source.QUANTITIES if feed.source.values(key)]
        notes += [f"{key}: not seen yet; check its field." for key in unread if key not in values]
    if isinstance(feed.source, MeterSource):
        notes += _oddities(feed.source, values)
    return notes


def _silence(feed: Feed, heard: Collection[str], seconds: float) -> str:
    wanted = feed.decoder.value_topics[0]
    others = {
        topic.lower(): topic
        for topic in heard
        if all(wildcard_levels(ours, topic) is None for ours in feed.topics)
    }
    text = f"Nothing came on {wanted} in {seconds:.0f} s."
    if close := get_close_matches(wanted.lower(), others, 1, 0.8):
        return f"{text} The broker does carry {others[close[0]]}: is that the topic?"
    if not heard:
        text += " Nor on any other topic, so check the broker and this user's access rules."
    return f"{text} Some devices report only every few minutes; try --seconds 310."


def _oddities(meter: MeterSource, values: dict[str, float]) -> Iterator[str]:
    watts = values.get("power", 0.0)
    if meter.role in ("grid", "load") and 0 < watts < _TOO_LITTLE_W and watts % 1:
        yield f"{watts:g} W is very little for a house. If the source sends kW, set power.unit."
    if meter.role in ("solar", "load", "exclude", "part") and watts < -_STANDBY_W:
        yield f"A {meter.role} source should not be negative. If it always is, set `invert: true`."
    if values.get("energy", 0) > _TOO_MUCH_WH:
        yield "That total is more than a house uses in a century. If it is Wh, set energy.unit."


def in_words(values: Mapping[str, float]) -> str:
    return ", ".join(
        text.format(values[key] / divisor)
        for key, (text, divisor) in _FORMATS.items()
        if key in values
    )


def show_house_load(powers: Powers, *, err: bool = False) -> None:
    """Print each meter's direction and the resulting load, so that a wrong sign is seen."""
    if powers:
        click.echo("\n".join(["", *_house_load_lines(powers)]), err=err)


def _house_load_lines(powers: Powers) -> Iterator[str]:
    roles = {meter.role for meter, _ in powers}
    supplies = ("load",) if "load" in roles else ("grid", "solar", "battery")
    signs: dict[str, int] = {**dict.fromkeys(supplies, 1), "exclude": -1}
    for meter, watts in powers:
        doing = "no power shown"
        if watts is not None:
            doing = f"{_DIRECTIONS[meter.role][watts < 0]} {abs(watts):.0f} W"
        if meter.role == "part":
            doing += ", inside house load and not added"
        elif meter.role == "exclude":
            doing += ", left out of house load"
        elif meter.role not in signs:
            doing += ", not added while the load meter reports"
        yield f"  {meter.role} {meter.name or meter.topic}: {doing}"

    counted = [(meter, watts) for meter, watts in powers if meter.role in signs]
    load_w = sum(signs[meter.role] * (watts or 0.0) for meter, watts in counted)
    unknown = " or ".join(meter.topic for meter, watts in counted if watts is None)
    if not roles & {"grid", "load"}:
        yield "House load: none, since no meter has the role grid or load."
    elif unknown:
        yield f"House load: not known yet, with no power from {unknown}."
    elif load_w < -_SLACK_W:
        hint = "" if roles & {"solar", "load"} else "If you have solar panels, add their meter. "
        yield f"House load: {load_w:.0f} W, and no house uses less than nothing."
        yield f"{hint}If a direction above is wrong, give that meter `invert: true`."
    else:
        yield f"House load: {load_w:.0f} W."
        if sum(watts or 0.0 for meter, watts in powers if meter.role == "part") > load_w + _SLACK_W:
            yield "Its parts use more than that. Is one of them outside the main meter?"


def keep_rejections_off_the_terminal() -> None:
    """These commands report rejections themselves, so Python need not print them as well."""
    logging.getLogger("dayshape.metering").addHandler(logging.NullHandler())
