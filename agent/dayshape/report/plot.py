"""The geometry of a chart, for `templates/plot.html`.

Marks are stretched to the space at hand while labels are ordinary text, so that one chart
reads as well on a phone as on a desktop. The style sheet gives the colours.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dayshape.arrays import Floats
from dayshape.report.words import number

SIDE: Final = 1000  # of the square that paths are drawn in
BAR_SHARE: Final = 0.78


class Tick(NamedTuple):
    position: float
    label: str


CLOCK_TICKS: Final = tuple(Tick(hour, f"{hour:02}:00") for hour in range(0, 25, 6))


class Mark(NamedTuple):
    style: str
    path: str
    colour: str | None


class Bar(NamedTuple):
    """Lengths are percentages of the plot."""

    style: str
    left: float
    width: float
    top: float
    height: float
    title: str


def round_ticks(low: float, high: float, most: int = 4) -> list[Tick]:
    """Return ticks at round values that reach from `low` to `high` in about `most` steps."""
    rough = max((high - low) / most, 0.01)
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= rough)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    digits = max(-math.floor(math.log10(step)), 0)
    return [Tick(n * step, number(n * step, digits if n else 0)) for n in range(first, last + 1)]


def ticks_from_zero(*series: ArrayLike, most: int = 5) -> list[Tick]:
    values = np.nan_to_num(np.concatenate([np.ravel(each) for each in series]))
    return round_ticks(float(values.min(initial=0)), float(values.max(initial=0)), most)


def day_centres_h(count: int) -> Floats:
    """Return the middle of each of a day's `count` steps, stretched to meet both midnights."""
    centres_h = (np.arange(count) + 0.5) * 24 / count
    centres_h[[0, -1]] = 0, 24
    return centres_h


@dataclass
class Plot:
    description: str  # for those who cannot see it
    unit: str
    x_range: tuple[float, float]
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    marks: list[Mark] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)
    shades: list[Bar] = field(default_factory=list)

    def across(self, x: float) -> float:
        """Return a value's distance from the left, in percent."""
        left, right = self.x_range
        return round(100 * (x - left) / (right - left), 2)

    def down(self, y: float) -> float:
        """Return a value's distance from the top, in percent."""
        bottom, top = self.y_ticks[0].position, self.y_ticks[-1].position
        return round(100 * (top - y) / (top - bottom), 2)

    def line(self, style: str, x: Floats, y: Floats, colour: str | None = None) -> None:
        """Draw through the points, and leave a break at each NaN."""
        path = "".join(f"M{self._points(x[run], y[run])}h0" for run in _known_runs(y))
        self.marks.append(Mark(f"line {style}", path, colour))

    def band(
        self,
        style: str,
        x: Floats,
        high: Floats,
        low: Floats | float = 0,
        colour: str | None = None,
    ) -> None:
        lows = np.broadcast_to(low, high.shape)
        path = "".join(
            f"M{self._points(x[run], high[run])} {self._points(x[run][::-1], lows[run][::-1])}z"
            for run in _known_runs(high)
        )
        self.marks.append(Mark(f"band {style}", path, colour))

    def bar(self, style: str, step: int, value: float, title: str) -> None:
        """Draw a bar from zero, between `step` and `step + 1`."""
        left, right = (self.across(step + 0.5 + side * BAR_SHARE / 2) for side in (-1, 1))
        top, bottom = sorted((self.down(value), self.down(0)))
        style = f"{style} below" if value < 0 else style
        self.bars.append(
            Bar(style, left, round(right - left, 2), top, round(bottom - top, 2), title)
        )

    def whisker(self, step: int, low: float, high: float) -> None:
        """Draw a range through the middle of the bar at `step`."""
        points = self._points(np.full(2, step + 0.5), np.array([low, high]))
        self.marks.append(Mark("line range", f"M{points}", None))

    def shade(self, style: str, start: float, end: float) -> None:
        """Shade the whole height, behind everything else."""
        left = self.across(start)
        self.shades.append(Bar(style, left, round(self.across(end) - left, 2), 0, 100, ""))

    def has(self, style: str) -> bool:
        """Say whether anything is drawn in a style, and so belongs in the key."""
        styles = [each.style for each in self.marks] + [
            each.style for each in self.bars + self.shades
        ]
        return any(style in each.split() for each in styles)

    def _points(self, xs: Floats, ys: Floats) -> str:
        return " ".join(
            f"{self.across(x) * SIDE / 100:.0f},{self.down(y) * SIDE / 100:.0f}"
            for x, y in zip(xs.tolist(), ys.tolist(), strict=True)
        )


def day_plot(description: str, y_ticks: Sequence[Tick]) -> Plot:
    return Plot(description, "kW", (0, 24), CLOCK_TICKS, y_ticks)


def runs(flags: ArrayLike) -> Iterable[slice]:
    """Return each stretch of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return (slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist())


def _known_runs(values: Floats) -> Iterable[slice]:
    return runs(np.isfinite(values))
