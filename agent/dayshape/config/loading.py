"""Read a config file: spell out its devices, and find the mistakes that no single value shows."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import jmespath
from jmespath.functions import Functions

from dayshape.config.entities import spell_out_entity
from dayshape.config.profiles import spell_out
from dayshape.config.schema import Config, Mqtt, Tls
from dayshape.config.sources import (
    UNITS,
    USUAL_UNITS,
    ForecastSource,
    Keepalive,
    MeterSource,
    Quantity,
    Source,
    Time,
    Value,
    conversion,
    unit_mistake,
)
from dayshape.config.tariff import Tariff, tariff_mistakes
from dayshape.config.yaml_file import INVALID, Checker, read_file, read_text
from dayshape.errors import UserError

# Each is a key, and what to do about it.
Mistakes = Iterator[tuple[str, str]]


def load_config(path: Path) -> Config:
    """Return the config in `path`. Relative paths in it start from its folder."""
    try:
        return read_file(path, Config, _finish)
    except FileNotFoundError:
        raise UserError(
            f"{path}: there is no such config file. Name yours with -c, "
            "or write one with `dayshape init`."
        ) from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None


def load_tariff(path: Path) -> Tariff:
    return read_file(path, Tariff, _finish)


def parse_config(text: str, path: Path) -> Config:
    """Return the config that `path` would give if it held `text`."""
    return read_text(text.encode(), path, Config, _finish)


def _finish(
    checker: Checker, kind: type, given: dict[str, Any], line: int, key: str
) -> dict[str, Any]:
    valid = {name: value for name, value in given.items() if value is not INVALID}
    mistakes = list(_config_mistakes(kind, valid))
    is_placed = issubclass(kind, Source) and ("topic" in valid or "entity" in valid)
    if is_placed and given.get("device") is not INVALID:
        try:
            spelled = valid
            if "entity" in valid:
                spelled = spell_out_entity(kind, valid)
            elif "device" in valid:
                spelled = spell_out(kind, valid, checker.folder)
        except UserError as error:
            mistakes.append(("", str(error)))
            given = {**given, "topic": INVALID}
        else:
            mistakes += _source_mistakes(kind(**spelled), is_whole=valid == given)
            given = {**spelled, **{name: INVALID for name in given if name not in valid}}
    for name, text in mistakes:
        checker.note(line, ".".join(filter(None, (key, name))), text)
    return given


def _config_mistakes(kind: type, given: dict[str, Any]) -> Mistakes:
    if kind is Mqtt and "password_file" in given and "username" not in given:
        yield "username", "is missing. A password needs its user name."
    if kind is Tls and "key_file" in given and "cert_file" not in given:
        yield "cert_file", "is missing. A client key needs its certificate."
    if kind is MeterSource and given.get("role") == "part" and "name" not in given:
        yield "name", "is missing. A part needs one, such as heat_pump."
    yield from tariff_mistakes(kind, given)
    if kind is Config:
        home = given.get("home")
        if home and given.get("weather_service") and None in (home.latitude, home.longitude):
            yield "weather_service", "needs the place. Add home.latitude and home.longitude."
        lists = ("meter", "weather", "weather_forecast")
        link = given.get("home_assistant")
        if any(source.entity for name in lists for source in given.get(name, [])) and not (
            link and link.url and link.token_file
        ):
            yield "home_assistant", "needs `url` and `token_file`, since a source names an entity."
        for (first, one), (second, other) in combinations(enumerate(given.get("meter", [])), 2):
            if one.role == other.role and _read_by(one) & _read_by(other):
                yield f"meter[{second}]", f"would count meter[{first}] twice. Remove one of them."


def _read_by(meter: MeterSource) -> set[object]:
    return {
        (value.topic or meter.topic, value.field, tuple(meter.match.items()))
        for key in meter.QUANTITIES
        for value in meter.values(key)
    }


def _places(source: Source, key: str) -> set[object]:
    return {
        (value.topic or source.topic, value.field) for value in source.values(key) if value.unit
    }


def _source_mistakes(source: Source, *, is_whole: bool) -> Mistakes:
    """`is_whole` is false when keys with mistakes of their own were left out of the source."""
    for key, quantity in source.QUANTITIES.items():
        if getattr(source, key) is True:
            yield key, "takes keys such as `field` and `unit`, or false."
        for value in source.values(key):
            if value.entity and not source.entity:
                yield f"{key}.entity", "needs a source that has `entity` in place of `topic`."
            for name, text in _value_mistakes(value, quantity):
                yield f"{key}.{name}", text
    if is_whole and not any(getattr(source, key) for key in source.QUANTITIES):
        key, quantity = next(iter(source.QUANTITIES.items()))
        example = f"`{key}: {{unit: {next(iter(UNITS[quantity]))}}}`"
        if source.device:
            yield "", f"{source.device} does not say what it measures. Add that, as in {example}."
        else:
            yield "", f"has nothing to read. Name a `device`, or a value such as {example}."
    if isinstance(source, MeterSource) and _places(source, "power") & _places(source, "energy"):
        yield "energy", "reads the same number as `power`. Give it its own `field` or `topic`."
    fields = {f"match.{field}": field for field in source.match}
    if isinstance(source.time, Time):
        fields |= {
            "time.field": source.time.field,
            "time.offset_field": source.time.offset_field or "a",
        }
    elif source.time is True or (is_whole and isinstance(source, ForecastSource)):
        yield "time", "needs the field that holds the time, as in `time: {field: timestamp}`."
    if isinstance(source, MeterSource) and source.net_when:
        fields["net_when"] = source.net_when
    if isinstance(source, ForecastSource) and source.rows:
        fields["rows"] = source.rows
    yield from _field_mistakes(fields)
    if isinstance(source.keepalive, Keepalive) and {"+", "#"} & set(source.keepalive.topic):
        yield "keepalive.topic", "cannot hold + or #. Write the device's own id in the topic."


def _value_mistakes(value: Value, quantity: Quantity) -> Mistakes:
    if value.unit is not None and not conversion(quantity, value.unit):
        yield "unit", unit_mistake(quantity, value.unit)
    elif quantity not in USUAL_UNITS and not value.has_unit:
        yield "unit", f"is missing. Use one of {', '.join(UNITS[quantity])}."
    if value.scale == 0:
        yield "scale", "of 0 would erase every reading. Leave it out, or give a factor."
    names = ("field", "unit_field", "negative_when")
    yield from _field_mistakes({n: f for n in names if (f := getattr(value, n)) is not None})


def _field_mistakes(fields: dict[str, str]) -> Mistakes:
    for key, field in fields.items():
        try:
            is_valid = _calls_known_functions(jmespath.compile(field).parsed)
        except (ValueError, RecursionError):
            is_valid = False
        if not is_valid:
            yield (
                key,
                (
                    "is not a JMESPath. Put names that hold other than letters, digits and _ "
                    """in double quotes, as in 'params."em:0".power'."""
                ),
            )


def _calls_known_functions(node: Any) -> bool:
    if not isinstance(node, dict):
        return True
    if node["type"] == "function_expression" and not hasattr(Functions, f"_func_{node['value']}"):
        return False
    return all(map(_calls_known_functions, node["children"]))
