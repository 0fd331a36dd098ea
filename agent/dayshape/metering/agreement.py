"""Weigh a counter against its own power, and decide which to believe when they differ.

They are compared over short windows. Sampled power misses much, so only a ratio that holds from
window to window shows a fault. What was booked on the counter's word meanwhile is then mended.
"""

from typing import Final, Literal

from msgspec import Struct

from dayshape.metering.bookings import Book, Piece
from dayshape.metering.counter import Rise
from dayshape.metering.slots import median
from dayshape.metering.stamps import BURST_S
from dayshape.records.readings import HOUR_S, SLOT_S

Believed = Literal["counter", "power", "neither"]

WINDOW_S: Final = SLOT_S - 1
_LEAST_WINDOW_WH: Final = 20.0
AGREEING_RATIO: Final = 1.8
# Under this factor, power may be in VA or of one phase, and only a round factor is a wrong scale.
WRONG_SCALE: Final = 5.0
_ROUND_FACTORS: Final = (2, 3, 4, 10, 60, 100)
_WRONG_UNIT: Final = 300.0
# A counter that does not net its phases runs ahead of power for as long as the sun shines.
_SUNNY_S: Final = 14.0 * HOUR_S
# From each factor up: how many windows prove it, and how near to it most of them must be.
_PROOF: Final = ((_WRONG_UNIT, 3, 3.0), (WRONG_SCALE, 6, 1.5), (1.0, 12, 1.15))
_MOST_WINDOWS: Final = 12
_MOST_BOOKED: Final = 160
_SAME_LEVEL: Final = 2.2
# Halfway, in factors, between the least and the most that a home draws.
_MIDDLING_W: Final = 500.0
_STANDBY_W: Final = 15.0
_OUTCOMES: Final = {
    "counter": "the counter is believed",
    "power": "power is believed",
    "neither": "its readings are set aside",
}


