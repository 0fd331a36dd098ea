"""New models: those that arrive signed on `model/update`, and the one trained each night.

The daemon checks only size and signature. A child puts each model through the gate.
"""

import hashlib
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from importlib.metadata import version
from typing import Final, NamedTuple

import msgspec

from dayshape.config.requests import request_for
from dayshape.config.schema import Config
from dayshape.daemon.clock import Timer, Timetable
from dayshape.daemon.extensions import Context, Extension
from dayshape.daemon.jobs import INSTALLING, TRAINING, Job, Task
from dayshape.errors import UserError
from dayshape.records.health import Health
from dayshape.records.jobs import KEPT_ATTEMPTS, Attempt, ModelOrigin, Outcome, UpdateRequest
from dayshape.records.readings import DAY_S, HOUR_S
from dayshape.records.sharing import MODEL_UPDATE, fleet_topic
from dayshape.storage.gateway_id import gateway_id
from dayshape.storage.models import MAX_SIGNED_BYTES, ModelStore

log = logging.getLogger(__name__)

_LOG_BURST_S: Final = 60
_STOP_PATIENCE_S: Final = 3
# The first analysis goes first and says how old the model is, unless it keeps failing.
_ANALYSIS_PATIENCE_S: Final = HOUR_S
_LAST_NIGHT: Final = "trained_at"
_CORRECTIONS_SEEN: Final = "trained_after_corrections"


class _Gatekeeper(Extension):
    """Has a child put models through the gate, and shows its failure in `health`."""

    def __init__(self, context: Context, task: Task, source: ModelOrigin) -> None:
        super().__init__(context)
        self._job, self._source = Job(task, context.clock), source
        self._failure: Attempt | None = None

    def describe(self, health: Health) -> None:
        if self._failure:
            health.problems.append(str(self._failure))
            health.add_attempts([self._failure])

    def stop(self) -> None:
        self._job.stop()

    def _start(self, now_s: float, model: bytes | None) -> None:
        self._job.start(request_for(UpdateRequest, self.context.config, now_s, model=model))

    def _verdict(self) -> Attempt | None:
        """Return the verdict of a child that has just ended, or else how it failed."""
        if (outcome := self._job.collect()) is None:
            return None
        if outcome.failure:
            self._failure = self._attempt("failed", outcome.failure)
            return self._failure
        self._failure, attempt = None, msgspec.json.decode(outcome.output, type=Attempt)
        log.log(logging.WARNING if attempt.outcome == "refused" else logging.INFO, "%s", attempt)
        return attempt

    def _attempt(self, outcome: Outcome, reason: str) -> Attempt:
        context = self.context
        time = datetime.fromtimestamp(context.clock.now_s(), context.config.home.timezone)
        return Attempt(time=time, source=self._source, outcome=outcome, reason=reason)


class _Update(NamedTuple):
    topic: str
    digest: bytes
    model: bytes


