"""Serve the page, the results as JSON, a health check and Prometheus metrics."""

import logging
import threading
from collections.abc import Callable
from http import HTTPStatus
from typing import Final

import msgspec

from dayshape.config.requests import request_for
from dayshape.config.schema import Config
from dayshape.daemon.clock import Clock, Timer
from dayshape.daemon.extensions import Context, Extension
from dayshape.daemon.jobs import PAGE, Job
from dayshape.daemon.web_server import Query, Reply, Server, plain
from dayshape.publishing.curve import STEPS_MINUTES, load_curve
from dayshape.publishing.metrics import CONTENT_TYPE, format_metrics
from dayshape.publishing.sensors import Current
from dayshape.records.days import DayReport
from dayshape.records.forecasts import Outlook
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult, PageRequest
from dayshape.report import NEEDS_EXTRA, can_render_page

log = logging.getLogger(__name__)

WAIT_S: Final = 25
# The other connections stay free for the health check.
MAX_WAITING: Final = 8
# Results come hourly. Should they stop, the page must not go on calling an old day tomorrow.
MAX_AGE_S: Final = 3700
# A page left open, as on a wall tablet, reloads itself.
_RELOAD: Final = {"Refresh": "1800"}
_HTML: Final = "text/html; charset=utf-8"
# Health is reported each minute, so a longer silence means that the daemon's loop is stuck.
_STUCK_S: Final = 180


class Page:
    """Drawn on demand, and kept in memory until it is outdated.

    `reply` runs on the server's threads. The daemon's own thread never takes the lock.
    """

    def __init__(self, config: Config, clock: Clock) -> None:
        self._config, self._clock = config, clock
        self.is_possible = can_render_page()
        self.problem: str | None = None
        self._lock, self._waiting = threading.Lock(), threading.BoundedSemaphore(MAX_WAITING)
        self._job, self._life = Job(PAGE, clock), Timer(clock)
        self._gzipped: bytes | None = None
        self._shown: tuple[str, ...] = ()

    def show_problems(self, problems: list[str]) -> None:
        """Keep the top of the page in step with `health`, but for a failure to draw it."""
        shown = tuple(problem for problem in problems if problem != self.problem)
        if shown != self._shown:
            self._shown, self._job.is_wanted = shown, True

    def outdate(self) -> None:
        self._job.is_wanted, self.problem = True, None

    def stop(self) -> None:
        self.is_possible = False
        self._job.stop()

    def reply(self) -> Reply:
        if not self.is_possible:
            return plain(HTTPStatus.NOT_IMPLEMENTED, NEEDS_EXTRA)
        with self._lock:
            self._collect()
            if self._life.is_over:
                self._job.is_wanted = True
            if self._job.is_due:
                self._gzipped = None
                self._life.start(MAX_AGE_S)
                now_s = self._clock.now_s()
                self._job.start(request_for(PageRequest, self._config, now_s, problems=self._shown))
        if self._job.is_running and self._waiting.acquire(blocking=False):
            self._job.wait(WAIT_S)
            self._waiting.release()
        with self._lock:
            self._collect()
            if self._gzipped:
                return Reply(HTTPStatus.OK, self._gzipped, _HTML, _RELOAD, is_gzipped=True)
            if self._job.problem and not self._job.is_running:
                return plain(HTTPStatus.INTERNAL_SERVER_ERROR, self._job.problem)
        return plain(
            HTTPStatus.SERVICE_UNAVAILABLE,
            "The page is being drawn, and will appear in a moment.",
            {"Retry-After": "3", "Refresh": "3"},
        )

    def _collect(self) -> None:
        if outcome := self._job.collect():
            self._gzipped = None if outcome.failure else outcome.output
            self.problem = self._job.problem


class Web(Extension):
    """The server's threads read only whole records that the daemon's thread has finished."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.config.web
        assert settings
        self._page = Page(context.config, context.clock)
        self._health: Health | None = None
        self._health_life = Timer(context.clock)
        self._outlook: Outlook | None = None
        self._day: DayReport | None = None
        routes: dict[str, Callable[[Query], Reply]] = {
            "/": lambda _: self._page.reply(),
            "/forecast/today": lambda _: self._result(lambda now: now.today),
            "/forecast/tomorrow": lambda _: self._result(lambda now: now.tomorrow),
            "/forecast/curve": self._curve,
            "/day": lambda _: _json(self._day) if self._day else _not_yet("No day has ended yet."),
            "/health": lambda _: self._check(),
            "/metrics": lambda _: self._metrics(),
        }
        self._server = Server(settings, routes)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        log.info("Serving http://%s:%d/.", host, settings.port)

    def on_results(self, result: AnalysisResult) -> None:
        self._outlook, self._day = result.outlook, result.days[-1] if result.days else None
        self._page.outdate()

    def describe(self, health: Health) -> None:
        if problem := self._page.problem:
            health.problems.append(problem)
        if not self._page.is_possible:
            health.notes.append(NEEDS_EXTRA)

    def on_health(self, health: Health) -> None:
        self._health = health
        self._health_life.start(_STUCK_S)
        self._page.show_problems(health.problems)

    def stop(self) -> None:
        self._server.stop()
        self._page.stop()

    def _current_health(self) -> Health | None:
        return None if self._health_life.is_over else self._health

    def _check(self) -> Reply:
        if (health := self._current_health()) is None:
            return plain(HTTPStatus.SERVICE_UNAVAILABLE, "The daemon is starting, or is stuck.")
        status = HTTPStatus.OK if health.state == "ok" else HTTPStatus.SERVICE_UNAVAILABLE
        return _json(health, status)

    def _result(self, pick: Callable[[Current], object]) -> Reply:
        """An optimiser must not be handed a forecast that has gone stale."""
        latest, health = self.context.latest, self._current_health()
        if not (health and (now := latest.current(health)) and now.today):
            reason = latest.result and latest.result.no_outlook_reason
            return _not_yet(f"There is no current forecast. {reason or 'See /health.'}")
        if record := pick(now):
            return _json(record)
        return _not_yet("A net flow has no curve, since its solar would be counted twice.")

    def _curve(self, query: Query) -> Reply:
        config = self.context.config
        step = query.get("step", str(config.curve.step_minutes))
        if step not in map(str, STEPS_MINUTES):
            return plain(HTTPStatus.BAD_REQUEST, "step must be 15, 30 or 60, in minutes.")
        if int(step) == config.curve.step_minutes:
            return self._result(lambda now: now.curve)
        return self._result(lambda _: load_curve(self._outlook, config.home.timezone, int(step)))

    def _metrics(self) -> Reply:
        name = self.context.config.home.name
        text = format_metrics(name, self._current_health(), self._outlook, self._day)
        return Reply(HTTPStatus.OK, text.encode(), CONTENT_TYPE)


def _json(record: object, status: HTTPStatus = HTTPStatus.OK) -> Reply:
    return Reply(status, msgspec.json.encode(record), "application/json")


def _not_yet(reason: str) -> Reply:
    return plain(HTTPStatus.SERVICE_UNAVAILABLE, reason)
