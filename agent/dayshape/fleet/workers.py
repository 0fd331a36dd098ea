"""Run a job on every home, on local processes or on a Dask cluster.

A home travels as a parcel, so a worker needs no shared disk. Only a few are under way at a time,
so memory does not grow with their number.
"""

import logging
import multiprocessing
import os
import signal
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeVar

from msgspec import Struct

from dayshape.analysis.model import Model, decode_model, starter_model
from dayshape.config.loading import load_config
from dayshape.config.schema import Home
from dayshape.errors import UserError
from dayshape.fleet.homes import HOME_CONFIG, explained
from dayshape.storage.history import FORMAT_VERSION, HISTORY_FILE, History, empty_history
from dayshape.storage.models import ModelStore, read_limited

CONNECT_TIMEOUT_S: Final = 10
WORKER_TIMEOUT_S: Final = 60
# A worker that finishes a home finds the next one waiting.
HOMES_PER_WORKER: Final = 3
TRAINED_ON_FILE: Final = "trained-on"
HOME_FAULTS: Final = (UserError, OSError, sqlite3.Error)
_RECOUNT_S: Final = 5

Result = TypeVar("Result")


class Parcel(Struct, kw_only=True):
    """A home's files, unread: the command has one thread, and the workers are many."""

    release: str
    home: Home
    state_dir: Path
    history: bytes  # empty if it has none
    models: list[bytes]  # newest first
    trained_on: bytes

    def open_history(self) -> History:
        if not self.history:
            return empty_history(self.state_dir)
        database = sqlite3.connect(":memory:")
        database.deserialize(self.history)
        history = History(database, self.state_dir / HISTORY_FILE)
        if history.version == FORMAT_VERSION:
            return history
        with history:
            return history.draft() if history.version else empty_history(self.state_dir)

    def model(self) -> Model:
        for content in self.models:
            with suppress(UserError):
                return decode_model(content)
        return starter_model()


class Broken(NamedTuple):
    """Why a job could not be done for a home."""

    reason: str


class Workers(NamedTuple):
    # Raises BrokenExecutor when a worker has died.
    submit: Callable[[Callable[[Parcel], Any], Parcel], Future[Any]]
    capacity: Callable[[], int]  # how many homes can be worked on at once just now


StartWorkers = Callable[[], AbstractContextManager[Workers]]


@cache
def release() -> str:
    """Name all that a result depends on besides its home."""
    return f"{version('dayshape')} with {starter_model().id}"


def pack_home(folder: Path) -> Parcel:
    if not (folder / HOME_CONFIG).exists():
        raise UserError(f"{folder} has no {HOME_CONFIG}. If it is no home, move it away")
    config = load_config(folder / HOME_CONFIG)
    history, trained_on = config.state_dir / HISTORY_FILE, config.state_dir / TRAINED_ON_FILE
    return Parcel(
        release=release(),
        home=config.home,
        state_dir=config.state_dir,
        history=_snapshot(history) if history.exists() and history.stat().st_size else b"",
        models=[read_limited(path) for path in ModelStore(config.state_dir).installed()],
        trained_on=trained_on.read_bytes() if trained_on.exists() else b"",
    )


def _snapshot(path: Path) -> bytes:
    """Return a consistent copy of a history, which the collector may be writing."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
        database.execute("PRAGMA schema_version")  # a damaged file fails here, and says why
        image = database.serialize()
    # These two bytes say "write-ahead log", which a database in memory cannot have.
    return b"".join((image[:18], b"\x01\x01", memoryview(image)[20:]))


def run_job(job: Callable[[Parcel], Result], parcel: Parcel) -> Result | Broken:
    """This is what runs on a worker, local or not. No fault of one home's escapes it."""
    if parcel.release != release():
        return Broken(
            f"the worker has dayshape {release()}, not {parcel.release}. Install the same on it, "
            "and restart it"
        )
    try:
        return job(parcel)
    except Exception as error:
        return Broken(explained(error))


def each_home(
    start: StartWorkers, job: Callable[[Parcel], Result], folders: Sequence[Path]
) -> Iterator[tuple[Path, Result | Broken]]:
    """Yield each home's result as it is done."""
    to_do, interrupted = deque(folders), dict[Path, str]()
    while to_do:
        yield from _until_workers_fail(start, job, to_do, interrupted)
    # Each alone, since any one of them may be what killed a worker.
    for folder in interrupted:
        again: dict[Path, str] = {}
        yield from _until_workers_fail(start, job, deque([folder]), again)
        if again:
            yield folder, Broken(f"its worker failed twice: {again[folder]}")


def _until_workers_fail(
    start: StartWorkers,
    job: Callable[[Parcel], Result],
    to_do: deque[Path],
    interrupted: dict[Path, str],
) -> Iterator[tuple[Path, Result | Broken]]:
    running: dict[Future[Result | Broken], Path] = {}
    with start() as workers:
        room, counted_s, are_alive = 0, float("-inf"), True
        while running or (to_do and are_alive):
            if time.monotonic() - counted_s > _RECOUNT_S:
                room, counted_s = HOMES_PER_WORKER * max(workers.capacity(), 1), time.monotonic()
            if to_do and are_alive and len(running) < room:
                folder = to_do.popleft()
                try:
                    running[workers.submit(job, pack_home(folder))] = folder
                except BrokenExecutor as error:
                    interrupted[folder], are_alive = repr(error), False
                except HOME_FAULTS as error:
                    yield folder, Broken(explained(error))
                continue
            for future in wait(running, _RECOUNT_S, FIRST_COMPLETED).done:
                folder = running.pop(future)
                if fault := "it was cancelled" if future.cancelled() else future.exception():
                    interrupted[folder], are_alive = repr(fault), False
                else:
                    yield folder, future.result()


@contextmanager
def local_workers(count: int | None) -> Iterator[Workers]:
    count = count or len(os.sched_getaffinity(0))
    # Not forked, since the MQTT connection and the progress bar have threads.
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent)
    try:
        yield Workers(lambda job, parcel: pool.submit(run_job, job, parcel), lambda: count)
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


def _submit_to_dask(
    client: Any, executor: Executor, job: Callable[[Parcel], Any], parcel: Parcel
) -> Future[Any]:
    """As a task's argument, a parcel would stay in Dask's logs of its last thousand messages."""
    try:
        on_cluster = client.scatter(parcel, hash=False, direct=False, timeout=WORKER_TIMEOUT_S)
        return executor.submit(run_job, job, on_cluster)
    except (OSError, CancelledError) as error:
        raise BrokenExecutor(str(error)) from error
