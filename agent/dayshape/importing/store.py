"""Add imports to a history as one change, leave out repeats, and count what changed."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
from msgspec import Struct

from dayshape.arrays import Flags
from dayshape.house.catalogue import Catalogue, Change, Correction, StoredSource
from dayshape.house.derivation import Derivation
from dayshape.house.trace import INVERT
from dayshape.importing.slots import (
    STEP_S,
    ColumnsByDay,
    DayColumns,
    energy_wh,
    known_s,
    overlaid,
    to_columns,
    to_slot_day,
)
from dayshape.metering.slots import NOTHING
from dayshape.records.readings import (
    BATTERY,
    HOUR_S,
    HOUSE,
    SOLAR,
    SlotDay,
    WeatherHour,
)
from dayshape.storage.corrections import days_of, import_weather
from dayshape.storage.history import (
    WEATHER_FIELDS,
    History,
    deflate,
    inflate,
)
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
    weather: list[WeatherHour]


def store(history: History, imports: Sequence[Import], zone: str) -> Changes:
    """Add the imports as one change. What would only repeat an earlier one is left out."""
    catalogue, changes = history.catalogue(), Changes()
    before = Derivation(history.catalogue(), history.channels)
    added = _enter_news(history, catalogue, imports, changes)

    def read(day: int) -> dict[str, SlotDay]:
        new = [(one.source.channel, to_slot_day(one.days[day])) for one in added if day in one.days]
        return dict(sorted([*history.channels(day).items(), *new]))

    def tally(after: Derivation, day: int) -> None:
        if of_day := [one for one in added if day in one.days]:
            _note_doubts(after, day, of_day, changes.notes)
        for group in {one.source.group for one in of_day}:
            _count(before, after, day, [o for o in of_day if o.source.group == group], changes)

    if added:
        days = {day for one in added for day in one.days}
        if withdrawal := catalogue.changes[-1].correction:
            days |= days_of(history, catalogue, withdrawal)
        catalogue.take_zone(zone)
        derive(history, catalogue, days, read=read, each_day=tally)
    # The readings go in last, so that deriving need not unpack what is still at hand.
    for one in added:
        channel = one.source.channel
        history.put_packed((n, channel, deflate(day.tobytes())) for n, day in one.days.items())
    for name in ("added_hours", "replaced_hours", "kept_hours", "set_aside_hours"):
        setattr(changes, name, round(getattr(changes, name), 2))
    return changes


def _enter_news(
    history: History, catalogue: Catalogue, imports: Sequence[Import], changes: Changes
) -> list[Import]:
    """Enter the imports that bring anything new, store their weather, and return them."""
    added, withdrawn = [], []
    for one in imports:
        one.source.checksum = _checksum(one.days)
    for one, is_repeat in zip(imports, _repeats(history, catalogue, imports), strict=True):
        source, weather = one.source, _new_weather(history, one.weather)
        if is_repeat or not one.days:
            one.days, source.role, source.part = {}, "weather", None
        for other in _in_another_role(catalogue, source) if one.days else ():
            withdrawn.append(other.id)
            changes.notes.append(
                f"{source.name} was imported as {other.part or other.role} before. "
                "That import is now forgotten."
            )
        if one.days or weather:
            catalogue.add(source)
            added.append(one)
        if weather:
            import_weather(history, source, weather)
            changes.weather_hours += len({hour.start_s for hour in weather})
    withdrawal = Correction(sources=withdrawn, is_whole=True) if withdrawn else None
    catalogue.changes.append(Change(imported=[o.source.id for o in added], correction=withdrawal))
    return added


def _checksum(days: ColumnsByDay) -> int:
    """Return a checksum of the energy, whatever its sign."""
    checksum = 0
    for day in sorted(days):
        checksum = zlib.crc32(np.abs(days[day][:3:2]).tobytes(), checksum + day & 0xFFFFFFFF)
    return checksum


def _in_another_role(catalogue: Catalogue, own: StoredSource) -> list[StoredSource]:
    """The same file's same readings cannot be two things, so the role given last is meant."""
    return [
        other
        for other in catalogue.sources
        if (other.name, other.checksum) == (own.name, own.checksum) and other.role != "weather"
        if other.group != own.group and not catalogue.is_forgotten(other)
    ]


