from pathlib import Path

import pytest

from dayshape.config.loading import parse_config
from dayshape.errors import UserError

HEAD = "home: {timezone: UTC}\nstate_dir: state\n"
LINK = "home_assistant: {url: 'http://127.0.0.1:1', token_file: token}\n"


def parsed(text):
    return parse_config(HEAD + text, Path("dayshape.yaml"))


def test_the_sources_entity_is_read_beside_those_that_its_values_name():
    (meter,) = parsed(LINK + "meter: [{entity: sensor.a, energy: {entity: sensor.b}}]").meter

    assert [value.topic for value in meter.values("power")] == ["sensor.a"]
    assert [value.topic for value in meter.values("energy")] == ["sensor.b"]


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("meter: [{entity: sensor.a}]", "needs `url` and `token_file`"),
        (LINK + "meter: [{entity: sensor.a, topic: a}]", "does not go with `entity`"),
        (LINK + "meter: [{entity: sensor.a, device: tasmota}]", "does not go with `entity`"),
        (LINK + "meter: [{entity: Grid power}]", "such as sensor.grid_power"),
        (LINK + "meter: [{entity: sensor.a, energy: {topic: b}}]", "Make it two sources"),
        (LINK + "meter: [{topic: a, power: {entity: sensor.a, unit: W}}]", "in place of `topic`"),
        (LINK + "meter: [{entity: sensor.a, power: {field: attributes.w}}]", "unit: is missing"),
        (LINK + "meter: [{entity: sensor.a}, {entity: sensor.a}]", "twice"),
        (LINK + "weather_forecast: [{entity: sensor.a}]", "from a weather entity"),
        ("home_assistant: {token: secret}", "in a file of its own"),
        ("home_assistant: {url: 'http://me:secret@host'}", "an address such as"),
    ],
)
def test_a_mistake_names_its_remedy(text, remedy):
    with pytest.raises(UserError) as refusal:
        parsed(text)

    assert remedy in str(refusal.value)
    assert "secret" not in str(refusal.value)
