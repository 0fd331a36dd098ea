import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect as types

from dayshape.config.loading import load_config, parse_config
from dayshape.config.schema import Config
from dayshape.errors import UserError
from tests.support.metering import HEAD

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "config" / "dayshape.example.yaml").read_text()


@pytest.fixture
def load(tmp_path):
    def write_and_load(content):
        path = tmp_path / "dayshape.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return write_and_load


def mistakes(load, content):
    with pytest.raises(UserError) as caught:
        load(content)
    return str(caught.value)


def test_relative_paths_start_from_the_configs_folder(load, tmp_path):
    assert load(HEAD).state_dir == tmp_path / "state"


def test_every_mistake_is_named_at_once_with_its_line_and_remedy(load):
    text = mistakes(
        load,
        """home: {timezone: Europe/Berln}
mqtt: {host: broker, port: 70000, pasword_file: x}
meter:
  - {device: tasmotta, topic: a}
  - {topic: b, role: pv, power: {unit: kWh}}
  - {topic: c, energy: {field: "a.[", unit: kWh}, power: {field: w}}
  - {topic: "d/#/e", power: {unit: W}}
""",
    )

    for expected in [
        "has 10 mistakes",
        "line 1: home.timezone: expected a time zone's name, such as Europe/Berlin",
        "line 1: state_dir: is missing",
        "line 2: mqtt.port: expected a port number",
        "line 2: mqtt.pasword_file: is not a key here. Did you mean password_file?",
        "line 4: meter[0]: there is no device 'tasmotta'. Did you mean tasmota?",
        "line 5: meter[1].role: expected one of",
        "line 5: meter[1].power.unit: kWh measures energy",
        "line 6: meter[2].energy.field: is not a JMESPath",
        "line 6: meter[2].power.unit: is missing. Use one of W, kW",
        "line 7: meter[3].topic: expected an MQTT topic",
    ]:
        assert expected in text


def test_text_that_yaml_would_take_for_something_else_stays_text(load):
    config = load(
        "home: {name: 22:00, timezone: UTC, country: NO}\nstate_dir: 2024\n"
        "mqtt: {host: on, port: '01883', username: 0123}\n"
        "meter: [{topic: 1.10, power: {unit: W, scale: 1e3}}]"
    )

    assert (config.home.name, config.home.country, config.state_dir.name) == ("22:00", "NO", "2024")
    assert (config.mqtt.host, config.mqtt.port, config.mqtt.username) == ("on", 1883, "0123")
    assert (config.meter[0].topic, config.meter[0].power.scale) == ("1.10", 1000)


@pytest.mark.parametrize(
    "saved",
    [
        EXAMPLE.replace("\n", "\r\n").encode(),
        EXAMPLE.encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        f"---\n{EXAMPLE}\n...\n",
        EXAMPLE.replace("\n", "  \n\n"),
        EXAMPLE.replace("timezone: Europe/Berlin", "TimeZone: europe/berlin"),
        EXAMPLE.replace("state_dir", "state-dir").replace("exclude\n", "Exclude\n"),
        EXAMPLE.replace("tasmota", "Tasmota").replace("invert: true", "invert: Yes"),
    ],
    ids=range(8),
)
def test_a_config_as_people_save_it_reads_the_same(load, saved):
    assert load(saved) == load(EXAMPLE)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "home: is missing"),
        ("- a", "expected keys such as {home"),
        (HEAD + "state_dir: other", "state_dir: is already given on line 2"),
        (HEAD + "mqtt:\n\thost: a", "line 4, column 1: there is a tab"),
        (HEAD + "mqtt: {host:a}", "mqtt.host: needs a space after its colon"),
        (HEAD + "mqtt:\n\xa0\xa0host: a", "no-break space"),
        (HEAD + "mqtt: {host: “a”}", "curly quotes"),
        (HEAD + "mqtt: {host: 'a}", "never closed"),
        (HEAD + "mqtt: {host: !secret host}", "tags such as !secret"),
        (HEAD + "mqtt: {host: a, password_file: p}", "mqtt.username: is missing"),
        (HEAD + "---\nmqtt: {host: a}", "second document"),
        ((HEAD + "# 20 °C").encode("latin-1"), "UTF-8"),
        (HEAD + "meter: {topic: a}", "expected a list"),
        (HEAD + "meter: [{topic: a}]", "nothing to read"),
        (HEAD + "meter: [{topic: a, power: W}]", "expected keys such as {field: ..., unit: ...}"),
        (HEAD + "meter: [{topic: a, power: {unit: VA}}]", "apparent power"),
        (HEAD + "meter: [{topic: a, power: {unit: W, scale: '0,5'}}]", "meter[0].power.scale"),
        (HEAD + "meter: [{topic: a, power: {unit: W, scale: nan}}]", "meter[0].power.scale"),
        (HEAD + "meter: [{topic: a, power: {unit: W, field: total(a)}}]", "not a JMESPath"),
        (HEAD + "meter: [&a {device: tasmota, topic: a}, *a]", "would count meter[0] twice"),
        (HEAD + "weather_forecast: [{topic: a, wind: {unit: m/s}}]", "time: needs the field"),
    ],
)
def test_a_mistake_names_its_cause(load, content, cause):
    assert cause in mistakes(load, content)


