"""A day's base load, and lasting steps in it, such as a new appliance that is always on."""

from datetime import date, timedelta
from typing import Final

import numpy as np

from dayshape.arrays import Flags, Floats
from dayshape.records.days import LastingChange

# Whole hours, so that a fridge's cycles and the meter's resolution make no difference.
QUIET_HOURS: Final = 3
# Behind a net meter, only these hours are free of solar power.
DARK_HOURS: Final = (0, 1, 2, 3, 4, 22, 23)

# A step is reported from its tenth day, when it is no longer a week away, to its 42nd.
LEAST_DAYS_AFTER: Final = 10
MOST_DAYS_AFTER: Final = 42
LEAST_DAYS_BEFORE: Final = 14
MOST_DAYS_BEFORE: Final = 28
# One search finds one step, so the shorter spans are searched apart from older ups and downs.
SEARCHED_DAYS: Final = (42, 28, MOST_DAYS_AFTER + MOST_DAYS_BEFORE)
LEAST_STEP_W: Final = 25
LEAST_STEP_SHARE: Final = 0.1
# The share of days that must be on their own side of the step's midpoint.
AGREEMENT: Final = 0.85


def base_loads_w(hourly_w: Floats, net: Flags) -> Floats:
    """Return the mean of each day's quietest hours; NaN hours are unmeasured."""
    usable = ~net[:, None] | np.isin(np.arange(24), DARK_HOURS)
    quietest = np.sort(np.where(usable, hourly_w, np.nan), axis=1)[:, :QUIET_HOURS]
    base_w: Floats = np.maximum(quietest.mean(axis=1), 0)
    return base_w


def lasting_change(base_w: Floats, day: date) -> LastingChange | None:
    """Return a recent step that still holds in daily base loads that end on `day`."""
    return next(filter(None, (_step(base_w[-days:], day) for days in SEARCHED_DAYS)), None)


def _step(base_w: Floats, day: date) -> LastingChange | None:
    rows = np.flatnonzero(np.isfinite(base_w))
    values_w = base_w[rows]
    if len(rows) < LEAST_DAYS_BEFORE + LEAST_DAYS_AFTER:
        return None
    split = _likeliest_split(values_w)
    days_ago = len(base_w) - 1 - int(rows[split])
    before_w, after_w = values_w[:split][-MOST_DAYS_BEFORE:], values_w[split:]
    if (
        len(before_w) < LEAST_DAYS_BEFORE
        or len(after_w) < LEAST_DAYS_AFTER
        or days_ago >= MOST_DAYS_AFTER
    ):
        return None
    old_w, new_w = _median(before_w), _median(after_w)
    step_w = new_w - old_w
    if abs(step_w) < max(LEAST_STEP_W, LEAST_STEP_SHARE * old_w):
        return None
    progress = (values_w - old_w) / step_w
    stepped = progress > 0.5
    # A seasonal slope also divides the days, but is at its midpoint where the step should be.
    sudden = _median(progress[split:][:5]) - _median(progress[:split][-5:]) > 0.7
    kept_apart = min(stepped[split:].mean(), 1 - stepped[:split][-len(before_w) :].mean())
    if not (sudden and kept_apart >= AGREEMENT and stepped[-3:].any()):
        return None
    since = day - timedelta(days=days_ago)
    return LastingChange(
        measure="base_load",
        since=since,
        change_w=round(step_w),
        text=f"Base load {'up' if step_w > 0 else 'down'} {abs(step_w):.0f} W since "
        f"{since.day} {since:%B %Y}, about {abs(step_w) * 24 / 1000:.1f} kWh a day",
    )


def _likeliest_split(values: Floats) -> int:
    """Return the first index after the least-squares step, clipped so that no day dominates."""
    ordered, tenth = np.sort(values), len(values) // 10
    clipped = np.minimum(np.maximum(values, ordered[tenth]), ordered[-tenth - 1])
    before = np.arange(1, len(values))
    excess = np.cumsum(clipped - clipped.mean())[:-1]
    return int(np.argmax(excess**2 / (before * (len(values) - before)))) + 1


def _median(values: Floats) -> float:
    # Many times faster than np.median on a few values.
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2
