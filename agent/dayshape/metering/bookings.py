"""One meter's energy in slots, with the time that is accounted for."""

from bisect import bisect_left, bisect_right, insort
from itertools import pairwise
from typing import Final

from msgspec import Struct

from dayshape.metering.counter import BURST_S
from dayshape.metering.slots import SlotsByDay, merge
from dayshape.records.readings import SLOT_S, SLOTS_PER_DAY, SlotDay

Span = tuple[float, float]

# [start_s, end_s, wh]
Piece = list[float]

# Three hours of slots. Beyond that the oldest pieces merge, so the saved state stays small.
_MOST_PIECES: Final = 36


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
    index = int(start_s // SLOT_S)
    length_s = end_s - start_s
    while True:
        day, slot = divmod(index, SLOTS_PER_DAY)
        slots = days.get(day)
        if slots is None:
            slots = days[day] = SlotDay()
        index += 1
        edge_s = index * SLOT_S
        seconds = (end_s if end_s < edge_s else edge_s) - start_s
        share_wh = wh * seconds / length_s if length_s else wh
        if bridged:
            slots.bridged_wh[slot] += share_wh
            slots.bridged_s[slot] += seconds * cover
        else:
            slots.measured_wh[slot] += share_wh
            slots.covered_s[slot] += seconds * cover
        if step_s and slots.step_s[slot] >= 0:
            slots.step_s[slot] = step_s
        if end_s <= edge_s:
            return
        start_s = edge_s


class Spans(Struct, array_like=True):
    """The stretches of time that are accounted for, so that none is booked twice."""

    # Rising: a start, its end, the next start, and so on.
    edges_s: list[float] = []

    def holes(self, start_s: float, end_s: float) -> list[Span]:
        """Return the parts of an interval that no span holds."""
        edges = self.edges_s
        first, last = bisect_right(edges, start_s), bisect_left(edges, end_s)
        points = [start_s, *edges[first:last], end_s]
        return [(a, b) for a, b in list(pairwise(points))[first % 2 :: 2] if a < b]

    def claim(self, start_s: float, end_s: float) -> list[Span]:
        """Add an interval, and return the parts of it that are new."""
        edges = self.edges_s
        if edges and edges[-1] == start_s:
            edges[-1] = end_s
            return [(start_s, end_s)]
        new = self.holes(start_s, end_s)
        if new:
            first, last = bisect_left(edges, start_s), bisect_right(edges, end_s)
            edges[first:last] = [start_s][first % 2 :] + [end_s][last % 2 :]
        return new

    def tidy(self, since_s: float, most: int) -> None:
        """Forget spans that ended before `since_s`, and close the shortest holes past `most`."""
        edges = self.edges_s
        del edges[: min(bisect_left(edges, since_s), max(len(edges) - 2, 0)) // 2 * 2]
        if len(edges) > 2 * most + 2:
            holes = sorted(
                zip(edges[1:-1:2], edges[2::2], strict=True), key=lambda hole: hole[0] - hole[1]
            )
            edges[1:-1] = [edge for hole in sorted(holes[:most]) for edge in hole]


class Shape(Struct, array_like=True):
    """The power booked since a counter last moved, kept so that the counter can correct it."""

    pieces: list[Piece] = []

    def add(self, start_s: float, end_s: float, wh: float) -> None:
        pieces = self.pieces
        if pieces:
            last = pieces[-1]
            if last[1] == start_s and (last[0] // SLOT_S == end_s // SLOT_S or not (wh or last[2])):
                last[1] = end_s
                last[2] += wh
                return
            if len(pieces) >= _MOST_PIECES:
                self._merge_two()
        pieces.append([start_s, end_s, wh])

    def _merge_two(self) -> None:
        pieces = self.pieces
        at = min(range(len(pieces) - 1), key=lambda n: pieces[n + 1][1] - pieces[n][0])
        first, second = pieces[at : at + 2]
        pieces[at : at + 2] = [[first[0], second[1], first[2] + second[2]]]

    def take(self, until_s: float) -> list[Piece]:
        """Remove and return what lies before `until_s`."""
        pieces = self.pieces
        if not pieces or pieces[-1][1] <= until_s:
            self.pieces = []
            return pieces
        taken = [piece for piece in pieces if piece[1] <= until_s]
        self.pieces = pieces[len(taken) :]
        start_s, end_s, wh = self.pieces[0]
        if start_s < until_s:
            before_wh = wh * (until_s - start_s) / (end_s - start_s)
            taken.append([start_s, until_s, before_wh])
            self.pieces[0] = [until_s, end_s, wh - before_wh]
        return taken


def between(pieces: list[Piece], start_s: float, end_s: float) -> list[Span]:
    """Return the parts of an interval that the pieces leave open."""
    holes = []
    for piece_start_s, piece_end_s, _ in pieces:
        if piece_start_s > start_s:
            holes.append((start_s, piece_start_s))
        start_s = max(start_s, piece_end_s)
    return [*holes, (start_s, end_s)] if start_s < end_s else holes


class Bookings:
    """One meter's slots since they were last taken, its known time, and its outages.

    `known` and `bridges` are part of the ledger's saved state, and are changed in place.
    """

    def __init__(self, known: Spans, bridges: list[Piece]) -> None:
        self.days: SlotsByDay = {}
        self.known, self.bridges = known, bridges

    def correct(self, start_s: float, end_s: float, wh: float, step_s: float = 0.0) -> None:
        """Add energy to time that is already booked."""
        spread(self.days, start_s, end_s, wh, step_s, False, 0)

    def withdraw(self, start_s: float, end_s: float, wh: float) -> None:
        """Take back measured time, with the energy that it held."""
        spread(self.days, start_s, end_s, -wh, 0, False, -1)

    def fill(self, holes: list[Span], wh: float, step_s: float = 0.0) -> None:
        """Share energy out evenly over several spans that are already booked."""
        total_s = sum(b - a for a, b in holes)
        for start_s, end_s in holes if wh else ():
            share = (end_s - start_s) / total_s if total_s else 1.0
            self.correct(start_s, end_s, wh * share, step_s)

    def bridge(self, start_s: float, end_s: float, wh: float) -> None:
        """Book an outage whose energy is known and whose shape is not."""
        bridges = self.bridges
        # Each reading of the burst that ends an outage lengthens it, and must not crowd it out.
        if bridges and bridges[-1][1] == start_s and end_s - start_s <= BURST_S:
            start_s, ended_s, earlier_wh = bridges.pop()
            spread(self.days, start_s, ended_s, -earlier_wh, 0, True, -1)
            wh += earlier_wh
        spread(self.days, start_s, end_s, wh, end_s - start_s, True)
        insort(self.bridges, [start_s, end_s, wh])

    def load_bridges(self, start_s: float, end_s: float, wh: float) -> bool:
        """Add energy to the outages within an interval, and say whether there are any."""
        # Another counter of the meter may have been last heard a little earlier.
        first, stop = (
            bisect_left(self.bridges, 2 * s, key=lambda one: one[0] + one[1])
            for s in (start_s, end_s)
        )
        inside = self.bridges[first:stop]
        total_s = sum(b - a for a, b, _ in inside)
        for bridge in inside:
            share_wh = wh * (bridge[1] - bridge[0]) / total_s
            bridge[2] += share_wh
            spread(self.days, bridge[0], bridge[1], share_wh, 0, True, 0)
        return bool(inside)

    def turn_to_bridges(self, start_s: float, end_s: float) -> None:
        """Let time that was booked as measured count as an outage."""
        inside = [one for one in self.bridges if one[1] > start_s and one[0] < end_s]
        for a, b in between(inside, start_s, end_s):
            for hole in self.known.claim(a, b):
                spread(self.days, *hole, 0.0, 0)
            self.withdraw(a, b, 0.0)
            self.bridge(a, b, 0.0)

    def reshape(self, outage: Piece, found: "Bookings") -> None:
        """Give an outage the shape that late readings show. Its total stays the counter's."""
        start_s, end_s, wh = outage
        self.bridges.remove(outage)
        spread(self.days, start_s, end_s, -wh, 0, True, -1)
        merge(self.days, found.days)
        for bridge in found.bridges:
            insort(self.bridges, bridge)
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
