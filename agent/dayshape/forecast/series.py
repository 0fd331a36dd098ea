"""An hourly load with its weather and calendar, and what is known of it at a given moment."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Final, Self
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.arrays import Flags, Floats, Ints, LocalDays
from dayshape.forecast import settings
from dayshape.forecast.model import SUN, WEATHER
from dayshape.records.readings import HOUR_S, midnight_s
from dayshape.records.results import ISSUES, Announcements, IssuedForecast

HOURS: Final = 24
# Keeps ratios finite for a meter that reads zero. It is far below any real day's use.
TINY_KWH: Final = 1e-4

DAYLIGHT: Final = (np.arange(HOURS) >= 5) & (np.arange(HOURS) < 21)


@dataclass(frozen=True)
class Series:
    """The load of a house or of one of its parts, by local day and wall-clock hour.

    Days come oldest first, and an outage may be left out. NaN is weather that is not known.
    """

    zone: ZoneInfo
    ordinal: Ints  # (days,), as `date.toordinal` counts
    energy_kwh: Floats  # (days, 24), of the time that is known
    known_h: Floats  # (days, 24)
    length_h: Floats  # (days, 24): 1, but 0 for a skipped hour and 2 for a repeated one
    measured: Flags  # (days, 24), False where a counter only bridged an outage
    observed_weather: Floats  # (days, 24, variables), in the order of `WEATHER`
    forecast_weather: Floats  # the same, as last forecast
    net: Flags  # (days,), whether the load is the net flow of a home that exports
    is_part: Flags  # (days,), whether it is only one of the home's loads
    holiday: Flags  # (days,)
    away: Flags  # (days,), as announced
    extra_kwh: Floats  # (days,), as announced
    issued_kwh: Floats  # (days, issues, 2): what the model and the 7-day mean said at the time

    @classmethod
    def of(
        cls,
        first: date,
        zone: ZoneInfo,
        power_kw: Floats,
        weather: Floats | None = None,
        holidays: Container[date] = (),
    ) -> Self:
        """Take consecutive days of mean power (days, 24) by wall-clock hour. NaN is a gap."""
        count = len(power_kw)
        days = LocalDays(first, first + timedelta(days=count - 1), zone)
        length_h = days.length_h.astype(np.float64)
        known_h = np.isfinite(power_kw) * length_h
        energy_kwh = np.nan_to_num(power_kw) * known_h
        unknown = np.full((count, HOURS, len(WEATHER)), np.nan)
        return cls(
            zone=zone,
            ordinal=first.toordinal() + np.arange(count),
            energy_kwh=energy_kwh,
            known_h=known_h,
            length_h=length_h,
            measured=known_h > 0,
            observed_weather=unknown if weather is None else weather,
            forecast_weather=unknown,
            net=net_basis(energy_kwh, np.zeros(count, bool)),
            is_part=np.zeros(count, bool),
            holiday=np.array([day in holidays for day in days.dates], bool),
            away=np.zeros(count, bool),
            extra_kwh=np.zeros(count),
            issued_kwh=np.full((count, len(ISSUES), 2), np.nan),
        )

    @classmethod
    def join(cls, stretches: Sequence[Self]) -> Self:
        columns = ([getattr(each, field.name) for each in stretches] for field in fields(cls)[1:])
        return cls(stretches[0].zone, *map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.ordinal)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.zone, *(getattr(self, f.name)[rows] for f in fields(self)[1:]))

    def date_of(self, row: int) -> date:
        return date.fromordinal(self.ordinal[row])

    def row_of(self, day: date) -> int:
        """Return the row of that day, or else of the first day after it."""
        return int(np.searchsorted(self.ordinal, day.toordinal()))

    def with_announcements(self, announced: Announcements) -> Self:
        extra_kwh = {day.toordinal(): kwh for day, kwh in announced.extra_kwh.items()}
        return replace(
            self,
            away=np.isin(self.ordinal, [day.toordinal() for day in announced.away]),
            extra_kwh=np.array([extra_kwh.get(day, 0.0) for day in self.ordinal.tolist()]),
        )

    def with_issued(self, forecasts: Iterable[IssuedForecast]) -> Self:
        issued_kwh = self.issued_kwh.copy()
        rows = {day: row for row, day in enumerate(self.ordinal.tolist())}
        for made in forecasts:
            if (row := rows.get(made.date.toordinal())) is not None:
                issued_kwh[row, ISSUES.index(made.issued)] = made.model_kwh, made.baseline_kwh
        return replace(self, issued_kwh=issued_kwh)

    def until(self, now: datetime) -> Self:
        """Forget what was measured after `now`: a coarse reading or a daily mean can pass it."""
        now = now.astimezone(self.zone)
        today = self.row_of(now.date())
        passed_h = self.length_h * (self.ordinal < now.toordinal())[:, None]
        elapsed_h = (now.timestamp() - midnight_s(now.date(), self.zone)) / HOUR_S
        starts_h = np.cumsum(self.length_h[today]) - self.length_h[today]
        passed_h[today] = (elapsed_h - starts_h).clip(0, self.length_h[today])
        known_h = np.minimum(self.known_h, passed_h)
        return replace(
            self,
            energy_kwh=self.energy_kwh * known_h / np.maximum(self.known_h, 1e-9),
            known_h=known_h,
            measured=self.measured & (known_h >= settings.MIN_KNOWN_SHARE * self.length_h),
            observed_weather=np.where(
                (np.arange(len(self))[:, None] - today) * HOURS + np.arange(HOURS) <= now.hour,
                self.observed_weather.transpose(2, 0, 1),
                np.nan,
            ).transpose(1, 2, 0),
        )

    @cached_property
    def kwh(self) -> Floats:
        """Return (days, 24): a whole hour at each hour's mean power, or NaN."""
        enough = (self.known_h > 0) & (self.known_h >= settings.MIN_KNOWN_SHARE * self.length_h)
        return self.energy_kwh / np.where(enough, self.known_h, np.nan)

    @cached_property
    def totals_kwh(self) -> Floats:
        """Return each day's energy, or NaN if more than two of its hours are unknown."""
        known_h = np.where(np.isfinite(self.kwh), self.length_h, 0).sum(axis=1)
        length_h = self.length_h.sum(axis=1)
        energy = np.nansum(self.kwh * self.length_h, axis=1) * length_h / np.maximum(known_h, 1)
        return np.where(known_h >= np.maximum(length_h - 2, 1), energy, np.nan)

    @cached_property
    def usable(self) -> Flags:
        """Say which days are known well enough to forecast from."""
        usable: Flags = np.isfinite(self.kwh).sum(axis=1) >= settings.MIN_KNOWN_HOURS
        return usable

    @cached_property
    def spent_extra_kwh(self) -> Floats:
        """Return where each announced extra shows in the load, (days, 24): above the usual."""
        if not self.extra_kwh.any():
            return np.zeros_like(self.kwh)
        usual = row_before(trailing_mean(self.kwh, settings.USUAL_DAYS))
        excess = np.nan_to_num(self.kwh - usual).clip(min=0)
        share = self.extra_kwh / np.maximum(excess.sum(axis=1), TINY_KWH)
        spent: Floats = excess * share.clip(0, 1)[:, None]
        return spent

    @property
    def weekday(self) -> Ints:
        """Return 0 for Monday to 6 for Sunday."""
        return (self.ordinal - 1) % 7

    @cached_property
    def _read_weather(self) -> Floats:
        """Return what was observed, and else what was forecast: a home needs no sensor."""
        observed = self.observed_weather
        read = np.where(np.isfinite(observed), observed, self.forecast_weather)
        return read.astype(np.float32)

    @cached_property
    def expected_weather(self) -> Floats:
        """Return whole days of weather, earlier hours and days standing in for unknown ones."""
        weather = self._read_weather.copy()
        for column in np.flatnonzero(np.isfinite(weather).any(axis=(0, 1))):
            values = weather[:, :, column]
            if column == SUN:
                # One day's sun says little about the next, so the usual stands in.
                values = np.where(
                    np.isnan(values), trailing_mean(values, settings.FILL_DAYS), values
                )
                rest = 0 * known_mean(values, axis=1)
            else:
                held = _carried_on(values.ravel(), settings.HELD_WEATHER_H).reshape(-1, HOURS)
                values = np.where(np.isfinite(values).any(axis=1, keepdims=True), held, np.nan)
                values = _carried_on(values, settings.STALE_WEATHER_DAYS)
                rest = known_mean(values, axis=1)
            weather[:, :, column] = np.where(np.isnan(values), rest[:, None], values)
        return weather

    @cached_property
    def weather(self) -> Floats:
        """Return the same, but NaN on a day of which nothing at all was read."""
        read = np.isfinite(self._read_weather).any(axis=1, keepdims=True)
        return np.where(read, self.expected_weather, np.nan)

    @cached_property
    def daily_weather(self) -> Floats:
        means: Floats = self.weather.mean(axis=1, dtype=np.float64)
        return means

    def blocks(self, hour: int) -> "Blocks":
        if hour not in self._blocks:
            self._blocks[hour] = Blocks.cut(self, hour)
        return self._blocks[hour]

    @cached_property
    def _blocks(self) -> dict[int, "Blocks"]:
        return {}

    def hourly_means(self, hour: int, count: int) -> Floats:
        """Return each hour's mean over its last `count` days, as known at `hour` on each day."""
        means = np.vstack([np.full(HOURS, np.nan), trailing_mean(self.kwh, count)])
        means = _carried_on(means, len(means))
        return np.hstack([means[1:, :hour], means[:-1, hour:]])


