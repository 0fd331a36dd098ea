"""Past days as examples to learn from: what was known before each, and what then happened."""

from dataclasses import dataclass, fields
from typing import Final, Self

import numpy as np

from dayshape.demand.announced import spent_extra_kwh
from dayshape.demand.days import HOURS, Days, Floats, Ints, filled
from dayshape.demand.model import TODAY_SIGNALS
from dayshape.demand.predict import give
from dayshape.demand.situations import Situations, situations
from dayshape.demand.today import today_signals

LEARNING_DAYS: Final = 730
HALF_LIFE_DAYS: Final = 365
MIN_EXAMPLE_HOURS: Final = 18
# The miss of a single hour counts up to this many of the day's mean hourly spreads.
LARGEST_HOURLY_MISS: Final = 8.0


@dataclass(frozen=True)
class Examples:
    """n days as seen from one horizon. Least-squares sums are kept by day, to be weighed later."""

    seen: Situations
    ordinal: Ints
    weather: Floats  # (n, 3), as observed
    total_kwh: Floats  # of a 24-hour day, without announced extras
    hourly_kwh: Floats  # (n, 24)
    shape_gram: Floats  # (n, signals, signals)
    shape_moment: Floats  # (n, signals)

    def __len__(self) -> int:
        return len(self.ordinal)

    def before(self, ordinal: int, days: int = LEARNING_DAYS) -> Self:
        """Keep the days that a model trained on that day may learn from."""
        kept = slice(*np.searchsorted(self.ordinal, [ordinal - days, ordinal]))
        return type(self)(*(getattr(self, field.name)[kept] for field in fields(self)))

    @property
    def fading(self) -> Floats:
        return 0.5 ** ((self.ordinal[-1:] - self.ordinal) / HALF_LIFE_DAYS)


def ordinary_days(days: Days) -> tuple[Ints, Floats]:
    """Return the rows and hours (n, 24) of nearly complete days not announced as away."""
    rows = np.flatnonzero((np.isfinite(days.kwh).sum(axis=1) >= MIN_EXAMPLE_HOURS) & ~days.away)
    return rows, filled((days.kwh - spent_extra_kwh(days))[rows])


def examples(days: Days, ahead_h: int) -> Examples:
    rows, hourly_kwh = ordinary_days(days)
    seen = situations(days, rows, ahead_h)
    timely = (seen.known_days > 0) & (seen.ahead_h == ahead_h)
    seen, hourly_kwh = seen[timely], hourly_kwh[timely]
    # The total is forecast apart, so the shape is judged with every total made right.
    shares = give(seen)
    inputs = seen.shapes_kwh - shares[:, :, None] * seen.shapes_kwh.sum(axis=1)[:, None]
    missed = _capped(hourly_kwh - seen.profile_kwh, seen)
    missed -= shares * missed.sum(axis=1)[:, None]
    return Examples(
        seen=seen,
        ordinal=days.ordinal[seen.row],
        weather=days.daily_weather[seen.row],
        total_kwh=hourly_kwh.sum(axis=1),
        hourly_kwh=hourly_kwh,
        shape_gram=inputs.mT @ inputs,
        shape_moment=(missed[:, None] @ inputs)[:, 0],
    )


class Lessons:
    """A home's days and their examples. None depends on a later day, so a backtest shares them."""

    def __init__(self, days: Days) -> None:
        self.days, self.ordinary, self.daily_weather = days, ordinary_days(days), days.daily_weather
        self._examples: dict[int, Examples] = {}

    def at(self, ahead_h: int) -> Examples:
        if ahead_h not in self._examples:
            self._examples[ahead_h] = examples(self.days, ahead_h)
        return self._examples[ahead_h]

    def days_before(self, ordinal: int) -> int:
        """Count the ordinary days before this one."""
        return int(np.searchsorted(self.days.ordinal[self.ordinary[0]], ordinal))


def today_sums(past: Examples, forecast_kwh: Floats) -> tuple[Floats, Floats]:
    """Return X'X and X'y for the gain on each hour ahead, in units of the home's hourly spread."""
    spread_kwh = past.seen.hour_spread_kwh
    missed = past.hourly_kwh - forecast_kwh
    target = _capped(missed, past.seen)
    count = len(TODAY_SIGNALS)
    gram, moment = np.zeros((HOURS, count, count)), np.zeros((HOURS, count))
    for hour in range(2, HOURS, 2):
        inputs = today_signals(missed[:, :hour], spread_kwh).swapaxes(0, 1)
        gram[: HOURS - hour] += inputs.mT @ inputs
        moment[: HOURS - hour] += (target.T[hour:, None] @ inputs)[:, 0]
    return gram / spread_kwh.mean() ** 2, moment / spread_kwh.mean() ** 2


def _capped(missed_kwh: Floats, seen: Situations) -> Floats:
    limit = LARGEST_HOURLY_MISS * seen.hour_spread_kwh.mean(axis=1)[:, None]
    return missed_kwh.clip(-limit, limit)
