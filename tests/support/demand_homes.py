"""Simulated homes for the tests of the demand forecast."""

from dataclasses import replace
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from dayshape.analysis.forecasts import outlook
from dayshape.analysis.model import starter_model
from dayshape.config.schema import HomeSettings
from dayshape.forecast.fitting import fit
from dayshape.forecast.issue import hindcast
from dayshape.records.readings import HOUR_S, WeatherHour, midnight_s
from dayshape.records.results import Announcements
from dayshape.storage.history import HistoryWriter, read_history
from tests.support.day_tables import FIRST_DATE, date_of, stored_home, table_of

HOME = HomeSettings(timezone=ZoneInfo("UTC"))
BASE_KW = 0.15
# Above the base load. With it, a day comes to about 12 kWh.
ROUTINE_KW = np.r_[[0.02] * 6, 0.3, 0.7, 0.5, [0.2] * 8, 0.7, 1.3, 1.2, 0.9, 0.6, 0.3, 0.1]
USUAL_KWH = float(ROUTINE_KW.sum() + 24 * BASE_KW)


def lived_in(days, seed=0):
    """Return hourly kWh (days, 24)."""
    return BASE_KW + ROUTINE_KW * np.random.default_rng(seed).gamma(10, 0.1, (days, 24))


def empty(days):
    return BASE_KW * np.random.default_rng(1).normal(1, 0.05, (days, 24))


def heated(days, seed=0):
    """Return hourly kWh of a home that needs 1.2 kWh a day for each degree below 15 °C, and °C."""
    swings = np.convolve(np.random.default_rng(seed).normal(0, 2.5, days + 2), np.ones(3), "valid")
    daily_c = 6 + swings
    return lived_in(days, seed) + 0.05 * (15 - daily_c[:, None]).clip(min=0), daily_c


def slots_w(hourly_kwh):
    return np.repeat(hourly_kwh, 12, axis=-1) * 1000


def hourly_table(hourly_kwh, daily_c=None, first=FIRST_DATE):
    table = table_of(slots_w(hourly_kwh), first)
    if daily_c is None:
        return table
    weather = table.weather.copy()
    weather[:, :, 0] = daily_c[:, None]
    return replace(table, weather=weather)


def own_model(table, home=HOME, method="default", announcements=None):
    starter = starter_model()
    series = table.series(home.country).with_announcements(announcements or Announcements())
    demand = fit(series, starter.forecaster(), paper=method == "paper")
    return msgspec.structs.replace(starter, home=home.name, id="own", demand=demand.to_store())


def hindcast_of(table, model):
    return hindcast(model.forecaster(), table.series())


def at(row, hour=0, minute=0):
    return datetime.combine(date_of(row), time(hour, minute), HOME.timezone)


class StoredHome:
    """A history on disk, from consecutive hours that start at a local midnight."""

    def __init__(self, folder, hourly_kwh, daily_c=(), first=FIRST_DATE, home=HOME):
        folder.mkdir(exist_ok=True)
        self.home, self.state_dir = home, folder / "state"
        zone = home.timezone.key
        self.config = stored_home(folder, slots_w(hourly_kwh), first, zone, daily_c=daily_c)

    def outlook(self, now, model=None):
        with read_history(self.state_dir) as history:
            return outlook(history, self.home, model or starter_model(), now)

    def put_weather_forecast(self, first, daily_c):
        with HistoryWriter(self.state_dir) as history, history.transaction():
            for n, temperature_c in enumerate(daily_c):
                start_s = midnight_s(first + timedelta(days=n), self.home.timezone)
                history.put_weather_forecast(
                    WeatherHour(start_s + hour * HOUR_S, temperature_c) for hour in range(24)
                )

    def announce(self, **announced):
        with HistoryWriter(self.state_dir) as history, history.transaction():
            history.put_state("announcements", msgspec.json.encode(Announcements(**announced)))

    def put_issued(self, forecasts):
        with HistoryWriter(self.state_dir) as history, history.transaction():
            history.put_issued_forecasts(forecasts)


def terms_of(forecast):
    return {term.name: term.kwh for term in forecast.terms}


def assert_sound(forecast):
    """Check what must hold of every forecast."""
    parts = [part.kwh for part in (*forecast.terms, *forecast.rules)]
    assert abs(sum(parts) - forecast.energy_kwh) < 1e-6
    assert abs(sum(forecast.hourly_kwh) - forecast.energy_kwh) < 1e-6
    assert forecast.low_kwh <= forecast.energy_kwh <= forecast.high_kwh
    chances = forecast.class_probabilities
    assert abs(sum(chances.values()) - 1) < 1e-6
    assert min(chances.values()) >= 0
    rank = sum(forecast.energy_kwh > edge for edge in forecast.class_edges_kwh)
    assert forecast.demand_class == list(chances)[rank]
    assert all(0 <= rule.strength <= 1 for rule in forecast.rules)
    quantiles = np.array(forecast.hourly_quantiles_kwh)
    assert quantiles.shape == (9, len(forecast.hourly_kwh))
    assert (np.diff(quantiles, axis=0) >= 0).all()
    if forecast.basis == "load":
        assert (
            min(quantiles.min(), forecast.remaining_kwh, *forecast.hourly_kwh, forecast.low_kwh)
            >= 0
        )
    # A NaN would be written as null, which does not decode as a number.
    msgspec.json.decode(msgspec.json.encode(forecast), type=type(forecast))
