"""What a file's names mean: the words of formats.toml, units, and the flows of each role."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Final

import msgspec

from dayshape.config.sources import Role
from dayshape.config.units import UNITS, Quantity, conversion
from dayshape.errors import UserError
from dayshape.importing.options import Kind, Stamps
from dayshape.importing.series import Floats


class Format(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a source's files leave unsaid."""

    name: str = ""
    columns: list[str] = []
    stamps: Stamps | None = None
    kind: Kind | None = None
    held: bool = False  # a row is written only when the value changes


class _Vocabulary(msgspec.Struct, forbid_unknown_fields=True):
    words: dict[str, str]
    units: dict[str, str]
    zones: dict[str, float]
    formats: list[Format]


@cache
def _vocabulary() -> _Vocabulary:
    text = Path(__file__).with_name("formats.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), _Vocabulary)


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """Return a name as plain lower-case words: `Énergie_kWh (T1)` gives `energie kwh t1`."""
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKD", name[:200]))
    name = re.sub("[\u0300-\u036f]", "", name).casefold().replace("%", " pct ")
    return " ".join(re.findall(r"[^\W_]+", name))


def _whole(pattern: str) -> str:
    return rf"(?<!\w)(?:{pattern})(?!\w)"


def says(name: str, meaning: str) -> bool:
    return re.search(_whole(_vocabulary().words[meaning]), words(name)) is not None


def without(name: str, meaning: str) -> str:
    """Return the words of a name, less those with this meaning."""
    return " ".join(re.sub(_whole(_vocabulary().words[meaning]), "", words(name)).split())


def unit_in(name: str, among: Iterable[str] | None = None) -> str | None:
    """Return the unit that a name mentions."""
    spellings = _vocabulary().units
    for unit, pattern in spellings.items():
        if (among is None or unit in among) and re.search(_whole(pattern), words(name)):
            return unit
    return None


def unit_named(text: str) -> str | None:
    """Return the unit, if the text is nothing but a unit."""
    spellings = _vocabulary().units
    return next((unit for unit in spellings if re.fullmatch(spellings[unit], words(text))), None)


def zone_offset_min(abbreviation: str) -> int | None:
    hours = _vocabulary().zones.get(abbreviation.upper())
    return None if hours is None else round(hours * 60)


def format_of(names: Iterable[str]) -> Format:
    header = set(map(words, names))
    known = (known for known in _vocabulary().formats if header.issuperset(known.columns))
    return next(known, Format())


METERED: Final[tuple[Quantity, ...]] = ("energy", "power")
WEATHER: Final[tuple[Quantity, ...]] = ("temperature", "humidity", "wind")


def units_of(quantities: tuple[Quantity, ...]) -> list[str]:
    return [unit for quantity in quantities for unit in UNITS[quantity]]


def known_unit(spelling: str) -> str | None:
    """Return the usual name of a unit, from any spelling that the config accepts."""
    for quantity, units in UNITS.items():
        if found := conversion(quantity, spelling):
            return next(unit for unit in units if units[unit] == found)
    return None


def quantity_of(unit: str) -> Quantity:
    return next(quantity for quantity, units in UNITS.items() if unit in units)


def convert(value: float, unit: str, to_unit: str) -> float:
    units = UNITS[quantity_of(unit)]
    return (value * units[unit][0] + units[unit][1] - units[to_unit][1]) / units[to_unit][0]


def to_base(values: Floats, unit: str) -> Floats:
    """Turn values into W, Wh, °C, % or m/s, in place."""
    factor, offset = UNITS[quantity_of(unit)][unit]
    values *= factor
    values += offset
    return values


def settle_unit(
    name: str,
    stated: str | None,
    given: tuple[str, ...],
    quantities: tuple[Quantity, ...],
    *,
    override: bool,
) -> str:
    """Return the unit of a column from what its file states and what --unit says."""
    offered = [unit for unit in given if quantity_of(unit) in quantities]
    if stated and not (override and len(offered) == 1):
        rivals = [unit for unit in offered if quantity_of(unit) == quantity_of(stated)]
        if rivals and stated not in rivals:
            raise UserError(
                f"{name!r} is in {stated}, but --unit says {rivals[0]}. Leave --unit out or, "
                "if the file is wrong, name the column too, as with --column."
            )
        return stated
    if len(offered) > 1:
        offered = [unit for unit in offered if quantity_of(unit) in METERED]
    if len(offered) != 1:
        choices = units_of(METERED if "energy" in quantities else quantities)
        raise UserError(
            f"it does not state the unit of {name!r}. Give --unit with one of {', '.join(choices)}."
        )
    return offered[0]


# In the order in which a name is tried.
FLOWS: Final = (
    "ignored", "charge", "discharge", "export", "import", "net", "mains", "solar", "battery",
    "use", "plain",
)  # fmt: skip
# For each role, the flows that are added and subtracted, best first. Each must be in the file.
Recipe = tuple[str | None, str | None]
_MAINS: Final[tuple[Recipe, ...]] = (
    ("import", "export"), ("net", None), ("mains", "export"), ("mains", None), ("use", "export"),
    ("import", None), ("use", None), ("plain", "export"), ("plain", None), (None, "export"),
)  # fmt: skip
RECIPES: Final[dict[Role, tuple[Recipe, ...]]] = {
    "grid": _MAINS,
    "load": (("use", None), *_MAINS),
    "solar": (("solar", None), *_MAINS),
    # A battery's own meter imports while it charges.
    "battery": (("discharge", "charge"), ("battery", None), ("export", "import"), ("plain", None)),
    "exclude": (("charge", None), *_MAINS),
}


def flow_of(name: str) -> str:
    return next((flow for flow in FLOWS if says(name, flow)), "plain")


def choose_flows(names: Sequence[str], role: Role, *, strict: bool = False) -> dict[int, int]:
    """Return the sign of each name that belongs to the role, by its position.

    A name that says nothing may be left out beside an import and export pair, unless `strict`.
    """
    by_flow: dict[str | None, list[int]] = {None: []}
    for position, name in enumerate(names):
        by_flow.setdefault(flow_of(name), []).append(position)
    recipe = next((recipe for recipe in RECIPES[role] if by_flow.keys() >= set(recipe)), None)
    if recipe is None:
        other = "solar" if "solar" in by_flow else "battery"
        hint = f"give --role {other}, or " if by_flow.keys() - {None, "ignored"} else ""
        raise _unclear(names, f"nothing in it looks like {role} power or energy", hint)
    one_way = role == "grid" and recipe[1] is None and recipe[0] not in ("net", "mains")
    # Generation may be the export or all that the panels made, and use may include some of it.
    if "solar" in by_flow and (one_way or (role == "grid" and recipe[0] == "use")):
        why = "it has generation but not both import and export"
        raise _unclear(names, why, "give --role load or solar, or ")
    unexplained = [n for n in by_flow.get("plain", []) if strict or not says(names[n], "counter")]
    if unexplained and (one_way or strict) and "plain" not in recipe:
        raise _unclear(names, f"it is not clear what {names[unexplained[0]]!r} is")
    signs = {
        position: sign
        for flow, sign in zip(recipe, (1, -1), strict=True)
        for position in _parts(names, by_flow[flow], flow in ("import", "export"))
    }
    apart = [n for n in by_flow.get("use", []) if n not in signs and says(names[n], "apart")]
    if apart and role == "grid":
        raise _unclear(names, f"{names[apart[0]]!r} may be metered apart from the rest")
    return signs


def _parts(names: Sequence[str], positions: list[int], numbered: bool) -> list[int]:
    """Return the tariffs or phases that add up to one flow, or their total if it is there."""
    if len(positions) < 2:
        return positions

    def stem(name: str) -> str:
        rest = without(without(name, "phase"), "tariff").split()
        return " ".join(word for word in rest if not (numbered and word in list("1234")))

    totals = [position for position in positions if stem(names[position]) == words(names[position])]
    stems = {stem(names[position]) for position in positions if position not in totals}
    distinct = len({words(names[position]) for position in positions}) == len(positions)
    if len(totals) > 1 or len(stems) > 1 or not distinct:
        raise _unclear([names[position] for position in positions], "it has several series")
    if totals and not (says(names[totals[0]], "counter") or words(names[totals[0]]) in stems):
        raise _unclear([names[position] for position in positions], "it has several series")
    return totals or positions


def _unclear(names: Sequence[str], why: str, hint: str = "") -> UserError:
    listed = ", ".join(repr(name[:80]) for name in names[:30])
    return UserError(
        f"{why}: it holds {listed}. To go on, {hint}name what to add with --column and what to "
        "subtract with --export-column."
    )
