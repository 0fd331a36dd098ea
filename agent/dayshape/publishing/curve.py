"""The forecast as optimisers take it: watts by timestamp, and a running total of kWh."""

from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Final
from zoneinfo import ZoneInfo

import msgspec

from dayshape.records.readings import HOUR_S, midnight_s
from dayshape.records.results import Outlook

HORIZON_S: Final = 48 * HOUR_S
STEPS_MINUTES: Final = (15, 30, 60)
# Every zone's offset and clock change is a whole number of these.
_QUARTER_S: Final = 900


class EnergyPoint(msgspec.Struct):
    last_updated: datetime
    energy: float


class LoadCurve(msgspec.Struct, kw_only=True):
    """The optimisers' series are named after the settings that take them."""

    issued_at: datetime
    start: datetime
    end: datetime
    step_minutes: int
    next_48h_kwh: float
    load_power_forecast: dict[str, int]  # EMHASS
    load_power_low: dict[str, int]  # each hour's 10% quantile
    load_power_high: dict[str, int]  # and its 90% quantile
    load_forecast: list[EnergyPoint]  # Predbat
    model: str


def load_curve(outlook: Outlook | None, zone: ZoneInfo, step_minutes: int = 30) -> LoadCurve | None:
    """Return the curve, or None for a net flow, whose solar an optimiser would count twice."""
    if outlook is None or any(day.basis == "net" for day in outlook.days):
        return None
    days, today, step_s = outlook.days, outlook.days[0], 60 * step_minutes
    first_s, issued_s = midnight_s(today.date, zone), int(today.issued_at.timestamp())
    last_s = midnight_s(days[-1].date + timedelta(days=1), zone)
    start_s = issued_s - (issued_s - first_s) % step_s
    # The spare hour keeps 48 ahead until the next forecast comes.
    end_s = min(start_s + HORIZON_S + HOUR_S, last_s - (last_s - first_s) % step_s)

    def local(time_s: int) -> datetime:
        return datetime.fromtimestamp(time_s, zone)

    def by_quarter(hourly_kwh: Iterable[list[float]]) -> list[float]:
        # Meters that are out of step can leave an hour just below zero, which no load is.
        return [
            max(hours_kwh[hour], 0) / count
            for hours_kwh, hours in zip(hourly_kwh, quarters, strict=True)
            for hour, count in hours
        ]

    def kwh(series: list[float], from_s: int, to_s: int) -> float:
        return sum(series[(from_s - first_s) // _QUARTER_S : (to_s - first_s) // _QUARTER_S])

    def watts(series: list[float]) -> dict[str, int]:
        return {
            stamp: round(kwh(series, time_s, time_s + step_s) * 1000 * HOUR_S / step_s)
            for time_s, stamp in stamps.items()
        }

    def quantile_watts(index: int) -> dict[str, int]:
        if not all(day.hourly_quantiles_kwh for day in days):
            return {}
        return watts(by_quarter(day.hourly_quantiles_kwh[index] for day in days))

    stamps = {time_s: local(time_s).isoformat() for time_s in range(start_s, end_s, step_s)}
    quarters = [_quarters(day.date, zone) for day in days]
    expected = by_quarter(day.hourly_kwh for day in days)
    return LoadCurve(
        issued_at=today.issued_at,
        start=local(start_s),
        end=local(end_s),
        step_minutes=step_minutes,
        next_48h_kwh=round(kwh(expected, start_s, start_s + HORIZON_S), 3),
        load_power_forecast=watts(expected),
        load_power_low=quantile_watts(0),
        load_power_high=quantile_watts(-1),
        # From midnight, because Predbat compares today's use so far with what was forecast for it.
        load_forecast=[
            EnergyPoint(local(time_s), round(kwh(expected, first_s, time_s), 3))
            for time_s in (*range(first_s, end_s, HOUR_S), end_s)
        ],
        model=today.model,
    )


def _quarters(day: date, zone: ZoneInfo) -> list[tuple[int, int]]:
    """For each quarter of an hour, return its hour's index in a forecast, and its quarters."""
    first_s, end_s = midnight_s(day, zone), midnight_s(day + timedelta(days=1), zone)
    seen: Counter[int] = Counter()
    hours = []  # of each quarter: the hour on the clock, and which time round it is
    for time_s in range(first_s, end_s, _QUARTER_S):
        clock_hour = datetime.fromtimestamp(time_s, zone).hour
        hours.append((clock_hour, seen[clock_hour] * _QUARTER_S // HOUR_S))
        seen[clock_hour] += 1
    places = sorted(lengths := Counter(hours))
    return [(places.index(hour), lengths[hour]) for hour in hours]
