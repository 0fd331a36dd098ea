import json
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from dayshape.analysis.model import encode_model, starter_model, with_id
from dayshape.cli.main import dayshape
from dayshape.forecast.backtest import OURS, WEEK, Protocol, score, stand_in_weather
from dayshape.training.backtest import backtest_home
from tests.support.day_tables import date_of, public_home
from tests.support.demand_homes import (
    HOME,
    StoredHome,
    assert_sound,
    at,
    heated,
    hourly_table,
    lived_in,
    own_model,
)


def backtest(table, home=HOME, method="default", **options):
    protocol = Protocol(paper=method == "paper", **options)
    return SimpleNamespace(
        **dict(
            zip(
                ("series", "forecasts"),
                backtest_home(table, home, starter_model(), protocol),
                strict=True,
            )
        )
    )


def replayed(hours, daily_c=None, **options):
    return backtest(hourly_table(hours, daily_c), **options)


def scored(replay):
    return score(replay.series, replay.forecasts, "midnight")


def as_issued(replay):
    return [msgspec.structs.replace(made, actual_kwh=None) for made in replay.forecasts]


@pytest.mark.parametrize("method", ["default", "paper"])
@pytest.mark.parametrize(("issued", "hour"), [("midnight", 0), ("noon", 12)])
@pytest.mark.parametrize(("row", "factor"), [(1, 3), (20, -2), (21, 3), (21, np.nan)])
def test_changing_load_changes_no_forecast_issued_before_it(issued, hour, method, row, factor):
    hours, daily_c = heated(30)
    hours[[9, 17], 3:8] = np.nan
    changed = hours.copy()
    changed.ravel()[24 * row + hour :] *= factor

    before, after = (
        as_issued(replayed(load, daily_c, issued=issued, method=method))
        for load in (hours, changed)
    )

    earlier = sum(made.issued_at <= at(row, hour) for made in before)
    assert earlier >= row
    assert after[:earlier] == before[:earlier]
    assert after[earlier] != before[earlier]


def test_energy_bridged_over_an_outage_is_not_seen_before_the_outage_ends():
    table = hourly_table(lived_in(12))
    covered = table.covered.copy()
    covered[8:10] = 0
    more = table.energy_wh + 100 * (1 - covered)

    plain, raised = (
        backtest(replace(table, covered=covered, energy_wh=wh)) for wh in (table.energy_wh, more)
    )

    assert plain.forecasts[:9] == raised.forecasts[:9]


@pytest.mark.parametrize(("issued", "lead", "hour"), [("midnight", 0, 0), ("noon", 1, 12)])
def test_a_replay_gives_what_training_and_the_live_forecast_give(tmp_path, issued, lead, hour):
    hours = lived_in(150)
    hours[1::7] *= 1.6
    hours[100:120] = np.nan
    model = own_model(hourly_table(hours[:140]))

    live = StoredHome(tmp_path, hours).outlook(at(143, hour), model).days[lead]

    replay = replayed(hours, issued=issued).forecasts[142 + lead]
    assert (replay.date, replay.issued_at) == (live.date, live.issued_at)
    assert replay.hourly_kwh == pytest.approx(live.hourly_kwh, abs=0.002)
    assert replay.class_edges_kwh == live.class_edges_kwh
    assert replay.high_kwh == pytest.approx(live.high_kwh, abs=0.002)


@pytest.mark.parametrize("issued", ["midnight", "noon"])
def test_every_day_after_the_first_has_a_sound_forecast_despite_gaps(issued):
    hours = lived_in(40)
    hours[0, :22] = hours[5:25] = np.nan

    forecasts = replayed(hours, issued=issued).forecasts

    assert [made.date for made in forecasts] == [date_of(row) for row in range(1, 40)]
    assert [made.actual_kwh is None for made in forecasts[3:5]] == [False, True]
    for made in forecasts:
        assert_sound(made)
        assert made.pattern_name
    assert forecasts[20].readings_until == date_of(4)


