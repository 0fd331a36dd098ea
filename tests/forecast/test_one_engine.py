"""Every caller gets the same forecast: of the house, of its parts, and after a faulty week."""

import json
from array import array
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from dayshape.analysis.days import report_days
from dayshape.analysis.job import analyse
from dayshape.analysis.model import decode_model, encode_model, starter_model
from dayshape.analysis.table import load_table
from dayshape.config.requests import AnalysisRequest
from dayshape.errors import UserError
from dayshape.forecast.backtest import Protocol
from dayshape.forecast.issue import LEANING
from dayshape.forecast.rules import VARIABLES
from dayshape.records.readings import DAY_S, EXCLUDED, PART, SLOT_S, SlotDay
from dayshape.records.results import IssuedForecast
from dayshape.storage.history import HistoryWriter, read_history
from dayshape.storage.models import ModelStore
from dayshape.training.backtest import backtest_home
from dayshape.training.gate import paired_errors
from dayshape.training.self_test import run_self_test
from dayshape.training.trainer import train_model
from models.probe import PROBE_FILE, probe
from tests.support.day_tables import date_of
from tests.support.demand_homes import (
    HOME,
    USUAL_KWH,
    StoredHome,
    at,
    empty,
    heated,
    hindcast_of,
    hourly_table,
    lived_in,
    own_model,
    terms_of,
)
from tests.support.models import fails, succeeds

RELEASED = Path(__file__).parents[1] / "formats" / "history-1-model-1" / "model.json"


def numbers_of(stored, model, row):
    """Return a day's total from the daemon's job at its midnight, its report and the gate."""
    ModelStore(stored.state_dir).install(encode_model(model))
    day = date_of(row)
    request = AnalysisRequest(
        state_dir=stored.state_dir,
        home=HOME,
        now_s=at(row).timestamp(),
        first_day=day,
        last_day=day,
    )
    with read_history(stored.state_dir) as history:
        (report,) = report_days(history, HOME, model, day, day)
        table = load_table(history, HOME.timezone, date_of(0), day)
    gate_error_kwh = paired_errors(table, HOME, model, model)[0].candidate[-1]
    return analyse(request).outlook.days[0].energy_kwh, report, gate_error_kwh


def trained_on(stored, rows):
    with read_history(stored.state_dir) as history:
        return train_model(history, HOME, starter_model(), at(rows))


def test_the_daemon_the_day_report_the_gate_and_the_backtest_give_one_number(tmp_path):
    hours = lived_in(40)
    stored = StoredHome(tmp_path, hours)
    *earlier, replayed = backtest_home(hourly_table(hours[:39]), HOME, starter_model(), Protocol())[
        1
    ]
    for made in earlier:  # as the daemon would have stored them
        unleaned_kwh = made.energy_kwh - terms_of(made).get(LEANING, 0)
        kwh = (made.energy_kwh, made.low_kwh, made.high_kwh, made.baseline_kwh, unleaned_kwh)
        stored.put_issued([IssuedForecast(made.date, "midnight", *kwh)])

    live_kwh, report, gate_error_kwh = numbers_of(stored, trained_on(stored, 35), 38)

    assert report.expected_kwh == pytest.approx(live_kwh, abs=0.002)
    assert replayed.energy_kwh == pytest.approx(live_kwh, abs=0.002)
    assert gate_error_kwh == pytest.approx(abs(live_kwh - report.energy_kwh), abs=0.003)


@pytest.mark.parametrize("case", ["home again", "extra", "losing"])
def test_they_agree_on_announcements_and_on_the_safety_net(tmp_path, case):
    hours = lived_in(40)
    if case == "home again":
        hours[30:38] = empty(8)
    stored = StoredHome(tmp_path, hours)
    if case == "home again":
        stored.announce(away=[date_of(row) for row in range(30, 38)])
    elif case == "extra":
        stored.announce(extra_kwh={date_of(38): 30})
    else:
        stored.put_issued(
            IssuedForecast(date_of(n), "midnight", 30, 0, 0, 12, 30) for n in range(38)
        )

    live_kwh, report, gate_error_kwh = numbers_of(stored, trained_on(stored, 28), 38)

    assert live_kwh == pytest.approx(USUAL_KWH + 30 * (case == "extra"), rel=0.1)
    assert report.expected_kwh == pytest.approx(live_kwh, abs=0.002)
    assert gate_error_kwh == pytest.approx(abs(live_kwh - report.energy_kwh), abs=0.003)


