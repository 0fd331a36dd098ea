"""One meter's readings into its ledger, whatever order they come in."""

from bisect import bisect_left, bisect_right, insort
from copy import deepcopy
from itertools import pairwise
from math import inf
from operator import itemgetter
from typing import Final

from msgspec import Struct, field, msgpack

from dayshape.config.sources import MeterSource
from dayshape.metering.ledger import Ledger, LedgerState
from dayshape.metering.slots import Days, Piece, Span, Spans, merge, spread
from dayshape.metering.stamps import TRUSTED_BACK_S, grid_s
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S

# A time, and the sums read then by the source's key. None says that the value is unavailable.
Reading = tuple[float, dict[str, float | None]]

# A reading that is older than this on arrival is late.
LIVE_S: Final = 120.0
# A gateway without a clock of its own learns the time within minutes of booting.
BOOT_S: Final = 900.0
_MOST_WAITING: Final = 20_000
# Holes are remembered so that late readings can fill them: many in a replay, few otherwise.
_HOLES_IN_REPLAY: Final = 6000
_HOLES_AT_REST: Final = 8
_ENOUGH_FOR_A_GRID: Final = 12
_MOST_IN_DRAFT: Final = 3000
# A slow source needs a few readings to show what is wrong with its clock, however long they take.
_FEW_IN_DRAFT: Final = 8

_time_of = itemgetter(0)


class BookState(Struct, array_like=True):
    ledger: LedgerState = field(default_factory=LedgerState)
    newest_s: float = -inf
    oldest: Reading | None = None  # where a counter's still older readings must end
    replayed_s: float = -inf  # when late readings last came


class Draft(Struct):
    """The book as it stood at a start or a first late reading, and all that has been added since.

    With it those readings can be booked again once more is known: the rest of their burst, or
    that a clock was wrong.
    """

    state: bytes
    is_from_boot: bool
    opened_s: float = inf
    # Each reading, and whether its time is the source's own.
    entries: list[tuple[Reading, bool]] = []
    taken: Days = {}


