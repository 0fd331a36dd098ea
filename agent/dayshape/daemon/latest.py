"""The latest results, for extensions that must withdraw them when they go stale."""

from typing import Final

from dayshape.daemon.extension import Context
from dayshape.publishing.summary import Summary, summarise
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult

FIRST_RESULT_PATIENCE_S: Final = 30


class Latest:
    def __init__(self, context: Context) -> None:
        self.result: AnalysisResult | None = None
        self._clock, self._zone = context.clock, context.config.home.timezone
        self._started_s = self._clock.steady_s()

    def summary(self, health: Health) -> Summary | None:
        """Return None while the first result is due, so that a restart blanks no value."""
        waited_s = self._clock.steady_s() - self._started_s
        if self.result is None and waited_s < FIRST_RESULT_PATIENCE_S:
            return None
        return summarise(self.result, health, self._zone)
