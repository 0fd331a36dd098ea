"""House load and the other series, derived from the sources' readings and the catalogue.

Each source's slots are corrected, then checked. A role's live meters are summed, each for its
term, and that sum is layered with the role's imports. House load is then grid + solar + battery
discharge − excluded, or loads − excluded, and is only as known as the least of what it needs.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import islice
from math import ceil, isclose
from typing import Final, NamedTuple, cast
from zoneinfo import ZoneInfo

from dayshape.config.sources import NAMED_ROLES, Role
from dayshape.house.balance import believed_house
from dayshape.house.catalogue import (
    MAIN_ROLES,
    STATISTICS_SUFFIX,
    Catalogue,
    MeterTerm,
    StoredSource,
)
from dayshape.house.layers import Account, is_same_load, joined, layered
from dayshape.house.plausibility import Doubt, SourceCheck
from dayshape.house.silences import daylight, surely_idle, with_idle_time
from dayshape.metering.slots import (
    NOTHING,
    SLIGHT_WH,
    WHOLE_S,
    chosen,
    copy_of,
    energy_wh,
    known_s,
    negated,
    only,
    qualities,
    scaled,
    summed,
    with_zero_time,
)
from dayshape.records.readings import (
    BATTERY,
    DAY_S,
    EXCLUDED,
    GRID,
    HOUSE,
    PART,
    SLOT_S,
    SLOTS_PER_DAY,
    SOLAR,
    SlotDay,
)

# Meters of one house agree this well. A grid meter that shows less is missing some generation.
_AGREEING_SHARE: Final = 0.9
_SAME_TOTAL_SHARE: Final = 0.005
# What a source usually does is told by its last few days, if they are of this season.
_USUAL_DAYS: Final = 3
_SEASON_DAYS: Final = 45
_CACHED_DAYS: Final = 128
_EVERY_SLOT: Final = range(SLOTS_PER_DAY)
_NO_TIME: Final = (0.0,) * SLOTS_PER_DAY

# A role, and the name of a part or an excluded load.
Group = tuple[str, str | None]
Channels = Mapping[str, SlotDay]


class RoleDay(NamedTuple):
    slots: SlotDay
    # The seconds of each slot that lie outside its meters' terms, if any do. It adds nothing then.
    absent_s: list[float] | None = None

    def to_sum(self) -> SlotDay:
        return with_zero_time(self.slots, self.absent_s) if self.absent_s else self.slots


class Derivation:
    """`read` gives the channels of a UTC day. They are never changed, and must not change."""

    def __init__(
        self, catalogue: Catalogue, read: Callable[[int], Channels], *, files_win: bool = False
    ) -> None:
        self._catalogue, self._files_win = catalogue, files_win
        self._sources = {
            s.channel: s for s in catalogue.sources if s.kind != "set aside" and s.role != "weather"
        }
        self._meters = [source for source in catalogue.sources if source.kind == "live"]
        self.source_counts = Counter((s.role, s.part) for s in self._sources.values())
        self._imported = {(s.role, s.part) for s in catalogue.sources if s.kind == "import"}
        self._doubts: dict[int, list[tuple[StoredSource | None, Doubt]]] = {}
        self._mended: dict[tuple[Group, int], RoleDay | None] = {}
        self._corrections = cache(lambda channel: catalogue.corrections(self._sources[channel]))
        self.channels = lru_cache(_CACHED_DAYS)(read)
        self._check, self._stack = cache(self._new_check), cache(self._new_stack)
        self._heard = cache(self._new_heard)
        self.corrected = lru_cache(_CACHED_DAYS)(self._corrected)
        self.believed = lru_cache(_CACHED_DAYS)(self._believe)
        self.live = lru_cache(_CACHED_DAYS)(self._sum_meters)
        # Kept for good: each day of a long outage asks about all the others.
        self._stored = cache(self._stored_sources)
        self._groups = lru_cache(_CACHED_DAYS)(self._find_groups)
        self.flow = lru_cache(_CACHED_DAYS)(self._flow)

    def series(self, day: int) -> dict[str, SlotDay]:
        """Return each series that has readings on a day. One may be a channel's very slots."""
        if lone := self._lone_grid(day):
            return {HOUSE: lone, GRID: lone}
        flows = {group: flow for group in self._groups(day) if (flow := self.flow(group, day))}
        found = {HOUSE: self._house(day, flows)}
        if mended := self._mended_by_files(day, found[HOUSE]):
            return mended
        for (role, part), flow in flows.items():
            if role in (GRID, SOLAR, BATTERY):
                found[role] = flow.slots
            elif role in ("part", "exclude"):
                found[(PART if role == "part" else EXCLUDED) + (part or "")] = flow.slots
        return {name: s for name, s in found.items() if any(s.covered_s) or any(s.bridged_s)}

    def shown(self, group: Group, day: int) -> SlotDay:
        """Return a role's readings as `series` used them."""
        flow = self._mended.get((group, day)) or self.flow(group, day)
        return flow.slots if flow else NOTHING

    def doubts(self, day: int) -> list[tuple[StoredSource | None, Doubt]]:
        """Return what `series` did not believe, each with its source unless it is of the sum."""
        return self._doubts.get(day, [])

    def live_doubts(self, day: int) -> list[tuple[StoredSource | None, Doubt]]:
        """Return the doubts of the live meters and of the sum."""
        return [(by, doubt) for by, doubt in self.doubts(day) if by is None or by.kind == "live"]

    def reach_days(self, day: int) -> int:
        """Return how far the coarse rows reach that other readings of a day may cut into."""
        return _reach_days(self.channels(day).values()) if self._has_rivals(day) else 0

    def _lone_grid(self, day: int) -> SlotDay | None:
        """Return the sound slots of a history's only source, if that is an import of the grid.

        Most imports are such, of years, and nothing is left to decide.
        """
        if len(self._sources) != 1 or not (stored := self._stored(day)):
            return None
        source, slots = stored[0], self.channels(day)[stored[0].channel]
        is_lone = source.kind == "import" and source.role == GRID
        return slots if is_lone and self.believed(source.channel, day) is slots else None

    def _has_rivals(self, day: int) -> bool:
        stored = self._stored(day)
        return len(stored) > 1 and any(source.kind != "live" for source in stored)

    def _mended_by_files(self, day: int, house: SlotDay) -> dict[str, SlotDay] | None:
        """Return the series with files over the live meters, on a day when those are doubted.

        A sum cannot tell which meter is wrong, and a meter's fault seldom shows all day.
        """
        doubted = [by for by, _ in self.live_doubts(day)]
        if not doubted or self._files_win or not self._has_rivals(day):
            return None
        again = Derivation(self._catalogue, self.channels, files_win=True)
        mended = again.series(day)
        if HOUSE not in mended or any(by is None for by, _ in again.doubts(day)):
            return None
        own_wh, mended_wh = (sum(energy_wh(slots)) for slots in (house, mended[HOUSE]))
        if None not in doubted and isclose(own_wh, mended_wh, rel_tol=_SAME_TOTAL_SHARE):
            return None  # what is left of the meters is right, and may be finer
        self._doubts[day] = again.doubts(day)
        self._mended |= {(group, day): again.flow(group, day) for group in self._groups(day)}
        return mended

    def _stored_sources(self, day: int) -> list[StoredSource]:
        return [self._sources[name] for name in self.channels(day) if name in self._sources]

    # One source

    def _corrected(self, channel: str, day: int) -> SlotDay | None:
        slots = self.channels(day).get(channel)
        for correction in self._corrections(channel) if slots else ():
            span = _slots_within(correction.since_s, correction.until_s, day)
            if not slots or not span:
                continue
            if correction.factor is not None:
                slots = scaled(slots, correction.factor, span)
            elif not any(known_s(slots := only(slots, [n not in span for n in _EVERY_SLOT]))):
                return None
        return slots

    def _new_check(self, channel: str) -> SourceCheck:
        source, read = self._sources[channel], partial(self.corrected, channel)
        zone, role = ZoneInfo(source.zone or "UTC"), "grid" if source.role == HOUSE else source.role
        return SourceCheck(
            source.name, cast("Role", role), zone, read, max_power_w=source.max_power_w
        )

    def _believe(self, channel: str, day: int) -> SlotDay | None:
        if channel not in self.channels(day) or self.corrected(channel, day) is None:
            return None
        source = self._sources[channel]
        if source.zone is None:
            return self.corrected(channel, day)
        beside = {role for role, _ in self._groups(day) if role not in (source.role, HOUSE)}
        if source.kind != "import" and len(self._in_term((source.role, source.part), day)) > 1:
            beside.add(source.role)
        slots, doubts = self._check(channel).believed(day, cast("set[Role]", beside))
        self._note(day, source, doubts)
        return slots

    def _note(self, day: int, source: StoredSource | None, doubts: list[Doubt]) -> None:
        for doubt in doubts:
            if (source, doubt) not in (noted := self._doubts.setdefault(day, [])):
                noted.append((source, doubt))

    # A role's live meters

    def _terms(self, meter: StoredSource) -> list[MeterTerm]:
        """A meter that is forgotten whole leaves the sum, unless the home is short without it."""
        if meter.role in MAIN_ROLES and meter.is_configured:
            return meter.terms
        laid = self._corrections(meter.channel)
        ends_s = [one.until_s for one in laid if one.is_whole and one.factor is None]
        return [MeterTerm(0, max([term.since_s, *ends_s]), term.until_s) for term in meter.terms]

    def _in_term(self, group: Group, day: int) -> list[StoredSource]:
        return [m for m in self._meters if (m.role, m.part) == group and self._counts(m, day)]

    def _counts(self, meter: StoredSource, day: int) -> bool:
        return any(_slots_within(t.since_s, t.until_s, day) for t in self._terms(meter))

    def _new_heard(self, channel: str) -> Account:
        """Return a meter's own readings, over the statistics that fill their gaps."""
        own, statistics = partial(self.believed, channel), channel + STATISTICS_SUFFIX
        if statistics not in self._sources:
            return own
        return layered(partial(self.believed, statistics), own, fills=True)

    def _sum_meters(self, group: Group, day: int) -> RoleDay | None:
        meters = self._in_term(group, day)
        if group[0] == GRID and len(meters) > 1:
            meters = [meter for meter in meters if not self._is_filed_as_supply(meter, day)]
        if not meters:
            return None
        flows = []
        for meter in meters:
            slots = self._heard(meter.channel)(day) or NOTHING
            if meter.role in (SOLAR, BATTERY, "exclude"):
                slots = self._with_idle_time(meter, slots, day)
            if absent_s := _absent_s(self._terms(meter), day):
                slots = _within_term(slots, absent_s)
            flows.append(RoleDay(slots, absent_s))
        if len(flows) == 1:
            return flows[0]
        total = summed([flow.to_sum() for flow in flows])
        if absent_s := _absent_s([term for m in meters for term in self._terms(m)], day):
            total = with_zero_time(total, [-seconds for seconds in absent_s])
        return RoleDay(total, absent_s)

    def _is_filed_as_supply(self, meter: StoredSource, day: int) -> bool:
        """An inverter that was configured without its role must not count beside its own file."""
        return any(
            is_same_load(own, filed)
            for role in (SOLAR, BATTERY)
            for source in self._imports((role, None), day, 0)
            if (filed := self.corrected(source.channel, day))
            if (own := self.corrected(meter.channel, day))
        )

    def _with_idle_time(self, meter: StoredSource, heard: SlotDay, day: int) -> SlotDay:
        @cache
        def earlier_days() -> list[SlotDay]:
            found = map(self._heard(meter.channel), range(day - 1, day - _SEASON_DAYS, -1))
            return list(islice(filter(None, found), _USUAL_DAYS))

        main = self._main(meter.role, day)
        filled = with_idle_time(meter.role, heard, main, lambda: daylight(earlier_days()))
        if filled is heard:
            return heard
        # It is no silence if readings were forgotten or not believed, or if nobody was listening.
        stored = self.channels(day).get(meter.channel, NOTHING)
        reasons = zip(known_s(stored), self._is_deaf(main, day), known_s(heard), strict=True)
        unheard = [
            bool(stored_s or is_deaf) and not heard_s for stored_s, is_deaf, heard_s in reasons
        ]
        if not any(unheard):
            return filled
        idle = surely_idle(meter.role, [heard, *earlier_days()], main)
        return only(
            filled, [is_idle or not one for one, is_idle in zip(unheard, idle, strict=True)]
        )

    def _is_deaf(self, main: SlotDay, day: int) -> Sequence[bool]:
        """Mark the slots known only from a file or a counter's rise: no main meter was heard."""
        meters = [m for m in self._meters if m.role in MAIN_ROLES and self._counts(m, day)]
        if not meters:
            return [False] * SLOTS_PER_DAY
        heard = (self.channels(day).get(meter.channel, NOTHING).covered_s for meter in meters)
        return [s > 0 and not any(own) for s, *own in zip(known_s(main), *heard, strict=True)]

    def _main(self, role: str, day: int) -> SlotDay:
        """Return the meter on which it shows whether a silent source of this role is idle."""
        grid = self._slots(GRID, day) or self._slots("load", day) or NOTHING
        if role == "exclude":
            return self._gross(day)
        # A battery can hide the sun's surplus from the grid, or export without any sun.
        battery = self.flow((BATTERY, None), day) if role == SOLAR else None
        is_timely = battery and max(battery.slots.step_s) <= SLOT_S
        return summed([grid, battery.to_sum()]) if battery and is_timely else grid

    # A role's meters and imports

    def _find_groups(self, day: int) -> list[Group]:
        sources = [s for s in self._stored(day) if s.kind == "import"]
        sources = [s for s in sources if self.corrected(s.channel, day)]
        sources += [meter for meter in self._meters if self._counts(meter, day)]
        return list(dict.fromkeys((source.role, source.part) for source in sources))

    def _flow(self, group: Group, day: int) -> RoleDay | None:
        live, imports = self.live(group, day), self._imports(group, day, 0)
        if not live and not imports:
            return None
        if self.source_counts[group] > 1:
            stored = [self.channels(day)[source.channel] for source in imports]
            reach = _reach_days([live.slots, *stored] if live else stored)
            imports = self._imports(group, day, reach)
        if not imports:
            return live
        layers: list[str | Group] = [source.channel for source in imports]
        if any((meter.role, meter.part) == group for meter in self._meters):
            over = [n for n, source in enumerate(imports) if source.replaces or self._files_win]
            layers.insert(min(over, default=len(layers)), group)
        slots = self._stack(tuple(layers))(day)
        if slots is None:
            return live
        if group[0] not in (SOLAR, BATTERY, "exclude"):
            return RoleDay(slots)
        if not any(self.corrected(source.channel, day) for source in imports):
            return live and RoleDay(chosen([live.slots, slots], _is_known(slots)), live.absent_s)
        filled = with_idle_time(group[0], slots, self._main(group[0], day), lambda: None)
        if live and not live.absent_s:
            return RoleDay(chosen([live.slots, filled], _is_known(slots)))
        return RoleDay(filled)

    def _imports(self, group: Group, day: int, reach_days: int) -> list[StoredSource]:
        if group not in self._imported:
            return []
        found = {
            source.id: source
            for near in range(day - reach_days, day + reach_days + 1)
            for source in self._stored(near)
            if source.kind == "import" and (source.role, source.part) == group
        }
        return [found[number] for number in sorted(found)]

    def _new_stack(self, layers: tuple[str | Group, ...]) -> Account:
        """Layer imports, each named by its channel, and the live meters of a group."""
        top = layers[-1]
        if isinstance(top, str):
            account: Account = partial(self.believed, top)
            replaces = self._sources[top].replaces or self._files_win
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
        heard = [self._heard(meter.channel)(day) or NOTHING for meter in self._in_term(group, day)]
        return only(live.slots, list(map(any, zip(*map(known_s, heard), strict=True))))

    def _slots(self, role: str, day: int) -> SlotDay | None:
        flow = self.flow((role, None), day)
        return flow and flow.slots

    # The house

    def _gross(self, day: int) -> SlotDay:
        """Return all that the home uses, the excluded loads too."""
        gross = self._slots(GRID, day) or NOTHING
        for role in (SOLAR, BATTERY) if gross is not NOTHING else ():
            if flow := self.flow((role, None), day):
                gross = summed([gross, flow.to_sum()])
        if (load := self._slots("load", day)) is None:
            return gross
        grid, loads = self.live((GRID, None), day), self.live(("load", None), day)
        is_needed = [False] * SLOTS_PER_DAY
        if grid and loads:
            both = zip(known_s(grid.slots), loads.absent_s or _NO_TIME, strict=True)
            is_needed = [seconds > 0 and not absent_s for seconds, absent_s in both]
        return joined(_loads_first(load, gross, is_needed), load, gross)

    def _house(self, day: int, flows: dict[Group, RoleDay]) -> SlotDay:
        by_role = {role: flow for (role, _), flow in flows.items() if role not in NAMED_ROLES}
        exported, house = by_role.pop(HOUSE, None), self._gross(day)
        if excluded := _all_excluded(flows):
            by_role["exclude"] = excluded
            house = summed([house, negated(excluded.to_sum())])
        if house is not NOTHING:
            house = self._believed_house(day, house, by_role)
        if exported:
            earlier = _less_excluded(exported.slots, excluded)
            earlier = _no_finer_than(earlier, house)
            house = layered({day: earlier}.get, {day: house}.get, is_copy=True)(day) or NOTHING
        return house

    def _believed_house(self, day: int, house: SlotDay, flows: dict[str, RoleDay]) -> SlotDay:
        """Check each stretch of a day against the roles that were metered then."""
        zone = next((source.zone for source in self._stored(day)), None)
        if zone is None and not flows.keys() & {SOLAR, "load"} and _exports(flows):
            return house  # only the zone tells the sun from a fault
        stretches = [tuple(flows)]
        if any(flow.absent_s for flow in flows.values()):
            stretches = [
                tuple(role for role, f in flows.items() if not f.absent_s or f.absent_s[slot] < 1)
                for slot in _EVERY_SLOT
            ]
        kinds, believed = list(dict.fromkeys(stretches)), []
        for roles in kinds:
            own = house if len(kinds) == 1 else only(house, [one == roles for one in stretches])
            metered = {cast("Role", role): flows[role].slots for role in roles}
            slots, doubts = believed_house(day, own, metered, ZoneInfo(zone or "UTC"))
            self._note(day, None, doubts)
            believed.append(slots)
        return chosen(believed, [kinds.index(roles) for roles in stretches])


