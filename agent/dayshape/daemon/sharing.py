"""Offer house load and weather to a fleet's collector, and send the weeks that it asks for."""

import zlib
from typing import Final

import msgspec

from dayshape.daemon.extension import Context, Extension
from dayshape.records.health import Health
from dayshape.records.jobs import AnalysisResult
from dayshape.records.messages import Message
from dayshape.records.sharing import (
    READINGS,
    REQUEST,
    SUMMARY,
    WEEK_DAYS,
    WEEK_S,
    Readings,
    Request,
    SharedWeek,
    Summary,
    fleet_topic,
    shared_weeks,
)
from dayshape.storage.gateway_id import gateway_id
from dayshape.storage.history import History

# Years of history are digested a little at a time, so that no tick is held up.
_WEEKS_PER_TICK: Final = 64


def read_week(history: History, week: int) -> SharedWeek:
    first_s, last_s = week * WEEK_S, (week + 1) * WEEK_S - 1
    shared = SharedWeek(
        digest=0,
        days=dict(history.packed_house_days(week * WEEK_DAYS, (week + 1) * WEEK_DAYS - 1)),
        weather=[row[:5] for row in history.weather(first_s, last_s)],
        weather_forecast=[row[:5] for row in history.weather(first_s, last_s, forecast=True)],
    )
    shared.digest = zlib.crc32(msgspec.msgpack.encode(shared))
    return shared


class Sharing(Extension):
    max_waiting_messages = 2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._id = gateway_id(context.config.state_dir)
        self.subscriptions = [fleet_topic(self._id, REQUEST)]
        self._is_stale = True
        self._to_digest: list[int] = []
        self._digests: dict[int, int] = {}
        self._ignored = 0

    def on_results(self, result: AnalysisResult) -> None:
        """An analysis follows every hour, import and late reading, and so does a summary."""
        self._is_stale = True

    def tick(self, now_s: float) -> None:
        if not self._is_stale and not self._to_digest:
            return
        with self.context.recorder.reading() as history:
            if not self._to_digest:
                self._to_digest, self._digests = _stored_weeks(history, now_s), {}
                self._is_stale = False
            for week in self._to_digest[:_WEEKS_PER_TICK]:
                if (shared := read_week(history, week)).days:
                    self._digests[week] = shared.digest
        del self._to_digest[:_WEEKS_PER_TICK]
        if not self._to_digest:
            home = self.context.config.home
            self._send(SUMMARY, Summary(home.timezone.key, home.country, self._digests))

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        try:
            weeks = msgspec.json.decode(payload, type=Request).weeks
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            self._ignored += 1
            return
        if not retained:
            with self.context.recorder.reading() as history:
                self._send(READINGS, Readings({week: read_week(history, week) for week in weeks}))

    def describe(self, health: Health) -> None:
        health.gateway_id = self._id
        health.rejected_commands += self._ignored

    def _send(self, name: str, record: object) -> None:
        topic, payload = fleet_topic(self._id, name), msgspec.json.encode(record)
        self.context.outbox.publish(Message(topic, payload, retain=name == SUMMARY))


def _stored_weeks(history: History, now_s: float) -> list[int]:
    if (span := history.span()) is None:
        return []
    first, last = (day // WEEK_DAYS for day in span)
    return [week for week in shared_weeks(now_s) if first <= week <= last]
