"""Be a device that Home Assistant, and whatever reads Homie, finds by itself."""

import threading
from datetime import datetime
from importlib.metadata import version
from typing import Final

import msgspec

from dayshape.broker import Connection, Outbox
from dayshape.daemon.clock import Timer
from dayshape.daemon.extensions import Context, Extension
from dayshape.publishing.discovery import AWAY, HomieDevice, discovery
from dayshape.publishing.sensors import SensorState, summary
from dayshape.publishing.topics import Message
from dayshape.records.health import Health
from dayshape.report import can_draw_chart

_ANNOUNCED_PATTERNS: Final = "announced_patterns"
_ANNOUNCED_SENSORS: Final = "announced_sensors"
# Home Assistant applies a state at once, but a new list of options a moment later.
_SETTLE_S: Final = 2
_AWAY_COMMANDS: Final = {b"true": b"ON", b"false": b"OFF"}


class HomeAssistant(Extension):
    """Announces the device, and keeps `summary`, which its sensors read, current."""

    max_waiting_messages = 2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # The birth topic is a setting of its own there, which may or may not follow the prefix.
        prefixes = {"homeassistant", self.config.home_assistant.prefix}
        self.subscriptions = [f"{prefix}/status" for prefix in sorted(prefixes)]
        self._version, self._has_chart = version("dayshape"), can_draw_chart()
        self._summary: dict[str, SensorState | datetime] = {}
        self._patterns = self.recorder.recall(_ANNOUNCED_PATTERNS, list[str]())
        self._accepted = set(self._patterns)  # what the pattern sensor is sure to take
        self._settling: Timer | None = None
        self._known_keys = set(self.recorder.recall(_ANNOUNCED_SENSORS, list[str]()))
        self._removed_keys: list[str] = []
        self.outbox.publish(self._discovery())  # it is sent again on every connect

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if payload == b"online":
            self.outbox.publish(self._discovery())
            self._publish_summary()

    def on_health(self, health: Health) -> None:
        result, sensors = self.analyst.result, self.analyst.sensors
        patterns = result.model.pattern_names if result else self._patterns
        # A state outside its sensor's options is an error, so a dropped name leaves first.
        self._accepted.intersection_update(patterns)
        if now := self.analyst.current(health):
            self._summary = summary(sensors, now)
            self._publish_summary()
        if patterns != self._patterns:
            self._patterns, self._settling = patterns, Timer(self.clock, _SETTLE_S)
            self.recorder.remember(_ANNOUNCED_PATTERNS, patterns)
        # Only a forecast says which imported parts there are, so none is removed without one.
        if now and now.today:
            keys = [sensor.key for sensor in sensors]
            self._known_keys.update(keys)
            self._removed_keys = sorted(self._known_keys.difference(keys))
            self.recorder.remember(_ANNOUNCED_SENSORS, keys)
        self.outbox.publish_if_changed(self._discovery())

    def tick(self, now_s: float) -> None:
        if self._settling and self._settling.is_over:
            self._accepted, self._settling = set(self._patterns), None
            self._publish_summary()

    def _discovery(self) -> Message:
        return discovery(
            self.config.home_assistant.prefix,
            self.config.home.name,
            self.analyst.sensors,
            self._patterns,
            self._version,
            has_chart=self._has_chart,
            removed=self._removed_keys,
        )

    def _publish_summary(self) -> None:
        if values := self._summary:
            if values["yesterday_pattern"] not in self._accepted:
                values = values | {"yesterday_pattern": None}
            self.outbox.publish(self.topics.message("summary", values))


class Homie(Extension):
    """A Homie 4 device. Its last will must be `lost`, so it has a connection of its own."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert self.config.mqtt
        self._device = HomieDevice(self.config.homie.prefix, self.config.home.name)
        self.subscriptions = [self._device.set_away_topic]
        self._must_announce, self._own_outbox = threading.Event(), Outbox()
        self._connection = self._own_outbox.connection = Connection(
            self.config.mqtt,
            [],
            self.on_message,
            # With a fixed id, a dead connection's will comes before our `ready`, never after.
            session_id=f"homie-{self._device.id}",
            will=self._device.state("lost"),
            on_ready=self._must_announce.set,
        )
        self._described_keys: list[str] = []
        self._rejected = 0

    def on_connected(self) -> None:
        if not self._connection.is_alive():
            self._connection.start()
        self._must_announce.set()  # a refused twin may have left `$state` disconnected

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if not retained and (command := _AWAY_COMMANDS.get(payload.strip().lower())):
            self.outbox.publish(Message(self.topics["set/away"], command, retain=False))
        else:
            self._rejected += 1

    def describe(self, health: Health) -> None:
        health.rejected_commands += self._rejected
        if problem := self._connection.problem:
            health.problems.append(f"Homie's connection to the broker: {problem}.")

    def on_health(self, health: Health) -> None:
        if now := self.analyst.current(health):
            for message in self._device.values(self.analyst.sensors, now):
                self._own_outbox.publish_if_changed(message)

    def tick(self, now_s: float) -> None:
        keys = [sensor.key for sensor in self.analyst.sensors]
        is_due = self._must_announce.is_set() or keys != self._described_keys
        if is_due and self._connection.ready.is_set():
            self._must_announce.clear()
            self._described_keys = keys
            # A device may change its properties only while its state is `init`.
            self._connection.publish(self._device.state("init"))
            for message in self._device.description(self.analyst.sensors):
                self._connection.publish(message)
            self._own_outbox.republish()
            self._connection.publish(self._device.state("ready"))
        if announcements := self.outbox.retained.get(self.topics["announcements"]):
            is_away = msgspec.json.decode(announcements.payload)["away_today"]
            self._own_outbox.publish_if_changed(self._device.value(AWAY, is_away))

    def stop(self) -> None:
        if self._connection.is_alive():
            self._connection.stop(self._device.state("disconnected"))
