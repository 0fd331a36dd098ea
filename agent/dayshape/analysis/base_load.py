"""Base load, which is what is always on, and lasting steps in it, such as a new appliance.

A day's quietest hours hold the base load, and in winter perhaps a heat pump too. So base load is
the power of those hours, but no more than on the latest mild days or, where there are too few to
go by, in the quietest weeks of the past year. A step up that is too steady and sudden to be the
weather's doing raises that ceiling at once.
"""

from datetime import date, timedelta
from typing import Final, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dayshape.arrays import Flags, Floats
from dayshape.records.days import LastingChange

# Whole hours, so that a fridge's cycles and the meter's resolution make no difference.
QUIET_HOURS: Final = 3
# Behind a net meter, only these hours are free of solar power.
DARK_HOURS: Final = (0, 1, 2, 3, 4, 22, 23)
# The ceiling is a median of this many days, so a bad week does not set it.
QUIET_DAYS: Final = 21
MEMORY_DAYS: Final = 365
# Daily means at which little is heated or cooled.
MILD_C: Final = (15, 21)
# Quiet hours that follow the weather this closely are heating or cooling.
WEATHER_CORRELATION: Final = 0.7

DAYS_BEFORE: Final = 28
# A fall must outlast a holiday.
DAYS_FOR_RISE: Final = 10
DAYS_FOR_FALL: Final = 21
REPORTED_DAYS: Final = 42
LEAST_STEP_W: Final = 40
LEAST_STEP_SHARE: Final = 0.2
# The median deviation between days, on either side of a step: the step must be this many of
# them, and they at most this share of the step, the old level or a typical one.
LEAST_STEP_DEVIATIONS: Final = 4
STEADY_SHARE: Final = 0.1
TYPICAL_W: Final = 250
# The share of days that must be on their own side of the step's midpoint.
AGREEMENT: Final = 0.85
# A step that comes with this much harsher or milder weather is put down to it.
WEATHER_STEP_C: Final = 3
# When use as a whole moves by this many times the step, people have left or come home.
OCCUPANCY_RATIO: Final = 2.5


class BaseLoads(NamedTuple):
    power_w: Floats  # (days,), NaN where it is not known
    changes: dict[int, LastingChange]  # by row, while each is news


class _Step(NamedTuple):
    start: int  # its first day
    found: int  # the day on which it had lasted long enough
    old_w: float
    new_w: float


def base_loads(hourly_w: Floats, net: Flags, temperature_c: Floats, first: date) -> BaseLoads:
    """Judge consecutive days, (days, 24), each on the days up to it. NaN is not known."""
    usable = ~net[:, None] | np.isin(np.arange(24), DARK_HOURS)
    ordered_w = np.sort(np.where(usable, hourly_w, np.nan), axis=1)
    rows = np.flatnonzero(np.isfinite(ordered_w[:, QUIET_HOURS - 1]))
    power_w = np.full(len(hourly_w), np.nan)
    if not len(rows):
        return BaseLoads(power_w, {})
    quiet_w = np.maximum(ordered_w[rows, :QUIET_HOURS].mean(axis=1, dtype=np.float64), 0)
    mean_w = np.nanmean(ordered_w[rows], axis=1)
    harshness_c = np.abs(temperature_c[rows] - np.clip(temperature_c[rows], *MILD_C))

    steps = _steps(quiet_w, mean_w, harshness_c)
    ceilings_w, raised_w = _ceilings_w(quiet_w, harshness_c), quiet_w.copy()
    for step in steps:
        if step.new_w > step.old_w:
            raised_w[: step.start] += step.new_w - step.old_w
            ceilings_w[step.found :] = _ceilings_w(raised_w, harshness_c)[step.found :]
    power_w[rows] = np.minimum(quiet_w, ceilings_w)
    changes = {}
    for step in steps:
        change = _change(step, first + timedelta(days=int(rows[step.start])))
        stepped = (quiet_w - step.old_w) / (step.new_w - step.old_w) > 0.5
        for day in range(step.found, len(rows)):
            if (
                rows[day] - rows[step.start] >= REPORTED_DAYS
                or not stepped[day - 2 : day + 1].any()
            ):
                break
            changes[int(rows[day])] = change
    return BaseLoads(power_w, changes)


def _ceilings_w(quiet_w: Floats, harshness_c: Floats) -> Floats:
    """Return the most that can be always on; NaN where only heated or cooled days were seen."""
    medians_w = np.full(MEMORY_DAYS - 1 + len(quiet_w), np.inf)
    if len(quiet_w) >= QUIET_DAYS:
        medians_w[MEMORY_DAYS + QUIET_DAYS - 2 :] = _running_medians(quiet_w)
    ceilings_w: Floats = sliding_window_view(medians_w, MEMORY_DAYS).min(axis=1)

    mild_w, mild_days = quiet_w[harshness_c == 0], np.cumsum(harshness_c == 0)
    if (enough := mild_days >= QUIET_DAYS).any():
        ceilings_w[enough] = _running_medians(mild_w)[mild_days[enough] - QUIET_DAYS]
    early = np.flatnonzero(np.isfinite(harshness_c) & ~enough)
    for day in early[_follows(quiet_w[early], harshness_c[early].astype(float))]:
        ceilings_w[day] = np.median(mild_w[: mild_days[day]]) if mild_days[day] else np.nan
    return ceilings_w


