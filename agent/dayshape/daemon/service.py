"""The daemon: its parts put together, and the loop whose every tick asks what is overdue."""

import gc
import logging
import os
import socket
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Final

from dayshape.broker import Connection, Doorbell, Outbox
from dayshape.config.schema import Config, Mqtt
from dayshape.daemon.analyst import Analyst
from dayshape.daemon.clock import Clock, Scheduler, Timer
from dayshape.daemon.exclusion import RollCall, sole_daemon
from dayshape.daemon.extensions import Context, Extension, Extensions, models, publishers
from dayshape.daemon.inbox import GRACE_S, Inbox, Saver
from dayshape.daemon.jobs import ANALYSIS, Job, Task
from dayshape.daemon.recorder import Recorder
from dayshape.errors import UserError
from dayshape.metering.intake import Intake
from dayshape.publishing.topics import Message, Topics
from dayshape.records.jobs import Health
from dayshape.storage.history import LEDGER_STATE

log = logging.getLogger(__name__)

_FAULT_LOG_EVERY_S: Final = 600

_LOOK_EVERY_S: Final = 2
_PUBLISH_EVERY_S: Final = 60
_HEARTBEAT_EVERY_S: Final = 5


def configured(config: Config) -> list[type[Extension]]:
    kinds = [publishers.Readings, publishers.Announcer, publishers.Results, models.SignedUpdates]
    if config.updates.trains_here:
        kinds.append(models.NightlyTraining)
    if config.home_assistant.discovery:
        kinds += [publishers.HomeAssistantDevice, publishers.Chart]
    if config.homie.enabled:
        kinds.append(publishers.HomieDevice)
    # Most daemons can do without the memory that these cost to import.
    if config.weather_service:
        from dayshape.daemon.extensions.sources import WeatherFetcher

        kinds.append(WeatherFetcher)
    if config.fleet.share:
        from dayshape.daemon.extensions.sharing import Sharing

        kinds.append(Sharing)
    if config.entity_sources():
        from dayshape.daemon.extensions.sources import Entities

        kinds.append(Entities)
    if config.web:
        from dayshape.daemon.extensions.web import WebRoutes

        kinds.append(WebRoutes)
    return kinds