class Agreement(Struct, array_like=True):
    believed: Believed = "counter"
    problem: str = ""
    # The window under way.
    counted_wh: float = 0.0
    powered_wh: float = 0.0
    seconds: float = 0.0
    # The level at which the two last agreed, and their levels in each window since.
    agreed_w: float = 0.0
    windows_w: list[tuple[float, float]] = []
    # What is booked since they last agreed: [start_s, end_s, the power's wh, the counter's wh].
    booked: list[list[float]] = []
    differing_s: float = 0.0
    compared_s: float = 0.0  # where the last rise in the window ended

    def add(self, rise: Rise, powered_s: float, powered_wh: float) -> None:
        """Take a rise of the counter, and what power made of the same time."""
        self.counted_wh += rise.wh
        self.powered_wh += powered_wh
        self.seconds += powered_s
        self.compared_s = rise.end_s

    def add_rest(self, rise: Rise) -> bool:
        """Take a rise if it is the rest of the last: another phase's or inverter's part of it."""
        last_s = self.compared_s
        if is_rest := rise.end_s == last_s or rise.start_s < last_s >= rise.end_s - BURST_S:
            self.counted_wh += rise.wh
            if self.booked:
                self.booked[-1][3] += rise.wh
        return is_rest

    def note_booked(self, start_s: float, end_s: float, powered_wh: float, wh: float) -> None:
        last = self.booked[-1] if self.booked else None
        if last and last[1] == start_s and last[0] // SLOT_S == end_s // SLOT_S:
            last[1], last[2], last[3] = end_s, last[2] + powered_wh, last[3] + wh
        else:
            self.booked.append([start_s, end_s, powered_wh, wh])
            del self.booked[:-_MOST_BOOKED]

    def mend(self, book: Book, unsettled: list[Piece], power_step_s: float) -> None:
        """If the counter has proved wrong, go back to what power said, or dispute it all."""
        if self.believed != "counter" and self.booked:
            step_s = -max(power_step_s, 1) if self.believed == "neither" else 0
            for a, b, powered_wh, wh in self.booked + [[*one, one[2]] for one in unsettled]:
                book.earliest_s = min(book.earliest_s, a)
                book.correct(a, b, powered_wh - wh, step_s)
            self.booked.clear()

    def drop_window(self) -> None:
        self.counted_wh = self.powered_wh = self.seconds = self.compared_s = 0.0
        if not self.windows_w:
            self.booked.clear()

    def close_window(self, jump: float) -> None:
        """Judge the window if it holds enough. The counter's reading last jumped by this factor."""
        if self.counted_wh + self.powered_wh < 2 * _LEAST_WINDOW_WH:
            return
        counted_w = self.counted_wh * HOUR_S / self.seconds
        powered_w = self.powered_wh * HOUR_S / self.seconds
        if min(counted_w, powered_w) <= 0:
            pass  # power at zero is dead or missed a burst, and has no ratio
        elif _factor(counted_w, powered_w) < AGREEING_RATIO:
            self.agreed_w = (self.agreed_w or counted_w) ** 0.5 * counted_w**0.5
            # A verdict outlasts one window that agrees by chance.
            self.windows_w = self.windows_w[-1:] if self.problem and self.windows_w[1:] else []
            if not self.windows_w:
                self.believed, self.problem, self.differing_s = "counter", "", 0.0
        else:
            self.windows_w = [*self.windows_w[1 - _MOST_WINDOWS :], (counted_w, powered_w)]
            self.differing_s += self.seconds
            if not self.problem:
                self._judge(jump)
        self.drop_window()

    def _judge(self, jump: float) -> None:
        ratios = [counted / powered for counted, powered in self.windows_w]
        ratio = median(ratios)
        count, within = next(proof[1:] for proof in _PROOF if _factor(ratio, 1) >= proof[0])
        steady = sum(_factor(one, ratio) < within for one in ratios)
        is_proven = len(ratios) >= count and 3 * steady >= 2 * len(ratios)
        if is_proven and (believed := self._verdict(ratio, jump)):
            self.believed = believed
            self.problem = (
                f"its counter rises {ratio:.3g} times as fast as its power says, so "
                f"{_OUTCOMES[believed]}; check both units, and correct `unit` or `scale`"
            )
            if believed == "neither":
                self.problem += (
                    ". `dayshape history scale` brings that time back: by 1 if power was right, "
                    f"or by {ratio:.2g} if the counter was"
                )

    def _verdict(self, ratio: float, jump: float) -> Believed | None:
        """Return what to believe at a steady ratio, or None if both may yet be sound."""
        counted_w, powered_w = map(median, zip(*self.windows_w, strict=True))
        factor = _factor(ratio, 1)
        is_round = any(_factor(factor, one) < 1.04 for one in _ROUND_FACTORS)
        if factor >= _WRONG_UNIT:
            larger_is_right = counted_w * powered_w < _MIDDLING_W**2
            return "counter" if larger_is_right == (ratio > 1) else "power"
        if powered_w < _STANDBY_W and ratio > 1:
            return None  # a pump's short runs fall between the samples
        if self.agreed_w and jump > 0 and _factor(jump, ratio) < 1.2:
            return "power"
        if factor < WRONG_SCALE and is_round:
            return "neither"  # a home's own level moves by this much at any time
        if factor >= WRONG_SCALE and not self._has_kept_level(0, counted_w):
            return "power" if self._has_kept_level(1, powered_w) else "neither"
        may_be_phases = ratio > 1 and not is_round and self.differing_s < _SUNNY_S
        return None if may_be_phases else "counter"

    def _has_kept_level(self, side: int, usual_w: float) -> bool:
        """Say whether the counter (0) or power (1) is still where the two last agreed."""
        # The first window may hold readings from before the fault.
        levels_w = self.windows_w[1][side], usual_w
        return self.agreed_w > 0 and all(_factor(w, self.agreed_w) < _SAME_LEVEL for w in levels_w)


def _factor(one: float, other: float) -> float:
    return max(one / other, other / one)
