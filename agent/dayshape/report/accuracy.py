"""How recent forecasts fared, beside the 7-day mean."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Final

import numpy as np

from dayshape.analysis.forecasts import SCORED_DAYS, accuracy
from dayshape.forecast.issue import hindcast
from dayshape.records.forecasts import Accuracy, IssuedForecast
from dayshape.report.facts import Facts, Past
from dayshape.report.plot import Plot, Tick, ticks_from_zero
from dayshape.report.words import day_month, number

LEAST_DAYS: Final = 3
TELLING_DAYS: Final = 14


@dataclass(frozen=True)
class TrackRecord:
    accuracy: Accuracy
    is_replay: bool  # worked out now, for want of forecasts that were stored at the time
    plot: Plot

    @property
    def is_short(self) -> bool:
        return self.accuracy.days < TELLING_DAYS


def track_record(facts: Facts, past: Past) -> TrackRecord | None:
    days = past.recent.series(facts.home.country)
    end = past.reports[-1].date + timedelta(days=1)

    def scored(forecasts: list[IssuedForecast], *, is_replay: bool) -> TrackRecord | None:
        errors = accuracy(forecasts, "midnight", days, end)
        if errors is None or errors.days < LEAST_DAYS:
            return None
        return TrackRecord(errors, is_replay, _plot(past, days.totals_kwh.tolist(), forecasts))

    return scored(past.issued, is_replay=False) or scored(_replay(facts, past), is_replay=True)


def _replay(facts: Facts, past: Past) -> list[IssuedForecast]:
    expected = hindcast(facts.model.forecaster(), past.recent.series(facts.home.country))
    pairs = np.column_stack([expected.hourly_kwh.sum(axis=1), expected.baseline_kwh])
    return [
        IssuedForecast(past.recent.date_of(row), "midnight", kwh, kwh, kwh, baseline_kwh, kwh)
        for row, (kwh, baseline_kwh) in enumerate(pairs.tolist())
        if np.isfinite(kwh + baseline_kwh)
    ]


def _plot(past: Past, totals_kwh: list[float], forecasts: list[IssuedForecast]) -> Plot:
    actual_kwh = totals_kwh[-SCORED_DAYS:]
    count = len(actual_kwh)
    first = past.reports[-count].date
    forecast_kwh, baseline_kwh = np.full((2, count), np.nan)
    for made in forecasts:
        if made.issued == "midnight" and 0 <= (step := (made.date - first).days) < count:
            forecast_kwh[step], baseline_kwh[step] = made.energy_kwh, made.baseline_kwh
    dates = [first + timedelta(days=step) for step in range(count)]
    every = -(-count // 4)
    plot = Plot(
        "Each recent day's use, its forecast and the 7-day mean",
        "kWh a day",
        (0, count),
        [Tick(n + 0.5, f"{dates[n].day} {dates[n]:%b}") for n in range(every // 2, count, every)],
        ticks_from_zero(actual_kwh, forecast_kwh, baseline_kwh),
    )
    for step, (day, kwh) in enumerate(zip(dates, actual_kwh, strict=True)):
        if np.isfinite(kwh):
            plot.bar("used", step, kwh, f"{day_month(day)}, {number(kwh)} kWh")
    centres = np.arange(count) + 0.5
    plot.line("baseline", centres, baseline_kwh)
    plot.line("expected", centres, forecast_kwh)
    return plot
