"""How accurate the forecast is on the corpus's test homes, which nothing was fitted or chosen on.

    python -m tests.benchmarks.accuracy FOLDER [TABLE...]

imports the homes into FOLDER and prints the tables of docs/accuracy.md, or those named. Backtests
are scored from the raw files by the data's own tool, which shares no code with dayshape.
"""

import csv
import runpy
import sys
import time
from dataclasses import replace
from datetime import date, datetime
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import yaml

from dayshape.analysis.days import report_rows
from dayshape.analysis.model import starter_model
from dayshape.config.loading import load_config
from dayshape.forecast.backtest import OURS, WEEK, Protocol, backtest, score, stand_in_weather
from dayshape.forecast.fitting import fit
from dayshape.forecast.issue import hindcast, issue
from dayshape.forecast.model import SUN, TEMPERATURE
from dayshape.importing.load import import_files
from dayshape.storage.history import read_history
from dayshape.training.backtest import backtest_home
from dayshape.training.trainer import table_before
from models.corpus import as_table, read_homes
from tests.benchmarks.homes import HOMES
from tests.support.day_tables import public_home

CORPUS = HOMES.parent / "corpus"
STARTER = starter_model().forecaster()


def index():
    rows = csv.DictReader((CORPUS / "index.csv").read_text().splitlines())
    return {row["name"]: row for row in rows if row["use"] == "test"}


@cache
def imported(folder, name, file="meter.csv.gz"):
    about, path = index()[name], folder / name / file / "dayshape.yaml"
    if not path.exists():
        path.parent.mkdir(parents=True)
        home = {"timezone": about["timezone"], "country": about["country"]}
        path.write_text(yaml.safe_dump({"home": home, "state_dir": "state"}))
        weather = [CORPUS / about["weather"]] if about["weather"] else []
        import_files(load_config(path), [CORPUS / "homes" / name / file, *weather])
    config = load_config(path)
    with read_history(config.state_dir) as history:
        return config.home, table_before(history, config.home, date.max)


def with_weather(folder):
    return {name: imported(folder, name) for name, row in index().items() if row["weather"]}


def scored(results, *options):
    score_all = runpy.run_path(str(HOMES.parent / "tools" / "score_backtest.py"))["score_all"]
    return score_all(CORPUS / "homes", results, *options)


