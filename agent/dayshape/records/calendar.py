"""Local days in UTC epoch seconds. Storage is UTC; a local day lasts 23, 24 or 25 hours."""

from datetime import date, datetime, time
from zoneinfo import ZoneInfo


def midnight_s(day: date, zone: ZoneInfo) -> int:
    """Return the first instant of a local day, also where its midnight is skipped or repeated."""
    return int(datetime.combine(day, time(), zone).timestamp())


def local_date(time_s: float, zone: ZoneInfo) -> date:
    return datetime.fromtimestamp(time_s, zone).date()
