"""Live weather to hours: the means of observations, and forecasts."""

from datetime import tzinfo
from itertools import pairwise
from math import ceil
from typing import Any, ClassVar, Final

from dayshape.config.sources import ForecastSource, WeatherSource
from dayshape.metering.decoding import (
    ABSENT,
    WEATHER_RANGES,
    BadMessageError,
    Getter,
    Pick,
    describe,
    getter,
    instants,
    nothing_found,
)
from dayshape.metering.feed import Feed
from dayshape.metering.stamps import LATE_S, TRUSTED_BACK_S
from dayshape.records.readings import DAY_S, HOUR_S, WeatherHour

_PATIENCE_S: Final = 3 * HOUR_S
FORECAST_LIFE_S: Final = DAY_S
# Three days are forecast. With no more than this stored, a stale forecast runs out by itself.
FORECAST_REACH_S: Final = FORECAST_LIFE_S + 3 * DAY_S
_MOST_ROWS: Final = 2000
# Rows further apart than this give a day's high or low, and not its course.
_WIDEST_STEP_S: Final = 6 * HOUR_S
_KEPT_AHEAD_S: Final = 17 * DAY_S

Point = tuple[float, float]  # a time and a value
# What all stations have observed, by the hour's start and then by key: the sum of the values, and
# a bit for each minute that has given one, so that repeats weigh nothing.
HourSums = dict[int, dict[str, tuple[float, int]]]


def weather_hour(start_s: int, values: dict[str, float]) -> WeatherHour:
    temperature, humidity, wind, sun = map(values.get, WeatherSource.QUANTITIES)
    return WeatherHour(start_s, temperature, humidity, wind, irradiance_wm2=sun)


def _plausible(key: str, value: float) -> float:
    low, high = WEATHER_RANGES[WeatherSource.QUANTITIES[key]]
    if not low <= value <= high:
        raise BadMessageError(f"{value:.6g} is outside {low:g} to {high:g}; check its unit")
    # Damp sensors read a little over 100 %, and a pyranometer a little below 0 at night.
    return {"humidity": min(value, 100.0), "irradiance": max(value, 0.0)}.get(key, value)


