"""Before against after, on simulated heated homes with a known change."""

from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from scipy.signal import lfilter

from dayshape.analysis.comparison import compare
from dayshape.errors import UserError
from dayshape.forecast.series import Series
from tests.money.test_costs import PayingHome
from tests.support.history_files import JUNE, times

FIRST = date(2024, 7, 1)
CHANGED = FIRST + timedelta(days=365)


def runs(random, days, persistence, spread):
    noise = random.normal(0, spread * np.sqrt(1 - persistence**2), days + 100)
    return lfilter([1], [1, -persistence], noise)[100:]


def simulated(seed):
    """Return a home whose second winter is 3 °C colder, and the true change of its use."""
    random = np.random.default_rng(seed)
    days = 730
    row = np.arange(days)
    season, after = np.cos(2 * np.pi * (row - 15) / 365), row >= 365
    temperature = 10 + 9 * season + runs(random, days, 0.75, 3) - 3 * after * (season < 0) * -season
    felt = lfilter([0.7], [1, -0.3], temperature - temperature[0]) + temperature[0]
    heating = random.uniform(0.3, 2) * np.maximum(random.uniform(13, 17) - felt, 0)
    usual = random.uniform(6, 12) * (1 + 0.15 * (row % 7 >= 5))
    habits = 1 + runs(random, days, random.uniform(0.3, 0.85), 0.1) + random.normal(0, 0.1, days)
    unchanged = usual * habits + heating * random.normal(1, 0.08, days)
    saved = after * heating * random.uniform(0, 0.4)
    truth = -saved.sum() / (usual + heating)[after].sum()
    weather = np.full((days, 24, 4), np.nan)
    weather[..., 0] = temperature[:, None]
    power_kw = np.outer(unchanged - saved, np.full(24, 1 / 24))
    return Series.of(FIRST, ZoneInfo("UTC"), power_kw, weather), truth


def test_a_known_change_is_found_through_a_colder_winter_and_the_range_holds_it():
    homes = [simulated(seed) for seed in range(120)]

    found = [(compare(use, CHANGED), truth) for use, truth in homes]

    misses = np.abs([one.change_share - truth for one, truth in found])
    assert np.quantile(misses, 0.9) < 0.03
    assert (
        0.85 <= np.mean([one.low_share <= truth <= one.high_share for one, truth in found]) < 0.99
    )


def test_a_few_cold_weeks_before_give_a_range_that_is_wide_but_not_wild():
    found = []
    for use, truth in map(simulated, range(120)):
        with suppress(UserError):
            found.append((compare(use[215:], CHANGED), truth))

    assert len(found) > 100
    assert max(one.high_kwh_per_day / one.expected_kwh_per_day for one, _ in found) < 0.5
    assert np.mean([one.low_share <= truth <= one.high_share for one, truth in found]) >= 0.85


def test_scaling_the_later_load_moves_the_answer_by_as_much():
    use, _ = simulated(0)
    scaled = replace(use, energy_kwh=use.energy_kwh * np.repeat([1, 0.85], 365)[:, None])

    plain, moved = (compare(one, CHANGED).change_share + 1 for one in (use, scaled))

    assert moved / plain == pytest.approx(0.85, abs=1e-3)


def test_summer_says_nothing_of_winter():
    use, _ = simulated(0)

    with pytest.raises(UserError, match="does not cover the weather since"):
        compare(use, FIRST + timedelta(days=60))


def test_a_net_flow_near_zero_has_no_share():
    use, _ = simulated(0)

    found = compare(replace(use, energy_kwh=use.energy_kwh - 30 / 24), CHANGED)

    assert found.change_share is None
    assert found.change_kwh_per_day == compare(use, CHANGED).change_kwh_per_day


def test_the_command_compares_the_stored_history(tmp_path):
    home, random = PayingHome(tmp_path), np.random.default_rng(0)
    temperature = np.repeat(random.uniform(0, 20, 80), 24)
    watts = (900 - 30 * temperature) * np.repeat([1, 0.8], 40 * 24) * random.normal(1, 0.1, 80 * 24)
    home.load(JUNE, watts.round())
    assert "weather fetch" in home.run("compare", "--date", "2025-07-30").stderr
    rows = zip(times(JUNE, 80 * 24), temperature.round(1), strict=True)
    lines = ["timestamp,temperature_c", *(f"{t.isoformat()},{c}" for t, c in rows)]
    home.run("import", home.write("weather.csv", lines))

    (found,) = home.json("compare", "--date", "2025-07-30")

    assert found["change_share"] == pytest.approx(-0.2, abs=0.01)
    assert "Use fell" in home.run("compare", "--date", "2025-07-30").output
    late_start = home.run("compare", "--date", "2025-07-30", "--since", "2025-08-01")
    assert "after --since" in late_start.stderr
    assert "within the history" in home.run("compare", "--date", "2020-01-01").stderr
