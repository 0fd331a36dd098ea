"""The tables of the accuracy benchmark that the scoring tool cannot give."""

from dataclasses import replace
from datetime import date

import msgspec
import numpy as np
import pandas as pd
from dayshape.analysis.hourly import hourly_days
from dayshape.analysis.issuing import draft_day
from dayshape.training.backtest_scores import OURS, WEEK, score
from dayshape.training.demand import train_demand

from dayshape.analysis.forecasts import hindcast
from dayshape.forecast.classes import class_of
from dayshape.forecast.features import situations
from dayshape.forecast.prediction import predict
from dayshape.forecast.today import SoFar, correct
from dayshape.records.forecasts import Announcements
from dayshape.training.backtest import backtest, stand_in_weather

LATER_THAN_DAY = 730
FIRST_HALF_YEAR = 182


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def later_years(homes):
    """Score days on which the signals and their constants were not chosen."""
    rows = {}
    for name, subject in homes.items():
        if len(subject.table) > LATER_THAN_DAY + 100:
            replay = backtest(subject.table, subject.home, subject.starter)
            later = replace(
                replay,
                forecasts=replay.forecasts[LATER_THAN_DAY - 1 :],
                hourly_kwh=replay.hourly_kwh[LATER_THAN_DAY - 1 :],
            )
            card = score(later)
            ours, week = card.by_method[OURS], card.by_method[WEEK]
            rows[name] = {
                "days": card.days,
                "daily_mae": ours.daily_mae_kwh / week.daily_mae_kwh,
                "hourly_rmse": ours.hourly_rmse_kwh / week.hourly_rmse_kwh,
                "in_range": card.in_range,
            }
    table = pd.DataFrame(rows).T
    table.loc["all"] = table.apply(geometric_mean)
    return table


def trained(subject, table, method="default"):
    return train_demand(table, subject.home, subject.starter.demand, method, Announcements())


def during_the_day(homes):
    """Train on each home's first half year, and correct each day of its second at some hours."""
    rows = []
    for subject in homes.values():
        model = trained(subject, subject.table.rows(0, FIRST_HALF_YEAR))
        days = hourly_days(subject.table.rows(0, 2 * FIRST_HALF_YEAR), subject.home.country)
        whole = np.flatnonzero(np.isfinite(days.kwh).all(axis=1) & (days.length_h == 1).all(axis=1))
        seen = situations(days, whole[whole >= FIRST_HALF_YEAR], 0)
        prediction = predict(model, seen, stand_in_weather(days)[0][seen.row])
        actual = days.kwh[seen.row]
        for hour in (6, 12, 18):
            over = 1.0 * (np.arange(24) < hour)
            drafts = [draft_day(days, seen, prediction, n, 0) for n in range(len(seen))]
            for draft, kwh, spread in zip(drafts, actual, seen.hour_spread_kwh, strict=True):
                so_far = SoFar(hour, kwh * over, np.zeros(24), known_h=over, open_h=1 - over)
                correct(draft, model, so_far, np.ones(24), spread)
            before = prediction.hourly_kwh - actual
            after = np.array([draft.hourly_kwh for draft in drafts]) - actual
            low, high = np.array([draft.range_kwh() for draft in drafts]).T
            rows.append(
                {
                    "hour": hour,
                    "day_total": _mae(after) / _mae(before),
                    "hours_left": _mae(after[:, hour:]) / _mae(before[:, hour:]),
                    "next_hour_rmse": np.sqrt(
                        (after[:, hour] ** 2).mean() / (before[:, hour] ** 2).mean()
                    ),
                    "in_range": ((low <= actual.sum(axis=1)) & (actual.sum(axis=1) <= high)).mean(),
                }
            )
    return pd.DataFrame(rows).groupby("hour").agg(geometric_mean)


def _mae(missed_kwh):
    return np.abs(missed_kwh.sum(axis=1)).mean()


def paper_protocol(homes):
    """Train on May alone and classify June and July from observed weather, by either's edges."""
    rows = {}
    for name, subject in homes.items():
        year = subject.table.first_date.year
        may, june, august = (subject.table.row_of(date(year, month, 1)) for month in (5, 6, 8))
        table, tested = subject.table.rows(may, august), slice(june - may, None)
        actual = hourly_days(table).totals_kwh
        totals, edges = {}, {}
        for method in ("paper", "default"):
            demand = trained(subject, subject.table.rows(may, june), method)
            model = msgspec.structs.replace(subject.starter, demand=demand)
            expected = hindcast(table, subject.home, model)
            totals[method], edges[method] = (
                expected.hourly_kwh.sum(axis=1),
                expected.class_edges_kwh,
            )
        totals |= {"yesterday": np.roll(actual, 1), "7-day mean": expected.baseline_kwh}
        for method, by_day in edges.items():
            right = class_of(actual, by_day)[tested]
            rows[name, f"{method} edges"] = {
                **{k: (class_of(kwh, by_day)[tested] == right).mean() for k, kwh in totals.items()},
                "commonest": np.bincount(right).max() / len(right),
            }
    return pd.DataFrame(rows).T
