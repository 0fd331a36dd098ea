"""Settle whether a file writes the day or the month first, from all its dates together."""

from datetime import date
from typing import Final, get_args

import numpy as np
from numpy.typing import NDArray

from dayshape.errors import UserError
from dayshape.importing.options import DateOrder
from dayshape.importing.stamps import DAY_FIRST, DOTTED, EITHER_FIRST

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