def test_the_likely_pattern_is_the_homes_own_and_comes_from_no_later_day():
    hours = lived_in(70)
    hours[np.arange(70) % 7 >= 5] *= 2
    changed = hours.copy()
    changed[56:] *= 3

    before, after = (as_issued(replayed(load)) for load in (hours, changed))

    assert before[:56] == after[:56]
    assert "heavy" in before[60].pattern_name
    assert "heavy" not in before[58].pattern_name


def test_the_stand_in_weather_is_out_by_one_and_a_half_degrees():
    days = hourly_table(lived_in(1000), np.full(1000, 10.0)).series()

    weather = stand_in_weather(days)

    assert weather[:, 0, 0].std() == pytest.approx(1.5, abs=0.1)


def test_a_heated_home_is_forecast_far_better_than_by_its_weekly_mean():
    hours, daily_c = heated(150)

    card = scored(replayed(hours, daily_c))

    totals = hours.sum(axis=1)
    week_missed = [abs(totals[max(n - 7, 0) : n].mean() - totals[n]) for n in range(1, 150)]
    assert card.by_method[WEEK].daily_mae_kwh == pytest.approx(np.mean(week_missed), rel=1e-4)
    assert card.by_method[OURS].daily_mae_kwh < 0.6 * np.mean(week_missed)


def test_the_range_of_a_heated_home_allows_for_a_wrong_weather_forecast():
    hours, daily_c = heated(400)

    card = scored(replayed(hours + 0.15 * (15 - daily_c[:, None]).clip(min=0), daily_c))

    assert 0.75 < card.in_range < 0.9


def test_a_real_home_that_the_starter_never_saw_beats_its_weekly_mean(shared, tmp_path):
    home, table = public_home("london-mac000021", tmp_path)

    card = scored(backtest(table, home, retrain_days=28))

    ours, week = card.by_method[OURS], card.by_method[WEEK]
    assert ours.daily_mae_kwh < 0.75 * week.daily_mae_kwh
    assert ours.hourly_rmse_kwh < 0.9 * week.hourly_rmse_kwh
    assert 0.75 < card.in_range < 0.85


def run(stored, *arguments):
    return CliRunner().invoke(dayshape, [*arguments, "-c", str(stored.config)])


def test_the_command_shows_the_baselines_and_says_what_the_weather_was(tmp_path):
    stored = StoredHome(tmp_path, *heated(12))

    table, lines = run(stored, "backtest"), run(stored, "backtest", "--json", "--issued", "noon")

    for text in ("dayshape", "7-day mean", "yesterday", "80% range", "error of 1.5 °C"):
        assert text in table.stdout
    assert len([json.loads(line) for line in lines.stdout.splitlines()]) == 11
    assert "error of 1.5 °C" in lines.stderr


def test_the_command_refuses_one_day_and_a_model_that_is_no_starter(tmp_path):
    own = tmp_path / "own.json"
    own.write_bytes(encode_model(with_id(own_model(hourly_table(lived_in(5))))))
    stored = StoredHome(tmp_path, lived_in(1))

    assert "two days or more" in run(stored, "backtest").stderr
    assert "own model" in run(stored, "backtest", "--starter", str(own)).stderr


def test_the_forecast_command_gives_today_and_tomorrow_and_warns_of_old_readings(tmp_path):
    stored = StoredHome(tmp_path, lived_in(10))
    start = datetime.now(UTC).date()

    shown, lines = run(stored, "forecast"), run(stored, "forecast", "--json")

    today, tomorrow = (json.loads(line)["date"] for line in lines.stdout.splitlines())
    assert start.isoformat() <= today < tomorrow
    assert all(text in shown.stdout for text in ("Today", "Tomorrow", "80% range", "Recent level"))
    assert f"The readings end on {date_of(9)}" in shown.stderr
