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

from bisect import bisect_left, insort
from math import inf
from typing import Final

from msgspec import Struct, field

from dayshape.config.sources import DEFAULT_MAX_POWER_W
from dayshape.metering.counter import BURST_S, Counter, plausible_wh
from dayshape.metering.slots import Days, Piece, Shape, Span, Spans, between, spread
from dayshape.metering.stamps import SLOWEST_S, Pace, grid_s
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S

_ENOUGH_TO_COMPARE_WH: Final = 200.0
_UNIT_MISTAKE_RATIO: Final = 300

# Below this mean a source is idle, and there is no shape to miss.
IDLE_W: Final = 10.0
_NEVER_AN_OUTAGE_S: Final = 1.1 * SLOT_S

_ALWAYS_HELD_S: Final = 90.0
_FIRST_HELD_S: Final = 960.0
_UNCHANGED_HELD_S: Final = 6 * HOUR_S
_UNCHANGED_STEP_S: Final = 60.0


class Flow(Struct, array_like=True):
    """One direction of energy: import has sign 1, export has sign -1."""

    sign: int
    # Power from before this is not in `shape`, so a counter cannot start earlier.
    since_s: float
    counter: Counter = field(default_factory=Counter)
    shape: Shape = field(default_factory=Shape)
    pace: Pace = field(default_factory=Pace)
    # Export that power has booked since the counter last moved. A net counter includes it.
    opposed_wh: float = 0.0
    # The same recent energy as the counter and as power tell it.
    counted_wh: float = 0.0
    powered_wh: float = 0.0

    def compare(self, counted_wh: float, powered_wh: float) -> None:
        self.counted_wh += counted_wh
        self.powered_wh += powered_wh
        if self.counted_wh + self.powered_wh > _ENOUGH_TO_COMPARE_WH:
            low, high = sorted((self.counted_wh, self.powered_wh))
            if 0 < low * _UNIT_MISTAKE_RATIO < high:
                self.counter.note = (
                    f"the counter rose by {self.counted_wh:.4g} Wh while power made "
                    f"{self.powered_wh:.4g} Wh; check both units"
                )
            self.counted_wh = self.powered_wh = 0.0


class LedgerState(Struct, array_like=True):
    """All that a ledger needs to carry on after a restart."""

    imports: Flow | None = None
    exports: Flow | None = None
    known: Spans = field(default_factory=Spans)
    # Outages with the energy spread over them, oldest first, which late readings may yet fill.
    bridges: list[Piece] = []
    pace: Pace = field(default_factory=Pace)
    held_w: float | None = None
    held_since_s: float = -inf
    held_booked_s: float = -inf
    held_lasts_s: float = 0.0
    interrupted_s: float = -inf


