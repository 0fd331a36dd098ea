"""The power booked since a counter last moved, kept so that the counter can correct it."""

from typing import Final

from msgspec import Struct

from dayshape.metering.spans import Span
from dayshape.records.readings import SLOT_S

# [start_s, end_s, wh]
Piece = list[float]

# Three hours of slots. Beyond that the oldest pieces merge, so the saved state stays small.
_MOST_PIECES: Final = 36


class Shape(Struct, array_like=True):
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
