"""The latest finished day: against its pattern, and as a mixture."""

from typing import Final

import numpy as np

from dayshape.arrays import SLOT_CENTRES_H
from dayshape.patterns.mixture import fit_mixtures
from dayshape.patterns.model import QUARTERS_PER_DAY, PatternMethod
from dayshape.report.calendar import measured_kw
from dayshape.report.facts import Past
from dayshape.report.patterns import PatternView
from dayshape.report.plot import Plot, day_centres_h, runs, ticks_from_zero
from dayshape.report.words import long_date, number

# An incomplete day gives way to a complete one that is at most this much older.
LOOK_BACK_DAYS: Final = 7
QUARTERS_H: Final = day_centres_h(QUARTERS_PER_DAY)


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

    def mixture(self, method: PatternMethod) -> tuple[Plot, int]:
        """Return the picture, and the number of its bells."""
        fit = fit_mixtures(self._table.imports_w, self._table.step_h, method)
        used = fit.weights[0] > 0
        weights, means_h, sigmas_h = np.stack([fit.weights, fit.means_h, fit.sigmas_h])[:, 0, used]
        bells = np.exp(-(((SLOT_CENTRES_H[:, None] - means_h) / sigmas_h) ** 2) / 2) / sigmas_h
        bells_kw = (bells * weights * fit.energy_kwh[0] / np.sqrt(2 * np.pi)).T
        flat_kw = float((1 - weights.sum()) * fit.energy_kwh[0] / 24)
        imports_kw, total_kw = self._power_kw.clip(min=0), flat_kw + bells_kw.sum(axis=0)
        plot = Plot("The day as a sum of bell curves", ticks_from_zero(imports_kw, total_kw))
        plot.band("used", QUARTERS_H, imports_kw)
        for bell_kw in bells_kw:
            visible = bell_kw > 0.002 * bell_kw.max()
            plot.band("bell", SLOT_CENTRES_H, np.where(visible, flat_kw + bell_kw, np.nan), flat_kw)
        plot.line("expected", SLOT_CENTRES_H, total_kw)
        return plot, len(bells_kw)
