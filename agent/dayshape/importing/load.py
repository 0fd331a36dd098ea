"""Load users' files into the history."""

import csv
import gzip
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np

from dayshape.config.schema import Config
from dayshape.importing.slots import Intervals, spread, to_slot_day
from dayshape.records.readings import HOUR_S, HOUSE, SlotDay, WeatherHour
from dayshape.storage.history import HistoryWriter

WEATHER = ("temperature_c", "humidity_pct", "wind_speed_ms")


def import_files(config: Config, paths: Sequence[Path]) -> None:
    """Store files with the columns `timestamp` and `power_w`, or those of `WeatherHour`."""
    days: dict[int, SlotDay] = {}
    hours: list[WeatherHour] = []
    for path in paths:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
            header, *rows = csv.reader(file)
        start_s = np.array([datetime.fromisoformat(row[0]).timestamp() for row in rows])
        step_s = float(np.median(np.diff(start_s)))
        if "power_w" in header:
            power_w = np.array([float(row[header.index("power_w")]) for row in rows])
            intervals = Intervals(start_s, np.full(len(rows), step_s), power_w * step_s / HOUR_S)
            days.update((day, to_slot_day(columns)) for day, columns in spread(intervals))
            continue
        for time_s, row in zip(start_s, rows, strict=True):
            cells = dict(zip(header, row, strict=True))
            a, b, c = (float(cells[name]) if cells.get(name) else None for name in WEATHER)
            first_s, span_s = int(time_s // HOUR_S * HOUR_S), max(int(step_s), HOUR_S)
            for hour_s in range(first_s, first_s + span_s, HOUR_S):
                hours.append(WeatherHour(hour_s, a, b, c, span_s))
    with HistoryWriter(config.state_dir) as history, history.transaction():
        history.put_weather(hours)
        for day, slots in days.items():
            history.put_slots(day, "grid/file", slots)
            history.put_slots(day, HOUSE, slots)
