"""One daemon for each state folder, and one for each name on a broker.

A cloned gateway shares all that is stored, and a dead one leaves all that is retained. So the only
proof of a second daemon is a live answer to a call that this process has just made.
"""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Annotated, Final

import msgspec

from dayshape.broker import connect
from dayshape.config.schema import Mqtt
from dayshape.daemon.clock import Clock, Timer
from dayshape.errors import UserError
from dayshape.publishing.topics import Message, Topics
from dayshape.records.jobs import Health
from dayshape.storage.files import ownership_problem

ANSWER_PATIENCE_S: Final = 5
# Closer than this, the delay of a message could make each daemon think itself the earlier.
_TIE_S: Final = 5
# How long a daemon that has lost the name may go on publishing.
_DEPARTURE_S: Final = 3
_SHOWN_S: Final = 600
_MAX_CALL_BYTES: Final = 200


@contextmanager
def sole_daemon(state_dir: Path) -> Iterator[None]:
    """Lock the folder itself, which works on a read-only disk too."""
    state_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.callback(os.close, folder := os.open(state_dir, os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except PermissionError as error:
            raise UserError(f"state_dir: {ownership_problem(state_dir) or error}.") from error
        except BlockingIOError:
            raise UserError(
                f"Another dayshape daemon is already using {state_dir}. Stop it first, or give "
                "this one its own state_dir."
            ) from None
        yield


class _Call(msgspec.Struct):
    process: str
    held_s: Annotated[float, msgspec.Meta(ge=0)] | None  # None until it has first connected
    answers: str | None = None  # the process that must give way


class RollCall:
    """Of two daemons with one name, the one that has held it longer stays.

    Each calls before it connects, as a guest, since connecting would take over a twin's session
    and its readings. It calls again once connected, in case both began at once.
    """

    def __init__(
        self, mqtt: Mqtt, topics: Topics, clock: Clock, on_refused: Callable[[], None]
    ) -> None:
        self._mqtt, self._topics, self._clock, self._on_refused = mqtt, topics, clock, on_refused
        self.topic = topics["roll-call"]
        self.is_refused = False
        self._process = os.urandom(8).hex()
        self._since_s: float | None = None
        self._departure: Timer | None = None
        self._rival_shown = Timer(clock)

    def is_name_free(self) -> bool:
        """Ask the broker's other clients. Where that fails, so will the connection itself."""
        status, health = self._topics["status"], self._topics["health"]
        inbox = SimpleQueue[tuple[str, bytes, bool]]()
        try:
            guest = connect(self._mqtt, [status, health, self.topic], lambda *got: inbox.put(got))
        except UserError:
            return True
        guest.publish(self.call(), qos=0)
        callers: set[str] = set()
        patience, prompt = Timer(self._clock, ANSWER_PATIENCE_S), Timer(self._clock, 1)
        is_online = has_prompted = False
        # The retained status comes before the echo of our own call.
        while (is_online or not callers) and not (self.is_refused or patience.is_over):
            is_unanswered = is_online and callers <= {self._process}
            if is_unanswered and prompt.is_over and not has_prompted:
                # A release without the roll call cannot give way, but does report a bad command.
                has_prompted = True
                patience.start(ANSWER_PATIENCE_S)
                guest.publish(Message(self._topics["set/extra"], b"", retain=False), qos=0)
            try:
                topic, payload, retained = inbox.get(timeout=0.1)
            except Empty:
                continue
            if topic == status:
                is_online = payload == self._topics.online.payload
            elif topic == health and is_unanswered and has_prompted and not retained:
                self._refuse()
            elif topic == self.topic and (call := _decode(payload, retained)):
                callers.add(call.process)
                if reply := self.reply(payload, retained):
                    guest.publish(reply, qos=0)
        guest.stop()
        return not self.is_refused

    def hold(self) -> Message:
        """The daemon has connected. Return the call to publish."""
        if self._since_s is None:
            self._since_s = self._clock.elapsed_s()
        return self.call()

    def call(self, answers: str | None = None) -> Message:
        """Publish it at QoS 0, so that no broker keeps it for a daemon that is away."""
        call = _Call(self._process, self._held_s(), answers)
        return Message(self.topic, msgspec.json.encode(call), retain=False)

    def reply(self, payload: bytes, retained: bool) -> Message | None:
        """Take a message from the topic, and return the one that it calls for."""
        call, held_s = _decode(payload, retained), self._held_s()
        if call and call.answers == self._process:
            self._refuse()
        if not call or call.answers or call.process == self._process or held_s is None:
            return None
        if call.held_s is not None:
            lead_s = held_s - call.held_s
            if lead_s < 0 if abs(lead_s) > _TIE_S else self._process < call.process:
                return self.call()
            self._departure = Timer(self._clock, _DEPARTURE_S)
        self._rival_shown.start(_SHOWN_S)
        return self.call(answers=call.process)

    def must_republish(self) -> bool:
        """Say, once, that a daemon which wrote over our topics has gone."""
        if self._departure and self._departure.is_over:
            self._departure = None
            return True
        return False

    def describe(self, health: Health) -> None:
        note = "A second daemon with this name was refused. Stop it, or change its home.name."
        if not self._rival_shown.is_over:
            health.notes.append(note)

    def _held_s(self) -> float | None:
        return None if self._since_s is None else self._clock.elapsed_s() - self._since_s

    def _refuse(self) -> None:
        self.is_refused = True
        self._on_refused()


def _decode(payload: bytes, retained: bool) -> _Call | None:
    if not retained and len(payload) <= _MAX_CALL_BYTES:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            return msgspec.json.decode(payload, type=_Call)
    return None