def store_part(stored, channel, hourly_kwh):
    with HistoryWriter(stored.state_dir) as history, history.transaction():
        for day, kwh in enumerate(hourly_kwh, int(at(0).timestamp()) // DAY_S):
            whole = array("f", [SLOT_S] * 288)
            slots = SlotDay(array("f", kwh.repeat(12) * 1000 / 12), whole, step_s=whole)
            history.put_slots(day, channel, slots)


def test_parts_are_forecast_apart_and_only_those_outside_may_exceed_the_house(tmp_path):
    house = lived_in(30)
    stored = StoredHome(tmp_path, house)
    store_part(stored, PART + "kitchen", 0.5 * house)
    store_part(stored, PART + "misread", 3 * house[:29])
    store_part(stored, EXCLUDED + "car", 2 * house)
    store_part(stored, PART + "new", np.zeros((0, 24)))
    model = trained_on(stored, 28)

    for day in stored.outlook(at(29, 9), model).days:
        kitchen, misread = (np.array(day.parts[name].hourly_kwh) for name in ("kitchen", "misread"))
        assert (kitchen + misread <= np.array(day.hourly_kwh) + 1e-9).all()
        assert day.parts["misread"].high_kwh <= day.high_kwh
        assert day.parts["car"].energy_kwh == pytest.approx(2 * day.energy_kwh, rel=0.03)
    assert set(model.parts) == {"kitchen", "misread", "car"}
    last = json.loads(succeeds("backtest", "--json", "-c", stored.config).splitlines()[-1])
    assert last["parts"]["car"]["energy_kwh"] == pytest.approx(2 * last["energy_kwh"], rel=0.03)


def test_a_part_that_fell_silent_is_left_out_and_takes_nothing_from_the_others(tmp_path):
    house = lived_in(50)
    stored = StoredHome(tmp_path, house)
    store_part(stored, PART + "old_name", 0.8 * house[:25])
    store_part(stored, PART + "new_name", 0.8 * house)

    for day in stored.outlook(at(49, 9)).days:
        assert set(day.parts) == {"new_name"}
        assert day.parts["new_name"].energy_kwh == pytest.approx(0.8 * day.energy_kwh, rel=0.05)
    replayed = succeeds("backtest", "--json", "--since", date_of(30), "-c", stored.config)
    first, *_, last = (json.loads(line) for line in replayed.splitlines() if line.startswith("{"))
    assert set(first["parts"]) == {"old_name", "new_name"}
    assert set(last["parts"]) == {"new_name"}


def car_forecasts(tmp_path, is_charged):
    """Return the forecasts, from day 60 on, of a car that takes 21 kWh on some evenings."""
    stored = StoredHome(tmp_path, lived_in(len(is_charged)))
    store_part(stored, EXCLUDED + "car", 7.0 * np.outer(is_charged, np.arange(24) > 20))
    days = range(60, len(is_charged))
    return [stored.outlook(at(day)).days[0].parts["car"] for day in days]


def test_days_without_a_charge_are_no_holiday_to_be_skipped(tmp_path):
    is_charged = np.isin(np.arange(67) % 7, [2, 5])

    expected_kwh = [car.energy_kwh for car in car_forecasts(tmp_path, is_charged)]

    assert np.abs(expected_kwh - 21 * is_charged[60:]).mean() < 3


def test_the_range_of_a_car_charged_at_random_holds_both_outcomes(tmp_path):
    cars = car_forecasts(tmp_path, np.random.default_rng(0).random(67) < 0.4)

    assert sum(car.low_kwh == 0 and car.high_kwh >= 20.99 for car in cars) >= 6


@pytest.mark.parametrize(("daily_c", "word"), [(-10, "higher"), (0, "usual"), (10, "lower")])
def test_a_day_is_told_against_the_last_four_weeks(tmp_path, daily_c, word):
    hours, past_c = heated(60)
    daily_c += np.median(past_c[-28:])
    stored = StoredHome(tmp_path, hours, past_c)
    stored.put_weather_forecast(date_of(60), [daily_c])

    today = stored.outlook(at(60), own_model(hourly_table(hours, past_c))).days[0]

    assert today.against_recent == word


@pytest.mark.parametrize("fault", [lambda kwh: 2.5 + 0 * kwh, lambda kwh: 10 * kwh, np.negative])
@pytest.mark.parametrize("days_on", [20, 120])
def test_a_faulty_week_poisons_neither_classes_nor_basis_nor_range(tmp_path, fault, days_on):
    sound = lived_in(67 + days_on) * np.random.default_rng(2).lognormal(0, 0.15, (67 + days_on, 1))
    faulty = sound.copy()
    week = slice(60 * 24 + 13, 67 * 24 - 9)
    faulty.ravel()[week] = fault(faulty.ravel()[week])

    clean, after = (
        StoredHome(tmp_path / name, hours)
        .outlook(at(len(hours)), own_model(hourly_table(hours)))
        .days[0]
        for name, hours in (("sound", sound), ("faulty", faulty))
    )

    assert after.basis == "load"
    assert after.class_edges_kwh == pytest.approx(clean.class_edges_kwh, rel=0.06)
    for field in ("energy_kwh", "low_kwh", "high_kwh"):
        assert getattr(after, field) == pytest.approx(getattr(clean, field), rel=0.15)


def test_a_released_model_keeps_its_own_and_gains_the_network():
    document, model = json.loads(RELEASED.read_bytes()), decode_model(RELEASED.read_bytes())
    old, now = document["demand"], model.forecaster()

    assert model.id == document["id"]
    assert now.class_edges_kwh == old["class_edges_kwh"]
    assert [rules.effects for rules in now.rules[:3]] == [
        rules["effects"] for rules in old["rules"]
    ]
    assert now.network == starter_model().demand.network


def test_weights_of_other_features_are_not_used_and_strand_no_model():
    table = hourly_table(lived_in(20))
    model = own_model(table)
    wild = [replace(each, weights={"last_day": 9, "retired": 1}) for each in model.demand.horizons]

    def totals(**changes):
        changed = replace(model, demand=replace(model.demand, **changes))
        return hindcast_of(table, changed).hourly_kwh[-5:].sum(axis=1)

    assert totals(horizons=wild, features="older") == pytest.approx(totals(), rel=0.05)
    assert totals(horizons=wild) != pytest.approx(totals(), rel=0.05)


def test_the_starter_was_trained_on_the_features_that_the_code_computes():
    recorded = json.loads(PROBE_FILE.read_bytes())

    assert probe(starter_model().demand) == pytest.approx(recorded, abs=0.002), "run: make starter"
    words = {rules.variable: tuple(rules.terms) for rules in starter_model().demand.rules}
    assert words == {name: each.terms for name, each in VARIABLES.items()}, "run: make starter"
    run_self_test(starter_model())
    assert len(encode_model(starter_model())) < 1_000_000


def test_the_papers_method_needs_weather_and_gives_distinct_classes(tmp_path):
    with pytest.raises(UserError, match="weather"):
        own_model(hourly_table(lived_in(20)), method="paper")
    stored = StoredHome(tmp_path, lived_in(20))
    assert "weather" in fails("backtest", "--method", "paper", "-c", stored.config)

    hours, daily_c = heated(31)
    hours += 3 * (np.arange(24) < 12)  # two plain clusters
    model = own_model(hourly_table(hours, daily_c), method="paper").demand

    assert len(model.map.cluster_averages["demand"]) < 4
    assert np.diff(model.class_edges_kwh).min() > 1


def test_a_backtest_takes_a_window_and_a_fixed_model(tmp_path):
    stored = StoredHome(tmp_path, lived_in(50))

    def lines(*options):
        printed = succeeds("backtest", "--json", "-c", stored.config, *options)
        return [json.loads(line) for line in printed.splitlines()]

    window = ("--since", date_of(30), "--until", date_of(45))
    fixed = lines(*window, "--train-until", date_of(30))

    assert [each["energy_kwh"] for each in lines(*window)] == pytest.approx(
        [each["energy_kwh"] for each in lines()[29:44]], abs=0.002
    )
    assert [each["date"] for each in fixed] == [str(date_of(row)) for row in range(30, 45)]
    assert {each["model"] for each in fixed} == {f"backtest-{date_of(30)}"}
    assert "history runs from" in fails("backtest", "--since", "2099-01-01", "-c", stored.config)
