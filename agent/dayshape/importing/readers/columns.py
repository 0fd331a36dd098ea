"""Which columns hold readings and, in a file with a row a register, which registers count."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, product
from typing import Final, NamedTuple

import numpy as np

from dayshape.arrays import Flags, Floats
from dayshape.config.sources import USUAL_UNITS, Quantity
from dayshape.errors import UserError
from dayshape.importing.options import ImportOptions, Stamps
from dayshape.importing.readers.layout import Header, cell_at
from dayshape.importing.readers.numbers import NumberReader, is_missing, is_number, unit_beside
from dayshape.importing.readers.rows import MAX_ROWS, MAX_SERIES, Row, too_large
from dayshape.importing.series import RowTally, shape_misfit
from dayshape.importing.vocabulary import (
    METERED,
    NO_FLOW,
    WEATHER,
    NoReadingsError,
    choose_flows,
    flow_of,
    format_of,
    is_scaled_unit,
    known_unit,
    names_role,
    quantity_of,
    says,
    settle_factor,
    settle_unit,
    to_base,
    unit_in,
    unit_named,
    units_of,
    without,
    words,
)

MAX_BLOCK_KINDS: Final = 20


class Wanted(NamedTuple):
    """A column or register that the user named."""

    name: str
    sign: int
    quantities: tuple[Quantity, ...]


def wanted_by(options: ImportOptions) -> list[Wanted]:
    weather = (getattr(options, f"{kind}_column") for kind in WEATHER)
    return [
        *(Wanted(name, 1, METERED + WEATHER) for name in options.column),
        *(Wanted(name, -1, METERED) for name in options.export_column),
        *(Wanted(name, 1, (kind,)) for name, kind in zip(weather, WEATHER, strict=True) if name),
    ]


class ValueColumn(NamedTuple):
    column: int
    sign: int
    quantities: tuple[Quantity, ...]
    unit: str | None  # as the file states it
    named: bool = False  # by the user


@dataclass
class ValueColumns:
    values: list[ValueColumn]
    labels: list[int]  # together they name a row's register
    unit: int | None
    status: int | None
    wanted_labels: list[Wanted] = field(default_factory=list)
    power: ValueColumn | None = None  # beside a single column of energy
    coverage: int | None = None
    stamps: Stamps | None = None  # as a counter beside the readings shows


def find_value_columns(
    header: Header, sample: list[Row], times: set[int], options: ImportOptions, account: RowTally
) -> ValueColumns:
    finder = _Finder(header, sample, times)
    found = ValueColumns(
        values=[],
        labels=[column for column in header.saying("label") if column not in times]
        or finder.directions(),
        unit=next((c for c in header.saying("unit") if finder.has_units(c)), None),
        status=next(iter(header.saying("status")), None),
    )
    for name, sign, quantities in wanted_by(options):
        if header.named(name) is None and found.labels:
            found.wanted_labels.append(Wanted(name, sign, quantities))
            continue
        column = header.require(name, "the column")
        if any(column == value.column for value in found.values):
            raise UserError(f"the column {name!r} is named twice. Name it once.")
        found.values.append(
            ValueColumn(column, sign, quantities, finder.unit(column, quantities), True)
        )
    taken = {value.column for value in found.values}
    free = [c for c in finder.numeric if c not in {*taken, *found.labels, found.unit}]
    if not (options.column or options.export_column) or found.wanted_labels:
        weather = finder.weather(free, {kind for v in found.values for kind in v.quantities})
        meters = finder.meters(free, guess=not weather and not found.values)
        found.values += finder.flows(meters, options, found, account) if meters else []
        for value in weather:
            given = any(quantity_of(unit) in value.quantities for unit in options.unit)
            if value.unit or given or not meters:
                found.values.append(value)
            else:
                account.note(f"{header.title(value.column)!r} was left out: give its --unit.")
    if not found.values:
        raise NoReadingsError(
            f"no column of power, energy or weather was found among {header.listed()}. "
            "If one holds electricity, name it with --column, and give its --unit."
        )
    found.stamps = finder.counted_stamps(found.values[0].column)
    return found


class _Finder:
    def __init__(self, header: Header, sample: list[Row], times: set[int]) -> None:
        self._header, self._sample, self._format = header, sample, format_of(header.names)
        self._cells = {
            column: [cell for row in sample if (cell := cell_at(row, column))]
            for column in range(len(header.names))
        }
        # A column may be empty for as long as the sample lasts.
        self.numeric = [
            column
            for column in self._cells
            if column not in times and (self.has_numbers(column) or self._is_unfilled(column))
        ]

    def _is_unfilled(self, column: int) -> bool:
        # Under a unit, a sentence stands for no reading. Elsewhere it is a status or a label.
        cells, has_unit = self._cells[column], unit_in(self._header.names[column])
        return all(is_missing(cell) if has_unit else says(cell, "missing") for cell in cells)

    def has_numbers(self, column: int) -> bool:
        return any(map(is_number, self._cells[column]))

    def has_units(self, column: int) -> bool:
        """Under `Units` may stand readings too, but those are not all `0.1 kWh`."""
        return not self.has_numbers(column) or all(map(is_scaled_unit, self._cells[column]))

    def directions(self) -> list[int]:
        """Return the columns that, whatever their name, call rows export, generation or gas."""

        def directs(cell: str) -> bool:
            flow = flow_of(cell)
            alone = flow in ("gas", "solar") and not without(cell, flow)
            return alone or flow == "export" or says(cell, "feed_in")

        texts = {c: set(cells) for c, cells in self._cells.items() if c not in self.numeric}
        return [c for c, cells in texts.items() if len(cells) < 9 and any(map(directs, cells))]

    def _numbers(self, column: int) -> Floats:
        values = NumberReader(None).add(0, [cell_at(row, column) for row in self._sample], None)
        return np.where(np.isinf(values), np.nan, values)

    def _is_counter(self, column: int) -> bool:
        if not says(self._header.names[column], "counter"):
            return False
        values = self._numbers(column)
        changes = np.diff(values[~np.isnan(values)])
        return bool((changes >= 0).all() or (changes <= 0).all())

    def counted_stamps(self, column: int) -> Stamps | None:
        """Say whether a counter beside a column rises by each amount before or after its time."""
        counters = (other for other in self.numeric if other != column and self._is_counter(other))
        return next(filter(None, (self._counts(counter, column) for counter in counters)), None)

    def _counts(self, counter: int, column: int) -> Stamps | None:
        rises, amounts = np.diff(self._numbers(counter)), self._numbers(column)
        if np.nansum(rises) < 0:  # newest first
            rises, amounts = -rises[::-1], amounts[::-1]
        start, end = (shape_misfit(rises, rows, 8) for rows in (amounts[:-1], amounts[1:]))
        if min(start, end) < 0.1 and max(start, end) > 3 * min(start, end) + 0.02:
            return "start" if start < end else "end"
        return None

    def _without_counters(self, meters: list[ValueColumn]) -> list[ValueColumn]:
        """Leave out each counter whose flow another column gives row by row."""
        if not 1 < len(meters) < 30:
            return meters
        flows = {value.column: flow_of(self._header.names[value.column]) for value in meters}
        counters = [column for column in flows if self._is_counter(column)]
        amounts = [c for c in flows if counters and _rises_and_falls(self._numbers(c))]
        repeated = {
            counter
            for counter, column in product(counters, amounts)
            if flows[counter] == flows[column] != "plain" or self._counts(counter, column)
        }
        return [value for value in meters if value.column not in repeated]

    def _own_unit(self, column: int, quantities: tuple[Quantity, ...]) -> str | None:
        among = units_of(quantities)
        beside = (unit_beside(cell) for cell in self._cells[column][:20])
        in_name = unit_in(self._header.names[column], among)
        return in_name or next((unit for unit in beside if unit in among), None)

    def unit(self, column: int, quantities: tuple[Quantity, ...]) -> str | None:
        """Return the unit in a column's name, in its cells or in the lines above the header."""
        if "energy" not in quantities:
            return self._own_unit(column, quantities) or USUAL_UNITS.get(quantities[0])
        is_weather = any(says(self._header.names[column], kind) for kind in WEATHER)
        lone = [text for row in self._header.above if (text := "".join(row)) in row]
        stated = [*self._header.facts("unit"), *lone, self._format.unit or ""]
        above = filter(None, map(unit_named, stated))
        own = self._own_unit(column, quantities if is_weather else METERED)
        return own or next((unit for unit in above if quantity_of(unit) in METERED), None)

    def weather(self, free: list[int], named: set[Quantity]) -> list[ValueColumn]:
        found = []
        for kind in WEATHER:
            names = {column: self._header.names[column] for column in free if kind not in named}
            columns = [
                column
                for column, name in names.items()
                if says(name, kind)
                and not says(name, "not_weather")
                and not self._own_unit(column, METERED)
            ]
            columns = [column for column in columns if self._own_unit(column, (kind,))] or columns
            # Of one quantity at several heights, the lowest comes first.
            if len({tuple(filter(str.isalpha, words(names[c]))) for c in columns}) > 1:
                listed = " or ".join(repr(names[column]) for column in columns)
                raise UserError(f"name the outdoor {kind} with --{kind}-column: {listed}.")
            found += [ValueColumn(c, 1, (kind,), self.unit(c, (kind,))) for c in columns[:1]]
        return found

    def meters(self, free: list[int], *, guess: bool) -> list[ValueColumn]:
        """Return the columns in a unit of energy or power, or else those that may be."""
        names = {column: self._header.names[column] for column in free}
        by_name = {words(name): column for column, name in names.items() if self._cells[column]}
        if best := [by_name[name] for name in self._format.values if name in by_name]:
            return [ValueColumn(best[0], 1, METERED + WEATHER, None)]
        usable = [column for column in free if flow_of(names[column]) not in NO_FLOW]
        stated = [column for column in usable if self._own_unit(column, METERED)]
        usable = [
            column
            for column in usable
            if not any(says(names[column], kind) for kind in WEATHER)
            and (names[column] or self._cells[column])
        ]
        worded = [c for c in usable if flow_of(names[c]) != "plain" or says(names[c], "plain")]
        columns = stated or ((worded or usable) if guess else [])
        kinds = METERED if stated else METERED + WEATHER
        return [ValueColumn(column, 1, kinds, self.unit(column, METERED)) for column in columns]

    def flows(
        self,
        meters: list[ValueColumn],
        options: ImportOptions,
        found: ValueColumns,
        account: RowTally,
    ) -> list[ValueColumn]:
        """Choose among meter columns. Energy is exact, so power is at most its shape."""
        power = [value for value in meters if value.unit and quantity_of(value.unit) == "power"]
        energy = [value for value in meters if value not in power]

        def titles(columns: list[ValueColumn]) -> list[str]:
            return [self._header.title(value.column) for value in columns]

        is_empty = not any(self._cells[value.column] for value in energy)
        # An inverter's file has a counter of its yield beside the power of every other flow.
        is_other = len(power) > 1 and names_role(titles(power), options.role)
        if power and (is_empty or (is_other and not names_role(titles(energy), options.role))):
            energy = []
        candidates = self._without_counters(energy) or power
        names = titles(candidates)
        signs = choose_flows(names, options.role)
        _note_unread(names, signs, account)
        if len(energy) == len(power) == 1 and not _differ(*titles([*energy, *power])):
            found.power = power[0]
            found.coverage = next(iter(self._header.saying("coverage")), None)
        return [candidates[position]._replace(sign=sign) for position, sign in signs.items()]


