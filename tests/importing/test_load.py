"""What an import does to a history that already holds something."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dayshape.errors import UserError
from dayshape.importing.store import Changes
from tests.support.history_files import JUNE, ImportingHome, power_lines, uneven_wh

WH = uneven_wh(48)


def dump(home):
    with closing(sqlite3.connect(home.config.state_dir / "history.sqlite")) as db:
        return list(db.iterdump())


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.integers(0, 200), st.sampled_from([1, 2, 5, 15, 60]), st.integers(2, 40)),
        min_size=1,
        max_size=3,
    )
)
def test_repeating_the_last_import_changes_nothing(tmp_path_factory, files):
    home = ImportingHome(tmp_path_factory.mktemp("home"))
    for late, minutes, count in files:
        path = home.write(power_lines(JUNE + timedelta(minutes=late), uneven_wh(count), minutes))
        home.load_paths(path)
    before = dump(home)

    changes = home.load_paths(path).changes

    assert (dump(home), changes.added_hours, changes.replaced_hours) == (before, 0, 0)


@pytest.mark.parametrize("later_hours", [range(48, 72), range(24, 72)], ids=["adjoins", "overlaps"])
def test_repeating_an_earlier_import_changes_nothing(home, later_hours):
    lines = power_lines(JUNE, uneven_wh(72))
    first = home.write(lines[:49], "first.csv")
    home.load_paths(first)
    home.load([lines[0], *(lines[1 + hour] for hour in later_hours)])
    before = dump(home)

    home.load_paths(first)

    assert dump(home) == before


def test_an_earlier_import_wins_back_its_hours_unless_its_rival_comes_along(home):
    first = home.write(power_lines(JUNE, WH), "first.csv")
    revised = home.write(power_lines(JUNE, [777, *WH[1:]]), "revised.csv")
    for _ in range(2):
        home.load_paths(first, revised)
        assert home.hourly_wh()[0] == 777

    home.load_paths(first)

    assert home.hourly_wh() == WH


def test_a_file_is_read_again_as_told_but_a_new_download_with_its_name_is_compared(home):
    watts = uneven_wh(6 * 24)
    home.load(power_lines(JUNE, [10 * w for w in watts[:72]]))
    home.load(power_lines(JUNE, [10 * w for w in watts[:72]]), scale=0.1)
    assert home.hourly_wh() == watts[:72]

    with pytest.raises(UserError, match="120 minutes earlier"):
        home.load(power_lines(JUNE + timedelta(hours=2), watts), stamps="start")


@pytest.mark.parametrize("order", [1, -1])
def test_finer_readings_stand_whichever_file_comes_first(home, order):
    for lines in [power_lines(JUNE, [500] * 4, 15), power_lines(JUNE, [900] * 2)][::order]:
        home.load(lines)

    assert home.hourly_wh() == [500, 900]


def test_a_corrected_file_replaces_the_earlier_one_and_says_so(home):
    home.load(power_lines(JUNE, [500, 500, 500]))

    changes = home.load_paths(home.write(power_lines(JUNE, [500, 700]))).changes

    assert (home.hourly_wh(), changes) == ([500, 700, 500], Changes(replaced_hours=1))


def test_files_that_meet_within_a_slot_fill_it_together(home):
    lines = power_lines(JUNE, [600] * 60, minutes=1)

    for part in (lines[:23], lines[:1] + lines[23:], lines[:23]):
        home.load(part)

    assert home.hourly_wh() == [600]


def test_one_bad_file_stores_none(home):
    home.load(power_lines(JUNE, [500, 500]))
    before = dump(home)

    with pytest.raises(UserError, match=r"bad\.csv"):
        home.load_paths(home.write(power_lines(JUNE, WH)), home.write(["nothing"], "bad.csv"))

    assert dump(home) == before


def test_a_dry_run_reports_what_the_import_then_does(home):
    path = home.write(power_lines(JUNE, WH))

    assert home.load_paths(path, dry_run=True).changes.added_hours == 48
    assert list(home.folder.iterdir()) == [path]

    home.load_paths(home.write(power_lines(JUNE, [5, 5]), "first.csv"))
    before, promised = dump(home), home.load_paths(path, dry_run=True).changes
    assert dump(home) == before
    assert promised == home.load_paths(path).changes == Changes(added_hours=46, replaced_hours=2)


def test_roles_add_up_to_the_house(home):
    for role, watts in {"grid": -1000, "solar": 3000, "battery": -500, "exclude": 1100}.items():
        home.load(power_lines(JUNE, [watts] * 3), role=role)

    assert home.hourly_wh() == [400] * 3


def test_solar_is_generation_whichever_way_its_meter_was_wired(home):
    assert home.load(power_lines(JUNE, [-800] * 3), role="solar").meter.energy_kwh == 2.4


def test_invert_flips_a_meter_that_counts_export_as_positive(home):
    home.load(power_lines(JUNE, [-300, 100]), invert=True)

    assert home.hourly_wh() == [300, -100]


def test_a_second_file_for_the_same_hours_must_be_explained(home):
    bought = home.write(power_lines(JUNE, [wh + 60 for wh in WH]), "bought.csv")
    sold = home.write(power_lines(JUNE, [60] * 48), "sold.csv")

    with pytest.raises(UserError, match=r"sold\.csv.*--export-file"):
        home.load_paths(bought, sold)
    home.load_paths(bought, export_file=(sold,))

    assert home.hourly_wh() == WH


def test_a_gap_in_one_phases_file_is_a_gap_in_their_sum(home):
    lines = power_lines(JUNE, WH)
    phases = home.write(lines, "a.csv"), home.write(lines[:11] + lines[15:], "b.csv")

    home.load_paths(*phases, add=True)

    assert home.hourly_wh() == [None if 10 <= n < 14 else 2 * wh for n, wh in enumerate(WH)]


def test_daily_totals_are_kept_without_a_shape(home):
    home.load(["date,kWh", "2025-06-20,24", "2025-06-21,12"])

    assert home.hourly_wh() == [1000] * 24 + [500] * 24
    assert {row.coverage for row in home.rows()} == {0}


EXPORTS = [
    ("enedis", "Europe/Paris", 5830.47, "2023-08-09 00:00", 8424),
    ("fluvius", "Europe/Brussels", 18.19, "2021-10-12 00:00", 481),
    ("homewizard", "Europe/Amsterdam", 495.31, "2022-09-01 00:00", 719.75),
    ("home-assistant-history", "Europe/Amsterdam", 3862.02, "2023-01-01 13:00", 15361),
    ("influxdb", "Europe/Amsterdam", 622.6, "2026-02-13 10:00", 704),
    ("nem12", "Etc/GMT-10", 257.65, "2023-10-19 00:00", 2544),
    # Its blocks are export, import and their net. Adding all three would give twice this.
    ("united-power", "America/Denver", 32.06, "2025-10-19 00:00", 48),
    ("octopus", "Europe/London", 32.08, "2025-10-25 00:00", 73),
    ("esb-networks", "Europe/Dublin", 33.79, "2025-10-25 00:00", 73),
    ("green-button", "America/Los_Angeles", 39.17, "2025-11-01 00:00", 73),
]


@pytest.mark.parametrize(("name", "zone", "kwh", "start", "hours"), EXPORTS)
def test_utilities_own_files_give_their_totals(tmp_path, shared, name, zone, kwh, start, hours):
    home = ImportingHome(tmp_path, ZoneInfo(zone))
    unit = ("kWh",) if name == "home-assistant-history" else ()

    path = shared / "exports" / f"{name}.csv"
    meter = home.load_paths(path, unit=unit, role_assumed=True).files[0].meter

    assert sum(row.energy_wh or 0 for row in home.rows()) == pytest.approx(1000 * kwh, rel=1e-3)
    assert (f"{meter.start:%F %R}", meter.hours) == (start, pytest.approx(hours, rel=1e-4))


def test_open_meteos_own_file_gives_its_mean(home, shared):
    weather = home.load_paths(shared / "exports" / "open-meteo.csv").files[0].weather

    assert (weather.hours, weather.mean_temperature_c) == (360, 13.99)
