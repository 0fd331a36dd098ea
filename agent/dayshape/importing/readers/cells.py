"""Dates, times and numbers as people write them, read a column at a time.

Times that differ only in their digits share a shape, such as `00/00/0000 0:00`, and a column has
few shapes. Each is matched once, and its digits are then read from all its cells together. A date
is kept as a code of how it was written, until the whole file shows the order of day and month.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from functools import lru_cache
from typing import Final, Literal, NamedTuple, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from dayshape.arrays import Floats
from dayshape.config.sources import UNITS
from dayshape.errors import UserError
from dayshape.importing.options import DateOrder, DecimalMark
from dayshape.importing.series import typical
from dayshape.importing.vocabulary import VOCABULARY, month_of, quantity_of, says, unit_named, words
from dayshape.records.readings import DAY_S, HOUR_S

Form = Literal["datetime", "date", "clock", "hour", "number"]
# A time as written. Its clock counts from midnight, and is -1 where the cell holds no time.
STAMP: Final = np.dtype([("date", np.int32), ("clock_ms", np.int32), ("offset_min", np.int16)])
WrittenTimes = NDArray[np.void]
NO_OFFSET: Final = 9999
# The code of a date written a/b/c has the digits `saabbcccc`, where s is one of these spellings.
# With no spelling, the code is a count of days since 1970.
DAY_FIRST, ANY_ORDER, DOTTED = 1, 2, 3
HOUR_MS, DAY_MS = 1000 * HOUR_S, 1000 * DAY_S
FIRST_YEAR, LAST_YEAR = 1990, 2099
FIRST_S, LAST_S = 6.3e8, 4.1e9  # about those years
MAX_STAMP_LENGTH: Final = 80
MAX_DATES: Final = 50_000

_MONTH = r"(?P<name>[^\W\d_]{3,12})"
# A weekday in any language, or a word such as `at`.
_WORD = r"\(?[^\W\d_][^\s\d,:;/()]{0,19}\)?"
_DATES = (
    r"(?P<y>0000)[-/.] ?(?P<m>00?)[-/.] ?(?P<d>00?)\.?",
    r"(?P<d>00?)(?P<mark>[-/.]) ?(?P<m>00?)[-/.] ?(?P<y>0000|00)",
    rf"(?P<d>00?)(?:st|nd|rd|th|\.| de)?[- /]?{_MONTH}(?: de|\.?,?)[- /]?(?P<y>0000|00)",
    rf"{_MONTH}\.? (?P<d>00?)(?:st|nd|rd|th)?,? (?P<y>0000)",
)
_CLOCK = r"(?P<H>00?)(?:[:h.](?P<M>00)(?:[:.](?P<S>00)(?:[.,](?P<f>0{1,3})0*)?)?|(?=\s?[ap]))"
_OFFSET = r"(?P<sign>[-+])(?P<oh>00?)(?::?(?P<om>00))?(?: [a-z]{3,4}| ?[(\[][^0]+[)\]])?"
_ZONE = rf"\s?(?P<zone>z|utc|[a-z]{{2,3}}t)?(?:{_OFFSET})?"
_TIME = rf"{_CLOCK}(?: ?uhr| ?uur| ?h)?(?:\s?(?P<half>[ap])\.?m\.?)?{_ZONE}"
_WEEKDAY = rf"(?:(?P<weekday>{_WORD}),? +)??"
_BETWEEN = rf"(?:[t_]|,?\s+(?:- )?|,? ?{_WORD},? +)"
_SHAPES: Final = (
    *(rf"{_WEEKDAY}{date}(?:{_BETWEEN}{_TIME}|,? ?\({_WORD})?" for date in _DATES),
    rf"(?P<y>0000)(?P<m>00)(?P<d>00)(?:[t _]?(?P<H>00):?(?P<M>00):?(?P<S>00)?{_ZONE})?",
    rf"(?!00?\.00$){_TIME}",
)
_DIGITS_TO_ZERO: Final = bytes.maketrans(b"123456789", b"000000000")
# No-break spaces, and what they or an accent become in a file that is not UTF-8.
_ODD_SPACE: Final = re.compile(r"[^\S ]|(?<=[0\s])\ufffd|\ufffd(?=[0\s])")
_PERIOD: Final = re.compile(
    r"(.*:\d\d\S*(?:\s?[ap]m)?)"
    # After an ISO date and time, a bare hyphen starts an offset.
    r"(?:\s+(?:to|tot|bis|-)\s+|\s*–\s*|/|(?:(?<=^..:..)|(?<=^.:..)|(?<=\.\d{4} ..:..))-)"
    r"(.*\d:\d\d.*)",
    re.IGNORECASE,
)


def split_period(cell: str) -> tuple[str, str] | None:
    """Return both ends of a period such as `2025-10-19 00:00 to 2025-10-19 01:00`."""
    cell = cell.replace("\ufffd", " ").strip()
    found = _PERIOD.fullmatch(cell) if len(cell) < 2 * MAX_STAMP_LENGTH else None
    return (found[1], found[2]) if found else None


@lru_cache(maxsize=4096)
def form_of(cell: str) -> Form | None:
    """Say what kind of time a cell holds, or starts with if it is a period."""
    cell = period[0] if (period := split_period(cell)) else cell.strip()
    found = _match(_shape(cell).decode())
    if found and (not cell.isdigit() or re.match(r"(19|20)\d\d[01]\d[0-3]", cell)):
        return "clock" if "y" not in found.groupdict() else "datetime" if found["H"] else "date"
    return "number" if _number_ms(cell) else None


def read_stamps(cells: Sequence[str], form: Form) -> WrittenTimes:
    stamps = np.zeros(len(cells), STAMP)
    stamps["clock_ms"], stamps["offset_min"] = -1, NO_OFFSET
    if form == "hour":
        hours = map(number_or_nan, cells)
        stamps["clock_ms"] = [hour * HOUR_MS if hour in range(26) else -1 for hour in hours]
    elif form == "number":
        times_ms = np.fromiter(map(_number_ms, cells), np.int64, len(cells))
        stamps["date"], clock_ms = np.divmod(np.abs(times_ms), DAY_MS)
        stamps["clock_ms"] = np.where(times_ms, clock_ms, -1)
        stamps["offset_min"][times_ms > 0] = 0
    else:
        for shape, rows, text in _by_shape(cells):
            if (found := _match(shape)) and (form == "clock" or "y" in found.groupdict()):
                codes = np.frombuffer(text.encode("ascii", "replace"), np.uint8)
                digits = codes.reshape(-1, len(shape) + 1).T.copy() - ord("0")
                _read_shape(found, digits, stamps, rows)
    if form == "clock":
        stamps["date"] = 0  # a spreadsheet gives 24:00 a date
    return stamps


def _shape(text: str) -> bytes:
    return text.encode(errors="replace").translate(_DIGITS_TO_ZERO)


def _by_shape(cells: Sequence[str]) -> Iterator[tuple[str, list[int] | slice, str]]:
    """Yield each shape, the rows that have it, and their cells as lines of text."""
    text, first = "\n".join(cells) + "\n", _shape("".join(cells[:1]))
    if _shape(text) == (first + b"\n") * len(cells):
        yield first.decode(), slice(None), text
        return
    by_shape = defaultdict(list)
    for row, shape in enumerate(map(_shape, cells)):
        by_shape[shape].append(row)
    for shape, rows in by_shape.items():
        yield shape.decode(), rows, "\n".join([cells[row] for row in rows]) + "\n"


@lru_cache(maxsize=1024)
def _match(shape: str) -> re.Match[str] | None:
    # Ruling out names and readings first spares compiling every pattern.
    if len(shape) > MAX_STAMP_LENGTH or re.fullmatch(r"[^0]*|-?0*[.,]0*|-?0{1,7}", shape):
        return None
    shape = _ODD_SPACE.sub(" ", shape)
    for pattern in _SHAPES:
        if found := re.fullmatch(rf"[\s']*{pattern}[\s'\0]*", shape, re.IGNORECASE):
            month, weekday = map(found.groupdict().get, ("name", "weekday"))
            if weekday and says(weekday, "total"):
                return None
            is_known_zone = (found["zone"] or "Z").upper() in VOCABULARY.zones
            if is_known_zone and (not month or month_of(month)):
                return found
    return None


def _read_shape(
    found: re.Match[str], digits: NDArray[np.uint8], stamps: WrittenTimes, rows: list[int] | slice
) -> None:
    """Fill in the rows of one shape, from their digits by place and row."""
    parts = {name: text for name, text in found.groupdict().items() if text}

    def number(name: str) -> NDArray[np.int32]:
        value = np.zeros(1, np.int32)
        for place in range(*found.span(name)) if name in parts else ():
            value = value * 10 + digits[place]
        return value

    if "y" in parts:
        spelling = {None: DAY_FIRST, ".": DOTTED}.get(parts.get("mark"), ANY_ORDER)
        month = month_of(parts["name"]) if "name" in parts else number("m")
        stamps["date"][rows] = spelling * 10**8 + number("d") * 10**6 + month * 10**4 + number("y")
    hour, minute, second = number("H"), number("M"), number("S")
    valid = (minute < 60) & (second <= 60)
    if "half" in parts:
        valid = valid & (hour <= 12)
        hour = hour % 12 + 12 * (parts["half"].lower() == "p")
    clock_ms = ((hour * 60 + minute) * 60 + second) * 1000
    clock_ms = clock_ms + number("f") * 10 ** (3 - len(parts.get("f", "")))
    if "sign" in parts:  # in `CET+0100`, the offset repeats the abbreviation
        offset_min = number("oh") * 60 + number("om")
        valid = valid & (offset_min <= 14 * 60)
        stamps["offset_min"][rows] = -offset_min if parts["sign"] == "-" else offset_min
    elif "zone" in parts:
        stamps["offset_min"][rows] = 60 * VOCABULARY.zones[parts["zone"].upper()]
    stamps["clock_ms"][rows] = np.where(valid & (clock_ms <= DAY_MS), clock_ms, -1)


def number_or_nan(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _number_ms(cell: str) -> int:
    """Return a time from 1990 on, or 0. A spreadsheet's count of days is wall clock: negated."""
    number = number_or_nan(cell)
    if 32_874 <= number < 73_051:
        seconds = (number - 25_569) * DAY_S
        # Five decimals of a day miss the minute by up to half a second, and four by five seconds.
        minute_s = round(seconds / 60) * 60
        return -1000 * (minute_s if abs(seconds - minute_s) < 5 else round(seconds))
    for per_second in (1, 1e3, 1e6, 1e9):
        if FIRST_S <= number / per_second < LAST_S:
            return round(number / per_second * 1000)
    return 0


