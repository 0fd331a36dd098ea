"""What a broker carries, and which of it the device profiles recognise."""

import json
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from dayshape.config.profiles import Profile, Variant, filled
from dayshape.config.schema import Config, Home
from dayshape.config.sources import (
    USUAL_UNITS,
    ForecastSource,
    MeterSource,
    Quantity,
    Source,
    Value,
    WeatherSource,
    conversion,
)
from dayshape.metering.decoding import BadMessageError, number, parse, wildcard_levels
from dayshape.metering.feed import Feed
from dayshape.metering.intake import Intake
from dayshape.metering.same_meter import Place, overlap, places

MOST_TOPICS: Final = 5000
MOST_BYTES: Final = 16 * 1024 * 1024
MOST_UNKNOWN: Final = 60
_KEPT_A_TOPIC: Final = 16
_MOST_READ: Final = 64 * 1024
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

Heard = tuple[bytes, bool, float]  # payload, retained, time


class Survey:
    """The last few messages on each topic, within limits."""

    def __init__(self) -> None:
        self.topics: dict[str, deque[Heard]] = {}
        self.is_full = False
        self._bytes = 0

    def add(self, topic: str, payload: bytes, retained: bool, now_s: float) -> None:
        if len(topic) > 200 or not topic.isprintable():
            return
        if self._bytes + len(payload) > MOST_BYTES or (
            topic not in self.topics and len(self.topics) >= MOST_TOPICS
        ):
            self.is_full = True
            return
        kept = self.topics.setdefault(topic, deque())
        kept.append((payload, retained, now_s))
        self._bytes += len(payload) - (len(kept.popleft()[0]) if len(kept) > _KEPT_A_TOPIC else 0)


class Found(Struct, eq=False):
    """A source that was heard. Without a `device`, no profile knows it."""

    device: str | None
    source: Source
    values: dict[str, float]
    # The numbers whose unit is unknown, as sent, with what each could measure by key.
    unitless: list[tuple[float, dict[str, Quantity]]] = []
    units: dict[str, str] = {}  # by key, as the user gave them
    field: str | None = None
    stated_unit: str | None = None  # on a topic beside the value's

    @property
    def name(self) -> str:
        """What the flags call it: its topic, and its identity or field where the topic has more."""
        name = "@".join([self.source.topic, *self.source.match.values()])
        return f"{name}#{self.field}" if self.field else name

    @property
    def is_tasmota_script(self) -> bool:
        """Such a script may call a meter's values anything at all."""
        return self.field is not None and self.source.topic.endswith("/SENSOR")

    @property
    def is_one_number(self) -> bool:
        """Whether it is a lone number, which may be one of several that a device sends."""
        is_open = self.unitless or self.units or self.stated_unit
        return bool(is_open) and len(places(self.source)) == 1

    def take_unit(self, unit: str) -> bool:
        """Apply a unit to the first number that it can fit, and say whether there was one."""
        for entry in self.unitless:
            for key, quantity in entry[1].items():
                if conversion(quantity, unit):
                    self.units[key] = unit
                    self.unitless.remove(entry)
                    return True
        return False


def recognise(survey: Survey, profiles: Mapping[str, Profile], home: Home) -> list[Found]:
    """Return each source that a profile can read, then the numbers that may be other meters'."""
    found: dict[tuple[str, str], Found] = {}
    for device, profile in profiles.items():
        for heard_on, source in _candidates(survey, profile):
            key = (source.KIND, f"{source.topic} {source.match}")
            if key in found and not found[key].unitless:
                continue
            if one := _try(device, source, heard_on, survey, home):
                found[key] = one
    # Several forms can reach one number. The one that reads the most of its device stays.
    kept: list[tuple[Found, set[Place]]] = []
    for one in sorted(found.values(), key=_completeness, reverse=True):
        read = places(one.source)
        if not any(one.source.KIND == k.source.KIND and overlap(read, at) for k, at in kept):
            kept.append((one, read))
    known = sorted((one for one, _ in kept), key=lambda one: (one.source.KIND, one.name))
    return known + list(islice(_unknown_numbers(survey, known), MOST_UNKNOWN))


def _completeness(found: Found) -> tuple[bool, int, bool]:
    sums = any("+" in topic for topic, _, _ in places(found.source))
    return not found.unitless, len(found.values), sums


def latest_values(source: Source, survey: Survey, home: Home) -> dict[str, float]:
    """Return what a source of a config makes of the messages that were heard."""
    feed = _read(source, None, survey, home)
    return {} if feed.offline_by else feed.shown()


def _candidates(survey: Survey, profile: Profile) -> Iterator[tuple[str, Source]]:
    form: Variant[Any]
    for kind in (MeterSource, WeatherSource, ForecastSource):
        for form in getattr(profile, kind.KIND):
            for topic, heard in survey.topics.items() if form.detect else ():
                detected = re.fullmatch(form.detect or "", topic)
                if not detected or not _may_hold(form.source, heard):
                    continue
                if fitting := profile.form(kind, detected.groupdict().get("topic") or topic):
                    source = filled(fitting[0].source, fitting[1])
                    for match in _identities(source.told_apart_by, heard):
                        yield topic, replace(source, match=match)


