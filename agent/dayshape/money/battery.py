"""Batteries run against a home's real flow: by self-use, or by a plan made each midnight.

Arrays hold a column for each case, so that all cases share one pass and one linear programme a day.
A flow is the kWh that the home draws from the grid in a slot without a battery; export is negative.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from dayshape.arrays import Flags, Floats

# Shares of the day's mean price. Of equal plans, the one that acts least and soonest wins, as
# self-use would; and energy left at midnight is worth clearly more or less than any such tie.
TIE_SHARE: Final = 1e-4
MARGIN_SHARE: Final = 1e-3
NEGLIGIBLE_KWH: Final = 1e-6
SUNNY_SHARE: Final = 0.25  # of a battery, that a day's surplus would fill


@dataclass(frozen=True)
class Batteries:
    capacity_kwh: Floats  # (cases,), usable
    most_kwh: Floats  # (cases,), in or out in one slot, on the house's side
    efficiency: float  # of the round trip; charging and discharging lose alike

    @property
    def one_way(self) -> float:
        return float(self.efficiency**0.5)

    def __getitem__(self, cases: Flags) -> "Batteries":
        return Batteries(self.capacity_kwh[cases], self.most_kwh[cases], self.efficiency)


class Schedule(NamedTuple):
    """Limits on the stored kWh at the end of each slot, (slots, cases). Between them is self-use.

    A plan is run as limits and not as powers, since the real load is never the forecast one.
    """

    charge_to: Floats  # below this, charge from the grid
    keep: Floats  # do not discharge below this
    fill_to: Floats  # do not take surplus above this
    sell_to: Floats  # above this, discharge to the grid


def self_use(batteries: Batteries, slots: int) -> Schedule:
    full = np.tile(batteries.capacity_kwh, (slots, 1))
    return Schedule(np.zeros_like(full), np.zeros_like(full), full, full.copy())


def run(
    batteries: Batteries, schedule: Schedule, stored_kwh: Floats, flow_kwh: Floats, known: Flags
) -> tuple[Floats, Floats]:
    """Return the grid's flow (slots, cases), and what is stored at the end. A gap is spent idle."""
    one_way = batteries.one_way
    wanted = np.where(flow_kwh > 0, -flow_kwh / one_way, -flow_kwh * one_way)
    rise, fall = batteries.most_kwh * one_way, batteries.most_kwh / one_way
    levels = np.empty((len(flow_kwh) + 1, len(stored_kwh)))
    levels[0] = level = stored_kwh
    least, most = np.minimum, np.maximum
    for slot, (change, is_known, charge_to, keep, fill_to, sell_to) in enumerate(
        zip(wanted.tolist(), known.tolist(), *schedule, strict=True), 1
    ):
        if is_known:
            target = most(level + change, most(charge_to, least(level, keep)))
            target = least(target, least(sell_to, most(level, fill_to)))
            level = least(most(target, level - fall), level + rise)
        levels[slot] = level
    gained = np.diff(levels, axis=0)
    return flow_kwh[:, None] + np.where(gained > 0, gained / one_way, gained * one_way), level


