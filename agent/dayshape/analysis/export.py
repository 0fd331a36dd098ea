"""The stored house load and weather as rows of equal steps, in CSV or as JSON lines."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import pairwise
from typing import Final
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from dayshape.analysis.slots import known_span_s, read_slots
from dayshape.analysis.weather import stored_weather
from dayshape.arrays import Floats
from dayshape.importing.series import clock_changes, offset_s
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S
from dayshape.storage.history import History

_BLOCK_S: Final = 32 * DAY_S


class ExportRow(msgspec.Struct, gc=False):
    """One step from `timestamp` on. What is unknown is null or empty, never zero."""

    timestamp: str
    energy_wh: float | None  # all that is accounted for, a counter's rise over an outage included
    power_w: float | None  # the mean over the covered time
    coverage: float
    temperature_c: float | None
    humidity_pct: float | None
    wind_speed_ms: float | None
    irradiance_wm2: float | None


def export_lines(history: History, zone: ZoneInfo, step_s: int, as_json: bool) -> Iterator[bytes]:
    """Yield every step from the first reading to the last, some weeks at a time."""
    encoder = msgspec.json.Encoder()  # which writes NaN as null
    if not as_json:
        yield ",".join(ExportRow.__struct_fields__).encode() + b"\n"
    for times_s in _blocks(history, zone, step_s):
        columns: list[Iterable[object]] = [_stamps(times_s, zone), *_load(history, times_s)]
        first_s = times_s.start // HOUR_S * HOUR_S
        hours = (np.arange(times_s.start, times_s.stop, step_s) - first_s) // HOUR_S
        weather = _rounded(stored_weather(history, first_s, int(hours[-1]) + 1), 2)
        if as_json:
            columns += weather[hours].T.tolist()
            yield encoder.encode_lines(map(ExportRow, *columns))
        else:
            # A row of JSON is CSV without its brackets, quotes and nulls, and far faster to write.
            cells = [msgspec.Raw(encoder.encode(hour)) for hour in weather.tolist()]
            columns.append([cells[hour] for hour in hours.tolist()])
            yield encoder.encode_lines(zip(*columns, strict=True)).translate(None, b'[]"null')


def _blocks(history: History, zone: ZoneInfo, step_s: int) -> Iterator[range]:
    """Yield the starts of the steps, in blocks within which the clocks do not change."""
    span_s = known_span_s(history)
    if span_s is None and (hours := history.weather()):
        span_s = hours[0][0], hours[-1][0] + HOUR_S - SLOT_S
    if span_s:
        first_s, last_s = span_s
        # Steps follow the local clock, which in some zones is not a whole number of hours from UTC.
        first_s -= (first_s + offset_s(first_s, zone)) % step_s // SLOT_S * SLOT_S
        edges_s = {*range(first_s, last_s + 1, _BLOCK_S), last_s + 1}
        changes_s = (
            time_s + (first_s - time_s) % step_s for time_s, *_ in clock_changes(*span_s, zone)
        )
        edges_s.update(time_s for time_s in changes_s if first_s < time_s <= last_s)
        yield from (range(*edges, step_s) for edges in pairwise(sorted(edges_s)))


def _stamps(times_s: range, zone: ZoneInfo) -> list[str]:
    """Return ISO times, by joining each date to the times of one day."""
    first = datetime.fromtimestamp(times_s.start, zone)
    offset = first.isoformat()[len("2025-01-31T18:30:00") :]
    first_day, second = divmod(times_s.start + offset_s(times_s.start, zone), DAY_S)
    skipped, first_second = divmod(second, times_s.step)
    seconds = range(first_second, DAY_S, times_s.step)
    clocks = [f"T{s // HOUR_S:02}:{s // 60 % 60:02}:{s % 60:02}{offset}" for s in seconds]
    dates = np.arange(first_day, first_day + len(times_s) // len(clocks) + 2).astype("M8[D]")
    stamps = [day + clock for day in map(str, dates) for clock in clocks]
    return stamps[skipped : skipped + len(times_s)]


def _load(history: History, times_s: range) -> Iterable[list[float]]:
    slots = read_slots(history, times_s.start, len(times_s) * times_s.step // SLOT_S)
    by_step = np.reshape(slots, (len(slots), len(times_s), -1)).sum(axis=2, dtype=float)
    measured_wh, covered_s, bridged_wh, bridged_s, _ = by_step
    energy_wh = measured_wh + bridged_wh
    energy_wh[(covered_s + bridged_s <= 0.01) & (np.abs(energy_wh) <= 0.01)] = np.nan
    power_w = measured_wh * HOUR_S / np.where(covered_s > 0.01, covered_s, np.nan)
    coverage = np.clip(covered_s / times_s.step, 0, 1)
    return [_rounded(*one).tolist() for one in ((energy_wh, 3), (power_w, 2), (coverage, 4))]


def _rounded(values: Floats, digits: int) -> Floats:
    return values.round(digits) + 0.0  # adding zero turns -0.0 into 0.0
