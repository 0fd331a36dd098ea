"""Stored days as the forecaster takes them: hourly, with holidays and announcements."""

from datetime import date
from typing import Final

import numpy as np

from dayshape.analysis.table import NET_EXPORT_SHARE, DayTable
from dayshape.demand.days import HOURS, Days, Flags, Floats, trailing_mean
from dayshape.demand.recent import WINDOW_BLOCKS
from dayshape.errors import UserError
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
    away = set(announcements.away)
    # A home with a weather forecast and no sensor still knows what its weather was.
    weather = np.where(np.isfinite(table.weather), table.weather, table.weather_forecast)
    return Days(
        ordinal=table.first_date.toordinal() + np.arange(len(table)),
        kwh=kwh,
        length_h=length / SLOTS_PER_HOUR,
        measured=enough & (by_hour(table.covered) >= MIN_KNOWN_SHARE * length),
        weather=weather.astype(np.float64),
        exports=_exports(table),
        holiday=_holidays(dates, country),
        away=np.array([day in away for day in dates], dtype=bool),
        extra_kwh=np.array([announcements.extra_kwh.get(day, 0.0) for day in dates]),
    )


def _exports(table: DayTable) -> Flags:
    """Judge the basis as `DayTable.basis` does, but for each day from no later ones."""
    flows_wh = [(sign * table.energy_wh).clip(min=0).sum(axis=1, dtype="d") for sign in (-1, 1)]
    exported_wh, imported_wh = trailing_mean(np.stack(flows_wh, axis=1), WINDOW_BLOCKS).T
    exports: Flags = exported_wh > NET_EXPORT_SHARE * imported_wh
    return exports


def _holidays(dates: list[date], country: str | None) -> Flags:
    if country is None:
        return np.zeros(len(dates), dtype=bool)
    import holidays

    code, _, region = country.upper().partition("-")
    try:
        calendar = holidays.country_holidays(code, subdiv=region or None)
    except NotImplementedError as error:
        raise UserError(
            f"home.country: no public holidays are known for {country}. Use a country code such "
            "as DE, or one with its region such as DE-BY, or leave the key out."
        ) from error
    return np.array([day in calendar for day in dates], dtype=bool)