class Ledger:
    """Turns one source's readings into slots.

    `on_change` says that the source is silent while its value stays the same, as in Home
    Assistant's history. `stamped` says that times are the source's own, so that power on an exact
    grid of times is a mean over one step, and a missing step is a gap. `sign_lags` says that the
    source may send a new size of power with the old direction, and the new direction next.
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
    ) -> None:
        self.state = state or LedgerState()
        self.days: Days = {}
        # The start of the oldest interval that a counter has changed in `days`.
        self.earliest_s = inf
        self._max_w, self._on_change, self._timeout_s = max_power_w, on_change, timeout_s
        self.stamped = stamped
        self._sign_lags = sign_lags
        self._earlier_w = 0.0
        self._refused_power = 0

    @property
    def counters(self) -> list[Counter]:
        return [flow.counter for flow in (self.state.imports, self.state.exports) if flow]

    @property
    def refused(self) -> int:
        """How many readings were implausible. Each counter's `note` names its latest fault."""
        return self._refused_power + sum(counter.refused for counter in self.counters)

    def take(self, now_s: float = inf, *, is_live: bool = False) -> Days:
        """Return and forget all that was booked, with the last power held for one usual step.

        Only while a source `is_live` does its silence say that nothing has changed.
        """
        state = self.state
        if state.held_w is not None:
            if self._on_change and is_live:
                self._hold(min(now_s, state.held_since_s + self.patience_s()))
            # A counter that came with the last power has the last word on the total.
            elif not state.imports or state.imports.counter.seen_s < state.held_since_s:
                self._hold(min(now_s, state.held_since_s + self._step_s()))
        days, self.days, self.earliest_s = self.days, {}, inf
        return days

    def power(self, time_s: float, watts: float, lasts_s: float = 0.0) -> None:
        """Take a power reading. It holds until the next, or for `lasts_s` if that is known."""
        state = self.state
        interval_s = time_s - state.held_since_s
        if interval_s < 0:
            return
        if not -self._max_w <= watts <= self._max_w:
            self._refused_power += 1
            return
        if state.held_w is not None:
            if self._sign_lags:
                self._mend_sign(state.held_w, watts)
            self._hold_towards(time_s)
        if interval_s > 0.5:  # anything faster is a burst, and says nothing of the pace
            state.pace.note(interval_s)
        state.held_w, state.held_since_s, state.held_lasts_s = watts, time_s, lasts_s
        if state.held_booked_s < time_s:
            state.held_booked_s = time_s

    def unavailable(self, time_s: float) -> None:
        """The source or the link to it went down: nothing is known from here on."""
        state = self.state
        if state.held_w is not None and time_s >= state.held_since_s:
            self._hold_towards(time_s)
            state.held_w = None
        state.interrupted_s = time_s

    def counter(self, time_s: float, wh: float) -> None:
        """Take a reading of the running total of imported, produced or used energy."""
        flow = self.state.imports
        if flow is None:
            flow = self.state.imports = Flow(1, self.state.held_booked_s)
        self._count(flow, time_s, wh)

    def export_counter(self, time_s: float, wh: float) -> None:
        """Take a reading of the running total of energy that flowed the other way."""
        flow = self.state.exports
        if flow is None:
            flow = self.state.exports = Flow(-1, self.state.held_booked_s)
        self._count(flow, time_s, wh)

    def amount(self, time_s: float, wh: float) -> None:
        """Take the energy used since the source's last report, for a source without a counter."""
        flow = self.state.imports = self.state.imports or Flow(1, -inf)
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
        state = self.state
        if held_w * next_w < 0 and abs(held_w + next_w) < 0.2 * abs(held_w - self._earlier_w):
            wh = held_w * (state.held_booked_s - state.held_since_s) / HOUR_S
            state.held_w = held_w = -held_w
            # A counter sets right what is already booked.
            if wh and not state.imports:
                spread(self.days, state.held_since_s, state.held_booked_s, -2 * wh, 0, False, 0)
        self._earlier_w = held_w

    def rewind(self, by_s: float) -> None:
        """Follow a clock that was set back. Time that is already booked is not booked again."""
        state = self.state
        state.held_w, state.held_since_s, state.held_booked_s = None, -inf, -inf
        for flow in filter(None, (state.imports, state.exports)):
            flow.counter.rewind(by_s)
            flow.since_s = -inf
            flow.shape.pieces = [[a - by_s, b - by_s, wh] for a, b, wh in flow.shape.pieces]

    def patience_s(self) -> float:
        """Return how long the latest power reading holds while the source is silent."""
        state = self.state
        if state.held_lasts_s or self._timeout_s:
            return state.held_lasts_s or self._timeout_s or 0.0
        if self._on_change:
            return self._unchanged_s(state.held_w or 0.0)
        on_grid_s = grid_s(state.pace.recent_s) if self.stamped else 0
        first_s = SLOWEST_S if self.stamped else _FIRST_HELD_S
        return on_grid_s or state.pace.patience_s(_ALWAYS_HELD_S, first_s)

    def _unchanged_s(self, watts: float) -> float:
        """Power may stay the same for hours, but its counter would then have gone on reporting."""
        if abs(watts) <= IDLE_W:
            return DAY_S
        flow = self.state.imports if watts > 0 else self.state.exports
        if flow is None:
            return _UNCHANGED_HELD_S
        heard_for_s = max(flow.counter.heard_s - self.state.held_since_s, 0)
        two_ticks_s = 2 * flow.counter.quantum_wh * HOUR_S / abs(watts)
        silent_s = max(flow.pace.patience_s(_FIRST_HELD_S, _UNCHANGED_HELD_S), two_ticks_s)
        return min(heard_for_s + silent_s, _UNCHANGED_HELD_S)

    def _step_s(self) -> float:
        state = self.state
        return state.held_lasts_s or min(state.pace.usual_s(), self.patience_s())

    def _hold_towards(self, time_s: float) -> None:
        state = self.state
        silent_s = time_s - state.held_since_s
        recent_s = state.pace.recent_s
        # Most readings come within a few seconds, or at the pace of all those before.
        is_usual = silent_s <= 2 * BURST_S or recent_s.count(silent_s) == len(recent_s) > 0
        is_free = not (self._timeout_s or state.held_lasts_s)
        if (is_usual and is_free) or silent_s <= self.patience_s():
            self._hold(time_s)
        else:
            self._hold(state.held_since_s + self._step_s())

    def _hold(self, until_s: float) -> None:
        """Book the held power up to `until_s`, wherever nothing is booked yet."""
        state = self.state
        watts = state.held_w
        if watts is None or until_s <= state.held_booked_s:
            return
        step_s = state.held_lasts_s or until_s - state.held_since_s
        if self._on_change:
            step_s = min(step_s, _UNCHANGED_STEP_S)
        for start_s, end_s in state.known.claim(state.held_booked_s, until_s):
            wh = watts * (end_s - start_s) / HOUR_S
            spread(self.days, start_s, end_s, wh, step_s)
            if state.imports:
                state.imports.shape.add(start_s, end_s, wh if wh > 0 else 0.0)
                if wh < 0:
                    state.imports.opposed_wh -= wh
            if state.exports:
                state.exports.shape.add(start_s, end_s, -wh if wh < 0 else 0.0)
        state.held_booked_s = until_s

    def _count(self, flow: Flow, time_s: float, wh: float) -> None:
        counter, state = flow.counter, self.state
        interval_s = time_s - counter.heard_s
        if time_s < flow.since_s or interval_s < 0 <= counter.position_wh:
            return
        if state.held_w is not None and state.held_booked_s < time_s:
            self._hold_towards(time_s)
        for rise in counter.read(time_s, wh, self._max_w, state.exports is None):
            self._settle(flow, *rise)
        if interval_s > BURST_S or (interval_s > 0.5 and time_s - counter.silence[1] > BURST_S):
            flow.pace.note(interval_s)

    def _settle(
        self, flow: Flow, flat_since_s: float, start_s: float, end_s: float, wh: float
    ) -> None:
        """Make what is booked for an interval agree with the counter's rise over it."""
        state, days = self.state, self.days
        step_s = end_s - start_s
        bridged = step_s > _NEVER_AN_OUTAGE_S and self._is_outage(flow, start_s, end_s, wh)
        if flat_since_s < self.earliest_s and (wh or bridged):
            self.earliest_s = flat_since_s
        has_moved, is_net = wh != 0, flow.counter.is_net
        if has_moved:
            wh += flow.opposed_wh * is_net
            flow.opposed_wh = 0.0
        if wh < 0 and not is_net:
            if not bridged or not self._load_bridges(start_s, end_s, flow.sign * wh):
                spread(days, start_s, end_s, flow.sign * wh, 0, False, 0)
            return
        if flow.sign > 0 or bridged or not state.imports:
            new = state.known.claim(start_s, end_s)
            if bridged:
                for hole in new:
                    self.bridge(*hole, 0.0)
            elif flat_since_s == start_s and not flow.shape.pieces and new == [(start_s, end_s)]:
                spread(days, start_s, end_s, flow.sign * wh, step_s)
                return
            elif new:
                usual_s = step_s if wh else min(step_s, flow.pace.usual_s() or step_s)
                for hole in new:
                    spread(days, *hole, 0.0, usual_s)
        if has_moved:
            self._place(flow, flat_since_s, start_s, end_s, wh, bridged)

    def _place(
        self,
        flow: Flow,
        flat_since_s: float,
        start_s: float,
        end_s: float,
        wh: float,
        bridged: bool,
    ) -> None:
        """Book what power left of a rise where power was silent, or else scale the power."""
        former = flow.counter.former
        if flow.shape.pieces and flow.shape.pieces[0][0] < flat_since_s:
            # Power stands where the counter cannot speak, and is owed if it returns.
            unsettled_wh = sum(piece[2] for piece in flow.shape.take(flat_since_s))
            if former:
                former.offset_wh += unsettled_wh
        pieces = flow.shape.take(end_s)
        missing_wh = wh - sum([piece[2] for piece in pieces])
        holes = between(pieces, flat_since_s, end_s)
        if wh >= 0 and pieces and (missing_wh < 0 or sum([b - a for a, b in holes]) < 1):
            if flow.sign > 0:
                flow.compare(wh, wh - missing_wh)
            self._rescale(flow.sign, pieces, wh, missing_wh)
            return
        if wh >= 0 and flat_since_s < start_s:
            recent = between(pieces, start_s, end_s)
            # A coarse counter's tick built up while it stood still; so did a stuck one's leap.
            leapt = not recent or missing_wh > plausible_wh(end_s - start_s, self._max_w)
            slow_wh = missing_wh if leapt else min(missing_wh, flow.counter.quantum_wh)
            coarse = slow_wh * HOUR_S > IDLE_W * (end_s - flat_since_s) and 2 * slow_wh > wh
            slow_step_s = min(end_s - flat_since_s, HOUR_S) if coarse else 0.0
            self._fill(holes, flow.sign * slow_wh, slow_step_s)
            holes, missing_wh = recent, missing_wh - slow_wh
        if not bridged or not self._load_bridges(start_s, end_s, flow.sign * missing_wh):
            self._fill(holes or [(start_s, end_s)], flow.sign * missing_wh, 0.0)

    def bridge(self, start_s: float, end_s: float, wh: float) -> None:
        """Book an outage whose energy is known and whose shape is not."""
        spread(self.days, start_s, end_s, wh, end_s - start_s, True)
        insort(self.state.bridges, [start_s, end_s, wh])

    def _load_bridges(self, start_s: float, end_s: float, wh: float) -> bool:
        """Add energy to the outages within an interval, and say whether there are any."""
        bridges = self.state.bridges
        inside = bridges[bisect_left(bridges, [start_s]) : bisect_left(bridges, [end_s])]
        total_s = sum(b - a for a, b, _ in inside)
        for bridge in inside:
            share_wh = wh * (bridge[1] - bridge[0]) / total_s
            bridge[2] += share_wh
            spread(self.days, bridge[0], bridge[1], share_wh, 0, True, 0)
        return bool(inside)

    def _is_outage(self, flow: Flow, start_s: float, end_s: float, wh: float) -> bool:
        state, length_s = self.state, end_s - start_s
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
            spread(self.days, start_s, end_s, sign * missing_wh * share, 0, False, 0)

    def _fill(self, holes: list[Span], wh: float, step_s: float) -> None:
        total_s = sum(b - a for a, b in holes)
        for start_s, end_s in holes if wh else ():
            share = (end_s - start_s) / total_s if total_s else 1.0
            spread(self.days, start_s, end_s, wh * share, step_s, False, 0)
