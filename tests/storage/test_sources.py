"""The past stays as it was recorded, whatever the config, the clock and later files say."""

import json
import sqlite3
from contextlib import closing

import pytest
from pytest import approx

from dayshape.config.loading import load_config
from dayshape.metering.bookings import spread
from dayshape.records.readings import DAY_S, GRID, HOUR_S, HOUSE, SOLAR, SlotDay
from dayshape.storage import backup
from dayshape.storage.history import BACKUP_FILE, HISTORY_FILE, HistoryWriter, pack, read_history
from dayshape.storage.sources import fill_meters
from tests.support.recording import START_S, Gateway, counter, iso, meter, sun, uneven

L1, L2, SUN = uneven(600), uneven(400, seed=5), sun(3000)


def both(time_s):
    return L1(time_s) + L2(time_s)


def net(time_s):
    return both(time_s) - SUN(time_s)


@pytest.fixture
def home(tmp_path):
    loads = {"l1": L1, "l2": L2, "renamed": L2, "main": both, "net": net, "pv": SUN}
    gateway = Gateway(tmp_path, loads)
    yield gateway
    gateway.stop()


@pytest.mark.parametrize(
    "edited",
    [
        [meter("l1"), meter("l2"), meter("pv", "solar")],
        [meter("l1"), meter("renamed")],
        [meter("l1")],
        [meter("l1"), meter("l2", "exclude", name="pool")],
        [meter("main", "load")],
    ],
    ids=["added", "renamed", "removed", "given another role", "replaced"],
)
def test_an_edit_of_the_config_and_then_an_import_leave_the_past_alone(home, edited):
    home.start(meter("l1"), meter("l2"))
    home.run(72)
    home.start(*edited)
    home.run(6)

    home.load("utility.csv", both, range(3))

    assert home.daily_kwh(3) == [24] * 3


@pytest.mark.parametrize("kind", [meter, counter])
@pytest.mark.parametrize(
    ("before", "after"),
    [(["l1"], ["l1", "l2"]), (["l1", "l2"], ["l1"]), (["l1", "l2"], ["l1", "renamed"])],
    ids=["added", "removed", "renamed"],
)
def test_an_edit_within_a_slot_loses_nothing_of_its_day(home, kind, before, after):
    def wh(topics, minutes):
        return sum(home.loads[one](START_S + 60 * n) / 60 for one in topics for n in minutes)

    home.start(*map(kind, before))
    home.run(13 + 2 / 60, step_s=60)
    home.start(*map(kind, after))
    home.run(11, step_s=60)

    (day,) = home.days(1)
    true_wh = wh(before, range(782)) + wh(after, range(782, 1440))
    assert sum(day.measured_wh) == approx(true_wh, abs=15)
    assert sum(day.covered_s) == approx(DAY_S, abs=61)


def test_the_morning_before_a_solar_meter_was_added_stays_net(home):
    home.start(meter("net"))
    home.run(12)
    (before,) = home.days(1)

    home.start(meter("net"), meter("pv", "solar"))
    home.run(12)

    (day,) = home.days(1)
    assert day.measured_wh[:144] == before.measured_wh[:144]
    assert day.measured_wh[156] == approx(both(START_S + 13 * HOUR_S) / 12, rel=1e-4)


def test_flows_and_parts_are_series_of_their_own(home):
    home.start(meter("net"), meter("pv", "solar"), meter("l1", "part", name="heat_pump"))
    home.run(24)
    home.load("car.csv", uneven(100), range(1), "--role", "exclude", "--name", "car")

    with read_history(home.state_dir) as history:
        parts = history.parts()
    series = {"house": HOUSE, "grid": GRID, "solar": SOLAR, **parts}
    kwh = {name: home.daily_kwh(1, one)[0] for name, one in series.items()}
    assert kwh == {"house": 21.6, "grid": 6, "solar": 18, "heat_pump": 14.4, "car": 2.4}


