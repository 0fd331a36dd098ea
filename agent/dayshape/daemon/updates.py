"""Take signed models from `model/update`, and show every attempt on the model in `health`.

The daemon checks only size and signature. A child puts the model through the gate.
"""

import hashlib
import logging
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Final, NamedTuple

from dayshape.config.schema import Config
from dayshape.daemon.extension import Context, Extension
from dayshape.daemon.model_job import ModelJob
from dayshape.errors import UserError
from dayshape.records.health import Health
from dayshape.records.readings import HOUR_S
from dayshape.records.sharing import MODEL_UPDATE, fleet_topic
from dayshape.records.updates import KEPT_ATTEMPTS, Attempt
from dayshape.storage.gateway_id import gateway_id
from dayshape.storage.models import MAX_SIGNED_BYTES, ModelStore

log = logging.getLogger(__name__)

FIRST_RETRY_S: Final = 5
_LOG_BURST_S: Final = 60
_STOP_PATIENCE_S: Final = 3


class _Update(NamedTuple):
    topic: str
    digest: bytes
    model: bytes


class Updates(Extension):
    max_payload_bytes = MAX_SIGNED_BYTES
    max_waiting_messages = KEPT_ATTEMPTS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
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
        self._job = ModelJob(context, "mqtt", FIRST_RETRY_S, HOUR_S)
        self._waiting: deque[_Update] = deque(maxlen=KEPT_ATTEMPTS)
        self._running: _Update | None = None
        self._last_heard: dict[str, bytes] = {}
        # In memory only, so that a stranger's flood writes nothing to the card.
        self._refusals: deque[Attempt] = deque(maxlen=KEPT_ATTEMPTS)
        self._logged_s: deque[float] = deque([float("-inf")] * KEPT_ATTEMPTS, maxlen=KEPT_ATTEMPTS)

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
        if self._waiting and self._job.may_start:
            self._running = self._waiting.popleft()
            self._job.start(now_s, self._running.model, niceness=5)

    def describe(self, health: Health) -> None:
        health.add_attempts(self._store.journal().attempts)
        health.add_attempts(self._refusals)
        health.notes += [
            str(last) for last in health.model_updates[:1] if last.outcome == "refused"
        ]
        self._job.describe(health)

    def stop(self) -> None:
        # A verdict that is nearly in is worth waiting for, or the next start would repeat it.
        deadline_s = time.monotonic() + _STOP_PATIENCE_S
        while self._running and time.monotonic() < deadline_s:
            time.sleep(0.02)
            self._collect()
        self._job.stop()

    def _collect(self) -> None:
        if self._running and (attempt := self._job.collect()):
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
        self._refusals.appendleft(self._job.attempt("refused", reason))
        if time.monotonic() - self._logged_s[0] > _LOG_BURST_S:
            self._logged_s.append(time.monotonic())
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
