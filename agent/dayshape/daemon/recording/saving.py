"""When readings go to disk: a crash copy each minute, a commit each slot or when there is news."""

import logging
import time
from typing import Final

from dayshape.daemon.analyst import Analyst
from dayshape.daemon.clock import Clock, Timer
from dayshape.daemon.recording.inbox import Inbox
from dayshape.daemon.recording.recorder import SAVED_AT_STATE, Recorder
from dayshape.errors import UserError
from dayshape.records.readings import SLOT_S
from dayshape.storage.unsaved import Unsaved

log = logging.getLogger(__name__)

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
