"""Forget or scale readings, and take back any import or correction.

Readings are never changed. A correction is a record in the catalogue, and the series are derived
again. Only the weather is overwritten, so each change keeps the hours that it replaced.
"""

from collections.abc import Collection, Sequence
from typing import Final

from msgspec.structs import astuple, replace

from dayshape.errors import UserError
from dayshape.house.catalogue import MAIN_ROLES, Catalogue, Change, Correction, StoredSource
from dayshape.house.derivation import Derivation
from dayshape.metering.slots import NOTHING, energy_wh, known_s
from dayshape.records.readings import DAY_S, HOUR_S, HOUSE, SLOT_S, SLOTS_PER_DAY, WeatherHour
from dayshape.storage.history import CORRECTED_STATE, Corrected, History, WeatherRow
from dayshape.storage.sources import derive, recorded_until_s, within_reach

# A running daemon has not yet saved its last few minutes.
_UNSAVED_S: Final = 3 * SLOT_S
_TAKEN_BACK_STATE: Final = "days of imports taken back"
# The hours that a source's weather replaced, by its id, and that a change did, by its number.
_BEFORE_SOURCE: Final = "weather before source {}"
_BEFORE_CHANGE: Final = "weather before change {}"


def correct(
    history: History, source_id: int | None, asked: Correction, now_s: float
) -> list[StoredSource]:
    """Lay a correction over one source, or over all. Return those that had such readings."""
    catalogue, stored = history.catalogue(), history.channel_days()
    sources = [s for s in catalogue.sources if s.kind != "set aside" and source_id in (None, s.id)]
    if source_id is not None and not sources:
        raise UserError(f"No source in use has the id {source_id}. See `dayshape history list`.")
    correction = replace(asked)
    if any(source.kind != "import" for source in sources):
        # What a live meter reads from now on is left alone.
        end_s = recorded_until_s(history, catalogue)
        ends_s = [int(now_s) if 0 < now_s - end_s < _UNSAVED_S else end_s]
        imports = (stored.get(s.channel) for s in sources if s.kind == "import")
        ends_s += [min((days[-1] + 1) * DAY_S, int(now_s)) for days in imports if days]
        correction.until_s = min(correction.until_s, max(ends_s))
    shown = Derivation(catalogue, history.channels)
    found = [s for s in sources if _has_readings(shown, s, stored.get(s.channel, []), correction)]
    forgets_one = source_id is not None and correction.factor is None
    if forgets_one and _forget_weather(history, catalogue, sources[0], correction):
        found = sources
    if not found:
        raise UserError("There are no such readings. `dayshape history list` shows what there is.")
    correction.sources = [source.id for source in found]
    catalogue.changes.append(Change(correction=correction))
    derive_corrected(history, catalogue, days_of(history, catalogue, correction))
    return found


def undo(history: History) -> tuple[Change, list[StoredSource]]:
    """Take back the last import or correction. Return it, and its sources."""
    catalogue, stored = history.catalogue(), history.channel_days()
    if not catalogue.changes:
        raise UserError("There is no import or correction to take back.")
    _put_back_weather(history, _BEFORE_CHANGE.format(len(catalogue.changes)))
    change = catalogue.changes.pop()
    days = days_of(history, catalogue, change.correction) if change.correction else set()
    added = [
        source for source in catalogue.sources if source.id in change.imported + change.restored
    ]
    # How far their rows reached shows only while they are stored.
    before = Derivation(catalogue, history.channels)
    own_days = {day for source in added for day in stored.get(source.channel, ())}
    days.update(filter(before.channels, within_reach(before, own_days)))
    for source in reversed(added):
        _put_back_weather(history, _BEFORE_SOURCE.format(source.id))
        if change.restored:
            source.kind, source.weather_span_s = "set aside", None
        else:
            catalogue.sources.remove(source)
            _drop_readings(history, source, stored.get(source.channel, []))
    derive_corrected(history, catalogue, days)
    corrected_ids = change.correction.sources if change.correction else []
    return change, added or [source for source in catalogue.sources if source.id in corrected_ids]