def net_basis(energy: np.ndarray, gross: Flags) -> Flags:
    """Say for each day of `energy` (days, steps) whether it is the flow of a home that exports.

    It is judged on the year up to the day, or on the time since the last `gross` day, on which
    generation was measured.
    """
    exported = -np.minimum(energy, 0).sum(axis=1, dtype=np.float64)
    imported = np.maximum(energy, 0).sum(axis=1, dtype=np.float64)
    ends = np.arange(len(energy)) + 1
    since = np.maximum(np.maximum.accumulate(ends * gross), ends - settings.BASIS_DAYS)

    def summed(values: np.ndarray, starts: Ints) -> Floats:
        running: Floats = np.r_[0, np.cumsum(values)]
        return running[1:] - running[starts]

    dark = energy.shape[1] // 12
    night = np.minimum(energy[:, :dark].sum(axis=1), energy[:, -dark:].sum(axis=1))
    by_night = night < -0.01 * (exported + imported)
    lasting, many = settings.NIGHT_EXPORT_DAYS
    believed = summed(by_night, np.maximum(since, ends - lasting)) > 0
    believed |= summed(by_night, since) >= many
    exported = np.where(believed, summed(exported, since), summed(exported * ~by_night, since))
    net: Flags = exported > settings.NET_EXPORT_SHARE * summed(imported, since)
    return net


