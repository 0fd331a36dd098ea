"""Where homes are trained: on local processes, or on a Dask cluster."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, Final, NamedTuple

from dayshape.errors import UserError
from dayshape.fleet.home_job import run_home_job

CONNECT_TIMEOUT_S: Final = 10
WORKER_TIMEOUT_S: Final = 60


class Workers(NamedTuple):
    submit: Callable[[bytes], Future[bytes]]  # raises BrokenExecutor when a worker has died
    capacity: Callable[[], int]  # how many homes can be trained at once just now


@contextmanager
def local_workers(count: int | None) -> Iterator[Workers]:
    count = count or len(os.sched_getaffinity(0))
    # Not forked, since the MQTT connection and the progress bar have threads.
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent)
    try:
        yield Workers(lambda parcel: pool.submit(run_home_job, parcel), lambda: count)
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it: a pool's workers would wait for ever."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def dask_workers(scheduler: str) -> Iterator[Workers]:
    try:
        import distributed
    except ImportError:
        raise UserError("--scheduler needs Dask: pip install 'dayshape[fleet]'") from None
    # It logs a traceback for each lost connection, which we report in one line.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    dask: Any = distributed  # its client is untyped
    try:
        client = dask.Client(scheduler, timeout=CONNECT_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise UserError(
            f"--scheduler {scheduler}: no Dask scheduler answers there ({error}). Give the "
            "address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_S)
        except TimeoutError:
            raise UserError(
                f"--scheduler {scheduler}: it has no workers. Start some with `dask worker`."
            ) from None
        submit = partial(_submit_to_dask, client, client.get_executor(pure=False))
        yield Workers(submit, lambda: sum(client.nthreads().values()))


def _submit_to_dask(client: Any, executor: Executor, parcel: bytes) -> Future[bytes]:
    """As a task's argument, a parcel would stay in Dask's logs of its last thousand messages."""
    try:
        on_cluster = client.scatter(parcel, hash=False, direct=False, timeout=WORKER_TIMEOUT_S)
        return executor.submit(run_home_job, on_cluster)
    except (OSError, CancelledError) as error:
        raise BrokenExecutor(str(error)) from error
