"""Weigh a day's sources against each other: a house cannot use less than nothing."""

from bisect import bisect
from collections.abc import Mapping
from datetime import datetime, tzinfo
from itertools import groupby
from typing import Final

from dayshape.house.misscaled import SIGNS, misscaled
from dayshape.house.trace import INVERT, RESCALE, Doubt, Fault, doubt, slots_of
from dayshape.metering.slots import SlotWatts, copy_of, energy_wh, mean_watts, spread_slots, without
from dayshape.records.readings import HOUR_S, SLOT_S, SLOTS_PER_HOUR, SlotDay

SUM: Final = "House load"  # the source named in doubts that no one meter has

# Meters that agree within a few percent still leave a difference of this much.
_SLACK_W: Final = 50.0
_SLACK_SHARE: Final = 0.05
_COARSE_STEPS_WH: Final = 1500.0
_FLOWING_W: Final = 24.0
_SUN_HOURS: Final = range(5, 21)

_OUTSIDE: Final = (
    "The excluded load is likely not behind the main meter, or runs on unmetered sun: remove it, "
    "check its unit, or add the solar meter"
)
_SCALE: Final = "check its `unit` and `scale`. Or else add the meter of generation that has none"
_UNEXPLAINED: Final = (
    "Some generation is likely unmetered or reads too low: check the solar and battery meters"
)
# For each suspect: its role, the factor that would put it right, and the remedy.
_SUSPECTS: Final = (
    ("exclude", 0, _OUTSIDE),
    ("battery", -1, f"The battery's sign is likely swapped: {INVERT}. Or else check its `scale`"),
    ("solar", -1, f"The solar meter's sign is likely swapped: {INVERT}"),
    ("grid", -1, f"The grid meter is likely backwards: {INVERT}"),
    ("solar", 1000, f"The solar meter likely reads too low: {_SCALE}"),
    ("battery", 0.01, f"The battery likely reads too high: {_SCALE}"),
)


def believed_house(
    day: int, house: SlotDay, flows: Mapping[str, SlotDay], zone: tzinfo
) -> tuple[SlotDay, list[Doubt]]:
    """Return a UTC day's house load without what its flows contradict, and why.

    `flows` has the sum of each role that went into it. Where no meter sees the sun, house load
    is net of it and may be negative by day.
    """

    def spanning(kind: Fault, gaps: list[int], what: str, remedy: str) -> list[Doubt]:
        slots = slots_of(day, day)[gaps[0] : gaps[-1] + 1]
        return [doubt(kind, SUM, slots, zone, what, remedy)]

    def is_dark(slot: int) -> bool:
        return (
            datetime.fromtimestamp(slots_of(day, day)[slot] * SLOT_S, zone).hour not in _SUN_HOURS
        )

    if flows.keys() <= {"grid"}:
        return house, []
    if (excluded := flows.get("exclude")) and any(excluded.bridged_s):
        supplies = [slots for role, slots in flows.items() if role != "exclude"]
        house = _with_edges_placed(house, excluded, supplies)
    if "grid" in flows and "load" not in flows and (found := misscaled(house, flows)):
        return without(house, found[0]), spanning("rescaled", *found, RESCALE)
    if min(energy_wh(house)) >= 0:
        return house, []
    balance, sees_sun = _Balance(house, flows), "solar" in flows or "load" in flows
    short = balance.short_slots()
    exports = {n for n, w in enumerate(balance.flows_w.get("grid", ())) if w < -_FLOWING_W}
    # Without a battery, the grid meter's own check judges its nights.
    dark = [n for n in short if is_dark(n) and ("battery" in flows or n not in exports)]
    suspect = balance.suspect(may_be_sun=not (sees_sun or dark)) if short else None
    is_net = not (sees_sun or suspect) and (bool(exports) or len(dark) < len(short))
    gaps, remedy = suspect or (dark if is_net else short, _UNEXPLAINED)
    doubts = spanning("negative", gaps, "comes out below zero", remedy) if gaps else []
    house = without(house, gaps)
    return (house if is_net else _without_negatives(house)), doubts


