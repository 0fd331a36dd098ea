"""The public homes that the starter learns from, and simulated variations of them.

Nearly all the real homes are in mild climates. Simulated heating, cooling, cars and panels are
laid over them, so that the network also meets the loads that it will be asked about.
"""

import csv
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from dayshape.analysis.table import DayTable
from dayshape.arrays import Floats
from dayshape.config.schema import public_holidays
from dayshape.forecast.model import SUN, TEMPERATURE
from dayshape.forecast.series import HOURS, Series, known_mean
from dayshape.records.readings import HOUR_S, SLOTS_PER_HOUR

WEATHER_COLUMNS = ["temperature_c", "humidity_pct", "wind_speed_ms", "irradiance_wm2"]
CALENDARS = {"GB": "GB-ENG", "CA": "CA-BC", "DE": "DE-BW"}
MANY_HOLIDAYS = ["AT", "CO", "JP"]
HOUR = np.arange(HOURS)


@dataclass(frozen=True)
class PublicHome:
    name: str
    dataset: str
    zone: str
    country: str
    first: date
    power_kw: Floats  # (days, 24)
    weather: Floats  # (days, 24, 4)
    solar_kw: Floats | None

    def series(self) -> Series:
        holidays = public_holidays(CALENDARS.get(self.country, self.country))
        return Series.of(self.first, ZoneInfo(self.zone), self.power_kw, self.weather, holidays)

    def stretch(self, start: int, days: int) -> "PublicHome":
        rows = slice(start, start + days)
        return replace(
            self,
            first=self.first + timedelta(days=start),
            power_kw=self.power_kw[rows],
            weather=self.weather[rows],
            solar_kw=None if self.solar_kw is None else self.solar_kw[rows],
        )

    def some_days(self, days: int, random: Generator) -> "PublicHome":
        return self.stretch(int(random.integers(max(len(self.power_kw) - days, 1))), days)


def as_table(home: PublicHome) -> DayTable:
    known = np.isfinite(home.power_kw).repeat(SLOTS_PER_HOUR, axis=1).astype("f")
    energy_wh = np.nan_to_num(home.power_kw).repeat(SLOTS_PER_HOUR, axis=1) * 1000 / SLOTS_PER_HOUR
    step_s, weather = np.full(len(known), HOUR_S, "f"), home.weather
    whole = np.ones_like(known)
    return DayTable(
        home.first,
        ZoneInfo(home.zone),
        energy_wh.astype("f"),
        whole,
        known,
        known,
        step_s,
        weather,
        weather,
    )


def _by_hour(path: Path, zone: str) -> pd.DataFrame:
    rows = pd.read_csv(path)
    local = pd.to_datetime(rows.pop("timestamp"), utc=True, format="ISO8601").dt.tz_convert(zone)
    return rows.groupby(local.dt.tz_localize(None).dt.floor("h")).mean()


_weather_by_hour = cache(_by_hour)


def read_homes(corpus: Path, use: str, pattern: str = "*") -> list[PublicHome]:
    """Read the homes that the corpus's index marks for this use."""
    homes = []
    for row in csv.DictReader((corpus / "index.csv").read_text().splitlines()):
        folder, zone = corpus / "homes" / row["name"], row["timezone"]
        if row["use"] != use or not folder.match(pattern):
            continue
        load = _by_hour(folder / "meter.csv.gz", zone).power_w / 1000
        first, last = load.index[0].normalize(), load.index[-1].normalize()
        hours = pd.date_range(first, last + pd.Timedelta(hours=23), freq="h")
        weather = (
            _weather_by_hour(corpus / row["weather"], zone) if row["weather"] else pd.DataFrame()
        )
        solar_kw = None
        if (solar := folder / "solar.csv.gz").exists():
            solar_kw = (
                _by_hour(solar, zone).power_w.reindex(hours).to_numpy().reshape(-1, HOURS) / 1000
            )
        homes.append(
            PublicHome(
                name=row["name"],
                dataset=row["dataset"],
                zone=zone,
                country=row["country"],
                first=first.date(),
                power_kw=load.reindex(hours).to_numpy().reshape(-1, HOURS),
                weather=weather.reindex(hours, columns=WEATHER_COLUMNS)
                .to_numpy("f")
                .reshape(-1, HOURS, 4),
                solar_kw=solar_kw,
            )
        )
    return homes


def pick(homes: list[PublicHome], random: Generator) -> PublicHome:
    """Choose a home so that one large data set does not stand for all of them."""
    datasets = [home.dataset for home in homes]
    chances = np.array([datasets.count(dataset) for dataset in datasets]) ** -0.6
    return homes[random.choice(len(homes), p=chances / chances.sum())]


