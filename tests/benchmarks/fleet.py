"""The CPU and memory of `fleet forecast` and `fleet train`, on simulated homes of a year each.

    python -m tests.benchmarks.fleet forecast [HOMES]...
    python -m tests.benchmarks.fleet train [--dask] [--all] [HOMES]...

Ten different homes are repeated. CPU counts the command, its workers and any Dask scheduler, all
on this machine. Training is timed on the night after an earlier run.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from dayshape.analysis.model import current_model, encode_model, with_id
from dayshape.fleet.homes import FleetHomes
from dayshape.fleet.training import train_fleet
from dayshape.fleet.workers import HomeBatch
from dayshape.storage.history import HISTORY_FILE
from dayshape.storage.models import ModelStore
from tests.support.daemon import BERLIN, COMMAND
from tests.support.dask_cluster import dask_cluster
from tests.support.fleet import server_config
from tests.support.models import store_days

KINDS = 10
TICKS_PER_S = os.sysconf("SC_CLK_TCK")
# Runs a command, and then prints its own thread's CPU, which bounds a cluster.
MEASURED = (
    "import atexit, sys, time; from dayshape.cli.main import main;"
    "atexit.register(lambda: print(time.process_time())); main()"
)


def cpu_s(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / TICKS_PER_S


def first_homes(folder, is_trained):
    homes, now = FleetHomes(folder), datetime.now(UTC)
    for seed in range(KINDS):
        store_days(folder, 366, until=now.date() + timedelta(1), seed=seed)
        homes.describe(gateway := f"{seed:032x}", BERLIN.key, None)
        (folder / "state" / HISTORY_FILE).rename(homes.folder_of(gateway) / HISTORY_FILE)
    if is_trained:
        list(train_fleet(HomeBatch(homes.folders(), 1), now - timedelta(1), 14, True))
    return homes.folders()


def repeated(kinds, folder, count):
    for number in range(count):
        homes, gateway = FleetHomes(folder), f"{number:032x}"
        shutil.copytree(kinds[number % KINDS], homes.folder_of(gateway), copy_function=os.link)
        homes.describe(gateway, BERLIN.key, None)
        if (model := current_model(homes.folder_of(gateway))).home:
            content = encode_model(with_id(replace(model, home=gateway)))
            ModelStore(homes.folder_of(gateway)).install(content)
    return server_config(folder)


def measured(arguments, cluster):
    """Return CPU seconds in all and of the command itself, and the largest process's MiB."""
    before_s = sum(map(cpu_s, cluster))
    command = [COMMAND[0], "-c", MEASURED, "fleet", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    own_s = float(process.stdout.read().split()[-1])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    all_s = usage.ru_utime + usage.ru_stime + sum(map(cpu_s, cluster)) - before_s
    return all_s, own_s, usage.ru_maxrss / 1024


def main(job, *words):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    counts = [int(word) for word in words if word.isdigit()] or [200, 2000]
    options = ["--all"] * ("--all" in words)
    print(f"{'Command':12} Homes  CPU ms a home  Homes a core-hour  Command's ms  Largest MiB")
    with tempfile.TemporaryDirectory() as scratch:
        kinds = first_homes(Path(scratch), job == "train")
        for count in counts:
            config = repeated(kinds, folder := Path(tempfile.mkdtemp(dir=scratch)), count)
            dask = dask_cluster(folder, 1) if "--dask" in words else nullcontext((None, []))
            with dask as (address, cluster):
                where = ["--scheduler", address] if address else ["--workers", 1]
                all_s, own_s, mib = measured([job, "-c", config, *options, *where], cluster)
            print(
                f"{' '.join([job, *options]):12}{count:6}{1000 * all_s / count:15.1f}"
                f"{3600 * count / all_s:19,.0f}{1000 * own_s / count:14.1f}{mib:13.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
