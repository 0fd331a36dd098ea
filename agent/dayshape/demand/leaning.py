"""The safety net: lean on the 7-day mean while the model is losing to it."""

from typing import Final

import numpy as np

from dayshape.demand.days import TINY_KWH, Floats

JUDGED_DAYS: Final = 14
FEWEST_DAYS: Final = 5
# The model's error over the baseline's, from which leaning starts and at which it is complete.
LOSING: Final = (1.1, 1.5)
# The same for the mean loss in standard errors, since one unlucky day can decide two weeks.
STEADILY: Final = (1.0, 2.5)


def lean_share(model_kwh: Floats, baseline_kwh: Floats, actual_kwh: Floats) -> float:
    """Return 0 to 1 from the last days' totals. A day with any NaN is not judged."""
    errors = np.abs(np.stack([model_kwh, baseline_kwh]) - actual_kwh)
    errors = errors[:, np.isfinite(errors).all(axis=0)]
    if errors.shape[1] < FEWEST_DAYS:
        return 0.0
    model_error, baseline_error = errors.mean(axis=1) + TINY_KWH
    losses = errors[0] - errors[1]
    steadiness = losses.mean() / (losses.std() + TINY_KWH) * np.sqrt(len(losses))
    share = np.interp(model_error / baseline_error, LOSING, (0, 1))
    return float(share * np.interp(steadiness, STEADILY, (0, 1)))
