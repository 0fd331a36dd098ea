"""Invented readings in the layouts of particular utilities and apps."""

import sqlite3
from contextlib import closing
from datetime import datetime
from itertools import accumulate, groupby
from zoneinfo import ZoneInfo

import pytest

from dayshape.errors import UserError
from tests.support.history_files import (
    AUTUMN,
    JUNE,
    SPRING,
    ImportingHome,
    power_lines,
    times,
    uneven_wh,
)

WH = uneven_wh(48)


def table(header, row, amounts=WH):
    rows = zip(times(JUNE, len(amounts)), amounts, strict=True)
    return [header, *(f"{stamp.isoformat()},{row(wh)}" for stamp, wh in rows)]


@pytest.mark.parametrize(("first", "hours"), [(SPRING, 71), (AUTUMN, 73)])
def test_hours_counted_from_one_run_on_through_a_clock_change(home, first, hours):
    days = groupby(zip(times(first, hours), uneven_wh(hours), strict=True), lambda r: r[0].date())
    lines = [f"{day};{n};{wh}" for day, rows in days for n, (_, wh) in enumerate(rows, 1)]

    home.load(["Fecha;Hora;Consumo_Wh", *lines])

    assert (home.first_stamp(), home.hourly_wh()) == (first.isoformat(), uneven_wh(hours))


@pytest.mark.parametrize(("name", "base"), [("Hour Ending", 1), ("Hour", 0)])
@pytest.mark.parametrize(("month", "day", "hours"), [(3, 8, 71), (11, 1, 73)])
def test_numbered_hours_may_follow_the_clock(tmp_path, name, base, month, day, hours):
    first = datetime(2025, month, day, tzinfo=ZoneInfo("America/Chicago"))
    home = ImportingHome(tmp_path, first.tzinfo)
    rows = zip(times(first, hours), uneven_wh(hours), strict=True)

    home.load([f"Date,{name},Wh", *(f"{t.date()},{t.hour + base},{wh}" for t, wh in rows)])

    assert (home.first_stamp(), home.hourly_wh()) == (first.isoformat(), uneven_wh(hours))


def test_a_zones_abbreviation_is_its_offset(tmp_path):
    home = ImportingHome(tmp_path, ZoneInfo("UTC"))
    rows = zip(times(AUTUMN, 48), WH, strict=True)

    home.load(["time,Wh", *(f"{t:%Y-%m-%d %H:%M %Z},{wh}" for t, wh in rows)])

    assert (home.first_stamp(), home.hourly_wh()) == ("2025-10-24T22:00:00+00:00", WH)


@pytest.mark.parametrize(
    "names",
    [
        "Grid consumption (Wh),Grid export (Wh)",
        "Grid (Wh),Grid feed-in (Wh)",
        "1.8.0 (Wh),2.8.0 (Wh)",
        "Vom Netz bezogen [Wh],Ins Netz eingespeist [Wh]",
    ],
)
def test_export_is_subtracted_whatever_the_pair_is_called(home, names):
    home.load(table(f"time,{names}", lambda wh: f"{wh + wh % 50},{wh % 50}"))

    assert home.hourly_wh() == WH


def test_a_tariff_called_a_rate_is_added_and_a_price_is_not(home):
    header = "time,Usage high rate (Wh),Usage low rate (Wh),Unit rate (p/kWh)"

    home.load(table(header, lambda wh: f"{wh - 40},40,27"))

    assert home.hourly_wh() == WH


@pytest.mark.parametrize(
    "names",
    ["Consumption (Wh),Solar (Wh),Export (Wh)", "Import (Wh),Controlled load (Wh),Export (Wh)"],
)
def test_a_column_that_may_change_the_total_is_not_passed_over(home, names):
    with pytest.raises(UserError, match="--column"):
        home.load(table(f"time,{names}", lambda wh: f"{wh},30,20"))


@pytest.mark.parametrize(
    ("header", "row"),
    [("timestamp,power_w,total_wh", "900,{}"), ("time,Consumption (Wh)", "{}")],
)
def test_a_short_counter_from_zero_is_not_taken_for_amounts(home, header, row):
    home.load(table(header, row.format, list(accumulate(WH[:30], initial=0))))

    assert sum(home.hourly_wh()) == pytest.approx(sum(WH[:30]), abs=15)


def test_a_counter_beside_a_period_was_read_at_its_end(home):
    stamps = times(JUNE, 49)
    rows = zip(stamps, stamps[1:], accumulate(WH), strict=False)

    home.load(["Start,End,Meter reading (Wh)", *(f"{a},{b},{8e6 + wh}" for a, b, wh in rows)])

    assert (home.first_stamp(), home.hourly_wh()) == (stamps[1].isoformat(), WH[1:])


def test_an_inverters_temperature_is_not_the_weather(home):
    summary = home.load(table("time,Power (W),Inverter temperature (°C)", "{},48".format))

    assert summary.weather is None


def test_a_file_for_each_phase_is_added_when_asked(home):
    paths = [home.write(power_lines(JUNE, [n * wh for wh in WH]), f"{n}.csv") for n in (1, 2, 3)]
    with pytest.raises(UserError, match="--add"):
        home.load_paths(*paths)

    home.load_paths(*paths, add=True)

    assert home.hourly_wh() == [6 * wh for wh in WH]


def test_home_assistants_first_hour_counts_from_zero(home):
    path = home.folder / "home-assistant_v2.db"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE statistics_meta (id, statistic_id, unit_of_measurement)")
        database.execute("CREATE TABLE statistics (metadata_id, start_ts, mean, sum)")
        database.execute("INSERT INTO statistics_meta VALUES (1, 'sensor.mains', 'Wh')")
        hours = zip((t.timestamp() for t in times(JUNE, 48)), accumulate(WH), strict=True)
        database.executemany("INSERT INTO statistics VALUES (1, ?, NULL, ?)", hours)

    home.load_paths(path)

    assert (home.first_stamp(), home.hourly_wh()) == (JUNE.isoformat(), WH)


def test_a_history_whose_creation_was_cut_short_takes_an_import(home):
    home.config.state_dir.mkdir()
    (home.config.state_dir / "history.sqlite").touch()

    home.load(power_lines(JUNE, WH))

    assert home.hourly_wh() == WH


def test_a_damaged_hour_number_costs_only_its_row(home):
    lines = [f"2025-06-20,{'#REF!' if n == 5 else n},{wh}" for n, wh in enumerate(WH[:24], 1)]

    summary = home.load(["Date,Hour,Wh", *lines])

    assert (summary.rejected, home.hourly_wh()) == (1, [*WH[:4], None, *WH[5:24]])


@pytest.mark.parametrize(("other_w", "expected_wh"), [(300, None), (-8200, -9999)])
def test_minus_9999_is_a_gap_unless_the_home_exports_about_as_much(home, other_w, expected_wh):
    watts = [*WH[:20], other_w, -9999, *WH[22:]]

    home.load(power_lines(JUNE, watts))

    assert home.hourly_wh()[20:23] == [other_w, expected_wh, WH[22]]