def _repeats(history: History, catalogue: Catalogue, imports: Sequence[Import]) -> list[bool]:
    """Say of each import whether it is stored already, uncorrected, and would win nothing back."""
    files = [source for source in reversed(catalogue.sources) if source.kind == "import"]
    corrected = Derivation(catalogue, history.channels).corrected

    def is_twin(one: Import, other: StoredSource) -> bool:
        own = one.source
        if (own.group, own.checksum) != (other.group, other.checksum):
            return False
        stored = {day: inflate(packed) for day, packed in history.packed_days(other.channel)}
        is_same = stored == {day: columns.tobytes() for day, columns in one.days.items()}
        return is_same and other.replaces >= own.replaces and not catalogue.corrections(other)

    def is_displaced(one: Import, later: StoredSource) -> bool:
        first, last = history.span(later.channel) or (0, -1)
        ours = {day: columns for day, columns in one.days.items() if first <= day <= last}
        theirs = {day: to_columns(corrected(later.channel, day) or NOTHING) for day in ours}
        under = overlaid(ours, theirs, replaces=later.replaces)
        over = overlaid(theirs, ours, replaces=one.source.replaces)
        return not all(_is_close(under[n][:STEP_S], over[n][:STEP_S]).all() for n in ours)

    def is_repeat(one: Import, twin: StoredSource) -> bool:
        later = (o for o in files if o.id > twin.id and o.group == twin.group and o not in twins)
        return not any(is_displaced(one, other) for other in later)

    twins = [next((other for other in files if is_twin(one, other)), None) for one in imports]
    pairs = zip(imports, twins, strict=True)
    return [twin is not None and is_repeat(one, twin) for one, twin in pairs]


def _new_weather(history: History, hours: list[WeatherHour]) -> list[WeatherHour]:
    """Return the hours that would change what is stored. Coarser values only fill what is empty."""

    def is_new(hour: WeatherHour, was: WeatherHour) -> bool:
        pairs = ((getattr(hour, name), getattr(was, name)) for name in WEATHER_FIELDS)
        may_replace = hour.step_s <= was.step_s
        return any(
            new is not None and (old is None or (may_replace and abs(new - old) > 0.006))
            for new, old in pairs
        )

    stored = history.weather_at([hour.start_s for hour in hours])
    return [h for h in hours if not (was := stored[h.start_s]) or is_new(h, was)]


def _note_doubts(after: Derivation, day: int, imports: list[Import], notes: list[str]) -> None:
    for source, doubt in after.doubts(day):
        # A doubt about house load may be a live meter's fault as well as the file's.
        remedy = "import it again with --invert" + ("" if source else f". If it is live, {INVERT}")
        text = doubt.text.replace(INVERT, remedy)
        is_news = len(notes) < _MOST_NOTES and text not in notes
        if is_news and source in (None, *(one.source for one in imports)):
            notes.append(text)
    is_supply = any(one.source.role in (SOLAR, BATTERY) for one in imports)
    if is_supply and _COUNTED_IN not in notes and after.flow((HOUSE, None), day):
        notes.append(_COUNTED_IN)


def _count(
    before: Derivation, after: Derivation, day: int, own: list[Import], changes: Changes
) -> None:
    """Count what the imports of one role did to a day, slot by slot."""
    group, given = own[0].source.group, own[-1].days[day]
    is_house = group[0] == HOUSE
    if after.source_counts[group] == 1 and not is_house and not after.doubts(day):
        changes.added_hours += _hours(known_s(given))
        return
    given_s = np.max([known_s(one.days[day]) for one in own], axis=0)
    believed = (after.believed(one.source.channel, day) or NOTHING for one in own)
    is_believed = np.max([known_s(to_columns(slots)) for slots in believed], axis=0) > 0
    old, new = (
        to_columns(one.series(day).get(HOUSE, NOTHING) if is_house else one.shown(group, day))
        for one in (before, after)
    )
    is_same = _is_close(new[:STEP_S], old[:STEP_S]).all(axis=0)
    is_same &= np.isclose(new[STEP_S], old[STEP_S], rtol=0.2) | (new[STEP_S] > old[STEP_S])
    differs = ~_is_close(energy_wh(given), energy_wh(new))
    changes.added_hours += _hours((known_s(new) - known_s(old))[is_believed & ~is_same].clip(0))
    changes.replaced_hours += _hours(known_s(old)[is_believed & ~is_same])
    if not is_house:
        changes.kept_hours += _hours(known_s(given)[is_believed & is_same & differs])
    changes.set_aside_hours += _hours(given_s[~is_believed])


def _is_close(one: DayColumns, other: DayColumns) -> Flags:
    """Say which values differ by no more than rounding."""
    return np.isclose(one, other, rtol=1e-3, atol=0.05)


def _hours(seconds: DayColumns) -> float:
    return float(seconds.sum()) / HOUR_S
