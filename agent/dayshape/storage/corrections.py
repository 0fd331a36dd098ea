"""Forget, scale or set aside readings, and take back any import or correction.

Readings are never changed. A correction is a record in the catalogue, and the series are derived
again. Only the weather is overwritten, so each change keeps the hours that it replaced.

Where readings are dated ahead of the clock, either may be wrong. What the history showed for them
is kept as a source that counts for nothing, so that the choice can be reversed.
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import Final, NamedTuple

from msgspec.structs import astuple, replace

from dayshape.config.sources import channel_prefix
from dayshape.errors import UserError
from dayshape.house.catalogue import (
    MAIN_ROLES,
    NEVER,
    STATISTICS_SUFFIX,
    Catalogue,
    Change,
    Correction,
    StoredSource,
    slots_within,
    source_of,
)
from dayshape.house.derivation import Derivation
from dayshape.house.trace import PAST_DAYS
from dayshape.metering.slots import NOTHING, copy_of, energy_wh, known_s, only
from dayshape.records.readings import (
    DAY_S,
    HOUR_S,
    HOUSE,
    SLOT_S,
    SLOTS_PER_DAY,
    SlotDay,
    WeatherHour,
)
from dayshape.storage.history import CORRECTED_STATE, LEDGER_STATE, Corrected, History, WeatherRow
from dayshape.storage.sources import derive, recorded_until_s, within_reach

# A running daemon has not yet saved its last few minutes.
_UNSAVED_S: Final = 3 * SLOT_S
_TAKEN_BACK_STATE: Final = "days of imports taken back"
# The hours that a source's weather replaced, by its id, and that a change did, by its number.
_BEFORE_SOURCE: Final = "weather before source {}"
_BEFORE_CHANGE: Final = "weather before change {}"
# A clock that leapt ahead and came back stands in a gap. Its first slots may be under way.
_GAP_SLOTS: Final = range(2, 8)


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
    forgets_one = source_id is not None and correction.factor is None
    # A meter that leaves the sum takes along the statistics that stand in for its readings.
    suffixes = ("", STATISTICS_SUFFIX) if forgets_one and correction.is_whole else ("",)
    found = [
        source
        for source in sources
        if any(_has_readings(shown, source.channel + end, stored, correction) for end in suffixes)
    ]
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
    # Readings are judged against the weeks around them, so the verdicts on those may change too.
    near = {day + offset for day in days for offset in range(-PAST_DAYS, PAST_DAYS + 1)}
    days = days | near & set().union(*history.channel_days().values())
    derive(history, catalogue, days)
    corrected = Corrected(history.corrected().count + 1, min(days, default=None))
    history.put_record(CORRECTED_STATE, corrected)


def _has_readings(
    shown: Derivation, channel: str, stored: dict[str, list[int]], within: Correction
) -> bool:
    for day in stored.get(channel, ()):
        if span := slots_within(within.since_s, within.until_s, day):
            slots, own = shown.corrected(channel, day) or NOTHING, slice(span[0], span.stop)
            if any(known_s(slots)[own]) or any(energy_wh(slots)[own]):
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
    """Put back what a file's weather replaced, where no later file's stands in its place.

    Return whether the file had weather left to forget.
    """

    def is_forgotten(whose: StoredSource, start_s: int) -> bool:
        forgets = (one for one in catalogue.corrections(whose) if one.factor is None)
        return any(one.since_s <= start_s < one.until_s for one in forgets)

    replaced = {
        start_s: row
        for start_s, row in _kept_weather(history, _BEFORE_SOURCE.format(source.id)).items()
        if within.since_s <= start_s < within.until_s and not is_forgotten(source, start_s)
    }
    if not replaced:
        return False
    settled: set[int] = set()
    for other in reversed(catalogue.sources):
        kept = {} if other is source else _kept_weather(history, _BEFORE_SOURCE.format(other.id))
        for start_s in (kept.keys() & replaced.keys()) - settled:
            if not is_forgotten(other, start_s):
                settled.add(start_s)
                if other.id > source.id:
                    del replaced[start_s]
            elif other.id < source.id:  # what was replaced is forgotten too
                replaced[start_s] = kept[start_s]
    _keep_weather(history, _BEFORE_CHANGE.format(len(catalogue.changes) + 1), replaced)
    _overwrite_weather(history, replaced)
    return True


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


# Readings ahead of the clock. A slot's index counts from the epoch here.


class Future(NamedTuple):
    measured_s: float  # by the busiest source, up to a day; a counter's leap is not counted
    has_past: bool
    is_beyond_a_gap: bool


def weigh(history: History, time_s: float) -> Future:
    catalogue, now_slot = history.catalogue(), int(time_s // SLOT_S)
    corrected, sources = Derivation(catalogue, history.channels).corrected, catalogue.by_channel()
    most_s, is_in_gap = 0, True
    for channel, days in history.channel_days(now_slot // SLOTS_PER_DAY).items():
        kind, seconds = sources[channel].kind, 0
        is_file = kind == "import"
        # A file may run up to a day ahead of the clock that it was imported by.
        first = now_slot + (SLOTS_PER_DAY if is_file else 1)
        for day in days if kind != "set aside" else ():
            slots = corrected(channel, day) or NOTHING
            known = zip(known_s(slots) if is_file else slots.covered_s, slots.step_s, strict=True)
            for index, (slot_s, step_s) in enumerate(known, day * SLOTS_PER_DAY):
                if slot_s and index >= first and (is_file or step_s <= HOUR_S):
                    seconds += round(slot_s)
                    is_in_gap &= not is_file and index - now_slot not in _GAP_SLOTS
            if seconds > DAY_S:
                break
        most_s = max(most_s, seconds)
    has_past = any(
        any(known_s(history.slots(channel, days[0]))[: now_slot + 1 - days[0] * SLOTS_PER_DAY])
        for channel, days in history.channel_days(last=now_slot // SLOTS_PER_DAY).items()
    )
    return Future(most_s, has_past, is_in_gap)


def set_aside(history: History, time_s: float) -> None:
    """Take the live readings after a time out of use, and the weather observed with them.

    A counter's rise that was spread from before then into that future goes too.
    """
    catalogue, now_s = history.catalogue(), int(time_s)
    meters = [source for source in catalogue.sources if source.kind == "live"]
    firsts = {m.channel: _first_wrong_slot(history, m.channel, now_s // SLOT_S) for m in meters}
    stored = history.channel_days(min(firsts.values(), default=0) // SLOTS_PER_DAY)
    key = f"#aside{now_s}-{catalogue.last_id}"
    shown = Derivation(_unforgotten(history), history.channels).live
    for group in dict.fromkeys(meter.group for meter in meters):
        own = [meter for meter in meters if meter.group == group]
        aside = source_of(channel_prefix(*group) + key)
        aside.name = ", ".join(meter.name for meter in own if meter.channel in stored)
        first = min(firsts[meter.channel] for meter in own)
        for day in sorted({day for meter in own for day in stored.get(meter.channel, ())}):
            if flow := shown(group, day):
                _put_if_known(history, day, aside.channel, _split(flow.slots, day, first)[1])
        if history.span(aside.channel):
            catalogue.add(aside)
    cut_days = [(meter.channel, day) for meter in meters for day in stored.get(meter.channel, ())]
    for channel, day in cut_days:
        right, _ = _split(history.slots(channel, day), day, firsts[channel])
        _put_if_known(history, day, channel, right)
    _end_at(catalogue, meters, now_s)
    derive(history, catalogue, (day for _, day in cut_days))
    history.drop_state(LEDGER_STATE)
    if weather := history.weather(now_s + 1):
        history.put_record(key, weather)
    history.db.execute("DELETE FROM weather WHERE start_s > ?", (now_s,))
    # Today's and tomorrow's forecasts may be right, wherever on earth the home is.
    last_date = datetime.fromtimestamp(now_s + 1.6 * DAY_S, UTC).date()
    history.db.execute("DELETE FROM issued WHERE date > ?", (str(last_date),))


def _put_if_known(history: History, day: int, channel: str, slots: SlotDay) -> None:
    history.drop_slots(day, channel)
    if any(known_s(slots)):
        history.put_slots(day, channel, slots)


def bring_back(history: History, source_id: int | None, now_s: float) -> list[StoredSource]:
    """Lay what was set aside over whatever was recorded for those times since, as an import.

    Without an id, that is all that was set aside last.
    """
    catalogue, stored = history.catalogue(), history.channel_days()
    aside = [s for s in catalogue.sources if s.kind == "set aside" and source_id in (None, s.id)]
    if not aside:
        raise UserError("No such readings are set aside. See `dayshape history list`.")
    key = aside[-1].channel.partition("/")[2]
    sources = [source for source in aside if source.channel.endswith(key)]
    days = {day for source in sources for day in stored.get(source.channel, ())}
    if max(days, default=0) * DAY_S > now_s:
        raise UserError("Those readings are still dated ahead of the clock. Set the clock first.")
    for source in sources:
        source.kind, source.replaces = "import", True
    if weather := history.record(key, list[WeatherRow]):
        import_weather(history, sources[0], [WeatherHour(*row) for row in weather])
    catalogue.changes.append(Change(restored=[source.id for source in sources]))
    derive_corrected(history, catalogue, days)
    return sources


def _unforgotten(history: History) -> Catalogue:
    """Forgetting the future is how a user vouches for the clock, which may be a mistake too."""
    catalogue = history.catalogue()
    end_s = recorded_until_s(history, catalogue)
    catalogue.changes = [
        change
        for change in catalogue.changes
        if (laid := change.correction) and (laid.factor or laid.until_s < end_s)
    ]
    return catalogue


def _split(slots: SlotDay, day: int, first: int) -> tuple[SlotDay, SlotDay]:
    """Return a day's slots before an index, and from it on.

    Where a leap began within that slot, what was measured until then belongs before.
    """
    slot = first - day * SLOTS_PER_DAY
    before = copy_of(only(slots, [n < slot for n in range(SLOTS_PER_DAY)]))
    after = copy_of(only(slots, [n >= slot for n in range(SLOTS_PER_DAY)]))
    if 0 <= slot < SLOTS_PER_DAY and slots.covered_s[slot] and slots.bridged_s[slot]:
        before.measured_wh[slot], after.measured_wh[slot] = slots.measured_wh[slot], 0
        before.covered_s[slot], after.covered_s[slot] = slots.covered_s[slot], 0
        before.step_s[slot] = SLOT_S
    return before, after


def _end_at(catalogue: Catalogue, meters: list[StoredSource], now_s: int) -> None:
    """Let no edit of the config or correction from that future bear on the readings to come."""
    for meter in meters:
        for correction in catalogue.corrections(meter):
            correction.since_s = min(correction.since_s, now_s)
            correction.until_s = min(correction.until_s, now_s)
        for term in meter.terms:
            term.not_before_s = min(term.not_before_s, now_s)
            term.since_s, term.until_s = (
                edge_s if edge_s == NEVER else min(edge_s, now_s)
                for edge_s in (term.since_s, term.until_s)
            )


def _first_wrong_slot(history: History, channel: str, now_slot: int) -> int:
    """Return the index from which a meter's slots belong to the future, with any leap into it."""

    def steps_back(first: int) -> Iterator[tuple[int, float]]:
        """Yield each slot from this one back, with the length of the outage that it lies in."""
        for day in range(first // SLOTS_PER_DAY, 0, -1):
            slots, start = history.slots(channel, day), day * SLOTS_PER_DAY
            for slot in range(min(first - start, SLOTS_PER_DAY - 1), -1, -1):
                step_s = slots.step_s[slot]
                yield start + slot, step_s if slots.bridged_s[slot] or step_s > HOUR_S else 0

    walk = steps_back(now_slot + 1)
    _, outage_s = next(walk)
    if outage_s:
        return next(index for index, length_s in walk if length_s != outage_s) + 1
    day, slot = divmod(now_slot + 1, SLOTS_PER_DAY)
    # The slot under way stays, unless it runs on into the future.
    return now_slot if known_s(history.slots(channel, day))[slot] else now_slot + 1
