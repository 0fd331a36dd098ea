"""What readings from files change in a history."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from dayshape.config.sources import Role
from dayshape.importing.merging import FINER, overlay
from dayshape.importing.slots import (
    COVERED_S,
    STEP_S,
    DayColumns,
    Days,
    energy_wh,
    known_s,
    to_columns,
    to_slot_day,
)
from dayshape.metering.channels import file_channel
from dayshape.records.readings import (
    HOUR_S,
    SLOT_S,
    SLOTS_PER_DAY,
    SLOTS_PER_HOUR,
    SlotDay,
    WeatherHour,
)
from dayshape.storage.history import History


class Changes(Struct):
    """What an import did to the history, or would do."""

    added_hours: float = 0
    replaced_hours: float = 0  # of earlier files, by other values that are at least as fine
    kept_hours: float = 0  # where earlier files are finer or more complete
    weather_hours: int = 0


def known_hours(columns: DayColumns) -> float:
    return float(known_s(columns).sum()) / HOUR_S


def changed_days(
    history: History, days: Days, role: Role, is_house_load: bool, changes: Changes
) -> Iterator[tuple[int, dict[str, SlotDay]]]:
    """Yield each UTC day that changes with all its channels, and tally the changes."""
    channel = file_channel(role)
    for day, new in sorted(days.items()):
        channels = history.channels(day)
        if is_house_load:
            new = _unknown_part(new, channels)
        if channel in channels:
            old = to_columns(channels[channel])
            merged = overlay(old, new)
            same = np.isclose(merged, old, rtol=1e-5, atol=1e-3).all(axis=0)
            differing = ~np.isclose(energy_wh(new), energy_wh(old), rtol=1e-5, atol=1e-3)
            changes.added_hours += known_hours(merged) - known_hours(old)
            changes.replaced_hours += known_hours(old[:, ~same])
            changes.kept_hours += known_hours(new[:, same & differing])
            if same.all():
                continue
            new = np.where(same, old, merged)
        elif new.any():
            changes.added_hours += known_hours(new)
        else:
            continue
        yield day, channels | {channel: to_slot_day(new)}


def _unknown_part(house: DayColumns, channels: dict[str, SlotDay]) -> DayColumns:
    """Return what is news in a day that `export` wrote, perhaps from this very history.

    Solar and the rest are already counted in it, and its rows may look finer than their source.
    """
    known = np.zeros(SLOTS_PER_DAY, bool)
    for name, slots in channels.items():
        columns = to_columns(slots)
        refined = (house[STEP_S] < FINER * columns[STEP_S]) & (columns[COVERED_S] > 0)
        refined &= ~np.isclose(energy_wh(house), energy_wh(columns), atol=1e-3)
        known |= (known_s(columns) > 0) & ~(refined & (name == file_channel("grid")))
    # A partly covered hour would smear the known slots' energy into the gap beside them.
    beside = np.convolve(known, np.ones(2 * SLOTS_PER_HOUR - 1), "same") > 0
    smeared = beside & (house[STEP_S] > SLOT_S) & (known_s(house) < SLOT_S - 1)
    return np.where(known | smeared, np.float32(0), house)


def new_weather(history: History, hours: list[WeatherHour], changes: Changes) -> list[WeatherHour]:
    """Return the hours that would change what is stored. Coarser values only fill what is empty."""
    if not hours:
        return []
    starts_s = [hour.start_s for hour in hours]
    stored = {row[0]: row[1:] for row in history.weather(min(starts_s), max(starts_s))}

    def is_new(hour: WeatherHour) -> bool:
        old = list(stored[hour.start_s])
        step_s = old.pop(3)
        values = (hour.temperature_c, hour.humidity_pct, hour.wind_speed_ms, hour.irradiance_wm2)
        return any(
            new is not None
            and (was is None or (hour.step_s <= (step_s or 0) and abs(new - was) > 0.006))
            for new, was in zip(values, old, strict=True)
        )

    new = [hour for hour in hours if hour.start_s not in stored or is_new(hour)]
    changes.weather_hours = len({hour.start_s for hour in new})
    return new
