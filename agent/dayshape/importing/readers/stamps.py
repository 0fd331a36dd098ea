"""Dates and times as people write them, read a column at a time.

Cells that differ only in their digits share a shape, and a column has few shapes. Each shape is
matched once, and its digits are then read from all its cells together.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Any, Final, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from dayshape.errors import UserError
from dayshape.importing.options import DateOrder
from dayshape.importing.vocabulary import says, words, zone_offset_min
from dayshape.records.readings import DAY_S, HOUR_S

Form = Literal["datetime", "date", "clock", "hour", "number"]
_Codes = NDArray[np.unsignedinteger[Any]]
NO_OFFSET: Final = 9999
HOUR_MS: Final = 1000 * HOUR_S
DAY_MS: Final = 1000 * DAY_S
MAX_STAMP_LENGTH: Final = 64
FIRST_S, LAST_S = 6.3e8, 4.1e9  # about 1990 and 2099
# A date code is `spelling * 10**8 + a * 10**6 + b * 10**4 + c`, for a date written a/b/c.
DAY_FIRST, EITHER_FIRST, DOTTED = 1, 2, 3
MONTHS: Final = (
    "jan|ene|gen", "feb|fev", "mar|mrt|maa|mrz|mr$", "apr|avr|abr", "may|mai|mei|mag",
    "jun|juin|giu", "jul|juil|lug", "aug|aou|ago", "sep|set", "oct|okt|ott|out", "nov",
    "dec|dez|dic",
)  # fmt: skip
_NAME = r"[^\W\d_]{3,12}"
# A weekday in any language, or a word such as `at`.
_WORD = r"\(?[^\W\d_][^\s\d,:;/()]{0,19}\)?"
_DATES = (
    r"(?P<y>0000)[-/.] ?(?P<m>00?)[-/.] ?(?P<d>00?)\.?",
    r"(?P<a>00?)(?P<mark>[-/.]) ?(?P<b>00?)[-/.] ?(?P<c>0000|00)",
    rf"(?P<d>00?)(?:st|nd|rd|th|\.| de)?[- /]?(?P<name>{_NAME})(?: de|\.?,?)[- /]?(?P<y>0000|00)",
    rf"(?P<name>{_NAME})\.? (?P<d>00?)(?:st|nd|rd|th)?,? (?P<y>0000)",
)
_CLOCK = r"(?P<H>00?)(?:[:h.](?P<M>00)(?:[:.](?P<S>00)(?:[.,](?P<f>0{1,3})0*)?)?|(?=\s?[ap]))"
_HALF = r"(?:\s?(?P<half>[ap])\.?m\.?)?"
_OFFSET = r"(?P<sign>[-+])(?P<oh>00?)(?::?(?P<om>00))?(?: [a-z]{3,4})?"
_ZONE = rf"\s?(?P<zone>z|utc|[a-z]{{2,3}}t)?(?:{_OFFSET})?"
_TIME = rf"{_CLOCK}(?: ?uhr| ?uur| ?h)?{_HALF}{_ZONE}"
_WEEKDAY = rf"(?:(?P<weekday>{_WORD}),? +)??"
_BETWEEN = rf"(?:[t_]|,?\s+(?:- )?|,? ?{_WORD},? +)"
_SHAPES: Final = (
    *(rf"{_WEEKDAY}{date}(?:{_BETWEEN}{_TIME}|,? ?\({_WORD})?" for date in _DATES),
    rf"(?P<y>0000)(?P<m>00)(?P<d>00)(?:[t _]?(?P<H>00):?(?P<M>00):?(?P<S>00)?{_ZONE})?",
    rf"(?!00?\.00$){_TIME}",
)
_DIGITS_TO_ZERO: Final = str.maketrans("123456789", "0" * 9)
# No-break spaces, and what they or an accent become in a file that is not UTF-8.
_ODD_SPACE: Final = re.compile(r"[^\S ]|(?<=[0\s])\ufffd|\ufffd(?=[0\s])")
_PERIOD: Final = re.compile(
    r"(.*:\d\d\S*(?:\s?[ap]m)?)"
    r"(?:\s+(?:to|tot|bis|-|–)\s+|/|(?<=^\d\d:\d\d)[-–]|(?<=^\d:\d\d)[-–])(.*\d:\d\d.*)",
    re.IGNORECASE,
)


@dataclass
class StampColumn:
    """Times as written. The order of day and month, and the zone, are settled for a whole file."""

    date: NDArray[np.int32]  # a date code; 0 where there is none
    clock_ms: NDArray[np.int32]  # since midnight; -1 where the cell is unreadable
    offset_min: NDArray[np.int16]


def split_period(cell: str) -> tuple[str, str] | None:
    """Return both ends of a period such as `2025-10-19 00:00 to 2025-10-19 01:00`."""
    cell = cell.replace("\ufffd", " ").strip()
    found = _PERIOD.fullmatch(cell) if len(cell) < 2 * MAX_STAMP_LENGTH else None
    return (found[1], found[2]) if found else None


@lru_cache(maxsize=4096)
def form_of(cell: str) -> Form | None:
    """Say what kind of time a cell holds, or starts with if it is a period."""
    if len(cell) > 2 * MAX_STAMP_LENGTH:
        return None
    cell = period[0] if (period := split_period(cell)) else cell.strip()
    if found := _match(cell.translate(_DIGITS_TO_ZERO)):
        parts = found.groupdict()
        if not cell.isdigit() or re.match(r"(19|20)\d\d[01]\d[0-3]", cell):
            return (
                "clock" if not parts.keys() & {"y", "c"} else "datetime" if parts["H"] else "date"
            )
    return "number" if _number_ms(cell) else None


def hour_number_ms(cell: str) -> int:
    """Return the time of an hour written as a number up to 25, or -1."""
    try:
        hour = float(cell.replace(",", "."))
    except ValueError:
        return -1
    return int(hour) * HOUR_MS if hour in range(26) else -1


def read_stamps(cells: Sequence[str], form: Form) -> StampColumn:
    count = len(cells)
    stamps = StampColumn(
        np.zeros(count, np.int32), np.full(count, -1, np.int32), np.full(count, NO_OFFSET, np.int16)
    )
    if form == "number":
        _read_numbers(cells, stamps)
        return stamps
    if form == "hour":
        stamps.clock_ms[:] = list(map(hour_number_ms, cells))
        return stamps
    characters = _characters(cells)
    digits = characters - characters.dtype.type(ord("0"))
    shapes = characters - digits * (digits < 10)
    for shape, rows in _groups(shapes).items():
        if len(shape) <= MAX_STAMP_LENGTH and (found := _match(shape)):
            _read_shape(found, digits[rows], rows, stamps)
    if form != "clock":
        stamps.clock_ms[stamps.date == 0] = -1
    return stamps


def _characters(cells: Sequence[str]) -> _Codes:
    """Return a row of character codes for each cell, a byte each where the cells are alike."""
    text, width = "\n".join(cells), len(cells[0]) + 1 if cells else 0
    if 1 < width <= MAX_STAMP_LENGTH and len(text) + 1 == width * len(cells) and text.isascii():
        codes = np.frombuffer(f"{text}\n".encode(), np.uint8).reshape(-1, width)
        if (codes[:, -1] == ord("\n")).all() and text.count("\n") == len(cells) - 1:
            return codes[:, :-1]
    width = min(max(map(len, cells), default=0), MAX_STAMP_LENGTH) + 1
    return np.array(cells, f"U{width}").view(np.uint32).reshape(len(cells), width)


def _groups(shapes: _Codes) -> dict[str, NDArray[np.intp] | slice]:
    alike = len(shapes) and (shapes == shapes[0]).all()
    texts = (shapes[:1] if alike else shapes).astype(np.uint32).view(f"U{shapes.shape[1]}")[:, 0]
    if alike:
        return {str(texts[0]): slice(None)}
    rows: dict[str, list[int]] = {}
    for row, text in enumerate(texts.tolist()):
        rows.setdefault(text, []).append(row)
    return {text: np.array(found) for text, found in rows.items()}


@lru_cache(maxsize=1024)
def _match(shape: str) -> re.Match[str] | None:
    # Ruling out readings spares compiling every pattern.
    if "0" not in shape or re.fullmatch(r"-?0*[.,]0*|-?0{1,7}", shape):
        return None
    shape = _ODD_SPACE.sub(" ", shape)
    for pattern in _SHAPES:
        if found := re.fullmatch(rf"[\s']*{pattern}[\s']*", shape, re.IGNORECASE):
            month, zone = found.groupdict().get("name"), found["zone"] or "UTC"
            if (weekday := found.groupdict().get("weekday")) and says(weekday, "total"):
                return None
            if (not month or _month(month)) and zone_offset_min(zone) is not None:
                return found
    return None


def _month(name: str) -> int:
    return next((n for n, start in enumerate(MONTHS, 1) if re.match(start, words(name))), 0)


def _read_shape(
    found: re.Match[str],
    digits: _Codes,
    rows: NDArray[np.intp] | slice,
    stamps: StampColumn,
) -> None:
    parts = {name: text for name, text in found.groupdict().items() if text}

    def number(name: str) -> NDArray[np.int64]:
        value = np.zeros(len(digits), np.int64)
        for position in range(*found.span(name)) if name in parts else ():
            value = value * 10 + digits[:, position]
        return value

    if "y" in parts:
        month = _month(parts["name"]) if "name" in parts else number("m")
        stamps.date[rows] = DAY_FIRST * 10**8 + number("d") * 10**6 + month * 10**4 + number("y")
    elif "c" in parts:
        spelling = DOTTED if parts["mark"] == "." else EITHER_FIRST
        stamps.date[rows] = (
            spelling * 10**8 + number("a") * 10**6 + number("b") * 10**4 + number("c")
        )
    hour, minute, second = number("H"), number("M"), number("S")
    valid = (minute < 60) & (second <= 60)
    if "half" in parts:
        valid &= hour <= 12
        hour = hour % 12 + 12 * (parts["half"].lower() == "p")
    clock_ms = ((hour * 60 + minute) * 60 + second) * 1000
    clock_ms += number("f") * 10 ** (3 - len(parts.get("f", "")))
    offset_min = (number("oh") * 60 + number("om")) * (-1 if parts.get("sign") == "-" else 1)
    if "sign" not in parts:  # in `CET+0100`, the offset repeats the abbreviation
        offset_min += zone_offset_min(parts.get("zone", "")) or 0
    valid &= (clock_ms <= DAY_MS) & (np.abs(offset_min) <= 14 * 60)
    stamps.clock_ms[rows] = np.where(valid, clock_ms, -1)
    if "zone" in parts or "sign" in parts:
        stamps.offset_min[rows] = offset_min


def _number_ms(cell: str) -> int:
    """Return a time from 1990 on, or 0. A spreadsheet's count of days is wall clock: negated."""
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return 0
    if 32_874 <= number < 73_051:
        seconds = (number - 25_569) * DAY_S
        # Five decimals of a day miss the minute by up to half a second, and four by five seconds.
        minute_s = round(seconds / 60) * 60
        return -1000 * (minute_s if abs(seconds - minute_s) < 5 else round(seconds))
    for per_second in (1, 1e3, 1e6, 1e9):
        if FIRST_S <= number / per_second < LAST_S:
            return round(number / per_second * 1000)
    return 0


