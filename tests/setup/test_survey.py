import json
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from dayshape.config.profiles import load_profile, profile_paths
from dayshape.config.schema import HomeSettings
from dayshape.setup.survey import Survey, recognise
from tests.support.metering import T0


@pytest.fixture(scope="module")
def found_in():
    profiles = {name: load_profile(path) for name, path in profile_paths(Path("none")).items()}

    def find(messages):
        survey = Survey(HomeSettings(timezone=ZoneInfo("Europe/Berlin")))
        for topic, payload in messages:
            survey.add(topic, payload.encode(), False, T0 + 12 * 3600)
        return recognise(survey, profiles)

    return find


def test_each_sample_device_is_recognised_as_itself_and_no_other(shared, found_in):
    lines = [json.loads(line) for line in (shared / "payloads.jsonl").read_text().splitlines()]
    for device in {line["device"] for line in lines}:
        own = [(line["topic"], line["payload"]) for line in lines if line["device"] == device]

        names = {found.device for found in found_in(own)}

        assert names == {device.replace("gen3", "gen2")}


def test_three_phases_are_one_meter_and_two_clamps_are_two(found_in):
    phases = [(f"shellies/shellyem3-1/emeter/{n}/power", "100") for n in range(3)]
    clamps = [(f"shellies/shellyem-2/emeter/{n}/power", "50") for n in range(2)]

    assert [found.values["power"] for found in found_in(phases + clamps)] == [50, 50, 300]


def test_other_traffic_is_not_taken_for_a_source(found_in):
    assert not found_in(
        [
            ("zigbee2mqtt/bedroom", '{"temperature": 21, "humidity": 40}'),
            ("tele/lamp/SENSOR", '{"Time": "2026-01-15T13:00:00", "DS18B20": {"Temperature": 5}}'),
            ("dayshape/home/reading/5min", '{"power_w": 300}'),
            ("door", "open"),
        ]
    )


SHELLY_EM = {"em1:0": {"act_power": 5}}


@pytest.mark.parametrize(
    ("device", "messages"),
    [
        (
            "shelly-gen2",
            {"s/status/em1:0": {"act_power": 5}, "s/events/rpc": {"params": SHELLY_EM}},
        ),
        (
            "shelly-pm",
            {
                "s/status/pm1:0": {"apower": 5},
                "s/events/rpc": {"params": {"pm1:0": {"apower": 5}}},
            },
        ),
        ("emonpi", {"emon/tx/P1": 5, "emon/tx/E1": 900, "emon/tx": {"P1": 5}}),
        ("tasmota", {"tele/m/SENSOR": {"ENERGY": {"Power": 5}}}),
        ("tasmota-sml", {"tele/m/SENSOR": {"MT175": {"E_in": 9, "P": 5}}}),
        (
            "opendtu",
            {
                "solar/ac/power": 5,
                "solar/ac/yieldtotal": 9,
                "solar/116100000001/0/power": 2,
                "solar/116100000001/0/yieldtotal": 4,
            },
        ),
        ("ahoydtu", {"inv/a/ch0/P_AC": 2, "inv/a/ch0/YieldTotal": 4, "inv/total/P_AC": 5}),
        ("ahoydtu", {"inv/a/ch0/P_AC": 5, "inv/a/ch1/P_DC": 6}),
        ("solar-assistant", {"sa/inverter_1/load_power/state": 5, "sa/total/pv_power/state": 9}),
        ("givtcp", {"Giv/CE1/Power/Power/Load_Power": 5, "Giv/CE1/Power/Power/PV_Power": 9}),
        (
            "openwb",
            {
                "openWB/counter/set/home_consumption": 5,
                "openWB/set/counter/set/home_consumption": 5,
            },
        ),
        ("openevse", {"garage/power": 5, "garage/pilot": 32, "garage/total_energy": 80}),
        ("heishamon", {"hp/main/Heat_Power_Consumption": 5, "hp/main/Heat_Power_Production": 20}),
        (
            "heishamon",
            {"hp/main/Heat_Power_Consumption": 4, "hp/extra/Heat_Power_Consumption_Extra": 5},
        ),
    ],
)
def test_a_device_is_offered_once_however_many_ways_it_speaks(found_in, device, messages):
    (found,) = found_in((topic, json.dumps(payload)) for topic, payload in messages.items())

    assert (found.device, found.values["power"]) == (device, 5)


def test_a_temperature_entity_is_not_a_humidity_too(found_in):
    entity = "ha/sensor/outdoor_temperature"

    (found,) = found_in([(f"{entity}/state", "21"), (f"{entity}/unit_of_measurement", '"°C"')])

    assert found.values == {"temperature": 21}


def test_numbers_that_sound_like_a_meter_are_offered_with_their_fields(found_in):
    found = found_in([("p1", '{"active power": "310", "voltage": 230}'), ("shed/watts", "12")])

    assert [one.name for one in found] == ['p1#"active power"', "shed/watts"]
