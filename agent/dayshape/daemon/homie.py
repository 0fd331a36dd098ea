"""Be a Homie 4 device. Its last will must be `lost`, so it has a connection of its own."""

import threading
from typing import Final

import msgspec

from dayshape.broker.connection import Connection
from dayshape.daemon.extension import Context, Extension
from dayshape.daemon.latest import Latest
from dayshape.daemon.outbox import Outbox
from dayshape.publishing.homie import AWAY, SERIES, HomieDevice
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.records.messages import Message

_AWAY_COMMANDS: Final = {b"true": b"ON", b"false": b"OFF"}


class Homie(Extension):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        config = context.config
        assert config.mqtt
        self._device = HomieDevice(config.homie.prefix, config.home.name)
        self.subscriptions = [self._device.set_away_topic]
        self._latest = Latest(context)
        self._has_reconnected = threading.Event()
        self._outbox = Outbox()
        self._connection = self._outbox.connection = Connection(
            config.mqtt,
            [],
            self.on_message,
            # With a fixed id, a dead connection's will comes before our `ready`, never after.
            session_id=f"homie-{self._device.id}",
            will=self._device.state("lost"),
            on_ready=self._has_reconnected.set,
        )
        for message in self._device.description():
            self._outbox.publish(message)
        self._announcements: bytes | None = None
        self._rejected = 0

    def on_connected(self) -> None:
        if not self._connection.is_alive():
            self._connection.start()

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if not retained and (command := _AWAY_COMMANDS.get(payload.strip().lower())):
            context = self.context
            context.outbox.publish(Message(context.topics["set/away"], command, retain=False))
        else:
            self._rejected += 1

    def on_results(self, result: AnalysisResult) -> None:
        self._latest.result = result

    def describe(self, health: Health) -> None:
        health.rejected_commands += self._rejected
        if problem := self._connection.problem:
            health.problems.append(f"Homie's connection to the broker: {problem}.")

    def on_health(self, health: Health) -> None:
        if summary := self._latest.summary(health):
            curve = self.context.outbox.latest(self.context.topics["forecast/curve"])
            series = curve.decode() if curve and summary.curve is not None else None
            for message in (*self._device.values(summary), self._device.value(SERIES, series)):
                self._outbox.publish_if_changed(message)

    def tick(self, now_s: float) -> None:
        announcements = self.context.outbox.latest(self.context.topics["announcements"])
        if announcements and announcements != self._announcements:
            self._announcements = announcements
            is_away = msgspec.json.decode(announcements)["away_today"]
            self._outbox.publish_if_changed(self._device.value(AWAY, is_away))
        if self._has_reconnected.is_set():
            self._has_reconnected.clear()
            self._connection.publish(self._device.state("init"))
            self._outbox.republish()
            self._connection.publish(self._device.state("ready"))

    def stop(self) -> None:
        if self._connection.is_alive():
            self._connection.stop(self._device.state("disconnected"))
