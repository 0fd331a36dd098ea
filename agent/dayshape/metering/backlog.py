"""Put one live meter's readings in order for its ledger, whatever order they come in.

What is booked stays booked, so a reading waits here while the next ones may still change its
meaning: in a burst that is out of order, or while the source's clock is in doubt.
"""

from bisect import bisect_left, insort
from math import inf
from typing import Final

from msgspec import Struct, field

from dayshape.metering.counter import Faults
from dayshape.metering.ledger import Ledger, Reading, Sums, time_of
from dayshape.metering.register import Traits
from dayshape.metering.slots import SlotsByDay
from dayshape.metering.stamps import LATE_S, LIVE_S, SLOWEST_S, TRUSTED_BACK_S, SourceClock
from dayshape.records.readings import DAY_S, HOUR_S

# A clock that leaps further ahead than this leaves a gap.
_LONG_STEP_S: Final = 900.0
_MOST_WAITING: Final = 20_000
_FEW: Final = 8
_BURST_GAP_S: Final = 0.5
# Holes are remembered so that late readings can fill them: many in a replay, few otherwise.
_HOLES_IN_REPLAY: Final = 6000
_HOLES_AT_REST: Final = 8


class Backlog(Struct, array_like=True, dict=True):
    _ledger: Ledger = field(default_factory=Ledger)
    newest_s: float = -inf
    oldest: Reading | None = None  # where a counter's still older readings must end
    replayed_s: float = -inf  # when late readings last came
    waiting: list[Reading] = []

    def start(self, traits: Traits, faults: Faults, same_counters: bool, has_power: bool) -> None:
        self._on_change = traits.on_change
        self._is_stamped = False  # whether the last reading's own time was believed
        self._moved_by_s = 0.0  # what was added to that time, for a clock known to be behind
        self._has_grown = False  # whether late readings have come since `take`
        self.is_sorting = False  # whether `take` left a burst waiting
        # Since when the waiting readings have come out of order, and when their clock was doubted.
        self._shuffled_s, self._doubted_s = 0.0, -inf
        self._ledger.start(traits, faults)
        self._catch_up()
        self._ledger.resume(self.newest_s, same_counters=same_counters, has_power=has_power)

    def patience_s(self) -> float:
        return self._ledger.patience_s()

    def lasting_problem(self, off_track_s: float) -> str:
        return self._ledger.lasting_problem(off_track_s)

    def add(self, sums: Sums, stamp_s: float | None, now_s: float, clock: SourceClock) -> bool:
        """Book a reading or let it wait, and say whether slots that ended long ago are affected."""
        is_retimed = stamp_s is None and self._is_stamped and self._retime(clock)
        self._is_stamped = is_stamped = stamp_s is not None
        self._moved_by_s = clock.wrong_by_s
        time_s, in_doubt = (now_s, 0) if stamp_s is None else (stamp_s, clock.in_doubt)
        is_behind = now_s - time_s > LIVE_S or (is_stamped and time_s < self.newest_s)
        if is_behind or in_doubt or self.waiting:
            self._wait((time_s, sums), now_s, in_doubt)
        else:
            self._enter((time_s, sums), is_stamped)
        return is_retimed or now_s - time_s > LATE_S or now_s - self._ledger.earliest_s > LATE_S

    def raise_counters(self, import_wh: float, export_wh: float) -> None:
        self._catch_up()
        self._ledger.raise_counters(import_wh, export_wh)
        self.oldest = None  # it lacks the new parts

    def interrupt(self, now_s: float, is_offline: bool) -> None:
        self._catch_up()
        # A source that repeats itself is missed in good time, and may yet send a backlog.
        self._ledger.interrupt(now_s, ends_power=is_offline or self._on_change)

    def clock_stepped(self, by_s: float, now_s: float) -> None:
        """Follow a step of this gateway's clock."""
        self._catch_up()
        if by_s < 0 and not self._is_stamped:
            self._shift(by_s)
        elif by_s > _LONG_STEP_S:
            self._ledger.skip(by_s, now_s)

    def take(self, now_s: float) -> SlotsByDay:
        """Return and forget what is booked."""
        is_streaming = self._has_grown and now_s - self.replayed_s < _BURST_GAP_S
        self._has_grown = False
        self.is_sorting = is_streaming and now_s - self._shuffled_s < LIVE_S / 2
        if not (self.is_sorting or 0 <= now_s - self._doubted_s < SLOWEST_S):
            self._catch_up()
        days = self._ledger.take(now_s, is_live=self.replayed_s - self.newest_s <= LIVE_S)
        most = _HOLES_AT_REST if abs(now_s - self.replayed_s) > HOUR_S else _HOLES_IN_REPLAY
        self._ledger.forget(now_s - TRUSTED_BACK_S - DAY_S, most)
        return days

    def _enter(self, reading: Reading, is_stamped: bool) -> None:
        self._ledger.enter(reading, is_stamped)
        if reading[0] > self.newest_s:
            self.newest_s = reading[0]
        if is_stamped and not self.oldest:
            self.oldest = reading

    def _wait(self, reading: Reading, now_s: float, in_doubt: int) -> None:
        """Hold a reading back. The last `in_doubt` may have come from a wrong clock."""
        waiting, is_first = self.waiting, self.newest_s == -inf
        # One reading shows little, and only a source's very first can wait at no cost.
        is_doubted = in_doubt > (0 if is_first and not waiting else 1)
        self._doubted_s = now_s if is_doubted else -inf
        if now_s - reading[0] > LIVE_S:
            self.replayed_s, self._has_grown = now_s, True
            # The first few readings of all may be in order by chance.
            last_s = waiting[-1][0] if waiting else self.newest_s
            if reading[0] < last_s or (is_first and len(waiting) < _FEW):
                self._shuffled_s = self._shuffled_s or now_s
        waiting.append(reading)
        if len(waiting) >= _MOST_WAITING:
            self._catch_up()

    def _retime(self, clock: SourceClock) -> bool:
        """If the source's clock has just proved wrong, move the readings that it misdated."""
        count, by_s = clock.lag_readings - 1, clock.wrong_by_s - self._moved_by_s
        if not (clock.wrong_by_s and by_s) or count < 1:
            return False
        wrong, self.waiting = self.waiting[-count:], self.waiting[:-count]
        self._catch_up()
        if 0 < len(wrong) < count and 0 < wrong[0][0] - self.newest_s <= SLOWEST_S:
            self._shift(by_s)  # the ledger has taken the first of them
        for time_s, sums in wrong:
            self._enter((time_s + by_s, sums), False)
        return True

    def _shift(self, by_s: float) -> None:
        self._ledger.shift(by_s)
        self.newest_s += by_s

    def _catch_up(self) -> None:
        """Book all that waits."""
        readings, self.waiting = sorted(self.waiting, key=time_of), []
        self._shuffled_s, self._doubted_s = 0.0, -inf
        if not readings:
            return
        times_s = sorted({time_s for time_s, sums in readings if "power" in sums})
        step_s = 0 if self._on_change else self._ledger.pace.grid_of(times_s)
        if behind := bisect_left(readings, self.newest_s, key=time_of):
            # A counter may run behind the power, and still be ahead of its own last reading.
            for time_s, sums in readings[:behind]:
                self._ledger.enter((time_s, {k: wh for k, wh in sums.items() if k != "power"}))
            older = readings[: behind + 1]
            if self.oldest and older[0][0] < self.oldest[0]:
                insort(older, self.oldest, key=time_of)
            self._ledger.fill_in(older, step_s, self.newest_s)
        self._ledger.enter_all(readings[behind:], step_s)
        self.newest_s = max(self.newest_s, readings[-1][0])
        self.oldest = min(self.oldest or readings[0], readings[0], key=time_of)
