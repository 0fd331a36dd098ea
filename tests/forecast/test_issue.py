from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dayshape.analysis.days import report_days
from dayshape.analysis.model import starter_model
from dayshape.config.schema import HomeSettings
from dayshape.errors import UserError
from dayshape.records.readings import DAY_S, SOLAR, SlotDay
from dayshape.storage.history import HistoryWriter, read_history
from tests.support.day_tables import date_of
from tests.support.demand_homes import (
    HOME,
    USUAL_KWH,
    StoredHome,
    assert_sound,
    at,
    heated,
    hindcast_of,
    hourly_table,
    lived_in,
    own_model,
    terms_of,
)


@pytest.mark.parametrize("size", [0.1, 1, 8])
def test_one_day_gives_a_forecast_and_classes_scaled_to_the_home(tmp_path, size):
    day = size * lived_in(1)

    made = StoredHome(tmp_path, day).outlook(at(1))

    assert [forecast.date for forecast in made.days] == [date_of(1), date_of(2), date_of(3)]
    for forecast in made.days:
        assert_sound(forecast)
        assert forecast.energy_kwh == pytest.approx(day.sum(), rel=0.1)
        assert forecast.class_edges_kwh[0] < day.sum() < forecast.class_edges_kwh[2]
        assert forecast.model.startswith("starter")
        assert forecast.weather == "none"
        assert forecast.pattern_name


def test_a_few_hours_are_too_little_to_forecast_from(tmp_path):
    with pytest.raises(UserError, match="too few meter readings"):
        StoredHome(tmp_path, lived_in(1)[0, :5]).outlook(at(1))


@pytest.mark.parametrize("hour", [13, 23])
def test_a_busy_first_hour_is_not_taken_for_a_whole_day(tmp_path, hour):
    hours = lived_in(3)
    hours[0] = [*[np.nan] * 23, 4]
    stored = StoredHome(tmp_path, hours)

    for forecast in (*stored.outlook(at(1, hour)).days, *stored.outlook(at(2)).days):
        assert_sound(forecast)
        assert 0.5 * USUAL_KWH < forecast.energy_kwh < 1.6 * USUAL_KWH


@pytest.mark.parametrize("hours_since", [0, 2])
def test_a_history_that_ended_years_ago_still_forecasts_today(tmp_path, hours_since):
    hours = np.r_[lived_in(30).ravel(), np.full(900 * 24, np.nan), lived_in(1)[0, :hours_since]]

    today, tomorrow, _ = StoredHome(tmp_path, hours).outlook(at(930, 2)).days

    for forecast in (today, tomorrow):
        assert forecast.energy_kwh == pytest.approx(USUAL_KWH, rel=0.1)
        assert forecast.readings_until == date_of(29)
    assert today.date == date_of(930)


def test_gaps_are_not_taken_for_zeros(tmp_path):
    hours = lived_in(20)
    hours[14:17] = hours[18:, 15:22] = np.nan

    today = StoredHome(tmp_path, hours).outlook(at(20)).days[0]

    assert today.energy_kwh == pytest.approx(USUAL_KWH, rel=0.07)


@pytest.mark.parametrize(("day", "hours"), [(date(2026, 3, 29), 23), (date(2026, 10, 25), 25)])
@pytest.mark.parametrize("hours_into_it", [-12, 0, 2.5, 3.5, 20])
def test_a_clock_change_has_one_value_for_each_real_hour(tmp_path, day, hours, hours_into_it):
    berlin = HomeSettings(timezone=ZoneInfo("Europe/Berlin"))
    stored = StoredHome(tmp_path, np.ones(12 * 24), first=day - timedelta(days=10), home=berlin)
    midnight = datetime(day.year, day.month, day.day, tzinfo=berlin.timezone).astimezone(UTC)

    made = stored.outlook(midnight + timedelta(hours=hours_into_it))

    forecast = next(each for each in made.days if each.date == day)
    assert_sound(forecast)
    assert forecast.hourly_kwh == pytest.approx([1] * hours, abs=0.05)
    assert forecast.used_kwh + forecast.remaining_kwh == pytest.approx(hours, abs=0.8)


@pytest.mark.parametrize("hour", [0, 5, 13, 23])
def test_the_peak_stays_at_its_hour_whenever_the_forecast_is_made(tmp_path, hour):
    hours = np.full((15, 24), 0.3)
    hours[:, 18] = 3

    made = StoredHome(tmp_path, hours).outlook(at(14, hour))

    assert [np.argmax(forecast.hourly_kwh) for forecast in made.days] == [18, 18, 18]


