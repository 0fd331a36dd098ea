"""Stored forecasts: when they are made, how they score, and leaning on the baseline."""

from dataclasses import replace
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pytest

from dayshape.analysis.model import starter_model
from dayshape.forecast.backtest import Protocol, backtest
from dayshape.forecast.issue import LEANING
from dayshape.forecast.series import Series
from tests.support.day_tables import date_of
from tests.support.demand_homes import USUAL_KWH, StoredHome, assert_sound, at, lived_in, terms_of


def run_daily(stored, rows, model=None):
    for row in rows:
        for hour in (0, 12):
            stored.put_issued(stored.outlook(at(row, hour), model).to_store)


def test_the_midnight_and_noon_forecasts_are_the_ones_stored(tmp_path):
    hours = lived_in(11)
    stored = StoredHome(tmp_path, hours)

    midnight, late, morning, noon = (stored.outlook(at(10, hour)) for hour in (0, 3, 9, 12))

    (first,), (second,) = midnight.to_store, noon.to_store
    assert (first.issued, first.date) == ("midnight", date_of(10))
    assert (second.issued, second.date) == ("noon", date_of(11))
    assert first.energy_kwh == pytest.approx(midnight.days[0].energy_kwh, abs=0.002)
    assert second.energy_kwh == pytest.approx(noon.days[1].energy_kwh, abs=0.002)
    assert first.baseline_kwh == pytest.approx(hours[3:10].sum() / 7, abs=0.002)
    assert late.to_store == midnight.to_store
    assert morning.to_store == []


def test_only_finished_complete_days_are_scored(tmp_path):
    hours = lived_in(15)
    hours[12, 5:15] = np.nan
    stored = StoredHome(tmp_path, hours)
    made = [stored.outlook(at(row)).to_store[0] for row in (10, 11, 12, 14)]
    stored.put_issued(made)

    accuracy = stored.outlook(at(14, 23)).accuracy

    actual = hours[10:12].sum(axis=1)
    assert list(accuracy) == ["midnight"]
    assert accuracy["midnight"].days == 2
    ours, baseline = np.array([(each.energy_kwh, each.baseline_kwh) for each in made[:2]]).T
    assert accuracy["midnight"].mae_kwh == pytest.approx(abs(ours - actual).mean(), abs=0.002)
    assert accuracy["midnight"].baseline_mae_kwh == pytest.approx(
        abs(baseline - actual).mean(), abs=0.002
    )


def poor_model():
    document = msgspec.to_builtins(starter_model())
    for horizon in document["demand"]["horizons"]:
        horizon["weights"] |= {"monday": 3, "wednesday": 3, "friday": 3}
    return msgspec.convert(document, type(starter_model()))


@pytest.mark.parametrize("is_part", [False, True])
def test_a_replay_leans_only_for_the_house_since_no_part_has_stored_forecasts(is_part):
    series = Series.of(date_of(0), ZoneInfo("UTC"), lived_in(30))
    series = replace(series, is_part=np.full(30, is_part))

    made = backtest(series, poor_model().forecaster(), Protocol(train_until=date_of(0)))

    assert any(LEANING in terms_of(day) for day in made) != is_part


def test_a_losing_model_gives_way_to_the_seven_day_mean_until_it_is_replaced(tmp_path):
    poor = poor_model()
    stored = StoredHome(tmp_path, lived_in(36))
    assert stored.outlook(at(21), poor).days[0].energy_kwh > 1.3 * USUAL_KWH

    run_daily(stored, range(14, 21), poor)
    made = stored.outlook(at(21), poor)

    assert made.accuracy["midnight"].leaning == 1
    assert terms_of(made.days[0])[LEANING] < -3
    for forecast in made.days:
        assert_sound(forecast)
        assert forecast.energy_kwh == pytest.approx(USUAL_KWH, rel=0.06)

    run_daily(stored, range(21, 35))
    assert stored.outlook(at(35)).accuracy["midnight"].leaning < 0.5
