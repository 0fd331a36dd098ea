"""What a broker carries, and which of it the device profiles recognise.

A profile is tried by replaying what was heard through the daemon's own intake.
"""

import json
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any, Final, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from dayshape.broker import Connection, connect
from dayshape.config.profiles import Profile, fill_placeholders
from dayshape.config.schema import Config, HomeSettings, Mqtt
from dayshape.config.sources import (
    USUAL_UNITS,
    ForecastSource,
    MeterSource,
    Quantity,
    Source,
    Value,
    WeatherSource,
)
from dayshape.metering.decoding import BadMessageError, number, parse, wildcard_levels
from dayshape.metering.feed import Feed
from dayshape.metering.intake import Intake
from dayshape.setup.same_meter import Place, overlap, places

# `init` and `check` report rejections themselves, so Python need not print them as well.
logging.getLogger("dayshape.metering").addHandler(logging.NullHandler())

MOST_TOPICS: Final = 5000
MOST_BYTES: Final = 16 * 1024 * 1024
MOST_UNKNOWN: Final = 60
_KEPT_A_TOPIC: Final = 16
_MOST_DEPTH: Final = 3

_METER: Final = re.compile(
    r"(?i)power|watt|energ|kwh|import|export|consum|leistung|verbrauch|bezug|einspeis|z(ae|ä)hler"
    r"|vermogen|verbruik|puissance|potenza|potencia|effekt|obis|[12][._-]8[._-]0|(16|[12])[._-]7[._-]0"
    r"|_k?wh?\b"
)
_NO_METER: Final = re.compile(
    r"(?i)volt|freq|factor|apparent|reactive|temp|humid|pressure|dewpoint|illum|co2|tvoc|analog"
    r"|limit|max|price|cost|rssi|number|(\b|_)id\b|today|yesterday|outage|time"
)
_NEVER_A_METER: Final = re.compile(r"^(dayshape|homie|cmnd|stat)/|/(config|set|get)$|/bridge/")

Heard = deque[tuple[bytes, bool, float]]  # one topic's payloads, retain flags and times


class Unitless(NamedTuple):
    sent: float
    quantities: dict[str, Quantity]  # what it could measure, by the source's key


class Found(Struct, eq=False):
    """A source that was heard. Without a `device`, no profile knows it."""

    device: str | None
    source: Source
    values: dict[str, float]
    unitless: list[Unitless]
    field: str | None = None
    stated_unit: str | None = None  # on a topic beside the value's
    # The rest is what the user says of it.
    units: dict[str, str] = {}  # by key
    is_chosen: bool = False
    role: str | None = None  # the profile's if left out; weather has none
    part_name: str | None = None

    @property
    def name(self) -> str:
        """What the flags call it: its topic, and its identity or field where the topic has more."""
        name = "@".join([self.source.topic, *self.source.match.values()])
        return f"{name}#{self.field}" if self.field else name

    @property
    def is_tasmota_script(self) -> bool:
        """Such a script may call a meter's values anything at all."""
        return self.field is not None and self.source.topic.endswith("/SENSOR")


class Survey:
    """The last few messages on each topic, within limits. Hold `lock` while it is listening."""

    def __init__(self, home: HomeSettings) -> None:
        self.topics: dict[str, Heard] = {}
        self.is_full, self.lock = False, threading.Lock()
        self._home, self._bytes = home, 0

    def listen(self, mqtt: Mqtt) -> Connection:
        def hear(topic: str, payload: bytes, retained: bool) -> None:
            self.add(topic, payload, retained, time.time())

        return connect(mqtt, ["#"], hear)

    def add(self, topic: str, payload: bytes, retained: bool, now_s: float) -> None:
        if len(topic) > 200 or not topic.isprintable():
            return
        is_one_too_many = topic not in self.topics and len(self.topics) >= MOST_TOPICS
        if is_one_too_many or self._bytes + len(payload) > MOST_BYTES:
            self.is_full = True
            return
        with self.lock:
            kept = self.topics.setdefault(topic, deque())
            kept.append((payload, retained, now_s))
            dropped = kept.popleft()[0] if len(kept) > _KEPT_A_TOPIC else b""
            self._bytes += len(payload) - len(dropped)

    def replay(self, source: Source, proof_topic: str | None = None) -> Feed:
        """Return what a source makes of what was heard, if it can read `proof_topic`."""
        sources: dict[str, Any] = {source.KIND: [source]}
        intake = Intake(Config(home=self._home, state_dir=Path(), **sources), None)
        (feed,) = intake.feeds
        topics = dict.fromkeys([proof_topic or source.topic, *intake.subscriptions])
        self._play(list(topics), intake)
        # Searching every topic for the other phases is slow, so one must first prove the device.
        wildcards = [one for one in intake.subscriptions if "+" in one or "#" in one]
        if wildcards and (proof_topic is None or feed.shown()):
            self._play([t for t in self.topics if t not in topics and fits(t, wildcards)], intake)
        return feed

    def _play(self, topics: list[str], intake: Intake) -> None:
        for topic in topics:
            for message in self.topics.get(topic, ()):
                intake.handle(topic, *message)


def fits(topic: str, filters: list[str]) -> bool:
    return any(wildcard_levels(one, topic) is not None for one in filters)


