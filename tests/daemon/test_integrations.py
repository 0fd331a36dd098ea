"""The curve, discovery and Homie on a real broker. Their readers are in tests/consumers."""

import json
import re
from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest

from dayshape.analysis.model import starter_model
from dayshape.daemon.analyst import FIRST_RESULT_PATIENCE_S
from dayshape.daemon.clock import DrivenClock
from dayshape.daemon.jobs import ANALYSIS
from dayshape.records.readings import midnight_s
from tests.support.daemon import (
    BERLIN,
    berlin_s,
    daemon_process,
    daemon_thread,
    dayshape,
    import_simulated,
    write_config,
)
from tests.support.mosquitto import Observer, wait_for
from tests.support.results import install_other_patterns, retained

CURVE = "dayshape/home/forecast/curve"
DEVICE = "homeassistant/device/dayshape-home/config"
HOMIE = "homie/dayshape-home"
WITH_HOMIE = {"homie": {"enabled": True}, "home_assistant": {"discovery": False}}


@pytest.fixture
def observer(mosquitto):
    with Observer(mosquitto.port, "#") as observer:
        yield observer


@pytest.fixture
def clock():
    return DrivenClock(berlin_s("2026-06-10 09:10"))


def lived_in(folder, port, **sections):
    config = write_config(folder, port, **sections)
    import_simulated(config, date(2026, 6, 10), 20)
    return config


def test_the_curve_follows_the_forecast_and_rolls_on(mosquitto, tmp_path, observer, clock):
    with daemon_thread(lived_in(tmp_path, mosquitto.port), clock):
        watts = observer.latest(CURVE)["load_power_forecast"]
        evening_kwh = observer.latest("forecast/tomorrow")["hourly_kwh"][18]
        clock.advance_to(berlin_s("2026-06-10 10:02"))
        observer.latest(CURVE, lambda curve: curve["start"] == "2026-06-10T10:00:00+02:00")

    assert watts["2026-06-11T18:30:00+02:00"] == pytest.approx(1000 * evening_kwh)
    assert "" not in observer.payloads(CURVE)


@pytest.mark.parametrize("zone", ["Australia/Lord_Howe", "Pacific/Chatham", "America/Santiago"])
def test_the_curve_keeps_the_total_of_an_odd_clock_change(mosquitto, tmp_path, observer, zone):
    config = write_config(tmp_path, mosquitto.port, zone=zone)
    import_simulated(config, date(2026, 4, 4), 10)
    with daemon_thread(config, DrivenClock(midnight_s(date(2026, 4, 4), ZoneInfo(zone)) + 600)):
        points = observer.latest(CURVE)["load_power_forecast"]
        days = [observer.latest(f"forecast/{day}") for day in ("today", "tomorrow")]

    for day in days:
        watts = [value for time, value in points.items() if time.startswith(day["date"])]
        assert sum(watts) / 2000 == pytest.approx(day["energy_kwh"], abs=0.02)
    assert sum(len(day["hourly_kwh"]) for day in days) > 48


def test_a_net_home_clears_an_earlier_curve_once(mosquitto, tmp_path, observer, clock):
    config = write_config(tmp_path, mosquitto.port)
    hours = (
        datetime(2026, 6, day, hour, tzinfo=BERLIN) for day in range(1, 10) for hour in range(24)
    )
    rows = [f"{at.isoformat()},{-1500 if 10 < at.hour < 15 else 400}" for at in hours]
    (tmp_path / "net.csv").write_text("\n".join(["timestamp,power_w", *rows]))
    dayshape("import", "-c", config, tmp_path / "net.csv")
    observer.publish(CURVE, {"from": "an earlier run"}, retain=True)

    with daemon_thread(config, clock):
        assert observer.latest("forecast/tomorrow")["basis"] == "net"
        observer.latest(CURVE, lambda curve: curve == "")

    assert len(observer.payloads(CURVE)) == 2
    assert CURVE not in retained(mosquitto.port)


def test_results_are_cleared_when_their_readings_are_taken_back(
    mosquitto, tmp_path, observer, clock
):
    config = lived_in(tmp_path, mosquitto.port)
    with daemon_thread(config, clock):
        observer.latest("forecast/tomorrow")

        dayshape("history", "undo", "-c", config, "--yes")

        for name in ("day", "forecast/today", "forecast/tomorrow", "forecast/curve"):
            observer.latest(name, lambda payload: payload == "")


def test_old_values_are_withdrawn_when_no_result_comes(mosquitto, tmp_path, observer, clock):
    observer.publish(CURVE, {"from": "an earlier run"}, retain=True)
    with daemon_thread(
        write_config(tmp_path, mosquitto.port), clock, analysis=ANALYSIS._replace(timeout_s=0)
    ):
        observer.latest("health", lambda health: health["problems"])
        assert observer.payloads("summary") == []

        clock.advance_to(clock.now_s() + FIRST_RESULT_PATIENCE_S)
        observer.publish("dayshape/home/set/away", "?")  # brings the next health report forward

        assert observer.latest("summary")["tomorrow_energy"] is None
        observer.latest(CURVE, lambda curve: curve == "")


