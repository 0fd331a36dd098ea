"""The zone of a file's times, and its series in UTC."""

import re
from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from typing import Final
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.errors import UserError
from dayshape.importing.header import Header
from dayshape.importing.series import Account, Mask, Series
from dayshape.importing.time_columns import TimeColumns
from dayshape.importing.wall_clock import real_lengths, wall_to_utc

_OFFSET: Final = re.compile(
    r"(?<![a-z])(?:utc|gmt)(?![a-z])(?: ?([-+])(1[0-4]|0?\d)(?::?([0-5]\d))?)?", re.IGNORECASE
)


def stated_zone(header: Header, times: TimeColumns) -> tzinfo | None:
    """Return the zone that the lines above the header, or the time's own name, state."""
    # Open-Meteo names a zone too, but keeps one offset through a clock change.
    for text in header.facts("offset"):
        with suppress(ValueError, OverflowError):
            return timezone(timedelta(seconds=float(text)))
    names = [header.names[part.column] for part in times.stamp]
    for text in (*header.facts("zone"), *re.findall(r"[A-Z]\w+/[A-Z][\w/+-]+", " ".join(names))):
        with suppress(ValueError, LookupError, OSError):
            return ZoneInfo(text)
    for name in names:
        if found := _OFFSET.search(name):
            sign, hours, minutes = found.groups("0")
            offset = timedelta(hours=int(hours), minutes=int(minutes))
            return timezone(-offset if sign == "-" else offset)
    return None


def in_utc(series: Series, is_wall: Mask, zone: tzinfo, account: Account, *, told: bool) -> Series:
    """Convert the rows that are on the wall clock. `told` says that the user gave the zone."""
    if not is_wall.any():
        return series
    wall_s = series.time_s
    if is_wall.all():
        series.time_s = wall_to_utc(wall_s, zone)
    else:
        series.time_s = wall_s.copy()
        series.time_s[is_wall] = wall_to_utc(wall_s[is_wall], zone)
    if series.length_s is not None:
        series.length_s = real_lengths(series.time_s, series.length_s, is_wall, zone)
    skipped = np.isnan(series.time_s)
    # Some utilities fill the hour that was skipped with zeros.
    if len(used_s := wall_s[skipped & (series.values != 0) & ~np.isnan(series.values)]):
        first = str(np.datetime64(int(used_s[0]), "s")).replace("T", " ")
        if not told:
            raise UserError(
                f"it has a reading at {first}, a time that the clocks of {zone} skipped. "
                f"Give the zone of its times, such as --timezone UTC, or --timezone {zone} "
                "to leave such rows out."
            )
        account.reject("a time that the clocks skipped", len(used_s), first)
    return series.take(~skipped)
