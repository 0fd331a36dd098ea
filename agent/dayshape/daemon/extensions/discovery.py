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
        prefixes = {"homeassistant", context.config.home_assistant.prefix}
        self.subscriptions = [f"{prefix}/status" for prefix in sorted(prefixes)]
        self._version, self._has_chart = version("dayshape"), can_draw_chart()
        self._summary: dict[str, SensorState | datetime] = {}
        stored = context.recorder.state(_ANNOUNCED_PATTERNS)
        self._announced = msgspec.json.decode(stored or b"[]", type=list[str])
        self._accepted = set(self._announced)  # what the pattern sensor is sure to take
        self._settling: Timer | None = None
        stored = context.recorder.state(_ANNOUNCED_SENSORS)
        self._earlier_keys = msgspec.json.decode(stored or b"[]", type=list[str])
        self._keys: list[str] | None = None
        context.outbox.publish(self._discovery())  # it is sent again on every connect

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if payload == b"online":
            self.context.outbox.publish(self._discovery())
            self._publish_summary()

    def on_health(self, health: Health) -> None:
        latest, recorder = self.context.latest, self.context.recorder
        names = latest.result.model.pattern_names if latest.result else self._announced
        # A state outside its sensor's options is an error, so a dropped name leaves first.
        self._accepted.intersection_update(names)
        if now := latest.current(health):
            self._summary = summary(latest.sensors, now)
            self._publish_summary()
        if names != self._announced:
            self._announced, self._settling = names, Timer(self.context.clock, _SETTLE_S)
            recorder.put_state(_ANNOUNCED_PATTERNS, msgspec.json.encode(names))
        # Only a forecast says which imported parts there are, so none is removed without one.
        if now and now.today and self._keys != (keys := [one.key for one in latest.sensors]):
            self._earlier_keys, self._keys = [*self._earlier_keys, *(self._keys or [])], keys
            recorder.put_state(_ANNOUNCED_SENSORS, msgspec.json.encode(keys))
        self.context.outbox.publish_if_changed(self._discovery())

    def tick(self, now_s: float) -> None:
        if self._settling and self._settling.is_over:
            self._accepted, self._settling = set(self._announced), None
            self._publish_summary()

    def _discovery(self) -> Message:
        config, sensors = self.context.config, self.context.latest.sensors
        return discovery(
            config.home_assistant.prefix,
            config.home.name,
            sensors,
            self._announced,
            self._version,
            has_chart=self._has_chart,
            removed=[key for key in self._earlier_keys if self._keys and key not in self._keys],
        )

    def _publish_summary(self) -> None:
        if values := self._summary:
            if values["yesterday_pattern"] not in self._accepted:
                values = values | {"yesterday_pattern": None}
            self.context.outbox.publish(self.context.topics.message("summary", values))


class Homie(Extension):
    """A Homie 4 device. Its last will must be `lost`, so it has a connection of its own."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        config = context.config
        assert config.mqtt
        self._device = HomieDevice(config.homie.prefix, config.home.name)
        self.subscriptions = [self._device.set_away_topic]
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
        self._description: list[Message] = []
        self._describe()
        self._announcements: bytes | None = None
        self._rejected = 0

    def on_connected(self) -> None:
        if not self._connection.is_alive():
            self._connection.start()
        elif self._connection.ready.is_set():
            self._has_reconnected.set()  # a refused twin may have left `$state` disconnected

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if not retained and (command := _AWAY_COMMANDS.get(payload.strip().lower())):
            context = self.context
            context.outbox.publish(Message(context.topics["set/away"], command, retain=False))
        else:
            self._rejected += 1

    def describe(self, health: Health) -> None:
        health.rejected_commands += self._rejected
        if problem := self._connection.problem:
            health.problems.append(f"Homie's connection to the broker: {problem}.")

    def on_health(self, health: Health) -> None:
        latest = self.context.latest
        self._describe()
        if now := latest.current(health):
            for message in self._device.values(latest.sensors, now):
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

    def _describe(self) -> None:
        """A device may change its properties only while its state is `init`."""
        description = self._device.description(self.context.latest.sensors)
        if description != self._description:
            self._description = description
            self._connection.publish(self._device.state("init"))
            for message in description:
                self._outbox.publish_if_changed(message)
            self._connection.publish(self._device.state("ready"))