def simulated(homes: list[PublicHome], days: int, random: Generator) -> PublicHome:
    """Return some days of a real home, in another climate and with simulated loads."""
    home = pick(homes, random).some_days(days, random)
    days, power_kw = len(home.power_kw), home.power_kw
    usual_kw = max(float(np.nanmean(np.r_[power_kw.ravel(), 0.3])), 0.05)
    if random.random() < 0.5:  # people keep other hours in other countries
        power_kw = np.roll(power_kw, random.integers(-3, 4))
    if random.random() < 0.3:  # a larger household
        other = pick(homes, random)
        rows = (home.first.toordinal() - other.first.toordinal()) % 7 + np.arange(days)
        added_kw = other.power_kw[rows % (len(other.power_kw) // 7 * 7)]
        added_kw = np.where(np.isnan(added_kw), np.nanmean(other.power_kw, axis=0), added_kw)
        power_kw = power_kw + added_kw * random.uniform(0.3, 1) * usual_kw / np.nanmean(
            other.power_kw
        )
    if random.random() < 0.3:
        power_kw = power_kw + usual_kw * random.uniform(0, 0.8) * _drift(days, 0.98, 0.15, random)
    if random.random() < 0.15:
        power_kw = power_kw + usual_kw * _routine(home.series(), random, random.uniform(0.7, 1.1))
    if random.random() < 0.15:  # a steadier household
        steady_kw = np.nan_to_num(known_mean(power_kw, axis=0), nan=usual_kw)
        power_kw = steady_kw + random.uniform(0.1, 0.6) * (power_kw - steady_kw)
    weather = _climate(home, pick([h for h in homes if _has_weather(h)], random), random)
    # People who are out turn the heating or cooling down, in some homes more than in others.
    presence = _presence(power_kw) ** random.choice([0, 0.5, 1.2])
    loads = [
        usual_kw * make(weather, random) * (1 if make is _car else presence)
        for make, chance in ((_heating, 0.3), (_heat_pump, 0.15), (_cooling, 0.45), (_car, 0.12))
        if random.random() < chance
    ]
    is_part, has_panels = loads and random.random() < 0.15, random.random() < 0.2
    if is_part:
        power_kw = loads[0] + power_kw * random.choice([0, 0.05, 0.3])
    else:
        power_kw = power_kw + sum(loads)
        if has_panels:
            power_kw = power_kw - np.nanmean(power_kw) * _panels(weather, random)
    if random.random() > (0.75 if has_panels else 0.3):
        weather[:, :, SUN] = np.nan
    if random.random() < 0.5:
        weather[:, :, TEMPERATURE + 1 : SUN] = np.nan
    if random.random() < 0.1:  # a source that gives only daily means
        weather[:, :, :SUN] = weather[:, :, :SUN].mean(axis=1, keepdims=True)
    if random.random() < 0.15:
        weather[:] = np.nan
    if random.random() < 0.15:  # outages
        power_kw = np.where(
            _smoothed(random.normal(size=(days, HOURS)), 12) > 0.45, np.nan, power_kw
        )
    kind = "simulated part" if is_part else "simulated"
    return replace(home, dataset=kind, power_kw=power_kw, weather=weather)


def regular(homes: list[PublicHome], days: int, random: Generator) -> PublicHome:
    """Return a simulated home that keeps its habits, which few of the real ones do.

    Without such homes, the network doubts every timer, public holiday and return from a trip.
    """
    home = pick(homes, random).some_days(days, random)
    home = replace(home, dataset="simulated regular", country=random.choice(MANY_HOLIDAYS))
    days, series = len(home.power_kw), home.series()
    usual_kw = np.nan_to_num(known_mean(home.power_kw, axis=0), nan=0.3) + 0.02
    quiet_kw, evenness = usual_kw.min() * random.uniform(0.4, 0.95), np.exp(random.uniform(0.5, 3))
    active_kw = (usual_kw - quiet_kw) * random.gamma(evenness, 1 / evenness, (days, HOURS))
    active_kw *= _drift(days, random.uniform(0, 0.7), random.uniform(0, 0.2), random)
    habit_kw = usual_kw.mean() * _routine(series, random, kept=1) * random.uniform(0.5, 3)
    if random.random() < 0.2:  # a load on a timer, metered apart
        power_kw = habit_kw
    else:
        active_kw += habit_kw * (random.random() < 0.75)
        for _ in range(random.integers(4)):
            left_h, trip_h = random.integers(days * HOURS), HOURS * np.exp(random.uniform(1, 3.8))
            active_kw.ravel()[left_h : left_h + int(trip_h)] = 0
        power_kw = active_kw + quiet_kw * random.normal(1, random.uniform(0, 0.2), (days, HOURS))
    weather = home.weather if random.random() < 0.5 else home.weather * np.nan
    return replace(home, power_kw=power_kw, weather=weather)


def _has_weather(home: PublicHome) -> bool:
    return len(home.weather) > 360 and np.isfinite(home.weather[:, :, TEMPERATURE]).mean() > 0.95


def _smoothed(values: Floats, steps: float) -> Floats:
    """Follow values, in the order of time, with this time constant."""
    kept, flat = np.exp(-1 / steps), values.ravel()
    return (flat[0] + lfilter([1 - kept], [1, -kept], flat - flat[0])).reshape(values.shape)


def _drift(days: int, kept: float, size: float, random: Generator) -> Floats:
    """Return a factor around 1 for each day, (days, 1), that keeps this share of its last value."""
    steps = random.normal(0, size * np.sqrt(1 - kept**2), days + 60)
    return np.exp(lfilter([1], [1, -kept], steps))[60:, None]


def _steps(days: int, size: float, random: Generator) -> Floats:
    """Return a setting for each hour, (days, 24), that somebody changes now and then."""
    changed = random.random(days * HOURS) < 1 / (HOURS * np.exp(random.uniform(1, 4)))
    return random.normal(0, size, changed.sum() + 1)[changed.cumsum()].reshape(days, HOURS)


def _presence(power_kw: Floats) -> Floats:
    """Return (days, 1): how lively each day's load was, from 0.1 to 1.2 of the usual."""
    lively_kw = known_mean(np.abs(np.diff(power_kw)), axis=1)
    usual_kw = known_mean(lively_kw, axis=0) + 1e-3
    return np.nan_to_num(lively_kw / usual_kw, nan=1).clip(0.1, 1.2)[:, None]


def _climate(home: PublicHome, station: PublicHome, random: Generator) -> Floats:
    """Stretch a station's weather to a harsher climate, and give it a simulated sun."""
    days = len(home.power_kw)
    years = 365 * random.integers(len(station.weather) // 365 or 1)
    rows = (home.first - station.first).days % 365 + years + np.arange(days)
    weather = station.weather[
        np.where(rows < len(station.weather), rows, rows - 365) % len(station.weather)
    ]
    air_c = pd.Series(weather[:, :, TEMPERATURE].ravel()).interpolate(limit_direction="both")
    air_c = air_c.fillna(10).to_numpy().reshape(days, HOURS)
    daily_c = gaussian_filter1d(air_c.ravel(), 12, mode="nearest").reshape(days, HOURS)
    season_c = gaussian_filter1d(daily_c.mean(axis=1), 20, mode="nearest")[:, None]
    weather[:, :, TEMPERATURE] = (
        random.uniform(7, 19)
        + random.uniform(0.9, 1.9) * (season_c - 11)
        + random.uniform(1, 2) * (daily_c - season_c)
        + random.uniform(1, 2.4) * (air_c - daily_c)
    )
    day = home.first.timetuple().tm_yday + np.arange(days)[:, None]
    tilt, latitude = 0.41 * np.sin(2 * np.pi * (day - 81) / 365), np.radians(random.uniform(30, 55))
    turned = (HOUR + 0.5 - random.uniform(11.7, 13.5)) * np.pi / 12
    height = np.sin(latitude) * np.sin(tilt) + np.cos(latitude) * np.cos(tilt) * np.cos(turned)
    # A clear day has a wide range of temperature.
    swing = np.ptp(air_c - daily_c, axis=1)[:, None]
    clearness = 0.8 * (swing - swing.mean()) / (swing.std() + 0.1) + np.log(
        _drift(days, 0.3, 1.1, random)
    )
    clearness = (
        clearness + random.uniform(-0.5, 1.8) + 2 * _smoothed(random.normal(size=(days, HOURS)), 3)
    )
    weather[:, :, SUN] = (
        1000 * height.clip(min=0) ** 1.15 * (0.08 + 0.92 / (1 + np.exp(-clearness)))
    )
    return weather


def _habits(days: int, random: Generator) -> Floats:
    """Return a factor for each hour: a schedule, moods that last for days, and cycling."""
    schedule = np.ones(HOURS)
    if random.random() < 0.7:
        waves = gaussian_filter1d(random.normal(size=HOURS), random.uniform(0.7, 3), mode="wrap")
        schedule = np.exp(random.uniform(0.1, 1) * waves / waves.std())
    moods = _drift(days, 0.95, random.uniform(0.05, 0.35), random)
    moods = moods * _drift(days, random.uniform(0, 0.6), random.uniform(0.03, 0.35), random)
    spells = np.exp(random.uniform(0.2, 1.4) * _smoothed(random.normal(size=(days, HOURS)), 2.5))
    evenness = np.exp(random.uniform(0.5, 3.5))
    cycling = random.gamma(evenness, 1 / evenness, (days, HOURS))
    # Some follow a thermostat and nothing else.
    return schedule / schedule.mean() * (moods * spells * cycling) ** random.choice([1, 1, 1, 0.25])


def _felt_c(weather: Floats, slowest_h: float, random: Generator) -> Floats:
    air_c, quick = weather[:, :, TEMPERATURE], random.uniform(0.3, 0.95)
    felt_c = quick * _smoothed(air_c, random.uniform(0.3, 4))
    felt_c += (1 - quick) * _smoothed(air_c, random.uniform(6, slowest_h))
    return felt_c + random.uniform(0, 0.005) * _smoothed(weather[:, :, SUN], 2)


def _heating(weather: Floats, random: Generator) -> Floats:
    """Return the load in units of the home's usual power, as the other loads do."""
    balance_c = random.uniform(8, 18) + _steps(len(weather), random.choice([0, 2, 4]), random)
    need = np.logaddexp(0, balance_c - _felt_c(weather, 48, random))
    if random.random() < 0.4:  # switched off for the summer
        need *= _smoothed(need.mean(axis=1), 5)[:, None] > random.uniform(1, 4)
    need = np.minimum(need * _habits(len(need), random), random.uniform(25, 70))
    return need * np.exp(random.uniform(np.log(0.01), np.log(0.35)))


def _heat_pump(weather: Floats, random: Generator) -> Floats:
    """Nobody touches it: it follows the air, is less efficient in the cold, and heats water too."""
    days = len(weather)
    need = np.logaddexp(0, random.uniform(11, 18) - _felt_c(weather, 30, random))
    need *= (1 + 0.03 * need) * _habits(days, random) ** random.uniform(0.1, 0.6)
    need *= _drift(days, 0.5, random.uniform(0.02, 0.12), random)
    water = np.isin(HOUR, random.integers(HOURS, size=2)) * random.gamma(3, 1 / 3, (days, HOURS))
    load = need + water * random.uniform(0, 25) + random.uniform(0, 1)
    return load * np.exp(random.uniform(np.log(0.03), np.log(0.25)))


def _cooling(weather: Floats, random: Generator) -> Floats:
    felt_c = _felt_c(weather, 30, random)
    balance_c = random.uniform(18, 27) + _steps(len(weather), random.choice([0, 1, 2.5]), random)
    need = np.logaddexp(0, felt_c - balance_c)
    if random.random() < 0.6:  # switched on by hand, on days that feel hot enough
        mood_c = np.log(_drift(len(need), 0.6, random.uniform(0.5, 3), random))
        need *= need.max(axis=1)[:, None] + mood_c > random.uniform(1, 6)
    need = np.minimum(need * _habits(len(need), random), random.uniform(8, 25))
    return need * np.exp(random.uniform(np.log(0.04), np.log(0.5)))


def _routine(series: Series, random: Generator, kept: float) -> Floats:
    """Return a load that comes on this share of certain weekdays. A holiday goes like a Sunday."""
    weekdays = np.flatnonzero(random.random(7) < 0.3) if random.random() < 0.5 else [5, 6]
    on = np.isin(np.where(series.holiday, 6, series.weekday), weekdays) ^ (random.random() < 0.3)
    on &= random.random(len(on)) < kept
    hours = np.abs(HOUR - random.uniform(3, 21)) < random.uniform(1, 5)
    return (
        np.outer(on, hours)
        * random.uniform(0.5, 3)
        * _drift(len(on), 0, random.uniform(0, 0.3), random)
    )


def _car(weather: Floats, random: Generator) -> Floats:
    days = len(weather)
    by_weekday = random.beta(*random.choice([(0.4, 0.8), (3, 4), (2, 8)]), 7)
    charges = np.flatnonzero(random.random(days) < by_weekday[np.arange(days) % 7])
    starts_h = HOURS * charges + random.normal(
        random.uniform(16, 26), random.choice([0.05, 1, 3]), len(charges)
    )
    ends_h = starts_h + random.gamma(3, random.uniform(0.4, 1.2), len(charges))
    hours = np.arange(days * HOURS)[:, None]
    charging = ((ends_h - hours).clip(0, 1) - (starts_h - hours).clip(0, 1)).sum(axis=1)
    return charging.reshape(days, HOURS).clip(max=1) * random.uniform(3, 12)


def _panels(weather: Floats, random: Generator) -> Floats:
    sun = weather[:, :, SUN]
    facing = np.exp(random.normal(0, 0.07) * (HOUR - 12.5)) * _drift(len(sun), 0.97, 0.12, random)
    local = _drift(len(sun), 0.2, random.uniform(0.03, 0.2), random) * random.gamma(
        40, 1 / 40, sun.shape
    )
    return sun * facing * local / 180 * random.uniform(0.2, 1.6)