@dataclass(frozen=True)
class Blocks:
    """A series cut into blocks of 24 hours that end when a forecast is made.

    Block `r` holds the 24 hours before `hour` o'clock on day `r`, so a forecast made then may read
    blocks up to `r` and nothing else. That one rule is what keeps a backtest from looking ahead.
    Only usable blocks are kept, after a blank one that stands for "none yet".
    """

    hour: int
    ordinal: Ints  # of the series
    row: Ints  # (blocks,), the day on which each ends; -1 for the blank
    clock: Ints  # (blocks,), in days, for ageing
    kwh: Floats  # (blocks, 24), oldest hour first, gaps filled and announced extras taken out
    change_kwh: Floats  # (blocks, 23), from each hour to the next; NaN beside a gap
    known: Floats  # (blocks,), the share of hours that needed no filling
    measured: Flags  # (blocks,), whether enough was measured to tell how lively the house was
    weather: Floats  # (blocks, variables), their means
    net: Flags  # (blocks,)
    is_part: bool

    @classmethod
    def cut(cls, series: Series, hour: int) -> Self:
        def ending_now(hourly: Floats) -> Floats:
            return _ending_at(hour, hourly, series.ordinal)

        kwh = ending_now(series.kwh - series.spent_extra_kwh)
        at_home = ending_now(np.where(series.away[:, None], np.nan, series.kwh))
        usable = np.isfinite(at_home).sum(axis=1) >= settings.MIN_KNOWN_HOURS
        kwh = np.where(usable[:, None] & np.isnan(at_home), np.nan, kwh)
        known_h = np.isfinite(kwh).sum(axis=1)
        # Until a day at home has been seen, days away are better than none.
        usable |= (np.cumsum(usable) == 0) & (known_h >= settings.MIN_KNOWN_HOURS)
        rows = np.flatnonzero(usable)
        measured_h = np.nansum(ending_now(series.measured.astype(np.float64))[rows], axis=1)
        steps = np.diff(series.ordinal[rows], prepend=0).clip(max=settings.LONGEST_STEP_DAYS)
        return cls(
            hour=hour,
            ordinal=series.ordinal,
            row=np.r_[-1, rows],
            clock=np.r_[0, np.cumsum(steps)],
            kwh=np.vstack([np.full(HOURS, settings.BLANK_KWH), filled(kwh[rows])]),
            change_kwh=np.vstack([np.zeros(HOURS - 1), np.abs(np.diff(kwh[rows]))]),
            known=np.r_[1, known_h[rows] / HOURS],
            measured=np.r_[False, measured_h >= 0.75 * HOURS],
            weather=np.vstack(
                [np.full(len(WEATHER), np.nan), ending_now(series.weather)[rows].mean(axis=1)]
            ),
            net=np.r_[False, np.r_[False, series.net][rows]],
            is_part=bool(series.is_part.any()),
        )

    def latest(self, rows: Ints) -> Ints:
        """Return the newest block that had ended on each of the days `rows`."""
        return np.searchsorted(self.row[1:], rows, side="right")

    def of(self, hourly: Floats) -> Floats:
        """Cut other values by day and hour of the series in the same way."""
        blank = np.full((1, *hourly.shape[1:]), np.nan, hourly.dtype)
        return np.concatenate([blank, _ending_at(self.hour, hourly, self.ordinal)[self.row[1:]]])


