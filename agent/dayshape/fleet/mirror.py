"""A home's history on the server, which follows what its gateway shares, a week at a time.

What a gateway forgets goes here too. What it has merely lost, as with a dead card, is kept.
"""

from datetime import UTC, datetime
from itertools import groupby
from operator import gt
from typing import Final

import msgspec

from dayshape.config.sources import DEFAULT_MAX_POWER_W
from dayshape.errors import UserError
from dayshape.fleet.homes import SHARED_CHANNEL, shared_source
from dayshape.metering.slots import NOTHING, chosen, mean_watts
from dayshape.records.readings import DAY_S, HOUR_S, HOUSE, SLOTS_PER_DAY, SlotDay, WeatherHour
from dayshape.records.results import Announcements
from dayshape.records.sharing import BY_TOTAL, WEEK_S, GatewaySummary, SharedWeek, grades, week_days
from dayshape.storage.history import ANNOUNCEMENTS_STATE, DamagedHistoryError, History, unpack
from dayshape.storage.sources import derive

# Far above any day's watt-hours or seconds, and far below where training would overflow.
MAX_DAY_SUM: Final = 1e10
# A meter whose power moves by less than this has frozen.
FROZEN_W: Final = 20.0
DIGESTS_STATE: Final = "shared_week_digests"


def held_weeks(history: History) -> dict[int, int]:
    """Return the digest of each stored week that the gateway still had when it was last asked."""
    return msgspec.json.decode(history.state(DIGESTS_STATE) or b"{}", type=dict[int, int])


def store_absences(history: History, summary: GatewaySummary) -> None:
    away = []
    if summary.away is not None:
        # A gateway that has lost its history has lost the absences of that time too.
        first_s = min(summary.weeks, default=summary.sent_s // WEEK_S) * WEEK_S
        first = datetime.fromtimestamp(first_s, UTC).date()
        away = sorted({*summary.away, *(d for d in history.announcements().away if d < first)})
    history.put_state(ANNOUNCEMENTS_STATE, msgspec.json.encode(Announcements(away)))


def store_weeks(history: History, weeks: dict[int, SharedWeek], summary: GatewaySummary) -> None:
    """Take each week in, and derive its house load by the rules that a gateway applies."""
    catalogue, digests = history.catalogue(), held_weeks(history)
    source = catalogue.by_channel().get(SHARED_CHANNEL) or catalogue.add(shared_source())
    source.zone, source.max_power_w = summary.timezone, summary.max_power_w or DEFAULT_MAX_POWER_W
    for week, shared in weeks.items():
        if not all(day in week_days(week) for day in shared.days):
            raise UserError("a day lies outside its week")
        for day in week_days(week):
            _store_day(history, day, shared)
        digests.pop(week, None)
        if shared.days or week in summary.weeks:
            history.put_weather(_checked_hours(week, shared.weather, shared.irradiance_wm2))
            history.put_weather_forecast(
                _checked_hours(week, shared.weather_forecast, shared.irradiance_forecast_wm2)
            )
            digests[week] = shared.digest
    derive(history, catalogue, (day for week in weeks for day in week_days(week)))
    history.put_state(DIGESTS_STATE, msgspec.json.encode(digests))


def _store_day(history: History, day: int, shared: SharedWeek) -> None:
    """Replace a day's slots and clear its weather, but for what the gateway has merely lost."""
    theirs = _checked_day(shared.days[day]) if day in shared.days else NOTHING
    # An earlier collector stored house load just as it came.
    if (ours := history.slots(SHARED_CHANNEL, day)) == NOTHING:
        ours = history.slots(HOUSE, day)
    is_lost = _lost_slots(ours, shared.withdrawn.get(day) or grades(theirs))
    if (slots := chosen([theirs, ours], is_lost)) == NOTHING:
        history.drop_slots(day, SHARED_CHANNEL)
    else:
        history.put_slots(day, SHARED_CHANNEL, slots)
    if not any(is_lost):
        history.drop_weather(day * DAY_S, (day + 1) * DAY_S - 1)


def _lost_slots(ours: SlotDay, their_grades: bytes) -> list[bool]:
    is_lost, watts = list(map(gt, grades(ours), their_grades)), mean_watts(ours)
    # A gateway also trades measured time for a total on finding that its counter had frozen.
    for is_traded, run in groupby(
        range(SLOTS_PER_DAY), lambda slot: is_lost[slot] and their_grades[slot] == BY_TOTAL
    ):
        slots = list(run)
        run_w = [watts[slot] or 0.0 for slot in slots]
        if is_traded and max(run_w) - min(run_w) < FROZEN_W:
            is_lost[slots[0] : slots[-1] + 1] = [False] * len(slots)
    return is_lost


def _checked_day(packed: bytes) -> SlotDay:
    try:
        slots = unpack(packed)
    except DamagedHistoryError as error:
        raise UserError(str(error)) from error
    # A NaN or an infinity spreads to the sum.
    if not all(sum(map(abs, column)) <= MAX_DAY_SUM for column in msgspec.structs.astuple(slots)):
        raise UserError("a day holds numbers that are impossibly large, or not numbers")
    return slots


def _checked_hours(
    week: int,
    rows: list[tuple[int, float | None, float | None, float | None, int]],
    irradiance_wm2: dict[int, float],
) -> list[WeatherHour]:
    if any(start_s // WEEK_S != week or start_s % HOUR_S for start_s, *_ in rows):
        raise UserError("an hour of weather lies outside its week, or does not start on the hour")
    return [WeatherHour(*row, irradiance_wm2.get(row[0])) for row in rows]
