import pytest

from dayshape.errors import UserError
from tests.support.metering import config_of


def places(source, key):
    return [(value.topic, value.field, value.unit) for value in source.values(key)]


@pytest.mark.parametrize("topic", ["pro", "pro/#", "pro/events/rpc", "pro/status/emdata:0"])
def test_any_of_a_devices_topics_names_the_whole_device(topic):
    (meter,) = config_of(f"{{device: shelly-gen2, topic: '{topic}'}}").meter

    assert ("pro/status/em:0", "total_act_power", "W") in places(meter, "power")
    assert meter.availability_topics() == ["pro/online"]


def test_a_field_can_be_replaced_and_a_value_switched_off():
    source = "{device: tasmota, topic: t/SENSOR, power: {field: 'ENERGY.Power[1]'}, energy: false}"

    (meter,) = config_of(source).meter

    assert places(meter, "power") == [("t/SENSOR", "ENERGY.Power[1]", "W")]
    assert places(meter, "energy") == []


def test_a_unit_fills_only_the_places_that_lack_one():
    source = "{device: ecowitt2mqtt, topic: e, temperature: {unit: C}}"

    (station,) = config_of(source, "weather").weather

    assert places(station, "temperature") == [("e", "temp", "C"), ("e", "tempf", "F")]
    assert places(station, "wind") == [("e", "windspeedmph", "mph")]


def test_a_second_topic_can_join_a_device_that_has_one_value_a_topic():
    source = "{device: esphome, topic: p, power: {unit: W}, energy: {topic: e, unit: Wh}}"

    (meter,) = config_of(source).meter

    assert places(meter, "power") + places(meter, "energy") == [("p", None, "W"), ("e", None, "Wh")]


@pytest.mark.parametrize(
    ("kind", "device", "remedy"),
    [
        ("meter", "esphome", "unit: W"),
        ("meter", "rtlamr2mqtt", "energy: {unit"),
        ("weather", "ecowitt2mqtt", "temperature: {unit"),
        ("weather_forecast", "ha-forecast", "temperature: {unit"),
        ("meter", "weewx", "List it under weather"),
        ("meter", "victron", "N/<portal id>"),
        ("meter", "../../etc/passwd", "there is no device"),
    ],
)
def test_what_a_profile_cannot_know_is_required(kind, device, remedy):
    with pytest.raises(UserError, match=remedy):
        config_of(f"{{device: {device}, topic: some/topic}}", kind)


def test_a_user_can_add_a_profile_beside_the_config(tmp_path):
    profile = tmp_path / "devices" / "shed.yaml"
    profile.parent.mkdir()
    text = "about: Mine\nmeter:\n- source: {topic: '{topic}/now', role: solar, power: {unit: kW}}"
    profile.write_text(text)

    (meter,) = config_of("{device: shed, topic: roof}", folder=tmp_path).meter

    assert (meter.role, places(meter, "power")) == ("solar", [("roof/now", None, "kW")])
    profile.write_text(text.replace("role", "rol"))
    with pytest.raises(UserError, match=r"shed\.yaml: line 3.*Did you mean role"):
        config_of("{device: shed, topic: roof}", folder=tmp_path)


@pytest.mark.parametrize(
    ("device", "topic", "read"),
    [
        ("emonpi", "emon/tx4/#", "emon/tx4/P1"),
        ("emonpi", "emon/tx4/+", "emon/tx4/power1"),
        ("zigbee2mqtt", "z/mains/#", "z/mains/availability"),
        ("dsmr-reader", "dsmr", "dsmr/json"),
        ("tasmota", "tele/mains/", "tele/mains/SENSOR"),
        ("ha-statestream", "ha/sensor/mains/+", "ha/sensor/mains/state"),
        ("shelly-gen1", "shellies/em3/emeter/+/+", "shellies/em3/emeter/+/power"),
    ],
)
def test_a_topic_with_a_loose_end_gives_valid_topics(device, topic, read):
    (meter,) = config_of(f"{{device: {device}, topic: '{topic}'}}").meter

    topics = [value.topic for value in meter.values("power")] + meter.availability_topics()
    assert read in topics
    assert not any("#/" in one for one in topics)


def test_one_number_cannot_be_both_power_and_energy():
    with pytest.raises(UserError, match="same number as `power`"):
        config_of("{topic: m, power: {unit: W}, energy: {unit: kWh}}")
