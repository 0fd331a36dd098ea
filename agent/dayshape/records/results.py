"""What analysis gives: forecasts, their scores and day reports. Also what residents announce."""

import datetime
from typing import Final, Literal

import msgspec

DemandClass = Literal["lowest", "low", "high", "highest"]
DEMAND_CLASSES: Final[tuple[DemandClass, ...]] = ("lowest", "low", "high", "highest")
Basis = Literal["load", "net"]
Issue = Literal["midnight", "noon"]
ISSUES: Final[tuple[Issue, ...]] = ("midnight", "noon")
AgainstRecent = Literal["lower", "usual", "higher"]
WeatherBasis = Literal["forecast", "recent", "none"]


class FiredRule(msgspec.Struct, kw_only=True):
    text: str
    strength: float
    kwh: float


class Term(msgspec.Struct, kw_only=True):
    """A named part of the total. The terms and the rules add up to `energy_kwh`."""

    name: str
    kwh: float


class PartForecast(msgspec.Struct, kw_only=True):
    energy_kwh: float
    low_kwh: float
    high_kwh: float
    hourly_kwh: list[float]


class Forecast(msgspec.Struct, kw_only=True):
    date: datetime.date
    issued_at: datetime.datetime
    demand_class: DemandClass
    class_probabilities: dict[DemandClass, float]
    class_edges_kwh: list[float]
    energy_kwh: float
    low_kwh: float
    high_kwh: float
    used_kwh: float  # by `issued_at`; zero for a day that has not begun
    remaining_kwh: float
    hourly_kwh: list[float]  # one for each local hour: 23, 24 or 25
    hourly_quantiles_kwh: list[list[float]] = []  # nine lists like it, for 10% to 90%
    against_recent: AgainstRecent = "usual"  # the last four weeks
    parts: dict[str, PartForecast] = {}
    cost: float | None = None  # given a tariff, in its currency
    pattern: int | None
    pattern_name: str | None
    rules: list[FiredRule]
    terms: list[Term]
    weather: WeatherBasis
    away: bool  # as announced
    seems_empty: bool = False  # as the latest readings suggest
    readings_until: datetime.date | None = None  # the last day that is at least half known
    basis: Basis
    model: str


class ReplayedForecast(Forecast, kw_only=True):
    """A backtest's forecast. Its weather was the observed one, with a seeded error."""

    actual_kwh: float | None  # None when too much of the day is missing
    baseline_kwh: float  # the 7-day mean at the same moment
    weather_error_c: float  # the standard deviation of that error in temperature
    sunshine_error_share: float  # and in the day's sunshine


class Announcements(msgspec.Struct):
    """What residents have said about particular days."""

    away: list[datetime.date] = []
    extra_kwh: dict[datetime.date, float] = {}


class IssuedForecast(msgspec.Struct, frozen=True):
    """A forecast kept so that it can be scored when its day is over."""

    date: datetime.date
    issued: Issue
    energy_kwh: float
    low_kwh: float
    high_kwh: float
    baseline_kwh: float  # the 7-day mean at the same moment
    model_kwh: float  # before any leaning on the baseline


class Accuracy(msgspec.Struct, kw_only=True):
    """Mean absolute daily error of recent stored forecasts."""

    days: int
    mae_kwh: float
    baseline_mae_kwh: float
    leaning: float = 0.0  # the 7-day mean's share in the next forecast, 0 unless it is winning


class Outlook(msgspec.Struct, kw_only=True):
    """Everything that one run of the forecaster gives."""

    days: list[Forecast]  # today, tomorrow and the day after
    accuracy: dict[Issue, Accuracy] = {}
    to_store: list[IssuedForecast] = []


class Peak(msgspec.Struct, kw_only=True):
    time: str  # local HH:MM
    width_minutes: int
    energy_kwh: float


class LastingChange(msgspec.Struct, kw_only=True):
    measure: Literal["base_load"]
    since: datetime.date
    change_w: float
    text: str


class DayReport(msgspec.Struct, kw_only=True):
    date: datetime.date
    energy_kwh: float | None  # None when nothing at all is known
    coverage: float
    basis: Basis
    pattern: int | None = None  # None when the day is too incomplete to judge
    pattern_name: str | None = None
    divergence: float | None = None
    runner_up: int | None = None
    runner_up_name: str | None = None
    demand_class: DemandClass | None = None
    expected_kwh: float | None = None
    cost: float | None = None  # given a tariff, in its currency
    base_load_w: float | None = None
    base_load_cost_per_year: float | None = None
    peaks: list[Peak] = []
    similar_days: list[datetime.date] = []
    unusual: bool = False
    reason: str | None = None
    unusual_hours: tuple[int, int] | None = None  # from and to, on the local clock
    lasting_change: LastingChange | None = None
    model: str
