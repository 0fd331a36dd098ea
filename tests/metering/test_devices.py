"""The packaged profiles, on the shared sample payloads and on sequences of our own."""

import json
from datetime import datetime
from pathlib import Path

import pytest
from pytest import approx

from dayshape.config.profiles import load_profile, profile_paths
from dayshape.metering.decoding import Decoder, parse
from tests.support.metering import T0, Gateway

NOON = 12 * 3600
KEYS = {
    "power_w": "power",
    "import_wh": "energy",
    "export_wh": "energy_export",
    "interval_wh": "energy_interval",
    "temperature_c": "temperature",
    "humidity_pct": "humidity",
    "wind_ms": "wind",
}
FORECAST_FIELDS = {"wind_ms": "wind_speed_ms"}


def settings_for(line):
    """Return what an owner must add, because the payload cannot tell."""
    device, topic = line["device"], line["topic"]
    if device == "esphome":
        return "energy: {unit: kWh}" if "energy" in topic else "power: {unit: W}"
    if device == "rtlamr2mqtt":
        return "energy: {unit: kWh}"
    if device == "ha-statestream":
        return "power: {unit: kW}"
    if device == "rtl_433" and topic.endswith("events"):
        return f"match: {{id: {json.loads(line['payload'])['id']}}}"
    if device == "ha-forecast" or "Metric output" in line["note"]:
        return "temperature: {unit: C}, wind: {unit: km/h}"
    return "temperature: {unit: F}, wind: {unit: mph}" if device == "ecowitt2mqtt" else ""


def gateway_for(line, kind):
    topic = json.dumps(line["topic"])
    return Gateway(f"{{device: {line['device']}, topic: {topic}, {settings_for(line)}}}", kind)


@pytest.fixture(scope="module")
def lines(shared):
    return [json.loads(line) for line in (shared / "payloads.jsonl").read_text().splitlines()]


def test_every_sample_reading_decodes_to_its_values(lines):
    for line in (line for line in lines if "time_utc" not in line["expect"]):
        expected = {KEYS[name]: value for name, value in line["expect"].items()}
        gateway = gateway_for(line, "weather" if "temperature" in expected else "meter")
        source = (gateway.config.meter or gateway.config.weather)[0]
        decoder, values = Decoder(source, gateway.config.home.timezone), {}
        for key, _, value in decoder.decode(
            decoder.picks(line["topic"]), parse(line["payload"].encode()), []
        ):
            if value is not None:
                values[key] = values.get(key, 0) + value
        gateway.send(NOON, line["payload"], line["topic"])
        health = gateway.health(NOON)
        values.pop("irradiance", None)  # the samples state none
        # These two decode, and are stopped on their way into the ledger.
        if values.get("energy") == 0:
            del values["energy"]
        if "max_power_w" in (health.last_rejection or ""):
            del values["power"]

        assert values == approx(expected, abs=0.01), line
        assert health.accepted == bool(expected), line


def test_every_sample_forecast_decodes_to_its_hours(lines):
    for line in (line for line in lines if "time_utc" in line["expect"]):
        expected = dict(line["expect"])
        times_s = [
            datetime.fromisoformat(text).timestamp() - T0 for text in expected.pop("time_utc")
        ]
        gateway = gateway_for(line, "weather_forecast")
        gateway.send(times_s[0], line["payload"], line["topic"], retained=True)
        hours = gateway.drain(times_s[0]).forecast

        for name, values in expected.items():
            found = [getattr(hours[t], FORECAST_FIELDS.get(name, name)) for t in times_s]
            assert found == approx(values, abs=0.01), line


def test_every_profile_is_valid_and_documented():
    manual = (Path(__file__).parents[2] / "docs" / "devices.md").read_text()
    for name, path in profile_paths(Path("nowhere")).items():
        assert load_profile(path).topic_example
        assert f"`{name}`" in manual


def test_phases_on_topics_of_their_own_are_netted():
    gateway = Gateway("{device: shelly-gen1, topic: shellies/shellyem3-01}")
    for n in range(121):
        for phase, watts in enumerate([-480, 360, 720]):
            total_wh = 50_000 + abs(watts) * n / 120
            values = {"power": watts, "total": 900, "total_returned": 900, "voltage": 230}
            values["total" if watts > 0 else "total_returned"] = total_wh
            for name, value in values.items():
                gateway.send(
                    30 * n + phase / 50, value, f"shellies/shellyem3-01/emeter/{phase}/{name}"
                )

    gateway.drain(3600.1)

    assert gateway.slots("measured_wh", 0, 3600) == approx([50] * 12, rel=0.02)
    assert gateway.wh() == approx(600, rel=1e-3)


def test_a_tariff_that_first_speaks_later_adds_only_its_rise_also_after_a_restart():
    gateway = Gateway("{device: dsmr-reader, topic: dsmr/reading}")
    gateway.send_every(60, [800.0, 800.1], 0, "dsmr/reading/electricity_delivered_1")
    gateway.send_every(60, [0.4, 0.5], 120, "dsmr/reading/electricity_delivered_2")
    gateway.restart()
    gateway.send_every(60, [0.6], 240, "dsmr/reading/electricity_delivered_2")

    assert gateway.wh() == approx(300)


