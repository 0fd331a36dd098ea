import pytest

from dayshape.errors import UserError
from dayshape.records.readings import DAY_S
from tests.support.home_assistant import COUNTER, NOW_S

GRID = {"type": "grid", "stat_energy_from": "sensor.bought", "stat_energy_to": None}


@pytest.fixture
def dashboard(hass, configured):
    def read(*sources, devices=(), flags=()):
        hass.preferences = {"energy_sources": sources, "device_consumption": devices}
        for name in "abcd":
            hass.set(f"sensor.{name}", 1, COUNTER)
        return configured(*flags)

    return read


def meters(config):
    """Return each meter's role, and the sensors that it adds, takes away and has as power."""

    def named(meter, key):
        return " ".join(value.topic.removeprefix("sensor.") for value in meter.values(key))

    keys = ("energy", "energy_export", "power")
    return [(meter.role, *(named(meter, key) for key in keys)) for meter in config.meter]


@pytest.mark.parametrize("night_price", [0.3, 0.2])
def test_the_older_and_the_present_shape_of_a_grid_give_the_same_meter(dashboard, night_price):
    older = {
        "type": "grid",
        "flow_from": [
            {"stat_energy_from": "sensor.a", "number_energy_price": 0.3},
            {"stat_energy_from": "sensor.b", "number_energy_price": night_price},
        ],
        "flow_to": [{"stat_energy_to": "sensor.c", "number_energy_price": 0.1}],
        "power": [{"stat_rate": "sensor.d"}],
    }
    present = [
        {**GRID, "stat_energy_from": "sensor.a", "number_energy_price": 0.3},
        {**GRID, "stat_energy_from": "sensor.b", "number_energy_price": night_price},
        {"type": "grid", "stat_energy_to": "sensor.c", "number_energy_price_export": 0.1},
        {"type": "grid", "stat_energy_from": None, "stat_rate": "sensor.d"},
        {"type": "gas", "stat_energy_from": "sensor.gas"},
    ]

    for config in (dashboard(older), dashboard(*present)):
        assert meters(config) == [("grid", "a b", "c", "d")]
        prices = config.tariff and (config.tariff.import_price, config.tariff.export_price)
        # It does not say when each of two tariffs applies.
        assert prices == ((0.3, 0.1) if night_price == 0.3 else None)


def test_a_battery_adds_its_discharge_whichever_way_it_is_described(dashboard):
    total = {"type": "battery", "stat_energy_from": "sensor.a", "stat_energy_to": "sensor.b"}
    directions = {
        **{"type": "battery", "stat_energy_to_home": "sensor.a", "stat_energy_to_grid": "sensor.c"},
        **{"stat_energy_from_grid": "sensor.b", "stat_energy_from_solar": "sensor.d"},
    }

    assert meters(dashboard(GRID, total))[1] == ("battery", "a", "b", "")
    assert meters(dashboard(GRID, directions))[1] == ("battery", "a c", "b d", "")


def test_a_home_meter_alone_is_enough(dashboard):
    config = dashboard({"type": "home", "stat_energy_to": "sensor.a"})

    assert meters(config) == [("load", "a", "", "")]


def test_a_replaced_inverter_keeps_its_history_and_is_not_waited_for(dashboard):
    panels = [{"type": "solar", "stat_energy_from": f"sensor.{name}"} for name in ("old", "a", "b")]

    assert meters(dashboard(GRID, *panels))[1:] == [
        ("solar", "a old", "", ""),
        ("solar", "b", "", ""),
    ]


def test_a_meter_is_read_from_statistics_only_while_its_utility_still_delivers(dashboard, hass):
    sources = [GRID, {**GRID, "stat_energy_from": "utility:night"}]
    assert dashboard(*sources).meter[0].entity == "sensor.bought"

    hass.rows["hour"]["utility:night"] = [(NOW_S - DAY_S, 5.0)]
    assert dashboard(*sources).meter[0].entity == "utility:night"


def test_devices_are_found_by_any_spelling_and_never_counted_twice(dashboard):
    devices = [
        {"stat_consumption": "sensor.a", "name": "Garage: Süd/Ost"},
        {"stat_consumption": "sensor.b", "name": "Box", "included_in_stat": "sensor.a"},
        {"stat_consumption": "sensor.c", "name": "🚗", "included_in_stat": "sensor.b"},
    ]

    def chosen(*flags):
        config = dashboard(GRID, devices=devices, flags=flags)
        return [(meter.role, meter.name) for meter in config.meter[1:]]

    assert chosen("--part= garage süd ost") == [("part", "garage_süd_ost")]
    assert chosen("--exclude=Sensor.C") == [("exclude", "c")]
    with pytest.raises(UserError, match="garage_süd_ost already contains c"):
        chosen("--exclude=c", "--exclude=sensor.a")
    with pytest.raises(UserError, match="both a part and excluded"):
        chosen("--exclude=box", "--part=sensor.b")
    with pytest.raises(UserError, match=r"no device 'sauna'.*box \(sensor.b\)"):
        chosen("--part=sauna")


def test_a_dashboard_without_a_grid_says_what_to_do(dashboard):
    with pytest.raises(UserError, match="add your grid connection"):
        dashboard({"type": "solar", "stat_energy_from": "sensor.a"})