def _ending_at(hour: int, hourly: Floats, ordinal: Ints) -> Floats:
    day_before = row_before(hourly)
    day_before[np.diff(ordinal, prepend=0) != 1] = np.nan
    return np.concatenate([day_before[:, hour:], hourly[:, :hour]], axis=1)


def known_mean(values: Floats, axis: int) -> Floats:
    """Average what is not NaN, giving NaN where nothing is known."""
    count = np.isfinite(values).sum(axis=axis)
    return np.where(count > 0, np.nansum(values, axis=axis) / np.maximum(count, 1), np.nan)


def _carried_on(values: Floats, rows: int) -> Floats:
    """Fill each NaN with the last known value above it, if that is at most `rows` away."""
    place = np.indices(values.shape)[0]
    last_known = np.maximum.accumulate(np.where(np.isfinite(values), place, 0))
    return np.where(place - last_known <= rows, np.take_along_axis(values, last_known, 0), np.nan)


def trailing_mean(values: Floats, count: int) -> Floats:
    """Average the known values in each row and the `count - 1` before it, column by column."""

    def trailing_sum(terms: Floats) -> Floats:
        # Not a difference of running sums, whose rounding would depend on the distant past.
        summed = terms.copy()
        for lag in range(1, count):
            summed[lag:] += terms[:-lag]
        return summed

    known = trailing_sum(np.isfinite(values).astype(values.dtype))
    return np.where(known > 0, trailing_sum(np.nan_to_num(values)) / np.maximum(known, 1), np.nan)


def filled(kwh: Floats) -> Floats:
    """Fill gaps in (days, 24) with that hour's recent mean, or else with the day's own."""
    if np.isfinite(kwh).all():
        return kwh
    # The last few days come first: they know of an empty house or a cold spell.
    usual = trailing_mean(kwh, 4)
    usual = np.where(np.isfinite(usual), usual, trailing_mean(kwh, settings.FILL_DAYS))
    usual = np.where(np.isfinite(usual), usual, known_mean(kwh, axis=1)[:, None])
    return np.where(np.isfinite(kwh), kwh, usual)


def row_before(values: Floats) -> Floats:
    """Move every row one down, leaving the first unknown."""
    return np.concatenate([np.full_like(values[:1], np.nan), values[:-1]])