def replayed(homes, results, **options):
    """Write each home's backtest into `results`, as `dayshape backtest --json` prints it."""
    results.mkdir(exist_ok=True)
    count, started = 0, time.process_time()
    for name, (home, table) in homes.items():
        _, forecasts = backtest_home(table.rows(0, 730), home, starter_model(), Protocol(**options))
        (results / f"{name}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(forecasts))
        count += len(forecasts)
    print(f"{1000 * (time.process_time() - started) / count:.2f} ms of CPU a forecast")
    return results


def pooled(tables):
    rows = {
        name: {**table.loc["all"], "worst": table.daily_mae.max()} for name, table in tables.items()
    }
    return pd.DataFrame(rows).T


def midnight(folder):
    results = replayed(with_weather(folder), folder / "midnight")
    table = scored(results)
    by_dataset = dict(iter(table.drop("all").groupby(lambda name: name.split("-")[0])))
    print(
        pd.DataFrame(
            {name: np.exp(np.log(part.iloc[:, 1:3]).mean()) for name, part in by_dataset.items()}
        ).T
    )
    return pooled(
        {
            "midnight": table,
            "days 3 to 28": scored(results, "midnight", (3, 28)),
            "days 3 to 7": scored(results, "midnight", (3, 7)),
            "every fifth day, as the peers": scored(results, "midnight", (29, 730), 5),
        }
    )


def noon(folder):
    return pooled(
        {"noon": scored(replayed(with_weather(folder), folder / "noon", issued="noon"), "noon")}
    )


def no_weather(folder):
    homes = {name: imported(folder, name) for name, row in index().items() if not row["weather"]}
    return pooled({"without weather": scored(replayed(homes, folder / "no-weather"))})


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def net_meters(folder):
    """The Denver homes, less their panels. Their irradiance is derived from those same roofs."""
    rows = []
    for public in read_homes(CORPUS, "test", "sundance-*"):
        net = replace(public, power_kw=public.power_kw - public.solar_kw)
        blind = replace(net, weather=np.where(np.arange(4) == SUN, np.nan, net.weather))
        home, unusual, cards = imported(folder, public.name)[0], [], []
        for each in (public, net, blind):
            table = as_table(each)
            expected = hindcast(STARTER, table.series(home.country))
            days = report_rows(table, expected, starter_model(), np.arange(len(table)))
            unusual.append(np.array([day.unusual for day in days]))
        for series in (net.series(), blind.series()):
            forecasts = list(backtest(series, STARTER, Protocol(since=series.date_of(28))))
            cards.append(score(series, forecasts, "midnight"))
        sun, without = (card.by_method[OURS] for card in cards)
        rows.append(
            {
                "daily, against no irradiance": sun.daily_mae_kwh / without.daily_mae_kwh,
                "hourly, against no irradiance": sun.hourly_rmse_kwh / without.hourly_rmse_kwh,
                "in range": cards[0].in_range,
                "unusual by load": unusual[0].sum(),
                "of those, also by net flow": (unusual[0] & unusual[1]).sum(),
                "only by net flow": (unusual[1] & ~unusual[0]).sum(),
                "only by net flow, no irradiance": (unusual[2] & ~unusual[0]).sum(),
            }
        )
    table = pd.DataFrame(rows)
    return pd.concat([table.iloc[:, :3].apply(geometric_mean), table.iloc[:, 3:].sum()])


def hot_afternoon(folder):
    """Forecast 20 July in Denver with 33 °C in one half of the day and 20 °C in the other."""
    shares = {}
    for name, (home, table) in with_weather(folder).items():
        if not name.startswith("sundance"):
            continue
        series, now = table.series(), datetime(2015, 7, 20, tzinfo=home.timezone)
        row, totals = series.row_of(now.date()), series.totals_kwh
        if np.nanmean(totals[row - 30 : row]) < 1.3 * np.nanmean(totals[row - 90 : row - 60]):
            continue  # not cooled
        model, curves = fit(series[:row], STARTER), []
        for halves_c in ([20, 33], [33, 20]):
            weather = series.weather.copy()
            weather[row, :, TEMPERATURE] = np.repeat(halves_c, 12)
            told = replace(series, forecast_weather=weather)
            curves.append(np.array(issue(model, told, now)[0].hourly_kwh))
        afternoon = [curve[12:].sum() / curve.sum() for curve in curves]
        shares[name] = afternoon[0] - afternoon[1]
    return pd.Series(shares).describe()


def heat_pump(folder):
    """opsd-res4's heat pump, for which the corpus has no weather."""
    home, table = imported(folder, "opsd-res4", "heat_pump.csv.gz")
    series, forecasts = backtest_home(table.rows(0, 730), home, starter_model(), Protocol())
    card = score(series, forecasts[27:], "midnight")
    ratio = card.by_method[OURS].daily_mae_kwh / card.by_method[WEEK].daily_mae_kwh
    return pd.Series({"daily_mae": ratio, "in_range": card.in_range})


def during_the_day(folder):
    """Train on each home's first half year, and issue every eleventh day of its second."""
    rows = []
    for name, (home, table) in with_weather(folder).items():
        series = table.series(home.country)
        series = replace(series, forecast_weather=stand_in_weather(series))
        model = fit(series[:182], STARTER)
        for row in range(182, len(series) - 2, 11):
            if not (series.known_h[row] == 1).all():
                continue
            actual, day = series.kwh[row], series.date_of(row)
            for hour in (0, 6, 12, 18):
                now = datetime(day.year, day.month, day.day, hour, tzinfo=home.timezone)
                made = issue(model, series, now)[0]
                low, *_, high = np.array(made.hourly_quantiles_kwh)
                rows.append(
                    {
                        "home": name,
                        "hour": hour,
                        "total_mae": abs(made.energy_kwh - actual.sum()),
                        "in_range": made.low_kwh <= actual.sum() <= made.high_kwh,
                        "hours_in_range": ((low <= actual) & (actual <= high))[hour:].mean(),
                    }
                )
    means = pd.DataFrame(rows).groupby(["home", "hour"]).mean()
    means["total_mae"] /= means.total_mae.groupby("home").transform("first")
    return means.groupby("hour").mean()


def paper_protocol(folder):
    """Train on May and name the classes of June and July, as Jithish and Sankaran did."""
    rows = {}
    for name in ("smartstar-apt1-2015", "smartstar-home-a-2014", "smartstar-home-b-2014"):
        home, table = public_home(name, folder)
        may, june, august = (date(table.first_date.year, month, 1) for month in (5, 6, 8))
        series = table.rows(table.row_of(may), len(table)).series(home.country)
        for method in ("paper", "default"):
            protocol = Protocol(paper=method == "paper", since=june, until=august, train_until=june)
            card = score(series, list(backtest(series, STARTER, protocol)), "midnight")
            right = {name: errors.class_right for name, errors in card.by_method.items()}
            ratio = card.by_method[OURS].daily_mae_kwh / card.by_method[WEEK].daily_mae_kwh
            rows[name, method] = right | {"commonest": card.commonest_class, "daily_mae": ratio}
    return pd.DataFrame(rows).T


TABLES = [
    midnight,
    noon,
    no_weather,
    net_meters,
    hot_afternoon,
    heat_pump,
    during_the_day,
    paper_protocol,
]

if __name__ == "__main__":
    for make in TABLES:
        if make.__name__ in sys.argv[2:] or not sys.argv[2:]:
            print(f"\n{make.__name__}: {make.__doc__ or ''}")
            print(make(Path(sys.argv[1])).astype(float).round(3).to_string(), flush=True)
