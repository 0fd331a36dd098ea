"""Make the stored past follow a changed Energy dashboard, as Home Assistant's own charts do.

A counter that is taken off while it still works was a mistake, or has a better successor. It keeps
only the time before the present counters began. One that has died keeps all its past.
"""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Final

from dayshape.config.schema import Config
from dayshape.config.sources import NAMED_ROLES, MeterSource, live_channels
from dayshape.home_assistant.client import connected
from dayshape.home_assistant.dashboard import Dashboard
from dayshape.home_assistant.entities import entities_of
from dayshape.home_assistant.statistics import MARKS_STATE, ReadSpan, counting_span_s
from dayshape.house.catalogue import NEVER, STATISTICS_SUFFIX, Change, Correction, StoredSource
from dayshape.metering.slots import only
from dayshape.records.readings import DAY_S, SLOT_S, SLOTS_PER_DAY
from dayshape.storage.corrections import derive_corrected
from dayshape.storage.history import EditableHistory, HistoryWriter, has_history
from dayshape.storage.sources import known_span_s, recorded_until_s

# A helper's total may outlive the device that it added up.
_STOPPED_AFTER_S: Final = 3 * DAY_S


def revise_past(config: Config, dashboard: Dashboard, now_s: float) -> list[str]:
    """Return the meters whose past has changed. `catch_up` then reads what is missing."""
    if not has_history(config.state_dir):
        return []
    with (
        connected(config.home_assistant) as client,
        HistoryWriter(config.state_dir) as history,
        history.transaction(),
    ):
        span_s = cache(partial(counting_span_s, client, now_s))
        return _Revision(history, config.meter, dashboard, span_s, now_s).apply()


class _Revision:
    def __init__(
        self,
        history: EditableHistory,
        meters: list[MeterSource],
        dashboard: Dashboard,
        span_s: Callable[[str], tuple[int, int] | None],
        now_s: float,
    ) -> None:
        self._history, self._dashboard = history, dashboard
        self._span_s, self._now_s = span_s, now_s
        self._meters = dict(zip(live_channels(meters), meters, strict=True))
        self._catalogue = history.catalogue()
        self._marks = history.record(MARKS_STATE, dict[str, ReadSpan]) or {}
        self._days = history.channel_days()
        self._until_s = recorded_until_s(history, self._catalogue)

    def apply(self) -> list[str]:
        catalogue = self._catalogue
        known = [source for source in catalogue.sources if source.channel in self._marks]
        kept = [source for source in known if source.channel in self._meters]
        changed = [one for one in kept if self._read_again(one) or not one.is_configured]
        changed += [one for one in known if one not in kept and self._shorten(one)]
        if changed:
            catalogue.follow(list(self._meters.values()), self._until_s)
            for source in kept:
                self._count_from_its_start(source)
            self._history.put_record(MARKS_STATE, self._marks)
            derive_corrected(self._history, catalogue, set().union(*self._days.values()))
        return list(dict.fromkeys(source.name for source in changed))

    def _starts_s(self, entities: Iterable[str]) -> list[int]:
        """A counter that has no statistics yet begins now. A power sensor has no say."""
        return [
            span_s[0] if span_s else self._until_s
            for entity in entities
            if (span_s := self._span_s(entity)) or entity in self._dashboard.counters
        ]

    def _still_works(self, entities: Iterable[str]) -> bool:
        """Say whether all of these counters have a value, and one has moved lately."""
        spans_s = {entity: span_s for entity in entities if (span_s := self._span_s(entity))}
        has_moved = any(last_s > self._now_s - _STOPPED_AFTER_S for _, last_s in spans_s.values())
        return has_moved and spans_s.keys() <= self._dashboard.counters

    def _shorten(self, former: StoredSource) -> bool:
        """End a former meter's terms where the present ones of its role can take over."""
        entities = self._marks[former.channel].entities
        devices = {device.statistic for device in self._dashboard.devices}
        if former.role == "exclude" and former.name in devices:
            end_s = -NEVER
        elif former.role not in NAMED_ROLES and self._still_works(entities):
            present = [one for one in self._meters.values() if one.role == former.role]
            starts_s = self._starts_s(entity for one in present for entity in entities_of(one))
            end_s = max(starts_s, default=NEVER) if present else -NEVER
        else:
            return False
        late = [term for term in former.terms if term.until_s > min(end_s, self._until_s)]
        for term in late:
            term.until_s = min(end_s, self._until_s)
        former.terms = [term for term in former.terms if term.since_s < term.until_s]
        return bool(late)

    def _read_again(self, source: StoredSource) -> bool:
        """Give up what a meter read with other counters, as far as statistics can replace it."""
        mark, entities = self._marks[source.channel], entities_of(self._meters[source.channel])
        if dropped := set(mark.entities) - set(entities):
            is_mistake = self._still_works(dropped)
            since_s = max(self._starts_s(entities if is_mistake else ()), default=NEVER)
        else:
            since_s = min(self._starts_s(set(entities) - set(mark.entities)), default=NEVER)
        since_s = max(since_s, int(mark.first_s))
        if since_s >= self._until_s:
            return False
        mark.entities, mark.first_s, mark.until_s = entities, since_s, since_s
        forgetting = Correction(sources=[source.id], since_s=since_s, until_s=self._until_s)
        self._catalogue.changes.append(Change(correction=forgetting))
        channel = source.channel + STATISTICS_SUFFIX
        for day in self._days.get(channel, ()):
            if (day + 1) * DAY_S > since_s:
                is_earlier = [day * DAY_S + n * SLOT_S < since_s for n in range(SLOTS_PER_DAY)]
                earlier = only(self._history.slots(channel, day), is_earlier)
                self._history.put_slots(day, channel, earlier)
        return True

    def _count_from_its_start(self, source: StoredSource) -> None:
        self._catalogue.open_past(source)
        for channel in (source.channel, source.channel + STATISTICS_SUFFIX):
            for day in self._days.get(channel, [])[:1]:
                if span_s := known_span_s(day, self._history.slots(channel, day)):
                    self._catalogue.note_reading(source, span_s[0])
