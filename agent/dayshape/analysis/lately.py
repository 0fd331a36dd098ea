"""The stretch of history that a live forecast needs, whatever the history's length."""

from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Final

import numpy as np

from dayshape.analysis.hourly import by_hour, hourly_days
from dayshape.analysis.table import BASIS_DAYS, DayTable, load_table, stored_dates
from dayshape.config.schema import Home
from dayshape.demand.announced import spent_extra_kwh
from dayshape.demand.blocks import MIN_KNOWN_HOURS
from dayshape.demand.days import FILL_DAYS, HOURS, Days
from dayshape.demand.recent import WINDOW_BLOCKS
from dayshape.demand.today import SoFar
from dayshape.records.calendar import midnight_s
from dayshape.records.readings import HOUR_S, SLOT_S, SLOTS_PER_DAY, SLOTS_PER_HOUR
from dayshape.storage.history import History

DAYS_AHEAD: Final = 2
NEEDED_DAYS: Final = WINDOW_BLOCKS + FILL_DAYS + DAYS_AHEAD + 2


def load_lately(history: History, home: Home, now: datetime) -> tuple[Days, DayTable, DayTable]:
    """Return what was known at local time `now`, ending with the day after tomorrow.

    It reaches back over outages until it has enough days. With the days come the table that
    ends on the same day, and the newest table that holds a usable day.
    """
    zone, announcements = home.timezone, history.announcements()
    first = now.date() - timedelta(days=BASIS_DAYS)
    current = _until(load_table(history, zone, first, now.date() + timedelta(days=DAYS_AHEAD)), now)
    parts, newest = [hourly_days(current, home.country, announcements)], current
    oldest, latest = stored_dates(history, zone) or (date.max, date.max)
    while first > oldest and (usable := sum(map(_usable_days, parts))) < NEEDED_DAYS:
        last = min(first - timedelta(days=1), latest)
        first = max(last - timedelta(days=BASIS_DAYS), oldest)
        table = load_table(history, zone, first, last)
        if table.known.any():
            parts.insert(0, hourly_days(table, home.country, announcements))
            newest = newest if usable else table
    return Days.join(parts), current, newest


def so_far(days: Days, table: DayTable, now: datetime) -> SoFar:
    row = table.row_of(now.date())
    length_h = days.length_h[-DAYS_AHEAD - 1]
    known_h = by_hour(table.known[row])[0] / SLOTS_PER_HOUR
    elapsed_h = (now.timestamp() - midnight_s(now.date(), table.zone)) / HOUR_S
    return SoFar(
        hour=now.hour,
        energy_kwh=by_hour(table.energy_wh[row])[0] / 1000,
        extra_kwh=spent_extra_kwh(days)[-DAYS_AHEAD - 1] * known_h,
        known_h=known_h,
        open_h=(np.cumsum(length_h) - elapsed_h).clip(0, (length_h - known_h).clip(min=0)),
    )


def _usable_days(days: Days) -> int:
    return int(((np.isfinite(days.kwh).sum(axis=1) >= MIN_KNOWN_HOURS) & ~days.away).sum())


def _until(table: DayTable, now: datetime) -> DayTable:
    """Forget what was measured after `now`: a coarse reading or a daily mean can reach past it."""
    today = table.row_of(now.date())
    slots = np.arange(table.length.size).reshape(table.length.shape) - today * SLOTS_PER_DAY
    begun = slots * SLOT_S < now.hour * HOUR_S + now.minute * 60 + now.second
    begun |= (table.length > 1) & (slots // SLOTS_PER_HOUR == now.hour)
    hours = np.arange(len(table) * HOURS).reshape(-1, HOURS, 1) - today * HOURS
    return replace(
        table,
        energy_wh=table.energy_wh * begun,
        known=table.known * begun,
        covered=table.covered * begun,
        weather=np.where(hours <= now.hour, table.weather, np.nan),
    )
