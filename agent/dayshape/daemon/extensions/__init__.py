"""How a feature joins the daemon: subclass `Extension`, and list it in `daemon/service.py`."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from dayshape.broker import Outbox
from dayshape.config.schema import Config
from dayshape.daemon.clock import Clock, Timer
from dayshape.daemon.recording.recorder import Recorder
from dayshape.publishing.curve import LoadCurve, load_curve
from dayshape.publishing.sensors import Current, Sensor, current, home_sensors
from dayshape.publishing.topics import Topics
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.storage.unsaved import Unsaved

log = logging.getLogger(__name__)

FIRST_RESULT_PATIENCE_S: Final = 30


class Latest:
    """The latest results, which must be withdrawn when they go stale."""

    def __init__(self, clock: Clock, config: Config) -> None:
        self._config, self._patience = config, Timer(clock, FIRST_RESULT_PATIENCE_S)
        self.result: AnalysisResult | None = None
        self.curve: LoadCurve | None = None
        self.sensors = self._sensors([])

    def take(self, result: AnalysisResult) -> None:
        config, self.result = self._config, result
        self.curve = load_curve(result.outlook, config.home.timezone, config.curve.step_minutes)
        if result.outlook:
            self.sensors = self._sensors(result.outlook.days[0].parts)

    def current(self, health: Health) -> Current | None:
        """Return None while the first result is due, so that a restart blanks no value."""
        if self.result is None and not self._patience.is_over:
            return None
        return current(self.result, self.curve, health, self._config.home.timezone)

    def _sensors(self, parts: Iterable[str]) -> list[Sensor]:
        tariff, named = self._config.tariff, (one.name for one in self._config.meter if one.name)
        return home_sensors(sorted({*named, *parts}), (tariff.currency or "") if tariff else None)


@dataclass(frozen=True)
class Context:
    config: Config
    clock: Clock
    topics: Topics
    outbox: Outbox
    recorder: Recorder
    latest: Latest
    # Saves what is waiting, then runs the analysis job; calls close together are merged.
    request_analysis: Callable[[], None]
    # Hands the sources a message that did not come from the broker; safe from any thread.
    feed: Callable[[str, bytes], None]


class Extension:
    """Every hook runs on the daemon's own thread and must return quickly.

    An exception in one is logged and shown in `health`, and stops nothing else.
    """

    subscriptions: Sequence[str] = ()  # exact topics, no wildcards
    # A longer payload arrives cut to one byte over, and a flood loses its oldest messages.
    max_payload_bytes = 4096
    max_waiting_messages = 100

    def __init__(self, context: Context) -> None:
        self.context = context

    def on_connected(self) -> None:
        """The broker is back, and the latest retained messages have been sent again."""

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        """A message arrived on one of `subscriptions`."""

    def on_saved(self, saved: Unsaved) -> None:
        """Readings were stored; every five minutes, or sooner for late ones."""

    def on_results(self, result: AnalysisResult) -> None:
        """The analysis job has finished and its results are published."""

    def describe(self, health: Health) -> None:
        """Add to the health report that is being put together."""

    def on_health(self, health: Health) -> None:
        """A health report was published."""

    def tick(self, now_s: float) -> None:
        """Do what is overdue; about once a second, and only with a clock that is set."""

    def stop(self) -> None:
        """The daemon is stopping, and is still connected."""


class Extensions:
    """The fence that keeps a fault in one extension from stopping the rest."""

    def __init__(self, members: list[Extension]) -> None:
        self._inboxes: dict[Extension, deque[tuple[str, bytes, bool]]] = {
            member: deque(maxlen=member.max_waiting_messages) for member in members
        }
        self.by_topic = {topic: member for member in members for topic in member.subscriptions}
        self._faults: dict[str, str] = {}

    def receive(self, topic: str, payload: bytes, retained: bool) -> None:
        """Queue a message; the only method that is called from the connection's thread."""
        member = self.by_topic[topic]
        self._inboxes[member].append((topic, payload[: member.max_payload_bytes + 1], retained))

    def deliver(self) -> None:
        for member, inbox in self._inboxes.items():
            for _ in range(len(inbox)):
                self._call(member.on_message, *inbox.popleft())

    def each(self, hook: Callable[..., None], *arguments: object) -> None:
        """Call a hook, such as `Extension.tick`, on every member."""
        for member in self._inboxes:
            self._call(getattr(member, hook.__name__), *arguments)

    def problems(self) -> list[str]:
        return list(self._faults.values())

    def _call(self, hook: Callable[..., None], *arguments: object) -> None:
        name = hook.__qualname__
        try:
            hook(*arguments)
        except Exception as error:
            if name not in self._faults:
                log.exception("%s failed.", name)
            self._faults[name] = f"{name} failed: {error!r}"
        else:
            self._faults.pop(name, None)