class MeterBook:
    def __init__(self, source: MeterSource, state: BookState) -> None:
        self.state = state
        self._source = source
        self.ledger = self._ledger(state.ledger)
        self._waiting: list[Reading] = []
        self._draft: Draft | None = Draft(msgpack.encode(state), is_from_boot=True)

    def _ledger(self, state: LedgerState) -> Ledger:
        source = self._source
        return Ledger(
            state,
            max_power_w=source.max_power_w,
            on_change=source.on_change,
            timeout_s=source.timeout_s,
            sign_lags=any(value.negative_when for value in source.values("power")),
        )

    def add(self, reading: Reading, stamped: bool, now_s: float) -> None:
        """Book a reading. Late ones wait for `catch_up`, since a burst may be in any order."""
        is_late = now_s - reading[0] > LIVE_S
        if is_late and not self._waiting:
            self._reopen(now_s)
        if draft := self._draft:
            draft.opened_s = min(draft.opened_s, now_s)
            draft.entries.append((reading, stamped))
            most = _FEW_IN_DRAFT if now_s - draft.opened_s > BOOT_S else _MOST_IN_DRAFT
            if len(draft.entries) > most:
                self._draft = None
        if is_late:
            self.state.replayed_s = now_s
        self._book(reading, stamped, is_late)

    def _reopen(self, now_s: float) -> None:
        """Let late readings be sorted together with those of the same burst that were taken."""
        if not self._draft:
            self._draft = Draft(msgpack.encode(self.state), is_from_boot=False)
            merge(self._draft.taken, self.ledger.days, -1)
        elif now_s - self.state.replayed_s <= LIVE_S:
            for reading, stamped in self._undo(self._draft):
                self._book(reading, stamped, stamped)

    def _undo(self, draft: Draft) -> list[tuple[Reading, bool]]:
        """Take back the draft's readings, and return them."""
        before = msgpack.decode(draft.state, type=BookState)
        state = self.state
        state.ledger, state.newest_s, state.oldest = before.ledger, before.newest_s, before.oldest
        self.ledger, self._waiting = self._ledger(state.ledger), []
        merge(self.ledger.days, draft.taken, -1)
        return draft.entries

    def is_booting(self, now_s: float) -> bool:
        draft = self._draft
        return draft is not None and draft.is_from_boot and now_s - draft.opened_s <= BOOT_S

    def move_arrivals(self, by_s: float) -> None:
        """The gateway's clock was wrong for the draft's readings that it timed."""
        self._move(by_s, 0, were_stamped=False)

    def move_stamps(self, by_s: float, count: int) -> None:
        """The source's clock was wrong for the last `count` readings."""
        self._move(by_s, -count, were_stamped=True)

    def _move(self, by_s: float, first: int, were_stamped: bool) -> None:
        draft, self._draft = self._draft, None
        entries = self._undo(draft) if draft else []
        for reading, stamped in entries[:first]:
            self._book(reading, stamped, stamped)
        self.catch_up()
        for (time_s, sums), stamped in entries[first:]:
            if stamped == were_stamped:
                self._book((time_s + by_s, sums), False, False)
            else:
                self._book((time_s, sums), stamped, False)

    def unavailable(self, time_s: float) -> None:
        self.catch_up()
        self.ledger.unavailable(time_s)
        if self._draft and self._draft.entries:
            self._draft = None

    def rewind(self, by_s: float) -> None:
        """Follow a clock that was set back."""
        self.catch_up()
        self.ledger.rewind(by_s)
        self.state.newest_s -= by_s
        self._draft = None

    def _book(self, reading: Reading, stamped: bool, waits: bool) -> None:
        if self._waiting or waits or (stamped and reading[0] < self.state.newest_s):
            self._waiting.append(reading)
            if len(self._waiting) >= _MOST_WAITING:
                self.catch_up()
            return
        self.ledger.stamped = stamped
        _enter(self.ledger, reading, 0)
        if reading[0] > self.state.newest_s:
            self.state.newest_s = reading[0]
        if stamped and not self.state.oldest:
            self.state.oldest = reading

    def catch_up(self) -> None:
        readings, self._waiting = sorted(self._waiting, key=_time_of), []
        if not readings:
            return
        state, step_s = self.state, self._grid_s(readings)
        behind = bisect_left(readings, state.newest_s, key=_time_of)
        # A counter may run behind the power, and still be ahead of its own last reading.
        for time_s, sums in readings[:behind]:
            if sums.keys() - {"power"}:
                _enter(self.ledger, (time_s, {k: v for k, v in sums.items() if k != "power"}), 0)
        if behind:
            self._fill_in(readings[: behind + 1], step_s)
        self.ledger.stamped = True
        state.ledger.held_lasts_s = step_s
        for reading in readings[behind:]:
            _enter(self.ledger, reading, step_s)
        state.newest_s = max(state.newest_s, readings[-1][0])
        state.oldest = min(state.oldest or readings[0], readings[0], key=_time_of)

    def _grid_s(self, readings: list[Reading]) -> int:
        if self._source.on_change:
            return 0
        times_s = sorted({time_s for time_s, sums in readings if "power" in sums})
        intervals_s = [b - a for a, b in pairwise(times_s)]
        if len(intervals_s) >= _ENOUGH_FOR_A_GRID:
            return grid_s(intervals_s)
        intervals_s += self.state.ledger.pace.recent_s
        step_s = grid_s(intervals_s)
        # A few scattered stamps can share a divisor by chance.
        return step_s if step_s in intervals_s else 0

    def _fill_in(self, readings: list[Reading], step_s: int) -> None:
        """Book readings from before the newest, in outages and where nothing is known yet."""
        main, days = self.state.ledger, self.ledger.days
        outages, main.bridges = main.bridges, []
        for outage in outages:
            self._fill_outage(outage, readings, step_s)
        # What follows a counter's last reading is the counter's to account for.
        until_s = min([self.state.newest_s, *(c.seen_s or inf for c in self.ledger.counters)])
        if self.state.oldest and readings[0][0] < self.state.oldest[0]:
            insort(readings, self.state.oldest, key=_time_of)
        for start_s, end_s in main.known.holes(min(readings[0][0], until_s), until_s):
            self._replay(readings, (start_s, end_s), step_s, main.known, days)

    def _fill_outage(self, outage: Piece, readings: list[Reading], step_s: int) -> None:
        """Give an outage the shape that late readings show. Its total stays the counter's."""
        start_s, end_s, wh = outage
        filled, days = Spans(), self.ledger.days
        found: Days = {}
        self._replay(readings, (start_s, end_s), step_s, filled, found)
        if not filled.edges_s:
            insort(self.state.ledger.bridges, outage)
            return
        spread(days, start_s, end_s, -wh, 0, True, -1)
        merge(days, found)
        left_wh = wh - sum(sum(day.measured_wh) + sum(day.bridged_wh) for day in found.values())
        holes = filled.holes(start_s, end_s)
        if not holes or left_wh * wh < 0:
            spread(days, start_s, end_s, left_wh, 0, False, 0)
            left_wh = 0.0
        open_s = sum(b - a for a, b in holes)
        for a, b in holes:
            if b - a <= SLOT_S:
                spread(days, a, b, left_wh * (b - a) / open_s, b - a)
            else:
                self.ledger.bridge(a, b, left_wh * (b - a) / open_s)

    def _replay(
        self, readings: list[Reading], span: Span, step_s: int, known: Spans, days: Days
    ) -> None:
        """Book the readings within a span through a ledger of their own."""
        first = bisect_left(readings, span[0], key=_time_of)
        inside = readings[first : bisect_right(readings, span[1], key=_time_of)]
        if inside:
            main = self.state.ledger
            ledger = self._ledger(LedgerState(None, None, known, main.bridges, deepcopy(main.pace)))
            ledger.days = days
            for reading in inside:
                _enter(ledger, reading, step_s)
            ledger.take(span[1], is_live=True)

    def take(self, now_s: float) -> Days:
        self.catch_up()
        state = self.state
        days = self.ledger.take(now_s, is_live=state.replayed_s - state.newest_s <= LIVE_S)
        if self._draft:
            merge(self._draft.taken, days)
        ledger, since_s = state.ledger, now_s - TRUSTED_BACK_S - DAY_S
        most = _HOLES_AT_REST if abs(now_s - state.replayed_s) > HOUR_S else _HOLES_IN_REPLAY
        ledger.known.tidy(since_s, most)
        ledger.bridges = [outage for outage in ledger.bridges[-most:] if outage[1] > since_s]
        return days


def _enter(ledger: Ledger, reading: Reading, lasts_s: float) -> None:
    time_s, sums = reading
    if "power" in sums:
        if (watts := sums["power"]) is None:
            ledger.unavailable(time_s)
        else:
            ledger.power(time_s, watts, lasts_s)
    if (wh := sums.get("energy_export")) is not None:
        ledger.export_counter(time_s, wh)
    if (wh := sums.get("energy")) is not None:
        ledger.counter(time_s, wh)
    elif (wh := sums.get("energy_interval")) is not None:
        ledger.amount(time_s, wh)
