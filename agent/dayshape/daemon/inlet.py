"""The door to the intake: one thread at a time, and only with a time that can be trusted."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Final

from dayshape.daemon.clock import Clock
from dayshape.metering.intake import Intake
from dayshape.records.readings import HOUR_S, Batch, SourceHealth

log = logging.getLogger(__name__)

CLOCK_STEP_S: Final = 5
MAX_HOLD_S: Final = HOUR_S
MAX_HELD_BYTES: Final = 6_000_000
_HELD_OVERHEAD_BYTES: Final = 500


class Inlet:
    """While the clock is earlier than the history, or about to be set, messages are held.

    They are dated by the steady clock once the time is known, and so land where they belong.
    """

    def __init__(self, intake: Intake, clock: Clock, last_saved_s: float) -> None:
        self._intake, self._clock, self._last_saved_s = intake, clock, last_saved_s
        self._lock = threading.Lock()
        self._started_s = clock.steady_s()
        self._offset_s = clock.now_s() - self._started_s
        self._held: list[tuple[float, Callable[[float], None]]] = []
        self._held_bytes = 0
        self.stepped: tuple[float, str] | None = None  # when, and by how much
        self.is_holding = self._clock_is_doubtful()
        if self.is_holding:
            log.warning("The clock is not set yet. Holding readings until it is.")

    @property
    def has_late_readings(self) -> bool:
        with self._lock:
            return self._intake.has_late_readings

    @property
    def sources_heard(self) -> int:
        return sum(feed.tally.accepted > 0 for feed in self._intake.feeds)

    def handle(self, topic: str, payload: bytes, retained: bool) -> None:
        with self._lock:
            if self.is_holding:
                self._hold(partial(self._intake.handle, topic, payload, retained), len(payload))
            else:
                self._intake.handle(topic, payload, retained, self._now_s())

    def set_connected(self, connected: bool) -> None:
        event = self._intake.connected if connected else self._intake.disconnected
        with self._lock:
            if self.is_holding:
                self._hold(event, 0)
            else:
                event(self._now_s())

    def tick(self) -> list[tuple[str, bytes]]:
        """Follow the clock, and return the keepalives that sources are due."""
        with self._lock:
            if not self.is_holding:
                return self._intake.keepalives(self._now_s())
            waited_s = self._clock.steady_s() - self._started_s
            if waited_s > MAX_HOLD_S or not self._clock_is_doubtful():
                self._release()
            return []

    def drain(self) -> Batch:
        with self._lock:
            if self.is_holding:
                self._release()
            return self._intake.drain(self._now_s())

    def health(self) -> tuple[list[SourceHealth], int]:
        with self._lock:
            return self._intake.health(self._clock.now_s()), self._intake.unknown_messages

    def unheard_topics(self) -> list[str]:
        """Return the sources that have given nothing since the start, for longer than is usual."""
        with self._lock:
            waited_s = 0 if self.is_holding else self._clock.steady_s() - self._started_s
            return [
                feed.source.topic
                for feed in self._intake.feeds
                if not feed.tally.accepted and waited_s > feed.patience_s()
            ]

    def clock_is_behind(self) -> bool:
        return self._clock.now_s() < self._last_saved_s

    def _clock_is_doubtful(self) -> bool:
        return self.clock_is_behind() or self._clock.is_about_to_be_set()

    def _now_s(self) -> float:
        before_s, now_s = self._clock.steady_s(), self._clock.now_s()
        if self._clock.steady_s() - before_s > 1:
            return now_s  # the process was paused between the clocks, which would pass for a step
        offset_s = now_s - before_s
        step_s, self._offset_s = offset_s - self._offset_s, offset_s
        if abs(step_s) > CLOCK_STEP_S:
            self.stepped = now_s, f"The clock was stepped by {step_s:+.0f} s."
            log.warning(self.stepped[1])
            self._intake.clock_stepped(step_s, now_s)
        return now_s

    def _hold(self, event: Callable[[float], None], size_bytes: int) -> None:
        self._held.append((self._clock.steady_s(), event))
        self._held_bytes += size_bytes + _HELD_OVERHEAD_BYTES
        if self._held_bytes > MAX_HELD_BYTES:
            self._release()

    def _release(self) -> None:
        self._offset_s = self._clock.now_s() - self._clock.steady_s()
        held, self._held, self.is_holding = self._held, [], False
        for steady_s, event in held:
            event(steady_s + self._offset_s)
