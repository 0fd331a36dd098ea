"""Lay two accounts of the same energy over each other, whether they came live or in files.

Each slot is taken from the better account. Where that displaces part of a coarse row, such as a
day's total or a counter's rise over an outage, the rest of the row gets what is left of its total.
Slots are numbered from 1970 where a row may run over several days.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from math import ceil
from typing import Final, NamedTuple

from msgspec.structs import astuple

from dayshape.house.trace import Account, slots_of
from dayshape.metering.slots import (
    NOTHING,
    SLIGHT_WH,
    WHOLE_S,
    chosen,
    copy_of,
    energy_wh,
    is_measured_whole,
    known_s,
)
from dayshape.records.readings import DAY_S, SLOT_S, SLOTS_PER_DAY, SlotDay

# Stamps jitter, so a step must be clearly shorter to count as finer.
_FINER: Final = 0.8
_SLACK_S: Final = 5.0
# Meters of one house agree this well. A grid meter that shows less is missing some generation.
_AGREEING_SHARE: Final = 0.9
_LOWER, _UPPER = 0, 1

# How well a slot is known: its known seconds, the measured ones among them, and its step.
_Quality = tuple[float, float, float]
# Says whether the upper of two slots is the better.
_Wins = Callable[[_Quality, _Quality], bool]


def layered(lower: Account, upper: Account, *, replaces: bool = False) -> Account:
    """Return the two as one. `upper` wins a tie, and with `replaces` whatever it knows."""
    if replaces:
        return _Layers(lower, upper, lambda _, own: own[0] > 0, ()).day
    return _Layers(lower, upper, _is_as_good, (_LOWER, _UPPER)).day


def filled(own: Account, fill: Account) -> Account:
    """Return `own` with `fill` wherever it is not measured whole.

    `fill` takes each outage whole, since two spreads of one do not add up.
    """

    def wins(rival: _Quality, own: _Quality) -> bool:
        return own[1] >= WHOLE_S or (rival[0] < WHOLE_S and _is_as_good(rival, own))

    return _Layers(fill, own, wins, (_LOWER,)).day_with_outages


def over_copy(own: SlotDay, copy: SlotDay, day: int) -> SlotDay:
    """Lay a day over what may have been made from it, of which only whole slots can win."""

    def wins(rival: _Quality, own: _Quality) -> bool:
        return own[0] > 0 and (rival[1] < WHOLE_S or _is_as_good(rival, own))

    # The rows of a copy may look finer than the readings that they were made from.
    copy = copy_of(copy)
    for slot, (wh, own_wh) in enumerate(zip(energy_wh(copy), energy_wh(own), strict=True)):
        if abs(wh - own_wh) < 1e-2 and copy.step_s[slot]:
            copy.step_s[slot] = max(copy.step_s[slot], own.step_s[slot])
    return _Layers({day: copy}.get, {day: own}.get, wins, (_LOWER, _UPPER)).day(day) or NOTHING


def loads_first(load: SlotDay, by_grid: SlotDay, is_needed: list[bool]) -> SlotDay:
    """Use load meters where they are needed or know as much, unless the grid shows more detail."""
    if by_grid is NOTHING:
        return load
    rivals = list(zip(_qualities(by_grid), _qualities(load), strict=True))
    shared = [slot for slot, (grid, own) in enumerate(rivals) if min(grid[0], own[0]) >= WHOLE_S]
    load_wh, grid_wh = (sum(one.measured_wh[slot] for slot in shared) for one in (load, by_grid))
    agrees = grid_wh >= _AGREEING_SHARE * load_wh and min(by_grid.measured_wh) > -SLIGHT_WH
    choices = [
        must or (_is_as_good(grid, own) if agrees else own[0] >= grid[0] - 1)
        for must, (grid, own) in zip(is_needed, rivals, strict=True)
    ]
    return _joined(chosen([by_grid, load], choices), load, by_grid)


def reach_days(days: Iterable[SlotDay]) -> int:
    """Return how many days the coarse rows at the edges of these may reach beyond them."""
    step_s = max((max(s.step_s[0], s.step_s[-1]) for s in days), default=0)
    return ceil(step_s / DAY_S) if step_s > SLOT_S else 0


def is_same_load(one: SlotDay, other: SlotDay) -> bool:
    """Say whether two accounts rise and fall together so closely that they are of one device."""
    slots = zip(energy_wh(one), energy_wh(other), known_s(one), known_s(other), strict=True)
    shared = [(a_wh, b_wh) for a_wh, b_wh, a_s, b_s in slots if a_s and b_s]
    total_wh = sum(a_wh + b_wh for a_wh, b_wh in shared)
    is_level = abs(sum(a_wh - b_wh for a_wh, b_wh in shared)) < 0.05 * total_wh
    return is_level and sum(abs(a_wh - b_wh) for a_wh, b_wh in shared) < 0.3 * total_wh


class _Contest(NamedTuple):
    accounts: tuple[SlotDay, SlotDay]
    winners: list[bool]  # for each slot, _LOWER or _UPPER


class _Layers:
    """`with_rows` names the accounts whose coarse rows keep their totals."""

    def __init__(
        self, lower: Account, upper: Account, wins: _Wins, with_rows: tuple[int, ...]
    ) -> None:
        self._accounts, self._wins, self._with_rows = (lower, upper), wins, with_rows
        self._contest, self._rest = lru_cache(64)(self._hold_contest), lru_cache(64)(self._rest_of)
        self._last_runs: dict[tuple[int, bool], range] = {}
        self.day = lru_cache(8)(self._day)
        self.day_with_outages = lru_cache(8)(self._day_with_outages)

    def _hold_contest(self, day: int) -> _Contest:
        lower, upper = (account(day) or NOTHING for account in self._accounts)
        if lower is NOTHING or upper is NOTHING:
            return _Contest((lower, upper), [seconds > 0 for seconds in known_s(upper)])
        return _Contest((lower, upper), list(map(self._wins, _qualities(lower), _qualities(upper))))

    def _day(self, day: int) -> SlotDay | None:
        lower, upper = (account(day) for account in self._accounts)
        if lower is None or upper is None:
            # A row may still reach into a day on which the other account has readings.
            alone, other = lower or upper, self._accounts[upper is None]
            reach = reach_days([alone]) if alone and self._with_rows else 0
            if reach == 0 or (reach == 1 and not (other(day - 1) or other(day + 1))):
                return alone
        merged = chosen(*self._contest(day))
        for side in self._with_rows:
            for row in self._rows(side, day):
                merged = self._settled(merged, day, side, row, is_outage=False)
        return _joined(merged, lower, upper) if lower and upper else merged

    def _day_with_outages(self, day: int) -> SlotDay | None:
        """The upper account's outages keep their totals too. They start and end inside slots."""
        merged, own, outage = self.day(day), self._accounts[_UPPER](day), range(0)
        if merged is None or own is None or not any(own.bridged_s):
            return merged
        for slot, seconds in zip(slots_of(day, day), own.bridged_s, strict=True):
            if seconds and slot not in outage:
                outage = self._run(_UPPER, slot, is_outage=True)
                merged = self._settled(merged, day, _UPPER, outage, is_outage=True)
        return merged

    def _rows(self, side: int, day: int) -> Iterator[range]:
        """Yield an account's coarse rows that stand on a day, and may be partly displaced."""
        (accounts, winners), row = self._contest(day), range(0)
        steps_s, first = accounts[side].step_s, day * SLOTS_PER_DAY
        is_contested = min(winners) != max(winners)
        for slot in range(SLOTS_PER_DAY) if is_contested else (0, SLOTS_PER_DAY - 1):
            length = round(steps_s[slot] / SLOT_S)
            if length > 1 and winners[slot] == side and first + slot not in row:
                run = self._run(side, first + slot, is_outage=False)
                start = first + slot - (first + slot - run.start) % length
                yield (row := range(start, min(start + length, run.stop)))

    def _run(self, side: int, slot: int, is_outage: bool) -> range:
        """Return the slots around one that are of its outage, or else of rows just like its own."""

        def read(at: int) -> tuple[float, float]:
            day, index = divmod(at, SLOTS_PER_DAY)
            slots = self._contest(day).accounts[side]
            if is_outage:
                return bool(slots.bridged_s[index]), 0.0
            return slots.step_s[index], _amounts(slots, index)[0]

        def end(way: int) -> int:
            (kind, wh), last = read(slot), slot
            slack_wh = 1e-4 + 1e-6 * abs(wh)
            while (near := read(last + way))[0] == kind and abs(near[1] - wh) <= slack_wh:
                last += way
            return last

        if slot not in self._last_runs.get((side, is_outage), ()):
            self._last_runs[side, is_outage] = range(end(-1), end(1) + 1)
        return self._last_runs[side, is_outage]

    def _rest_of(self, side: int, row: range, is_outage: bool) -> tuple[float, float] | None:
        """Return the Wh a second where a row still stands, and the share of that time left.

        None means that nothing has displaced it.
        """
        left_wh = left_s = standing_s = 0.0
        is_cut, flows_one_way = False, True
        for day, slot in (divmod(at, SLOTS_PER_DAY) for at in row):
            accounts, winners = self._contest(day)
            own = accounts[side]
            wh, seconds = _amounts(own, slot)
            if winners[slot] == side:
                if is_outage:
                    wh, seconds = own.bridged_wh[slot], own.bridged_s[slot]
                left_wh, left_s, standing_s = left_wh + wh, left_s + seconds, standing_s + seconds
                continue
            rival = self.day(day) or NOTHING if is_outage else accounts[1 - side]
            rival_wh, rival_s = _amounts(rival, slot)
            if is_outage:
                rival_wh, rival_s = rival_wh * seconds / rival_s if rival_s else wh, seconds
            left_wh, left_s = left_wh + wh - rival_wh, left_s + seconds - rival_s
            is_cut, flows_one_way = True, flows_one_way and min(wh, rival_wh) >= 0
        if not is_cut or not standing_s:
            return None
        # Finer readings that add up to more than the total leave the rest of it unknown.
        if left_s < 1 or (flows_one_way and left_wh < -1):
            return 0.0, 0.0
        return left_wh / standing_s, min(left_s / standing_s, 1.0)

    def _settled(self, slots: SlotDay, day: int, side: int, row: range, is_outage: bool) -> SlotDay:
        """Return a day in which a row's standing slots share what is left of its total."""
        if (rest := self._rest(side, row, is_outage)) is None:
            return slots
        (wh_per_s, share), slots, first = rest, copy_of(slots), day * SLOTS_PER_DAY
        winners = self._contest(day).winners
        for slot in range(max(row.start - first, 0), min(row.stop - first, SLOTS_PER_DAY)):
            if winners[slot] == side:
                slots.bridged_wh[slot] = wh_per_s * slots.bridged_s[slot]
                slots.bridged_s[slot] *= share
                if not is_outage:
                    slots.measured_wh[slot] = wh_per_s * slots.covered_s[slot]
                    slots.covered_s[slot] *= share
                    slots.step_s[slot] *= share > 0
        return slots


