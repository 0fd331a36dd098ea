"""A fingerprint of the forecast's features: their sizes on one invented home.

The starter's weights mean something only while the code still gives these numbers. Training
records them, and a test compares them.
"""

from dataclasses import fields
from datetime import date
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
from msgspec.structs import replace

from dayshape.forecast.hours import hours_of
from dayshape.forecast.model import ForecastModel
from dayshape.forecast.prediction import own_forecast
from dayshape.forecast.series import HOURS, Series

PROBE_FILE = Path(__file__).with_name("probe.json")
DAYS = 130


def probe(starter: ForecastModel) -> list[float]:
    """Return the mean size of every feature and of every input of the network."""
    day, hour = np.arange(DAYS)[:, None], np.arange(HOURS)
    air_c = 14 + 9 * np.sin(day / 4.3) + 5 * np.sin((hour - 9) / 3.82)
    sun = 700 * np.sin((hour - 6) / 3.82).clip(min=0) * (0.6 + 0.4 * np.sin(day * 1.3))
    power_kw = 0.6 + 0.3 * np.sin(hour / 2.1) + 0.25 * np.sin(2.4 * (HOURS * day + hour) ** 1.1)
    power_kw = power_kw * (1 + 0.3 * (day % 7 == 5)) + 0.03 * np.abs(air_c - 17)
    power_kw[20, 1:5] += 9  # a one-off
    power_kw[40:46] = 0.2 + 0.01 * power_kw[40:46]  # an empty house
    power_kw[60:63] = power_kw[70, 3:9] = np.nan
    power_kw[110:] -= sun[110:] / 250  # new panels
    weather = np.dstack([air_c, 70 - air_c, 3 + np.sin(air_c), sun])
    series = Series.of(date(2024, 1, 1), ZoneInfo("UTC"), power_kw, weather, [date(2024, 4, 1)])
    blank = replace(
        starter,
        rules=[replace(rules, effects=[0.0] * len(rules.terms)) for rules in starter.rules],
        horizons=[replace(horizon, weights={}) for horizon in starter.horizons],
        errors=np.linspace(-2, 2, len(starter.errors)).tolist(),
    )
    sizes = []
    for ahead_h in (0, 12):
        seen = hours_of(series, np.arange(2, DAYS), ahead_h)
        inputs = own_forecast(blank, seen).inputs
        for values in (seen.day.features_kwh, *(getattr(inputs, f.name) for f in fields(inputs))):
            columns = np.abs(values).reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
            sizes += columns.mean(axis=0, dtype=np.float64).round(4).tolist()
    return sizes
