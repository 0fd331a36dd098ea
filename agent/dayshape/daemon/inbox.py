"""Where messages wait for a time that can be trusted, and when their readings go to disk."""

import logging
import math
import threading
import time
from collections.abc import Callable
from datetime import datetime, tzinfo
from functools import partial
from typing import Final

from dayshape.daemon.analyst import Analyst
from dayshape.daemon.clock import Clock, Timer
from dayshape.daemon.recorder import SAVED_AT_STATE, Recorder
from dayshape.errors import UserError
from dayshape.metering.intake import Intake
from dayshape.records.jobs import Health
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S, Batch
from dayshape.storage.unsaved import Unsaved

log = logging.getLogger(__name__)

CLOCK_STEP_S: Final = 5
MAX_HOLD_S: Final = HOUR_S
MAX_HELD_BYTES: Final = 6_000_000
_HELD_OVERHEAD_BYTES: Final = 500
# Even a synchronised clock can be wrong for a moment, so hours of readings get a respite.
_SET_ASIDE_PATIENCE_S: Final = 600
_JUDGE_EVERY_S: Final = 60

COPY_EVERY_S: Final = 60
# A period's last readings are given this long to arrive.
GRACE_S: Final = 3
# Early commits are rationed, so that a flood of news cannot wear the card out.
_EARLY_BURST: Final = 100
# A source that is always late must not make a resident's announcement wait.
_KEPT_FOR_HURRY: Final = 10
_EARLY_EVERY_S: Final = 600
_EARLY_DELAY_S: Final = 1
_LAST_SAVE_TRIES: Final = 50


