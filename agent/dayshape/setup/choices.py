"""Which of the sources that `init` hears go into the config, and which of them are one device.

Some devices send each number on a topic of its own. Such lone numbers are offered together where
their names agree, and joined into one source: apart, power and its counter would be added up.
"""

import time
from collections.abc import Iterator
from typing import Any, Final, get_args

import click

from dayshape.config.profiles import load_profile, profile_paths
from dayshape.config.schema import Mqtt
from dayshape.config.sources import UNITS, Role, conversion
from dayshape.errors import UserError
from dayshape.importing.vocabulary import flow_of, saying, says
from dayshape.setup.diagnosis import house_load_lines, in_words, live_values
from dayshape.setup.new_config import Entry, NewConfig
from dayshape.setup.same_meter import (
    ENERGY_WORDS,
    counted_twice,
    places,
    same_by_name,
    split_name,
    stem,
)
from dayshape.setup.survey import MOST_TOPICS, Found, Survey, recognise

# `export` is a number of the grid's that counts the other way.
ROLES: Final[tuple[str, ...]] = (*get_args(Role), "export")
_ROUND_S: Final = 10
_LONGEST_S: Final = 310  # Tasmota reports every five minutes unless told otherwise


def listen(new: NewConfig, mqtt: Mqtt, survey: Survey) -> list[Found]:
    """Listen for --seconds, or else until the meters that are wanted have been heard."""
    profiles = {name: load_profile(file) for name, file in profile_paths(new.path.parent).items()}
    seconds, connection = new.flags["seconds"], survey.listen(mqtt)
    try:
        click.echo(f"Listening to {connection.endpoint}...", err=True)
        for waited_s in range(0, _LONGEST_S, _ROUND_S):
            if waited_s == _ROUND_S:
                click.echo("No known meter yet. Some report only every five minutes.", err=True)
            time.sleep(_ROUND_S if seconds is None else seconds)
            with survey.lock:
                heard = recognise(survey, profiles)
            if seconds is not None or _is_enough(heard, new.flags):
                break
    finally:
        connection.stop()
    if survey.is_full:
        click.echo(f"The broker is busy: at most {MOST_TOPICS} topics were examined.", err=True)
    if not heard:
        click.echo(f"Heard {len(survey.topics)} topics, and recognised no device.", err=True)
    return heard


def _is_enough(heard: list[Found], flags: dict[str, Any]) -> bool:
    names = {found.name for found in heard if found.source.KIND == "meter"}
    if flags["meter"] or flags["device"]:
        return all({one, one.rpartition("=")[0]} & names for one in flags["meter"])
    return any(_is_main(found) and (found.device or found.is_tasmota_script) for found in heard)


def choose(new: NewConfig, heard: list[Found], survey: Survey) -> list[str]:
    """Add the sources to the config, as comments unless chosen. Return the house load in words."""
    flags = new.flags
    is_asking = new.may_ask and not (flags["meter"] or flags["weather"] or flags["unit"])
    if is_asking:
        _choose_by_questions(heard)
    else:
        _choose_by_flags(heard, flags)
    new.entries += _entries(heard)
    while meters := new.load().meter:
        values = [live_values(survey.replay(meter)) for meter in meters]
        if not (repeat := next(counted_twice(meters, values), None)):
            return list(house_load_lines(meters, values))
        index, sentence = repeat
        if not is_asking:
            raise UserError(
                f"{sentence} Nothing was written. Name only one of them; if they really are "
                "separate circuits, add the other to the config afterwards."
            )
        entry = [one for one in new.entries if one.kind == "meter" and one.in_use][index]
        entry.in_use, entry.remark = False, sentence
        click.echo(f"{sentence} The second is written as a comment.")
    if not flags["offline"]:
        raise UserError(
            "No meter was recognised or chosen, so nothing was written. Choose one that is listed "
            "with --meter and --unit, listen for longer with --seconds, or name one with "
            "--device, as in --device tasmota=tele/mains/SENSOR."
        )
    return []


