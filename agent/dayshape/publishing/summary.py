"""The headline values as one flat record, holding only what is still true."""

from datetime import datetime, timedelta
from typing import Final
from zoneinfo import ZoneInfo

import msgspec

from dayshape.publishing.curve import load_curve
from dayshape.records.calendar import local_date, midnight_s
from dayshape.records.days import DayReport
from dayshape.records.forecasts import DemandClass, Outlook
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.records.readings import HOUR_S

FORECAST_LIFE_S: Final = 3 * HOUR_S
# At midnight "tomorrow" and "yesterday" move on, and the analysis needs a moment to follow.
MIDNIGHT_GRACE_S: Final = 900
NOTHING_UNUSUAL: Final = "Nothing unusual"
_LONGEST_STATE: Final = 255  # Home Assistant's limit, in characters


class Summary(msgspec.Struct, kw_only=True):
    health: str
    forecast_until: datetime | None = None  # when the forecast's values go stale
    tomorrow_class: DemandClass | None = None
    tomorrow_energy: float | None = None
    tomorrow_low: float | None = None
    tomorrow_high: float | None = None
    today_energy: float | None = None
    today_remaining: float | None = None
    curve: float | None = None
    yesterday_energy: float | None = None
    yesterday_pattern: str | None = None
    unusual_day: bool | None = None
    unusual_reason: str | None = None
    base_load: float | None = None
    forecast_error: float | None = None


def summarise(result: AnalysisResult | None, health: Health, zone: ZoneInfo) -> Summary:
    """Return the values that hold at the time of the health report."""
    summary, now_s = Summary(health=health.state), health.time.timestamp()
    if accuracy := health.forecast_error.get("midnight"):
        summary.forecast_error = accuracy.mae_kwh
    if result is None:
        return summary
    if result.outlook and now_s < stale_from_s(result.outlook, zone):
        _add_forecast(summary, result.outlook, zone)
    yesterday = local_date(now_s - MIDNIGHT_GRACE_S, zone) - timedelta(days=1)
    if result.days and result.days[-1].date >= yesterday:
        _add_day(summary, result.days[-1])
    return summary


def stale_from_s(outlook: Outlook, zone: ZoneInfo) -> float:
    today, tomorrow, *_ = outlook.days
    return min(
        today.issued_at.timestamp() + FORECAST_LIFE_S,
        midnight_s(tomorrow.date, zone) + MIDNIGHT_GRACE_S,
    )


def _add_forecast(summary: Summary, outlook: Outlook, zone: ZoneInfo) -> None:
    today, tomorrow, *_ = outlook.days
    summary.forecast_until = datetime.fromtimestamp(stale_from_s(outlook, zone), zone)
    summary.tomorrow_class, summary.tomorrow_energy = tomorrow.demand_class, tomorrow.energy_kwh
    summary.tomorrow_low, summary.tomorrow_high = tomorrow.low_kwh, tomorrow.high_kwh
    summary.today_energy, summary.today_remaining = today.energy_kwh, today.remaining_kwh
    if curve := load_curve(outlook, zone):
        summary.curve = curve.next_48h_kwh


def _add_day(summary: Summary, day: DayReport) -> None:
    summary.yesterday_energy, summary.base_load = day.energy_kwh, day.base_load_w
    summary.yesterday_pattern = day.pattern_name
    # A day too incomplete to judge is not thereby an ordinary one.
    if day.unusual or day.pattern is not None:
        summary.unusual_day = day.unusual
        reason = day.reason if day.unusual else NOTHING_UNUSUAL
        summary.unusual_reason = reason and reason[:_LONGEST_STATE]
