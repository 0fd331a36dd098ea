"""The model's patterns as the page shows them: their colours, pictures, habits and family tree."""

from collections import Counter

import numpy as np

from dayshape.analysis.levels import scale_to_model
from dayshape.patterns.model import WEEKDAYS, Pattern, PatternModel
from dayshape.report.facts import Past
from dayshape.report.plot import SIDE, Plot, colours, day_centres_h, ticks_from_zero
from dayshape.report.words import listed, sentence


class PatternView:
    def __init__(self, pattern: Pattern, colour: str, scale: float, days: int) -> None:
        self.id, self.name, self.colour = pattern.id, sentence(pattern.name), colour
        self.days, self.habit = days, _habit(pattern)
        self.mean_kw, spread_kw = np.array([pattern.mean_w, pattern.spread_w]) / scale / 1000
        self.low_kw, self.high_kw = (self.mean_kw - spread_kw).clip(0), self.mean_kw + spread_kw
        self.energy_kwh = float(self.mean_kw.mean()) * 24

    def draw(self, plot: Plot) -> Plot:
        hours = day_centres_h(len(self.mean_kw))
        plot.band("spread", hours, self.high_kw, self.low_kw, self.colour)
        plot.line("mean", hours, self.mean_kw, self.colour)
        return plot


def view_patterns(model: PatternModel, past: Past) -> dict[int, PatternView]:
    """Return the patterns by id, lightest first. A starter's are scaled to the home."""
    scale, days = scale_to_model(model, past.recent), Counter(day.pattern for day in past.reports)
    patterns = sorted(model.patterns, key=lambda pattern: pattern.energy_kwh)
    return {
        pattern.id: PatternView(pattern, colour, scale, days[pattern.id])
        for pattern, colour in zip(patterns, colours(len(patterns)), strict=True)
    }


def portraits(views: dict[int, PatternView]) -> list[tuple[PatternView, Plot]]:
    """Draw each pattern, all on one scale."""
    y_ticks = ticks_from_zero(*(view.high_kw for view in views.values()), most=4)
    return [
        (view, view.draw(Plot(f"Power through a day of this kind: {view.name}", y_ticks)))
        for view in views.values()
    ]


def family_tree(model: PatternModel) -> tuple[list[int], str]:
    """Lay the dendrogram out: the ids of its leaves down the left side, and its branches' path."""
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
    return [model.patterns[n].id for n in order], path


def _habit(pattern: Pattern) -> str:
    days, when = set(pattern.weekdays), []
    if days == set(WEEKDAYS[5:]):
        when.append("at weekends")
    elif len(days) >= 3 and days <= set(WEEKDAYS[:5]):
        when.append("on weekdays")
    elif days:
        when.append("on " + listed([f"{day}s" for day in pattern.weekdays]))
    if pattern.season:
        when.append(f"{'from' if ' to ' in pattern.season else 'in'} {pattern.season}")
    return f"Most often {', '.join(when)}" if when else ""
