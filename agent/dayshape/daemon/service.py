"""The daemon's loop. Each tick asks what is overdue."""

import logging
import os
import socket
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Final

from dayshape.broker import Connection, Doorbell, Outbox
from dayshape.config.schema import Config
from dayshape.daemon.analyst import Analyst
from dayshape.daemon.clock import Clock, Timer
from dayshape.daemon.exclusion import RollCall, sole_daemon
from dayshape.daemon.extensions import Context, Extension, Extensions, Latest
from dayshape.daemon.extensions.discovery import HomeAssistant, Homie
from dayshape.daemon.extensions.models import Nightly, Updates
from dayshape.daemon.extensions.publishers import Announcer, Chart, Curve, Readings
from dayshape.daemon.health import HealthReporter
from dayshape.daemon.jobs import ANALYSIS, Job, Task
from dayshape.daemon.recording.inbox import Inbox
from dayshape.daemon.recording.recorder import Recorder
from dayshape.daemon.recording.saving import Saver
from dayshape.errors import UserError
from dayshape.metering.intake import Intake
from dayshape.publishing.topics import Message, Topics
from dayshape.records.jobs import AnalysisResult
from dayshape.storage.history import LEDGER_STATE

log = logging.getLogger(__name__)

_FAULT_LOG_EVERY_S: Final = 600
_HEARTBEAT_EVERY_S: Final = 5


def configured(context: Context) -> list[Extension]:
    config = context.config
    kinds: list[type[Extension]] = [Readings, Announcer, Curve, Updates]
    if config.updates.trains_here:
        kinds.append(Nightly)
    if config.home_assistant.discovery:
        kinds += [HomeAssistant, Chart]
    if config.homie.enabled:
        kinds.append(Homie)
    # Most daemons can do without the memory that these cost to import.
    if config.weather_service:
        from dayshape.daemon.extensions.weather import WeatherFetcher

        kinds.append(WeatherFetcher)
    if config.fleet.share:
        from dayshape.daemon.extensions.sharing import Sharing

        kinds.append(Sharing)
    if config.entity_sources():
        from dayshape.daemon.extensions.entities import Entities

        kinds.append(Entities)
    if config.web:
        from dayshape.daemon.extensions.web import Web

        kinds.append(Web)
    return [kind(context) for kind in kinds]


