"""The counter's half of the ledger: making the slots agree with each rise."""

from bisect import bisect_left, insort
from math import inf
from typing import Final

from dayshape.metering.counter import plausible_wh
from dayshape.metering.ledger_state import Flow, LedgerState
from dayshape.metering.pace import SLOWEST_S
from dayshape.metering.shape import Piece, between
from dayshape.metering.slots import Days, spread
from dayshape.metering.spans import Span
from dayshape.records.readings import HOUR_S, SLOT_S

# Below this mean a source is idle, and there is no shape to miss.
IDLE_W: Final = 10.0
_NEVER_AN_OUTAGE_S: Final = 1.1 * SLOT_S


class Settlement:
    def __init__(
        self, state: LedgerState, max_w: float, on_change: bool, timeout_s: float | None
    ) -> None:
        self.state = state
        self.days: Days = {}
        # The start of the oldest interval that a counter has changed in `days`.
        self.earliest_s = inf
        self._max_w = max_w
        self._on_change = on_change
        self._timeout_s = timeout_s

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
