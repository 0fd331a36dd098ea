"""Lay two accounts of the same energy over each other, whether they came live or in files.

Each slot is taken from the better account. Where that displaces part of a coarse row, such as a
day's total or a counter's rise over an outage, the rest of the row gets what is left of its total.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from math import isnan, nan
from typing import Final

from msgspec.structs import astuple

from dayshape.metering.slots import NOTHING, WHOLE_S, chosen, copy_of, energy_wh, known_s
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S, SLOTS_PER_DAY, SlotDay

# Stamps jitter, so a step must be clearly shorter to count as finer.
FINER: Final = 0.8
_SLACK_S: Final = 5.0

# One account's slots by UTC day.
Account = Callable[[int], SlotDay | None]


def layered(
    lower: Account,
    upper: Account,
    *,
    replaces: bool = False,
    is_copy: bool = False,
    fills: bool = False,
) -> Account:
    """Return the two as one. `upper` wins a tie, and with `replaces` whatever it knows.

    With `is_copy`, `lower` may have been made from `upper`, so only its whole slots can win.
    With `fills`, it takes each outage of `upper` whole, since two spreads of one do not add up.
    """
    if fills:
        return _Filling(lower, upper).settled_day
    return _Layers(lower, upper, replaces, _outdoes_copy if is_copy else _is_as_good).day


class _Layers:
    _WITH_ROWS: tuple[int, ...] = (0, 1)  # the accounts whose coarse rows keep their totals

    def __init__(
        self,
        lower: Account,
        upper: Account,
        replaces: bool,
        wins: Callable[[Sequence[float], Sequence[float]], bool],
    ) -> None:
        self._accounts, self._replaces, self._wins = (lower, upper), replaces, wins
        self._contest = lru_cache(64)(self._choose)
        self._remainder = lru_cache(64)(self._left_of_row)
        self._runs = [range(0), range(0)]
        self.day = lru_cache(8)(self._day)

    def _choose(self, day: int) -> tuple[SlotDay, SlotDay, list[bool]]:
        """Return both accounts, and for each slot whether the upper is better."""
        lower, upper = (account(day) or NOTHING for account in self._accounts)
        if self._replaces or lower is NOTHING or upper is NOTHING:
            return lower, upper, [seconds > 0 for seconds in known_s(upper)]
        rivals = (zip(known_s(s), s.covered_s, s.step_s, strict=True) for s in (lower, upper))
        return lower, upper, list(map(self._wins, *rivals))

    def _day(self, day: int) -> SlotDay | None:
        lower, upper = (account(day) for account in self._accounts)
        if lower is None or upper is None:
            # A row may still reach into a day on which the other account has readings.
            only = lower or upper
            if only is None or self._replaces or max(only.step_s[0], only.step_s[-1]) <= SLOT_S:
                return only
            other = self._accounts[upper is None]
            if max(only.step_s) <= DAY_S and not (other(day - 1) or other(day + 1)):
                return only
        *both, choices = self._contest(day)
        best = merged = chosen(both, choices)
        for which in self._WITH_ROWS if not self._replaces else ():
            for row in self._rows(which, day, both[which], choices):
                if (left := self._remainder(which, row.start, row.stop)) is not None:
                    merged = copy_of(merged) if merged is best else merged
                    _rescale(merged, day, row, [choice == which for choice in choices], *left)
        return joined(merged, lower, upper) if lower and upper else merged

    def _rows(self, which: int, day: int, slots: SlotDay, choices: list[bool]) -> Iterator[range]:
        """Yield an account's coarse rows that stand in part of a day, in slots since the epoch."""
        if max(slots.step_s) < 2 * SLOT_S or which not in choices:
            return
        is_contested = min(choices) != max(choices)
        slot, first = 0, day * SLOTS_PER_DAY
        while slot < SLOTS_PER_DAY:
            length = round(slots.step_s[slot] / SLOT_S)
            may_leave_day = slot < length - 1 or slot + length > SLOTS_PER_DAY
            if length < 2 or choices[slot] != which or not (is_contested or may_leave_day):
                slot += 1
                continue
            if not is_contested and not self._has_rival(which, first + slot, length):
                slot += 1 if length < SLOTS_PER_DAY else SLOTS_PER_DAY - 1
                continue
            run = self._run(which, first + slot)
            start = first + slot - (first + slot - run.start) % length
            row = range(start, min(start + length, run.stop))
            yield row
            slot = row.stop - first

    def _has_rival(self, which: int, index: int, length: int) -> bool:
        days = range(
            (index - length + 1) // SLOTS_PER_DAY, (index + length - 1) // SLOTS_PER_DAY + 1
        )
        return any(self._accounts[1 - which](day) for day in days)

    def _run(self, which: int, index: int) -> range:
        """Return the slots around one that are just like it: a row, or several equal ones."""
        if index in self._runs[which]:
            return self._runs[which]
        account = self._accounts[which]
        own, slot = account(index // SLOTS_PER_DAY) or NOTHING, index % SLOTS_PER_DAY
        step_s, wh = own.step_s[slot], own.measured_wh[slot] + own.bridged_wh[slot]

        def last_alike(way: int) -> int:
            at, slots = index, own
            while True:
                day, near = divmod(at + way, SLOTS_PER_DAY)
                if day != at // SLOTS_PER_DAY:
                    slots = account(day) or NOTHING
                near_wh = slots.measured_wh[near] + slots.bridged_wh[near]
                if slots.step_s[near] != step_s or abs(near_wh - wh) > 1e-4 + 1e-6 * abs(wh):
                    return at
                at += way

        self._runs[which] = range(last_alike(-1), last_alike(1) + 1)
        return self._runs[which]

    def _left_of_row(self, which: int, start: int, stop: int) -> tuple[float, float] | None:
        """Return the Wh for each slot in which a row stands, and the share of their time left."""
        left_wh = left_s = own_s = 0.0
        standing, flows_one_way = 0, True
        for day in range(start // SLOTS_PER_DAY, (stop - 1) // SLOTS_PER_DAY + 1):
            *both, choices = self._contest(day)
            own, first = both[which], day * SLOTS_PER_DAY
            for slot in range(max(start - first, 0), min(stop - first, SLOTS_PER_DAY)):
                wh, seconds = _amounts(own, slot)
                left_wh, left_s = left_wh + wh, left_s + seconds
                if choices[slot] == which:
                    standing, own_s = standing + 1, own_s + seconds
                    continue
                rival_wh, rival_s = _amounts(both[1 - which], slot)
                left_wh, left_s = left_wh - rival_wh, left_s - rival_s
                flows_one_way = flows_one_way and min(wh, rival_wh) >= 0
        if standing == stop - start:
            return None
        # Finer readings that add up to more than the total leave the rest of it unknown.
        if left_s < 1 or (flows_one_way and left_wh < -1):
            return 0.0, 0.0
        return left_wh / standing, min(left_s / own_s, 1.0)


class _Filling(_Layers):
    """An outage keeps its total as a row does, but starts and ends inside slots."""

    _WITH_ROWS = (0,)

    def __init__(self, fill: Account, own: Account) -> None:
        super().__init__(fill, own, False, _needs_no_filling)
        self._outage, self._unfilled_w = range(0), lru_cache(64)(self._left_of_outage)
        self.settled_day = lru_cache(8)(self._settled_day)

    def _settled_day(self, day: int) -> SlotDay | None:
        laid, own = self.day(day), self._accounts[1](day)
        if laid is None or own is None or not any(own.bridged_s):
            return laid
        settled = copy_of(laid)
        for slot, stands in enumerate(self._contest(day)[2]):
            if stands and own.bridged_s[slot]:
                watts = self._unfilled_w(self._outage_at(day * SLOTS_PER_DAY + slot))
                if watts is not None:
                    settled.bridged_s[slot] *= not isnan(watts)
                    settled.bridged_wh[slot] = (
                        0 if isnan(watts) else watts * own.bridged_s[slot] / HOUR_S
                    )
        return settled

    def _outage_at(self, index: int) -> range:
        def is_outside(at: int) -> bool:
            day, slot = divmod(at, SLOTS_PER_DAY)
            return not self._contest(day)[1].bridged_s[slot]

        if index not in self._outage:
            before, after = (next(filter(is_outside, count(index, way))) for way in (-1, 1))
            self._outage = range(before + 1, after)
        return self._outage

    def _left_of_outage(self, outage: range) -> float | None:
        """Return the watts of its unfilled time: None if all is, NaN if the fill exceeds it."""
        left_wh = left_s = 0.0
        is_cut, flows_one_way = False, True
        for day, slot in (divmod(index, SLOTS_PER_DAY) for index in outage):
            _, own, choices = self._contest(day)
            if choices[slot]:
                left_wh, left_s = left_wh + own.bridged_wh[slot], left_s + own.bridged_s[slot]
                continue
            (wh, seconds), (fill_wh, fill_s) = (
                _amounts(slots, slot) for slots in (own, self.day(day) or NOTHING)
            )
            left_wh += wh - (fill_wh * seconds / fill_s if fill_s else wh)
            is_cut, flows_one_way = True, flows_one_way and min(wh, fill_wh) >= 0
        if not is_cut:
            return None
        return nan if flows_one_way and left_wh < -1 else left_wh * HOUR_S / left_s


def _amounts(slots: SlotDay, slot: int) -> tuple[float, float]:
    wh = slots.measured_wh[slot] + slots.bridged_wh[slot]
    return wh, slots.covered_s[slot] + slots.bridged_s[slot]


def _is_as_good(rival: Sequence[float], own: Sequence[float]) -> bool:
    """Better is better known, then better covered, then finer."""
    (rival_s, rival_covered_s, rival_step_s), (own_s, covered_s, step_s) = rival, own
    if own_s <= 0 or rival_s <= 0 or abs(own_s - rival_s) > _SLACK_S:
        return own_s > rival_s
    if abs(covered_s - rival_covered_s) > _SLACK_S:
        return covered_s > rival_covered_s
    return max(rival_step_s, SLOT_S) >= FINER * step_s


def _needs_no_filling(fill: Sequence[float], own: Sequence[float]) -> bool:
    return own[1] >= WHOLE_S or (fill[0] < WHOLE_S and _is_as_good(fill, own))


def _outdoes_copy(copy: Sequence[float], own: Sequence[float]) -> bool:
    return own[0] > 0 and (copy[1] < WHOLE_S or _is_as_good(copy, own))


def _rescale(
    slots: SlotDay, day: int, row: range, stands: list[bool], wh: float, share: float
) -> None:
    first = day * SLOTS_PER_DAY
    for slot in range(max(row.start - first, 0), min(row.stop - first, SLOTS_PER_DAY)):
        if stands[slot] and (seconds := _amounts(slots, slot)[1]):
            slots.measured_wh[slot] = wh * slots.covered_s[slot] / seconds
            slots.bridged_wh[slot] = wh * slots.bridged_s[slot] / seconds
            slots.covered_s[slot] *= share
            slots.bridged_s[slot] *= share
            slots.step_s[slot] *= share > 0


def joined(best: SlotDay, one: SlotDay, other: SlotDay) -> SlotDay:
    """Return `best` with both accounts in each slot where one ends and the other begins."""
    one_s, other_s = known_s(one), known_s(other)
    merged = best
    for slot, (a_s, b_s) in enumerate(zip(one_s, other_s, strict=True)):
        if not (0 < a_s < WHOLE_S and 0 < b_s <= SLOT_S + 0.5 - a_s):
            continue
        if _hands_over(one_s, other_s, slot) or _hands_over(other_s, one_s, slot):
            merged = copy_of(merged) if merged is best else merged
            for total, a, b in zip(*(astuple(s)[:4] for s in (merged, one, other)), strict=True):
                total[slot] = a[slot] + b[slot]
    return merged


def _hands_over(earlier_s: list[float], later_s: list[float], slot: int) -> bool:
    # Beyond the day's edges, each is taken to run as it would if they met there.
    before = slot == 0 or (earlier_s[slot - 1] > 0 and not later_s[slot - 1])
    return before and (
        slot == SLOTS_PER_DAY - 1 or (later_s[slot + 1] > 0 and not earlier_s[slot + 1])
    )


def is_same_load(one: SlotDay, other: SlotDay) -> bool:
    """Say whether two accounts rise and fall together so closely that they are of one device."""
    shared = [
        (a_wh, b_wh)
        for a_wh, b_wh, a_s, b_s in zip(
            energy_wh(one), energy_wh(other), known_s(one), known_s(other), strict=True
        )
        if a_s and b_s
    ]
    total_wh = sum(a_wh + b_wh for a_wh, b_wh in shared)
    is_level = abs(sum(a_wh - b_wh for a_wh, b_wh in shared)) < 0.05 * total_wh
    return is_level and sum(abs(a_wh - b_wh) for a_wh, b_wh in shared) < 0.3 * total_wh