class Inbox:
    """While the clock is earlier than the history, or about to be set, messages are held.

    They are dated by the steady clock once the time is known, and so land where they belong.
    If it is the history that proves wrong, its future readings are set aside.
    """

    def __init__(self, intake: Intake, clock: Clock, recorder: Recorder) -> None:
        self._intake, self._clock, self._recorder = intake, clock, recorder
        self._passed_s = recorder.passed_s()  # the latest time that the history has seen
        self._lock = threading.Lock()
        # By the steady clock: the start, when holding began, and the history's last judging.
        self._started_s = self._doubted_s = clock.steady_s()
        self._judged_s = -math.inf
        # The wall clock's lead on the steady one: now, and when holding began.
        self._offset_s = self._booked_offset_s = clock.now_s() - self._started_s
        self._held: list[tuple[float, Callable[[float], None]]] = []
        self._held_bytes = 0
        self._has_begun = False  # whether anything was booked before holding began
        self.stepped: tuple[float, str] | None = None  # when, and what happened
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
            now_s = self._now_s()
            if self.is_holding:
                self._hold(partial(self._intake.handle, topic, payload, retained), len(payload))
            else:
                self._intake.handle(topic, payload, retained, now_s)

    def set_connected(self, connected: bool) -> None:
        event = self._intake.connected if connected else self._intake.disconnected
        with self._lock:
            now_s = self._now_s()
            if self.is_holding:
                self._hold(event, 0)
            else:
                event(now_s)

    def tick(self) -> list[tuple[str, bytes]]:
        """Follow the clock, and return the keepalives that sources are due."""
        with self._lock:
            now_s = self._now_s()
            if self._passed_s - now_s > SLOT_S:
                self._judge_history(now_s)
            if not self.is_holding:
                return self._intake.keepalives(now_s)
            waited_s = self._clock.steady_s() - self._doubted_s
            if waited_s > MAX_HOLD_S or not self._clock_is_doubtful():
                self._release()
            return []

    def drain(self) -> Batch:
        with self._lock:
            now_s = self._now_s()
            if self.is_holding and self.clock_is_behind():
                # The held messages would land on days that are already recorded.
                return self._drain_booked()
            if self.is_holding:
                self._release()
            self._passed_s, self._has_begun = max(self._passed_s, now_s - SLOT_S), True
            return self._intake.drain(now_s)

    def stop_waiting(self) -> None:
        """Judge the clock for the last time, since a stop would drop what is held."""
        with self._lock:
            now_s = self._now_s()
            if self.is_holding and self._passed_s - now_s > SLOT_S:
                self._judged_s = -math.inf
                self._judge_history(now_s, is_stopping=True)

    def health(self, zone: tzinfo) -> Health:
        """Begin a health report, with the clock and the sources."""
        with self._lock:
            now_s, intake = self._clock.now_s(), self._intake
            waited_s = 0 if self.is_holding else self._clock.steady_s() - self._started_s
            health = Health(
                time=datetime.fromtimestamp(int(now_s), zone),
                problems=list(filter(None, [self.clock_problem()])),
                sources=intake.health(now_s),
                unknown_messages=intake.unknown_messages,
            )
            for feed, source in zip(intake.feeds, health.sources, strict=True):
                name = f"The {source.kind.replace('_', ' ')} source {source.topic}"
                is_unheard = not feed.tally.accepted and waited_s > feed.patience_s()
                if source.state in ("stale", "offline"):
                    health.problems.append(f"{name} is {source.state}.")
                elif source.state == "waiting" and is_unheard:
                    since = "since the daemon started; `dayshape check` says why"
                    health.problems.append(f"{name} has given no reading {since}.")
                health.problems += source.problems
        if self.stepped and abs(now_s - self.stepped[0]) < DAY_S:
            health.notes.append(self.stepped[1])
        return health

    def clock_is_behind(self) -> bool:
        return self._clock.now_s() < self._passed_s

    def clock_problem(self) -> str | None:
        if self.is_holding:
            return "The clock is not set yet; readings are held until it is."
        if self._passed_s - self._clock.now_s() > SLOT_S:
            return (
                "The clock is behind the history, so readings are not stored. Synchronise it. "
                "If it is right, run `dayshape history forget --since now`."
            )
        return None

    def _clock_is_doubtful(self) -> bool:
        was_set = self.stepped is not None
        return self.clock_is_behind() or (not was_set and self._clock.is_about_to_be_set())

    def _now_s(self) -> float:
        """Read the clock, and notice a step of it."""
        before_s, now_s = self._clock.steady_s(), self._clock.now_s()
        offset_s = now_s - before_s
        step_s = offset_s - self._offset_s
        # A process that is paused between the two clocks would see a step too.
        if -CLOCK_STEP_S <= step_s <= CLOCK_STEP_S:
            self._offset_s = offset_s
        elif self._clock.steady_s() - before_s <= 1:
            self._follow_step(step_s, now_s)
        return now_s

    def _follow_step(self, step_s: float, now_s: float) -> None:
        """The meters move with the clock, unless it falls far behind what they have booked."""
        self.stepped = now_s, f"The clock was stepped by {step_s:+.0f} s."
        log.warning(self.stepped[1])
        if not self.is_holding and step_s < -2 * SLOT_S:
            self._passed_s = max(self._passed_s, now_s - step_s - SLOT_S)
            self._doubted_s, self._judged_s = self._clock.steady_s(), -math.inf
            self._booked_offset_s, self._has_begun, self.is_holding = self._offset_s, True, True
        elif not self.is_holding:
            self._intake.clock_stepped(step_s, now_s)
        self._offset_s += step_s

    def _judge_history(self, now_s: float, is_stopping: bool = False) -> None:
        """Set aside the readings that are ahead of the clock, if the clock is to be believed."""
        steady_s = self._clock.steady_s()
        every_s = _JUDGE_EVERY_S if self.is_holding else _SET_ASIDE_PATIENCE_S
        if steady_s - self._judged_s < every_s or self._clock.is_about_to_be_set():
            return
        self._judged_s, doubted_for_s = steady_s, steady_s - self._doubted_s
        since_s = now_s - doubted_for_s if self.is_holding else now_s
        if not self.is_holding:
            self._recorder.add(self._intake.drain(now_s))
        elif self._has_begun:
            self._recorder.add(self._drain_booked())
        if (future := self._recorder.future_of(since_s)) is None:
            return
        has_waited = doubted_for_s >= _SET_ASIDE_PATIENCE_S
        is_wrong = (future.has_past and future.is_beyond_a_gap) or self._clock.is_synchronised()
        if future.measured_s > HOUR_S:
            is_wrong = is_wrong and has_waited
        elif not future.has_past:
            # Nothing tells which is right, but a history of minutes must not block all that follow.
            is_wrong = is_wrong or has_waited or is_stopping or not future.measured_s
        if is_wrong and self._recorder.set_aside_future(since_s):
            ahead_h = (self._passed_s - now_s) / HOUR_S
            said = (
                f"Readings dated up to {ahead_h:,.1f} h ahead of the clock were set aside. If it "
                "is the clock that is wrong, set it and run `dayshape history restore`."
            )
            log.warning(said)
            self._intake.restart_meters()
            self.stepped, self._passed_s, self._has_begun = (now_s, said), since_s, False

    def _drain_booked(self) -> Batch:
        """Return what was booked before messages were held, by the clock as it then was."""
        return self._intake.drain(self._doubted_s + self._booked_offset_s)

    def _hold(self, event: Callable[[float], None], size_bytes: int) -> None:
        self._held.append((self._clock.steady_s(), event))
        self._held_bytes += size_bytes + _HELD_OVERHEAD_BYTES
        if self._held_bytes > MAX_HELD_BYTES:
            self._release()

    def _release(self) -> None:
        held, self._held, self._held_bytes, self.is_holding = self._held, [], 0, False
        step_s = self._offset_s - self._booked_offset_s
        if self._has_begun and abs(step_s) > CLOCK_STEP_S:
            self._intake.clock_stepped(step_s, self._doubted_s + self._offset_s)
        for steady_s, event in held:
            event(steady_s + self._offset_s)


