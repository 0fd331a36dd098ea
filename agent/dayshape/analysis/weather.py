"""Weigh the home's weather sensors against the forecast source.

Rules are learned on what was observed and applied to what is forecast, so a sensor that reads
indoors or in the sun spoils every forecast. Where the two disagree, the forecast source's values
stand in. Nothing stored changes, and a UTC day is judged only by itself and the days before it.
"""

import math
from typing import Final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dayshape.arrays import Flags, Floats
from dayshape.records.readings import DAY_S, HOUR_S, WeatherHour
from dayshape.storage.history import History

# Each one's name and unit, the tolerance of a week's mean difference at any time of day, and what
# to ask when it is past that.
_QUANTITIES: Final = {
    "temperature_c": ("temperature", "°C", 3, "Is it indoors, in the sun or by a wall?"),
    "humidity_pct": ("humidity", "%", 20, "Is it indoors?"),
    "wind_speed_ms": ("wind", "m/s", 3, "Is it sheltered, or in another unit?"),
    "irradiance_wm2": ("irradiance", "W/m²", 200, "Is it shaded, or in another unit?"),
}
_COLUMNS: Final = [WeatherHour.__struct_fields__.index(name) for name in _QUANTITIES]
_TEMPERATURE, _HUMIDITY = 0, 1
_WEEK_DAYS: Final = 7
# The sun strikes a sensor for only part of the day, so each part is judged alone.
_PART_HOURS: Final = 4
# A verdict stands this long while there is nothing to compare, as in an outage of the forecast.
_MEMORY_DAYS: Final = 21
# A valley's nights can be a little past the tolerance with nothing to put right.
_PROBLEM_EXCESS: Final = 1.3
_FREEZER_C: Final = -10


