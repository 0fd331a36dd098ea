"""Say how the daemon is: in `health`, and to whatever restarts it when it is stuck."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final

from dayshape.daemon.clock import Clock, Timer
from dayshape.records.jobs import Health

_LOOK_EVERY_S: Final = 2
_PUBLISH_EVERY_S: Final = 60
_HEARTBEAT_EVERY_S: Final = 5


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
