"""A simulated home's statistics, with the faults that Home Assistant's own have."""

import json

import numpy as np
import pytest

from dayshape.analysis.slots import read_slots
from dayshape.config.loading import load_config
from dayshape.home_assistant.entities import document
from dayshape.home_assistant.statistics import catch_up
from dayshape.metering.intake import Intake
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S
from dayshape.storage.history import HistoryWriter, read_history
from dayshape.storage.sources import record
from tests.support.daemon import write_config
from tests.support.home_assistant import COUNTER, NOW_S


def two_way(role, adding, taking):
    counters = {"energy": {"entity": adding}, "energy_export": {"entity": taking}}
    return {"entity": adding, "role": role, **counters}


GRID = two_way("grid", "sensor.bought", "sensor.sold")
REST = [
    two_way("battery", "sensor.given", "sensor.stored"),
    {"entity": "sensor.solar", "role": "solar"},
    {"entity": "sensor.car", "role": "exclude", "name": "car"},
    {"entity": "sensor.pump", "role": "part", "name": "pump"},
]


@pytest.fixture
def read(link, tmp_path):
    def catch_up_with(meters=(GRID, *REST), **sections):
        path = write_config(tmp_path, 1, meters, home_assistant=link, **sections)
        return catch_up(load_config(path), NOW_S)

    return catch_up_with


