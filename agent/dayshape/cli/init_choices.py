"""Which of the sources that `init` heard go into the config, and which of them are one device."""

from collections.abc import Iterator, Sequence
from typing import Final, get_args

import click
from msgspec import Struct

from dayshape.cli.check import in_words
from dayshape.cli.config_text import Entry
from dayshape.config.sources import UNITS, MeterSource, Role
from dayshape.errors import UserError
from dayshape.importing.vocabulary import flow_of, saying, says
from dayshape.metering.same_meter import ENERGY_WORDS, same_by_name, split_name, stem
from dayshape.metering.survey import Found

# `export` is a number of the grid's that counts the other way.
ROLES: Final[tuple[str, ...]] = (*get_args(Role), "export")


class Choice(Struct, frozen=True):
    role: str | None = None  # the profile's if left out; weather has none
    name: str | None = None


Choices = dict[Found, Choice]


def reads(found: Found) -> str:
    unitless = [f"{sent:g} with no unit" for sent, _ in found.unitless]
    given = [f"{key} in {unit}" for key, unit in found.units.items()]
    return ", ".join(filter(None, (in_words(found.values), *given, *unitless)))


def is_main(found: Found) -> bool:
    return isinstance(found.source, MeterSource) and found.source.role in ("grid", "load")


def by_questions(heard: Sequence[Found]) -> Choices:
    choices: Choices = {}
    devices = _devices(heard)
    obvious = _obvious(devices)
    is_meter: dict[str, bool] = {}  # for topics with fields that no profile knows
    for found, *companions in devices:
        source = found.source
        if found.field and source.topic not in is_meter:
            fields = ", ".join(str(f.field) for f in heard if f.source.topic == source.topic)
            question = f"Is {source.topic} a meter ({fields})?"
            is_meter[source.topic] = click.confirm(question, not any(map(is_main, obvious)))
        if not is_meter.get(source.topic, True):
            continue
        question = " with ".join(f"{one.name} ({reads(one)})" for one in (found, *companions))
        if isinstance(source, MeterSource):
            default = source.role if found in obvious else "skip"
            role = click.prompt(f"Role of {question}", default, type=click.Choice([*ROLES, "skip"]))
            if role == "skip":
                continue
            choice = Choice(role)
            if role == "part":
                choice = Choice(role, click.prompt("Its name", _part_name(found)))
        elif click.confirm(f"Use {question} as outdoor weather?", not source.match):
            choice = Choice()
        else:
            continue
        for one in (found, *companions):
            for sent, quantities in list(one.unitless):
                units = [unit for quantity in quantities.values() for unit in UNITS[quantity]]
                question = f"Unit of {sent:g}" + (f" on {one.name}" if companions else "")
                one.take_unit(click.prompt(question, type=click.Choice(units, False)))
            choices[one] = choice
    return choices


def by_flags(
    heard: Sequence[Found],
    meters: Sequence[str],
    weather: Sequence[str],
    units: Sequence[str],
    *,
    has_meter: bool,
) -> Choices:
    """Use what the flags name. Where they name nothing, use what is beyond doubt."""
    for name, _, unit in (one.rpartition("=") for one in units):
        if not any(found.take_unit(unit) for found in _named(heard, name)):
            raise UserError(f"--unit {name}={unit}: that source has no number for this unit.")
    choices: Choices = {}
    for name, choice in map(_with_role, meters):
        choices[_named(heard, name, "meter")[0]] = choice
    for name in weather:
        choices |= dict.fromkeys(_named(heard, name, "weather"), Choice())
    devices = _devices(heard)
    if not meters and not has_meter:
        _refuse_unclear_mains([found for found, *_ in devices if is_main(found) and found.device])
        choices |= dict.fromkeys(_obvious(devices), Choice())
    for kind in () if weather else ("weather", "weather_forecast"):
        usable = [f for f, *_ in devices if kind == f.source.KIND and not _lacks_unit(f)]
        usable.sort(key=lambda found: "temperature" not in (*found.values, *found.units))
        choices |= dict.fromkeys([f for f in usable if not f.source.match][:1], Choice())
    for found in filter(_lacks_unit, choices):
        unit = "W" if _key(found) == "power" else "kWh" if _key(found) == "energy" else "C"
        raise UserError(
            f"{found.name} does not state its unit. Give it, as in --unit '{found.name}={unit}'."
        )
    for device in devices:
        chosen = {choices[found] for found in device if found in choices}
        if len(chosen) == 1 and (choice := chosen.pop()).role != "export":
            choices |= {found: choice for found in device if not _lacks_unit(found)}
    return choices


