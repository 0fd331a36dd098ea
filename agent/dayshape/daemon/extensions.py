"""The daemon's extensions, and the fence that keeps a fault in one from stopping the rest."""

import logging
from collections import deque
from collections.abc import Callable

from dayshape.daemon.announcements import Announcer
from dayshape.daemon.chart import Chart
from dayshape.daemon.curve import Curve
from dayshape.daemon.extension import Context, Extension
from dayshape.daemon.home_assistant import HomeAssistant
from dayshape.daemon.homie import Homie
from dayshape.daemon.nightly import Nightly
from dayshape.daemon.readings import Readings
from dayshape.daemon.sharing import Sharing
from dayshape.daemon.updates import Updates

log = logging.getLogger(__name__)


def configured(context: Context) -> list[Extension]:
    config = context.config
    kinds: list[type[Extension]] = [Readings, Announcer, Curve, Updates, Nightly]
    if config.home_assistant.discovery:
        kinds += [HomeAssistant, Chart]
    if config.homie.enabled:
        kinds.append(Homie)
    if config.fleet.share:
        kinds.append(Sharing)
    if config.web:
        # An HTTP server's imports cost memory that most daemons can do without.
        from dayshape.daemon.web import Web

        kinds.append(Web)
    return [kind(context) for kind in kinds]


class Extensions:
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