class WeatherFeed(Feed):
    def __init__(self, source: WeatherSource, zone: tzinfo, hours: HourSums) -> None:
        super().__init__(source, zone)
        self._hours = hours
        self._changed: set[int] = set()
        self._held: dict[str, float] = {}

    def patience_s(self) -> float:
        return self.source.timeout_s or _PATIENCE_S

    def read(self, picks: list[Pick], document: Any, retained: bool, now_s: float) -> bool:
        values, stamp_s = self._decode(picks, document, retained, now_s)
        is_accepted, time_s = False, stamp_s or now_s
        for key, _, value in values:
            if value is None:
                self._held.pop(key, None)
                continue
            try:
                self._latest[key] = value = _plausible(key, value)
            except BadMessageError as error:
                self.tally.reject(f"{key}: {error}", now_s)
                continue
            if stamp_s or not retained:
                is_accepted = True
                self._add(key, value, time_s)
                if now_s - time_s > LATE_S:
                    self.has_late_readings = True
                else:
                    self._held[key] = value
        return is_accepted

    def _add(self, key: str, value: float, time_s: float) -> None:
        start_s, minute = int(time_s // HOUR_S) * HOUR_S, 1 << int(time_s % HOUR_S // 60)
        total, minutes = self._hours.setdefault(start_s, {}).get(key, (0.0, 0))
        if not minutes & minute:
            self._hours[start_s][key] = total + value, minutes | minute
            self._changed.add(start_s)

    def interrupt(self, now_s: float) -> None:
        self._held.clear()

    def take(self, now_s: float) -> set[int]:
        """Return the hours that have changed. Silence from an `on_change` source repeats values."""
        if self.source.on_change and 0 <= now_s - (self.tally.accepted_s or 0) <= self.patience_s():
            for key, value in self._held.items():
                self._add(key, value, now_s)
        changed, self._changed, self.has_late_readings = self._changed, set(), False
        return changed


def take_observed(stations: list[WeatherFeed], hours: HourSums, now_s: float) -> list[WeatherHour]:
    """Return the means of the hours that have changed, and forget those that cannot any more."""
    observed = []
    for start_s in sorted({start_s for station in stations for start_s in station.take(now_s)}):
        means = {key: total / bits.bit_count() for key, (total, bits) in hours[start_s].items()}
        observed.append(weather_hour(start_s, means))
    for start_s in [one for one in hours if abs(now_s - one) > TRUSTED_BACK_S]:
        del hours[start_s]
    return observed


class ForecastFeed(Feed):
    MOST_BYTES: ClassVar[int] = 1024 * 1024

    def __init__(self, source: ForecastSource, zone: tzinfo) -> None:
        super().__init__(source, zone)
        self._get_rows = getter(source.rows) if source.rows else None
        self._hours: dict[int, WeatherHour] = {}

    def patience_s(self) -> float:
        return self.source.timeout_s or FORECAST_LIFE_S

    def interrupt(self, now_s: float) -> None:
        """A forecast stays good when its source goes away."""

    def take(self) -> list[WeatherHour]:
        hours, self._hours = list(self._hours.values()), {}
        return hours

    def read(self, picks: list[Pick], document: Any, retained: bool, now_s: float) -> bool:
        """Take a forecast, unless the broker has retained it for so long that it is stale."""
        series = self._series(picks, document, now_s)
        # A retained one's age shows only in its rows, which begin on the day that it was made.
        first_s = min(points[0][0] for points in series.values())
        made_s = min(first_s + DAY_S, now_s) if retained else now_s
        if now_s - made_s > self.patience_s():
            self._retained_s = made_s
            self.last_miss = f"the retained forecast is {(now_s - first_s) / DAY_S:.0f} days old"
            return False
        hours: dict[int, dict[str, float]] = {}
        for key, points in series.items():
            for start_s, value in _on_the_hour(points, now_s).items():
                hours.setdefault(start_s, {})[key] = value
        if not hours:
            raise BadMessageError("the forecast has no hour within a week of now")
        for start_s in sorted(one for one in hours if one < made_s + FORECAST_REACH_S):
            self._hours[start_s] = weather_hour(start_s, hours[start_s])
        if max(hours) < now_s:
            self.tally.warn("old", "the latest forecast ends in the past", now_s)
        else:
            self.tally.warnings.pop("old", None)
        self._latest |= hours[min(sorted(hours), key=lambda start_s: abs(start_s - now_s))]
        return True

    def _series(self, picks: list[Pick], document: Any, now_s: float) -> dict[str, list[Point]]:
        """Return each key's values at the forecast's own times, oldest first."""
        rows = self._get_rows(document) if self._get_rows else None
        if self._get_rows and type(rows) is not list:
            raise BadMessageError(f"rows: found no list in {describe(document)}")
        times_s = self._times_s(_column(self.decoder.get_time, rows, document), document)
        series: dict[str, list[Point]] = {}
        problems = []
        for pick in picks:
            try:
                if points := self._points(
                    pick, _column(pick.get, rows, document), times_s, document
                ):
                    series.setdefault(pick.key, points)
            except BadMessageError as error:
                problems.append(f"{pick.key}: {error}")
        if not series:
            raise BadMessageError(problems[0] if problems else nothing_found(picks, document))
        if problems:
            self.tally.reject(problems[0], now_s)
        return series

    def _points(
        self, pick: Pick, column: list[Any], times_s: list[float], document: Any
    ) -> list[Point]:
        # Means of the step before each time are read from the second on, as in `[1:]`.
        skipped = (pick.value.field or "").endswith("[1:]")
        if column and len(column) + skipped != len(times_s):
            raise BadMessageError(f"{len(column)} values for {len(times_s)} times")
        return sorted(
            (time_s, _plausible(pick.key, value))
            for time_s, found in zip(times_s, column, strict=False)
            if found is not None and found is not ABSENT
            if (value := self.decoder.convert(pick, found, document)) is not None
        )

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


def _column(get: Getter | None, rows: list[Any] | None, document: Any) -> list[Any]:
    column = rows if rows is not None else get(document) if get else None
    if type(column) is not list:
        return []
    if len(column) > _MOST_ROWS:
        raise BadMessageError(f"{len(column)} rows are over the limit of {_MOST_ROWS}")
    return [get(row) for row in rows] if get and rows else column


def _on_the_hour(points: list[Point], now_s: float) -> dict[int, float]:
    """Return the values at whole UTC hours, on straight lines between the points."""
    points = [point for point in points if -TRUSTED_BACK_S <= point[0] - now_s <= _KEPT_AHEAD_S]
    hours = {int(time_s): value for time_s, value in points if time_s % HOUR_S == 0}
    for (start_s, first), (end_s, second) in pairwise(points):
        if 0 < end_s - start_s <= _WIDEST_STEP_S:
            for hour_s in range(ceil(start_s / HOUR_S) * HOUR_S, ceil(end_s), HOUR_S):
                hours[hour_s] = first + (second - first) * (hour_s - start_s) / (end_s - start_s)
    return hours
