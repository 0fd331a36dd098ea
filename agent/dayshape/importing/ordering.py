"""Put a series in time order, with one value for each time."""

from datetime import datetime
from typing import Final
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.errors import UserError
from dayshape.importing.series import Account, Floats, Series

# A few corrected rows are usual where downloads overlap. More are a second meter.
MAX_CONFLICT_SHARE: Final = 0.02


def clock(time_s: float, zone: ZoneInfo) -> str:
    return datetime.fromtimestamp(time_s, zone).strftime("%Y-%m-%d %H:%M")


def in_order(series: Series, zone: ZoneInfo, account: Account) -> Series:
    """Return the series oldest first. Of rows with one time, the last that has a value stands."""
    time_s = series.time_s
    if (time_s[1:] > time_s[:-1]).all():
        return series
    if (time_s[1:] < time_s[:-1]).all():
        return series.take(slice(None, None, -1))
    series = series.take(np.lexsort((~np.isnan(series.values), time_s)))
    repeated = series.time_s[1:] == series.time_s[:-1]
    earlier, later = series.values[:-1], series.values[1:]
    conflicts = np.flatnonzero(repeated & (earlier != later) & ~np.isnan(earlier))
    last = np.append(~repeated, True)
    if len(conflicts):
        if (net := _net_of_blocks(series, int(last.sum()), account)) is not None:
            series = series.take(last)
            series.values = net
            return series
        first = clock(series.time_s[conflicts[0]], zone)
        if len(conflicts) > min(max(2, MAX_CONFLICT_SHARE * len(time_s)), len(time_s) / 4):
            raise UserError(
                f"{series.name!r} has different values for the same time in {len(conflicts):,} "
                f"rows, first at {first}. If it holds several meters, keep one with --where "
                "COLUMN=VALUE. If the time of day stands apart, give --time-column twice."
            )
        account.reject("replaced by a later row with the same time", len(conflicts), first)
    account.duplicates += int(repeated.sum()) - len(conflicts)
    return series.take(last)


def _net_of_blocks(series: Series, times: int, account: Account) -> Floats | None:
    """Return the net flow of unlabelled blocks of import and export, and perhaps of their net."""
    blocks = len(series.values) // times
    if series.quantity != "energy" or blocks not in (2, 3) or blocks * times != len(series.values):
        return None
    if np.ptp(series.time_s.reshape(times, blocks), axis=1).any():
        return None
    values = series.values.reshape(times, blocks).T
    for export in (block for block in range(blocks) if (values[block] <= 0).all()):
        others = np.delete(values, export, axis=0)
        if blocks == 2 and (others[0] >= 0).all():
            account.note("Its two blocks, one of import and one of export, were added.")
            return np.asarray(others[0] + values[export])
        for imports, net in (others, others[::-1]) if blocks == 3 else ():
            # Each block is rounded apart from the others.
            if np.abs(imports + values[export] - net).sum() <= 0.02 * np.abs(net).sum():
                account.note("Its three blocks are import, export and their net; the net was read.")
                return np.array(net)
    return None
