"""Tell whether two sources are one meter, from their places, names and readings."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from math import isclose
from typing import Final

from dayshape.config.sources import MeterSource, Source
from dayshape.metering.decoding import wildcard_levels

# A topic or filter, a field, and the `match` that picks a device on a shared topic.
Place = tuple[str, str | None, str]
MeterValues = Mapping[str, float]

ENERGY_WORDS: Final = frozenset({"energy", "energie", "kwh", "wh", "counter", "yield"})
_TOTAL_WORDS: Final = frozenset({"total", "sum", "summe"})
# Words that say what is measured, and not where.
_MEASURE_WORDS: Final = (
    ENERGY_WORDS
    | _TOTAL_WORDS
    | {"power", "leistung", "watt", "watts", "w", "kw", "active", "current", "consumption"}
    | {"export", "exported", "out", "returned", "feed", "feedin", "einspeisung", "teruglevering"}
    | {"charge", "charging", "charged", "to", "from"}
    | {"import", "imported", "in", "delivered", "bezug", "discharge", "discharging", "discharged"}
    | {"daily", "today", "state", "temperature", "temp", "humidity", "wind", "speed"}
    | {"irradiance", "radiation"}
)
# These report the whole house's load, the first two without the car.
_WITHOUT_CAR: Final = ("evcc", "openwb")
_WHOLE_HOUSE: Final = (*_WITHOUT_CAR, "victron", "givtcp", "solar-assistant")
_CHARGERS: Final = (*_WITHOUT_CAR, "openevse")
_SUPPLIES: Final = frozenset({"grid", "solar", "battery"})
# Small readings agree by chance.
_TELLING_WH: Final = 100_000.0
_TELLING_W: Final = 50.0


def split_name(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def stem(name: str) -> tuple[str, ...]:
    """Return what `house_power` and `house_energy_total` have in common."""
    return tuple(word for word in split_name(name) if word not in _MEASURE_WORDS)


def places(source: Source, *keys: str) -> set[Place]:
    return {
        (value.topic or source.topic, value.field, " ".join(source.match.values()))
        for key in keys or source.QUANTITIES
        for value in source.values(key)
    }


def overlap(ours: set[Place], theirs: set[Place]) -> bool:
    return not ours.isdisjoint(theirs) or any(
        wide[1:] == narrow[1:] and wildcard_levels(wide[0], narrow[0]) is not None
        for filters, others in ((ours, theirs), (theirs, ours))
        for wide in filters
        if "+" in wide[0] or "#" in wide[0]
        for narrow in others
    )


def counted_twice(
    meters: Sequence[MeterSource], shown: Sequence[MeterValues]
) -> Iterator[tuple[int, str]]:
    """Yield the index of each meter that seems to repeat an earlier one, with why in a sentence.

    `shown` holds each meter's latest values, which may be none.
    """
    for first, second in combinations(range(len(meters)), 2):
        if why := _why_the_same(meters[first], meters[second], shown[first], shown[second]):
            names = f"{meters[first].topic} and {meters[second].topic}"
            yield second, f"{names} would count the same energy twice: {why}."


def _why_the_same(
    one: MeterSource, other: MeterSource, ours: MeterValues, theirs: MeterValues
) -> str | None:
    for load, car in ((one, other), (other, one)):
        is_car = car.role == "exclude" and car.device in _CHARGERS
        if is_car and load.role == "load" and load.device in _WITHOUT_CAR:
            return f"{load.device} has already taken the car out of house load"
    is_summed = one.role == other.role and (one.role != "part" or one.name == other.name)
    if (is_summed or {one.role, other.role} <= _SUPPLIES) and overlap(places(one), places(other)):
        return "they read the same number"
    if not is_summed or _is_export_only(one, ours) != _is_export_only(other, theirs):
        return None
    kinds = {_gives(one, ours), _gives(other, theirs)}
    if kinds == {"power", "counter"} and one.name == other.name:
        return "one gives power and the other a counter. Give one source both `power` and `energy`"
    if _are_channels(one, other):
        return None
    if _readings_agree(ours, theirs):
        return "their readings agree"
    if one.device != other.device and (
        one.role == "grid" or (one.role == "load" and {one.device, other.device} <= {*_WHOLE_HOUSE})
    ):
        return "each measures the whole house"
    return _why_by_name(one, other)


def _is_export_only(meter: MeterSource, shown: MeterValues) -> bool:
    """Say whether a source may be the export half of a meter that has a source for each way."""
    has = {key for key in meter.QUANTITIES if meter.values(key)}
    return has == {"energy_export"} or (meter.invert and not {"power", "energy_export"} <= {*shown})


def _gives(meter: MeterSource, shown: MeterValues) -> str:
    keys = shown.keys() or {key for key in meter.QUANTITIES if meter.values(key)}
    return "counter" if "power" not in keys else "power" if len(keys) == 1 else "both"


def _are_channels(one: MeterSource, other: MeterSource) -> bool:
    """Clamps of one device are separate circuits, however alike. Home Assistant is no device."""
    is_relayed = one.entity or one.device == "ha-statestream"
    return not is_relayed and one.availability_topics() == other.availability_topics() != []


def _readings_agree(ours: MeterValues, theirs: MeterValues) -> bool:
    if min(ours.get("energy", 0), theirs.get("energy", 0)) > _TELLING_WH:
        return isclose(ours["energy"], theirs["energy"], rel_tol=1e-3)
    watts = ours.get("power", 0)
    return abs(watts) > _TELLING_W and isclose(watts, theirs.get("power", 0), rel_tol=0.01)


def _why_by_name(one: MeterSource, other: MeterSource) -> str | None:
    for key in ("power", "energy"):
        for ours, theirs in product(places(one, key), places(other, key)):
            our_name, their_name = (" ".join(filter(None, place)) for place in (ours, theirs))
            if why := same_by_name(our_name, their_name, key):
                return why
    return None


def same_by_name(one: str, other: str, key: str) -> str | None:
    """Say why two numbers of one kind cannot be added, if their names tell."""
    if stem(one) == stem(other):
        return "their names differ only in how they measure"
    for whole, part in ((one, other), (other, one)):
        if (
            key == "power"
            and _TOTAL_WORDS & {*split_name(whole)}
            and {*stem(whole)} < {*stem(part)}
        ):
            return "one is a total that includes the other"
    return None
