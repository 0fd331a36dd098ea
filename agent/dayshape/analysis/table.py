"""History as arrays: a row for each local day, on the 288 cells of the wall clock."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cached_property
from itertools import compress
from typing import Final, Self
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.analysis.slots import Slots, known_span_s, read_slots
from dayshape.analysis.weather import believed_weather
from dayshape.arrays import Flags, Floats, LocalDays, coarsen
from dayshape.config.schema import public_holidays
from dayshape.errors import UserError
from dayshape.forecast.model import TEMPERATURE, WEATHER
from dayshape.forecast.series import HOURS, Series, net_basis
from dayshape.forecast.settings import MIN_KNOWN_SHARE
from dayshape.patterns.mixture import FLOOR_W
from dayshape.patterns.model import PatternModel
from dayshape.records.readings import (
    DAY_S,
    HOUR_S,
    HOUSE,
    SLOT_S,
    SLOTS_PER_DAY,
    SLOTS_PER_HOUR,
    local_date,
)
from dayshape.records.results import ISSUES, Announcements, IssuedForecast
from dayshape.storage.history import History

DAY: Final = timedelta(days=1)
YEAR: Final = timedelta(days=365)
# A day with more than six hours unmeasured gets no verdict.
LEAST_COVERAGE: Final = 0.75
# Readings further apart than this, such as daily totals, say nothing of a day's shape.
MAX_STEP_H: Final = 3
# A part that has been silent for longer is neither read nor trained.
PART_MEMORY_DAYS: Final = 90
_BY_DAY: Final = "energy_wh", "length", "known", "covered", "step_s", "weather", "weather_forecast"
# Patterns from other homes are scaled by this many recent days.
LEVEL_DAYS: Final = 28
# A day with this many times the usual use in its quiet and its busy hours alike has a wrong unit.
WILD_RATIO: Final = 4


@dataclass(frozen=True)
class DayTable:
    """Consecutive local days. Days without readings are rows of zero coverage.

    `length`, `known` and `covered` count 5-minute slots, so `covered <= known <= length`.
    """

    first_date: date
    zone: ZoneInfo
    energy_wh: Floats  # (days, 288), all energy accounted for; export is negative
    length: Floats  # (days, 288): 1, but 0 in a skipped hour and 2 in a repeated one
    known: Floats  # (days, 288), time whose energy is known, outages bridged
    covered: Floats  # (days, 288), time whose shape was measured too
    step_s: Floats  # (days,), mean spacing of the readings, at least a slot
    weather: Floats  # (days, 24, 4): °C, %, m/s and W/m²; NaN if unknown
    weather_forecast: Floats  # (days, 24, 4), the latest received for each hour
    # Days on which a solar or load source showed the load behind the meter.
    gross_dates: frozenset[date] = frozenset()
    channel: str = HOUSE  # or that of a part
    announcements: Announcements = field(default_factory=Announcements)
    issued: Sequence[IssuedForecast] = ()

    def __len__(self) -> int:
        return len(self.energy_wh)

    def date_of(self, row: int) -> date:
        return self.first_date + int(row) * DAY

    def row_of(self, day: date) -> int:
        return (day - self.first_date).days

    def rows(self, start: int, stop: int) -> Self:
        """Return a view of the days from row `start` up to row `stop`."""
        start, stop = max(start, 0), max(stop, 0)
        arrays = {name: getattr(self, name)[start:stop] for name in _BY_DAY}
        return replace(self, first_date=self.date_of(start), **arrays)

    def followed_by(self, later: "DayTable") -> Self:
        arrays = {name: np.r_[getattr(self, name), getattr(later, name)] for name in _BY_DAY}
        return replace(self, gross_dates=self.gross_dates | later.gross_dates, **arrays)

    @cached_property
    def net(self) -> Flags:
        """Say for each day whether its basis is `net`: only the flow of a home that exports."""
        gross = np.isin(np.arange(len(self)), [self.row_of(day) for day in self.gross_dates])
        exports = (self.energy_wh < 0).any(axis=1)
        return net_basis(self.energy_wh, gross & ~exports & (exports.cumsum() > 0))

    @property
    def step_h(self) -> Floats:
        return self.step_s / HOUR_S

    def share(self, slots: Floats) -> Floats:
        """Return the share of each day that some slots, such as `known`, make up."""
        return np.asarray(slots.sum(axis=1) / np.maximum(self.length.sum(axis=1), 1))

    @property
    def judged(self) -> Flags:
        """Say which days were measured well enough to have a shape."""
        return (self.share(self.covered) >= LEAST_COVERAGE) & (self.step_h <= MAX_STEP_H)

    @property
    def seen(self) -> Floats:
        """Return the measured share of each cell, (days, 288)."""
        return np.minimum(self.covered, 1)

    @cached_property
    def power_w(self) -> Floats:
        """Return mean power (days, 288). A day that is mostly known has its gaps filled.

        A repeated hour is the mean of both passes and a skipped one a gap, so neither is a peak.
        """
        known = self.known > 0.01
        power_w = np.where(known, self.energy_wh * SLOTS_PER_HOUR / self.known.clip(min=0.01), 0)
        for row in np.flatnonzero((self.share(self.known) >= LEAST_COVERAGE) & ~known.all(axis=1)):
            _fill_gaps(power_w[row], known[row])
        return power_w

    @property
    def imports_w(self) -> Floats:
        """Return power without export, since a distribution cannot be negative."""
        return np.maximum(self.power_w, 0)

    @property
    def measured_hourly_w(self) -> Floats:
        """Return (days, 24), with NaN in a gap and on a day that is not judged."""
        measured = self.judged[:, None] & (coarsen(self.seen, HOURS) >= 0.5)
        return np.where(measured, coarsen(self.power_w, HOURS), np.nan)

    def known_w(self, steps: int) -> Floats:
        """Return mean power (days, steps), with NaN where most of a step is not known."""
        known = coarsen(self.known, steps)
        known[known < 0.5] = np.nan
        return coarsen(self.energy_wh, steps) / known * SLOTS_PER_HOUR

    @cached_property
    def temperature_c(self) -> Floats:
        """Return each day's mean, observed or else forecast; NaN with under six hours known."""
        hourly = np.where(np.isfinite(self.weather), self.weather, self.weather_forecast)
        hours = np.isfinite(hourly[..., TEMPERATURE]).sum(axis=1)
        return np.where(hours >= 6, np.nansum(hourly[..., TEMPERATURE], 1) / hours.clip(1), np.nan)

    def series(self, country: str | None = None) -> Series:
        """Return the days as the forecast takes them."""
        length_h, known_h, covered_h = (
            by_hour(slots) / SLOTS_PER_HOUR for slots in (self.length, self.known, self.covered)
        )
        holidays, count = public_holidays(country), len(self)
        series = Series(
            zone=self.zone,
            ordinal=self.first_date.toordinal() + np.arange(count),
            energy_kwh=by_hour(self.energy_wh) / 1000,
            known_h=known_h,
            length_h=length_h,
            measured=(covered_h > 0) & (covered_h >= MIN_KNOWN_SHARE * length_h),
            observed_weather=self.weather.astype(np.float64),
            forecast_weather=self.weather_forecast.astype(np.float64),
            net=self.net,
            is_part=np.full(count, self.channel != HOUSE),
            holiday=np.array([self.date_of(row) in holidays for row in range(count)], bool),
            away=np.zeros(count, bool),
            extra_kwh=np.zeros(count),
            issued_kwh=np.full((count, len(ISSUES), 2), np.nan),
        )
        return series.with_announcements(self.announcements).with_issued(self.issued)


