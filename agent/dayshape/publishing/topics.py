"""A home's topics: the messages that carry its readings, and what its residents announce."""

from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta
from typing import Annotated, Final, NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from dayshape.errors import UserError
from dayshape.records.readings import HOUR_S, SLOT_S, SLOTS_PER_DAY, SlotDay
from dayshape.records.results import Announcements

# How long an incomplete period waits for a slow meter's next reading.
PATIENCE_S: Final = 600
MAX_PERIODS_AT_ONCE: Final = 864

MAX_AWAY_DAYS: Final = 90
MAX_DAYS_AHEAD: Final = 366
MAX_EXTRA_KWH: Final = 300
# Training needs to know which past days were not ordinary.
_KEPT_DAYS: Final = 2 * 366
_AWAY_FORMS: Final = 'Send ON, OFF, {"from": DATE, "to": DATE} or {"dates": [DATE, ...]}'


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = True


class Topics:
    def __init__(self, home_name: str) -> None:
        self.root = f"dayshape/{home_name}"
        # Outside the root, so that whoever subscribes to all of that gets only text.
        self.chart = f"dayshape-chart/{home_name}"
        self.online = Message(self["status"], b"online")
        self.offline = Message(self["status"], b"offline")

    def __getitem__(self, name: str) -> str:
        return f"{self.root}/{name}"

    def message(self, name: str, record: object) -> Message:
        # msgspec writes NaN as null, so the payload is always strict JSON.
        return Message(self[name], msgspec.json.encode(record))


class ReadingFeed:
    """Periods of one length, in order. A period with no readings is never published."""

    def __init__(self, length_s: int, zone: ZoneInfo) -> None:
        self.length_s = length_s
        self._zone = zone
        self._waiting_s: set[int] = set()
        self._latest_s = 0

    def note_changes(self, slot_starts_s: Iterable[int]) -> None:
        for slot_s in slot_starts_s:
            # Hours follow the local clock, which in some zones is half an hour off UTC's.
            clock = datetime.fromtimestamp(slot_s, self._zone)
            self._waiting_s.add(slot_s - clock.minute * 60 % self.length_s)

    def finished(
        self, now_s: float, house_day: Callable[[int], SlotDay]
    ) -> list[tuple[int, dict[str, object]]]:
        """Return the start and payload of each period that is ready, given load by UTC day."""
        if self._latest_s > now_s:
            self._latest_s = 0  # the clock was set back
        waiting_s = sorted(s for s in self._waiting_s if s >= self._latest_s)[-MAX_PERIODS_AT_ONCE:]
        ready = []
        for start_s in waiting_s:
            end_s = start_s + self.length_s
            if end_s > now_s:
                break
            payload, known_s = self._summary(start_s, house_day)
            incomplete = known_s < self.length_s - 1
            if incomplete and start_s == waiting_s[-1] and now_s < end_s + PATIENCE_S:
                break
            self._waiting_s.discard(start_s)
            if known_s > 0:
                self._latest_s = start_s
                ready.append((start_s, payload))
        self._waiting_s.intersection_update(waiting_s)
        return ready

    def _summary(
        self, start_s: int, house_day: Callable[[int], SlotDay]
    ) -> tuple[dict[str, object], float]:
        measured_wh = covered_s = bridged_wh = bridged_s = 0.0
        for number in range(start_s // SLOT_S, (start_s + self.length_s) // SLOT_S):
            day, slot = divmod(number, SLOTS_PER_DAY)
            slots = house_day(day)
            measured_wh += slots.measured_wh[slot]
            covered_s += slots.covered_s[slot]
            bridged_wh += slots.bridged_wh[slot]
            bridged_s += slots.bridged_s[slot]
        payload = {
            "start": datetime.fromtimestamp(start_s, self._zone),
            "energy_wh": round(measured_wh + bridged_wh, 3),
            "power_w": round(measured_wh * HOUR_S / covered_s, 1) if covered_s > 0 else None,
            "coverage": round(min(covered_s / self.length_s, 1), 4),
        }
        return payload, covered_s + bridged_s


class _Away(msgspec.Struct, forbid_unknown_fields=True, rename={"first": "from", "last": "to"}):
    first: date | None = None
    last: date | None = None
    dates: list[date] = []
    away: bool = True


class _Extra(msgspec.Struct, forbid_unknown_fields=True, rename={"day": "date"}):
    day: date
    kwh: Annotated[float, msgspec.Meta(ge=0, le=MAX_EXTRA_KWH)]


def set_away(known: Announcements, payload: bytes, today: date) -> Announcements:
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


def set_extra(known: Announcements, payload: bytes, today: date) -> Announcements:
    try:
        request = msgspec.json.decode(payload, type=_Extra, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f'{error}. Send {{"date": "YYYY-MM-DD", "kwh": 12}}.') from error
    _check_reach(request.day, today)
    extra_kwh = known.extra_kwh | {request.day: request.kwh}
    kept = {day: kwh for day, kwh in sorted(extra_kwh.items()) if kwh and _is_kept(day, today)}
    return Announcements(known.away, kept)


def upcoming(known: Announcements, today: date) -> dict[str, object]:
    """Return the payload of `announcements`."""
    return {
        "away_today": today in known.away,
        "away": [day for day in known.away if day >= today],
        "extra_kwh": {day: kwh for day, kwh in known.extra_kwh.items() if day >= today},
    }


def _requested_days(request: _Away, today: date) -> set[date]:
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


def _check_reach(day: date, today: date) -> None:
    if not 0 <= (day - today).days <= MAX_DAYS_AHEAD:
        raise UserError(f"{day} is not between today and {MAX_DAYS_AHEAD} days from now.")


def _days(first: date, last: date) -> set[date]:
    return {first + timedelta(days=n) for n in range((last - first).days + 1)}


def _is_kept(day: date, today: date) -> bool:
    return (today - day).days <= _KEPT_DAYS
