"""Each role's flow of energy, from the sources' readings and the catalogue.

Each source's slots are corrected, then checked. A role's live meters are summed, each for its
term and with its idle silences filled, and that sum is layered with the role's imports.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

from dayshape.house.catalogue import (
    MAIN_ROLES,
    STATISTICS_SUFFIX,
    Catalogue,
    Group,
    MeterTerm,
    StoredSource,
    slots_within,
)
from dayshape.house.layers import filled, is_same_load, layered, loads_first, reach_days
from dayshape.house.plausibility import SourceCheck
from dayshape.house.silences import MAY_FALL_SILENT, with_idle_time
from dayshape.house.trace import Account, Doubt
from dayshape.metering.slots import NOTHING, chosen, known_s, only, summed, with_zero_time, without
from dayshape.records.readings import (
    BATTERY,
    DAY_S,
    GRID,
    HOUSE,
    SLOT_S,
    SLOTS_PER_DAY,
    SOLAR,
    SlotDay,
)

# What a source usually does is told by its last few days, if they are of this season.
_USUAL_DAYS: Final = 3
_SEASON_DAYS: Final = 45
_CACHED_DAYS: Final = 128

Channels = Mapping[str, SlotDay]


class Flow(NamedTuple):
    slots: SlotDay
    # The seconds of each slot that lie outside its meters' terms, if any do. It adds nothing then.
    absent_s: list[float] | None = None

    def to_sum(self) -> SlotDay:
        return with_zero_time(self.slots, self.absent_s) if self.absent_s else self.slots


class Sources:
    """Each source by itself. `read` gives the channels of a UTC day, which must not change."""

    def __init__(self, catalogue: Catalogue, read: Callable[[int], Channels]) -> None:
        shown = [s for s in catalogue.sources if s.kind != "set aside" and s.role != "weather"]
        self.by_channel = {source.channel: source for source in shown}
        self.counts = Counter(source.group for source in shown)
        self.meters = [source for source in shown if source.kind == "live"]
        self.terms = {meter.channel: catalogue.terms(meter) for meter in self.meters}
        self._corrections = cache(lambda channel: catalogue.corrections(self.by_channel[channel]))
        self._check, self.heard = cache(self._new_check), cache(self._heard)
        self.channels = lru_cache(_CACHED_DAYS)(read)
        self.corrected = lru_cache(_CACHED_DAYS)(self._corrected)
        self.checked = lru_cache(_CACHED_DAYS)(self._checked)
        self.groups = lru_cache(_CACHED_DAYS)(self._groups)
        # Kept for good: each day of a long outage asks about all the others.
        self.stored = cache(self._stored)

    def believed(self, channel: str, day: int) -> SlotDay | None:
        return self.checked(channel, day)[0]

    def in_term(self, day: int, group: Group | None = None) -> list[StoredSource]:
        """Return the live meters that count on a day: all, or those of a group."""
        return [
            meter
            for meter in self.meters
            if group in (None, meter.group)
            and any(slots_within(t.since_s, t.until_s, day) for t in self.terms[meter.channel])
        ]

    def imports(self, group: Group, days: range) -> list[StoredSource]:
        """Return a group's imports that have readings on any of these days, oldest first."""
        found = {s.id: s for day in days for s in self.stored(day) if s.kind == "import"}
        return [source for _, source in sorted(found.items()) if source.group == group]

    def _stored(self, day: int) -> list[StoredSource]:
        return [self.by_channel[name] for name in self.channels(day) if name in self.by_channel]

    def _groups(self, day: int) -> list[Group]:
        files = [
            s for s in self.stored(day) if s.kind == "import" and self.corrected(s.channel, day)
        ]
        return list(dict.fromkeys(source.group for source in files + self.in_term(day)))

    def _corrected(self, channel: str, day: int) -> SlotDay | None:
        slots = self.channels(day).get(channel)
        for correction in self._corrections(channel) if slots else ():
            slots = slots and correction.laid_over(slots, day)
        return slots

    def _new_check(self, channel: str, zone: str) -> SourceCheck:
        source, read = self.by_channel[channel], partial(self.corrected, channel)
        role = GRID if source.role == HOUSE else source.role
        return SourceCheck(source.name, role, ZoneInfo(zone), read, source.max_power_w)

    def _checked(self, channel: str, day: int) -> tuple[SlotDay | None, list[Doubt]]:
        slots = self.corrected(channel, day)
        if slots is None or not (source := self.by_channel[channel]).zone:
            return slots, []
        beside = {role for role, _ in self.groups(day)} - {source.role, HOUSE}
        if source.kind != "import" and len(self.in_term(day, source.group)) > 1:
            beside.add(source.role)
        return self._check(channel, source.zone).believed(day, beside)

    def _heard(self, channel: str) -> Account:
        """Return a meter's own readings, over the statistics that fill their gaps."""
        own, statistics = partial(self.believed, channel), channel + STATISTICS_SUFFIX
        if statistics not in self.by_channel:
            return own
        return filled(own, partial(self.believed, statistics))