def _running_medians(values: Floats) -> Floats:
    medians: Floats = np.median(sliding_window_view(values, QUIET_DAYS), axis=1)
    return medians


def _follows(quiet_w: Floats, harshness_c: Floats) -> Flags:
    """Say whether, up to each day, the weather drove a good part of the quiet hours' power."""
    count = np.arange(1, len(quiet_w) + 1)
    mean_w, mean_c = np.cumsum(quiet_w) / count, np.cumsum(harshness_c) / count
    covariance = np.cumsum(quiet_w * harshness_c) / count - mean_w * mean_c
    # The floors keep a constant from following anything.
    variance_w = (np.cumsum(quiet_w**2) / count - mean_w**2).clip(min=1e-3)
    variance_c = (np.cumsum(harshness_c**2) / count - mean_c**2).clip(min=1e-3)
    follows: Flags = (
        (count >= DAYS_FOR_RISE)
        & (covariance > WEATHER_CORRELATION * np.sqrt(variance_w * variance_c))
        & (covariance / variance_c * mean_c > LEAST_STEP_SHARE * mean_w)
    )
    return follows


def _steps(quiet_w: Floats, mean_w: Floats, harshness_c: Floats) -> list[_Step]:
    """Return the lasting steps in order, each once, as it was first seen."""
    found = _sudden_steps(quiet_w, DAYS_FOR_RISE, 1) + _sudden_steps(quiet_w, DAYS_FOR_FALL, -1)
    steps: list[_Step] = []
    for step in sorted(found, key=lambda step: step.found):
        before = slice(max(step.start - DAYS_BEFORE, 0), step.start)
        after = slice(step.start, step.found + 1)
        step_w = step.new_w - step.old_w
        # NaN, for want of weather, explains nothing.
        harsher_c = harshness_c[after].mean() - harshness_c[before].mean()
        is_weather = harsher_c * np.sign(step_w) > WEATHER_STEP_C
        moved_w = np.median(mean_w[after]) - np.median(mean_w[before])
        is_occupancy = moved_w / step_w > OCCUPANCY_RATIO
        is_repeat = steps and step.start <= steps[-1].found
        if not (is_weather or is_occupancy or is_repeat):
            steps.append(step)
    return steps


def _sudden_steps(quiet_w: Floats, days_after: int, sign: int) -> list[_Step]:
    """Return every day from which power stood clearly higher, or lower, for `days_after`."""
    # A short history has only half of the days before.
    padded_w = np.pad(quiet_w, (DAYS_BEFORE // 2, 0), "symmetric")
    if len(padded_w) < DAYS_BEFORE + days_after:
        return []
    windows_w = sliding_window_view(padded_w, DAYS_BEFORE + days_after)
    before_w, after_w = windows_w[:, :DAYS_BEFORE], windows_w[:, DAYS_BEFORE:]
    old_w, new_w = (np.median(side, axis=1, keepdims=True) for side in (before_w, after_w))
    deviation_w = np.maximum(
        np.median(np.abs(before_w - old_w), axis=1), np.median(np.abs(after_w - new_w), axis=1)
    )
    least_w = np.maximum(LEAST_STEP_SHARE * old_w[:, 0], LEAST_STEP_DEVIATIONS * deviation_w)
    step_w = sign * (new_w - old_w)[:, 0]
    # Heating can hold a level for a while too, but never as steadily.
    is_steady = deviation_w <= STEADY_SHARE * np.maximum(old_w[:, 0], step_w).clip(min=TYPICAL_W)
    stepped = sign * (windows_w - (old_w + new_w) / 2) > 0
    # A seasonal slope also divides the days, but is at its midpoint where the step should be.
    jump_w = sign * (np.median(after_w[:, :5], axis=1) - np.median(before_w[:, -5:], axis=1))
    holds = (
        (step_w >= np.maximum(least_w, LEAST_STEP_W))
        & is_steady
        & (jump_w > 0.7 * step_w)
        & (stepped[:, DAYS_BEFORE:].mean(axis=1) >= AGREEMENT)
        & (stepped[:, :DAYS_BEFORE].mean(axis=1) <= 1 - AGREEMENT)
        & stepped[:, DAYS_BEFORE]
        & stepped[:, -1]
    )
    return [
        _Step(start, start + days_after - 1, float(old_w[n, 0]), float(new_w[n, 0]))
        for n in np.flatnonzero(holds).tolist()
        for start in [n + DAYS_BEFORE // 2]
    ]


def _change(step: _Step, since: date) -> LastingChange:
    step_w = step.new_w - step.old_w
    return LastingChange(
        measure="base_load",
        since=since,
        change_w=round(step_w),
        text=f"Base load {'up' if step_w > 0 else 'down'} {abs(step_w):.0f} W since "
        f"{since.day} {since:%B %Y}, about {abs(step_w) * 24 / 1000:.1f} kWh a day",
    )
