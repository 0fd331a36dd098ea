"""Say why a source is silent, or why its values look wrong."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Final

from dayshape.config.sources import MeterSource
from dayshape.metering.decoding import wildcard_levels
from dayshape.metering.feed import Feed

_TOO_LITTLE_W: Final = 15.0
_TOO_MUCH_WH: Final = 2e9
_STANDBY_W: Final = 50.0


def diagnose(feed: Feed, heard: Collection[str], seconds: float, now_s: float) -> list[str]:
    """`heard` holds every topic that the broker carried during the last `seconds`."""
    health, values = feed.health(now_s), feed.shown()
    notes = list(health.warnings)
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
    if values and not feed.source.device:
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
    if meter.role in ("solar", "load", "exclude") and watts < -_STANDBY_W:
        yield f"A {meter.role} source should not be negative. If it always is, set `invert: true`."
    if values.get("energy", 0) > _TOO_MUCH_WH:
        yield "That total is more than a house uses in a century. If it is Wh, set energy.unit."
