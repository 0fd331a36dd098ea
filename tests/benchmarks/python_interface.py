"""`Home` beside the commands on public homes: whether results are equal, and the CPU of each.

    python -m tests.benchmarks.python_interface [HOME]...

The commands run in this process, so neither side pays for starting Python. `import` is set
against reading the same files with pandas and making the `Home`.
"""

import json
import sys
import tempfile
import time
import warnings

import pandas as pd

from dayshape import Home
from dayshape.config.loading import load_config
from tests.benchmarks.homes import HOMES, home_names, imported_home
from tests.support.models import succeeds


def timed(function, *arguments):
    started_s = time.process_time()
    return function(*arguments), time.process_time() - started_s


def python_home(name, place):
    tables = {}
    for path in (HOMES / name).glob("*.csv.gz"):
        table = pd.read_csv(path, index_col="timestamp")
        table.index = pd.to_datetime(table.index, utc=True).tz_convert(place.timezone)
        tables[path.name.split(".")[0]] = table
    with warnings.catch_warnings(action="ignore"):
        return Home(tables["meter"]["power_w"], tables.get("weather"), place.country)


def main(*patterns):
    print(f"{'Home':22}{'Step':10}Command s  Python s  Equal")
    with tempfile.TemporaryDirectory() as scratch:
        for name in home_names(*patterns or ["*"]):
            config, command_s = timed(imported_home, name, scratch)
            home, python_s = timed(python_home, name, load_config(config).home)
            print(f"{name:22}{'import':10}{command_s:9.2f}{python_s:10.2f}")
            for step in ("days", "backtest"):
                if step == "days":
                    home.days()  # loads what either would have to
                output, command_s = timed(succeeds, step, "-c", config, "--json")
                frame, python_s = timed(getattr(home, step))
                times = ["date", "issued_at"]
                expected = pd.DataFrame(map(json.loads, output.splitlines()))
                ours, theirs = (f.drop(columns=times, errors="ignore") for f in (frame, expected))
                print(f"{name:22}{step:10}{command_s:9.2f}{python_s:10.2f}  {ours.equals(theirs)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
