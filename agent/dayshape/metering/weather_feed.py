"""Live weather to hours: the means of observations, and forecasts."""

from datetime import tzinfo
from itertools import pairwise
from math import ceil
from typing import Any, ClassVar, Final

from msgspec import Struct

from dayshape.config.sources import ForecastSource, WeatherSource
from dayshape.metering.decoding import (
    ABSENT,
    WEATHER_RANGES,
    BadMessageError,
    Decoded,
    Getter,
    Pick,
    describe,
    getter,
    instants,
    nothing_found,
)
from dayshape.metering.feed import LATE_S, Feed
from dayshape.metering.stamps import TRUSTED_BACK_S
from dayshape.records.readings import DAY_S, HOUR_S, WeatherHour

_PATIENCE_S: Final = 3 * HOUR_S
_SAVED_HOURS: Final = 2
FORECAST_LIFE_S: Final = DAY_S
# Three days are forecast. With no more than this stored, a stale forecast runs out by itself.
FORECAST_REACH_S: Final = FORECAST_LIFE_S + 3 * DAY_S

MOST_ROWS: Final = 2000
# Rows further apart than this give a day's high or low, and not its course.
_WIDEST_STEP_S: Final = 6 * HOUR_S
_KEPT_BACK_S: Final = 7 * DAY_S
_KEPT_AHEAD_S: Final = 17 * DAY_S

Point = tuple[float, float]  # a time and a value


class Mean(Struct, array_like=True):
    total: float = 0.0
    # A bit for each minute that has given a value, so that repeats weigh nothing.
    minutes: int = 0


# By the hour's start, then by temperature, humidity or wind.
HourMeans = dict[int, dict[str, Mean]]


