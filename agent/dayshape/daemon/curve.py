"""Publish `forecast/curve`, and clear it when there is none that an optimiser should plan on."""

from dayshape.daemon.extension import Context, Extension
from dayshape.daemon.latest import Latest
from dayshape.publishing.curve import load_curve
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.records.messages import Message


class Curve(Extension):
    # We listen to our own topic only to learn whether an earlier run left a curve there.
    max_payload_bytes = max_waiting_messages = 1

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._topic = context.topics["forecast/curve"]
        self.subscriptions = [self._topic]
        self._latest = Latest(context)
        self._is_retained = self._is_unwanted = False

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        self._is_retained = bool(payload)

    def on_results(self, result: AnalysisResult) -> None:
        context, self._latest.result = self.context, result
        curve = load_curve(result.outlook, context.config.home.timezone)
        self._is_unwanted = curve is None
        if curve:
            context.outbox.publish_if_changed(context.topics.message("forecast/curve", curve))
            self._is_retained = True

    def on_health(self, health: Health) -> None:
        # EMHASS pads an outdated curve with its last value, and says nothing.
        if summary := self._latest.summary(health):
            self._is_unwanted = summary.curve is None

    def tick(self, now_s: float) -> None:
        if self._is_unwanted and self._is_retained:
            self._is_retained = False
            self.context.outbox.publish(Message(self._topic, b""))
