"""Why a day was unusual, in one sentence that a resident understands."""

from typing import Final, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dayshape.analysis.profiles import daily_temperature_c
from dayshape.analysis.surprise import MEASURES, surprises
from dayshape.analysis.table import DayTable
from dayshape.arrays import Floats
from dayshape.forecast.issue import Hindcast
from dayshape.forecast.series import DAYLIGHT
from dayshape.patterns.model import WEEKDAYS
from dayshape.records.forecasts import Announcements

# An hour joins a run if it holds this share of the run's mean excess. More is asked outside the
# hours that raised the alarm: an ordinary breakfast after a strange night is another story.
INSIDE_SHARE: Final = 0.35
OUTSIDE_SHARE: Final = 0.7
WHOLE_DAY_HOURS: Final = 18
# A building may follow a change in temperature by this much more than was forecast.
TEMPERATURE_LEEWAY: Final = 0.5
# The sun may account for this share of what the panels should have made on a day, beyond what the
# forecast made of it: their sky is not quite that of the weather station.
SUN_LEEWAY: Final = 0.35
# Without a measure of the sun, any day may be as dark as night or as bright as the best of these.
BRIGHTEST_OF_DAYS: Final = 28
WHOLE_DAY: Final = "spread over the whole day"


class Unusual(NamedTuple):
    reason: str
    hours: tuple[int, int] = (0, 24)


def unusual_reasons(
    table: DayTable,
    actual_w: Floats,
    expected_w: Floats,
    hindcast: Hindcast,
    announced: Announcements,
) -> dict[int, Unusual]:
    """Return a sentence for each unusual row. Power is hourly, (days, 24), and NaN if unknown."""
    leeway_w = TEMPERATURE_LEEWAY * hindcast.temperature_kwh * 1000 / 24
    missed_w = np.nan_to_num(actual_w - expected_w).mean(axis=1)
    expected_w = expected_w + missed_w.clip(leeway_w.clip(max=0), leeway_w.clip(min=0))[:, None]
    found = surprises(actual_w, expected_w, hindcast.empty)
    unusual = found.unusual
    if (net := table.net).any():
        actual_w, expected_w = np.where(
            net[:, None],
            _without_the_sun(actual_w, expected_w, 1000 * hindcast.sun_kwh),
            [actual_w, expected_w],
        )
        # Taking out the sun may excuse a day. It must not make a stir of the little that is left.
        found = surprises(actual_w, expected_w, hindcast.empty)
        unusual = unusual & found.unusual
    reasons = {}
    for row in np.flatnonzero(unusual).tolist():
        day = table.date_of(row)
        excess_kwh = np.nan_to_num(actual_w[row] - expected_w[row]) / 1000
        than = f"than expected for {_kind_of_day(table, row)}" + ", allowing for the sun" * int(
            net[row]
        )
        if not found.more[row]:
            if day not in (*announced.away, *announced.extra_kwh) and excess_kwh.sum() < 0:
                reasons[row] = _explain(-excess_kwh, slice(0, 24), f"less {than}")
        elif excess_kwh.sum() > announced.extra_kwh.get(day, -np.inf):
            suspect = MEASURES[found.cause[row]].hours
            on_all_day = _explain_floor(excess_kwh.sum(), found.floor_rise_w[row], than)
            reasons[row] = on_all_day or _explain(excess_kwh, suspect, f"more {than}")
    return reasons


def _without_the_sun(actual_w: Floats, expected_w: Floats, sun_w: Floats) -> Floats:
    """Return actual and expected net flow (2, days, 24) as a load would show it.

    What more or less sun can account for is no surprise, and export is no quiet hour.
    """
    unlit_w = np.maximum(expected_w, expected_w[:, ~DAYLIGHT].mean(axis=1)[:, None])
    padded_w = np.vstack([np.full((BRIGHTEST_OF_DAYS, 24), np.nan), actual_w[:-1]])
    brightest_w = np.fmin.reduce(sliding_window_view(padded_w, BRIGHTEST_OF_DAYS, axis=0), axis=2)
    change_w, leeway_w = sun_w[:, 0], SUN_LEEWAY * np.abs(sun_w[:, 1])
    is_measured = np.isfinite(leeway_w)
    # The forecast may have followed only part of a change in the sun.
    below_w = np.where(is_measured, change_w.clip(max=0) / 2 - leeway_w, brightest_w - expected_w)
    above_w = np.where(is_measured, change_w.clip(min=0) / 2 + leeway_w, unlit_w - expected_w)
    missed_w = actual_w - expected_w
    explained_w = missed_w.clip(np.fmin(below_w, 0), above_w) * DAYLIGHT
    return np.stack([unlit_w + missed_w - explained_w, unlit_w])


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
