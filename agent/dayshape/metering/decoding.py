"""One source's payloads to values in W, Wh, °C, %, m/s and W/m², and to times."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta, timezone, tzinfo
from math import inf, isfinite
from typing import Any, Final

import jmespath
import msgspec

from dayshape.config.sources import (
    UNITS,
    USUAL_UNITS,
    Conversion,
    Quantity,
    Source,
    Time,
    Value,
    conversion,
    unit_mistake,
)
from dayshape.records.readings import DAY_S

# In °C, %, m/s and W/m². Past these, a value is a sensor's error code or is in another unit.
WEATHER_RANGES: Final[dict[Quantity, tuple[float, float]]] = {
    "temperature": (-70.0, 60.0),
    "humidity": (0.0, 105.0),
    "wind": (0.0, 75.0),
    "irradiance": (-20.0, 2000.0),
}

Getter = Callable[[Any], Any]
# (the source's key, such as power; the part of its sum; the value, or None for "unavailable")
Decoded = tuple[str, str, float | None]

# What a plain path gives for an absent key. Unlike null, that is no news.
ABSENT: Final = object()
_STEP: Final = re.compile(r'(?:^|\.)(?:([A-Za-z_]\w*)|"([^"\\]+)")|\[(-?\d+)\]')
_LARGEST: Final = 1e15
_NO_VALUE_WORDS: Final = frozenset(("unavailable", "unknown", "none"))
# No epoch in seconds is this large, and none in milliseconds since 1973 is smaller.
_MILLISECONDS_FROM: Final = 1e11


class BadMessageError(Exception):
    """A message or value that cannot be used. The text says why, for `health` and `check`."""


def wildcard_levels(topic_filter: str, topic: str) -> str | None:
    """Return what the filter's wildcards stand for in `topic`, or None if it does not match."""
    if topic_filter == topic:
        return ""
    levels, wanted = topic.split("/"), topic_filter.split("/")
    taken: list[str] = []
    for at, level in enumerate(wanted):
        if level == "#":
            return "/".join(taken + levels[at:])
        if at == len(levels) or level not in ("+", levels[at]) or levels[at] == "#":
            return None
        if level == "+":
            taken.append(levels[at])
    return "/".join(taken) if len(levels) == len(wanted) else None


