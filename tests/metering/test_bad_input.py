"""Hostile and broken messages: counted, limited, and never fatal."""

import json
import math
import tracemalloc
from pathlib import Path

import jmespath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple

from dayshape.config.loading import parse_config
from dayshape.metering.decoding import ABSENT, getter
from dayshape.metering.intake import Intake
from dayshape.setup.survey import MOST_TOPICS, Survey
from tests.support.metering import BOTH, HEAD, POWER, T0, Gateway

EVERYTHING = parse_config(
    HEAD
    + """
meter:
  - {device: tasmota, topic: m}
  - {device: tasmota-sml, topic: m}
  - {device: zigbee2mqtt, topic: m}
  - {device: amsreader, topic: m}
  - {device: dsmr-reader, topic: m}
  - {device: generic, topic: m}
  - {device: ha-statestream, topic: m}
  - {topic: m/+, role: solar, energy_interval: {unit: Wh}, availability: {topic: m/status}}
weather: [{device: generic, topic: m}, {device: rtl_433, topic: m, match: {id: 1}}]
weather_forecast:
  - {device: open-meteo, topic: m}
  - {device: openweathermap, topic: m}
  - {device: ha-forecast, topic: m, temperature: {unit: C}}
""",
    Path("dayshape.yaml"),
)
NAMES = "Time ENERGY Power Total SML Total_in power_a energy_flow_a energy last_seen data P PO t"
NAMES += " timestamp power_w total_kwh export_kwh temperature_c id time hourly temperature_2m list"
NAMES += " utc_offset_seconds hourly_units dt main temp forecast datetime temperature state"
leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.floats(),
    st.integers(),
    st.integers(T0 - 9000, T0 + 9000),
    st.sampled_from(
        [1e308, -1e308, 10**400, "nan", "unknown", "kW", "0001-01-01T00:00", "9999-12-31T23:59"]
    ),
    st.text(max_size=6),
)
documents = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=6)
    ),
    max_leaves=12,
)
readings = st.fixed_dictionaries(
    dict.fromkeys(["timestamp", "power_w", "total_kwh", "export_kwh", "temperature_c"], leaves)
)
forecasts = st.fixed_dictionaries(
    {
        "utc_offset_seconds": leaves,
        "hourly": st.fixed_dictionaries(
            dict.fromkeys(["time", "temperature_2m"], st.lists(leaves, min_size=2, max_size=2))
        ),
    }
)
payloads = st.binary(max_size=20) | (documents | readings | forecasts).map(
    lambda document: json.dumps(document).encode()
)
topics = st.sampled_from(["m", "m", "m", "m/state", "m/unit_of_measurement", "m/status"])


@settings(max_examples=150)
@given(st.lists(st.tuples(topics, payloads, st.booleans(), st.floats(-50, 4000)), max_size=10))
def test_no_payload_raises_or_stores_anything_that_is_not_finite(messages):
    intake, now_s = Intake(EVERYTHING, None), T0
    for topic, payload, retained, later_s in messages:
        now_s += later_s
        intake.handle(topic, payload, retained, now_s)

    batch = intake.drain(now_s)

    assert all(math.isfinite(sum(c)) for day in batch.changes.values() for c in astuple(day))
    assert all(
        abs(hour.temperature_c or 0) < 100 for hour in batch.weather + batch.weather_forecast
    )
    assert len(Intake(EVERYTHING, batch.ledger_state).health(now_s)) == len(intake.health(now_s))


@given(documents, st.sampled_from(["t", "data.P", "list[0].dt", "[1]", "list[-1]"]))
def test_compiled_paths_agree_with_jmespath(document, field):
    found, expected = getter(field)(document), jmespath.search(field, document)

    assert found is expected or (found is ABSENT and expected is None)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        pytest.param(b" " * 50_000_000, "limit of 64 KiB", id="50 MB"),
        pytest.param(b"[" * 30_000 + b"]" * 30_000, "nested too deeply", id="nested"),
        (b'{"watts": 5}', "looked for w, kwh, but the message is an object with watts"),
        (b'{"w": "1,5"}', "expected a number"),
        (b'{"w": NaN}', "broken JSON"),
        (b'{"kwh": 1e306}', "too large"),
    ],
)
def test_a_refused_message_names_its_cause(payload, cause):
    gateway = Gateway(BOTH.replace("true", "false"))
    gateway.send(0, payload)

    assert cause in gateway.health(0).last_rejection


def test_a_decimal_comma_is_not_summed_as_a_list():
    gateway = Gateway(POWER).send_every(60, ["1,5", "1,5"])

    assert (gateway.wh(), gateway.health(60).rejected) == (0, 2)


def test_rejections_are_logged_at_a_limited_rate_and_quote_no_payload(caplog):
    gateway = Gateway(BOTH.replace("true", "false"))
    for second in range(3600):
        gateway.send(second, {"password": "hunter2"})

    assert gateway.health(3600).rejected == 3600
    assert len(caplog.records) == 6
    assert "hunter2" not in caplog.text


def test_a_flood_of_topics_is_counted_in_flat_memory():
    gateway = Gateway("{topic: m/+, power: {unit: W}}")
    survey = Survey(gateway.config.home)
    tracemalloc.start()
    for n in range(6000):
        gateway.send(0, 5, f"m/{n}")
        gateway.send(0, 5, f"other/{n}")
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    for n in range(6000):
        survey.add(f"m/{n}", b"5", False, 0)

    assert held_bytes < 2_000_000
    assert gateway.intake.unknown_messages == 6000
    assert "more than 32 topics" in gateway.health(0).last_rejection
    assert len(gateway.drain(0).state) < 2000
    assert len(survey.topics) == MOST_TOPICS


def test_an_unreadable_state_starts_afresh(caplog):
    gateway = Gateway(POWER)
    gateway.state = b"\x93\xff\x00"
    gateway.restart()

    assert gateway.send_every(60, [600, 600]).wh() == 10
    assert "unreadable" in caplog.text


def test_overlapping_topics_are_subscribed_once():
    assert Gateway("{device: amsreader, topic: ams}").intake.subscriptions == ["ams/#"]
