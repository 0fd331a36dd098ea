"""Hear gateways' summaries, ask each for the weeks that differ, and store its answers.

Nothing that arrives is trusted until it is checked. An id is held to the first key that signs for
it; until one does, it may be a gateway of a release that cannot sign.

What a gateway forgets goes here too. What it has merely lost, as with a dead card, is kept.
"""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import groupby
from operator import gt
from pathlib import Path
from typing import Final, NamedTuple

import msgspec

from dayshape.broker import Connection
from dayshape.config.schema import Mqtt
from dayshape.config.sources import DEFAULT_MAX_POWER_W
from dayshape.errors import UserError
from dayshape.fleet import homes
from dayshape.fleet.homes import (
    HOME_FAULTS,
    KEY_FILE,
    SHARED_CHANNEL,
    FleetHomes,
    LatestSummary,
    shared_source,
)
from dayshape.metering.slots import NOTHING, chosen, mean_watts
from dayshape.publishing.topics import Message
from dayshape.records import sharing
from dayshape.records.readings import DAY_S, HOUR_S, HOUSE, SLOTS_PER_DAY, SlotDay, WeatherHour
from dayshape.records.results import Announcements
from dayshape.records.sharing import (
    BY_TOTAL,
    READINGS,
    SUMMARY,
    WEEK_S,
    WEEKS_PER_REQUEST,
    GatewaySummary,
    SharedWeek,
    fleet_topic,
    grades,
    week_days,
)
from dayshape.storage.files import write_atomically
from dayshape.storage.history import (
    ANNOUNCEMENTS_STATE,
    HISTORY_FILE,
    DamagedHistoryError,
    History,
    HistoryWriter,
    unpack,
)
from dayshape.storage.signing import message_signer
from dayshape.storage.sources import derive

log = logging.getLogger(__name__)

# Asking few at a time keeps a first start, when every home has years to send, in flat memory.
MAX_ASKED_HOMES: Final = 64
ANSWER_TIMEOUT_S: Final = 30
WARNINGS_A_MINUTE: Final = 30
# Far above any day's watt-hours or seconds, and far below where training would overflow.
MAX_DAY_SUM: Final = 1e10
# A meter whose power moves by less than this has frozen.
FROZEN_W: Final = 20.0
DIGESTS_STATE: Final = "shared_week_digests"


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
                held = _held_weeks(history)
                _store_absences(history, summary)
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
            _store_weeks(history, answer.weeks, summary)
            _store_absences(history, summary)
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


def _held_weeks(history: History) -> dict[int, int]:
    """Return the digest of each stored week that the gateway still had when it was last asked."""
    return msgspec.json.decode(history.state(DIGESTS_STATE) or b"{}", type=dict[int, int])


def _store_absences(history: History, summary: GatewaySummary) -> None:
    away = []
    if summary.away is not None:
        # A gateway that has lost its history has lost the absences of that time too.
        first_s = min(summary.weeks, default=summary.sent_s // WEEK_S) * WEEK_S
        first = datetime.fromtimestamp(first_s, UTC).date()
        away = sorted({*summary.away, *(d for d in history.announcements().away if d < first)})
    history.put_state(ANNOUNCEMENTS_STATE, msgspec.json.encode(Announcements(away)))


def _store_weeks(history: History, weeks: dict[int, SharedWeek], summary: GatewaySummary) -> None:
    """Take each week in, and derive its house load by the rules that a gateway applies."""
    catalogue, digests = history.catalogue(), _held_weeks(history)
    source = catalogue.by_channel().get(SHARED_CHANNEL) or catalogue.add(shared_source())
    source.zone, source.max_power_w = summary.timezone, summary.max_power_w or DEFAULT_MAX_POWER_W
    for week, shared in weeks.items():
        if not all(day in week_days(week) for day in shared.days):
            raise UserError("a day lies outside its week")
        for day in week_days(week):
            _store_day(history, day, shared)
        digests.pop(week, None)
        if shared.days or week in summary.weeks:
            history.put_weather(_checked_hours(week, shared.weather, shared.irradiance_wm2))
            history.put_weather_forecast(
                _checked_hours(week, shared.weather_forecast, shared.irradiance_forecast_wm2)
            )
            digests[week] = shared.digest
    derive(history, catalogue, (day for week in weeks for day in week_days(week)))
    history.put_state(DIGESTS_STATE, msgspec.json.encode(digests))


def _store_day(history: History, day: int, shared: SharedWeek) -> None:
    """Replace a day's slots and clear its weather, but for what the gateway has merely lost."""
    theirs = _checked_day(shared.days[day]) if day in shared.days else NOTHING
    # An earlier collector stored house load just as it came.
    if (ours := history.slots(SHARED_CHANNEL, day)) == NOTHING:
        ours = history.slots(HOUSE, day)
    is_lost = _lost_slots(ours, shared.withdrawn.get(day) or grades(theirs))
    if (slots := chosen([theirs, ours], is_lost)) == NOTHING:
        history.drop_slots(day, SHARED_CHANNEL)
    else:
        history.put_slots(day, SHARED_CHANNEL, slots)
    if not any(is_lost):
        history.drop_weather(day * DAY_S, (day + 1) * DAY_S - 1)


def _lost_slots(ours: SlotDay, their_grades: bytes) -> list[bool]:
    is_lost, watts = list(map(gt, grades(ours), their_grades)), mean_watts(ours)
    # A gateway also trades measured time for a total on finding that its counter had frozen.
    for is_traded, run in groupby(
        range(SLOTS_PER_DAY), lambda slot: is_lost[slot] and their_grades[slot] == BY_TOTAL
    ):
        slots = list(run)
        run_w = [watts[slot] or 0.0 for slot in slots]
        if is_traded and max(run_w) - min(run_w) < FROZEN_W:
            is_lost[slots[0] : slots[-1] + 1] = [False] * len(slots)
    return is_lost


def _checked_day(packed: bytes) -> SlotDay:
    try:
        slots = unpack(packed)
    except DamagedHistoryError as error:
        raise UserError(str(error)) from error
    # A NaN or an infinity spreads to the sum.
    if not all(sum(map(abs, column)) <= MAX_DAY_SUM for column in msgspec.structs.astuple(slots)):
        raise UserError("a day holds numbers that are impossibly large, or not numbers")
    return slots


def _checked_hours(
    week: int,
    rows: list[tuple[int, float | None, float | None, float | None, int]],
    irradiance_wm2: dict[int, float],
) -> list[WeatherHour]:
    if any(start_s // WEEK_S != week or start_s % HOUR_S for start_s, *_ in rows):
        raise UserError("an hour of weather lies outside its week, or does not start on the hour")
    return [WeatherHour(*row, irradiance_wm2.get(row[0])) for row in rows]
