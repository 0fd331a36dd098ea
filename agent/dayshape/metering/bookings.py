"""One meter's energy in 5-minute slots, booked so that no time counts twice.

Time is measured, or part of an outage, or unknown. Over an outage a counter gives the total, which
is spread evenly as bridged energy until late readings show its shape.
"""

from bisect import bisect_left, bisect_right, insort
from itertools import pairwise
from math import inf
from typing import Final

from msgspec import Struct

from dayshape.metering.slots import SlotsByDay, merge
from dayshape.metering.stamps import BURST_S
from dayshape.records.readings import HOUR_S, SLOT_S, SLOTS_PER_DAY, SlotDay

Span = tuple[float, float]
Piece = list[float]  # [start_s, end_s, wh]

# Three hours of slots. Beyond that the shortest pieces merge, so the saved state stays small.
_MOST_PIECES: Final = 36
_MOST_OUTAGES_IN_STANDSTILL: Final = 64


def spread(
    days: SlotsByDay,
    start_s: float,
    end_s: float,
    wh: float,
    step_s: float,
    bridged: bool = False,
    cover: int = 1,
) -> None:
    """Add `wh` evenly over an interval, whose time then counts as measured or bridged.

    `cover=0` corrects energy without adding time, and `cover=-1` takes time back.
    A `step_s` of 0 leaves the slots' spacing as it is, and a negative one disputes them.
    """
    index, length_s = int(start_s // SLOT_S), end_s - start_s
    while True:
        day, slot = divmod(index, SLOTS_PER_DAY)
        slots = days.get(day) or days.setdefault(day, SlotDay())
        index += 1
        edge_s = index * SLOT_S
        seconds = (end_s if end_s < edge_s else edge_s) - start_s
        share_wh = wh * seconds / length_s if length_s else wh
        (slots.bridged_wh if bridged else slots.measured_wh)[slot] += share_wh
        if cover:
            (slots.bridged_s if bridged else slots.covered_s)[slot] += seconds * cover
        if step_s and slots.step_s[slot] >= 0:
            slots.step_s[slot] = step_s
        if end_s <= edge_s:
            return
        start_s = edge_s


class Spans(Struct, array_like=True):
    """Stretches of time that do not overlap."""

    edges_s: list[float] = []  # rising: a start, its end, the next start, and so on

    def holes(self, start_s: float, end_s: float) -> list[Span]:
        """Return the parts of an interval that no span holds."""
        first, last = bisect_right(self.edges_s, start_s), bisect_left(self.edges_s, end_s)
        points = [start_s, *self.edges_s[first:last], end_s]
        return [(a, b) for a, b in list(pairwise(points))[first % 2 :: 2] if a < b]

    def claim(self, start_s: float, end_s: float) -> list[Span]:
        """Add an interval, and return the parts of it that are new."""
        edges = self.edges_s
        if edges and edges[-2] <= start_s <= edges[-1]:  # nearly always, and quickly settled
            if end_s <= edges[-1]:
                return []
            start_s, edges[-1] = edges[-1], end_s
            return [(start_s, end_s)]
        if new := self.holes(start_s, end_s):
            first, last = bisect_left(edges, start_s), bisect_right(edges, end_s)
            edges[first:last] = [start_s][first % 2 :] + [end_s][last % 2 :]
        return new


def between(pieces: list[Piece], start_s: float, end_s: float) -> list[Span]:
    """Return the parts of an interval that the pieces leave open."""
    if not pieces and start_s < end_s:
        return [(start_s, end_s)]
    return Spans([edge_s for piece in pieces for edge_s in piece[:2]]).holes(start_s, end_s)


def totals(pieces: list[Piece]) -> tuple[float, float]:
    """Return the seconds and the energy that the pieces hold."""
    seconds = wh = 0.0
    for start_s, end_s, piece_wh in pieces:
        seconds += end_s - start_s
        wh += piece_wh
    return seconds, wh


class Shape(Struct, array_like=True):
    """The power booked since a counter last moved, kept so that the counter can correct it."""

    pieces: list[Piece] = []

    def add(self, start_s: float, end_s: float, wh: float) -> None:
        pieces = self.pieces
        if pieces and (last := pieces[-1])[1] == start_s:
            is_same_slot = last[0] // SLOT_S == end_s // SLOT_S
            if is_same_slot or not (wh or last[2]):
                last[1], last[2] = end_s, last[2] + wh
                return
        if len(pieces) >= _MOST_PIECES:
            at = min(range(len(pieces) - 1), key=lambda n: pieces[n + 1][1] - pieces[n][0])
            first, second = pieces[at : at + 2]
            pieces[at : at + 2] = [[first[0], second[1], first[2] + second[2]]]
        pieces.append([start_s, end_s, wh])

    def take(self, until_s: float) -> list[Piece]:
        """Remove and return what lies before `until_s`."""
        pieces, self.pieces = self.pieces, []
        while pieces and pieces[-1][1] > until_s:
            start_s, end_s, wh = pieces.pop()
            if start_s < until_s:
                before_wh = wh * (until_s - start_s) / (end_s - start_s)
                pieces.append([start_s, until_s, before_wh])
                start_s, wh = until_s, wh - before_wh
            self.pieces.insert(0, [start_s, end_s, wh])
        return pieces


class Book:
    """The changes to the slots since they were last taken.

    `known` is all the time that is booked, and `outages` are its bridged parts, oldest first.
    """

    def __init__(self, known: Spans, outages: list[Piece]) -> None:
        self.known, self.outages = known, outages
        self.days: SlotsByDay = {}
        self.earliest_s = inf  # where the oldest of a counter's corrections begins

    def measure(self, start_s: float, end_s: float, watts: float, step_s: float) -> list[Span]:
        """Book power wherever nothing is booked yet, and return those parts of the interval."""
        new = self.known.claim(start_s, end_s)
        for a, b in new:
            spread(self.days, a, b, watts * (b - a) / HOUR_S, step_s)
        return new

    def correct(self, start_s: float, end_s: float, wh: float, step_s: float = 0.0) -> None:
        """Add energy to time that is already booked."""
        spread(self.days, start_s, end_s, wh, step_s, False, 0)

    def fill(self, spans: list[Span], wh: float, step_s: float = 0.0) -> None:
        """Share energy out evenly over several spans that are already booked."""
        total_s = sum(b - a for a, b in spans) if len(spans) > 1 else 0
        for a, b in spans if wh else ():
            self.correct(a, b, wh * (b - a) / total_s if total_s else wh, step_s)

    def bridge(self, start_s: float, end_s: float, wh: float = 0.0) -> None:
        """Book an outage."""
        # Each reading of the burst that ends an outage lengthens it, and must not crowd it out.
        if self.outages and self.outages[-1][1] == start_s and end_s - start_s <= BURST_S:
            start_s, _, earlier_wh = self._unbridge(self.outages[-1])
            wh += earlier_wh
        spread(self.days, start_s, end_s, wh, end_s - start_s, bridged=True)
        insort(self.outages, [start_s, end_s, wh])

    def _unbridge(self, outage: Piece) -> Piece:
        self.outages.remove(outage)
        spread(self.days, outage[0], outage[1], -outage[2], 0, bridged=True, cover=-1)
        return outage

    def fill_outages(self, start_s: float, end_s: float, wh: float) -> bool:
        """Add energy to the outages within an interval, and say whether there are any."""
        # Their middles count, since the meter's other counter was last heard a little earlier.
        first, stop = (
            bisect_left(self.outages, time_s, key=lambda one: (one[0] + one[1]) / 2)
            for time_s in (start_s, end_s)
        )
        total_s, _ = totals(self.outages[first:stop])
        for outage in self.outages[first:stop]:
            share_wh = wh * (outage[1] - outage[0]) / total_s
            outage[2] += share_wh
            spread(self.days, outage[0], outage[1], share_wh, 0, bridged=True, cover=0)
        return first < stop

    def turn_to_outage(self, start_s: float, end_s: float) -> None:
        """Let time that was booked as measured count as an outage."""
        for a, b in between(self.outages, start_s, end_s):
            self.measure(a, b, 0.0, 0)
            spread(self.days, a, b, 0.0, 0, cover=-1)
            self.bridge(a, b)

    def reshape(self, outage: Piece, found: "Book") -> None:
        """Give an outage the shape that late readings show. Its total stays the counter's."""
        start_s, end_s, wh = self._unbridge(outage)
        merge(self.days, found.days)
        for smaller in found.outages:
            insort(self.outages, smaller)
        wh -= sum(sum(day.measured_wh) + sum(day.bridged_wh) for day in found.days.values())
        holes = found.known.holes(start_s, end_s)
        if not holes or wh * outage[2] < 0:
            self.correct(start_s, end_s, wh)
            wh = 0.0
        open_s = sum(b - a for a, b in holes)
        for a, b in holes:
            if b - a <= SLOT_S:
                spread(self.days, a, b, wh * (b - a) / open_s, b - a)
            else:
                self.bridge(a, b, wh * (b - a) / open_s)

    def forget(self, before_s: float, most: int, moved_s: float) -> None:
        """Keep only the `most` longest holes and latest outages, and none from `before_s`.

        Outages stay while a counter that last moved at `moved_s` may yet leap over them.
        """
        edges, outages = self.known.edges_s, self.outages
        del edges[: min(bisect_left(edges, before_s), max(len(edges) - 2, 0)) // 2 * 2]
        if len(edges) > 2 * most + 2:
            holes = sorted(self.known.holes(edges[0], edges[-1]), key=lambda h: h[0] - h[1])
            edges[1:-1] = [edge_s for hole in sorted(holes[:most]) for edge_s in hole]
        recent = [one for one in outages[-most:] if one[1] > before_s]
        still = [one for one in outages[-_MOST_OUTAGES_IN_STANDSTILL:] if one[1] > moved_s]
        outages[:] = still if len(still) > len(recent) else recent
