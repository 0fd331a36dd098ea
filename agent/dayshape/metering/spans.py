"""The stretches of time that a ledger has accounted for, so that none is booked twice."""

from bisect import bisect_left, bisect_right
from itertools import pairwise

from msgspec import Struct

Span = tuple[float, float]


class Spans(Struct, array_like=True):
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
