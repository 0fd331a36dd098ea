"""Lay the readings of files into a history, and tell what that changed."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Final

import numpy as np
from msgspec import Struct, structs

from dayshape.house.catalogue import Catalogue, Change, Correction, StoredSource
from dayshape.house.derivation import Derivation, Group
from dayshape.importing.slots import (
    COVERED_S,
    STEP_S,
    ColumnsByDay,
    DayColumns,
    energy_wh,
    known_s,
    to_columns,
    to_slot_day,
)
from dayshape.metering.slots import NOTHING
from dayshape.records.readings import BATTERY, HOUR_S, HOUSE, SOLAR, SlotDay, WeatherHour
from dayshape.storage.corrections import days_of, import_weather
from dayshape.storage.history import EditableHistory, History, inflate, pack_columns
from dayshape.storage.sources import derive

_MOST_NOTES: Final = 5
_COUNTED_IN: Final = (
    "House load that `export` wrote is taken to have this flow counted in already. If it does "
    "not, forget that import and import the grid meter's own file."
)


class Changes(Struct):
    """What an import did to the history, or would do."""

    added_hours: float = 0
    replaced_hours: float = 0  # by other values that are at least as fine
    kept_hours: float = 0  # where the stored readings are finer or more complete
    set_aside_hours: float = 0  # of the files, that cannot be true
    weather_hours: int = 0
    notes: list[str] = []


@dataclass
class Import:
    """What one source brings: a file, or several that add up to one meter."""

    source: StoredSource
    days: ColumnsByDay
    weather: list[WeatherHour] = field(default_factory=list)


def stored_readings(
    history: History, role: str, part: str | None
) -> Callable[[int], DayColumns | None]:
    """Return a reader of a role's believed readings by UTC day, to compare a file with."""
    catalogue, every = history.catalogue(), history.channel_days()
    derivation = Derivation(catalogue, history.channels)
    own = [source for source in catalogue.sources if _group(source) == (role, part)]
    days = {day for source in own for day in every.get(source.channel, ())}

    def stored(day: int) -> DayColumns | None:
        flow = derivation.flow((role, part), day) if day in days else None
        if flow and derivation.live((role, part), day):
            derivation.series(day)
            if derivation.live_doubts(day):
                return None  # a file that differs from these is their remedy
        return to_columns(flow.slots) if flow else None

    return stored


def store(history: EditableHistory, imports: Sequence[Import], zone: str) -> Changes:
    """Add the imports as one change. What would only repeat an earlier one is left out."""
    catalogue, changes, change = history.catalogue(), Changes(), Change()
    before = Derivation(history.catalogue(), history.channels)
    catalogue.take_zone(zone)
    for one in imports:
        one.source.checksum = _checksum(one.days)
    repeats = _repeats(history, catalogue, imports)
    new: dict[int, list[Import]] = {}
    stored = {day for own in history.channel_days().values() for day in own}
    for one, is_repeat in zip(imports, repeats, strict=True):
        weather = _new_weather(history, one.weather)
        if is_repeat or not one.days:
            one.days, one.source.role, one.source.part = {}, "weather", None
        if not one.days and not weather:
            continue
        _withdraw_other_role(catalogue, one, change, changes)
        change.imported.append(catalogue.add(one.source).id)
        history.put_packed(
            (day, one.source.channel, pack_columns(columns.tobytes()))
            for day, columns in one.days.items()
        )
        for day in one.days:
            new.setdefault(day, []).append(one)
        if weather:
            import_weather(history, one.source, weather)
            changes.weather_hours += len({hour.start_s for hour in weather})

    def read(day: int) -> dict[str, SlotDay]:
        if day in stored:
            return history.channels(day)
        return {one.source.channel: to_slot_day(one.days[day]) for one in new.get(day, ())}

    if change.imported:
        catalogue.changes.append(change)
        days = days_of(history, catalogue, change.correction) if change.correction else set()
        derive(
            history,
            catalogue,
            days.union(new),
            read=read,
            each_day=lambda after, day: _tally(before, after, day, new.get(day, []), changes),
        )
    for name in ("added_hours", "replaced_hours", "kept_hours", "set_aside_hours"):
        setattr(changes, name, round(getattr(changes, name), 2))
    return changes


def _checksum(days: ColumnsByDay) -> int:
    checksum = 0
    for day in sorted(days):
        checksum = zlib.crc32(np.abs(days[day][:3:2]).tobytes(), checksum + day & 0xFFFFFFFF)
    return checksum


def _repeats(history: History, catalogue: Catalogue, imports: Sequence[Import]) -> list[bool]:
    """Say of each import whether it is stored already, uncorrected and under no later one."""
    twins = [_twin(history, catalogue, one) for one in imports]
    stored = history.channel_days() if any(twins) else {}

    def is_covered(twin: StoredSource) -> bool:
        days = set(stored[twin.channel])
        return any(
            _group(other) == _group(twin) and not days.isdisjoint(stored.get(other.channel, ()))
            for other in catalogue.sources
            if other.id > twin.id and other.kind == "import" and other not in twins
        )

    return [twin is not None and not is_covered(twin) for twin in twins]


