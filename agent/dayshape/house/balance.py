"""Weigh a day's sources against each other: a house cannot use less than nothing."""

from bisect import bisect
from collections.abc import Mapping
from datetime import datetime, tzinfo
from operator import add
from typing import Final

from dayshape.config.sources import Role
from dayshape.house.plausibility import Doubt, SlotWatts, doubt, mean_watts, without
from dayshape.metering.counter import EXPORT_W
from dayshape.metering.slots import copy_of, median
from dayshape.records.readings import HOUR_S, SLOT_S, SLOTS_PER_DAY, SLOTS_PER_HOUR, SlotDay

# Meters that agree within a few percent still leave a difference of this much.
_SLACK_W: Final = 50.0
_SLACK_SHARE: Final = 0.05
_COARSE_STEPS_WH: Final = 1500.0
_FLOWING_W: Final = 24.0
_SUN_HOURS: Final = range(5, 21)
_HOUSE: Final = "House load"
_SIGNS: Final[dict[Role, int]] = {"exclude": -1, "battery": 1, "solar": 1, "grid": 1}
_OR_MORE: Final = "Or else add the meter of some generation that has none"
# A house that is said to use most of this much sun, from dawn to dusk, does not.
_MUCH_SUN_W: Final = 5000.0
_KILOWATTS_MOST: Final = 25.0
# For each suspect: its role, the factor that would put it right, and the remedy.
_SUSPECTS: Final[tuple[tuple[Role, float, str], ...]] = (
    (
        "exclude",
        0,
        "The excluded load is likely not behind the main meter, or runs on unmetered sun: remove "
        "it, check its unit, or add the solar meter",
    ),
    (
        "battery",
        -1,
        "The battery's sign is likely swapped: set `invert: true` on it, or else check its `scale`",
    ),
    ("solar", -1, "The solar meter's sign is likely swapped: set `invert: true` on it"),
    ("grid", -1, "The grid meter is likely backwards: set `invert: true` on it"),
    (
        "solar",
        1000,
        "The solar meter likely reads too low: check its `unit` and `scale`. " + _OR_MORE,
    ),
    (
        "battery",
        0.01,
        "The battery likely reads too high: check its `unit` and `scale`. " + _OR_MORE,
    ),
)
_UNEXPLAINED: Final = (
    "Some generation is likely unmetered or reads too low: check the solar and battery meters"
)


def believed_house(
    day: int, house: SlotDay, flows: Mapping[Role, SlotDay], zone: tzinfo
) -> tuple[SlotDay, list[Doubt]]:
    """Return a UTC day's house load without what its flows contradict, and why.

    `flows` has the sum of each role that went into it. Where no meter sees the sun, house load
    is net of it and may be negative by day.
    """
    if (excluded := flows.get("exclude")) and any(excluded.bridged_s):
        supplies = [slots for role, slots in flows.items() if role != "exclude"]
        house = _with_edges_placed(house, excluded, supplies)
    for role in flows.keys() - {"grid"} if "grid" in flows and "load" not in flows else ():
        if found := _misscaled(house, role, flows[role]):
            gaps, what = found
            slots = range(day * SLOTS_PER_DAY + gaps[0], day * SLOTS_PER_DAY + gaps[-1] + 1)
            remedy = "Correct its `unit` or `scale`, and `dayshape history scale` mends the past"
            return without(house, gaps), [doubt("rescaled", _HOUSE, slots, zone, what, remedy)]
    if flows.keys() <= {"grid"} or min(map(add, house.measured_wh, house.bridged_wh)) >= 0:
        return house, []
    # A rise that is spread over a long outage says nothing of the moment when another meter ran.
    spread = _spread_slots(house)
    watts = mean_watts(without(house, spread))
    flows_w = {role: [w or 0.0 for w in mean_watts(slots)] for role, slots in flows.items()}
    sizes_w = [max(map(abs, slot)) for slot in zip(*flows_w.values(), strict=True)]
    slack_w = [_SLACK_W + _SLACK_SHARE * size_w for size_w in sizes_w]
    # Meters report at different moments, so only a deficit that outlasts a report is a fault.
    span = max(3, int(min(max(house.step_s), HOUR_S) / SLOT_S) + 1)
    short = _deficits(watts, slack_w, span)
    # A counter in whole kWh beside a finer meter may be a step behind for hours.
    steps_s = [max(slots.step_s) for slots in flows.values()]
    short_wh = -sum(watts[slot] or 0.0 for slot in short) / SLOTS_PER_HOUR
    if min(steps_s) < HOUR_S <= max(steps_s) and short_wh < _COARSE_STEPS_WH:
        short = []
    first, sees_sun = day * SLOTS_PER_DAY, "solar" in flows or "load" in flows
    exports = {n for n, w in enumerate(flows_w.get("grid", ())) if w < -_FLOWING_W}
    dark = [
        slot
        for slot in short
        if datetime.fromtimestamp((first + slot) * SLOT_S, zone).hour not in _SUN_HOURS
        # Without a battery, the grid meter's own check judges its nights.
        and ("battery" in flows or slot not in exports)
    ]
    suspect = _suspect(watts, flows_w, slack_w, span, not (sees_sun or dark)) if short else None
    is_net = not (sees_sun or suspect) and (bool(exports) or len(dark) < len(short))
    short = dark if is_net else short
    doubts = []
    if short:
        gaps, remedy = suspect or (short, _UNEXPLAINED)
        slots = range(first + gaps[0], first + gaps[-1] + 1)
        doubts = [doubt("negative", _HOUSE, slots, zone, "comes out below zero", remedy)]
        house = without(house, gaps)
    return (house if is_net else _without_negatives(house)), doubts