def test_a_home_that_exports_gets_a_net_forecast_below_zero(tmp_path):
    hours = lived_in(20)
    hours[:, 9:16] -= 3

    for forecast in StoredHome(tmp_path, hours).outlook(at(19, 12)).days:
        assert_sound(forecast)
        assert forecast.basis == "net"
        assert forecast.energy_kwh == pytest.approx(USUAL_KWH - 21, abs=1.5)


def bases(stored, row):
    """Return the basis of the day before, and of the forecasts made as the day begins."""
    with read_history(stored.state_dir) as history:
        reports = report_days(history, HOME, starter_model(), date_of(row - 1), date_of(row - 1))
    return {made.basis for made in (*reports, *stored.outlook(at(row)).days)}


def test_a_winter_without_export_changes_the_basis_of_neither_days_nor_forecasts(tmp_path):
    hours = lived_in(400)
    hours[:20, 9:16] -= 3
    stored = StoredHome(tmp_path, hours)

    assert bases(stored, 200) == {"net"}
    assert bases(stored, 400) == {"load"}


def test_a_solar_source_ends_the_net_basis_and_the_days_of_export_stop_counting(tmp_path):
    hours = lived_in(33)
    hours[:30, 9:16] -= 3
    stored = StoredHome(tmp_path, hours)
    with HistoryWriter(stored.state_dir) as history, history.transaction():
        for row in range(30, 33):
            history.put_slots(int(at(row).timestamp()) // DAY_S, SOLAR, SlotDay())

    assert bases(stored, 33) == {"load"}
    assert stored.outlook(at(33)).days[1].energy_kwh == pytest.approx(USUAL_KWH, rel=0.1)


def test_a_lone_spike_among_zeros_is_not_forecast_and_the_edges_still_rise(tmp_path):
    hours = np.zeros((40, 24))
    hours[38, 12] = 4.5

    for forecast in StoredHome(tmp_path, hours).outlook(at(40)).days:
        assert forecast.energy_kwh < 0.01
        assert np.diff(forecast.class_edges_kwh).min() > 0
        assert forecast.class_probabilities[forecast.demand_class] > 0.5


@pytest.mark.parametrize("hour", [6, 13, 23])
def test_without_new_readings_the_time_of_asking_changes_nothing(tmp_path, hour):
    stored = StoredHome(tmp_path, *heated(30))

    early, late = (stored.outlook(at(30, asked)).days for asked in (0, hour))

    assert [made.hourly_kwh for made in late] == [made.hourly_kwh for made in early]


def test_one_negative_hour_does_not_make_a_home_an_exporter(tmp_path):
    hours = lived_in(20)
    hours[18, 3] = -0.05

    for forecast in StoredHome(tmp_path, hours).outlook(at(20)).days:
        assert_sound(forecast)
        assert forecast.basis == "load"


def test_the_rules_turn_a_cold_forecast_into_kwh(tmp_path):
    hours, daily_c = heated(90)
    stored, model = StoredHome(tmp_path, hours, daily_c), own_model(hourly_table(hours, daily_c))
    assert stored.outlook(at(90), model).days[1].weather == "recent"

    stored.put_weather_forecast(date_of(90), [6.0, -2.0, 12.0])
    _, cold, mild = stored.outlook(at(90), model).days

    assert cold.weather == "forecast"
    assert cold.energy_kwh == pytest.approx(USUAL_KWH + 1.2 * 17, rel=0.08)
    assert mild.energy_kwh == pytest.approx(USUAL_KWH + 1.2 * 3, rel=0.15)
    strongest = max(cold.rules, key=lambda rule: rule.strength)
    assert strongest.text.startswith("If temperature is very cold")
    assert strongest.kwh > 5
    assert_sound(cold)


def test_a_weather_forecast_is_used_before_any_weather_was_observed(tmp_path):
    stored = StoredHome(tmp_path, lived_in(10))
    stored.put_weather_forecast(date_of(10), [15.0, 2.0])

    _, tomorrow, beyond = stored.outlook(at(10, 8)).days

    assert (tomorrow.weather, beyond.weather) == ("forecast", "recent")
    assert sum(rule.kwh for rule in tomorrow.rules) > 0


def test_today_holds_what_was_used_and_a_busy_morning_raises_the_rest(tmp_path):
    usual, busy = lived_in(31), lived_in(31)
    busy[30] += 0.4

    calm_day, calm_next, _ = StoredHome(tmp_path / "usual", usual).outlook(at(30, 12)).days
    today, tomorrow, _ = StoredHome(tmp_path / "busy", busy).outlook(at(30, 12)).days

    assert_sound(today)
    assert today.hourly_kwh[:12] == pytest.approx(busy[30, :12], abs=0.002)
    assert today.used_kwh == pytest.approx(busy[30, :12].sum(), abs=0.002)
    assert today.used_kwh + today.remaining_kwh == pytest.approx(today.energy_kwh, abs=0.002)
    assert today.remaining_kwh > calm_day.remaining_kwh + 0.5
    assert tomorrow.energy_kwh > calm_next.energy_kwh + 0.5


def test_todays_range_closes_in_as_the_day_passes(tmp_path):
    hours = lived_in(31)
    stored = StoredHome(tmp_path, hours)

    days = [stored.outlook(at(30, *clock)).days[0] for clock in [(0,), (12,), (20,), (23, 55)]]

    widths = [day.high_kwh - day.low_kwh for day in days]
    assert widths == sorted(widths, reverse=True)
    assert all(day.low_kwh >= day.used_kwh for day in days)
    assert days[-1].energy_kwh == pytest.approx(hours[30].sum(), abs=0.05)


def test_a_public_holiday_is_forecast_like_a_sunday(tmp_path):
    first, germany = date(2025, 7, 7), HomeSettings(timezone=HOME.timezone, country="de")
    hours = lived_in(88)
    hours[6::7, 9:16] += 1
    now = datetime(2025, 10, 3, tzinfo=UTC)  # a Friday, and German Unity Day
    model = own_model(hourly_table(hours, first=first), germany)

    holiday = StoredHome(tmp_path / "de", hours, first=first, home=germany).outlook(now, model)
    friday = StoredHome(tmp_path / "none", hours, first=first).outlook(now, model)

    assert holiday.days[0].energy_kwh > friday.days[0].energy_kwh + 4
    assert terms_of(holiday.days[0])["Public holiday"] > 3


def test_an_unknown_country_names_its_key(tmp_path):
    nowhere = HomeSettings(timezone=HOME.timezone, country="DE-XX")

    with pytest.raises(UserError, match=r"home\.country.*DE-XX"):
        StoredHome(tmp_path, lived_in(2), home=nowhere).outlook(at(2))


def test_a_hindcast_repeats_what_was_forecast_at_each_midnight(tmp_path):
    hours, daily_c = heated(20)
    stored = StoredHome(tmp_path, hours, daily_c)
    stored.put_weather_forecast(date_of(15), daily_c[15:16].tolist())

    expected = hindcast_of(hourly_table(hours, daily_c), starter_model())

    live = stored.outlook(at(15)).days[0]
    assert expected.hourly_kwh[15] == pytest.approx(live.hourly_kwh, abs=0.002)
    assert expected.baseline_kwh[15] == pytest.approx(hours[8:15].sum() / 7)
    assert np.isnan(expected.hourly_kwh[0]).all()
    assert expected.class_edges_kwh[0, 0] < hours[0].sum() < expected.class_edges_kwh[0, 2]


def test_a_hindcast_of_no_days_is_empty():
    expected = hindcast_of(hourly_table(lived_in(0)), starter_model())

    assert expected.hourly_kwh.shape == (0, 24)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    days=st.integers(5, 25),
    size_kw=st.sampled_from([0, 1e-3, 1, 100]),
    export=st.sampled_from([0, 0, 2]),
    missing=st.sampled_from([0, 0.03, 0.6]),
    hour=st.integers(0, 23),
    method=st.sampled_from([None, "default", "paper"]),
)
def test_any_history_gives_a_sound_forecast(
    tmp_path_factory, seed, days, size_kw, export, missing, hour, method
):
    random = np.random.default_rng(seed)
    hours = size_kw * (random.lognormal(0, 1.5, (days, 24)) - export)
    hours[2:][random.random((days - 2, 24)) < missing] = np.nan
    daily_c = random.uniform(-40, 45, days)
    stored = StoredHome(tmp_path_factory.mktemp("home"), hours, daily_c)
    model = method and own_model(hourly_table(hours, daily_c), method=method)

    for forecast in stored.outlook(at(days - 1, hour, 40), model).days:
        assert_sound(forecast)