def reads(found: Found) -> str:
    unitless = [f"{one.sent:g} with no unit" for one in found.unitless]
    given = [f"{key} in {unit}" for key, unit in found.units.items()]
    return ", ".join(filter(None, (in_words(found.values), *given, *unitless)))


def _choose_by_questions(heard: list[Found]) -> None:
    devices = _devices(heard)
    obvious = _obvious(devices)
    is_meter: dict[str, bool] = {}  # for topics with fields that no profile knows
    for device in devices:
        first, topic = device[0], device[0].source.topic
        if first.field and topic not in is_meter:
            fields = ", ".join(str(one.field) for one in heard if one.source.topic == topic)
            is_meter[topic] = click.confirm(f"Is {topic} a meter ({fields})?", not obvious)
        if is_meter.get(topic, True):
            _ask_about(device, is_obvious=first in obvious)


def _ask_about(device: list[Found], *, is_obvious: bool) -> None:
    first, named = device[0], " with ".join(f"{one.name} ({reads(one)})" for one in device)
    if first.source.KIND == "meter":
        default, roles = _role(first) if is_obvious else "skip", click.Choice([*ROLES, "skip"])
        if (role := click.prompt(f"Role of {named}", default, type=roles)) == "skip":
            return
        _use(device, role, click.prompt("Its name", _part_name(first)) if role == "part" else None)
    elif click.confirm(f"Use {named} as outdoor weather?", not first.source.match):
        _use(device)
    for found in (one for one in device if one.is_chosen):
        for sent, quantities in list(found.unitless):
            units = [unit for quantity in quantities.values() for unit in UNITS[quantity]]
            question = f"Unit of {sent:g}" + (f" on {found.name}" if len(device) > 1 else "")
            _take_unit(found, click.prompt(question, type=click.Choice(units, False)))


def _choose_by_flags(heard: list[Found], flags: dict[str, Any]) -> None:
    """Use what the flags name. Where they name nothing, use what is beyond doubt."""
    for name, _, unit in (one.rpartition("=") for one in flags["unit"]):
        if not any(_take_unit(found, unit) for found in _named(heard, name)):
            raise UserError(f"--unit {name}={unit}: that source has no number for this unit.")
    devices = _devices(heard)
    for wish in flags["meter"]:
        name, _, role_and_name = wish.rpartition("=")
        role, _, part_name = role_and_name.partition(":")
        if name and role.lower() in ROLES:
            _use(_named(heard, name, "meter")[:1], role.lower(), part_name or None)
        else:
            _use(_named(heard, wish, "meter")[:1])
    for name in flags["weather"]:
        _use(_named(heard, name, "weather"))
    if not (flags["meter"] or flags["device"]):
        _use(_obvious(devices, or_explain=True))
    for kind in () if flags["weather"] else ("weather", "weather_forecast"):
        usable = [f for f, *_ in devices if kind == f.source.KIND and not _lacks_unit(f)]
        usable.sort(key=lambda found: "temperature" not in (*found.values, *found.units))
        _use([found for found in usable if not found.source.match][:1])
    for found in (one for one in heard if one.is_chosen and _lacks_unit(one)):
        unit = {"power": "W", "energy": "kWh"}.get(_key(found), "C")
        raise UserError(
            f"{found.name} does not state its unit. Give it, as in --unit '{found.name}={unit}'."
        )
    for device in devices:  # one of its numbers brings the others
        uses = {(found.role, found.part_name) for found in device if found.is_chosen}
        if len(uses) == 1 and (use := uses.pop())[0] != "export":
            _use([found for found in device if not _lacks_unit(found)], *use)


def _named(heard: list[Found], name: str, kind: str = "") -> list[Found]:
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