class Updates(_Gatekeeper):
    """Takes signed models, and shows every attempt on the model in `health`."""

    max_payload_bytes = MAX_SIGNED_BYTES
    max_waiting_messages = KEPT_ATTEMPTS

    def __init__(self, context: Context) -> None:
        super().__init__(context, INSTALLING, "mqtt")
        config = context.config
        self.subscriptions = [context.topics[MODEL_UPDATE]]
        home = config.home.name
        if config.fleet.share:
            home = gateway_id(config.state_dir)
            self.subscriptions.append(fleet_topic(home, MODEL_UPDATE))
        self._verified_model = _verifier(config, home)
        if config.updates.public_key_file is None:
            self.max_payload_bytes = 1000  # enough to tell one unwanted message from the next
        # An upgrade or a corrected config may be just what a refused model was waiting for.
        self._circumstances = f"{version('dayshape')} {config.home.timezone.key}".encode()
        self._store = ModelStore(config.state_dir)
        self._waiting: deque[_Update] = deque(maxlen=KEPT_ATTEMPTS)
        self._running: _Update | None = None
        self._last_heard: dict[str, bytes] = {}
        # In memory only, so that a stranger's flood writes nothing to the card.
        self._refusals: deque[Attempt] = deque(maxlen=KEPT_ATTEMPTS)
        self._log_lines = [Timer(context.clock) for _ in range(KEPT_ATTEMPTS)]

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if not payload:  # it clears the topic
            return
        digest = hashlib.sha256(self._circumstances + payload).digest()
        try:
            model = self._verified_model(payload)
        except UserError as error:
            if self._is_news(topic, digest):
                self._refuse(str(error))
            return
        # Whoever sends a file again after its rollback is owed the reason that it stays out.
        if any(f'"{each}"'.encode() in model for each in self._store.journal().withdrawn):
            digest += b" rolled back"
        if self._is_news(topic, digest) and digest != self.context.recorder.state(_judged(topic)):
            self._waiting.append(_Update(topic, digest, model))

    def tick(self, now_s: float) -> None:
        self._collect()
        self._job.is_wanted = bool(self._waiting)
        if self._job.is_due:
            self._running = self._waiting.popleft()
            self._start(now_s, self._running.model)

    def describe(self, health: Health) -> None:
        health.add_attempts(self._store.journal().attempts)
        health.add_attempts(self._refusals)
        health.notes += [
            str(last) for last in health.model_updates[:1] if last.outcome == "refused"
        ]
        super().describe(health)

    def stop(self) -> None:
        # A verdict that is nearly in is worth waiting for, or the next start would repeat it.
        self._job.wait(_STOP_PATIENCE_S)
        self._collect()
        super().stop()

    def _collect(self) -> None:
        if self._running and (attempt := self._verdict()):
            update, self._running = self._running, None
            if attempt.outcome != "failed":
                self.context.recorder.put_state(_judged(update.topic), update.digest)
            elif not self._waiting:
                self._waiting.append(update)

    def _is_news(self, topic: str, digest: bytes) -> bool:
        """A retained message comes again at each reconnect."""
        last, self._last_heard[topic] = self._last_heard.get(topic), digest
        return digest != last

    def _refuse(self, reason: str) -> None:
        self._refusals.appendleft(self._attempt("refused", reason))
        if any(timer.allows(_LOG_BURST_S) for timer in self._log_lines):
            log.warning("%s", self._refusals[0])


def _judged(topic: str) -> str:
    """Name the saved digest of the last update on a topic that went through the gate."""
    return f"judged {topic}"


def _verifier(config: Config, home: str) -> Callable[[bytes], bytes]:
    if config.updates.public_key_file is None:
        return _refuse_all
    # Most gateways train themselves, and need not hold libsodium in memory.
    from dayshape.storage.signing import read_key, verified_model

    try:
        key = read_key(config.updates.public_key_file, "public")
    except UserError as error:
        raise UserError(f"updates.public_key_file: {error}") from error
    return partial(verified_model, public_key=key, home=home)


def _refuse_all(_payload: bytes) -> bytes:
    raise UserError("this gateway takes none over MQTT until updates.public_key_file is set")


class Nightly(_Gatekeeper):
    """Trains once a night, and makes up for a night that was missed, or for a corrected history."""

    def __init__(self, context: Context) -> None:
        super().__init__(context, TRAINING, "nightly")
        # Late readings are in by then, and clocks have changed.
        self._timetable = Timetable(context.config.home.timezone, hour=4, minute=10)
        self._patience = Timer(context.clock, _ANALYSIS_PATIENCE_S)
        self._corrections_seen = self._corrections_in_job = 0
        with suppress(ValueError):
            self._corrections_seen = int(context.recorder.state(_CORRECTIONS_SEEN) or b"")
        with suppress(ValueError):
            self._timetable.mark_done(int(context.recorder.state(_LAST_NIGHT) or b""))

    def tick(self, now_s: float) -> None:
        if (attempt := self._verdict()) and attempt.outcome != "failed":
            self._mark_done(attempt.time.timestamp())
            self._corrections_seen = self._corrections_in_job
            self.context.recorder.put_state(_CORRECTIONS_SEEN, b"%d" % self._corrections_seen)
        result = self.context.latest.result
        corrections = self.context.recorder.corrected.count
        is_corrected = corrections != self._corrections_seen
        self._job.is_wanted = self._timetable.is_due(now_s) or is_corrected
        if not (self._job.is_due and (result or self._patience.is_over)):
            return
        is_fresh = (
            result is not None
            and not result.model.id.startswith("starter")
            and abs(now_s - result.model.created_at.timestamp()) < DAY_S
        )
        if is_fresh and not is_corrected and now_s - self._timetable.due_s > HOUR_S:
            self._mark_done(now_s)
        else:
            self._corrections_in_job = corrections
            self._start(now_s, None)

    def _mark_done(self, time_s: float) -> None:
        self.context.recorder.put_state(_LAST_NIGHT, b"%d" % time_s)
        self._timetable.mark_done(time_s)
