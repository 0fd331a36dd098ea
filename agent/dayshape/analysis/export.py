"""The stored house load and weather as rows of equal steps."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Final
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from dayshape.analysis.slots import house_slots, known_span_s
from dayshape.importing.wall_clock import clock_changes, offset_s
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S
from dayshape.storage.history import History

BLOCK_DAYS: Final = 32


class ExportRow(Struct, gc=False):
    """One step from `timestamp` on. What is unknown is None, never zero."""

    timestamp: str
    energy_wh: float | None  # all that is accounted for, a counter's rise over an outage included
    power_w: float | None  # the mean over the covered time
    coverage: float
    temperature_c: float | None
    humidity_pct: float | None
    wind_speed_ms: float | None
    irradiance_wm2: float | None


def export_rows(history: History, zone: ZoneInfo, step_s: int) -> Iterator[list[ExportRow]]:
    """Yield every step from the first reading to the last, some weeks at a time.

    Steps follow the local clock, which in some zones is not a whole number of hours from UTC.
    """
    if (span := _span_s(history)) is None:
        return
    first_s, last_s = span
    first_s -= (first_s + offset_s(first_s, zone)) % step_s // SLOT_S * SLOT_S
    for start_s in range(first_s, last_s + 1, BLOCK_DAYS * DAY_S):
        times_s = range(start_s, min(start_s + BLOCK_DAYS * DAY_S, last_s + 1), step_s)
        yield _rows(history, zone, times_s)


def _span_s(history: History) -> tuple[int, int] | None:
    """Return the first and last slot of house load or, while there is none, of weather."""
    if span_s := known_span_s(history):
        return span_s
    hours = history.weather()
    return (hours[0][0], hours[-1][0] + HOUR_S - SLOT_S) if hours else None


def _rows(history: History, zone: ZoneInfo, times_s: range) -> list[ExportRow]:
    slots = house_slots(history, times_s.start, len(times_s) * times_s.step // SLOT_S).astype(float)
    measured_wh, covered_s, bridged_wh, bridged_s, _ = slots.reshape(5, len(times_s), -1).sum(2)
    energy_wh = measured_wh + bridged_wh
    power_w = measured_wh * HOUR_S / np.maximum(covered_s, 1e-9)
    columns: tuple[Iterable[object], ...] = (
        _stamps(times_s, zone),
        _rounded(energy_wh, 3, (covered_s + bridged_s > 0.01) | (np.abs(energy_wh) > 0.01)),
        _rounded(power_w, 2, covered_s > 0.01),
        np.clip(covered_s / times_s.step, 0, 1).round(4).tolist(),
        *(_rounded(values, 2, np.isfinite(values)) for values in _weather(history, times_s)),
    )
    return list(map(ExportRow, *columns))


def _weather(history: History, times_s: range) -> NDArray[np.float64]:
    """Return the weather of the hour in which each time lies, shape (4, times); NaN if unknown."""
    hours = np.arange(times_s.start, times_s.stop, times_s.step) // HOUR_S
    by_hour = np.full((hours[-1] - hours[0] + 1, 4), np.nan)
    if rows := history.weather(int(hours[0]) * HOUR_S, int(hours[-1]) * HOUR_S):
        stored = np.array(rows, np.float64)
        by_hour[stored[:, 0].astype(np.int64) // HOUR_S - hours[0]] = stored[:, [1, 2, 3, 5]]
    return np.transpose(by_hour[hours - hours[0]])


def _rounded(
    values: NDArray[np.float64], digits: int, known: NDArray[np.bool_]
) -> list[float | None]:
    cells = (values.round(digits) + 0.0).astype(object)  # adding zero turns -0.0 into 0.0
    cells[~known] = None
    rounded: list[float | None] = cells.tolist()
    return rounded


def _stamps(times_s: range, zone: ZoneInfo) -> list[str]:
    """Return ISO times. Between clock changes, they all end in the same offset."""
    edges_s = [change.time_s for change in clock_changes(times_s[0], times_s[-1], zone)]
    every_s = np.arange(times_s.start, times_s.stop, times_s.step)
    stamps: list[str] = []
    for part in np.split(every_s, np.searchsorted(every_s, edges_s)):
        if len(part):
            suffix = datetime.fromtimestamp(part[0], zone).isoformat()[len("2025-01-31T18:30:00") :]
            wall = (part + offset_s(part[0], zone)).astype("M8[s]")
            stamps += [text + suffix for text in np.datetime_as_string(wall).tolist()]
    return stamps
