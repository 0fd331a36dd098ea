"""Files with a row a register: tell the registers apart, and choose those that count."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dayshape.config.units import Quantity
from dayshape.errors import UserError
from dayshape.importing import limits
from dayshape.importing.flows import choose_flows
from dayshape.importing.options import ImportOptions
from dayshape.importing.series import Account, Floats, Mask
from dayshape.importing.units import (
    METERED,
    known_unit,
    quantity_of,
    settle_unit,
    to_base,
    units_of,
)
from dayshape.importing.value_columns import ValueColumn, ValueColumns, Wanted
from dayshape.importing.vocabulary import says, unit_in, words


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
        if len(self._keys) > limits.MAX_SERIES:
            raise limits.too_large(f"{limits.MAX_SERIES} series")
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
        if len(self._keys) * len(numbers) > 10 * limits.MAX_ROWS:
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
