"""Read the sources that are Home Assistant's entities, and fill their gaps from its statistics."""

from typing import Final

import msgspec

from dayshape.config.entities import is_external
from dayshape.daemon.clock import Timer
from dayshape.daemon.extensions import Context, Worker
from dayshape.daemon.jobs import STATISTICS
from dayshape.home_assistant.entities import Follower
from dayshape.records.health import Health
from dayshape.records.readings import SLOT_S

# A slot's statistics are compiled soon after its end, and one row more shows how a gap ended.
_COMPILED_S: Final = 2 * SLOT_S + 30


class Entities(Worker):
    task = STATISTICS

    def __init__(self, context: Context) -> None:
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
