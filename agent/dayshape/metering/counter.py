"""Turn a running counter's readings into rises that can be trusted.

A reading is on track when it lies at or a plausible way above the last. Any other is a stray,
and adds nothing until the strays themselves prove to be a counter: after a reset, a meter
swap or a change of unit. So a dip or a night of zeros costs nothing, however long it lasts.
Three falls in a row prove a net counter, whose falls are export from then on, also below zero.

A setback of less than half is followed only after ten minutes, since redelivered readings look
alike. A return to the old track within a week undoes an assumed swap, unless that track is the
same sum without one of its parts.
"""

from math import inf
from typing import Final

from msgspec import Struct

from dayshape.records.readings import DAY_S, HOUR_S

# (flat_since_s, start_s, end_s, wh): the counter stood still from the first time to the second,
# and had risen by the third. Energy is negative when a rise is taken back or a net counter falls.
Rise = tuple[float, float, float, float]

# Readings this soon after a silence are a broker's backlog, or the other phases of one report.
BURST_S: Final = 10.0
_JITTER_S: Final = 60.0
# No home draws its peak for hours, so a long outage does not excuse any jump.
_SUSTAINED_SHARE: Final = 0.25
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
_NEGATIVE: Final = "the counter is negative; if its sign flipped, set scale: -1"


def plausible_wh(seconds: float, max_w: float) -> float:
    if seconds > HOUR_S:
        seconds = HOUR_S + (seconds - HOUR_S) * _SUSTAINED_SHARE
    return max_w * (seconds + _JITTER_S) / HOUR_S


class Strays(Struct, array_like=True):
    """Consecutive readings that are off track but agree with each other."""

    first_s: float
    first_wh: float
    last_s: float
    last_wh: float
    rises: int = 0
    falls: int = 0  # in a row, up to the last reading


class Former(Struct, array_like=True):
    """The track left at an assumed swap, in case the counter returns to it."""

    position_wh: float
    left_s: float
    resumed_s: float
    # The old counter's reading less the new one's, if both count the same energy.
    offset_wh: float