def recognise(survey: Survey, profiles: Mapping[str, Profile]) -> list[Found]:
    """Return each source that a profile can read, then the numbers that may be other meters'."""
    found: dict[tuple[str, str, str], Found] = {}
    for device, profile in profiles.items():
        for topic, source in _candidates(survey, profile):
            key = source.KIND, source.topic, str(source.match)
            is_open = key not in found or found[key].unitless
            if is_open and (one := _try(device, source, topic, survey)):
                found[key] = one
    # Several forms can reach one number. The one that reads the most of its device stays.
    kept: dict[Found, set[Place]] = {}
    for one in sorted(found.values(), key=_completeness, reverse=True):
        read, kind = places(one.source), one.source.KIND
        if not any(kind == other.source.KIND and overlap(read, kept[other]) for other in kept):
            kept[one] = read
    known = sorted(kept, key=lambda one: (one.source.KIND, one.name))
    return known + list(islice(_unknown_numbers(survey, known), MOST_UNKNOWN))


def _completeness(found: Found) -> tuple[bool, int, bool]:
    sums = any("+" in topic for topic, _, _ in places(found.source))
    return not found.unitless, len(found.values), sums


def _candidates(survey: Survey, profile: Profile) -> Iterator[tuple[str, Source]]:
    """Yield each topic that a profile detects, with the source that would read it."""
    for kind in (MeterSource, WeatherSource, ForecastSource):
        for form in getattr(profile, kind.KIND):
            for topic, heard in survey.topics.items() if form.detect else ():
                detected = re.fullmatch(form.detect, topic)
                if not detected or not _may_hold(form.source, heard):
                    continue
                if fitting := profile.form(kind, detected.groupdict().get("topic") or topic):
                    source = fill_placeholders(fitting[0].source, fitting[1])
                    fields = source.told_apart_by
                    for match in _identities(fields, heard) if fields else [{}]:
                        yield topic, replace(source, match=match)


def _may_hold(source: Source, heard: Heard) -> bool:
    """Rule out, without decoding, messages that name none of a source's fields."""
    fields = [value.field for key in source.QUANTITIES for value in source.values(key)]
    names = {name for field in fields for name in re.findall(r"\w+", field or "")}
    may_be_bare = any(field is None or "@" in field for field in fields)
    return may_be_bare or any(f'"{n}"'.encode() in one[0] for n in names for one in heard)


def _identities(fields: list[str], heard: Heard) -> Iterator[dict[str, str]]:
    """Yield a `match` for each message on a topic that several devices share."""
    for document in (one for one in _documents(heard) if type(one) is dict):
        match = {name: str(document[name]) for name in fields if name in document}
        if match and all(text.isprintable() and len(text) <= 64 for text in match.values()):
            yield match


def _documents(heard: Heard) -> Iterator[Any]:
    for payload in (payload for payload, _, _ in heard if len(payload) <= Feed.MOST_BYTES):
        with suppress(BadMessageError):
            yield parse(payload)


def _try(device: str, source: Source, topic: str, survey: Survey) -> Found | None:
    with_units: dict[str, Any] = {key: [] for key in source.QUANTITIES}
    unitless: dict[object, Unitless] = {}
    for key, quantity in source.QUANTITIES.items():
        for value in source.values(key):
            if value.has_unit or quantity in USUAL_UNITS:
                with_units[key].append(value)
            # No unit shows that a counter is of export: its name or its role must.
            elif key != "energy_export" and (sent := _sent(source, value, topic, survey)):
                place = value.topic, value.field
                unitless.setdefault(place, Unitless(sent["power"], {})).quantities[key] = quantity
    feed = survey.replay(replace(source, **with_units), topic)
    values, unit = feed.shown(), next(iter(feed.decoder.units.values()), None)
    # A humidity field is too common to tell a device by, and a percentage may be a battery's.
    if unitless or values.keys() - {"humidity"} or (values and unit and "humid" in topic):
        return Found(device, source, values, list(unitless.values()), stated_unit=unit)
    return None


def _sent(source: Source, value: Value, topic: str, survey: Survey) -> dict[str, float]:
    """Read a number as `power` in watts, which leaves it as it was sent."""
    path = value.field
    if isinstance(source, ForecastSource):
        path = f"({source.rows})[0].{path}" if source.rows else f"{path}[0]"
    probe = replace(value, field=path, unit="W")
    meter = MeterSource(topic=source.topic, power=probe, match=source.match, max_power_w=inf)
    return survey.replay(meter, topic).shown()


def _unknown_numbers(survey: Survey, known: list[Found]) -> Iterator[Found]:
    """Yield the numbers whose names suggest a meter, on topics of no recognised device."""
    devices = tuple(f"{one.source.topic}/" for one in known)
    trees = {topic.partition("/")[0] for topic in devices}
    read = {topic for one in known for topic, _, _ in places(one.source)}
    for topic, heard in sorted(survey.topics.items()):
        if topic in read or topic.startswith(devices) or _NEVER_A_METER.search(topic):
            continue
        numbers = dict(pair for document in _documents(heard) for pair in _numbers(document))
        for path, sent in numbers.items():
            source = MeterSource(topic=topic, power=Value(field=path))
            unitless = Unitless(sent, {"power": "power", "energy": "energy"})
            found = Found(None, source, {}, [unitless], field=path)
            # A recognised device that has a topic for each value has many more of them.
            is_new = path or topic.partition("/")[0] not in trees
            is_likely = found.is_tasmota_script or _METER.search(path or topic)
            if is_new and is_likely and not _NO_METER.search(path or topic):
                yield found


def _numbers(document: Any, steps: tuple[str, ...] = ()) -> Iterator[tuple[str | None, float]]:
    """Yield the numbers in a message, each with its JMESPath."""
    if type(document) is not dict:
        with suppress(BadMessageError):
            yield ".".join(steps) or None, number(document)
    elif len(steps) < _MOST_DEPTH:
        for key, inner in document.items():
            if key.isprintable() and len(key) <= 48:
                step = key if key.isascii() and key.isidentifier() else json.dumps(key)
                yield from _numbers(inner, (*steps, step))
