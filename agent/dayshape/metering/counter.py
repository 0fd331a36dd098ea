"""Turn a running counter's readings into rises that can be trusted.

A reading is on track when it lies at or a plausible way above the last. Any other is a stray,
and adds nothing until the strays themselves prove to be a counter: after a reset, a meter
swap or a change of unit. So a dip or a night of zeros costs nothing, however long it lasts.
Three falls in a row prove a net counter, whose falls are export from then on, also below zero.
"""

from typing import Final

from msgspec import Struct

from dayshape.metering.stamps import BURST_S
from dayshape.records.readings import DAY_S, HOUR_S

_JITTER_S: Final = 60.0
# No home draws its peak for hours, so a long outage does not excuse any jump.
_SUSTAINED_SHARE: Final = 0.25
# While a counter stood still, it may have missed this share of the peak.
_STUCK_SHARE: Final = 0.05
_RISES_TO_PROVE: Final = 2
_FALLS_TO_PROVE: Final = 3
# Redelivered readings also lie a little below the counter and rise, but they pass in moments.
_SETBACK_PROOF_S: Final = 600.0
_SWAP_UNDONE_WITHIN_S: Final = 7 * DAY_S
_ROUNDING_WH: Final = 1e-3
_COARSEST_WH: Final = 1000.0
# A net counter may fall this fast through a sunny day, or somewhat faster than it ever has.
EXPORT_W: Final = 12_000.0
_SUNNY_H: Final = 8.0
# Power vouches for a rise over no longer than this. A smaller rise needs no vouching.
_VOUCHED_S: Final = 1800.0
SMALL_RISE_WH: Final = 500.0
CHANGED_UNIT: Final = "the counter changed its unit a thousandfold; correct `unit`"
_NEGATIVE: Final = "the counter is negative; if its sign flipped, set scale: -1"


def plausible_wh(seconds: float, max_w: float) -> float:
    if seconds > HOUR_S:
        seconds = HOUR_S + (seconds - HOUR_S) * _SUSTAINED_SHARE
    return max_w * (seconds + _JITTER_S) / HOUR_S


class Rise(Struct, array_like=True):
    """A counter stood still from `moved_s` to `start_s`, and had gained `wh` by `end_s`."""

    moved_s: float
    start_s: float
    end_s: float
    wh: float  # negative when a rise is taken back, or a net counter falls


class Faults(Struct):
    refused: int = 0  # how many readings were implausible
    note: str = ""  # the latest oddity, in words
    problem: str = ""  # the latest one that somebody should look into


class Strays(Struct, array_like=True):
    """Consecutive readings that are off track but agree with each other."""

    first_s: float
    first_wh: float
    last_s: float
    last_wh: float
    rises: int = 0
    falls: int = 0  # in a row, up to the last reading


class OldTrack(Struct, array_like=True):
    """The track left at an assumed swap, in case the counter returns to it."""

    position_wh: float
    left_s: float
    resumed_s: float
    offset_wh: float  # the old counter's reading less the new one's, if both count the same