@pytest.fixture
def stored(tmp_path):
    """Return the house's energy, measured time and bridged time over a span."""

    def sums(since_s, until_s):
        with read_history(tmp_path / "state") as history:
            slots = read_slots(history, since_s, (until_s - since_s) // SLOT_S)
        wh, covered_s, bridged_wh, bridged_s, _ = (column.sum(dtype=float) for column in slots)
        return wh + bridged_wh, covered_s, bridged_s

    return sums


@pytest.fixture
def span(counters):
    return counters.span_s


def test_house_load_is_the_truth_however_often_it_is_read(read, stored, counters, span):
    for _ in range(2):
        assert read() == []

        wh, covered_s, _ = stored(*span)
        assert wh == pytest.approx(counters.true_wh(*span), rel=1e-4)
        assert covered_s == span[1] - span[0]


@pytest.mark.parametrize("counts_on", [True, False])
def test_rows_written_for_the_time_that_home_assistant_was_down_are_no_zeros(
    hass, read, stored, counters, span, counts_on
):
    """A meter's own counter goes on meanwhile. One that Home Assistant adds up does not."""
    down_s = (counters.start_s // DAY_S + 2) * DAY_S + 9 * HOUR_S
    up_s = down_s + 6 * HOUR_S
    for entity in counters.kwh:
        totals = dict(hass.rows["hour"][entity])
        before, lost = totals[down_s - HOUR_S], totals[up_s - HOUR_S] - totals[down_s - HOUR_S]
        for rows in hass.rows.values():
            rows[entity] = [
                (s, before if down_s <= s < up_s else kwh - lost * (s >= up_s and not counts_on))
                for s, kwh in rows[entity]
            ]

    read()

    _, covered_s, bridged_s = stored(down_s, up_s)
    assert (covered_s, bridged_s) == (0, 6 * HOUR_S if counts_on else 0)
    lost_wh = 0 if counts_on else counters.true_wh(down_s, up_s)
    assert stored(*span)[0] == pytest.approx(counters.true_wh(*span) - lost_wh, rel=1e-3)


def test_a_short_outage_of_every_meter_keeps_the_total_while_a_load_is_excluded(
    hass, read, stored, counters, span
):
    down_s = span[1] - 12 * HOUR_S
    for rows in hass.rows["5minute"].values():
        rows[:] = [row for row in rows if not down_s <= row[0] < down_s + 4 * SLOT_S]

    read([GRID, *REST[:2], {"entity": "sensor.pump", "role": "exclude"}])

    hour = down_s - 4 * SLOT_S, down_s + 8 * SLOT_S
    others = {"bought": 1, "sold": -1, "solar": 1, "given": 1, "stored": -1, "pump": -1}
    totals = {name: dict(counters.rows(f"sensor.{name}", SLOT_S)) for name in others}
    first, last = (edge_s - SLOT_S for edge_s in hour)
    kwh = sum(sign * (totals[name][last] - totals[name][first]) for name, sign in others.items())
    assert stored(*hour)[0] == pytest.approx(1000 * kwh, abs=0.5)


def test_an_inverter_that_sleeps_at_night_leaves_the_night_measured(
    hass, read, stored, counters, span
):
    for rows in hass.rows.values():
        solar = rows["sensor.solar"]
        rows["sensor.solar"] = [
            b for a, b in zip([(0, 0), *solar], solar, strict=False) if a[1] != b[1]
        ]

    read()

    whole_days = span[0] + DAY_S, span[1]
    wh, covered_s, _ = stored(*whole_days)
    assert wh == pytest.approx(counters.true_wh(*whole_days), rel=0.02)
    assert covered_s > 0.97 * 4.9 * DAY_S


def test_a_sum_that_leapt_by_the_meters_whole_total_adds_nothing(
    hass, read, stored, counters, span
):
    leap_s = counters.start_s + 2 * DAY_S
    for rows in hass.rows.values():
        rows["sensor.bought"] = [
            (s, kwh + 9000 * (s >= leap_s)) for s, kwh in rows["sensor.bought"]
        ]

    notes = read()

    assert notes[0].startswith("sensor.bought: ")
    assert stored(*span)[0] == pytest.approx(counters.true_wh(*span), rel=0.03)


def test_a_new_sensor_for_the_same_meter_does_not_count_the_past_again(
    hass, read, stored, counters, span
):
    read()
    for rows in hass.rows.values():
        rows["sensor.clamp"] = rows["sensor.bought"]

    read([two_way("grid", "sensor.clamp", "sensor.sold"), *REST])

    assert stored(*span)[0] == pytest.approx(counters.true_wh(*span), rel=1e-4)


def test_a_source_added_later_brings_its_past(read, stored, counters, span):
    read([{"entity": "sensor.bought"}, REST[0]])

    read()

    assert stored(*span)[0] == pytest.approx(counters.true_wh(*span), rel=1e-4)


def test_a_renamed_exclusion_is_subtracted_once(read, stored, counters, span):
    read()

    read([GRID, *REST[:2], {**REST[2], "name": "van"}])

    assert stored(*span)[0] == pytest.approx(counters.true_wh(*span), rel=1e-4)


@pytest.mark.parametrize(("tick_kwh", "polled_s"), [(0.1, SLOT_S), (1, SLOT_S), (0.001, HOUR_S)])
def test_coarse_or_slowly_polled_counters_lose_nothing(
    hass, read, stored, counters, span, tick_kwh, polled_s
):
    rows = hass.rows["5minute"]["sensor.pump"]
    for index, (start_s, kwh) in enumerate(rows):
        is_polled = index == 0 or (start_s + SLOT_S) % polled_s == 0
        rows[index] = start_s, kwh // tick_kwh * tick_kwh if is_polled else rows[index - 1][1]
    hours = hass.rows["hour"]["sensor.pump"]
    hours[:] = [(start_s, kwh // tick_kwh * tick_kwh) for start_s, kwh in hours]

    read([{"entity": "sensor.pump"}])

    wh, covered_s, bridged_s = stored(*span)
    assert wh == pytest.approx(1000 * (rows[-2][1] - hours[0][1]), abs=1000 * tick_kwh + 1500)
    assert covered_s + bridged_s > span[1] - span[0] - 6 * HOUR_S


@pytest.mark.parametrize(("days_ago", "compiled_s"), [(1, DAY_S), (4, DAY_S), (1, 21_700)])
def test_an_outage_of_both_is_filled_with_the_counters_exact_total(
    hass, link, stored, counters, tmp_path, days_ago, compiled_s
):
    """The daemon was down for longer than Home Assistant.

    Older statistics are only hourly, and the newest do not yet reach the end of the outage.
    """
    meters = [{"entity": "sensor.pump", "name": "mains"}]
    config = load_config(write_config(tmp_path, 1, meters, home_assistant=link))
    first_s = (counters.end_s - days_ago * DAY_S) // HOUR_S * HOUR_S
    ends_s = counters.start_s + SLOT_S * np.arange(1, len(counters.house_wh) + 1)

    def kwh(time_s):
        return float(np.interp(time_s, ends_s, counters.kwh["sensor.pump"]))

    intake = Intake(config, None)
    for time_s in range(first_s, first_s + 8 * HOUR_S + 1, 20):
        if not 4000 < time_s - first_s < 22_100:
            state = document("sensor.pump", f"{kwh(time_s):.4f}", COUNTER)
            intake.handle("sensor.pump", json.dumps(state).encode(), False, time_s)
    with HistoryWriter(config.state_dir) as writer, writer.transaction():
        record(writer, config.meter, "UTC", intake.drain(time_s).changes, time_s)
    down_s, up_s = first_s + 9100, first_s + 16_300
    for period, step_s in (("hour", HOUR_S), ("5minute", SLOT_S)):
        rows = hass.rows[period]["sensor.pump"]
        rows[:] = [(s, kwh(down_s) if down_s < s + step_s < up_s else total) for s, total in rows]
        rows[:] = [row for row in rows if row[0] + step_s <= first_s + compiled_s]

    catch_up(config, NOW_S)

    wh, covered_s, bridged_s = stored(first_s, time_s)
    assert wh == pytest.approx(1000 * (kwh(time_s) - kwh(first_s)), abs=1)
    assert covered_s + bridged_s == pytest.approx(8 * HOUR_S, abs=1)
    assert bridged_s <= 3 * HOUR_S


def test_a_short_outage_of_home_assistant_is_bridged_and_not_measured(hass, read, stored, span):
    """Among a new sensor's first rows, before the ledger knows their pace."""
    down_s, rows = span[1] - 4 * SLOT_S, hass.rows["5minute"]["sensor.pump"]
    rows[:] = [row for row in rows if down_s - 2 * SLOT_S <= row[0] != down_s]
    hass.rows["hour"]["sensor.pump"] = []

    read([{"entity": "sensor.pump"}])

    assert stored(down_s - SLOT_S, down_s + 3 * SLOT_S)[1:] == (SLOT_S, 3 * SLOT_S)


def test_power_and_weather_are_read_from_their_means(hass, read, stored, span, tmp_path):
    hours_s = range(span[0], span[0] + DAY_S, HOUR_S)
    watts = np.random.default_rng(1).uniform(200, 900, 24).tolist()
    hass.means = {"sensor.watts": ("power", "W"), "sensor.sun": (None, "W/m²")}
    hass.rows["hour"]["sensor.watts"] = [(s, -w) for s, w in zip(hours_s, watts, strict=True)]
    hass.rows["hour"]["sensor.sun"] = [(s, 250) for s in hours_s]

    read([{"entity": "sensor.watts", "invert": True}], weather=[{"entity": "sensor.sun"}])

    assert stored(*span)[0] == pytest.approx(sum(watts), rel=1e-5)
    with read_history(tmp_path / "state") as history:
        assert [row[-1] for row in history.weather(*span)] == [250] * 24


def test_a_unit_in_the_config_overrules_the_entitys(read, stored, counters, span):
    read([{"entity": "sensor.pump", "energy": {"unit": "Wh", "scale": 1000}}])

    totals = dict(counters.rows("sensor.pump", SLOT_S))
    first, last = (totals[edge_s - SLOT_S] for edge_s in span)
    assert stored(*span)[0] == pytest.approx(1000 * (last - first), rel=1e-4)


def test_an_entity_without_statistics_is_named(read):
    assert (
        "sensor.template: Home Assistant has no statistics"
        in read([{"entity": "sensor.template"}])[0]
    )