def stored_weather(history: History, first_s: int, hours: int, *, forecast: bool = False) -> Floats:
    """Return °C, %, m/s and W/m² for some UTC hours, (hours, 4). NaN is unknown."""
    grid = np.full((hours, len(_COLUMNS)), np.nan)
    if rows := history.weather(first_s, first_s + hours * HOUR_S - 1, forecast=forecast):
        table = np.array(rows, np.float64)
        grid[(table[:, 0].astype(int) - first_s) // HOUR_S] = table[:, _COLUMNS]
    return grid


class _Verdicts:
    """Whole UTC days, from long enough before `start_s` for every caller to get one verdict."""

    def __init__(self, history: History, start_s: int, end_s: int) -> None:
        self.first_s = (start_s // DAY_S - _MEMORY_DAYS - _WEEK_DAYS) * DAY_S
        days = math.ceil((end_s - self.first_s) / DAY_S)
        self.observed, self.forecast = (
            stored_weather(history, self.first_s, 24 * days, forecast=kind).reshape(days, 24, -1)
            for kind in (False, True)
        )
        # What a weather service filled in is the forecast's own value, and no evidence.
        hourly = np.where(self.observed == self.forecast, np.nan, self.observed - self.forecast)
        # (days, quantities): the day whose verdict holds. With none it is the first, a clean one.
        rows = np.arange(days)[:, None]
        latest = np.maximum.accumulate(rows * np.isfinite(hourly).any(axis=1))
        judged_on = np.where(rows - latest <= _MEMORY_DAYS, latest, 0)
        difference, excess = _disagreement(hourly)
        self.difference = np.take_along_axis(difference, judged_on, axis=0)
        self.excess = np.take_along_axis(excess, judged_on, axis=0) * (judged_on > 0)
        sensor_c, source_c = self.observed[..., _TEMPERATURE], self.forecast[..., _TEMPERATURE]
        # A freezer's sensor, or a dead one at 0 °F, fits a forecast near 0 °C by chance.
        is_mild = np.fmax.reduce(sensor_c, axis=1) > _FREEZER_C
        in_f = [_is_fahrenheit(sensor_c, source_c), _is_fahrenheit(source_c, sensor_c) & is_mild]
        self.sensor_in_f, self.source_in_f = np.array(in_f)[:, judged_on[:, _TEMPERATURE]]


def believed_weather(history: History, start_s: int, end_s: int) -> tuple[Floats, Floats]:
    """Return observed and forecast weather for each UTC hour that starts in the span."""
    verdicts = _Verdicts(history, start_s, end_s)
    observed, forecast, is_aside = verdicts.observed, verdicts.forecast, verdicts.excess > 1
    source_in_f = is_aside[:, _TEMPERATURE] & verdicts.source_in_f
    forecast[source_in_f, :, _TEMPERATURE] = (forecast[source_in_f, :, _TEMPERATURE] - 32) / 1.8
    is_aside[source_in_f, _TEMPERATURE] = False
    # One housing holds both, and relative humidity is wrong wherever temperature is.
    is_aside[:, _HUMIDITY] |= is_aside[:, _TEMPERATURE]
    observed = np.where(is_aside[:, None] & np.isfinite(observed), forecast, observed)
    first, end = (math.ceil((time_s - verdicts.first_s) / HOUR_S) for time_s in (start_s, end_s))
    return np.concatenate(observed)[first:end], np.concatenate(forecast)[first:end]


def sensor_doubts(history: History, now_s: float) -> tuple[list[str], list[str]]:
    """Return the problems and the notes for `health`."""
    verdicts = _Verdicts(history, int(now_s), int(now_s) + 1)
    problems: list[str] = []
    notes: list[str] = []
    for column, (name, unit, _, remedy) in enumerate(_QUANTITIES.values()):
        excess, difference = verdicts.excess[-1, column], verdicts.difference[-1, column]
        if excess <= 1 or np.isnan(verdicts.observed[-2:, :, column]).all():
            continue
        text = (
            f"The weather sensor's {name} is up to {abs(difference):.0f} {unit} "
            f"{'above' if difference > 0 else 'below'} the forecast source's, so it is set aside "
            "and the forecast's is used. "
        )
        if column == _TEMPERATURE and verdicts.source_in_f[-1]:
            text = "The weather forecast seems to be in °F, and is corrected. Give it `unit: F`."
        elif column == _TEMPERATURE and verdicts.sensor_in_f[-1]:
            text += "It seems to be in °F: give it `unit: F`."
        else:
            text += f"{remedy} If not, check the forecast's place."
        (problems if column == _TEMPERATURE and excess > _PROBLEM_EXCESS else notes).append(text)
    return problems, notes


def _disagreement(difference: Floats) -> tuple[Floats, Floats]:
    """Return each day's worst mean difference, and how many times the tolerated one that is.

    (days, 24, quantities) gives (days, quantities). Fewer hours are allowed a larger difference,
    so a gross fault shows in a day and a mild one in a week.
    """
    parts = difference.reshape(len(difference), -1, _PART_HOURS, len(_COLUMNS))
    daily = np.array([np.nansum(parts, axis=2), np.isfinite(parts).sum(axis=2)])
    padded = np.pad(daily, [(0, 0), (_WEEK_DAYS - 1, 0), (0, 0), (0, 0)])
    weeks = sliding_window_view(padded, _WEEK_DAYS, axis=1)
    tolerances = np.array([tolerance for _, _, tolerance, _ in _QUANTITIES.values()])

    def worst(days: int) -> tuple[Floats, Floats]:
        totals, hours = weeks[..., -days:].sum(axis=-1)
        means = totals / np.maximum(hours, 1)
        excess = np.abs(means) / tolerances * np.sqrt(hours / (_WEEK_DAYS * _PART_HOURS))
        part = excess.argmax(axis=1)[:, None]
        return np.take_along_axis(means, part, axis=1)[:, 0], excess.max(axis=1)

    (day_mean, day_excess), (week_mean, week_excess) = worst(1), worst(_WEEK_DAYS)
    # A sensor that has been moved is believed again without waiting out the week.
    week_excess[np.abs(worst(2)[0]) < tolerances] = 0
    by_day = day_excess > week_excess
    return np.where(by_day, day_mean, week_mean), np.where(by_day, day_excess, week_excess)


def _is_fahrenheit(suspect: Floats, celsius: Floats) -> Flags:
    """Say for each day whether converting would take away most of the difference."""
    converted = np.nansum(np.abs((suspect - 32) / 1.8 - celsius), axis=1)
    return np.asarray(converted < np.nansum(np.abs(suspect - celsius), axis=1) / 5)
