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
from dayshape.records.results import LastingChange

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
# With no weather, so are those whose median deviation between days has always been past both of
# these, until that has gone on for longer than any season.
WANDERING_W: Final = 20
WANDERING_SHARE: Final = 0.03
SEASON_DAYS: Final = 210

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


class _Step(NamedTuple):
    found: int  # the day on which it had lasted long enough
    start: int
    old_w: float
    change_w: float


def base_loads(
    hourly_w: Floats, net: Flags, temperature_c: Floats, first: date
) -> tuple[Floats, dict[int, LastingChange]]:
    """Judge consecutive days, (days, 24), each on the days up to it. NaN is not known.

    Return each day's base load, and by its row any change that is still news on it.
    """
    usable = ~net[:, None] | np.isin(np.arange(24), DARK_HOURS)
    ordered_w = np.sort(np.where(usable, hourly_w, np.nan), axis=1)
    rows = np.flatnonzero(np.isfinite(ordered_w[:, QUIET_HOURS - 1]))
    power_w, changes = np.full(len(hourly_w), np.nan), dict[int, LastingChange]()
    if not len(rows):
        return power_w, changes
    quiet_w = np.maximum(ordered_w[rows, :QUIET_HOURS].mean(axis=1, dtype=np.float64), 0)
    harshness_c = np.abs(temperature_c[rows] - np.clip(temperature_c[rows], *MILD_C))
    days = np.array([quiet_w, np.nanmean(ordered_w[rows], axis=1), harshness_c])

    ceilings_w, raised_w, last_found = _ceilings_w(quiet_w, harshness_c), quiet_w.copy(), -1
    for step in sorted(_steps(days, DAYS_FOR_RISE, 1) + _steps(days, DAYS_FOR_FALL, -1)):
        if step.start <= last_found:
            continue  # the same step again
        last_found = step.found
        if step.change_w > 0:
            raised_w[: step.start] += step.change_w
            ceilings_w[step.found :] = _ceilings_w(raised_w, harshness_c)[step.found :]
        stepped = (quiet_w - step.old_w) / step.change_w > 0.5
        for day in range(step.found, rows.searchsorted(rows[step.start] + REPORTED_DAYS)):
            if not stepped[day - 2 : day + 1].any():
                break
            changes[int(rows[day])] = _change(step, first + timedelta(int(rows[step.start])))
    power_w[rows] = np.minimum(quiet_w, ceilings_w)
    return power_w, changes