def _refuse_unclear_mains(mains: list[Found]) -> None:
    if len(mains) > 1:
        raise UserError(
            "There are several meters, and only you know which measures the house. Name each "
            f"one to use, as in --meter '{mains[0].name}' or --meter '{mains[1].name}=solar'."
        )
    if mains and (word := _other_use(mains[0])):
        raise UserError(
            f"The only meter heard speaks of {word!r}, so it may not measure the house. If it "
            f"does, give --meter '{mains[0].name}'. If not, listen for longer with --seconds."
        )


def _named(heard: Sequence[Found], name: str, kind: str = "") -> list[Found]:
    of_kind = [found for found in heard if found.source.KIND.startswith(kind)]
    if named := [found for found in of_kind if found.name == name]:
        return named
    if fields := [found.name for found in of_kind if found.field and found.source.topic == name]:
        raise UserError(
            f"No profile knows the fields of {name}. Name each one to read, with its unit, as in "
            f"--meter '{fields[0]}' --unit '{fields[0]}=kWh'."
        )
    topic, _, role = name.rpartition("=")
    if kind == "meter" and any(found.name == topic for found in of_kind):
        raise UserError(f"{role!r} is no role. Use one of {', '.join(ROLES)}.")
    raise UserError(f"{name!r} is not among the topics listed above. Copy one from there.")


def _with_role(meter: str) -> tuple[str, Choice]:
    topic, _, wish = meter.rpartition("=")
    role, _, name = wish.partition(":")
    if topic and role.lower() in ROLES:
        return topic, Choice(role.lower(), name or None)
    return meter, Choice()


def _lacks_unit(found: Found) -> bool:
    return bool(found.unitless and not found.units)


def _obvious(devices: list[list[Found]]) -> list[Found]:
    """Return the only main meter, if there is just one, and what cannot be wrong beside it."""
    meters = [f for f, *_ in devices if f.device and isinstance(f.source, MeterSource)]
    mains = list(filter(is_main, meters))
    if len(mains) != 1 or _other_use(mains[0]):
        return []
    # Whether a car is behind the main meter at all, only its owner knows.
    return [found for found in meters if _role(found, Choice()) != "exclude"]


def _key(found: Found) -> str:
    """Return what a lone number measures, going by its name while its unit is unknown."""
    keys = [*found.values, *found.units] or list(found.unitless[0][1])
    said = {*split_name(found.field or found.source.topic)}
    is_counter = said & (ENERGY_WORDS | {"total"}) and "power" not in said
    return "energy" if is_counter and "energy" in keys else keys[0]


def _role(found: Found, choice: Choice) -> str | None:
    return "grid" if choice.role == "export" else choice.role or getattr(found.source, "role", None)


def _is_export(found: Found, choice: Choice) -> bool:
    """Say whether a lone number counts export or charging, where our positive is the other way."""
    if choice.role == "export" or not found.is_one_number:
        return choice.role == "export"
    # The topic's first level names the device, whose name proves nothing.
    name, role = found.field or found.source.topic.partition("/")[2], _role(found, choice)
    flow, said = flow_of(name), {*split_name(name)}
    # Until its role is chosen, a battery's number passes for the grid's.
    if role == "battery" or (role == "grid" and says(name, "battery")):
        goes_in = flow != "discharge" and said & {"in", "input", "import", "imported"}
        return flow == "charge" or bool(goes_in)
    # A utility's meter calls its export production.
    is_produced = said & {"production", "produced"} and not said & {"pv", "solar"}
    goes_out = is_produced or "out" in said or says(name, "feed_in")
    return role == "grid" and (flow in ("export", "charge") or bool(goes_out and flow != "import"))


def _other_use(found: Found) -> str:
    """Return the word that makes a meter unlikely to be the grid's, though its profile says so."""
    name = found.name
    if _role(found, Choice()) != "grid" or says(name, "mains"):
        return ""
    word = saying(name, "solar") or saying(name, "battery") or saying(name, "appliance")
    return "" if word in ("plug", "socket") else word


def _devices(heard: Sequence[Found]) -> list[list[Found]]:
    """Group lone numbers whose names differ only in what they measure. Power leads its group."""
    groups: dict[object, dict[object, Found]] = {}
    # Of a daily and a lifetime counter, the larger joins, since it is never reset.
    for found in sorted(heard, key=lambda found: -found.values.get("energy", 0.0)):
        if found.is_one_number and found.device:
            group = groups.setdefault((found.source.KIND, found.device, stem(found.name)), {})
            place = (_key(found) not in ("power", "temperature"), _is_export(found, Choice()))
            if group.setdefault((*place, _key(found)), found) is found:
                continue
        groups[found] = {(): found}
    devices = [[group[key] for key in sorted(group, key=str)] for group in groups.values()]
    return sorted(devices, key=lambda device: heard.index(device[0]))


