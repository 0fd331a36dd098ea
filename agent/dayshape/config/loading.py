"""Read a config file: spell out its devices, and find the mistakes that no single value shows."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Final

import jmespath
from jmespath.exceptions import ArityError

from dayshape.config.profiles import spell_out, spell_out_entity
from dayshape.config.schema import Config, Mqtt, Tls
from dayshape.config.sources import (
    SOURCE_LISTS,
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
from dayshape.config.yaml_file import Keys, Mistake, read_file, read_text
from dayshape.errors import UserError

_NO_JMESPATH: Final = (
    "is not a JMESPath. Put names that hold other than letters, digits and _ "
    """in double quotes, as in 'params."em:0".power'."""
)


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


def _finish(kind: type, given: Keys, wrong: set[str], folder: Path) -> tuple[Keys, list[Mistake]]:
    mistakes = [*_key_mistakes(kind, given), *tariff_mistakes(kind, given)]
    if issubclass(kind, Source) and given.keys() & {"topic", "entity"} and "device" not in wrong:
        if "entity" in given:
            given = spell_out_entity(kind, given)
        elif "device" in given:
            given = spell_out(kind, given, folder)
        mistakes += _source_mistakes(kind(**given), is_whole=not wrong)
    return given, mistakes


def _key_mistakes(kind: type, given: Keys) -> Iterator[Mistake]:
    if kind is Mqtt and "password_file" in given and "username" not in given:
        yield "username", "is missing. A password needs its user name."
    if kind is Tls and "key_file" in given and "cert_file" not in given:
        yield "cert_file", "is missing. A client key needs its certificate."
    if kind is MeterSource and given.get("role") == "part" and "name" not in given:
        yield "name", "is missing. A part needs one, such as heat_pump."
    if kind is not Config:
        return
    home, link = given.get("home"), given.get("home_assistant")
    if home and given.get("weather_service") and None in (home.latitude, home.longitude):
        yield "weather_service", "needs the place. Add home.latitude and home.longitude."
    sources = [one for name in SOURCE_LISTS for one in given.get(name, [])]
    if any(one.entity for one in sources) and not (link and link.url and link.token_file):
        yield "home_assistant", "needs `url` and `token_file`, since a source names an entity."
    for (first, one), (second, other) in combinations(enumerate(given.get("meter", [])), 2):
        is_alike = (one.role, one.match) == (other.role, other.match)
        if is_alike and _places(one, *one.QUANTITIES).keys() & _places(other, *other.QUANTITIES):
            yield f"meter[{second}]", f"would count meter[{first}] twice. Remove one of them."


def _places(source: Source, *keys: str) -> dict[tuple[str, str | None], Value]:
    values = [value for key in keys for value in source.values(key)]
    return {(value.topic or source.topic, value.field): value for value in values}


def _source_mistakes(source: Source, *, is_whole: bool) -> Iterator[Mistake]:
    """`is_whole` is false when keys with mistakes of their own were left out of the source."""
    for key, quantity in source.QUANTITIES.items():
        if getattr(source, key) is True:
            yield key, "takes keys such as `field` and `unit`, or false."
        for value in source.values(key):
            if value.entity and not source.entity:
                yield f"{key}.entity", "needs a source that has `entity` in place of `topic`."
            yield from ((f"{key}.{name}", text) for name, text in _value_mistakes(value, quantity))
    if is_whole and not any(getattr(source, key) for key in source.QUANTITIES):
        key, quantity = next(iter(source.QUANTITIES.items()))
        example = f"`{key}: {{unit: {next(iter(UNITS[quantity]))}}}`"
        if source.device:
            yield "", f"{source.device} does not say what it measures. Add that, as in {example}."
        else:
            yield "", f"has nothing to read. Name a `device`, or a value such as {example}."
    if isinstance(source, MeterSource):
        power, energy = _places(source, "power"), _places(source, "energy")
        if any(power[place].unit and energy[place].unit for place in power.keys() & energy):
            yield "energy", "reads the same number as `power`. Give it its own `field` or `topic`."
    fields: Keys = {f"match.{field}": field for field in source.match}
    fields |= {key: getattr(source, key, None) or None for key in ("net_when", "rows")}
    if isinstance(time := source.time, Time):
        fields |= {"time.field": time.field, "time.offset_field": time.offset_field or None}
    elif time is True or (is_whole and isinstance(source, ForecastSource)):
        yield "time", "needs the field that holds the time, as in `time: {field: timestamp}`."
    yield from ((key, _NO_JMESPATH) for key, field in fields.items() if _is_no_jmespath(field))
    if isinstance(source.keepalive, Keepalive) and {"+", "#"} & set(source.keepalive.topic):
        yield "keepalive.topic", "cannot hold + or #. Write the device's own id in the topic."


def _value_mistakes(value: Value, quantity: Quantity) -> Iterator[Mistake]:
    if value.unit is not None and not conversion(quantity, value.unit):
        yield "unit", unit_mistake(quantity, value.unit)
    elif quantity not in USUAL_UNITS and not value.has_unit:
        yield "unit", f"is missing. Use one of {', '.join(UNITS[quantity])}."
    if value.scale == 0:
        yield "scale", "of 0 would erase every reading. Leave it out, or give a factor."
    for key in ("field", "unit_field", "negative_when"):
        if _is_no_jmespath(getattr(value, key)):
            yield key, _NO_JMESPATH


def _is_no_jmespath(field: str | None) -> bool:
    if field is None:
        return False
    unquoted = re.sub(r"""(["'`])(\\.|[^\\])*?\1""", "", field)
    try:
        jmespath.compile(field)
        # An unknown function shows only when it is called.
        for name in re.findall(r"(\w+)\s*\(", unquoted):
            with suppress(ArityError):
                jmespath.search(f"{name}()", {})
    except (ValueError, RecursionError):
        return True
    return False
