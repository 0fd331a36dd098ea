"""The errors of `fleet forecast` on fleets of corpus homes, as ratios to the 7-day mean's.

    python -m tests.benchmarks.fleet_forecast FOLDER [denver|london|refit|citylearn]...

imports the homes into FOLDER, and forecasts each day from the 29th at its own midnight, and at
noon the day before. Observed weather stands in for its forecast, with the backtest's error.
Denver's homes are test homes, on which nothing is chosen. Their sunshine is derived from their
own roofs, so they are scored without it too.
"""

import sys
from dataclasses import replace
from datetime import datetime, time, timedelta

import numpy as np

from dayshape.analysis.model import starter_model
from dayshape.analysis.table import stored_dates
from dayshape.config.loading import load_config
from dayshape.fleet.forecast import error_range, replay
from dayshape.fleet.total import gather_total, usual_place
from dayshape.fleet.workers import HomeBatch
from dayshape.forecast.model import SUN
from dayshape.forecast.series import trailing_mean
from dayshape.storage.history import read_history
from tests.benchmarks.homes import corpus_homes, imported_home

FLEETS = {
    "denver": ("test", "sundance", 1),
    "london": ("train", "london", 6),
    "refit": ("train", "refit", 1),
    "citylearn": ("train", "citylearn", 1),
}


def fleet_series(folder, use, prefix, every):
    names = [name for name in corpus_homes(use) if name.startswith(prefix)][::every]
    folders = [imported_home(name, folder).parent for name in names]
    config = load_config(folders[0] / "dayshape.yaml")
    with read_history(config.state_dir) as history:
        _, last = stored_dates(history, config.home.timezone)
    now = datetime.combine(last + timedelta(1), time(), config.home.timezone)
    total = gather_total(HomeBatch(folders, 1), usual_place(folders), now)
    return total.homes, total.series[: total.series.row_of(now.date())]


def scores(series, ahead_h):
    past = replay(series, starter_model().forecaster(), ahead_h, has_forecast=True)
    means_kw, rows = trailing_mean(series.kwh, 7), np.arange(28, len(series) - 1)
    baseline_kw = np.where(np.arange(24) < 24 - ahead_h, means_kw[rows - 1], means_kw[rows - 2])
    known = np.isfinite(series.kwh[rows] + past.expected_kw[rows] + baseline_kw).all(axis=1)
    rows, actual_kw = rows[known], series.kwh[rows[known]]
    ours, baseline = past.expected_kw[rows] - actual_kw, baseline_kw[known] - actual_kw
    ranges = [error_range(series, past, row, ahead_h)[1:] for row in rows]
    of_day, of_hours = map(np.array, zip(*ranges, strict=True))
    return (
        f"{len(rows):5}{np.sqrt((ours**2).mean() / (baseline**2).mean()):8.3f}"
        f"{np.abs(ours.sum(1)).mean() / np.abs(baseline.sum(1)).mean():7.3f}"
        f"{ours.sum() / actual_kw.sum():+8.2%}"
        f"{((of_day[:, 0] <= -ours.sum(1)) & (-ours.sum(1) <= of_day[:, 1])).mean():11.1%}"
        f"{((of_hours[:, 0] <= -ours) & (-ours <= of_hours[:, 1])).mean():12.1%}"
    )


def main(folder, *fleets):
    print(f"{'Fleet':26}Homes Issued    Days  Hourly  Daily    Bias  Days held  Hours held")
    for name in fleets or FLEETS:
        homes, series = fleet_series(folder, *FLEETS[name])
        cases = {name: series}
        if np.isfinite(series.observed_weather[..., SUN]).any():
            sunless = np.where(np.arange(4) == SUN, np.nan, series.observed_weather)
            cases[f"{name}, without sunshine"] = replace(series, observed_weather=sunless)
        for label, case in cases.items():
            for issued, ahead_h in (("midnight", 0), ("noon", 12)):
                print(f"{label:26}{homes:5} {issued:9}{scores(case, ahead_h)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
