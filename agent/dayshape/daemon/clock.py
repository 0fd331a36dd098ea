"""The daemon's one clock, and the timers and timetables that run on it.

The demo and the tests hand the daemon a clock that runs faster, so nothing here reads another.
"""

import math
import os
import time
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Final

from apscheduler.triggers.cron import CronTrigger

_TIMESYNCD: Final = Path("/run/systemd/timesync")
_BATTERY_CLOCK: Final = Path("/sys/class/rtc/rtc0")
_TIME_ERROR: Final = 5  # the kernel's word for a clock that nothing keeps right
# An offline gateway never synchronises, so it is only waited for just after a boot.
_SYNC_PATIENCE_S: Final = 600


class Clock:
    tick_s: float = 1.0  # real seconds between looks at what is overdue

    def now_s(self) -> float:
        return time.time()

    def steady_s(self) -> float:
        """Return a time that keeps pace with `now_s`, but is never stepped."""
        return time.monotonic()

    def elapsed_s(self) -> float:
        """Return the time that waits are measured in. It runs on while a driven clock stands."""
        return time.monotonic()

    def is_synchronised(self) -> bool:
        """Say whether a time service vouches for the clock."""
        if (_TIMESYNCD / "synchronized").exists():
            return True
        import ctypes  # seldom needed, and never unloaded

        # With no mode set, this only asks. Where even that is forbidden, it returns -1.
        state: int = ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512))
        return 0 <= state < _TIME_ERROR

    def is_about_to_be_set(self) -> bool:
        """A Pi has no battery clock: it boots with the time at which it was last shut down."""
        is_pi = os.uname().machine.startswith(("arm", "aarch")) and not _BATTERY_CLOCK.exists()
        return (
            time.monotonic() < _SYNC_PATIENCE_S
            and (is_pi or _TIMESYNCD.is_dir())
            and not self.is_synchronised()
        )


class Timer:
    """A wait. Until it is first started, it is over."""

    def __init__(self, clock: Clock, seconds: float = -math.inf) -> None:
        self._clock = clock
        self.start(seconds)

    def start(self, seconds: float) -> None:
        self._ends_s = self._clock.elapsed_s() + seconds

    @property
    def is_over(self) -> bool:
        return self._clock.elapsed_s() >= self._ends_s

    def allows(self, every_s: float) -> bool:
        """Return True at most once in `every_s`."""
        if is_over := self.is_over:
            self.start(every_s)
        return is_over


class Timetable:
    """When periodic work is due, by an APScheduler cron trigger: `Timetable(zone, minute=0)`.

    It is due until it is marked done, so a run that was missed while down is made up, once.
    APScheduler's own loop would read the system's clock, and sleep through a step of it.
    """

    def __init__(self, zone: tzinfo, **cron_fields: int | str) -> None:
        self._trigger = CronTrigger(timezone=zone, **cron_fields)
        self.make_due()

    def make_due(self) -> None:
        self._done_s = self.due_s = -math.inf

    def is_due(self, now_s: float) -> bool:
        if now_s < self._done_s:  # the clock was set back
            self.mark_done(now_s)
        return now_s >= self.due_s

    def mark_done(self, time_s: float) -> None:
        after = datetime.fromtimestamp(math.floor(time_s) + 1, UTC)
        self._done_s, self.due_s = time_s, self._trigger.get_next_fire_time(None, after).timestamp()

    def take(self, now_s: float) -> bool:
        """Say whether the work is due, and count it as done if so."""
        if is_due := self.is_due(now_s):
            self.mark_done(now_s)
        return is_due


class DrivenClock(Clock):
    tick_s = 0.02

    def __init__(self, now_s: float) -> None:
        self._now_s = now_s

    def now_s(self) -> float:
        return self._now_s

    def steady_s(self) -> float:
        return self._now_s

    def elapsed_s(self) -> float:
        return self._now_s + super().elapsed_s()

    def is_about_to_be_set(self) -> bool:
        return False

    def advance_to(self, now_s: float) -> None:
        self._now_s = now_s
