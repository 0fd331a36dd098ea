"""Of the names of a file's columns or registers, choose what to add and subtract for a role.

Where a name that is left out could change the total, nothing is guessed: the user is asked.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Final, NamedTuple

from dayshape.config.sources import Quantity, Role
from dayshape.errors import UserError
from dayshape.importing.options import ImportOptions
from dayshape.importing.readers.rows import NoReadingsError
from dayshape.importing.series import RowTally
from dayshape.importing.vocabulary import (
    METERED,
    WEATHER,
    flow_of,
    says,
    unit_named,
    without,
    words,
)

NO_FLOW: Final = {"gas", "ignored"}
# The flow that is added and the one that is subtracted, if any. Each must be in the file.
Recipe = tuple[str, str]
# The flows that are a role's by name, best first.
RECIPES: Final[dict[Role, tuple[Recipe, ...]]] = {
    "grid": (
        ("import", "export"), ("net", ""), ("mains", "export"), ("mains", ""), ("use", "export"),
        ("import", ""), ("use", ""), ("plain", "export"), ("plain", ""), ("", "export"),
    ),
    "load": (("use", ""),),
    "solar": (("solar", ""),),
    "battery": (("discharge", "charge"), ("battery", "")),
    "exclude": (("charge", ""),),
    "part": (("charge", ""), ("use", "")),
}  # fmt: skip
# A battery's own meter imports while it charges.
_BATTERY_METER: Final = (("export", "import"), ("plain", ""))
# What a name such as `PV to grid` calls each role.
_PLACES: Final = {"grid": "mains", "solar": "solar", "battery": "battery", "load": "use"}


class Wanted(NamedTuple):
    """A column or register that the user named."""

    name: str
    sign: int
    quantities: tuple[Quantity, ...]


def wanted_by(options: ImportOptions) -> list[Wanted]:
    weather = {kind: getattr(options, f"{kind}_column") for kind in WEATHER}
    return [
        *(Wanted(name, 1, METERED + WEATHER) for name in options.column),
        *(Wanted(name, -1, METERED) for name in options.export_column),
        *(Wanted(name, 1, (kind,)) for kind, name in weather.items() if name),
    ]


def find_wanted(wanted: list[Wanted], names: Iterable[str]) -> dict[str, Wanted]:
    """Return the registers that the user named, by the file's own spelling."""
    by_words = {words(name): name for name in names}
    for one in wanted:
        if words(one.name) not in by_words:
            listed = ", ".join(repr(name[:80]) for name in list(by_words.values())[:50])
            raise UserError(f"it has no column or series {one.name!r}. Its series are {listed}.")
    return {by_words[words(one.name)]: one for one in wanted}


def names_role(names: Iterable[str], role: Role) -> bool:
    """Say whether any name speaks of the role's own flow."""
    vague = {"plain", "use"} if role == "grid" else set()
    own = {flow for recipe in RECIPES[role] for flow in recipe} - vague
    return not own.isdisjoint(map(flow_of, names))


def choose_flows(
    names: list[str], role: Role, account: RowTally | None = None, *, strict: bool = False
) -> dict[int, int]:
    """Return the sign of each name that belongs to the role, by its position.

    A name that says nothing may be left out beside an import and export pair, unless `strict`.
    """
    signs = _by_routes(names, role, strict=strict) or _by_recipe(names, role, strict=strict)
    if account and (unread := [name for name in names if name not in signs]):
        account.note(f"Not read: {', '.join(map(repr, unread))}. See --role and --column.")
    return {n: sign for own, sign in signs.items() for n, name in enumerate(names) if name == own}


def _by_routes(names: list[str], role: Role, *, strict: bool) -> dict[str, int]:
    """Add up names such as `PV to grid`, where a file has several and no total for the role."""

    def role_at(end: str) -> str:
        return next((role for role, place in _PLACES.items() if says(end, place)), "")

    ends = {name: list(map(role_at, words(name).split(" to ", 1))) for name in names}
    routes = {name: pair for name, pair in ends.items() if len(pair) == 2 and all(pair)}
    if len(routes) < 3 or role not in _PLACES:
        return {}
    if names_role(totals := [name for name in names if name not in routes], role):
        return _by_recipe(totals, role, strict=strict)
    way = -1 if role == "load" else 1
    return {name: way if pair[0] == role else -way for name, pair in routes.items() if role in pair}


