"""Running counters in files, and Home Assistant's two kinds of history."""

import sqlite3
from contextlib import closing
from datetime import UTC
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from dayshape.errors import UserError
from dayshape.importing.counters import counter_days
from dayshape.importing.series import RawSeries, RowTally
from dayshape.importing.slots import COVERED_S, energy_wh, interval_days, known_s, to_columns
from dayshape.metering.ledger import Ledger
from dayshape.metering.register import Traits
from dayshape.metering.slots import merge
from tests.support.history_files import JUNE, times, uneven_wh

WH = uneven_wh(72)
TOTALS_WH = list(accumulate(WH, initial=5_000_000))


def counter_lines(totals_wh, header="time,kWh"):
    stamps = times(JUNE, len(totals_wh))
    rows = zip(stamps, totals_wh, strict=True)
    return [header, *(f"{t.isoformat()},{wh / 1000:.3f}" for t, wh in rows if wh is not None)]


def test_a_counter_is_recognised_and_its_rises_land_in_their_hours(home):
    assert home.load(counter_lines(TOTALS_WH)).meter.kind == "counter"
    assert (home.first_stamp(), home.hourly_wh()) == (JUNE.isoformat(), WH)


def test_a_dip_and_an_outage_keep_the_total_but_not_the_shape(home):
    totals = list(TOTALS_WH)
    totals[10], totals[30:40] = 0, [None] * 10

    meter = home.load(counter_lines(totals)).meter

    assert meter.energy_kwh == pytest.approx(sum(WH) / 1000)
    assert [row.coverage for row in home.rows()[28:41]] == [1, *[0] * 11, 1]


def test_a_meter_swap_loses_only_the_step_across_it(home):
    home.load(counter_lines([*TOTALS_WH[:30], *(wh - 4_900_000 for wh in TOTALS_WH[30:])]))

    assert home.hourly_wh()[29] is None
    assert sum(filter(None, home.hourly_wh())) == pytest.approx(sum(WH) - WH[29], abs=2)


def test_a_net_meter_that_runs_backwards_gives_export(home):
    flows = [wh if n % 24 < 16 else -wh for n, wh in enumerate(WH)]

    home.load(counter_lines(list(accumulate(flows, initial=5_000_000))))

    assert home.hourly_wh() == flows


def test_power_gives_a_coarse_counter_its_shape_and_is_not_added(home):
    watts = [1500 if n % 2 else 500 for n in range(48)]
    rows = zip(times(JUNE, 48), watts, accumulate(watts, initial=0), strict=False)

    home.load(
        ["time,power_w,total_kwh", *(f"{t:%F %R},{w},{900 + wh // 1000}" for t, w, wh in rows)]
    )

    assert home.hourly_wh()[2:46] == pytest.approx(watts[2:46], abs=1)


@pytest.mark.parametrize("factor", [2, 10])
def test_a_counter_that_its_power_contradicts_is_a_question(home, factor):
    rows = zip(times(JUNE, 216), WH * 3, accumulate(WH * 3, initial=7), strict=False)
    lines = [f"{t:%F %R},{w},{900 + factor * wh / 1000:.3f}" for t, w, wh in rows]

    with pytest.raises(UserError, match=r"steady factor.*--column"):
        home.load(["time,power_w,total_kwh", *lines])


def test_a_counter_that_is_in_a_coarser_unit_for_a_while_has_no_spike(home):
    totals = [wh / 1000 if 20 < n < 50 else wh for n, wh in enumerate(TOTALS_WH)]

    home.load(counter_lines(totals))

    assert sum(home.hourly_wh()) == pytest.approx(sum(WH), abs=5)
    assert max(home.hourly_wh()) < max(WH) + 1000


def test_values_that_could_be_either_kind_need_the_option(home):
    lines = counter_lines([100 * (n % 24) for n in range(24 * 7)])

    with pytest.raises(UserError, match="--kind counter or --kind interval"):
        home.load(lines)

    assert home.load(lines, kind="interval").meter.energy_kwh == pytest.approx(7 * 27.6)


def test_a_load_that_climbs_through_each_day_is_no_counter(home):
    summary = home.load(counter_lines([300 + 10 * (n % 24) for n in range(24 * 7)]))

    assert summary.meter.kind == "interval"


