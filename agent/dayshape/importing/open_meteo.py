"""Weather by location from Open-Meteo: the forecast, and the past of the stored history.

Like an import, it writes to the history itself, from a command or as the daemon's child. Every
hour is kept as the forecast source's account, and also stands in for observations that are missing.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Final
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import Request, urlopen

import msgspec

from dayshape.config.requests import answer_request
from dayshape.config.schema import Config, WeatherService
from dayshape.config.sources import Quantity
from dayshape.errors import UserError
from dayshape.metering.decoding import WEATHER_RANGES
from dayshape.metering.weather_feed import FORECAST_REACH_S, weather_hour
from dayshape.records.readings import DAY_S, HOUR_S, HOUSE, WeatherHour
from dayshape.storage.history import WEATHER_FIELDS, History, HistoryWriter

CREDIT: Final = "Weather data by Open-Meteo.com (https://open-meteo.com/), under CC BY 4.0."
PROGRESS_STATE: Final = "open_meteo"
MAX_ANSWER_BYTES: Final = 2_000_000  # a year is about 350 kB
# Two weeks count as one call, and 600 calls a minute are free: this is 520 at the most.
MAX_REQUESTS: Final = 20
_DAYS_PER_REQUEST: Final = 364
# The archive can be five days late, so the forecast brings these days along.
_RECENT_DAYS: Final = 7
_EPOCH: Final = date(1970, 1, 1)
_FIRST_ARCHIVED_DAY: Final = (date(1940, 1, 1) - _EPOCH).days
_VARIABLES: Final[dict[str, Quantity]] = {
    "temperature_2m": "temperature",
    "relative_humidity_2m": "humidity",
    "wind_speed_10m": "wind",
    "shortwave_radiation": "irradiance",
}
_QUERY: Final = {"hourly": ",".join(_VARIABLES), "wind_speed_unit": "ms", "timeformat": "unixtime"}


class WeatherRequest(msgspec.Struct):
    state_dir: str
    service: WeatherService
    place: tuple[float, float]
    now_s: float
    # False leaves alone a forecast under an hour old, and days that the service has answered for.
    again: bool = False
    timeout_s: float = 20


class FetchedSpans(msgspec.Struct):
    """What has been fetched, so that neither a restart nor a gap in the archive repeats a call."""

    place: tuple[float, float]
    forecast_s: float | None = None
    answered: list[tuple[int, int]] = []  # runs of UTC days, first and last

    def answered_days(self) -> set[int]:
        return {day for first, last in self.answered for day in range(first, last + 1)}


class Fetched(msgspec.Struct):
    forecast_hours: int = 0
    past_days: int = 0
    days_left: int = 0  # for the next run, to keep within the free limits


class _Answer(msgspec.Struct):
    hourly: dict[str, list[float | None]] = {}
    reason: str = ""  # of a refusal


def weather_request(config: Config, now_s: float, *, again: bool = False) -> WeatherRequest:
    home, service = config.home, config.weather_service
    if service is None or home.latitude is None or home.longitude is None:
        raise UserError(
            "No weather service is set. Add `weather_service: {name: open-meteo}` to the config, "
            "with home.latitude and home.longitude."
        )
    # About a kilometre: all that the weather models can use, and too coarse to find a house by.
    place = round(home.latitude, 2), round(home.longitude, 2)
    return WeatherRequest(str(config.state_dir), service, place, now_s, again)


def stored_progress(stored: bytes | None) -> FetchedSpans | None:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(stored or b"", type=FetchedSpans)
    return None


def is_credited(history: History) -> bool:
    """Say whether the history holds any of the service's data, which must then be credited."""
    return history.state(PROGRESS_STATE) is not None


