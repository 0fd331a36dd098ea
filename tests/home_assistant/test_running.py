"""`init`, `check`, the daemon and the add-on as users run them, against the stand-ins."""

import json
import os
import re
import subprocess
import time
import tomllib
from pathlib import Path

import pytest
import yaml

from dayshape.config.loading import load_config
from dayshape.setup.add_on import Options
from tests.support.daemon import COMMAND, daemon_process, json_lines, stored_wh, write_config
from tests.support.home_assistant import (
    SUPERVISOR_TOKEN,
    TOKEN,
    Ingress,
    SimulatedCounters,
    StandInSupervisor,
    last_midnight_s,
)
from tests.support.mosquitto import (
    Mosquitto,
    Observer,
    free_port,
    is_listening,
    require_mosquitto,
    wait_for,
)
from tests.support.open_meteo import OpenMeteo
from tests.support.web import fetch

ROOT = Path(__file__).parents[2]


@pytest.fixture
def counters():
    return SimulatedCounters(last_midnight_s(), 6)


def test_init_asks_only_what_home_assistant_does_not_know(hass, link, counters, tmp_path):
    require_mosquitto()
    hass.set("weather.home", "sunny", {"supported_features": 3})
    path, users = tmp_path / "dayshape.yaml", tmp_path / "users"
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "me", "sesame"], check=True)
    # The broker, its login, an exclusion that is not listed and one that is, a part, the weather.
    answers = ["", "me", "sesame", "7", "2", "heat_pump", "y"]

    with Mosquitto(tmp_path, f"password_file {users}") as broker, OpenMeteo() as weather:
        flags = [f"--home-assistant={hass.url}", f"--token-file={link['token_file']}", "--ask"]
        flags += [
            f"--port={broker.port}",
            f"--weather-server=http://127.0.0.1:{weather.server_port}",
        ]
        done = subprocess.run(
            [*COMMAND, "init", "-c", path, *flags],
            input="\n".join([*answers, ""]),
            capture_output=True,
            text=True,
            start_new_session=True,  # or the password would be asked for on the tests' terminal
        )

    assert done.returncode == 0, done.stderr
    config = load_config(path)
    home = config.home
    assert (home.timezone.key, home.country, home.latitude) == ("Europe/Berlin", "DE", 52.52)
    assert (config.tariff.currency, config.tariff.import_price) == ("EUR", 0.31)
    assert [(meter.role, meter.name) for meter in config.meter][3:] == [
        ("exclude", "car"),
        ("part", "heat_pump"),
    ]
    assert (config.mqtt.username, config.mqtt.password_file.read_text()) == ("me", "sesame")
    assert config.mqtt.password_file.stat().st_mode & 0o077 == 0
    assert "Open-Meteo" in done.stderr
    assert "# - {entity: weather.home}" in path.read_text()
    true_wh = counters.true_wh(*counters.span_s)
    assert stored_wh(path, *counters.span_s) == pytest.approx(true_wh, rel=1e-4)
    assert all(text in done.stdout for text in ("no device '7'", "house load", "Tomorrow"))
    assert TOKEN not in done.stdout + done.stderr + path.read_text()


def test_check_shows_what_entities_read(hass, link, mosquitto, tmp_path):
    hass.set("sensor.watts", 1.5, {"unit_of_measurement": "kW"})
    meters = [{"entity": "sensor.watts"}, {"entity": "sensor.typo", "role": "solar"}]
    path = write_config(tmp_path, mosquitto.port, meters, home_assistant=link)

    grid, solar = json_lines("check", "-c", path, "--seconds", 1)

    assert (grid["values"], grid["notes"]) == ({"power": 1500}, [])
    assert solar["notes"] == ["Home Assistant has no entity sensor.typo."]


