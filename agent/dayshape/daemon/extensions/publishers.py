"""A home's own topics, and its device in Home Assistant and in Homie."""

import logging
import threading
from datetime import date, datetime
from functools import cache
from importlib.metadata import version
from typing import Final, Literal

import msgspec

from dayshape.broker import Connection, Outbox
from dayshape.config.requests import ChartRequest, request_for
from dayshape.daemon.clock import Timer
from dayshape.daemon.extensions import Context, Extension, Worker
from dayshape.daemon.jobs import CHART
from dayshape.errors import UserError
from dayshape.publishing.sensors import (
    Sensor,
    SensorState,
    device_id,
    device_name,
    discovery,
    summary,
)
from dayshape.publishing.topics import Message, ReadingFeed, set_away, set_extra, upcoming
from dayshape.records.jobs import AnalysisResult, Health
from dayshape.records.readings import HOUR_S, HOUSE, SLOT_S, SlotDay, WeatherHour, local_date
from dayshape.records.results import Announcements
from dayshape.report import can_draw_chart
from dayshape.storage.history import ANNOUNCEMENTS_STATE
from dayshape.storage.unsaved import Unsaved

log = logging.getLogger(__name__)

_LOG_EVERY_S: Final = 60
_ANNOUNCED_PATTERNS: Final = "announced_patterns"
_ANNOUNCED_SENSORS: Final = "announced_sensors"
# Home Assistant applies a state at once, but a new list of options a moment later.
_SETTLE_S: Final = 2

_AWAY: Final = Sensor("away", "Away", "home", datatype="boolean")
_CURVE: Final = Sensor("curve_json", "Curve for optimisers", "forecast", datatype="string")
_AWAY_COMMANDS: Final = {b"true": b"ON", b"false": b"OFF"}


class Readings(Extension):
    """Publishes `reading/5min` and `reading/hour` from what has been stored."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._feeds = {
            "5min": ReadingFeed(SLOT_S, self.zone),
            "hour": ReadingFeed(HOUR_S, self.zone),
        }

    def on_saved(self, saved: Unsaved) -> None:
        changed_s, house_day = saved.slot_starts_s(), cache(self._house_day)
        for name, feed in self._feeds.items():
            feed.note_changes(changed_s)
            for start_s, payload in feed.finished(self.clock.now_s(), house_day):
                if name == "hour":
                    payload |= self._weather(start_s - start_s % HOUR_S)
                self.outbox.publish_if_changed(self.topics.message(f"reading/{name}", payload))

    def _house_day(self, day: int) -> SlotDay:
        return self.recorder.read(lambda history: history.slots(HOUSE, day)) or SlotDay()

    def _weather(self, start_s: int) -> dict[str, float | None]:
        rows = self.recorder.read(lambda history: history.weather(start_s, start_s))
        hour = WeatherHour(*rows[0]) if rows else WeatherHour(start_s)
        names = ("temperature_c", "humidity_pct", "wind_speed_ms")
        return {name: (value := getattr(hour, name)) and round(value, 2) for name in names}


class Announcer(Extension):
    """Takes `set/away` and `set/extra`, stores them, and publishes what stands."""

    max_waiting_messages = 400  # a script may send a year of dates at once

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._commands = {self.topics["set/away"]: set_away, self.topics["set/extra"]: set_extra}
        self.subscriptions = list(self._commands)
        self._saver, self._log_pace, self._rejected = context.saver, Timer(self.clock), 0
        self._shown_on: date | None = None
        self._last_rejection: str | None = None

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        known = self.recorder.recall(ANNOUNCEMENTS_STATE, Announcements())
        try:
            if retained:
                raise UserError("It was retained, and so could be stale. Send it without retain.")
            if len(payload) > self.max_payload_bytes:
                raise UserError(f"It is larger than the limit of {self.max_payload_bytes} bytes.")
            changed = self._commands[topic](
                known, payload, local_date(self.clock.now_s(), self.zone)
            )
        except UserError as error:
            self._rejected += 1
            self._last_rejection = f"A message on {topic} was ignored. {str(error)[:300]}"
            if self._log_pace.allows(_LOG_EVERY_S):
                log.warning("%s", " ".join(self._last_rejection.split()))
            return
        self._last_rejection = None
        if changed != known:
            self.recorder.remember(ANNOUNCEMENTS_STATE, changed)
            self._saver.hurry()
            self._shown_on = None

    def tick(self, now_s: float) -> None:
        if (today := local_date(now_s, self.zone)) != self._shown_on:
            self._shown_on = today
            standing = upcoming(self.recorder.recall(ANNOUNCEMENTS_STATE, Announcements()), today)
            self.outbox.publish_if_changed(self.topics.message("announcements", standing))

    def describe(self, health: Health) -> None:
        health.rejected_commands += self._rejected
        health.notes += filter(None, [self._last_rejection])


class Results(Extension):
    """Publishes days and forecasts, and clears the curve when nobody should plan on it."""

    # We listen to our own curve only to learn whether an earlier run left one.
    max_payload_bytes = max_waiting_messages = 1

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.subscriptions = [self.topics["forecast/curve"]]
        self._has_curve = self._must_clear = False

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        self._has_curve = bool(payload)

    def on_results(self, result: AnalysisResult) -> None:
        curve = self.analyst.curve
        self._has_curve, self._must_clear = self._has_curve or bool(curve), not curve
        records: list[tuple[str, object]] = [("forecast/curve", curve)] if curve else []
        records += [("day", report) for report in result.days]  # the latest is left retained
        if result.outlook:
            records += zip(
                ("forecast/today", "forecast/tomorrow"), result.outlook.days, strict=False
            )
        for name, record in records:
            self.outbox.publish_if_changed(self.topics.message(name, record))
        if not result.outlook:  # the readings that they rested on may have been taken back
            for name in {"day", "forecast/today", "forecast/tomorrow"} - dict(records).keys():
                if self.topics[name] in self.outbox.retained:
                    self.outbox.publish_if_changed(Message(self.topics[name], b""))

    def on_health(self, health: Health) -> None:
        # EMHASS pads an outdated curve with its last value, and says nothing.
        if now := self.analyst.current(health):
            self._must_clear = now.curve is None

    def tick(self, now_s: float) -> None:
        if self._has_curve and self._must_clear:
            self._has_curve = False
            self.outbox.publish(Message(self.topics["forecast/curve"], b""))


class HomeAssistantDevice(Extension):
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


class Chart(Worker):
    """Publishes a picture of today and tomorrow after new forecasts."""

    task = CHART

    def on_results(self, result: AnalysisResult) -> None:
        self.job.is_wanted = can_draw_chart()

    def request(self, now_s: float) -> ChartRequest | None:
        if not (self.analyst.result and (outlook := self.analyst.result.outlook)):
            return None
        today, tomorrow, *_ = outlook.days
        issued_s = today.issued_at.timestamp()
        return request_for(ChartRequest, self.config, issued_s, today=today, tomorrow=tomorrow)

    def on_output(self, output: bytes) -> None:
        self.outbox.publish_if_changed(Message(self.topics.chart, output))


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