def plan(
    batteries: Batteries,
    stored_kwh: Floats,
    forecast_kwh: Floats,
    import_price: Floats,
    export_price: Floats,
) -> Schedule:
    """Schedule one day from its forecast flow (slots,) and its prices (slots, cases)."""
    one_way, capacity = batteries.one_way, batteries.capacity_kwh
    slots, cases = import_price.shape
    # Slots with the same prices and direction are one period, which keeps the programme small.
    begins = np.ones((cases, slots), bool)
    begins[:, 1:] = (np.diff(import_price.T) != 0) | (np.diff(export_price.T) != 0)
    begins[:, 1:] |= np.diff(forecast_kwh > 0)
    firsts, period = np.flatnonzero(begins), np.cumsum(begins).reshape(cases, slots) - 1
    case, first_slot = np.divmod(firsts, slots)

    # A period has four moves, in stored kWh: take surplus, buy, serve the load, sell.
    most = batteries.most_kwh[:, None]
    surplus, demand = np.clip(-forecast_kwh, 0, most), np.clip(forecast_kwh, 0, most)
    moves = [surplus * one_way, (most - surplus) * one_way]
    moves += [demand / one_way, (most - demand) / one_way]
    limits = np.add.reduceat(np.reshape(moves, (4, -1)), firsts, axis=1)
    buy, sell = import_price[first_slot, case], export_price[first_slot, case]
    costs = _move_costs(limits, buy, sell, one_way)
    scale = np.abs(import_price).mean(axis=0) + np.abs(export_price).mean(axis=0) + 1e-9
    is_sunny = surplus.sum(axis=1) > SUNNY_SHARE * capacity
    leftover_value = _leftover_value(import_price, MARGIN_SHARE * scale, is_sunny, one_way)
    opens = first_slot == 0
    closes = np.roll(opens, -1)
    (taken, bought, served, sold), level = _cheapest(
        costs / scale[case] + TIE_SHARE * (1 + first_slot / slots),
        limits,
        opens,
        stored_kwh[case] * opens,
        capacity[case],
        (leftover_value / scale)[case] * closes,
    )

    # Serving the load must leave what the plan spends later at a better price, less what it adds.
    place = np.arange(len(case)) - np.flatnonzero(opens)[case]
    gains, spent, added = np.zeros((3, cases, place.max() + 2))
    gains[case, place], spent[case, place] = -costs[2], served + sold
    added[case, place] = taken + bought
    gains[:, -1], spent[:, -1] = leftover_value, level[closes]
    later = np.arange(gains.shape[1]) > place[:, None]
    dearer = gains[case] > (buy * one_way)[:, None] + 1e-12
    needed = np.cumsum(later * (dearer * spent[case] - added[case]), axis=1).max(axis=1)

    sells = sold > NEGLIGIBLE_KWH
    holds_back = sells | (taken < limits[0] - NEGLIGIBLE_KWH)
    by_period = (
        np.where(bought > NEGLIGIBLE_KWH, level, 0),
        np.clip(needed, 0, level),
        np.where(holds_back, level, capacity[case]),
        np.where(sells, level, capacity[case]),
    )
    return Schedule(*(limit[period.T] for limit in by_period))


def _move_costs(limits: Floats, buy: Floats, sell: Floats, one_way: float) -> Floats:
    """Each further kWh must cost no less than the last, or the plan would buy and sell at once."""
    take = np.where(limits[0] > 0, sell, buy) / one_way
    serve = np.minimum(np.where(limits[2] > 0, buy, sell) * one_way, take)
    bought, sold = np.maximum(buy / one_way, take), np.minimum(sell * one_way, serve)
    return np.array([take, bought, -serve, -sold])


def _leftover_value(buy: Floats, margin: Floats, is_sunny: Flags, one_way: float) -> Floats:
    """Tomorrow's prices are unknown. What is left saves buying at the cheapest, if that pays."""
    cheapest: Floats = buy.min(axis=0)
    value: Floats = np.minimum(cheapest / one_way + margin, buy.mean(axis=0) * one_way - margin)
    # After a sunny day the next may refill it for nothing, so no load goes unserved for its sake.
    return np.where(is_sunny, np.minimum(value, cheapest * one_way - margin), value)


def _cheapest(
    costs: Floats, limits: Floats, opens: Flags, start_kwh: Floats, capacity: Floats, value: Floats
) -> tuple[Floats, Floats]:
    """Return the moves (4, periods), and the kWh stored after each period, which earn `value`."""
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import csc_array

    count = len(opens)
    rows, follows = np.arange(count), np.flatnonzero(~opens)
    # What is stored after a period is what was stored before it, plus its moves.
    balance = csc_array(
        (
            np.r_[np.repeat([-1.0, -1, 1, 1, 1], count), -np.ones(len(follows))],
            (np.r_[np.tile(rows, 5), follows], np.r_[0 : 5 * count, 4 * count + follows - 1]),
        )
    )
    highest = np.r_[limits.ravel(), capacity]
    found = milp(
        np.r_[costs.ravel(), -value],
        constraints=LinearConstraint(balance, start_kwh, start_kwh),
        bounds=Bounds(0, highest),
        options={"presolve": False},
    )
    if found.x is None:
        raise ArithmeticError(f"no battery plan was found: {found.message}")
    solved = np.clip(found.x, 0, highest).reshape(5, count)
    return solved[:4], solved[4]