def _amounts(slots: SlotDay, slot: int) -> tuple[float, float]:
    wh = slots.measured_wh[slot] + slots.bridged_wh[slot]
    return wh, slots.covered_s[slot] + slots.bridged_s[slot]


def _qualities(slots: SlotDay) -> Iterator[_Quality]:
    return zip(known_s(slots), slots.covered_s, slots.step_s, strict=True)


def _is_as_good(rival: _Quality, own: _Quality) -> bool:
    """Better is better known, then better covered, then finer."""
    (rival_s, rival_covered_s, rival_step_s), (own_s, covered_s, step_s) = rival, own
    if own_s <= 0 or rival_s <= 0 or abs(own_s - rival_s) > _SLACK_S:
        return own_s > rival_s
    if abs(covered_s - rival_covered_s) > _SLACK_S:
        return covered_s > rival_covered_s
    return max(rival_step_s, SLOT_S) >= _FINER * step_s


def _joined(best: SlotDay, one: SlotDay, other: SlotDay) -> SlotDay:
    """Return `best` with both accounts in each slot where one ends and the other begins."""
    if is_measured_whole(one) or is_measured_whole(other):
        return best
    one_s, other_s = known_s(one), known_s(other)
    for slot, (a_s, b_s) in enumerate(zip(one_s, other_s, strict=True)):
        fit_together = 0 < a_s < WHOLE_S and 0 < b_s <= SLOT_S + 0.5 - a_s
        if fit_together and (
            _hands_over(one_s, other_s, slot) or _hands_over(other_s, one_s, slot)
        ):
            best = copy_of(best)
            for total, a, b in zip(*(astuple(s)[:4] for s in (best, one, other)), strict=True):
                total[slot] = a[slot] + b[slot]
    return best


def _hands_over(earlier_s: list[float], later_s: list[float], slot: int) -> bool:
    # Beyond the day's edges, each is taken to run as it would if they met there.
    before = slot == 0 or (earlier_s[slot - 1] > 0 and not later_s[slot - 1])
    after = slot == SLOTS_PER_DAY - 1 or (later_s[slot + 1] > 0 and not earlier_s[slot + 1])
    return before and after
