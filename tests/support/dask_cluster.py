"""A real `dask scheduler` and `dask worker`s on loopback, without dashboards."""

import subprocess
import sys
from contextlib import contextmanager

import distributed

from tests.support.mosquitto import free_port

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask_cluster(folder, workers):
    """Yield the scheduler's address, and the processes: the scheduler first."""
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    worker = ["worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", str(folder)]
    with (folder / "dask.log").open("w") as log:
        processes = [
            subprocess.Popen([*DASK, *command, *LOOPBACK], stderr=log, cwd=folder)
            for command in [["scheduler", "--port", str(port)], *[worker] * workers]
        ]
    try:
        with distributed.Client(address, timeout=60) as client:
            client.wait_for_workers(workers, timeout=60)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
