"""Weather by the hour, the sun, and ranges by the hour. Every home here is simulated."""

from dataclasses import replace

import numpy as np
import pytest

from dayshape.analysis.days import report_rows
from dayshape.analysis.model import starter_model
from dayshape.forecast.backtest import Protocol, backtest, stand_in_weather
from dayshape.forecast.fitting import fit
from dayshape.forecast.issue import hindcast, issue
from dayshape.forecast.model import SUN, TEMPERATURE
from dayshape.forecast.series import Series
from tests.support.day_tables import FIRST_DATE
from tests.support.demand_homes import HOME, assert_sound, at, hourly_table, lived_in, terms_of

HOUR = np.arange(24)
CLEAR_SKY = 800 * np.sin((HOUR - 5.5) * np.pi / 13).clip(min=0) * (HOUR > 5)
DAYS = 70


def weather_of(days, column, values):
    weather = np.full((days, 24, 4), np.nan)
    weather[:, :, column] = values
    return weather


def air_c(days, mean_c):
    random = np.random.default_rng(3)
    wander = np.convolve(random.normal(0, 0.7, days * 24 + 29), np.ones(30), "valid")
    return mean_c + wander.reshape(days, 24) + 4 * np.sin((HOUR - 9) * np.pi / 12)


def sunshine(days):
    return CLEAR_SKY * np.random.default_rng(4).uniform(0.15, 1, (days, 1))


def next_day(power_kw, weather, coming, trained=True):
    """Forecast the day after `power_kw`, given its weather."""
    padded_kw = np.vstack([power_kw, np.full((3, 24), np.nan)])
    series = Series.of(FIRST_DATE, HOME.timezone, padded_kw, np.vstack([weather, *[coming] * 3]))
    series = replace(series, forecast_weather=series.observed_weather)
    starter = starter_model().forecaster()
    return issue(fit(series, starter) if trained else starter, series, at(len(power_kw)))[0]


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize(("mean_c", "harsh_c", "mild_c"), [(3, -10, 10), (24, 33, 20)])
def test_heating_and_cooling_fall_in_the_hours_that_cause_them(trained, mean_c, harsh_c, mild_c):
    outside_c = air_c(DAYS, mean_c)
    power_kw = lived_in(DAYS) + 0.1 * (np.abs(outside_c - 18) - 3).clip(min=0)
    weather = weather_of(DAYS, TEMPERATURE, outside_c)

    early, late = (
        next_day(power_kw, weather, weather_of(1, TEMPERATURE, np.repeat(halves, 12)), trained)
        for halves in ([harsh_c, mild_c], [mild_c, harsh_c])
    )

    moved_kwh = np.subtract(early.hourly_kwh, late.hourly_kwh)
    assert moved_kwh[:12].sum() > 0.1 * early.energy_kwh
    assert moved_kwh[12:].sum() < -0.05 * early.energy_kwh


@pytest.mark.parametrize("trained", [False, True])
def test_a_net_meter_follows_the_sun_and_names_it(trained):
    sun = sunshine(DAYS)
    power_kw, weather = lived_in(DAYS) - sun / 200, weather_of(DAYS, SUN, sun)

    dull, bright = (
        next_day(power_kw, weather, weather_of(1, SUN, share * CLEAR_SKY), trained)
        for share in (0.2, 0.95)
    )

    assert_sound(dull)
    true_kwh = 0.75 * CLEAR_SKY.sum() / 200
    assert 0.6 * true_kwh < dull.energy_kwh - bright.energy_kwh < 1.2 * true_kwh
    assert np.abs(np.subtract(dull.hourly_kwh, bright.hourly_kwh)[:5]).max() < 0.15
    by_rules = sum(rule.kwh for rule in dull.rules if "sunshine" in rule.text)
    assert by_rules + terms_of(dull).get("Sunshine", 0) > 0.3 * true_kwh


def test_a_cloudy_day_is_not_taken_for_a_change_in_use():
    sun = sunshine(30)
    sun[-1] = 0.2 * CLEAR_SKY
    unknown = weather_of(30, SUN, np.nan)

    terms = terms_of(next_day(0.2 - sun / 200, unknown, unknown[:1], trained=False))

    assert abs(terms.get("Use in the quietest hours", 0)) < 0.01
    assert terms["Sunshine on the last day"] > 0.5


@pytest.mark.parametrize("sun_is_known", [False, True])
def test_on_a_net_meter_a_dark_day_is_ordinary_and_a_heater_left_on_is_not(sun_is_known):
    sun = CLEAR_SKY * np.random.default_rng(4).uniform(0.75, 1, (DAYS, 1))
    sun[55] *= 0.1
    power_kw = lived_in(DAYS) - sun / 200
    power_kw[65, :6] += 2
    table = hourly_table(power_kw)
    if sun_is_known:
        table = replace(table, weather=weather_of(DAYS, SUN, sun))

    model = starter_model()
    expected = hindcast(model.forecaster(), table.series(HOME.country))
    dark, heated = report_rows(table, expected, model, np.array([55, 65]))

    assert not dark.unusual
    assert "allowing for the sun" in heated.reason


def test_the_backtest_gives_each_days_sunshine_an_error_of_a_fifth():
    weather = weather_of(1000, SUN, CLEAR_SKY)
    series = Series.of(FIRST_DATE, HOME.timezone, lived_in(1000), weather)

    assert (stand_in_weather(series)[:, 12, SUN] / CLEAR_SKY[12]).std() == pytest.approx(0.2, 0.1)


@pytest.mark.parametrize("issued", ["midnight", "noon"])
def test_the_hourly_range_holds_about_four_hours_in_five(issued):
    power_kw = 0.15 + np.random.default_rng(0).gamma(2, 0.1, (DAYS, 24)) * (1 + (HOUR > 16))
    series = Series.of(FIRST_DATE, HOME.timezone, power_kw)

    made = backtest(series, starter_model().forecaster(), Protocol(issued=issued, retrain_days=28))

    low, *_, high = np.array([each.hourly_quantiles_kwh for each in made]).swapaxes(0, 1)
    assert 0.74 < ((low <= power_kw[1:]) & (power_kw[1:] <= high)).mean() < 0.88


def test_hours_that_are_over_have_no_range():
    power_kw = lived_in(23)
    series = Series.of(FIRST_DATE, HOME.timezone, power_kw)

    today = issue(starter_model().forecaster(), series, at(20, 14))[0]

    low, *_, high = np.array(today.hourly_quantiles_kwh)
    assert low[:14] == pytest.approx(power_kw[20, :14], abs=0.001)
    assert high[:14] == pytest.approx(low[:14])
    assert (high[14:] > low[14:]).all()


def test_a_total_far_too_low_does_not_make_panels_export_at_night():
    sun = sunshine(DAYS)
    weather = weather_of(DAYS, TEMPERATURE, air_c(DAYS, 15))
    # The paper's rules go on expecting the sunny weeks' totals after the sun has gone.
    flow_kw = lived_in(DAYS) - np.where(np.arange(DAYS)[:, None] < 40, 8, 0.5) * sun / 1000
    series = Series.of(FIRST_DATE, HOME.timezone, flow_kw, weather)

    model = fit(series[:40], starter_model().forecaster(), paper=True)
    expected_kwh = hindcast(model, series, start=60).hourly_kwh

    assert (expected_kwh.sum(axis=1) < -10).all()
    assert expected_kwh[:, :5].min() >= 0
