"""Make what is booked agree with one of a meter's counters: import, or export.

When the counter moves, it corrects what power has booked since it last did. Where power was
heard throughout, that is scaled. Otherwise the rest of the rise goes where power was silent.

A rise after a standstill is a new load, unless it is a coarse counter's tick or a frozen
counter's leap, which both built up while the counter stood still.
"""

from math import copysign, inf
from typing import Final

from msgspec import Struct, field

from dayshape.config.sources import DEFAULT_MAX_POWER_W
from dayshape.metering.agreement import WRONG_SCALE, Agreement
from dayshape.metering.bookings import Book, Piece, Shape, Span, between, spread, totals
from dayshape.metering.counter import SMALL_RISE_WH, Counter, Rise
from dayshape.metering.stamps import BURST_S, IDLE_W, SLOWEST_S, Pace
from dayshape.records.readings import HOUR_S, SLOT_S

_MINUTE_S: Final = 60.0
_NEVER_AN_OUTAGE_S: Final = 1.1 * SLOT_S
# Below this mean a source was off, and its next tick did not build up meanwhile.
_OFF_W: Final = 2.0
# A coarse export counter may stand still this long while one phase exports.
_EXPORT_LULL_S: Final = 6.0 * HOUR_S
# A rise after a standstill is a leap from this share of `max_power_w`, or from the lesser one if
# the next rise is back at the pace that the standstill would have had.
_SURE_LEAP_SHARE: Final = 0.4
LEAP_SHARE: Final = 0.05
_STALLED: Final = (
    "its counter stood still while power flowed, so power is believed; restart the device"
)


class Traits(Struct, frozen=True, kw_only=True):
    """What is known about a meter before it is heard."""

    max_power_w: float = DEFAULT_MAX_POWER_W
    on_change: bool = False  # it is silent while its value stays the same
    timeout_s: float | None = None
    sign_lags: bool = False  # it may send a new size of power first, and its direction next
    sleeps: bool = False  # it may stop reporting while it is idle, as chargers do
    is_net: bool = False  # its counter falls with export


