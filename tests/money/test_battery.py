"""Batteries on simulated flows and prices."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from dayshape.money.battery import Batteries, plan, run, self_use
from dayshape.money.prices import slot_costs

DAY = 288


def one(capacity_kwh, power_kw, efficiency):
    return Batteries(np.array([float(capacity_kwh)]), np.array([power_kw / 12]), efficiency)


def hourly(values):
    return np.repeat(np.asarray(values, float), 12)


def planned(battery, flow, forecast, buy, sell):
    """Return the grid's flow and what is left in the battery."""
    stored, grid = np.zeros(1), []
    for start in range(0, len(flow), DAY):
        day = slice(start, start + DAY)
        schedule = plan(battery, stored, forecast[day], buy[day, None], sell[day, None])
        drawn, stored = run(battery, schedule, stored, flow[day], np.ones(DAY, bool))
        grid.append(drawn[:, 0])
    return np.concatenate(grid), stored[0]


def by_self_use(battery, flow, known=None):
    known = np.ones(len(flow), bool) if known is None else known
    grid, stored = run(battery, self_use(battery, len(flow)), np.zeros(1), flow, known)
    return grid[:, 0], stored[0]


def simulated(seed, days=6):
    """Return a solar home's flow, a poor forecast of it, and prices that can be negative."""
    random = np.random.default_rng(seed)
    sun = np.tile(np.maximum(np.sin((np.arange(24) - 6) / 12 * np.pi), 0), days)
    load = random.gamma(1.5, 0.5, 24 * days)
    flow = hourly(load - sun * np.repeat(random.uniform(0, 4, days), 24)) / 12
    buy = hourly(0.15 + 0.2 * random.standard_normal(24 * days))
    return flow, hourly(0.75 - 2 * sun) / 12, buy, np.minimum(buy, 0.05)


def least_possible_cost(battery, flow, buy, sell):
    """One programme over every slot, with full knowledge: charge, discharge, import, export."""
    count, way = len(flow), battery.one_way
    eye, none = sparse.eye(count), sparse.csr_array((count, count))
    balance = sparse.block_array(
        [
            [-eye, eye, eye, -eye, none],
            [-way * eye, eye / way, none, none, eye - sparse.eye(count, k=-1)],
        ]
    )
    highest = [battery.most_kwh[0]] * 2 + [None, None, battery.capacity_kwh[0]]
    return linprog(
        np.r_[np.zeros(2 * count), buy, -sell, np.zeros(count)],
        A_eq=balance,
        b_eq=np.r_[flow, np.zeros(count)],
        bounds=[(0, high) for high in highest for _ in range(count)],
    ).fun


def test_self_use_stores_surplus_and_gives_it_back_less_the_losses():
    flow = hourly([0] * 10 + [-2] * 4 + [0] * 4 + [1] * 6) / 12

    grid, left = by_self_use(one(4.5, 3, 0.81), flow)

    # 5 of the 8 kWh fill it, and 4.05 come back.
    assert -grid[grid < 0].sum() == pytest.approx(3)
    assert grid[grid > 0].sum() == pytest.approx(6 - 4.05)
    assert left == pytest.approx(0)


def test_a_battery_is_idle_in_a_gap():
    flow = hourly([-2] + [1] * 23) / 12

    _, left = by_self_use(one(5, 5, 1), flow, known=np.arange(DAY) < 12)

    assert left == pytest.approx(2)


def test_a_plan_buys_in_the_cheap_hours_and_keeps_it_for_the_dearest():
    flow = hourly([1] * 24) / 12
    buy, sell = hourly([0.1] * 4 + [0.3] * 13 + [0.6] * 3 + [0.3] * 4), hourly([0] * 24)

    grid, _ = planned(one(3, 2, 1), flow, flow, buy, sell)

    by_hour = grid.reshape(24, 12).sum(axis=1)
    assert by_hour[:4].sum() == pytest.approx(7)
    assert by_hour[4:] == pytest.approx([1] * 13 + [0] * 3 + [1] * 4, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_at_flat_prices_a_plan_is_self_use_whatever_the_forecast(seed):
    flow, forecast, buy, _ = simulated(seed)
    battery = one(6, 3, 0.9)

    grid, _ = planned(battery, flow, forecast, np.full_like(buy, 0.3), np.full_like(buy, 0.08))

    assert grid == pytest.approx(by_self_use(battery, flow)[0], abs=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_a_battery_conserves_energy_within_its_limits(seed):
    flow, forecast, buy, sell = simulated(seed)
    sell = sell if seed % 2 else np.full_like(buy, 0.15)  # at times above the import price
    battery = one(2 + 2 * seed, 1 + seed, 0.8 + 0.04 * seed)

    for grid, left in (planned(battery, flow, forecast, buy, sell), by_self_use(battery, flow)):
        charged = grid - flow
        way = battery.one_way
        stored = np.cumsum(np.where(charged > 0, charged * way, charged / way))
        assert stored[-1] == pytest.approx(left, abs=1e-6)
        assert -1e-6 < stored.min() < stored.max() < battery.capacity_kwh[0] + 1e-6
        assert 0 < np.abs(charged).max() < battery.most_kwh[0] + 1e-9


@pytest.mark.parametrize("seed", range(5))
def test_a_plan_beats_self_use_and_never_hindsight(seed):
    flow, forecast, buy, sell = simulated(seed)
    battery = one(6, 3, 0.9)

    def cost(outcome):
        return slot_costs(outcome[0], buy, sell).sum()

    with_forecast = cost(planned(battery, flow, forecast, buy, sell))
    with_hindsight = cost(planned(battery, flow, flow, buy, sell))
    least = least_possible_cost(battery, flow, buy, sell)

    assert least - 1e-6 <= with_hindsight <= with_forecast < cost(by_self_use(battery, flow))
    saved, possible = (slot_costs(flow, buy, sell).sum() - c for c in (with_hindsight, least))
    assert saved > 0.8 * possible  # a plan sees no further than midnight


def test_cases_that_share_a_programme_do_not_affect_each_other():
    _, forecast, buy, sell = simulated(0, days=1)
    buys, sells = np.column_stack([buy, buy[::-1]]), np.column_stack([sell, sell[::-1]])
    both = Batteries(np.array([3.0, 9.0]), np.array([0.1, 0.3]), 0.9)
    stored, second = np.array([1.0, 2.0]), np.array([False, True])

    together = plan(both, stored, forecast, buys, sells)
    alone = plan(both[second], stored[1:], forecast, buys[:, 1:], sells[:, 1:])

    for name, limits in alone._asdict().items():
        assert getattr(together, name)[:, 1:] == pytest.approx(limits, abs=1e-6)


def test_a_sunny_day_keeps_nothing_back_from_the_evening_for_tomorrow():
    battery = Batteries(np.array([10.0]), np.array([5.0]), 0.9)
    flow_kwh = np.repeat([0.2, -3.0, 0.5], [10, 6, 8])
    import_price = np.repeat([0.26, 0.34, 0.26], [6, 15, 3])[:, None]

    schedule = plan(battery, np.zeros(1), flow_kwh, import_price, np.full((24, 1), 0.05))
    grid_kwh, _ = run(battery, schedule, np.zeros(1), flow_kwh, np.ones(24, bool))

    assert grid_kwh[16:, 0] == pytest.approx(0, abs=1e-6)