def test_a_pattern_is_announced_before_it_is_shown(mosquitto, tmp_path, observer, clock):
    config = lived_in(tmp_path, mosquitto.port)
    with daemon_thread(config, clock):
        observer.latest("summary", lambda summary: summary["yesterday_pattern"])
        install_other_patterns(config)
        name = observer.latest("day", lambda day: "starter" not in day["model"])["pattern_name"]
        observer.latest("summary", lambda summary: summary["yesterday_pattern"] == name)

    options, shown = [], None
    for topic, payload in observer.messages:
        if topic == DEVICE:
            options = json.loads(payload)["components"]["yesterday_pattern"].get("options", [])
        elif topic.endswith("/summary"):
            shown = json.loads(payload)["yesterday_pattern"]
        assert shown in [None, *options]
    assert options == ["one, {{ odd }}", "another"]


def test_a_birth_message_is_answered_under_either_prefix(mosquitto, tmp_path, observer, clock):
    topic = "ha/device/dayshape-home/config"
    pattern = starter_model().patterns.patterns[0].name
    config = write_config(tmp_path, mosquitto.port, home_assistant={"prefix": "ha"})
    with daemon_thread(config, clock):
        announced = observer.latest(topic, lambda found: pattern in str(found))
        for birth_topic in ("homeassistant/status", "ha/status"):
            observer.messages.clear()

            observer.publish(birth_topic, "online")

            assert observer.latest(topic) == announced


def test_homie_describes_every_value_that_it_publishes(mosquitto, tmp_path, observer, clock):
    with daemon_thread(lived_in(tmp_path, mosquitto.port, **WITH_HOMIE), clock):
        observer.latest(f"{HOMIE}/forecast/curve-json", bool)
        observer.latest("$state", lambda state: state == "ready")
        everything = retained(mosquitto.port)
    tree = {t.removeprefix(f"{HOMIE}/"): p.decode() for t, p in everything.items() if HOMIE in t}

    assert observer.payloads("$state")[0] == "init"
    observer.latest("$state", lambda state: state == "disconnected")
    assert (tree["$homie"], tree["$name"]) == ("4.0.0", "dayshape home")
    forms = {"float": r"-?\d+(\.\d+)?", "boolean": "true|false", "string": ".+"}
    paths = [
        f"{node}/{name}"
        for node in tree["$nodes"].split(",")
        if tree[f"{node}/$name"] and tree[f"{node}/$type"]
        for name in tree[f"{node}/$properties"].split(",")
    ]
    assert {path for path in tree if "$" not in path} == set(paths) - {"home/forecast-error"}
    for path in filter(tree.get, paths):
        form = forms.get(tree[f"{path}/$datatype"]) or tree[f"{path}/$format"].replace(",", "|")
        assert re.fullmatch("[a-z]+/[a-z-]+", path)
        assert re.fullmatch(form, tree[path]) and tree[f"{path}/$name"]
    tomorrow = observer.latest("forecast/tomorrow")
    assert float(tree["forecast/tomorrow-energy"]) == tomorrow["energy_kwh"]
    assert tree["forecast/curve-json"].encode() == everything[CURVE]
    assert DEVICE not in everything


def test_homie_sets_away_and_refuses_anything_else(mosquitto, tmp_path, observer, clock):
    away = f"{HOMIE}/home/away"
    with daemon_thread(write_config(tmp_path, mosquitto.port, **WITH_HOMIE), clock):
        observer.latest(away, lambda value: value == "false")
        observer.publish(f"{away}/set", "true", retain=True)
        observer.publish(f"{away}/set", "perhaps")
        observer.latest("dayshape/home/health", lambda health: health["rejected_commands"] == 2)
        assert observer.payloads("set/away") == []

        for value in ("true", "false"):
            observer.publish(f"{away}/set", value)
            observer.latest(away, value.__eq__)


def test_homie_returns_with_the_broker_and_each_convention_gets_its_will(mosquitto, tmp_path):
    with daemon_process(write_config(tmp_path, mosquitto.port, homie={"enabled": True})) as daemon:
        wait_for(lambda: retained(mosquitto.port).get(f"{HOMIE}/$state") == b"ready")
        mosquitto.stop()
        mosquitto.start()
        with Observer(mosquitto.port, "#") as observer:
            observer.latest("$state", lambda state: state == "ready")
            assert observer.latest("$homie") == "4.0.0"
            observer.latest(DEVICE)

            daemon.kill()

            observer.latest("$state", lambda state: state == "lost")
            observer.latest("status", lambda status: status == "offline")
