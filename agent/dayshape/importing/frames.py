"""pandas objects as a history in memory, for `dayshape.Home`.

Nothing is guessed as it is for a file: the units are fixed, and likely mistakes are refused.
"""

from pathlib import Path
from typing import Any, Final
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from dayshape.config.sources import DEFAULT_MAX_POWER_W, Quantity
from dayshape.errors import UserError
from dayshape.house.catalogue import StoredSource
from dayshape.importing.files import MAX_REJECTED_SHARE
from dayshape.importing.series import RawSeries, RowTally
from dayshape.importing.slots import interval_days
from dayshape.importing.store import Import, store
from dayshape.importing.weather import weather_hours
from dayshape.storage.history import in_memory

WEATHER_COLUMNS: Final[dict[str, Quantity]] = {
    "temperature_c": "temperature",
    "humidity_pct": "humidity",
    "wind_speed_ms": "wind",
    "irradiance_wm2": "irradiance",
}
# A router alone draws about this much.
ROUTER_W: Final = 10.0
HOTTEST_C: Final = 55.0


class InputError(UserError, ValueError):
    """What was given to `Home` cannot be used. The text says why, and what to do."""


def _times(name: str, index: "pd.Index[Any]") -> pd.DatetimeIndex:
    if not isinstance(index, pd.DatetimeIndex):
        raise InputError(
            f"{name} needs a DatetimeIndex. Make one with pd.to_datetime(times, utc=True), and "
            "then .tz_convert('Europe/Berlin'), with the home's zone."
        )
    if index.tz is None:
        raise InputError(
            f"{name} has naive times, with no time zone. If they are local, use .tz_localize("
            "'Europe/Berlin'), with the home's zone; if UTC, .tz_localize('UTC').tz_convert(...)."
        )
    if index.hasnans:
        raise InputError(f"{name} has rows without a time (NaT). Drop them.")
    if index.has_duplicates:
        raise InputError(
            f"{name} has duplicate times, the first at {index[index.duplicated()][0]}. Keep one "
            "row for each, or add them up if they are different meters'."
        )
    if len(index) and not 1971 <= index.min().year <= index.max().year <= 2199:
        raise InputError(
            f"{name} runs from {index.min()} to {index.max()}. Check the unit of its times."
        )
    return index


def zone_of(power_w: "pd.Series[Any]") -> ZoneInfo:
    if not isinstance(power_w, pd.Series):
        raise InputError("power_w must be a pandas Series: of a DataFrame, give one column.")
    zone = _times("power_w", power_w.index).tz
    try:
        return ZoneInfo(str(zone))
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"power_w has the time zone {zone}, which does not tell when clocks change. Use "
            ".tz_convert('Europe/Berlin'), with the home's zone."
        ) from None


def _series(name: str, quantity: Quantity, column: "pd.Series[Any]") -> RawSeries:
    time_s = _times(name, column.index).as_unit("ms").to_numpy("M8[ms]").astype(np.int64) / 1000
    try:
        values = column.to_numpy(np.float64, na_value=np.nan)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from None
    order = time_s.argsort()
    values = np.where(np.isfinite(values), values, np.nan)
    return RawSeries(name, quantity, 1, time_s[order], values[order], stamps="start")


def _weather_series(weather: pd.DataFrame | None, account: RowTally) -> list[RawSeries]:
    if weather is None:
        return []
    wanted = ", ".join(WEATHER_COLUMNS)
    if not isinstance(weather, pd.DataFrame) or not WEATHER_COLUMNS.keys() & set(weather.columns):
        raise InputError(f"weather must be a DataFrame with some of the columns {wanted}.")
    if weather.columns.has_duplicates:
        raise InputError("weather has duplicate columns. Keep one of each.")
    if others := [str(name) for name in weather.columns if name not in WEATHER_COLUMNS]:
        account.note(f"Of weather, only {wanted} are read, and not {', '.join(others)}.")
    found = [
        _series(f"weather[{name!r}]", quantity, weather[name])
        for name, quantity in WEATHER_COLUMNS.items()
        if name in weather and weather[name].notna().any()
    ]
    for series in found:
        if series.quantity == "temperature" and np.nanquantile(series.values, 0.9) > HOTTEST_C:
            raise InputError(f"{series.name} is too high for °C. Convert it from °F or kelvin.")
    return found


def import_frames(
    power_w: "pd.Series[Any]", weather: pd.DataFrame | None, zone: ZoneInfo
) -> tuple[bytes, list[str]]:
    """Return the image of a history that holds the readings, and notes on what was left out."""
    power, account = _series("power_w", "power", power_w), RowTally()
    if len(watts := power.values[np.isfinite(power.values)]) < 2:
        raise InputError("power_w holds fewer than two readings.")
    if (mean_w := float(np.abs(watts).mean())) < ROUTER_W:
        raise InputError(
            f"power_w averages {mean_w:.2g}, too little for a home in watts. If it is in kW, "
            "multiply it by 1000; if in kWh, also divide it by the hours in a step."
        )
    changes_w = np.diff(watts)
    if (changes_w > 0).sum() > 24 + 100 * (changes_w < 0).sum():
        raise InputError("power_w keeps rising, as an energy counter does. Give mean watts.")
    days = interval_days(power, DEFAULT_MAX_POWER_W, zone, account)
    hours = weather_hours(columns := _weather_series(weather, account), zone, account)
    for left_out in account.rejections:
        text = f"{left_out.count:,} values are {left_out.reason} ({left_out.example.split(';')[0]})"
        rows = next((len(c.values) for c in columns if c.quantity in left_out.reason), len(watts))
        if left_out.count > MAX_REJECTED_SHARE * rows:
            raise InputError(f"{text}. Check the units: watts, °C, %, m/s and W/m².")
        account.note(f"{text}, and are left out.")
    source = StoredSource(
        id=0, kind="import", name="power_w", role="grid", channel="", zone=zone.key
    )
    with in_memory(Path()) as history:
        changes = store(history, [Import(source, days, hours)], zone.key)
        # After a likely cause comes its remedy, which speaks of commands and options.
        notes = [note.partition(": ")[0].removesuffix(".") + "." for note in changes.notes]
        if not history.span():
            raise InputError(" ".join(["None of power_w can be true.", *notes[:1]]))
        history.db.commit()
        return history.image(), account.notes + notes
