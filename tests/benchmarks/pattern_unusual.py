"""How many real days are called unusual, and how many days with an added load are caught.

    python -m tests.benchmarks.pattern_unusual FOLDER [PATTERN...]

The model is trained on the real days. Then a simulated fault is added to every 20th day at once,
so that the threshold has to bear the earlier faults. Every judged day after the 14th counts.
"""

import re
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from dayshape.analysis.base_load import base_loads
from dayshape.analysis.days import report_rows
from dayshape.analysis.model import starter_model
from dayshape.arrays import SLOT_CENTRES_H
from dayshape.cli.options import print_table
from dayshape.forecast.issue import hindcast
from dayshape.storage.history import read_history
from dayshape.training.trainer import train_model
from tests.benchmarks.homes import home_names
from tests.support.day_tables import public_home

STEP_W = 80
EVERY = 20
FIRST_ROWS = (14, 24)
# The hours of each fault, and its power as a multiple of the day's mean load.
FAULTS = {"+50% flat": (0, 24, 0.5), "Night": (0, 6, 2.0), "Afternoon": (13, 16, 6.0)}


def names_the_hours(reason, start, end):
    """Each end may be an hour out."""
    hours = re.search(r"(\d\d):00-(\d\d):00", reason)
    named = map(int, hours.groups()) if hours else (0, 24)
    return all(abs(said - true) <= 1 for said, true in zip(named, (start, end), strict=True))


def score_home(name, folder):
    """Return the share of real days flagged, then each fault's caught, and caught with hours."""
    home, table = public_home(name, folder)
    with read_history(Path(folder, name, "state")) as history:
        model = train_model(history, home, starter_model(), datetime.now(UTC))
    judged = np.flatnonzero(table.judged)

    def reports(days, rows):
        expected = hindcast(model.forecaster(), days.series(home.country))
        return report_rows(days, expected, model, rows)

    real = reports(table, judged[FIRST_ROWS[0] :])
    shares = [np.mean([report.unusual for report in real])]
    mean_wh = table.imports_w.mean(axis=1, keepdims=True) / 12
    for start, end, multiple in FAULTS.values():
        during = (start < SLOT_CENTRES_H) & (end > SLOT_CENTRES_H)
        reasons = []
        for first in FIRST_ROWS:
            rows, energy_wh = judged[first::EVERY], table.energy_wh.copy()
            energy_wh[rows] += multiple * mean_wh[rows] * during * table.known[rows]
            faulty = replace(table, energy_wh=energy_wh)
            reasons += [report.reason for report in reports(faulty, rows)]
        caught = list(filter(None, reasons))
        right = sum(names_the_hours(reason, start, end) for reason in caught)
        shares += [len(caught) / len(reasons), right / len(reasons)]
    return shares, len(real)


def score_changes(name, folder):
    """Return the changes reported in a real year, and the share of added steps dated to 3 days."""
    _, table = public_home(name, folder)
    temperature_c = table.temperature_c

    def starts(added_w):
        hourly_w = table.measured_hourly_w + added_w[:, None]
        _, changes = base_loads(hourly_w, table.net, temperature_c, table.first_date)
        return {table.row_of(change.since) for change in changes.values()}

    rows, days = np.flatnonzero(table.judged), np.arange(len(table))
    dated = [
        any(abs(start - step) <= 3 for start in starts(STEP_W * (days >= step)))
        for step in rows[28:-21:14]
    ]
    return len(starts(0 * days)) * 365 / len(rows), np.mean(dated)


def main(folder, *patterns):
    names = home_names(*patterns)
    shares, days = zip(*(score_home(name, folder) for name in names), strict=True)
    shares = [*shares, np.mean(shares, axis=0), np.average(shares, axis=0, weights=days)]
    print_table(
        ["Home", ">Real days", *(f">{text}" for name in FAULTS for text in (name, "with hours"))],
        (
            [name, *(f"{share:.1%}" for share in row)]
            for name, row in zip([*names, "mean of homes", "mean of days"], shares, strict=True)
        ),
        "Days called unusual",
    )
    changes = [score_changes(name, folder) for name in names]
    changes.append(np.mean(changes, axis=0))
    print_table(
        ["Home", ">Reported a year", f">Steps of {STEP_W} W found in 3 weeks"],
        (
            [name, f"{yearly:.1f}", f"{found:.0%}"]
            for name, (yearly, found) in zip([*names, "mean of homes"], changes, strict=True)
        ),
        "Lasting changes in base load",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