class Counter(Struct, array_like=True):
    position_wh: float = 0.0
    seen_s: float = 0.0  # the last reading on track
    moved_s: float = 0.0  # the last one that differed from the one before
    quantum_wh: float = _COARSEST_WH  # the largest power of ten that has divided every reading
    scale: float = 1.0
    is_net: bool = False
    heard_s: float = 0.0  # the last reading of any kind; 0 before the first
    silence: tuple[float, float] = (0.0, 0.0)  # the last pause long enough to precede a burst
    last_rise: tuple[float, float] = (0.0, 0.0)  # its start and its energy
    strays: Strays | None = None
    former: Former | None = None
    refused: int = 0
    note: str = ""  # the latest oddity, in words
    problem: str = ""  # the latest one that somebody should look into
    fastest_fall_w: float = 0.0

    @property
    def is_settled(self) -> bool:
        """Say whether it is on its track, in its first unit, with no old track to return to."""
        former = self.former
        may_return = former and self.heard_s - former.resumed_s <= _SWAP_UNDONE_WITHIN_S
        return self.seen_s == self.heard_s and self.scale == 1 and not may_return

    @property
    def jumped_by(self) -> float:
        """Return the factor between the readings on either side of the last assumed swap."""
        former = self.former
        return 1 - former.offset_wh / former.position_wh if former and former.position_wh else 1.0

    def read(
        self,
        time_s: float,
        reading_wh: float,
        max_w: float,
        may_be_net: bool,
        vouched_w: float = inf,
    ) -> tuple[Rise, ...]:
        """Take the next reading, and return what it proves. Times must not fall.

        `vouched_w` is the most that the source's power allows for the last few minutes.
        """
        if reading_wh < 0 and not may_be_net:
            return self._refuse(_NEGATIVE)
        wh = reading_wh * self.scale
        position = self.position_wh
        if not self.heard_s:
            self.heard_s = time_s
            self._resume(time_s, wh)
            return ()
        since_s = self.heard_s
        self.heard_s = time_s
        if time_s - since_s > 2 * BURST_S:
            self.silence = (since_s, time_s)
        elif time_s - self.silence[1] <= BURST_S:
            since_s = self.silence[0]
        start_s = self.seen_s if self.seen_s < since_s else since_s
        flat_since_s = self.moved_s if self.moved_s < start_s else start_s
        rise = wh - position
        if rise == 0:
            self.seen_s, self.strays = time_s, None
            return ((flat_since_s, start_s, time_s, 0.0),)
        if rise > 0:
            falls = 0
            is_on_track = wh != 0 and (
                (rise <= SMALL_RISE_WH and rise * HOUR_S <= max_w * _JITTER_S)
                or (
                    rise <= self._most_wh(flat_since_s, start_s, time_s, max_w)
                    and not self._has_jumped(flat_since_s, time_s, wh, vouched_w)
                )
            )
            # A counter whose sign has flipped only falls.
            if position < 0 and is_on_track:
                self.is_net = True
        else:
            falls = self._falls(since_s, time_s, wh, max_w) if may_be_net else 0
            # Waiting does not turn a setback into export.
            is_set_back = self.is_net and self.strays and abs(wh - self.strays.last_wh) < -rise
            self.is_net |= falls >= _FALLS_TO_PROVE
            is_on_track = self.is_net and not is_set_back
            is_on_track = is_on_track and self._may_fall(position, wh, time_s - start_s, max_w)
            if is_on_track and rise + self.last_rise[1] < 0:
                fall_w = -rise * HOUR_S / (time_s - flat_since_s + _JITTER_S)
                self.fastest_fall_w = max(self.fastest_fall_w, fall_w)
        if is_on_track:
            if self.quantum_wh > 1:
                self._learn_quantum(wh)
            self.position_wh, self.strays = wh, None
            self.seen_s = self.moved_s = time_s
            self.last_rise = (start_s, rise)
            return ((flat_since_s, start_s, time_s, rise),)
        rises = self._return(start_s, time_s, wh, max_w) or self._stray(since_s, time_s, wh, max_w)
        if self.strays:
            self.strays.falls = falls
        return rises

    def _has_jumped(self, flat_since_s: float, time_s: float, wh: float, vouched_w: float) -> bool:
        """Say whether a rise is more than power allows. Waiting does not excuse it."""
        if self.strays and wh >= self.strays.last_wh > self.position_wh:
            time_s, wh = self.strays.first_s, self.strays.first_wh
        seconds = time_s - flat_since_s
        most_wh = max(vouched_w * (seconds + _JITTER_S) / HOUR_S, SMALL_RISE_WH) + self.quantum_wh
        return seconds <= _VOUCHED_S and wh - self.position_wh > most_wh

    def _may_fall(self, from_wh: float, to_wh: float, seconds: float, max_w: float) -> bool:
        """Say whether export, or the end of a spike, could explain a fall."""
        hours = (seconds + _JITTER_S) / HOUR_S
        hours = min(hours, _SUNNY_H + (hours - _SUNNY_H) * _SUSTAINED_SHARE)
        most_w = min(max(EXPORT_W, 1.5 * self.fastest_fall_w), max_w)
        most_wh = most_w * hours + max(self.last_rise[1], 0) + self.quantum_wh
        if 0 <= to_wh < from_wh / 2:
            # This is more often a dip or a reset than a counter on its way through zero.
            most_wh = 1.5 * self.fastest_fall_w * hours if to_wh else 0.0
        return 0 < from_wh - to_wh <= most_wh

    def _falls(self, since_s: float, time_s: float, wh: float, max_w: float) -> int:
        """Return how many falls in a row lead to this reading."""
        strays = self.strays
        last_wh, falls = (strays.last_wh, strays.falls) if strays else (self.position_wh, 0)
        if wh == last_wh:
            return falls
        if last_wh < 0 and not falls:
            return 0  # it did not get there by falling
        return falls + 1 if self._may_fall(last_wh, wh, time_s - since_s, max_w) else 0

    def _most_wh(self, flat_since_s: float, start_s: float, end_s: float, max_w: float) -> float:
        if self.position_wh == 0:
            # A zero may have stood in for the real total, so time proves little.
            return plausible_wh(min(end_s - start_s, HOUR_S), max_w)
        stuck_wh = _STUCK_SHARE * max_w * (start_s - flat_since_s) / HOUR_S
        return plausible_wh(end_s - start_s, max_w) + stuck_wh + self.quantum_wh

    def _learn_quantum(self, wh: float) -> None:
        while self.quantum_wh > 1 and (wh + _ROUNDING_WH) % self.quantum_wh > 2 * _ROUNDING_WH:
            self.quantum_wh /= 10

    def _resume(self, time_s: float, wh: float) -> None:
        self._learn_quantum(wh)
        self.position_wh, self.strays, self.last_rise = wh, None, (time_s, 0.0)
        self.seen_s = self.moved_s = time_s

    def _refuse(self, note: str) -> tuple[Rise, ...]:
        self.refused += 1
        self.note = note
        return ()

    def _return(self, start_s: float, time_s: float, wh: float, max_w: float) -> tuple[Rise, ...]:
        """Undo an assumed swap if the reading is back on the old track."""
        former = self.former
        if not former or wh < former.position_wh or not former.position_wh:
            return ()
        owed_wh = wh - self.position_wh - former.offset_wh
        gap_s, last_s = former.resumed_s - former.left_s, time_s - start_s
        if (
            time_s - former.resumed_s > _SWAP_UNDONE_WITHIN_S
            or owed_wh > plausible_wh(gap_s + last_s, max_w)
            # An old track below ours is one that we may merely have been set back towards.
            or abs(owed_wh) >= abs(wh - self.position_wh)
        ):
            return ()
        gain_wh = wh - former.position_wh
        if wh < self.position_wh and (not gain_wh or 0.1 * gain_wh < -owed_wh < 7 * gain_wh):
            # It has gained only a share of what we have, so it is a sum that lacks a part.
            return ()
        flat_since_s = min(self.moved_s, start_s)
        self.former, self.note = None, "the counter returned to its old track"
        self._resume(time_s, wh)
        in_gap_wh = max(owed_wh, 0) * gap_s / (gap_s + last_s or 1)
        return (
            (former.left_s, former.left_s, former.resumed_s, in_gap_wh),
            (former.resumed_s, former.resumed_s, start_s, min(owed_wh, 0)),
            # Never quite zero, so that the power booked meanwhile is settled too.
            (flat_since_s, start_s, time_s, max(owed_wh - in_gap_wh, _ROUNDING_WH)),
        )

    def _stray(self, since_s: float, time_s: float, wh: float, max_w: float) -> tuple[Rise, ...]:
        note = f"the counter jumped from {self.position_wh / 1e3:.10g} to {wh / 1e3:.10g} kWh"
        if wh < 0 and not self.is_net:
            note = _NEGATIVE
        strays = self.strays
        if strays and (rescaled := self._change_unit(strays, time_s, wh, max_w)):
            return rescaled
        most_wh = plausible_wh(time_s - since_s, max_w) + self.quantum_wh
        if not strays or not (
            0 <= wh - strays.last_wh <= most_wh
            or (self.is_net and self._may_fall(strays.last_wh, wh, time_s - since_s, max_w))
        ):
            self.strays = Strays(time_s, wh, time_s, wh)
            return self._refuse(note)
        strays.rises += wh != strays.last_wh
        before = strays.last_s, strays.last_wh
        strays.last_s, strays.last_wh = time_s, wh
        if not strays.rises:
            strays.first_s = time_s
        fall_wh = self.position_wh - strays.first_wh
        set_back = 0 < fall_wh < max(strays.first_wh, min(plausible_wh(0, max_w), self.position_wh))
        is_proven = strays.rises >= _RISES_TO_PROVE and not (
            set_back and time_s - strays.first_s < _SETBACK_PROOF_S
        )
        # No redelivered reading lies between the last two that were on track.
        is_below_spike = strays.rises and 0 < fall_wh < self.last_rise[1] - _ROUNDING_WH
        if is_proven or is_below_spike:
            return self._follow(strays, min(strays.first_s, since_s), before)
        return self._refuse(note)

    def _follow(
        self, strays: Strays, start_s: float, before: tuple[float, float]
    ) -> tuple[Rise, ...]:
        """Take proven strays as the counter from now on. `before` is the last but one of them."""
        rise_start_s, rise_wh = self.last_rise
        position, seen_s, moved_s = self.position_wh, self.seen_s, self.moved_s
        self._resume(strays.last_s, strays.last_wh)
        if position - rise_wh <= strays.first_wh < position and position > rise_wh:
            self.note = "the counter spiked, and the spike was taken back"
            return (
                (rise_start_s, rise_start_s, moved_s, -rise_wh),
                (rise_start_s, rise_start_s, strays.last_s, strays.last_wh - position + rise_wh),
            )
        self.former = Former(position, min(seen_s, start_s), start_s, position - strays.first_wh)
        self.note = f"the counter was reset or replaced at {position / 1e3:.10g} kWh"
        # Many counters restart each day.
        if not 0 <= strays.first_wh < position / 2:
            self.problem = (
                f"its counter jumped from {position / 1e3:.10g} to {strays.first_wh / 1e3:.10g} "
                "kWh, and that step is not counted; unless the meter was replaced, check the device"
            )
        middle_s, middle_wh = before
        if not start_s < middle_s < strays.last_s - BURST_S:
            return ((start_s, start_s, strays.last_s, strays.last_wh - strays.first_wh),)
        return (
            (start_s, start_s, middle_s, middle_wh - strays.first_wh),
            (middle_s, middle_s, strays.last_s, strays.last_wh - middle_wh),
        )

    def _change_unit(
        self, strays: Strays, time_s: float, wh: float, max_w: float
    ) -> tuple[Rise, ...]:
        """Carry on if the strays continue the track at a thousand times or a thousandth."""
        position, moved_s, seen_s = self.position_wh, self.moved_s, self.seen_s
        most_wh = min(self._most_wh(moved_s, seen_s, time_s, max_w), position / 4)
        for factor in (1e-3, 1e3):
            first, last = strays.first_wh * factor - position, wh * factor - position
            # The larger unit may have lost the last digits.
            if -max(self.quantum_wh, factor) <= first < last <= most_wh and last > 0:
                self.scale *= factor
                self.quantum_wh = _COARSEST_WH
                self.note = "the counter changed its unit a thousandfold; correct `unit`"
                self.problem = self.note
                self._resume(time_s, wh * factor)
                return ((moved_s, seen_s, time_s, last),)
        return ()

    def rewind(self, by_s: float) -> None:
        """Follow a clock that was set back, so that intervals keep their true length."""
        self.seen_s -= by_s
        self.moved_s -= by_s
        self.heard_s -= by_s if self.heard_s else 0
        self.silence, self.last_rise = (0.0, 0.0), (self.seen_s, 0.0)
        self.strays = self.former = None
