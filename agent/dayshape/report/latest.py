"""The latest day against its pattern, and the mixture that was fitted to it."""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from dayshape.analysis.profiles import MAX_STEP_H, day_profiles
from dayshape.analysis.table import DayTable
from dayshape.arrays import SLOT_CENTRES_H
from dayshape.patterns.mixture import fit_mixtures
from dayshape.patterns.model import QUARTERS_PER_DAY, PatternMethod
from dayshape.records.days import DayReport
from dayshape.records.readings import HOUR_S
from dayshape.report.facts import Past, measured_kw
from dayshape.report.kinds import Kind
from dayshape.report.plot import Plot, day_centres_h, day_plot, ticks_from_zero
from dayshape.report.words import long_date, number

# An incomplete day gives way to a complete one that is at most this much older.
LOOK_BACK_DAYS: Final = 7


class Mixture(NamedTuple):
    plot: Plot
    bells: int
    has_flat: bool


@dataclass(frozen=True)
class Latest:
    report: DayReport
    kind: Kind | None
    # These are None when the readings are too far apart to have a shape.
    plot: Plot | None = None
    peak: str | None = None
    mixture: Mixture | None = None


def latest_day(past: Past, kinds: dict[int, Kind], method: PatternMethod) -> Latest:
    newest = past.reports[::-1][: len(past.recent)]
    judged = [day for day in newest[:LOOK_BACK_DAYS] if day.pattern is not None]
    report = (judged or [day for day in newest if day.energy_kwh is not None] or newest)[0]
    row = past.recent.row_of(report.date)
    day = past.recent.rows(row, row + 1)
    kind = None if report.pattern is None else kinds[report.pattern]
    power_kw = measured_kw(day, QUARTERS_PER_DAY)[0]
    if day.step_s[0] > MAX_STEP_H * HOUR_S or np.isnan(power_kw).all():
        return Latest(report, kind)
    plot = day_plot(
        f"Power through {long_date(report.date)}",
        ticks_from_zero(power_kw, kind.high_kw if kind else []),
    )
    if kind:
        kind.draw(plot)
    plot.line("measured", day_centres_h(len(power_kw)), power_kw)
    hour, quarter = divmod(int(np.nanargmax(power_kw)), 4)
    peak = f"{number(float(np.nanmax(power_kw)))} kW at {hour:02}:{15 * quarter:02}"
    return Latest(report, kind, plot, peak, _mixture(day, method) if kind else None)


def _mixture(day: DayTable, method: PatternMethod) -> Mixture:
    profiles = day_profiles(day)
    fitted = fit_mixtures(profiles.imports_w, profiles.step_h, method)
    used = fitted.weights[0] > 0
    weights, means_h, sigmas_h = (
        values[0, used, None] for values in (fitted.weights, fitted.means_h, fitted.sigmas_h)
    )
    bells = np.exp(-(((SLOT_CENTRES_H - means_h) / sigmas_h) ** 2) / 2) / sigmas_h
    bells_kw = bells * weights * fitted.energy_kwh[0] / np.sqrt(2 * np.pi)
    flat_kw = float((1 - weights.sum()) * fitted.energy_kwh[0] / 24)
    total_kw = flat_kw + bells_kw.sum(axis=0)
    imports_kw = np.maximum(measured_kw(day, QUARTERS_PER_DAY)[0], 0)
    plot = day_plot("The day as a sum of bell curves", ticks_from_zero(imports_kw, total_kw))
    plot.band("used", day_centres_h(len(imports_kw)), imports_kw)
    for bell_kw in bells_kw:
        visible = bell_kw > 0.002 * bell_kw.max()
        plot.band("bell", SLOT_CENTRES_H, np.where(visible, flat_kw + bell_kw, np.nan), flat_kw)
    plot.line("expected", SLOT_CENTRES_H, total_kw)
    return Mixture(plot, len(bells_kw), has_flat=method != "paper")
