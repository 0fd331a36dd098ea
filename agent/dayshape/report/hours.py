"""A forecast's hours on the wall clock. There are 23, 24 or 25."""

from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from dayshape.records.calendar import midnight_s
from dayshape.records.forecasts import Forecast
from dayshape.records.readings import HOUR_S


class Hour(NamedTuple):
    clock: int  # at its start
    kwh: float
    is_over: bool  # when the forecast was made


def forecast_hours(forecast: Forecast, zone: ZoneInfo) -> list[Hour]:
    first_s, issued_s = midnight_s(forecast.date, zone), forecast.issued_at.timestamp()
    starts_s = (first_s + step * HOUR_S for step in range(len(forecast.hourly_kwh)))
    return [
        Hour(datetime.fromtimestamp(start_s, zone).hour, kwh, start_s + HOUR_S <= issued_s)
        for start_s, kwh in zip(starts_s, forecast.hourly_kwh, strict=True)
    ]


def clock_steps(hours: list[Hour]) -> dict[int, str]:
    """Return the steps at which every sixth hour of the clock begins, with their labels."""
    return {
        sum(hour.clock < clock for hour in hours): f"{clock:02}:00" for clock in range(0, 25, 6)
    }
