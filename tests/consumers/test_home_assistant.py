"""Real Home Assistant against the real daemon, on simulated homes: `make test-home-assistant`."""

import json
import logging
import time
from datetime import datetime, timedelta
from itertools import pairwise

import pytest
import yaml
from homeassistant.components import image, persistent_notification, weather
from homeassistant.components.recorder.db_schema import MAX_STATE_ATTRS_BYTES
from homeassistant.helpers import device_registry, entity_registry
from homeassistant.helpers.json import json_bytes
from homeassistant.setup import async_setup_component

from dayshape.daemon.clock import DrivenClock
from dayshape.daemon.jobs import ANALYSIS
from dayshape.publishing.sensors import EXPIRE_AFTER_S
from tests.consumers.recipes import EMHASS, EOS, recipe, recording_server
from tests.consumers.running_hass import RunningHass
from tests.support.daemon import (
    BERLIN,
    POWER,
    daemon_thread,
    dayshape,
    import_simulated,
    write_config,
)
from tests.support.mosquitto import Observer, wait_for
from tests.support.results import install_other_patterns, retained

HOME = "sensor.dayshape_home"
AWAY = "switch.dayshape_home_away"
UNUSUAL = "binary_sensor.dayshape_home_unusual_day"
CHART = "image.dayshape_home_chart"
READY = "binary_sensor.dayshape_home_curve_ready"
ENTITIES = 18
FORECASTS = [
    f"{HOME}_{key}"
    for key in (
        *("tomorrow_class", "tomorrow_energy", "tomorrow_low", "tomorrow_high"),
        *("today_energy", "today_remaining", "curve"),
    )
]


@pytest.fixture(autouse=True)
def no_warnings(caplog):
    yield
    records = [*caplog.get_records("call"), *caplog.records]
    complaints = [
        record.getMessage()
        for record in records
        if record.levelno >= logging.WARNING and not record.name.startswith("dayshape")
    ]
    assert complaints == []


@pytest.fixture
def observer(mosquitto):
    with Observer(mosquitto.port, "#") as observer:
        yield observer


@pytest.fixture
def clock():
    return DrivenClock(time.time())


@pytest.fixture
def config(mosquitto, tmp_path):
    return lived_in(write_config(tmp_path / "home", mosquitto.port))


@pytest.fixture
def ha(mosquitto, tmp_path):
    return RunningHass(tmp_path / "hass", mosquitto.port)


def lived_in(config):
    import_simulated(config, datetime.now(BERLIN).date(), 40)
    return config


def test_every_entity_has_the_published_value_and_its_unit(ha, config, clock, observer):
    with ha, daemon_thread(config, clock):
        ha.wait(f"{HOME}_yesterday_pattern")
        day, curve = observer.latest("day"), observer.latest("forecast/curve")
        today, tomorrow = observer.latest("forecast/today"), observer.latest("forecast/tomorrow")
        for key, value, unit in [
            ("tomorrow_class", tomorrow["demand_class"], None),
            ("tomorrow_against_recent", tomorrow["against_recent"], None),
            ("tomorrow_energy", tomorrow["energy_kwh"], "kWh"),
            ("tomorrow_low", tomorrow["low_kwh"], "kWh"),
            ("tomorrow_high", tomorrow["high_kwh"], "kWh"),
            ("today_energy", today["energy_kwh"], "kWh"),
            ("today_remaining", today["remaining_kwh"], "kWh"),
            ("curve", curve["next_48h_kwh"], "kWh"),
            ("yesterday_energy", day["energy_kwh"], "kWh"),
            ("yesterday_pattern", day["pattern_name"], None),
            ("unusual_reason", day["reason"] or "Nothing unusual", None),
            ("base_load", day["base_load_w"] or "unknown", "W"),
            ("forecast_error", "unknown", "kWh"),
            ("health", observer.latest("health")["state"], None),
        ]:
            state = ha.wait(f"{HOME}_{key}", str(value))
            assert state.attributes.get("unit_of_measurement") == unit
            assert len(json_bytes(state.attributes)) < MAX_STATE_ATTRS_BYTES
        ha.wait(UNUSUAL, "on" if day["unusual"] else "off")
        ha.wait(AWAY, "off")
        ha.wait(CHART)
        ha.wait(READY, "on")

        assert ha.run(image.async_get_image(ha.hass, CHART)).content.startswith(b"\x89PNG")
        assert ha.attribute(f"{HOME}_yesterday_pattern", "date") == day["date"]
        assert ha.attribute(f"{HOME}_tomorrow_energy", "hourly_kwh") == tomorrow["hourly_kwh"]
        assert len(ha.states()) == ENTITIES
        assert len(device_registry.async_get(ha.hass).devices) == 1


