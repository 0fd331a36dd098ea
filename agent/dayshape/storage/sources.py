"""Add sources' readings to a history, and keep the derived series in step with them.

Call these inside a writer's transaction, or on a draft.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Final

from dayshape.config.sources import MeterSource, live_channels
from dayshape.house.catalogue import NEVER, STATISTICS_SUFFIX, Catalogue, MeterTerm, source_of
from dayshape.house.derivation import Channels, Derivation
from dayshape.house.layers import layered
from dayshape.house.plausibility import REACH_DAYS, Doubt
from dayshape.metering.slots import known_s
from dayshape.records.readings import DAY_S, SLOT_S, SlotDay
from dayshape.storage.history import (
    CATALOGUE_STATE,
    PROBLEMS_STATE,
    EditableHistory,
    History,
    Problem,
    pack,
)

_PROBLEM_SHOWN_S: Final = DAY_S

# A source's slots by UTC day.
SlotDays = Mapping[int, SlotDay]


def record(
    history: EditableHistory,
    meters: Sequence[MeterSource],
    zone: str,
    changes: Mapping[tuple[int, str], SlotDay],
    now_s: float,
) -> None:
    """Add what live meters have booked, by UTC day and channel."""
    catalogue, configured, days = history.catalogue(), live_channels(meters), set[int]()

    def add(channels: Iterable[str]) -> None:
        for channel in channels:
            for day in sorted(day for day, name in changes if name == channel):
                slots = history.slots(channel, day)
                slots.add(changes[day, channel])
                history.put_slots(day, channel, slots)
                days.update(_note_readings(catalogue, channel, day, slots))

    # What a crash or a full disk left unsaved may be from before an edit of the config.
    former = sorted({channel for _, channel in changes}.difference(configured))
    for channel in set(former) - catalogue.by_channel().keys():
        catalogue.add(source_of(channel)).terms.append(MeterTerm(-NEVER))
    add(former)
    _follow_config(history, catalogue, meters)
    add(configured)
    catalogue.take_zone(zone)
    derive(history, catalogue, days, now_s=now_s)


def fill_meters(
    history: EditableHistory,
    meters: Sequence[MeterSource],
    zone: str,
    by_channel: Mapping[str, SlotDays],
) -> None:
    """Lay slots from elsewhere, such as Home Assistant's statistics, under the meters' own.

    They show where a meter has none or only a total. Each call extends the same sources.
    """
    catalogue, changed = history.catalogue(), set[int]()
    _follow_config(history, catalogue, meters)
    for own, days in by_channel.items():
        meter, channel = catalogue.by_channel()[own], own + STATISTICS_SUFFIX
        if days and channel not in catalogue.by_channel():
            catalogue.add(source_of(channel)).max_power_w = meter.max_power_w
        catalogue.open_past(meter)
        stored = {day: history.slots(channel, day) for day in days}
        merged = layered(stored.get, days.get)
        for day in sorted(days):
            if (slots := merged(day)) and slots != stored[day]:
                history.put_slots(day, channel, slots)
                changed.update(_note_readings(catalogue, own, day, slots))
    catalogue.take_zone(zone)
    derive(history, catalogue, changed)


def _follow_config(history: History, catalogue: Catalogue, meters: Sequence[MeterSource]) -> None:
    is_edited = catalogue.edited_channels(meters)
    catalogue.follow(meters, recorded_until_s(history, catalogue) if is_edited else -NEVER)


def _note_readings(catalogue: Catalogue, channel: str, day: int, slots: SlotDay) -> set[int]:
    """Return the days that readings change: their own, and those that their meter's term gains."""
    span_s = known_span_s(day, slots)
    gained = span_s and catalogue.note_reading(catalogue.by_channel()[channel], span_s[0])
    if not gained or gained[1] == NEVER:
        return {day}
    return {day, *range(gained[0] // DAY_S, gained[1] // DAY_S + 1)}


def known_span_s(day: int, slots: SlotDay) -> tuple[int, int] | None:
    """Return where a day's readings begin and end, if they run on from the one to the other."""
    seconds = known_s(slots)
    known = [slot for slot, known_for_s in enumerate(seconds) if known_for_s > 0.5]
    if not known:
        return None
    first_s, last_s = (day * DAY_S + slot * SLOT_S for slot in (known[0], known[-1]))
    return first_s + SLOT_S - round(seconds[known[0]]), last_s + round(seconds[known[-1]])


def recorded_until_s(history: History, catalogue: Catalogue) -> int:
    """Return where the live readings end."""
    ends_s = [-NEVER]
    for source in catalogue.sources:
        if source.kind in ("live", "statistics") and (days := history.span(source.channel)):
            span_s = known_span_s(days[1], history.slots(source.channel, days[1]))
            ends_s.append(span_s[1] if span_s else days[1] * DAY_S)
    return max(ends_s)


def derive(
    history: EditableHistory,
    catalogue: Catalogue,
    changed: Iterable[int],
    *,
    now_s: float | None = None,
    read: Callable[[int], Channels] | None = None,
    each_day: Callable[[Derivation, int], None] = lambda _derivation, _day: None,
) -> None:
    """Store the catalogue, and derive again the days that changed and those that they bear on.

    `now_s` is given for live readings, whose faults become the history's problems. `read` is a
    quicker way to the channels of a day, for a caller that has them at hand.
    """
    derivation, changed = Derivation(catalogue, read or history.channels), set(changed)
    days, doubts = set[int](), list[Doubt]()
    derived: dict[int, dict[str, bytes | str]] = {}
    for day in chain(_within_reach(derivation, changed), _newly_doubted(history, derivation, days)):
        channels = derivation.channels(day)
        if not channels and day not in changed:
            continue
        series = derivation.series(day)
        derived[day] = {name: _stored(slots, channels) for name, slots in series.items()}
        doubts += [doubt for _, doubt in derivation.live_doubts(day)]
        days.add(day)
        each_day(derivation, day)
    if derived:
        history.put_series(derived)
    history.put_record(CATALOGUE_STATE, catalogue)
    _update_problems(history, days, doubts, now_s)


def _within_reach(derivation: Derivation, changed: set[int]) -> Iterator[int]:
    """Yield the days in order, as far as may be, since the derivation keeps only some at hand."""
    done: set[int] = set()
    for day in sorted(changed):
        reach = max(REACH_DAYS, derivation.reach_days(day))
        near = [other for other in range(day - reach, day + reach + 1) if other not in done]
        done.update(near)
        yield from near


def _newly_doubted(history: History, derivation: Derivation, done: set[int]) -> Iterator[int]:
    """Yield the earlier days of each fault that has taken longer than the reach to show."""
    known_s = {one.start_s for one in history.record(PROBLEMS_STATE, list[Problem]) or ()}
    found = {doubt for day in done for _, doubt in derivation.doubts(day)}
    spans = (range(d.start_s // DAY_S, d.end_s // DAY_S) for d in found if d.start_s not in known_s)
    yield from sorted(set(chain(*spans)) - done)


def _stored(series: SlotDay, channels: Mapping[str, SlotDay]) -> bytes | str:
    for name, slots in channels.items():
        if slots is series:
            return name
    for name, slots in channels.items():
        if slots == series:
            return name
    return pack(series)


def _update_problems(
    history: EditableHistory, days: set[int], doubts: list[Doubt], now_s: float | None
) -> None:
    """Keep the latest stretch of each fault. One that is no longer found has been mended."""
    before = history.record(PROBLEMS_STATE, list[Problem]) or []
    found = {(one.source, one.kind): one for one in sorted(doubts, key=lambda one: one.end_s)}
    problems = {
        (problem.source, problem.kind): problem
        for problem in before
        if (problem.source, problem.kind) in found or (problem.end_s - 1) // DAY_S not in days
    }
    if now_s is not None:
        for key, doubt in found.items():
            if key not in problems or doubt.end_s > problems[key].end_s:
                problems[key] = Problem(*key, doubt.text, doubt.start_s, doubt.end_s, now_s)
        for problem in problems.values():
            problem.is_current = abs(now_s - problem.noted_s) < _PROBLEM_SHOWN_S
    if problems or before:
        history.put_record(PROBLEMS_STATE, list(problems.values()))
