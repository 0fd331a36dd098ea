"""Store the weeks that a gateway sent. Nothing in them is trusted until it is checked."""

from pathlib import Path
from typing import Final

import msgspec

from dayshape.errors import UserError
from dayshape.records.readings import HOUR_S, HOUSE, SlotDay, WeatherHour
from dayshape.records.sharing import WEEK_DAYS, WEEK_S, SharedWeek
from dayshape.storage.history import (
    HISTORY_FILE,
    DamagedHistoryError,
    History,
    HistoryWriter,
    unpack,
)

# Far above any day's watt-hours or seconds, and far below where training would overflow.
MAX_DAY_SUM: Final = 1e10
_DIGESTS: Final = "week_digests"


def held_digests(folder: Path) -> dict[int, int]:
    """Return the digest that came with each stored week."""
    if not (folder / HISTORY_FILE).exists():
        return {}
    with HistoryWriter(folder) as history:
        return _digests(history)


def store_weeks(folder: Path, weeks: dict[int, SharedWeek]) -> None:
    """Store all of them, or nothing."""
    with HistoryWriter(folder) as history, history.transaction():
        for week, shared in weeks.items():
            for day, packed in shared.days.items():
                history.put_slots(day, HOUSE, _checked_day(week, day, packed))
            history.put_weather(_checked_hours(week, shared.weather))
            history.put_weather_forecast(_checked_hours(week, shared.weather_forecast))
        digests = _digests(history) | {week: shared.digest for week, shared in weeks.items()}
        history.put_state(_DIGESTS, msgspec.json.encode(digests))


def _digests(history: History) -> dict[int, int]:
    return msgspec.json.decode(history.state(_DIGESTS) or b"{}", type=dict[int, int])


def _checked_day(week: int, day: int, packed: bytes) -> SlotDay:
    if day // WEEK_DAYS != week:
        raise UserError("a day lies outside its week")
    try:
        slots = unpack(packed)
    except DamagedHistoryError as error:
        raise UserError(str(error)) from error
    # A NaN or an infinity spreads to the sum.
    if not all(sum(map(abs, column)) <= MAX_DAY_SUM for column in msgspec.structs.astuple(slots)):
        raise UserError("a day holds numbers that are impossibly large, or not numbers")
    return slots


def _checked_hours(
    week: int, rows: list[tuple[int, float | None, float | None, float | None, int]]
) -> list[WeatherHour]:
    if any(start_s // WEEK_S != week or start_s % HOUR_S for start_s, *_ in rows):
        raise UserError("an hour of weather lies outside its week, or does not start on the hour")
    return [WeatherHour(*row) for row in rows]
