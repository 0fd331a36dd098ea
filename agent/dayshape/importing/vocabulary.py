"""What a file's names mean: the words of formats.toml, units, and the flows of each role."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Final

import msgspec

from dayshape.config.sources import UNITS, Quantity, Role, conversion
from dayshape.errors import UserError
from dayshape.importing.options import Kind, Stamps

if TYPE_CHECKING:
    from dayshape.arrays import Floats


class NoReadingsError(UserError):
    """A table holds nothing to import, which is no fault where another beside it does."""


class Format(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a source's files leave unsaid."""

    name: str = ""
    columns: list[str] = []
    stamps: Stamps | None = None
    likely_stamps: Stamps | None = None  # unless the file's first and last times disagree
    ending: str = ""  # a column that alone holds the mean of the step before its time
    kind: Kind | None = None
    counted_at_end: bool = False  # a counter was read a step after its time
    held: bool = False  # a row is written only when the value changes
    values: list[str] = []  # columns that say the same, best first
    unit: str | None = None


class _Vocabulary(msgspec.Struct, forbid_unknown_fields=True):
    words: dict[str, str]
    units: dict[str, str]
    exposures: dict[str, float]
    zones: dict[str, float]
    formats: list[Format]


@cache
def _vocabulary() -> _Vocabulary:
    text = Path(__file__).with_name("formats.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), _Vocabulary)


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """Return a name as plain lower-case words: `Énergie_kWh (T1)` gives `energie kwh t1`."""
    name = unicodedata.normalize("NFKD", name[:200])
    # A meter's registers of active energy are A+ and A-. The k of `totalkWh` stays with its unit.
    name = re.sub(r"(?<!\w)(\+A|A\+)(?!\w)", " import ", name)
    name = re.sub(r"(?<!\w)(-A|A-)(?!\w)", " export ", name)
    name = re.sub(r"(?<=[a-z]{2})(?!(?<=k)W)(?=[A-Z])", " ", name)
    name = re.sub("[\u0300-\u036f]", "", name).casefold().replace("%", " pct ")
    return " ".join(re.findall(r"[^\W_]+", name))


def _whole(pattern: str) -> str:
    return rf"(?<!\w)(?:{pattern})(?!\w)"


def saying(name: str, meaning: str) -> str:
    """Return the first words of a name that have this meaning."""
    found = _pattern(meaning).search(words(name))
    return found[0] if found else ""


def says(name: str, meaning: str) -> bool:
    return _pattern(meaning).search(words(name)) is not None


@cache
def _pattern(meaning: str) -> re.Pattern[str]:
    return re.compile(_whole(_vocabulary().words[meaning]))


def without(name: str, meaning: str) -> str:
    """Return the words of a name, less those with this meaning."""
    return " ".join(_pattern(meaning).sub("", words(name)).split())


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


def exposure_wh(name: str) -> float | None:
    """Return the Wh/m² in one of a column's units, if it holds the sun's energy over each row."""
    units = _vocabulary().exposures
    return next((units[unit] for unit in units if re.search(_whole(unit), words(name))), None)


def zone_offset_min(abbreviation: str) -> int | None:
    hours = _vocabulary().zones.get(abbreviation.upper())
    return None if hours is None else round(hours * 60)


def format_of(names: Iterable[str]) -> Format:
    header = set(map(words, names))
    for known in _vocabulary().formats:
        if all(any(re.fullmatch(column, name) for name in header) for column in known.columns):
            return known
    return Format()


METERED: Final[tuple[Quantity, ...]] = ("energy", "power")
WEATHER: Final[tuple[Quantity, ...]] = ("temperature", "humidity", "wind", "irradiance")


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


def to_base(values: "Floats", unit: str, scale: float = 1) -> "Floats":
    """Turn values into W, Wh, °C, % or m/s, in place."""
    factor, offset = UNITS[quantity_of(unit)][unit]
    values *= factor * scale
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


_FRACTION: Final = re.compile(r"(?<![^\s_(\[])(0[.,]0*1)[ _]?([^\d\s)\]][^\s)\]]*)")
# Some mean by `kWh x10` that the values must be multiplied, and others that they have been.
_UNCLEAR_FACTOR: Final = re.compile(
    r"(?:(?:(?<![^\W_])x|(?<=wh)x|[×*]) ?(?:[1-9]\d+|0[.,]\d+)|(?:wh?|\b[1c]) ?/ ?10+)"
    r"(?![\d/:]| ?(?:min|km|s\b))"
    r"|(?<![\w.])10+(?: ?[x×*](?![a-z])|\^-?\d)"
    r"|(?:(?<=[(\[])|(?<=\bin ))10+ ?(?:kwh|w)\b|(?<![\d.,])10+[ _]?wh(?![a-z])",
    re.IGNORECASE,
)


def is_scaled_unit(cell: str) -> bool:
    """Say whether a cell is a unit with a factor, such as `0.1 kWh` or `Wh x10`."""
    return bool(unit_in(cell) and (_FRACTION.match(cell) or _UNCLEAR_FACTOR.search(cell)))


def settle_factor(name: str, unit: str, scale: float | None) -> float:
    """Return the factor in a name such as `Use (0.1 kWh)`. --scale takes its place."""
    if scale and quantity_of(unit) in METERED:
        return 1  # it is applied to every kind of file, once that is read
    if unclear := _UNCLEAR_FACTOR.search(name):
        if scale:
            return scale
        raise UserError(
            f"{name[:80]!r} has the factor {unclear[0]!r}, which may or may not be in its values "
            f"already. Give --scale with what turns them into {unit}, such as 10, 0.1 or 1."
        )
    for number, rest in _FRACTION.findall(name):
        if unit_in(rest) or exposure_wh(rest) or says(rest, "degrees"):
            return float(number.replace(",", "."))
    return 1


# In the order in which a name is tried.
FLOWS: Final = (
    "gas", "ignored", "charge", "discharge", "export", "import", "net", "mains", "solar",
    "battery", "use",
)  # fmt: skip
NO_FLOW: Final = ("gas", "ignored")
# The flow that is added and the one that is subtracted. Each must be in the file.
Recipe = tuple[str | None, str | None]
ByFlow = dict[str | None, list[int]]  # the positions of the names that speak of each flow
_MAINS: Final[tuple[Recipe, ...]] = (
    ("import", "export"), ("net", None), ("mains", "export"), ("mains", None), ("use", "export"),
    ("import", None), ("use", None), ("plain", "export"), ("plain", None), (None, "export"),
)  # fmt: skip
# The flows that are a role's by name, best first.
RECIPES: Final[dict[Role, tuple[Recipe, ...]]] = {
    "grid": _MAINS,
    "load": (("use", None),),
    "solar": (("solar", None),),
    "battery": (("discharge", "charge"), ("battery", None)),
    "exclude": (("charge", None),),
    "part": (("charge", None), ("use", None)),
}
# A battery's own meter imports while it charges.
_BATTERY_METER: Final[tuple[Recipe, ...]] = (("export", "import"), ("plain", None))
# What `X to Y` calls each role.
_PLACES: Final = {"grid": "mains", "solar": "solar", "battery": "battery", "load": "use"}


def flow_of(name: str) -> str:
    return next((flow for flow in FLOWS if says(name, flow)), "plain")


def flows_in_title(title: str) -> dict[str, str]:
    """Return the flows that free text speaks of, each with its words."""
    text = f"{saying(title, 'of_energy')} {without(title, 'everyday')}" if len(title) < 100 else ""
    found = {flow: saying(text, flow) for flow in ("gas", "export", "import", "solar", "use")}
    return {flow: phrase for flow, phrase in found.items() if phrase}


def names_role(names: Iterable[str], role: Role) -> bool:
    """Say whether any name speaks of the role's own flow."""
    vague = {"plain", "use"} if role == "grid" else set()
    own = {flow for recipe in RECIPES[role] for flow in recipe} - vague
    return not own.isdisjoint(map(flow_of, names))


def choose_flows(names: Sequence[str], role: Role, *, strict: bool = False) -> dict[int, int]:
    """Return the sign of each name that belongs to the role, by its position.

    A name that says nothing may be left out beside an import and export pair, unless `strict`.
    """
    if len(paths := _paths(names)) > 2 and role in _PLACES:
        rest = [position for position in range(len(names)) if position not in paths]
        if names_role(totals := [names[position] for position in rest], role):
            return {rest[n]: sign for n, sign in choose_flows(totals, role, strict=strict).items()}
        way = -1 if role == "load" else 1
        signs = {n: way if ends[0] == role else -way for n, ends in paths.items() if role in ends}
        if signs:
            return signs
    by_flow = _by_flow(names)
    recipe = _recipe(names, by_flow, role)
    _refuse_unexplained(names, by_flow, recipe, role, strict=strict)
    signs = {
        position: sign
        for flow, sign in zip(recipe, (1, -1), strict=True)
        for position in _parts(names, by_flow[flow], flow in ("import", "export"))
    }
    read = [names[position] for position in signs]
    left = [names[n] for flow in by_flow.keys() - {*recipe, *NO_FLOW} for n in by_flow[flow]]
    _refuse_other_circuit(read, [name for name in left if not _is_running_total(name)], role)
    return signs


def _by_flow(names: Sequence[str]) -> ByFlow:
    by_flow: ByFlow = {None: []}
    flows = list(map(flow_of, names))
    feeds_out = "export" not in flows and {"import", "use"} & set(flows)
    for position, (name, flow) in enumerate(zip(names, flows, strict=True)):
        is_export = feeds_out and flow == "plain" and says(name, "feed_in")
        by_flow.setdefault("export" if is_export else flow, []).append(position)
    return by_flow


def _refuse_unexplained(
    names: Sequence[str], by_flow: ByFlow, recipe: Recipe, role: Role, *, strict: bool
) -> None:
    """Where the grid's two directions are not both known, any other name may be one of them."""
    added, subtracted = recipe
    is_signed = added == "net" or (added == "mains" and not says(names[by_flow[added][0]], "use"))
    # Use may be the house's own, of which the panels gave some.
    unsure = role == "grid" and (added == "use" or not (subtracted or is_signed))
    if unsure and "solar" in by_flow:
        why = "it has generation but not both import and export"
        raise _unclear(names, why, "give --role load or solar, or ")
    unexplained = [n for n in by_flow.get("plain", []) if strict or not _is_running_total(names[n])]
    if unexplained and (unsure or strict) and "plain" not in recipe:
        raise _unclear(names, f"it is not clear what {names[unexplained[0]]!r} is")


def _refuse_other_circuit(read: list[str], left: list[str], role: Role) -> None:
    """Stop where what was chosen may be the wrong one of a house's several circuits."""
    is_appliance = any(says(name, "appliance") for name in read)
    if role == "grid":
        doubted = [name for name in left if flow_of(name) == "use" and says(name, "apart")]
    elif role == "load":
        doubted = left if is_appliance and not says(read[0], "house") else []
    elif role in ("part", "exclude"):
        doubted = [name for name in left if says(name, "appliance") or not is_appliance]
    else:
        return
    if doubted:
        raise _unclear([*read, *left], f"{doubted[0]!r} may be metered apart from {read[0]!r}")


def _paths(names: Sequence[str]) -> dict[int, tuple[str, str]]:
    """Return the roles at both ends of each name such as `PV to grid`, by its position."""

    def role_at(end: str) -> str:
        return next((role for role, place in _PLACES.items() if says(end, place)), "")

    halves = (words(name).partition(" to ") for name in names)
    ends = {n: (role_at(a), role_at(b)) for n, (a, _, b) in enumerate(halves) if b}
    return {position: pair for position, pair in ends.items() if all(pair)}


def _recipe(names: Sequence[str], by_flow: ByFlow, role: Role) -> Recipe:
    flows = by_flow.keys() - {None, *NO_FLOW}
    for recipe in RECIPES[role]:
        if by_flow.keys() >= set(recipe):
            return recipe
    # A device's own meter has import and export too. Among other flows, those are the grid's.
    harmless = ("net",) if role in ("solar", "battery") else ("net", "plain")
    for recipe in _BATTERY_METER if role == "battery" else _MAINS:
        if by_flow.keys() >= set(recipe) and flows <= {*recipe, *harmless}:
            return recipe
    if by_flow.keys() == {None, "gas"}:
        raise NoReadingsError(
            f"{names[0][:80]!r} speaks of gas, water or heat. Download the file for "
            "electricity or, if this is it, name its readings with --column."
        )
    fitting = [
        other
        for other in ("grid", "solar", "battery")
        if other != role and any(by_flow.keys() >= set(one) for one in RECIPES[other])
    ]
    hint = f"give --role {' or '.join(fitting)}, or " if fitting else ""
    raise _unclear(names, f"nothing in it looks like {role} power or energy", hint)


def _is_running_total(name: str) -> bool:
    """`Meter reading` and `Total kWh` are, and `Total returned to us` may be anything."""
    rest = without(name, "total")
    bare = unit_named(without(rest, "plain") or "kWh") is not None
    return says(name, "counter") and (bare or says(rest, "counter"))


def _parts(names: Sequence[str], positions: list[int], numbered: bool) -> list[int]:
    """Return the tariffs or phases that add up to one flow, or their total if it is there."""
    if len(positions) < 2:
        return positions

    def stem(name: str) -> str:
        rest = without(without(name, "phase"), "tariff").split()
        return " ".join(word for word in rest if not (numbered and word in list("1234")))

    def is_whole(name: str) -> bool:
        named = says(name, "total") and words(name).split()[-1] not in list("1234")
        unnumbered = named or stem(name) == words(name)
        return unnumbered and not (says(name, "phase") or says(name, "tariff"))

    totals = [position for position in positions if is_whole(names[position])]
    stems = {stem(names[position]) for position in positions if position not in totals}
    distinct = len({words(names[position]) for position in positions}) == len(positions)
    if len(totals) > 1 or len(stems) > 1 or not distinct:
        raise _unclear([names[position] for position in positions], "it has several series")
    total = names[totals[0]] if totals else ""
    if total and not (says(total, "total") or says(total, "counter") or words(total) in stems):
        raise _unclear([names[position] for position in positions], "it has several series")
    return totals or positions


def _unclear(names: Sequence[str], why: str, hint: str = "") -> UserError:
    listed = ", ".join(repr(name[:80]) for name in names[:30])
    return UserError(
        f"{why}: it holds {listed}. To go on, {hint}name what to add with --column and what to "
        "subtract with --export-column (and their --unit, if the file does not state it)."
    )
