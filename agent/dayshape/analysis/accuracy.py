"""Score the forecasts that were stored when they were issued."""

from typing import Final

import numpy as np

from dayshape.demand.days import Days, Floats
from dayshape.demand.leaning import JUDGED_DAYS, lean_share
from dayshape.records.forecasts import Accuracy, Issue, IssuedForecast

SCORED_DAYS: Final = 28


class Scores:
    """The stored forecasts of one kind whose day is over and complete."""

    def __init__(self, stored: list[IssuedForecast], issue: Issue, days: Days, today: int) -> None:
        actual = dict(zip(days.ordinal.tolist(), days.totals_kwh.tolist(), strict=True))
        rows = [
            (today - ordinal, actual[ordinal], made.energy_kwh, made.baseline_kwh, made.model_kwh)
            for made in stored
            if made.issued == issue
            and 0 < today - (ordinal := made.date.toordinal()) <= SCORED_DAYS
            and np.isfinite(actual.get(ordinal, np.nan))
        ]
        self._rows: Floats = np.array(rows).reshape(-1, 5)

    def accuracy(self) -> Accuracy | None:
        if not len(self._rows):
            return None
        _, actual, published, baseline, _ = self._rows.T
        return Accuracy(
            days=len(actual),
            mae_kwh=round(float(np.abs(published - actual).mean()), 3),
            baseline_mae_kwh=round(float(np.abs(baseline - actual).mean()), 3),
            leaning=round(self.lean(), 2),
        )

    def lean(self) -> float:
        _, actual, _, baseline, model = self._rows[self._rows[:, 0] <= JUDGED_DAYS].T
        return lean_share(model, baseline, actual)