FAULTS = st.sampled_from(
    ["dip", "zeros", "swap", "spike", "outage", "stuck", "idle", "unit", "back"]
)


@settings(max_examples=60, phases=[Phase.generate])
@given(
    seed=st.integers(0, 999),
    step_s=st.sampled_from([60, 900, 3600]),
    is_net=st.booleans(),
    faults=st.lists(st.tuples(FAULTS, st.integers(0, 1999), st.integers(1, 300)), max_size=4),
)
@example(seed=183, step_s=3600, is_net=True, faults=[("swap", 1231, 1), ("zeros", 1231, 1)])
def test_long_sound_stretches_give_what_the_ledger_alone_would(seed, step_s, is_net, faults):
    rises = np.random.default_rng(seed).integers(1, step_s // 2, 2000).astype(float)
    rises *= np.where(is_net & (np.arange(2000) % 50 > 30), -1, 1)
    wh, kept = 5e6 + np.cumsum(rises), np.ones(2000, bool)
    for fault, at, length in faults:
        span = slice(at, at + length)
        if fault in ("dip", "spike"):
            wh[at] *= 0.5 if fault == "dip" else 3
        elif fault in ("zeros", "stuck"):
            wh[span] = 0 if fault == "zeros" else wh[at]
        elif fault == "idle":
            rises[span] = 0
            wh[at:] = wh[at] + np.cumsum(rises[at:])
        elif fault == "back":
            wh[at:] -= 100 * step_s
        elif fault == "outage":
            kept[span] = False
        else:
            wh[at:] = 1234 + np.cumsum(rises[at:]) if fault == "swap" else wh[at:] * 1000
    time_s = (JUNE.timestamp() + step_s * np.arange(2000.0))[kept]
    ledger = Ledger().start(Traits(is_net=is_net))
    for reading in zip(time_s.tolist(), wh[kept].tolist(), strict=True):
        ledger.counter(*reading)

    days = counter_days(RawSeries("counter", "energy", 1, time_s, wh[kept]), 70_000, RowTally())

    assert_same(days, ledger.take())


def assert_same(days, live_days):
    for day, slots in live_days.items():
        expected = to_columns(slots)
        found = days.pop(day, 0 * expected)
        assert np.abs(energy_wh(found) - energy_wh(expected)).max() < 1.1
        assert np.abs(found[COVERED_S] - expected[COVERED_S]).max() < 0.1
        assert np.abs(known_s(found) - known_s(expected)).max() < 0.1
    assert not days


@settings(max_examples=60, phases=[Phase.generate])
@given(
    seed=st.integers(0, 999),
    step_s=st.sampled_from([5, 60, 300, 900]),
    kind=st.sampled_from(["sampled", "means", "changes"]),
)
def test_power_in_a_file_holds_as_long_as_live_power(seed, step_s, kind):
    rng = np.random.default_rng(seed)
    gaps_s = step_s * rng.choice([1, 2, 3, 7, 150], 300, p=[0.9, 0.04, 0.02, 0.02, 0.02])
    gaps_s[:5] = step_s
    is_mean = kind == "means" and step_s >= 30
    if not is_mean:
        gaps_s = gaps_s + rng.integers(1, 16, 300) / 8
    time_s = JUNE.timestamp() + np.cumsum(gaps_s)
    watts = rng.choice([0, 4, 180, 2400, -900], 300).astype(float)
    watts[-1] = np.nan
    ledger, live_days = Ledger().start(Traits(on_change=kind == "changes")), {}
    for at_s, w in zip(time_s.tolist(), watts.tolist(), strict=True):
        merge(live_days, ledger.take(at_s, is_live=True))
        ledger.enter((at_s, {"power": None if np.isnan(w) else w}), is_mean)
    merge(live_days, ledger.take())

    series = RawSeries("power", "power", 1, time_s, watts, held=kind == "changes")
    assert_same(interval_days(series, 70_000, UTC, RowTally()), live_days)


def test_a_net_counter_that_reads_zero_for_hours_keeps_its_total(home):
    flows = [wh if n % 24 < 16 else -wh for n, wh in enumerate(WH)]
    totals = list(accumulate(flows, initial=5_000_000))
    totals[26:34] = [0] * 8

    home.load(counter_lines(totals))

    assert sum(home.hourly_wh()) == pytest.approx(sum(flows), abs=5)
    assert [row.coverage for row in home.rows()[24:35]] == [1, *[0] * 9, 1]


@pytest.mark.parametrize("zeros", [slice(0, 50), slice(22, 72)])
def test_days_of_exact_zeros_in_a_file_are_a_gap(home, zeros):
    hourly_wh = list(WH)
    hourly_wh[zeros] = [0] * 50
    rows = zip(times(JUNE, 72), hourly_wh, strict=True)

    home.load(["timestamp,power_w", *(f"{time.isoformat()},{wh}" for time, wh in rows)])

    assert [wh for wh in home.hourly_wh() if wh is not None] == list(filter(None, hourly_wh))


def history_lines(*states):
    rows = (f"{entity},{state},2025-06-20T{clock}:00.000Z" for entity, state, clock in states)
    return ["entity_id,state,last_changed", *rows]


def test_home_assistant_power_holds_until_it_changes_or_is_unavailable(home):
    changes = [(200, "00:00"), (2000, "02:00"), (0, "02:03"), ("unavailable", "03:00")]
    changes += [(600, "04:00"), ("unknown", "05:00")]

    home.load(history_lines(*(("sensor.mains", *change) for change in changes)), unit=("W",))

    assert home.hourly_wh() == [200, 200, 100, None, 600]


def test_several_entities_must_be_named(home):
    meters = {"sensor.a": 5, "sensor.b": 1, "sensor.fridge": 2}
    lines = history_lines(
        *((name, 900 + kwh * n, f"0{n}:00") for name, kwh in meters.items() for n in range(4))
    )

    with pytest.raises(UserError, match=r"'sensor\.fridge'.*--column"):
        home.load(lines, unit=("kWh",))
    home.load(lines, unit=("kWh",), column=("sensor.a",), export_column=("sensor.b",))

    assert home.hourly_wh() == [4000] * 3


@pytest.fixture
def database(tmp_path):
    (tmp_path / "config").mkdir()
    path = tmp_path / "config" / "home-assistant_v2.db"
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE statistics_meta (id INTEGER, statistic_id, unit_of_measurement);
            CREATE TABLE statistics (metadata_id, start_ts FLOAT, mean FLOAT, state, sum FLOAT);
            INSERT INTO statistics_meta VALUES (1, 'sensor.in', 'kWh'), (2, 'sensor.out', 'Wh'),
                (3, 'sensor.garden', '°F'), (4, 'sensor.mains', 'kW'), (5, 'sensor.gas', 'm³');
        """)
        for n, (stamp, wh) in enumerate(zip(times(JUNE, 72), WH, strict=True)):
            total_kwh = (TOTALS_WH[n + 1] - TOTALS_WH[1] + 10 * n) / 1000
            rows = [(1, None, total_kwh), (2, None, 10 * n), (3, 50, None), (4, wh / 1000, None)]
            insert = f"INSERT INTO statistics VALUES (?, {stamp.timestamp()}, ?, 0, ?)"
            db.executemany(insert, rows)
    return path


def test_statistics_give_each_hour_its_energy_and_leave_the_database_alone(home, database):
    before = database.read_bytes()

    home.load_paths(
        database,
        column=("sensor.in",),
        export_column=("sensor.out",),
        temperature_column="sensor.garden",
    )

    assert (home.first_stamp(), home.hourly_wh()) == (times(JUNE, 2)[1].isoformat(), WH[1:])
    assert home.rows()[0].temperature_c == 10
    assert (list(database.parent.iterdir()), database.read_bytes()) == ([database], before)


def test_statistics_of_power_are_hourly_means_and_are_read_while_in_use(home, database):
    with closing(sqlite3.connect(database, isolation_level=None)) as running:
        running.execute("UPDATE statistics SET mean = 2 * mean")

        home.load_paths(database, column=("sensor.mains",))

    assert home.hourly_wh() == [2 * wh for wh in WH]


def test_the_statistics_on_offer_are_listed(home, database):
    with pytest.raises(UserError, match=r"(?s)--column.*'sensor\.in' \(kWh\).*'sensor\.mains'"):
        home.load_paths(database)


def test_the_statistics_on_offer_include_temperatures(home, database):
    with pytest.raises(UserError, match=r"(?s)sensor\.in.*sensor\.garden"):
        home.load_paths(database)
