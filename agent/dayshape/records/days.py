"""The verdict on a finished day, as published on `day`."""

import datetime
from typing import Literal

import msgspec

from dayshape.records.forecasts import Basis, DemandClass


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
