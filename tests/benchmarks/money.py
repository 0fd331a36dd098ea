"""What a plan saves on real prices, how far real homes drift in `compare`, and `cost`'s speed.

python -m tests.benchmarks.money FOLDER [plans] [drift] [speed]
"""

import resource
import subprocess
import sys
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from dayshape.analysis.comparison import compare, days_around
from dayshape.analysis.costs import PricedFlow
from dayshape.analysis.table import stored_dates
from dayshape.config.loading import load_config
from dayshape.config.tariff import PriceFile, Tariff
from dayshape.errors import UserError
from dayshape.importing.load import import_files
from dayshape.importing.options import ImportOptions
from dayshape.money.battery import Batteries
from dayshape.money.prices import Prices
from dayshape.storage.history import read_history
from tests.benchmarks.homes import CORPUS, corpus_homes, home_names, imported_home

AGILE = "octopus-agile-south-east", date(2022, 5, 1)
EPEX = "epex-de", date(2018, 10, 1)
YEAR = timedelta(days=365)


def last_year(config):
    with read_history(config.state_dir) as history:
        first, last = stored_dates(history, config.home.timezone)
    return max(first, last - YEAR), last


def moved_prices(prices, first, folder):
    """No home paid these prices, so they are moved by whole weeks to the same time of its year."""
    name, start = prices
    table = pd.read_csv(CORPUS / "prices" / f"{name}.csv.gz")
    weeks = round((first - date(start.year + (first.month < start.month), first.month, 8)).days / 7)
    table["timestamp"] = pd.to_datetime(table["timestamp"], utc=True) + pd.Timedelta(weeks=weeks)
    table.to_csv(path := folder / f"{name}.csv", index=False)
    return path


def plans(folder):
    """A 10 kWh battery for a year, planned on each forecast."""
    groups = {
        "Agile, British homes": (AGILE, home_names("london-*", "refit-*")),
        "EPEX, German homes with solar": (EPEX, ["opsd-res3", "opsd-res4"]),
    }
    for title, (prices, names) in groups.items():
        saved = []
        for name in names:
            config = load_config(path := imported_home(name, folder))
            if (solar := CORPUS / "homes" / name / "solar.csv.gz").exists():
                config = msgspec.structs.replace(config, state_dir=path.parent / "solar")
                import_files(config, [solar.with_name("meter.csv.gz")], ImportOptions(role="load"))
                import_files(config, [solar], ImportOptions(role="solar"))
            first, last = last_year(config)
            file = moved_prices(prices, first, path.parent)
            retail = {"scale": 1.19, "add": 0.18} if prices is EPEX else {}
            tariff = Tariff(import_price=PriceFile(file=file, **retail), export_price=0.05)
            saved.append(saving_by_forecast(config, tariff, first, last))
        print(title, len(names), pd.DataFrame(saved).mean().round(2).to_dict())


def saving_by_forecast(config, tariff, first, last):
    home, prices = config.home, {"": Prices(tariff, config.home.timezone)}
    with read_history(config.state_dir) as history:
        period = PricedFlow(history, home, prices, first, last)
        forecasts = {
            "self-use": period.flow.kwh * np.nan,
            "7-day mean": period.days.spread(period.series().hourly_means(0, 7)),
            "dayshape": period.forecast_kwh(),
            "hindsight": period.flow.kwh,
        }
    only = np.zeros(1, int)
    battery = Batteries(np.array([10.0]), np.array([5 / 12]), 0.9)
    bare = period.sums(period.flow.kwh[:, None], only)[0, 2]
    return {
        name: bare - period.run(battery, only, only == 0, forecast_kwh)[0, 2]
        for name, forecast_kwh in forecasts.items()
    }


def drift(folder):
    """Homes with no known change: their first year against what follows, and that scaled."""
    names = home_names() + [n for n in corpus_homes("train") if n.startswith(("hue", "refit"))]
    names += [n for n in corpus_homes("train") if n.startswith("london")][::12]
    found, factors, refused = [], [], 0
    for name in names:
        config = load_config(imported_home(name, folder))
        with read_history(config.state_dir) as history:
            first, last = stored_dates(history, config.home.timezone)
            if last - first < YEAR + timedelta(days=120):
                continue
            use = days_around(history, config.home, first + YEAR, None, first + 2 * YEAR)
        scaled = use.energy_kwh * np.where(np.arange(len(use)) < YEAR.days, 1, 0.85)[:, None]
        try:
            plain, moved = (
                compare(u, first + YEAR) for u in (use, replace(use, energy_kwh=scaled))
            )
        except UserError:
            refused += 1
            continue
        if plain.change_share is not None:
            found.append(plain)
            factors.append((1 + moved.change_share) / (1 + plain.change_share))
    sizes = np.abs([one.change_share for one in found])
    print(f"{len(found)} homes, {refused} refused. Drift: median {np.median(sizes):.1%},", end=" ")
    print(f"nine in ten under {np.quantile(sizes, 0.9):.1%}.", end=" ")
    print(f"Range holds zero: {np.mean([f.low_share <= 0 <= f.high_share for f in found]):.0%}.")
    print(f"Scaling by 0.85 moves the answer by {min(factors):.4f} to {max(factors):.4f}.")


def cpu_s(*arguments):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    subprocess.run([sys.executable, "-m", "dayshape", *arguments], check=True, capture_output=True)
    return used() - before


def speed(folder):
    """A year of refit-20, in 5-minute slots, under three tariffs with five sizes."""
    path = imported_home("refit-20", folder)
    first, last = last_year(load_config(path))
    agile = moved_prices(AGILE, first, path.parent)
    tariffs = {
        "flat": "import: 0.25\nexport: 0.05",
        "night": "import: [{from: '00:30', to: '04:30', price: 0.09}, {price: 0.28}]",
        "agile": f"import: {{file: {agile.name}}}\nexport: 0.15",
    }
    window = ["-c", str(path), "--since", str(first), "--until", str(last)]
    options = [f"--battery={size}" for size in (2.5, 5, 7.5, 10, 15)]
    for name, text in tariffs.items():
        (path.parent / f"{name}.yaml").write_text(text)
        options.append(f"--tariff={path.parent / name}.yaml")
    backtest_s, cost_s = cpu_s("backtest", *window), cpu_s("cost", *window, *options)
    print(
        f"cost {cost_s:.2f} s of CPU, backtest {backtest_s:.2f} s: {cost_s / backtest_s:.1f} times"
    )


if __name__ == "__main__":
    for part in sys.argv[2:] or ["plans", "drift", "speed"]:
        {"plans": plans, "drift": drift, "speed": speed}[part](Path(sys.argv[1]))
