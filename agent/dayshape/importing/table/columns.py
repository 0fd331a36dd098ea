"""Which columns hold readings and, in a file with a row a register, which registers count."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dayshape.config.units import Quantity
from dayshape.errors import UserError
from dayshape.importing.filetypes.rows import MAX_ROWS, MAX_SERIES, Row, too_large
from dayshape.importing.options import ImportOptions
from dayshape.importing.series import Account, Floats, Mask
from dayshape.importing.table.layout import Header, cell_at
from dayshape.importing.table.numbers import is_number, unit_beside
from dayshape.importing.vocabulary import (
    METERED,
    WEATHER,
    choose_flows,
    flow_of,
    known_unit,
    quantity_of,
    says,
    settle_unit,
    to_base,
    unit_in,
    unit_named,
    units_of,
    words,
)


class Wanted(NamedTuple):
    """A column or register that the user named."""

    name: str
    sign: int
    quantities: tuple[Quantity, ...]


def wanted_by(options: ImportOptions) -> list[Wanted]:
    weather = (options.temperature_column, options.humidity_column, options.wind_column)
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


def find_value_columns(
    header: Header, sample: list[Row], times: set[int], options: ImportOptions, account: Account
) -> ValueColumns:
    finder = _Finder(header, sample, times)
    found = ValueColumns(
        values=[],
        labels=[column for column in header.saying("label") if column not in times]
        or finder.directions(),
        unit=next((c for c in header.saying("unit") if not finder.has_numbers(c)), None),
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
        raise UserError(
            f"no column of power, energy or weather was found among {header.listed()}. "
            "Name one with --column, and give its --unit."
        )
    return found


class _Finder:
    def __init__(self, header: Header, sample: list[Row], times: set[int]) -> None:
        self._header = header
        self._cells = {
            column: [cell for row in sample if (cell := cell_at(row, column))]
            for column in range(len(header.names))
        }
        # A column may be empty for as long as the sample lasts.
        self.numeric = [
            column
            for column, cells in self._cells.items()
            if column not in times
            and (self.has_numbers(column) or all(says(cell, "missing") for cell in cells))
        ]

    def has_numbers(self, column: int) -> bool:
        return any(map(is_number, self._cells[column]))

    def directions(self) -> list[int]:
        """Return the columns that, whatever their name, call some of their rows export."""
        texts = {c: set(cells) for c, cells in self._cells.items() if c not in self.numeric}
        return [
            c for c, cells in texts.items() if len(cells) < 9 and "export" in map(flow_of, cells)
        ]

    def _own_unit(self, column: int, quantities: tuple[Quantity, ...]) -> str | None:
        among = units_of(quantities)
        beside = (unit_beside(cell) for cell in self._cells[column][:20])
        in_name = unit_in(self._header.names[column], among)
        return in_name or next((unit for unit in beside if unit in among), None)

    def unit(self, column: int, quantities: tuple[Quantity, ...]) -> str | None:
        """Return the unit in a column's name, in its cells or in the lines above the header."""
        if "energy" not in quantities:
            return self._own_unit(column, quantities) or ("%" if "humidity" in quantities else None)
        is_weather = any(says(self._header.names[column], kind) for kind in WEATHER)
        above = filter(None, map(unit_named, self._header.facts("unit")))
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
        usable = [column for column in free if flow_of(names[column]) != "ignored"]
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
        account: Account,
    ) -> list[ValueColumn]:
        """Choose among meter columns. Energy is exact, so power is at most its shape."""
        power = [value for value in meters if value.unit and quantity_of(value.unit) == "power"]
        energy = [value for value in meters if value not in power]
        if energy and power and not any(self._cells[value.column] for value in energy):
            energy = []
        candidates = energy or power
        names = [self._header.title(value.column) for value in candidates]
        signs = choose_flows(names, options.role)
        if unused := [name for position, name in enumerate(names) if position not in signs]:
            account.note(f"Not read: {', '.join(map(repr, unused))}. See --role and --column.")
        if len(energy) == len(power) == 1:
            found.power = power[0]
            found.coverage = next(iter(self._header.saying("coverage")), None)
        return [candidates[position]._replace(sign=sign) for position, sign in signs.items()]


class Register(NamedTuple):
    label: str
    quantity: Quantity
    sign: int
    rows: Mask | slice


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

    def __init__(self, columns: ValueColumns, title: str) -> None:
        self._columns = columns
        self._described = [*columns.labels, *([] if columns.unit is None else [columns.unit])]
        self._title = title
        self._keys: dict[tuple[str, ...], int] = {}
        self._numbers = array("H")

    def add(self, column: Callable[[int], Sequence[str]], timed: Mask) -> None:
        if not self._described:
            return
        keys = list(zip(*map(column, self._described), strict=True))
        for key in dict.fromkeys(keys if timed.all() else (keys[n] for n in np.flatnonzero(timed))):
            self._keys.setdefault(key, len(self._keys) + 1)
        if len(self._keys) > MAX_SERIES:
            raise too_large(f"{MAX_SERIES} series")
        self._numbers.extend([self._keys.get(key, 0) for key in keys])

    def split(
        self,
        value: ValueColumn,
        name: str,
        values: Floats,
        options: ImportOptions,
        account: Account,
    ) -> list[Register]:
        """Return the registers of a column that count, and turn their values into base units."""
        groups = self._groups(values)
        wanted = find_wanted(self._columns.wanted_labels, (key.label for key in groups))
        gas = {key.label for key in groups if says(key.unit, "gas")}
        if gas and all(key.label in gas for key in groups):
            raise UserError("its units are those of gas. Download the file for electricity.")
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
            values[rows] = to_base(values[rows], unit)
            key = (words(label), quantity_of(unit))
            if (earlier := registers.get(key)) and not isinstance(rows, slice):
                rows = rows | np.asarray(earlier.rows)
            registers[key] = Register(label, key[1], sign, rows)
        found = list(registers.values())
        return found if wanted else self._choose(found, value, options, account)

    def _groups(self, values: Floats) -> dict[_Key, Mask | slice]:
        """Return the rows of each register that has any value."""
        if not self._described:
            return {_Key(self._title, ""): slice(None)}
        numbers = np.frombuffer(self._numbers, np.uint16)
        filled = np.bincount(numbers[np.isfinite(values)], minlength=len(self._keys) + 1)
        if len(self._keys) * len(numbers) > 10 * MAX_ROWS:
            raise UserError("it has too many series for its length. Keep one with --where.")
        count = len(self._columns.labels)
        groups: dict[_Key, Mask | slice] = {}
        for cells, number in self._keys.items():
            key = _Key(" ".join(" ".join(cells[:count]).split()), "".join(cells[count:]).strip())
            if filled[number]:
                groups[key] = (numbers == number) | np.asarray(groups.get(key, False))
        return groups

    def _choose(
        self, found: list[Register], value: ValueColumn, options: ImportOptions, account: Account
    ) -> list[Register]:
        if any(register.quantity == "energy" for register in found):
            found = [register for register in found if register.quantity != "power"]
        labels = [register.label for register in found]
        if len(found) < 2 and (value.named or not any(r.quantity in METERED for r in found)):
            return found
        signs = choose_flows(labels, options.role, strict=True) if any(labels) else {0: 1}
        if unused := [label for position, label in enumerate(labels) if position not in signs]:
            account.note(f"Not read: {', '.join(map(repr, unused))}. See --role and --column.")
        return [found[position]._replace(sign=sign) for position, sign in signs.items()]
