"""`fleet train` on simulated homes of a year each, on a real Dask cluster on loopback.

    python -m tests.benchmarks.fleet [HOMES]

Every run retrains all homes from the same previous models, as on an ordinary night. Two workers
can only be twice as fast with two idle cores, so the table also shows what else was running.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.daemon import COMMAND
from tests.support.dask_cluster import dask_cluster
from tests.support.fleet import simulated_fleet

TICKS_PER_S = os.sysconf("SC_CLK_TCK")


def cpu_s(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / TICKS_PER_S


def machine_busy_s():
    user, nice, system, _, _, *other = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + sum(other)) / TICKS_PER_S


def resident_mib(process):
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def timed_run(config, homes, address, cluster):
    """Return seconds, our CPU seconds, others' CPU seconds, and MiB after 25% and 95% of homes."""
    command = [*COMMAND, "fleet", "train", "-c", config, "--all", "--scheduler", address]
    started_s, busy_s, cluster_s = time.monotonic(), machine_busy_s(), sum(map(cpu_s, cluster))
    driver = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    memory_mib, done = [], 0
    for line in driver.stderr:
        if b" trained: " not in line:
            sys.stderr.buffer.write(line)
        elif (done := done + 1) in (homes // 4, homes * 19 // 20):
            memory_mib.append(sum(map(resident_mib, [driver, *cluster])))
    _, status, usage = os.wait4(driver.pid, 0)
    assert (status, done) == (0, homes)
    ours_s = usage.ru_utime + usage.ru_stime + sum(map(cpu_s, cluster)) - cluster_s
    return time.monotonic() - started_s, ours_s, machine_busy_s() - busy_s - ours_s, *memory_mib


def main(homes):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as Dask's nanny does for its workers
    with tempfile.TemporaryDirectory() as scratch:
        config, _ = simulated_fleet(Path(scratch, "fleet"), homes, 365)
        subprocess.run([*COMMAND, "fleet", "train", "-c", config], capture_output=True, check=True)
        print("Workers  Seconds  Speed-up  Homes/core-hour  Others' CPU s  MiB at 25%  MiB at 95%")
        first_s = None
        for workers in (1, 2):
            folder = shutil.copytree(config.parent, Path(scratch, str(workers)))
            os.sync()
            with dask_cluster(folder, workers) as (address, cluster):
                seconds, ours_s, others_s, early_mib, late_mib = timed_run(
                    folder / config.name, homes, address, cluster
                )
            first_s = first_s or seconds
            print(
                f"{workers:7}{seconds:9.1f}{first_s / seconds:10.2f}{3600 * homes / ours_s:17,.0f}"
                f"{others_s:15.1f}{early_mib:12.0f}{late_mib:12.0f}"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
