"""The child that trains or takes a model, as the daemon sees it."""

import logging
from datetime import datetime
from typing import Final

import msgspec

from dayshape.config.requests import request_for
from dayshape.daemon.children import Child
from dayshape.daemon.extension import Context
from dayshape.records.health import Health
from dayshape.records.updates import Attempt, Outcome, Source, UpdateRequest

log = logging.getLogger(__name__)

TIMEOUT_S: Final = 900
LOWEST_PRIORITY: Final = 19


class ModelJob:
    """Runs one child at a time, and waits twice as long after each failure in a row."""

    def __init__(
        self, context: Context, source: Source, first_retry_s: float, max_retry_s: float
    ) -> None:
        self._context, self._source = context, source
        self._first_retry_s, self._max_retry_s = first_retry_s, max_retry_s
        self._child: Child | None = None
        self._failure: Attempt | None = None
        self._retry_s = self._not_before_s = 0.0

    @property
    def may_start(self) -> bool:
        return self._child is None and self._context.clock.steady_s() >= self._not_before_s

    def start(self, now_s: float, model: bytes | None, *, niceness: int) -> None:
        request = request_for(UpdateRequest, self._context.config, now_s, model=model)
        self._child = Child(
            ["dayshape.training.job"], msgspec.json.encode(request), TIMEOUT_S, niceness=niceness
        )

    def collect(self) -> Attempt | None:
        """Return the verdict of a child that has just ended, or else how it failed."""
        if self._child is None or (outcome := self._child.outcome) is None:
            return None
        self._child = None
        if outcome.failure is None:
            self._failure, self._retry_s = None, 0
            attempt = msgspec.json.decode(outcome.output, type=Attempt)
            log.log(
                logging.WARNING if attempt.outcome == "refused" else logging.INFO, "%s", attempt
            )
            return attempt
        self._retry_s = min(max(2 * self._retry_s, self._first_retry_s), self._max_retry_s)
        self._not_before_s = self._context.clock.steady_s() + self._retry_s
        self._failure = self.attempt("failed", outcome.failure.rstrip("."))
        log.error("%s Trying again in %.0f s.", self._failure, self._retry_s)
        return self._failure

    def attempt(self, outcome: Outcome, reason: str) -> Attempt:
        context = self._context
        time = datetime.fromtimestamp(context.clock.now_s(), context.config.home.timezone)
        return Attempt(time=time, source=self._source, outcome=outcome, reason=reason)

    def describe(self, health: Health) -> None:
        if self._failure:
            health.problems.append(str(self._failure))
            health.add_attempts([self._failure])

    def stop(self) -> None:
        if self._child:
            self._child.kill()
