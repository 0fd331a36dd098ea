"""The CPU seconds of each call of `Home`, on a simulated month, year and ten years.

    python -m tests.benchmarks.python_interface [--commands] [DAYS]...

The floor is pandas averaging the same five-minute watts by the hour and laying them out by day.
With --commands, `days` and `backtest` also run as commands, in this process, and are compared.
"""

import json
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from dayshape import Home
from dayshape.demo.home import WEATHER_COLUMNS, SimulatedHome
from tests.support.daemon import BERLIN
from tests.support.models import TODAY, simulated_home, succeeds

CALLS = ["days", "forecast", "backtest", "train", "mixtures", "distances", "rules", "figures"]


def timed(function, *arguments):
    started_s = time.process_time()
    return function(*arguments), time.process_time() - started_s


def readings(days):
    home = SimulatedHome(41, BERLIN)
    made = (home.day(TODAY - timedelta(back)) for back in range(days, 0, -1))
    times_s, watts = map(np.concatenate, zip(*made, strict=True))
    index = pd.to_datetime(times_s, unit="s", utc=True).tz_convert(BERLIN)
    weather = pd.DataFrame(home.weather(times_s[::12]), index[::12], WEATHER_COLUMNS)
    return pd.Series(watts, index, name="power_w"), weather


def floor(power_w):
    hourly_w = power_w.resample("h").mean()
    return hourly_w.groupby([hourly_w.index.date, hourly_w.index.hour]).mean().unstack()


def commands(power_w, weather, frames):
    with tempfile.TemporaryDirectory() as scratch:
        config = simulated_home(Path(scratch), 0)
        for name, table in (("meter", power_w), ("weather", weather)):
            table.to_csv(path := Path(scratch, f"{name}.csv"), index_label="timestamp")
            succeeds("import", "-c", config, path)
        for name in ("days", "backtest"):
            output, cpu_s = timed(succeeds, name, "-c", config, "--json")
            both = frames[name], pd.DataFrame(map(json.loads, output.splitlines()))
            ours, theirs = (f.drop(columns=["date", "issued_at"], errors="ignore") for f in both)
            print(
                f"  dayshape {name}: {cpu_s:.2f}, {'equal' if ours.equals(theirs) else 'DIFFERS'}"
            )


def main(*words):
    Home(*readings(9)).figures()  # loads every library
    print(f"{'Days':>5}", *(f"{name:>9}" for name in ["floor", "Home", *CALLS]))
    for days in [int(word) for word in words if word.isdigit()] or [30, 365, 3650]:
        power_w, weather = readings(days)
        results = {"floor": timed(floor, power_w), "Home": timed(Home, power_w, weather)}
        results |= {name: timed(getattr(results["Home"][0], name)) for name in CALLS}
        print(f"{days:5}", *(f"{cpu_s:9.3f}" for _, cpu_s in results.values()), flush=True)
        if "--commands" in words:
            commands(power_w, weather, {name: frame for name, (frame, _) in results.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
