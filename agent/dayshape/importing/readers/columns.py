"""Choose what to read: the columns that hold readings, and of their flows those of the role.

Where a name that is left out could change the total, nothing is guessed: the user is asked.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from typing import Final, NamedTuple

import numpy as np

from dayshape.arrays import Floats
from dayshape.config.sources import USUAL_UNITS, Quantity, Role
from dayshape.errors import UserError
from dayshape.importing.options import ImportOptions, Stamps
from dayshape.importing.readers.cells import NumberReader, is_missing, is_number, unit_beside
from dayshape.importing.readers.layout import Header
from dayshape.importing.readers.rows import NoReadingsError
from dayshape.importing.series import RowTally, shape_misfit
from dayshape.importing.vocabulary import (
    METERED,
    WEATHER,
    flow_of,
    is_scaled_unit,
    quantity_of,
    says,
    stem,
    unit_in,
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


class Column(NamedTuple):
    """A column of readings."""

    number: int
    name: str
    quantities: tuple[Quantity, ...]  # that it may hold
    unit: str | None  # as the file states it
    sign: int = 1
    is_named: bool = False  # by the user


class Columns:
    """Judges the columns that hold no times by their names and by a sample of their cells."""

    def __init__(
        self,
        header: Header,
        times: set[int],
        wanted: list[Wanted],
        options: ImportOptions,
        account: RowTally,
    ) -> None:
        self._header, self._names = header, header.names
        self._cells = {n: list(filter(None, cells)) for n, cells in header.cells.items()}
        self._numeric = [n for n in header.names if n not in times and self._is_numeric(n)]
        # Together, a row's labels name its register.
        self.labels = [n for n in header.saying("label") if n not in times] or self._directions()
        self.unit = next(filter(self._has_units, header.saying("unit")), None)
        self.status = next(iter(header.saying("status")), None)
        self.wanted_labels = [w for w in wanted if self.labels and header.named(w.name) is None]
        self.values: list[Column] = []
        self.power: Column | None = None  # beside a single column of energy
        self.coverage: int | None = None
        for name, sign, quantities in (one for one in wanted if one not in self.wanted_labels):
            number = header.require(name, "the column")
            if any(number == value.number for value in self.values):
                raise UserError(f"the column {name!r} is named twice. Name it once.")
            self.values.append(self._column(number, quantities)._replace(sign=sign, is_named=True))
        if self.wanted_labels or not any("energy" in one.quantities for one in wanted):
            self._add_unnamed(options, account)
        if not self.values:
            raise NoReadingsError(
                f"no column of power, energy or weather was found among {header.listed()}. "
                "If one holds electricity, name it with --column, and give its --unit."
            )

    def _is_numeric(self, number: int) -> bool:
        # A column may be empty for as long as the sample lasts. Under a unit, a sentence stands
        # for no reading too. Elsewhere it is a status or a label.
        cells, has_unit = self._cells[number], unit_in(self._names[number])
        is_unfilled = all(is_missing(cell) if has_unit else says(cell, "missing") for cell in cells)
        return is_unfilled or any(map(is_number, cells))

    def _has_units(self, number: int) -> bool:
        """Under `Units` may stand readings too, but those are not all `0.1 kWh`."""
        cells = self._cells[number]
        return not any(map(is_number, cells)) or all(map(is_scaled_unit, cells))

    def _directions(self) -> list[int]:
        """Return the columns that, whatever their name, call rows export, generation or gas."""

        def directs(cell: str) -> bool:
            flow = flow_of(cell)
            stands_alone = flow in ("gas", "solar") and not without(cell, flow)
            return stands_alone or flow == "export" or says(cell, "feed_in")

        texts = {n: set(cells) for n, cells in self._cells.items() if n not in self._numeric}
        return [n for n, cells in texts.items() if len(cells) < 9 and any(map(directs, cells))]

    def _own_unit(self, number: int, quantities: tuple[Quantity, ...] = METERED) -> str | None:
        beside = filter(None, map(unit_beside, self._cells[number][:20]))
        return unit_in(self._names[number], quantities) or _first_of(beside, quantities)

    def _is_weather(self, number: int) -> bool:
        return any(says(self._names[number], kind) for kind in WEATHER)

    def _column(self, number: int, quantities: tuple[Quantity, ...]) -> Column:
        """Return a column with the unit in its name, in its cells or above the header."""
        header = self._header
        if "energy" in quantities:
            lone = [text for row in header.above if (text := "".join(row)) in row]
            above = filter(None, map(unit_named, [*header.facts("unit"), *lone]))
            unit = self._own_unit(number, quantities if self._is_weather(number) else METERED)
            unit = unit or _first_of(above, METERED) or header.format.unit
        else:
            unit = self._own_unit(number, quantities) or USUAL_UNITS.get(quantities[0])
        return Column(number, header.title(number), quantities, unit)

    def _add_unnamed(self, options: ImportOptions, account: RowTally) -> None:
        taken = {*(value.number for value in self.values), *self.labels, self.unit}
        free = [number for number in self._numeric if number not in taken]
        kinds = [kind for kind in WEATHER if all(kind not in v.quantities for v in self.values)]
        weather = [column for kind in kinds for column in self._weather(free, kind)]
        if meters := self._meters(free, may_guess=not weather and not self.values):
            self.values += self._of_role(meters, options, account)
        for column in weather:
            if column.unit or _first_of(options.unit, column.quantities) or not meters:
                self.values.append(column)
            else:
                account.note(f"{column.name!r} was left out: give its --unit.")

    def _weather(self, free: list[int], kind: Quantity) -> list[Column]:
        """Return the column of one kind of outdoor weather, if there is any."""
        names = self._names
        found = [n for n in free if says(names[n], kind) and not says(names[n], "not_weather")]
        found = [n for n in found if not self._own_unit(n)]
        found = [n for n in found if self._own_unit(n, (kind,))] or found
        # Of one quantity at several heights, the lowest comes first.
        if len({stem(names[n]) for n in found}) > 1:
            listed = " or ".join(repr(names[n]) for n in found)
            raise UserError(f"name the outdoor {kind} with --{kind}-column: {listed}.")
        return [self._column(n, (kind,)) for n in found[:1]]

    def _meters(self, free: list[int], *, may_guess: bool) -> list[Column]:
        """Return the columns in a unit of energy or power, or else those that may be."""
        names, anything = self._names, METERED + WEATHER
        filled = {words(names[n]): n for n in free if self._cells[n]}
        for best in (filled[name] for name in self._header.format.values if name in filled):
            return [Column(best, names[best], anything, None)]
        usable = [n for n in free if flow_of(names[n]) not in NO_FLOW]
        if (stated := list(filter(self._own_unit, usable))) or not may_guess:
            return [self._column(n, METERED) for n in stated]
        usable = [n for n in usable if not self._is_weather(n) and (names[n] or self._cells[n])]
        worded = [n for n in usable if flow_of(names[n]) != "plain" or says(names[n], "plain")]
        return [self._column(n, anything) for n in worded or usable]

    def _of_role(
        self, meters: list[Column], options: ImportOptions, account: RowTally
    ) -> list[Column]:
        """Choose among meter columns. Energy is exact, so power is at most its shape."""
        power = [one for one in meters if one.unit and quantity_of(one.unit) == "power"]
        energy = [one for one in meters if one not in power]
        power_is_own, energy_is_own = (
            _names_role([one.name for one in columns], options.role) for columns in (power, energy)
        )
        # An inverter's file has a counter of its yield beside the power of every other flow.
        is_other = len(power) > 1 and power_is_own and not energy_is_own
        if is_other or (power and not any(self._cells[one.number] for one in energy)):
            energy = []
        if len(energy) == len(power) == 1 and not _differ(energy[0].name, power[0].name):
            self.power, self.coverage = power[0], next(iter(self._header.saying("coverage")), None)
        offered = self._without_counters(energy) or power
        signs = choose_flows([one.name for one in offered], options.role, account)
        return [offered[position]._replace(sign=sign) for position, sign in signs.items()]

    def _without_counters(self, meters: list[Column]) -> list[Column]:
        """Leave out each counter whose flow another column gives row by row."""
        if not 1 < len(meters) < 30:
            return meters
        counters = [one for one in meters if self._is_counter(one.number)]
        amounts = [one for one in meters if counters and _swings(self._sample(one.number))]
        repeated = {
            counter
            for counter, amount in product(counters, amounts)
            if flow_of(counter.name) == flow_of(amount.name) != "plain"
            or self._counted_stamps(counter.number, amount.number)
        }
        return [one for one in meters if one not in repeated]

    def likely_stamps(self) -> Stamps | None:
        """Return the end of its interval that a time marks, if a counter or the format shows it."""
        first = self.values[0].number
        counters = (n for n in self._numeric if n != first and self._is_counter(n))
        shown = filter(None, (self._counted_stamps(counter, first) for counter in counters))
        return next(shown, self._header.format.likely_stamps)

    def _sample(self, number: int) -> Floats:
        values = NumberReader().add(number, self._header.cells[number])
        return np.where(np.isinf(values), np.nan, values)

    def _is_counter(self, number: int) -> bool:
        if not says(self._names[number], "counter"):
            return False
        values = self._sample(number)
        changes = np.diff(values[~np.isnan(values)])
        return bool((changes >= 0).all() or (changes <= 0).all())

    def _counted_stamps(self, counter: int, number: int) -> Stamps | None:
        """Say whether a counter rises by each of a column's amounts after its time, or before."""
        rises, amounts = np.diff(self._sample(counter)), self._sample(number)
        if np.nansum(rises) < 0:  # newest first
            rises, amounts = -rises[::-1], amounts[::-1]
        start, end = (shape_misfit(rises, rows, 8) for rows in (amounts[:-1], amounts[1:]))
        if min(start, end) < 0.1 and max(start, end) > 3 * min(start, end) + 0.02:
            return "start" if start < end else "end"
        return None


def _first_of(units: Iterable[str], quantities: tuple[Quantity, ...]) -> str | None:
    return next((unit for unit in units if quantity_of(unit) in quantities), None)


def _differ(one: str, other: str) -> bool:
    """Say whether one name speaks of the sun or a battery, and the other of something else."""
    flows = {flow_of(one), flow_of(other)} - {"plain"}
    return len(flows) > 1 and not flows.isdisjoint({"solar", "battery", "charge", "discharge"})


def _swings(values: Floats) -> bool:
    changes = np.diff(values)
    return bool(min((changes > 0).sum(), (changes < 0).sum()) > len(changes) / 10)


def _names_role(names: Iterable[str], role: Role) -> bool:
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
    if _names_role(totals := [name for name in names if name not in routes], role):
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
