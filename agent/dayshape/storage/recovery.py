"""Piece a catalogue together from the channels, for a salvaged history or one of format 1.

Format 1 had no catalogue. It derived house load by the config of the day, so an edit could erase
days, which their channels still hold.
"""

from contextlib import suppress
from itertools import count, takewhile
from typing import Final

import msgspec

from dayshape.house.catalogue import MAIN_ROLES, NEVER, CounterReading, MeterTerm, source_of
from dayshape.metering.slots import known_s
from dayshape.records.readings import DAY_S, HOUR_S, HOUSE
from dayshape.storage.history import LEDGER_STATE, History
from dayshape.storage.packing import decode
from dayshape.storage.sources import derive, known_span_s

# Meters whose readings begin or end this close together were configured or removed together.
_TOGETHER_S: Final = HOUR_S // 4
# A meter that begins this soon after another of its role has ended took its place.
_SUCCESSION_S: Final = 30 * DAY_S


def rebuild_catalogue(history: History) -> None:
    """Enter the channels that the catalogue lacks, and derive every day again."""
    catalogue, stored = history.catalogue(), history.channel_days()
    known, configured = catalogue.by_channel(), _last_configured(history)
    every_day, last_id = {day for days in stored.values() for day in days}, catalogue.last_id
    terms: dict[str, list[MeterTerm]] = {}  # by role
    for channel, days in stored.items():
        if channel in known:
            continue
        number = channel.partition("/#")[2]
        if number.isdigit() and int(number) <= last_id:  # an import that was taken back
            for day in days:
                history.drop_slots(day, channel)
            continue
        source = catalogue.add(source_of(channel))
        if source.kind == "import":
            runs = history.state(name := f"counter runs/{source.role}") or b"[]"
            source.counter_runs = decode(runs, list[tuple[str, CounterReading, CounterReading]])
            history.drop_state(name)
        elif source.kind == "live":
            first, last = (known_span_s(n, history.slots(channel, n)) for n in (days[0], days[-1]))
            since_s = first[0] if first else days[0] * DAY_S
            until_s = last[1] if last else days[-1] * DAY_S
            is_open = channel in configured if configured else days[-1] >= max(every_day) - 1
            source.terms = [MeterTerm(since_s, since_s, NEVER if is_open else until_s)]
            if history.version == 1 and source.role in MAIN_ROLES:
                _take_in_gaps(history, source.terms[0], days)
            terms.setdefault(source.role, []).append(source.terms[0])
    for role, own in terms.items():
        _align(own, role in MAIN_ROLES)
    derive(history, catalogue, every_day)


def _take_in_gaps(history: History, term: MeterTerm, days: list[int]) -> None:
    """Lengthen a term by the days beside it that lack house load, for want of this silent meter.

    Days with an import prove nothing, since those are the ones that an edit could erase.
    """

    def is_gap(day: int) -> bool:
        kinds = {source_of(channel).kind for channel in history.channel_days(day, day)}
        return kinds == {"live"} and not any(known_s(history.slots(HOUSE, day)))

    for day in takewhile(is_gap, count(days[0] - 1, -1)):
        term.since_s = day * DAY_S
    for day in takewhile(is_gap, count(days[-1] + 1)):
        term.until_s = max(term.until_s, (day + 1) * DAY_S)


def _last_configured(history: History) -> set[str]:
    """The meters' saved positions begin with a map by channel."""
    with suppress(msgspec.DecodeError, UnicodeError, LookupError, TypeError):
        return set(msgspec.msgpack.decode(history.state(LEDGER_STATE) or b"")[0])
    return set()


def _align(terms: list[MeterTerm], is_main_role: bool) -> None:
    """Let no meter stand for the whole home only because another was slow, or being renamed."""
    for term in terms:
        ends_s = [other.until_s for other in terms if other is not term]
        if before := [s for s in ends_s if 0 <= term.since_s - s <= _SUCCESSION_S]:
            term.since_s = max(before)
        elif is_main_role:
            term.since_s = min(o.since_s for o in terms if term.since_s - o.since_s <= _TOGETHER_S)
        if is_main_role:
            term.until_s = max(o.until_s for o in terms if o.until_s - term.until_s <= _TOGETHER_S)
        term.not_before_s = term.since_s
