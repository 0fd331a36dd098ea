"""Which days were unusual for the home, and why, in one sentence that a resident understands.

A day is measured in a few ways. Each measure's miss is divided by that measure's usual miss in
this home, and the largest of these is the day's score.
"""

from typing import Final, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dayshape.analysis.table import DayTable
from dayshape.arrays import Flags, Floats, Ints
from dayshape.forecast.issue import Hindcast
from dayshape.forecast.series import DAYLIGHT
from dayshape.patterns.model import WEEKDAYS

ALL_DAY: Final = slice(0, 24)
# Each measure's hours and weight. A floor is the quietest of its hours. A raised one means that
# something was left on, so it counts for more than a busy afternoon.
FLOORS: Final = ((slice(0, 6), 1.2), (slice(6, 24), 0), (ALL_DAY, 0.8))
MEANS: Final = ((slice(0, 6), 0.8), *((slice(h, h + 6), 0.7) for h in range(3, 19, 3)))
SPANS, WEIGHTS = zip(*FLOORS, *MEANS, (ALL_DAY, 0.7), strict=True)
IS_FLOOR: Final = np.arange(len(SPANS)) < len(FLOORS)
# The day's floor counts only together with the night's. The last measure shows a shortfall too.
NIGHT_AND_DAY_WEIGHT: Final = 2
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


class Unusual(NamedTuple):
    reason: str
    hours: tuple[int, int] = (0, 24)


class _Surprises(NamedTuple):
    unusual: Flags  # (days,)
    cause: Ints  # (days,), the measure with the most surprising excess
    more: Flags  # (days,), False where the surprise is a shortfall in the total
    floor_rise_w: Floats  # (days,), by which night and day alike stood higher, or else 0


def unusual_days(table: DayTable, expected_w: Floats, hindcast: Hindcast) -> dict[int, Unusual]:
    """Return a sentence for each unusual row. `expected_w` is (days, 24), and NaN if unknown."""
    actual_w, announced = table.measured_hourly_w, table.announcements
    leeway_w = TEMPERATURE_LEEWAY * hindcast.temperature_kwh * 1000 / 24
    missed_w = np.nan_to_num(actual_w - expected_w).mean(axis=1)
    expected_w = expected_w + missed_w.clip(leeway_w.clip(max=0), leeway_w.clip(min=0))[:, None]
    found = _surprises(actual_w, expected_w, hindcast.empty)
    unusual = found.unusual
    if table.net.any():
        sunless_w = _without_the_sun(actual_w, expected_w, 1000 * hindcast.sun_kwh)
        actual_w, expected_w = np.where(table.net[:, None], sunless_w, [actual_w, expected_w])
        # Taking out the sun may excuse a day. It must not make a stir of the little that is left.
        found = _surprises(actual_w, expected_w, hindcast.empty)
        unusual = unusual & found.unusual
    reasons = {}
    for row in np.flatnonzero(unusual).tolist():
        day, than = table.date_of(row), _than(table, row)
        excess_kwh = np.nan_to_num(actual_w[row] - expected_w[row]) / 1000
        if not found.more[row]:
            if day not in (*announced.away, *announced.extra_kwh) and excess_kwh.sum() < 0:
                reasons[row] = _explain(-excess_kwh, ALL_DAY, f"less {than}")
        elif excess_kwh.sum() > announced.extra_kwh.get(day, -np.inf):
            left_on = _explain_floor(excess_kwh.sum(), found.floor_rise_w[row], than)
            reasons[row] = left_on or _explain(excess_kwh, SPANS[found.cause[row]], f"more {than}")
    return reasons


