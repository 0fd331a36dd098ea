"""History and a model in; the forecasts for today and the next two days out."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import Final

import msgspec
import numpy as np

from dayshape.analysis.accuracy import SCORED_DAYS, Scores
from dayshape.analysis.hourly import hourly_days
from dayshape.analysis.issuing import (
    CLEARLY_EMPTY,
    draft_day,
    expected_weather,
    published,
    readings_until,
    unleaned_kwh,
)
from dayshape.analysis.lately import DAYS_AHEAD, load_lately, so_far
from dayshape.analysis.likely import likely_pattern
from dayshape.analysis.model import Model
from dayshape.analysis.table import DayTable
from dayshape.config.schema import Home
from dayshape.demand.blocks import MIN_KNOWN_HOURS
from dayshape.demand.days import HOURS, Flags, Floats, by_quarter
from dayshape.demand.draft import Draft
from dayshape.demand.predict import predict
from dayshape.demand.rules import KNOWN_WEATHER
from dayshape.demand.situations import Situations, situations
from dayshape.demand.today import correct
from dayshape.errors import UserError
from dayshape.records.forecasts import (
    ISSUES,
    Forecast,
    Issue,
    IssuedForecast,
    Outlook,
    WeatherBasis,
)
from dayshape.storage.history import History

# A forecast made later than this after its hour has seen too much weather to be scored as one.
STORING_HOURS: Final = 6
NOON: Final = 12


@dataclass(frozen=True)
class Hindcast:
    """What was expected of each day at its midnight. NaN where there was nothing to go on."""

    hourly_kwh: Floats  # (days, 24) by wall-clock hour: 0 if skipped, doubled if repeated
    baseline_kwh: Floats  # (days,), the 7-day mean
    class_edges_kwh: Floats  # (days, 3), always known
    empty: Flags  # (days,), whether the house seemed empty, as judged when the day was over


def hindcast(table: DayTable, home: Home, model: Model) -> Hindcast:
    """Forecast every day of the table from the days before it and its observed weather."""
    days = hourly_days(table, home.country)
    seen = situations(days, np.arange(len(days)), ahead_h=0)
    informed = seen.known_days > 0
    # A starter's classes need a level, which the first day has to take from itself.
    own_kwh = np.nan_to_num(HOURS * np.stack([days.kwh, np.abs(days.kwh)], axis=1))
    own_kwh = own_kwh.sum(axis=2) / np.maximum(np.isfinite(days.kwh).sum(axis=1), 1)[:, None]
    seen = replace(seen, usual_kwh=np.where(informed[:, None], seen.usual_kwh, own_kwh))
    prediction = predict(model.demand, seen, expected_weather(days))
    length_h = np.where(informed[:, None], days.length_h, np.nan)
    return Hindcast(
        hourly_kwh=prediction.hourly_kwh * length_h,
        baseline_kwh=(seen.baseline_kwh * length_h).sum(axis=1),
        class_edges_kwh=prediction.class_edges_kwh,
        empty=np.r_[seen.empty_day[1:] >= CLEARLY_EMPTY, False],
    )


def outlook(history: History, home: Home, model: Model, now: datetime) -> Outlook:
    return _Forecaster(history, home, model, now).outlook()


class _Forecaster:
    """The state of one run. `lead` counts days from today."""

    def __init__(self, history: History, home: Home, model: Model, now: datetime) -> None:
        self.model = model
        self.now = now.astimezone(home.timezone).replace(microsecond=0)
        self.days, self.table, self.newest_table = load_lately(history, home, self.now)
        self.today = len(self.days) - DAYS_AHEAD - 1
        self.weather = expected_weather(self.days)
        stored = history.issued_forecasts(self.now.date() - timedelta(days=SCORED_DAYS))
        self.scores = {
            issue: Scores(stored, issue, self.days, self.now.toordinal()) for issue in ISSUES
        }

    def outlook(self) -> Outlook:
        today, *later = self._situations()
        accuracy = {issue: scores.accuracy() for issue, scores in self.scores.items()}
        return Outlook(
            days=[self._today(today), *map(self._coming, later)],
            accuracy={issue: scored for issue, scored in accuracy.items() if scored},
            to_store=[
                self._to_store(issue, seen)
                for issue, lead, hour in zip(ISSUES, (0, 1), (0, NOON), strict=True)
                if 0 <= self.now.hour - hour < STORING_HOURS
                and (seen := self._situation(lead, hour)).known_days[0]
            ],
        )

    def _situations(self) -> list[Situations]:
        """Return today as seen at midnight, and later days as seen from today's last readings."""
        read_hours = np.flatnonzero(np.isfinite(self.days.kwh[self.today, : self.now.hour]))
        hour = int(read_hours[-1]) + 1 if len(read_hours) else 0
        later = [self._situation(lead, hour) for lead in range(1, DAYS_AHEAD + 1)]
        # Once residents are back, the rest of today is no longer an empty house's.
        seen = [self._situation(0, 0, most_empty=float(later[0].empty_now[0])), *later]
        informed = [each for each in seen if each.known_days[0]]
        if not informed:
            raise UserError(
                f"There are too few meter readings to forecast from: it takes {MIN_KNOWN_HOURS} "
                "hours of one day. Import some with `dayshape import`, or let `dayshape run` "
                "collect them."
            )
        # On a home's first day, one of the two viewpoints may have too few hours behind it.
        return [each if each.known_days[0] else replace(informed[0], row=each.row) for each in seen]

    def _situation(self, lead: int, hour: int, most_empty: float = 1.0) -> Situations:
        seen = situations(self.days, np.array([self.today + lead]), lead * HOURS - hour, most_empty)
        # Where weather has only just begun to arrive, today's is the one to compare with.
        unknown = np.isnan(seen.recent_weather)
        scarce = np.average(unknown[0], axis=0, weights=seen.recent_weights[0]) > 1 - KNOWN_WEATHER
        stand_in = np.where(unknown & scarce, self.weather[self.today], seen.recent_weather)
        # The basis changes with today's readings, not at the next midnight.
        has_readings = self.table.known.any()
        exports = self.days.exports[[self.today]] if has_readings else seen.exports
        return replace(seen, recent_weather=stand_in, exports=exports)

    def _draft(self, seen: Situations) -> Draft:
        prediction = predict(self.model.demand, seen, self.weather[seen.row])
        scores = self.scores["midnight" if seen.row[0] == self.today else "noon"]
        return draft_day(self.days, seen, prediction, 0, scores.lean())

    def _whole_day(self, seen: Situations) -> Draft:
        draft = self._draft(seen)
        draft.add_extra(self.days.extra_kwh[seen.row[0]], self.days.length_h[seen.row[0]])
        return draft

    def _coming(self, seen: Situations) -> Forecast:
        return self._publish(self._whole_day(seen), seen)

    def _today(self, seen: Situations) -> Forecast:
        draft, used = self._draft(seen), so_far(self.days, self.table, self.now)
        length_h = self.days.length_h[self.today]
        correct(draft, self.model.demand, used, length_h, seen.hour_spread_kwh[0])
        draft.add_extra(self.days.extra_kwh[self.today] - used.extra_kwh.sum(), used.open_h)
        unknown_h = np.maximum(length_h - used.known_h, 1e-9)
        remaining_kwh = (draft.hourly_kwh - used.energy_kwh) @ (used.open_h / unknown_h)
        return msgspec.structs.replace(
            self._publish(draft, seen),
            used_kwh=round(float(used.energy_kwh.sum()), 3),
            remaining_kwh=round(float(remaining_kwh), 3),
        )

    def _publish(self, draft: Draft, seen: Situations) -> Forecast:
        forecast = published(
            draft,
            self.days,
            seen,
            0,
            issued_at=self.now,
            weather=self._weather_source(int(seen.row[0])),
            model_id=self.model.id,
        )
        forecast.readings_until = readings_until(self.days, self.today)
        forecast.pattern, forecast.pattern_name = likely_pattern(
            self.model.patterns, self.newest_table, draft.hourly_kwh
        )
        return forecast

    def _weather_source(self, row: int) -> WeatherBasis:
        forecast = by_quarter(self.table.weather_forecast[row - len(self.days)].astype(np.float64))
        to_come = forecast[0, self.now.hour // 6 if row == self.today else 0 :]
        if np.isfinite(to_come).any(axis=1).mean() >= 0.5:
            return "forecast"
        return "recent" if np.isfinite(self.weather[row]).any() else "none"

    def _to_store(self, issue: Issue, seen: Situations) -> IssuedForecast:
        draft, row = self._whole_day(seen), seen.row[0]
        low_kwh, high_kwh = draft.range_kwh()
        return IssuedForecast(
            date=date.fromordinal(self.days.ordinal[row]),
            issued=issue,
            energy_kwh=round(draft.total_kwh, 3),
            low_kwh=round(low_kwh, 3),
            high_kwh=round(high_kwh, 3),
            baseline_kwh=round(float(seen.baseline_kwh[0] @ self.days.length_h[row]), 3),
            model_kwh=round(unleaned_kwh(draft), 3),
        )
