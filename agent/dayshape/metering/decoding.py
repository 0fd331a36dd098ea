"""One source's messages to values in W, Wh, °C, % and m/s."""

from collections.abc import Iterable
from datetime import tzinfo
from typing import Any, Final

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
from dayshape.metering.fields import ABSENT, BadMessageError, Getter, describe, getter, number
from dayshape.metering.stamps import fixed_zone, instants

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
