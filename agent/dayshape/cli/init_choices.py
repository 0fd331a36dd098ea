"""Which of the sources that `init` heard go into the config: by questions, or by flags."""

from collections.abc import Sequence
from typing import Final, get_args

import click

from dayshape.cli.config_text import Entry
from dayshape.cli.readout import in_words
from dayshape.config.sources import MeterSource, Role
from dayshape.config.units import UNITS
from dayshape.errors import UserError
from dayshape.metering.survey import Found

ROLES: Final[tuple[str, ...]] = get_args(Role)


def name_of(found: Found) -> str:
    """Return what the flags call a source: its topic, and on a shared topic its identity too."""
    return "@".join([found.source.topic, *found.source.match.values()])


def reads(found: Found) -> str:
    unitless = [f"{sent:g} with no unit" for sent, _ in found.unitless]
    return ", ".join(filter(None, (in_words(found.values), *unitless)))


def by_questions(heard: Sequence[Found]) -> list[Entry]:
    entries = []
    meters = sum(isinstance(found.source, MeterSource) for found in heard)
    for found in heard:
        source, role = found.source, None
        question = f"{name_of(found)} ({reads(found)})"
        if isinstance(source, MeterSource):
            default = source.role if meters == 1 else "skip"
            role = click.prompt(f"Role of {question}", default, type=click.Choice([*ROLES, "skip"]))
            in_use = role != "skip"
        else:
            in_use = click.confirm(f"Use {question} as outdoor weather?", not source.match)
        for sent, quantities in list(found.unitless) if in_use else ():
            units = [unit for quantity in quantities.values() for unit in UNITS[quantity]]
            found.take_unit(click.prompt(f"Unit of {sent:g}", type=click.Choice(units, False)))
        entries.append(_entry(found, role if in_use else None, in_use))
    return entries


def by_flags(
    heard: Sequence[Found],
    meters: Sequence[str],
    weather: Sequence[str],
    units: Sequence[str],
    *,
    has_meter: bool,
) -> list[Entry]:
    """Use what the flags name. Where they name nothing, use what is beyond doubt."""
    names = [name_of(found) for found in heard]
    roles = dict(_with_role(meter) for meter in meters)
    given_units = [(name, unit) for name, _, unit in (one.rpartition("=") for one in units)]
    for name in (*roles, *weather, *(name for name, _ in given_units)):
        if name not in names:
            raise UserError(f"{name!r} is not among the topics listed above. Copy one from there.")
    for name, unit in given_units:
        if not any(name_of(found) == name and found.take_unit(unit) for found in heard):
            raise UserError(f"--unit {name}={unit}: that source has no number for this unit.")
    candidates = [name_of(found) for found in heard if isinstance(found.source, MeterSource)]
    if not roles and not has_meter:
        if len(candidates) > 1:
            raise UserError(
                "There are several meters, and only you know which measures the house. Name each "
                f"one to use, as in --meter '{candidates[0]}' or --meter '{candidates[1]}=solar'."
            )
        roles = dict.fromkeys(candidates)
    entries: list[Entry] = []
    for name, found in zip(names, heard, strict=True):
        if isinstance(found.source, MeterSource):
            in_use = name in roles
        elif weather:
            in_use = name in weather
        else:
            taken = any(entry.in_use and entry.kind == found.source.KIND for entry in entries)
            in_use = not (taken or found.source.match or (found.unitless and not found.units))
        if in_use and found.unitless and not found.units:
            raise UserError(f"{name} does not state its unit. Give it, as in --unit '{name}=kWh'.")
        entries.append(_entry(found, roles.get(name), in_use))
    return entries


def _with_role(meter: str) -> tuple[str, str | None]:
    name, _, role = meter.rpartition("=")
    return (name, role.lower()) if role.lower() in ROLES else (meter, None)


def _entry(found: Found, role: str | None, in_use: bool) -> Entry:
    source = found.source
    keys: dict[str, object] = {"device": found.device, "topic": source.topic}
    if isinstance(source, MeterSource):
        keys["role"] = role or source.role
    keys["match"] = source.match or None
    keys |= {key: {"unit": unit} for key, unit in found.units.items()}
    if not in_use:
        keys |= {next(iter(quantities)): {"unit": "?"} for _, quantities in found.unitless}
    return Entry(source.KIND, keys, f"Read {reads(found) or 'a number'}.", in_use)
