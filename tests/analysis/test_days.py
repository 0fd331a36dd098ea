import re
from datetime import UTC, date, datetime

import msgspec
import numpy as np
import pytest

from dayshape.analysis.days import report_days
from dayshape.analysis.forecasts import expected_pattern
from dayshape.analysis.model import starter_model
from dayshape.arrays import coarsen
from dayshape.config.loading import load_config
from dayshape.importing.load import import_files
from dayshape.importing.options import ImportOptions
from dayshape.records.results import Announcements
from dayshape.storage.history import HistoryWriter, read_history
from dayshape.training.trainer import train_model
from tests.support.day_tables import (
    FIRST_DATE,
    bump_w,
    date_of,
    simulated_days,
    stored_home,
    table_of,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
WEEK = [19] * 5 + [12] * 2


def reports_of(path, first, last=None, *, trained=False):
    config, model = load_config(path), starter_model()
    with read_history(config.state_dir) as history:
        if trained:
            now = datetime(2030, 1, 1, tzinfo=UTC)
            model = train_model(history, config.home, model, now, pattern_count=2)
        return report_days(history, config.home, model, first, last or first)


def last_report(folder, power_w, *, trained=False, **stored):
    path = stored_home(folder, power_w, **stored)
    return reports_of(path, date_of(len(power_w) - 1), trained=trained)[0]


def test_a_day_gets_its_pattern_peak_base_load_and_similar_days(tmp_path):
    report = last_report(tmp_path, simulated_days(WEEK * 6), trained=True)

    assert report.pattern_name == "medium weekend, busy midday"
    assert report.runner_up_name == "medium weekday, busy evening"
    assert 0 < report.divergence < 0.5
    assert report.peaks[0].time[:2] in ("11", "12")
    assert report.base_load_w == pytest.approx(200, abs=10)
    assert [day.weekday() >= 5 and day < report.date for day in report.similar_days] == [True] * 3
    assert not report.unusual


def test_a_new_home_of_any_size_gets_the_same_pattern_on_its_first_day(tmp_path):
    small, large = (
        last_report(tmp_path / str(size), size * simulated_days([19])) for size in (0.3, 8)
    )

    assert small.pattern == large.pattern
    assert "evening" in small.pattern_name
    assert small.demand_class is not None
    assert (small.expected_kwh, small.similar_days, small.unusual) == (None, [], False)


def test_a_report_is_the_same_alone_and_among_all_the_others(tmp_path):
    random = np.random.default_rng(1)
    power_w = simulated_days(random.uniform(6, 21, 700)) * random.lognormal(0, 0.3, (700, 1))
    power_w[::9, 100:130] = np.nan
    path = stored_home(tmp_path, power_w)

    everything = reports_of(path, FIRST_DATE, date_of(699))

    unusual = [report for report in everything if report.unusual]
    assert unusual
    for report in everything[::90] + unusual[-3:]:
        assert reports_of(path, report.date) == [report]


def test_dates_without_readings_get_empty_reports(tmp_path):
    path = stored_home(tmp_path, simulated_days([19]))

    before, stored, after = reports_of(path, date_of(-1), date_of(1))

    assert stored.pattern is not None
    for report in (before, after, *reports_of(path, date_of(900))):
        assert (report.energy_kwh, report.coverage, report.pattern) == (None, 0, None)


def test_a_few_missing_hours_keep_the_pattern_and_add_no_energy(tmp_path):
    power_w = simulated_days(WEEK * 6)
    power_w[-1, 12:60] = np.nan

    report = last_report(tmp_path, power_w, trained=True)

    assert report.energy_kwh == pytest.approx(np.nansum(power_w[-1]) / 12_000, abs=0.001)
    assert (report.coverage, report.pattern_name) == (0.833, "medium weekend, busy midday")
    assert report.base_load_w == pytest.approx(200, abs=10)
    assert not report.unusual


def test_half_a_day_gets_no_verdict(tmp_path):
    power_w = simulated_days(WEEK * 3)
    power_w[-1, 144:] = np.nan

    report = last_report(tmp_path, power_w)

    assert (report.pattern, report.demand_class, report.unusual) == (None, None, False)


def test_daily_totals_get_a_class_but_no_pattern(tmp_path):
    report = last_report(tmp_path, np.full((10, 288), 400.0), step_s=86_400)

    assert report.pattern is None
    assert report.demand_class is not None


def test_hourly_readings_find_the_same_peak(tmp_path):
    power_w = coarsen(simulated_days([19] * 3), 24).repeat(12, axis=1)

    (peak,) = last_report(tmp_path, power_w, step_s=3600).peaks

    assert peak.time[:2] in ("18", "19")


@pytest.mark.parametrize(("first", "hours"), [(date(2025, 3, 10), 23), (date(2025, 10, 6), 25)])
def test_a_clock_change_makes_no_peak_and_no_alarm(tmp_path, first, hours):
    path = stored_home(tmp_path, np.full((20 * 24 + hours) * 12, 1000.0), first, "Europe/Berlin")

    *_, before, report = reports_of(path, first, date.fromordinal(first.toordinal() + 20))

    assert (report.energy_kwh, report.coverage) == (pytest.approx(hours), 1)
    assert (report.pattern, report.base_load_w) == (before.pattern, 1000)
    assert (report.peaks, report.unusual) == ([], False)


def test_export_counts_in_the_energy_but_not_in_the_shape(tmp_path):
    power_w = simulated_days([19] * 20) - bump_w(12, 2, 15)

    report = last_report(tmp_path, power_w)

    assert (report.basis, report.unusual) == ("net", False)
    assert report.energy_kwh < 0
    assert max(report.peaks, key=lambda peak: peak.energy_kwh).time[:2] in ("18", "19")
    assert report.base_load_w == pytest.approx(200, abs=10)


def test_a_day_of_zeros_is_unusual_and_flat(tmp_path):
    power_w = simulated_days([19] * 30)
    power_w[-1] = 0

    report = last_report(tmp_path, power_w)

    assert (report.energy_kwh, report.peaks, report.demand_class) == (0, [], "lowest")
    assert report.pattern_name.count("flat")
    assert re.match(r"[89]\.\d kWh less than expected for a Tuesday", report.reason)


def test_one_car_charge_in_a_young_home_is_unusual_and_the_next_day_is_not(tmp_path):
    power_w = np.full((15, 288), 400.0)
    power_w[13, 13 * 12 : 16 * 12] += 11_000
    path = stored_home(tmp_path, power_w, daily_c=[3] * 15)

    reasons = [report.reason for report in reports_of(path, FIRST_DATE, date_of(14))]

    charged = reasons.pop(13)
    assert re.fullmatch(
        r"3[23]\.\d kWh more than expected for a 3 °C Sunday, mostly 13:00-16:00", charged
    )
    assert not any(reasons)


@pytest.mark.parametrize(
    ("hours", "added_w", "words"),
    [((0, 6), 700, "mostly 00:00-06:00"), ((0, 24), 180, "whole day, with 1")],
)
def test_a_load_left_on_is_named_with_its_hours(tmp_path, hours, added_w, words):
    power_w = simulated_days(WEEK * 8)
    power_w[-1, hours[0] * 12 : hours[1] * 12] += added_w

    assert words in last_report(tmp_path, power_w).reason


def test_heating_is_unusual_on_a_mild_day_and_not_on_a_cold_one(tmp_path):
    daily_c = np.random.default_rng(0).uniform(-5, 14, 200)
    daily_c[-4:] = 12, 12, 12, -4
    power_w = simulated_days([19] * 200) + 50 * (15 - daily_c[:, None])

    cold = last_report(tmp_path / "cold", power_w, trained=True, daily_c=daily_c)
    mild = last_report(tmp_path / "mild", power_w, trained=True, daily_c=[*daily_c[:-1], 12])

    assert cold.reason is None
    assert "more than expected for a 12 °C" in mild.reason


def test_a_weekly_habit_is_unusual_only_on_another_weekday(tmp_path):
    power_w = simulated_days([19] * 143)
    power_w[5::7] += bump_w(11, 1.5, 9)
    power_w[-1] += bump_w(11, 1.5, 9)
    path = stored_home(tmp_path, power_w)

    saturday, *_, wednesday = reports_of(path, date_of(138), date_of(142), trained=True)

    assert saturday.reason is None
    assert "more than expected for a Wednesday" in wednesday.reason


def test_what_residents_announced_is_not_unusual(tmp_path):
    power_w = simulated_days([19] * 40)
    power_w[30] += bump_w(3, 1, 20)
    power_w[39] = 40
    path = stored_home(tmp_path, power_w)

    def unusual_days():
        return [day.date for day in reports_of(path, date_of(30), date_of(39)) if day.unusual]

    assert unusual_days() == [date_of(30), date_of(39)]
    announced = Announcements(away=[date_of(39)], extra_kwh={date_of(30): 18})
    with HistoryWriter(tmp_path / "state") as history, history.transaction():
        history.put_state("announcements", msgspec.json.encode(announced))
    assert unusual_days() == []


def test_a_metered_heat_pump_is_no_part_of_base_load(tmp_path):
    path, file = stored_home(tmp_path, []), tmp_path / "readings.csv"
    pump_w = np.random.default_rng(0).uniform(600, 1200, 72)
    house_w = coarsen(simulated_days([19] * 3), 24).ravel() + pump_w
    for hourly_w, options in ((house_w, {}), (pump_w, {"role": "part", "name": "heat_pump"})):
        rows = [f"{date_of(n // 24)}T{n % 24:02}:00Z,{w:.0f}" for n, w in enumerate(hourly_w)]
        file.write_text("\n".join(["timestamp,power_w", *rows]))
        import_files(load_config(path), [file], ImportOptions(**options))

    assert reports_of(path, date_of(2))[0].base_load_w == pytest.approx(200, abs=25)


def test_a_step_in_base_load_is_reported_with_its_date(tmp_path):
    power_w = simulated_days([19] * 60)
    power_w[40:] += 80

    change = last_report(tmp_path, power_w).lasting_change

    assert (change.since, change.change_w) == (date_of(40), pytest.approx(80, abs=3))
    assert re.match(r"Base load up \d\d W since 15 February 2025", change.text)


@pytest.mark.parametrize("size", [0.2, 5])
def test_a_forecast_curve_gets_the_starters_pattern_at_any_scale(size):
    table = table_of(size * simulated_days([8] * 7))
    hourly_kwh = coarsen(size * simulated_days([8])[0], 24) / 1000

    assert "morning" in expected_pattern(starter_model().patterns, table, hourly_kwh)[1]


def test_the_return_from_a_long_holiday_is_not_unusual(tmp_path):
    power_w = simulated_days([19] * 72)
    power_w[50:70] = np.random.default_rng(0).normal(150, 5, (20, 288))

    reports = reports_of(stored_home(tmp_path, power_w), date_of(70), date_of(71))

    assert [report.reason for report in reports] == [None, None]


def test_a_night_load_is_caught_in_a_tiny_flat_too(tmp_path):
    power_w = 0.12 * simulated_days([19] * 30)
    power_w[29, :72] += 2 * power_w[29].mean()

    (report,) = reports_of(stored_home(tmp_path, power_w), date_of(29), date_of(29))

    assert report.reason.endswith("00:00-06:00")
