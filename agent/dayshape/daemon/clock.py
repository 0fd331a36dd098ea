"""The daemon's one clock, and the timers and the scheduler that run on it.

The demo and the tests hand the daemon a clock that runs faster, so nothing here reads another.
"""

import math
import os
import time
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any, Final

from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.schedulers.base import BaseScheduler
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


class Timer:
    """A wait. Until it is first started, it is over."""

    def __init__(self, clock: Clock, seconds: float = -math.inf) -> None:
        self._clock = clock
        self.start(seconds)

    def start(self, seconds: float) -> None:
        self._ends_s = self._clock.elapsed_s() + seconds

    @property
    def left_s(self) -> float:
        return self._ends_s - self._clock.elapsed_s()

    @property
    def is_over(self) -> bool:
        return self.left_s <= 0

    def allows(self, every_s: float) -> bool:
        """Return True at most once in `every_s`."""
        if is_over := self.is_over:
            self.start(every_s)
        return is_over


class Scheduler(BaseScheduler):  # type: ignore[misc]
    """APScheduler, which holds and runs all periodic work, on the daemon's thread and clock.

    Its ready-made schedulers read the system's clock and sleep through a step of it. This one is
    told the time at each tick, so work that a step or an outage skipped is made up, once.
    """

    def __init__(self, zone: tzinfo) -> None:
        self._store, self._executor, self._now_s = MemoryJobStore(), DebugExecutor(), math.inf
        super().__init__(
            timezone=zone,
            jobstores={"default": self._store},
            executors={"default": self._executor},
            job_defaults={"misfire_grace_time": None},
        )
        self.start()

    def add_cron(self, work: Callable[[], None], last_run_s: float = 0, **fields: int | str) -> Any:
        """Return APScheduler's job. Work that has never run is due at once."""
        trigger = CronTrigger(timezone=self.timezone, **fields)
        return self.add_job(work, trigger, next_run_time=_next_run(trigger, last_run_s))

    def run_due(self, now_s: float) -> None:
        if now_s < self._now_s:  # the clock was set back, or is new to us
            for job in self.get_jobs():
                job.modify(next_run_time=min(job.next_run_time, _next_run(job.trigger, now_s)))
        self._now_s = now_s
        for job in self._store.get_due_jobs(datetime.fromtimestamp(now_s, UTC)):
            self._executor.submit_job(job, [job.next_run_time])
            job.modify(next_run_time=_next_run(job.trigger, now_s))

    def wakeup(self) -> None:
        """The next tick is soon enough."""

    def shutdown(self, wait: bool = True) -> None:
        super().shutdown(wait)


def _next_run(trigger: CronTrigger, after_s: float) -> datetime:
    # In UTC, since the two times of a repeated hour would compare as equal.
    found: datetime = trigger.get_next_fire_time(
        None, datetime.fromtimestamp(int(after_s) + 1, UTC)
    )
    return found.astimezone(UTC)
