"""The served page: rendered on demand by one child at a time, and kept in memory until outdated."""

import logging
import threading
import time
from http import HTTPStatus
from typing import Final

import msgspec

from dayshape.config.requests import request_for
from dayshape.config.schema import Config
from dayshape.daemon.children import Child, Outcome
from dayshape.daemon.clock import Clock
from dayshape.daemon.web_server import Reply, plain
from dayshape.records.jobs import JobRequest
from dayshape.report.requests import NEEDS_EXTRA, can_render_page

log = logging.getLogger(__name__)

RENDER_TIMEOUT_S: Final = 180
WAIT_S: Final = 25
# The other connections stay free for the health check.
MAX_WAITING: Final = 8
RETRY_S: Final = 10
# Results come hourly. Should they stop, the page must not go on calling an old day tomorrow.
MAX_AGE_S: Final = 3700
# A page left open, as on a wall tablet, reloads itself.
_RELOAD: Final = {"Refresh": "1800"}
_FAILED: Final = "The page could not be drawn"


class Page:
    """`reply` runs on the server's threads. The daemon's own thread never takes the lock."""

    def __init__(self, config: Config, clock: Clock) -> None:
        self._config, self._clock = config, clock
        self.is_possible = can_render_page()
        self.problem: str | None = None
        self._lock, self._waiting = threading.Lock(), threading.BoundedSemaphore(MAX_WAITING)
        self._child: Child | None = None
        self._kept: Outcome | None = None
        self._is_outdated = True
        self._expires_s = 0.0

    def outdate(self) -> None:
        self._is_outdated, self.problem = True, None

    def stop(self) -> None:
        self.is_possible = False
        if child := self._child:
            child.kill()

    def reply(self) -> Reply:
        if not self.is_possible:
            return plain(HTTPStatus.NOT_IMPLEMENTED, NEEDS_EXTRA)
        with self._lock:
            self._collect()
            if self._child is None and (self._is_outdated or time.monotonic() > self._expires_s):
                self._start()
            child, kept = self._child, self._kept
        if kept is None and child and self._waiting.acquire(blocking=False):
            deadline_s = time.monotonic() + WAIT_S
            while child.outcome is None and time.monotonic() < deadline_s:
                time.sleep(0.02)
            self._waiting.release()
            with self._lock:
                self._collect()
            kept = child.outcome
        return _reply(kept)

    def _start(self) -> None:
        request = request_for(JobRequest, self._config, self._clock.now_s())
        self._is_outdated, self._expires_s = False, time.monotonic() + MAX_AGE_S
        self._kept = None
        self._child = Child(
            ["dayshape.report.page"], msgspec.json.encode(request), RENDER_TIMEOUT_S
        )

    def _collect(self) -> None:
        if self._child and (outcome := self._child.outcome):
            self._child, self._kept = None, outcome
            self.problem = outcome.failure and f"{_FAILED}: {outcome.failure}"
            if self.problem:
                self._expires_s = time.monotonic() + RETRY_S
                log.error("%s", self.problem)


def _reply(outcome: Outcome | None) -> Reply:
    if outcome is None:
        return plain(
            HTTPStatus.SERVICE_UNAVAILABLE,
            "The page is being drawn, and will appear in a moment.",
            {"Retry-After": "3", "Refresh": "3"},
        )
    if outcome.failure:
        return plain(HTTPStatus.INTERNAL_SERVER_ERROR, f"{_FAILED}: {outcome.failure}")
    return Reply(
        HTTPStatus.OK, outcome.output, "text/html; charset=utf-8", _RELOAD, is_gzipped=True
    )