def _note_unread(names: list[str], signs: dict[int, int], account: RowTally) -> None:
    if unread := [name for position, name in enumerate(names) if position not in signs]:
        account.note(f"Not read: {', '.join(map(repr, unread))}. See --role and --column.")


def _differ(one: str, other: str) -> bool:
    """Say whether one name speaks of the sun or a battery, and the other of something else."""
    flows = {flow_of(one), flow_of(other)} - {"plain"}
    return len(flows) > 1 and not flows.isdisjoint({"solar", "battery", "charge", "discharge"})


def _rises_and_falls(values: Floats) -> bool:
    changes = np.diff(values)
    return bool(min((changes > 0).sum(), (changes < 0).sum()) > len(changes) / 10)


class Register(NamedTuple):
    label: str
    quantity: Quantity
    sign: int
    rows: Flags | slice


class _Key(NamedTuple):
    label: str
    unit: str


def find_wanted(wanted: Sequence[Wanted], labels: Iterable[str]) -> dict[str, Wanted]:
    """Return the labels that the user named."""
    by_words = {words(label): label for label in labels}
    for name, _, _ in wanted:
        if words(name) not in by_words:
            listed = ", ".join(repr(label[:80]) for label in list(by_words.values())[:50])
            raise UserError(f"it has no column or series {name!r}. Its series are {listed}.")
    return {by_words[words(one.name)]: one for one in wanted}


