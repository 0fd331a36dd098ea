"""House load from its sources: grid + solar + battery discharge − excluded, or loads − excluded.

A slot is only as known, and only as covered, as the least of the sources that it needs.
"""

from bisect import bisect
from collections.abc import Mapping, Sequence
from operator import add
from typing import Final

from dayshape.config.sources import MeterSource, Role
from dayshape.metering.channels import file_channel, live_channels
from dayshape.metering.silences import with_idle_time
from dayshape.metering.slot_sums import (
    SLIGHT_WH,
    WHOLE_S,
    chosen,
    copy_of,
    known_s,
    negated,
    qualities,
    summed,
)
from dayshape.records.readings import SLOT_S, SLOTS_PER_DAY, SLOTS_PER_HOUR, SlotDay

# The rival accounts of a role. On a tie the first wins.
_LIVE, _FORMER, _FILE = range(3)
_NOTHING: Final = SlotDay()
# Meters of one house agree this well. A grid meter that shows less is missing some generation.
_AGREEING_SHARE: Final = 0.9


def house_load(channels: Mapping[str, SlotDay], meters: Sequence[MeterSource]) -> SlotDay:
    """Return one UTC day's house load from that day's channels, which are left as they are.

    With a single main meter the result is that very channel, not a copy.
    """
    configured = live_channels(meters)
    if len(channels) == 1:
        ((name, only),) = channels.items()
        if name == file_channel("grid") or ([name] == configured and name.startswith("grid/")):
            return only
    day = _Day(channels, configured)
    grid, grid_is_live = day.main("grid")
    gross, battery = grid, day.aside("battery", grid)
    # A battery can hide the sun's surplus from the grid, or export without any sun.
    is_timely = battery and max(battery.step_s) <= SLOT_S
    if solar := day.aside("solar", summed([grid, battery]) if battery and is_timely else grid):
        gross = summed([grid, solar])
        if not day.has("solar"):
            # A file may be older than the panels, or than their meter.
            gross = chosen([grid, gross], grid_is_live)
    if battery:
        gross = summed([gross, battery])
    if day.has("load"):
        gross = _loads_first(
            day.main("load")[0], gross, grid_is_live if day.expects("load") else None
        )
    excluded = day.aside("exclude", gross)
    house = summed([gross, negated(excluded)]) if excluded else gross

    if min(map(add, house.measured_wh, house.bridged_wh)) >= 0:
        return house
    sees_generation = day.has("solar") or day.has("load") or (solar and all(grid_is_live))
    exports = min(map(add, grid.measured_wh, grid.bridged_wh)) < -SLIGHT_WH
    if not sees_generation and (exports or (battery and _charges_from_nowhere(house, battery))):
        return house
    return _without_negatives(house)


class _Day:
    """One day's channels, by role."""

    def __init__(self, channels: Mapping[str, SlotDay], configured: list[str]) -> None:
        self._channels = channels
        self._configured = configured

    def has(self, role: Role) -> bool:
        return any(name.startswith(f"{role}/") for name in self._channels)

    def expects(self, role: Role) -> bool:
        return any(name.startswith(f"{role}/") for name in self._configured)

    def _accounts(self, role: Role) -> dict[int, list[SlotDay]]:
        """Return a role's channels: of today's sources, of sources since removed, and of files."""
        prefix, file = f"{role}/", file_channel(role)
        stored = [name for name in self._channels if name.startswith(prefix)]
        live = [name for name in self._configured if name.startswith(prefix)]
        names = {
            # A source with nothing stored matters only beside others of its kind, or alone.
            _LIVE: live if not stored or set(live) & set(stored) else [],
            _FORMER: [name for name in stored if name != file and name not in live],
            _FILE: [file] if file in stored else [],
        }
        return {
            account: [self._channels.get(name, _NOTHING) for name in group]
            for account, group in names.items()
            if group
        }

    def main(self, role: Role) -> tuple[SlotDay, list[bool]]:
        """Return a role's slots, and for each whether it is from today's sources."""
        accounts = {
            account: _in_turn(group) if account == _FORMER else summed(group)
            for account, group in self._accounts(role).items()
        }
        if len(accounts) <= 1:
            return next(iter(accounts.values()), _NOTHING), [_LIVE in accounts] * SLOTS_PER_DAY
        ranks = zip(*map(qualities, accounts.values()), strict=True)
        choices = [rivals.index(max(rivals)) for rivals in ranks]
        is_live = [_LIVE in accounts and choice == 0 for choice in choices]
        return chosen(list(accounts.values()), choices), is_live

    def aside(self, role: Role, main: SlotDay) -> SlotDay | None:
        """Return the slots of a role whose sources may fall silent when idle."""
        groups = list(self._accounts(role).values())
        filled = [summed([with_idle_time(role, one, main) for one in group]) for group in groups]
        if len(filled) <= 1:
            return filled[0] if filled else None
        # What was heard beats what was assumed. Where nothing was, any doubt is a gap.
        ranks = [
            [
                (max(heard), -seconds)
                for *heard, seconds in zip(*map(qualities, group), known_s(slots), strict=True)
            ]
            for group, slots in zip(groups, filled, strict=True)
        ]
        return chosen(filled, [rivals.index(max(rivals)) for rivals in zip(*ranks, strict=True)])


