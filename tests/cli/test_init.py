"""`init` and `check` against a real broker with simulated devices."""

import json
import subprocess
import sys

import pytest

from dayshape.config.loading import load_config
from tests.support.metering import MAINS, publishing
from tests.support.mosquitto import Mosquitto, Observer, require_mosquitto

ROOF = ("roof/sensor/pv_power/state", "1.5")
GARDEN = ('zigbee2mqtt/garden: "north" {1}', {"temperature": 6.5, "humidity": 70})


@pytest.fixture
def dayshape(tmp_path):
    def run(*arguments, typed=None):
        command = [sys.executable, "-m", "dayshape", *map(str, arguments)]
        return subprocess.run(
            command,
            cwd=tmp_path,
            input=typed or "",
            capture_output=True,
            text=True,
            start_new_session=True,  # or a password would be asked for on the tests' terminal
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
        doubt = dayshape(*init_flags(mosquitto)).stderr
        assert "several meters" in doubt
        assert f"as in --meter '{MAINS[0]}' or" in doubt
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


def test_init_asks_for_a_login_that_the_broker_wants(dayshape, tmp_path):
    require_mosquitto()
    subprocess.run(["mosquitto_passwd", "-b", "-c", tmp_path / "users", "me", "sesame"], check=True)
    with Mosquitto(tmp_path, f"password_file {tmp_path / 'users'}") as broker:
        flags = [*init_flags(broker), "--host", "127.0.0.1", "--device", "victron=N/c0ffee"]
        assert "mqtt.password_file" in dayshape(*flags).stderr
        dayshape(*flags, "--ask", typed="me\nwrong\nme\nsesame\n")

    mqtt = load_config(tmp_path / "dayshape.yaml").mqtt
    assert (mqtt.username, mqtt.password_file.read_text()) == ("me", "sesame")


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


def entity(name, state, unit):
    return (f"ha/sensor/{name}/state", state), (
        f"ha/sensor/{name}/unit_of_measurement",
        f'"{unit}"',
    )


def read_from(source):
    return {
        key: [(value.topic, value.field) for value in source.values(key)]
        for key in source.QUANTITIES
        if source.values(key)
    }


def test_a_devices_topics_become_one_source_each_read_as_one_thing(mosquitto, dayshape, tmp_path):
    sensors = [
        *entity("grid_power", "-0.8", "kW"),
        *entity("grid_energy_today", "3.1", "kWh"),
        *entity("grid_energy_total", "5120.5", "kWh"),
        *entity("grid_energy_export", "700", "kWh"),
        *entity("outdoor_temperature", "6.5", "°C"),
        *entity("outdoor_humidity", "81", "%"),
        *entity("outdoor_battery", "40", "%"),
    ]
    with publishing(mosquitto, *sensors):
        made = dayshape(*init_flags(mosquitto), "--meter", "ha/sensor/grid_power/state")
        checked = dayshape("check")

    config = load_config(tmp_path / "dayshape.yaml")
    (meter,), (station,) = config.meter, config.weather
    assert read_from(meter) == {
        "power": [("ha/sensor/grid_power/state", None)],
        "energy": [("ha/sensor/grid_energy_total/state", None)],
        "energy_export": [("ha/sensor/grid_energy_export/state", None)],
    }
    assert set(read_from(station)) == {"temperature", "humidity"}
    assert "\n  6.5 °C, 81 %\n" in checked.stdout
    for output in (made.stdout, checked.stdout):
        assert "exporting 800 W\nHouse load: -800 W, and no house" in output


def test_numbers_chosen_for_one_role_are_joined_whatever_their_names(mosquitto, dayshape, tmp_path):
    channels = [(f"vz/chn{n}/raw", value) for n, value in enumerate(["300", "9000", "4000"])]
    flags = ["--meter", "vz/chn0/raw", "--meter", "vz/chn1/raw", "--meter", "vz/chn2/raw=export"]
    for (topic, _), unit in zip(channels, ["W", "Wh", "Wh"], strict=True):
        flags += ["--unit", f"{topic}={unit}"]
    with publishing(mosquitto, *channels):
        dayshape(*init_flags(mosquitto), *flags)
        checked = dayshape("check")

    assert len(load_config(tmp_path / "dayshape.yaml").meter) == 1
    assert "300.0 W, total 9.000 kWh, exported 4.000 kWh" in checked.stdout


def test_a_meter_with_unknown_names_is_offered(mosquitto, dayshape):
    values = {"Tag": 410.5, "Nacht": 200, "Einspeisung": 12, "jetzt kW": 0.35, "Volt": 231}
    with publishing(mosquitto, ("tele/keller/SENSOR", {"Time": "x", "Haus": values})):
        unasked = dayshape(*init_flags(mosquitto))
        answers = "\ny\ngrid\nkWh\ngrid\nkWh\ngrid\nkWh\ngrid\nkW\n"
        made = dayshape(*init_flags(mosquitto), "--ask", typed=answers)
        checked = dayshape("check")

    assert (unasked.returncode, "tele/keller/SENSOR#Haus.Tag" in unasked.stdout) == (1, True)
    assert made.stdout.endswith("importing 350 W\nHouse load: 350 W.\n")
    assert "350.0 W, total 610.500 kWh, exported 12.000 kWh" in checked.stdout


def test_one_meter_by_two_routes_is_never_written_and_is_noticed(mosquitto, dayshape, tmp_path):
    mirror = entity("mains", "455", "W")
    config = tmp_path / "dayshape.yaml"
    with publishing(mosquitto, MAINS, *mirror):
        refused = dayshape(*init_flags(mosquitto), "--meter", MAINS[0], "--meter", mirror[0][0])
        assert ("twice" in refused.stderr, config.exists()) == (True, False)
        dayshape(*init_flags(mosquitto), "--ask", typed="\ngrid\ngrid\n")
        assert len(load_config(config).meter) == 1
        assert "twice" not in dayshape("check").stdout
        config.write_text(config.read_text().replace("# - {device: tasmota", "- {device: tasmota"))

        assert "would count the same energy twice" in dayshape("check").stdout
    assert "would count the same energy twice" in dayshape("check", "--seconds", 0).stdout


def test_the_house_load_is_shown_with_each_direction_and_without_its_parts(mosquitto, dayshape):
    messages = [
        MAINS,
        ("solar/ac/power", "2000"),
        ("solar/ac/yieldtotal", "900"),
        ("hp/main/Heat_Power_Consumption", "600"),
        *entity("battery_charge_power", "1500", "W"),
    ]
    roles = [MAINS[0], "solar", "hp", "ha/sensor/battery_charge_power/state=battery"]
    with publishing(mosquitto, *messages):
        made = dayshape(*init_flags(mosquitto), *(f"--meter={one}" for one in roles))

    for words in ("importing 432", "generating 2000", ": charging 1500", "heat_pump: using 600"):
        assert words in made.stdout
    assert made.stdout.endswith("House load: 932 W.\n")


def test_the_weather_service_is_off_unless_chosen(dayshape, tmp_path):
    def config_after(*flags, typed=None):
        dayshape("init", "--offline", "--force", "--timezone", "UTC", *flags, typed=typed)
        return load_config(tmp_path / "dayshape.yaml")

    assert config_after("--ask", typed="\n").weather_service is None
    chosen = config_after("--ask", typed="y\n51.5\n0\n")
    assert (chosen.weather_service.name, chosen.home.longitude) == ("open-meteo", 0)
    refused = dayshape("init", "--offline", "--force", "--timezone", "UTC", "--weather-service")
    assert "--latitude" in refused.stderr


def test_one_inverters_counter_is_not_joined_to_anothers_power(mosquitto, dayshape, tmp_path):
    roofs = [*entity("east_power", "300", "W"), *entity("east_energy", "90", "kWh")]
    roofs += entity("shed_power", "700", "W")
    roles = [f"--meter=ha/sensor/{name}_power/state=solar" for name in ("east", "shed")]
    with publishing(mosquitto, MAINS, *roofs):
        made = dayshape(*init_flags(mosquitto), "--meter", MAINS[0], *roles)

    solar = [one for one in load_config(tmp_path / "dayshape.yaml").meter if one.role == "solar"]
    assert [len(meter.values("power")) for meter in solar] == [1, 1]
    assert made.stdout.endswith("House load: 1432 W.\n")


@pytest.mark.parametrize(
    ("role", "plus", "minus"),
    [
        ("grid", "energy_from_grid", "energy_to_grid"),
        ("grid", "meter_consumption_tarif_1", "meter_production_tarif_1"),
        ("battery", "battery_energy_out", "battery_energy_in"),
    ],
)
def test_a_counter_of_the_other_way_is_subtracted(mosquitto, dayshape, tmp_path, role, plus, minus):
    flags = [f"--meter=ha/sensor/{name}/state={role}" for name in (plus, minus)]
    with publishing(mosquitto, *entity(plus, "900", "kWh"), *entity(minus, "400", "kWh")):
        dayshape(*init_flags(mosquitto), *flags)

    (meter,) = load_config(tmp_path / "dayshape.yaml").meter
    assert read_from(meter)["energy_export"] == [(f"ha/sensor/{minus}/state", None)]


def test_a_lone_meter_named_for_the_sun_is_not_taken_for_the_grid(mosquitto, dayshape):
    with publishing(mosquitto, *entity("solar_power", "2100", "W")):
        assert "speaks of 'solar'" in dayshape(*init_flags(mosquitto)).stderr