def test_a_phase_that_goes_quiet_is_a_gap_and_not_a_smaller_house():
    gateway = Gateway("{topic: m/+, power: {unit: W}, timeout_s: 120}")
    gateway.send(0, 600, "m/1")

    gateway.send_every(60, [600] * 60, topic="m/2")

    assert gateway.wh() / gateway.covered_s() * 3600 == approx(1200)
    assert gateway.covered_s() <= 240


def test_a_partial_update_is_no_news():
    gateway = Gateway("{device: shelly-gen2, topic: pro}")
    updates = [{"em:0": {"total_act_power": 600}}, {"em:0": {"a_voltage": 231}}, {"sys": {}}]

    gateway.send_every(300, [{"params": update} for update in updates], topic="pro/events/rpc")

    assert (gateway.wh(), gateway.health(600).rejected) == (approx(100), 0)


def test_an_import_only_frame_ends_an_earlier_export():
    gateway = Gateway("{device: amsreader, topic: ams}")
    frames = [{"P": 0, "PO": 720}, {"P": 0}, {"P": 1800}, {"P": 1800}]

    gateway.send_every(10, [{"data": frame} for frame in frames], topic="ams")

    assert gateway.wh() == approx(-2 - 2 + 5)


def test_an_sml_script_may_name_its_object():
    gateway = Gateway("{device: tasmota-sml, topic: tele/sml/SENSOR}")

    gateway.send_every(
        300, [{"MT175": {"Total_in": kwh}} for kwh in (7, 7.2)], 0, "tele/sml/SENSOR"
    )

    assert gateway.wh() == approx(200)


def test_a_statestream_unit_that_follows_its_state_is_applied():
    gateway = Gateway("{device: ha-statestream, topic: ha/sensor/mains/state}")
    for at_s, state, unit in [(0, 1.2, "kW"), (300, 600, "W"), (600, "unavailable", "W")]:
        gateway.send(at_s, state, "ha/sensor/mains/state")
        gateway.send(at_s, f'"{unit}"', "ha/sensor/mains/unit_of_measurement")

    assert (gateway.drain(900).wh(), gateway.covered_s()) == approx((150, 600))


def test_victron_is_kept_alive_and_its_absent_phases_block_nothing():
    gateway = Gateway("{device: victron, topic: N/c0ffee}")
    topic = "N/c0ffee/system/0/Ac/Consumption/L{}/Power"
    assert gateway.intake.keepalives(T0) == [("R/c0ffee/keepalive", b"")]

    for phase, watts in enumerate([240, 120, None], 1):
        gateway.send(1, {"value": watts}, topic.format(phase))

    assert gateway.intake.keepalives(T0 + 10) == []
    assert b"suppress-republish" in gateway.intake.keepalives(T0 + 30)[0][1]
    assert gateway.drain(101).wh() == approx(10)
    assert gateway.config.meter[0].role == "load"
    gateway.intake.connected(T0 + 31)
    assert gateway.intake.keepalives(T0 + 31) == [("R/c0ffee/keepalive", b"")]


def test_only_the_matching_sensor_on_a_shared_topic_is_read():
    gateway = Gateway("{device: rtl_433, topic: rtl_433/pi/events, match: {id: 7}}", "weather")
    sensors = [{"id": 7, "temperature_C": 4}, {"id": 9, "temperature_C": -18}]

    gateway.send_every(60, sensors, topic="rtl_433/pi/events")

    assert gateway.weather[0].temperature_c == 4


def test_phase_counters_that_are_all_reset_carry_on():
    gateway = Gateway("{topic: m/+, energy: {unit: Wh}}")
    for n, wh in enumerate([700_000, 700_010, 0, 10, 20, 30]):
        for phase in range(3):
            gateway.send(60 * n + phase / 50, wh, f"m/{phase}")

    assert gateway.drain(360).wh() == approx(30 + 90)


def test_open_meteos_sunshine_belongs_to_the_hour_before_its_time():
    gateway = Gateway("{device: open-meteo, topic: m}", "weather_forecast")
    hours = {"time": [T0 + NOON + n * 3600 for n in range(3)], "temperature_2m": [5, 6, 7]}

    gateway.send(NOON, {"hourly": {**hours, "shortwave_radiation": [100, 250, 400]}})

    sunshine = [hour.irradiance_wm2 for hour in gateway.drain(NOON).forecast.values()]
    assert sunshine == [250, 400, None]


@pytest.mark.parametrize(
    ("source", "payload"),
    [
        ("weewx", {"outTemp_C": "9.0", "radiation_Wpm2": "412.0"}),
        ("ecowitt2mqtt, temperature: {unit: F}", {"temp": 48, "solarradiation": 412}),
        ("generic", {"irradiance_wm2": 412}),
    ],
)
def test_a_stations_irradiance_is_read(source, payload):
    gateway = Gateway(f"{{topic: roof/loop, device: {source}}}", "weather")

    gateway.send_every(60, [payload], topic="roof/loop")

    assert gateway.weather[0].irradiance_wm2 == 412