def _exports(flows: dict[str, RoleDay]) -> bool:
    return any(
        min(flows[role].slots.measured_wh) < -SLIGHT_WH for role in flows.keys() & {GRID, BATTERY}
    )


def _is_known(slots: SlotDay) -> list[bool]:
    return [seconds > 0 for seconds in known_s(slots)]


def _slots_within(since_s: int, until_s: int, day: int) -> range:
    first, stop = (since_s - day * DAY_S) // SLOT_S, -((day * DAY_S - until_s) // SLOT_S)
    return range(max(first, 0), min(stop, SLOTS_PER_DAY)) if since_s < until_s else range(0)


def _reach_days(days: Iterable[SlotDay]) -> int:
    step_s = max((max(s.step_s[0], s.step_s[-1]) for s in days), default=0)
    return ceil(step_s / DAY_S) if step_s > SLOT_S else 0


def _absent_s(terms: list[MeterTerm], day: int) -> list[float] | None:
    """Return the seconds of each slot that lie in none of the terms, or None if all do."""
    start_s, absent_s = day * DAY_S, [float(SLOT_S)] * SLOTS_PER_DAY
    if any(term.since_s <= start_s and term.until_s >= start_s + DAY_S for term in terms):
        return None
    reached_s = start_s
    for term in sorted(terms, key=lambda term: term.since_s):
        since_s = max(term.since_s, reached_s)
        for slot in _slots_within(since_s, term.until_s, day):
            edge_s = start_s + slot * SLOT_S
            absent_s[slot] -= min(term.until_s, edge_s + SLOT_S) - max(since_s, edge_s)
        reached_s = max(reached_s, term.until_s) if since_s < term.until_s else reached_s
    return absent_s if any(absent_s) else None


