"""Fitting and training on annex42-low against R's mclust, and training on ten years.

    python -m tests.benchmarks.pattern_speed FOLDER [MCLUST_DAYS]

Times are CPU times on one core. The ten years are annex42-low repeated with noise.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import date
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from scipy.stats import norm

from dayshape.arrays import SLOT_CENTRES_H
from dayshape.cli.options import print_table
from dayshape.patterns.mixture import fit_mixtures
from tests.benchmarks.homes import HOMES, imported_home
from tests.support.day_tables import public_home, stored_home

HOME = "annex42-low"


def mean_log_likelihood(mixtures, power_w):
    """Score the order that BIC chose, from its parameters alone, as mclust is scored."""
    gaussians = norm.pdf(SLOT_CENTRES_H, mixtures.means_h[..., None], mixtures.sigmas_h[..., None])
    flat = np.maximum(1 - mixtures.weights.sum(axis=1, keepdims=True), 0) / 24
    density = np.einsum("dk,dkt->dt", mixtures.weights, gaussians) + flat
    return np.mean(np.average(np.log(density), axis=1, weights=power_w))


def run_dayshape(*arguments):
    """Return the least CPU seconds of three runs of a command, and its peak MiB."""
    runs = []
    for _ in range(3):
        # A child's own peak would start from this process's size.
        command = ["/usr/bin/time", "-f", "%U %S %M", sys.executable, "-m", "dayshape", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        user_s, system_s, peak_kib = map(float, done.stderr.split()[-3:])
        runs.append((user_s + system_s, peak_kib / 1024))
    return min(runs)


def compare_fitters(table, mclust_days):
    """Print the table, and return mclust's milliseconds a day."""
    script, meter = HOMES.parent / "tools" / "mclust_fit.R", HOMES / HOME / "meter.csv.gz"
    mclust = json.loads(subprocess.check_output(["Rscript", script, meter, str(mclust_days)]))
    rows = [["mclust", f"{mclust['ms_per_day']:.2f}", "1", f"{mclust['log_likelihood']:.4f}"]]
    power_w, step_h = table.imports_w[:mclust_days], table.step_h[:mclust_days]
    for method in ("default", "paper"):
        times_ms = []
        for _ in range(3):
            started_s = time.process_time()
            mixtures = fit_mixtures(power_w, step_h, method)
            times_ms.append(1000 * (time.process_time() - started_s) / len(power_w))
        likelihood = mean_log_likelihood(mixtures, power_w)
        ratio = mclust["ms_per_day"] / min(times_ms)
        rows.append([method, f"{min(times_ms):.2f}", f"{ratio:.0f}", f"{likelihood:.4f}"])
    headers = ["Fitter", ">ms a day", ">Times faster", ">Log-likelihood"]
    print_table(headers, rows, f"Fitting {mclust_days} days")
    return mclust["ms_per_day"]


def main(folder, mclust_days=1095):
    _, table = public_home(HOME, folder)
    mclust_ms = compare_fitters(table, int(mclust_days))
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        histories = {HOME: (imported_home(HOME, folder), len(table.power_w))}
        for name, days in (("one year", 365), ("ten years", 3652)):
            noise = np.random.default_rng(0).normal(1, 0.05, (days, 288))
            power_w = np.resize(table.power_w, (days, 288)) * noise
            histories[name] = stored_home(Path(scratch, name), power_w, date(2010, 1, 1)), days
        for name, (config, days) in histories.items():
            seconds, peak_mib = run_dayshape("train", "-c", config, "--out", Path(scratch, "model"))
            ratio = mclust_ms * days / 1000 / seconds
            rows.append([name, f"{seconds:.2f}", f"{peak_mib:.0f}", f"{ratio:.1f}"])
    headers = ["History", ">CPU s", ">Peak MiB", ">Times faster than mclust's fitting"]
    print_table(headers, rows, "The whole `dayshape train` process")


if __name__ == "__main__":
    main(*sys.argv[1:])
