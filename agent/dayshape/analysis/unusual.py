"""Whether a day was unusual for its weather and weekday, and why, in one sentence."""

from typing import Final

import numpy as np

from dayshape.analysis.profiles import Profiles
from dayshape.analysis.table import DayTable
from dayshape.patterns.arrays import Floats

PAST_DAYS: Final = 120
LEAST_PAST_DAYS: Final = 7


def unusual_reasons(
    table: DayTable, profiles: Profiles, expected_kwh: Floats, rows: list[int]
) -> dict[int, str]:
    """Return a sentence for each of `rows` that is unusual."""
    excess_kwh = (profiles.measured_hourly_w / 1000 - expected_kwh).sum(axis=1)
    reasons = {}
    for row in rows:
        past = np.abs(excess_kwh[max(row - PAST_DAYS, 0) : row])
        past = past[np.isfinite(past)]
        if len(past) >= LEAST_PAST_DAYS and abs(excess_kwh[row]) > 1 + np.quantile(past, 0.97):
            word = "more" if excess_kwh[row] > 0 else "less"
            reasons[row] = (
                f"{abs(excess_kwh[row]):.1f} kWh {word} than expected for a {table.date_of(row):%A}"
            )
    return reasons
