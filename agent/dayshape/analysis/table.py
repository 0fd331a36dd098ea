"""History as arrays: a row for each local day, on the 288-slot wall-clock grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from typing import Final, Self
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from dayshape.analysis.slots import house_slots, known_span_s
from dayshape.analysis.weather import believed_weather
from dayshape.arrays import Floats
from dayshape.config.countries import public_holidays
from dayshape.forecast.model import WEATHER
from dayshape.forecast.series import HOURS, Series, net_basis
from dayshape.forecast.settings import MIN_KNOWN_SHARE
from dayshape.records.forecasts import ISSUES, Announcements, IssuedForecast
from dayshape.records.readings import (
    DAY_S,
    HOUR_S,
    HOUSE,
    SLOT_S,
    SLOTS_PER_DAY,
    SLOTS_PER_HOUR,
    local_date,
    midnight_s,
)
from dayshape.storage.history import History

# A part that has been silent for longer is neither read nor trained.
PART_MEMORY_DAYS: Final = 90


@dataclass(frozen=True)
class DayTable:
    """Consecutive local days. Days without readings are rows of zero coverage.

    `length`, `known` and `covered` count 5-minute slots, so `covered <= known <= length`.
    """

    first_date: date
    zone: ZoneInfo
    energy_wh: NDArray[np.float32]  # (days, 288), all energy accounted for; export is negative
    length: NDArray[np.float32]  # (days, 288): 1, but 0 in a skipped hour and 2 in a repeated one
    known: NDArray[np.float32]  # (days, 288), time whose energy is known, outages bridged
    covered: NDArray[np.float32]  # (days, 288), time whose shape was measured too
    step_s: NDArray[np.float32]  # (days,), mean spacing of the readings, at least a slot
    weather: NDArray[np.float32]  # (days, 24, 4): °C, %, m/s and W/m²; NaN if unknown
    weather_forecast: NDArray[np.float32]  # (days, 24, 4), the latest received for each hour
    # Days on which a solar or load source showed the load behind the meter, if the home exports.
    gross_dates: frozenset[date] = frozenset()
    channel: str = HOUSE  # or that of a part
    announcements: Announcements = field(default_factory=Announcements)
    issued: Sequence[IssuedForecast] = ()

    def __len__(self) -> int:
        return len(self.energy_wh)

    def date_of(self, row: int) -> date:
        return self.first_date + timedelta(days=int(row))

    def row_of(self, day: date) -> int:
        return (day - self.first_date).days

    def rows(self, start: int, stop: int) -> Self:
        """Return a view of the days from row `start` up to row `stop`."""
        start, stop = max(start, 0), max(stop, 0)
        arrays = {k: v[start:stop] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, first_date=self.date_of(start), **arrays)  # type: ignore[arg-type]

    @property
    def net(self) -> NDArray[np.bool_]:
        """Say for each day whether its basis is `net`: only the flow of a home that exports."""
        gross = np.isin(np.arange(len(self)), [self.row_of(day) for day in self.gross_dates])
        return net_basis(self.energy_wh, gross)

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


def by_hour(slots: np.ndarray) -> Floats:
    """Sum (days, 288) to (days, 24)."""
    hourly: Floats = slots.reshape(-1, HOURS, SLOTS_PER_HOUR) @ np.ones(SLOTS_PER_HOUR)
    return hourly


def part_channels(history: History, day: date) -> dict[str, str]:
    """Return the channel of each part and named excluded load in use on a day, by its name."""
    return history.parts((day - date(1970, 1, 1)).days - PART_MEMORY_DAYS)


def stored_dates(history: History, zone: ZoneInfo) -> tuple[date, date] | None:
    """Return the first and last local day that hold any house load."""
    span_s = known_span_s(history)
    return span_s and (local_date(span_s[0], zone), local_date(span_s[1], zone))


def load_table(
    history: History, zone: ZoneInfo, first: date, last: date, channel: str = HOUSE
) -> DayTable:
    """Return the local days from `first` to `last`, both included."""
    days = max((last - first).days + 1, 0)
    midnights_s = np.array([midnight_s(first + timedelta(days=n), zone) for n in range(days + 1)])
    start_s, end_s = int(midnights_s[0]), int(midnights_s[-1])
    cells = _wall_clock_cells(midnights_s, zone)
    measured_wh, covered_s, bridged_wh, bridged_s, step_s = house_slots(
        history, start_s, len(cells), channel
    )

    def on_grid(values: NDArray[np.float32] | None) -> NDArray[np.float32]:
        summed = np.bincount(cells, values, days * SLOTS_PER_DAY)
        return summed.astype(np.float32).reshape(days, SLOTS_PER_DAY)

    covered = on_grid(np.clip(covered_s / SLOT_S, 0, 1))
    step_sum_s = on_grid(np.maximum(step_s, SLOT_S) * covered_s / SLOT_S).sum(axis=1)
    observed, forecast = (
        _weather_grid(hours, start_s, cells, days)
        for hours in believed_weather(history, start_s, end_s)
    )
    energy_wh = on_grid(measured_wh + bridged_wh)
    exported = (energy_wh < 0).any(axis=1)
    announced = history.announcements()
    return DayTable(
        channel=channel,
        # Extra energy is announced for the house, and nobody says which part will use it.
        announcements=announced if channel == HOUSE else Announcements(away=announced.away),
        issued=history.issued_forecasts(first) if channel == HOUSE else (),
        first_date=first,
        zone=zone,
        energy_wh=energy_wh,
        length=on_grid(None),
        known=on_grid(np.clip((covered_s + bridged_s) / SLOT_S, 0, 1)),
        covered=covered,
        step_s=np.maximum(step_sum_s / np.maximum(covered.sum(axis=1), 1e-6), SLOT_S),
        weather=observed,
        weather_forecast=forecast,
        gross_dates=frozenset(
            first + timedelta(days=row)
            for row in np.flatnonzero(np.maximum.accumulate(exported) & ~exported).tolist()
            if history.sees_generation((int(midnights_s[row]) + DAY_S // 2) // DAY_S)
        ),
    )


def _wall_clock_cells(midnights_s: NDArray[np.int64], zone: ZoneInfo) -> NDArray[np.int64]:
    """Return the flat (day, wall-clock slot) index of each real slot between the midnights."""
    starts = (midnights_s - midnights_s[0]) // SLOT_S
    lengths = np.diff(starts)
    shifts = np.arange(len(lengths)) * SLOTS_PER_DAY - starts[:-1]
    cells: NDArray[np.int64] = np.arange(starts[-1]) + np.repeat(shifts, lengths)
    for row in np.flatnonzero(lengths != SLOTS_PER_DAY):
        for slot in range(lengths[row]):
            clock = datetime.fromtimestamp(int(midnights_s[row]) + slot * SLOT_S, zone)
            clock_s = clock.hour * HOUR_S + clock.minute * 60
            cells[starts[row] + slot] = row * SLOTS_PER_DAY + clock_s // SLOT_S
    return cells


def _weather_grid(
    hours: Floats, start_s: int, cells: NDArray[np.int64], days: int
) -> NDArray[np.float32]:
    grid = np.full((days * HOURS, len(WEATHER)), np.nan, np.float32)
    slots = np.arange(len(hours)) * SLOTS_PER_HOUR + -start_s % HOUR_S // SLOT_S
    grid[cells[slots] // SLOTS_PER_HOUR] = hours
    return grid.reshape(days, HOURS, len(WEATHER))
