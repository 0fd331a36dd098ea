"""The patterns as the page shows them, and the latest day against its own and as a mixture."""

from collections import Counter
from typing import Final

import numpy as np

from dayshape.analysis.table import scale_to_model
from dayshape.arrays import SLOT_CENTRES_H
from dayshape.patterns.mixture import fit_mixtures
from dayshape.patterns.model import QUARTERS_PER_DAY, WEEKDAYS, Method, Pattern, PatternModel
from dayshape.report.past import Past, measured_kw
from dayshape.report.plot import SIDE, Plot, colours, day_centres_h, runs, ticks_from_zero
from dayshape.report.words import listed, long_date, number, sentence

# An incomplete day gives way to a complete one that is at most this much older.
LOOK_BACK_DAYS: Final = 7
QUARTERS_H: Final = day_centres_h(QUARTERS_PER_DAY)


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


class LatestDay:
    def __init__(self, past: Past, patterns: dict[int, PatternView]) -> None:
        newest = past.days[::-1][: len(past.recent)]
        judged = [day for day in newest[:LOOK_BACK_DAYS] if day.report.pattern is not None]
        self.day = (judged or [d for d in newest if d.report.energy_kwh is not None] or newest)[0]
        self.report = self.day.report
        self.pattern = None if self.report.pattern is None else patterns[self.report.pattern]
        row = past.recent.row_of(self.report.date)
        self._table = past.recent.rows(row, row + 1)
        self._power_kw = measured_kw(self._table, QUARTERS_PER_DAY)[0]
        self.has_shape = np.isfinite(self._power_kw).any()

    def peak(self) -> str:
        hour, quarter = divmod(int(np.nanargmax(self._power_kw)), 4)
        return f"{number(float(np.nanmax(self._power_kw)))} kW at {hour:02}:{15 * quarter:02}"

    def plot(self) -> Plot:
        y_ticks = ticks_from_zero(self._power_kw, self.pattern.high_kw if self.pattern else [])
        plot = Plot(f"Power through {long_date(self.report.date)}", y_ticks)
        for run in runs(np.isnan(self._power_kw) & (self._table.length[0, ::3] > 0)):
            plot.shade("gap", run.start / 4, run.stop / 4)
        if self.report.unusual_hours:
            plot.shade("odd", *self.report.unusual_hours)
        if self.pattern:
            self.pattern.draw(plot)
        plot.line("measured", QUARTERS_H, self._power_kw)
        return plot

    def mixture(self, method: Method) -> tuple[Plot, int]:
        """Return the picture, and the number of its bells."""
        fit = fit_mixtures(self._table.imports_w, self._table.step_h, method)
        flat_w, bells_w = fit.components_w(0)
        flat_kw, bells_kw = flat_w / 1000, bells_w / 1000
        imports_kw, total_kw = self._power_kw.clip(min=0), flat_kw + bells_kw.sum(axis=0)
        plot = Plot("The day as a sum of bell curves", ticks_from_zero(imports_kw, total_kw))
        plot.band("used", QUARTERS_H, imports_kw)
        for bell_kw in bells_kw:
            visible = bell_kw > 0.002 * bell_kw.max()
            plot.band("bell", SLOT_CENTRES_H, np.where(visible, flat_kw + bell_kw, np.nan), flat_kw)
        plot.line("expected", SLOT_CENTRES_H, total_kw)
        return plot, len(bells_kw)