class WeatherHours:
    """The running means of recent hours, which all weather sources share."""

    def __init__(self, saved: HourMeans) -> None:
        self._hours = saved
        self._changed: set[int] = set()

    def add(self, key: str, value: float, time_s: float) -> None:
        start_s = int(time_s // HOUR_S) * HOUR_S
        mean = self._hours.setdefault(start_s, {}).setdefault(key, Mean())
        minute = 1 << int(time_s - start_s) // 60
        if not mean.minutes & minute:
            mean.minutes |= minute
            mean.total += value
            self._changed.add(start_s)

    def take(self, now_s: float) -> list[WeatherHour]:
        """Return the hours that have changed."""
        hours = []
        for start_s in sorted(self._changed):
            means = {k: m.total / m.minutes.bit_count() for k, m in self._hours[start_s].items()}
            hours.append(weather_hour(start_s, means))
        self._changed.clear()
        self._hours = {s: h for s, h in self._hours.items() if abs(now_s - s) <= TRUSTED_BACK_S}
        return hours

    def saved(self) -> HourMeans:
        return dict(sorted(self._hours.items())[-_SAVED_HOURS:])


def weather_hour(start_s: int, values: dict[str, float]) -> WeatherHour:
    return WeatherHour(
        start_s,
        values.get("temperature"),
        values.get("humidity"),
        values.get("wind"),
        irradiance_wm2=values.get("irradiance"),
    )


def plausible_weather(key: str, value: float) -> float:
    low, high = WEATHER_RANGES[WeatherSource.QUANTITIES[key]]
    if not low <= value <= high:
        raise BadMessageError(f"{key}: {value:.6g} is outside {low:g} to {high:g}; check its unit")
    # Damp sensors read a little over 100 %, and a pyranometer a little below 0 at night.
    return {"humidity": min(value, 100.0), "irradiance": max(value, 0.0)}.get(key, value)


class WeatherFeed(Feed):
    def __init__(self, source: WeatherSource, zone: tzinfo, hours: WeatherHours) -> None:
        super().__init__(source, zone)
        self._hours = hours
        self._held: dict[str, float] = {}

    def patience_s(self) -> float:
        return self.source.timeout_s or _PATIENCE_S

    def book(
        self, values: list[Decoded], stamp_s: float | None, retained: bool, now_s: float
    ) -> bool:
        accepted = False
        for key, _, value in values:
            if value is None:
                self._held.pop(key, None)
                continue
            try:
                value = plausible_weather(key, value)
            except BadMessageError as error:
                self.tally.reject(str(error), now_s)
                continue
            self.remember([(key, "", value)])
            if stamp_s is not None or not retained:
                self._hours.add(key, value, stamp_s or now_s)
                if now_s - (stamp_s or now_s) > LATE_S:
                    self.has_late_readings = True
                else:
                    self._held[key] = value
                accepted = True
        return accepted

    def interrupt(self, now_s: float) -> None:
        self._held.clear()

    def hold(self, now_s: float) -> None:
        """Count the last values again for a source that is silent while they stay the same."""
        if self.source.on_change and 0 <= now_s - (self.tally.accepted_s or 0) <= self.patience_s():
            for key, value in self._held.items():
                self._hours.add(key, value, now_s)


class ForecastFeed(Feed):
    MOST_BYTES: ClassVar[int] = 1024 * 1024

    def __init__(self, source: ForecastSource, zone: tzinfo) -> None:
        super().__init__(source, zone)
        self._get_rows = getter(source.rows) if source.rows else None
        self._hours: dict[int, WeatherHour] = {}

    def patience_s(self) -> float:
        return self.source.timeout_s or FORECAST_LIFE_S

    def read(self, picks: list[Pick], document: Any, retained: bool, now_s: float) -> bool:
        """Take a forecast, unless the broker has retained it for so long that it is stale."""
        series = self.series(picks, document, now_s)
        made_s = now_s
        if retained:
            # Its age shows only in its rows, which begin on the day that it was made.
            made_s = min(min(points[0][0] for points in series.values()) + DAY_S, now_s)
        if now_s - made_s > self.patience_s():
            self.retained_s = made_s
            self.last_miss = f"the retained forecast is {(now_s - made_s) / DAY_S + 1:.0f} days old"
            return False
        by_key = {key: _on_the_hour(points, now_s) for key, points in series.items()}
        starts_s = sorted({start_s for hours in by_key.values() for start_s in hours})
        if not starts_s:
            raise BadMessageError("the forecast has no hour within a week of now")
        for start_s in starts_s:
            if start_s < made_s + FORECAST_REACH_S:
                values = {key: hours[start_s] for key, hours in by_key.items() if start_s in hours}
                self._hours[start_s] = weather_hour(start_s, values)
        if starts_s[-1] < now_s:
            self.tally.warn("old", "the latest forecast ends in the past", now_s)
        else:
            self.tally.clear("old")
        next_s = min(starts_s, key=lambda start_s: abs(start_s - now_s))
        return self.book([(k, "", h.get(next_s)) for k, h in by_key.items()], None, False, now_s)

    def book(
        self, values: list[Decoded], stamp_s: float | None, retained: bool, now_s: float
    ) -> bool:
        self.remember(values)
        return True

    def series(self, picks: list[Pick], document: Any, now_s: float) -> dict[str, list[Point]]:
        """Return each key's values at the forecast's own times, oldest first."""
        rows = self._get_rows(document) if self._get_rows else None
        if self._get_rows and type(rows) is not list:
            raise BadMessageError(f"rows: found no list in {describe(document)}")
        times_s = self._times_s(self._column(self.decoder.get_time, rows, document), document)
        series: dict[str, list[Point]] = {}
        problems = []
        for pick in picks:
            column = self._column(pick.get, rows, document)
            try:
                # Means of the step before each time are read from the second on, as in `[1:]`.
                skipped = (pick.value.field or "").endswith("[1:]")
                if column and len(column) + skipped != len(times_s):
                    raise BadMessageError(f"{len(column)} values for {len(times_s)} times")
                points = [
                    (time_s, plausible_weather(pick.key, value))
                    for time_s, found in zip(times_s, column, strict=False)
                    if found is not None and found is not ABSENT
                    if (value := self.decoder.convert(pick, found, document)) is not None
                ]
            except BadMessageError as error:
                problems.append(f"{pick.key}: {str(error).removeprefix(f'{pick.key}: ')}")
                continue
            if points:
                series.setdefault(pick.key, sorted(points))
        if not series:
            raise BadMessageError(problems[0] if problems else nothing_found(picks, document))
        if problems:
            self.tally.reject(problems[0], now_s)
        return series

    def _column(self, get: Getter | None, rows: list[Any] | None, document: Any) -> list[Any]:
        column = rows if rows is not None else get(document) if get else None
        if type(column) is not list:
            return []
        if len(column) > MOST_ROWS:
            raise BadMessageError(f"{len(column)} rows are over the limit of {MOST_ROWS}")
        return [get(row) for row in rows] if get and rows else column

    def _times_s(self, column: list[Any], document: Any) -> list[float]:
        if not column:
            raise BadMessageError(f"time: found no list of times in {describe(document)}")
        zone = self.decoder.zone(document)
        times_s: list[float] = []
        for found in column:
            earliest_s, latest_s = instants(None if found is ABSENT else found, zone)
            times_s.append(latest_s if times_s and earliest_s <= times_s[-1] else earliest_s)
        if len(times_s) > 1 and all(abs(b - a) > _WIDEST_STEP_S for a, b in pairwise(times_s)):
            raise BadMessageError("the rows are over six hours apart; ask for the hourly forecast")
        return times_s

    def interrupt(self, now_s: float) -> None:
        """A forecast stays good when its source goes away."""

    def take(self) -> list[WeatherHour]:
        hours, self._hours = list(self._hours.values()), {}
        return hours


def _on_the_hour(points: list[Point], now_s: float) -> dict[int, float]:
    """Return the values at whole UTC hours, on straight lines between the points."""
    points = [point for point in points if -_KEPT_BACK_S <= point[0] - now_s <= _KEPT_AHEAD_S]
    hours = {int(time_s): value for time_s, value in points if time_s % HOUR_S == 0}
    for (start_s, first), (end_s, second) in pairwise(points):
        if 0 < end_s - start_s <= _WIDEST_STEP_S:
            for hour_s in range(ceil(start_s / HOUR_S) * HOUR_S, ceil(end_s), HOUR_S):
                hours[hour_s] = first + (second - first) * (hour_s - start_s) / (end_s - start_s)
    return hours