class Flows:
    """The sources of each group as one. With `files_win`, any import stands over live meters."""

    def __init__(self, sources: Sources, *, files_win: bool) -> None:
        self._sources, self._files_win = sources, files_win
        self._stack = cache(self._new_stack)
        self.live = lru_cache(_CACHED_DAYS)(self._live)
        self.flow = lru_cache(_CACHED_DAYS)(self._flow)

    def gross(self, day: int) -> SlotDay:
        """Return all that the home uses, the excluded loads too."""
        gross = self._slots(GRID, day) or NOTHING
        for role in (SOLAR, BATTERY) if gross is not NOTHING else ():
            if flow := self.flow((role, None), day):
                gross = summed([gross, flow.to_sum()])
        if (load := self._slots("load", day)) is None:
            return gross
        # Beside a live grid meter, load meters are needed, and their silence is a gap.
        is_needed = [False] * SLOTS_PER_DAY
        if (grid := self.live((GRID, None), day)) and (loads := self.live(("load", None), day)):
            both = zip(known_s(grid.slots), loads.absent_s or [0.0] * SLOTS_PER_DAY, strict=True)
            is_needed = [seconds > 0 and not absent_s for seconds, absent_s in both]
        return loads_first(load, gross, is_needed)

    def meters(self, group: Group, day: int) -> list[StoredSource]:
        """Return the live meters in a group's sum."""
        meters = self._sources.in_term(day, group)
        if group[0] != GRID or len(meters) < 2:
            return meters
        # An inverter that was configured without its role must not count beside its own file.
        corrected, stored = self._sources.corrected, self._sources.stored(day)
        files = [s for s in stored if s.kind == "import" and s.role in (SOLAR, BATTERY)]
        supplies = [corrected(source.channel, day) or NOTHING for source in files]
        return [
            meter
            for meter in meters
            if not any(is_same_load(corrected(meter.channel, day) or NOTHING, s) for s in supplies)
        ]

    def _slots(self, role: str, day: int) -> SlotDay | None:
        flow = self.flow((role, None), day)
        return flow and flow.slots

    # A group's live meters

    def _live(self, group: Group, day: int) -> Flow | None:
        meters = self.meters(group, day)
        flows = [self._meter_flow(meter, day) for meter in meters]
        if len(flows) < 2:
            return flows[0] if flows else None
        total = summed([flow.to_sum() for flow in flows])
        if absent_s := _absent_s([t for m in meters for t in self._sources.terms[m.channel]], day):
            total = with_zero_time(total, [-seconds for seconds in absent_s])
        return Flow(total, absent_s)

    def _meter_flow(self, meter: StoredSource, day: int) -> Flow:
        heard = self._sources.heard(meter.channel)
        slots = heard(day) or NOTHING
        if meter.role in MAY_FALL_SILENT:
            earlier = filter(None, map(heard, range(day - 1, day - _SEASON_DAYS, -1)))
            usual_days = cache(lambda: list(islice(earlier, _USUAL_DAYS)))
            main = self._main(meter.role, day)
            unheard = partial(self._unheard, meter, main, day)
            slots = with_idle_time(meter.role, slots, main, usual_days, unheard)
        if absent_s := _absent_s(self._sources.terms[meter.channel], day):
            outside = [n for n, s in enumerate(known_s(slots)) if s and absent_s[n] >= SLOT_S]
            slots = without(slots, outside)
        return Flow(slots, absent_s)

    def _main(self, role: str, day: int) -> SlotDay:
        """Return the meter on which it shows whether a silent source of this role is idle."""
        if role == "exclude":
            return self.gross(day)
        grid = self._slots(GRID, day) or self._slots("load", day) or NOTHING
        # A battery can hide the sun's surplus from the grid, or export without any sun.
        battery = self.flow((BATTERY, None), day) if role == SOLAR else None
        is_timely = battery and max(battery.slots.step_s) <= SLOT_S
        return summed([grid, battery.to_sum()]) if battery and is_timely else grid

    def _unheard(self, meter: StoredSource, main: SlotDay, day: int) -> list[bool]:
        """Mark the slots in which a meter's lack of readings would be no silence of its own.

        They may be forgotten or not believed. Or nobody was listening: the main meter is then
        known only from a file or from its counter's rise.
        """
        channels = self._sources.channels(day)
        mains = [m.channel for m in self._sources.in_term(day) if m.role in MAIN_ROLES]
        covered_s = (channels.get(channel, NOTHING).covered_s for channel in mains)
        columns = known_s(channels.get(meter.channel, NOTHING)), known_s(main), *covered_s
        return [
            bool(stored_s or (main_s > 0 and mains and not any(live_s)))
            for stored_s, main_s, *live_s in zip(*columns, strict=True)
        ]

    # A group's meters and imports

    def _flow(self, group: Group, day: int) -> Flow | None:
        sources = self._sources
        if group not in sources.groups(day):
            return None
        live, today = self.live(group, day), sources.imports(group, range(day, day + 1))
        imports = today
        if sources.counts[group] > 1:
            stored = [sources.channels(day)[source.channel] for source in today]
            reach = reach_days([live.slots, *stored] if live else stored)
            imports = sources.imports(group, range(day - reach, day + reach + 1))
        if not imports:
            return live
        layers: list[str | Group] = [source.channel for source in imports]
        if any(meter.group == group for meter in sources.meters):
            over = [n for n, source in enumerate(imports) if source.replaces or self._files_win]
            layers.insert(min(over, default=len(layers)), group)
        slots = self._stack(tuple(layers))(day)
        if slots is None or group[0] not in MAY_FALL_SILENT:
            return Flow(slots) if slots else live
        # Where no account has readings, what the live meters were taken to do stands.
        if not any(sources.corrected(source.channel, day) for source in today):
            return live and Flow(_either(slots, slots, live.slots), live.absent_s)
        idle = with_idle_time(group[0], slots, self._main(group[0], day))
        return Flow(_either(slots, idle, live.slots) if live and not live.absent_s else idle)

    def _new_stack(self, layers: tuple[str | Group, ...]) -> Account:
        """Layer imports, each named by its channel, and the live meters of a group."""
        top = layers[-1]
        if isinstance(top, str):
            account: Account = partial(self._sources.believed, top)
            replaces = self._sources.by_channel[top].replaces or self._files_win
        else:
            account, replaces = partial(self._heard_live, top), False
        if len(layers) == 1:
            return account
        return layered(self._stack(layers[:-1]), account, replaces=replaces)

    def _heard_live(self, group: Group, day: int) -> SlotDay | None:
        """Return the live sum without the time that is only assumed, which any reading beats."""
        live = self.live(group, day)
        if live is None or group[0] in MAIN_ROLES:
            return live and live.slots
        heard = [self._sources.heard(m.channel)(day) or NOTHING for m in self.meters(group, day)]
        return only(live.slots, list(map(any, zip(*map(known_s, heard), strict=True))))


def _either(test: SlotDay, where_known: SlotDay, elsewhere: SlotDay) -> SlotDay:
    return chosen([elsewhere, where_known], [seconds > 0 for seconds in known_s(test)])


def _absent_s(terms: list[MeterTerm], day: int) -> list[float] | None:
    """Return the seconds of each slot that lie in none of the terms, or None if none do."""
    start_s, absent_s = day * DAY_S, [float(SLOT_S)] * SLOTS_PER_DAY
    if any(term.since_s <= start_s and term.until_s >= start_s + DAY_S for term in terms):
        return None
    reached_s = start_s
    for term in sorted(terms, key=lambda term: term.since_s):
        since_s = max(term.since_s, reached_s)
        for slot in slots_within(since_s, term.until_s, day):
            edge_s = start_s + slot * SLOT_S
            absent_s[slot] -= min(term.until_s, edge_s + SLOT_S) - max(since_s, edge_s)
            reached_s = term.until_s
    return absent_s if any(absent_s) else None
