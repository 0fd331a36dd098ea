"""Live weather observations to hourly means."""

from datetime import tzinfo
from typing import Final

from msgspec import Struct

from dayshape.config.sources import WeatherSource
from dayshape.metering.decoding import WEATHER_RANGES, Decoded
from dayshape.metering.feed import LATE_S, Feed
from dayshape.metering.fields import BadMessageError
from dayshape.metering.stamps import TRUSTED_BACK_S
from dayshape.records.readings import DAY_S, HOUR_S, WeatherHour

_PATIENCE_S: Final = 3 * HOUR_S
_SAVED_HOURS: Final = 2
FORECAST_LIFE_S: Final = DAY_S
# Three days are forecast. With no more than this stored, a stale forecast runs out by itself.
FORECAST_REACH_S: Final = FORECAST_LIFE_S + 3 * DAY_S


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
