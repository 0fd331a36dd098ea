from datetime import date, timedelta

import numpy as np
import pytest

from dayshape.analysis.base_load import base_loads

FIRST = date(2025, 6, 1)
DAY = np.arange(730)
RANDOM = np.random.default_rng(0)
NOISE_W = RANDOM.normal(0, 8, 730).clip(-20, 20)
SPELLS_C = np.convolve(RANDOM.normal(0, 1.5, 734), np.ones(5), "valid")
TEMPERATURE_C = 10 + 9 * np.cos((DAY - 45) * 2 * np.pi / 365) + SPELLS_C
HEAT_PUMP_W = 60 * np.maximum(15 - TEMPERATURE_C, 0)


def judged(added_w, temperature_c=np.nan, evening_w=800, days=slice(None)):
    """Judge a home with 200 W always on, and busy evenings."""
    hourly_w = (200 + NOISE_W + added_w)[:, None] + np.outer(
        evening_w + 0 * DAY, np.arange(24) > 15
    )
    hourly_w, temperature_c = hourly_w[days], (temperature_c + 0.0 * DAY)[days]
    return base_loads(hourly_w, np.zeros(len(hourly_w), bool), temperature_c, FIRST)


@pytest.mark.parametrize("temperature_c", [TEMPERATURE_C, np.nan], ids=["weather", "no weather"])
def test_a_heat_pump_is_not_always_on_and_raises_no_notice(temperature_c):
    power_w, changes = judged(HEAT_PUMP_W, temperature_c)

    assert HEAT_PUMP_W.max() > 1000
    assert power_w[30:] == pytest.approx(200, abs=30)
    assert not changes


@pytest.mark.parametrize("temperature_c", [TEMPERATURE_C, np.nan], ids=["weather", "no weather"])
def test_a_heated_home_first_seen_in_winter_has_no_base_load_until_spring(temperature_c):
    power_w, _ = judged(HEAT_PUMP_W, temperature_c, days=slice(200, 500))

    assert np.isnan(power_w[10:60]).all()
    assert np.nanmax(power_w[10:]) < 230
    assert np.isfinite(power_w[-100:]).all()


def test_gentle_heating_is_known_by_the_weather_that_it_follows():
    power_w, _ = judged(HEAT_PUMP_W / 8, TEMPERATURE_C, days=slice(200, 260))

    assert np.isnan(power_w[20:]).all()


def test_nights_that_are_never_steady_have_a_base_load_once_no_season_explains_them():
    power_w, _ = judged(np.random.default_rng(1).uniform(0, 600, 730))

    assert np.isfinite(power_w[240:]).all()


@pytest.mark.parametrize(("step_w", "wait_days"), [(80, 9), (-60, 20)])
def test_a_step_gets_one_notice_and_base_load_follows_it(step_w, wait_days):
    power_w, changes = judged(step_w * (DAY >= 70))

    assert list(changes) == list(range(70 + wait_days, 112))
    (text,) = {change.text for change in changes.values()}
    assert text.startswith(f"Base load {'up' if step_w > 0 else 'down'}")
    assert changes[111].since == FIRST + timedelta(days=70)
    assert changes[111].change_w == pytest.approx(step_w, abs=8)
    assert power_w[80:] == pytest.approx(200 + step_w, abs=30)


def test_a_step_is_dated_across_missing_days_and_its_notice_ends_with_it():
    _, changes = judged(np.where(DAY % 4 == 0, np.nan, 80 * (abs(DAY - 80) <= 10)))

    assert {change.since for change in changes.values()} == {FIRST + timedelta(days=70)}
    assert max(changes) < 94


@pytest.mark.parametrize(
    ("added_w", "evening_w"),
    [
        (0, 800),
        (3 * DAY, 800),
        (-100 * (abs(DAY - 80) < 8), 800),
        (-60 * (abs(DAY - 80) < 20), 800 * (abs(DAY - 80) >= 20)),
        (2500 * (abs(DAY - 80) < 4), 800),
        (np.nan, 800),
    ],
    ids=["steady", "a slope", "a fortnight", "a long holiday", "a bad week", "unknown"],
)
def test_anything_else_is_no_lasting_change(added_w, evening_w):
    assert not judged(added_w, evening_w=evening_w)[1]


def test_a_day_is_judged_on_the_days_up_to_it():
    added_w = HEAT_PUMP_W + 90 * (DAY >= 60)
    all_w, all_changes = judged(added_w, TEMPERATURE_C)

    for days in (5, 10, 11, 65, 75, 200):
        power_w, changes = judged(added_w, TEMPERATURE_C, days=slice(days))
        assert power_w == pytest.approx(all_w[:days], nan_ok=True)
        assert changes == {row: each for row, each in all_changes.items() if row < days}
