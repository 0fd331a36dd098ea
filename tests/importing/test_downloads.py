"""Layouts that are not one table, and what names, titles and times leave unsaid.

All readings are invented; the layouts are those of real downloads.
"""

import json
import re
from datetime import UTC, timedelta
from itertools import accumulate, groupby
from zoneinfo import ZoneInfo

import pytest

from dayshape.errors import UserError
from tests.support.history_files import AUTUMN, JUNE, SPRING, ImportingHome, times, uneven_wh

WH = uneven_wh(48)
HOURS = list(zip(times(JUNE, 48), times(JUNE, 49)[1:], WH, strict=True))
DAYS = [list(rows) for _, rows in groupby(HOURS, lambda row: row[0].date())]
SUN_WH = [
    max(0, 3000 - 90 * (n % 24 - 13) ** 2 + wh) * (5 < n % 24 < 21) for n, wh in enumerate(WH)
]


def rows(pattern, hours=HOURS):
    """Fill a pattern with each hour's start `a`, end `b` and amount `wh`."""
    return [
        pattern.format(a=a, b=b, wh=wh, kwh=wh / 1000, more=wh + wh % 50, out=wh % 50)
        for a, b, wh in hours
    ]


def total(hours):
    return sum(wh for _, _, wh in hours)


def whole(day):
    return day[0][0], day[-1][1], total(day)


def each_day(lines):
    return [line for day in DAYS for line in lines(day)]


def beside(left, right, width=2):
    left += ["," * (width - 1)] * (len(right) - len(left))
    return [f"{one},{two}" for one, two in zip(left, right, strict=True)]


