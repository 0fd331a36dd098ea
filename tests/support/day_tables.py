"""Days for the tests and benchmarks of patterns: simulated ones, and the public homes'."""

from array import array
from datetime import date, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.analysis.table import DayTable, load_table, stored_dates
from dayshape.arrays import SLOT_CENTRES_H
from dayshape.config.loading import load_config
from dayshape.records.readings import DAY_S, HOUR_S, HOUSE, SLOT_S, SlotDay, WeatherHour, midnight_s
from dayshape.storage.history import HistoryWriter, read_history
from dayshape.training.trainer import train_patterns
from tests.benchmarks.homes import imported_home

FIRST_DATE = date(2025, 1, 6)  # a Monday


def bump_w(hour, sigma_h, energy_kwh):
    """Return a day that holds one Gaussian peak."""
    shape = np.exp(-0.5 * ((SLOT_CENTRES_H - hour) / sigma_h) ** 2)
    return shape * energy_kwh * 12_000 / shape.sum()


def simulated_days(peak_hours, seed=0):
    """Return a noisy day of 200 W and a 4 kWh peak for each hour given."""
    random = np.random.default_rng(seed)
    days = [
        200 + bump_w(hour + random.normal(0, 0.3), 1, random.normal(4, 0.4)) for hour in peak_hours
    ]
    return np.array(days) * random.normal(1, 0.05, (len(days), 288))


def table_of(power_w, first=FIRST_DATE):
    """Return days of 288 slots as a table. NaN is a gap."""
    known = np.isfinite(power_w).astype("f")
    no_weather = np.full((len(power_w), 24, 4), np.nan, "f")
    return DayTable(
        first_date=first,
        zone=ZoneInfo("UTC"),
        energy_wh=np.nan_to_num(power_w / 12).astype("f"),
        length=np.ones_like(known),
        known=known,
        covered=known,
        step_s=np.full(len(power_w), SLOT_S, "f"),
        weather=no_weather,
        weather_forecast=no_weather,
    )


def trained_patterns(table, previous=None, count=None, method="default"):
    return train_patterns(table, previous, count, method, lambda _share: None)


def stored_home(folder, power_w, first=FIRST_DATE, zone="UTC", step_s=SLOT_S, daily_c=()):
    """Store consecutive slots from a local midnight, NaN being a gap, and return a config file."""
    start_s = midnight_s(first, ZoneInfo(zone))
    before = start_s % DAY_S // SLOT_S
    padding = (before, -(before + np.size(power_w)) % 288)
    utc_days_w = np.pad(np.ravel(power_w), padding, constant_values=np.nan).reshape(-1, 288)
    with HistoryWriter(folder / "state") as history, history.transaction():
        for day, day_w in enumerate(utc_days_w, start_s // DAY_S):
            known = np.isfinite(day_w)
            slots = SlotDay(
                measured_wh=array("f", np.nan_to_num(day_w / 12)),
                covered_s=array("f", known * SLOT_S),
                step_s=array("f", known * step_s),
            )
            history.put_slots(day, HOUSE, slots)
        history.put_weather(
            WeatherHour(start_s + hour * HOUR_S, float(temperature_c))
            for hour, temperature_c in enumerate(np.repeat(daily_c, 24))
        )
    path = folder / "dayshape.yaml"
    path.write_text(f"home: {{timezone: {zone}}}\nstate_dir: state\n")
    return path


def date_of(row):
    return FIRST_DATE + timedelta(days=row)


def public_home(name, folder):
    """Return a public home's settings and all its days."""
    config = load_config(imported_home(name, folder))
    zone = config.home.timezone
    with read_history(config.state_dir) as history:
        return config.home, load_table(history, zone, *stored_dates(history, zone))
