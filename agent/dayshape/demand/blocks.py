"""History cut into blocks of 24 hours that end when a forecast is made.

Block `r` holds the 24 hours before `hour` o'clock on day `r`, so a forecast made then may read
blocks up to `r` and nothing else. That one rule is what keeps a backtest from looking ahead.
"""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from dayshape.demand.announced import spent_extra_kwh
from dayshape.demand.days import (
    HOURS,
    Days,
    Flags,
    Floats,
    Ints,
    filled,
    mean_weather,
    row_before,
)

MIN_KNOWN_HOURS: Final = 12
# Each hour of the blank block. Only a replay of a home's very first hours ever rests on it.
BLANK_KWH: Final = 0.4
# An outage ages what came before it, but by no more than this: it is still all there is.
LONGEST_STEP_DAYS: Final = 14


@dataclass(frozen=True)
class Blocks:
    """The usable blocks, oldest first. The first is a blank that stands for "none yet"."""

    hour: int
    row: Ints  # (blocks,), the day on which each ends; -1 for the blank
    clock: Ints  # (blocks,), in days, for ageing
    kwh: Floats  # (blocks, 24), oldest hour first, gaps filled and announced extras taken out
    change_kwh: Floats  # (blocks, 23), from each hour to the next; NaN beside a gap
    known: Floats  # (blocks,), the share of hours that needed no filling
    measured: Flags  # (blocks,), whether enough was measured to tell how lively the house was
    weather: Floats  # (blocks, 3)
    exports: Flags  # (blocks,)

    @classmethod
    def cut(cls, days: Days, hour: int) -> Self:
        def ending_now(hourly: Floats) -> Floats:
            day_before = row_before(hourly)
            day_before[np.diff(days.ordinal, prepend=0) != 1] = np.nan
            return np.concatenate([day_before[:, hour:], hourly[:, :hour]], axis=1)

        kwh = ending_now(days.kwh - spent_extra_kwh(days))
        at_home = ending_now(np.where(days.away[:, None], np.nan, days.kwh))
        usable = np.isfinite(at_home).sum(axis=1) >= MIN_KNOWN_HOURS
        known_h = np.isfinite(kwh).sum(axis=1)
        # Until a day at home has been seen, days away are better than none.
        usable |= (np.cumsum(usable) == 0) & (known_h >= MIN_KNOWN_HOURS)
        rows = np.flatnonzero(usable)
        measured_h = np.nansum(ending_now(days.measured.astype(np.float64))[rows], axis=1)
        steps = np.diff(days.ordinal[rows], prepend=0).clip(max=LONGEST_STEP_DAYS)
        return cls(
            hour=hour,
            row=np.r_[-1, rows],
            clock=np.r_[0, np.cumsum(steps)],
            kwh=np.vstack([np.full(HOURS, BLANK_KWH), filled(kwh[rows])]),
            change_kwh=np.vstack([np.zeros(HOURS - 1), np.abs(np.diff(kwh[rows]))]),
            known=np.r_[1, known_h[rows] / HOURS],
            measured=np.r_[False, measured_h >= 0.75 * HOURS],
            weather=np.vstack([np.full(3, np.nan), mean_weather(ending_now(days.weather))[rows]]),
            exports=np.r_[False, np.r_[False, days.exports][rows]],
        )

    def latest(self, rows: Ints) -> Ints:
        """Return the newest block that had ended on each of the days `rows`."""
        return np.searchsorted(self.row[1:], rows, side="right")

    def on_the_clock(self, hourly: Floats) -> Floats:
        """Reorder the last axis from a block's order to 00:00 first."""
        return np.roll(hourly, self.hour, axis=-1)
