"""Decide when the analysis job is overdue, run it, and keep count of the days it owes.

Asking what is overdue makes midnight, a restart and a late reading the same case.
"""

import logging
import time
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Final

import msgspec

from dayshape.config.requests import request_for
from dayshape.config.schema import Config
from dayshape.daemon.children import Child
from dayshape.daemon.recorder import Recorder
from dayshape.records.calendar import local_date
from dayshape.records.jobs import EXIT_DAMAGED_HISTORY, AnalysisRequest, AnalysisResult
from dayshape.records.readings import HOUR_S
from dayshape.storage.models import ModelStore

log = logging.getLogger(__name__)

JOB_TIMEOUT_S: Final = 120
MAX_RETRY_S: Final = 600
MAX_OVERDUE_DAYS: Final = 400
_OWED_FROM: Final = "first_unreported_day"


class Analyst:
    def __init__(
        self, config: Config, recorder: Recorder, timeout_s: float, on_end: Callable[[], None]
    ) -> None:
        self._on_end = on_end
        self._config, self._recorder, self._timeout_s = config, recorder, timeout_s
        self._zone = config.home.timezone
        self._models = ModelStore(config.state_dir)
        self._model_revision = self._models.revision()
        self._child: Child | None = None
        self._is_wanted = True
        self._hour: tuple[date, int, int] | None = None
        self._retry_s = 0.0
        self._not_before_s = 0.0
        self._owed_from = _stored_date(recorder.state(_OWED_FROM))
        self._owed_after_job = date.max  # the first day that the latest job does not settle
        self.problem: str | None = None
        self.analysed_s: float | None = None

    def request(self) -> None:
        self._is_wanted = True

    def note_change(self, changed_s: float, now_s: float) -> bool:
        """Return whether a change to the readings is news. A finished day is reported again."""
        day = local_date(changed_s, self._zone)
        if day < local_date(now_s, self._zone):
            self._owe_from(min(day, self._owed_from or day))
            self._owed_after_job = min(day, self._owed_after_job)
            return True
        return changed_s < now_s - HOUR_S  # newer readings wait for the hourly job

    def start_if_due(self, saved_until_s: float, now_s: float) -> None:
        """Start the job if it has news to work on. Hours count once their readings are saved."""
        clock = datetime.fromtimestamp(saved_until_s, self._zone)
        hour, revision = (clock.date(), clock.hour, clock.fold), self._models.revision()
        if (hour, revision) != (self._hour, self._model_revision):
            self._hour, self._model_revision, self._is_wanted = hour, revision, True
        if self._child or not self._is_wanted or time.monotonic() < self._not_before_s:
            return
        yesterday = clock.date() - timedelta(days=1)
        oldest = yesterday - timedelta(days=MAX_OVERDUE_DAYS)
        request = request_for(
            AnalysisRequest,
            self._config,
            now_s,
            first_day=max(min(self._owed_from or yesterday, yesterday), oldest),
            last_day=yesterday,
        )
        self._is_wanted, self._owed_after_job = False, clock.date()
        self._child = Child(
            ["dayshape.analysis.job"],
            msgspec.json.encode(request),
            self._timeout_s,
            on_end=self._on_end,
        )

    def collect(self, now_s: float) -> AnalysisResult | None:
        """Return the result of a job that has just ended well. A failed one is tried again."""
        if self._child is None or (outcome := self._child.outcome) is None:
            return None
        self._child = None
        if outcome.failure is None:
            self.problem, self._retry_s, self.analysed_s = None, 0, now_s
            return msgspec.json.decode(outcome.output, type=AnalysisResult)
        self.problem = f"The analysis job failed: {outcome.failure}"
        self._retry_s = min(max(2 * self._retry_s, 2), MAX_RETRY_S)
        self._is_wanted, self._not_before_s = True, time.monotonic() + self._retry_s
        log.error("%s. Trying again in %.0f s.", self.problem.rstrip("."), self._retry_s)
        if outcome.exit_code == EXIT_DAMAGED_HISTORY:
            self._recorder.verify(now_s)
        return None

    def mark_published(self) -> None:
        self._owe_from(self._owed_after_job)

    def stop(self) -> None:
        if self._child:
            self._child.kill()

    def _owe_from(self, day: date) -> None:
        self._owed_from = day
        self._recorder.put_state(_OWED_FROM, day.isoformat().encode())


def _stored_date(value: bytes | None) -> date | None:
    try:
        return date.fromisoformat(value.decode()) if value else None
    except ValueError:
        return None
