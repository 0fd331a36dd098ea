"""What users do later: correct the Energy dashboard, or choose other devices."""

import copy
import json
import time

import pytest

from dayshape.config.loading import load_config
from dayshape.home_assistant.client import connected
from dayshape.home_assistant.dashboard import read_dashboard
from dayshape.home_assistant.entities import document
from dayshape.home_assistant.revision import revise_past
from dayshape.home_assistant.statistics import catch_up
from dayshape.metering.intake import Intake
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S
from dayshape.storage.history import HistoryWriter
from dayshape.storage.sources import record
from tests.support.daemon import stored_wh, write_config
from tests.support.home_assistant import COUNTER, PREFERENCES, SimulatedCounters


@pytest.fixture
def counters():
    return SimulatedCounters(time.time(), 5)


@pytest.fixture
def set_up(hass, link, counters, tmp_path):
    """Do as `init` does, and return the stored house load as a share of the truth."""

    def share(excluded=("car",), parts=()):
        path = write_config(tmp_path, 1, [], home_assistant=link)
        with connected(load_config(path).home_assistant) as client:
            board = read_dashboard(client, time.time())
        chosen = board.device_meters(*(list(map(board.find, one)) for one in (parts, excluded)))
        keys = [board.keys(meter).items() for meter in (*board.meters, *chosen)]
        meters = [{key: value for key, value in one if value} for one in keys]
        config = load_config(write_config(tmp_path, 1, meters, home_assistant=link))
        revise_past(config, board, time.time())
        catch_up(config, time.time())
        return stored_wh(path, *counters.span_s) / counters.true_wh(*counters.span_s)

    return share


RIGHT = pytest.approx(1, rel=1e-3)


def test_the_past_follows_an_exclusion_that_is_ticked_and_unticked(set_up):
    without_pump = set_up(["car", "heat pump"])

    assert without_pump < 0.9
    assert set_up(parts=["heat pump"]) == RIGHT
    assert set_up(["car", "heat pump"]) == pytest.approx(without_pump)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda sources: sources[1].update(stat_energy_from="sensor.pump"),
        lambda sources: sources.append({"type": "solar", "stat_energy_from": "sensor.pump"}),
        lambda sources: sources[0].update(
            stat_energy_from="sensor.sold", stat_energy_to="sensor.bought"
        ),
    ],
    ids=["another sensor", "one too many", "swapped"],
)
def test_a_corrected_dashboard_corrects_the_past(hass, set_up, mistake):
    mistake(hass.preferences["energy_sources"])
    assert set_up() != RIGHT

    hass.preferences = copy.deepcopy(PREFERENCES)

    assert set_up() == RIGHT


def test_what_was_read_live_with_a_wrong_counter_gives_way(hass, set_up, counters, tmp_path):
    hass.preferences["energy_sources"][0]["stat_energy_to"] = "sensor.pump"
    set_up()
    config = load_config(tmp_path / "dayshape.yaml")
    intake, first_s = Intake(config, None), counters.end_s - 9 * HOUR_S
    rows = {e: counters.rows(e, SLOT_S, first_s)[:72] for e in ("sensor.bought", "sensor.pump")}
    for (start_s, kwh), entity in sorted((row, e) for e in rows for row in rows[e]):
        state = json.dumps(document(entity, str(kwh), COUNTER)).encode()
        intake.handle(entity, state, False, now_s := start_s + SLOT_S)
    with HistoryWriter(config.state_dir) as writer, writer.transaction():
        changes = intake.drain(now_s).changes
        assert changes
        record(writer, config.meter, "UTC", changes, now_s)

    hass.preferences = copy.deepcopy(PREFERENCES)

    assert set_up() == RIGHT


def test_a_sensor_keeps_the_time_before_its_successor_began(hass, set_up, counters):
    set_up()
    since_s = counters.end_s - 2 * DAY_S
    for rows in hass.rows.values():
        rows["sensor.local"] = [row for row in rows["sensor.solar"] if row[0] >= since_s]
    hass.set("sensor.local", 1)

    hass.preferences["energy_sources"][1]["stat_energy_from"] = "sensor.local"

    assert set_up() == RIGHT


@pytest.mark.parametrize("state", ["unavailable", "frozen"])
def test_what_was_sold_keeps_its_past(hass, set_up, state):
    set_up()
    if state == "frozen":
        del hass.rows["hour"]["sensor.solar"][24:]
    else:
        hass.set("sensor.solar", state)

    del hass.preferences["energy_sources"][1], hass.preferences["device_consumption"][1]

    assert set_up(excluded=()) == RIGHT
