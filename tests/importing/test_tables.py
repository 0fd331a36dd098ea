"""Separators, numbers, headers and columns, as people and utilities save them."""

import gzip
from datetime import datetime, time

import openpyxl
import pytest

from dayshape.errors import UserError
from tests.support.history_files import JUNE, times, uneven_wh

WH = uneven_wh(48)
STAMPS = [f"{t:%Y-%m-%d %H:%M}" for t in times(JUNE, 48)]


def table(header, cells, separator=","):
    return [header, *(f"{t}{separator}{cells(wh)}" for t, wh in zip(STAMPS, WH, strict=True))]


PLAIN = table("time,energy (kWh)", lambda wh: wh / 1000)
SAVED = {
    "windows": b"\xef\xbb\xbf" + "\r\n".join(PLAIN).encode(),
    "old mac": "\r".join(PLAIN).encode(),
    "gzip": gzip.compress("\n".join(PLAIN).encode()),
    "latin-1": "\n".join(["Début,Énergie (kWh)", *PLAIN[1:]]).encode("latin-1"),
    "capitals": [line.upper() for line in PLAIN],
    "tabs": [line.replace(",", "\t") for line in PLAIN],
    "decimal comma": [line.replace(",", ";").replace(".", ",") for line in PLAIN],
    "quoted comma": table("time,kWh", lambda wh: f'"{wh / 1000}"'.replace(".", ",")),
    "thousands": table("time;Wh", lambda wh: f"{wh:,.1f}", ";"),
    "spaced thousands": table("time;Wh", lambda wh: f"{wh:,}".replace(",", "\u202f"), ";"),
    "units in cells": table("time,power", lambda w: f"{w} W" if w < 1000 else f"{w / 1000} kW"),
    "titles": ["My meter", "From,2025-06-20", "To,2025-06-21", "", *PLAIN],
    "units row": ["time,energy", ",kWh", *PLAIN[1:]],
    "unit above": ["Unit,kWh", "", "time,value", *PLAIN[1:]],
    "empty rows": [*PLAIN[:9], "", " ", ",", *PLAIN[9:], ",", ""],
    "two downloads": [*PLAIN[:30], PLAIN[0], *PLAIN[20:]],
    "shuffled": [PLAIN[0], *PLAIN[1::2], *PLAIN[2::2]],
    "note over lines": [f"{PLAIN[0]},note", f'{PLAIN[1]},"a\nb"', *PLAIN[2:]],
    "cost beside": table("time,Cost per kWh,Usage kWh", lambda wh: f"0.31,{wh / 1000}"),
    "tariffs": table("time,Day Wh,Night Wh", lambda wh: f"{wh}," if wh % 2 else f",{wh}"),
    "phases": table("time,L1 W,L2 W,L3 W", lambda w: f"{w - 70},50,20"),
    "phases and total": table("time,L1 W,L2 W,Total W", lambda w: f"{w - 70},70,{w}"),
    "export": table("time,Delivered Wh,Received Wh", lambda wh: f"{wh + 40},40"),
    "negative export": table("time,Import Wh,Export Wh", lambda wh: f"{wh + 40},-40"),
    "net beside": table("time,Consumption Wh,Generation Wh,Net Wh", lambda wh: f"{wh + 9},9,{wh}"),
    "energy and power": table("time,power_w,energy_wh", lambda wh: f"77,{wh}"),
}  # fmt: skip


@pytest.mark.parametrize("saved", SAVED)
def test_the_same_history_saved_another_way_gives_the_same_hours(home, saved):
    summary = home.load(SAVED[saved])

    assert (home.first_stamp(), home.hourly_wh()) == (JUNE.isoformat(), WH)
    assert summary.rejected == 0


