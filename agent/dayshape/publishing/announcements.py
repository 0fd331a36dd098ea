"""What residents say on `set/away` and `set/extra`, applied to what they have said before."""

import datetime
from datetime import timedelta
from typing import Annotated, Final

import msgspec

from dayshape.errors import UserError
from dayshape.records.results import Announcements

MAX_AWAY_DAYS: Final = 90
MAX_DAYS_AHEAD: Final = 366
MAX_EXTRA_KWH: Final = 300
# Training needs to know which past days were not ordinary.
_KEPT_DAYS: Final = 2 * 366
_AWAY_FORMS: Final = 'Send ON, OFF, {"from": DATE, "to": DATE} or {"dates": [DATE, ...]}'


class _Away(msgspec.Struct, forbid_unknown_fields=True, rename={"first": "from", "last": "to"}):
    first: datetime.date | None = None
    last: datetime.date | None = None
    dates: list[datetime.date] = []
    away: bool = True


class _Extra(msgspec.Struct, forbid_unknown_fields=True):
    date: datetime.date
    kwh: Annotated[float, msgspec.Meta(ge=0, le=MAX_EXTRA_KWH)]


def set_away(known: Announcements, payload: bytes, today: datetime.date) -> Announcements:
    """ON lasts until OFF, which ends the present absence and leaves later trips in place."""
    word = payload.strip().upper()
    away = set(known.away)
    if word == b"ON":
        away |= _days(today, today + timedelta(days=MAX_AWAY_DAYS - 1))
    elif word == b"OFF":
        day = today
        while day in away:
            away.remove(day)
            day += timedelta(days=1)
    else:
        try:
            request = msgspec.json.decode(payload, type=_Away)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UserError(f"{error}. {_AWAY_FORMS}, with dates as YYYY-MM-DD.") from error
        days = _requested_days(request, today)
        away = away | days if request.away else away - days
    return Announcements(sorted(day for day in away if _is_kept(day, today)), known.extra_kwh)


def set_extra(known: Announcements, payload: bytes, today: datetime.date) -> Announcements:
    try:
        request = msgspec.json.decode(payload, type=_Extra, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f'{error}. Send {{"date": "YYYY-MM-DD", "kwh": 12}}.') from error
    _check_reach(request.date, today)
    extra_kwh = known.extra_kwh | {request.date: request.kwh}
    kept = {day: kwh for day, kwh in sorted(extra_kwh.items()) if kwh and _is_kept(day, today)}
    return Announcements(known.away, kept)


def upcoming(known: Announcements, today: datetime.date) -> dict[str, object]:
    """Return the payload of `announcements`."""
    return {
        "away_today": today in known.away,
        "away": [day for day in known.away if day >= today],
        "extra_kwh": {day: kwh for day, kwh in known.extra_kwh.items() if day >= today},
    }


def _requested_days(request: _Away, today: datetime.date) -> set[datetime.date]:
    days = set(request.dates)
    if request.last:
        first = request.first or today
        if first > request.last:
            raise UserError(f"`from` ({first}) is after `to` ({request.last}).")
        _check_reach(request.last, today)
        days |= _days(max(first, today), request.last)
    elif request.first or not days:
        raise UserError(f"No last day is given. {_AWAY_FORMS}.")
    for day in days:
        _check_reach(day, today)
    if request.away and len(days) > MAX_AWAY_DAYS:
        raise UserError(f"{len(days)} days is more than the limit of {MAX_AWAY_DAYS} at a time.")
    return days


def _check_reach(day: datetime.date, today: datetime.date) -> None:
    if not 0 <= (day - today).days <= MAX_DAYS_AHEAD:
        raise UserError(f"{day} is not between today and {MAX_DAYS_AHEAD} days from now.")


def _days(first: datetime.date, last: datetime.date) -> set[datetime.date]:
    return {first + timedelta(days=n) for n in range((last - first).days + 1)}


def _is_kept(day: datetime.date, today: datetime.date) -> bool:
    return (today - day).days <= _KEPT_DAYS