@pytest.mark.parametrize(
    ("second", "cause"),
    [("{device: tasmota, topic: a}", "twice"), ("{device: tasmota, topic: b", "never closed")],
)
def test_a_mistake_names_the_line_that_has_it(load, second, cause):
    lines = ["meter:", "  - {device: tasmota, topic: a}", f"  - {second}", "", "home:", "  name: a"]

    said = mistakes(load, "\n".join([*lines, "  timezone: UTC", "state_dir: state"]))

    assert "line 3" in said
    assert cause in said


@pytest.mark.parametrize(
    "mqtt",
    [
        "{host: a, password: hunter2}",
        "{host: a, password:hunter2}",
        "{host: 'mqtt://me:hunter2@a'}",
        "{host: a, password: *hunter2}",
        "{host: a, password: @hunter2}",
        "{host: a, password: !hunter2}",
    ],
)
def test_no_message_repeats_a_password(load, mqtt):
    assert "hunter2" not in mistakes(load, f"{HEAD}mqtt: {mqtt}")


def laughs(form):
    lines = [f"a{n + 1}: &a{n + 1} {form.format(', '.join([f'*a{n}'] * 9))}" for n in range(30)]
    return "a0: &a0 {x: y}\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (laughs("[{}]"), "limit of 20000 values"),
        (laughs("{{<<: [{}]}}"), "limit of 20000 values"),
        ("a: " + "[" * 50_000, "limit of 16 levels"),
        ("a: &a [*a]", "names no anchor"),
        ("#" * 50_000_000, "limit of 128 KiB"),
        (HEAD + "meter: [" + "{topic: a}," * 65 + "]", "limit of 64 entries"),
    ],
    ids=range(6),
)
def test_a_file_that_would_grow_hugely_meets_a_limit(load, content, limit):
    assert limit in mistakes(load, content)


def test_a_missing_file_points_to_init(tmp_path):
    with pytest.raises(UserError, match="dayshape init"):
        load_config(tmp_path / "absent.yaml")


WORDS = re.findall(r"\w+|\W", re.sub(r"#.*", "", EXAMPLE))
splinters = st.sampled_from([*WORDS, *"[]{}:,&*!?|>'\"-~", "<<: ", "true", '"\\ud800"', '"\\0"'])


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, len(WORDS) - 1), splinters | st.text(max_size=3)), max_size=3)
)
def test_a_mangled_config_loads_or_is_a_users_mistake(edits):
    words = list(WORDS)
    for at, word in edits:
        words[at] = word

    with suppress(UserError):
        assert parse_config("".join(words), Path("dayshape.yaml")).home.timezone.key


def keys_of(kind):
    if isinstance(kind, types.StructType):
        return {name for field in kind.fields for name in {field.encode_name, *keys_of(field.type)}}
    inner = getattr(kind, "types", [getattr(kind, "item_type", None)])
    return {name for one in inner if one for name in keys_of(one)}


def test_the_manual_names_every_key():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))

    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))

    assert keys_of(types.type_info(Config)) - named == set()
