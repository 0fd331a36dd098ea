import json
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from dayshape.config.profiles import load_profile, profile_paths
from dayshape.config.schema import Home
from dayshape.metering.survey import Survey, recognise
from tests.support.metering import T0


@pytest.fixture(scope="module")
def found_in():
    profiles = {name: load_profile(path) for name, path in profile_paths(Path("none")).items()}

    def find(messages):
        survey = Survey()
        for topic, payload in messages:
            survey.add(topic, payload.encode(), False, T0 + 12 * 3600)
        return recognise(survey, profiles, Home(timezone=ZoneInfo("Europe/Berlin")))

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
