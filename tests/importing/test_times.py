"""Dates, zones and steps: every reading must land in its own hour."""

from datetime import UTC, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dayshape.config.tariff import PriceFile
from dayshape.errors import UserError
from dayshape.importing.readers.table import read_prices
from dayshape.importing.readers.times import wall_to_utc
from dayshape.importing.series import spans
from tests.support.history_files import AUTUMN, BERLIN, JUNE, SPRING, power_lines, times, uneven_wh

WH = uneven_wh(72)
SPELLINGS = {
    "iso": lambda t: t.isoformat(),
    "zulu": lambda t: f"{t.astimezone(UTC):%Y-%m-%dT%H:%M:%S}.000Z",
    "offset without colon": lambda t: f"{t:%Y-%m-%d %H:%M:%S %z}",
    "wall clock": lambda t: f"{t:%Y/%m/%d %H:%M}",
    "dots": lambda t: f"{t:%d.%m.%Y %H:%M}",
    "day first": lambda t: f"{t:%d/%m/%Y %H:%M}",
    "short year": lambda t: f"{t:%d/%m/%y %H:%M}",
    "short year first": lambda t: f"{t:%y-%m-%d %H:%M}",
    "american": lambda t: f"{t.month}/{t.day}/{t.year} {t.hour % 12 or 12}:{t:%M %p}",
    "month name": lambda t: f'"{t:%a, %d %b %Y %H:%M}"',
    "month name first": lambda t: f'"{t:%B %d, %Y %I:%M%p}"',
    "javascript": lambda t: f"{t:%a %b %d %Y %T GMT%z} (Central European Standard Time)",
    "java": lambda t: f"{t.isoformat()}[Europe/Berlin]",
    "compact": lambda t: f"{t:%Y%m%d%H%M}",
    "epoch": lambda t: int(t.timestamp()),
    "epoch milliseconds": lambda t: int(t.timestamp() * 1000),
    "spreadsheet days": lambda t: f"{t.toordinal() - 693594 + t.hour / 24:.5f}",
    "midnight as a bare date": lambda t: f"{t:%Y-%m-%d %H:%M}".removesuffix(" 00:00"),
}


def table(header, row, first=AUTUMN, amounts=WH, minutes=60):
    stamps = times(first, len(amounts) + 1, minutes)
    return [header, *map(row, stamps, stamps[1:], amounts)]


