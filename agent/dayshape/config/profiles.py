"""Spell out a source that names a device or one of Home Assistant's entities.

A device's profile is a source written once as data, with placeholders for the user's topic.
"""

import re
from pathlib import Path
from typing import Any, Final, Generic, TypeVar

from msgspec import field
from msgspec.structs import asdict, replace

from dayshape.config.sources import (
    FORECAST_SUFFIX,
    LINK_TOPIC,
    SOURCE_LISTS,
    UNITS,
    USUAL_UNITS,
    Availability,
    ForecastSource,
    Keepalive,
    MeterSource,
    Section,
    Source,
    Time,
    Value,
    WeatherSource,
)
from dayshape.config.yaml_file import Keys, read_file, suggestion
from dayshape.errors import UserError

PACKAGED: Final = Path(__file__).parents[1] / "data" / "devices"
_PLACEHOLDER: Final = re.compile(r"\{(\w+)\}")
_MQTT_KEYS: Final = ("topic", "device", "availability", "keepalive", "time", "rows")
_TOLD_BY_UNIT: Final = ("power", "energy", "temperature", "humidity", "wind", "irradiance")

S = TypeVar("S", bound=Source)


class Variant(Section, Generic[S], frozen=True, kw_only=True):
    """One way in which a device publishes."""

    source: S
    # Matches the topics that a user may write. Its named groups fill the placeholders.
    pattern: str = ".+"
    defaults: dict[str, str] = field(default_factory=dict)
    # Matches the topics on which `init` should try this form.
    detect: str | None = None
    # The keys that the user must give, because the payload does not tell.
    requires: list[str] = field(default_factory=list)


class Profile(Section, frozen=True, kw_only=True):
    about: str
    topic_example: str = ""
    meter: list[Variant[MeterSource]] = field(default_factory=list)
    weather: list[Variant[WeatherSource]] = field(default_factory=list)
    weather_forecast: list[Variant[ForecastSource]] = field(default_factory=list)

    def form(self, kind: type[Source], topic: str) -> tuple[Variant[Any], dict[str, str]] | None:
        """Return the first form that fits a topic, and the values of its placeholders."""
        form: Variant[Any]
        for form in getattr(self, kind.KIND):
            if match := re.fullmatch(form.pattern, topic.removesuffix("#").removesuffix("/")):
                groups = {name: text for name, text in match.groupdict().items() if text}
                return form, {"topic": topic, **form.defaults, **groups}
        return None


def profile_paths(folder: Path) -> dict[str, Path]:
    """Return the profiles by name. One in `devices/` beside the config replaces a packaged one."""
    places = (PACKAGED, folder / "devices")
    return {path.stem.lower(): path for place in places for path in sorted(place.glob("*.yaml"))}


def load_profile(path: Path) -> Profile:
    profile = read_file(path, Profile)
    forms: list[Variant[Any]] = [*profile.meter, *profile.weather, *profile.weather_forecast]
    for form in forms:
        try:
            re.compile(form.pattern)
            re.compile(form.detect or "")
        except re.error as error:
            text = f"{path}: {error.pattern!r} is no regular expression: {error}."
            raise UserError(text) from None
    return profile


def spell_out(kind: type[Source], given: Keys, folder: Path) -> Keys:
    """Return a source's keys: its device's, with those that the user gave laid over them."""
    paths, device = profile_paths(folder), given["device"].lower()
    if device not in paths:
        raise UserError(f"there is no device {device[:40]!r}. {suggestion(device, paths)}")
    profile = load_profile(paths[device])
    if not getattr(profile, kind.KIND):
        lists = [name for name in SOURCE_LISTS if getattr(profile, name)]
        raise UserError(f"{device} is no {kind.KIND} device. List it under {' or '.join(lists)}.")
    fitting = profile.form(kind, given["topic"])
    if fitting is None:
        raise UserError(f"the topic does not fit {device}. It looks like {profile.topic_example}.")
    form, names = fitting
    if missing := [key for key in form.requires if key not in given]:
        needed = " and ".join(_example(kind, key) for key in missing)
        raise UserError(f"{device} cannot know this from its messages. Add {needed}.")
    return _overlay(fill_placeholders(form.source, names), {**given, "device": device})


def _example(kind: type[Source], key: str) -> str:
    if key not in kind.QUANTITIES:
        return f"`{key}`"
    return f"`{key}: {{unit: ...}}` ({', '.join(UNITS[kind.QUANTITIES[key]])})"


