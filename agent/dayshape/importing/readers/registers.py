"""One column of readings as its registers, where rows differ in flow, tariff, sensor or unit.

A row's register is given by its labels, by its unit, and by the title of the block that it is in.
A plain column is a single register.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dayshape.arrays import Flags, Floats
from dayshape.config.sources import Quantity
from dayshape.errors import UserError
from dayshape.importing.options import ImportOptions
from dayshape.importing.readers.columns import Column, Columns
from dayshape.importing.readers.flows import Wanted, choose_flows, find_wanted
from dayshape.importing.readers.layout import Header
from dayshape.importing.readers.rows import Block, NoReadingsError, too_large
from dayshape.importing.series import RowTally, to_base
from dayshape.importing.vocabulary import (
    METERED,
    flow_of,
    flows_in_title,
    known_unit,
    quantity_of,
    says,
    settle_factor,
    settle_unit,
    unit_in,
    words,
)

MAX_SERIES: Final = 1000


class _Register(NamedTuple):
    label: str
    quantity: Quantity
    sign: int
    units: dict[int, tuple[str, float]]  # with their factors, by the number of each kind of row


class RegisterReader:
    """Numbers each row by the cells that describe it."""

    def __init__(self, header: Header, columns: Columns, options: ImportOptions) -> None:
        self._header, self._columns, self._options = header, columns, options
        self._kinds: defaultdict[tuple[str, ...], int] = defaultdict(self._next_number)
        self._numbers = array("H")

    def _next_number(self) -> int:
        if len(self._kinds) >= MAX_SERIES:
            raise too_large(f"{MAX_SERIES} series")
        return len(self._kinds)

    def add(self, block: Block, titles: list[str]) -> None:
        unit = self._columns.unit
        units = [""] * len(titles) if unit is None else block.column(unit)
        described = [titles, units, *map(block.column, self._columns.labels)]
        # Most tables have one register, and only their first row needs a look.
        alike = all(cells.count(cells[0]) == len(cells) for cells in described)
        kinds = islice(zip(*described, strict=True), 1 if alike else None)
        numbers = array("H", map(self._kinds.__getitem__, kinds))
        self._numbers += numbers * len(titles) if alike else numbers

    def split(
        self, column: Column, values: Floats, account: RowTally
    ) -> Iterator[tuple[str, Quantity, int, Flags]]:
        """Yield the name, quantity, sign and rows of each register that counts, in base units."""
        numbers = np.frombuffer(self._numbers, np.uint16)
        has_blocks = any(title for title, *_ in self._kinds)
        is_labelled = self._columns.labels and len(self._columns.values) == 1
        found = self._registers(column, self._describe(column, numbers[np.isfinite(values)]))
        for label, quantity, sign, units in self._choose(found, column, account):
            rows = np.zeros(len(values), bool)
            for number, (unit, factor) in units.items():
                own = numbers == number
                values[own] = to_base(values[own], unit, factor)
                rows |= own
            name = label if label and (has_blocks or is_labelled) else column.name
            yield name, quantity, sign if has_blocks else min(sign, column.sign), rows

    def _describe(self, column: Column, filled: NDArray[np.uint16]) -> dict[int, tuple[str, str]]:
        """Return the label and the written unit of each kind of row that has any value."""
        subject = _subject(self._header, column.name) if "energy" in column.quantities else ""
        has_blocks, described = any(title for title, *_ in self._kinds), {}
        has_value = np.zeros(len(self._kinds), bool)
        has_value[filled] = True
        for (title, unit, *cells), number in self._kinds.items():
            label = " ".join(" ".join(cells).split())
            label = f"{label} {subject}".strip() if flow_of(label) == "plain" else label
            if has_blocks:
                label = f"{title or subject or column.name} {label if cells else ''}".strip()
            if has_value[number] or len(has_value) == 1:
                described[number] = label, unit.strip()
        return described

    def _registers(self, column: Column, described: dict[int, tuple[str, str]]) -> list[_Register]:
        """Settle the unit of each kind of row, and gather those of one label and quantity."""
        kinds, options = set(described.values()), self._options
        wanted = find_wanted(self._columns.wanted_labels, (kind[0] for kind in described.values()))
        gas = {label for label, unit in kinds if says(unit, "gas_unit")}
        if gas and all(label in gas for label, _ in kinds):
            raise NoReadingsError("its units are those of gas. Download the file for electricity.")
        registers: dict[tuple[str, Quantity], _Register] = {}
        for number, (label, written) in described.items():
            is_other = label in gas or (len(kinds) > 1 and says(written, "ignored"))
            if is_other or (wanted and label not in wanted):
                continue
            _, sign, quantities = wanted.get(label, Wanted(label, 1, column.quantities))
            is_meter = "energy" in quantities
            stated = column.unit or unit_in(label, METERED if is_meter else quantities)
            if written and is_meter:
                stated = known_unit(written) or unit_in(written, METERED)
                if not stated and not options.unit:
                    raise UserError(
                        f"the unit {written[:40]!r} is not one of electric energy or power. "
                        "If it is misspelt, give --unit."
                    )
            name, is_named = label or column.name, column.is_named or label in wanted
            unit = settle_unit(name, stated, options.unit, quantities, override=is_named)
            texts = dict.fromkeys([column.name, label, written, *self._header.facts("unit")])
            factor = settle_factor(" ".join(filter(None, texts)), unit, options.scale)
            new = _Register(label, quantity_of(unit), sign, {})
            registers.setdefault((words(label), new.quantity), new).units[number] = unit, factor
        return list(registers.values())

    def _choose(self, found: list[_Register], column: Column, account: RowTally) -> list[_Register]:
        if self._columns.wanted_labels:
            return found
        if any(one.quantity == "energy" for one in found):
            found = [one for one in found if one.quantity != "power"]
        labels = [one.label for one in found]
        is_meter = any(one.quantity in METERED for one in found)
        if len(found) < 2 and (column.is_named or not is_meter or not any(labels)):
            return found
        signs = choose_flows(labels, self._options.role, account, strict=True)
        return [found[position]._replace(sign=sign) for position, sign in signs.items()]


def _subject(header: Header, name: str) -> str:
    """Return the words above the header that give the flow of a column whose name does not."""
    if flow_of(name) not in ("plain", "use"):
        return ""
    stated = [fact for fact in header.facts("label") if flow_of(fact) not in ("plain", "ignored")]
    if stated := stated or [fact for fact in header.facts("unit") if says(fact, "gas_unit")]:
        return stated[0]
    cells = [cell for row in header.above for cell in row]
    titles = list(map(flows_in_title, cells))
    flows = {flow: phrase for title in titles for flow, phrase in title.items()}
    if "gas" in flows and not any(says(c, "electric") for c in (*cells, *header.names.values())):
        return flows["gas"]
    if "import" in flows:
        return "" if "export" in flows else flows["import"]
    if any("export" in title and "use" not in title for title in titles):
        return flows["export"]
    return "" if "use" in flows or flow_of(name) == "use" else flows.get("solar", "")
