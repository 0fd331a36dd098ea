"""The topics beside the results themselves: readings, announcements, the curve and the chart."""

import logging
from datetime import date
from functools import cache
from typing import Final

import msgspec

from dayshape.config.requests import request_for
from dayshape.daemon.clock import Timer
from dayshape.daemon.extensions import Context, Extension
from dayshape.daemon.jobs import CHART, Job
from dayshape.errors import UserError
from dayshape.publishing.announcements import set_away, set_extra, upcoming
from dayshape.publishing.topics import Message, ReadingFeed
from dayshape.records.forecasts import Announcements
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult, ChartRequest
from dayshape.records.readings import HOUR_S, SLOT_S, local_date
from dayshape.report import can_draw_chart
from dayshape.storage.history import ANNOUNCEMENTS_STATE
from dayshape.storage.unsaved import Unsaved

log = logging.getLogger(__name__)

_LOG_EVERY_S: Final = 60
# A burst of results costs one picture, of the last of them.
_CHART_REST_S: Final = 5


class Readings(Extension):
    """Publishes `reading/5min` and `reading/hour` from what has been stored."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        zone = context.config.home.timezone
        self._feeds = {"5min": ReadingFeed(SLOT_S, zone), "hour": ReadingFeed(HOUR_S, zone)}

    def on_saved(self, saved: Unsaved) -> None:
        context = self.context
        changed_s, house_day = saved.slot_starts_s(), cache(context.recorder.house_day)
        for name, feed in self._feeds.items():
            feed.note_changes(changed_s)
            for start_s, payload in feed.finished(context.clock.now_s(), house_day):
                if feed.length_s == HOUR_S:
                    weather = context.recorder.weather_hour(start_s - start_s % HOUR_S)
                    for quantity in ("temperature_c", "humidity_pct", "wind_speed_ms"):
                        value = getattr(weather, quantity)
                        payload[quantity] = None if value is None else round(value, 2)
                context.outbox.publish_if_changed(
                    context.topics.message(f"reading/{name}", payload)
                )


class Announcer(Extension):
    """Takes `set/away` and `set/extra`, stores them, and publishes what stands."""

    max_waiting_messages = 400  # a script may send a year of dates at once

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._commands = {
            context.topics["set/away"]: set_away,
            context.topics["set/extra"]: set_extra,
        }
        self.subscriptions = list(self._commands)
        self._shown_on: date | None = None
        self._rejected = 0
        self._last_rejection: str | None = None
        self._log_pace = Timer(context.clock)

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        context, known = self.context, self._known()
        try:
            if retained:
                raise UserError("It was retained, and so could be stale. Send it without retain.")
            if len(payload) > self.max_payload_bytes:
                raise UserError(f"It is larger than the limit of {self.max_payload_bytes} bytes.")
            today = local_date(context.clock.now_s(), context.config.home.timezone)
            changed = self._commands[topic](known, payload, today)
        except UserError as error:
            self._reject(f"A message on {topic} was ignored. {str(error)[:300]}")
            return
        self._last_rejection = None
        if changed != known:
            context.recorder.put_state(ANNOUNCEMENTS_STATE, msgspec.json.encode(changed))
            context.request_analysis()
            self._shown_on = None

    def tick(self, now_s: float) -> None:
        context = self.context
        if (today := local_date(now_s, context.config.home.timezone)) != self._shown_on:
            self._shown_on = today
            message = context.topics.message("announcements", upcoming(self._known(), today))
            context.outbox.publish_if_changed(message)

    def describe(self, health: Health) -> None:
        health.rejected_commands += self._rejected
        if self._last_rejection:
            health.notes.append(self._last_rejection)

    def _known(self) -> Announcements:
        stored = self.context.recorder.state(ANNOUNCEMENTS_STATE)
        return msgspec.json.decode(stored or b"{}", type=Announcements)

    def _reject(self, reason: str) -> None:
        self._rejected += 1
        self._last_rejection = reason
        if self._log_pace.allows(_LOG_EVERY_S):
            log.warning("%s", " ".join(reason.split()))


class Curve(Extension):
    """Publishes `forecast/curve`, and clears it when an optimiser should not plan on it."""

    # We listen to our own topic only to learn whether an earlier run left a curve there.
    max_payload_bytes = max_waiting_messages = 1

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._topic = context.topics["forecast/curve"]
        self.subscriptions = [self._topic]
        self._is_retained = self._is_unwanted = False

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        self._is_retained = bool(payload)

    def on_results(self, result: AnalysisResult) -> None:
        context, curve = self.context, self.context.latest.curve
        self._is_unwanted = curve is None
        if curve:
            context.outbox.publish_if_changed(context.topics.message("forecast/curve", curve))
            self._is_retained = True

    def on_health(self, health: Health) -> None:
        # EMHASS pads an outdated curve with its last value, and says nothing.
        if now := self.context.latest.current(health):
            self._is_unwanted = now.curve is None

    def tick(self, now_s: float) -> None:
        if self._is_unwanted and self._is_retained:
            self._is_retained = False
            self.context.outbox.publish(Message(self._topic, b""))


class Chart(Extension):
    """Publishes a picture of today and tomorrow after new forecasts."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._is_possible = can_draw_chart()
        self._job, self._rest = Job(CHART, context.clock), Timer(context.clock)
        self._request: ChartRequest | None = None

    def on_results(self, result: AnalysisResult) -> None:
        if self._is_possible and result.outlook:
            today, tomorrow, *_ = result.outlook.days
            config, now_s = self.context.config, today.issued_at.timestamp()
            self._request = request_for(ChartRequest, config, now_s, today=today, tomorrow=tomorrow)
            self._job.is_wanted = True

    def tick(self, now_s: float) -> None:
        if (outcome := self._job.collect()) and not outcome.failure:
            self._rest.start(_CHART_REST_S)
            picture = Message(self.context.topics.chart, outcome.output)
            self.context.outbox.publish_if_changed(picture)
        if self._job.is_due and self._rest.is_over:
            self._job.start(self._request)

    def describe(self, health: Health) -> None:
        if self._job.problem:
            health.problems.append(self._job.problem)

    def stop(self) -> None:
        self._job.stop()
