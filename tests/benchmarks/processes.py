"""Measure processes from outside, and print what was found."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from dayshape.config.loading import load_config
from dayshape.config.requests import AnalysisRequest, request_for
from dayshape.records.readings import DAY_S, local_date

ONE_THREAD = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
# A child starts with its parent's peak memory, so a small process does the starting.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[2], sys.argv[2:]), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=open(sys.argv[1], "w"))
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    peak_mib: float


def cost(*arguments, request=b"", runs=5):
    """Return the least CPU time and the peak memory of `python ARGUMENTS`."""
    costs = []
    with tempfile.NamedTemporaryFile("r") as figures:
        for _ in range(runs):
            launch = [sys.executable, "-S", "-c", _LAUNCHER, figures.name, sys.executable]
            done = subprocess.run(
                [*launch, *map(str, arguments)], input=request, env=ONE_THREAD, capture_output=True
            )
            assert done.returncode == 0, done.stderr.decode()
            costs.append(Cost(*map(float, Path(figures.name).read_text().split())))
    return Cost(min(run.seconds for run in costs), max(run.peak_mib for run in costs))


def job_cost(config_path, now_s=None):
    """Return the cost of the analysis job at its heaviest: a day's report and the forecasts."""
    config, now_s = load_config(config_path), now_s or time.time()
    yesterday = local_date(now_s - DAY_S, config.home.timezone)
    request = request_for(AnalysisRequest, config, now_s, first_day=yesterday, last_day=yesterday)
    return cost("-m", "dayshape.analysis.job", request=msgspec.json.encode(request, enc_hook=str))


def proc_number(pid, file, name):
    return int(re.search(rf"^{name}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.M)[1])


def resident_mib(pid):
    return proc_number(pid, "status", "VmRSS") / 1024


def cpu_s(pid):
    """Return the CPU time of a process's threads, without its children's."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def print_rows(*rows):
    """Print a Markdown table whose first row is its header."""
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