def _by_recipe(names: list[str], role: Role, *, strict: bool) -> dict[str, int]:
    flows = list(map(flow_of, names))
    feeds_out = "export" not in flows and ("import" in flows or "use" in flows)
    by_flow: defaultdict[str, list[str]] = defaultdict(list)
    for name, flow in zip(names, flows, strict=True):
        is_export = feeds_out and flow == "plain" and says(name, "feed_in")
        by_flow["export" if is_export else flow].append(name)
    added, subtracted = recipe = _recipe(names, set(by_flow), role)
    # Unless both of the grid's directions are known, any other name may be one of them. And use
    # may be the house's own, of which the panels gave some.
    is_signed = added == "net" or (added == "mains" and not says(by_flow[added][0], "use"))
    unsure = role == "grid" and (added == "use" or not (subtracted or is_signed))
    if unsure and "solar" in by_flow:
        why = "it has generation but not both import and export"
        raise _unclear(names, why, "give --role load or solar, or ")
    for name in by_flow["plain"] if added != "plain" else ():
        if strict or (unsure and not _is_running_total(name)):
            raise _unclear(names, f"it is not clear what {name!r} is")
    signs = dict.fromkeys(_parts(by_flow[added], added), 1)
    signs |= dict.fromkeys(_parts(by_flow[subtracted], subtracted), -1)
    left = [name for flow in by_flow if flow not in {*recipe, *NO_FLOW} for name in by_flow[flow]]
    _refuse_other_circuit(list(signs), [name for name in left if not _is_running_total(name)], role)
    return signs


def _recipe(names: list[str], flows: set[str], role: Role) -> Recipe:
    def fitting(recipes: Iterable[Recipe]) -> list[Recipe]:
        return [recipe for recipe in recipes if set(recipe) <= {*flows, ""}]

    if own := fitting(RECIPES[role]):
        return own[0]
    # A device's own meter has import and export too. Among other flows, those are the grid's.
    harmless = {"net", *NO_FLOW} if role in ("solar", "battery") else {"net", "plain", *NO_FLOW}
    for recipe in fitting(_BATTERY_METER if role == "battery" else RECIPES["grid"]):
        if flows <= {*recipe, *harmless}:
            return recipe
    if flows == {"gas"}:
        raise NoReadingsError(
            f"{names[0][:80]!r} speaks of gas, water or heat. Download the file for "
            "electricity or, if this is it, name its readings with --column."
        )
    others = [other for other in ("grid", "solar", "battery") if fitting(RECIPES[other])]
    hint = f"give --role {' or '.join(others)}, or " if others else ""
    raise _unclear(names, f"nothing in it looks like {role} power or energy", hint)


def _parts(names: list[str], flow: str) -> list[str]:
    """Return the tariffs or phases that add up to one flow, or their total if it is there."""
    if len(names) < 2:
        return names
    numbers = list("1234")
    part_numbers = numbers if flow in ("import", "export") else []

    def shared_words(name: str) -> str:
        rest = without(without(name, "phase"), "tariff").split()
        return " ".join(word for word in rest if word not in part_numbers)

    def is_whole(name: str) -> bool:
        is_called_total = says(name, "total") and words(name).split()[-1] not in numbers
        is_unnumbered = is_called_total or shared_words(name) == words(name)
        return is_unnumbered and not (says(name, "phase") or says(name, "tariff"))

    totals = list(filter(is_whole, names))
    kinds = {shared_words(name) for name in names if name not in totals}
    add_up = all(says(t, "total") or says(t, "counter") or words(t) in kinds for t in totals)
    if len(totals) > 1 or len(kinds) > 1 or not add_up or len(set(map(words, names))) < len(names):
        raise _unclear(names, "it has several series")
    return totals or names


def _is_running_total(name: str) -> bool:
    """`Meter reading` and `Total kWh` are, and `Total returned to us` may be anything."""
    rest = without(name, "total")
    is_bare = unit_named(without(rest, "plain") or "kWh") is not None
    return says(name, "counter") and (is_bare or says(rest, "counter"))


def _refuse_other_circuit(read: list[str], left: list[str], role: Role) -> None:
    """Stop where what was chosen may be the wrong one of a house's several circuits."""
    is_appliance = any(says(name, "appliance") for name in read)
    for name in left:
        if (
            (role == "grid" and flow_of(name) == "use" and says(name, "apart"))
            or (role == "load" and is_appliance and not says(read[0], "house"))
            or (role in ("part", "exclude") and (says(name, "appliance") or not is_appliance))
        ):
            raise _unclear([*read, *left], f"{name!r} may be metered apart from {read[0]!r}")


def _unclear(names: list[str], why: str, hint: str = "") -> UserError:
    listed = ", ".join(repr(name[:80]) for name in names[:30])
    return UserError(
        f"{why}: it holds {listed}. To go on, {hint}name what to add with --column and what to "
        "subtract with --export-column (and their --unit, if the file does not state it)."
    )
