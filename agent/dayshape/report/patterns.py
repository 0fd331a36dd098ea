"""The model's patterns as the page shows them. Only this file reads a `PatternModel`."""

from collections import Counter
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from dayshape.analysis.profiles import scale_to_model
from dayshape.arrays import Floats
from dayshape.patterns.model import WEEKDAYS, Pattern, PatternModel
from dayshape.report.facts import Past
from dayshape.report.plot import SIDE, Plot, day_centres_h, day_plot, ticks_from_zero
from dayshape.report.words import listed, sentence

# Cool to warm, for the lightest day to the heaviest. Neighbours differ in lightness too.
PALETTE: Final = (
    *("#8ec9f2", "#3f7fd9", "#1b8f96", "#6fd0b0", "#3f9447", "#b3cf55"),
    *("#f2c53d", "#ee8a2f", "#d4453e", "#f29bb8", "#b8489c", "#7a55c7"),
)
# The order in which they come into use, so that a few patterns get the most distinct ones.
FIRST_CHOICES: Final = (1, 7, 3, 10, 6, 8, 0, 4, 11, 9, 2, 5)


@dataclass(frozen=True)
class PatternView:
    id: int
    name: str
    colour: str
    energy_kwh: float
    days: int  # of those on the page
    share: float
    habit: str | None
    mean_kw: Floats
    low_kw: Floats
    high_kw: Floats

    def draw(self, plot: Plot) -> Plot:
        hours = day_centres_h(len(self.mean_kw))
        plot.band("spread", hours, self.high_kw, self.low_kw, self.colour)
        plot.line("mean", hours, self.mean_kw, self.colour)
        return plot


class Tree(NamedTuple):
    leaves: list[PatternView]  # from the top
    path: str


def view_patterns(model: PatternModel, past: Past) -> dict[int, PatternView]:
    """Return the patterns by id, lightest first. A starter's are scaled to the home."""
    to_kw = 1 / scale_to_model(model, past.recent) / 1000
    counts = Counter(report.pattern for report in past.reports if report.pattern is not None)
    patterns = sorted(model.patterns, key=lambda pattern: pattern.energy_kwh)
    views = {}
    for pattern, colour in zip(patterns, colours(len(patterns)), strict=True):
        mean_kw, spread_kw = np.array([pattern.mean_w, pattern.spread_w]) * to_kw
        views[pattern.id] = PatternView(
            id=pattern.id,
            name=sentence(pattern.name),
            colour=colour,
            energy_kwh=float(mean_kw.mean()) * 24,
            days=counts[pattern.id],
            share=counts[pattern.id] / max(counts.total(), 1),
            # Other homes' habits say nothing of this one's.
            habit=None if model.reference_w else _habit(pattern),
            mean_kw=mean_kw,
            low_kw=np.maximum(mean_kw - spread_kw, 0),
            high_kw=mean_kw + spread_kw,
        )
    return views


def colours(count: int) -> list[str]:
    if count <= len(PALETTE):
        return [PALETTE[n] for n in sorted(FIRST_CHOICES[:count])]
    shades = ("{}", "color-mix(in oklab, {} 65%, black)", "color-mix(in oklab, {} 55%, white)")
    rounds = -(-count // len(PALETTE))
    return [shade.format(colour) for colour in PALETTE for shade in shades[:rounds]][:count]


def portraits(views: dict[int, PatternView]) -> list[tuple[PatternView, Plot]]:
    """Draw each pattern, all on one scale."""
    y_ticks = ticks_from_zero(*(view.high_kw for view in views.values()), most=4)
    return [
        (view, view.draw(day_plot(f"Power through a day of this kind: {view.name}", y_ticks)))
        for view in views.values()
    ]


def family_tree(model: PatternModel, views: dict[int, PatternView]) -> Tree:
    """Lay the dendrogram out with its leaves down the left side."""
    members = [[n] for n in range(len(model.patterns))]
    for merge in model.merges:
        members.append(members[merge.left] + members[merge.right])
    order = members[-1]
    tallest = max((merge.height for merge in model.merges), default=0) or 1
    joints = [(0.0, (order.index(n) + 0.5) / len(order) * SIDE) for n in range(len(order))]
    path = ""
    for merge in model.merges:
        (x1, y1), (x2, y2) = joints[merge.left], joints[merge.right]
        x = max(merge.height / tallest * SIDE, x1, x2)
        joints.append((x, (y1 + y2) / 2))
        path += f"M{x1:.0f},{y1:.0f}H{x:.0f}V{y2:.0f}H{x2:.0f}"
    return Tree([views[model.patterns[n].id] for n in order], path)


def _habit(pattern: Pattern) -> str | None:
    days, when = set(pattern.weekdays), []
    if days == set(WEEKDAYS[5:]):
        when.append("at weekends")
    elif len(days) >= 3 and days <= set(WEEKDAYS[:5]):
        when.append("on weekdays")
    elif days:
        when.append("on " + listed([f"{day}s" for day in pattern.weekdays]))
    if pattern.season:
        when.append(f"{'from' if ' to ' in pattern.season else 'in'} {pattern.season}")
    return f"Most often {', '.join(when)}" if when else None
