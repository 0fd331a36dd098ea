"""Serve the page, the results as JSON, a health check and Prometheus metrics."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from http import HTTPStatus
from typing import Final

import msgspec

from dayshape.config.requests import PageRequest, request_for
from dayshape.config.schema import Config
from dayshape.daemon.clock import Clock, Timer
from dayshape.daemon.extensions import Context, Extension
from dayshape.daemon.jobs import PAGE, Job
from dayshape.daemon.web_server import Query, Reply, Server, plain
from dayshape.publishing.curve import STEPS_MINUTES, load_curve
from dayshape.publishing.sensors import Current
from dayshape.records.jobs import AnalysisResult, Health
from dayshape.records.readings import SourceHealth
from dayshape.records.results import Accuracy, DayReport, Forecast, Outlook
from dayshape.report import NEEDS_EXTRA, can_render_page

log = logging.getLogger(__name__)

WAIT_S: Final = 25
MAX_WAITING: Final = 8  # the other connections stay free for the health check
# Results come hourly. Should they stop, the page must not go on calling an old day tomorrow.
MAX_AGE_S: Final = 3700
_RELOAD: Final = {"Refresh": "1800"}  # for a page left open, as on a wall tablet
_SOON: Final = {"Retry-After": "3", "Refresh": "3"}
# Health is reported each minute, so a longer silence means that the daemon's loop is stuck.
_STUCK_S: Final = 180

CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES: Final = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Sample = tuple[str, float | None, str]  # its name, its value and its help


class Page:
    """Drawn on demand, and kept in memory until it is outdated.

    `reply` runs on the server's threads. The daemon's own thread never takes the lock.
    """

    def __init__(self, config: Config, clock: Clock) -> None:
        self._config, self._clock = config, clock
        self.is_possible, self.job = can_render_page(), Job(PAGE, clock)
        self._lock, self._waiting = threading.Lock(), threading.BoundedSemaphore(MAX_WAITING)
        self._life = Timer(clock)
        self._gzipped: bytes | None = None
        self._shown: tuple[str, ...] = ()

    def show_problems(self, problems: list[str]) -> None:
        """Keep the top of the page in step with `health`, but for a failure to draw it."""
        shown = tuple(problem for problem in problems if problem != self.job.problem)
        if shown != self._shown:
            self._shown, self.job.is_wanted = shown, True

    def outdate(self) -> None:
        """An earlier failure goes too, or it would stay in `health` until somebody looked."""
        self.job.want()
        self.job.forgive()

    def reply(self) -> Reply:
        if not self.is_possible:
            return plain(HTTPStatus.NOT_IMPLEMENTED, NEEDS_EXTRA)
        with self._lock:
            self._gzipped = self.job.collect() or self._gzipped
            if self._life.is_over:
                self.job.want()
            if self.job.is_due:
                self._gzipped, now_s = None, self._clock.now_s()
                self._life.start(MAX_AGE_S)
                self.job.start(request_for(PageRequest, self._config, now_s, problems=self._shown))
        if self.job.is_running and self._waiting.acquire(blocking=False):
            self.job.wait(WAIT_S)
            self._waiting.release()
        with self._lock:
            self._gzipped = self.job.collect() or self._gzipped
            if self._gzipped:
                return Reply(
                    HTTPStatus.OK, self._gzipped, "text/html; charset=utf-8", _RELOAD, True
                )
            if (problem := self.job.problem) and not self.job.is_running:
                return plain(HTTPStatus.INTERNAL_SERVER_ERROR, problem)
        return plain(HTTPStatus.SERVICE_UNAVAILABLE, "The page is being drawn. One moment.", _SOON)


class WebRoutes(Extension):
    """The server's threads read only whole records that the daemon's thread has finished."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert self.config.web
        self._page, self._health_life = Page(self.config, self.clock), Timer(self.clock)
        self._health: Health | None = None
        self._outlook: Outlook | None = None
        self._day: DayReport | None = None
        self._curve_in: Callable[[int], object] = lambda _step_minutes: None
        routes: dict[str, Callable[[Query], Reply]] = {
            "/": lambda _: self._page.reply(),
            "/forecast/today": lambda _: self._result(lambda now: now.today),
            "/forecast/tomorrow": lambda _: self._result(lambda now: now.tomorrow),
            "/forecast/curve": self._curve,
            "/day": lambda _: _json(self._day, "No day has ended yet."),
            "/health": lambda _: self._check(),
            "/metrics": lambda _: self._metrics(),
        }
        self._server = Server(self.config.web, routes)
        host, port = self.config.web.host, self.config.web.port
        log.info("Serving http://%s:%d/.", f"[{host}]" if ":" in host else host, port)

    def on_results(self, result: AnalysisResult) -> None:
        self._outlook, self._day = result.outlook, result.days[-1] if result.days else None
        self._curve_in = cache(partial(load_curve, result.outlook, self.zone))
        self._page.outdate()

    def describe(self, health: Health) -> None:
        health.problems += filter(None, [self._page.job.problem])
        if not self._page.is_possible:
            health.notes.append(NEEDS_EXTRA)

    def on_health(self, health: Health) -> None:
        self._health = health
        self._health_life.start(_STUCK_S)
        self._page.show_problems(health.problems)

    def stop(self) -> None:
        self._server.stop()
        self._page.is_possible = False  # a request under way must start no child
        self._page.job.stop()

    def _current_health(self) -> Health | None:
        return None if self._health_life.is_over else self._health

    def _check(self) -> Reply:
        reply = _json(health := self._current_health(), "The daemon is starting, or is stuck.")
        if health and health.state != "ok":
            return reply._replace(status=HTTPStatus.SERVICE_UNAVAILABLE)
        return reply

    def _result(self, pick: Callable[[Current], object]) -> Reply:
        """An optimiser must not be handed a forecast that has gone stale."""
        health, result = self._current_health(), self.analyst.result
        if health and (now := self.analyst.current(health)) and now.today:
            return _json(pick(now), "A net flow has no curve: its solar would be counted twice.")
        reason = (result and result.no_outlook_reason) or "See /health."
        return plain(HTTPStatus.SERVICE_UNAVAILABLE, f"There is no current forecast. {reason}")

    def _curve(self, query: Query) -> Reply:
        step = query.get("step", str(self.config.curve.step_minutes))
        if step not in map(str, STEPS_MINUTES):
            return plain(HTTPStatus.BAD_REQUEST, "step must be 15, 30 or 60, in minutes.")
        return self._result(lambda _: self._curve_in(int(step)))

    def _metrics(self) -> Reply:
        name = self.config.home.name
        text = format_metrics(name, self._current_health(), self._outlook, self._day)
        return Reply(HTTPStatus.OK, text.encode(), CONTENT_TYPE)


