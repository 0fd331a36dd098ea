"""Put one meter's readings in order for its ledger, whatever order they come in.

What is booked stays booked, so a reading waits here while the next ones may still change its
meaning: in a burst that is out of order, or while the source's clock is in doubt.
"""

from bisect import bisect_left, insort
from math import inf
from typing import Final

from msgspec import Struct, field

from dayshape.metering.ledger import Ledger, LedgerState, Reading, time_of
from dayshape.metering.slots import SlotsByDay
from dayshape.metering.stamps import SLOWEST_S, TRUSTED_BACK_S
from dayshape.records.readings import DAY_S, HOUR_S

# A reading that is older than this on arrival is late.
LIVE_S: Final = 120.0
_MOST_WAITING: Final = 20_000
_FEW: Final = 8
_BURST_GAP_S: Final = 0.5
# Holes are remembered so that late readings can fill them: many in a replay, few otherwise.
_HOLES_IN_REPLAY: Final = 6000
_HOLES_AT_REST: Final = 8


class BacklogState(Struct, array_like=True):
    ledger: LedgerState = field(default_factory=LedgerState)
    newest_s: float = -inf
    oldest: Reading | None = None  # where a counter's still older readings must end
    replayed_s: float = -inf  # when late readings last came
    waiting: list[Reading] = []


class Backlog:
    def __init__(self, state: BacklogState, ledger: Ledger) -> None:
        self._state, self._ledger = state, ledger
        # Since when the waiting readings have come out of order, and whether any just came.
        self._shuffled_s: float | None = None
        self._has_grown = False
        self.is_sorting = False  # whether the last `take` left a burst waiting
        self._doubted_s = -inf

    @property
    def newest_s(self) -> float:
        return self._state.newest_s

    def add(self, reading: Reading, stamped: bool, now_s: float, in_doubt: int) -> None:
        """Book a reading, or let it wait. The last `in_doubt` may have come from a wrong clock."""
        state, time_s = self._state, reading[0]
        waiting, is_late = state.waiting, now_s - time_s > LIVE_S
        if not (is_late or waiting or in_doubt or (stamped and time_s < state.newest_s)):
            self._enter(reading, stamped)
            return
        # One reading shows little, and only a source's very first can wait at no cost.
        is_doubted = in_doubt > (bool(waiting) or state.newest_s > -inf)
        self._doubted_s = now_s if is_doubted else -inf
        if is_late:
            # The first few readings of all may be in order by chance.
            is_early = state.newest_s == -inf and len(waiting) < _FEW
            if is_early or time_s < (waiting[-1][0] if waiting else state.newest_s):
                self._shuffled_s = self._shuffled_s or now_s
            state.replayed_s, self._has_grown = now_s, True
        waiting.append(reading)
        if len(waiting) >= _MOST_WAITING:
            self.catch_up()

    def retime(self, by_s: float, count: int) -> None:
        """The source's clock was behind by `by_s` for the last `count` readings."""
        state = self._state
        wrong, state.waiting = state.waiting[-count:], state.waiting[:-count]
        self.catch_up()
        if len(wrong) < count and wrong and 0 < wrong[0][0] - state.newest_s <= SLOWEST_S:
            self.rewind(-by_s)  # the ledger has taken the first of them
        for time_s, sums in wrong:
            self._enter((time_s + by_s, sums), False)

    def rewind(self, by_s: float) -> None:
        """Follow a clock that was set back."""
        self.catch_up()
        self._ledger.rewind(by_s)
        self._state.newest_s -= by_s

    def _enter(self, reading: Reading, stamped: bool) -> None:
        state = self._state
        self._ledger.stamped = stamped
        self._ledger.enter(reading)
        if reading[0] > state.newest_s:
            state.newest_s = reading[0]
        if stamped and not state.oldest:
            state.oldest = reading

    def catch_up(self) -> None:
        """Book all that waits."""
        state, ledger = self._state, self._ledger
        readings, state.waiting = sorted(state.waiting, key=time_of), []
        self._shuffled_s, self._doubted_s = None, -inf
        if not readings:
            return
        step_s, behind = ledger.grid_s(readings), bisect_left(readings, state.newest_s, key=time_of)
        # A counter may run behind the power, and still be ahead of its own last reading.
        for time_s, sums in readings[:behind]:
            if sums.keys() - {"power"}:
                ledger.enter((time_s, {key: v for key, v in sums.items() if key != "power"}))
        if behind:
            older = readings[: behind + 1]
            if state.oldest and older[0][0] < state.oldest[0]:
                insort(older, state.oldest, key=time_of)
            ledger.fill_in(older, step_s, state.newest_s)
        ledger.enter_all(readings[behind:], step_s)
        state.newest_s = max(state.newest_s, readings[-1][0])
        state.oldest = min(state.oldest or readings[0], readings[0], key=time_of)

    def take(self, now_s: float) -> SlotsByDay:
        """Return and forget what is booked."""
        state, since_s = self._state, self._shuffled_s
        is_streaming = self._has_grown and now_s - state.replayed_s < _BURST_GAP_S
        self.is_sorting = is_streaming and since_s is not None and now_s - since_s < LIVE_S / 2
        if not (self.is_sorting or 0 <= now_s - self._doubted_s < SLOWEST_S):
            self.catch_up()
        self._has_grown = False
        days = self._ledger.take(now_s, is_live=state.replayed_s - state.newest_s <= LIVE_S)
        most = _HOLES_AT_REST if abs(now_s - state.replayed_s) > HOUR_S else _HOLES_IN_REPLAY
        self._ledger.tidy(now_s - TRUSTED_BACK_S - DAY_S, most)
        return days
