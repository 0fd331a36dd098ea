"""The real daemon as a process, on a clock that another process drives through a file."""

import mmap
import signal
import struct
import sys
import time
from pathlib import Path

from dayshape.cli.run import prepare_process

if __name__ == "__main__":
    prepare_process(needs_tls=False)  # as `run` does, before the daemon is imported

from dayshape.config.loading import load_config
from dayshape.daemon.clock import Clock
from dayshape.daemon.service import Daemon

COMMAND = (sys.executable, "-P", __file__)
STEADY, OFFSET, MESSAGES, TICKS = range(4)


class SharedClock(Clock):
    tick_s = 0.01

    def __init__(self, config_path, now_s=None):
        path = config_path.with_name("clock")
        if now_s is not None:
            path.write_bytes(struct.pack("dddd", now_s, 0, 0, 0))
        with path.open("r+b") as file:
            self.cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def steady_s(self):
        return self.cells[STEADY]

    def now_s(self):
        return self.cells[STEADY] + self.cells[OFFSET]

    def elapsed_s(self):
        return self.cells[STEADY] + super().elapsed_s()

    def is_about_to_be_set(self):
        return False

    def advance(self, by_s):
        self.cells[STEADY] += by_s

    def wait_until(self, cell, count):
        deadline_s = time.monotonic() + 60
        while self.cells[cell] < count:
            assert time.monotonic() < deadline_s, "the daemon stopped making progress"
            time.sleep(0.0005)

    def wait_for_a_whole_tick(self):
        self.wait_until(TICKS, self.cells[TICKS] + 2)

    def step(self, by_s):
        """Set the wall clock, as time synchronisation does, while no time passes."""
        self.cells[OFFSET] += by_s


class CountingDaemon(Daemon):
    """Tells the driver how far it has got, so that no test depends on the machine's speed."""

    def _received(self, topic, payload, retained):
        super()._received(topic, payload, retained)
        self._clock.cells[MESSAGES] += not (
            topic in self._extensions.by_topic or topic == self._roll_call.topic
        )

    def _tick(self):
        super()._tick()
        self._clock.cells[TICKS] += 1


if __name__ == "__main__":
    config_path = Path(sys.argv[1])
    daemon = CountingDaemon(load_config(config_path), SharedClock(config_path))
    signal.signal(signal.SIGTERM, lambda *_: daemon.stop())
    daemon.run()
