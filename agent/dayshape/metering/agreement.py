"""Weigh a counter against its own power, and decide which to believe when they differ.

They are compared over short windows. Sampled power misses much, so only a ratio that holds from
window to window shows a fault.
"""

from typing import Final, Literal

from msgspec import Struct

from dayshape.metering.counter import BURST_S
from dayshape.metering.slots import median
from dayshape.records.readings import HOUR_S, SLOT_S

Believed = Literal["counter", "power", "neither"]

_LEAST_WINDOW_WH: Final = 20.0
AGREEING_RATIO: Final = 1.8
# Under this factor, power may be in VA or of one phase, and only a round factor is a wrong scale.
WRONG_SCALE: Final = 5.0
_ROUND_FACTORS: Final = (2, 3, 4, 10, 60, 100)
# A counter that does not net its phases runs ahead of power for as long as the sun shines.
_SUNNY_S: Final = 14.0 * HOUR_S
_WRONG_UNIT: Final = 300.0
# From each factor up: how many windows prove it, and how near to it most of them must be.
_PROOF: Final = ((_WRONG_UNIT, 3, 3.0), (WRONG_SCALE, 6, 1.5), (1.0, 12, 1.15))
_MOST_WINDOWS: Final = 12
_MOST_BOOKED: Final = 160
_SAME_LEVEL: Final = 2.2
# Halfway, in factors, between the least and the most that a home draws.
_MIDDLING_W: Final = 500.0
_STANDBY_W: Final = 15.0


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
    # What is booked on the counter's word since they last agreed, so that it can be mended:
    # [start_s, end_s, the power's wh, the counter's wh].
    booked: list[list[float]] = []
    differing_s: float = 0.0
    compared_s: float = 0.0  # where the last rise in the window ended

    def note_booked(self, start_s: float, end_s: float, powered_wh: float, wh: float) -> None:
        booked = self.booked
        last = booked[-1] if booked else None
        if last and last[1] == start_s and last[0] // SLOT_S == end_s // SLOT_S:
            last[1] = end_s
            last[2] += powered_wh
            last[3] += wh
        else:
            booked.append([start_s, end_s, powered_wh, wh])
            del booked[:-_MOST_BOOKED]

    def skip(self) -> None:
        """Drop the window under way, in which the two do not measure the same thing."""
        self.counted_wh = self.powered_wh = self.seconds = self.compared_s = 0.0
        if not self.windows_w:
            self.booked.clear()

    def add(self, counted_wh: float, powered_wh: float, seconds: float, end_s: float) -> None:
        """Take a rise of the counter, and what power made of the same time."""
        self.counted_wh += counted_wh
        self.powered_wh += powered_wh
        self.seconds += seconds
        self.compared_s = end_s

    def is_rest(self, start_s: float, end_s: float) -> bool:
        """Say whether a rise is the rest of the last: another phase's or inverter's part of it."""
        return end_s == self.compared_s or start_s < self.compared_s >= end_s - BURST_S

    def add_rest(self, wh: float) -> None:
        self.counted_wh += wh
        if self.booked:
            self.booked[-1][3] += wh

    def close_window(self, jump: float) -> None:
        """Judge the window if it is full. The counter's reading last jumped by this factor."""
        if self.seconds < SLOT_S - 1 or self.counted_wh + self.powered_wh < 2 * _LEAST_WINDOW_WH:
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
            self._judge(jump)
        self.skip()

    def _judge(self, jump: float) -> None:
        counted_w, powered_w = map(median, zip(*self.windows_w, strict=True))
        ratios = [counted / powered for counted, powered in self.windows_w]
        ratio = median(ratios)
        factor = _factor(ratio, 1)
        count, within = next(proof[1:] for proof in _PROOF if factor >= proof[0])
        steady = sum(_factor(one, ratio) < within for one in ratios)
        if self.problem or len(ratios) < count or 3 * steady < 2 * len(ratios):
            return
        is_round = any(_factor(factor, one) < 1.04 for one in _ROUND_FACTORS)
        if factor >= _WRONG_UNIT:
            larger_is_right = counted_w * powered_w < _MIDDLING_W**2
            self.believed = "counter" if larger_is_right == (ratio > 1) else "power"
        elif powered_w < _STANDBY_W and ratio > 1:
            return  # a pump's short runs fall between the samples
        elif self.agreed_w and jump > 0 and _factor(jump, ratio) < 1.2:
            self.believed = "power"
        elif factor >= WRONG_SCALE:
            self.believed = self._unchanged(counted_w, powered_w)
        elif is_round:
            self.believed = "neither"  # a home's own level moves by this much at any time
        may_be_phases = ratio > 1 and factor < _WRONG_UNIT and not is_round
        if self.believed == "counter" and may_be_phases and self.differing_s < _SUNNY_S:
            return
        outcome = {
            "counter": "the counter is believed",
            "power": "power is believed",
            "neither": "its readings are set aside",
        }[self.believed]
        self.problem = (
            f"its counter rises {ratio:.3g} times as fast as its power says, so {outcome}; "
            "check both units, and correct `unit` or `scale`"
        )
        if self.believed == "neither":
            self.problem += (
                ". `dayshape history scale` brings that time back: by 1 if power was right, or by "
                f"{ratio:.2g} if the counter was"
            )

    def _unchanged(self, counted_w: float, powered_w: float) -> Believed:
        """Return the one that has stayed at the level where the two last agreed."""
        sides: tuple[Believed, ...] = ("counter", "power")
        # The first window may hold readings from before the fault.
        for side, *levels_w in zip(sides, self.windows_w[1], (counted_w, powered_w), strict=True):
            if self.agreed_w and all(_factor(w, self.agreed_w) < _SAME_LEVEL for w in levels_w):
                return side
        return "neither"


def _factor(one: float, other: float) -> float:
    return max(one / other, other / one)
