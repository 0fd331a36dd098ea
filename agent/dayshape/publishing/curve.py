"""The forecast as optimisers take it: watts by timestamp, and a running total of kWh."""

from collections import Counter
from datetime import datetime, timedelta
from typing import Final
from zoneinfo import ZoneInfo

import msgspec

from dayshape.records.calendar import midnight_s
from dayshape.records.forecasts import Forecast, Outlook
from dayshape.records.readings import HOUR_S

HORIZON_S: Final = 48 * HOUR_S
STEP_S: Final = 1800
# Every zone's offset and clock change is a whole number of these.
_QUARTER_S: Final = 900


class EnergyPoint(msgspec.Struct):
    last_updated: datetime
    energy: float


class LoadCurve(msgspec.Struct, kw_only=True):
    """The two series are named after the settings that take them."""

    issued_at: datetime
    start: datetime
    end: datetime
    next_48h_kwh: float
    load_power_forecast: dict[str, int]  # EMHASS
    load_forecast: list[EnergyPoint]  # Predbat
    model: str


def load_curve(outlook: Outlook | None, zone: ZoneInfo) -> LoadCurve | None:
    """Return the curve, or None for a net flow, whose solar an optimiser would count twice."""
    if outlook is None or any(day.basis == "net" for day in outlook.days):
        return None
    today = outlook.days[0]
    first_s = midnight_s(today.date, zone)
    quarters_kwh = [kwh for day in outlook.days for kwh in _quarters_kwh(day, zone)]

    def energy_kwh(from_s: int, to_s: int) -> float:
        return sum(quarters_kwh[(from_s - first_s) // _QUARTER_S : (to_s - first_s) // _QUARTER_S])

    def local(time_s: int) -> datetime:
        return datetime.fromtimestamp(time_s, zone)

    issued_s = int(today.issued_at.timestamp())
    start_s = issued_s - (issued_s - first_s) % STEP_S
    # The spare hour keeps 48 ahead until the next forecast comes.
    end_s = min(start_s + HORIZON_S + HOUR_S, first_s + len(quarters_kwh) * _QUARTER_S)
    return LoadCurve(
        issued_at=today.issued_at,
        start=local(start_s),
        end=local(end_s),
        next_48h_kwh=round(energy_kwh(start_s, start_s + HORIZON_S), 3),
        load_power_forecast={
            local(step_s).isoformat(): round(
                energy_kwh(step_s, step_s + STEP_S) * 1000 * HOUR_S / STEP_S
            )
            for step_s in range(start_s, end_s, STEP_S)
        },
        # From midnight, because Predbat compares today's use so far with what was forecast for it.
        load_forecast=[
            EnergyPoint(local(time_s), round(energy_kwh(first_s, time_s), 3))
            for time_s in (*range(first_s, end_s, HOUR_S), end_s)
        ],
        model=today.model,
    )


def _quarters_kwh(day: Forecast, zone: ZoneInfo) -> list[float]:
    """Spread each local hour over the time that it really lasts."""
    first_s, end_s = midnight_s(day.date, zone), midnight_s(day.date + timedelta(days=1), zone)
    seen: Counter[int] = Counter()
    hours = []  # of each quarter: the hour on the clock, and which time round it is
    for time_s in range(first_s, end_s, _QUARTER_S):
        clock_hour = datetime.fromtimestamp(time_s, zone).hour
        hours.append((clock_hour, seen[clock_hour] * _QUARTER_S // HOUR_S))
        seen[clock_hour] += 1
    quarters = Counter(hours)
    hourly_kwh = dict(zip(sorted(quarters), day.hourly_kwh, strict=True))
    # Meters that are out of step can leave an hour just below zero, which no load is.
    return [max(hourly_kwh[hour], 0) / quarters[hour] for hour in hours]
