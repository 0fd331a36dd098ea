import json
import re
from pathlib import Path

from hypothesis import example, given
from hypothesis import strategies as st

from dayshape.publishing.sensors import device_id, discovery, home_sensors

names = st.text(
    st.characters(exclude_characters="/+#", exclude_categories=["Cc", "Cs"]), min_size=1
)


def document(name, patterns=(), parts=(), currency=None, has_chart=True):
    sensors = home_sensors(parts, currency)
    return json.loads(discovery("ha", name, sensors, patterns, "1", has_chart=has_chart).payload)


def test_a_plain_name_is_its_own_id():
    assert device_id("flat-2") == "dayshape-flat-2"


def test_similar_names_never_share_an_id():
    similar = ["my home", "my-home", "my_home", "My Home", "my--home", "mý home", "家", "宅", " "]
    similar.append(device_id("my home").removeprefix("dayshape-"))

    assert len(set(map(device_id, similar))) == len(similar)


@given(names)
@example("{{ 1 }} \"'")
def test_any_name_gives_valid_ids_and_stays_out_of_templates(name):
    def templates(found):
        return re.findall(r'template": "((?:[^"\\]|\\.)*)"', json.dumps(found))

    found = document(name, [name])

    assert re.fullmatch("[a-z][a-z0-9-]*[a-z0-9]", device_id(name))
    assert templates(found) == templates(document("home")) != []
    for component in found["components"].values():
        assert re.fullmatch(r"[a-z_]+\.[a-z0-9]+(_[a-z0-9]+)*", component["default_entity_id"])


@given(st.lists(names, unique=True, max_size=4))
@example(["heat pump", "heat_pump", "Heat-Pump", "家", "宅", "3phase", "'] }}"])
def test_any_parts_get_valid_ids_of_their_own(parts):
    added = document("home", parts=parts)["components"].keys() - document("home")["components"]

    assert len(added) == 2 * len(parts)
    assert all(re.fullmatch("[a-z]+(_[a-z0-9]+)+", key) for key in added)


def test_the_recipes_name_only_entities_that_exist():
    recipes = (Path(__file__).parents[2] / "config" / "recipes").glob("*.yaml")
    named = re.findall(r"\w+\.dayshape_home_\w+", "".join(path.read_text() for path in recipes))

    assert "binary_sensor.dayshape_home_curve_ready" in named
    assert set(named) <= {
        one["default_entity_id"] for one in document("home")["components"].values()
    }


def test_a_cost_is_money_in_the_tariffs_currency():
    cost = document("home", currency="gbp")["components"]["tomorrow_cost"]

    assert (cost["device_class"], cost["unit_of_measurement"]) == ("monetary", "GBP")
    assert "device_class" not in document("home", currency="")["components"]["tomorrow_cost"]


def test_the_pattern_sensor_has_no_options_until_there_are_patterns():
    assert "options" not in document("home")["components"]["yesterday_pattern"]
    assert document("home", ["flat"])["components"]["yesterday_pattern"]["options"] == ["flat"]


def test_there_is_no_image_without_a_chart():
    assert "chart" not in document("home", has_chart=False)["components"]
