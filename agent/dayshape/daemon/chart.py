"""Publish a picture of today and tomorrow, drawn by a child process after new forecasts."""

import logging
import time
from typing import Final

import msgspec

from dayshape.daemon.children import Child, Outcome
from dayshape.daemon.extension import Context, Extension
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.records.messages import Message
from dayshape.report.requests import ChartRequest, can_draw_chart

log = logging.getLogger(__name__)

# matplotlib's first run lists the system's fonts, which is slow on an SD card.
_TIMEOUT_S: Final = 180
# A burst of results costs one picture, of the last of them.
_REST_S: Final = 5
_RETRY_S: Final = 600


class Chart(Extension):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._is_possible = can_draw_chart()
        self._request = b""
        self._due_s: float | None = None
        self._rested_s = float("-inf")
        self._child: Child | None = None
        self._problem: str | None = None

    def on_results(self, result: AnalysisResult) -> None:
        if self._is_possible and result.outlook:
            today, tomorrow, *_ = result.outlook.days
            zone = self.context.config.home.timezone.key
            request = ChartRequest(timezone=zone, today=today, tomorrow=tomorrow)
            self._request, self._due_s = msgspec.json.encode(request), time.monotonic()

    def tick(self, now_s: float) -> None:
        if self._child:
            if outcome := self._child.outcome:
                self._child, self._rested_s = None, time.monotonic() + _REST_S
                self._finish(outcome)
        elif self._due_s is not None and time.monotonic() >= max(self._due_s, self._rested_s):
            self._due_s = None
            self._child = Child(["dayshape.report.chart"], self._request, _TIMEOUT_S, niceness=10)

    def describe(self, health: Health) -> None:
        if self._problem:
            health.problems.append(self._problem)

    def stop(self) -> None:
        if self._child:
            self._child.kill()

    def _finish(self, outcome: Outcome) -> None:
        if outcome.failure is None:
            self._problem = None
            picture = Message(self.context.topics.chart, outcome.output)
            self.context.outbox.publish_if_changed(picture)
            return
        self._problem = f"The chart could not be drawn: {outcome.failure}"
        log.error("%s", self._problem)
        self._due_s = self._due_s or time.monotonic() + _RETRY_S