@pytest.mark.parametrize("first", [SPRING, AUTUMN], ids=["spring", "autumn"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_gives_the_same_hours_across_a_clock_change(home, spelling, first):
    home.load(table("time,Wh", lambda t, _, wh: f"{SPELLINGS[spelling](t)},{wh}", first))

    assert (home.first_stamp(), home.hourly_wh()) == (first.isoformat(), WH)


LAYOUTS = {
    "Date,Time,Wh": lambda t, _, wh: f"{t:%d.%m.%Y,%H:%M},{wh}",
    "End time,Wh": lambda _, end, wh: f"{end:%Y-%m-%d %H:%M},{wh}",
    "Interval end,Wh": lambda t, _, wh: f"{t + timedelta(minutes=15):%Y-%m-%d %H:%M},{wh}",
    "Period,Wh": lambda t, end, wh: f"{t:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M},{wh}",
    "Day,Interval,Wh": lambda t, end, wh: f"{t:%Y-%m-%d,%H:%M}-{end:%H:%M},{wh}",
    "Zeitraum,Wh": lambda t, end, wh: f"{t:%d.%m.%Y %H:%M}-{end:%H:%M},{wh}",
    "Start time,End date,End time,Wh": lambda t, end, wh: f"{t:%R},{end:%F,%R},{wh}",
    "Day,End time,Wh": lambda t, end, wh: f"{t:%F},{end:%R},{wh}",
    "Day,Time,Wh": lambda t, end, wh: f"{t:%F},{end:%R},{wh}".replace("00:00", "23:59"),
    "Wh,End,Start": lambda t, end, wh: f"{wh},{end.isoformat()},{t.isoformat()}",
    "Date,Start,End,Wh": lambda t, _, wh: f"{t:%m/%d/%Y,%H:%M},{t.hour}:{t.minute + 14},{wh}",
    "Time (UTC),Wh": lambda t, _, wh: f"{t.astimezone(UTC):%Y-%m-%d %H:%M},{wh}",
    "Time (GMT+1),Wh": lambda t, _, wh: f"{t.astimezone(ZoneInfo('Etc/GMT-1')):%F %R},{wh}",
    "Time (Asia/Tokyo),Wh": lambda t, _, wh: f"{t.astimezone(ZoneInfo('Japan')):%F %R},{wh}",
    "Date,Revision,Start,Wh": lambda t, end, wh: f"{t:%F},{end:%F} 07:12,{t:%R},{wh}",
    "Date from,Time,Wh": lambda t, _, wh: f"2020-01-01,{t:%Y-%m-%d %H:%M},{wh}",
}


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("first", [SPRING, AUTUMN], ids=["spring", "autumn"])
@pytest.mark.parametrize("header", LAYOUTS)
def test_any_layout_of_time_columns_gives_the_same_slots(home, header, first, newest_first):
    quarters = uneven_wh(4 * 48)
    names, *rows = table(header, LAYOUTS[header], first, quarters, minutes=15)

    home.load([names, *(rows[::-1] if newest_first else rows)])

    slots = np.array([row.energy_wh for row in home.rows(300)])
    assert home.first_stamp() == first.isoformat()
    assert slots.reshape(-1, 3).sum(axis=1) == pytest.approx(quarters, abs=0.01)


@pytest.mark.parametrize("first_hour", [0, 1], ids=["starts", "ends"])
@pytest.mark.parametrize("flows", [["Import"], ["Import", "Export"]])
def test_a_days_last_column_may_be_its_closing_midnight(home, flows, first_hour):
    clocks = ",".join(f"{(first_hour + hour) % 24:02}:00" for hour in range(24))
    amounts = {"Import": WH, "Export": [0] * len(WH)}
    rows = [
        f"2025-06-{20 + day},{flow},{','.join(map(str, amounts[flow][24 * day :][:24]))}"
        for day in range(3)
        for flow in flows
    ]

    home.load([f"Date,Direction,{clocks}", *rows], unit=("Wh",))

    assert (home.first_stamp(), home.hourly_wh()) == (JUNE.isoformat(), WH)


def test_kwh_an_hour_are_kilowatts(home):
    lines = table("time,Mean (kWh/h)", lambda t, _, kw: f"{t:%F %R},{kw}", JUNE, [1, 3] * 48, 15)

    home.load(lines)

    assert home.hourly_wh() == [2000] * 24


@settings(max_examples=25)
@given(
    zone=st.sampled_from(
        ["Europe/Dublin", "America/Santiago", "Australia/Lord_Howe", "Asia/Tehran"]
    ),
    day=st.dates(datetime(2015, 1, 1).date(), datetime(2024, 1, 1).date()),  # noqa: DTZ001
    minutes=st.sampled_from([10, 15, 30]),
)
def test_wall_clock_is_undone_in_any_zone(zone, day, minutes):
    zone, first_s = ZoneInfo(zone), (day.toordinal() - 719163) * 86400
    utc_s = np.arange(first_s, first_s + 200 * 86400, minutes * 60, dtype=float)
    offsets_s = [datetime.fromtimestamp(t, zone).utcoffset().total_seconds() for t in utc_s]

    assert (wall_to_utc(utc_s + offsets_s, zone) == utc_s).all()


def test_consecutive_days_settle_the_order_of_day_and_month(home):
    first = datetime(2025, 2, 1, tzinfo=BERLIN)

    home.load(table("time,Wh", lambda t, _, wh: f"{t:%d/%m/%Y %H:%M},{wh}", first))

    assert home.first_stamp() == first.isoformat()


def test_a_single_ambiguous_date_needs_the_order(home):
    lines = ["time,Wh", *(f"01/02/2025 {hour}:00,{WH[hour]}" for hour in range(24))]

    with pytest.raises(UserError, match=r"01/02/2025 can be read in two ways.*--date-order"):
        home.load(lines)
    home.load(lines, date_order="mdy")

    assert home.first_stamp().startswith("2025-01-02")


def test_dates_in_both_orders_are_refused(home):
    days = ["13/01/2025", "14/01/2025", "15/01/2025", "01/16/2025", "01/17/2025"]

    with pytest.raises(UserError, match="--date-order"):
        home.load(["date,kWh", *(f"{day},{9 + n % 2}" for n, day in enumerate(days))])


def test_dates_that_a_spreadsheet_half_converted_are_refused(home):
    days = ["2025-11-01", "2025-12-01", "13/01/2025", "14/01/2025"]

    with pytest.raises(UserError, match="swapped day and month"):
        home.load(["date,kWh", *(f"{day},{9 + n % 2}" for n, day in enumerate(days))])


def test_readings_in_a_skipped_hour_show_that_the_zone_is_wrong(home):
    lines = table("time,Wh", lambda t, _, wh: f"{t.astimezone(UTC):%F %R},{wh}", SPRING)

    with pytest.raises(UserError, match=r"2025-03-30 02:00.*--timezone UTC"):
        home.load(lines)
    home.load(lines, timezone=ZoneInfo("UTC"))

    assert (home.first_stamp(), home.hourly_wh()) == (SPRING.isoformat(), WH)


def test_a_day_that_runs_to_24_00_has_end_stamps(home):
    home.load(["Fecha;Hora;Consumo Wh", *(f"20/06/2025;{n + 1:02}:00;{WH[n]}" for n in range(24))])

    assert (home.first_stamp(), home.hourly_wh()) == (JUNE.isoformat(), WH[:24])


def test_unnamed_stamps_that_look_like_ends_need_the_option(home):
    lines = table("time,Wh", lambda _, end, wh: f"{end:%F %R},{wh}", JUNE)

    with pytest.raises(UserError, match="--stamps end"):
        home.load(lines)
    home.load(lines, stamps="end")

    assert (home.first_stamp(), home.hourly_wh()) == (JUNE.isoformat(), WH)


@pytest.mark.parametrize("minutes", [1, 2, 5, 7, 10, 15, 20, 30, 60])
def test_missing_rows_are_gaps_at_any_step(home, minutes):
    lines = power_lines(JUNE, [600] * 100, minutes)
    del lines[70:80], lines[40]

    meter = home.load(lines).meter

    assert meter.energy_kwh == pytest.approx(0.6 * 89 * minutes / 60, abs=1e-3)
    assert meter.step_s == 60 * minutes


def test_the_step_may_change_within_a_file(home):
    later = power_lines(JUNE + timedelta(days=1), [900] * 144, minutes=10)

    home.load(power_lines(JUNE, [300] * 24) + later[1:])

    assert home.hourly_wh() == [300] * 24 + [900] * 24


def test_jittered_samples_leave_no_gaps(home):
    rows = (f"{JUNE.timestamp() + 10 * n + n * n % 3},600" for n in range(1080))

    meter = home.load(["time,power (W)", *rows]).meter

    assert (meter.gaps, meter.energy_kwh) == (0, pytest.approx(1.8, abs=0.002))


def test_rows_from_the_future_are_rejected(home):
    summary = home.load(power_lines(JUNE, WH), now_s=JUNE.timestamp() + 42 * 3600)

    assert (summary.rejected, summary.rejections[0].reason) == (6, "in the future")
    assert home.hourly_wh() == WH[:66]


@pytest.mark.parametrize(("first", "hours"), [(SPRING, 71), (AUTUMN, 73)])
def test_prices_by_numbered_hours_keep_their_hours_through_a_clock_change(home, first, hours):
    stamps = times(first, hours)
    days = groupby(enumerate(stamps), lambda row: row[1].date())
    lines = [f"{day},{n},0.{k:02}" for day, rows in days for n, (k, _) in enumerate(rows, 1)]

    prices = read_prices(PriceFile(file=home.write(["Date,Hour,Price", *lines])), BERLIN)

    assert spans(prices)[0].tolist() == [stamp.timestamp() for stamp in stamps]
    assert prices.values == pytest.approx(np.arange(hours) / 100)
