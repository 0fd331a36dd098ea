"""The pattern that a forecast day is likely to have."""

import numpy as np

from dayshape.analysis.model import Model
from dayshape.analysis.profiles import scale_to_model
from dayshape.analysis.table import DayTable
from dayshape.patterns.arrays import Floats
from dayshape.patterns.matching import nearest_to_forecast


def likely_pattern(model: Model, table: DayTable, hourly_kwh: Floats) -> tuple[int, str] | None:
    """Return the id and name for 24 wall-clock hours, or None if any of them is unknown.

    `table` is the recent history, which scales the starter's patterns to the home.
    """
    if not np.isfinite(hourly_kwh).all():
        return None
    hourly_w = np.maximum(hourly_kwh, 0) * 1000 * scale_to_model(model.patterns, table)
    pattern = model.patterns.patterns[nearest_to_forecast(model.patterns, hourly_w)]
    return pattern.id, pattern.name
