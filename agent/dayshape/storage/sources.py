"""Add sources' readings to a history, and keep the derived series in step with them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Final

from dayshape.config.sources import MeterSource, live_channels
from dayshape.house.catalogue import (
    NEVER,
    STATISTICS_SUFFIX,
    Catalogue,
    MeterTerm,
    StoredSource,
    source_of,
)
from dayshape.house.derivation import Derivation
from dayshape.house.layers import layered
from dayshape.house.trace import REACH_DAYS, Doubt
from dayshape.metering.slots import known_s
from dayshape.records.readings import DAY_S, SLOT_S, SlotDay
from dayshape.storage.history import CATALOGUE_STATE, PROBLEMS_STATE, History, Problem, pack

_PROBLEM_SHOWN_S: Final = DAY_S


def record(
    history: History,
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
    history: History,
    meters: Sequence[MeterSource],
    zone: str,
    by_channel: Mapping[str, Mapping[int, SlotDay]],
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
    span_s = day_span_s(day, slots)
    gained = span_s and catalogue.note_reading(catalogue.by_channel()[channel], span_s[0])
    if not gained or gained[1] == NEVER:
        return {day}
    return {day, *range(gained[0] // DAY_S, gained[1] // DAY_S + 1)}


def day_span_s(day: int, slots: SlotDay) -> tuple[int, int] | None:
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
            span_s = day_span_s(days[1], history.slots(source.channel, days[1]))
            ends_s.append(span_s[1] if span_s else days[1] * DAY_S)
    return max(ends_s)


def derive(
    history: History,
    catalogue: Catalogue,
    changed: Iterable[int],
    *,
    now_s: float | None = None,
    read: Callable[[int], Mapping[str, SlotDay]] | None = None,
    each_day: Callable[[Derivation, int], None] = lambda _derivation, _day: None,
) -> None:
    """Store the catalogue, and derive again the days that changed and those that they bear on.

    `now_s` is given for live readings, whose faults become the history's problems. `read` gives
    a day's channels, for a caller that has not stored them all yet.
    """
    derivation, changed = Derivation(catalogue, read or history.channels), set(changed)
    problems = history.record(PROBLEMS_STATE, list[Problem]) or []
    derived: dict[int, dict[str, bytes | str]] = {}
    doubts, live_doubts = set[Doubt](), list[Doubt]()

    def store(days: Iterable[int]) -> None:
        for day in days:
            if (channels := derivation.channels(day)) or day in changed:
                series = derivation.series(day).items()
                derived[day] = {name: _stored(slots, channels) for name, slots in series}
                doubts.update(doubt for _, doubt in derivation.doubts(day))
                live_doubts.extend(doubt for _, doubt in derivation.live_doubts(day))
                each_day(derivation, day)

    store(within_reach(derivation, changed))
    # A fault may take longer than the reach to show, or to prove to be none.
    before = [problem for problem in problems if (problem.end_s - 1) // DAY_S in derived]
    kept_s = {problem.start_s for problem in before} & {doubt.start_s for doubt in doubts}
    stretches: list[Doubt | Problem] = [*doubts, *before]
    spans_s = [(one.start_s, one.end_s) for one in stretches if one.start_s not in kept_s]
    store(sorted({d for a, b in spans_s for d in range(a // DAY_S, b // DAY_S)} - derived.keys()))
    history.put_series(derived)
    history.put_record(CATALOGUE_STATE, catalogue)
    if (updated := _updated(problems, set(derived), live_doubts, now_s)) or problems:
        history.put_record(PROBLEMS_STATE, updated)


def within_reach(derivation: Derivation, changed: Iterable[int]) -> Iterator[int]:
    """Yield the days that these bear on. They come in order, as the derivation keeps only some."""
    done: set[int] = set()
    for day in sorted(changed):
        reach = max(REACH_DAYS, derivation.reach_days(day))
        near = [other for other in range(day - reach, day + reach + 1) if other not in done]
        done.update(near)
        yield from near


def _stored(series: SlotDay, channels: Mapping[str, SlotDay]) -> bytes | str:
    return next((name for name, slots in channels.items() if slots == series), "") or pack(series)


def _updated(
    before: list[Problem], days: set[int], doubts: list[Doubt], now_s: float | None
) -> list[Problem]:
    """Keep the latest stretch of each fault. One that these days no longer show was mended."""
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
    return list(problems.values())


def totals(history: History) -> Iterator[tuple[StoredSource, tuple[int, int] | None, float]]:
    """Yield each source with its span and its Wh, as corrected."""
    catalogue = history.catalogue()
    derivation, sources = Derivation(catalogue, history.channels), catalogue.by_channel()
    wh, spans_s = dict.fromkeys(sources, 0.0), dict[str, tuple[int, int]]()
    for day in sorted(set[int]().union(*history.channel_days().values())):
        for channel, stored in derivation.channels(day).items():
            is_aside = sources[channel].kind == "set aside"
            if slots := stored if is_aside else derivation.corrected(channel, day):
                wh[channel] += sum(slots.measured_wh) + sum(slots.bridged_wh)
                if own_s := day_span_s(day, slots):
                    spans_s[channel] = spans_s.get(channel, own_s)[0], own_s[1]
    for channel, source in sources.items():
        weather_span_s = None if catalogue.is_forgotten(source) else source.weather_span_s
        span_s = spans_s.get(channel, weather_span_s)
        if span_s and span_s[0] >= span_s[1]:  # where in its one slot is not known
            span_s = span_s[0] // SLOT_S * SLOT_S, (span_s[0] // SLOT_S + 1) * SLOT_S
        yield source, span_s, wh[channel]
