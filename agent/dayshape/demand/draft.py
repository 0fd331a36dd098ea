"""One day's forecast while it is adjusted. Every adjustment is booked as a named term."""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from dayshape.demand.days import TINY_KWH, Floats
from dayshape.demand.model import ERROR_SHARES, RANGE_SHARES
from dayshape.demand.predict import Prediction

LEANING: Final = "Leaning on the 7-day mean"
# An announced extra is taken to be right within about this share of itself.
EXTRA_DOUBT: Final = 0.2
# An extra that has not shown up by late evening cannot all be used in the minutes left.
LARGEST_EXTRA_KW: Final = 11.0


@dataclass
class Draft:
    hourly_kwh: Floats  # (24,), by wall-clock hour
    terms_kwh: dict[str, float]
    rules: list[tuple[str, float, float]]  # text, strength and kWh of each that fired
    errors_kwh: Floats  # at `ERROR_SHARES`
    class_edges_kwh: Floats
    least_kwh: float  # that the day can come to

    @classmethod
    def of(cls, prediction: Prediction, n: int, *, exports: bool) -> Self:
        firing = prediction.rules
        return cls(
            hourly_kwh=prediction.hourly_kwh[n],
            terms_kwh={name: float(kwh[n]) for name, kwh in prediction.terms_kwh.items()},
            rules=[
                (
                    firing.describe(n, rule),
                    float(firing.strength[n, rule]),
                    float(firing.kwh[n, rule]),
                )
                for rule in np.flatnonzero(firing.strength[n]).tolist()
            ],
            errors_kwh=prediction.errors_kwh[n],
            class_edges_kwh=prediction.class_edges_kwh[n],
            least_kwh=-np.inf if exports else 0,
        )

    @property
    def total_kwh(self) -> float:
        return float(self.hourly_kwh.sum())

    def adjust(self, term: str, hourly_kwh: Floats) -> None:
        """Change the curve to `hourly_kwh`, and book the difference under `term`."""
        change = float(hourly_kwh.sum()) - self.total_kwh
        self.terms_kwh[term] = self.terms_kwh.get(term, 0) + change
        self.hourly_kwh = hourly_kwh

    def lean(self, share: float, baseline_kwh: Floats) -> None:
        self.adjust(LEANING, self.hourly_kwh + share * (baseline_kwh - self.hourly_kwh))

    def add_extra(self, extra_kwh: float, open_h: Floats) -> None:
        """Spread an announced extra evenly over the time `open_h` (24,) still to come."""
        extra_kwh = min(extra_kwh, LARGEST_EXTRA_KW * float(open_h.sum()))
        if extra_kwh > 0:
            self.adjust("Announced extra", self.hourly_kwh + extra_kwh * open_h / open_h.sum())
            doubt = EXTRA_DOUBT * extra_kwh * (2 * np.array(ERROR_SHARES) - 1)
            self.errors_kwh = self.errors_kwh + doubt

    def _outcomes_kwh(self) -> Floats:
        """Return the totals that `ERROR_SHARES` of such days stay under."""
        return (self.total_kwh + self.errors_kwh).clip(min=self.least_kwh)

    def range_kwh(self) -> tuple[float, float]:
        low, high = np.interp(RANGE_SHARES, ERROR_SHARES, self._outcomes_kwh())
        return min(float(low), self.total_kwh), max(float(high), self.total_kwh)

    def class_probabilities(self) -> Floats:
        outcomes = self._outcomes_kwh().round(3) + TINY_KWH * np.array(ERROR_SHARES) - TINY_KWH
        below = np.interp(self.class_edges_kwh, outcomes, ERROR_SHARES, left=0, right=1)
        return np.diff(below, prepend=0, append=1)
