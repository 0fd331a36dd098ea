"""Have a child fetch weather from the service: every three hours, and when older history comes."""

from typing import Final

from dayshape.daemon.clock import Timetable
from dayshape.daemon.extensions import Context, Extension
from dayshape.daemon.jobs import WEATHER, Job
from dayshape.importing.open_meteo import CREDIT, PROGRESS_STATE, stored_progress, weather_request
from dayshape.metering.weather_feed import FORECAST_LIFE_S
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.records.readings import HOUR_S

_EVERY_HOURS: Final = 3


class WeatherFetcher(Extension):
    """The child writes to the history, which the daemon notices as it would an import."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        config = context.config
        self._place = weather_request(config, 0).place
        # The minute differs from place to place, so that homes do not all ask at once.
        minute = 5 + round(100 * sum(self._place)) % 50
        self._timetable = Timetable(config.home.timezone, hour=f"*/{_EVERY_HOURS}", minute=minute)
        self._job = Job(WEATHER, context.clock)
        self._first_day: int | None = None

    def on_results(self, result: AnalysisResult) -> None:
        with self.context.recorder.reading() as history:
            span = history.span()
        if span and span[0] != self._first_day:
            self._first_day, self._job.is_wanted = span[0], True

    def tick(self, now_s: float) -> None:
        self._job.collect()
        if self._timetable.take(now_s):
            self._job.is_wanted = True
        if self._job.is_due:
            self._job.start(weather_request(self.context.config, now_s))

    def describe(self, health: Health) -> None:
        progress = stored_progress(self.context.recorder.state(PROGRESS_STATE))
        fetched_s = progress.forecast_s if progress and progress.place == self._place else None
        age_s = None if fetched_s is None else health.time.timestamp() - fetched_s
        if progress:
            health.notes.append(CREDIT)
        if not (failure := self._job.problem):
            return
        if age_s is None:
            health.problems.append(failure)
        elif age_s > FORECAST_LIFE_S:
            health.problems.append(f"{failure} Its forecast is stale: {age_s // HOUR_S:.0f} h old.")
        else:
            health.notes.append(f"{failure} Its last forecast is still in use.")

    def stop(self) -> None:
        self._job.stop()
