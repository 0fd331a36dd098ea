"""House load and the other series, derived from the sources' readings and the catalogue.

House load is grid + solar + battery discharge − excluded, or loads − excluded, and is only as
known as the least of what it needs. A day's result is the same whichever days were asked before.
"""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from math import isclose
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

from dayshape.config.sources import NAMED_ROLES
from dayshape.house.balance import SUM, believed_house
from dayshape.house.catalogue import STATISTICS_SUFFIX, Catalogue, Group, StoredSource
from dayshape.house.flows import Channels, Flow, Flows, Sources
from dayshape.house.layers import is_same_load, over_copy, reach_days
from dayshape.house.misscaled import SolarWeeks
from dayshape.house.trace import RESCALE, Doubt, doubt, slots_of
from dayshape.metering.slots import (
    NOTHING,
    SLIGHT_WH,
    chosen,
    energy_wh,
    negated,
    only,
    summed,
    without,
)
from dayshape.records.readings import (
    BATTERY,
    EXCLUDED,
    GRID,
    HOUSE,
    PART,
    SLOTS_PER_DAY,
    SOLAR,
    SlotDay,
)

_SAME_TOTAL_SHARE: Final = 0.005
_SERIES: Final = {GRID: GRID, SOLAR: SOLAR, BATTERY: BATTERY, "part": PART, "exclude": EXCLUDED}

# Each with its source, unless it is of the sum.
Doubts = list[tuple[StoredSource | None, Doubt]]


class _Sum(NamedTuple):
    house: SlotDay
    flows: dict[Group, Flow]
    by_role: dict[str, Flow]  # those that went into the house


class _Derived(NamedTuple):
    house: SlotDay
    flows: dict[Group, Flow]
    doubts: Doubts


class Derivation:
    """`read` gives the channels of a UTC day. They are never changed, and must not change."""

    def __init__(self, catalogue: Catalogue, read: Callable[[int], Channels]) -> None:
        self._sources = sources = Sources(catalogue, read)
        self._flows = Flows(sources, files_win=False)
        self._files_first = Flows(sources, files_win=True)
        self._day, self._sum = lru_cache(4)(self._best_day), lru_cache(24)(self._unchecked_sum)
        self._solar_weeks = cache(lambda by: SolarWeeks(partial(self._house_and_sun, by)))
        self.channels, self.corrected = sources.channels, sources.corrected
        self.believed, self.live, self.flow = sources.believed, self._flows.live, self._flows.flow
        self.source_counts = sources.counts

    def series(self, day: int) -> dict[str, SlotDay]:
        """Return each series that has readings on a day. One may be a channel's very slots."""
        house, flows, _ = self._day(day)
        found = {HOUSE: house}
        for (role, part), flow in flows.items():
            if role in _SERIES:
                found[_SERIES[role] + (part or "")] = flow.slots
        return {name: slots for name, slots in found.items() if _has_readings(slots)}

    def shown(self, group: Group, day: int) -> SlotDay:
        """Return a group's readings as `series` uses them."""
        flow = self._day(day).flows.get(group) if self._has_rivals(day) else self.flow(group, day)
        return flow.slots if flow else NOTHING

    def doubts(self, day: int) -> Doubts:
        """Return what `series` does not believe."""
        return self._day(day).doubts

    def live_doubts(self, day: int) -> Doubts:
        """Return the doubts of the live meters and of the sum."""
        return [(by, one) for by, one in self.doubts(day) if by is None or by.kind == "live"]

    def reach_days(self, day: int) -> int:
        """Return how far the coarse rows reach that other readings of a day may cut into."""
        return reach_days(self.channels(day).values()) if self._has_rivals(day) else 0

    def _has_rivals(self, day: int) -> bool:
        stored = self._sources.stored(day)
        return len(stored) > 1 and any(source.kind != "live" for source in stored)

    def _best_day(self, day: int) -> _Derived:
        """Put files over the live meters on a day when those are doubted, if that mends it.

        A sum cannot tell which meter is wrong, and a meter's fault seldom shows all day.
        """
        if lone := self._lone_grid(day):
            return _Derived(lone, {(GRID, None): Flow(lone)}, [])
        own = self._derive(self._flows, day)
        doubted = [by for by, _ in own.doubts if by is None or by.kind == "live"]
        if not doubted or not self._has_rivals(day):
            return own
        mended = self._derive(self._files_first, day)
        if not _has_readings(mended.house) or any(by is None for by, _ in mended.doubts):
            return own
        own_wh, mended_wh = (sum(energy_wh(one.house)) for one in (own, mended))
        if None not in doubted and isclose(own_wh, mended_wh, rel_tol=_SAME_TOTAL_SHARE):
            return own  # what is left of the meters is right, and may be finer
        return mended

    def _lone_grid(self, day: int) -> SlotDay | None:
        """Return the sound slots of a history's only source, if that is an import of the grid.

        Most imports are such, of years, and nothing is left to decide.
        """
        stored = self._sources.stored(day) if len(self._sources.by_channel) == 1 else []
        if stored and stored[0].kind == "import" and stored[0].role == GRID:
            slots, doubts = self._sources.checked(stored[0].channel, day)
            return None if doubts else slots
        return None

    def _unchecked_sum(self, by: Flows, day: int) -> _Sum:
        flows = {
            group: flow for group in self._sources.groups(day) if (flow := by.flow(group, day))
        }
        by_role = {r: flow for (r, _), flow in flows.items() if r not in (*NAMED_ROLES, HOUSE)}
        house = by.gross(day)
        if excluded := _all_excluded(flows):
            by_role["exclude"] = excluded
            house = summed([house, negated(excluded.to_sum())])
        return _Sum(house, flows, by_role)

    def _house_and_sun(self, by: Flows, day: int) -> tuple[SlotDay, SlotDay] | None:
        if not self._sources.stored(day):
            return None
        house, _, by_role = self._sum(by, day)
        is_from_sun = by_role.keys() >= {GRID, SOLAR} and "load" not in by_role
        return (house, by_role[SOLAR].slots) if is_from_sun else None

    def _derive(self, by: Flows, day: int) -> _Derived:
        stored, (house, flows, by_role) = self._sources.stored(day), self._sum(by, day)
        doubts: Doubts = [
            (source, one)
            for source in stored
            for one in self._sources.checked(source.channel, day)[1]
            if source.kind == "import" or _is_summed(source, by.meters(source.group, day))
        ]
        zone = stored[0].zone if stored else None
        if house is not NOTHING:
            house, found = _balanced(day, house, by_role, zone)
            doubts += [(None, one) for one in found]
        if zone and (too_high := self._solar_weeks(by).on(day)):
            (gaps, what), days = too_high
            house, slots = without(house, gaps), slots_of(days[0], days[-1])
            doubts.append((None, doubt("rescaled", SUM, slots, ZoneInfo(zone), what, RESCALE)))
        if exported := flows.get((HOUSE, None)):
            house = over_copy(house, _less_excluded(exported.slots, by_role.get("exclude")), day)
        return _Derived(house, flows, doubts)


