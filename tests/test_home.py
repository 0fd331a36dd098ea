"""`dayshape.Home`, beside the commands, on a simulated home."""

import json
import pickle
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dayshape import Home
from dayshape.analysis.model import read_model
from dayshape.demo.home import SimulatedHome
from dayshape.patterns.divergence import divergence
from tests.support.daemon import BERLIN
from tests.support.models import serving, simulated_home, succeeds

DOCS = Path(__file__).parents[1] / "docs"


def read(path):
    table = pd.read_csv(path, index_col=0)
    return table.set_axis(pd.to_datetime(table.index, utc=True).tz_convert(BERLIN))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Forty days over a clock change, with a gap and with three days of a reversed clamp."""
    folder = tmp_path_factory.mktemp("home")
    meter, weather = SimulatedHome(2, BERLIN).write_history(folder, date(2025, 3, 1), 40, 900)
    rows = pd.read_csv(meter)
    rows.loc[96 * 20 : 96 * 23, "power_w"] *= -1
    rows.drop(range(500, 560)).to_csv(meter, index=False)
    return meter, weather


@pytest.fixture
def home(files):
    with pytest.warns(UserWarning, match=r"likely backwards\.$"):
        return Home(read(files[0]).power_w.sample(frac=1, random_state=0), read(files[1]))


def assert_same(frame, output):
    expected = pd.DataFrame(map(json.loads, output.splitlines()))
    frame = frame.assign(date=frame["date"].dt.strftime("%F"))
    if "issued_at" in frame:
        frame["issued_at"] = [moment.isoformat() for moment in frame["issued_at"]]
    pd.testing.assert_frame_equal(frame, expected, check_exact=True)


def test_the_same_data_gives_what_the_commands_give(home, files, tmp_path):
    config = ("-c", simulated_home(tmp_path, 0))
    succeeds("import", *config, *files)

    assert_same(home.days(), succeeds("days", *config, "--json"))
    assert home.days().set_index("date").coverage["2025-03-22"] == 0
    assert_same(home.backtest(), succeeds("backtest", *config, "--json"))
    assert_same(
        home.backtest("2025-04-01", "2025-04-05", method="paper", issued="noon"),
        succeeds(
            *("backtest", *config, "--json", "--method", "paper", "--issued", "noon"),
            *("--since", "2025-04-01", "--until", "2025-04-05"),
        ),
    )
    succeeds("train", *config)
    assert_same(
        home.train().days(until="2025-04-02"),
        succeeds("days", *config, "--json", "--until", "2025-04-02"),
    )


def test_a_gateway_installs_a_saved_model(home, tmp_path):
    home.save(path := tmp_path / "model.json")

    succeeds("model", "install", "-c", config := simulated_home(tmp_path, 0), path)

    assert serving(config).id == read_model(path).id
    assert not serving(config).is_starter


def test_an_old_home_is_forecast_from_where_its_readings_end(home):
    assert home.forecast()["date"].dt.strftime("%F").tolist() == ["2025-04-10", "2025-04-11"]
    assert home.forecast("2025-04-02 12:00").used_kwh[0] > 0


def test_a_forecast_uses_no_later_reading(files):
    watts, weather = read(files[0]).power_w[: 96 * 19], read(files[1])
    at = pd.Timestamp("2025-03-15 13:30", tz=BERLIN)
    with_solar = watts - 3000 * ((watts.index >= at) & watts.index.hour.isin(range(9, 16)))

    then = Home(watts[watts.index < at], weather[weather.index < at]).forecast(at)

    pd.testing.assert_frame_equal(Home(with_solar, weather).forecast(at), then)


def test_mixtures_and_distances_describe_the_days(home):
    energy_kwh = home.days().set_index("date").query("coverage == 1").energy_kwh
    fitted_kwh = home.mixtures(method="paper").groupby("date").energy_kwh.sum()
    assert np.allclose(fitted_kwh[energy_kwh.index], energy_kwh, rtol=0.05)

    distances = home.distances().to_numpy()

    curves_w = home._fitted(None)[1].curves_w()
    assert np.allclose(distances, divergence(curves_w[:, None], curves_w), atol=1e-6)
    assert len(home.map()) == 36
    assert home.patterns().days.sum() <= len(distances)


HOURS = pd.date_range("2025-01-01", periods=200, freq="h", tz=BERLIN)
WATTS = pd.Series(np.random.default_rng(0).uniform(100, 900, 200), HOURS)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([WATTS.tz_localize(None)], "naive"),
        ([WATTS.tz_convert("+01:00")], "when clocks change"),
        ([WATTS.reset_index(drop=True)], "DatetimeIndex"),
        ([WATTS.to_frame()], "Series"),
        ([pd.concat([WATTS, WATTS[5:6]])], "duplicate times, the first at 2025-01-01 05:00"),
        ([WATTS / 1000], "kW"),
        ([WATTS * 1000], "Check the units"),
        ([WATTS.cumsum()], "counter"),
        ([-WATTS], "backwards"),
        ([WATTS * np.nan], "fewer than two"),
        ([WATTS.astype(str) + " W"], "numbers"),
        ([WATTS, pd.DataFrame({"temp": 5}, HOURS)], "temperature_c"),
        ([WATTS, pd.DataFrame({"temperature_c": 68}, HOURS)], "°F"),
        ([WATTS, pd.DataFrame({"temperature_c": 5}, HOURS.tz_localize(None))], "naive"),
        ([WATTS, None, "Germany"], "country code"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Home(*arguments)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda home: home.days("02/01/2025"), "no date such as"),
        (lambda home: home.forecast("soon"), "no date such as"),
        (lambda home: home.train(patterns=0), "1 or more"),
        (lambda home: home.train(until="2025-01-03"), r"need 3 days[^`]*has 2\.$"),
    ],
)
def test_mistaken_calls_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(Home(WATTS))


def test_a_day_whose_midnight_is_skipped_can_be_forecast():
    hours = pd.date_range("2025-09-01", periods=200, freq="h", tz="America/Santiago")

    today = Home(WATTS.set_axis(hours)).forecast("2025-09-07").iloc[0]

    assert (today.issued_at.isoformat(), len(today.hourly_kwh)) == ("2025-09-07T01:00:00-03:00", 23)


def test_the_first_papers_patterns_need_no_weather():
    home = Home(WATTS, method="paper").train(patterns=2)

    assert home.patterns().days.sum() == 8
    assert home.forecast().energy_kwh.between(10, 14).all()


def test_daily_totals_are_not_replayed_as_if_nothing_were_known():
    with pytest.raises(ValueError, match="only totals"):
        Home(WATTS.resample("D").mean()).backtest()


def test_a_home_goes_to_other_threads_and_processes():
    home, midnight = Home(WATTS), HOURS[168].tz_convert("UTC")

    with ThreadPoolExecutor() as pool:
        days = pool.submit(pickle.loads(pickle.dumps(home)).days, midnight).result()

    assert days.equals(home.days("2025-01-08"))


def test_the_callers_data_is_left_as_it_was():
    watts, weather = WATTS.copy(), pd.DataFrame({"humidity_pct": 0.5}, HOURS)

    with pytest.warns(UserWarning, match="share"):
        Home(watts, weather)

    assert watts.equals(WATTS)
    assert (weather.humidity_pct == 0.5).all()


def test_importing_dayshape_loads_no_numpy():
    check = "import sys, dayshape; sys.exit(bool({'numpy', 'pandas'} & set(sys.modules)))"

    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_the_example_goes_through_both_papers(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["two_papers.py", str(tmp_path)])

    runpy.run_path(str(DOCS / "examples" / "two_papers.py"))

    assert len(list(tmp_path.glob("*.png"))) == 6
    assert "If temperature is" in capsys.readouterr().out
    assert read_model(tmp_path / "model.json").method == "default"
