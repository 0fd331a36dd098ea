"""Real Home Assistant as the source, over its real WebSocket API: `make test-home-assistant`."""

import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest
from homeassistant.components import weather

from dayshape.config.loading import load_config
from dayshape.home_assistant.statistics import catch_up
from dayshape.records.readings import HOUR_S
from dayshape.storage.history import read_history
from tests.consumers.running_hass import ServingHass
from tests.support.daemon import COMMAND, daemon_process, json_lines, stored_wh, write_config
from tests.support.home_assistant import PREFERENCES, SimulatedCounters, last_midnight_s
from tests.support.mosquitto import Observer, wait_for


@pytest.fixture
def ha(mosquitto, tmp_path):
    return ServingHass(tmp_path / "hass", mosquitto.port)


def link(ha, folder):
    (folder / "token").write_text(ha.token)
    return {"url": ha.url, "token_file": str(folder / "token")}


@pytest.mark.timeout(1200)
def test_one_command_turns_a_simulated_year_into_a_forecast_among_the_entities(
    ha, mosquitto, tmp_path
):
    path = tmp_path / "dayshape.yaml"
    with ha:
        ha.live_in(counters := SimulatedCounters(last_midnight_s(), 365))
        flags = [f"--home-assistant={ha.url}", f"--token-file={link(ha, tmp_path)['token_file']}"]
        flags += [f"--port={mosquitto.port}", "--exclude=car", "--part=heat pump"]
        began_s = time.monotonic()

        subprocess.run([*COMMAND, "init", "-c", path, *flags], check=True)
        with daemon_process(path):
            kwh = float(ha.wait("sensor.dayshape_home_tomorrow_energy").state)
            print(f"A forecast among the entities after {time.monotonic() - began_s:.1f} s.")

    span = counters.span_s
    print(f"Stored {stored_wh(path, *span):.0f} Wh of {counters.true_wh(*span):.0f}.")
    assert stored_wh(path, *span) == pytest.approx(counters.true_wh(*span), rel=1e-3)
    usual_kwh = counters.true_wh(span[1] - 14 * 24 * HOUR_S, span[1]) / 14_000
    assert kwh == pytest.approx(usual_kwh, rel=0.25)
    assert "heat_pump" in json_lines("forecast", "-c", path)[1]["parts"]


def test_a_changed_dashboard_leaves_the_past_and_a_stated_unit_is_obeyed(ha, mosquitto, tmp_path):
    counters = SimulatedCounters(last_midnight_s(), 4)
    path, span = tmp_path / "dayshape.yaml", counters.span_s
    with ha:
        ha.live_in(counters)
        flags = [f"--home-assistant={ha.url}", f"--token-file={link(ha, tmp_path)['token_file']}"]
        init = [*COMMAND, "init", "-c", path, "--offline", "--force", "--exclude=car", *flags]
        subprocess.run(init, check=True)
        ha.save_preferences({"energy_sources": PREFERENCES["energy_sources"][:1]})
        subprocess.run(init, check=True)
        meter = {"entity": "sensor.pump", "energy": {"unit": "Wh", "scale": 1000}}
        other = write_config(tmp_path / "other", 1, [meter], home_assistant=link(ha, tmp_path))
        catch_up(load_config(other), time.time())

    assert "sensor.solar" not in path.read_text()
    assert stored_wh(path, *span) == pytest.approx(counters.true_wh(*span), rel=1e-3)
    pump_kwh = counters.kwh["sensor.pump"]
    assert stored_wh(other) == pytest.approx(1000 * (pump_kwh[-2] - pump_kwh[11]), rel=1e-3)


def test_a_restart_loses_and_invents_nothing(ha, mosquitto, tmp_path):
    def accepted(count):
        return lambda health: health["sources"][0]["accepted"] >= count and not health["problems"]

    with ha:
        path = write_config(
            tmp_path, mosquitto.port, [{"entity": "sensor.grid"}], home_assistant=link(ha, tmp_path)
        )
    with Observer(mosquitto.port, "#") as observer, daemon_process(path):
        with ha:
            ha.set("sensor.grid", 100.001)
            observer.latest("health", accepted(1))
            ha.set("sensor.grid", 100.004)
            time.sleep(1)
        observer.latest("health", lambda health: health["sources"][0]["state"] == "offline")
        with ha:
            for state in ("unavailable", 100.004, 100.026):
                ha.set("sensor.grid", state)
            observer.latest("health", accepted(3), 120)

    assert stored_wh(path) == pytest.approx(25, abs=0.01)
    assert ha.token not in str(observer.messages) + (tmp_path / "daemon.log").read_text()


class Station(weather.WeatherEntity):
    entity_id = "weather.home"
    _attr_condition, _attr_native_temperature, _attr_humidity = "sunny", 50, 60
    _attr_native_temperature_unit, _attr_native_wind_speed_unit = "°F", "km/h"
    _attr_supported_features = weather.WeatherEntityFeature.FORECAST_HOURLY

    async def async_forecast_hourly(self):
        hour = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
        return [
            {
                "datetime": (hour + timedelta(hours=ahead)).isoformat(),
                "native_temperature": 68,
                "native_wind_speed": 36,
            }
            for ahead in range(1, 49)
        ]


def test_a_weather_entity_that_appears_late_gives_readings_and_a_forecast(ha, mosquitto, tmp_path):
    def forecast():
        with read_history(tmp_path / "state") as history:
            return list(history.weather(0, 2**40, forecast=True))

    with ha, Observer(mosquitto.port) as observer:
        ha.set("sensor.grid", 1)
        sources = {kind: [{"entity": "weather.home"}] for kind in ("weather", "weather_forecast")}
        meters = [{"entity": "sensor.grid"}]
        path = write_config(
            tmp_path, mosquitto.port, meters, home_assistant=link(ha, tmp_path), **sources
        )
        with daemon_process(path):
            observer.latest("health", lambda health: "no entity weather.home" in str(health))
            ha.run(ha.hass.data[weather.DATA_COMPONENT].async_add_entities([Station()]))
            hours = wait_for(forecast)

    assert {(hour[1], hour[3]) for hour in hours} == {(20, 10)}
    with read_history(tmp_path / "state") as history:
        assert {tuple(hour[1:3]) for hour in history.weather(0, 2**40)} == {(10, 60)}
