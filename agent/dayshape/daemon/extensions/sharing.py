"""Offer house load and weather to a fleet's collector, and send the weeks that it asks for."""

import math
import zlib

import msgspec

from dayshape.config.schema import Config
from dayshape.daemon.extensions import Context, Extension
from dayshape.house.catalogue import MAIN_ROLES, source_of
from dayshape.publishing.topics import Message
from dayshape.records.jobs import AnalysisResult, Health
from dayshape.records.readings import HOUSE, SLOTS_PER_DAY
from dayshape.records.sharing import (
    MEASURED,
    READINGS,
    REQUEST,
    SUMMARY,
    WEEK_DAYS,
    WEEK_S,
    GatewaySummary,
    SharedWeek,
    WeeksAnswer,
    WeeksRequest,
    fleet_topic,
    grades,
    shared_weeks,
    week_days,
)
from dayshape.storage.corrections import days_taken_back
from dayshape.storage.gateway_id import gateway_id, gateway_key
from dayshape.storage.history import PROBLEMS_STATE, History, Problem
from dayshape.storage.signing import sign_message


def read_week(history: History, week: int, now_s: float) -> SharedWeek:
    """A past week without load is empty. The coming one may hold a forecast of the weather."""
    days = dict(history.packed_days(HOUSE, week * WEEK_DAYS, (week + 1) * WEEK_DAYS - 1))
    first_s, last_s = week * WEEK_S, (week + 1) * WEEK_S - 1
    observed, forecast = (
        history.weather(first_s, last_s, forecast=kind) if days or now_s <= last_s else []
        for kind in (False, True)
    )
    shared = SharedWeek(
        digest=0,
        days=days,
        weather=[row[:5] for row in observed],
        weather_forecast=[row[:5] for row in forecast],
        irradiance_wm2={row[0]: row[5] for row in observed if row[5] is not None},
        irradiance_forecast_wm2={row[0]: row[5] for row in forecast if row[5] is not None},
    )
    shared.digest = zlib.crc32(msgspec.msgpack.encode(shared))
    return shared


def answer(history: History, request: WeeksRequest, now_s: float) -> WeeksAnswer:
    weeks = {week: read_week(history, week, now_s) for week in request.weeks}
    taken_back = days_taken_back(history)
    for week, shared in weeks.items():
        for day in week_days(week):
            # Whatever is forgotten or set aside stays in its meter's own channel.
            recorded = believed = grades(history.slots(HOUSE, day))
            for channel, slots in history.channels(day).items():
                if source_of(channel).role in (*MAIN_ROLES, HOUSE):
                    recorded = bytes(map(max, recorded, grades(slots)))
            if day in taken_back:
                recorded = bytes([MEASURED] * SLOTS_PER_DAY)
            if recorded != believed:
                shared.withdrawn[day] = recorded
    return WeeksAnswer(weeks, request.nonce)


class Sharing(Extension):
    max_waiting_messages = 2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._id = gateway_id(self.config.state_dir)
        self._key = gateway_key(self.config.state_dir)
        self.subscriptions = [fleet_topic(self._id, REQUEST)]
        self._is_stale, self._ignored = True, 0

    def on_results(self, result: AnalysisResult) -> None:
        """An analysis follows every hour, import and late reading, and so does a summary."""
        self._is_stale = True

    def tick(self, now_s: float) -> None:
        if self._is_stale:
            with self.recorder.reading() as history:
                self._send(SUMMARY, _summary(history, self.config, now_s))
            self._is_stale = False

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        try:
            request = msgspec.json.decode(payload, type=WeeksRequest)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            self._ignored += 1
            return
        if not retained:
            with self.recorder.reading() as history:
                readings = answer(history, request, self.clock.now_s())
            self._send(READINGS, readings)

    def describe(self, health: Health) -> None:
        health.gateway_id = self._id
        health.rejected_commands += self._ignored

    def _send(self, name: str, record: object) -> None:
        topic = fleet_topic(self._id, name)
        payload = sign_message(topic, msgspec.json.encode(record), self._key)
        self.outbox.publish(Message(topic, payload, retain=name == SUMMARY))


def _summary(history: History, config: Config, now_s: float) -> GatewaySummary:
    span, problems = history.span(), history.record(PROBLEMS_STATE, list[Problem]) or []
    first = min(span[0] // WEEK_DAYS, now_s // WEEK_S) if span else math.inf
    weeks = ((n, read_week(history, n, now_s)) for n in shared_weeks(now_s) if n >= first)
    return GatewaySummary(
        config.home.timezone.key,
        config.home.country,
        {number: week.digest for number, week in weeks if not week.is_empty},
        sent_s=int(now_s),
        faults=sorted({problem.kind for problem in problems if problem.is_current}),
        max_power_w=max((meter.max_power_w for meter in config.meter), default=None),
        away=history.announcements().away if config.fleet.share_absences else None,
    )
