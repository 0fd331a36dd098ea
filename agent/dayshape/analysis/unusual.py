"""Which days were unusual for the home, and why, in one sentence that a resident understands.

A day is measured in a few ways. Each measure's miss is divided by that measure's usual miss in
this home, and the largest of these is the day's score.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dayshape.analysis.profiles import daily_temperature_c
from dayshape.analysis.table import DayTable
from dayshape.arrays import Flags, Floats, Ints
from dayshape.forecast.issue import Hindcast
from dayshape.forecast.series import DAYLIGHT
from dayshape.patterns.model import WEEKDAYS
from dayshape.records.forecasts import Announcements


@dataclass(frozen=True)
class Measure:
    hours: slice
    quietest: bool  # the quietest of those hours, not their mean
    weight: float


# A raised floor means that something was left on, so it counts for more than a busy afternoon.
MEASURES: Final = (
    Measure(slice(0, 6), quietest=True, weight=1.2),
    Measure(slice(6, 24), quietest=True, weight=0),  # counts only together with the night's
    Measure(slice(0, 24), quietest=True, weight=0.8),
    Measure(slice(0, 6), quietest=False, weight=0.8),
    *(Measure(slice(hour, hour + 6), quietest=False, weight=0.7) for hour in range(3, 19, 3)),
    Measure(slice(0, 24), quietest=False, weight=0.7),
)
NIGHT_AND_DAY: Final = slice(0, 2)
NIGHT_AND_DAY_WEIGHT: Final = 2
TOTAL: Final = -1
SHORTFALL_WEIGHT: Final = 0.6

# How many earlier days each reference rests on.
FLOOR_DAYS: Final = 3
SIZE_DAYS: Final = 7
TYPICAL_DAYS: Final = 28
MISS_DAYS: Final = 120
THRESHOLD_DAYS: Final = 240
LEAST_DAYS: Final = 7

# A home that is the same every day must not be alarmed by a kettle. So a usual miss is at least
# a share of the home's mean power (for a shortfall, a log ratio), and the energy must matter.
LEAST_FLOOR_MISS: Final = 0.08
LEAST_MEAN_MISS: Final = 0.15
LEAST_SHORTFALL_MISS: Final = 0.25
LEAST_SHARE_OF_DAY: Final = 0.2
LEAST_WH: Final = 300

FLAGGED_SHARE: Final = 0.03
LEAST_THRESHOLD: Final = 2.9
# A run of odd days would raise the threshold until the next was missed. This caps it, as a
# multiple of the score that four days in five stay under.
MOST_THRESHOLD: Final = 2.3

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


@dataclass(frozen=True)
class Surprises:
    unusual: Flags  # (days,)
    cause: Ints  # (days,), the position in MEASURES of the most surprising excess
    more: Flags  # (days,), False where the surprise is a shortfall in the total
    floor_rise_w: Floats  # (days,), by which night and day alike stood higher, or else 0


def surprises(actual_w: Floats, expected_w: Floats, empty: Flags) -> Surprises:
    """Judge consecutive days of hourly power, (days, 24). NaN is an hour that is not known.

    `empty` marks the days on which nobody was in, and never the last.
    """
    actual_w = np.where(np.isfinite(expected_w), actual_w, np.nan)
    known = np.isfinite(actual_w).any(axis=1, keepdims=True)
    filled_w = np.where(np.isnan(actual_w) & known, expected_w, actual_w)
    size_w = np.maximum(_past_quantile(np.abs(filled_w).mean(axis=1), SIZE_DAYS, 0.5), 10)

    floors = np.array([measure.quietest for measure in MEASURES])
    actual, expected = _measure(actual_w, filled_w), _measure(expected_w, expected_w)
    # A forecast is a mean, with no true quiet hour. So a floor is expected to be like the last few,
    # raised as much as the forecast has risen, as in a cold snap, or lowered by half its fall.
    change = expected - _past_quantile(expected, FLOOR_DAYS, 0.5)
    recent = _past_quantile(actual, FLOOR_DAYS, 0.5) + np.maximum(change, change / 2)
    expected = np.where(floors, recent, expected)
    # However long a holiday lasts, what is typical stays as it was while the house was lived in.
    typical = _past_quantile(actual[~empty], TYPICAL_DAYS, 0.5)[np.cumsum(~empty) - ~empty]
    compared = np.stack([actual, expected, typical])

    # Excesses are compared in watts, softened above a few times the mean. Shortfalls are ratios.
    excesses = _scaled_misses(
        2.5 * np.arcsinh(compared / (2.5 * size_w[:, None])),
        np.where(floors, LEAST_FLOOR_MISS, LEAST_MEAN_MISS),
    )
    shortfall = -SHORTFALL_WEIGHT * _scaled_misses(
        np.arcsinh(compared[..., TOTAL] / (0.05 * size_w)), LEAST_SHORTFALL_MISS
    )
    weighted = np.nan_to_num(excesses * [measure.weight for measure in MEASURES])
    both_floors = excesses[:, NIGHT_AND_DAY].min(axis=1)
    excess = np.fmax(weighted.max(axis=1), NIGHT_AND_DAY_WEIGHT * both_floors)
    misses_wh = np.abs(actual - expected) * [m.hours.stop - m.hours.start for m in MEASURES]
    matters = misses_wh > np.maximum(LEAST_SHARE_OF_DAY * 24 * size_w, LEAST_WH)[:, None]
    score = np.maximum(excess, shortfall) * matters.any(axis=1)
    night_w, day_w = (actual - expected)[:, NIGHT_AND_DAY].T
    rose_alike = (both_floors > 1) & (night_w < 2.5 * day_w)
    return Surprises(
        unusual=score > _threshold(score),
        cause=weighted.argmax(axis=1),
        more=excess >= shortfall,
        floor_rise_w=np.where(rose_alike, np.minimum(night_w, day_w), 0),
    )


def _threshold(scores: Floats) -> Floats:
    rarest, common = (
        _past_quantile(scores, THRESHOLD_DAYS, share, LEAST_DAYS)
        for share in (1 - FLAGGED_SHARE, 0.8)
    )
    # Until there are scores to go by, only a glaring day is unusual.
    threshold: Floats = np.nan_to_num(
        np.minimum(rarest, MOST_THRESHOLD * common), nan=2 * LEAST_THRESHOLD
    )
    return threshold.clip(min=LEAST_THRESHOLD)


def _measure(hourly_w: Floats, filled_w: Floats) -> Floats:
    return np.column_stack(
        [
            np.fmin.reduce(hourly_w[:, measure.hours], axis=1)
            if measure.quietest
            else filled_w[:, measure.hours].mean(axis=1)
            for measure in MEASURES
        ]
    )


def _scaled_misses(compared: Floats, least_miss: Floats | float) -> Floats:
    """Take actual, expected and typical values; return each miss in units of the usual miss."""
    actual, expected, typical = compared
    miss, from_typical = actual - expected, 2 * (actual - typical)
    usual_miss = np.hypot(_past_quantile(np.abs(miss), MISS_DAYS, 0.75, LEAST_DAYS), least_miss)
    # The forecast is off after an odd day or a holiday. A return to normal is not unusual.
    scaled: Floats = np.clip(miss, np.minimum(from_typical, 0), np.maximum(from_typical, 0))
    return scaled / usual_miss


def _past_quantile(values: Floats, days: int, share: float, least_days: int = 1) -> Floats:
    """Return for each row a quantile of the `days` rows before it, leaving out NaN."""
    before = np.full((days, *values.shape[1:]), np.nan)
    padded = np.concatenate([before, values[:-1]], dtype=np.float32)
    windows = np.sort(sliding_window_view(padded, days, axis=0))
    known = np.isfinite(windows).sum(axis=-1, keepdims=True)
    position = share * np.maximum(known - 1, 0)
    low, high = (
        np.take_along_axis(windows, rounded(position).astype(np.intp), axis=-1)
        for rounded in (np.floor, np.ceil)
    )
    return np.where(known >= least_days, low + (high - low) * (position % 1), np.nan)[..., 0]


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
