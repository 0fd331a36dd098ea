import time
from pathlib import Path

import pytest

from dayshape.config.schema import HomeAssistant
from dayshape.errors import UserError
from dayshape.home_assistant.client import connected
from dayshape.home_assistant.dashboard import Meter, read_dashboard
from tests.support.home_assistant import COUNTER

GRID = {"type": "grid", "stat_energy_from": "sensor.bought", "stat_energy_to": None}


@pytest.fixture
def dashboard(hass, link):
    def read(*sources, devices=()):
        hass.preferences = {"energy_sources": sources, "device_consumption": devices}
        for name in "abcd":
            hass.set(f"sensor.{name}", 1, COUNTER)
        with connected(HomeAssistant(url=hass.url, token_file=Path(link["token_file"]))) as client:
            return read_dashboard(client, time.time())

    return read


def test_the_older_and_the_present_shape_of_a_grid_give_the_same_meter(dashboard):
    older = {
        "type": "grid",
        "flow_from": [
            {"stat_energy_from": "sensor.a", "number_energy_price": 0.3},
            {"stat_energy_from": "sensor.b", "number_energy_price": 0.2},
        ],
        "flow_to": [{"stat_energy_to": "sensor.c", "number_energy_price": 0.1}],
        "power": [{"stat_rate": "sensor.d"}],
    }
    present = [
        {**GRID, "stat_energy_from": "sensor.a", "number_energy_price": 0.3},
        {**GRID, "stat_energy_from": "sensor.b", "number_energy_price": 0.2},
        {"type": "grid", "stat_energy_to": "sensor.c", "number_energy_price_export": 0.1},
        {"type": "grid", "stat_energy_from": None, "stat_rate": "sensor.d"},
        {"type": "gas", "stat_energy_from": "sensor.gas"},
    ]

    for found in (dashboard(older), dashboard(*present)):
        assert found.meters == [Meter("grid", ["sensor.a", "sensor.b"], ["sensor.c"], ["sensor.d"])]
        assert found.prices == {"export": 0.1}  # it does not say when each tariff applies


def test_a_battery_adds_its_discharge_whichever_way_it_is_described(dashboard):
    total = {"type": "battery", "stat_energy_from": "sensor.a", "stat_energy_to": "sensor.b"}
    directions = {
        **{"type": "battery", "stat_energy_to_home": "sensor.a", "stat_energy_to_grid": "sensor.c"},
        **{"stat_energy_from_grid": "sensor.b", "stat_energy_from_solar": "sensor.d"},
    }

    assert dashboard(GRID, total).meters[1] == Meter("battery", ["sensor.a"], ["sensor.b"])
    assert dashboard(GRID, directions).meters[1] == Meter(
        "battery", ["sensor.a", "sensor.c"], ["sensor.b", "sensor.d"]
    )


def test_a_home_meter_alone_is_enough(dashboard):
    found = dashboard({"type": "home", "stat_energy_to": "sensor.a"})

    assert found.meters == [Meter("load", ["sensor.a"])]


def test_a_replaced_inverter_keeps_its_history_and_is_not_waited_for(dashboard):
    panels = [{"type": "solar", "stat_energy_from": f"sensor.{name}"} for name in ("old", "a", "b")]

    found = dashboard(GRID, *panels)

    assert [meter.energy for meter in found.meters[1:]] == [
        ["sensor.a", "sensor.old"],
        ["sensor.b"],
    ]


def test_a_meter_is_read_from_statistics_only_while_its_utility_still_delivers(dashboard, hass):
    sources = [GRID, {**GRID, "stat_energy_from": "utility:night"}]
    found = dashboard(*sources)
    assert found.keys(found.meters[0])["entity"] == "sensor.bought"

    hass.rows["hour"]["utility:night"] = [(time.time() - 86_400, 5.0)]
    found = dashboard(*sources)
    assert found.keys(found.meters[0])["entity"] == "utility:night"


def test_devices_are_found_by_any_spelling_and_never_counted_twice(dashboard):
    found = dashboard(
        GRID,
        devices=[
            {"stat_consumption": "sensor.a", "name": "Garage: Süd/Ost"},
            {"stat_consumption": "sensor.b", "name": "Box", "included_in_stat": "sensor.a"},
            {"stat_consumption": "sensor.c", "name": "🚗", "included_in_stat": "sensor.b"},
        ],
    )
    garage, car = found.find(" garage süd ost"), found.find("Sensor.C")

    assert (garage.name, car.name) == ("garage_süd_ost", "c")
    with pytest.raises(UserError, match="garage_süd_ost already contains c"):
        found.device_meters([], [car, garage])
    with pytest.raises(UserError, match=r"no device 'sauna'.*box \(sensor.b\)"):
        found.find("sauna")


def test_a_dashboard_without_a_grid_says_what_to_do(dashboard):
    with pytest.raises(UserError, match="add your grid connection"):
        dashboard({"type": "solar", "stat_energy_from": "sensor.a"})