def _within_term(slots: SlotDay, absent_s: list[float]) -> SlotDay:
    kept = [seconds < SLOT_S for seconds in absent_s]
    is_inside = all(keep or not s for keep, s in zip(kept, known_s(slots), strict=True))
    return slots if is_inside else only(slots, kept)


def _all_excluded(flows: dict[Group, RoleDay]) -> RoleDay | None:
    """Sum the excluded loads. One that is stored both with its name and without counts once."""
    named = [flow for (role, part), flow in flows.items() if role == "exclude" and part]
    if unnamed := flows.get(("exclude", None)):
        named = [unnamed, *(f for f in named if not is_same_load(f.slots, unnamed.slots))]
    if len(named) <= 1:
        return named[0] if named else None
    return RoleDay(summed([flow.to_sum() for flow in named]))


def _loads_first(load: SlotDay, by_grid: SlotDay, is_needed: list[bool]) -> SlotDay:
    """Use load meters where they know as much, unless the grid shows the same load in more detail.

    Beside a live grid meter they are needed, and their silence is a gap.
    """
    if by_grid is NOTHING:
        return load
    load_s, grid_s = known_s(load), known_s(by_grid)
    shared = [slot for slot in _EVERY_SLOT if min(load_s[slot], grid_s[slot]) >= WHOLE_S]
    load_wh, grid_wh = (sum(one.measured_wh[slot] for slot in shared) for one in (load, by_grid))
    agrees = grid_wh >= _AGREEING_SHARE * load_wh and min(by_grid.measured_wh) > -SLIGHT_WH
    choices = [
        is_needed[slot] or (own >= rival if agrees else load_s[slot] >= grid_s[slot] - 1)
        for slot, (own, rival) in enumerate(zip(qualities(load), qualities(by_grid), strict=True))
    ]
    return chosen([by_grid, load], choices)


def _less_excluded(exported: SlotDay, excluded: RoleDay | None) -> SlotDay:
    """Take the excluded loads out of what `export` wrote, if it has room for them."""
    if excluded is None:
        return exported
    rest = summed([exported, negated(excluded.to_sum())])
    short_wh = -sum(wh for wh in energy_wh(rest) if wh < 0)
    return rest if short_wh < (1 - _AGREEING_SHARE) * sum(energy_wh(excluded.slots)) else exported


def _no_finer_than(exported: SlotDay, house: SlotDay) -> SlotDay:
    """The rows of `export` may look finer than the readings that they were made from."""
    exported = copy_of(exported)
    for slot, (wh, own_wh) in enumerate(zip(energy_wh(exported), energy_wh(house), strict=True)):
        if abs(wh - own_wh) < 1e-2 and exported.step_s[slot]:
            exported.step_s[slot] = max(exported.step_s[slot], house.step_s[slot])
    return exported