def _misscaled(house: SlotDay, role: Role, flow: SlotDay) -> tuple[list[int], str] | None:
    """Find the slots of a meter that the others answer at a steady but quite different scale."""
    peak_w = max(map(abs, flow.measured_wh)) * SLOTS_PER_HOUR
    is_slight = 0 < peak_w < _KILOWATTS_MOST
    if not (is_slight or (role == "solar" and peak_w > _MUCH_SUN_W)):
        return None
    own_w = [_SIGNS[role] * (w or 0.0) for w in mean_watts(flow)]
    watts = mean_watts(without(house, _spread_slots(house)))
    pairs = [(own, w - own) for own, w in zip(own_w, watts, strict=True) if w is not None]
    idle_w = [rest_w for own, rest_w in pairs if abs(own) < peak_w / 50]
    least_w = peak_w * (0.75 if is_slight else 0.2)
    active = [(own, rest_w) for own, rest_w in pairs if abs(own) > least_w]
    if min(len(idle_w), len(active)) < 2 * SLOTS_PER_HOUR:
        return None
    # The share of this meter's power that shows on the others, against the house's usual level.
    level_w = median(idle_w)
    share = median((level_w - rest_w) / own for own, rest_w in active)
    slack_w = peak_w * max(share / (8 if is_slight else 4), 0.1 if peak_w > EXPORT_W else 0)
    strays = sum(abs(level_w - rest_w - share * own) > slack_w for own, rest_w in active)
    if is_slight:
        is_off = 700 < share < 1400
        name = "excluded load" if role == "exclude" else f"{role} meter"
        what = f"shows that the {name} reads kW as W"
    else:
        # A car or a water heater that takes the sun's surplus holds the grid near zero.
        grid_shares = [rest_w / peak_w for _, rest_w in active]
        is_free = peak_w > EXPORT_W and median(map(abs, grid_shares)) > 0.025
        is_off = abs(share) < 0.4 and (is_free or median(grid_shares) < -0.035)
        what = f"follows a solar meter that reads up to {peak_w / 1000:.3g} kW, likely far too high"
    if not is_off or strays > len(active) / 5:
        return None
    return [slot for slot, own in enumerate(own_w) if abs(own) > peak_w / 500], what


def _deficits(watts: SlotWatts, slack_w: list[float], span: int) -> list[int]:
    """Return the slots of each run of at least `span` that lies clearly below zero."""
    found: list[int] = []
    run: list[int] = []
    for slot, (w, slack) in enumerate(zip([*watts, 0.0], [*slack_w, 0.0], strict=True)):
        if w is not None and w < -slack:
            run.append(slot)
        elif w is not None:
            found += run if len(run) >= span else []
            run = []
    return found


def _suspect(
    watts: SlotWatts,
    flows_w: dict[Role, list[float]],
    slack_w: list[float],
    span: int,
    may_be_sun: bool,
) -> tuple[list[int], str] | None:
    """Find the one mistake that would explain every deficit. Return the slots that it spoils."""
    for role, factor, remedy in _SUSPECTS:
        own_w = flows_w.get(role)
        if own_w is None or ("load" in flows_w and role != "exclude"):
            continue
        # Unmetered sun also charges a battery from nowhere, and makes the grid run backwards.
        if may_be_sun and (role == "grid" or (role == "battery" and max(own_w) < _SLACK_W)):
            continue
        # A wrong scale is blamed only for a deficit that lasts, and that the sun cannot explain.
        if factor > 0 and (may_be_sun or len(_deficits(watts, slack_w, span)) < SLOTS_PER_HOUR):
            continue
        change = _SIGNS[role] * (factor - 1)
        mended = [None if w is None else w + change * own_w[n] for n, w in enumerate(watts)]
        if not _deficits(mended, slack_w, span):
            spoilt = [n for n, own in enumerate(own_w) if abs(own * max(factor, 1)) > _FLOWING_W]
            return (spoilt, remedy) if spoilt else None
    return None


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


def _spread_slots(house: SlotDay) -> set[int]:
    steps_s = zip(house.bridged_s, house.step_s, strict=True)
    return {slot for slot, (seconds, step_s) in enumerate(steps_s) if seconds and step_s > HOUR_S}


def _without_negatives(house: SlotDay) -> SlotDay:
    """Lift negative slots to zero at the cost of the nearest others.

    Meters that report at different moments put the same energy in different slots, so a deficit
    has its surplus elsewhere, and the day's total is right as it stands. An outage's deficit is
    never taken from measured slots.
    """
    house = copy_of(house)
    measured, bridged = house.measured_wh, house.bridged_wh
    totals_wh = list(map(add, measured, bridged))
    spread, in_credit = _spread_slots(house), [n for n, wh in enumerate(totals_wh) if wh > 0]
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
