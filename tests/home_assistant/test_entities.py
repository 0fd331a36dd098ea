"""From Home Assistant's events, through the real intake, to slots and weather."""

import json
import logging
import socket
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayshape.config.loading import parse_config
from dayshape.config.schema import HomeAssistant
from dayshape.errors import UserError
from dayshape.home_assistant.client import connected
from dayshape.home_assistant.entities import Follower, States
from dayshape.metering.intake import Intake
from tests.support.home_assistant import COUNTER, TOKEN
from tests.support.mosquitto import wait_for

START_S = 1_800_000_000


class Rig:
    def __init__(self, **sources):
        link = {"url": "http://127.0.0.1:1", "token_file": "unused"}
        keys = {"home": {"timezone": "UTC"}, "state_dir": "unused", "home_assistant": link}
        config = parse_config(json.dumps(keys | sources), Path("dayshape.yaml"))
        self.intake, self.now_s = Intake(config, None), START_S
        self.states = States(config.entity_sources(), self.deliver)

    def deliver(self, topic, payload):
        self.intake.handle(topic, payload, False, self.now_s)

    def set(self, entity, state, **attributes):
        self.states.take({"a": {entity: {"s": str(state), "a": attributes}}}, self.now_s)

    def wait(self, seconds):
        for _ in range(seconds // 10):
            self.now_s += 10
            self.states.repeat(self.now_s)

    def booked(self):
        days = self.intake.drain(self.now_s).changes.values()
        names = ("measured_wh", "covered_s", "bridged_wh", "bridged_s")
        return {name: sum(sum(getattr(day, name)) for day in days) for name in names}


@pytest.mark.parametrize(
    ("state", "unit"), [(1500, "W"), (1.5, "kW"), (1.5e6, "mW"), (0.0015, "MW")]
)
def test_unchanged_power_holds_in_the_entitys_own_unit(state, unit):
    rig = Rig(meter=[{"entity": "sensor.grid"}])

    rig.set("sensor.grid", state, unit_of_measurement=unit)
    rig.wait(8 * 3600)

    assert rig.booked()["measured_wh"] == pytest.approx(12_000, rel=1e-4)
    assert rig.intake.subscriptions == []


def test_an_unavailable_entity_is_a_gap():
    rig = Rig(meter=[{"entity": "sensor.grid"}])
    for state in (1000, "unavailable", 1000):
        rig.set("sensor.grid", state, unit_of_measurement="W")
        rig.wait(3600)

    booked = rig.booked()

    assert booked["measured_wh"] == pytest.approx(2000, rel=1e-3)
    assert booked["covered_s"] + booked["bridged_s"] == pytest.approx(7200, abs=1)


def test_a_total_restored_after_a_restart_does_not_make_the_outage_a_zero():
    rig = Rig(meter=[{"entity": "sensor.grid"}])
    for wh in range(60):
        rig.wait(10)
        rig.set("sensor.grid", 100 + wh / 1000, **COUNTER)
    rig.states.forget()
    rig.deliver("Home Assistant", b"offline")
    rig.wait(3600)
    rig.set("sensor.grid", 100.059, **COUNTER)
    rig.wait(10)
    rig.set("sensor.grid", 100.42, **COUNTER)

    booked = rig.booked()

    assert booked["measured_wh"] == pytest.approx(59, abs=2)
    assert booked["bridged_wh"] == pytest.approx(361, abs=2)


def test_tariffs_are_summed_and_export_subtracted_while_one_stands_still():
    tariffs = [{"entity": "sensor.day"}, {"entity": "sensor.night"}, {"entity": "sensor.removed"}]
    meter = {"entity": "sensor.day", "energy": tariffs, "energy_export": {"entity": "sensor.sold"}}
    rig = Rig(meter=[meter])
    rig.set("sensor.night", 5000, **COUNTER | {"unit_of_measurement": "Wh"})
    for minute in range(121):
        rig.set("sensor.day", 100 + min(minute, 60) * 0.013, **COUNTER)
        rig.set("sensor.sold", 7 + max(minute - 60, 0) * 0.003, **COUNTER)
        rig.wait(60)
    rig.wait(600)

    booked = rig.booked()

    assert booked["measured_wh"] == pytest.approx(780 - 180, abs=0.1)
    assert booked["covered_s"] > 7200


@pytest.mark.parametrize("polled_s", [10, 900, 3600])
def test_a_counter_that_starts_afresh_each_day_keeps_its_energy_and_its_shape(polled_s):
    rig = Rig(meter=[{"entity": "sensor.today"}])
    rig.now_s = START_S // 86_400 * 86_400 + 12 * 3600
    for _ in range(3 * 86_400 // polled_s + 1):
        rig.set("sensor.today", round(0.613 * (rig.now_s % 86_400) / 3600, 3), **COUNTER)
        rig.wait(polled_s)

    days = rig.intake.drain(rig.now_s).changes

    last_whole_day = days[sorted(days)[-2]]
    known_s = sum(last_whole_day.covered_s) + sum(last_whole_day.bridged_s)
    wh = sum(last_whole_day.measured_wh) + sum(last_whole_day.bridged_wh)
    assert wh / known_s * 3600 == pytest.approx(613, rel=0.02)
    assert known_s >= 86_400 - 2 * polled_s
    assert max(last_whole_day.measured_wh) < 2 * 613 / 12


@pytest.mark.parametrize(
    ("meter", "unit", "reason"),
    [
        ({}, "VA", "apparent power"),
        ({}, None, "set power.unit"),
        ({}, "°C", "unknown unit"),
        ({"power": {"entity": "sensor.grid"}}, "kWh", "measures energy"),
    ],
)
def test_a_unit_that_does_not_fit_is_named(meter, unit, reason):
    rig = Rig(meter=[{"entity": "sensor.grid", **meter}])

    rig.set("sensor.grid", 5, unit_of_measurement=unit)

    assert reason in rig.intake.health(rig.now_s)[0].last_rejection


def test_a_weather_entity_gives_its_readings_and_forecast_in_its_own_units():
    rig = Rig(weather=[{"entity": "weather.home"}], weather_forecast=[{"entity": "weather.home"}])
    units = {"temperature_unit": "°F", "wind_speed_unit": "ft/s"}
    later = datetime.fromtimestamp(START_S + 3600, UTC).isoformat()

    rig.set("weather.home", "sunny", temperature=50, humidity=80, wind_speed=10, **units)
    rig.states.forecast("weather.home", [{"datetime": later, "temperature": 68, "wind_speed": 20}])

    batch = rig.intake.drain(rig.now_s)
    (now,), (coming,) = batch.weather, batch.weather_forecast
    assert (now.temperature_c, now.humidity_pct, now.wind_speed_ms) == pytest.approx(
        (10, 80, 3.048)
    )
    assert (coming.temperature_c, coming.wind_speed_ms) == pytest.approx((20, 6.096))


@given(st.lists(st.tuples(st.sampled_from([10, 60, 900]), st.integers(0, 40), st.booleans())))
def test_a_counters_rise_is_booked_once_whatever_outages_come_between(steps):
    rig, wh = Rig(meter=[{"entity": "sensor.grid"}]), 0
    rig.set("sensor.grid", 100.001, **COUNTER)
    for seconds, rise_wh, is_away in [*steps, (10, 1, False)]:
        rig.wait(seconds)
        wh += rise_wh
        rig.set("sensor.grid", "unavailable" if is_away else (100_001 + wh) / 1000, **COUNTER)

    booked = rig.booked()

    assert booked["measured_wh"] + booked["bridged_wh"] == pytest.approx(wh, abs=0.05)


def refusal(link, **changes):
    settings = msgspec.convert(link | changes, HomeAssistant, dec_hook=lambda kind, t: kind(t))
    with pytest.raises(UserError) as refused, connected(settings):
        pass
    return str(refused.value)


def test_each_failure_to_connect_names_its_cause_and_never_the_token(hass, link, caplog):
    caplog.set_level(logging.DEBUG)
    logging.getLogger("websockets.server").setLevel(logging.INFO)  # the stand-in's own
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        said = [refusal(link, url=f"http://127.0.0.1:{held.getsockname()[1]}")]
    said += [refusal(link, url=f"{hass.url}/lovelace/0"), refusal(link, token_file="absent")]
    hass.config["state"] = "STARTING"
    said.append(refusal(link))
    hass.token = "another"
    said.append(refusal(link))

    causes = ("Connection refused", "start page", "Cannot read", "starting", "refused the token")
    assert all(cause in text for cause, text in zip(causes, said, strict=True)), said
    assert TOKEN not in caplog.text + "".join(said)


@pytest.mark.parametrize("state", [None, "unavailable"])
def test_a_new_meter_is_read_while_the_one_it_replaced_is_still_listed_first(state):
    counters = [{"entity": "sensor.old"}, {"entity": "sensor.new"}]
    rig = Rig(meter=[{"entity": "sensor.old", "energy": counters}])
    if state:
        rig.set("sensor.old", state, **COUNTER)
    for minute in range(121):
        rig.set("sensor.new", 5 + minute * 0.01, **COUNTER)
        rig.wait(60)

    assert rig.booked()["measured_wh"] == pytest.approx(1200, abs=11)


def test_a_token_pasted_in_place_of_its_file_is_not_repeated(hass, tmp_path):
    settings = HomeAssistant(url=hass.url, token_file=tmp_path / TOKEN)

    with pytest.raises(UserError, match="token_file") as caught, connected(settings):
        pass

    assert TOKEN not in str(caught.value)


def test_a_proxy_in_front_of_a_restarting_home_assistant_is_no_wrong_address(hass, link):
    hass.is_behind_a_waiting_proxy = True
    settings = HomeAssistant(url=hass.url, token_file=Path(link["token_file"]))

    with pytest.raises(UserError, match="cannot be reached: HTTP 502"), connected(settings):
        pass


def test_a_revoked_token_is_reported_and_a_new_one_is_taken_up_at_once(hass, link):
    token_file = Path(link["token_file"])
    follower = Follower(HomeAssistant(url=hass.url, token_file=token_file), [], lambda *_: None)
    hass.token = "the-next-token"
    follower.start()
    try:
        wait_for(lambda: "refused the token" in str(follower.problem))
        token_file.write_text(hass.token)
        wait_for(lambda: follower.is_connected)
    finally:
        follower.stop()
