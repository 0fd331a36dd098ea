"""New models: those that arrive signed on `model/update`, and the one trained each night.

The daemon checks only size and signature. A child puts each model through the gate.
"""

import hashlib
import logging
from collections import deque
from collections.abc import Callable
from datetime import datetime
from functools import partial
from importlib.metadata import version
from typing import Final, NamedTuple

import msgspec

from dayshape.config.requests import UpdateRequest, request_for
from dayshape.config.schema import Config
from dayshape.daemon.clock import Timer
from dayshape.daemon.extensions import Context, Worker
from dayshape.daemon.jobs import INSTALLING, TRAINING
from dayshape.errors import UserError
from dayshape.records.jobs import KEPT_ATTEMPTS, Attempt, Health, ModelOrigin, Outcome
from dayshape.records.readings import DAY_S, HOUR_S
from dayshape.records.sharing import MODEL_UPDATE, fleet_topic
from dayshape.storage.gateway_id import gateway_id
from dayshape.storage.models import MAX_SIGNED_BYTES, ModelStore

log = logging.getLogger(__name__)

_LOG_BURST_S: Final = 60
_STOP_PATIENCE_S: Final = 3
_LAST_NIGHT: Final = "trained_at"
_CORRECTIONS_SEEN: Final = "trained_after_corrections"


class _Gatekeeper(Worker):
    """Logs the gate's verdict, and shows a child's failure among the attempts in `health`."""

    source: ModelOrigin

    def on_output(self, output: bytes) -> None:
        attempt = msgspec.json.decode(output, type=Attempt)
        log.log(logging.WARNING if attempt.outcome == "refused" else logging.INFO, "%s", attempt)

    def describe(self, health: Health) -> None:
        super().describe(health)
        if failure := self.job.failure:
            health.add_attempts([self._attempt(failure.time_s, "failed", failure.cause)])

    def _attempt(self, time_s: float, outcome: Outcome, reason: str) -> Attempt:
        time = datetime.fromtimestamp(time_s, self.zone)
        return Attempt(time=time, source=self.source, outcome=outcome, reason=reason)


class _Update(NamedTuple):
    judged_state: str  # names the saved digest of its topic's last update through the gate
    digest: bytes
    model: bytes


class SignedUpdates(_Gatekeeper):
    """Takes signed models, and shows every attempt on the model in `health`."""

    task, source = INSTALLING, "mqtt"
    max_payload_bytes, max_waiting_messages = MAX_SIGNED_BYTES, KEPT_ATTEMPTS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        config, home = self.config, self.config.home.name
        self.subscriptions = [self.topics[MODEL_UPDATE]]
        if config.fleet.share:
            home = gateway_id(config.state_dir)
            self.subscriptions.append(fleet_topic(home, MODEL_UPDATE))
        self._verified_model = _verifier(config, home)
        if config.updates.public_key_file is None:
            self.max_payload_bytes = 1000  # enough to tell one unwanted message from the next
        # An upgrade or a corrected config may be just what a refused model was waiting for.
        self._circumstances = f"{version('dayshape')} {self.zone.key}".encode()
        self._store = ModelStore(config.state_dir)
        self._waiting: deque[_Update] = deque(maxlen=KEPT_ATTEMPTS)
        self._update = _Update("", b"", b"")  # the latest to be given to a child
        self._last_heard: dict[str, bytes] = {}
        # In memory only, so that a stranger's flood writes nothing to the card.
        self._refusals: deque[Attempt] = deque(maxlen=KEPT_ATTEMPTS)
        self._log_lines = [Timer(self.clock) for _ in range(KEPT_ATTEMPTS)]

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if not payload:  # it clears the topic
            return
        digest = hashlib.sha256(self._circumstances + payload).digest()
        try:
            model = self._verified_model(payload)
        except UserError as error:
            if self._is_news(topic, digest):
                self._refusals.appendleft(self._attempt(self.clock.now_s(), "refused", str(error)))
                if any(timer.allows(_LOG_BURST_S) for timer in self._log_lines):
                    log.warning("%s", self._refusals[0])
            return
        # Whoever sends a file again after its rollback is owed the reason that it stays out.
        if any(f'"{each}"'.encode() in model for each in self._store.journal().withdrawn):
            digest += b" rolled back"
        update = _Update(f"judged {topic}", digest, model)
        if self._is_news(topic, digest) and digest != self.recorder.state(update.judged_state):
            self._waiting.append(update)
            self.job.want()

    def request(self, now_s: float) -> UpdateRequest:
        if self._waiting:  # or else the one that failed is tried again
            self._update = self._waiting.popleft()
        return request_for(UpdateRequest, self.config, now_s, model=self._update.model)

    def on_output(self, output: bytes) -> None:
        super().on_output(output)
        self.recorder.put_state(self._update.judged_state, self._update.digest)
        self.job.is_wanted = bool(self._waiting)

    def describe(self, health: Health) -> None:
        health.add_attempts([*self._refusals, *self._store.journal().attempts])
        health.notes += [str(one) for one in health.model_updates[:1] if one.outcome == "refused"]
        super().describe(health)

    def stop(self) -> None:
        # A verdict that is nearly in is worth waiting for, or the next start would repeat it.
        self.job.wait(_STOP_PATIENCE_S)
        self.collect()
        super().stop()

    def _is_news(self, topic: str, digest: bytes) -> bool:
        """A retained message comes again at each reconnect."""
        last, self._last_heard[topic] = self._last_heard.get(topic), digest
        return digest != last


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


class NightlyTraining(_Gatekeeper):
    """Trains once a night, and makes up for a night that was missed, or for a corrected history."""

    task, source = TRAINING, "nightly"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # The first analysis goes first and says how old the model is, unless it keeps failing.
        self._patience = Timer(self.clock, HOUR_S)
        self._corrections_seen = self._corrections_in_job = self.recorder.recall(
            _CORRECTIONS_SEEN, 0
        )
        self._due_s = 0.0
        # At 04:10 late readings are in, and clocks have changed.
        last_night_s = self.recorder.recall(_LAST_NIGHT, 0)
        self._night = context.scheduler.add_cron(self._on_night, last_night_s, hour=4, minute=10)

    def _on_night(self) -> None:
        self._due_s, self.job.is_wanted = self._night.next_run_time.timestamp(), True

    def tick(self, now_s: float) -> None:
        if self.recorder.corrected.count != self._corrections_in_job:
            self.job.want()
        super().tick(now_s)

    def request(self, now_s: float) -> UpdateRequest | None:
        if not ((result := self.analyst.result) or self._patience.is_over):
            return None
        self._corrections_in_job = self.recorder.corrected.count
        is_fresh = (
            result is not None
            and not result.model.id.startswith("starter")
            and abs(now_s - result.model.created_at.timestamp()) < DAY_S
            and self._corrections_in_job == self._corrections_seen
        )
        if is_fresh and now_s - self._due_s > HOUR_S:  # the missed night needs no making up
            self.recorder.remember(_LAST_NIGHT, int(now_s))
            self.job.is_wanted = False
            self.job.forgive()
            return None
        return request_for(UpdateRequest, self.config, now_s, model=None)

    def on_output(self, output: bytes) -> None:
        super().on_output(output)
        self._corrections_seen = self._corrections_in_job
        self.recorder.remember(_CORRECTIONS_SEEN, self._corrections_seen)
        self.recorder.remember(_LAST_NIGHT, int(self.clock.now_s()))