def _drop_readings(history: History, source: StoredSource, days: list[int]) -> None:
    for day in days:
        history.drop_slots(day, source.channel)
    if source.role in (*MAIN_ROLES, HOUSE):
        history.put_record(_TAKEN_BACK_STATE, sorted(days_taken_back(history).union(days)))


def days_taken_back(history: History) -> set[int]:
    """Return the UTC days of undone imports, which a fleet's server must not take for lost."""
    return history.record(_TAKEN_BACK_STATE, set[int]) or set()


def days_of(history: History, catalogue: Catalogue, correction: Correction) -> set[int]:
    """Return the UTC days on which a correction may change a series."""
    stored = history.channel_days(correction.since_s // DAY_S, (correction.until_s - 1) // DAY_S)
    sources = [source for source in catalogue.sources if source.id in correction.sources]
    # A live meter bears on the days of its silence too.
    if any(source.kind == "live" for source in sources):
        return set().union(*stored.values())
    return {day for source in sources for day in stored.get(source.channel, ())}


def derive_corrected(history: History, catalogue: Catalogue, days: set[int]) -> None:
    """Derive again, and let a running daemon know that the past has changed."""
    derive(history, catalogue, days)
    corrected = Corrected(history.corrected().count + 1, min(days, default=None))
    history.put_record(CORRECTED_STATE, corrected)


def _has_readings(
    shown: Derivation, source: StoredSource, days: list[int], within: Correction
) -> bool:
    for day in days:
        first = max((within.since_s - day * DAY_S) // SLOT_S, 0)
        stop = -((day * DAY_S - within.until_s) // SLOT_S)
        if first < min(stop, SLOTS_PER_DAY):
            slots = shown.corrected(source.channel, day) or NOTHING
            if any(known_s(slots)[first:stop]) or any(energy_wh(slots)[first:stop]):
                return True
    return False


def import_weather(history: History, source: StoredSource, hours: Sequence[WeatherHour]) -> None:
    """Store a file's weather, and keep what it replaces."""
    starts_s = [hour.start_s for hour in hours]
    source.weather_span_s = min(starts_s), max(starts_s) + HOUR_S
    _keep_weather(history, _BEFORE_SOURCE.format(source.id), starts_s)
    history.put_weather(hours)


def _forget_weather(
    history: History, catalogue: Catalogue, source: StoredSource, within: Correction
) -> bool:
    """Put back what a file's weather replaced, unless a later file has replaced it in turn."""
    replaced = _kept_weather(history, _BEFORE_SOURCE.format(source.id))
    for later in catalogue.sources:
        if later.id > source.id and later.weather_span_s and not catalogue.is_forgotten(later):
            for start_s in _kept_weather(history, _BEFORE_SOURCE.format(later.id)):
                replaced.pop(start_s, None)
    if replaced := {s: row for s, row in replaced.items() if within.since_s <= s < within.until_s}:
        _keep_weather(history, _BEFORE_CHANGE.format(len(catalogue.changes) + 1), replaced)
        _overwrite_weather(history, replaced)
    return bool(replaced)


def _put_back_weather(history: History, name: str) -> None:
    _overwrite_weather(history, _kept_weather(history, name))
    history.drop_state(name)


def _keep_weather(history: History, name: str, starts_s: Collection[int]) -> None:
    hours = history.weather_at(starts_s).items()
    history.put_record(name, {start_s: hour and astuple(hour) for start_s, hour in hours})


def _kept_weather(history: History, name: str) -> dict[int, WeatherRow | None]:
    return history.record(name, dict[int, WeatherRow | None]) or {}


def _overwrite_weather(history: History, rows: dict[int, WeatherRow | None]) -> None:
    history.db.executemany("DELETE FROM weather WHERE start_s = ?", zip(rows, strict=True))
    history.put_weather(WeatherHour(*row) for row in rows.values() if row)
