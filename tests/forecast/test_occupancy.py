"""One-off days, empty houses, and what residents announce."""

import numpy as np
import pytest

from dayshape.analysis.model import starter_model
from dayshape.records.results import Announcements
from tests.support.day_tables import date_of
from tests.support.demand_homes import (
    BASE_KW,
    USUAL_KWH,
    StoredHome,
    assert_sound,
    at,
    empty,
    hindcast_of,
    hourly_table,
    lived_in,
    own_model,
    terms_of,
)

EMPTY_KWH = 24 * BASE_KW


@pytest.mark.parametrize("start", [1, 13, 21])
@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("steady", [False, True])
def test_one_car_charge_stays_out_of_later_forecasts(tmp_path, start, trained, steady):
    hours = np.full((17, 24), USUAL_KWH / 24) if steady else lived_in(17)
    hours[13, start : start + 3] += 11
    stored = StoredHome(tmp_path, hours)
    model = own_model(hourly_table(hours[:14])) if trained else None

    for now in (at(14), at(14, 12), at(16)):
        for forecast in stored.outlook(now, model).days:
            assert forecast.energy_kwh == pytest.approx(USUAL_KWH, rel=0.08)
            assert max(forecast.hourly_kwh) < 2
            assert forecast.class_edges_kwh[2] < 1.5 * USUAL_KWH


def test_a_charge_across_midnight_is_a_one_off_too(tmp_path):
    hours = lived_in(22)
    hours[20, 22:] += 11
    hours[21, :2] += 11

    for forecast in StoredHome(tmp_path, hours).outlook(at(22)).days:
        assert forecast.energy_kwh == pytest.approx(USUAL_KWH, rel=0.1)


def test_a_rise_that_lasts_is_followed(tmp_path):
    hours = lived_in(34)
    hours[30:] += 1

    today = StoredHome(tmp_path, hours).outlook(at(34)).days[0]

    assert today.energy_kwh > USUAL_KWH + 0.65 * 24


def test_a_charge_every_saturday_is_expected(tmp_path):
    hours = lived_in(82)
    hours[5::7, 1:4] += 7

    made = StoredHome(tmp_path, hours).outlook(at(82), own_model(hourly_table(hours)))

    saturday, sunday, _ = made.days
    assert saturday.energy_kwh > USUAL_KWH + 0.6 * 21
    assert np.argmax(saturday.hourly_kwh) in (1, 2, 3)
    assert sunday.energy_kwh == pytest.approx(USUAL_KWH, rel=0.15)


def test_an_empty_house_is_recognised(tmp_path):
    today = StoredHome(tmp_path, np.vstack([lived_in(40), empty(3)])).outlook(at(43)).days[0]

    assert today.seems_empty
    assert today.energy_kwh < 1.5 * EMPTY_KWH
    assert terms_of(today)["Empty house"] < 0


@pytest.mark.parametrize("share", [0.3, 0.45])
def test_the_days_between_an_unmetered_cars_charges_do_not_seem_empty(share):
    hours = lived_in(140)
    hours[np.random.default_rng(2).random(140) < share, 18:22] += 7

    assert not hindcast_of(hourly_table(hours), starter_model()).empty[14:].any()


@pytest.mark.parametrize("days_away", [4, 14, 42])
def test_the_forecast_recovers_on_the_evening_of_the_return(tmp_path, days_away):
    back = 60 + days_away
    hours = lived_in(back + 2)
    hours[60:back] = empty(days_away)
    hours[back, :16] = BASE_KW
    stored = StoredHome(tmp_path, hours)

    evening, tomorrow, _ = stored.outlook(at(back, 20)).days
    next_day = stored.outlook(at(back + 1)).days[0]

    assert evening.remaining_kwh == pytest.approx(hours[:60, 20:].sum() / 60, rel=0.3)
    assert tomorrow.energy_kwh == pytest.approx(USUAL_KWH, rel=0.15)
    assert next_day.energy_kwh == pytest.approx(USUAL_KWH, rel=0.15)
    assert not next_day.seems_empty