def test_the_forecast_error_shows_once_a_forecast_is_scored(ha, mosquitto, tmp_path, observer):
    config = write_config(tmp_path / "home", mosquitto.port)
    began = datetime.now(BERLIN).replace(hour=0, minute=1) - timedelta(days=1)
    import_simulated(config, began.date(), 40)
    clock = DrivenClock(began.timestamp())
    with ha, daemon_thread(config, clock):
        observer.latest("forecast/today")
        clock.advance_to(time.time())
        import_simulated(config, began.date() + timedelta(days=1), 1)
        error = observer.latest("health", lambda health: health["forecast_error"])["forecast_error"]

        ha.wait(f"{HOME}_forecast_error", str(error["midnight"]["mae_kwh"]))

        assert ha.attribute(f"{HOME}_forecast_error", "midnight") == error["midnight"]


def test_the_away_switch_changes_the_forecast(ha, config, clock):
    with ha, daemon_thread(config, clock):
        usual_kwh = ha.wait(f"{HOME}_tomorrow_energy").state
        ha.wait(AWAY, "off")

        ha.call("switch.turn_on", entity_id=AWAY)
        ha.wait(AWAY, "on")
        ha.wait(f"{HOME}_tomorrow_energy", lambda kwh: float(kwh) < 0.8 * float(usual_kwh))

        ha.call("switch.turn_off", entity_id=AWAY)
        ha.wait(AWAY, "off")
        ha.wait(f"{HOME}_tomorrow_energy", usual_kwh)


def test_a_new_home_shows_no_numbers(ha, mosquitto, tmp_path, clock):
    with ha, daemon_thread(write_config(tmp_path / "home", mosquitto.port), clock):
        ha.wait(f"{HOME}_health")
        ha.wait(AWAY, "off")
        for entity_id in (UNUSUAL, f"{HOME}_yesterday_pattern", f"{HOME}_base_load"):
            ha.wait(entity_id, "unknown")

        assert {ha.states()[entity_id] for entity_id in [*FORECASTS, CHART]} == {"unavailable"}
        assert "No forecast yet" in ha.attribute(f"{HOME}_health", "notes")[0]


def test_homes_with_awkward_and_similar_names_stay_apart(ha, mosquitto, tmp_path, clock):
    names = ['Mum\'s "{{ 1 }}" {% 家', "mum s 1"]
    one, other = (
        write_config(
            tmp_path / str(n), mosquitto.port, home={"name": name, "timezone": "Europe/Berlin"}
        )
        for n, name in enumerate(names)
    )
    with ha, daemon_thread(lived_in(one), clock):
        ha.wait("sensor.dayshape_mum_s_1_tomorrow_energy")
        with daemon_thread(other, clock):
            ha.wait("switch.dayshape_mum_s_1_away_2", "off")
            ha.call("switch.turn_on", entity_id="switch.dayshape_mum_s_1_away")
            ha.wait("switch.dayshape_mum_s_1_away", "on")
            wait_for(lambda: len(ha.states()) == 2 * ENTITIES)

            assert ha.states()["switch.dayshape_mum_s_1_away_2"] == "off"
            devices = device_registry.async_get(ha.hass).devices
            assert {device.name for device in devices} == {f"dayshape {name}" for name in names}


@pytest.mark.parametrize("while_running", [True, False])
def test_new_patterns_become_the_sensors_options(ha, config, clock, observer, while_running):
    def shows_the_new_pattern():
        day = observer.latest("day", lambda day: not day["model"].startswith("starter"))
        state = ha.wait(f"{HOME}_yesterday_pattern", day["pattern_name"])
        assert state.attributes["options"] == ["one, {{ odd }}", "another"]

    with ha:
        with daemon_thread(config, clock):
            ha.wait(f"{HOME}_yesterday_pattern")
            if while_running:
                install_other_patterns(config)
                shows_the_new_pattern()
        if not while_running:
            install_other_patterns(config)
            with daemon_thread(config, clock):
                shows_the_new_pattern()


