"""Series of weather as hours: finer readings are averaged, and coarser ones spread."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.arrays import Floats
from dayshape.errors import UserError
from dayshape.importing.series import (
    RawSeries,
    RowTally,
    check_step,
    clock,
    gaps_s,
    spans,
    typical,
)
from dayshape.importing.vocabulary import WEATHER, exposure_wh
from dayshape.metering.decoding import WEATHER_RANGES
from dayshape.records.readings import HOUR_S, WeatherHour


def weather_hours(
    found: Sequence[RawSeries], zone: ZoneInfo, account: RowTally
) -> list[WeatherHour]:
    """Return the hours for which any of these ordered series has a value."""
    found = [series for series in found if _shows_hours(series, account)]
    by_quantity = {series.quantity: _hourly(series, zone, account) for series in found}
    if len(by_quantity) < len(found):
        raise UserError("it has several series of one kind of weather. Name one with --column.")
    if not found:
        return []
    first = min(first for first, _, _ in by_quantity.values())
    stop = max(first + len(means) for first, means, _ in by_quantity.values())
    table = np.full((len(WEATHER), stop - first), np.nan)
    for quantity, (own_first, means, _) in by_quantity.items():
        table[WEATHER.index(quantity), own_first - first :][: len(means)] = means
    hours = np.flatnonzero(~np.isnan(table).all(axis=0))
    cells = np.where(np.isnan(table[:, hours]), np.array(None), table[:, hours].round(3))
    step_s = max(step_s for _, _, step_s in by_quantity.values())
    return [
        WeatherHour(start_s, temperature, humidity, wind, step_s, irradiance)
        for start_s, temperature, humidity, wind, irradiance in zip(
            ((first + hours) * HOUR_S).tolist(), *cells.tolist(), strict=True
        )
    ]


def _shows_hours(series: RawSeries, account: RowTally) -> bool:
    """A day's sun, spread evenly, would shine all night."""
    coarse = series.quantity == "irradiance" and typical(gaps_s(series.time_s)) > 3 * HOUR_S
    if coarse:
        account.note(f"{series.name!r} was left out: the sun is read by the hour, not by the day.")
    return not coarse


def _hourly(series: RawSeries, zone: ZoneInfo, account: RowTally) -> tuple[int, Floats, int]:
    """Return the first UTC hour, the mean of each hour from it on, and the step of the rows."""
    start_s, length_s = (
        (series.time_s, np.full(1, HOUR_S, np.float32)) if len(series.values) < 2 else spans(series)
    )
    check_step(step_s := typical(length_s))
    if series.quantity == "irradiance" and (wh := exposure_wh(series.name)):
        series.values = series.values * wh * HOUR_S / length_s
    values = _plausible(series, zone, account)
    hour = (start_s // HOUR_S).astype(np.int64)
    first, weight_s = int(hour[0]), length_s
    if (length_s > 1.5 * HOUR_S).any():
        counts = np.maximum(np.round(length_s / HOUR_S), 1).astype(np.int64).clip(max=25)
        within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        hour, values = np.repeat(hour, counts) + within, np.repeat(values, counts)
        weight_s = np.repeat(np.minimum(length_s, HOUR_S), counts)
    weight_s = np.where(np.isnan(values), 0, weight_s)
    hour -= first
    total_s = np.bincount(hour, weight_s)
    means = np.bincount(hour, np.nan_to_num(values) * weight_s) / np.where(total_s, total_s, np.nan)
    return first, means, max(round(step_s / HOUR_S), 1) * HOUR_S


def _plausible(series: RawSeries, zone: ZoneInfo, account: RowTally) -> Floats:
    values = series.values
    if series.quantity == "humidity" and 0 < np.nanmax(values, initial=0) <= 1:
        account.note(
            f"{series.name!r} never passes 1, so it was read as a share, not a percentage."
        )
        values *= 100
    low, high = WEATHER_RANGES[series.quantity]
    if len(bad := np.flatnonzero((values < low) | (values > high))):
        first = f"{clock(series.time_s[bad[0]], zone)}, {values[bad[0]]:.4g}; check --unit"
        account.reject(f"{series.quantity} outside {low:g} to {high:g}", len(bad), first)
        values[bad] = np.nan
    return np.maximum(values, 0) if series.quantity == "irradiance" else values