def _may_hold(source: Source, heard: deque[Heard]) -> bool:
    """Rule out, without decoding, messages that name none of a source's fields."""
    fields = [value.field for key in source.QUANTITIES for value in source.values(key)]
    names = {name for field in fields for name in re.findall(r"\w+", field or "")}
    may_be_bare = any(field is None or "@" in field for field in fields)
    return may_be_bare or any(f'"{n}"'.encode() in one[0] for n in names for one in heard)


def _identities(fields: list[str], heard: deque[Heard]) -> Iterator[dict[str, str]]:
    if not fields:
        yield {}
    for payload, _, _ in heard if fields else ():
        try:
            document = parse(payload)
        except BadMessageError:
            continue
        if type(document) is dict:
            match = {name: str(document[name]) for name in fields if name in document}
            if match and all(text.isprintable() and len(text) <= 64 for text in match.values()):
                yield match


def _try(device: str, source: Source, heard_on: str, survey: Survey, home: Home) -> Found | None:
    known: dict[str, Any] = {
        key: [v for v in source.values(key) if v.has_unit or quantity in USUAL_UNITS]
        for key, quantity in source.QUANTITIES.items()
    }
    feed = _read(replace(source, **known), heard_on, survey, home)
    found = Found(device, source, feed.shown())
    found.stated_unit = next(iter(feed.decoder.units.values()), None)
    numbers: dict[object, tuple[float, dict[str, Quantity]]] = {}
    for key, quantity in source.QUANTITIES.items():
        for value in (v for v in source.values(key) if v not in known[key]):
            # Read in watts, a number stays as it was sent.
            sent = _sent(source, replace(value, unit="W"), heard_on, survey, home)
            # No unit shows that a counter is of export: its name or its role must.
            if sent is not None and key != "energy_export":
                numbers.setdefault((value.topic, value.field), (sent, {}))[1][key] = quantity
    found.unitless = list(numbers.values())
    # A humidity field is too common to tell a device by, and a percentage may be a battery's.
    is_telling = found.values.keys() - {"humidity"} or (found.stated_unit and "humid" in heard_on)
    return found if found.unitless or (found.values and is_telling) else None


def _sent(source: Source, probe: Value, heard_on: str, survey: Survey, home: Home) -> float | None:
    if isinstance(source, ForecastSource):
        probe = replace(
            probe, field=f"({source.rows})[0].{probe.field}" if source.rows else f"{probe.field}[0]"
        )
    meter = MeterSource(topic=source.topic, power=probe, match=source.match, max_power_w=inf)
    return _read(meter, heard_on, survey, home).shown().get("power")


def _read(source: Source, heard_on: str | None, survey: Survey, home: Home) -> Feed:
    sources: dict[str, Any] = {source.KIND: [source]}
    intake = Intake(Config(home=home, state_dir=Path(), **sources), None)
    (feed,) = intake.feeds
    topics = [heard_on or source.topic, *intake.subscriptions]
    for topic in dict.fromkeys(topics):
        for heard in survey.topics.get(topic, ()):
            intake.handle(topic, *heard)
    # The other phases are worth a search only once this one has proved the device.
    wildcards = [one for one in intake.subscriptions if "+" in one or "#" in one]
    is_worth_it = wildcards and (heard_on is None or feed.shown())
    for topic, messages in survey.topics.items() if is_worth_it else ():
        if topic not in topics and any(wildcard_levels(w, topic) is not None for w in wildcards):
            for heard in messages:
                intake.handle(topic, *heard)
    return feed


def _unknown_numbers(survey: Survey, known: list[Found]) -> Iterator[Found]:
    """Yield the numbers whose names suggest a meter, on topics of no recognised device."""
    devices = tuple(f"{one.source.topic}/" for one in known)
    trees = {topic.partition("/")[0] for topic in devices}
    read = {topic for one in known for topic, _, _ in places(one.source)}
    for topic, heard in sorted(survey.topics.items()):
        if topic in read or topic.startswith(devices) or _NEVER_A_METER.search(topic):
            continue
        numbers: dict[str, float] = {}
        for payload, _, _ in heard:
            with suppress(BadMessageError):
                numbers.update(_numbers(parse(payload)) if len(payload) <= _MOST_READ else ())
        for field, sent in numbers.items():
            source = MeterSource(topic=topic, power=Value(field=field or None))
            unitless = (sent, {key: source.QUANTITIES[key] for key in ("power", "energy")})
            found, name = Found(None, source, {}, [unitless], field=field or None), field or topic
            # A recognised device that has a topic for each value has many more of them.
            is_new = field or topic.partition("/")[0] not in trees
            is_likely = found.is_tasmota_script or _METER.search(name)
            if is_new and is_likely and not _NO_METER.search(name):
                yield found


def _numbers(document: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, float]]:
    """Yield the numbers in a message, each with its JMESPath."""
    if type(document) is not dict:
        with suppress(BadMessageError):
            yield ".".join(path), number(document)
    elif len(path) < _MOST_DEPTH:
        for key, inner in document.items():
            if key.isprintable() and len(key) <= 48:
                step = key if key.isascii() and key.isidentifier() else json.dumps(key)
                yield from _numbers(inner, (*path, step))
