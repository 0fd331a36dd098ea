"""Numbers as people write them: either decimal mark, grouped thousands, a unit beside them."""

import math
import re
import unicodedata
from collections import defaultdict
from typing import Final, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from dayshape.arrays import Floats
from dayshape.config.sources import UNITS
from dayshape.errors import UserError
from dayshape.importing.options import DecimalMark
from dayshape.importing.series import typical
from dayshape.importing.vocabulary import quantity_of, says, unit_named, words

# A cell is NaN where it says there was no reading, and infinite where it cannot be read.
UNREADABLE: Final = math.inf
LARGEST: Final = 1e15
_CELL: Final = re.compile(
    r"(?P<sign>[-+(]?) ?(?P<digits>[.,]?\d[\d.,]*)(?P<exponent>e[-+]?\d+)?"
    r"(?P<after>[-)]?) ?(?P<unit>\D*)",
    re.IGNORECASE,
)
_SPACED_THOUSANDS: Final = re.compile(r"(?<=\d)[ '\u2019\ufffd](?=\d{3}(?!\d))")
_NUMBERS: Final = msgspec.json.Decoder(list[float])
_GROUPED: Final = r"[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+"


def unit_beside(cell: str) -> str | None:
    """Return the unit of a cell such as `0.36 kWh`."""
    found = _CELL.fullmatch(_plain(cell))
    return unit_named(found["unit"]) if found else None


def is_number(cell: str) -> bool:
    found = _CELL.fullmatch(_plain(cell))
    if not found or re.search(r"\.\d\d?\.", cell):  # a date with dots
        return False
    return not found["unit"] or unit_named(found["unit"]) is not None


def is_missing(cell: str) -> bool:
    """Say whether a cell stands for no reading, as a sentence in any language does."""
    sentence = len(words(cell).split()) > 1 and not re.search(r"[\d#]", cell)
    return sentence or says(cell, "missing")


def _plain(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell[:100]).replace("−", "-").strip(" \t\n\0=\"'")
    return _SPACED_THOUSANDS.sub("", cell)


class _UnsureCells(NamedTuple):
    """Cells such as 1,234, read for now as if their mark were the decimal one."""

    column: int
    rows: NDArray[np.intp]
    mark: str
    example: str
    surely_decimal: bool


class NumberReader:
    """Reads the columns of one sheet, and learns its decimal mark from the cells that show it."""

    def __init__(self, decimal: DecimalMark | None = None) -> None:
        self._given = decimal
        self._marks = {"." if decimal == "point" else ","} if decimal else set()
        self._unsure: list[_UnsureCells] = []
        self._columns: defaultdict[int, bytearray] = defaultdict(bytearray)

    def add(self, column: int, cells: list[str], unit: str | None = None) -> Floats:
        """Read more of a column, and return the new values as they stand so far."""
        for cell in () if self._marks else cells[:10]:  # the first few usually show the mark
            self._cell(cell, unit)
        values, earlier = self._plain_values(cells), len(self._columns[column]) // 8
        if values is None:
            parsed = {cell: self._cell(cell, unit) for cell in dict.fromkeys(cells)}
            values = np.array([parsed[cell][0] for cell in cells])
            for mark in sorted({mark for _, mark in parsed.values() if mark} - self._marks):
                rows = np.flatnonzero([parsed[cell][1] == mark for cell in cells])
                sure = _surely_decimal(np.abs(values), rows, mark, unit)
                unsure = _UnsureCells(column, earlier + rows, mark, cells[rows[0]], sure)
                self._unsure.append(unsure)
        values[np.abs(values) > LARGEST] = UNREADABLE
        self._columns[column] += values.tobytes()
        return values

    def finish(self, column: int) -> Floats:
        """Return a column, with the cells corrected whose mark turned out to group thousands."""
        values = np.frombuffer(self._columns.pop(column))
        marks = self._marks or {doubt.mark for doubt in self._unsure if doubt.surely_decimal}
        for doubt in self._unsure:
            if len(marks) != 1:
                raise UserError(
                    f"the mark in {doubt.example.strip()!r} may be a decimal mark or group "
                    "thousands. Give --decimal point or --decimal comma."
                )
            if doubt.column == column and doubt.mark not in marks:
                values[doubt.rows] *= 1000
        return values

    def _plain_values(self, cells: list[str]) -> Floats | None:
        """Read cells at full speed, if they hold nothing but numbers with a known mark."""
        text = "\n".join(cells)
        if "_" in text or any(mark in text and mark not in self._marks for mark in ".,"):
            return None
        text = text.replace(",", ".")
        try:
            # JSON's numbers are read four times as fast, but leave no room for an empty cell.
            numbers = _NUMBERS.decode("[" + text.replace("\n", ",") + "]")
        except (msgspec.DecodeError, UnicodeError):
            try:
                numbers = [float(cell.strip() or "nan") for cell in text.split("\n")]
            except ValueError:
                return None
        values = np.fromiter(numbers, float, len(numbers))
        return values if len(values) == len(cells) else None

    def _cell(self, cell: str, unit: str | None) -> tuple[float, str]:
        """Return a value, and its mark if that could be either kind."""
        if not (found := _CELL.fullmatch(_plain(cell))):
            return (math.nan if is_missing(cell) else UNREADABLE), ""
        digits, doubt = found["digits"], ""
        mark = max(".,", key=digits.rfind) if "." in digits or "," in digits else ""
        if mark and not found["exponent"] and re.fullmatch(_GROUPED.format(mark), digits):
            doubt = mark if digits.count(mark) == 1 else ""
            digits = digits.replace(mark, "." if doubt else "")
        elif mark:
            whole, _, fraction = digits.rpartition(mark)
            other = "," if mark == "." else "."
            if not re.fullmatch(rf"\d*|{_GROUPED.format(other)}", whole):
                return UNREADABLE, ""
            if not self._given:
                self._marks.add(mark)
            digits = f"{whole.replace(other, '')}.{fraction}"
        value = float(digits + (found["exponent"] or ""))
        if found["sign"] in ("-", "(") or found["after"] == "-":
            value = -value
        if found["unit"]:
            own, units = unit_named(found["unit"]), UNITS[quantity_of(unit)] if unit else {}
            if not (own and unit and own in units):
                return UNREADABLE, ""
            value = (value * units[own][0] + units[own][1] - units[unit][1]) / units[unit][0]
        return value, doubt


def _surely_decimal(sizes: Floats, rows: NDArray[np.intp], mark: str, unit: str | None) -> bool:
    """Say whether the values would be absurd as thousands, for want of a cell that shows more."""
    # As in 998, 999, 1.000.
    if (np.delete(sizes, rows) > 100 * sizes[rows].min()).sum() > np.isinf(sizes).sum():
        return False
    if unit in ("W", "Wh"):
        return mark == "." and typical(sizes[rows]) > 100
    return mark == "." or float(sizes[rows].max()) < 10
