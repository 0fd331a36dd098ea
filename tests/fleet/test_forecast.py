"""`fleet forecast`, on simulated homes."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from dayshape.analysis.model import starter_model
from dayshape.demo.home import SimulatedHome
from dayshape.fleet.forecast import error_range, forecast_total, replay
from dayshape.fleet.total import RunningTotal, Total
from dayshape.forecast.series import Series
from tests.support.daemon import BERLIN
from tests.support.fleet import collected_home, server_config, simulated_watts
from tests.support.models import NOW, fails, succeeds
from tests.support.mosquitto import Observer, wait_for

STARTER = starter_model().forecaster()


def homes_kw(count, days, seed=0):
    """Return (homes, days, 24): homes of many sizes, which all follow one slow wave."""
    random = np.random.default_rng(seed)
    shape = (1.5 + np.sin(np.arange(24) / 4)) * (1 + 0.3 * np.sin(np.arange(days) / 9))[:, None]
    return random.uniform(0.2, 1, (count, 1, 1)) * shape * random.gamma(9, 1 / 9, (count, days, 24))


def total_series(now, days=60):
    first, total_kw = now.date() - timedelta(days), homes_kw(20, days + 3).sum(axis=0)
    total_kw.ravel()[24 * days + now.hour :] = np.nan
    weather = np.full((days + 3, 24, 4), np.nan)
    weather[..., :3] = (
        SimulatedHome(1, BERLIN).weather(3600 * np.arange(total_kw.size)).reshape(-1, 24, 3)
    )
    return Series.of(first, BERLIN, total_kw, weather)


def test_outages_newcomers_and_unknown_homes_leave_the_total_where_it_was():
    whole_kw = homes_kw(40, 90)
    heard_kw, sums = whole_kw.copy(), RunningTotal(90)
    heard_kw[:10, -12:] = heard_kw[10:20, :50] = heard_kw[20] = heard_kw[:38, 60] = np.nan
    for home_kw in heard_kw:
        sums.add(home_kw)

    ratios = sums.total_kw(40).sum(axis=1) / whole_kw.sum(axis=(0, 2))

    assert np.isnan(ratios[60])
    assert np.abs(np.delete(ratios, 60) - 1).max() < 0.07


@pytest.mark.parametrize("ahead_h", [-15, 0, 9, 40])
def test_the_regression_sees_nothing_after_its_moment(ahead_h):
    series = total_series(NOW)[:50]
    changed_kwh = series.energy_kwh.copy()
    changed_kwh.ravel()[24 * 45 - ahead_h :] *= 3

    before, after = (
        replay(each, STARTER, ahead_h, has_forecast=True).regression_kw
        for each in (series, replace(series, energy_kwh=changed_kwh))
    )

    assert np.array_equal(before[:46], after[:46])
    assert not np.allclose(before[49], after[49])


def test_the_range_holds_four_days_in_five():
    series = total_series(NOW, 300)[:300]
    past = replay(series, STARTER, 0, has_forecast=True)
    missed_kwh = (series.kwh - past.expected_kw).sum(axis=1)

    low, high = np.array([error_range(series, past, row, 0)[1] for row in range(30, 300)]).T

    assert 0.73 < np.mean((low <= missed_kwh[30:]) & (missed_kwh[30:] <= high)) < 0.87


@pytest.mark.parametrize("days", [1, 60])
@pytest.mark.parametrize(("day", "hours"), [("2026-03-28", 23), ("2026-10-24", 25)])
def test_known_hours_stand_and_each_day_adds_up(day, hours, days):
    now = datetime.fromisoformat(f"{day}T14:20").replace(tzinfo=BERLIN)
    series = total_series(now, days)

    today, tomorrow = forecast_total(Total(series, 20, 0), STARTER, now)

    assert today.hourly_kwh[:14] == today.hourly_low_kwh[:14]
    assert today.hourly_kwh[:14] == pytest.approx(series.kwh[days, :14], abs=1e-3)
    assert (len(tomorrow.hourly_kwh), today.readings_until.hour) == (hours, 14)
    for made in (today, tomorrow):
        assert made.low_kwh < made.energy_kwh == pytest.approx(sum(made.hourly_kwh))
        assert made.high_kwh > made.energy_kwh
        assert (
            np.diff([made.hourly_low_kwh, made.hourly_kwh, made.hourly_high_kwh], axis=0) >= 0
        ).all()
    actual_kwh = homes_kw(20, days + 3).sum(axis=0)[days + 1] @ series.length_h[days + 1]
    assert tomorrow.energy_kwh == pytest.approx(actual_kwh, rel=0.1)


def test_the_command_estimates_broken_homes_and_publishes_the_total(tmp_path, mosquitto):
    config, now = server_config(tmp_path, mosquitto.port), datetime.now(UTC)
    assert "no homes" in fails("fleet", "forecast", "-c", config)
    homes_w = np.array([simulated_watts(30, now, seed) for seed in range(8)])
    usual_kwh = homes_w[:, -14 * 288 :].sum() / 12_000 / 14
    homes_w[0, -5 * 288 :], homes_w[1, -5 * 288 :] = np.nan, 0
    homes_w[2, -5 * 288 :] *= -1
    for number, watts in enumerate(homes_w):
        folder = collected_home(tmp_path, number, watts, now)
    (folder / "history.sqlite").write_bytes(b"not a database" * 100)
    (tmp_path / "homes" / "lost+found").mkdir()

    with Observer(mosquitto.port, "dayshape-fleet/forecast/tomorrow") as observer:
        lines = succeeds("fleet", "forecast", "-c", config, "--json", "--publish", "--workers", 1)
        wait_for(lambda: observer.messages, "the total")

    _, tomorrow = map(json.loads, lines.splitlines())
    assert json.loads(observer.messages[0][1]) == tomorrow
    assert (tomorrow["homes"], tomorrow["estimated_homes"]) == (8, 4)
    assert tomorrow["energy_kwh"] == pytest.approx(usual_kwh, rel=0.25)
    assert "4 are broken or late" in succeeds("fleet", "forecast", "-c", config, "--workers", 1)