class Register(Struct, array_like=True, dict=True):
    sign: int  # 1 for import, -1 for export
    since_s: float  # power from before this is not in `shape`, so the counter cannot start earlier
    counter: Counter = field(default_factory=Counter)
    shape: Shape = field(default_factory=Shape)
    pace: Pace = field(default_factory=Pace)
    # What power has booked the other way since the counter moved. A net counter includes it.
    opposed_wh: float = 0.0
    fastest_w: float = 0.0
    leap: Rise | None = None  # the last rise, if the next may prove it a leap

    def start(
        self, traits: Traits, book: Book, agreement: Agreement, other: Counter | None
    ) -> None:
        """`other` counts the opposite direction."""
        self._traits, self._book, self._agreement, self._other = traits, book, agreement, other

    def settle(self, rise: Rise, interrupted_s: float, held_w: float | None) -> None:
        """Book a rise. The link last broke at `interrupted_s`, and power now reads `held_w`."""
        if self.leap:
            self._review_leap(self.leap, rise)
        step_s, has_moved = rise.end_s - rise.start_s, rise.wh != 0
        is_outage = step_s > _NEVER_AN_OUTAGE_S and self._is_outage(rise, interrupted_s)
        if rise.moved_s < self._book.earliest_s and (has_moved or is_outage):
            self._book.earliest_s = rise.moved_s
        if has_moved and self.counter.is_net:
            rise.wh += self.opposed_wh
        elif rise.wh < 0:  # an earlier rise is taken back
            self._add(rise, [], rise.wh, is_outage)
            return
        if self._traits.sleeps and rise.wh >= 0:
            if not is_outage:
                self.fastest_w = max(self.fastest_w, rise.wh * HOUR_S / max(step_s, _MINUTE_S))
            elif self._book_sleep(rise, max(self.fastest_w, abs(held_w or 0))):
                return
        is_booked = self._book_time(rise, is_outage)
        if has_moved:
            if not is_booked:
                self._place(rise, is_outage)
            self.opposed_wh = 0.0

    def compare(self, rise: Rise, powered_s: float, powered_wh: float) -> None:
        """Weigh a rise against its power, where the two measure the same thing."""
        # Phases that are not netted import and export at once, while their power is the net.
        has_exported = bool(self.opposed_wh)
        if self._other and self._other.last_rise[1]:
            lull_s = _EXPORT_LULL_S if powered_wh < rise.wh < WRONG_SCALE * powered_wh else 0
            has_exported |= self._other.moved_s > rise.moved_s - lull_s
        if has_exported or abs(powered_s - rise.end_s + rise.moved_s) > 0.1 * powered_s:
            self._agreement.drop_window()
        else:
            self._agreement.add(rise, powered_s, powered_wh)

    def shift(self, by_s: float) -> None:
        self.counter.shift(by_s)
        self.since_s, self.leap = -inf, None
        self.shape.pieces = [[a + by_s, b + by_s, wh] for a, b, wh in self.shape.pieces]

    def _is_outage(self, rise: Rise, interrupted_s: float) -> bool:
        step_s = rise.end_s - rise.start_s
        if rise.start_s <= interrupted_s < rise.end_s and step_s > 1.5 * self.pace.usual_s():
            return True
        slight_wh = max(1.5 * self.counter.tick_wh, IDLE_W * step_s / HOUR_S)
        if self._traits.on_change and abs(rise.wh) <= slight_wh:
            return False
        return step_s > self.pace.patience_s(self._traits.timeout_s or 0.0, SLOWEST_S)

    def _speaks_for_import(self, rise: Rise) -> bool:
        """Say whether export shows that an import counter, silent or off track, is standing."""
        if not self._traits.on_change:
            return bool(self._other and self._other.strays)
        return rise.end_s - rise.start_s <= self.pace.patience_s(SLOT_S, _NEVER_AN_OUTAGE_S)

    def _other_stood_still(self, since_s: float) -> bool:
        return not self._other or self._other.moved_s <= since_s

    def _book_time(self, rise: Rise, is_outage: bool) -> bool:
        """Book the time that only the counter knows of, and say whether that settled the rise."""
        book, start_s, end_s = self._book, rise.start_s, rise.end_s
        is_main = self.sign > 0 or not self._other
        if not (is_main or rise.wh):
            return False  # an export counter that stands says nothing of what was imported
        if is_outage:
            for hole in book.known.claim(start_s, end_s):
                book.bridge(*hole)
        elif is_main or self._speaks_for_import(rise):
            holes, step_s = book.known.claim(start_s, end_s), end_s - start_s
            if not self.shape.pieces and holes == [(rise.moved_s, end_s)]:
                spread(book.days, start_s, end_s, self.sign * rise.wh, step_s)
                return True
            for hole in holes:
                usual_s = step_s if rise.wh else min(step_s, self.pace.usual_s() or step_s)
                spread(book.days, *hole, 0.0, usual_s)
        return False

    def _place(self, rise: Rise, is_outage: bool) -> None:
        """Scale the power that a rise spans, or book what power left of it where it was silent."""
        if self.shape.pieces and self.shape.pieces[0][0] < rise.moved_s:
            # Power stands where the counter cannot speak, and is owed if it returns.
            _, unsettled_wh = totals(self.shape.take(rise.moved_s))
            if self.counter.old:
                self.counter.old.offset_wh += unsettled_wh
        pieces = self.shape.take(rise.end_s)
        powered_s, powered_wh = totals(pieces)
        is_leap = rise.moved_s < rise.start_s and rise.wh > 2 * self.counter.tick_wh
        is_leap = is_leap and self._leaps(rise, _SURE_LEAP_SHARE)
        if is_leap and self._bridge_standstill(rise, pieces):
            return
        is_heard = rise.end_s - rise.moved_s - powered_s < 1
        if not pieces or rise.wh < 0 or (rise.wh >= powered_wh and not is_heard):
            self._fill_silences(rise, pieces, rise.wh - powered_wh, is_outage, is_leap)
        elif powered_wh - rise.wh >= SMALL_RISE_WH and self._has_stalled(rise, pieces, powered_wh):
            self.counter.faults.problem = _STALLED
        else:
            self._scale(rise, pieces, powered_s, powered_wh)

    def _fill_silences(
        self, rise: Rise, pieces: list[Piece], wh: float, is_outage: bool, is_leap: bool
    ) -> None:
        """Share `wh` between the silences in a rise's standstill and those in its last step."""
        holes, span_s = between(pieces, rise.start_s, rise.end_s), rise.end_s - rise.moved_s
        if rise.moved_s < rise.start_s and (all_holes := between(pieces, rise.moved_s, rise.end_s)):
            built_up_wh = self._tick_wh(rise, wh) if holes and not is_leap else wh
            is_coarse = abs(built_up_wh) > max(IDLE_W * span_s / HOUR_S, abs(rise.wh) / 2)
            self._book.fill(all_holes, self.sign * built_up_wh, min(span_s, HOUR_S) * is_coarse)
            wh -= built_up_wh
            is_explained = pieces or is_outage or is_coarse or self._traits.sleeps
            if self.sign > 0 and not is_explained and self._leaps(rise, LEAP_SHARE):
                self.leap = Rise(rise.moved_s, rise.start_s, rise.end_s, wh)
        may_have_seemed_quiet = is_outage and self._traits.on_change
        if may_have_seemed_quiet and (pieces or self._other_stood_still(rise.start_s)):
            # A counter or a tariff that had not moved came first, and booked it as measured.
            for hole in holes:
                self._book.turn_to_outage(*hole)
        self._add(rise, holes, wh, is_outage)

    def _add(self, rise: Rise, holes: list[Span], wh: float, is_outage: bool) -> None:
        """Add energy to the outages in a rise's step, or else its holes, or else all of it."""
        step = rise.start_s, rise.end_s
        if not (is_outage and self._book.fill_outages(*step, self.sign * wh)):
            self._book.fill(holes or [step], self.sign * wh)

    def _scale(self, rise: Rise, pieces: list[Piece], powered_s: float, powered_wh: float) -> None:
        # Power that explains under half of a rise is too poor a guide for the rest.
        is_guide, missing_wh = 2 * powered_wh > rise.wh, rise.wh - powered_wh
        for start_s, end_s, wh in pieces:
            more_wh = missing_wh * (wh / powered_wh if is_guide else (end_s - start_s) / powered_s)
            self._book.correct(start_s, end_s, self.sign * more_wh)
            if self.sign > 0:
                self._agreement.note_booked(start_s, end_s, wh, wh + more_wh)
        if self.sign > 0:
            self.compare(rise, powered_s, powered_wh)

    def _has_stalled(self, rise: Rise, pieces: list[Piece], powered_wh: float) -> bool:
        """Say whether the counter missed what lively power saw while it stood still."""
        return (
            rise.start_s - rise.moved_s >= SLOWEST_S
            and powered_wh > 2 * rise.wh + 3 * self.counter.tick_wh
            and not _is_steady(pieces)
            and self._other_stood_still(rise.moved_s)  # or the energy went the other way
        )

    def _tick_wh(self, rise: Rise, missing_wh: float) -> float:
        """Return the one tick of a rise that built up during the standstill before it."""
        tick_wh = min(abs(missing_wh), self.counter.tick_wh)
        was_off = tick_wh * HOUR_S < _OFF_W * (rise.end_s - rise.moved_s)
        has_woken = self._traits.sleeps and rise.wh > 2 * tick_wh
        return 0.0 if was_off or has_woken else copysign(tick_wh, missing_wh)

    def _leaps(self, rise: Rise, share: float) -> bool:
        step_s = rise.end_s - rise.start_s
        is_fast = rise.wh * HOUR_S > share * self._traits.max_power_w * (step_s + BURST_S / 2)
        return is_fast and rise.start_s - rise.moved_s > step_s / 2

    def _review_leap(self, leap: Rise, after: Rise) -> None:
        """Spread a leap over its standstill, if the rise after it shows a load that fits."""
        self.leap, after_s = None, after.end_s - after.start_s
        steady_wh = after.wh * (leap.end_s - leap.moved_s) / (after_s or 1)
        is_spike = leap.wh * after_s > 5 * after.wh * (leap.end_s - leap.start_s)
        fits = leap.wh / 8 < steady_wh < leap.wh * 8
        if is_spike and fits and self._other_stood_still(leap.moved_s):
            self._book.earliest_s = min(self._book.earliest_s, leap.moved_s)
            self._book.correct(leap.start_s, leap.end_s, -leap.wh)
            if not self._bridge_standstill(leap, []):
                self._book.correct(leap.moved_s, leap.end_s, leap.wh)

    def _bridge_standstill(self, leap: Rise, pieces: list[Piece]) -> bool:
        """Book a long freeze as an outage, unless power went on showing its shape."""
        other = self._other
        # The export counter comes first, so at the end of a freeze it has only just leapt too.
        other_ran = other and min(other.last_rise[0], other.moved_s) > leap.moved_s
        if leap.end_s - leap.moved_s <= SLOWEST_S or other_ran or not _is_steady(pieces):
            return False
        for a, b, wh in pieces:
            self._book.correct(a, b, -self.sign * wh)
        self._book.turn_to_outage(leap.moved_s, leap.end_s)
        self.counter.last_rise = leap.moved_s, self.counter.last_rise[1]
        self.counter.faults.note = "the counter froze, and its rise is spread over that time"
        return self._book.fill_outages(leap.moved_s, leap.end_s, self.sign * leap.wh)

    def _book_sleep(self, rise: Rise, fastest_w: float) -> bool:
        """Book a silence as idle, if its rise could have passed in a step at either end.

        Which end had how much is unknown, so the ends are bridged.
        """
        book, start_s, end_s = self._book, rise.start_s, rise.end_s
        edge_s = min(self.pace.usual_s(), (end_s - start_s) / 2)
        most_wh = 2.2 * fastest_w * edge_s / HOUR_S + self.counter.tick_wh
        powered_s, _ = totals([piece for piece in self.shape.pieces if piece[1] > start_s])
        if self.sign < 0 or not edge_s or rise.wh > most_wh or powered_s > 2 * edge_s:
            return False
        wh = rise.wh - totals(self.shape.take(start_s))[1]
        book.measure(start_s, end_s, 0.0, edge_s)
        for a, b, powered_wh in self.shape.take(end_s):
            book.correct(a, b, -powered_wh, edge_s)
        if wh > 0:
            book.turn_to_outage(start_s, start_s + edge_s)
            book.turn_to_outage(end_s - edge_s, end_s)
            self._add(rise, [], wh, is_outage=True)
        return True


def _is_steady(pieces: list[Piece]) -> bool:
    """Say whether power repeated one value, but for the reading at either end."""
    rates = [wh / (b - a) for a, b, wh in pieces[1:-1]]
    return not rates or max(rates) - min(rates) <= 1e-6 * max(rates)
