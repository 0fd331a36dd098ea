"""Announce the device to Home Assistant, and keep `summary`, which its sensors read, current."""

import time
from importlib.metadata import version
from typing import Final

import msgspec

from dayshape.daemon.extension import Context, Extension
from dayshape.daemon.latest import Latest
from dayshape.publishing.home_assistant import discovery
from dayshape.publishing.summary import Summary
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.report.requests import can_draw_chart

_ANNOUNCED_PATTERNS: Final = "announced_patterns"
# Home Assistant applies a state at once, but a new list of options a moment later.
_SETTLE_S: Final = 2


class HomeAssistant(Extension):
    max_waiting_messages = 2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # The birth topic is a setting of its own there, which may or may not follow the prefix.
        prefixes = {"homeassistant", context.config.home_assistant.prefix}
        self.subscriptions = [f"{prefix}/status" for prefix in sorted(prefixes)]
        self._version, self._has_chart = version("dayshape"), can_draw_chart()
        self._latest = Latest(context)
        self._summary: Summary | None = None
        stored = context.recorder.state(_ANNOUNCED_PATTERNS)
        self._announced = msgspec.json.decode(stored or b"[]", type=list[str])
        self._accepted = set(self._announced)  # what the pattern sensor is sure to take
        self._settled_s: float | None = None
        self._announce()  # the outbox sends it on every connect

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if payload == b"online":
            self._announce()
            self._publish_summary()

    def on_results(self, result: AnalysisResult) -> None:
        self._latest.result = result

    def on_health(self, health: Health) -> None:
        result = self._latest.result
        names = result.model.pattern_names if result else self._announced
        # A state outside its sensor's options is an error, so a dropped name leaves first.
        self._accepted.intersection_update(names)
        self._summary = self._latest.summary(health)
        self._publish_summary()
        if names != self._announced:
            self._announced, self._settled_s = names, time.monotonic() + _SETTLE_S
            self.context.recorder.put_state(_ANNOUNCED_PATTERNS, msgspec.json.encode(names))
            self._announce()

    def tick(self, now_s: float) -> None:
        if self._settled_s and time.monotonic() >= self._settled_s:
            self._accepted, self._settled_s = set(self._announced), None
            self._publish_summary()

    def _announce(self) -> None:
        config = self.context.config
        prefix, name = config.home_assistant.prefix, config.home.name
        self.context.outbox.publish(
            discovery(prefix, name, self._announced, self._version, has_chart=self._has_chart)
        )

    def _publish_summary(self) -> None:
        if summary := self._summary:
            if summary.yesterday_pattern not in self._accepted:
                summary = msgspec.structs.replace(summary, yesterday_pattern=None)
            self.context.outbox.publish(self.context.topics.message("summary", summary))