class Saver:
    def __init__(self, inbox: Inbox, recorder: Recorder, analyst: Analyst, clock: Clock) -> None:
        self._inbox, self._recorder, self._analyst = inbox, recorder, analyst
        self._clock, self.saved_until_s = clock, 0.0
        self._slot, self._copied = -1.0, (-1.0, 0)  # the minute, and the sources heard by then
        self._early: Timer | None = None  # until news is committed
        self._early_allowance = float(_EARLY_BURST)
        self._wants_analysis = self._is_hurried = self._has_failed = False

    @property
    def is_settled(self) -> bool:
        """Say whether the analysis job may start: no news is about to be saved."""
        return self._has_failed or not (self._early and self._may_save_early)

    @property
    def _may_save_early(self) -> bool:
        return self._early_allowance >= 1 + (0 if self._is_hurried else _KEPT_FOR_HURRY)

    def save_soon(self) -> None:
        self._early = self._early or Timer(self._clock, _EARLY_DELAY_S)

    def hurry(self) -> None:
        """Save soon, and then analyse."""
        self._wants_analysis = self._is_hurried = True
        self.save_soon()

    def save_if_due(self, now_s: float) -> Unsaved | None:
        """Return what was committed, if anything was."""
        if self._inbox.has_late_readings:
            self.save_soon()
        minute, slot = (now_s - GRACE_S) // COPY_EVERY_S, (now_s - GRACE_S) // SLOT_S
        heard, saved = self._inbox.sources_heard, None
        if slot != self._slot:
            earned = SLOT_S / _EARLY_EVERY_S
            self._early_allowance = min(self._early_allowance + earned, _EARLY_BURST)
            saved = self._commit(now_s)
        elif self._early and self._early.is_over and self._may_save_early:
            saved = self._commit(now_s)
            self._early_allowance -= saved is not None
        if (minute, heard) != self._copied and saved is None:
            self._collect(now_s)
            # A counter's first reading is what its next is measured from, so it must not be lost.
            is_durable = self._has_failed or self._wants_analysis or heard != self._copied[1]
            if not self._recorder.keep_crash_copy(durable=is_durable) or self._wants_analysis:
                self.save_soon()
        self._slot, self._copied = slot, (minute, heard)
        return saved

    def save_last(self, now_s: float) -> None:
        """Save at a stop. If an import keeps the history busy, the next start commits the copy."""
        self._inbox.stop_waiting()
        if self._inbox.is_holding and self._inbox.clock_is_behind():
            log.warning("Stopped before the clock was set, so the held readings are dropped.")
            self._recorder.add(self._inbox.drain())
            if self._recorder.save(now_s) is None:
                self._recorder.keep_crash_copy()
            return
        self._inbox.set_connected(False)  # which books a burst that is still being sorted
        for _ in range(_LAST_SAVE_TRIES):
            if (saved := self._commit(now_s)) or self._recorder.problem:
                break
            time.sleep(0.2)
        if not (saved or self._recorder.keep_crash_copy()):
            raise UserError(f"Stopped without saving the latest readings. {self._recorder.problem}")
        log.info("Stopped with everything saved.")

    def _collect(self, now_s: float) -> None:
        batch = self._inbox.drain()
        if changed_s := Unsaved(batch.changes).slot_starts_s():
            self._wants_analysis |= self._analyst.note_change(changed_s[0], now_s)
        self._wants_analysis |= bool(batch.weather_forecast)
        self._recorder.add(batch)
        self._recorder.remember(SAVED_AT_STATE, int(now_s - COPY_EVERY_S))

    def _commit(self, now_s: float) -> Unsaved | None:
        self._early = None
        self._collect(now_s)
        # While commits failed, the analysis went without them, or without an import's readings.
        self._wants_analysis |= self._has_failed
        saved = self._recorder.save(now_s)
        self.saved_until_s, self._has_failed = now_s - GRACE_S, saved is None
        if saved is None:
            self.save_soon()
        elif self._wants_analysis:
            self._wants_analysis = self._is_hurried = False
            self._analyst.job.want()
        return saved
