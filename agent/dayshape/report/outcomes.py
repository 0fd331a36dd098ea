"""Looking back: how the forecasts fared beside the 7-day mean, and what a battery would save."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np

from dayshape.analysis.forecasts import SCORED_DAYS, accuracy, stored_kwh
from dayshape.analysis.savings import Case
from dayshape.arrays import Floats
from dayshape.forecast.series import Series
from dayshape.records.results import Accuracy
from dayshape.report.facts import Past
from dayshape.report.plot import Plot, Ticks, ticks_from_zero
from dayshape.report.words import day_month, number

LEAST_DAYS: Final = 3


class TrackRecord(NamedTuple):
    accuracy: Accuracy
    is_replay: bool  # worked out now, for want of forecasts that were stored at the time
    plot: Plot


def track_record(past: Past) -> TrackRecord | None:
    days, expected = past.recent.series()[-SCORED_DAYS:], past.expected[-SCORED_DAYS:]
    replayed_kwh = np.column_stack([expected.hourly_kwh.sum(axis=1), expected.baseline_kwh])
    for said_kwh in (stored_kwh(past.issued, "midnight", days), replayed_kwh):
        errors = accuracy(said_kwh, days.totals_kwh)
        if errors and errors.days >= LEAST_DAYS:
            return TrackRecord(errors, said_kwh is replayed_kwh, _record_plot(days, said_kwh))
    return None


def _record_plot(days: Series, said_kwh: Floats) -> Plot:
    dates, every = [days.date_of(row) for row in range(len(days))], -(-len(days) // 4)
    labelled = range(every // 2, len(days), every)
    x_ticks: Ticks = {n + 0.5: f"{dates[n].day} {dates[n]:%b}" for n in labelled}
    description = "Each recent day's use, its forecast and the 7-day mean"
    y_ticks = ticks_from_zero(days.totals_kwh, said_kwh)
    plot = Plot(description, y_ticks, "kWh a day", (0, len(days)), x_ticks)
    for step, (day, kwh) in enumerate(zip(dates, days.totals_kwh.tolist(), strict=True)):
        if np.isfinite(kwh):
            plot.bar("used", step, kwh, f"{day_month(day)}, {number(kwh)} kWh")
    plot.line("baseline", np.arange(len(days)) + 0.5, said_kwh[:, 1])
    plot.line("expected", np.arange(len(days)) + 0.5, said_kwh[:, 0])
    return plot


def savings_plot(cases: Sequence[Case]) -> Plot:
    """Draw one tariff's savings against the battery's size."""
    sizes_kwh = np.unique([case.battery_kwh for case in cases])
    plot = Plot(
        "What a battery would have saved, by its size",
        ticks_from_zero([case.saving for case in cases]),
        f"{cases[0].currency or 'Money'} saved, by the battery's size in kWh",
        (0, sizes_kwh[-1]),
        {size_kwh: f"{size_kwh:g}" for size_kwh in sizes_kwh.tolist()},
    )
    for style, control in (("expected", "planned"), ("baseline", "self-use")):
        savings = [case.saving for case in cases if case.control in ("none", control)]
        plot.line(style, sizes_kwh, np.array(savings))
    return plot