def _twin(history: History, catalogue: Catalogue, one: Import) -> StoredSource | None:
    own = one.source
    for other in reversed(catalogue.sources) if one.days else ():
        if (_group(other), other.checksum, other.replaces) != (
            _group(own),
            own.checksum,
            own.replaces,
        ):
            continue
        stored = dict(history.packed_days(other.channel))
        if stored.keys() == one.days.keys() and not catalogue.corrections(other):
            same = (inflate(stored[day]) == columns.tobytes() for day, columns in one.days.items())
            if all(same):
                return other
    return None


def _group(source: StoredSource) -> Group:
    return source.role, source.part


def _withdraw_other_role(
    catalogue: Catalogue, one: Import, change: Change, changes: Changes
) -> None:
    """The same file's same readings cannot be two things, so the role given last is meant."""
    own = one.source
    for other in catalogue.sources if one.days else ():
        is_same = (other.name, other.checksum) == (own.name, own.checksum)
        is_other_role = other.role != "weather" and _group(other) != _group(own)
        if is_same and is_other_role and not catalogue.is_forgotten(other):
            change.correction = change.correction or Correction(sources=[], is_whole=True)
            change.correction.sources.append(other.id)
            changes.notes.append(
                f"{own.name} was imported as {other.part or other.role} before. "
                "That import is now forgotten."
            )


def _tally(
    before: Derivation, after: Derivation, day: int, imports: list[Import], changes: Changes
) -> None:
    for source, doubt in after.doubts(day) if imports else ():
        # A doubt about house load may be a live meter's fault as well as the file's.
        remedy = "import it again with --invert" + ("" if source else r", or \g<0> if it is live")
        text = re.sub(r"set `invert: true`(?:, and [^.]*| on it)", remedy, doubt.text)
        is_news = len(changes.notes) < _MOST_NOTES and text not in changes.notes
        if is_news and source in (None, *(one.source for one in imports)):
            changes.notes.append(text)
    if (
        any(one.source.role in (SOLAR, BATTERY) for one in imports)
        and _COUNTED_IN not in changes.notes
    ):
        changes.notes += [_COUNTED_IN] if after.flow((HOUSE, None), day) else []
    for group in {_group(one.source) for one in imports}:
        own = [one for one in imports if _group(one.source) == group]
        if after.source_counts[group] == 1 and group[0] != HOUSE and not after.doubts(day):
            changes.added_hours += _hours(own[0].days[day][COVERED_S:STEP_S:2])
            continue
        given = own[-1].days[day]
        given_s = np.max([known_s(one.days[day]) for one in own], axis=0)
        believed = (after.believed(one.source.channel, day) or NOTHING for one in own)
        is_believed = np.max([known_s(to_columns(slots)) for slots in believed], axis=0) > 0
        old, new = (to_columns(_shown(derivation, group, day)) for derivation in (before, after))
        is_same = np.isclose(new[:4], old[:4], rtol=1e-3, atol=0.05).all(axis=0)
        is_same &= np.isclose(new[4], old[4], rtol=0.2) | (new[4] > old[4])
        differs = ~np.isclose(energy_wh(given), energy_wh(new), rtol=1e-3, atol=0.05)
        changes.added_hours += _hours((known_s(new) - known_s(old))[is_believed & ~is_same].clip(0))
        changes.replaced_hours += _hours(known_s(old)[is_believed & ~is_same])
        if group[0] != HOUSE:
            changes.kept_hours += _hours(known_s(given)[is_believed & is_same & differs])
        changes.set_aside_hours += _hours(given_s[~is_believed])


def _shown(derivation: Derivation, group: Group, day: int) -> SlotDay:
    if group[0] == HOUSE:
        return derivation.series(day).get(HOUSE, NOTHING)
    return derivation.shown(group, day)


def _hours(seconds: DayColumns) -> float:
    return float(seconds.sum()) / HOUR_S


def _new_weather(history: History, hours: list[WeatherHour]) -> list[WeatherHour]:
    """Return the hours that would change what is stored. Coarser values only fill what is empty."""
    if not hours:
        return []
    starts_s = [hour.start_s for hour in hours]
    stored = {row[0]: row for row in history.weather(min(starts_s), max(starts_s))}

    def is_new(hour: WeatherHour) -> bool:
        was = WeatherHour(*stored[hour.start_s])
        may_replace = hour.step_s <= was.step_s
        values = structs.astuple(structs.replace(hour, step_s=was.step_s))
        return any(
            new is not None and (old is None or (may_replace and abs(new - old) > 0.006))
            for new, old in zip(values, stored[hour.start_s], strict=True)
        )

    return [hour for hour in hours if hour.start_s not in stored or is_new(hour)]
