"""A home's topics, and the messages that carry its results and its readings."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from dayshape.records.readings import HOUR_S, SLOT_S, SLOTS_PER_DAY, SlotDay


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = True


# How long an incomplete period waits for a slow meter's next reading.
PATIENCE_S: Final = 600
MAX_PERIODS_AT_ONCE: Final = 864


class Topics:
    def __init__(self, home_name: str) -> None:
        self.root = f"dayshape/{home_name}"
        # Outside the root, so that whoever subscribes to all of that gets only text.
        self.chart = f"dayshape-chart/{home_name}"
        self.online = Message(self["status"], b"online")
        self.offline = Message(self["status"], b"offline")

    def __getitem__(self, name: str) -> str:
        return f"{self.root}/{name}"

    def message(self, name: str, record: object) -> Message:
        # msgspec writes NaN as null, so the payload is always strict JSON.
        return Message(self[name], msgspec.json.encode(record))


class ReadingFeed:
    """Periods of one length, in order. A period with no readings is never published."""

    def __init__(self, length_s: int, zone: ZoneInfo) -> None:
        self.length_s = length_s
        self._zone = zone
        self._waiting_s: set[int] = set()
        self._latest_s = 0

    def note_changes(self, slot_starts_s: Iterable[int]) -> None:
        for slot_s in slot_starts_s:
            # Hours follow the local clock, which in some zones is half an hour off UTC's.
            clock = datetime.fromtimestamp(slot_s, self._zone)
            self._waiting_s.add(slot_s - clock.minute * 60 % self.length_s)

    def finished(
        self, now_s: float, house_day: Callable[[int], SlotDay]
    ) -> list[tuple[int, dict[str, object]]]:
        """Return the start and payload of each period that is ready, given load by UTC day."""
        if self._latest_s > now_s:
            self._latest_s = 0  # the clock was set back
        waiting_s = sorted(s for s in self._waiting_s if s >= self._latest_s)[-MAX_PERIODS_AT_ONCE:]
        ready = []
        for start_s in waiting_s:
            end_s = start_s + self.length_s
            if end_s > now_s:
                break
            payload, known_s = self._summary(start_s, house_day)
            incomplete = known_s < self.length_s - 1
            if incomplete and start_s == waiting_s[-1] and now_s < end_s + PATIENCE_S:
                break
            self._waiting_s.discard(start_s)
            if known_s > 0:
                self._latest_s = start_s
                ready.append((start_s, payload))
        self._waiting_s.intersection_update(waiting_s)
        return ready

    def _summary(
        self, start_s: int, house_day: Callable[[int], SlotDay]
    ) -> tuple[dict[str, object], float]:
        measured_wh = covered_s = bridged_wh = bridged_s = 0.0
        for number in range(start_s // SLOT_S, (start_s + self.length_s) // SLOT_S):
            day, slot = divmod(number, SLOTS_PER_DAY)
            slots = house_day(day)
            measured_wh += slots.measured_wh[slot]
            covered_s += slots.covered_s[slot]
            bridged_wh += slots.bridged_wh[slot]
            bridged_s += slots.bridged_s[slot]
        payload = {
            "start": datetime.fromtimestamp(start_s, self._zone),
            "energy_wh": round(measured_wh + bridged_wh, 3),
            "power_w": round(measured_wh * HOUR_S / covered_s, 1) if covered_s > 0 else None,
            "coverage": round(min(covered_s / self.length_s, 1), 4),
        }
        return payload, covered_s + bridged_s
