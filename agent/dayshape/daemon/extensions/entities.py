"""Read the sources that are Home Assistant's entities, and fill their gaps from its statistics."""

from typing import Final

import msgspec

from dayshape.config.entities import is_external
from dayshape.daemon.clock import Timer
from dayshape.daemon.extensions import Context, Extension
from dayshape.daemon.jobs import Job, Task
from dayshape.home_assistant.entities import Follower
from dayshape.records.health import Health
from dayshape.records.readings import HOUR_S, SLOT_S

STATISTICS: Final = Task(
    "dayshape.home_assistant.statistics", "Statistics could not be read", 1800, 60, HOUR_S, 10
)
# A slot's statistics are compiled soon after its end, and one row more shows how a gap ended.
_COMPILED_S: Final = 2 * SLOT_S + 30
_LEAST_APART_S: Final = 60


class Entities(Extension):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        config, clock = context.config, context.clock
        self._sources = config.entity_sources()
        has_external = any(is_external(one.topic) for one in self._sources)
        self._every_s = HOUR_S if has_external else 6 * HOUR_S
        self._job = Job(STATISTICS, clock)
        self._next, self._rest = Timer(clock), Timer(clock)
        self._connections, self._returns, self._is_owed = 0, 0, False
        self._notes: list[str] = []
        self._follower = Follower(
            config.home_assistant, self._sources, context.feed, clock.steady_s
        )
        self._follower.start()

    def tick(self, now_s: float) -> None:
        follower = self._follower
        if (outcome := self._job.collect()) and not outcome.failure:
            self._notes = msgspec.json.decode(outcome.output, type=list[str])
        if follower.connections != self._connections and not self._job.is_running:
            # A run that the outage cut short is no failure to show or to back off from.
            self._connections, self._job = follower.connections, Job(STATISTICS, self.context.clock)
            self._job.is_wanted = True
        job = self._job
        if follower.states.returns != self._returns and not self._is_owed:
            self._returns, self._is_owed = follower.states.returns, True
            self._next.start(_COMPILED_S)
        if self._next.allows(self._every_s):
            job.is_wanted, self._is_owed = True, False
        if follower.is_connected and job.is_due and self._rest.allows(_LEAST_APART_S):
            job.start(msgspec.to_builtins(self.context.config, enc_hook=str))

    def describe(self, health: Health) -> None:
        follower = self._follower
        mistakes = [text for source in self._sources for text in follower.mistakes(source)]
        health.problems += filter(None, (follower.problem or self._job.problem, *mistakes))
        health.notes += self._notes

    def stop(self) -> None:
        self._job.stop()
        self._follower.stop()