def test_entities_come_back_when_home_assistant_restarts(ha, config, clock, observer):
    with daemon_thread(config, clock):
        with ha:
            energy_kwh = ha.wait(f"{HOME}_tomorrow_energy").state
        # Only the answer to its birth message can bring the device back now.
        observer.publish("homeassistant/device/dayshape-home/config", "", retain=True)
        with ha:
            ha.wait(f"{HOME}_tomorrow_energy", energy_kwh)


def test_a_stopped_daemon_is_unavailable(ha, config, clock):
    with ha:
        with daemon_thread(config, clock):
            ha.wait(f"{HOME}_yesterday_pattern")
        wait_for(lambda: set(ha.states().values()) == {"unavailable"})


def test_a_forecast_that_is_not_renewed_turns_unavailable(ha, config, clock, observer):
    with ha, daemon_thread(config, clock) as daemon:
        ha.wait(f"{HOME}_curve")
        daemon._analyst.job._task = ANALYSIS._replace(timeout_s=0)  # each is now given up
        clock.advance_to(clock.now_s() + 4 * 3600)

        for entity_id in [*FORECASTS, CHART]:
            ha.wait(entity_id, "unavailable")
        ha.wait(f"{HOME}_health", "degraded")
        observer.latest("forecast/curve", lambda curve: curve == "")


def test_an_old_forecast_is_unavailable_though_replayed_as_online(ha, config, mosquitto, observer):
    """After a power cut the broker comes back with its retained messages, and no will was sent."""
    with daemon_thread(config, DrivenClock(time.time() - 4 * 3600)):
        observer.latest("summary", lambda summary: summary["tomorrow_energy"])
    observer.publish("dayshape/home/status", "online", retain=True)
    with ha:
        ha.wait(f"{HOME}_yesterday_energy")

        assert {ha.states()[entity_id] for entity_id in FORECASTS} == {"unavailable"}
        assert b'"tomorrow_energy":null' not in retained(mosquitto.port)["dayshape/home/summary"]


def test_sensors_expire_when_the_daemon_is_gone_without_a_will(ha, config, clock, observer):
    with daemon_thread(config, clock):
        observer.latest("summary", lambda summary: summary["tomorrow_energy"])
    observer.publish("dayshape/home/status", "online", retain=True)
    with ha:
        ha.wait(f"{HOME}_tomorrow_energy")
        ha.wait(f"{HOME}_health")
        loop = ha.hass.loop
        # Keepalives follow another clock, so only Home Assistant's timers come due.
        loop.time = lambda: time.monotonic() + EXPIRE_AFTER_S

        ha.wait(f"{HOME}_tomorrow_energy", "unavailable")
        ha.wait(f"{HOME}_health", "unavailable")


def test_remove_takes_the_device_away(ha, config, clock):
    with ha:
        with daemon_thread(config, clock):
            ha.wait(f"{HOME}_tomorrow_energy")

        dayshape("home-assistant", "remove", "-c", config)

        wait_for(lambda: not ha.states())
        wait_for(lambda: not device_registry.async_get(ha.hass).devices)
        assert not entity_registry.async_get(ha.hass).entities


def trigger(ha, alias):
    ha.call("automation.trigger", entity_id=f"automation.{alias}", skip_condition=False)


def test_the_emhass_recipe_posts_the_curve_while_there_is_one(
    mosquitto, tmp_path, config, clock, observer
):
    with recording_server() as (address, requests):
        package = recipe("dayshape_emhass.yaml", {EMHASS: address})
        with RunningHass(
            tmp_path / "hass", mosquitto.port, {"dayshape_emhass.yaml": package}
        ) as ha:
            with daemon_thread(config, clock):
                wait_for(lambda: "load_forecast" in ha.wait(f"{HOME}_curve").attributes)
                trigger(ha, "plan_the_day_with_emhass")
            ha.wait(f"{HOME}_curve", "unavailable")
            trigger(ha, "plan_the_day_with_emhass")

    ((path, body),) = requests
    assert path == "/action/dayahead-optim"
    watts = observer.latest("forecast/curve")["load_power_forecast"]
    assert json.loads(body) == {"load_power_forecast": watts}


