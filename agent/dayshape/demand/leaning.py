"""The safety net: lean on the 7-day mean while the model is losing to it."""

from typing import Final

import numpy as np

from dayshape.demand.days import TINY_KWH, Floats

JUDGED_DAYS: Final = 14
FEWEST_DAYS: Final = 5
# The model's error over the baseline's, from which leaning starts and at which it is complete.
# Two weeks of bad luck alone often reach the first.
LOSING: Final = (1.1, 1.5)


def lean_share(model_kwh: Floats, baseline_kwh: Floats, actual_kwh: Floats) -> float:
    """Return 0 to 1 from the last days' totals. A day with any NaN is not judged."""
    errors = np.abs(np.stack([model_kwh, baseline_kwh]) - actual_kwh)
    errors = errors[:, np.isfinite(errors).all(axis=0)]
    if errors.shape[1] < FEWEST_DAYS:
        return 0.0
    model_error, baseline_error = errors.mean(axis=1) + TINY_KWH
    return float(np.interp(model_error / baseline_error, LOSING, (0, 1)))