def _fill_gaps(power_w: Floats, known: Flags) -> None:
    # The mean of the surrounding hour: a kettle on as the meter dropped out must not fill the gap.
    slots, hour = np.flatnonzero(known), np.ones(SLOTS_PER_HOUR + 1)
    sums, counts = (np.convolve(values, hour, "same")[slots] for values in (power_w, known))
    power_w[~known] = np.interp(np.flatnonzero(~known), slots, sums / counts, period=SLOTS_PER_DAY)


def by_hour(slots: Floats) -> Floats:
    """Sum (days, 288) to (days, 24)."""
    return slots.reshape(-1, HOURS, SLOTS_PER_HOUR) @ np.ones(SLOTS_PER_HOUR)


def part_channels(history: History, day: date) -> dict[str, str]:
    """Return the channel of each part and named excluded load in use on a day, by its name."""
    return history.parts((day - date(1970, 1, 1)).days - PART_MEMORY_DAYS)


def stored_dates(history: History, zone: ZoneInfo) -> tuple[date, date] | None:
    """Return the first and last local day that hold any house load."""
    span_s = known_span_s(history)
    return span_s and (local_date(span_s[0], zone), local_date(span_s[1], zone))


def stored_within(
    history: History, zone: ZoneInfo, since: date = date.min, until: date = date.max
) -> tuple[date, date]:
    """Return the first and last stored day from `since` and before `until`. There must be one."""
    if (stored := stored_dates(history, zone)) is None:
        raise UserError(
            "The history has no meter readings yet. Load some with `dayshape import`, or collect "
            "them with `dayshape run`."
        )
    first, last = stored
    if max(since, first) >= min(until, last + DAY):
        raise UserError(f"No such day is stored: the history runs from {first} to {last}.")
    return max(since, first), min(until - DAY, last)