def _obvious(devices: list[list[Found]], *, or_explain: bool = False) -> list[Found]:
    """Return the only main meter, if there is just one, and what cannot be wrong beside it."""
    meters = [first for first, *_ in devices if first.device and first.source.KIND == "meter"]
    if not (mains := list(filter(_is_main, meters))):
        return []
    if len(mains) > 1:
        mains.sort(key=lambda found: (not says(found.name, "mains"), bool(_other_use(found))))
        doubt = (
            "There are several meters, and only you know which measures the house. Name each "
            f"one to use, as in --meter '{mains[0].name}' or --meter '{mains[1].name}=ROLE'."
        )
    elif word := _other_use(mains[0]):
        doubt = (
            f"The only meter heard speaks of {word!r}, so it may not measure the house. If it "
            f"does, give --meter '{mains[0].name}'. If not, listen for longer with --seconds."
        )
    else:
        # Whether a car is behind the main meter at all, only its owner knows.
        return [found for found in meters if _role(found) != "exclude"]
    if or_explain:
        raise UserError(doubt)
    return []


def _other_use(found: Found) -> str:
    """Return the word that makes a meter unlikely to be the grid's, though its profile says so."""
    name = found.name
    if _role(found) != "grid" or says(name, "mains"):
        return ""
    word = saying(name, "solar") or saying(name, "battery") or saying(name, "appliance")
    return "" if word in ("plug", "socket") else word


def _use(chosen: list[Found], role: str | None = None, part_name: str | None = None) -> None:
    for found in chosen:
        found.is_chosen, found.role, found.part_name = True, role, part_name


def _take_unit(found: Found, unit: str) -> bool:
    """Apply a unit to the first number that it can fit, and say whether there was one."""
    for number in found.unitless:
        for key, quantity in number.quantities.items():
            if conversion(quantity, unit):
                found.units[key] = unit
                found.unitless.remove(number)
                return True
    return False


def _lacks_unit(found: Found) -> bool:
    return bool(found.unitless and not found.units)


def _role(found: Found) -> str | None:
    return "grid" if found.role == "export" else found.role or getattr(found.source, "role", None)


def _is_main(found: Found) -> bool:
    return _role(found) in ("grid", "load")


def _is_lone(found: Found) -> bool:
    """Say whether it is one number, which may be one of several that a device sends."""
    is_open = found.unitless or found.units or found.stated_unit
    return bool(is_open) and len(places(found.source)) == 1


def _key(found: Found) -> str:
    """Return what a lone number measures, going by its name while its unit is unknown."""
    keys = [*found.values, *found.units] or list(found.unitless[0].quantities)
    said = {*split_name(found.field or found.source.topic)}
    is_counter = said & (ENERGY_WORDS | {"total"}) and "power" not in said
    return "energy" if is_counter and "energy" in keys else keys[0]


def _is_export(found: Found) -> bool:
    """Say whether a lone number counts export or charging, where our positive is the other way."""
    if found.role == "export" or not _is_lone(found):
        return found.role == "export"
    # The topic's first level names the device, whose name proves nothing.
    name, role = found.field or found.source.topic.partition("/")[2], _role(found)
    flow, said = flow_of(name), {*split_name(name)}
    # Until its role is chosen, a battery's number passes for the grid's.
    if role == "battery" or (role == "grid" and says(name, "battery")):
        goes_in = flow != "discharge" and said & {"in", "input", "import", "imported"}
        return flow == "charge" or bool(goes_in)
    # A utility's meter calls its export production.
    is_produced = said & {"production", "produced"} and not said & {"pv", "solar"}
    goes_out = is_produced or "out" in said or says(name, "feed_in")
    return role == "grid" and (flow in ("export", "charge") or bool(goes_out and flow != "import"))


def _measure(found: Found) -> tuple[bool, bool, str]:
    """Return what a lone number is to its device. Power or temperature sorts first."""
    return _key(found) not in ("power", "temperature"), _is_export(found), _key(found)


def _devices(heard: list[Found]) -> list[list[Found]]:
    """Group the lone numbers whose names differ only in what they measure."""
    groups: dict[object, list[Found]] = {}
    # Of a daily and a lifetime counter, the larger joins, since it is never reset.
    for found in sorted(heard, key=lambda found: -found.values.get("energy", 0.0)):
        name = found.source.KIND, found.device, stem(found.name)
        is_first = _measure(found) not in map(_measure, groups.get(name, ()))
        joins = found.device and _is_lone(found) and is_first
        groups.setdefault(name if joins else found, []).append(found)
    devices = [sorted(group, key=_measure) for group in groups.values()]
    return sorted(devices, key=lambda device: heard.index(device[0]))


