"""Start the trainer once a night, and make up for a night that was missed."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Final

from apscheduler.triggers.cron import CronTrigger

from dayshape.daemon.extension import Context, Extension
from dayshape.daemon.model_job import LOWEST_PRIORITY, ModelJob
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.records.readings import DAY_S, HOUR_S

# Late readings are in by then, and clocks have changed.
TRAINING_HOUR: Final = 4
TRAINING_MINUTE: Final = 10
FIRST_RETRY_S: Final = 600
MAX_RETRY_S: Final = 12 * HOUR_S
# The first analysis goes first and says how old the model is, unless it keeps failing.
_ANALYSIS_PATIENCE_S: Final = HOUR_S
_LAST_NIGHT: Final = "trained_at"


class Nightly(Extension):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._trigger = CronTrigger(
            hour=TRAINING_HOUR, minute=TRAINING_MINUTE, timezone=context.config.home.timezone
        )
        self._job = ModelJob(context, "nightly", FIRST_RETRY_S, MAX_RETRY_S)
        self._waits_until_s = context.clock.steady_s() + _ANALYSIS_PATIENCE_S
        self._model_created_s = self._done_s = self._due_s = 0.0
        with suppress(ValueError):
            self._schedule_after(int(context.recorder.state(_LAST_NIGHT) or b""))

    def on_results(self, result: AnalysisResult) -> None:
        self._waits_until_s = float("-inf")
        is_own = not result.model.id.startswith("starter")
        self._model_created_s = result.model.created_at.timestamp() if is_own else 0

    def tick(self, now_s: float) -> None:
        if not self.context.config.updates.trains_here:
            return
        if (attempt := self._job.collect()) and attempt.outcome != "failed":
            self._mark_done(attempt.time.timestamp())
        if self._done_s > now_s:  # the clock was set back
            self._schedule_after(now_s)
        is_ready = self._job.may_start and self.context.clock.steady_s() >= self._waits_until_s
        if now_s < self._due_s or not is_ready:
            return
        was_missed = now_s - self._due_s > HOUR_S
        if was_missed and abs(now_s - self._model_created_s) < DAY_S:
            self._mark_done(now_s)
        else:
            self._job.start(now_s, None, niceness=LOWEST_PRIORITY)

    def describe(self, health: Health) -> None:
        self._job.describe(health)

    def stop(self) -> None:
        self._job.stop()

    def _mark_done(self, time_s: float) -> None:
        self.context.recorder.put_state(_LAST_NIGHT, b"%d" % time_s)
        self._schedule_after(time_s)

    def _schedule_after(self, time_s: float) -> None:
        due = self._trigger.get_next_fire_time(None, datetime.fromtimestamp(time_s + 1, UTC))
        self._done_s, self._due_s = time_s, due.timestamp()