def _surprises(actual_w: Floats, expected_w: Floats, empty: Flags) -> _Surprises:
    """Judge consecutive days. `empty` marks those on which nobody was in, and never the last."""
    actual_w = np.where(np.isfinite(expected_w), actual_w, np.nan)
    known = np.isfinite(actual_w).any(axis=1, keepdims=True)
    filled_w = np.where(np.isnan(actual_w) & known, expected_w, actual_w)
    size_w = np.maximum(_past_quantile(np.abs(filled_w).mean(axis=1), SIZE_DAYS), 10)

    actual, expected = _measure(actual_w, filled_w), _measure(expected_w, expected_w)
    # A forecast is a mean, with no true quiet hour. So a floor is expected to be like the last few,
    # raised as much as the forecast has risen, as in a cold snap, or lowered by half its fall.
    change = expected - _past_quantile(expected, FLOOR_DAYS)
    recent = _past_quantile(actual, FLOOR_DAYS) + np.maximum(change, change / 2)
    expected = np.where(IS_FLOOR, recent, expected)
    # However long a holiday lasts, what is typical stays as it was while the house was lived in.
    typical = _past_quantile(actual[~empty], TYPICAL_DAYS)[np.cumsum(~empty) - ~empty]
    compared = np.stack([actual, expected, typical]) / size_w[:, None]

    # Excesses are compared in watts, softened above a few times the mean. Shortfalls are ratios.
    least_misses = np.where(IS_FLOOR, LEAST_FLOOR_MISS, LEAST_MEAN_MISS)
    excesses = _scaled_misses(2.5 * np.arcsinh(compared / 2.5), least_misses)
    shortfall = -_scaled_misses(np.arcsinh(compared[..., -1] / 0.05), LEAST_SHORTFALL_MISS)
    weighted, both_floors = np.nan_to_num(excesses * WEIGHTS), excesses[:, :2].min(axis=1)
    excess = np.fmax(weighted.max(axis=1), NIGHT_AND_DAY_WEIGHT * both_floors)
    misses_wh = np.abs(actual - expected) * [hours.stop - hours.start for hours in SPANS]
    matters = misses_wh > np.maximum(LEAST_SHARE_OF_DAY * 24 * size_w, LEAST_WH)[:, None]
    score = np.maximum(excess, SHORTFALL_WEIGHT * shortfall) * matters.any(axis=1)

    rarest = _past_quantile(score, THRESHOLD_DAYS, 1 - FLAGGED_SHARE, LEAST_DAYS)
    most = MOST_THRESHOLD * _past_quantile(score, THRESHOLD_DAYS, 0.8, LEAST_DAYS)
    # Until there are scores to go by, only a glaring day is unusual.
    threshold = np.nan_to_num(np.minimum(rarest, most), nan=2 * LEAST_THRESHOLD)
    night_w, day_w = (actual - expected)[:, :2].T
    rose_alike = (both_floors > 1) & (night_w < 2.5 * day_w)
    return _Surprises(
        unusual=score > threshold.clip(min=LEAST_THRESHOLD),
        cause=weighted.argmax(axis=1),
        more=excess >= SHORTFALL_WEIGHT * shortfall,
        floor_rise_w=np.where(rose_alike, np.minimum(night_w, day_w), 0),
    )


def _measure(hourly_w: Floats, filled_w: Floats) -> Floats:
    floors = [np.fmin.reduce(hourly_w[:, hours], axis=1) for hours in SPANS[: len(FLOORS)]]
    means = [filled_w[:, hours].mean(axis=1) for hours in SPANS[len(FLOORS) :]]
    return np.column_stack(floors + means)


def _scaled_misses(compared: Floats, least_miss: Floats | float) -> Floats:
    """Take actual, expected and typical values; return each miss in units of the usual miss."""
    actual, expected, typical = compared
    miss, from_typical = actual - expected, 2 * (actual - typical)
    usual_miss = np.hypot(_past_quantile(np.abs(miss), MISS_DAYS, 0.75, LEAST_DAYS), least_miss)
    # The forecast is off after an odd day or a holiday. A return to normal is not unusual.
    scaled: Floats = miss.clip(from_typical.clip(max=0), from_typical.clip(min=0)) / usual_miss
    return scaled


def _days_before(values: Floats, days: int) -> Floats:
    """Give each row the `days` rows before it, along a new last axis. NaN precedes the first."""
    before = np.full((days, *values.shape[1:]), np.nan)
    return sliding_window_view(np.concatenate([before, values[:-1]], dtype="f"), days, axis=0)


