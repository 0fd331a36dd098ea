from datetime import datetime, timedelta
from types import SimpleNamespace
from typing import get_args

import pytest

from dayshape.publishing import sensors
from dayshape.publishing.curve import load_curve
from dayshape.records.results import DEMAND_CLASSES, AgainstRecent, PartForecast
from tests.support.daemon import BERLIN
from tests.support.results import health, result

NOON = datetime(2026, 6, 10, 12, tzinfo=BERLIN)


def summarise(found, now, parts=(), currency=None):
    curve = found and load_curve(found.outlook, BERLIN)
    current = sensors.current(found, curve, health(now), BERLIN)
    return sensors.summary(sensors.home_sensors(parts, currency), current)


def summary(issued=NOON, minutes_later=0, **changes):
    now = issued + timedelta(minutes=minutes_later)
    return SimpleNamespace(**summarise(result(issued, **changes), now))


def test_nothing_is_claimed_before_a_result():
    claims = {k: v for k, v in summarise(None, NOON, ["car"], "EUR").items() if v is not None}

    assert claims == {"health": "ok", "curve_ready": False}


@pytest.mark.parametrize(("hour", "minutes"), [(12, 180), (23, 75)])
def test_a_forecast_lasts_three_hours_but_not_long_past_midnight(hour, minutes):
    issued = NOON.replace(hour=hour)

    assert summary(issued, minutes - 1).tomorrow_energy == 50.76
    assert summary(issued, minutes - 1).forecast_until == issued + timedelta(minutes=minutes)
    assert summary(issued, minutes).tomorrow_energy is None


def test_an_older_day_is_not_shown_as_yesterday():
    assert summary(minutes_later=12 * 60 + 14).yesterday_pattern == "flat"
    assert summary(minutes_later=12 * 60 + 15).yesterday_pattern is None


def test_a_day_that_cannot_be_judged_is_neither_usual_nor_unusual():
    assert summary().unusual_day is False
    assert summary(pattern=None, pattern_name=None).unusual_day is None


def test_a_long_reason_fits_a_home_assistant_state():
    assert summary(unusual=True, reason="x" * 300).unusual_reason == "x" * 255


def test_a_net_flow_has_totals_but_no_curve():
    net = summary(basis="net")

    assert (net.tomorrow_energy, net.curve, net.curve_ready) == (50.76, None, False)


def test_the_curve_is_ready_only_until_it_is_stale():
    assert [summary(minutes_later=m).curve_ready for m in (0, 179, 180)] == [True, True, False]


def test_each_part_and_each_cost_has_a_sensor_only_where_the_home_has_one():
    found = result(NOON, cost=2.5)
    found.outlook.days[1].parts["heat_pump"] = PartForecast(
        energy_kwh=7, low_kwh=5, high_kwh=9, hourly_kwh=[]
    )

    values = summarise(found, NOON, ["heat_pump", "car"], "eur")

    assert (values["part_heat_pump_tomorrow"], values["part_car_tomorrow"]) == (7, None)
    assert (values["yesterday_cost"], values["tomorrow_against_recent"]) == (2.5, "usual")
    assert not [key for key in summarise(found, NOON) if "cost" in key or "part" in key]


def test_an_enum_sensor_offers_every_value_of_its_field():
    options = {sensor.key: sensor.options for sensor in sensors.SENSORS}

    assert options["tomorrow_class"] == DEMAND_CLASSES
    assert options["tomorrow_against_recent"] == get_args(AgainstRecent)
