"""Have a child fetch weather from the service: every three hours, and when older history comes."""

from dayshape.daemon.extensions import Context, Worker
from dayshape.daemon.jobs import WEATHER
from dayshape.importing.open_meteo import CREDIT, PROGRESS_STATE, stored_progress, weather_request
from dayshape.metering.weather_feed import FORECAST_LIFE_S
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.records.readings import HOUR_S


class WeatherFetcher(Worker):
    """The child writes to the history, which the daemon notices as it would an import."""

    task = WEATHER

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._place = weather_request(self.config, 0).place
        self._first_day: int | None = None
        # The minute differs from place to place, so that homes do not all ask at once.
        minute = 5 + round(100 * sum(self._place)) % 50
        context.scheduler.add_cron(self.job.want, hour="*/3", minute=minute)

    def request(self, now_s: float) -> object:
        return weather_request(self.config, now_s)

    def on_results(self, result: AnalysisResult) -> None:
        span = self.recorder.read(lambda history: history.span())
        if span and span[0] != self._first_day:
            self._first_day, self.job.is_wanted = span[0], True

    def describe(self, health: Health) -> None:
        progress = stored_progress(self.recorder.state(PROGRESS_STATE))
        if progress:
            health.notes.append(CREDIT)
        if not (failure := self.job.problem):
            return
        if not (progress and progress.place == self._place and progress.forecast_s):
            health.problems.append(failure)
        elif (age_s := health.time.timestamp() - progress.forecast_s) > FORECAST_LIFE_S:
            health.problems.append(f"{failure} Its forecast is stale: {age_s // HOUR_S:.0f} h old.")
        else:
            health.notes.append(f"{failure} Its last forecast is still in use.")
