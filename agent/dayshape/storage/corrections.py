"""Import readings, forget or scale them, and take any of that back.

Readings are never changed. A correction is a record in the catalogue, and the series are derived
again. Only the weather is overwritten, so each change keeps the hours that it replaced.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple

from dayshape.errors import UserError
from dayshape.house.catalogue import MAIN_ROLES, NEVER, Catalogue, Change, Correction, StoredSource
from dayshape.house.derivation import Derivation
from dayshape.metering.slots import NOTHING, energy_wh, known_s
from dayshape.records.readings import DAY_S, HOUR_S, HOUSE, SLOT_S, WeatherHour
from dayshape.storage.history import (
    CORRECTED_STATE,
    Corrected,
    EditableHistory,
    History,
    WeatherRow,
)
from dayshape.storage.sources import derive, known_span_s, recorded_until_s

# A running daemon has not yet saved its last few minutes.
_UNSAVED_S: Final = 3 * SLOT_S

_TAKEN_BACK_STATE: Final = "days of imports taken back"

_Replaced = dict[int, WeatherRow | None]


class SourceTotal(NamedTuple):
    source: StoredSource
    span_s: tuple[int, int] | None
    energy_wh: float | None  # as corrected; None for weather alone
    corrections: list[Correction]


def source_totals(history: History) -> Iterator[SourceTotal]:
    catalogue = history.catalogue()
    derivation = Derivation(catalogue, history.channels)
    stored = history.channel_days()
    totals_wh, spans_s = dict.fromkeys(stored, 0.0), dict[str, tuple[int, int]]()
    known = catalogue.by_channel()
    for day in sorted({day for days in stored.values() for day in days}):
        for channel, slots in derivation.channels(day).items():
            is_aside = known[channel].kind == "set aside"
            if shown := slots if is_aside else derivation.corrected(channel, day):
                totals_wh[channel] += sum(shown.measured_wh) + sum(shown.bridged_wh)
                if shown.covered_s[-1] + shown.bridged_s[-1] >= SLOT_S and channel in spans_s:
                    spans_s[channel] = spans_s[channel][0], (day + 1) * DAY_S
                elif span_s := known_span_s(day, shown):
                    spans_s[channel] = spans_s.get(channel, span_s)[0], span_s[1]
    for source in catalogue.sources:
        weather_span_s = None if catalogue.is_forgotten(source) else source.weather_span_s
        span_s = spans_s.get(source.channel, weather_span_s)
        if span_s and span_s[0] >= span_s[1]:  # where in its one slot is not known
            span_s = span_s[0] // SLOT_S * SLOT_S, span_s[0] // SLOT_S * SLOT_S + SLOT_S
        wh = None if source.role == "weather" else totals_wh.get(source.channel, 0.0)
        yield SourceTotal(source, span_s, wh, catalogue.corrections(source))


def import_weather(
    history: EditableHistory, source: StoredSource, hours: Sequence[WeatherHour]
) -> None:
    """Store a file's weather, and keep what it replaces."""
    starts_s = [hour.start_s for hour in hours]
    source.weather_span_s = min(starts_s), max(starts_s) + HOUR_S
    stored = {row[0]: row for row in history.weather(min(starts_s), max(starts_s))}
    replaced = {start_s: stored.get(start_s) for start_s in starts_s}
    history.put_record(_replaced_by_source(source.id), replaced)
    history.put_weather(hours)


def correct(
    history: EditableHistory,
    source_id: int | None,
    since_s: int | None,
    until_s: int | None,
    factor: float | None,
    now_s: float,
) -> list[StoredSource]:
    """Scale readings, or with no factor forget them. Return the sources that had any.

    What a live meter reads from now on is left alone.
    """
    catalogue, stored = history.catalogue(), history.channel_days()
    sources = [s for s in catalogue.sources if s.kind != "set aside" and source_id in (None, s.id)]
    if source_id is not None and not sources:
        raise UserError(f"No source in use has the id {source_id}. See `dayshape history list`.")
    correction = Correction(sources=[], factor=factor)
    correction.is_whole = source_id is not None and since_s is None and until_s is None
    correction.since_s = -NEVER if since_s is None else since_s
    correction.until_s = NEVER if until_s is None else until_s
    if any(source.kind != "import" for source in sources):
        end_s = recorded_until_s(history, catalogue)
        ends_s = [int(now_s) if 0 < now_s - end_s < _UNSAVED_S else end_s]
        imports = (stored.get(s.channel) for s in sources if s.kind == "import")
        ends_s += [min((days[-1] + 1) * DAY_S, int(now_s)) for days in imports if days]
        correction.until_s = min(correction.until_s, max(ends_s))
    shown = Derivation(catalogue, history.channels)
    found = [s for s in sources if _has_readings(shown, s, stored.get(s.channel, []), correction)]
    if (
        source_id is not None
        and factor is None
        and _forget_weather(history, sources[0], correction)
    ):
        found = sources
    if not found:
        raise UserError("There are no such readings. `dayshape history list` shows what there is.")
    correction.sources = [source.id for source in found]
    catalogue.changes.append(Change(correction=correction))
    derive_corrected(history, catalogue, days_of(history, catalogue, correction))
    return found