def test_announced_days_away_drop_to_the_base_load_and_the_return_does_not(tmp_path):
    stored = StoredHome(tmp_path, np.vstack([lived_in(30), empty(10)]))
    stored.announce(away=[date_of(row) for row in range(30, 40)])

    at_home, first_away, _ = stored.outlook(at(29, 12)).days
    _, last_away, back = stored.outlook(at(38, 12)).days

    for forecast in (first_away, last_away):
        assert_sound(forecast)
        assert forecast.away
        assert forecast.energy_kwh == pytest.approx(EMPTY_KWH, rel=0.25)
        assert terms_of(forecast)["Announced away"] < -5
        assert forecast.high_kwh < 0.5 * USUAL_KWH
    for forecast in (at_home, back):
        assert not forecast.away
        assert forecast.energy_kwh == pytest.approx(USUAL_KWH, rel=0.1)


def test_the_hours_of_a_day_announced_away_reach_no_later_forecast(tmp_path):
    forecasts = []
    for factor in (1, 4):
        stored = StoredHome(tmp_path / str(factor), np.vstack([lived_in(30), factor * empty(3)]))
        stored.announce(away=[date_of(row) for row in range(30, 33)])
        forecasts.append(stored.outlook(at(32, 12)).days[1].energy_kwh)

    assert forecasts[0] == pytest.approx(forecasts[1], abs=0.01)


def test_an_announced_extra_is_added_once_and_not_learned(tmp_path):
    hours = lived_in(32)
    hours[30, 8:10] += 2.5
    stored = StoredHome(tmp_path, hours)
    plain = stored.outlook(at(29, 12)).days[1]
    stored.announce(extra_kwh={date_of(30): 5})

    ahead = stored.outlook(at(29, 12)).days[1]
    after_use = stored.outlook(at(30, 14)).days[0]
    next_day = stored.outlook(at(31)).days[0]

    assert_sound(ahead)
    assert terms_of(ahead)["Announced extra"] == pytest.approx(5, abs=0.002)
    assert ahead.energy_kwh == pytest.approx(plain.energy_kwh + 5, abs=0.002)
    assert after_use.energy_kwh == pytest.approx(USUAL_KWH + 5, abs=1)
    assert next_day.energy_kwh == pytest.approx(USUAL_KWH, rel=0.06)


def test_an_extra_that_never_came_is_not_squeezed_into_the_last_minutes(tmp_path):
    stored = StoredHome(tmp_path, lived_in(11))
    stored.announce(extra_kwh={date_of(10): 60})

    assert stored.outlook(at(10, 23, 50)).days[0].remaining_kwh < 2.5


def test_the_day_of_leaving_does_not_pass_for_an_empty_one(tmp_path):
    stored = StoredHome(tmp_path, lived_in(31))
    stored.announce(away=[date_of(row) for row in range(30, 40)])

    leaving, next_day, _ = stored.outlook(at(30, 14)).days

    assert max(next_day.hourly_kwh) <= 1.2 * max(leaving.hourly_kwh[:5])


def test_announced_days_away_do_not_shape_the_classes():
    hours = np.vstack([lived_in(30), empty(30)])
    away = Announcements(away=[date_of(row) for row in range(30, 60)])

    model = own_model(hourly_table(hours), announcements=away)

    assert model.demand.class_edges_kwh[0] > 0.8 * USUAL_KWH


@pytest.mark.parametrize("missing_h", [0, 6])
def test_missing_readings_are_no_sign_that_the_residents_are_back(tmp_path, missing_h):
    hours = np.vstack([lived_in(40), empty(6)])
    hours[-1, 24 - missing_h :] = np.nan

    for forecast in StoredHome(tmp_path, hours).outlook(at(46, 8)).days[:2]:
        assert forecast.seems_empty
        assert forecast.energy_kwh < 0.55 * USUAL_KWH