def test_a_file_of_a_load_that_was_excluded_without_a_name_is_not_taken_off_twice(home):
    home.start(meter("main"), meter("l2", "exclude"))
    home.run(24)

    home.load("pool.csv", L2, range(1), "--role", "exclude", "--name", "pool")

    assert home.daily_kwh(1) == [14.4]


def test_snow_on_the_panels_leaves_nights_measured_and_days_kept(home):
    def inverter(time_s):
        return SUN(time_s) or None if time_s < START_S + 2 * DAY_S else None

    home.loads |= {"pv": inverter, "net": lambda time_s: both(time_s) - (inverter(time_s) or 0)}
    home.start(meter("net"), meter("pv", "solar"))
    home.run(5 * 24)

    assert home.daily_kwh(5)[2:] == [24] * 3
    assert [(day.covered_s[24], day.covered_s[144]) for day in home.days(5)[2:]] == [(300, 0)] * 3


def test_a_charger_that_is_silent_between_charges_leaves_whole_days_without_them(home):
    def car(time_s):
        return 7000 * (20 <= (time_s - START_S) / HOUR_S % 48 < 23)

    home.loads |= {
        "main": lambda time_s: both(time_s) + car(time_s),
        "car": lambda s: car(s) or None,
    }
    home.start(meter("main"), counter("car", "exclude"))
    home.run(6 * 24)

    assert home.daily_kwh(6)[1:5] == approx([24] * 4, abs=0.15)
    assert min(sum(day.covered_s) for day in home.days(5)) > 0.98 * DAY_S


def test_a_correct_file_mends_the_days_of_a_backward_clamp(home):
    home.loads["main"] = lambda time_s: -both(time_s)
    home.start(meter("main"))
    home.run(72)
    assert "invert" in " ".join(home.recorder.data_problems)
    home.start(meter("main", invert=True))
    home.run(24)

    said = home.load("utility.csv", both, range(3))

    assert home.daily_kwh(4) == approx([24] * 4, abs=0.25)
    assert "hours of readings added" in said


def test_a_file_imported_again_with_its_role_is_no_longer_the_grid(home):
    home.load("grid.csv", net, range(3))
    home.load("inverter.csv", SUN, range(3), "--replace", "--role", "grid")

    home.load("inverter.csv", SUN, range(3), "--role", "solar")

    assert home.daily_kwh(3) == [24] * 3


