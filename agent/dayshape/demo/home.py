"""A simulated home: a working household with a heat pump, in a mild northern climate.

Each day depends only on the seed and its date, so any span can be made on its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Final
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.arrays import Floats, Ints
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S, midnight_s

WEATHER_COLUMNS: Final = ("temperature_c", "humidity_pct", "wind_speed_ms")
# Chance on a workday and at the weekend, usual hour, hours either way, minutes long, watts.
_HABITS: Final = (
    (0.95, 0.10, 6.9, 0.2, 35, 1700),  # early breakfast
    (0.05, 0.90, 9.0, 0.5, 45, 1600),  # late breakfast
    (0.15, 0.75, 12.4, 0.5, 50, 1900),  # lunch
    (0.10, 0.65, 14.5, 1.3, 110, 1300),  # laundry
    (0.90, 0.70, 18.3, 0.5, 55, 2300),  # dinner
    (0.95, 0.95, 19.3, 0.3, 200, 320),  # lights and screens
    (0.55, 0.60, 21.0, 0.6, 70, 1100),  # dishwasher
)


@dataclass(frozen=True)
class SimulatedHome:
    seed: int
    zone: ZoneInfo

    def weather(self, times_s: Ints) -> Floats:
        """Return °C, % humidity and m/s of wind at each time, shape (n, 3)."""
        days = times_s / DAY_S
        phases = np.random.default_rng(self.seed).uniform(0, 2 * np.pi, (3, 4))
        fronts = np.sin(2 * np.pi * days[:, None, None] / [3.7, 6.1, 9.8, 23.0] + phases).sum(2)
        sun = np.cos(2 * np.pi * (days - 14 / 24))
        temperature_c = 10 - 8 * np.cos(2 * np.pi * (days - 20) / 365.25) + 3 * sun
        humidity_pct = np.clip(76 - 9 * sun + 5 * fronts[:, 1], 20, 100)
        wind_ms = np.abs(3.5 + 1.1 * fronts[:, 2])
        return np.column_stack([temperature_c + 2 * fronts[:, 0], humidity_pct, wind_ms]).round(1)

    def day(self, day: date, step_s: int = SLOT_S) -> tuple[Ints, Floats]:
        """Return the start of each step of a local day, and its mean watts."""
        end_s = midnight_s(day + timedelta(days=1), self.zone)
        times_s = np.arange(midnight_s(day, self.zone), end_s, step_s)
        hours = 24 - (end_s - times_s) / HOUR_S  # counted back, as clocks change at night
        random = np.random.default_rng([self.seed, day.toordinal()])
        size, w_per_degree = np.random.default_rng(self.seed).uniform((0.7, 15), (1.4, 45))
        power_w = 120 + 60 * (hours * 1.3 % 1 < 0.4)  # standby, and a fridge
        for workday, weekend, usual_hour, spread_h, minutes, watts in _HABITS:
            start_h, chance = random.normal(usual_hour, spread_h), random.random()
            end_h = start_h + minutes / 60 * random.uniform(0.7, 1.3)
            overlap_h = np.minimum(end_h, hours + step_s / HOUR_S) - np.maximum(start_h, hours)
            if chance < (weekend if day.weekday() >= 5 else workday):
                power_w = power_w + size * watts * np.maximum(overlap_h, 0) * HOUR_S / step_s
        temperature_c, _, wind_ms = self.weather(times_s).T
        heating_w = w_per_degree * np.maximum(15 - temperature_c, 0) * (1 + 0.04 * wind_ms)
        night_setback = np.where((hours < 5.5) | (hours > 22.5), 0.5, 1)
        noise = random.lognormal(0, 0.06, len(times_s))
        return times_s, ((power_w + heating_w * night_setback) * noise).round(1)

    def write_history(
        self, folder: Path, first: date, days: int, step_s: int = SLOT_S
    ) -> list[Path]:
        """Write meter and weather files that `import` reads, and return their paths."""
        made = (self.day(first + timedelta(days=n), step_s) for n in range(days))
        times_s, power_w = map(np.concatenate, zip(*made, strict=True))
        hours_s = np.arange(times_s[0], times_s[-1] + step_s, HOUR_S)
        meter, weather = folder / "simulated-meter.csv", folder / "simulated-weather.csv"
        meter.write_text(self._csv(["power_w"], times_s, power_w[:, None]))
        weather.write_text(self._csv(WEATHER_COLUMNS, hours_s, self.weather(hours_s)))
        return [meter, weather]

    def open_meteo_forecast(self, now_s: int) -> dict[str, object]:
        """Return three days of forecast in Open-Meteo's shape, a little wrong as forecasts are."""
        hours_s = now_s // HOUR_S * HOUR_S + HOUR_S * np.arange(73)
        temperature_c, humidity_pct, wind_ms = self.weather(hours_s).T
        error_c = np.random.default_rng([self.seed, now_s]).normal(0, 1)
        columns = {
            "time": ("unixtime", hours_s),
            "temperature_2m": ("°C", (temperature_c + error_c).round(1)),
            "relative_humidity_2m": ("%", humidity_pct),
            "wind_speed_10m": ("m/s", wind_ms),
        }
        return {
            "utc_offset_seconds": 0,
            "hourly_units": {name: unit for name, (unit, _) in columns.items()},
            "hourly": {name: values.tolist() for name, (_, values) in columns.items()},
        }

    def _csv(self, names: Sequence[str], times_s: Ints, values: Floats) -> str:
        stamps = (datetime.fromtimestamp(s, self.zone).isoformat() for s in times_s.tolist())
        rows = [("timestamp", *names), *zip(stamps, *values.T.tolist(), strict=True)]
        return "".join(",".join(map(str, row)) + "\n" for row in rows)
