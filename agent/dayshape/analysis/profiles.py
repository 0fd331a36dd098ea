"""Days as power through the day, with their gaps dealt with, ready to be compared."""

from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dayshape.analysis.table import DayTable
from dayshape.arrays import Flags, Floats, coarsen
from dayshape.patterns.mixture import FLOOR_W
from dayshape.patterns.model import PatternModel
from dayshape.records.readings import HOUR_S, SLOTS_PER_DAY, SLOTS_PER_HOUR

# A day with more than six hours unmeasured gets no verdict.
LEAST_COVERAGE: Final = 0.75
# Readings further apart than this, such as daily totals, say nothing of a day's shape.
MAX_STEP_H: Final = 3
# Patterns from other homes are scaled by this many recent days.
LEVEL_DAYS: Final = 28
# A day with this many times the usual use in its quiet and its busy hours alike has a wrong unit.
WILD_RATIO: Final = 4
# No house holds its power this steady for hours on end, with more than its base load running.
STUCK_HOURS: Final = 12
STUCK_SHARE: Final = 0.002


@dataclass(frozen=True)
class Profiles:
    """The rows of a `DayTable`. Only `judged` days have a meaningful `power_w`."""

    power_w: Floats  # (days, 288), export negative; gaps are filled from their surroundings
    seen: Floats  # (days, 288), the measured share of each slot
    coverage: Floats  # (days,)
    step_h: Floats  # (days,)
    judged: Flags  # (days,)
    measured_hourly_w: Floats  # (days, 24); NaN in a gap, and on a day that is not judged
    totalled: Flags  # (days,), enough of the energy is known, though perhaps not its shape
    net: Flags  # (days,), whether the home has been exporting

    @property
    def imports_w(self) -> Floats:
        """Return power without export, since a distribution cannot be negative."""
        imports_w: Floats = np.maximum(self.power_w, 0)
        return imports_w


def day_profiles(table: DayTable) -> Profiles:
    """Return mean power by wall-clock slot.

    A repeated hour holds the mean of its two passes and a skipped one is a gap, so that a
    clock change makes no peak or dip.
    """
    coverage = table.covered.sum(axis=1) / np.maximum(table.length.sum(axis=1), 1)
    step_h = table.step_s / HOUR_S
    judged = (coverage >= LEAST_COVERAGE) & (step_h <= MAX_STEP_H)
    totalled = table.known.sum(axis=1) >= LEAST_COVERAGE * np.maximum(table.length.sum(axis=1), 1)
    known = table.known > 0.01
    power_w = np.where(known, table.energy_wh * SLOTS_PER_HOUR / np.maximum(table.known, 0.01), 0)
    for row in np.flatnonzero(totalled & ~known.all(axis=1)):
        _fill_gaps(power_w[row], known[row])
    seen = np.minimum(table.covered, 1)
    measured = judged[:, None] & (coarsen(seen, 24) >= 0.5)
    return Profiles(
        power_w=power_w,
        seen=seen,
        coverage=coverage,
        step_h=step_h,
        judged=judged,
        measured_hourly_w=np.where(measured, coarsen(power_w, 24), np.nan),
        totalled=totalled,
        net=table.net,
    )


def doubtful_days(profiles: Profiles) -> Flags:
    """Return the days that look like a meter's fault: stuck, dead, reversed or far too high.

    Nothing is learned from these, so a real day among them costs little. The day on either side
    of a run is doubtful too, since a fault seldom begins at midnight.
    """
    doubtful = np.zeros(len(profiles.judged), bool)
    if not profiles.judged.any():
        return doubtful
    hourly_w = coarsen(profiles.power_w[profiles.judged], 24)
    # Low, middle and high hours of each day, and the same of the days in the months around it.
    levels_w = np.sort(np.abs(hourly_w))[:, [2, 12, 21]]
    around = sliding_window_view(np.pad(levels_w, [(45, 45), (0, 0)], "symmetric"), 91, axis=0)
    usual_w = np.median(around, axis=2) + FLOOR_W
    night_w = np.median(hourly_w[:, :5], axis=1)
    spans_w = sliding_window_view(hourly_w, STUCK_HOURS, axis=1)
    steady = np.ptp(spans_w, axis=2) <= STUCK_SHARE * spans_w[..., 0]
    doubtful[profiles.judged] = (
        (steady & (spans_w[..., 0] > 2 * usual_w[:, :1])).any(axis=1)
        | (hourly_w == 0).all(axis=1)
        | (night_w < 0) & (np.median(night_w) > 0)
        | (levels_w > WILD_RATIO * usual_w).all(axis=1)
    )
    return np.convolve(doubtful, [1, 1, 1])[1:-1] > 0


def _fill_gaps(power_w: Floats, known: Flags) -> None:
    # The mean of the surrounding hour: a kettle on as the meter dropped out must not fill the gap.
    slots = np.flatnonzero(known)
    hour = np.ones(SLOTS_PER_HOUR + 1)
    sums, counts = (np.convolve(values, hour, "same")[slots] for values in (power_w, known))
    power_w[~known] = np.interp(np.flatnonzero(~known), slots, sums / counts, period=SLOTS_PER_DAY)


def daily_temperature_c(table: DayTable) -> Floats:
    """Return each day's mean, observed or else forecast; NaN with fewer than six hours known."""
    observed_c, forecast_c = table.weather[..., 0], table.weather_forecast[..., 0]
    hourly_c = np.where(np.isfinite(observed_c), observed_c, forecast_c)
    hours = np.isfinite(hourly_c).sum(axis=1)
    mean_c: Floats = np.nansum(hourly_c, axis=1) / np.where(hours >= 6, hours, np.nan)
    return mean_c


def recent_level_w(table: DayTable) -> float | None:
    """Return the mean imported power of the table's last days, if anything is known of them."""
    known = table.known[-LEVEL_DAYS:].sum(axis=1)
    if not known.any():
        return None
    imported_wh = np.maximum(table.energy_wh[-LEVEL_DAYS:], 0).sum(axis=1)[known > 0]
    daily_w = imported_wh / known[known > 0] * SLOTS_PER_HOUR
    usual = daily_w <= WILD_RATIO * np.median(daily_w)
    return max(float(np.average(daily_w[usual], weights=known[known > 0][usual])), FLOOR_W)


def scale_to_model(model: PatternModel, table: DayTable) -> float:
    """Return the factor that brings a home, as the table's last days show it, to the patterns."""
    if model.reference_w is None or (level_w := recent_level_w(table)) is None:
        return 1
    return model.reference_w / level_w