def parse(payload: bytes, most_bytes: float = inf) -> Any:
    """Return a payload's JSON, or else its text, split if it holds commas."""
    if len(payload) > most_bytes:
        raise BadMessageError(f"{len(payload)} bytes is over the limit of {most_bytes // 1024} KiB")
    try:
        return msgspec.json.decode(payload)
    except RecursionError:
        raise BadMessageError("the JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        text = payload.decode(errors="replace").strip()
        if text.startswith(("{", "[")):
            raise BadMessageError(f"broken JSON: {str(error)[:80]}") from None
        return tuple(text.split(",")) if "," in text else text


def getter(field: str | None) -> Getter:
    """Compile a JMESPath. Plain paths skip the interpreter, which costs more than a message."""
    path = [key or quoted or int(index) for key, quoted, index in _STEP.findall(field or "")]

    def follow(document: Any) -> Any:
        for step in path:
            if type(document) is dict:
                document = document.get(step, ABSENT)
            elif type(step) is int and type(document) in (list, tuple):
                document = document[step] if -len(document) <= step < len(document) else ABSENT
            else:
                return ABSENT
        return document

    def interpret(document: Any) -> Any:
        try:
            found = expression.search(list(document) if type(document) is tuple else document)
        except (ValueError, TypeError, OverflowError, RecursionError):
            return ABSENT
        return ABSENT if found is None or found is False or found == [] else found

    if not field or not _STEP.sub("", field):
        return follow
    expression = jmespath.compile(field)
    return interpret


def number(found: Any) -> float:
    """Return a finite number from a number, its text, or a list of them to be summed."""
    kind = type(found)
    try:
        if kind is float or kind is int or (kind is str and "_" not in found):
            value = float(found)
        elif kind is list and (items := [item for item in found if item is not None]):
            value = sum(number(None if type(item) is list else item) for item in items)
        else:
            raise ValueError
    except (ValueError, OverflowError):
        raise BadMessageError(f"expected a number, found {describe(found)}") from None
    if not isfinite(value):
        raise BadMessageError(f"{value} is not a finite number")
    return value


def instants(found: Any, zone: tzinfo) -> tuple[float, float]:
    """Return the earliest and latest epoch second that a stamp can mean.

    They differ for a local time in the hour that autumn repeats.
    """
    try:
        if type(found) is not str or (found[4:5] != "-" and found[8:9] != "T"):
            epoch = number(found)
            while epoch > _MILLISECONDS_FROM:
                epoch /= 1000
            return epoch, epoch
        moment = datetime.fromisoformat(found)
        local = None if moment.tzinfo else datetime.combine(moment, moment.time(), zone)
        epoch = (local or moment).timestamp()
        if local and not 4 < moment.hour < 22:  # clocks go back at night
            return epoch, max(epoch, local.replace(fold=1).timestamp())
        return epoch, epoch
    except (ValueError, OverflowError, BadMessageError):
        why = f"expected an ISO 8601 or epoch time, found {describe(found)}"
        raise BadMessageError(why) from None


def describe(found: Any) -> str:
    """Say briefly what a payload holds. Only short text is quoted, since health is published."""
    if type(found) is dict:
        keys = ", ".join(repr(key[:24])[1:-1] for key in list(found)[:12])
        return f"an object with {keys or 'no keys'}"
    if type(found) is str:
        return repr(found) if len(found) <= 24 else "a long text"
    names = {list: "a list", tuple: "text with commas", bool: "true or false", type(None): "null"}
    return names.get(type(found), "a bare number")


class Pick:
    """One configured value, compiled for a topic whose wildcards stand for `levels`."""

    def __init__(self, source: Source, key: str, value: Value, levels: str) -> None:
        self.key, self.value, self.part = key, value, value.part + levels
        self.quantity = source.QUANTITIES[key]
        self.get = getter(value.field)
        self.get_unit = getter(value.unit_field) if value.unit_field else None
        self.is_negative = getter(value.negative_when) if value.negative_when else None
        unit = value.unit if value.has_unit else USUAL_UNITS.get(self.quantity)
        self.conversion = conversion(self.quantity, unit or "")


def nothing_found(picks: list[Pick], document: Any) -> str:
    fields = ", ".join(list(dict.fromkeys(pick.value.field or "a number" for pick in picks))[:4])
    return f"looked for {fields}, but the message is {describe(document)}"


class Decoder:
    def __init__(self, source: Source, zone: tzinfo) -> None:
        self._source = source
        self._values = [(key, value) for key in source.QUANTITIES for value in source.values(key)]
        time = source.time if isinstance(source.time, Time) else None
        self.get_time = getter(time.field) if time else None
        self._get_offset = getter(time.offset_field) if time and time.offset_field else None
        self._zone = (time and time.timezone) or zone
        self.value_topics = [value.topic or source.topic for _, value in self._values]
        self.unit_topics = [v.unit_topic for _, v in self._values if v.unit_topic and not v.unit]
        self.units: dict[str, str] = {}  # the latest text on each unit topic

    def picks(self, topic: str) -> list[Pick]:
        """Return what to look for in the messages on `topic`."""
        return [
            Pick(self._source, key, value, levels)
            for key, value in self._values
            if (levels := wildcard_levels(value.topic or self._source.topic, topic)) is not None
        ]

    def decode(self, picks: list[Pick], document: Any, problems: list[str]) -> list[Decoded]:
        """Return a message's values. One bad value goes to `problems` and spares the others."""
        decoded: list[Decoded] = []
        done = None
        for pick in picks:
            if done and pick.key is done.key and pick.part == done.part:
                continue  # it is an alternative to the value just found
            if (found := pick.get(document)) is ABSENT:
                if document != "":
                    continue
                found = None  # an empty message withdraws every value
            try:
                if (found is None or type(found) is str) and self._says_unavailable(found):
                    decoded.append((pick.key, pick.part, None))
                elif (value := self.convert(pick, found, document)) is not None:
                    decoded.append((pick.key, pick.part, value))
                    done = pick
            except BadMessageError as error:
                problems.append(f"{pick.key}: {error}")
        return decoded

    def _says_unavailable(self, text: str | None) -> bool:
        # A source that repeats itself will soon be missed anyway.
        return text.lower() in _NO_VALUE_WORDS if text else self._source.on_change

    def convert(self, pick: Pick, found: Any, document: Any) -> float | None:
        """Return a value in our unit, or None if it is null or its unit is of another quantity."""
        if found is None and self._source.partial:
            return None
        if type(found) is list and pick.value.field is None:
            raise BadMessageError("expected a bare number, found a list")
        value = (found if type(found) is float else number(found)) * pick.value.scale
        if not (factors := pick.conversion or self._stated_conversion(pick, document)):
            return None
        if not -_LARGEST < value < _LARGEST:
            raise BadMessageError(f"{value:.3g} is too large to be a reading")
        if pick.is_negative and pick.is_negative(document) is True:
            value = -abs(value)
        return value * factors[0] + factors[1]

    def _stated_conversion(self, pick: Pick, document: Any) -> Conversion | None:
        unit_topic = pick.value.unit_topic
        unit = pick.get_unit(document) if pick.get_unit else self.units.get(unit_topic or "")
        if type(unit) is not str:
            raise BadMessageError(f"the source has not stated its unit; set {pick.key}.unit")
        found = conversion(pick.quantity, unit)
        if found or (unit_topic and any(conversion(other, unit) for other in UNITS)):
            return found
        raise BadMessageError(unit_mistake(pick.quantity, unit))

    def zone(self, document: Any) -> tzinfo:
        """Return the zone of a message's times that carry no offset."""
        if not self._get_offset or (found := self._get_offset(document)) is ABSENT:
            return self._zone
        if abs(offset_s := number(found)) >= DAY_S:
            raise BadMessageError("the offset from UTC is a day or more")
        return timezone(timedelta(seconds=offset_s))