NEEDS = {
    "--unit": (table("time,value", str), {"unit": ("wh",)}),
    "--unit with": (table("", str)[1:], {"unit": ("Wh",)}),
    "--decimal": (table("time;Wh", lambda wh: f"{wh:,}", ";"), {"decimal": "point"}),
    "--column": (table("time,Flat Wh,Shop Wh", lambda wh: f"{wh},5"), {"column": ("flat wh",)}),
    "--export-column": (
        table("time,Usage Wh,Given Wh", lambda wh: f"{wh + 5},5"),
        {"column": ("2",), "export_column": ("Given Wh",)},
    ),
    "--role load": (table("time,Consumed Wh,Produced Wh", lambda wh: f"{wh},5"), {"role": "load"}),
    "--where": (
        table("time,Wh,meter", lambda wh: f"{wh},A") + table("", lambda _: "7,B")[1:],
        {"where": (("Meter", "a"),)},
    ),
    "right --unit": (
        table("time,Wh", lambda wh: wh / 1000),
        {"column": ("Wh",), "unit": ("kWh",)},
    ),
    "--encoding": ("\n".join(PLAIN).encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("option", NEEDS)
def test_an_unclear_file_names_the_option_that_reads_it(home, option):
    lines, options = NEEDS[option]

    with pytest.raises(UserError, match=option):
        home.load(lines)
    home.load(lines, **options)

    assert home.hourly_wh() == WH


REFUSED = {
    "it is empty": [""],
    "no rows with a date": PLAIN[:1],
    "line 2 has more cells": table("time,kWh", lambda wh: f"{wh / 1000}".replace(".", ",")),
    "line 5: a quote is never closed": [*PLAIN[:4], f'"{PLAIN[4]}', *PLAIN[5:]],
    "line 50 starts a second table": [*PLAIN, "time,daily total (kWh)", "2025-06-22,31"],
    "not a number": table("time,kWh", lambda wh: "ERR" if wh % 3 == 0 else wh / 1000),
    "over 70 kW": table("time,kW", str),
    "no column of power": table("time,Gas m3", str),
    "those of gas": table("time,Register,Volume,Unit", lambda wh: f"Afname,{wh},m³")
    + table("", lambda wh: f"Afname,{wh / 1000},kWh")[1:],
    "--role solar": table("time,Energy Produced (Wh)", str),
    "only export": table("time,Export Wh", str),
    "31 days apart": ["date,kWh", "2025-07-01,310", "2025-08-01,280", "2025-09-01,300"],
    "gzip file is damaged": SAVED["gzip"][:-20],
    "cannot be read as a workbook": b"\xd0\xcf\x11\xe0 an old workbook",
    "cannot be unpacked": b"PK\x03\x04 cut short",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_cannot_be_read_names_the_cause(home, cause):
    with pytest.raises(UserError, match=rf"history\.csv: .*{cause}"):
        home.load(REFUSED[cause])

    assert not home.config.state_dir.exists()


def test_bad_cells_are_gaps_and_are_counted_with_their_line(home):
    lines = list(PLAIN)
    for row, cell in enumerate(["", "n/a", "#DIV/0!", "inf", "-8388.608"], 3):
        lines[row] = f"{STAMPS[row - 1]},{cell}"

    summary = home.load([*lines, "Total,43.1"])

    assert home.hourly_wh() == [*WH[:2], *[None] * 5, *WH[7:]]
    assert (summary.rejected, summary.meter.gaps, summary.meter.gap_hours) == (3, 1, 5)
    assert "line 6, '#DIV/0!'" in [rejection.example for rejection in summary.rejections]


@pytest.mark.parametrize("odd", ["", ", ,", "x", "{}, Import, 7,", '{}, "Import", 7', "{}, Gas, 9"])
def test_an_odd_line_far_into_a_long_file_moves_no_other(home, odd):
    stamps = [t.isoformat() for t in times(JUNE, 15_000, 5)]
    lines = [
        f"{stamp}, Import, {wh % 90}" for stamp, wh in zip(stamps, uneven_wh(15_000), strict=True)
    ]
    lines[12_000] = odd.format(stamps[12_000])

    meter = home.load(["time, Register, Wh", *lines], dry_run=True).meter

    read_wh = [int(line.split(",")[2]) for line in lines if "Import" in line]
    assert meter.energy_kwh == pytest.approx(sum(read_wh) / 1000, abs=1e-3)


def test_a_damaged_tariff_does_not_leave_the_other_to_pass_for_the_hour(home):
    lines = table("time,Import T1 Wh,Import T2 Wh", lambda wh: f"{wh},0")
    lines[2] = f"{STAMPS[1]},?x,0"

    home.load(lines)

    assert home.hourly_wh()[:3] == [WH[0], None, WH[2]]


def test_a_stated_unit_is_not_overridden_by_an_option_meant_for_another_file(home):
    with pytest.raises(UserError, match="is in kWh, but --unit says Wh"):
        home.load(PLAIN, unit=("Wh",))


def registers(other):
    rows = table("time,Register,Volume,Unit,Status", lambda wh: f"Offtake Day,{wh + 30},Wh,ok")
    return rows + table("", lambda _: other)[1:]


def test_registers_are_netted_in_their_own_units(home):
    reactive = table("", lambda _: "Offtake Day,9,kVArh,ok")[1:]

    home.load(registers("Injection Day,0.03,kWh,ok") + reactive)

    assert home.hourly_wh() == WH


def test_a_column_of_directions_is_found_by_its_cells(home):
    lines = table("time,Wh,Art", lambda wh: f"{wh},{'Bezug' if wh % 2 else 'Einspeisung'}")

    meter = home.load(lines).meter

    assert (meter.energy_kwh, meter.hours) == (sum(wh if wh % 2 else -wh for wh in WH) / 1000, 48)


def test_an_unknown_register_is_not_passed_over(home):
    with pytest.raises(UserError, match="not clear what 'Boiler' is"):
        home.load(registers("Boiler,30,Wh,ok"))


def test_an_empty_volume_is_zero_only_where_the_utility_says_so(home):
    lines = table("time,Volume Wh,Status", lambda wh: f"{wh},Read")
    lines[2:4] = [f"{STAMPS[1]},,No consumption", f"{STAMPS[2]},,No data"]

    home.load(lines)

    assert home.hourly_wh()[:4] == [WH[0], 0, None, WH[3]]


@pytest.mark.parametrize("with_net", [False, True])
def test_unlabelled_blocks_of_export_import_and_net_count_once(home, with_net):
    blocks = [lambda wh: -(wh % 50), lambda wh: wh + wh % 50, str][: 2 + with_net]

    home.load([line for block in blocks for line in ["=====", *table("Period,Usage Wh", block)]])

    assert home.hourly_wh() == WH


def test_a_row_a_day_with_times_as_columns(home):
    hours = ",".join(f"{hour:02}:00" for hour in range(24))
    days = [f"2025-06-{20 + n},{','.join(map(str, WH[24 * n :][:24]))},1" for n in range(2)]

    home.load([f"Date,{hours},Total (Wh)", *days])

    assert (home.first_stamp(), home.hourly_wh()) == (JUNE.isoformat(), WH)


def test_nem12_nets_its_channels_and_leaves_null_intervals_as_gaps(home):
    def channel(suffix, unit, value, quality):
        return [
            f"200,1,E1B1Q1,,{suffix},,7,{unit},30,",
            f"300,20250620,{f'{value},' * 48}{quality},,,,",
        ]

    imports = [*channel("E1", "KWH", 0.3, "V"), "400,1,2,A,,", "400,3,4,N,,", "400,5,48,A,,"]
    others = [
        *channel("B1", "WH", 0, "A"),
        *channel("E2", "WH", 0, "N"),
        *channel("Q1", "KVARH", 5, "A"),
    ]

    home.load(["100,NEM12,202506210000,A,B", *imports, *others, "900"])

    assert home.first_stamp() == "2025-06-19T16:00:00+02:00"
    assert home.hourly_wh() == [600, None, *[600] * 22]


def workbook(home, *titles):
    book = openpyxl.Workbook()
    book.active.append(["Exported", datetime(2025, 7, 1)])  # noqa: DTZ001
    for title in titles:
        sheet = book.create_sheet(title)
        sheet.append(["Date", "Time", "Usage (kWh)"])
        for stamp, wh in zip(times(JUNE, 48), WH, strict=True):
            sheet.append([stamp.date(), time(stamp.hour), wh / 1000])
    book.save(path := home.folder / "history.xlsx")
    return path


def test_a_workbook_is_read_from_the_sheet_that_has_readings(home):
    home.load_paths(workbook(home, "Data"))

    assert (home.first_stamp(), home.hourly_wh()) == (JUNE.isoformat(), WH)


def test_several_sheets_of_readings_need_a_choice(home):
    path = workbook(home, "Flat", "Shop")

    with pytest.raises(UserError, match="--sheet 'Flat' or --sheet 'Shop'"):
        home.load_paths(path)

    assert home.load_paths(path, sheet="flat").files[0].rows == 48
