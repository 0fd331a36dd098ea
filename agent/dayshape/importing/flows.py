"""Choose, by their names, the columns or registers that make up a role's flow of energy."""

from collections.abc import Sequence
from typing import Final

from dayshape.config.sources import Role
from dayshape.errors import UserError
from dayshape.importing.vocabulary import says, without, words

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