def _read_numbers(cells: Sequence[str], stamps: StampColumn) -> None:
    times_ms = np.fromiter(map(_number_ms, cells), np.int64, len(cells))
    days, clock_ms = np.divmod(np.abs(times_ms), DAY_MS)
    months = days.astype("M8[D]").astype("M8[M]")
    year, month = np.divmod(months.astype(np.int64), 12)
    day = days - months.astype("M8[D]").astype(np.int64)
    stamps.date[:] = DAY_FIRST * 10**8 + (day + 1) * 10**6 + (month + 1) * 10**4 + year + 1970
    stamps.clock_ms[:] = np.where(times_ms, clock_ms, -1)
    stamps.offset_min[times_ms > 0] = 0


NO_DAY: Final = -1
FIRST_YEAR, LAST_YEAR = 1990, 2099
MAX_DATES: Final = 50_000
_EPOCH: Final = date(1970, 1, 1).toordinal()


def choose_order(codes: NDArray[np.int32]) -> DateOrder:
    """Return the one order in which these date codes make sense."""
    distinct = _distinct(codes).tolist()
    open_codes = [code for code in distinct if code // 10**8 in (EITHER_FIRST, DOTTED)]
    if not open_codes:
        return "dmy"
    _refuse_half_converted(distinct, open_codes)
    if all(code // 10**8 == DOTTED for code in open_codes) and all(
        _day(code, "dmy") != NO_DAY for code in open_codes
    ):
        return "dmy"
    readings = {order: [_day(code, order) for code in open_codes] for order in get_args(DateOrder)}
    faults = {order: days.count(NO_DAY) for order, days in readings.items()}
    # Readings come day after day. In the wrong order they leap by months or years.
    leaps = {
        order: faults[order] + int((np.diff(sorted(set(days) - {NO_DAY})) > 1).sum())
        for order, days in readings.items()
    }
    best, *others = sorted(readings, key=lambda order: (faults[order], leaps[order]))
    for other in others:
        pairs = list(zip(open_codes, readings[best], readings[other], strict=True))
        strays = [code for code, day, rival in pairs if day == NO_DAY and rival != NO_DAY]
        differing = [code for code, day, rival in pairs if day != rival]
        # One row a month reads as consecutive days in the wrong order.
        decisive = leaps[best] < leaps[other] and (
            len(codes) > 3 * len(distinct) or len(pairs) > 12
        )
        if len(strays) > 1 or (differing and faults[other] == faults[best] and not decisive):
            raise UserError(
                f"the date {_written((strays or differing)[0])} can be read in two ways. "
                f"Give --date-order {best} or --date-order {other}."
            )
    order: DateOrder = best
    return order


def days_of(codes: NDArray[np.int32], order: DateOrder) -> NDArray[np.int32]:
    """Return days since 1970, or NO_DAY for what is not a date."""
    distinct = _distinct(codes)
    days = np.array([_day(code, order) for code in distinct.tolist()], np.int32)
    return np.asarray(days[np.searchsorted(distinct, codes)], np.int32)


def _distinct(codes: NDArray[np.int32]) -> NDArray[np.int32]:
    changes = np.sort(codes[np.diff(codes, prepend=np.int32(-1)) != 0])
    distinct: NDArray[np.int32] = changes[np.diff(changes, prepend=np.int32(-1)) != 0]
    if len(distinct) > MAX_DATES:
        raise UserError(f"it has over {MAX_DATES:,} different dates. Check --time-column.")
    return distinct


def _fields(code: int) -> tuple[int, int, int]:
    return code // 10**6 % 100, code // 10**4 % 100, code % 10**4


def _written(code: int) -> str:
    return "{:02}/{:02}/{:02}".format(*_fields(code))


def _day(code: int, order: DateOrder) -> int:
    day, month, year = _fields(code)
    if code // 10**8 != DAY_FIRST and order == "mdy":
        day, month = month, day
    elif code // 10**8 != DAY_FIRST and order == "ymd":
        day, year = year, day
    if year < 100:
        year = FIRST_YEAR + (year - FIRST_YEAR) % 100
    try:
        found = date(year, month, day)
    except ValueError:
        return NO_DAY
    return found.toordinal() - _EPOCH if FIRST_YEAR <= year <= LAST_YEAR else NO_DAY


def _refuse_half_converted(distinct: list[int], open_codes: list[int]) -> None:
    """A spreadsheet set to the other order swaps the dates it can, and leaves the rest as text."""
    converted = [_fields(code) for code in distinct if code // 10**8 == DAY_FIRST]
    if (
        len(converted) > 1
        and all(day <= 12 for day, _, _ in converted)
        and all(max(_fields(code)[:2]) > 12 for code in open_codes)
    ):
        raise UserError(
            f"a spreadsheet seems to have swapped day and month in some dates, and left others, "
            f"such as {_written(open_codes[0])}, as text. Import the file as it was downloaded."
        )
