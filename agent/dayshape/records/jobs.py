"""What the daemon asks of the children that analyse and draw, and what comes back."""

import datetime
from typing import Any, Final

import msgspec

from dayshape.records.days import DayReport
from dayshape.records.forecasts import Forecast, Outlook

EXIT_DAMAGED_HISTORY: Final = 3


class JobRequest(msgspec.Struct, kw_only=True):
    """What every child that works on a home is told."""

    state_dir: str
    home_name: str
    timezone: str
    country: str | None
    tariff: dict[str, Any] | None = None
    now_s: float


class AnalysisRequest(JobRequest, kw_only=True):
    # The finished days to report on, both included.
    first_day: datetime.date
    last_day: datetime.date


class ModelSummary(msgspec.Struct, kw_only=True):
    id: str
    created_at: datetime.datetime
    pattern_names: list[str]
    refusals: list[str]  # why any newer installed file is not serving


class AnalysisResult(msgspec.Struct, kw_only=True):
    model: ModelSummary
    days: list[DayReport] = []
    outlook: Outlook | None = None
    no_outlook_reason: str | None = None
    problems: list[str] = []  # for `health`
    notes: list[str] = []


class PageRequest(JobRequest, kw_only=True):
    problems: tuple[str, ...] = ()  # those in `health`


class ChartRequest(JobRequest, kw_only=True):
    today: Forecast
    tomorrow: Forecast