def _in_turn(former: list[SlotDay]) -> SlotDay:
    """Sum removed sources where all ran. Elsewhere one had taken over from another."""
    accounts = [summed(former), *former]
    ranks = zip(*map(known_s, accounts), strict=True)
    return chosen(accounts, [rivals.index(max(rivals)) for rivals in ranks])


def _loads_first(load: SlotDay, by_grid: SlotDay, grid_is_live: list[bool] | None) -> SlotDay:
    """Use load meters where they know as much, unless the grid shows the same load in more detail.

    Once they have spoken, their silence is a gap.
    """
    if by_grid is _NOTHING:
        return load
    load_s, grid_s = known_s(load), known_s(by_grid)
    shared = [slot for slot in range(SLOTS_PER_DAY) if min(load_s[slot], grid_s[slot]) >= WHOLE_S]
    load_wh, grid_wh = (sum(one.measured_wh[slot] for slot in shared) for one in (load, by_grid))
    agrees = grid_wh >= _AGREEING_SHARE * load_wh and min(by_grid.measured_wh) > -SLIGHT_WH
    choices, has_spoken = [], False
    for slot, (own, rival) in enumerate(zip(qualities(load), qualities(by_grid), strict=True)):
        has_spoken = has_spoken or load_s[slot] > 0
        is_needed = has_spoken and grid_is_live is not None and grid_is_live[slot]
        is_enough = own >= rival if agrees else load_s[slot] >= grid_s[slot] - 1
        choices.append(is_needed or is_enough)
    return chosen([by_grid, load], choices)


def _charges_from_nowhere(house: SlotDay, battery: SlotDay) -> bool:
    """Say whether a battery takes in more than is metered for an hour: unmetered solar."""
    pairs = zip(house.measured_wh, battery.measured_wh, strict=True)
    return sum(wh < -SLIGHT_WH and own_wh < 0 for wh, own_wh in pairs) >= SLOTS_PER_HOUR


def _without_negatives(house: SlotDay) -> SlotDay:
    """Lift negative slots to zero at the cost of the nearest others.

    Meters that report at different moments put the same energy in different slots, so a deficit
    has its surplus elsewhere, and the day's total is right as it stands.
    """
    house = copy_of(house)
    measured, bridged = house.measured_wh, house.bridged_wh
    totals_wh = list(map(add, measured, bridged))
    solvent = [slot for slot, wh in enumerate(totals_wh) if wh > 0]
    for slot, wh in enumerate(totals_wh):
        if wh >= 0:
            continue
        measured[slot] = bridged[slot] = 0
        while wh < 0 and solvent:
            after = bisect(solvent, slot)
            nearest = min(solvent[max(after - 1, 0) : after + 1], key=lambda n: abs(n - slot))
            has_wh = measured[nearest] + bridged[nearest]
            kept = max(1 + wh / has_wh, 0) if has_wh > 0 else 0
            measured[nearest] *= kept
            bridged[nearest] *= kept
            wh += has_wh
            if not kept:
                solvent.remove(nearest)
    return house
