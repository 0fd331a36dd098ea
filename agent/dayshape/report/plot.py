"""The geometry of a chart, for `templates/plot.html`.

Marks are stretched to the space at hand while labels are ordinary text, so that one chart
reads as well on a phone as on a desktop. The style sheet gives most of the colours.
"""

import math
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dayshape.arrays import Floats
from dayshape.report.words import number

Ticks = dict[float, str]  # labels by their position, in rising order

SIDE: Final = 1000  # of the square that paths are drawn in
BAR_SHARE: Final = 0.78
# Cool to warm, for the lightest day to the heaviest. Neighbours differ in lightness too.
PALETTE: Final = (
    *("#8ec9f2", "#3f7fd9", "#1b8f96", "#6fd0b0", "#3f9447", "#b3cf55"),
    *("#f2c53d", "#ee8a2f", "#d4453e", "#f29bb8", "#b8489c", "#7a55c7"),
)
# The order in which they come into use, so that a few patterns get the most distinct ones.
FIRST_CHOICES: Final = (1, 7, 3, 10, 6, 8, 0, 4, 11, 9, 2, 5)


class Mark(NamedTuple):
    style: str
    shape: str  # an SVG path, or the place of a bar or a shade in CSS
    colour: str | None = None
    title: str = ""


class Plot:
    """By default it runs through the 24 hours of a day. `description` is for screen readers."""

    def __init__(
        self,
        description: str,
        y_ticks: Ticks,
        unit: str = "kW",
        x_range: tuple[float, float] = (0, 24),
        x_ticks: Ticks | None = None,
    ) -> None:
        self.description, self.unit = description, unit
        self.y_ticks, self._x_range = y_ticks, x_range
        self.x_ticks = x_ticks or {hour: f"{hour:02}:00" for hour in range(0, 25, 6)}
        self.paths: list[Mark] = []
        self.bars: list[Mark] = []
        self.shades: list[Mark] = []

    def across(self, x: float) -> float:
        """Return a value's distance from the left, in percent."""
        left, right = self._x_range
        return round(100 * (x - left) / (right - left), 2)

    def down(self, y: float) -> float:
        """Return a value's distance from the top, in percent."""
        bottom, *_, top = self.y_ticks
        return round(100 * (top - y) / (top - bottom), 2)

    def line(self, style: str, x: Floats, y: Floats, colour: str | None = None) -> None:
        """Draw through the points, and leave a break at each NaN."""
        path = "".join(f"M{self._points(x[run], y[run])}h0" for run in runs(np.isfinite(y)))
        self.paths.append(Mark(f"line {style}", path, colour))

    def band(
        self, style: str, x: Floats, high: Floats, low: ArrayLike = 0, colour: str | None = None
    ) -> None:
        lows = np.broadcast_to(low, high.shape)
        path = "".join(
            f"M{self._points(x[run], high[run])} {self._points(x[run][::-1], lows[run][::-1])}z"
            for run in runs(np.isfinite(high))
        )
        self.paths.append(Mark(f"band {style}", path, colour))

    def bar(self, style: str, step: int, value: float, title: str) -> None:
        """Draw a bar from zero, between `step` and `step + 1`."""
        top, bottom = sorted((self.down(value), self.down(0)))
        place = self._between(step + (1 - BAR_SHARE) / 2, step + (1 + BAR_SHARE) / 2)
        place += f";top:{top}%;height:{round(bottom - top, 2)}%"
        self.bars.append(Mark(f"{style} below" if value < 0 else style, place, title=title))

    def shade(self, style: str, start: float, end: float) -> None:
        """Shade the whole height, behind everything else."""
        self.shades.append(Mark(style, self._between(start, end)))

    def has(self, style: str) -> bool:
        """Say whether anything is drawn in a style, and so belongs in the key."""
        return any(style in mark.style.split() for mark in self.paths + self.bars + self.shades)

    def _between(self, start: float, end: float) -> str:
        left, right = self.across(start), self.across(end)
        return f"left:{left}%;width:{round(right - left, 2)}%"

    def _points(self, xs: Floats, ys: Floats) -> str:
        return " ".join(
            f"{self.across(x) * SIDE / 100:.0f},{self.down(y) * SIDE / 100:.0f}"
            for x, y in zip(xs.tolist(), ys.tolist(), strict=True)
        )


def round_ticks(low: float, high: float, most: int = 4) -> Ticks:
    """Return ticks at round values that reach from `low` to `high` in about `most` steps."""
    rough = max((high - low) / most, 0.01)
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= rough)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    digits = max(-math.floor(math.log10(step)), 0)
    return {n * step: number(n * step, digits if n else 0) for n in range(first, last + 1)}


def ticks_from_zero(*series: ArrayLike, most: int = 5) -> Ticks:
    values = np.nan_to_num(np.concatenate([np.ravel(each) for each in series]))
    return round_ticks(float(values.min(initial=0)), float(values.max(initial=0)), most)


def day_centres_h(count: int) -> Floats:
    """Return the middle of each of a day's `count` steps, stretched to meet both midnights."""
    centres_h = (np.arange(count) + 0.5) * 24 / count
    centres_h[[0, -1]] = 0, 24
    return centres_h


def colours(count: int) -> list[str]:
    if count <= len(PALETTE):
        return [PALETTE[n] for n in sorted(FIRST_CHOICES[:count])]
    shades = ("{}", "color-mix(in oklab, {} 65%, black)", "color-mix(in oklab, {} 55%, white)")
    rounds = math.ceil(count / len(PALETTE))
    return [shade.format(colour) for colour in PALETTE for shade in shades[:rounds]][:count]


def runs(flags: ArrayLike) -> list[slice]:
    """Return each stretch of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]
