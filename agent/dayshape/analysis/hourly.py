"""Stored days as the forecaster takes them: hourly, with holidays and announcements."""

from typing import Final

import numpy as np

from dayshape.analysis.table import DayTable
from dayshape.config.countries import public_holidays
from dayshape.demand.days import HOURS, Days, Floats
from dayshape.records.forecasts import Announcements
from dayshape.records.readings import SLOTS_PER_HOUR

# With less of an hour than this, a kettle would be taken for the whole hour's load.
MIN_KNOWN_SHARE: Final = 0.5


def by_hour(slots: np.ndarray) -> Floats:
    """Sum (days, 288) to (days, 24)."""
    hourly: Floats = slots.reshape(-1, HOURS, SLOTS_PER_HOUR).sum(axis=2, dtype=np.float64)
    return hourly


def hourly_days(
    table: DayTable, country: str | None = None, announcements: Announcements | None = None
) -> Days:
    announcements = announcements or Announcements()
    length, known = by_hour(table.length), by_hour(table.known)
    enough = (known > 0) & (known >= MIN_KNOWN_SHARE * length)
    kwh = by_hour(table.energy_wh) / 1000 * SLOTS_PER_HOUR / np.where(enough, known, np.nan)
    dates = [table.date_of(row) for row in range(len(table))]
    away, holidays = set(announcements.away), public_holidays(country)
    # A home with a weather forecast and no sensor still knows what its weather was.
    weather = np.where(np.isfinite(table.weather), table.weather, table.weather_forecast)
    return Days(
        ordinal=table.first_date.toordinal() + np.arange(len(table)),
        kwh=kwh,
        length_h=length / SLOTS_PER_HOUR,
        measured=enough & (by_hour(table.covered) >= MIN_KNOWN_SHARE * length),
        weather=weather.astype(np.float64),
        exports=table.net,
        holiday=np.array([day in holidays for day in dates], dtype=bool),
        away=np.array([day in away for day in dates], dtype=bool),
        extra_kwh=np.array([announcements.extra_kwh.get(day, 0.0) for day in dates]),
    )
