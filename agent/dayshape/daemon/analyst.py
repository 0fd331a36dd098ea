"""Decide when the analysis job is overdue, run it, and keep count of the days it owes.

Asking what is overdue makes midnight, a restart and a late reading the same case.
"""

from datetime import date, timedelta
from typing import Final

import msgspec

from dayshape.config.requests import request_for
from dayshape.config.schema import Config
from dayshape.daemon.clock import Timetable
from dayshape.daemon.jobs import Job
from dayshape.daemon.recording.recorder import Recorder
from dayshape.records.jobs import EXIT_DAMAGED_HISTORY, AnalysisRequest, AnalysisResult
from dayshape.records.readings import HOUR_S, SLOT_S, local_date
from dayshape.storage.models import ModelStore

MAX_OVERDUE_DAYS: Final = 400
_OWED_FROM: Final = "first_unreported_day"


class Analyst:
    def __init__(self, config: Config, recorder: Recorder, job: Job) -> None:
        self._config, self._recorder, self._job = config, recorder, job
        self._zone = config.home.timezone
        self._models = ModelStore(config.state_dir)
        self._model_revision = self._models.revision()
        self._timetable = Timetable(self._zone, minute=0)
        self._owed_from = _stored_date(recorder.state(_OWED_FROM))
        self._owed_after_job = date.max  # the first day that the latest job does not settle
        self._started_s = 0.0
        self.analysed_s: float | None = None

    @property
    def problem(self) -> str | None:
        return self._job.problem

    def request(self) -> None:
        self._job.is_wanted = True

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
        today, revision = local_date(saved_until_s, self._zone), self._models.revision()
        # A clock that was set back leaves results from a future that has not come.
        was_set_back = now_s < self._started_s - SLOT_S
        if self._timetable.take(saved_until_s) or revision != self._model_revision or was_set_back:
            self._model_revision, self._job.is_wanted = revision, True
        if not self._job.is_due:
            return
        yesterday = today - timedelta(days=1)
        oldest = yesterday - timedelta(days=MAX_OVERDUE_DAYS)
        request = request_for(
            AnalysisRequest,
            self._config,
            now_s,
            first_day=max(min(self._owed_from or yesterday, yesterday), oldest),
            last_day=yesterday,
        )
        self._started_s, self._owed_after_job = now_s, today
        self._job.start(request)

    def collect(self, now_s: float) -> AnalysisResult | None:
        """Return the result of a job that has just ended well. A failed one is tried again."""
        if (outcome := self._job.collect()) is None:
            return None
        if outcome.failure is None:
            self.analysed_s = now_s
            return msgspec.json.decode(outcome.output, type=AnalysisResult)
        if outcome.exit_code == EXIT_DAMAGED_HISTORY:
            self._recorder.verify(now_s)
        return None

    def mark_published(self) -> None:
        self._owe_from(self._owed_after_job)

    def stop(self) -> None:
        self._job.stop()

    def _owe_from(self, day: date) -> None:
        self._owed_from = day
        self._recorder.put_state(_OWED_FROM, day.isoformat().encode())


def _stored_date(value: bytes | None) -> date | None:
    try:
        return date.fromisoformat(value.decode()) if value else None
    except ValueError:
        return None