class RegisterReader:
    """Numbers each row by the cells that describe it."""

    def __init__(self, columns: ValueColumns, header: Header) -> None:
        self._columns, self._header = columns, header
        self._described = [*columns.labels, *([] if columns.unit is None else [columns.unit])]
        self._blocks: list[tuple[int, str]] = []  # the first row of each, and its flow's name
        self._keys: dict[tuple[str, ...], int] = {}
        self._numbers = array("H")

    def add(self, column: Callable[[int], Sequence[str]], timed: Flags) -> None:
        if not self._described:
            return
        # Most of these columns never change, and a row's key is quicker without them.
        columns = list(map(column, self._described))
        varying = [n for n, cells in enumerate(columns) if cells.count(cells[0]) < len(cells)]
        keys: Sequence[object] = (
            columns[varying[0] if varying else 0]
            if len(varying) < 2
            else list(zip(*columns, strict=True))
        )
        numbers = dict.fromkeys(keys, 0)
        for key in list(numbers) if timed.all() else dict.fromkeys(compress(keys, timed.tolist())):
            row = keys.index(key)
            described = tuple(cells[row] for cells in columns)
            numbers[key] = self._keys.setdefault(described, len(self._keys) + 1)
            if len(self._keys) > MAX_SERIES:
                raise too_large(f"{MAX_SERIES} series")
        self._numbers.extend(map(numbers.__getitem__, keys))

    def start_block(self, row: int, name: str) -> None:
        """Give the rows from this one on to another register."""
        first = self._header.names[self._columns.values[0].column]
        self._blocks = self._blocks or [(0, self._header.subject(first) or first)]
        self._blocks.append((row, name))

    def split(
        self,
        value: ValueColumn,
        name: str,
        values: Floats,
        options: ImportOptions,
        account: RowTally,
    ) -> list[Register]:
        """Return the registers of a column that count, and turn their values into base units."""
        groups = self._groups(
            values, self._header.subject(name) if "energy" in value.quantities else ""
        )
        wanted = find_wanted(self._columns.wanted_labels, (key.label for key in groups))
        gas = {key.label for key in groups if says(key.unit, "gas_unit")}
        if gas and all(key.label in gas for key in groups):
            raise NoReadingsError("its units are those of gas. Download the file for electricity.")
        registers: dict[tuple[str, Quantity], Register] = {}
        for (label, unit_cell), rows in groups.items():
            unwanted = label in gas or (len(groups) > 1 and says(unit_cell, "ignored"))
            if unwanted or (wanted and label not in wanted):
                continue
            _, sign, quantities = wanted.get(label, Wanted(label, 1, value.quantities))
            among = units_of(METERED if "energy" in quantities else quantities)
            stated = value.unit or unit_in(label, among)
            if unit_cell and "energy" in quantities:
                stated = known_unit(unit_cell) or unit_in(unit_cell, among)
                if not stated and not options.unit:
                    raise UserError(
                        f"the unit {unit_cell[:40]!r} is not one of electric energy or power. "
                        "If it is misspelt, give --unit."
                    )
            override = value.named or label in wanted
            unit = settle_unit(label or name, stated, options.unit, quantities, override=override)
            texts = dict.fromkeys([name, label, unit_cell, *self._header.facts("unit")])
            factor = settle_factor(" ".join(filter(None, texts)), unit, options.scale)
            values[rows] = to_base(values[rows], unit, factor)
            key = (words(label), quantity_of(unit))
            if (earlier := registers.get(key)) and not isinstance(rows, slice):
                rows = rows | np.asarray(earlier.rows)
            registers[key] = Register(label, key[1], sign, rows)
        found = list(registers.values())
        found = found if wanted else self._choose(found, value, options, account)
        if self._blocks:
            return found
        labelled = self._columns.labels and len(self._columns.values) == 1
        return [
            one._replace(label=one.label if labelled else name, sign=min(one.sign, value.sign))
            for one in found
        ]

    def _groups(self, values: Floats, title: str) -> dict[_Key, Flags | slice]:
        """Return the rows of each register that has any value."""
        described = self._described_groups(values, title)
        if not self._blocks:
            return described
        firsts, names = zip(*self._blocks, strict=True)
        if len(set(names)) * len(described) > MAX_BLOCK_KINDS:
            raise too_large(f"{MAX_BLOCK_KINDS} kinds of block")
        lengths = np.diff(firsts, append=len(values))
        groups: dict[_Key, Flags | slice] = {}
        for name, (key, rows) in product(dict.fromkeys(names), described.items()):
            own = np.repeat([each == name for each in names], lengths)
            own &= True if isinstance(rows, slice) else rows
            if np.isfinite(values[own]).any():
                groups[_Key(f"{name} {key.label}" if self._columns.labels else name, key.unit)] = (
                    own
                )
        return groups

    def _described_groups(self, values: Floats, title: str) -> dict[_Key, Flags | slice]:
        if not self._described:
            return {_Key(title, ""): slice(None)}
        numbers = np.frombuffer(self._numbers, np.uint16)
        filled = np.bincount(numbers[np.isfinite(values)], minlength=len(self._keys) + 1)
        if len(self._keys) * len(numbers) > 10 * MAX_ROWS:
            raise UserError("it has too many series for its length. Keep one with --where.")
        count = len(self._columns.labels)
        groups: dict[_Key, Flags | slice] = {}
        for cells, number in self._keys.items():
            label = " ".join(" ".join(cells[:count]).split())
            label = f"{label} {title}".strip() if flow_of(label) == "plain" else label
            key = _Key(label, "".join(cells[count:]).strip())
            if filled[number]:
                groups[key] = (numbers == number) | np.asarray(groups.get(key, False))
        return groups

    def _choose(
        self, found: list[Register], value: ValueColumn, options: ImportOptions, account: RowTally
    ) -> list[Register]:
        if any(register.quantity == "energy" for register in found):
            found = [register for register in found if register.quantity != "power"]
        labels = [register.label for register in found]
        if len(found) < 2 and (value.named or not any(r.quantity in METERED for r in found)):
            return found
        signs = choose_flows(labels, options.role, strict=True) if any(labels) else {0: 1}
        _note_unread(labels, signs, account)
        return [found[position]._replace(sign=sign) for position, sign in signs.items()]
