"""One source's messages to values in W, Wh, °C, % and m/s."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from math import isfinite
from typing import Any, Final

import jmespath
import msgspec
from msgspec import Struct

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

# In °C, % and m/s. Past these, a value is a sensor's error code or is in another unit.
WEATHER_RANGES: Final[dict[Quantity, tuple[float, float]]] = {
    "temperature": (-70.0, 60.0),
    "humidity": (0.0, 105.0),
    "wind": (0.0, 75.0),
    "irradiance": (-20.0, 2000.0),
}

# (the source's key, such as power; the part of its sum; the value, or None for "unavailable")
Decoded = tuple[str, str, float | None]

_LARGEST: Final = 1e15
_NO_VALUE_WORDS: Final = frozenset(("unavailable", "unknown", "none"))


# No epoch in seconds is this large, and none in milliseconds since 1973 is smaller.
_MILLISECONDS_FROM: Final = 1e11
Getter = Callable[[Any], Any]

# What a plain path gives for an absent key. Unlike null, that is no news.
ABSENT: Final = object()
_STEP: Final = re.compile(r'(?:^|\.)(?:([A-Za-z_]\w*)|"([^"\\]+)")|\[(-?\d+)\]')


class BadMessageError(Exception):
    """A message or value that cannot be used. The text says why, for `health` and `check`."""


def getter(field: str | None) -> Getter:
    """Compile a JMESPath. Plain paths skip the interpreter, which costs more than a message."""
    if field is None:
        return lambda document: document
    expression = jmespath.compile(field)
    path = _plain_path(field)

    def follow(document: Any) -> Any:
        try:
            for step in path or ():
                if type(document) is str:
                    return ABSENT
                document = document[step]
        except (LookupError, TypeError):
            return ABSENT
        return document

    def interpret(document: Any) -> Any:
        try:
            found = expression.search(list(document) if type(document) is tuple else document)
        except (ValueError, TypeError, OverflowError, RecursionError):
            return ABSENT
        return ABSENT if found is None or found is False or found == [] else found

    return follow if path else interpret


def _plain_path(field: str) -> list[str | int] | None:
    """Return the keys and indexes of a valid JMESPath that consists of nothing else."""
    if _STEP.sub("", field):
        return None
    return [key or quoted or int(index) for key, quoted, index in _STEP.findall(field)]


def parse(payload: bytes) -> Any:
    """Return a payload's JSON, or else its text, split if it holds commas."""
    try:
        return msgspec.json.decode(payload)
    except RecursionError:
        raise BadMessageError("the JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        text = payload.decode(errors="replace").strip()
        if text.startswith(("{", "[")):
            raise BadMessageError(f"broken JSON: {str(error)[:80]}") from None
        return tuple(text.split(",")) if "," in text else text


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


def describe(found: Any) -> str:
    """Say briefly what a payload holds. Only short text is quoted, since health is published."""
    if type(found) is dict:
        keys = ", ".join(repr(key[:24])[1:-1] for key in list(found)[:12])
        return f"an object with {keys or 'no keys'}"
    if type(found) is str:
        return repr(found) if len(found) <= 24 else "a long text"
    names = {list: "a list", tuple: "text with commas", bool: "true or false", type(None): "null"}
    return names.get(type(found), "a bare number")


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
        if moment.tzinfo:
            epoch = moment.timestamp()
            return epoch, epoch
        moment = datetime.combine(moment, moment.time(), zone)
        first = moment.timestamp()
        # Clocks go back at night.
        if 4 < moment.hour < 22:
            return first, first
        return first, max(first, moment.replace(fold=1).timestamp())
    except (ValueError, OverflowError, BadMessageError):
        raise BadMessageError(
            f"expected an ISO 8601 or epoch time, found {describe(found)}"
        ) from None


def fixed_zone(offset_s: Any) -> tzinfo:
    seconds = number(offset_s)
    if abs(seconds) >= DAY_S:
        raise BadMessageError("the offset from UTC is a day or more")
    return timezone(timedelta(seconds=seconds)) if seconds else UTC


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


def fewest_filters(filters: Iterable[str]) -> list[str]:
    """Drop filters that another includes: a broker may send a message once for each."""
    unique = list(dict.fromkeys(filters))
    return [
        one
        for one in unique
        if not any(other != one and wildcard_levels(other, one) is not None for other in unique)
    ]


class Pick(Struct):
    """A value's settings, compiled for one topic."""

    key: str
    quantity: Quantity
    part: str
    value: Value
    get: Getter
    conversion: Conversion | None
    get_unit: Getter | None
    is_negative: Getter | None


class Decoder:
    def __init__(self, source: Source, zone: tzinfo) -> None:
        self._source = source
        self._values = [(key, value) for key in source.QUANTITIES for value in source.values(key)]
        self._match = [(getter(field), wanted) for field, wanted in source.match.items()]
        time = source.time if isinstance(source.time, Time) else None
        self.get_time = getter(time.field) if time else None
        self._get_offset = getter(time.offset_field) if time and time.offset_field else None
        self._zone = (time and time.timezone) or zone
        # The latest text on each unit topic.
        self.units: dict[str, str] = {}
        self.unit_topics = [v.unit_topic for _, v in self._values if v.unit_topic and not v.unit]
        self.value_topics = [value.topic or source.topic for _, value in self._values]

    def picks(self, topic: str) -> list[Pick]:
        """Return what to look for in the messages on `topic`."""
        picks = []
        for (key, value), topic_filter in zip(self._values, self.value_topics, strict=True):
            levels = wildcard_levels(topic_filter, topic)
            if levels is not None:
                quantity = self._source.QUANTITIES[key]
                is_stated = value.unit_topic or value.unit_field
                unit = value.unit or ("" if is_stated else USUAL_UNITS.get(quantity, ""))
                picks.append(
                    Pick(
                        key,
                        quantity,
                        value.part + levels,
                        value,
                        getter(value.field),
                        conversion(quantity, unit),
                        getter(value.unit_field) if value.unit_field else None,
                        getter(value.negative_when) if value.negative_when else None,
                    )
                )
        return picks

    def is_ours(self, document: Any) -> bool:
        """Say whether a message on a shared topic comes from this source."""
        return all(str(get(document)).lower() == wanted.lower() for get, wanted in self._match)

    def decode(self, picks: list[Pick], document: Any, problems: list[str]) -> list[Decoded]:
        """Return a message's values. One bad value goes to `problems` and spares the others."""
        decoded: list[Decoded] = []
        done_key = done_part = None
        for pick in picks:
            if pick.key is done_key and pick.part == done_part:
                continue
            found = pick.get(document)
            if found is ABSENT:
                if document != "":
                    continue
                found = None  # an empty message withdraws every value
            if type(found) is not float and self._says_unavailable(found):
                decoded.append((pick.key, pick.part, None))
                continue
            try:
                value = self.convert(pick, found, document)
            except BadMessageError as error:
                problems.append(f"{pick.key}: {error}")
                continue
            if value is not None:
                decoded.append((pick.key, pick.part, value))
                done_key, done_part = pick.key, pick.part
        return decoded

    def _says_unavailable(self, found: Any) -> bool:
        if found is None or found == "":
            # A source that repeats itself will soon be missed anyway.
            return self._source.on_change
        return type(found) is str and found.lower() in _NO_VALUE_WORDS

    def convert(self, pick: Pick, found: Any, document: Any) -> float | None:
        """Return a value in our unit, or None if it is null or its unit is of another quantity."""
        if found is None and self._source.partial:
            return None
        if type(found) is list and pick.value.field is None:
            raise BadMessageError("expected a bare number, found a list")
        value = number(found) * pick.value.scale
        factors = pick.conversion or self._stated_conversion(pick, document)
        if factors is None:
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
        offset_s = self._get_offset(document) if self._get_offset else ABSENT
        return self._zone if offset_s is ABSENT else fixed_zone(offset_s)

    def stamp(self, document: Any) -> tuple[float, float] | None:
        found = self.get_time(document) if self.get_time else None
        return None if found is None or found is ABSENT else instants(found, self.zone(document))


def nothing_found(picks: list[Pick], document: Any) -> str:
    fields = ", ".join(list(dict.fromkeys(pick.value.field or "a number" for pick in picks))[:4])
    return f"looked for {fields}, but the message is {describe(document)}"