def midnights_s(codes: NDArray[np.int32], order: DateOrder) -> Floats:
    """Return the start of each date in seconds since 1970, or NaN if there is no such date."""
    firsts, distinct = _runs(codes)
    days = np.array([_day(code, order) for code in distinct], float)
    starts_s = DAY_S * days[np.searchsorted(distinct, codes[firsts])]
    return np.repeat(starts_s, np.diff(firsts, append=len(codes)))


def _runs(codes: NDArray[np.int32]) -> tuple[NDArray[np.intp], list[int]]:
    """Return the rows at which the date changes, and the distinct codes in order."""
    firsts = np.flatnonzero(np.append(len(codes) > 0, codes[1:] != codes[:-1]))
    if len(distinct := set(codes[firsts])) > MAX_DATES:
        raise UserError(f"it has over {MAX_DATES:,} different dates. Check --time-column.")
    return firsts, sorted(map(int, distinct))


def _fields(code: int) -> tuple[int, int, int]:
    return code // 10**6 % 100, code // 10**4 % 100, code % 10**4


def _written(code: int) -> str:
    return "{:02}/{:02}/{:02}".format(*_fields(code))


def _day(code: int, order: DateOrder) -> int | None:
    """Return a date as days since 1970."""
    if not (spelling := code // 10**8):
        return code
    fields, order = _fields(code), "dmy" if spelling == DAY_FIRST else order
    year, month, day = (fields[order.index(part)] for part in "ymd")
    year = year if year >= 100 else FIRST_YEAR + (year - FIRST_YEAR) % 100
    try:
        days = (date(year, month, day) - date(1970, 1, 1)).days
    except ValueError:
        return None
    return days if FIRST_YEAR <= year <= LAST_YEAR else None


def choose_order(codes: NDArray[np.int32]) -> DateOrder:
    """Return the one order of day, month and year in which these dates make sense."""
    _, distinct = _runs(codes)
    unsure = [code for code in distinct if code // 10**8 > DAY_FIRST]
    _refuse_half_converted([code for code in distinct if code // 10**8 == DAY_FIRST], unsure)
    if all(code // 10**8 == DOTTED and _day(code, "dmy") for code in unsure):
        return "dmy"
    orders: tuple[DateOrder, ...] = get_args(DateOrder)
    days = {order: [_day(code, order) for code in unsure] for order in orders}
    faults = {order: days[order].count(None) for order in orders}
    # Readings come day after day. In the wrong order they leap by months or years.
    leaps = {order: (np.diff(sorted(filter(None, days[order]))) > 1).sum() for order in orders}
    best, *others = sorted(orders, key=lambda order: (faults[order], leaps[order]))
    # One row a month reads as consecutive days in the wrong order.
    leaps_tell = len(codes) > 3 * len(distinct) or len(unsure) > 12
    for other in others:
        readings = list(zip(unsure, days[best], days[other], strict=True))
        strays = [code for code, day, rival in readings if rival and not day]
        differing = [code for code, day, rival in readings if day != rival]
        is_worse = faults[other] > faults[best] or (leaps_tell and leaps[other] > leaps[best])
        if len(strays) > 1 or (differing and not is_worse):
            raise UserError(
                f"the date {_written((strays or differing)[0])} can be read in two ways. "
                f"Give --date-order {best} or --date-order {other}."
            )
    return best


def _refuse_half_converted(converted: list[int], as_text: list[int]) -> None:
    """A spreadsheet set to the other order swaps the dates it can, and leaves the rest as text."""
    could_swap = len(converted) > 1 and all(_fields(code)[0] <= 12 for code in converted)
    if could_swap and as_text and all(max(_fields(code)[:2]) > 12 for code in as_text):
        raise UserError(
            "a spreadsheet seems to have swapped day and month in some dates, and left others, "
            f"such as {_written(as_text[0])}, as text. Import the file as it was downloaded."
        )


# Numbers: either decimal mark, grouped thousands, a unit beside them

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
