"""What one source has delivered and what was wrong with it, for `health`, `check` and the log."""

import logging
from math import inf
from typing import Final

from dayshape.records.readings import DAY_S

log = logging.getLogger(__name__)

_LOG_EVERY_S: Final = 600.0


class Tally:
    def __init__(self, topic: str) -> None:
        self.accepted = 0
        self.rejected = 0
        self.accepted_s: float | None = None
        self.last_rejection: str | None = None
        self._topic = topic
        self._warnings: dict[str, tuple[float, str]] = {}
        self._logged_s: dict[str, float] = {}

    def reject(self, why: str, now_s: float) -> None:
        self.rejected += 1
        self.last_rejection = why
        if self._may_log("", now_s):
            log.warning("%s: rejected (%d so far): %s", self._topic, self.rejected, why)

    def warn(self, subject: str, text: str, now_s: float) -> None:
        """Show `text` for a day, in place of any earlier warning on the subject."""
        is_new = subject not in self._warnings
        self._warnings[subject] = (now_s, text)
        if is_new and self._may_log(subject, now_s):
            log.warning("%s: %s", self._topic, text)

    def clear(self, subject: str) -> None:
        self._warnings.pop(subject, None)

    def warnings(self, now_s: float) -> list[str]:
        self._warnings = {k: v for k, v in self._warnings.items() if now_s - v[0] < DAY_S}
        return [text for _, text in self._warnings.values()]

    def _may_log(self, subject: str, now_s: float) -> bool:
        if abs(now_s - self._logged_s.get(subject, -inf)) < _LOG_EVERY_S:
            return False
        self._logged_s[subject] = now_s
        return True
