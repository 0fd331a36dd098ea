"""`init` and `check` against a real broker with simulated devices."""

import json
import subprocess
import sys

import pytest

from dayshape.config.loading import load_config
from tests.support.metering import MAINS, publishing
from tests.support.mosquitto import Observer

ROOF = ("roof/sensor/pv_power/state", "1.5")
GARDEN = ('zigbee2mqtt/garden: "north" {1}', {"temperature": 6.5, "humidity": 70})


@pytest.fixture
def dayshape(tmp_path):
    def run(*arguments, typed=None):
        command = [sys.executable, "-m", "dayshape", *map(str, arguments)]
        return subprocess.run(
            command, cwd=tmp_path, input=typed or "", capture_output=True, text=True
        )

    return run


def init_flags(broker):
    return ["init", "--port", broker.port, "--timezone", "Europe/Oslo", "--seconds", 0.4]


def test_init_writes_a_config_that_check_reads_values_with(mosquitto, dayshape, tmp_path):
    with publishing(mosquitto, MAINS, GARDEN):
        made = dayshape(*init_flags(mosquitto))
        checked = dayshape("check")

    assert "432.0 W, total 1234.500 kWh" in made.stdout
    config = load_config(tmp_path / "dayshape.yaml")
    assert [source.topic for source in config.meter + config.weather] == [MAINS[0], GARDEN[0]]
    assert checked.returncode == 0
    assert "tele/mains/SENSOR (grid): ok\n  432.0 W" in checked.stdout


def test_init_does_not_guess_among_meters_or_units(mosquitto, dayshape, tmp_path):
    chosen = [*init_flags(mosquitto), "--meter", MAINS[0], "--meter", f"{ROOF[0]}=solar"]
    with publishing(mosquitto, MAINS, ROOF):
        assert "several meters" in dayshape(*init_flags(mosquitto)).stderr
        assert "--unit" in dayshape(*chosen).stderr
        assert not (tmp_path / "dayshape.yaml").exists()
        dayshape(*chosen, "--unit", f"{ROOF[0]}=kW")

    roof, mains = load_config(tmp_path / "dayshape.yaml").meter
    assert (mains.role, roof.role, roof.values("power")[0].unit) == ("grid", "solar", "kW")


def test_init_asks_for_roles_and_units(mosquitto, dayshape, tmp_path):
    with publishing(mosquitto, MAINS, ROOF):
        dayshape(*init_flags(mosquitto), "--ask", typed="\nload\nkw\nskip\n")

    (meter,) = load_config(tmp_path / "dayshape.yaml").meter
    assert (meter.topic, meter.role, meter.values("power")[0].unit) == (ROOF[0], "load", "kW")
    assert f"# - {{device: tasmota, topic: {MAINS[0]}" in (tmp_path / "dayshape.yaml").read_text()


def test_a_quiet_broker_gives_a_config_only_for_a_named_device(mosquitto, dayshape):
    assert "--device" in dayshape(*init_flags(mosquitto)).stderr
    assert dayshape(*init_flags(mosquitto), "--device", "victron=N/c0ffee").returncode == 0


def test_an_offline_config_is_checked_without_a_broker_and_never_overwritten(dayshape):
    dayshape("init", "--offline", "--timezone", "UTC")

    checked, again = dayshape("check"), dayshape("init", "--offline")

    assert (checked.returncode, again.returncode) == (0, 1)
    assert "`run` also needs `mqtt` and `meter`" in checked.stdout
    assert "--force" in again.stderr


def test_check_says_why_each_source_is_silent_or_odd(mosquitto, dayshape, tmp_path):
    (tmp_path / "dayshape.yaml").write_text(f"""
home: {{timezone: UTC}}
state_dir: state
mqtt: {{host: 127.0.0.1, port: {mosquitto.port}}}
meter:
  - {{device: tasmota, topic: tele/Mains/SENSOR}}
  - {{topic: tele/mains/SENSOR, power: {{field: Power, unit: W}}}}
  - {{topic: {ROOF[0]}, power: {{unit: W}}}}
  - {{topic: dead, power: {{unit: W}}}}
  - {{device: tasmota, topic: tele/off/SENSOR}}
  - {{device: victron, topic: N/c0ffee}}
""")
    with publishing(mosquitto, MAINS, ROOF) as devices, Observer(mosquitto.port, "R/#") as gx:
        devices.publish_all([("dead", "2500"), ("tele/off/LWT", "Offline")], retain=True)
        checked = dayshape("check", "--seconds", 0.7, "--json")

    notes = [" ".join(json.loads(line)["notes"]) for line in checked.stdout.splitlines()]
    causes = [
        "does carry tele/mains/SENSOR",
        "object with ENERGY",
        "kW",
        "retained",
        "offline",
        "Nothing",
    ]
    assert [cause in note for cause, note in zip(causes, notes, strict=True)] == [True] * 6, notes
    assert gx.messages == [("R/c0ffee/keepalive", b"")]


def test_check_finds_what_only_the_daemon_would_trip_over(dayshape, tmp_path):
    text = "home: {timezone: UTC, country: GB}\nstate_dir: s\nupdates: {public_key_file: gone.pub}"
    (tmp_path / "dayshape.yaml").write_text(text)
    (tmp_path / "nowhere.yaml").write_text(text.replace("GB", "QQ"))

    assert "updates.public_key_file: this user cannot read" in dayshape("check").stdout
    assert "home.country: QQ" in dayshape("check", "-c", "nowhere.yaml").stderr
