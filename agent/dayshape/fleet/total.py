"""A fleet's total load by the hour, with an estimate for each home that was not heard.

An unheard home is taken to follow its own usual day, and to depart from it as far, for its size,
as the homes that were heard. So the total does not dip in an outage or rise when a home joins.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.analysis.slots import read_slots
from dayshape.analysis.table import load_table
from dayshape.arrays import Floats, LocalDays
from dayshape.config.schema import HomeSettings, public_holidays
from dayshape.errors import UserError
from dayshape.fleet.homes import HOME_CONFIG, HOME_FAULTS, config_of, last_heard
from dayshape.fleet.status import check_meter, scale_change
from dayshape.fleet.workers import Broken, HomeBatch, Parcel
from dayshape.forecast.issue import DAYS_AHEAD
from dayshape.forecast.series import HOURS, TINY_KWH, Series, known_mean
from dayshape.records.readings import DAY_S, HOUR_S, SLOTS_PER_HOUR
from dayshape.storage.history import read_history

PAST_DAYS: Final = 380
USUAL_DAYS: Final = 28
# Gateways share once an hour, and some meters report only as often.
LATE_S: Final = 3 * HOUR_S
# An hour is a gap unless this much of the load that is usually heard was heard in it.
LEAST_HEARD_SHARE: Final = 0.5
# Weather is slow to read and much the same next door. Ids are random, so the first are a sample.
WEATHER_HOMES: Final = 12
ZONE_HOMES: Final = 50


class HomeLoad(NamedTuple):
    power_kw: Floats  # (days, 24) on the fleet's wall clock; NaN where unknown
    is_current: bool
    weather_rank: int  # 2 with a forecast, plus 1 with observations


class Total(NamedTuple):
    series: Series
    homes: int
    estimated_homes: int  # that are broken or late


class RunningTotal:
    """Adds homes up one at a time, in the memory of a few."""

    def __init__(self, days: int) -> None:
        self._departure_kw, self._heard_size_kw = np.zeros((2, days, HOURS))
        self._usual_kw, self._size_kw, self._homes = np.zeros(HOURS), 0.0, 0

    def add(self, power_kw: Floats) -> None:
        heard = np.isfinite(power_kw)
        usual_kw = known_mean(power_kw[heard.any(axis=1)][-USUAL_DAYS:], axis=0)
        if not np.isfinite(usual_kw).any():
            return
        usual_kw = np.where(np.isfinite(usual_kw), usual_kw, np.nanmean(usual_kw))
        size_kw = max(float(np.abs(usual_kw).mean()), TINY_KWH)
        self._departure_kw += np.where(heard, power_kw - usual_kw, 0)
        self._heard_size_kw += heard * size_kw
        self._usual_kw += usual_kw
        self._size_kw += size_kw
        self._homes += 1

    def total_kw(self, homes: int) -> Floats:
        """A home of which nothing at all is known counts as an average one."""
        if not self._homes:
            raise UserError(
                f"No home has usable readings from the last {PAST_DAYS} days. "
                "`dayshape fleet status` says why."
            )
        heard_kw = self._heard_size_kw
        usually_heard_kw = np.quantile(
            heard_kw[heard_kw.any(axis=1)][-USUAL_DAYS:].max(axis=1), 0.5
        )
        heard_kw = np.where(heard_kw >= LEAST_HEARD_SHARE * usually_heard_kw, heard_kw, np.nan)
        total_kw: Floats = self._usual_kw + self._departure_kw * self._size_kw / heard_kw
        return total_kw * homes / self._homes


def usual_place(folders: Sequence[Path]) -> HomeSettings:
    """Return the time zone and country that most homes have."""
    places = Counter[tuple[ZoneInfo, str | None]]()
    for folder in folders:
        with suppress(*HOME_FAULTS):
            home = config_of(folder).home
            places[home.timezone, home.country] += 1
        if places.total() == ZONE_HOMES:
            break
    zone, country = max(places, key=places.__getitem__, default=(ZoneInfo("UTC"), None))
    return HomeSettings(timezone=zone, country=country)


def gather_total(batch: HomeBatch, place: HomeSettings, now: datetime) -> Total:
    """Return the total up to the last whole hour, with the weather and calendar of days to come."""
    zone, folders = place.timezone, [one for one in batch.folders if (one / HOME_CONFIG).exists()]
    first = now.astimezone(zone).date() - timedelta(PAST_DAYS)
    last, sums = first + timedelta(PAST_DAYS + DAYS_AHEAD), RunningTotal(PAST_DAYS + 1 + DAYS_AHEAD)
    current, with_weather = 0, list[tuple[int, Path]]()
    job = partial(home_load, zone=zone, first=first, last=last, now=now)
    for folder, load in replace(batch, folders=folders).run(job):
        if not isinstance(load, Broken):
            sums.add(load.power_kw)
            current += load.is_current and not last_heard(folder).faults
            if load.weather_rank:
                with_weather = sorted([*with_weather, (-load.weather_rank, folder)])[:WEATHER_HOMES]
    total_kw = sums.total_kw(len(folders))
    series = Series.of(first, zone, total_kw, holidays=public_holidays(place.country))
    series = _with_weather(series, [folder for _, folder in with_weather])
    return Total(
        series[int(series.known_h.any(axis=1).argmax()) :], len(folders), len(folders) - current
    )


def _with_weather(series: Series, folders: Sequence[Path]) -> Series:
    weather, first, last = [], series.date_of(0), series.date_of(len(series) - 1)
    for folder in folders:
        with (
            suppress(*HOME_FAULTS),
            read_history(config_of(folder).state_dir) as history,
        ):
            table = load_table(history, series.zone, first, last)
            weather.append([table.weather, table.weather_forecast])
    if not weather:
        return series
    observed, forecast = known_mean(np.array(weather), axis=0)
    return replace(series, observed_weather=observed, forecast_weather=forecast)


def home_load(parcel: Parcel, zone: ZoneInfo, first: date, last: date, now: datetime) -> HomeLoad:
    days, now_s = LocalDays(first, last, zone), int(now.timestamp())
    hours = days.cells[: (now_s - days.start_s) // HOUR_S * SLOTS_PER_HOUR] // SLOTS_PER_HOUR
    with parcel.open_history() as history:
        check = check_meter(history, parcel.home.timezone, now)
        slots = read_slots(history, days.start_s, len(hours))
        observed = history.weather(now_s - 2 * DAY_S, now_s)
        forecast = history.weather(now_s, now_s + DAY_S, forecast=True)
    kwh, known_s = (
        np.bincount(hours, values, len(days.dates) * HOURS).reshape(-1, HOURS)
        for values in (slots.kwh, slots.known_s)
    )
    known_h = known_s / HOUR_S
    power_kw = kwh / np.where((known_h >= 0.5) & (not check.is_stored_as_true), known_h, np.nan)
    if change := scale_change(power_kw):
        power_kw[change[1] :] = np.nan
    return HomeLoad(
        power_kw.astype(np.float32),
        is_current=not (check.problems or change) and now_s - (check.last_s or 0) <= LATE_S,
        weather_rank=2 * bool(forecast) + bool(observed),
    )