def fill_placeholders(template: S, names: dict[str, str]) -> S:
    """Fill the placeholders, and leave out whatever needs one that has no value."""

    def fill(text: str) -> str:
        # Nothing may follow a #, so a level that the profile adds takes its place.
        return _PLACEHOLDER.sub(lambda match: names.get(match[1], match[0]), text).replace("#/", "")

    def fits(text: str | None) -> bool:
        return all(name in names for name in _PLACEHOLDER.findall(text or ""))

    def placed(value: Value) -> Value:
        unit_topic = value.unit_topic if fits(value.unit_topic) else None
        return replace(
            value,
            topic=fill(value.topic or template.topic),
            field=value.field and fill(value.field),
            unit_topic=unit_topic and fill(unit_topic),
        )

    changes: Keys = {
        key: [placed(one) for one in template.values(key) if fits(one.topic) and fits(one.field)]
        for key in template.QUANTITIES
    }
    topics = filter(fits, template.availability_topics())
    changes["availability"] = [Availability(topic=fill(topic)) for topic in topics]
    if isinstance(template.keepalive, Keepalive):
        changes["keepalive"] = replace(template.keepalive, topic=fill(template.keepalive.topic))
    return replace(template, topic=fill(template.topic), **changes)


def _overlay(base: Source, given: Keys) -> Keys:
    keys, claimed = {**asdict(base), **given}, set()
    for key in base.QUANTITIES:
        if isinstance(given.get(key), Value):
            keys[key] = _overridden(base.values(key), given[key], base.topic)
            claimed |= {(value.topic, value.field) for value in keys[key]}
    for key, quantity in base.QUANTITIES.items():
        if key not in given:
            # A number that the user has named is not also something else. Nor is a unit guessed.
            keys[key] = [
                value
                for value in base.values(key)
                if (value.topic, value.field) not in claimed
                and (value.has_unit or (quantity in USUAL_UNITS and value.field))
            ]
    return keys


def _overridden(values: list[Value], wish: Value, topic: str) -> list[Value]:
    """A new place replaces the profile's values. A unit or scale alone adjusts them."""
    if not values or wish.field or wish.topic:
        first = values[0] if values else Value(topic=topic)
        stated = {name: one for name, one in asdict(wish).items() if one is not None}
        if wish.topic:
            first = replace(first, unit_topic=None)
        return [replace(first, **{"negative_when": None, **stated})]
    open_units = not all(value.has_unit for value in values)
    return [
        replace(
            value,
            unit=value.unit if open_units and value.has_unit else wish.unit or value.unit,
            scale=value.scale * wish.scale,
            negative_when=wish.negative_when or value.negative_when,
        )
        for value in values
    ]


def spell_out_entity(kind: type[Source], given: dict[str, Any]) -> dict[str, Any]:
    """Return a source's keys. What `entity` measures is told by its unit, unless a value says."""
    if extra := [key for key in _MQTT_KEYS if key in given]:
        raise UserError(f"`{extra[0]}` is for MQTT, and does not go with `entity`. Remove one.")
    entity = given["entity"]
    if kind is ForecastSource:
        return _forecast(entity, given)
    stated = kind(**given, topic=entity)
    keys = {
        key: [_placed(value, key, entity) for value in stated.values(key)]
        for key in kind.QUANTITIES
        if stated.values(key)
    }
    is_read = any(value.topic == entity for values in keys.values() for value in values)
    if not is_read or entity.startswith("weather."):
        for key in kind.QUANTITIES:
            if key in _TOLD_BY_UNIT and key not in given:
                keys[key] = [Value(topic=entity, field=key, unit_field=f"{key}_unit")]
    link = Availability(topic=LINK_TOPIC)
    return {"on_change": True, **given, **keys, "topic": entity, "availability": link}


def _placed(value: Value, key: str, source_entity: str) -> Value:
    if value.topic or value.unit_topic:
        raise UserError(f"{key}: a source reads either entities or topics. Make it two sources.")
    entity = value.entity or source_entity
    field, unit_field = (key, f"{key}_unit") if entity.startswith("weather.") else ("state", "unit")
    return replace(
        value,
        topic=entity,
        field=value.field or field,
        # The entity's unit is that of its state, and says nothing of an attribute.
        unit_field=value.unit_field or (None if value.field or value.unit else unit_field),
        part=value.part or entity,
    )


def _forecast(entity: str, given: dict[str, Any]) -> dict[str, Any]:
    if not entity.startswith("weather."):
        raise UserError("a forecast comes from a weather entity, such as weather.forecast_home.")
    return {
        "temperature": Value(field="temperature", unit_field="temperature_unit"),
        "humidity": Value(field="humidity"),
        "wind": Value(field="wind", unit_field="wind_unit"),
        **given,
        "topic": entity + FORECAST_SUFFIX,
        "rows": "forecast",
        "time": Time(field="datetime"),
    }