class Daemon:
    def __init__(
        self,
        config: Config,
        clock: Clock,
        analysis: Task = ANALYSIS,
        more_problems: Callable[[], list[str]] = list,
    ) -> None:
        self._config, self._clock, self._analysis = config, clock, analysis
        self._more_problems = more_problems
        self._doorbell = Doorbell()
        self._is_stopping = self._has_reconnected = False
        self._topics, self._outbox = Topics(config.home.name), Outbox()
        self._notifier, self._latest = Notifier(clock), Latest(clock, config)
        self._forecast_topics = {source.topic for source in config.weather_forecast}
        self._log_pace = Timer(clock)

    def stop(self) -> None:
        """Make `run` save everything and return. Safe from any thread or a signal handler."""
        self._is_stopping = True
        self._doorbell.ring()

    def run(self) -> None:
        with closing(self._doorbell), sole_daemon(self._config.state_dir):
            self._assemble()
            self._connection.start()
            self._notifier.send("READY=1")
            try:
                while not self._is_stopping:
                    self._guarded_tick()
                    self._doorbell.wait(self._clock.tick_s)
            finally:
                self._shut_down()
        if self._roll_call.is_refused:
            raise UserError(
                f"Another dayshape daemon named {self._config.home.name!r} is running on "
                f"{self._connection.endpoint}. If it is this home's old gateway, stop it. If it is "
                "another home, give this one a home.name of its own."
            )

    def _assemble(self) -> None:
        config, clock = self._config, self._clock
        if config.mqtt is None or not config.meter:
            missing = "meter" if config.mqtt else "mqtt"
            raise UserError(f"{missing}: `run` needs this section. `dayshape init` can write it.")
        recorder = self._recorder = Recorder(config, clock.now_s())
        intake = Intake(config, recorder.state(LEDGER_STATE))
        inbox = self._inbox = Inbox(intake, clock, recorder)
        self._analyst = Analyst(config, recorder, Job(self._analysis, clock, self._doorbell.ring))
        self._saver = Saver(inbox, recorder, self._analyst, clock)
        context = Context(
            config,
            clock,
            self._topics,
            self._outbox,
            recorder,
            self._latest,
            self._saver.hurry,
            self._feed,
        )
        self._extensions = Extensions(configured(context))
        self._source_topics = {*intake.subscriptions}
        # Other topics get another session, or the broker would keep the old subscriptions.
        subscriptions = list(dict.fromkeys([*intake.subscriptions, *self._extensions.by_topic]))
        session = zlib.crc32("\n".join(sorted(subscriptions)).encode())
        self._roll_call = RollCall(config.mqtt, self._topics, clock, self.stop)
        self._connection = self._outbox.connection = Connection(
            config.mqtt,
            [*subscriptions, self._roll_call.topic],
            self._received,
            session_id=f"dayshape-{config.home.name}-{session:08x}",
            will=self._topics.offline,
            commands=self._extensions.by_topic,
            may_connect=self._roll_call.is_name_free,
            on_connected=lambda: inbox.set_connected(True),
            on_ready=self._ready,
            on_lost=lambda: inbox.set_connected(False),
        )
        self._health = HealthReporter(
            context,
            self._connection,
            inbox,
            self._analyst,
            self._extensions,
            self._roll_call,
            self._more_problems,
        )

    def _ready(self) -> None:
        self._connection.publish(self._roll_call.hold(), qos=0)
        self._has_reconnected = True
        self._doorbell.ring()

    def _received(self, topic: str, payload: bytes, retained: bool) -> None:
        if topic == self._roll_call.topic:
            if reply := self._roll_call.reply(payload, retained):
                self._connection.publish(reply, qos=0)
            return
        if topic in self._extensions.by_topic:
            self._extensions.receive(topic, payload, retained)
            # Home Assistant's status is for discovery, and for the meters that it relays.
            if topic not in self._source_topics:
                return
        self._feed(topic, payload, retained)

    def _feed(self, topic: str, payload: bytes, retained: bool = False) -> None:
        self._inbox.handle(topic, payload, retained)
        if topic in self._forecast_topics:
            self._saver.save_soon()

    def _guarded_tick(self) -> None:
        """The watchdog hears from us only while both the loop and the connection's thread work."""
        try:
            self._tick()
        except Exception:
            if self._log_pace.allows(_FAULT_LOG_EVERY_S):
                log.exception("Readings cannot be handled.")
        else:
            if self._connection.is_alive():
                self._notifier.ping_watchdog()

    def _tick(self) -> None:
        if self._has_reconnected or self._roll_call.must_republish():
            self._has_reconnected = False
            self._greet()
        for topic, payload in self._inbox.tick():
            self._outbox.publish(Message(topic, payload, retain=False))
        if not self._inbox.is_holding:
            now_s = self._clock.now_s()
            self._extensions.deliver()
            if saved := self._saver.save_if_due(now_s):
                self._extensions.each(Extension.on_saved, saved)
            if result := self._analyst.collect(now_s):
                self._publish(result)
            if self._saver.is_settled:
                self._analyst.start_if_due(self._saver.saved_until_s, now_s)
            self._extensions.each(Extension.tick, now_s)
        self._health.publish_if_due()

    def _greet(self) -> None:
        self._connection.publish(self._topics.online)
        self._outbox.republish()
        self._extensions.each(Extension.on_connected)
        if self._analyst.analysed_s:
            self._analyst.request()  # days that ended while the broker was away are still owed

    def _publish(self, result: AnalysisResult) -> None:
        self._latest.take(result)
        self._extensions.each(Extension.on_results, result)
        for message in self._topics.results(result):
            self._outbox.publish_if_changed(message)
        if self._connection.ready.is_set():
            self._analyst.mark_published()
        if result.outlook:
            self._recorder.put_issued(result.outlook.to_store)
        self._health.hurry()

    def _shut_down(self) -> None:
        self._notifier.send("STOPPING=1")
        self._analyst.stop()
        self._extensions.deliver()
        self._extensions.each(Extension.stop)
        self._connection.stop(None if self._roll_call.is_refused else self._topics.offline)
        try:
            self._saver.save_last(self._clock.now_s())
        finally:
            self._recorder.close()


class Notifier:
    """Tells systemd that we are ready, alive or stopping. Outside systemd it does nothing."""

    def __init__(self, clock: Clock) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._ping_every_s = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6 / 4
        # A container's health check looks at how long ago this was touched.
        self._heartbeat_file = os.environ.get("DAYSHAPE_HEARTBEAT_FILE")
        self._ping, self._beat = Timer(clock), Timer(clock)

    def send(self, line: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.setblocking(False)
                channel.sendto(line.encode(), self._address)

    def ping_watchdog(self) -> None:
        if self._ping_every_s and self._ping.allows(self._ping_every_s):
            self.send("WATCHDOG=1")
        if self._heartbeat_file and self._beat.allows(_HEARTBEAT_EVERY_S):
            with suppress(OSError):
                Path(self._heartbeat_file).touch()
