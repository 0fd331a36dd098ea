"""Why a day was unusual, in one sentence that a resident understands."""

from typing import Final, NamedTuple

import numpy as np

from dayshape.analysis.profiles import daily_temperature_c
from dayshape.analysis.surprise import MEASURES, surprises
from dayshape.analysis.table import DayTable
from dayshape.arrays import Flags, Floats
from dayshape.patterns.model import WEEKDAYS
from dayshape.records.forecasts import Announcements

# An hour joins a run if it holds this share of the run's mean excess. More is asked outside the
# hours that raised the alarm: an ordinary breakfast after a strange night is another story.
INSIDE_SHARE: Final = 0.35
OUTSIDE_SHARE: Final = 0.7
WHOLE_DAY_HOURS: Final = 18
# A day with announced extra energy is unusual only beyond this multiple of it.
ANNOUNCED_LEEWAY: Final = 2
WHOLE_DAY: Final = "spread over the whole day"


class Unusual(NamedTuple):
    reason: str
    hours: tuple[int, int] = (0, 24)


def unusual_reasons(
    table: DayTable, actual_w: Floats, expected_w: Floats, empty: Flags, announced: Announcements
) -> dict[int, Unusual]:
    """Return a sentence for each unusual row. Power is hourly, (days, 24), and NaN if unknown."""
    found = surprises(actual_w, expected_w, empty)
    reasons = {}
    for row in np.flatnonzero(found.unusual).tolist():
        day = table.date_of(row)
        excess_kwh = np.nan_to_num(actual_w[row] - expected_w[row]) / 1000
        than = f"than expected for {_kind_of_day(table, row)}"
        if not found.more[row]:
            if day not in announced.away and excess_kwh.sum() < 0:
                reasons[row] = _explain(-excess_kwh, slice(0, 24), f"less {than}")
        elif excess_kwh.sum() > ANNOUNCED_LEEWAY * announced.extra_kwh.get(day, -np.inf):
            suspect = MEASURES[found.cause[row]].hours
            on_all_day = _explain_floor(excess_kwh.sum(), found.floor_rise_w[row], than)
            reasons[row] = on_all_day or _explain(excess_kwh, suspect, f"more {than}")
    return reasons


def _explain_floor(excess_kwh: float, rise_w: float, than: str) -> Unusual | None:
    """Return the sentence for a load that stayed on day and night, if that is the story."""
    rise_kwh = rise_w * 24 / 1000
    if rise_kwh <= max(excess_kwh / 3, 0):
        return None
    if excess_kwh < rise_kwh / 10:
        return Unusual(f"{rise_w:.0f} W more in the quietest hours {than}, {WHOLE_DAY}")
    return Unusual(f"{excess_kwh:.1f} kWh more {than}, {WHOLE_DAY}, with {rise_w:.0f} W left on")


def _explain(excess_kwh: Floats, suspect: slice, compared: str) -> Unusual:
    start, end = _hours_of(excess_kwh, suspect)
    total_kwh = excess_kwh.sum()
    if excess_kwh[start:end].sum() < total_kwh / 4:
        start, end = _hours_of(excess_kwh, slice(0, 24))
    within_kwh = excess_kwh[start:end].sum()
    hours = f"{start:02}:00-{end:02}:00"
    if total_kwh < within_kwh / 2:
        return Unusual(
            f"{within_kwh:.1f} kWh {compared} during {hours}, offset at other times", (start, end)
        )
    if end - start >= WHOLE_DAY_HOURS:
        return Unusual(f"{total_kwh:.1f} kWh {compared}, {WHOLE_DAY}")
    if within_kwh < total_kwh / 2:
        return Unusual(
            f"{total_kwh:.1f} kWh {compared}, {within_kwh:.1f} kWh of it {hours}", (start, end)
        )
    return Unusual(f"{total_kwh:.1f} kWh {compared}, mostly {hours}", (start, end))


def _hours_of(excess_kwh: Floats, suspect: slice) -> tuple[int, int]:
    """Return the run of hours that holds the excess, starting the search within `suspect`."""
    running_kwh = np.concatenate([[0], excess_kwh[suspect].cumsum()])
    starts, ends = np.triu_indices(len(running_kwh), 1)
    sums_kwh = running_kwh[ends] - running_kwh[starts]
    best = np.argmax(sums_kwh / (ends - starts) ** INSIDE_SHARE)
    start, end = int(starts[best]) + suspect.start, int(ends[best]) + suspect.start
    least_kwh = OUTSIDE_SHARE * excess_kwh[start:end].mean()
    while start > 0 and excess_kwh[start - 1] >= least_kwh:
        start -= 1
    while end < 24 and excess_kwh[end] >= least_kwh:
        end += 1
    return start, end


def _kind_of_day(table: DayTable, row: int) -> str:
    weekday = WEEKDAYS[table.date_of(row).weekday()]
    daily_c = float(daily_temperature_c(table.rows(row, row + 1))[0])
    if np.isnan(daily_c):
        return f"a {weekday}"
    mean_c = round(daily_c)
    return f"{'an' if mean_c in (8, 11, 18) else 'a'} {mean_c} °C {weekday}"
