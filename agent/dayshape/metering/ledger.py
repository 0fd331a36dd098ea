"""The one energy ledger, for live messages and files alike.

    ledger = Ledger()
    for time_s, wh in readings:  # in time order; a reading that goes back in time is skipped
        ledger.counter(time_s, wh)  # or .export_counter(time_s, wh), or .power(time_s, watts)
    days = ledger.take()  # {UTC day: SlotDay}, with export negative

Power is booked as it comes. When a counter next moves, it corrects what power booked since it
last did: the counter gives the total, power gives the shape, and they are never added. Import
and export are settled apart, each against its own counter. Where readings share a time, give
power first, then export, then import.
"""

from bisect import bisect_left, bisect_right
from copy import deepcopy
from itertools import pairwise
from math import copysign, inf
from operator import itemgetter
from typing import Any, Final

from msgspec import Struct, field

from dayshape.config.sources import DEFAULT_MAX_POWER_W
from dayshape.metering.agreement import WRONG_SCALE, Agreement
from dayshape.metering.bookings import (
    Bookings,
    Piece,
    Shape,
    Span,
    Spans,
    between,
    spread,
)
from dayshape.metering.counter import BURST_S, SMALL_RISE_WH, Counter, Rise, plausible_wh
from dayshape.metering.slots import SlotsByDay, merge
from dayshape.metering.stamps import (
    ALWAYS_HELD_S,
    IDLE_HELD_S,
    IDLE_W,
    SLOWEST_S,
    UNCHANGED_HELD_S,
    Pace,
    grid_s,
)
from dayshape.records.readings import HOUR_S, SLOT_S

# A time, and the sums read then by the source's key. None says that the value is unavailable.
Reading = tuple[float, dict[str, float | None]]
time_of: Final = itemgetter(0)

_ENOUGH_FOR_A_GRID: Final = 12
_MOST_IN_STANDSTILL: Final = 64
# Below this mean a source was off, and its next tick did not build up meanwhile.
_OFF_W: Final = 2.0
_NEVER_AN_OUTAGE_S: Final = 1.1 * SLOT_S

# A coarse export counter may stand still this long while one phase exports.
_EXPORT_LULL_S: Final = 6.0 * HOUR_S
_FIRST_HELD_S: Final = 960.0
_UNCHANGED_STEP_S: Final = 60.0
# What may run unseen between power readings: a shower, or where they are sparse a water heater.
_UNSEEN_W: Final = 12_000.0
_UNSEEN_IF_SPARSE_W: Final = 28_000.0
_SPARSE_S: Final = 150.0
# A rise after a standstill is a frozen counter's leap from this share of `max_power_w`, or from
# the lesser one if the next rise is back at the pace that the standstill would have had.
_SURE_LEAP_SHARE: Final = 0.4
LEAP_SHARE: Final = 0.05


class Direction(Struct, array_like=True):
    """One direction of energy: import has sign 1, export has sign -1."""

    sign: int
    # Power from before this is not in `shape`, so a counter cannot start earlier.
    since_s: float
    counter: Counter = field(default_factory=Counter)
    shape: Shape = field(default_factory=Shape)
    pace: Pace = field(default_factory=Pace)
    # Export that power has booked since the counter last moved. A net counter includes it.
    opposed_wh: float = 0.0
    fastest_w: float = 0.0


class LedgerState(Struct, array_like=True):
    """All that a ledger needs to carry on after a restart."""

    imports: Direction | None = None
    exports: Direction | None = None
    known: Spans = field(default_factory=Spans)
    # Outages with the energy spread over them, oldest first, which late readings may yet fill.
    bridges: list[Piece] = []
    pace: Pace = field(default_factory=Pace)
    held_w: float | None = None
    held_since_s: float = -inf
    held_booked_s: float = -inf
    held_lasts_s: float = 0.0
    interrupted_s: float = -inf
    agreement: Agreement = field(default_factory=Agreement)
    # The import counter's last rise, if that ended a standstill and the next may prove it a leap.
    leap: Rise | None = None


