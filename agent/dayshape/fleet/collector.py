"""Hear gateways' summaries, ask each for the weeks that differ, and store its answers.

Nothing that arrives is trusted until it is checked. An id is held to the first key that signs for
it; until one does, it may be a gateway of a release that cannot sign.
"""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final, NamedTuple

import msgspec

from dayshape.broker import Connection
from dayshape.config.schema import Mqtt
from dayshape.errors import UserError
from dayshape.fleet import homes, mirror
from dayshape.fleet.homes import HOME_FAULTS, KEY_FILE, FleetHomes, LatestSummary
from dayshape.publishing.topics import Message
from dayshape.records import sharing
from dayshape.records.sharing import (
    READINGS,
    SUMMARY,
    WEEKS_PER_REQUEST,
    GatewaySummary,
    fleet_topic,
)
from dayshape.storage.files import write_atomically
from dayshape.storage.history import HISTORY_FILE, HistoryWriter
from dayshape.storage.signing import message_signer

log = logging.getLogger(__name__)

# Asking few at a time keeps a first start, when every home has years to send, in flat memory.
MAX_ASKED_HOMES: Final = 64
ANSWER_TIMEOUT_S: Final = 30
WARNINGS_A_MINUTE: Final = 30


class _Question(NamedTuple):
    request: sharing.WeeksRequest
    asked_s: float
    later_weeks: list[int]
    summary: GatewaySummary


