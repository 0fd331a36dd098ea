"""Hear gateways' summaries, ask each for the weeks that are new, and store its answers."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import msgspec

from dayshape.broker.connection import Connection
from dayshape.config.schema import Mqtt
from dayshape.errors import UserError
from dayshape.fleet.homes import FleetHomes, explained
from dayshape.fleet.weeks import held_digests, store_weeks
from dayshape.records.messages import Message
from dayshape.records.sharing import (
    MAX_READINGS_BYTES,
    MAX_SUMMARY_BYTES,
    READINGS,
    REQUEST,
    SUMMARY,
    WEEKS_PER_REQUEST,
    Readings,
    Request,
    Summary,
    fleet_topic,
    shared_weeks,
)

log = logging.getLogger(__name__)

# Asking few at a time keeps a first start, when every home has years to send, in flat memory.
MAX_ASKED_HOMES: Final = 64
ANSWER_TIMEOUT_S: Final = 30
_WARNINGS_A_MINUTE: Final = 30


@dataclass(frozen=True)
class _Question:
    weeks: list[int]
    later_weeks: list[int]
    asked_s: float


class Collector:
    """A gateway that does not answer is asked again at its next summary, within the hour."""

    def __init__(
        self, homes: FleetHomes, max_homes: int, send: Callable[[Message], object]
    ) -> None:
        self._homes, self._max_homes, self._send = homes, max_homes, send
        self._known = {folder.name for folder in homes.folders()}
        # Filled by the connection's thread: only each gateway's latest message of a kind is kept.
        self._summaries: dict[str, bytes] = {}
        self._answers: dict[str, bytes] = {}
        self._asked: dict[str, _Question] = {}
        self._warned_s = deque([float("-inf")] * _WARNINGS_A_MINUTE, _WARNINGS_A_MINUTE)

    def receive(self, topic: str, payload: bytes, _retained: bool) -> None:
        _, gateway, kind = topic.split("/")
        try:
            self._homes.folder_of(gateway)
            if len(payload) > (
                limit := MAX_SUMMARY_BYTES if kind == SUMMARY else MAX_READINGS_BYTES
            ):
                raise UserError(f"it is larger than the limit of {limit:,} bytes")
            if kind == READINGS and gateway in self._asked:
                self._answers[gateway] = payload
            elif kind == SUMMARY and payload:
                if gateway not in self._known and len(self._summaries) >= self._max_homes:
                    raise UserError("more gateways are waiting than fleet.max_homes")
                self._summaries[gateway] = payload
        except UserError as error:
            self._warn(gateway, error)

    def work(self, now_s: float) -> bool:
        """Handle what has arrived, and say whether there was anything."""
        answered = list(self._answers)
        for gateway in answered:
            self._guarded(self._take_answer, gateway, self._answers.pop(gateway), now_s)
        for gateway, question in list(self._asked.items()):
            if abs(now_s - question.asked_s) > ANSWER_TIMEOUT_S:
                del self._asked[gateway]
                self._warn(gateway, "it did not answer, and is asked again at its next summary")
        heard = [gateway for gateway in list(self._summaries) if gateway not in self._asked]
        heard = heard[: MAX_ASKED_HOMES - len(self._asked)]
        for gateway in heard:
            self._guarded(self._take_summary, gateway, self._summaries.pop(gateway), now_s)
        return bool(answered or heard)

    def _take_summary(self, gateway: str, payload: bytes, now_s: float) -> None:
        summary = msgspec.json.decode(payload, type=Summary)
        if gateway not in self._known and len(self._known) >= self._max_homes:
            raise UserError(f"the fleet is full at {self._max_homes:,} homes; see fleet.max_homes")
        self._homes.describe(gateway, summary.timezone, summary.country)
        if gateway not in self._known:
            self._known.add(gateway)
            log.info("Home %s has joined.", gateway)
        held, allowed = held_digests(self._homes.folder_of(gateway)), shared_weeks(now_s)
        new = [week for week, digest in summary.weeks.items() if held.get(week) != digest]
        self._ask(gateway, sorted((week for week in new if week in allowed), reverse=True), now_s)

    def _take_answer(self, gateway: str, payload: bytes, now_s: float) -> None:
        weeks = msgspec.json.decode(payload, type=Readings).weeks
        question = self._asked.get(gateway)
        if question is None or set(weeks) != set(question.weeks):
            return  # a late answer to an earlier question
        del self._asked[gateway]
        self._ask(gateway, question.later_weeks, now_s)
        store_weeks(self._homes.folder_of(gateway), weeks)
        if not question.later_weeks:
            log.info("Home %s is up to date.", gateway)

    def _ask(self, gateway: str, weeks: list[int], now_s: float) -> None:
        if weeks:
            question = _Question(weeks[:WEEKS_PER_REQUEST], weeks[WEEKS_PER_REQUEST:], now_s)
            self._asked[gateway] = question
            request = msgspec.json.encode(Request(question.weeks))
            self._send(Message(fleet_topic(gateway, REQUEST), request, retain=False))

    def _guarded(
        self, take: Callable[[str, bytes, float], None], gateway: str, payload: bytes, now_s: float
    ) -> None:
        try:
            take(gateway, payload, now_s)
        except (UserError, ValueError, RecursionError, OSError, sqlite3.Error) as error:
            self._warn(gateway, explained(error))

    def _warn(self, gateway: str, problem: object) -> None:
        if time.monotonic() - self._warned_s[0] > 60:
            self._warned_s.append(time.monotonic())
            log.warning("Gateway %r: %s", gateway[:40], repr(str(problem)[:300])[1:-1])


def collect(mqtt: Mqtt, homes: FleetHomes, max_homes: int, stopping: Callable[[], bool]) -> None:
    """Collect until told to stop. The broker retains the summaries, so no session is needed."""
    arrived = threading.Event()

    def receive(topic: str, payload: bytes, retained: bool) -> None:
        collector.receive(topic, payload, retained)
        arrived.set()

    connection = Connection(mqtt, [fleet_topic("+", SUMMARY), fleet_topic("+", READINGS)], receive)
    collector = Collector(homes, max_homes, connection.publish)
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