class Faults(Struct):
    refused: int = 0  # how many readings were implausible
    note: str = ""  # the latest oddity, in words
    problem: str = ""  # the latest one that somebody should look into


class Ledger:
    """Turns one source's readings into slots.

    `on_change` says that the source is silent while its value stays the same, as in Home
    Assistant's history. `stamped` says that times are the source's own, so that power on an exact
    grid of times is a mean over one step, and a missing step is a gap. `sign_lags` says that the
    source may send a new size of power with the old direction, and the new direction next.
    `sleeps` says that it may stop reporting while it is idle, as chargers do. `is_net` says that
    its counter is known to fall with export.
    """

    def __init__(
        self,
        state: LedgerState | None = None,
        *,
        max_power_w: float = DEFAULT_MAX_POWER_W,
        on_change: bool = False,
        stamped: bool = True,
        timeout_s: float | None = None,
        sign_lags: bool = False,
        sleeps: bool = False,
        is_net: bool = False,
    ) -> None:
        self._state = state or LedgerState()
        self._book = Bookings(self._state.known, self._state.bridges)
        # The start of the oldest interval that a counter has changed since `take`.
        self.earliest_s = inf
        self._max_w, self._on_change, self._timeout_s = max_power_w, on_change, timeout_s
        self.stamped = stamped
        self._sign_lags, self._sleeps, self._is_net = sign_lags, sleeps, is_net
        self._earlier_w = 0.0
        self._faults = Faults()
        self._settings: dict[str, Any] = {
            "max_power_w": max_power_w,
            "on_change": on_change,
            "timeout_s": timeout_s,
            "sign_lags": sign_lags,
            "sleeps": sleeps,
        }

    @property
    def _counters(self) -> list[Counter]:
        return [flow.counter for flow in (self._state.imports, self._state.exports) if flow]

    @property
    def is_settled(self) -> bool:
        """Say whether a new ledger would make the same of what follows as this one will."""
        return not self._state.leap and all(one.is_settled for one in self._counters)

    def faults(self) -> Faults:
        """Return what was wrong with the readings since the last call."""
        faults, self._faults = self._faults, Faults()
        for counter in self._counters:
            faults.refused += counter.refused
            faults.note = counter.note or faults.note
            faults.problem = counter.problem or faults.problem
            counter.refused, counter.note, counter.problem = 0, "", ""
        return faults

    def lasting_problem(self, off_track_s: float) -> str:
        """Return what is still wrong. A counter may be off its track for `off_track_s`."""
        for counter in self._counters:
            if counter.strays and counter.heard_s - counter.seen_s > off_track_s:
                return (
                    f"its counter reads {counter.strays.last_wh / 1e3:.10g} kWh, which does not "
                    f"follow from {counter.position_wh / 1e3:.10g}, so it is not counted; check "
                    "the device, and the counter's `unit` and `scale`"
                )
        return self._state.agreement.problem

    def longest_silence_s(self, at_least_s: float, unheard_s: float) -> float:
        """Return how long the source may normally be silent."""
        state = self._state
        if state.held_since_s > -inf or self._timeout_s:
            return max(self._patience_s(), 2.5 * state.pace.usual_s(), at_least_s)
        return state.imports.pace.patience_s(at_least_s, SLOWEST_S) if state.imports else unheard_s

    def enter(self, reading: Reading, lasts_s: float = 0.0) -> None:
        """Take all that was read at one time."""
        time_s, sums = reading
        if "power" in sums:
            if (watts := sums["power"]) is None:
                self.unavailable(time_s)
            else:
                self.power(time_s, watts, lasts_s)
        if (wh := sums.get("energy_export")) is not None:
            self.export_counter(time_s, wh)
        if (wh := sums.get("energy")) is not None:
            self.counter(time_s, wh)
        elif (wh := sums.get("energy_interval")) is not None:
            self.amount(time_s, wh)

    def enter_all(self, readings: list[Reading], step_s: float) -> None:
        """Take readings in order, whose power is the mean of `step_s` if that is not 0."""
        self.stamped, self._state.held_lasts_s = True, step_s
        for reading in readings:
            self.enter(reading, step_s)

    def grid_s(self, readings: list[Reading]) -> int:
        """Return the step of the exact grid that some readings of power lie on, or 0."""
        if self._on_change:
            return 0
        times_s = sorted({time_s for time_s, sums in readings if "power" in sums})
        intervals_s = [b - a for a, b in pairwise(times_s)]
        if len(intervals_s) >= _ENOUGH_FOR_A_GRID:
            return grid_s(intervals_s)
        intervals_s += self._state.pace.recent_s
        step_s = grid_s(intervals_s)
        # A few scattered stamps can share a divisor by chance.
        return step_s if step_s in intervals_s else 0

    def fill_in(self, readings: list[Reading], step_s: float, newest_s: float) -> None:
        """Book ordered readings from before the newest, in outages and where nothing is known."""
        book = self._book
        for outage in list(book.bridges):
            found = Bookings(Spans(), [])
            self._replay(readings, (outage[0], outage[1]), step_s, found)
            if found.known.edges_s:
                book.reshape(outage, found)
        # What follows a counter's last reading is the counter's to account for.
        until_s = min([newest_s, *(counter.seen_s or inf for counter in self._counters)])
        for hole in book.known.holes(min(readings[0][0], until_s), until_s):
            self._replay(readings, hole, step_s, book)

    def _replay(self, readings: list[Reading], span: Span, step_s: float, book: Bookings) -> None:
        """Book the readings within a span through a ledger of their own."""
        first = bisect_left(readings, span[0], key=time_of)
        inside = readings[first : bisect_right(readings, span[1], key=time_of)]
        if inside:
            state = LedgerState(None, None, book.known, book.bridges, deepcopy(self._state.pace))
            verdict = self._state.agreement
            state.agreement = Agreement(verdict.believed, verdict.problem)
            other = Ledger(state, **self._settings)
            other.enter_all(inside, step_s)
            merge(book.days, other.take(span[1], is_live=True))

    def tidy(self, since_s: float, most_holes: int) -> None:
        """Forget the holes and outages that no late reading, and no leap, is likely to fill."""
        bridges = self._book.bridges
        self._book.known.tidy(since_s, most_holes)
        moved_s = min((counter.moved_s for counter in self._counters), default=inf)
        still = [one for one in bridges[-_MOST_IN_STANDSTILL:] if one[1] > moved_s]
        recent = [one for one in bridges[-most_holes:] if one[1] > since_s]
        bridges[:] = still if len(still) > len(recent) else recent

    def resume(self, last_s: float, *, same_counters: bool, has_power: bool) -> None:
        """Carry on after a restart, perhaps with other settings."""
        state = self._state
        state.interrupted_s = last_s
        if self._on_change:
            state.held_w = None  # it may have changed while we were away
        if not same_counters:
            state.imports = state.exports = state.leap = None
        if not (same_counters and has_power):
            state.agreement = Agreement()

    def interrupt(self, time_s: float) -> None:
        """The link went down, so a counter's next rise may span an outage."""
        self._state.interrupted_s = time_s

    def take(self, now_s: float = inf, *, is_live: bool = False) -> SlotsByDay:
        """Return and forget all that was booked, with the last power held for one usual step.

        Only while a source `is_live` does its silence say that nothing has changed.
        """
        state = self._state
        if state.held_w is not None:
            if self._on_change and is_live:
                self._hold(min(now_s, state.held_since_s + self._patience_s()))
            # A counter that came with the last power has the last word on the total.
            elif not state.imports or state.imports.counter.seen_s < state.held_since_s:
                self._hold(min(now_s, state.held_since_s + self._step_s()))
        days, self._book.days, self.earliest_s = self._book.days, {}, inf
        return days

    def power(self, time_s: float, watts: float, lasts_s: float = 0.0) -> None:
        """Take a power reading. It holds until the next, or for `lasts_s` if that is known.

        Power beyond the limit is booked as disputed.
        """
        state = self._state
        interval_s = time_s - state.held_since_s
        if interval_s < 0:
            return
        if state.held_w is not None:
            if self._sign_lags:
                self._mend_sign(state.held_w, watts)
            self._hold_towards(time_s)
        state.pace.note(interval_s)
        state.held_w, state.held_since_s, state.held_lasts_s = watts, time_s, lasts_s
        if state.held_booked_s < time_s:
            state.held_booked_s = time_s

    def unavailable(self, time_s: float) -> None:
        """The source or the link to it went down: nothing is known from here on."""
        state = self._state
        if state.held_w is not None and time_s >= state.held_since_s:
            self._hold_towards(time_s)
            state.held_w = None
        state.interrupted_s = time_s

    def counter(self, time_s: float, wh: float) -> None:
        """Take a reading of the running total of imported, produced or used energy."""
        flow = self._state.imports
        if flow is None:
            flow = self._state.imports = Direction(1, self._state.held_booked_s)
            flow.counter.is_net = self._is_net
        self._count(flow, time_s, wh)

    def export_counter(self, time_s: float, wh: float) -> None:
        """Take a reading of the running total of energy that flowed the other way."""
        flow = self._state.exports
        if flow is None:
            flow = self._state.exports = Direction(-1, self._state.held_booked_s)
        self._count(flow, time_s, wh)

    def amount(self, time_s: float, wh: float) -> None:
        """Take the energy used since the source's last report, for a source without a counter."""
        flow = self._state.imports = self._state.imports or Direction(1, -inf)
        start_s, usual_s = flow.counter.seen_s, flow.pace.usual_s()
        if time_s <= start_s:
            return
        flow.counter.seen_s = time_s
        if time_s - start_s > BURST_S / 2:
            flow.pace.note(time_s - start_s)
        if time_s - start_s > (1.5 * usual_s or SLOWEST_S):
            start_s = time_s - usual_s  # the reports in between are lost, and their energy too
        if start_s < time_s and 0 <= wh <= plausible_wh(time_s - start_s, self._max_w):
            self._hold_towards(time_s)
            self._settle(flow, start_s, start_s, time_s, wh)

    def _mend_sign(self, held_w: float, next_w: float) -> None:
        """Turn the held power round if the next reading is much the same size the other way."""
        state = self._state
        if held_w * next_w < 0 and abs(held_w + next_w) < 0.2 * abs(held_w - self._earlier_w):
            wh = held_w * (state.held_booked_s - state.held_since_s) / HOUR_S
            state.held_w = held_w = -held_w
            # A counter sets right what is already booked.
            if wh and not state.imports:
                self._book.correct(state.held_since_s, state.held_booked_s, -2 * wh)
        self._earlier_w = held_w

    def rewind(self, by_s: float) -> None:
        """Follow a clock that was set. Time that is already booked is not booked again."""
        state = self._state
        state.held_w, state.held_since_s, state.held_booked_s = None, -inf, -inf
        state.leap = None
        for flow in filter(None, (state.imports, state.exports)):
            flow.counter.rewind(by_s)
            flow.since_s = -inf
            flow.shape.pieces = [[a - by_s, b - by_s, wh] for a, b, wh in flow.shape.pieces]

    def _patience_s(self) -> float:
        """Return how long the latest power reading holds while the source is silent."""
        state = self._state
        if state.held_lasts_s or self._timeout_s:
            return state.held_lasts_s or self._timeout_s or 0.0
        if self._on_change:
            return self._unchanged_s(state.held_w or 0.0)
        on_grid_s = grid_s(state.pace.recent_s) if self.stamped else 0
        first_s = SLOWEST_S if self.stamped else _FIRST_HELD_S
        return on_grid_s or state.pace.patience_s(ALWAYS_HELD_S, first_s)

    def _unchanged_s(self, watts: float) -> float:
        """Power may stay the same for hours, but its counter would then have gone on reporting."""
        if abs(watts) <= IDLE_W:
            return IDLE_HELD_S
        flow = self._state.imports if watts > 0 else self._state.exports
        if flow is None:
            return UNCHANGED_HELD_S
        heard_for_s = max(flow.counter.heard_s - self._state.held_since_s, 0)
        two_ticks_s = 2 * flow.counter.quantum_wh * HOUR_S / abs(watts)
        silent_s = max(flow.pace.patience_s(_FIRST_HELD_S, UNCHANGED_HELD_S), two_ticks_s)
        return min(heard_for_s + silent_s, UNCHANGED_HELD_S)

    def _step_s(self) -> float:
        state = self._state
        return state.held_lasts_s or min(state.pace.usual_s(), self._patience_s())

    def _hold_towards(self, time_s: float) -> None:
        state = self._state
        silent_s = time_s - state.held_since_s
        recent_s = state.pace.recent_s
        # Most readings come within a few seconds, or at the pace of all those before.
        is_usual = silent_s <= 2 * BURST_S or recent_s.count(silent_s) == len(recent_s) > 0
        is_free = not (self._timeout_s or state.held_lasts_s)
        if (is_usual and is_free) or silent_s <= self._patience_s():
            self._hold(time_s)
        else:
            self._hold(state.held_since_s + self._step_s())

    def _hold(self, until_s: float) -> None:
        """Book the held power up to `until_s`, wherever nothing is booked yet."""
        state = self._state
        watts = state.held_w
        if watts is None or until_s <= state.held_booked_s:
            return
        step_s = state.held_lasts_s or until_s - state.held_since_s
        if self._on_change:
            step_s = min(step_s, _UNCHANGED_STEP_S)
        if state.agreement.believed == "neither" or not -self._max_w <= watts <= self._max_w:
            step_s = -step_s
        for start_s, end_s in state.known.claim(state.held_booked_s, until_s):
            wh = watts * (end_s - start_s) / HOUR_S
            spread(self._book.days, start_s, end_s, wh, step_s)
            if state.imports:
                state.imports.shape.add(start_s, end_s, wh if wh > 0 else 0.0)
                if wh < 0:
                    state.imports.opposed_wh -= wh
            if state.exports:
                state.exports.shape.add(start_s, end_s, -wh if wh < 0 else 0.0)
        state.held_booked_s = until_s

    def _count(self, flow: Direction, time_s: float, wh: float) -> None:
        counter, state = flow.counter, self._state
        interval_s = time_s - counter.heard_s
        if time_s < flow.since_s or interval_s < 0:
            return
        if state.held_w is not None and state.held_booked_s < time_s:
            self._hold_towards(time_s)
        is_large = wh * counter.scale - counter.position_wh > SMALL_RISE_WH
        vouched_w = self._vouched_w(flow) if is_large else inf
        for rise in counter.read(time_s, wh, self._max_w, state.exports is None, vouched_w):
            self._settle(flow, *rise)
        if interval_s > BURST_S or (interval_s > 0.5 and time_s - counter.silence[1] > BURST_S):
            flow.pace.note(interval_s)

    def _vouched_w(self, flow: Direction) -> float:
        """Return the most that the counter can have risen by, going by recent power."""
        state, pieces = self._state, flow.shape.pieces
        if state.held_w is None or not pieces or state.agreement.problem:
            return inf
        seen_w = max(abs(state.held_w), *(wh * HOUR_S / (b - a) for a, b, wh in pieces))
        return seen_w + (_UNSEEN_W if state.pace.usual_s() < _SPARSE_S else _UNSEEN_IF_SPARSE_W)

    def _settle(
        self, flow: Direction, flat_since_s: float, start_s: float, end_s: float, wh: float
    ) -> None:
        """Make what is booked for an interval agree with the counter's rise over it."""
        state, days = self._state, self._book.days
        agreement, is_rest = state.agreement, False
        if agreement.seconds and flow.sign > 0:
            if is_rest := agreement.is_rest(start_s, end_s):
                agreement.add_rest(wh)
            elif agreement.seconds >= SLOT_S - 1:
                self._judge_agreement(flow)
        if agreement.believed != "counter":
            if wh and not is_rest:
                self._compare(flow, flat_since_s, end_s, wh, flow.shape.take(end_s))
                flow.opposed_wh = 0.0
            return
        if state.leap and flow.sign > 0:
            self._review_leap(flow, state.leap, wh, end_s - start_s)
        step_s = end_s - start_s
        bridged = step_s > _NEVER_AN_OUTAGE_S and self._is_outage(flow, start_s, end_s, wh)
        if flat_since_s < self.earliest_s and (wh or bridged):
            self.earliest_s = flat_since_s
        has_moved, is_net = wh != 0, flow.counter.is_net
        if has_moved and is_net:
            wh += flow.opposed_wh
        if self._sleeps and wh >= 0:
            if bridged and self._book_sleep(flow, start_s, end_s, wh):
                return
            if not bridged:
                flow.fastest_w = max(flow.fastest_w, wh * HOUR_S / max(step_s, _UNCHANGED_STEP_S))
        if wh < 0 and not is_net:
            if not bridged or not self._book.load_bridges(start_s, end_s, flow.sign * wh):
                self._book.correct(start_s, end_s, flow.sign * wh)
            return
        if flow.sign > 0 or bridged or not state.imports:
            new = state.known.claim(start_s, end_s)
            if bridged:
                for hole in new:
                    self._book.bridge(*hole, 0.0)
            elif flat_since_s == start_s and not flow.shape.pieces and new == [(start_s, end_s)]:
                spread(days, start_s, end_s, flow.sign * wh, step_s)
                flow.opposed_wh = 0.0
                return
            elif new:
                usual_s = step_s if wh else min(step_s, flow.pace.usual_s() or step_s)
                for hole in new:
                    spread(days, *hole, 0.0, usual_s)
        if has_moved:
            self._place(flow, flat_since_s, start_s, end_s, wh, bridged)
            flow.opposed_wh = 0.0

    def _place(
        self,
        flow: Direction,
        flat_since_s: float,
        start_s: float,
        end_s: float,
        wh: float,
        bridged: bool,
    ) -> None:
        """Book what power left of a rise where power was silent, or else scale the power."""
        shape = flow.shape
        if shape.pieces and shape.pieces[0][0] < flat_since_s:
            # Power stands where the counter cannot speak, and is owed if it returns.
            unsettled_wh = sum(piece[2] for piece in shape.take(flat_since_s))
            if former := flow.counter.former:
                former.offset_wh += unsettled_wh
        pieces, missing_wh, open_s = shape.take(end_s), wh, end_s - flat_since_s
        for a, b, piece_wh in pieces:
            missing_wh -= piece_wh
            open_s -= b - a
        rise, is_leap = (flat_since_s, start_s, end_s, wh), False
        if flat_since_s < start_s and wh > 2 * flow.counter.quantum_wh:
            is_leap = self._leaps(rise, _SURE_LEAP_SHARE)
            if is_leap and self._bridge_standstill(flow, rise, pieces):
                return
        if wh >= 0 and pieces and (missing_wh < 0 or open_s < 1):
            if -missing_wh < SMALL_RISE_WH or not self._has_stalled(flow, rise, pieces):
                self._rescale(flow.sign, pieces, wh, missing_wh)
                self._compare(flow, flat_since_s, end_s, wh, pieces)
            return
        holes = between(pieces, flat_since_s, end_s)
        if flat_since_s < start_s:
            recent, span_s = between(pieces, start_s, end_s), end_s - flat_since_s
            # A coarse counter's tick built up while it stood still; so did a frozen one's leap.
            slow_wh = missing_wh
            if recent and not is_leap:
                tick_wh = min(abs(missing_wh), flow.counter.quantum_wh)
                was_off = tick_wh * HOUR_S < _OFF_W * span_s or (self._sleeps and wh > 2 * tick_wh)
                slow_wh = 0.0 if was_off else copysign(tick_wh, missing_wh)
            coarse = abs(slow_wh) * HOUR_S > IDLE_W * span_s and 2 * abs(slow_wh) > abs(wh)
            if holes:
                self._book.fill(holes, flow.sign * slow_wh, min(span_s, HOUR_S) * coarse)
                holes, missing_wh = recent, missing_wh - slow_wh
            may_be_leap = flow.sign > 0 and not (pieces or bridged or coarse or self._sleeps)
            if may_be_leap and self._leaps(rise, LEAP_SHARE):
                self._state.leap = (flat_since_s, start_s, end_s, missing_wh)
        if bridged and self._on_change and (pieces or self._other_stood_still(flow, start_s)):
            # A counter or a tariff that had not moved came first, and took it for a quiet time.
            for hole in between(pieces, start_s, end_s):
                self._book.turn_to_bridges(*hole)
        if not bridged or not self._book.load_bridges(start_s, end_s, flow.sign * missing_wh):
            self._book.fill(holes or [(start_s, end_s)], flow.sign * missing_wh)

    def _compare(
        self, flow: Direction, start_s: float, end_s: float, wh: float, pieces: list[Piece]
    ) -> None:
        """Weigh a rise against its power, where the two measure the same thing."""
        state, agreement = self._state, self._state.agreement
        if flow.sign < 0:
            return
        powered_s = powered_wh = 0.0
        for a, b, piece_wh in pieces:
            powered_s += b - a
            powered_wh += piece_wh
        # Phases that are not netted import and export at once, while their power is the net.
        exports = flow.opposed_wh
        if state.exports and (other := state.exports.counter).last_rise[1]:
            lull_s = _EXPORT_LULL_S if powered_wh < wh < WRONG_SCALE * powered_wh else 0
            exports = exports or other.moved_s > start_s - lull_s
        if exports or abs(powered_s - end_s + start_s) > 0.1 * powered_s:
            agreement.skip()
        else:
            agreement.add(wh, powered_wh, powered_s, end_s)

    def _judge_agreement(self, flow: Direction) -> None:
        """Mend what is booked on the counter's word, if that proves wrong."""
        state, agreement = self._state, self._state.agreement
        agreement.close_window(flow.counter.jumped_by)
        if agreement.believed == "counter" or not agreement.booked:
            return
        step_s = -max(state.pace.usual_s(), 1) if agreement.believed == "neither" else 0
        unsettled = [[a, b, wh, wh] for a, b, wh in flow.shape.pieces]
        for a, b, powered_wh, counted_wh in agreement.booked + unsettled:
            self.earliest_s = min(self.earliest_s, a)
            self._book.correct(a, b, powered_wh - counted_wh, step_s)
        agreement.booked.clear()

    def _has_stalled(self, flow: Direction, rise: Rise, pieces: list[Piece]) -> bool:
        """Say whether the counter missed what lively power saw while it stood still."""
        flat_since_s, start_s, _, wh = rise
        is_short = sum(piece[2] for piece in pieces) > 2 * wh + 3 * flow.counter.quantum_wh
        if start_s - flat_since_s < SLOWEST_S or not is_short or _is_steady(pieces):
            return False
        if not self._other_stood_still(flow, flat_since_s):
            return False  # the energy went the other way, whatever power says
        flow.counter.problem = (
            "its counter stood still while power flowed, so power is believed; restart the device"
        )
        return True

    def _leaps(self, rise: Rise, share: float) -> bool:
        flat_since_s, start_s, end_s, wh = rise
        step_s = end_s - start_s
        is_fast = wh * HOUR_S > share * self._max_w * (step_s + BURST_S / 2)
        return is_fast and start_s - flat_since_s > step_s / 2

    def _review_leap(self, flow: Direction, leap: Rise, next_wh: float, next_s: float) -> None:
        """Spread the last rise over the standstill before it, if this one shows a steady load."""
        self._state.leap = None
        flat_since_s, start_s, end_s, wh = leap
        steady_wh = next_wh * (end_s - flat_since_s) / (next_s or 1)
        is_spike = wh * next_s > 5 * next_wh * (end_s - start_s)
        if is_spike and wh / 8 < steady_wh < wh * 8 and self._other_stood_still(flow, flat_since_s):
            self._book.correct(start_s, end_s, -wh)
            if not self._bridge_standstill(flow, leap, []):
                self._book.correct(flat_since_s, end_s, wh)
            self.earliest_s = min(self.earliest_s, flat_since_s)

    def _bridge_standstill(self, flow: Direction, leap: Rise, pieces: list[Piece]) -> bool:
        """Book a long freeze as an outage, unless power went on showing its shape."""
        flat_since_s, _, end_s, wh = leap
        if end_s - flat_since_s <= SLOWEST_S or not _is_steady(pieces):
            return False
        # The export counter comes first, so at the end of a freeze it has only just leapt too.
        other = self._state.imports if flow.sign < 0 else self._state.exports
        if other and other.counter.last_rise[0] > flat_since_s < other.counter.moved_s:
            return False
        for a, b, piece_wh in pieces:
            self._book.correct(a, b, -flow.sign * piece_wh)
        self._book.turn_to_bridges(flat_since_s, end_s)
        flow.counter.last_rise = (flat_since_s, flow.counter.last_rise[1])
        flow.counter.note = "the counter froze, and its rise is spread over that time"
        return self._book.load_bridges(flat_since_s, end_s, flow.sign * wh)

    def _other_stood_still(self, flow: Direction, since_s: float) -> bool:
        other = self._state.imports if flow.sign < 0 else self._state.exports
        return other is None or other.counter.moved_s <= since_s

    def _book_sleep(self, flow: Direction, start_s: float, end_s: float, wh: float) -> bool:
        """Book a silence as idle, if its rise could have passed in a step at either end.

        Which end had how much is unknown, so the ends are bridged.
        """
        state, edge_s = self._state, min(flow.pace.usual_s(), (end_s - start_s) / 2)
        fastest_w = max(flow.fastest_w, abs(state.held_w or 0.0))
        pieces = [piece for piece in flow.shape.pieces if piece[1] > start_s]
        if (
            flow.sign < 0
            or not edge_s
            or wh > 2.2 * fastest_w * edge_s / HOUR_S + flow.counter.quantum_wh
            or sum(b - a for a, b, _ in pieces) > 2 * edge_s
        ):
            return False
        wh = max(wh - sum(piece[2] for piece in flow.shape.take(start_s)), 0)
        open_spans = state.known.claim(start_s, end_s)
        for a, b, piece_wh in flow.shape.take(end_s):
            self._book.withdraw(a, b, piece_wh)
            open_spans.append((a, b))
        for a, b in open_spans:
            spread(self._book.days, a, b, 0.0, edge_s)
        for a, b in ((start_s, start_s + edge_s), (end_s - edge_s, end_s)) if wh else ():
            self._book.withdraw(a, b, 0.0)
            spread(self._book.days, a, b, wh / 2, 0, True)
        return True

    def _is_outage(self, flow: Direction, start_s: float, end_s: float, wh: float) -> bool:
        state, length_s = self._state, end_s - start_s
        if start_s <= state.interrupted_s < end_s and length_s > 1.5 * flow.pace.usual_s():
            return True
        slight_wh = max(1.5 * flow.counter.quantum_wh, IDLE_W * length_s / HOUR_S)
        if self._on_change and abs(wh) <= slight_wh:
            return False
        return length_s > flow.pace.patience_s(self._timeout_s or 0.0, SLOWEST_S)

    def _rescale(self, sign: int, pieces: list[Piece], wh: float, missing_wh: float) -> None:
        # Power that explains under half of a rise is too poor a guide for the rest.
        by_energy = 2 * missing_wh < wh
        total = wh - missing_wh if by_energy else sum(b - a for a, b, _ in pieces)
        for start_s, end_s, piece_wh in pieces:
            share = (piece_wh if by_energy else end_s - start_s) / total
            self._book.correct(start_s, end_s, sign * missing_wh * share)
            if sign > 0:
                counted_wh = piece_wh + missing_wh * share
                self._state.agreement.note_booked(start_s, end_s, piece_wh, counted_wh)


def _is_steady(pieces: list[Piece]) -> bool:
    """Say whether power repeated one value, but for the reading at either end."""
    rates = [wh / (b - a) for a, b, wh in pieces[1:-1]]
    return not rates or max(rates) - min(rates) <= 1e-6 * max(rates)
