"""How accurate the demand forecast is on the public homes.

    python -m tests.benchmarks.accuracy [FOLDER]

imports the homes into FOLDER (or a temporary one) and prints every table of docs/accuracy.md.
Each home starts from a starter model that has seen no home of its data set. Backtests are scored
from the raw files by the data's own scoring tool, which shares no code with dayshape.
"""

import runpy
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
import pandas as pd

from dayshape.analysis.model import Model, starter_model
from dayshape.analysis.table import DayTable
from dayshape.config.schema import Home
from dayshape.training.backtest import backtest
from dayshape.training.demand import train_starter_demand
from tests.benchmarks.accuracy_checks import during_the_day, later_years, paper_protocol
from tests.benchmarks.homes import HOMES, home_names
from tests.support.day_tables import public_home

OPENLY_LICENSED = ("hue-*", "refit-*", "opengrid-*")
# Without weather or under a year long, so not among the homes on which rivals were scored.
OTHER_HOMES = ("annex42-*", "ausgrid-*", "nem12-*", "ukdale-*")
SCORED_DAYS = 730


@dataclass(frozen=True)
class Subject:
    home: Home
    table: DayTable
    starter: Model


def subjects(folder):
    homes = {name: public_home(name, folder) for name in home_names()}

    @cache
    def starter(teachers):
        demand = train_starter_demand([homes[name][1] for name in teachers])
        return msgspec.structs.replace(starter_model(), demand=demand)

    def teachers_of(name):
        data_set = name.split("-")[0]
        return tuple(n for n in home_names(*OPENLY_LICENSED) if not n.startswith(data_set))

    return {name: Subject(*homes[name], starter(teachers_of(name))) for name in homes}


def replayed(homes, results, **options):
    """Write each home's backtest into `results`, as `dayshape backtest --json` prints it."""
    results.mkdir()
    for name, subject in homes.items():
        table = subject.table.rows(0, SCORED_DAYS)
        replay = backtest(table, subject.home, subject.starter, **options)
        lines = msgspec.json.Encoder().encode_lines(replay.forecasts)
        (results / f"{name}.jsonl").write_bytes(lines)
    return results


def show(title, table):
    print(f"\n{title}\n{table.round(3).to_string()}", flush=True)


def main(folder, scratch):
    everyone = subjects(folder)
    others = {name: everyone[name] for name in home_names(*OTHER_HOMES)}
    homes = {name: subject for name, subject in everyone.items() if name not in others}
    score_all = runpy.run_path(str(HOMES.parent / "tools" / "score_backtest.py"))["score_all"]

    midnight = replayed(homes, scratch / "midnight")
    show("Issued at midnight", by_home := score_all(HOMES, midnight))
    show("Other homes, at midnight", score_all(HOMES, replayed(others, scratch / "others")))
    tables = {
        "midnight": by_home,
        "noon": score_all(HOMES, replayed(homes, scratch / "noon", issued="noon"), "noon"),
        "days 3 to 28": score_all(HOMES, midnight, span=(3, 28)),
        "never retrained": score_all(HOMES, replayed(homes, scratch / "fixed", retrain_days=9999)),
        "paper's method": score_all(HOMES, replayed(homes, scratch / "paper", method="paper")),
    }
    pooled = pd.DataFrame({name: table.loc["all"] for name, table in tables.items()}).T
    show("Pooled", pooled.assign(worst_home=[table.daily_mae.max() for table in tables.values()]))
    show("After each home's second year", later_years(homes))
    show("The rest of today, as a ratio to the midnight forecast's error", during_the_day(homes))
    smart = {name: everyone[name] for name in home_names("smartstar-*")}
    show("Trained on May, classes right in June and July", paper_protocol(smart))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary), Path(temporary))
