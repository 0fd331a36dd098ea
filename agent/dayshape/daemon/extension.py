"""How a feature joins the daemon: subclass `Extension`, and list it in `daemon/extensions.py`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dayshape.config.schema import Config
from dayshape.daemon.clock import Clock
from dayshape.daemon.outbox import Outbox
from dayshape.daemon.recorder import Recorder
from dayshape.publishing.topics import Topics
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.storage.unsaved import Unsaved


@dataclass(frozen=True)
class Context:
    config: Config
    clock: Clock
    topics: Topics
    outbox: Outbox
    recorder: Recorder
    # Saves what is waiting, then runs the analysis job; calls close together are merged.
    request_analysis: Callable[[], None]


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