def test_the_repeated_optimisation_and_eos_get_the_curve_in_quarter_hours(
    mosquitto, tmp_path, clock, observer
):
    config = lived_in(write_config(tmp_path / "home", mosquitto.port, curve={"step_minutes": 15}))
    with recording_server() as (address, requests):
        packages = {
            name: recipe(name, {server: address})
            for name, server in [("dayshape_emhass_mpc.yaml", EMHASS), ("dayshape_eos.yaml", EOS)]
        }
        with RunningHass(tmp_path / "hass", mosquitto.port, packages) as ha:
            ha.hass.states.set("sensor.battery_charge", "55")
            with daemon_thread(config, clock):
                wait_for(lambda: requests, "EOS to be sent the new curve")
                ha.wait(READY, "on")
                assert len(json_bytes(ha.wait(f"{HOME}_curve").attributes)) < MAX_STATE_ATTRS_BYTES
                trigger(ha, "plan_again_with_emhass")
            ha.wait(READY, "unavailable")
            trigger(ha, "plan_again_with_emhass")

    curve = observer.latest("forecast/curve")
    watts = curve["load_power_forecast"]
    eos = {"start_datetime": curve["start"], "interval": "15 minutes"}
    assert [(path, json.loads(body)) for path, body in requests] == [
        ("/v1/prediction/import/LoadImport", eos | {"loadforecast_power_w": [*watts.values()]}),
        (
            "/action/naive-mpc-optim",
            {"load_power_forecast": watts, "prediction_horizon": 48, "soc_init": 0.55},
        ),
        ("/action/publish-data", {}),
    ]


PREDBAT_HISTORY_KWH = 17


def predbat_load_kwh(ha, **changes):
    """Return the load that Predbat would plan for. It is not packaged, so this models its source:

    the rises of each `load_forecast` are added to its own history, unless `load_forecast_only`,
    a flag or an entity, is on.
    """
    settings = yaml.safe_load(recipe("predbat-apps.yaml"))["pred_bat"] | changes
    (source,), only = settings["load_forecast"], settings["load_forecast_only"]
    entity_id, attribute = source.split("$")
    state = ha.hass.states.get(entity_id)
    totals = [point["energy"] for point in (state and state.attributes.get(attribute)) or []]
    forecast_kwh = sum(max(later - earlier, 0) for earlier, later in pairwise(totals))
    is_only = only is True or ha.states().get(only) == "on"
    return forecast_kwh + (0 if is_only else PREDBAT_HISTORY_KWH)


def test_predbat_plans_on_the_curve_or_on_its_history_and_never_on_nothing(
    ha, mosquitto, tmp_path, clock, observer
):
    config = write_config(tmp_path / "home", mosquitto.port)
    with ha:
        with daemon_thread(config, clock) as daemon:
            ha.wait(READY, "off")
            assert predbat_load_kwh(ha) == PREDBAT_HISTORY_KWH

            lived_in(config)
            curve_kwh = observer.latest("forecast/curve")["load_forecast"][-1]["energy"]
            wait_for(lambda: predbat_load_kwh(ha) == pytest.approx(curve_kwh))

            daemon._analyst.job._task = ANALYSIS._replace(timeout_s=0)
            clock.advance_to(clock.now_s() + 4 * 3600)
            ha.wait(f"{HOME}_curve", "unavailable")
            wait_for(lambda: predbat_load_kwh(ha) == PREDBAT_HISTORY_KWH)
        ha.wait(READY, "unavailable")
        assert predbat_load_kwh(ha) == PREDBAT_HISTORY_KWH
        assert predbat_load_kwh(ha, load_forecast_only=True) == 0