class _Balance:
    """A day's house load beside the flows that went into it."""

    def __init__(self, house: SlotDay, flows: Mapping[str, SlotDay]) -> None:
        # A rise that is spread over a long outage says nothing of when another meter ran.
        self._watts = mean_watts(without(house, spread_slots(house)))
        self.flows_w = {role: [w or 0.0 for w in mean_watts(one)] for role, one in flows.items()}
        sizes_w = (max(map(abs, slot)) for slot in zip(*self.flows_w.values(), strict=True))
        self._slack_w = [_SLACK_W + _SLACK_SHARE * size_w for size_w in sizes_w]
        # Meters report at different moments, so only a deficit that outlasts a report is a fault.
        self._least_slots = max(3, int(min(max(house.step_s), HOUR_S) / SLOT_S) + 1)
        self._steps_s = [max(slots.step_s) for slots in flows.values()]

    def short_slots(self) -> list[int]:
        short = self._deficits(self._watts)
        # A counter in whole kWh beside a finer meter may be a step behind for hours.
        short_wh = -sum(self._watts[slot] or 0.0 for slot in short) / SLOTS_PER_HOUR
        is_mixed = min(self._steps_s) < HOUR_S <= max(self._steps_s)
        return [] if is_mixed and short_wh < _COARSE_STEPS_WH else short

    def suspect(self, may_be_sun: bool) -> tuple[list[int], str] | None:
        """Find the one mistake that explains every deficit. Return the slots that it spoils."""
        for role, factor, remedy in _SUSPECTS:
            own_w = self.flows_w.get(role)
            if own_w is None or ("load" in self.flows_w and role != "exclude"):
                continue
            # Unmetered sun also charges a battery from nowhere, and makes the grid run backwards.
            if may_be_sun and (role == "grid" or (role == "battery" and max(own_w) < _SLACK_W)):
                continue
            # A wrong scale is blamed only for a deficit that lasts, and that no sun can explain.
            if factor > 0 and (may_be_sun or len(self._deficits(self._watts)) < SLOTS_PER_HOUR):
                continue
            change = SIGNS[role] * (factor - 1)
            mended = [
                None if w is None else w + change * own_w[n] for n, w in enumerate(self._watts)
            ]
            if not self._deficits(mended):
                spoilt = [n for n, w in enumerate(own_w) if abs(w * max(factor, 1)) > _FLOWING_W]
                return (spoilt, remedy) if spoilt else None
        return None

    def _deficits(self, watts: SlotWatts) -> list[int]:
        """Return the slots of each run that lies clearly below zero for long enough."""
        known = {n: w < -self._slack_w[n] for n, w in enumerate(watts) if w is not None}
        runs = (list(run) for is_short, run in groupby(known, known.get) if is_short)
        return [slot for run in runs if len(run) >= self._least_slots for slot in run]


def _with_edges_placed(house: SlotDay, excluded: SlotDay, supplies: list[SlotDay]) -> SlotDay:
    """Settle the slots in which an excluded load began or ended unheard.

    Its counter cannot tell on which side of a silence the energy fell, but the main meter can:
    whatever that shows beyond the house's level nearby was the excluded load.
    """
    watts, own_w = mean_watts(house), mean_watts(excluded)
    unsure = [slot for slot, seconds in enumerate(excluded.bridged_s) if seconds > 0.5]
    sure = [n for n, w in enumerate(watts) if w is not None and excluded.bridged_s[n] <= 0.5]
    house = copy_of(house)
    for slot in unsure if sure else ():
        after = bisect(sure, slot)
        sides = [sure[max(after - 1, 0)], sure[min(after, len(sure) - 1)]]
        if (house_w := watts[slot]) is None or sides[1] - sides[0] > 2 * SLOTS_PER_HOUR:
            continue
        if any(supply.bridged_s[slot] > 0.5 for supply in supplies):
            continue  # the main meter was away too, and shows nothing
        known_s = house.covered_s[slot] + house.bridged_s[slot]
        level_w = min(watts[side] or 0.0 for side in sides)
        house.measured_wh[slot] = min(house_w + (own_w[slot] or 0.0), level_w) * known_s / HOUR_S
        house.covered_s[slot], house.bridged_wh[slot], house.bridged_s[slot] = known_s, 0, 0
    return house


def _without_negatives(house: SlotDay) -> SlotDay:
    """Lift negative slots to zero at the cost of the nearest others.

    Meters that report at different moments put the same energy in different slots, so a deficit
    has its surplus elsewhere, and the day's total is right as it stands. An outage's deficit is
    never taken from measured slots.
    """
    house = copy_of(house)
    measured, bridged = house.measured_wh, house.bridged_wh
    totals_wh = energy_wh(house)
    spread, in_credit = spread_slots(house), [n for n, wh in enumerate(totals_wh) if wh > 0]
    creditors = [[n for n in in_credit if (n in spread) == kind] for kind in (False, True)]
    for slot, wh in enumerate(totals_wh):
        if wh >= 0:
            continue
        measured[slot] = bridged[slot] = 0
        solvent = creditors[slot in spread]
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
        if wh < 0 and slot in spread:
            bridged[slot] = wh  # the surplus lies on another day of the outage
    return house
