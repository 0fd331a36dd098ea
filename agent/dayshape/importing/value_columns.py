"""Which columns hold readings, and which say what a row's reading is."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dayshape.config.units import Quantity
from dayshape.errors import UserError
from dayshape.importing.flows import choose_flows, flow_of
from dayshape.importing.header import Header, cell_at
from dayshape.importing.numbers import is_number, unit_beside
from dayshape.importing.options import ImportOptions
from dayshape.importing.rows import Row
from dayshape.importing.series import Account
from dayshape.importing.units import METERED, WEATHER, quantity_of, units_of
from dayshape.importing.vocabulary import says, unit_in, unit_named, words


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
