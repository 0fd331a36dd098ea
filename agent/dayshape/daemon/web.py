"""Serve the page, a health check and Prometheus metrics."""

import logging
import time
from http import HTTPStatus
from typing import Final

import msgspec

from dayshape.daemon.extension import Context, Extension
from dayshape.daemon.web_page import Page
from dayshape.daemon.web_server import Reply, Server, plain
from dayshape.publishing.metrics import CONTENT_TYPE, format_metrics
from dayshape.records.days import DayReport
from dayshape.records.forecasts import Outlook
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.report.requests import NEEDS_EXTRA

log = logging.getLogger(__name__)

# Health is reported each minute, so a longer silence means that the daemon's loop is stuck.
_STUCK_S: Final = 180


class Web(Extension):
    """The server's threads read only whole records that the daemon's thread has finished."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.config.web
        assert settings
        self._page = Page(context.config, context.clock)
        self._health: Health | None = None
        self._health_s = 0.0
        self._outlook: Outlook | None = None
        self._day: DayReport | None = None
        routes = {"/": self._page.reply, "/health": self._check, "/metrics": self._metrics}
        self._server = Server(settings, routes)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        log.info("Serving http://%s:%d/ with /health and /metrics.", host, settings.port)

    def on_results(self, result: AnalysisResult) -> None:
        self._outlook, self._day = result.outlook, result.days[-1] if result.days else None
        self._page.outdate()

    def describe(self, health: Health) -> None:
        if problem := self._page.problem:
            health.problems.append(problem)
        if not self._page.is_possible:
            health.notes.append(NEEDS_EXTRA)

    def on_health(self, health: Health) -> None:
        self._health_s, self._health = time.monotonic(), health

    def stop(self) -> None:
        self._server.stop()
        self._page.stop()

    def _current_health(self) -> Health | None:
        return self._health if time.monotonic() - self._health_s < _STUCK_S else None

    def _check(self) -> Reply:
        if (health := self._current_health()) is None:
            return plain(HTTPStatus.SERVICE_UNAVAILABLE, "The daemon is starting, or is stuck.")
        status = HTTPStatus.OK if health.state == "ok" else HTTPStatus.SERVICE_UNAVAILABLE
        return Reply(status, msgspec.json.encode(health), "application/json")

    def _metrics(self) -> Reply:
        name = self.context.config.home.name
        text = format_metrics(name, self._current_health(), self._outlook, self._day)
        return Reply(HTTPStatus.OK, text.encode(), CONTENT_TYPE)