def _has_readings(slots: SlotDay) -> bool:
    return any(slots.covered_s) or any(slots.bridged_s)


def _is_summed(source: StoredSource, meters: list[StoredSource]) -> bool:
    return any(meter.channel == source.channel.removesuffix(STATISTICS_SUFFIX) for meter in meters)


def _balanced(
    day: int, house: SlotDay, flows: dict[str, Flow], zone: str | None
) -> tuple[SlotDay, list[Doubt]]:
    """Check each stretch of a day against the roles that were metered then."""
    if zone is None and not flows.keys() & {SOLAR, "load"}:
        lows_wh = [min(flows[role].slots.measured_wh) for role in flows.keys() & {GRID, BATTERY}]
        if min(lows_wh, default=0) < -SLIGHT_WH:
            return house, []  # only the zone tells the sun from a fault
    metered = [tuple(flows)]
    if any(flow.absent_s for flow in flows.values()):
        metered = [
            tuple(role for role, f in flows.items() if not f.absent_s or f.absent_s[slot] < 1)
            for slot in range(SLOTS_PER_DAY)
        ]
    kinds, stretches, doubts = list(dict.fromkeys(metered)), [], []
    for roles in kinds:
        own = only(house, [one == roles for one in metered])
        beside = {role: flows[role].slots for role in roles}
        slots, found = believed_house(day, own, beside, ZoneInfo(zone or "UTC"))
        stretches.append(slots)
        doubts += found
    return chosen(stretches, list(map(kinds.index, metered))), doubts


def _all_excluded(flows: dict[Group, Flow]) -> Flow | None:
    """Sum the excluded loads. One that is stored both with its name and without counts once."""
    named = [flow for (role, part), flow in flows.items() if role == "exclude" and part]
    if unnamed := flows.get(("exclude", None)):
        named = [unnamed, *(f for f in named if not is_same_load(f.slots, unnamed.slots))]
    if len(named) <= 1:
        return named[0] if named else None
    return Flow(summed([flow.to_sum() for flow in named]))


def _less_excluded(exported: SlotDay, excluded: Flow | None) -> SlotDay:
    """Take the excluded loads out of what `export` wrote, if it has room for nine tenths."""
    if excluded is None:
        return exported
    rest = summed([exported, negated(excluded.to_sum())])
    short_wh = -sum(wh for wh in energy_wh(rest) if wh < 0)
    return rest if short_wh < 0.1 * sum(energy_wh(excluded.slots)) else exported
