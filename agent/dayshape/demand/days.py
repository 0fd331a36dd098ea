"""What the forecaster knows of a home: consecutive or scattered days, hour by hour."""

from dataclasses import dataclass, fields
from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

HOURS: Final = 24
# Keeps ratios finite for a meter that reads zero. It is far below any real day's use.
TINY_KWH: Final = 1e-4
FILL_DAYS: Final = 14


@dataclass(frozen=True)
class Days:
    """Local days, oldest first, on the wall-clock grid."""

    ordinal: Ints  # (days,), as `date.toordinal` counts
    kwh: Floats  # (days, 24), for a whole hour at that hour's mean power; NaN if unknown
    length_h: Floats  # (days, 24): 1, but 0 for a skipped hour and 2 for a repeated one
    measured: Flags  # (days, 24), False where a counter only bridged an outage
    weather: Floats  # (days, 24, 3): °C, %, m/s; NaN if unknown
    exports: Flags  # (days,), whether the day's basis is `net`
    holiday: Flags  # (days,)
    away: Flags  # (days,), as announced
    extra_kwh: Floats  # (days,), as announced

    def __len__(self) -> int:
        return len(self.ordinal)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    @property
    def weekday(self) -> Ints:
        """Return 0 for Monday to 6 for Sunday."""
        return (self.ordinal - 1) % 7

    @property
    def daily_weather(self) -> Floats:
        return mean_weather(self.weather)

    @property
    def totals_kwh(self) -> Floats:
        """Return each day's energy, or NaN if more than two of its hours are unknown."""
        known_h = np.where(np.isfinite(self.kwh), self.length_h, 0).sum(axis=1)
        length_h = self.length_h.sum(axis=1)
        energy = np.nansum(self.kwh * self.length_h, axis=1) * length_h / np.maximum(known_h, 1)
        return np.where(known_h >= np.maximum(length_h - 2, 1), energy, np.nan)


def known_mean(values: Floats, axis: int) -> Floats:
    """Average what is not NaN, giving NaN where nothing is known."""
    count = np.isfinite(values).sum(axis=axis)
    return np.where(count > 0, np.nansum(values, axis=axis) / np.maximum(count, 1), np.nan)


def by_quarter(hourly: Floats) -> Floats:
    """Average weather (days, 24, 3) over each six hours, which evens out sparse readings."""
    return known_mean(hourly.reshape(-1, 4, HOURS // 4, 3), axis=2)


def mean_weather(hourly: Floats) -> Floats:
    """Turn (days, 24, 3) into (days, 3)."""
    return known_mean(by_quarter(hourly), axis=1)


def trailing_mean(values: Floats, count: int) -> Floats:
    """Average the known values in each row and the `count - 1` before it, column by column."""

    def trailing_sum(terms: Floats) -> Floats:
        # Not a difference of running sums, whose rounding would depend on the distant past.
        summed = terms.copy()
        for lag in range(1, count):
            summed[lag:] += terms[:-lag]
        return summed

    known = trailing_sum(np.isfinite(values).astype(np.float64))
    return np.where(known > 0, trailing_sum(np.nan_to_num(values)) / np.maximum(known, 1), np.nan)


def filled(kwh: Floats) -> Floats:
    """Fill gaps in (days, 24) with that hour's recent mean, or else with the day's own."""
    # The last few days come first: they know of an empty house or a cold spell.
    usual = trailing_mean(kwh, 4)
    usual = np.where(np.isfinite(usual), usual, trailing_mean(kwh, FILL_DAYS))
    usual = np.where(np.isfinite(usual), usual, known_mean(kwh, axis=1)[:, None])
    return np.where(np.isfinite(kwh), kwh, usual)


def row_before(values: Floats) -> Floats:
    """Move every row one down, leaving the first unknown."""
    return np.concatenate([np.full_like(values[:1], np.nan), values[:-1]])