def entries_for(heard: Sequence[Found], choices: Choices) -> list[Entry]:
    """Return the config's sources: those chosen, and the others as comments."""
    joined = {group[0]: group for group in _joined(heard, choices)}
    members = {found for group in joined.values() for found in group}
    entries = []
    for found in heard:
        if found in joined:
            entries.append(_joined_entry(joined[found], choices))
            click.echo(entries[-1].remark)
        elif found not in members:
            entries.append(_entry(found, choices.get(found)))
    return entries


def _joined(heard: Sequence[Found], choices: Choices) -> Iterator[list[Found]]:
    """Yield the lone numbers that make one source. Apart, power and its counter would add."""
    groups: dict[object, list[Found]] = {}
    for found in (one for one in heard if one in choices and one.is_one_number):
        role, name = _role(found, choices[found]), choices[found].name
        # Parts without names, and weather stations, are told apart by their topics.
        apart = name or (stem(found.source.topic) if role in ("part", None) else None)
        group = groups.setdefault((found.source.KIND, found.device, role, apart), [])
        kind = (_key(found), _is_export(found, choices[found]))
        alike = [one for one in group if (_key(one), _is_export(one, choices[one])) == kind]
        # A repeat stays a source of its own, where it is then found out.
        if not any(same_by_name(one.name, found.name, kind[0]) for one in alike):
            group.append(found)
    for group in groups.values():
        for device in _split(group, _role(group[0], choices[group[0]])):
            if len({(_key(found), _is_export(found, choices[found])) for found in device}) > 1:
                yield sorted(device, key=lambda found: _key(found) not in ("power", "temperature"))


def _split(group: list[Found], role: str | None) -> list[list[Found]]:
    """Set apart each name that has both power and a counter, as two inverters have."""
    by_stem: dict[object, list[Found]] = {}
    for found in group:
        by_stem.setdefault(stem(found.name), []).append(found)
    whole = [named for named in by_stem.values() if {*map(_key, named)} == {"power", "energy"}]
    rest = [found for found in group if not any(found in named for named in whole)]
    # Further counters beside the grid's one power are its other tariff, or its export.
    if role == "grid" and len(whole) == 1 and all(_key(found) == "energy" for found in rest):
        return [group]
    return [*whole, rest]


def _joined_entry(group: list[Found], choices: Choices) -> Entry:
    values: dict[str, list[tuple[Found, dict[str, object]]]] = {}
    said = []
    for found in group:
        key, is_export = _key(found), _is_export(found, choices[found])
        value: dict[str, object] = {
            "topic": None if found.source.topic == group[0].source.topic else found.source.topic,
            "field": found.field,
            "unit": found.units.get(key, found.stated_unit),
            "scale": -1 if is_export and key == "power" else None,
        }
        key = "energy_export" if is_export and key == "energy" else key
        values.setdefault(key, []).append((found, value))
        said.append(f"{found.name} as {'negative ' if value['scale'] else ''}{key}")
    keys = _own_keys(group[0], choices[group[0]])
    for key, parts in values.items():
        # A list replaces the profile's values whole, so it must spell out their fields.
        summed = [
            value | {"field": found.source.values("power")[0].field, "part": str(number)}
            for number, (found, value) in enumerate(parts, 1)
            if len(parts) > 1
        ]
        keys[key] = summed or parts[0][1]
    return Entry(group[0].source.KIND, keys, f"One source reads {', '.join(said)}.", True)


def _entry(found: Found, choice: Choice | None) -> Entry:
    keys = _own_keys(found, choice or Choice())
    units = found.units
    if choice is None:
        unknown = (
            [_key(found)] if found.is_one_number else [next(iter(q)) for _, q in found.unitless]
        )
        units = dict.fromkeys(unknown if found.unitless else (), "?") | units
    keys |= {key: {"field": found.field, "unit": unit} for key, unit in units.items()}
    keys["invert"] = _is_export(found, choice or Choice())
    return Entry(found.source.KIND, keys, f"Read {reads(found)}.", choice is not None)


def _own_keys(found: Found, choice: Choice) -> dict[str, object]:
    role = _role(found, choice)
    return {
        "device": found.device,
        "topic": found.source.topic,
        "role": role,
        "name": choice.name or (_part_name(found) if role == "part" else None),
        "match": found.source.match or None,
        "partial": bool(found.field),
    }


def _part_name(found: Found) -> str:
    said = [word for word in stem(found.source.topic)[-4:] if word not in ("tele", "sensor")]
    return getattr(found.source, "name", None) or "_".join(said)[-32:].strip("_") or "part"