class Counter(Struct, array_like=True, dict=True):
    position_wh: float = 0.0
    seen_s: float = 0.0  # the last reading on track
    moved_s: float = 0.0  # the last one that differed from the one before
    tick_wh: float = _COARSEST_WH  # the largest power of ten that has divided every reading
    scale: float = 1.0
    is_net: bool = False
    heard_s: float = 0.0  # the last reading of any kind; 0 before the first
    silence: tuple[float, float] = (0.0, 0.0)  # the last pause long enough to precede a burst
    last_rise: tuple[float, float] = (0.0, 0.0)  # its start and its energy
    strays: Strays | None = None
    old: OldTrack | None = None
    fastest_fall_w: float = 0.0
    skipped_s: float = 0.0  # how far the clock has leapt ahead, until a reading spans the leap

    def start(self, max_w: float, faults: Faults) -> None:
        self._max_w, self.faults = max_w, faults

    @property
    def is_settled(self) -> bool:
        """Say whether it is on its track, in its first unit, with no old track to return to."""
        may_return = self.old and self.heard_s - self.old.resumed_s <= _SWAP_UNDONE_WITHIN_S
        return self.seen_s == self.heard_s and self.scale == 1 and not may_return

    @property
    def jumped_by(self) -> float:
        """Return the factor between the readings on either side of the last assumed swap."""
        old = self.old
        return 1 - old.offset_wh / old.position_wh if old and old.position_wh else 1.0

    def read(self, time_s: float, wh: float, may_be_net: bool, vouched_w: float) -> list[Rise]:
        """Take the next reading, and return what it proves. Times must not fall.

        `vouched_w` is the most that the source's power allows for the last few minutes.
        """
        if wh < 0 and not may_be_net:
            return self._refuse(_NEGATIVE)
        wh *= self.scale
        since_s, self.heard_s = self.heard_s, time_s
        if not since_s or (self.skipped_s and self._never_passed(time_s - since_s, wh)):
            self._move_to(wh)
            return []
        # Each reading of a burst may hold energy from all of the silence before it.
        if time_s - since_s > 2 * BURST_S:
            self.silence = since_s, time_s
        elif time_s - self.silence[1] <= BURST_S:
            since_s = self.silence[0]
        start_s = self.seen_s if self.seen_s < since_s else since_s
        moved_s = self.moved_s if self.moved_s < start_s else start_s
        rise = Rise(moved_s, start_s, time_s, wh - self.position_wh)
        if not rise.wh:
            self.seen_s, self.strays = time_s, None
            return [rise]
        falls = self._falls_to(wh, time_s - since_s) if rise.wh < 0 and may_be_net else 0
        if self._is_use(rise, wh, vouched_w) if rise.wh > 0 else self._is_export(rise, wh, falls):
            self._move_to(wh, (start_s, rise.wh))
            return [rise]
        rises = self._undo_swap(rise, wh) or self._change_unit(wh) or self._stray(since_s, wh)
        if self.strays:
            self.strays.falls = falls
        return rises

    def shift(self, by_s: float) -> None:
        """Follow a clock that was set, so that intervals keep their true length."""
        self.seen_s += by_s
        self.moved_s += by_s
        self.heard_s += by_s if self.heard_s else 0
        self.silence, self.last_rise = (0.0, 0.0), (self.seen_s, 0.0)
        self.strays = self.old = None

    def raise_by(self, wh: float) -> None:
        self.position_wh += wh * self.scale
        self.strays = self.old = None

    def _never_passed(self, seconds: float, wh: float) -> bool:
        """Say whether a step spans a leap of the clock, and holds no more than any other step."""
        if seconds < self.skipped_s - BURST_S:
            return False
        self.skipped_s = 0.0
        return abs(wh - self.position_wh) <= max(SMALL_RISE_WH, 2 * abs(self.last_rise[1]))

    def _move_to(self, wh: float, last_rise: tuple[float, float] | None = None) -> None:
        while self.tick_wh > 1 and (wh + _ROUNDING_WH) % self.tick_wh > 2 * _ROUNDING_WH:
            self.tick_wh /= 10
        self.position_wh, self.strays, self.last_rise = wh, None, last_rise or (self.heard_s, 0.0)
        self.seen_s = self.moved_s = self.heard_s

    def _refuse(self, note: str) -> list[Rise]:
        self.faults.refused += 1
        self.faults.note = note
        return []

    def _is_use(self, rise: Rise, wh: float, vouched_w: float) -> bool:
        """Say whether a home can have used this much."""
        is_small = rise.wh <= SMALL_RISE_WH and rise.wh * HOUR_S <= self._max_w * _JITTER_S
        if not wh or not (is_small or self._may_rise(rise, wh, vouched_w)):
            return False
        self.is_net |= self.position_wh < 0  # a counter whose sign has flipped only falls
        return True

    def _may_rise(self, rise: Rise, wh: float, vouched_w: float) -> bool:
        if rise.wh > self._most_wh(rise.moved_s, rise.start_s):
            return False
        seconds = rise.end_s - rise.moved_s
        if self.strays and wh >= self.strays.last_wh > self.position_wh:
            # Waiting does not excuse a jump that power has contradicted.
            seconds, wh = self.strays.first_s - rise.moved_s, self.strays.first_wh
        vouched_wh = max(vouched_w * (seconds + _JITTER_S) / HOUR_S, SMALL_RISE_WH) + self.tick_wh
        return seconds > _VOUCHED_S or wh - self.position_wh <= vouched_wh

    def _most_wh(self, moved_s: float, start_s: float) -> float:
        """Return the largest plausible rise from `start_s` until now."""
        if self.position_wh == 0:
            # A zero may have stood in for the real total, so time proves little.
            return plausible_wh(min(self.heard_s - start_s, HOUR_S), self._max_w)
        stuck_wh = _STUCK_SHARE * self._max_w * (start_s - moved_s) / HOUR_S
        return plausible_wh(self.heard_s - start_s, self._max_w) + stuck_wh + self.tick_wh

    def _is_export(self, rise: Rise, wh: float, falls: int) -> bool:
        """Say whether this fall, the last of `falls` in a row, is a net counter's export."""
        if self.is_net and self.strays and abs(wh - self.strays.last_wh) < -rise.wh:
            return False  # waiting does not turn a setback into export
        self.is_net |= falls >= _FALLS_TO_PROVE
        if not (self.is_net and self._may_fall(self.position_wh, wh, rise.end_s - rise.start_s)):
            return False
        if rise.wh + self.last_rise[1] < 0:
            fall_w = -rise.wh * HOUR_S / (rise.end_s - rise.moved_s + _JITTER_S)
            self.fastest_fall_w = max(self.fastest_fall_w, fall_w)
        return True

    def _may_fall(self, from_wh: float, to_wh: float, seconds: float) -> bool:
        """Say whether export, or the end of a spike, could explain a fall."""
        hours = (seconds + _JITTER_S) / HOUR_S
        hours = min(hours, _SUNNY_H + (hours - _SUNNY_H) * _SUSTAINED_SHARE)
        most_w = min(max(EXPORT_W, 1.5 * self.fastest_fall_w), self._max_w)
        most_wh = most_w * hours + max(self.last_rise[1], 0) + self.tick_wh
        if 0 <= to_wh < from_wh / 2:
            # This is more often a dip or a reset than a counter on its way through zero.
            most_wh = 1.5 * self.fastest_fall_w * hours if to_wh else 0.0
        return 0 < from_wh - to_wh <= most_wh

    def _falls_to(self, wh: float, seconds: float) -> int:
        """Return how many falls in a row lead to this reading."""
        strays = self.strays
        last_wh, falls = (strays.last_wh, strays.falls) if strays else (self.position_wh, 0)
        if wh == last_wh or (last_wh < 0 and not falls):  # it did not get below zero by falling
            return falls
        return falls + 1 if self._may_fall(last_wh, wh, seconds) else 0

    def _undo_swap(self, rise: Rise, wh: float) -> list[Rise]:
        """If the reading is back on the old track, return what is owed for the time away."""
        old = self.old
        if not old or wh < old.position_wh or not old.position_wh:
            return []
        owed_wh, gain_wh = rise.wh - old.offset_wh, wh - old.position_wh
        gap_s, last_s = old.resumed_s - old.left_s, rise.end_s - rise.start_s
        if (
            rise.end_s - old.resumed_s > _SWAP_UNDONE_WITHIN_S
            or owed_wh > plausible_wh(gap_s + last_s, self._max_w)
            # An old track below ours is one that we may merely have been set back towards.
            or abs(owed_wh) >= abs(rise.wh)
            # One that has gained only a share of what ours has is a sum that lacks a part.
            or (rise.wh < 0 and (not gain_wh or 0.1 * gain_wh < -owed_wh < 7 * gain_wh))
        ):
            return []
        self.old, self.faults.note = None, "the counter returned to its old track"
        self._move_to(wh)
        in_gap_wh = max(owed_wh, 0) * gap_s / (gap_s + last_s or 1)
        # Never quite zero, so that the power booked meanwhile is settled too.
        rise.wh = max(owed_wh - in_gap_wh, _ROUNDING_WH)
        in_gap = Rise(old.left_s, old.left_s, old.resumed_s, in_gap_wh)
        return [in_gap, Rise(old.resumed_s, old.resumed_s, rise.start_s, min(owed_wh, 0)), rise]

    def _change_unit(self, wh: float) -> list[Rise]:
        """Carry on if the strays continue the track at a thousand times or a thousandth."""
        if not self.strays:
            return []
        most_wh = min(self._most_wh(self.moved_s, self.seen_s), self.position_wh / 4)
        for factor in (1e-3, 1e3):
            first_wh = self.strays.first_wh * factor - self.position_wh
            rise = Rise(self.moved_s, self.seen_s, self.heard_s, wh * factor - self.position_wh)
            # The larger unit may have lost the last digits.
            if -max(self.tick_wh, factor) <= first_wh < rise.wh and 0 < rise.wh <= most_wh:
                self.scale, self.tick_wh = self.scale * factor, _COARSEST_WH
                self.faults.note = CHANGED_UNIT
                self._move_to(wh * factor)
                return [rise]
        return []

    def _stray(self, since_s: float, wh: float) -> list[Rise]:
        """Refuse a reading, unless it proves that the strays are the counter now."""
        strays, now_s, position_wh = self.strays, self.heard_s, self.position_wh
        note = f"the counter jumped from {position_wh / 1e3:.10g} to {wh / 1e3:.10g} kWh"
        if not strays or not (
            0 <= wh - strays.last_wh <= plausible_wh(now_s - since_s, self._max_w) + self.tick_wh
            or (self.is_net and self._may_fall(strays.last_wh, wh, now_s - since_s))
        ):
            strays = self.strays = Strays(now_s, wh, now_s, wh)
        strays.rises += wh != strays.last_wh
        if not strays.rises:
            strays.first_s = now_s
        fall_wh, minute_wh = position_wh - strays.first_wh, plausible_wh(0, self._max_w)
        is_set_back = 0 < fall_wh < max(strays.first_wh, min(minute_wh, position_wh))
        has_lasted = not is_set_back or now_s - strays.first_s >= _SETBACK_PROOF_S
        # No redelivered reading lies between the last two that were on track.
        is_below_spike = strays.rises and 0 < fall_wh < self.last_rise[1] - _ROUNDING_WH
        if (strays.rises >= _RISES_TO_PROVE and has_lasted) or is_below_spike:
            return self._follow(strays, min(strays.first_s, since_s), wh)
        strays.last_s, strays.last_wh = now_s, wh
        return self._refuse(_NEGATIVE if wh < 0 and not self.is_net else note)

    def _follow(self, strays: Strays, start_s: float, wh: float) -> list[Rise]:
        """Move to the strays' track, which began at `start_s` and has now reached `wh`."""
        spike_s, spike_wh = self.last_rise
        left_wh, seen_s, moved_s, now_s = self.position_wh, self.seen_s, self.moved_s, self.heard_s
        self._move_to(wh)
        if 0 < left_wh - spike_wh <= strays.first_wh < left_wh:
            self.faults.note = "the counter spiked, and the spike was taken back"
            taken_back = Rise(spike_s, spike_s, moved_s, -spike_wh)
            return [taken_back, Rise(spike_s, spike_s, now_s, wh - left_wh + spike_wh)]
        self.old = OldTrack(left_wh, min(seen_s, start_s), start_s, left_wh - strays.first_wh)
        self.faults.note = f"the counter was reset or replaced at {left_wh / 1e3:.10g} kWh"
        if not 0 <= strays.first_wh < left_wh / 2:  # many counters restart each day
            self.faults.problem = (
                f"its counter jumped from {left_wh / 1e3:.10g} to {strays.first_wh / 1e3:.10g} "
                "kWh, and that step is not counted; unless the meter was replaced, check the device"
            )
        if not start_s < strays.last_s < now_s - BURST_S:
            return [Rise(start_s, start_s, now_s, wh - strays.first_wh)]
        earlier = Rise(start_s, start_s, strays.last_s, strays.last_wh - strays.first_wh)
        return [earlier, Rise(strays.last_s, strays.last_s, now_s, wh - strays.last_wh)]
