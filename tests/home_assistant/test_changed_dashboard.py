"""Users change the Energy dashboard, or choose other devices. That holds from then on."""

import copy

import pytest

from dayshape.home_assistant.statistics import catch_up
from dayshape.records.readings import DAY_S, HOUR_S
from tests.support.daemon import stored_wh
from tests.support.home_assistant import NOW_S, PREFERENCES

CHANGED_S = NOW_S // DAY_S * DAY_S - DAY_S
RIGHT = pytest.approx(1, rel=1e-3)


@pytest.fixture
def set_up(configured, counters, tmp_path):
    """Do as `init` does. Return house load as a share of the truth, before the change and after."""

    def shares(now_s, flags=("--exclude=car",)):
        catch_up(configured(*flags), now_s)
        first_s, last_s = counters.span_s
        spans = (first_s, CHANGED_S - HOUR_S), (CHANGED_S, last_s)
        return [stored_wh(tmp_path / "dayshape.yaml", *s) / counters.true_wh(*s) for s in spans]

    return shares


@pytest.mark.parametrize("state", ["working", "unavailable"])
def test_a_counter_that_is_taken_off_keeps_its_past(hass, set_up, state):
    set_up(CHANGED_S)
    if state != "working":
        hass.set("sensor.solar", state)

    del hass.preferences["energy_sources"][1], hass.preferences["device_consumption"][1]
    past, since = set_up(NOW_S, flags=())

    assert past == RIGHT
    assert since != RIGHT


def test_a_counter_that_is_put_back_leaves_no_hole(hass, set_up):
    set_up(CHANGED_S)
    del hass.preferences["energy_sources"][1]
    set_up(NOW_S - HOUR_S)

    hass.preferences = copy.deepcopy(PREFERENCES)

    assert set_up(NOW_S) == [RIGHT, RIGHT]


def test_an_exclusion_brings_its_past_and_leaves_it_when_it_is_unticked(set_up):
    set_up(CHANGED_S)

    without_pump, _ = set_up(CHANGED_S, ["--exclude=car", "--exclude=heat pump"])

    assert without_pump < 0.9
    assert set_up(NOW_S, ["--exclude=car", "--part=heat pump"]) == [without_pump, RIGHT]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda sources: sources[1].update(stat_energy_from="sensor.pump"),
        lambda sources: sources.append({"type": "solar", "stat_energy_from": "sensor.pump"}),
        lambda sources: sources[0].update(stat_energy_to="sensor.pump"),
        lambda sources: sources[0].update(
            stat_energy_from="sensor.sold", stat_energy_to="sensor.bought"
        ),
    ],
    ids=["another sensor", "one too many", "another export", "swapped"],
)
def test_a_corrected_dashboard_is_right_from_then_on(hass, set_up, mistake):
    mistake(hass.preferences["energy_sources"])
    set_up(CHANGED_S)

    hass.preferences = copy.deepcopy(PREFERENCES)
    past, since = set_up(NOW_S)

    assert past != RIGHT
    assert since == RIGHT


def test_a_sensor_keeps_the_time_before_its_successor(hass, set_up):
    set_up(CHANGED_S)
    for rows in hass.rows.values():
        rows["sensor.local"] = [row for row in rows["sensor.solar"] if row[0] >= NOW_S - 2 * DAY_S]
    hass.set("sensor.local", 1)

    hass.preferences["energy_sources"][1]["stat_energy_from"] = "sensor.local"

    assert set_up(NOW_S) == [RIGHT, RIGHT]


@pytest.mark.parametrize("steps", ["at once", "in two steps", "the other way"])
def test_a_counter_that_moves_to_another_meter_is_not_counted_twice(hass, set_up, steps):
    grid, solar, battery = PREFERENCES["energy_sources"]
    dashboards = [[grid, solar, battery | {"type": "grid"}], [grid, solar, battery]]
    hass.preferences["energy_sources"] = dashboards.pop(steps == "the other way")
    set_up(CHANGED_S)
    if steps == "in two steps":
        hass.preferences["energy_sources"] = [grid, solar]
        set_up(CHANGED_S)

    hass.preferences["energy_sources"] = dashboards.pop()

    assert set_up(NOW_S) == [RIGHT, RIGHT]


@pytest.mark.parametrize(
    "oversight",
    [lambda sources: sources.pop(1), lambda sources: sources[0].pop("stat_energy_to")],
    ids=["solar", "export"],
)
def test_a_counter_that_was_overlooked_mends_the_past(hass, set_up, oversight):
    oversight(hass.preferences["energy_sources"])
    assert set_up(CHANGED_S)[0] != RIGHT

    hass.preferences = copy.deepcopy(PREFERENCES)

    assert set_up(NOW_S) == [RIGHT, RIGHT]


def test_a_counter_that_was_taken_off_is_named_for_a_week(hass, set_up, configured):
    hass.preferences["energy_sources"].append({"type": "solar", "stat_energy_from": "sensor.pump"})
    set_up(CHANGED_S)
    hass.preferences = copy.deepcopy(PREFERENCES)

    (note,) = catch_up(config := configured("--exclude=car"), NOW_S)

    assert "Earlier days still count sensor.pump" in note
    assert catch_up(config, NOW_S + 7 * DAY_S) == []


def test_a_cars_new_sensor_under_a_new_name_is_not_taken_away_twice(hass, set_up):
    set_up(CHANGED_S)
    for rows in hass.rows.values():
        rows["sensor.wallbox"] = rows["sensor.car"]
    hass.set("sensor.wallbox", 1)

    hass.preferences["device_consumption"][1] = {"stat_consumption": "sensor.wallbox"}

    assert set_up(NOW_S, ["--exclude=wallbox"]) == [RIGHT, RIGHT]