def _past_quantile(values: Floats, days: int, share: float = 0.5, least_days: int = 1) -> Floats:
    """Return for each row a quantile of the days before it. `np.nanquantile` is far slower."""
    windows = np.sort(_days_before(values, days))
    known = np.isfinite(windows).sum(axis=-1, keepdims=True)
    position = share * np.maximum(known - 1, 0)
    low = np.take_along_axis(windows, np.floor(position).astype(int), axis=-1)
    high = np.take_along_axis(windows, np.ceil(position).astype(int), axis=-1)
    return np.where(known >= least_days, low + (high - low) * (position % 1), np.nan)[..., 0]


def _without_the_sun(actual_w: Floats, expected_w: Floats, sun_w: Floats) -> Floats:
    """Return actual and expected net flow (2, days, 24) as a load would show it.

    What more or less sun can account for is no surprise, and export is no quiet hour.
    """
    unlit_w = np.maximum(expected_w, expected_w[:, ~DAYLIGHT].mean(axis=1)[:, None])
    brightest_w = np.fmin.reduce(_days_before(actual_w, BRIGHTEST_OF_DAYS), axis=2)
    change_w, leeway_w = sun_w[:, 0], SUN_LEEWAY * np.abs(sun_w[:, 1])
    is_measured = np.isfinite(leeway_w)
    # The forecast may have followed only part of a change in the sun.
    below_w = np.where(is_measured, change_w.clip(max=0) / 2 - leeway_w, brightest_w - expected_w)
    above_w = np.where(is_measured, change_w.clip(min=0) / 2 + leeway_w, unlit_w - expected_w)
    missed_w = actual_w - expected_w
    explained_w = missed_w.clip(np.fmin(below_w, 0), above_w) * DAYLIGHT
    return np.stack([unlit_w + missed_w - explained_w, unlit_w])


def _than(table: DayTable, row: int) -> str:
    """Say what a day is compared with, such as "than expected for an 8 °C Monday"."""
    kind = "a"
    if np.isfinite(table.temperature_c[row]):
        mean_c = round(float(table.temperature_c[row]))
        kind = f"{'an' if mean_c in (8, 11, 18) else 'a'} {mean_c} °C"
    sun = ", allowing for the sun" if table.net[row] else ""
    return f"than expected for {kind} {WEEKDAYS[table.date_of(row).weekday()]}{sun}"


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
        start, end = _hours_of(excess_kwh, ALL_DAY)
    within_kwh, hours = excess_kwh[start:end].sum(), f"{start:02}:00-{end:02}:00"
    if total_kwh < within_kwh / 2:
        reason = f"{within_kwh:.1f} kWh {compared} during {hours}, offset at other times"
        return Unusual(reason, (start, end))
    if end - start >= WHOLE_DAY_HOURS:
        return Unusual(f"{total_kwh:.1f} kWh {compared}, {WHOLE_DAY}")
    share = f"{within_kwh:.1f} kWh of it" if within_kwh < total_kwh / 2 else "mostly"
    return Unusual(f"{total_kwh:.1f} kWh {compared}, {share} {hours}", (start, end))


def _hours_of(excess_kwh: Floats, suspect: slice) -> tuple[int, int]:
    """Return the run of hours that holds the excess, starting the search within `suspect`."""
    running_kwh = np.concatenate([[0], excess_kwh[suspect].cumsum()])
    starts, ends = np.triu_indices(len(running_kwh), 1)
    best = np.argmax((running_kwh[ends] - running_kwh[starts]) / (ends - starts) ** INSIDE_SHARE)
    start, end = int(starts[best]) + suspect.start, int(ends[best]) + suspect.start
    least_kwh = OUTSIDE_SHARE * excess_kwh[start:end].mean()
    while start > 0 and excess_kwh[start - 1] >= least_kwh:
        start -= 1
    while end < 24 and excess_kwh[end] >= least_kwh:
        end += 1
    return start, end