def fetch_weather(
    request: WeatherRequest, on_progress: Callable[[float], None] = lambda _share: None
) -> Fetched:
    """Fetch what is missing. What arrived before a UserError stays stored."""
    fetched, now_s, today = Fetched(), request.now_s, int(request.now_s // DAY_S)
    with HistoryWriter(Path(request.state_dir)) as history:
        progress = stored_progress(history.state(PROGRESS_STATE))
        if progress is None or progress.place != request.place:
            progress = FetchedSpans(request.place)
        if request.again or not 0 <= now_s - (progress.forecast_s or 0) < HOUR_S:
            span = {"past_days": _RECENT_DAYS, "forecast_days": FORECAST_REACH_S // DAY_S + 1}
            kept_s = range((today - _RECENT_DAYS) * DAY_S, math.ceil(now_s + FORECAST_REACH_S))
            hours = _download(request, request.service.forecast_url, span, kept_s)
            fetched.forecast_hours = sum(hour.start_s >= now_s for hour in hours)
            if not fetched.forecast_hours:
                raise UserError("Open-Meteo's forecast has no hour to come. Check the clock.")
            progress.forecast_s = now_s
            _store(history, hours, (), progress, now_s)
        wanted = _wanted_days(history, progress, request)
        pieces = _runs(wanted, _DAYS_PER_REQUEST, bridging=14)[::-1]  # the latest matter most
        fetched.days_left = sum(last - first + 1 for first, last in pieces[MAX_REQUESTS:])
        for number, (first, last) in enumerate(pieces[:MAX_REQUESTS]):
            on_progress(number / len(pieces))
            # The day after holds the radiation of the last hour.
            start, end = (_EPOCH + timedelta(day) for day in (first, min(last + 1, today)))
            dates, kept_s = (
                {"start_date": start, "end_date": end},
                range(first * DAY_S, (last + 1) * DAY_S),
            )
            hours = _download(request, request.service.archive_url, dates, kept_s)
            settled = range(first, min(last + 1, today - _RECENT_DAYS))
            _store(history, hours, settled, progress, now_s)
            fetched.past_days += len({hour.start_s // DAY_S for hour in hours})
    return fetched


def _wanted_days(history: History, progress: FetchedSpans, request: WeatherRequest) -> set[int]:
    """Return the finished UTC days that have house load, or border on one, and lack weather."""
    with_load = {day + step for day, _ in history.packed_days(HOUSE) for step in (-1, 0, 1)}
    answered = progress.answered_days()
    if request.again:
        answered &= _whole_days(WeatherHour(*row) for row in history.weather())
    return {d for d in with_load - answered if _FIRST_ARCHIVED_DAY <= d < request.now_s // DAY_S}


def _download(
    request: WeatherRequest, url: str, span: Mapping[str, object], kept_s: range
) -> list[WeatherHour]:
    latitude, longitude = (f"{degrees:.2f}" for degrees in request.place)
    query = {"latitude": latitude, "longitude": longitude, **_QUERY, **span}
    # The address may hold a key, so messages name only its host.
    service = f"Open-Meteo at {urlsplit(url).hostname}"
    try:
        content = _get(f"{url}{'&' if '?' in url else '?'}{urlencode(query, safe=',')}", request)
        hours = _hours(msgspec.json.decode(content, type=_Answer).hourly)
    except HTTPError as error:
        raise UserError(f"{service} {_refusal(error)}.") from error
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise UserError(f"{service} gave no answer ({cause}).") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{service} gave an answer that cannot be used: {error}.") from error
    return [hour for hour in hours if hour.start_s in kept_s]


def _get(url: str, request: WeatherRequest) -> bytes:
    content, deadline_s = b"", time.monotonic() + request.timeout_s
    asked = Request(url, headers={"User-Agent": "dayshape"})
    with urlopen(asked, timeout=request.timeout_s) as answer:
        while part := answer.read1(65_536):
            content += part
            if len(content) > MAX_ANSWER_BYTES:
                raise ValueError(f"it is over the limit of {MAX_ANSWER_BYTES / 1e6:g} MB")
            if time.monotonic() > deadline_s:
                raise TimeoutError("timed out")
    return content


def _refusal(error: HTTPError) -> str:
    reason = f"HTTP {error.code}"
    with error, suppress(OSError, HTTPException, ValueError, RecursionError):
        if said := msgspec.json.decode(error.read(4096), type=_Answer).reason:
            reason += f": {' '.join(said.split())[:150]}"
    if error.code == HTTPStatus.TOO_MANY_REQUESTS:
        return f"has had too many requests from this address, so try later ({reason})"
    return f"refused the request ({reason})"


def _hours(columns: dict[str, list[float | None]]) -> list[WeatherHour]:
    """A null, or a value that no weather has, is a gap."""
    times_s = columns.get("time") or []
    if not times_s or any(time_s is None or time_s % HOUR_S for time_s in times_s):
        raise ValueError("its times are missing, or not whole UTC hours")
    hours: dict[int, dict[str, float]] = {}
    for name, quantity in _VARIABLES.items():
        if len(column := columns.get(name, [None] * len(times_s))) != len(times_s):
            raise ValueError(f"{name} has {len(column)} values for {len(times_s)} times")
        low, high = WEATHER_RANGES[quantity]
        # Radiation is the mean of the hour before its stamp, and ours of the hour after.
        shift_s = HOUR_S if quantity == "irradiance" else 0
        for time_s, value in zip(times_s, column, strict=True):
            if time_s is not None and value is not None and low <= value <= high:
                hours.setdefault(int(time_s) - shift_s, {})[quantity] = value
    return [weather_hour(start_s, values) for start_s, values in sorted(hours.items())]


def _store(
    history: HistoryWriter,
    hours: list[WeatherHour],
    settled_days: Iterable[int],
    progress: FetchedSpans,
    now_s: float,
) -> None:
    """Note as answered the days that came whole, and those of which no more will come."""
    past = [hour for hour in hours if hour.start_s + HOUR_S <= now_s]
    progress.answered = _runs(progress.answered_days().union(settled_days, _whole_days(past)))
    starts_s = [hour.start_s for hour in past]
    with history.transaction():
        observed, earlier = (history.weather_at(starts_s, forecast=kind) for kind in (False, True))
        history.put_weather(_unmeasured(h, observed[h.start_s], earlier[h.start_s]) for h in past)
        history.put_weather_forecast(hours)
        history.put_state(PROGRESS_STATE, msgspec.json.encode(progress))


def _unmeasured(
    hour: WeatherHour, observed: WeatherHour | None, earlier: WeatherHour | None
) -> WeatherHour:
    """Blank what the home has measured. What equals our earlier account was only standing in."""
    if observed is None or observed.step_s > HOUR_S:
        return hour
    measured = (
        f for f in WEATHER_FIELDS if getattr(observed, f) not in (None, getattr(earlier, f, None))
    )
    return msgspec.structs.replace(hour, **dict.fromkeys(measured))


def _whole_days(hours: Iterable[WeatherHour]) -> set[int]:
    counts = Counter(h.start_s // DAY_S for h in hours if None not in msgspec.structs.astuple(h))
    return {day for day, count in counts.items() if count == 24}


def _runs(days: set[int], longest: float = math.inf, bridging: int = 0) -> list[tuple[int, int]]:
    """Return the first and last day of each run, in which `bridging` days may be skipped."""
    runs: list[tuple[int, int]] = []
    for day in sorted(days):
        is_joined = runs and day - runs[-1][1] <= 1 + bridging and day - runs[-1][0] < longest
        runs.append((runs.pop()[0] if is_joined else day, day))
    return runs


if __name__ == "__main__":
    answer_request(WeatherRequest, fetch_weather)
