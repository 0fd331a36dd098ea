"""Put the health report together, and publish it each minute or soon after it changes."""

from collections.abc import Callable
from datetime import datetime
from typing import Final

from dayshape.broker import Connection
from dayshape.daemon.analyst import Analyst
from dayshape.daemon.clock import Timer
from dayshape.daemon.exclusion import RollCall
from dayshape.daemon.extensions import Context, Extension, Extensions
from dayshape.daemon.recording.inbox import Inbox
from dayshape.records.health import Health, ModelHealth
from dayshape.records.readings import DAY_S

_LOOK_EVERY_S: Final = 2
_PUBLISH_EVERY_S: Final = 60
_RESTORE_SHOWN_S: Final = 7 * DAY_S


class HealthReporter:
    def __init__(
        self,
        context: Context,
        connection: Connection,
        inbox: Inbox,
        analyst: Analyst,
        extensions: Extensions,
        roll_call: RollCall,
        more_problems: Callable[[], list[str]],
    ) -> None:
        self._more_problems = more_problems
        self._context, self._connection, self._roll_call = context, connection, roll_call
        self._inbox, self._analyst, self._extensions = inbox, analyst, extensions
        self._look, self._repeat = Timer(context.clock), Timer(context.clock)
        self._gist: object = None

    def hurry(self) -> None:
        self._look.start(0)
        self._repeat.start(0)

    def publish_if_due(self) -> None:
        if not self._look.allows(_LOOK_EVERY_S):
            return
        health = self._report(self._context.clock.now_s())
        gist = _gist(health)
        if gist != self._gist or self._repeat.is_over:
            self._gist = gist
            self._repeat.start(_PUBLISH_EVERY_S)
            self._context.outbox.publish(self._context.topics.message("health", health))
            self._extensions.each(Extension.on_health, health)

    def _report(self, now_s: float) -> Health:
        zone, recorder = self._context.config.home.timezone, self._context.recorder
        sources, unknown_messages = self._inbox.health()
        health = Health(
            time=datetime.fromtimestamp(int(now_s), zone),
            sources=sources,
            unknown_messages=unknown_messages,
            problems=self._problems(),
            notes=self._roll_call.notes(),
        )
        health.problems += [
            f"The {source.kind.replace('_', ' ')} source {source.topic} is {source.state}."
            for source in sources
            if source.state in ("stale", "offline")
        ]
        health.problems += [problem for source in sources for problem in source.problems]
        unheard = self._inbox.unheard_topics()
        health.problems += [
            f"The {source.kind.replace('_', ' ')} source {source.topic} has given no reading since "
            "the daemon started; `dayshape check` says why."
            for source in sources
            if source.state == "waiting" and source.topic in unheard
        ]
        for event, shown_s in (recorder.restored, _RESTORE_SHOWN_S), (self._inbox.stepped, DAY_S):
            if event and abs(now_s - event[0]) < shown_s:
                health.notes.append(event[1])
        if self._analyst.analysed_s:
            health.analysed_at = datetime.fromtimestamp(int(self._analyst.analysed_s), zone)
        if result := self._context.latest.result:
            model = result.model
            age_days = round(max(now_s - model.created_at.timestamp(), 0) / DAY_S, 2)
            created_at = model.created_at.astimezone(zone)
            health.model = ModelHealth(id=model.id, created_at=created_at, age_days=age_days)
            health.problems += [f"A model was refused: {refusal}." for refusal in model.refusals]
            health.problems += result.problems
            health.notes += result.notes
            if result.outlook:
                health.forecast_error = result.outlook.accuracy
            else:
                health.notes.append(f"No forecast yet: {result.no_outlook_reason}")
        self._extensions.each(Extension.describe, health)
        health.state = "degraded" if health.problems else "ok"
        return health

    def _problems(self) -> list[str]:
        recorder, connection = self._context.recorder, self._connection
        problems = [
            self._inbox.clock_problem(),
            connection.problem and f"Broker {connection.endpoint}: {connection.problem}.",
            *(f"The broker does not let us read {topic}." for topic in connection.refused_topics),
            recorder.problem,
            recorder.backup_problem,
            *recorder.data_problems,
            self._analyst.problem,
            *self._extensions.problems(),
            *self._more_problems(),
        ]
        return [problem for problem in problems if problem]


def _gist(health: Health) -> object:
    """Return what counts as news: all but the clock, ages and counts of good readings."""
    ticking = ("time", "sources", "model")
    return (
        [getattr(health, name) for name in health.__struct_fields__ if name not in ticking],
        [(source.state, source.rejected, source.warnings) for source in health.sources],
        health.model and health.model.id,
    )