PLAIN = rows("{a:%F %R},{wh}")
PERIODS = ["time,Wh", *rows("{a:%F %R}\xa0to {b:%F %R},{wh}")]
LAYOUTS = {
    "total by name": ["time,Wh", *PLAIN, f"Summe,{sum(WH)}"],
    "total with a date": ["time,Wh", *PLAIN, f"2025-06-22 00:00,{sum(WH)}"],
    "total before a date": ["time,Wh", *PLAIN, "Total 2025-06-22,9999"],
    "total over a period": [
        "from,to,Wh", f"2025-06-20 00:00,2025-06-22 00:00,{sum(WH)}",
        *rows("{a:%F %R},{b:%F %R},{wh}"),
    ],
    "daily totals at midnight": [
        "time,Wh",
        *each_day(lambda day: [*rows("{a:%F %R},{wh}", day), f"{day[0][0]:%F},{total(day)}"]),
    ],
    "daily periods between": [
        "from,to,Wh",
        *each_day(lambda day: rows("{a:%F %R},{b:%F %R},{wh}", [whole(day), *day])),
    ],
    "days beside hours": ["Date,Wh,Date,Wh", *beside(["2025-06-20,9", "2025-06-21,7"], PLAIN)],
    "export beside import": [
        "Time,Export Wh,Time,Import Wh",
        *beside(rows("{a:%F %R},{out}")[::-1], rows("{a:%F %R},{more}")),
    ],
    "titles over tables": [
        "Bezug,,Einspeisung,", "Wh,,Wh,", "Zeit,Wert,Zeit,Wert",
        *beside(rows("{a:%F %R},{more}"), rows("{a:%F %R},{out}")),
    ],
    "a block a day and direction": each_day(lambda day: [
        f"Data for {day[0][0]:%F}", "Received period,Received Wh", *rows("{a:%F %R},{out}", day),
        f"Data for {day[0][0]:%F}", "Delivered period,Delivered Wh", *rows("{a:%F %R},{more}", day),
    ]),
    "blocks under titles": [
        "Afname", "tijd,Wh", *rows("{a:%F %R},{more}"),
        "Injectie", "tijd,Wh", *rows("{a:%F %R},{out}"),
    ],
    "a meter number like a time": [
        "Start date,2025-06-20", "Meter,time,Wh", *rows("1600000042,{a:%F %R},{wh}"),
    ],
    "a sentence for days to come": [
        "time,Wh", *PLAIN, *(f"{t:%F %R},Nog geen gegevens" for t in times(HOURS[-1][1], 48)),
    ],
    "a word for days to come": [
        "time,Wh", *PLAIN, *(f"{t:%F %R},offen" for t in times(HOURS[-1][1], 48)),
    ],
    "a title about the download": ["CSV export", "Pacific Gas and Electric", "time,Wh", *PLAIN],
    "gas among the registers": [
        "time,Wh,Art", *rows("{a:%F %R},{wh},Strom"), *rows("{a:%F %R},{more},Gas"),
    ],
    "a total and its tariffs": [
        "time,Bezug Gesamt Wh,Bezug Hochtarif Wh,Bezug Niedertarif Wh",
        *rows("{a:%F %R},{wh},{out},1"),
    ],
    "numbered hours as columns": [
        f"Date,{','.join(f'HR{n}' for n in range(1, 25))},Total Wh",
        *(f"{day[0][0]:%F},{','.join(rows('{wh}', day))},1" for day in DAYS),
    ],
    "two-letter weekday": ["time;Wh", *rows("Fr. {a:%d.%m.%Y %R} Uhr;{wh}")],
    "long weekday": ["time;Wh", *rows("sexta-feira, {a:%d} de junho de {a:%Y %R};{wh}")],
    "weekday after the date": ["time;Wh", *rows("{a:%Y/%m/%d}(金) {a:%R};{wh}")],
    "a word before the time": ["time;Wh", *rows("perjantai {a:%d.%m.%Y} klo {a:%H.%M};{wh}")],
    "no-break spaces": ["time;Wh", *rows("{a:%d}\xa0Jun\xa0{a:%Y}\xa0{a:%I:%M}\u202f{a:%p};{wh}")],
    "no-break period": "\n".join(PERIODS).encode("cp1252"),
    "an hour's last minute": ["time,Wh", *rows("{a:%F %H}:59,{wh}")],
    "an hour's last second": ["time,Wh", *rows("{a:%F %H}:59:59,{wh}")],
    "a count of days and a clock": [
        "date,time,Wh", *(f"{45808 + a.day},{a:%R},{wh}" for a, _, wh in HOURS),
    ],
    "abbreviation and offset": ["time,Wh", *rows("{a:%F %T %Z%z},{wh}")],
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_hours(home, layout):
    summary = home.load(LAYOUTS[layout], role_assumed=True)

    assert (home.first_stamp(), home.hourly_wh()) == (JUNE.isoformat(), WH)
    assert summary.rejected == 0


def test_like_tables_side_by_side_are_chosen_by_a_column(home):
    lines = ["Time,Wh,Time,Wh", *beside(rows("{a:%F %R},{out}"), PLAIN)]

    with pytest.raises(UserError, match="--column 2 or --column 4"):
        home.load(lines)
    home.load(lines, column=("4",))

    assert home.hourly_wh() == WH


def test_unquoted_decimal_commas_in_the_last_table_are_not_cut_off(home):
    right = [row.replace(".", ",") for row in rows("{a:%F %R},{kwh}")]

    with pytest.raises(UserError, match="line 2 has more cells"):
        home.load(["Time,Export Wh,Time,Import kWh", *beside(rows("{a:%F %R},{out}"), right)])


SUNNY = [f"{a:%F %R},{wh}" for (a, _, _), wh in zip(HOURS, SUN_WH, strict=True)]
NOT_IMPORT = {
    "column": ("only export", ["time,AT001 - Einspeiser [Wh]", *PLAIN]),
    "key": ("only export", ["Energierichtung,Einspeisung", "", "time,Verbrauch Wh", *PLAIN]),
    "title": ("only export", ["Energy exported, June", "", "time,Wh", *PLAIN]),
    "obis": ("only export", ["time,Obiscode,Wh", *rows("{a:%F %R},1-1:2.8.0,{wh}")]),
    "solar title": ("--role solar", ["PV production report", "time,Wh", *PLAIN]),
    "name over unit": ("--role solar", [",Day yield", ",Analog", "dd.MM.yyyy,Wh", *PLAIN]),
    "gas title": ("gas", ["Gas usage", "time,Usage Wh", *PLAIN]),
    "gas entity": ("gas", ["time,entity_id,Wh", *rows("{a:%F %R},sensor.gasmeter,{wh}")]),
    "appliance": ("'heat pump'.*--role grid", ["time,Heat pump Wh", *PLAIN]),
    "sun's shape": ("hardly at night.*--role grid", ["time,Verbrauch Wh", *SUNNY]),
    "daylight only": ("hardly at night", ["start,Wh", *(r for r in SUNNY if r[-2:] != ",0")]),
    "backwards": ("--invert", ["time,Wh", *rows("{a:%F %R},-{wh}")]),
}


@pytest.mark.parametrize("sign", NOT_IMPORT)
def test_what_may_not_be_import_is_asked_about_and_the_user_may_insist(home, sign):
    question, lines = NOT_IMPORT[sign]
    with pytest.raises(UserError, match=question):
        home.load(lines, role_assumed=True)

    column = "Wh" if sign in ("obis", "gas entity") else "2"
    assert home.load(lines, role="grid", column=(column,)).meter.energy_kwh != 0


def test_a_files_name_raises_a_question_that_a_role_answers(home):
    path = home.write(["time,Wh", *PLAIN], "einspeisung-2025.csv")

    with pytest.raises(UserError, match="its name speaks of 'einspeisung'"):
        home.load_paths(path, role_assumed=True)
    home.load_paths(path, role="grid")

    assert home.hourly_wh() == WH


def test_a_nameless_counter_with_no_rows_at_night_is_imported_with_a_note(home):
    totals = accumulate(SUN_WH, initial=7_000_000)
    lines = [f"{t:%F %R},{wh}" for t, wh in zip(times(JUNE, 49), totals, strict=True)]
    lines = [line for line in lines if "06" <= line[11:13] <= "21"]

    assert "hardly at night" in home.load(["time,Wh", *lines], role_assumed=True).notes[0]


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("marks", ["a", "b"])
def test_a_counter_beside_the_amounts_shows_which_end_a_time_marks(home, marks, newest_first):
    totals = list(accumulate(WH, initial=5_000_000))[marks == "b" :]
    lines = rows(f"{{{marks}:%F %R}},{{wh}}")
    lines = [f"{line},{wh}" for line, wh in zip(lines, totals, strict=False)][5:40]

    home.load(["time,Usage Wh,Meter reading Wh", *lines[:: -1 if newest_first else 1]])

    assert (home.first_stamp(), home.hourly_wh()) == (HOURS[5][0].isoformat(), WH[5:40])


@pytest.mark.parametrize("first", [SPRING, AUTUMN], ids=["spring", "autumn"])
def test_a_clock_change_shows_that_times_end_their_intervals(home, first):
    starts = times(first, 4 * 40, 15)[10:]
    ends = [start.replace(tzinfo=None) + timedelta(minutes=15) for start in starts]

    meter = home.load(["time,Wh", *(f"{end:%F %R},100" for end in ends)]).meter

    assert (meter.start, meter.energy_kwh, meter.gaps) == (starts[0], 15, 0)


@pytest.mark.parametrize("span", [slice(0, 30), slice(7, 48), slice(7, 30)])
def test_times_off_the_days_edge_are_asked_about_unless_stored_readings_tell(home, span):
    lines = ["time,Wh", *rows("{b:%F %R},{wh}")[span]]
    with pytest.raises(UserError, match="--stamps end, or --stamps start"):
        home.load(lines)

    home.load(["time,Wh", *PLAIN[:26]])
    home.load(lines)

    assert home.hourly_wh() == WH[: span.stop]


def test_whole_utc_days_need_no_question_in_summer_time(tmp_path):
    home = ImportingHome(tmp_path, ZoneInfo("Europe/London"))
    stamps = times(JUNE.replace(tzinfo=UTC), 48)

    home.load(["time,Wh", *(f"{t:%FT%TZ},{wh}" for t, wh in zip(stamps, WH, strict=True))])

    assert home.first_stamp() == "2025-06-20T01:00:00+01:00"


def test_exported_statistics_are_counters_read_at_the_end_of_their_hour(home):
    sums = zip(HOURS, accumulate(WH), strict=True)
    lines = [f"sensor.mains,Wh,{a:%F %R},{wh % 9000},{wh}" for (a, _, _), wh in sums]

    home.load(["statistic_id,unit,start,state,sum", *lines])

    assert (home.first_stamp(), home.hourly_wh()) == (HOURS[1][0].isoformat(), WH[1:])


def test_the_cases_from_real_downloads_give_their_totals(tmp_path, shared):
    cases = map(json.loads, (shared / "cases" / "cases.jsonl").read_text().splitlines())
    for number, case in enumerate(case for case in cases if case.get("right_first")):
        home = ImportingHome(tmp_path / str(number), ZoneInfo(case["timezone"]))
        given = " ".join(case.get("options", []))
        options = {"role": "solar"} if "solar" in given or case["right_kwh"] < 0 else {}
        options |= {"unit": tuple(re.findall("kWh", given))}
        options |= {"encoding": "utf-16-le"} if "utf-16" in given else {}

        meter = home.load_paths(shared / "cases" / case["file"], **options).files[0].meter

        assert meter.energy_kwh == pytest.approx(abs(case["right_kwh"])), case["file"]
        assert meter.start == meter.start.fromisoformat(case["right_first"]), case["file"]
