"""House load from its sources: grid + solar + battery discharge − excluded, or loads − excluded.

A slot is only as known, and only as covered, as the least of the sources that it needs.
"""

from collections.abc import Mapping, Sequence
from typing import Final

from msgspec.structs import astuple

from dayshape.config.sources import MeterSource, Role
from dayshape.metering.channels import file_channel, live_channels
from dayshape.metering.silences import mean_watts, with_idle_time
from dayshape.records.readings import SLOT_S, SLOTS_PER_DAY, SlotDay

__all__ = ["file_channel", "house_load"]

# One slot, in `SlotDay`'s order: measured_wh, covered_s, bridged_wh, bridged_s, step_s.
Slot = tuple[float, float, float, float, float]

_GAP: Final[Slot] = (0.0, 0.0, 0.0, 0.0, 0.0)
_IDLE: Final[Slot] = (0.0, SLOT_S, 0.0, 0.0, 0.0)
# A source that moves less than this in a slot does not coarsen it, and such export is noise.
_SLIGHT_WH: Final = 2.0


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
    load, _ = day.main("load")
    grid_w = mean_watts(_packed(grid))
    solar, battery = day.aside("solar", grid_w), day.aside("battery", grid_w)
    if not day.has("solar"):
        # A file may be older than the panels, or than their meter.
        solar = [slot if live else _IDLE for slot, live in zip(solar, grid_is_live, strict=True)]
    gross = _summed([grid, solar, battery])

    # Once the load meters have spoken, their silence is a gap.
    first_load = next((n for n, slot in enumerate(load) if slot != _GAP), SLOTS_PER_DAY)
    for n, slot in enumerate(load):
        if slot[1] + slot[3] >= gross[n][1] + gross[n][3] - 1 or (
            day.expects("load") and grid_is_live[n] and n >= first_load
        ):
            gross[n] = slot
    excluded = day.aside("exclude", mean_watts(_packed(gross)))
    house = _packed(_summed([gross, [(-a, b, -c, d, e) for a, b, c, d, e in excluded]]))

    sees_generation = day.has("solar") or (day.expects("solar") and all(grid_is_live))
    exports = any(slot[0] + slot[2] < -_SLIGHT_WH for slot in grid[:first_load])
    if sees_generation or not (exports or _charges_from_nowhere(house, battery)):
        _repay_negatives(house)
    return house


class _Day:
    """One day's channels, by role."""

    def __init__(self, channels: Mapping[str, SlotDay], configured: list[str]) -> None:
        self._channels = channels
        self._configured = configured

    def has(self, role: Role) -> bool:
        return any(name.startswith(f"{role}/") for name in self._channels)

    def expects(self, role: Role) -> bool:
        return any(name.startswith(f"{role}/") for name in self._configured)

    def _groups(self, role: Role) -> list[list[SlotDay]]:
        """Return the rival accounts of a role: today's sources, former sources, and files."""
        prefix, file = f"{role}/", file_channel(role)
        live = [name for name in self._configured if name.startswith(prefix)]
        stored = [name for name in self._channels if name.startswith(prefix)]
        former = [name for name in stored if name != file and name not in live]
        return [
            [self._channels.get(name) or SlotDay() for name in names]
            for names in (live, former, [file] if file in stored else [])
        ]

    def main(self, role: Role) -> tuple[list[Slot], list[bool]]:
        """Return a role's slots, and for each whether it owes nothing to a file or old source."""
        live, former, files = ([_slots(one) for one in group] for group in self._groups(role))
        # Former sources need not have run at the same time, so a silent one is not missed.
        old = [_sum([s for s in slots if s != _GAP]) for slots in zip(*former, strict=True)]
        accounts = [_summed(live), old or _summed([]), _summed(files)]
        best = [max(slots, key=_quality) for slots in zip(*accounts, strict=True)]
        return best, [ours is chosen for ours, chosen in zip(accounts[0], best, strict=True)]

    def aside(self, role: Role, main_w: list[float | None]) -> list[Slot]:
        """Return the slots of a role whose sources may fall silent when idle."""
        accounts = []
        for group in filter(None, self._groups(role)):
            heard = [max(s, key=_quality) for s in zip(*map(_slots, group), strict=True)]
            filled = _summed([_slots(with_idle_time(role, one, main_w)) for one in group])
            accounts.append(list(zip(heard, filled, strict=True)))
        if not accounts:
            return [_IDLE] * SLOTS_PER_DAY
        # What was heard beats what was assumed; where nothing was, any doubt is a gap.
        return [
            max(rivals, key=lambda rival: (_quality(rival[0]), -rival[1][1]))[1]
            for rivals in zip(*accounts, strict=True)
        ]


def _slots(day: SlotDay) -> list[Slot]:
    return list(zip(*astuple(day), strict=True))


def _packed(slots: list[Slot]) -> SlotDay:
    day = SlotDay()
    for column, values in zip(astuple(day), zip(*slots, strict=True), strict=True):
        column[:] = type(column)("f", values)
    return day


def _quality(slot: Slot) -> tuple[int, int, float]:
    """Order slots: better known, then better covered, then finer."""
    return round((slot[1] + slot[3]) / 10), round(slot[1] / 10), -max(slot[4], SLOT_S)


def _summed(sources: list[list[Slot]]) -> list[Slot]:
    if not sources:
        return [_GAP] * SLOTS_PER_DAY
    return [
        _sum([s for s in slots if s != _IDLE] or [_IDLE]) for slots in zip(*sources, strict=True)
    ]


def _sum(slots: list[Slot]) -> Slot:
    """Add the sources' mean powers over the time for which all of them are known."""
    if len(slots) == 1:
        return slots[0]
    known_s = min((slot[1] + slot[3] for slot in slots), default=0.0)
    if known_s <= 0:
        return _GAP
    covered_s = min(known_s, *(slot[1] for slot in slots))
    wh = sum((slot[0] + slot[2]) * known_s / (slot[1] + slot[3]) for slot in slots)
    moving = [slot for slot in slots if abs(slot[0] + slot[2]) > _SLIGHT_WH] or slots[:1]
    measured_wh = wh * covered_s / known_s
    step_s = max(slot[4] for slot in moving)
    return measured_wh, covered_s, wh - measured_wh, known_s - covered_s, step_s


def _charges_from_nowhere(house: SlotDay, battery: list[Slot]) -> bool:
    """Say whether a battery takes in more than is metered for an hour: unmetered solar."""
    short = sum(
        house.measured_wh[n] < -_SLIGHT_WH and slot[0] < 0 for n, slot in enumerate(battery)
    )
    return short * SLOT_S >= 3600


def _repay_negatives(house: SlotDay) -> None:
    """Lift negative slots to zero at the cost of their neighbours.

    Meters that report at different moments put the same energy in different slots, so a deficit
    has its surplus elsewhere, and the day's total is right as it stands.
    """
    measured, bridged = house.measured_wh, house.bridged_wh
    for slot in range(SLOTS_PER_DAY):
        owed_wh = -measured[slot] - bridged[slot]
        if owed_wh <= 0:
            continue
        measured[slot] = bridged[slot] = 0
        for other in sorted(range(SLOTS_PER_DAY), key=lambda n: abs(n - slot)):
            has_wh = measured[other] + bridged[other]
            if has_wh > 0:
                kept = max(1 - owed_wh / has_wh, 0)
                measured[other] *= kept
                bridged[other] *= kept
                if (owed_wh := owed_wh - has_wh) <= 0:
                    break
