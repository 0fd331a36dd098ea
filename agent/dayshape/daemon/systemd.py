"""Tell systemd that we are ready, alive or stopping. Outside systemd this does nothing."""

import os
import socket
import time
from contextlib import suppress


class Notifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._ping_every_s = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6 / 4
        self._next_ping_s = 0.0

    def send(self, line: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.setblocking(False)
                channel.sendto(line.encode(), self._address)

    def ping_watchdog(self) -> None:
        if self._ping_every_s and time.monotonic() >= self._next_ping_s:
            self._next_ping_s = time.monotonic() + self._ping_every_s
            self.send("WATCHDOG=1")
