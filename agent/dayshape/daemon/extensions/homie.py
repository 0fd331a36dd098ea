"""Be a Homie 4 device, which openHAB finds by itself."""

import threading
from typing import Final, Literal

import msgspec

from dayshape.broker import Connection, Outbox
from dayshape.daemon.extensions import Context, Extension
from dayshape.publishing.sensors import Sensor, SensorState, device_id, device_name
from dayshape.publishing.topics import Message
from dayshape.records.jobs import Health

_AWAY: Final = Sensor("away", "Away", "home", datatype="boolean")
_CURVE: Final = Sensor("curve_json", "Curve for optimisers", "forecast", datatype="string")
_AWAY_COMMANDS: Final = {b"true": b"ON", b"false": b"OFF"}


class HomieDevice(Extension):
    """Its last will must be `lost`, so it has a connection of its own."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert self.config.mqtt
        device = device_id(self.config.home.name)
        self._root = f"{self.config.homie.prefix}/{device}"
        self.subscriptions = [f"{self._root}/{_path(_AWAY)}/set"]
        self._must_announce, self._values = threading.Event(), Outbox()
        self._connection = self._values.connection = Connection(
            self.config.mqtt,
            [],
            self.on_message,
            # With a fixed id, a dead connection's will comes before our `ready`, never after.
            session_id=f"homie-{device}",
            will=self._state("lost"),
            on_ready=self._must_announce.set,
        )
        self._announced: list[Sensor] = []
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
            for sensor in self.analyst.sensors:
                self._show(sensor, sensor.read(now))
            self._show(_CURVE, msgspec.json.encode(now.curve).decode() if now.curve else None)

    def tick(self, now_s: float) -> None:
        is_due = self._must_announce.is_set() or self.analyst.sensors != self._announced
        if is_due and self._connection.ready.is_set():
            self._must_announce.clear()
            self._announced = self.analyst.sensors
            # A device may change its properties only while its state is `init`.
            self._connection.publish(self._state("init"))
            for path, text in _description(self.config.home.name, self._announced).items():
                self._connection.publish(Message(f"{self._root}/{path}", text.encode()))
            self._values.republish()
            self._connection.publish(self._state("ready"))
        if announcements := self.outbox.retained.get(self.topics["announcements"]):
            self._show(_AWAY, msgspec.json.decode(announcements.payload)["away_today"])

    def stop(self) -> None:
        if self._connection.is_alive():
            self._connection.stop(self._state("disconnected"))

    def _state(self, state: Literal["init", "ready", "disconnected", "lost"]) -> Message:
        return Message(f"{self._root}/$state", state.encode())

    def _show(self, sensor: Sensor, value: SensorState) -> None:
        """Homie has no null, so an unknown value clears its topic."""
        text = "" if value is None else str(value)
        payload = (text.lower() if isinstance(value, bool) else text).encode()
        self._values.publish_if_changed(Message(f"{self._root}/{_path(sensor)}", payload))


def _description(home_name: str, sensors: list[Sensor]) -> dict[str, str]:
    nodes: dict[str, list[str]] = {}
    properties: dict[str, str] = {}
    for sensor in (*sensors, _CURVE, _AWAY):
        nodes.setdefault(sensor.group, []).append(_path(sensor).partition("/")[2])
        given = {"$name": sensor.name, "$datatype": sensor.datatype, "$unit": sensor.unit}
        given["$format"] = ",".join(sensor.options)
        properties |= {f"{_path(sensor)}/{key}": text for key, text in given.items() if text}
    device = {"$homie": "4.0.0", "$name": device_name(home_name), "$nodes": ",".join(nodes)}
    device |= {"$extensions": "", "$implementation": "dayshape"}
    for node, members in nodes.items():
        device |= {f"{node}/$name": node.capitalize(), f"{node}/$type": node}
        device[f"{node}/$properties"] = ",".join(members)
    return device | properties | {f"{_path(_AWAY)}/$settable": "true"}


def _path(sensor: Sensor) -> str:
    return f"{sensor.group}/{sensor.key.replace('_', '-')}"
