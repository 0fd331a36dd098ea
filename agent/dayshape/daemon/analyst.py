"""Run the analysis job when it has news, keep its latest results, and count the days it owes.

Asking what is owed makes midnight, a restart and a late reading the same case.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Final

import msgspec

from dayshape.config.requests import AnalysisRequest, request_for
from dayshape.config.schema import Config
from dayshape.daemon.clock import Clock, Timer
from dayshape.daemon.jobs import Job
from dayshape.daemon.recorder import Recorder
from dayshape.publishing.curve import LoadCurve, load_curve
from dayshape.publishing.sensors import Current, Sensor, current, home_sensors
from dayshape.records.jobs import EXIT_UNREADABLE_HISTORY, AnalysisResult, Health, ModelHealth
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S, local_date
from dayshape.storage.models import ModelStore

MAX_OVERDUE_DAYS: Final = 400
FIRST_RESULT_PATIENCE_S: Final = 30
_OWED_FROM: Final = "first_unreported_day"


class Analyst:
    def __init__(self, config: Config, clock: Clock, recorder: Recorder, job: Job) -> None:
        self._config, self._zone, self._recorder = config, config.home.timezone, recorder
        self._models = ModelStore(config.state_dir)
        self._model_revision, self._corrected = self._models.revision(), recorder.corrected
        self._owed_from = self._owed_after_job = date.max  # now, and once the job is published
        with suppress(ValueError):
            self._owed_from = date.fromisoformat((recorder.state(_OWED_FROM) or b"").decode())
        self._started_s = self._ended_s = 0.0
        self._patience = Timer(clock, FIRST_RESULT_PATIENCE_S)
        self.job = job
        self.result: AnalysisResult | None = None
        self.curve: LoadCurve | None = None
        self.sensors = self._sensors([])

    def note_change(self, changed_s: float, now_s: float) -> bool:
        """Return whether a change to the readings is news. A finished day is reported again."""
        day = local_date(changed_s, self._zone)
        if day < local_date(now_s, self._zone):
            self._owe_from(min(day, self._owed_from))
            self._owed_after_job = min(day, self._owed_after_job)
            return True
        return changed_s < now_s - HOUR_S  # newer readings wait for the hourly job

    def note_outside_changes(self, now_s: float) -> None:
        """Notice what a command has done to the history or the models, and a clock set back."""
        if self._corrected != self._recorder.corrected:
            self._corrected = self._recorder.corrected
            if self._corrected.first_day is not None:
                self.note_change(self._corrected.first_day * DAY_S, now_s)
        revision = self._models.revision()
        if revision != self._model_revision or now_s < self._started_s - SLOT_S:
            self._model_revision, self.job.is_wanted = revision, True

    def start_if_due(self, saved_until_s: float, now_s: float) -> None:
        """A day counts as finished once its readings are saved."""
        if not self.job.is_due:
            return
        if self.job.failure and self.job.failure.exit_code == EXIT_UNREADABLE_HISTORY:
            self._recorder.verify(now_s)
        today = local_date(saved_until_s, self._zone)
        last = today - timedelta(days=1)
        first = max(min(self._owed_from, last), last - timedelta(days=MAX_OVERDUE_DAYS))
        self._started_s, self._owed_after_job = now_s, today
        self.job.start(
            request_for(AnalysisRequest, self._config, now_s, first_day=first, last_day=last)
        )

    def collect(self, now_s: float) -> AnalysisResult | None:
        """Return the result of a job that has just ended well."""
        if (output := self.job.collect()) is None:
            return None
        result = msgspec.json.decode(output, type=AnalysisResult)
        self.result, self._ended_s = result, now_s
        self.curve = load_curve(result.outlook, self._zone, self._config.curve.step_minutes)
        if result.outlook:
            self.sensors = self._sensors(result.outlook.days[0].parts)
            self._recorder.put_issued(result.outlook.to_store)
        return result

    def mark_published(self) -> None:
        self._owe_from(self._owed_after_job)

    def current(self, health: Health) -> Current | None:
        """Return None while the first result is awaited, so that a restart blanks no value."""
        if self.result is None and not self._patience.is_over:
            return None
        return current(self.result, self.curve, health, self._zone)

    def describe(self, health: Health) -> None:
        health.problems += filter(None, [self.job.problem])
        if not (result := self.result):
            return
        model = result.model
        age_s = max(health.time.timestamp() - model.created_at.timestamp(), 0)
        created_at, age_days = model.created_at.astimezone(self._zone), round(age_s / DAY_S, 2)
        health.model = ModelHealth(id=model.id, created_at=created_at, age_days=age_days)
        health.analysed_at = datetime.fromtimestamp(int(self._ended_s), self._zone)
        health.problems += [f"A model was refused: {refusal}." for refusal in model.refusals]
        health.problems += result.problems
        health.notes += result.notes
        if result.outlook:
            health.forecast_error = result.outlook.accuracy
        else:
            health.notes.append(f"No forecast yet: {result.no_outlook_reason}")

    def _owe_from(self, day: date) -> None:
        self._owed_from = day
        self._recorder.put_state(_OWED_FROM, day.isoformat().encode())

    def _sensors(self, parts: Iterable[str]) -> list[Sensor]:
        tariff, named = self._config.tariff, (one.name for one in self._config.meter if one.name)
        return home_sensors(sorted({*named, *parts}), (tariff.currency or "") if tariff else None)
