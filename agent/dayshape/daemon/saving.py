"""When readings go to disk: once a minute, and sooner when there is news to analyse."""

import math
import time
from typing import Final

from dayshape.daemon.analyst import Analyst
from dayshape.daemon.inlet import Inlet
from dayshape.daemon.recorder import Recorder, Unsaved
from dayshape.errors import UserError
from dayshape.records.readings import HOUR_S

SAVE_EVERY_S: Final = 60
# A period's last readings are given this long to arrive.
GRACE_S: Final = 3
# Early saves are rationed, so that a flood of news cannot wear the card out.
_EARLY_BURST: Final = 20
_EARLY_EVERY_S: Final = 300
_EARLY_DELAY_S: Final = 1
_LAST_SAVE_PATIENCE_S: Final = 60
_SAVED_AT: Final = "saved_at"


class Saver:
    def __init__(self, inlet: Inlet, recorder: Recorder, analyst: Analyst) -> None:
        self._inlet, self._recorder, self._analyst = inlet, recorder, analyst
        self._minute: float | None = None
        self._early_at_s: float | None = None
        self._early_allowance = float(_EARLY_BURST)
        self._wants_analysis = self._has_failed = False
        self._backup_hour: float | None = None
        self.saved_until_s = 0.0

    @staticmethod
    def last_saved_s(recorder: Recorder) -> int:
        saved_at = recorder.state(_SAVED_AT) or b""
        return int(saved_at) if saved_at.isdigit() else 0

    @property
    def is_settled(self) -> bool:
        """Say whether the analysis job may start: no news is about to be saved."""
        saving_soon = self._early_at_s is not None and self._early_allowance >= 1
        return self.saved_until_s > 0 and (self._has_failed or not saving_soon)

    def save_soon(self) -> None:
        if self._early_at_s is None:
            self._early_at_s = time.monotonic() + _EARLY_DELAY_S

    def hurry(self) -> None:
        """Save soon, and then analyse."""
        self._wants_analysis = True
        self.save_soon()

    def save_if_due(self, now_s: float) -> Unsaved | None:
        if self._recorder.changed_outside():
            self._analyst.request()
            self._backup_hour = None
        if self._inlet.has_late_readings:
            self.save_soon()
        minute = (now_s - GRACE_S) // SAVE_EVERY_S
        is_early = minute == self._minute
        if not is_early:
            earned = SAVE_EVERY_S / _EARLY_EVERY_S
            self._early_allowance = min(self._early_allowance + earned, _EARLY_BURST)
        elif self._early_allowance < 1 or time.monotonic() < (self._early_at_s or math.inf):
            return None
        self._minute = minute
        saved = self._save(now_s)
        if saved and is_early:
            self._early_allowance -= 1
        if saved and now_s // HOUR_S != self._backup_hour:
            self._backup_hour = now_s // HOUR_S
            self._recorder.keep_backup(now_s)
        return saved

    def save_last(self, now_s: float) -> None:
        """Save at a stop, waiting for an import to finish if need be."""
        if self._inlet.is_holding and self._inlet.clock_is_behind():
            return  # readings with no known time would land on days already recorded
        deadline_s = time.monotonic() + _LAST_SAVE_PATIENCE_S
        while not self._save(now_s):
            if self._recorder.problem or time.monotonic() > deadline_s:
                cause = self._recorder.problem or "Another process is holding the history."
                raise UserError(f"Stopped without saving the latest readings. {cause}")
            time.sleep(0.2)

    def _save(self, now_s: float) -> Unsaved | None:
        self._early_at_s = None
        batch = self._inlet.drain()
        if changed_s := Unsaved(batch.changes).slot_starts_s():
            self._wants_analysis |= self._analyst.note_change(changed_s[0], now_s)
        self._wants_analysis |= bool(batch.weather_forecast)
        self._recorder.add(batch)
        # Rounded down, so that it seldom adds a page to the commit.
        self._recorder.put_state(_SAVED_AT, b"%d" % (now_s // 600 * 600))
        saved = self._recorder.save(now_s)
        self.saved_until_s, self._has_failed = now_s - GRACE_S, saved is None
        if saved is None:
            self.save_soon()
        elif self._wants_analysis:
            self._wants_analysis = False
            self._analyst.request()
        return saved
