"""Take `set/away` and `set/extra`, store them for the forecast, and publish what stands."""

import logging
import time
from datetime import date
from typing import Final

import msgspec

from dayshape.daemon.extension import Context, Extension
from dayshape.errors import UserError
from dayshape.publishing.announcements import set_away, set_extra, upcoming
from dayshape.records.calendar import local_date
from dayshape.records.forecasts import Announcements
from dayshape.records.health import Health
from dayshape.storage.history import ANNOUNCEMENTS_STATE

log = logging.getLogger(__name__)

_LOG_EVERY_S: Final = 60


class Announcer(Extension):
    max_waiting_messages = 400  # a script may send a year of dates at once

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._commands = {
            context.topics["set/away"]: set_away,
            context.topics["set/extra"]: set_extra,
        }
        self.subscriptions = list(self._commands)
        self._shown_on: date | None = None
        self._rejected = 0
        self._last_rejection: str | None = None
        self._logged_s = float("-inf")

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        context, known = self.context, self._known()
        try:
            if retained:
                raise UserError("It was retained, and so could be stale. Send it without retain.")
            if len(payload) > self.max_payload_bytes:
                raise UserError(f"It is larger than the limit of {self.max_payload_bytes} bytes.")
            today = local_date(context.clock.now_s(), context.config.home.timezone)
            changed = self._commands[topic](known, payload, today)
        except UserError as error:
            self._reject(f"A message on {topic} was ignored. {str(error)[:300]}")
            return
        self._last_rejection = None
        if changed != known:
            context.recorder.put_state(ANNOUNCEMENTS_STATE, msgspec.json.encode(changed))
            context.request_analysis()
            self._shown_on = None

    def tick(self, now_s: float) -> None:
        context = self.context
        if (today := local_date(now_s, context.config.home.timezone)) != self._shown_on:
            self._shown_on = today
            message = context.topics.message("announcements", upcoming(self._known(), today))
            context.outbox.publish_if_changed(message)

    def describe(self, health: Health) -> None:
        health.rejected_commands += self._rejected
        if self._last_rejection:
            health.notes.append(self._last_rejection)

    def _known(self) -> Announcements:
        stored = self.context.recorder.state(ANNOUNCEMENTS_STATE)
        return msgspec.json.decode(stored or b"{}", type=Announcements)

    def _reject(self, reason: str) -> None:
        self._rejected += 1
        self._last_rejection = reason
        if time.monotonic() - self._logged_s > _LOG_EVERY_S:
            self._logged_s = time.monotonic()
            log.warning("%s", " ".join(reason.split()))