def test_the_daemon_rides_out_a_restart_of_home_assistant(
    hass, link, counters, mosquitto, tmp_path
):
    hass.set("sensor.live", 7)
    hass.set("weather.home", "sunny", {"temperature_unit": "°C"})
    hass.forecast = [{"datetime": time.strftime("%FT%H:00Z", time.gmtime()), "temperature": 4}]
    path = write_config(
        tmp_path,
        mosquitto.port,
        [{"entity": "sensor.live"}],
        weather_forecast=[{"entity": "weather.home"}],
        home_assistant=link,
    )

    def accepted(count):
        return lambda health: health["sources"][0]["accepted"] == count and not health["problems"]

    with Observer(mosquitto.port, "#") as observer, daemon_process(path):
        observer.latest("health", lambda h: accepted(1)(h) and h["sources"][1]["state"] == "ok")
        hass.set("sensor.live", 7.002)
        hass.__exit__()
        observer.latest("health", lambda health: "cannot be reached" in str(health["problems"]))
        hass.set("sensor.live", 7.011)
        hass.__enter__()
        observer.latest("health", accepted(3))

    assert stored_wh(path) == pytest.approx(11, abs=0.01)
    assert TOKEN not in str(observer.messages) + (tmp_path / "daemon.log").read_text()


def test_the_add_on_says_what_is_missing_then_sets_itself_up_and_follows_the_dashboard(
    hass, counters, mosquitto, tmp_path
):
    data, port, preferences = tmp_path / "data", free_port(), hass.preferences
    data.mkdir()
    (data / "options.json").write_text(json.dumps({"exclusions": ["Car"]}))
    hass.preferences = None
    hass.set("weather.home", "sunny", {"supported_features": 3})
    heartbeat = tmp_path / "heartbeat"
    environment = {"SUPERVISOR_TOKEN": SUPERVISOR_TOKEN, "TMPDIR": str(tmp_path)}
    environment["DAYSHAPE_HEARTBEAT_FILE"] = str(heartbeat)

    with (
        StandInSupervisor(hass.port, TOKEN, None) as supervisor,
        Ingress(port, "127.0.0.2") as ingress,
        Observer(mosquitto.port) as observer,
    ):
        flags = [f"--supervisor={supervisor.url}", "--ingress-peer=127.0.0.2", "--look-every=0.3"]
        command = [*COMMAND, "add-on", *flags, "--listen=127.0.0.1", f"--port={port}", "--data"]

        def sidebar():
            return fetch(ingress.server_port, f"{ingress.PREFIX}/").body.decode()

        with daemon_process(data, command, env=os.environ | environment) as process:
            wait_for(lambda: is_listening(port) and "Mosquitto broker add-on" in sidebar())
            assert fetch(port).status == 403
            wait_for(heartbeat.exists)
            supervisor.broker = {"host": "127.0.0.1", "port": mosquitto.port}
            wait_for(lambda: "Energy dashboard is not set up" in sidebar())
            hass.preferences = {**preferences, "energy_sources": preferences["energy_sources"][:2]}
            observer.latest("health", lambda health: len(health["sources"]) == 5, 120)
            hass.preferences = preferences
            observer.latest("health", lambda health: len(health["sources"]) == 6, 120)
            hass.preferences = {**preferences, "device_consumption": []}
            observer.latest("health", lambda h: "no device 'Car'" in str(h["problems"]), 120)
            assert fetch(port).status == 403
            hass.preferences = preferences
            observer.latest("health", lambda h: "no device" not in str(h["problems"]), 120)
            heartbeat.unlink()
            wait_for(heartbeat.exists)

    assert process.returncode == 0
    true_wh = counters.true_wh(*counters.span_s)
    assert stored_wh(data / "dayshape.yaml", *counters.span_s) == pytest.approx(true_wh, rel=1e-3)
    kept = [tmp_path / "daemon.log", *(file for file in data.rglob("*") if file.is_file())]
    assert not any(SUPERVISOR_TOKEN.encode() in file.read_bytes() for file in kept)


def test_the_supervisor_finds_one_add_on_whose_version_and_options_are_ours():
    listed = subprocess.run(["git", "ls-files"], cwd=ROOT, capture_output=True, text=True).stdout
    add_on = yaml.safe_load((ROOT / "config.yaml").read_text())
    labels = yaml.safe_load((ROOT / "translations/en.yaml").read_text())["configuration"]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    assert re.findall(r"(?m)^(?:.*/)?config\.(?:.*\.)?(?:ya?ml|json)$", listed) == ["config.yaml"]
    assert add_on["version"] == project["version"]
    assert set(add_on["schema"]) == set(labels) == set(Options.__struct_fields__)
