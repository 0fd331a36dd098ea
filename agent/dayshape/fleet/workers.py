"""Run a job on every home, on local processes or on a Dask cluster.

A job takes a home as a parcel, so a cluster needs no shared disk; local workers pack their own.
Only a few homes are under way at a time, so memory does not grow with their number.
"""

import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeVar

from msgspec import Struct

from dayshape.analysis.model import Model, decode_model, starter_model
from dayshape.config.schema import HomeSettings
from dayshape.errors import UserError
from dayshape.fleet.homes import HOME_FAULTS, TRAINED_ON_FILE, config_of, explained
from dayshape.storage.history import HISTORY_FILE, History, in_memory, open_read_only
from dayshape.storage.models import ModelStore, read_limited

CONNECT_TIMEOUT_S: Final = 10
WORKER_TIMEOUT_S: Final = 60
# A worker that finishes a home finds the next one waiting.
HOMES_PER_WORKER: Final = 3
# A cluster may gain workers while all the others are busy.
RECOUNT_S: Final = 5


class Parcel(Struct, kw_only=True):
    """A home's files, unread: the command has one thread, and the workers are many."""

    release: str
    home: HomeSettings
    state_dir: Path
    history: bytes  # empty if it has none
    models: list[bytes]  # newest first
    trained_on: bytes

    def open_history(self) -> History:
        return in_memory(self.state_dir / HISTORY_FILE, self.history)

    def model(self) -> Model:
        for content in self.models:
            with suppress(UserError):
                return decode_model(content)
        return starter_model()


class Broken(NamedTuple):
    """Why a job could not be done for a home."""

    reason: str


Result = TypeVar("Result")
HomeJob = Callable[[Parcel], Result]
# How to hand a home to the workers, and how many of them there are just now.
_Pool = tuple[Callable[[HomeJob[Any], Path], futures.Future[Any]], Callable[[], int]]


@cache
def release() -> str:
    """Name all that a result depends on besides its home."""
    return f"{version('dayshape')} with {starter_model().id}"


def pack_home(folder: Path) -> Parcel:
    config = config_of(folder)
    state_dir, image = config.state_dir, b""
    if (state_dir / HISTORY_FILE).exists():
        with open_read_only(state_dir / HISTORY_FILE) as history:
            image = history.image() if history.version else b""
    trained_on = state_dir / TRAINED_ON_FILE
    return Parcel(
        release=release(),
        home=config.home,
        state_dir=state_dir,
        history=image,
        models=[read_limited(path) for path in ModelStore(state_dir).installed()],
        trained_on=trained_on.read_bytes() if trained_on.exists() else b"",
    )


def _run_job(job: HomeJob[Result], home: Parcel | Path) -> Result | Broken:
    """This is what runs on a worker. No fault of one home's escapes it."""
    try:
        parcel = pack_home(home) if isinstance(home, Path) else home
        if parcel.release != release():
            raise UserError(
                f"the worker has dayshape {release()}, not {parcel.release}. Install the same on "
                "it, and restart it"
            )
        return job(parcel)
    except Exception as error:
        return Broken(explained(error))


@dataclass(frozen=True)
class HomeBatch:
    """Homes, and who works on them: a Dask scheduler, or local processes, one a core by default."""

    folders: Sequence[Path]
    processes: int | None = None
    scheduler: str | None = None

    def run(self, job: HomeJob[Result]) -> Iterator[tuple[Path, Result | Broken]]:
        """Yield each home's result as it is done."""
        to_do, lost = deque(self.folders), list[Path]()
        while to_do:
            lost += yield from self._until_a_worker_fails(job, to_do)
        # Each alone, since any one of them may be what killed a worker.
        for folder in lost:
            if causes := (yield from self._until_a_worker_fails(job, deque([folder]))):
                yield folder, Broken(f"its worker failed twice: {causes[folder]}")

    def _until_a_worker_fails(
        self, job: HomeJob[Result], to_do: deque[Path]
    ) -> Generator[tuple[Path, Result | Broken], None, dict[Path, str]]:
        """Return the homes that were lost with it, each with the cause."""
        running, lost = dict[futures.Future[Any], Path](), dict[Path, str]()
        pool = _dask_pool(self.scheduler) if self.scheduler else _local_pool(self.processes)
        with pool as (submit, count):
            while running or (to_do and not lost):
                room = HOMES_PER_WORKER * max(count(), 1)
                while to_do and not lost and len(running) < room:
                    folder = to_do.popleft()
                    try:
                        running[submit(job, folder)] = folder
                    except (futures.BrokenExecutor, futures.CancelledError, OSError) as error:
                        lost[folder] = repr(error)
                for future in futures.wait(running, RECOUNT_S, futures.FIRST_COMPLETED).done:
                    folder = running.pop(future)
                    if fault := "it was cancelled" if future.cancelled() else future.exception():
                        lost[folder] = repr(fault)
                    else:
                        yield folder, future.result()
        return lost


@contextmanager
def _local_pool(count: int | None) -> Iterator[_Pool]:
    count = count or len(os.sched_getaffinity(0))
    # Not forked, since the MQTT connection and the progress bar have threads.
    pool = futures.ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent)
    try:
        yield lambda job, folder: pool.submit(_run_job, job, folder), lambda: count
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
def _dask_pool(scheduler: str) -> Iterator[_Pool]:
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

    def submit(job: HomeJob[Any], folder: Path) -> futures.Future[Any]:
        try:
            parcel = pack_home(folder)
        except HOME_FAULTS as error:
            return executor.submit(Broken, explained(error))
        # As a task's argument, a parcel would stay in Dask's logs of its last thousand messages.
        try:
            on_cluster = client.scatter(parcel, hash=False, direct=False, timeout=WORKER_TIMEOUT_S)
        except (futures.CancelledError, OSError):
            raise  # a lost worker, whose homes go to the others
        except Exception as error:  # Dask gives a worker's failure to unpickle no type of its own
            raise UserError(
                f"--scheduler {scheduler}: a worker cannot read what it is sent ({error}). Install "
                f"dayshape {release()} on each, and restart them."
            ) from error
        return executor.submit(_run_job, job, on_cluster)

    with client:
        executor: futures.Executor = client.get_executor(pure=False)
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_S)
        except TimeoutError:
            raise UserError(
                f"--scheduler {scheduler}: it has no workers. Start some with `dask worker`."
            ) from None
        yield submit, lambda: sum(client.nthreads().values())
