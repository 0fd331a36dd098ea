"""The pattern that a forecast day is likely to have."""

import numpy as np

from dayshape.analysis.profiles import scale_to_model
from dayshape.analysis.table import DayTable
from dayshape.arrays import Floats
from dayshape.patterns.matching import nearest_to_forecast
from dayshape.patterns.model import PatternModel


def likely_pattern(model: PatternModel, table: DayTable, hourly_kwh: Floats) -> tuple[int, str]:
    """Return the id and name of the pattern nearest to 24 wall-clock hours.

    `table` is the recent history, which scales the starter's patterns to the home.
    """
    hourly_w = np.maximum(hourly_kwh, 0) * 1000 * scale_to_model(model, table)
    pattern = model.patterns[nearest_to_forecast(model, hourly_w)]
    return pattern.id, pattern.name