def undo(history: EditableHistory) -> tuple[Change, list[StoredSource]]:
    """Take back the last import or correction. Return it, and its sources."""
    catalogue = history.catalogue()
    if not catalogue.changes:
        raise UserError("There is no import or correction to take back.")
    derivation, days = Derivation(catalogue, history.channels), set[int]()
    change = catalogue.changes[-1]
    ids = change.imported or change.restored
    ids = ids or (change.correction.sources if change.correction else [])
    sources, stored = [s for s in catalogue.sources if s.id in ids], history.channel_days()
    if change.correction:
        days = days_of(history, catalogue, change.correction)
        _put_back_weather(history, _replaced_by_change(len(catalogue.changes)))
    for source in reversed(sources) if change.imported or change.restored else ():
        for day in stored.get(source.channel, ()):
            reach = derivation.reach_days(day)
            days.update(
                near for near in range(day - reach, day + reach + 1) if derivation.channels(near)
            )
            if change.imported:
                history.drop_slots(day, source.channel)
        _put_back_weather(history, _replaced_by_source(source.id))
        if change.imported and source.role in (*MAIN_ROLES, HOUSE):
            taken_back = days_taken_back(history).union(stored.get(source.channel, ()))
            history.put_record(_TAKEN_BACK_STATE, sorted(taken_back))
        if change.imported:
            catalogue.sources.remove(source)
        else:
            source.kind, source.weather_span_s = "set aside", None
    catalogue.changes.pop()
    derive_corrected(history, catalogue, days)
    return change, sources


def days_taken_back(history: History) -> set[int]:
    """Return the UTC days of undone imports, which a fleet's server must not take for lost."""
    return history.record(_TAKEN_BACK_STATE, set[int]) or set()


def days_of(history: History, catalogue: Catalogue, correction: Correction) -> set[int]:
    """Return the UTC days on which a correction may change a series."""
    stored = history.channel_days(correction.since_s // DAY_S, (correction.until_s - 1) // DAY_S)
    sources = [source for source in catalogue.sources if source.id in correction.sources]
    # A live meter bears on the days of its silence too.
    is_live = any(source.kind == "live" for source in sources)
    channels: Iterable[str] = stored if is_live else (source.channel for source in sources)
    return {day for channel in channels for day in stored.get(channel, ())}


def _has_readings(
    shown: Derivation, source: StoredSource, days: list[int], within: Correction
) -> bool:
    for day in days:
        if within.since_s // DAY_S <= day <= (within.until_s - 1) // DAY_S:
            slots = shown.corrected(source.channel, day) or NOTHING
            for slot, amounts in enumerate(zip(known_s(slots), energy_wh(slots), strict=True)):
                if (
                    any(amounts)
                    and within.since_s - SLOT_S < day * DAY_S + slot * SLOT_S < within.until_s
                ):
                    return True
    return False


def derive_corrected(history: EditableHistory, catalogue: Catalogue, days: set[int]) -> None:
    derive(history, catalogue, days)
    corrected = Corrected(history.corrected().count + 1, min(days, default=None))
    history.put_record(CORRECTED_STATE, corrected)


def _replaced_by_source(source_id: int) -> str:
    return f"weather before source {source_id}"


def _replaced_by_change(number: int) -> str:
    return f"weather before change {number}"


def _forget_weather(history: EditableHistory, source: StoredSource, within: Correction) -> bool:
    """Put back what a file's weather replaced, unless a later file has replaced it in turn."""
    catalogue = history.catalogue()
    replaced = history.record(_replaced_by_source(source.id), _Replaced) or {}
    for later in catalogue.sources:
        if later.id > source.id and later.weather_span_s and not catalogue.is_forgotten(later):
            for start_s in history.record(_replaced_by_source(later.id), _Replaced) or ():
                replaced.pop(start_s, None)
    replaced = {s: row for s, row in replaced.items() if within.since_s <= s < within.until_s}
    if replaced:
        stored = {row[0]: row for row in history.weather(min(replaced), max(replaced))}
        name = _replaced_by_change(len(catalogue.changes) + 1)
        history.put_record(name, {start_s: stored.get(start_s) for start_s in replaced})
        history.replace_weather(replaced)
    return bool(replaced)


def _put_back_weather(history: EditableHistory, name: str) -> None:
    history.replace_weather(history.record(name, _Replaced) or {})
    history.drop_state(name)
