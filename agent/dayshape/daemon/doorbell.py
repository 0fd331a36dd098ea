"""Wake the daemon's loop from any thread or a signal handler."""

import select
import socket
from contextlib import suppress


class Doorbell:
    """A socket, since a lock is unsafe in a signal handler and times out by a clock's deadline."""

    def __init__(self) -> None:
        self._button, self._bell = socket.socketpair()
        self._button.setblocking(False)

    def ring(self) -> None:
        with suppress(OSError):  # it is ringing already, or closed
            self._button.send(b"!")

    def wait(self, timeout_s: float) -> None:
        waiter = select.poll()
        waiter.register(self._bell, select.POLLIN)
        if waiter.poll(1000 * timeout_s):
            self._bell.recv(4096)

    def close(self) -> None:
        self._button.close()
        self._bell.close()
