"""Train every home of a fleet, a few at a time, so that memory does not grow with their number.

A home's model is stored as soon as it is ready, with a fingerprint of what it was trained on.
That is all there is to skipping unchanged homes and to resuming after an interruption.
"""

import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import Final, Literal, NamedTuple

import msgspec

from dayshape.analysis.model import Model, decode_model, find_model
from dayshape.config.loading import load_config
from dayshape.errors import UserError
from dayshape.fleet.home_job import HomeJob, HomeResult, fingerprint, release, snapshot
from dayshape.fleet.homes import HOME_CONFIG, explained
from dayshape.fleet.workers import Workers
from dayshape.records.updates import DAYS_FOR_OWN_MODEL
from dayshape.storage.files import write_atomically
from dayshape.storage.history import HISTORY_FILE
from dayshape.storage.models import ModelStore

# A worker that finishes a home finds the next one waiting.
HOMES_PER_WORKER: Final = 3
_RECOUNT_S: Final = 5
_FINGERPRINT_FILE: Final = "trained-on"
_HOME_FAULTS: Final = (UserError, OSError, sqlite3.Error)


class HomeReport(NamedTuple):
    folder: Path
    outcome: Literal["trained", "unchanged", "waiting", "broken"]
    reason: str = ""
    model: Model | None = None


class _Pending(NamedTuple):
    folder: Path
    state_dir: Path
    fingerprint: str


class FleetTraining:
    def __init__(
        self,
        workers: Callable[[], AbstractContextManager[Workers]],
        now: datetime,
        *,
        skip_unchanged: bool = True,
        least_days: int = DAYS_FOR_OWN_MODEL,
    ) -> None:
        self._workers, self._now, self._skip_unchanged = workers, now, skip_unchanged
        self._release, self._least_days = release(), least_days

    def run(self, folders: Sequence[Path]) -> Iterator[HomeReport]:
        """Yield one report for each home, as it is done."""
        to_do, interrupted = deque(folders), dict[Path, str]()
        while to_do:
            yield from self._until_workers_fail(to_do, interrupted)
        # Each alone, since any one of them may be what killed a worker.
        for folder in interrupted:
            again: dict[Path, str] = {}
            yield from self._until_workers_fail(deque([folder]), again)
            if again:
                yield HomeReport(folder, "broken", f"its worker failed twice: {again[folder]}")

    def _until_workers_fail(
        self, to_do: deque[Path], interrupted: dict[Path, str]
    ) -> Iterator[HomeReport]:
        running: dict[Future[bytes], _Pending] = {}
        with self._workers() as workers:
            room, counted_s, are_alive = 0, float("-inf"), True
            while running or (to_do and are_alive):
                if time.monotonic() - counted_s > _RECOUNT_S:
                    room = HOMES_PER_WORKER * max(workers.capacity(), 1)
                    counted_s = time.monotonic()
                if to_do and are_alive and len(running) < room:
                    folder = to_do.popleft()
                    try:
                        if report := self._start(folder, workers, running):
                            yield report
                    except BrokenExecutor as error:
                        interrupted[folder], are_alive = repr(error), False
                    continue
                for future in wait(running, _RECOUNT_S, FIRST_COMPLETED).done:
                    pending = running.pop(future)
                    if fault := "it was cancelled" if future.cancelled() else future.exception():
                        interrupted[pending.folder], are_alive = repr(fault), False
                    else:
                        yield _finish(pending, future.result())

    def _start(
        self, folder: Path, workers: Workers, running: dict[Future[bytes], _Pending]
    ) -> HomeReport | None:
        """Hand a home to the workers, or else return why there is no need or no way."""
        try:
            if not (folder / HOME_CONFIG).exists():
                raise UserError(f"{folder} has no {HOME_CONFIG}. If it is no home, move it away")
            config = load_config(folder / HOME_CONFIG)
            state_dir, home = config.state_dir, config.home
            if not (state_dir / HISTORY_FILE).exists():
                return HomeReport(folder, "waiting", "it has sent no readings yet")
            previous, _ = find_model(state_dir)
            job = HomeJob(
                release=self._release,
                now=self._now,
                least_days=self._least_days,
                name=home.name,
                timezone=home.timezone.key,
                country=home.country,
                history=snapshot(state_dir / HISTORY_FILE),
                previous=previous,
            )
            pending = _Pending(folder, state_dir, fingerprint(job))
            record = state_dir / _FINGERPRINT_FILE
            trained_on = record.read_bytes() if record.exists() else None
        except _HOME_FAULTS as error:
            return HomeReport(folder, "broken", explained(error))
        if self._skip_unchanged and trained_on == _record(pending, previous):
            return HomeReport(folder, "unchanged", model=previous)
        running[workers.submit(msgspec.msgpack.encode(job))] = pending
        return None


def _finish(pending: _Pending, answer: bytes) -> HomeReport:
    result = msgspec.msgpack.decode(answer, type=HomeResult)
    if result.outcome != "trained":
        return HomeReport(pending.folder, result.outcome, result.reason)
    try:
        model = decode_model(result.model)
        ModelStore(pending.state_dir).install(result.model)
        write_atomically(pending.state_dir / _FINGERPRINT_FILE, _record(pending, model))
    except _HOME_FAULTS as error:
        return HomeReport(pending.folder, "broken", str(error))
    return HomeReport(pending.folder, "trained", model=model)


def _record(pending: _Pending, model: Model) -> bytes:
    """The id is part of it, so that a home whose model was lost is trained again."""
    return f"{model.id} {pending.fingerprint}\n".encode()
