"""The one way to run a child process, whose crash, hang or memory costs the daemon nothing."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Final, NamedTuple

import msgspec

from dayshape.daemon.clock import Clock, Timer
from dayshape.records.readings import HOUR_S

log = logging.getLogger(__name__)


class Task(NamedTuple):
    """A module that reads a JSON request on standard input, and answers on standard output."""

    module: str
    failed: str  # how a failure is introduced
    timeout_s: float
    first_retry_s: float  # it doubles with each failure in a row
    last_retry_s: float
    niceness: int = 5
    least_apart_s: float = 0  # between starts, so that a burst of wishes costs one more run


ANALYSIS: Final = Task("dayshape.analysis.job", "The analysis job failed", 120, 2, 600)
TRAINING: Final = Task("dayshape.training.gate", "Training failed", 900, 600, 12 * HOUR_S, 19)
INSTALLING: Final = Task("dayshape.training.gate", "Installing a model failed", 900, 5, HOUR_S)
# matplotlib's first run lists the system's fonts, which is slow on an SD card.
CHART: Final = Task(
    "dayshape.report.chart", "The chart could not be drawn", 180, 600, HOUR_S, 10, 5
)
PAGE: Final = Task("dayshape.report.page", "The page could not be drawn", 180, 10, 60)
WEATHER: Final = Task(
    "dayshape.importing.open_meteo", "The weather could not be fetched", 600, 300, 3 * HOUR_S, 10
)
STATISTICS: Final = Task(
    "dayshape.home_assistant.statistics", "Statistics could not be read", 1800, 60, HOUR_S, 10, 60
)
SET_UP: Final = Task("dayshape", "The add-on could not take up its settings", 7200, 300, HOUR_S, 0)


class Failure(NamedTuple):
    time_s: float
    cause: str
    exit_code: int | None = None


class _Child(subprocess.Popen[bytes]):
    def wait(self, timeout: float | None = None) -> int:
        """Once its pipes have closed it is ending. A timed wait would poll, by sleeping."""
        return super().wait()


class Job:
    """Runs a task when it is wanted, one child at a time. One that fails stays wanted."""

    def __init__(self, task: Task, clock: Clock, on_end: Callable[[], None] = lambda: None) -> None:
        self._task, self._clock, self._on_end = task, clock, on_end
        self.is_wanted = self.is_running = False
        self.failure: Failure | None = None  # until a run succeeds
        self._process: _Child | None = None
        self._outcome: bytes | Failure = b""
        self._has_ended = threading.Event()
        self._rest, self._retry, self._retry_s = Timer(clock), Timer(clock), 0.0

    @property
    def problem(self) -> str | None:
        return f"{self._task.failed}: {failure.cause}." if (failure := self.failure) else None

    @property
    def is_due(self) -> bool:
        return self.is_wanted and not self.is_running and self._rest.is_over and self._retry.is_over

    def want(self) -> None:
        self.is_wanted = True

    def start(self, request: object, *flags: str) -> None:
        self.is_wanted, self.is_running = False, True
        self._has_ended.clear()
        self._rest.start(self._task.least_apart_s)
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        environment.pop("NOTIFY_SOCKET", None)
        try:
            self._process = _Child(
                # -P keeps the working folder off the import path.
                [sys.executable, "-P", "-m", self._task.module, *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
                start_new_session=True,  # Ctrl-C is the daemon's to handle
            )
        except OSError as error:
            self._end(Failure(self._clock.now_s(), f"it could not be started: {error}"))
            return
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, self._task.niceness)
        arguments = self._process, msgspec.json.encode(request, enc_hook=str)
        threading.Thread(target=self._watch, args=arguments, daemon=True).start()

    def wait(self, timeout_s: float | None = None) -> None:
        if self.is_running:
            self._has_ended.wait(timeout_s)

    def collect(self) -> bytes | None:
        """Return the output of a child that has just ended well, and note any other's failure."""
        if not (self.is_running and self._has_ended.is_set()):
            return None
        outcome, self._outcome, self.is_running, task = self._outcome, b"", False, self._task
        if not isinstance(outcome, Failure):
            self.forgive()
            return outcome
        self.failure, self.is_wanted = outcome, True
        self._retry_s = min(max(2 * self._retry_s, task.first_retry_s), task.last_retry_s)
        self._retry.start(self._retry_s)
        log.error("%s Trying again in %.0f s.", self.problem, self._retry_s)
        return None

    def forgive(self) -> None:
        """Neither show the last failure any longer, nor back off from it."""
        self.failure, self._retry_s = None, 0
        self._retry.start(0)

    def stop(self) -> None:
        if self._process:
            self._process.kill()

    def _watch(self, process: _Child, request: bytes) -> None:
        try:
            output, errors = process.communicate(request, self._task.timeout_s)
        except subprocess.TimeoutExpired:
            with process:
                process.kill()
            self._end(Failure(self._clock.now_s(), f"it hung for {self._task.timeout_s:.0f} s"))
            return
        code, lines = process.returncode, errors.decode(errors="replace").strip().splitlines()
        cause = lines[-1].removeprefix("Error: ")[:1000] if lines else f"it exited with {code}"
        if code < 0:
            cause = f"it was killed by signal {-code}"
        self._end(Failure(self._clock.now_s(), cause.rstrip("."), code) if code else output)

    def _end(self, outcome: bytes | Failure) -> None:
        self._outcome = outcome
        self._has_ended.set()
        self._on_end()