def test_parts_and_costs_come_and_go_with_the_config(ha, mosquitto, tmp_path, clock, observer):
    pump = {**POWER, "topic": "pump", "role": "part", "name": "heat_pump"}
    tariff = {"currency": "EUR", "import": 0.3}
    config = write_config(tmp_path / "home", mosquitto.port, [POWER, pump], tariff=tariff)
    end_s = int(clock.now_s()) // 3600 * 3600
    rows = [f"{end_s - n * 3600},{40 + n % 7}" for n in range(500, 0, -1)]
    (tmp_path / "pump.csv").write_text("\n".join(["timestamp,power_w", *rows]))
    options = ["--role", "part", "--name", "heat_pump"]
    dayshape("import", "-c", lived_in(config), tmp_path / "pump.csv", *options)
    with ha:
        with daemon_thread(config, clock):
            tomorrow = observer.latest("forecast/tomorrow")
            pump_kwh = tomorrow["parts"]["heat_pump"]["energy_kwh"]
            ha.wait(f"{HOME}_part_heat_pump_tomorrow", str(pump_kwh))
            cost = ha.wait(f"{HOME}_tomorrow_cost", str(tomorrow["cost"]))
            assert cost.attributes["unit_of_measurement"] == "EUR"
        with daemon_thread(write_config(tmp_path / "home", mosquitto.port, [POWER, pump]), clock):
            wait_for(lambda: not [entity for entity in ha.states() if "cost" in entity])
            assert len(ha.states()) == ENTITIES + 2


def test_the_unusual_day_recipe_tells_the_reason(mosquitto, tmp_path, clock, observer):
    midnight = datetime.now(BERLIN).replace(hour=0, minute=0, second=0, microsecond=0)
    heater = tmp_path / "heater.csv"
    rows = (
        f"{(midnight - timedelta(minutes=5 * n)).isoformat()},6000\n" for n in range(288, 0, -1)
    )
    heater.write_text("timestamp,power_w\n" + "".join(rows))
    odd = write_config(tmp_path / "odd", mosquitto.port)
    import_simulated(odd, midnight.date() - timedelta(days=1), 60)
    dayshape("import", "-c", odd, heater)
    package = recipe("dayshape_unusual_day.yaml")
    with RunningHass(
        tmp_path / "hass", mosquitto.port, {"dayshape_unusual_day.yaml": package}
    ) as ha:
        told = persistent_notification._async_get_or_create_notifications(ha.hass)
        for home, state in [
            (write_config(tmp_path / "new", mosquitto.port), "unknown"),
            (odd, "on"),
        ]:
            with daemon_thread(home, clock):
                ha.wait(UNUSUAL, state)
                trigger(ha, "tell_me_about_an_unusual_day")

    assert [one["message"] for one in told.values()] == [observer.latest("day")["reason"]]


class SteadyWeather(weather.WeatherEntity):
    entity_id = "weather.forecast_home"
    _attr_condition = "cloudy"
    _attr_native_temperature_unit = "°C"
    _attr_native_wind_speed_unit = "m/s"
    _attr_supported_features = weather.WeatherEntityFeature.FORECAST_HOURLY

    async def async_forecast_hourly(self):
        start = datetime.now(BERLIN).replace(minute=0, second=0, microsecond=0)
        hours = [{"datetime": (start + timedelta(hours=n)).isoformat()} for n in range(72)]
        full = {"native_temperature": 10.0, "native_wind_speed": 5.0, "humidity": 80}
        return [hour | full for hour in hours[:60]] + hours[60:]


@pytest.mark.parametrize("unit_system", ["metric", "us_customary"])
def test_the_weather_recipe_reaches_the_forecast(mosquitto, tmp_path, clock, observer, unit_system):
    package = recipe("dayshape_weather.yaml")
    advice = yaml.safe_load("\n".join(line[1:] for line in package.splitlines()[3:5]))
    config = lived_in(write_config(tmp_path / "home", mosquitto.port, **advice))
    with RunningHass(
        tmp_path / "hass",
        mosquitto.port,
        {"dayshape_weather.yaml": package},
        unit_system=unit_system,
    ) as ha:
        assert ha.run(async_setup_component(ha.hass, "weather", {}))
        ha.run(ha.hass.data[weather.DATA_COMPONENT].async_add_entities([SteadyWeather()]))
        with daemon_thread(config, clock):
            observer.latest("forecast/tomorrow", lambda forecast: forecast["weather"] == "forecast")

    hour = observer.latest("home/forecast")["forecast"][0]
    found = [hour["temperature"], hour["humidity"], hour["wind_speed"]]
    assert found == pytest.approx([10, 80, 5], abs=0.05)