def test_what_export_wrote_has_solar_and_the_excluded_counted_once(home, tmp_path):
    def car(time_s):
        return 7000 * (time_s // HOUR_S % 24 == 2)

    other, exported = Gateway(tmp_path / "other"), tmp_path / "export.csv"
    home.load("grid.csv", lambda time_s: net(time_s) + car(time_s), range(3))
    for gateway in (home, other):
        if gateway is other:
            exported.write_text(home.command("export"))
            other.command("import", exported)
        gateway.load("inverter.csv", SUN, range(3), "--role", "solar")
        gateway.load("car.csv", car, range(3), "--role", "exclude")

    assert other.daily_kwh(3) == home.daily_kwh(3) == [24] * 3


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("row_s", "offset_h"), [(DAY_S, 0), (DAY_S, -7)])
def test_finer_readings_within_coarse_rows_leave_their_totals(home, order, row_s, offset_h):
    first_s = START_S + DAY_S + offset_h * HOUR_S
    hours_s = range(first_s, first_s + 6 * DAY_S, HOUR_S)
    totals = home.write("totals.csv", both, hours_s[:: row_s // HOUR_S], row_s)
    dearest = home.write("dearest.csv", both, [s for s in hours_s if both(s) > 1100])

    for path in [totals, dearest][::order]:
        home.command("import", path, "--kind", "interval")

    days = home.days(9)
    assert sum(sum(day.measured_wh) + sum(day.bridged_wh) for day in days) == approx(144e3, abs=2)
    assert any(days[3].covered_s)


def test_a_file_within_a_counters_outage_leaves_the_outages_total(home):
    home.start(counter("main"))
    home.run(20)
    home.stop()
    home.run(30)
    home.start()
    home.run(22)
    day_s = range(START_S + DAY_S, START_S + 2 * DAY_S, HOUR_S)

    home.command("import", home.write("some.csv", both, [s for s in day_s if both(s) > 1100]))

    assert sum(home.daily_kwh(3)) == approx(72, abs=0.11)


def test_statistics_fill_one_meters_gaps_and_add_up_with_the_other(home):
    home.start(meter("l1"), meter("l2"))
    home.run(6)
    home.stop()
    home.run(12)
    home.start()
    home.run(6)

    for channel, load in [("grid/l1", L1), ("grid/l2", L2)]:
        days = {}
        for start_s in range(START_S, START_S + DAY_S, HOUR_S):
            spread(days, start_s, start_s + HOUR_S, load(start_s), HOUR_S)
        with HistoryWriter(home.state_dir) as writer, writer.transaction():
            fill_meters(writer, load_config(home.path).meter, "UTC", {channel: days})

    assert home.daily_kwh(1) == [24]


def test_a_meter_with_nothing_but_statistics_can_leave_the_sum(home):
    home.start(meter("l1"), meter("l2", role="solar"))
    home.stop()
    by_channel = {"grid/l1": {}, "solar/l2": {}}
    for days, load in zip(by_channel.values(), (L1, L2), strict=True):
        for start_s in range(START_S - DAY_S, START_S, HOUR_S):
            spread(days, start_s, start_s + HOUR_S, load(start_s), HOUR_S)
    with HistoryWriter(home.state_dir) as writer, writer.transaction():
        fill_meters(writer, load_config(home.path).meter, "UTC", by_channel)
    kwh = {line["name"]: line["energy_kwh"] for line in home.sources()}
    (solar,) = (one for one in home.sources() if (one["kind"], one["name"]) == ("live", "l2"))

    effect = json.loads(home.command("history", "forget", "--source", solar["id"], "-y", "--json"))

    assert (effect["kwh_before"], effect["kwh_after"]) == pytest.approx((24, kwh["l1"]))
    assert effect["hours_after"] == 24


@pytest.mark.parametrize("kind", [meter, counter])
@pytest.mark.parametrize("reboots", [True, False])
def test_recording_goes_on_after_the_clock_was_weeks_ahead(home, kind, reboots):
    home.start(kind("main"))
    home.run(24)
    home.clock.wrong_by_s = 20 * DAY_S
    home.run(1 / 60, step_s=10)
    if reboots:
        home.stop()
    home.clock.wrong_by_s = 0
    if reboots:
        home.start()
    home.run(4 / 60, step_s=10)
    home.run(48 - 5 / 60)

    assert home.daily_kwh(22) == approx([24] * 3 + [0] * 19, abs=0.25)
    assert not any(any(day.bridged_s) for day in home.days(22)[4:])
    assert [source["kind"] for source in home.sources()] == ["live", "set aside"]


@pytest.mark.parametrize("is_trusted", [True, False])
def test_days_of_readings_are_set_aside_only_for_a_synchronised_clock(home, is_trusted):
    home.clock.wrong_by_s = 10 * DAY_S
    home.start(meter("main"))
    home.run(48)
    home.stop()

    home.clock.wrong_by_s, home.clock.is_trusted = 0, is_trusted
    home.start()
    home.run(24)

    assert home.daily_kwh(11)[2::8] == ([24, 0] if is_trusted else [0, 24])
    assert bool(home.inbox.clock_problem()) != is_trusted


def test_readings_that_a_wrong_clock_set_aside_come_back_and_go_again(home):
    home.start(meter("l1"), counter("l2"))
    home.run(48)
    home.start(meter("l1"), counter("renamed"))
    home.run(24)
    home.stop()
    home.clock.wrong_by_s, home.clock.is_trusted = -2 * DAY_S, True
    home.loads["l1"] = lambda time_s: 2 * L1(time_s)
    home.start()
    home.run(6)
    home.stop()
    wrong = home.daily_kwh(3)
    assert wrong[0] == 24 and wrong[2] == 0

    home.command("history", "restore", "--yes")
    assert home.daily_kwh(3) == approx([24] * 3, abs=0.1)
    assert "No such readings" in home.attempt("history", "restore", "--yes").output
    home.command("history", "undo", "--yes")
    assert home.daily_kwh(3) == wrong


@pytest.mark.parametrize("kind", [meter, counter])
@pytest.mark.parametrize(("before_h", "ahead_h"), [(0, 1 / 60), (1 / 120, 1 / 60), (24, 48)])
def test_a_clock_that_was_ahead_needs_no_time_service_to_be_got_over(home, kind, before_h, ahead_h):
    for wrong_by_s, hours in ((0, before_h), (20 * DAY_S, ahead_h), (0, 1 / 60), (0, 1)):
        home.clock.wrong_by_s = wrong_by_s
        if hours:
            home.start(kind("main"))
            home.run(hours, step_s=10 if hours < 24 else 300)
            home.stop()

    days = home.days(30)
    # Two days of readings get a respite, which the run of a minute does not outlast.
    recorded_s = (before_h + 1 + (ahead_h < 1) / 60) * 3600
    assert sum(sum(day.covered_s) for day in days[:5]) >= recorded_s - 10
    assert not any(any(day.covered_s) or any(day.bridged_s) for day in days[5:])


def test_forgetting_the_future_lets_recording_go_on_and_hides_none_of_it(home):
    home.clock.wrong_by_s = 3 * DAY_S
    home.start(meter("main"))
    home.run(24)
    home.clock.wrong_by_s = 0
    home.start()
    home.run(2)
    assert "history forget" in home.inbox.clock_problem()

    home.command("history", "forget", "--since", iso(home.clock.true_s), "--yes")
    home.run(70)

    assert home.daily_kwh(4)[2:] == [24, 24]
    assert home.sources()[1]["energy_kwh"] == approx(24)


@pytest.mark.parametrize("step_s", [1800, DAY_S])
def test_a_file_mends_the_whole_of_the_days_of_a_backward_clamp(home, step_s):
    right = home.loads["main"]
    home.loads["main"] = lambda time_s: -right(time_s)
    home.start(meter("main"))
    home.run(72)
    home.start(meter("main", invert=True))
    home.run(24)

    home.load("utility.csv", right, range(3), step_s=step_s)

    assert home.daily_kwh(4) == approx([24] * 4, abs=0.1)


def test_a_file_mends_a_backward_clamp_that_only_the_sum_with_solar_shows(home):
    home.loads["pv"] = panels = sun(3000)
    load = home.loads["main"]
    home.loads["main"] = lambda time_s: panels(time_s) - load(time_s)
    home.start(meter("main"), meter("pv", "solar"))
    home.run(72)

    home.load("utility.csv", lambda time_s: load(time_s) - panels(time_s), range(3))

    assert home.daily_kwh(3) == approx([24] * 3, abs=0.1)


def test_an_inverter_that_was_recorded_as_grid_does_not_count_beside_its_file(home):
    home.loads["pv"] = panels = sun(400)
    load = home.loads["main"]
    home.loads["main"] = lambda time_s: load(time_s) - panels(time_s)
    home.start(meter("main"), meter("pv"))
    home.run(36)
    home.start(meter("main"), meter("pv", "solar"))
    home.run(36)

    home.load("inverter.csv", panels, range(3), "--role", "solar")

    assert home.daily_kwh(3) == approx([24] * 3, abs=0.1)


def test_daily_totals_of_solar_beside_an_hourly_grid_keep_each_days_energy(home):
    load, panels = home.loads["main"], sun(3000)

    home.load("utility.csv", lambda time_s: load(time_s) - panels(time_s), range(3))
    home.load("inverter.csv", panels, range(3), "--role", "solar", step_s=DAY_S)

    assert home.daily_kwh(3) == approx([24] * 3, abs=0.1)


@pytest.mark.parametrize(("from_h", "known_h"), [(10, 20), (20, 24)])
def test_an_outage_keeps_the_grids_total_only_where_the_sun_cannot_have_shone(
    home, from_h, known_h
):
    home.loads["pv"] = sun(400)
    home.start(counter("main"), meter("pv", "solar"))
    home.run(48 + from_h)
    home.stop()
    home.run(4)
    home.start()
    home.run(24)

    day = home.days(3)[2]
    assert (sum(day.covered_s) + sum(day.bridged_s)) / 3600 == approx(known_h, abs=0.2)


@pytest.mark.parametrize("kind", [meter, counter])
def test_a_boot_at_the_time_of_the_last_stop_is_mended_once_the_clock_is_set(home, kind):
    home.start(kind("main"))
    home.run(12)
    home.stop()
    home.run(24)
    home.clock.wrong_by_s, home.clock.is_awaited = 30 - DAY_S, True
    home.start()
    home.run(5 / 60, step_s=30)

    home.clock.wrong_by_s = 0
    home.run(12 - 5 / 60)

    first, second = home.days(2)
    assert (first.covered_s[146], second.covered_s[144]) == (0, 300)
    assert sum(home.daily_kwh(2)) == approx(48 if kind is counter else 24, abs=0.25)


def test_a_synchronised_clock_that_is_briefly_behind_costs_no_readings(home):
    home.clock.is_trusted = True
    home.start(meter("main"))
    home.run(48)

    home.clock.wrong_by_s = -DAY_S
    home.run(5 / 60, step_s=60)
    home.clock.wrong_by_s = 0
    home.run(24 - 5 / 60)

    assert home.daily_kwh(3) == [24] * 3


@pytest.mark.parametrize("words", ["undo", "forget --source 2"])
def test_a_correction_made_since_the_backup_outlives_damage(home, words):
    home.load("right.csv", both, range(2))
    home.load("wrong.csv", L1, range(2, 4))
    with HistoryWriter(home.state_dir) as writer:
        backup.back_up(writer, now_s=0)
    home.command("history", *words.split(), "--yes")

    backup.restore(home.state_dir, now_s=DAY_S)

    assert home.daily_kwh(4) == [24, 24, 0, 0]


def as_first_format(path, erased=()):
    with closing(sqlite3.connect(path)) as db, db:
        db.executemany(
            "UPDATE slots SET packed = ? WHERE channel = 'house' AND day = ?",
            [(pack(SlotDay()), START_S // DAY_S + day) for day in erased],
        )
        db.executescript(
            "DELETE FROM slots WHERE channel IN ('grid', 'solar');"
            "DELETE FROM state WHERE name = 'catalogue'; ALTER TABLE weather DROP irradiance_wm2;"
            "ALTER TABLE weather_forecast DROP irradiance_wm2; PRAGMA user_version = 1"
        )


def test_the_first_formats_gaps_for_a_silent_phase_stay_gaps(home):
    heard_s = range(START_S + DAY_S, START_S + 2 * DAY_S + 1)
    load = home.loads["l2"]
    home.loads["l2"] = lambda time_s: load(time_s) if time_s in heard_s else None
    home.start(meter("l1"), meter("l2"))
    home.run(96)
    home.start(meter("l1"))
    home.stop()

    as_first_format(home.state_dir / HISTORY_FILE)

    assert home.daily_kwh(4) == approx([0, 24, 0, 0], abs=0.2)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_days_that_the_first_format_had_erased_are_recovered(home, is_damaged):
    """Its house load is made as that release left it after `l2` was renamed on the third day."""
    home.start(meter("l1"), meter("l2"))
    home.run(60)
    home.start(meter("l1"), meter("renamed"), meter("pv", "solar"))
    home.loads["l1"] = lambda time_s: L1(time_s) - SUN(time_s)
    home.run(36)
    home.stop()
    whole, path = home.daily_kwh(4), home.state_dir / HISTORY_FILE
    as_first_format(path, erased=range(2, 3))
    before = path.read_bytes()

    assert home.daily_kwh(4) == whole == approx([24] * 4, abs=0.3)
    assert path.read_bytes() == before
    if is_damaged:
        (home.state_dir / BACKUP_FILE).write_bytes(before)
        path.write_bytes(before[: len(before) // 2])
    home.start()
    home.run(24)
    assert home.daily_kwh(5) == [*whole, 24]