def _entries(heard: list[Found]) -> Iterator[Entry]:
    joined = {found: group for group in _joined(heard) for found in group}
    for found in heard:
        if found not in joined:
            yield _entry(found)
        elif found is joined[found][0]:
            yield _joined_entry(joined[found])


def _joined(heard: list[Found]) -> Iterator[list[Found]]:
    """Yield the chosen lone numbers that make one source."""
    groups: dict[object, list[Found]] = {}
    for found in (one for one in heard if one.is_chosen and _is_lone(one)):
        role = _role(found)
        # Parts without names, and weather stations, are told apart by their topics.
        apart = found.part_name or (stem(found.source.topic) if role in ("part", None) else None)
        group = groups.setdefault((found.source.KIND, found.device, role, apart), [])
        alike = [one for one in group if _measure(one) == _measure(found)]
        # A repeat stays a source of its own, where it is then found out.
        if not any(same_by_name(one.name, found.name, _key(found)) for one in alike):
            group.append(found)
    for device in (device for group in groups.values() for device in _split(group)):
        if len({*map(_measure, device)}) > 1:
            yield sorted(device, key=lambda found: _measure(found)[0])


def _split(group: list[Found]) -> list[list[Found]]:
    """Set apart each name that has both power and a counter, as two inverters have."""
    by_stem: dict[object, list[Found]] = {}
    for found in group:
        by_stem.setdefault(stem(found.name), []).append(found)
    whole = [named for named in by_stem.values() if {*map(_key, named)} == {"power", "energy"}]
    rest = [found for found in group if not any(found in named for named in whole)]
    # Further counters beside the grid's one power are its other tariff, or its export.
    if _role(group[0]) == "grid" and len(whole) == 1 and {*map(_key, rest)} <= {"energy"}:
        return [group]
    return [*whole, rest]


def _joined_entry(group: list[Found]) -> Entry:
    values: dict[str, list[dict[str, object]]] = {}
    said = []
    for found in group:
        key, is_export, ((topic, field, _),) = _key(found), _is_export(found), places(found.source)
        value: dict[str, object] = {
            "topic": None if topic == group[0].source.topic else topic,
            "field": field,
            "unit": found.units.get(key, found.stated_unit),
            "scale": -1 if is_export and key == "power" else None,
        }
        key = "energy_export" if is_export and key == "energy" else key
        values.setdefault(key, []).append(value)
        said.append(f"{found.name} as {'negative ' if value['scale'] else ''}{key}")
    keys = _own_keys(group[0])
    for key, parts in values.items():
        summed = [value | {"part": str(number)} for number, value in enumerate(parts, 1)]
        keys[key] = summed if len(parts) > 1 else parts[0]
    click.echo(remark := f"One source reads {', '.join(said)}.")
    return Entry(group[0].source.KIND, keys, remark)


def _entry(found: Found) -> Entry:
    unknown = [_key(found) if _is_lone(found) else next(iter(q)) for _, q in found.unitless]
    units = found.units if found.is_chosen else dict.fromkeys(unknown, "?") | found.units
    values = {key: {"field": found.field, "unit": unit} for key, unit in units.items()}
    keys = {**_own_keys(found), **values, "invert": _is_export(found)}
    return Entry(found.source.KIND, keys, f"Read {reads(found)}.", found.is_chosen)


def _own_keys(found: Found) -> dict[str, object]:
    return {
        "device": found.device,
        "topic": found.source.topic,
        "role": _role(found),
        "name": found.part_name or (_part_name(found) if _role(found) == "part" else None),
        "match": found.source.match or None,
        "partial": bool(found.field),
    }


def _part_name(found: Found) -> str:
    said = [word for word in stem(found.source.topic)[-4:] if word not in ("tele", "sensor")]
    return getattr(found.source, "name", None) or "_".join(said)[-32:].strip("_") or "part"
