"""Say in words what each source reads or why it reads nothing, and what house load results."""

import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from difflib import get_close_matches
from typing import Final

import click

from dayshape.broker import Connection, connect
from dayshape.config.schema import Config, Mqtt
from dayshape.config.sources import MeterSource, is_external
from dayshape.metering.feed import Feed
from dayshape.metering.intake import Intake
from dayshape.publishing.topics import Message
from dayshape.setup.survey import Survey, fits

# After every source has spoken, this long is left for its other topics.
_SETTLE_S: Final = 1.0
_TOO_LITTLE_W: Final = 15.0
_TOO_MUCH_WH: Final = 2e9
# An idle device draws up to this much, and meters that are read a moment apart disagree by it.
_SLACK_W: Final = 50.0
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
# What positive and negative power mean, for the roles that are no load.
_DIRECTIONS: Final = {
    "grid": ("importing", "exporting"),
    "solar": ("generating", "drawing"),
    "battery": ("discharging", "charging"),
}


def diagnose(config: Config, mqtt: Mqtt, seconds: float) -> dict[Feed, list[str]]:
    """Listen as the daemon would. Return each source's feed, with notes on whatever is amiss."""
    intake, survey, lock = Intake(config, None), Survey(config.home), threading.Lock()

    def deliver(topic: str, payload: bytes, retained: bool = False) -> None:
        with lock:
            intake.handle(topic, payload, retained, time.time())

    with ExitStack() as stack:
        if sources := config.entity_sources():
            from dayshape.home_assistant.client import connected
            from dayshape.home_assistant.entities import Follower

            with connected(config.home_assistant):
                click.echo("Connected to Home Assistant.", err=True)
            follower = Follower(config.home_assistant, sources, deliver)
            follower.start()
            stack.callback(follower.stop)
        # Among all the other topics may be the one that a silent source's was meant to be.
        stack.callback(survey.listen(mqtt).stop)
        connection = connect(mqtt, intake.subscriptions, deliver)
        stack.callback(connection.stop)
        click.echo(f"Connected to the broker. Listening for up to {seconds:g} s.", err=True)
        _wait_for_all(intake, lock, connection, seconds)

    def notes(feed: Feed) -> list[str]:
        if is_external(feed.source.entity or ""):
            return ["It has no live state. The daemon reads its statistics every hour."]
        if feed.source.entity and (mistakes := follower.mistakes(feed.source)):
            return mistakes
        refused = (topic for topic in connection.refused_topics if topic in feed.topics)
        said = [f"The broker refuses to let this user read {topic}." for topic in refused]
        return [*said, *_faults(feed, survey.topics, seconds), *_oddities(feed)]

    return {feed: notes(feed) for feed in intake.feeds}


def _wait_for_all(intake: Intake, lock: threading.Lock, broker: Connection, seconds: float) -> None:
    deadline_s = time.monotonic() + seconds
    while time.monotonic() < deadline_s:
        with lock:
            for topic, payload in intake.keepalives(time.time()):
                broker.publish(Message(topic, payload, retain=False))
        if all(feed.tally.accepted for feed in intake.feeds):
            deadline_s = min(deadline_s, time.monotonic() + _SETTLE_S)
        time.sleep(0.1)


def _faults(feed: Feed, heard: Collection[str], seconds: float) -> Iterator[str]:
    health = feed.health(time.time())
    yield from health.problems + health.warnings
    if health.last_rejection:
        yield f"Rejected {health.rejected}, most recently: {health.last_rejection}"
    if health.state == "offline":
        yield "It reports itself offline or unavailable."
    elif not health.accepted and feed.shown():
        yield "Only a retained message came. Its age is unknown, so it is shown and not counted."
    elif not health.accepted and not health.rejected:
        yield feed.last_miss or _silence(feed, heard, seconds)


def _silence(feed: Feed, heard: Collection[str], seconds: float) -> str:
    wanted = feed.decoder.value_topics[0]
    others = {topic.lower(): topic for topic in heard if not fits(topic, feed.topics)}
    text = f"Nothing came on {wanted} in {seconds:.0f} s."
    if close := get_close_matches(wanted.lower(), others, 1, 0.8):
        return f"{text} The broker does carry {others[close[0]]}: is that the topic?"
    if not heard:
        text += " Nor on any other topic, so check the broker and this user's access rules."
    return f"{text} Some devices report only every few minutes; try --seconds 310."


def _oddities(feed: Feed) -> Iterator[str]:
    source, values = feed.source, feed.shown()
    if values and not (source.device or source.entity):
        unread = (key for key in source.QUANTITIES if source.values(key) and key not in values)
        yield from (f"{key}: not seen yet; check its field." for key in unread)
    role, watts = getattr(source, "role", None), values.get("power", 0.0)
    if role in ("grid", "load") and 0 < watts < _TOO_LITTLE_W and watts % 1:
        yield f"{watts:g} W is very little for a house. If the source sends kW, set power.unit."
    if role not in ("grid", "battery") and watts < -_SLACK_W:
        yield f"A {role} source should not be negative. If it always is, set `invert: true`."
    if values.get("energy", 0) > _TOO_MUCH_WH:
        yield "That total is more than a house uses in a century. If it is Wh, set energy.unit."


def live_values(feed: Feed) -> dict[str, float]:
    return {} if feed.offline_by else feed.shown()


def in_words(values: Mapping[str, float]) -> str:
    shown = ((key, *_FORMATS[key]) for key in _FORMATS if key in values)
    return ", ".join(text.format(values[key] / divisor) for key, text, divisor in shown)


def house_load_lines(
    meters: Sequence[MeterSource], values: Sequence[Mapping[str, float]]
) -> Iterator[str]:
    """Yield each meter's direction and the resulting load, so that a wrong sign is seen."""
    powers = [(meter, one.get("power")) for meter, one in zip(meters, values, strict=True)]
    roles = {meter.role for meter in meters}
    signs = {**dict.fromkeys(["load"] if "load" in roles else _DIRECTIONS, 1), "exclude": -1}
    asides = {"part": ", inside house load and not added", "exclude": ", left out of house load"}
    yield ""
    for meter, watts in powers:
        ways = _DIRECTIONS.get(meter.role, ("using", "giving back"))
        doing = "no power shown" if watts is None else f"{ways[watts < 0]} {abs(watts):.0f} W"
        aside = "" if meter.role in signs else ", not added while the load meter reports"
        yield f"  {meter.role} {meter.name or meter.topic}: {doing}{asides.get(meter.role, aside)}"

    load_w = sum(signs.get(meter.role, 0) * (watts or 0) for meter, watts in powers)
    unknown = [meter.topic for meter, watts in powers if watts is None and meter.role in signs]
    if not roles & {"grid", "load"}:
        yield "House load: none, since no meter has the role grid or load."
    elif unknown:
        yield f"House load: not known yet, with no power from {' or '.join(unknown)}."
    elif load_w < -_SLACK_W:
        hint = "" if roles & {"solar", "load"} else "If you have solar panels, add their meter. "
        yield f"House load: {load_w:.0f} W, and no house uses less than nothing."
        yield f"{hint}If a direction above is wrong, give that meter `invert: true`."
    else:
        yield f"House load: {load_w:.0f} W."
        if sum(watts or 0 for meter, watts in powers if meter.role == "part") > load_w + _SLACK_W:
            yield "Its parts use more than that. Is one of them outside the main meter?"