def _json(record: object, reason_if_none: str) -> Reply:
    if record is None:
        return plain(HTTPStatus.SERVICE_UNAVAILABLE, reason_if_none)
    return Reply(HTTPStatus.OK, msgspec.json.encode(record), "application/json")


def format_metrics(
    home_name: str, health: Health | None, outlook: Outlook | None, day: DayReport | None
) -> str:
    """Return Prometheus's text format. An unknown value is left out, never zero."""
    families: dict[str, str] = {}

    def add(samples: Iterable[Sample], **labels: str) -> None:
        pairs = {"home": home_name, **labels}.items()
        listed = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in pairs)
        for ending, value, help_text in samples:
            name, kind = f"dayshape_{ending}", "counter" if ending.endswith("_total") else "gauge"
            if value is not None:
                families.setdefault(name, f"# HELP {name} {help_text}\n# TYPE {name} {kind}\n")
                families[name] += f"{name}{{{listed}}} {value:.15g}\n"

    is_healthy = health is not None and health.state == "ok"
    add([("healthy", is_healthy, "1 if the daemon is running and nothing is wrong.")])
    if health:
        add(_of_health(health))
        for number, source in enumerate(health.sources):
            # Several sources may read one topic, and a series must not appear twice.
            add(
                _of_source(source, health), source=str(number), kind=source.kind, topic=source.topic
            )
        if health.model:
            add([("model_info", 1, "The id of the serving model.")], id=health.model.id)
        for issued, accuracy in health.forecast_error.items():
            add(_of_accuracy(accuracy), issued=issued)
    for name, forecast in zip(("today", "tomorrow"), outlook.days if outlook else (), strict=False):
        add(_of_forecast(forecast), day=name)
    add(_of_day(day) if day else ())
    return "".join(families.values())


def _of_health(health: Health) -> Iterator[Sample]:
    analysed_s = health.analysed_at.timestamp() if health.analysed_at else None
    trained_s = int(health.model.created_at.timestamp()) if health.model else None
    yield "problems", len(health.problems), "How many things are wrong now."
    yield "unknown_messages_total", health.unknown_messages, "Messages that no source reads."
    yield "rejected_commands_total", health.rejected_commands, "Commands that were ignored."
    yield "analysis_timestamp_seconds", analysed_s, "When the last analysis ended."
    yield "model_created_timestamp_seconds", trained_s, "When the serving model was trained."


def _of_source(source: SourceHealth, health: Health) -> Iterator[Sample]:
    last_s = None if source.age_s is None else round(health.time.timestamp() - source.age_s)
    yield "source_up", source.state == "ok", "1 if the source is delivering readings."
    yield "source_accepted_total", source.accepted, "Readings accepted since the daemon started."
    yield "source_rejected_total", source.rejected, "Messages rejected since the daemon started."
    yield "source_last_reading_timestamp_seconds", last_s, "When its last reading was accepted."


def _of_accuracy(accuracy: Accuracy) -> Iterator[Sample]:
    yield "forecast_error_kwh", accuracy.mae_kwh, "Mean absolute error of recent daily forecasts."
    yield "baseline_error_kwh", accuracy.baseline_mae_kwh, "The same error for the 7-day mean."


def _of_forecast(forecast: Forecast) -> Iterator[Sample]:
    yield "forecast_energy_kwh", forecast.energy_kwh, "The day's expected total."
    yield "forecast_low_kwh", forecast.low_kwh, "The lower end of its 80% range."
    yield "forecast_high_kwh", forecast.high_kwh, "The upper end of its 80% range."
    yield "forecast_remaining_kwh", forecast.remaining_kwh, "The part of it still to come."


def _of_day(day: DayReport) -> Iterator[Sample]:
    yield "day_energy_kwh", day.energy_kwh, "The latest finished day's total."
    yield "day_coverage_ratio", day.coverage, "The share of that day that was measured."
    yield "day_base_load_watts", day.base_load_w, "That day's base load."
    yield "day_pattern", day.pattern, "The id of that day's pattern."
    yield "day_unusual", day.unusual, "1 if that day was unusual."