def _ceilings_w(quiet_w: Floats, harshness_c: Floats) -> Floats:
    """Return the most that can be always on; NaN where only heated or cooled days were seen."""
    medians_w, deviations_w = _spread(_latest(quiet_w, QUIET_DAYS, QUIET_DAYS // 2))
    day = np.arange(len(quiet_w))
    past_w = _latest(np.where(day < QUIET_DAYS - 1, np.nan, medians_w), MEMORY_DAYS, 0)
    ceilings_w: Floats = np.fmin.reduce(past_w, axis=1, initial=np.inf)

    is_steady = deviations_w <= np.maximum(WANDERING_W, WANDERING_SHARE * medians_w)
    is_heated = np.isfinite(medians_w) & (np.cumsum(is_steady) == 0) & (day < SEASON_DAYS)
    has_weather = np.isfinite(harshness_c)
    is_heated[has_weather] = _follows(quiet_w[has_weather], harshness_c[has_weather].astype(float))
    mild_w, mild_days = quiet_w[harshness_c == 0], np.cumsum(harshness_c == 0)
    recent_w = [np.median(mild_w[max(n + 1 - QUIET_DAYS, 0) : n + 1]) for n in range(len(mild_w))]
    by_mild_days = is_heated | (mild_days >= QUIET_DAYS)
    return np.where(by_mild_days, np.array([np.nan, *recent_w])[mild_days], ceilings_w)


def _follows(quiet_w: Floats, harshness_c: Floats) -> Flags:
    """Say whether, up to each day, the weather drove a good part of the quiet hours' power."""
    count = np.arange(1, len(quiet_w) + 1)
    terms = [quiet_w, harshness_c, quiet_w**2, harshness_c**2, quiet_w * harshness_c]
    mean_w, mean_c, square_w, square_c, product = np.cumsum(terms, axis=1) / count
    covariance = product - mean_w * mean_c
    # The floor keeps a constant from following anything.
    variance_w, variance_c = np.maximum([square_w - mean_w**2, square_c - mean_c**2], 1e-3)
    is_close = covariance > WEATHER_CORRELATION * np.sqrt(variance_w * variance_c)
    is_large = covariance / variance_c * mean_c > LEAST_STEP_SHARE * mean_w
    return np.asarray(is_close & is_large & (count >= DAYS_FOR_RISE))


def _latest(values: Floats, days: int, mirrored: int) -> Floats:
    """Give each day the `days` up to it, on a new last axis. NaN is before the history.

    The history is first lengthened by the mirror image of its first few days.
    """
    image = values[..., :mirrored][..., ::-1]
    before = np.full((*values.shape[:-1], days - 1 - image.shape[-1]), np.nan)
    return sliding_window_view(np.concatenate([before, image, values], axis=-1), days, axis=-1)


def _spread(windows_w: Floats) -> tuple[Floats, Floats]:
    """Return each row's median, and its median deviation from that."""
    medians_w = np.median(windows_w, axis=1)
    return medians_w, np.median(np.abs(windows_w - medians_w[:, None]), axis=1)


def _steps(days: Floats, days_after: int, sign: int) -> list[_Step]:
    """Return every day from which the quiet hours stood clearly higher, or lower, for a while."""
    windows = _latest(days, DAYS_BEFORE + days_after, DAYS_BEFORE // 2)
    before_w, mean_before_w, before_c = windows[..., :DAYS_BEFORE]
    after_w, mean_after_w, after_c = windows[..., DAYS_BEFORE:]
    (old_w, old_deviation_w), (new_w, new_deviation_w) = _spread(before_w), _spread(after_w)
    step_w, deviation_w = sign * (new_w - old_w), np.maximum(old_deviation_w, new_deviation_w)
    least_w = np.maximum(LEAST_STEP_SHARE * old_w, LEAST_STEP_DEVIATIONS * deviation_w)
    stepped = sign * (windows[0] - (old_w + new_w)[:, None] / 2) > 0
    jump_w = sign * (np.median(after_w[:, :5], axis=1) - np.median(before_w[:, -5:], axis=1))
    moved_w = sign * (np.median(mean_after_w, axis=1) - np.median(mean_before_w, axis=1))
    holds = (
        (step_w >= np.maximum(least_w, LEAST_STEP_W))
        # Heating can hold a level for a while too, but never as steadily.
        & (deviation_w <= STEADY_SHARE * np.maximum(old_w, step_w).clip(min=TYPICAL_W))
        # A seasonal slope also divides the days, but is at its midpoint where the step should be.
        & (jump_w > 0.7 * step_w)
        & (stepped[:, DAYS_BEFORE:].mean(axis=1) >= AGREEMENT)
        & (stepped[:, :DAYS_BEFORE].mean(axis=1) <= 1 - AGREEMENT)
        & stepped[:, [DAYS_BEFORE, -1]].all(axis=1)
        & (moved_w <= OCCUPANCY_RATIO * step_w)
        # NaN, for want of weather, explains nothing.
        & ~(sign * (after_c.mean(axis=1) - before_c.mean(axis=1)) > WEATHER_STEP_C)
    )
    return [
        _Step(day, day + 1 - days_after, float(old_w[day]), float(sign * step_w[day]))
        for day in np.flatnonzero(holds).tolist()
    ]


def _change(step: _Step, since: date) -> LastingChange:
    way, size_w = "up" if step.change_w > 0 else "down", abs(step.change_w)
    text = f"Base load {way} {size_w:.0f} W since {since.day} {since:%B %Y}"
    text += f", about {size_w * 24 / 1000:.1f} kWh a day"
    return LastingChange(measure="base_load", since=since, change_w=round(step.change_w), text=text)
