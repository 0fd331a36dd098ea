"""Words for a pattern: a name from its shape and size, and when it usually comes."""

from bisect import bisect, bisect_left
from collections.abc import Collection
from typing import Final

import numpy as np

from dayshape.arrays import Flags, Floats, Ints, daily_kwh
from dayshape.patterns.divergence import divergence
from dayshape.patterns.mixture import FLOOR_W
from dayshape.patterns.model import WEEKDAYS

MONTHS: Final = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
PERIODS: Final = ("night", "morning", "midday", "afternoon", "evening", "late evening")
PERIOD_ENDS_H: Final = (5, 11, 14, 17, 21)
# Against the home's median day.
SIZE_EDGES: Final = (0.6, 0.87, 1.15, 1.6)
SIZES: Final = ("very light", "light", "medium", "heavy", "very heavy")
FLAT_SIZES: Final = ("very low", "low", "medium", "high", "very high")
# Against the day's mean power.
PEAK_RATIO: Final = 1.3
# Divergence per kWh. Growing by half, or a typical peak moving by three hours, is about this.
OUTGROWN: Final = 0.08


def name_pattern(hourly_w: Floats, typical_kwh: float, taken: Collection[str]) -> str:
    """Return the shortest fitting name that is not taken, such as "evening peak, heavy"."""
    energy_kwh = float(daily_kwh(hourly_w))
    size = bisect_left([edge * typical_kwh for edge in SIZE_EDGES], energy_kwh)
    hours = _peak_hours(hourly_w)
    periods = [PERIODS[bisect(PERIOD_ENDS_H, hour)] for hour in sorted(hours)]
    if hours:
        shape = " and ".join(periods) + (" peaks" if len(hours) > 1 else " peak")
        names = [f"{shape}, {SIZES[size]}", f"{shape}, {SIZES[size]}, top at {hours[0]:02}:00"]
    else:
        names = [f"flat and {FLAT_SIZES[size]}"]
    names.append(f"{names[0]}, about {energy_kwh:.0f} kWh")
    names += [f"{names[0]} ({number})" for number in range(2, len(taken) + 2)]
    return next(name for name in names if name not in taken)


def has_outgrown(hourly_w: Floats, named_for_w: Floats) -> bool:
    """Say whether a pattern has drifted so far, over many retrainings, that its name misleads."""
    now_w, then_w = hourly_w + FLOOR_W, named_for_w + FLOOR_W
    return bool(divergence(now_w, then_w) > OUTGROWN * daily_kwh(now_w + then_w) / 2)


def _peak_hours(hourly_w: Floats) -> list[int]:
    """Return the hour of the main peak and of a clear second one; none for a flat day."""
    smooth = np.convolve(np.pad(hourly_w, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    top, mean = int(smooth.argmax()), smooth.mean()
    if smooth[top] <= PEAK_RATIO * mean:
        return []
    for hour in np.argsort(-smooth, kind="stable").tolist():
        first, last = sorted((hour, top))
        high = smooth[hour] - mean > 0.4 * (smooth[top] - mean)
        # A peak that spans midnight shows at both ends of the day.
        apart = smooth[first : last + 1].min() < 0.75 * smooth[hour] and last - first < 20
        if high and apart and bisect(PERIOD_ENDS_H, hour) != bisect(PERIOD_ENDS_H, top):
            return [top, hour]
    return [top]


def usual_weekdays(members: Flags, weekdays: Ints) -> list[str]:
    """Return the weekdays on which `members` are more common than chance explains."""
    if not _depends_on(members, weekdays, critical=16.8):
        return []
    return [name for day, name in enumerate(WEEKDAYS) if _lift(members, weekdays == day) > 1.1]


def usual_season(members: Flags, months: Ints) -> str | None:
    """Return the run of months, counted from 0, in which `members` mostly fall, if any."""
    if not _depends_on(members, months, critical=24.7):
        return None
    observed = np.bincount(months, minlength=12)
    rates = np.bincount(months[members], minlength=12) / np.maximum(observed, 1)
    above = np.where(observed, rates - rates[observed > 0].mean(), 0)
    runs = ((first + np.arange(length)) % 12 for length in range(1, 9) for first in range(12))
    run = max(runs, key=lambda run: round(above[run].sum(), 9))
    if rates[run].sum() < 0.7 * rates.sum() or _lift(members, np.isin(months, run)) < 1.3:
        return None
    return " to ".join(dict.fromkeys((MONTHS[run[0]], MONTHS[run[-1]])))


def _lift(members: Flags, within: Flags) -> float:
    return float(members[within].mean() / members.mean()) if within.any() else 0


def _depends_on(members: Flags, kinds: Ints, critical: float) -> bool:
    """Pearson's chi-squared test of independence; `critical` is its value at 1%."""
    share = members.mean()
    observed = np.bincount(kinds)
    excess = np.bincount(kinds, members) - share * observed
    return bool((excess**2 / np.maximum(observed, 1)).sum() > critical * share * (1 - share))