def load_table(
    history: History,
    zone: ZoneInfo,
    first: date,
    last: date,
    channel: str = HOUSE,
    slots: Slots | None = None,
    until_s: float = np.inf,
) -> DayTable:
    """Return the local days from `first` to `last`, with the readings that begin before `until_s`.

    Any `slots` stand in for the stored ones.
    """
    days = LocalDays(first, last, zone)
    slots = slots or read_slots(history, days.start_s, len(days.cells), channel)
    if until_s < days.end_s:
        slots = Slots(*np.where(np.arange(days.start_s, days.end_s, SLOT_S) < until_s, slots, 0))
    covered = days.on_clock(np.clip(slots.covered_s / SLOT_S, 0, 1))
    step_sums_s = days.on_clock(np.maximum(slots.step_s, SLOT_S) * slots.covered_s / SLOT_S)
    weather = np.full((2, len(covered) * HOURS, len(WEATHER)), np.nan, np.float32)
    cells_on_the_hour = days.cells[-days.start_s % HOUR_S // SLOT_S :: SLOTS_PER_HOUR]
    weather[:, cells_on_the_hour // SLOTS_PER_HOUR] = believed_weather(
        history, days.start_s, days.end_s
    )
    announced = history.announcements()
    generating = history.generation_days(days.start_s // DAY_S, days.end_s // DAY_S)
    utc_days = (days.start_s + SLOT_S * days.edges + DAY_S // 2) // DAY_S  # of each noon
    return DayTable(
        first_date=first,
        zone=zone,
        energy_wh=days.on_clock(slots.measured_wh + slots.bridged_wh),
        length=days.on_clock(),
        known=days.on_clock(slots.known_s.clip(min=0) / SLOT_S),
        covered=covered,
        step_s=np.maximum(step_sums_s.sum(axis=1) / covered.sum(axis=1).clip(min=1e-6), SLOT_S),
        weather=weather[0].reshape(-1, HOURS, len(WEATHER)),
        weather_forecast=weather[1].reshape(-1, HOURS, len(WEATHER)),
        gross_dates=frozenset(compress(days.dates, np.isin(utc_days, list(generating)))),
        channel=channel,
        # Extra energy is announced for the house, and nobody says which part will use it.
        announcements=announced if channel == HOUSE else Announcements(away=announced.away),
        issued=history.issued_forecasts(first) if channel == HOUSE else (),
    )


def recent_level_w(table: DayTable) -> float | None:
    """Return the mean imported power of the table's last days, if anything is known of them."""
    known = table.known[-LEVEL_DAYS:].sum(axis=1)
    if not known.any():
        return None
    imported_wh = np.maximum(table.energy_wh[-LEVEL_DAYS:], 0).sum(axis=1)[known > 0]
    daily_w = imported_wh / known[known > 0] * SLOTS_PER_HOUR
    usual = daily_w <= WILD_RATIO * np.median(daily_w)
    return max(float(np.average(daily_w[usual], weights=known[known > 0][usual])), FLOOR_W)


def scale_to_model(model: PatternModel, table: DayTable) -> float:
    """Return the factor that brings a home, as the table's last days show it, to the patterns."""
    if model.reference_w is None or (level_w := recent_level_w(table)) is None:
        return 1
    return model.reference_w / level_w
