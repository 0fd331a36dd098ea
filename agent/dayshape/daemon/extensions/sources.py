"""What does not come by the broker: Home Assistant's entities, and the weather service."""

from typing import Final

import msgspec

from dayshape.config.sources import is_external
from dayshape.daemon.clock import Timer
from dayshape.daemon.extensions import Context, Worker
from dayshape.daemon.jobs import STATISTICS, WEATHER
from dayshape.importing.open_meteo import CREDIT, PROGRESS_STATE, stored_progress, weather_request
from dayshape.metering.weather_feed import FORECAST_LIFE_S
from dayshape.records.jobs import AnalysisResult, Health
from dayshape.records.readings import HOUR_S, SLOT_S

# A slot's statistics are compiled soon after its end, and one row more shows how a gap ended.
_COMPILED_S: Final = 2 * SLOT_S + 30


class Entities(Worker):
    """Follows entities live, and has a child fill their gaps from Home Assistant's statistics."""

    task = STATISTICS

    def __init__(self, context: Context) -> None:
        from dayshape.home_assistant.entities import Follower  # it loads the WebSocket library

        super().__init__(context)
        self._sources = self.config.entity_sources()
        self._connections = self._returns = 0
        self._compiling: Timer | None = None
        self._notes: list[str] = []
        # An external source has nothing but its hourly statistics.
        has_external = any(is_external(one.topic) for one in self._sources)
        context.scheduler.add_cron(self.job.want, hour="*" if has_external else "*/6", minute=15)
        self._follower = Follower(
            self.config.home_assistant, self._sources, context.feed, self.clock.steady_s
        )
        self._follower.start()

    def tick(self, now_s: float) -> None:
        follower = self._follower
        if follower.connections != self._connections and not self.job.is_running:
            self._connections, self.job.is_wanted = follower.connections, True
            self.job.forgive()  # the outage may have cut a run short
        if self._compiling and self._compiling.is_over:
            self._compiling, self.job.is_wanted = None, True
        if follower.states.returns != self._returns and not self._compiling:
            self._returns, self._compiling = follower.states.returns, Timer(self.clock, _COMPILED_S)
        super().tick(now_s)

    def request(self, now_s: float) -> object | None:
        return (
            msgspec.to_builtins(self.config, enc_hook=str) if self._follower.is_connected else None
        )

    def on_output(self, output: bytes) -> None:
        self._notes = msgspec.json.decode(output, type=list[str])

    def describe(self, health: Health) -> None:
        follower = self._follower
        mistakes = [text for source in self._sources for text in follower.mistakes(source)]
        health.problems += filter(None, (follower.problem or self.job.problem, *mistakes))
        health.notes += self._notes

    def stop(self) -> None:
        super().stop()
        self._follower.stop()


class WeatherFetcher(Worker):
    """Has a child store weather every three hours, and when older history comes."""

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
