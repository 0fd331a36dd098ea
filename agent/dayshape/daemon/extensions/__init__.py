"""How a feature joins the daemon: subclass `Extension`, and list it in `daemon/service.py`."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dayshape.broker import Outbox
from dayshape.config.schema import Config
from dayshape.daemon.analyst import Analyst
from dayshape.daemon.clock import Clock, Scheduler
from dayshape.daemon.inbox import Saver
from dayshape.daemon.jobs import Job, Task
from dayshape.daemon.recorder import Recorder
from dayshape.publishing.topics import Topics
from dayshape.records.jobs import AnalysisResult, Health
from dayshape.storage.unsaved import Unsaved

log = logging.getLogger(__name__)


class Context(NamedTuple):
    config: Config
    clock: Clock
    scheduler: Scheduler
    outbox: Outbox
    recorder: Recorder
    saver: Saver
    analyst: Analyst
    feed: Callable[[str, bytes], None]  # hands the sources a message, from any thread


class Extension:
    """Every hook runs on the daemon's own thread, and must return quickly."""

    subscriptions: Sequence[str] = ()  # exact topics, no wildcards
    # A longer payload arrives cut to one byte over, and a flood loses its oldest messages.
    max_payload_bytes = 4096
    max_waiting_messages = 100

    def __init__(self, context: Context) -> None:
        self.config, self.zone = context.config, context.config.home.timezone
        self.topics, self.outbox = Topics(context.config.home.name), context.outbox
        self.clock, self.recorder, self.analyst = context.clock, context.recorder, context.analyst

    def on_connected(self) -> None:
        """The broker is back, and the latest retained messages have been sent again."""

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        """A message arrived on one of `subscriptions`."""

    def on_saved(self, saved: Unsaved) -> None:
        """Readings were stored; every five minutes, or sooner for late ones."""

    def on_results(self, result: AnalysisResult) -> None:
        """The analysis job has finished."""

    def describe(self, health: Health) -> None:
        """Add to the health report that is being put together."""

    def on_health(self, health: Health) -> None:
        """A health report was published."""

    def tick(self, now_s: float) -> None:
        """Do what is overdue; about once a second, and only with a clock that is set."""

    def stop(self) -> None:
        """The daemon is stopping, and is still connected."""


class Worker(Extension):
    """An extension whose work is a child's. It runs after `job.want()`, until it succeeds."""

    task: Task

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.job = Job(self.task, self.clock)

    def request(self, now_s: float) -> object | None:
        """Return the child's request, or None if it must not start now."""
        raise NotImplementedError

    def on_output(self, output: bytes) -> None:
        """The child has succeeded."""

    def collect(self) -> None:
        if (output := self.job.collect()) is not None:
            self.on_output(output)

    def tick(self, now_s: float) -> None:
        self.collect()
        if self.job.is_due and (request := self.request(now_s)):
            self.job.start(request)

    def describe(self, health: Health) -> None:
        health.problems += filter(None, [self.job.problem])

    def stop(self) -> None:
        self.job.stop()


class Extensions:
    """Calls the hooks. A fault in one is logged and shown in `health`, and stops nothing else."""

    def __init__(self, members: list[Extension]) -> None:
        self._waiting: dict[Extension, deque[tuple[str, bytes, bool]]] = {
            member: deque(maxlen=member.max_waiting_messages) for member in members
        }
        self.by_topic = {topic: member for member in members for topic in member.subscriptions}
        self._faults: dict[str, str] = {}

    def receive(self, topic: str, payload: bytes, retained: bool) -> None:
        """Queue a message; the only method that is called from the connection's thread."""
        member = self.by_topic[topic]
        self._waiting[member].append((topic, payload[: member.max_payload_bytes + 1], retained))

    def deliver(self) -> None:
        for member, waiting in self._waiting.items():
            for _ in range(len(waiting)):
                self._call(member, Extension.on_message, *waiting.popleft())

    def each(self, hook: Callable[..., None], *arguments: object) -> None:
        """Call a hook, such as `Extension.tick`, on every member."""
        for member in self._waiting:
            self._call(member, hook, *arguments)

    def describe(self, health: Health) -> None:
        self.each(Extension.describe, health)
        health.problems += self._faults.values()

    def _call(self, member: Extension, hook: Callable[..., None], *arguments: object) -> None:
        name = f"{type(member).__name__}.{hook.__name__}"
        try:
            getattr(member, hook.__name__)(*arguments)
        except Exception as error:
            if name not in self._faults:
                log.exception("%s failed.", name)
            self._faults[name] = f"{name} failed: {error!r}"
        else:
            self._faults.pop(name, None)
