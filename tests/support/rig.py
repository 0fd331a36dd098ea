"""A daemon process, Mosquitto and a steady 600 W meter, moving in step on a driven clock."""

from contextlib import contextmanager

from dayshape.records.readings import DAY_S, SLOT_S
from dayshape.storage.history import read_history
from tests.support import driven_daemon
from tests.support.daemon import POWER, berlin_s, daemon_process, stored_wh, write_config

START_S = berlin_s("2026-06-10 10:00")
WH_PER_READING = 600 * 10 / 3600


class Rig:
    def __init__(self, folder, port, observer, meters=(POWER,)):
        self.config = write_config(folder, port, meters)
        self.state_dir = folder / "state"
        self.clock = driven_daemon.SharedClock(self.config, START_S)
        self.observer = observer
        self.sent = 0

    @contextmanager
    def daemon(self, **options):
        self.observer.messages.clear()
        with daemon_process(self.config, driven_daemon.COMMAND, **options) as process:
            self.observer.latest("status", lambda status: status == "online")
            yield process

    def send(self, readings):
        """Send a reading every 10 s of the driven clock, and let the daemon keep up."""
        for _ in range(readings):
            handled = self.clock.cells[driven_daemon.MESSAGES]
            self.publish()
            self.clock.wait_until(driven_daemon.MESSAGES, handled + 1)
            self.clock.advance(10)
            if self.clock.now_s() % 60 == 10:
                self.clock.wait_for_a_whole_tick()

    def publish(self):
        total_wh = 5000 + self.sent * WH_PER_READING
        self.observer.publish("home/meter", {"w": 600, "wh": total_wh, "t": self.clock.now_s()})
        self.sent += 1

    def health(self, condition):
        return self.observer.latest("health", condition)

    def problem(self, text):
        health = self.health(lambda health: text in " ".join(health["problems"]))
        assert health["state"] == "degraded"

    def recovered(self):
        self.health(lambda health: health["state"] == "ok")

    def stored_wh(self, *span_s):
        return stored_wh(self.config, *span_s)

    def channel_wh(self, role):
        return sum(wh for wh, _ in self.channel_slots(role))

    def channel_slots(self, role):
        """Return (Wh, known seconds) of each of the first day's slots for one role's source."""
        with read_history(self.state_dir) as history:
            channels = history.channels(int(START_S // DAY_S))
        (day,) = (slots for name, slots in channels.items() if name.startswith(role))
        return [
            (day.measured_wh[n] + day.bridged_wh[n], day.covered_s[n] + day.bridged_s[n])
            for n in range(DAY_S // SLOT_S)
        ]