class Collector:
    """A gateway that does not answer is asked again at its next summary, within the hour."""

    def __init__(
        self, fleet: FleetHomes, max_homes: int, send: Callable[[Message], object]
    ) -> None:
        self._fleet, self._max_homes, self._send = fleet, max_homes, send
        self._known = {folder.name for folder in fleet.folders()}
        # Each gateway's latest message of a kind, and its signer, from the connection's thread.
        self._summaries: dict[str, tuple[bytes, bytes | None]] = {}
        self._answers: dict[str, tuple[bytes, bytes | None]] = {}
        self._asked: dict[str, _Question] = {}
        self._warned_s = deque([float("-inf")] * WARNINGS_A_MINUTE, WARNINGS_A_MINUTE)

    def receive(self, topic: str, payload: bytes, _retained: bool) -> None:
        _, gateway, kind = topic.split("/")
        with self._warning_of_faults(gateway):
            folder = self._fleet.folder_of(gateway)
            limit = sharing.MAX_SUMMARY_BYTES if kind == SUMMARY else sharing.MAX_READINGS_BYTES
            if len(payload) > limit:
                raise UserError(f"it is larger than the limit of {limit:,} bytes")
            if not payload or (kind == READINGS and gateway not in self._asked):
                return
            # Checked here too, or a forged message could take the place of one that is waiting.
            _require_own_key(folder, key := message_signer(topic, payload))
            if kind == READINGS:
                self._answers[gateway] = payload, key
            elif gateway in self._known or len(self._summaries) < self._max_homes:
                self._summaries[gateway] = payload, key
            else:
                raise UserError("more gateways are waiting than fleet.max_homes")

    def work(self, now_s: float) -> bool:
        """Handle what has arrived, and say whether there was anything."""
        for gateway in (answered := list(self._answers)):
            with self._warning_of_faults(gateway):
                self._take_answer(gateway, *self._answers.pop(gateway), now_s)
        for gateway, question in list(self._asked.items()):
            if abs(now_s - question.asked_s) > ANSWER_TIMEOUT_S:
                del self._asked[gateway]
                self._warn(gateway, "it did not answer, and is asked again at its next summary")
        heard = [gateway for gateway in list(self._summaries) if gateway not in self._asked]
        for gateway in (heard := heard[: MAX_ASKED_HOMES - len(self._asked)]):
            with self._warning_of_faults(gateway):
                self._take_summary(gateway, *self._summaries.pop(gateway), now_s)
        return bool(answered or heard)

    def _take_summary(self, gateway: str, payload: bytes, key: bytes | None, now_s: float) -> None:
        _require_own_key(folder := self._fleet.folder_of(gateway), key)
        summary, has_key = (
            msgspec.json.decode(payload, type=GatewaySummary),
            (folder / KEY_FILE).exists(),
        )
        if gateway not in self._known and len(self._known) >= self._max_homes:
            raise UserError(f"the fleet is full at {self._max_homes:,} homes; see fleet.max_homes")
        if has_key and summary.sent_s < homes.last_heard(folder).sent_s:
            raise UserError("its summary is older than the last: a replay, or a clock set back")
        self._fleet.describe(gateway, summary.timezone, summary.country)
        if key and not has_key:
            write_atomically(folder / KEY_FILE, _key_line(key))
        # A clock that ran ahead once must not shut out the summaries after it.
        homes.note_heard(folder, LatestSummary(min(summary.sent_s, int(now_s)), summary.faults))
        if gateway not in self._known:
            self._known.add(gateway)
            log.info("Home %s has joined.", gateway)
        held: dict[int, int] = {}
        if (folder / HISTORY_FILE).exists():
            with HistoryWriter(folder) as history, history.transaction():
                held = mirror.held_weeks(history)
                mirror.store_absences(history, summary)
        # A week that is no longer offered is asked for too: only a fresh answer removes anything.
        differing = {week for week, _ in held.items() ^ summary.weeks.items()}
        weeks = sorted(differing.intersection(sharing.shared_weeks(now_s)), reverse=True)
        self._ask(gateway, weeks, summary, now_s)

    def _take_answer(self, gateway: str, payload: bytes, key: bytes | None, now_s: float) -> None:
        _require_own_key(folder := self._fleet.folder_of(gateway), key)
        answer = msgspec.json.decode(payload, type=sharing.WeeksAnswer)
        if (question := self._asked.get(gateway)) is None:
            return
        request, _, later_weeks, summary = question
        if set(answer.weeks) != set(request.weeks) or (key and answer.nonce != request.nonce):
            return  # it answers an earlier question
        del self._asked[gateway]
        self._ask(gateway, later_weeks, summary, now_s)
        with HistoryWriter(folder) as history, history.transaction():
            mirror.store_weeks(history, answer.weeks, summary)
            mirror.store_absences(history, summary)
        if not later_weeks:
            log.info("Home %s is up to date.", gateway)

    def _ask(self, gateway: str, weeks: list[int], summary: GatewaySummary, now_s: float) -> None:
        if weeks:
            request = sharing.WeeksRequest(weeks[:WEEKS_PER_REQUEST], secrets.token_hex(8))
            self._asked[gateway] = _Question(request, now_s, weeks[WEEKS_PER_REQUEST:], summary)
            payload = msgspec.json.encode(request)
            self._send(Message(fleet_topic(gateway, sharing.REQUEST), payload, retain=False))

    @contextmanager
    def _warning_of_faults(self, gateway: str) -> Iterator[None]:
        try:
            yield
        except (*HOME_FAULTS, ValueError, RecursionError) as error:
            self._warn(gateway, homes.explained(error))

    def _warn(self, gateway: str, problem: str) -> None:
        """Both texts may be a stranger's, so they are cut short and kept to one line."""
        if time.monotonic() - self._warned_s[0] > 60:
            self._warned_s.append(time.monotonic())
            log.warning("Gateway %r: %s", gateway[:40], repr(problem[:300])[1:-1])


def _key_line(key: bytes) -> bytes:
    return f"dayshape-public-key {key.hex()}\n".encode()


def _require_own_key(folder: Path, key: bytes | None) -> None:
    path = folder / KEY_FILE
    if path.exists() and (key is None or path.read_bytes() != _key_line(key)):
        raise UserError(
            "a message is not signed with the key that this id first used. If the gateway has "
            f"lost its key or gone back to an earlier release, delete {path}"
        )


def collect(mqtt: Mqtt, fleet: FleetHomes, max_homes: int, stopping: Callable[[], bool]) -> None:
    """Collect until told to stop. The broker retains the summaries, so no session is needed."""
    arrived = threading.Event()

    def receive(topic: str, payload: bytes, retained: bool) -> None:
        collector.receive(topic, payload, retained)
        arrived.set()

    connection = Connection(mqtt, [fleet_topic("+", SUMMARY), fleet_topic("+", READINGS)], receive)
    collector = Collector(fleet, max_homes, connection.publish)
    connection.start()
    try:
        while not stopping():
            arrived.clear()
            if connection.refused_topics:
                raise UserError(
                    f"Broker {connection.endpoint} does not let us read "
                    f"{connection.refused_topics[0]}. Check mqtt.username and its access rules."
                )
            if not (connection.ready.is_set() and collector.work(time.time())):
                arrived.wait(0.2)
    finally:
        connection.stop()