class Daemon:
    def __init__(
        self,
        config: Config,
        clock: Clock,
        analysis: Task = ANALYSIS,
        more_problems: Callable[[], list[str]] = list,
    ) -> None:
        self._config, self._clock, self._more_problems = config, clock, more_problems
        self._doorbell = Doorbell()
        self._is_stopping = self._has_reconnected = False
        self._topics, self._outbox = Topics(config.home.name), Outbox()
        self._notifier, self._health = Notifier(clock), HealthReporter(clock, self._report)
        self._analysis = Job(analysis, clock, self._doorbell.ring)
        self._forecast_topics = {source.topic for source in config.weather_forecast}
        self._log_pace = Timer(clock)

    def stop(self) -> None:
        """Make `run` save everything and return. Safe from any thread or a signal handler."""
        self._is_stopping = True
        self._doorbell.ring()

    def run(self) -> None:
        config = self._config
        if config.mqtt is None or not config.meter:
            missing = "meter" if config.mqtt else "mqtt"
            raise UserError(f"{missing}: `run` needs this section. `dayshape init` can write it.")
        with closing(self._doorbell), sole_daemon(config.state_dir):
            self._assemble(config, self._clock)
            self._connect(config.mqtt)
            self._notifier.send("READY=1")
            try:
                while not self._is_stopping:
                    self._guarded_tick()
                    self._doorbell.wait(self._clock.tick_s)
            finally:
                self._shut_down()
        if self._roll_call.is_refused:
            raise UserError(
                f"Another dayshape daemon named {config.home.name!r} is running on "
                f"{self._connection.endpoint}. If it is this home's old gateway, stop it. If it is "
                "another home, give this one a home.name of its own."
            )

    def _assemble(self, config: Config, clock: Clock) -> None:
        recorder = self._recorder = Recorder(config, clock.now_s())
        intake = Intake(config, recorder.state(LEDGER_STATE))
        self._source_topics = intake.subscriptions
        self._inbox = Inbox(intake, clock, recorder)
        analyst = self._analyst = Analyst(config, clock, recorder, self._analysis)
        self._saver = Saver(self._inbox, recorder, analyst, clock)
        scheduler = self._scheduler = Scheduler(config.home.timezone)
        scheduler.add_cron(self._analysis.want, minute=0)
        scheduler.add_cron(lambda: recorder.keep_backup(clock.now_s()), minute=0)
        context = Context(
            config, clock, scheduler, self._outbox, recorder, self._saver, analyst, self._feed
        )
        self._extensions = Extensions([kind(context) for kind in configured(config)])

    def _connect(self, mqtt: Mqtt) -> None:
        topics = list(dict.fromkeys([*self._source_topics, *self._extensions.by_topic]))
        # Other topics get another session, or the broker would keep the old subscriptions.
        session = zlib.crc32("\n".join(sorted(topics)).encode())
        self._roll_call = RollCall(mqtt, self._topics, self._clock, self.stop)
        self._connection = self._outbox.connection = Connection(
            mqtt,
            [*topics, self._roll_call.topic],
            self._received,
            session_id=f"dayshape-{self._config.home.name}-{session:08x}",
            will=self._topics.offline,
            commands=self._extensions.by_topic,
            may_connect=self._roll_call.is_name_free,
            on_link=self._inbox.set_connected,
            on_ready=self._ready,
        )
        self._connection.start()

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
            self._connection.publish(self._topics.online)
            self._outbox.republish()
            self._extensions.each(Extension.on_connected)
            if self._analyst.result:
                self._analysis.want()  # days that ended while the broker was away are still owed
        for topic, payload in self._inbox.tick():
            self._outbox.publish(Message(topic, payload, retain=False))
        if not self._inbox.is_holding:
            self._work(self._clock.now_s())
        if health := self._health.due_report():
            self._outbox.publish(self._topics.message("health", health))
            self._extensions.each(Extension.on_health, health)

    def _work(self, now_s: float) -> None:
        """Do all that needs a clock that can be trusted."""
        self._extensions.deliver()
        if saved := self._saver.save_if_due(now_s):
            self._extensions.each(Extension.on_saved, saved)
            # A commit's caches of past days form cycles, which would pile up by the megabyte.
            gc.collect()
        # As late as the commit that ends a slot, so that hourly work finds its hour stored.
        self._scheduler.run_due(now_s - GRACE_S)
        if self._recorder.changed_outside():
            self._analysis.want()
            self._recorder.keep_backup(now_s)
        self._analyst.note_outside_changes(now_s)
        if result := self._analyst.collect(now_s):
            self._extensions.each(Extension.on_results, result)
            self._health.hurry()
            if self._connection.ready.is_set():
                self._analyst.mark_published()
        if self._saver.is_settled:
            self._analyst.start_if_due(self._saver.saved_until_s, now_s)
        self._extensions.each(Extension.tick, now_s)

    def _report(self) -> Health:
        health, connection = self._inbox.health(self._config.home.timezone), self._connection
        if connection.problem:
            health.problems.append(f"Broker {connection.endpoint}: {connection.problem}.")
        for topic in connection.refused_topics:
            health.problems.append(f"The broker does not let us read {topic}.")
        for part in (self._roll_call, self._recorder, self._analyst, self._extensions):
            part.describe(health)
        health.problems += self._more_problems()
        health.state = "degraded" if health.problems else "ok"
        return health

    def _shut_down(self) -> None:
        self._notifier.send("STOPPING=1")
        self._analysis.stop()
        self._extensions.each(Extension.stop)
        self._connection.stop(None if self._roll_call.is_refused else self._topics.offline)
        # Until now the broker was told that its messages had arrived, so it will not repeat them.
        self._extensions.deliver()
        with closing(self._recorder):
            self._saver.save_last(self._clock.now_s())


class HealthReporter:
    """A report is due each minute, and soon after it changes."""

    def __init__(self, clock: Clock, report: Callable[[], Health]) -> None:
        self._report, self._look, self._repeat = report, Timer(clock), Timer(clock)
        self._gist: object = None

    def hurry(self) -> None:
        self._look.start(0)
        self._gist = None

    def due_report(self) -> Health | None:
        if not self._look.allows(_LOOK_EVERY_S):
            return None
        health = self._report()
        if (gist := _gist(health)) == self._gist and not self._repeat.is_over:
            return None
        self._gist = gist
        self._repeat.start(_PUBLISH_EVERY_S)
        return health


def _gist(health: Health) -> object:
    """Return what counts as news: all but the clock, ages and counts of good readings."""
    ticking = ("time", "sources", "model")
    return (
        [getattr(health, name) for name in health.__struct_fields__ if name not in ticking],
        [(source.state, source.rejected, source.warnings) for source in health.sources],
        health.model and health.model.id,
    )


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
