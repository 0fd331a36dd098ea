"""Score a replay beside the simple rules of thumb that it has to beat."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from dayshape.demand.days import Floats
from dayshape.demand.ranks import class_of
from dayshape.demand.situations import hourly_means
from dayshape.training.backtest import AHEAD_H, Replay

OURS: Final = "dayshape"
WEEK: Final = "7-day mean"
BASELINE_DAYS: Final = {WEEK: 7, "30-day mean": 30, "yesterday": 1}


@dataclass(frozen=True)
class Score:
    daily_mae_kwh: float
    hourly_rmse_kwh: float
    bias_kwh: float
    class_right: float  # share of days


@dataclass(frozen=True)
class Scorecard:
    days: int
    by_method: dict[str, Score]
    in_range: float  # share of days
    commonest_class: float  # share of days


def score(replay: Replay) -> Scorecard | None:
    """Score the days on which every hour is known, or return None if there are none."""
    days, lead = replay.days, int(replay.issued == "noon")
    rows = np.arange(len(days))[-len(replay.forecasts) :]
    length_h = days.length_h[rows]
    curves = {OURS: replay.hourly_kwh} | {
        name: hourly_means(days, AHEAD_H[replay.issued], count)[rows - lead] * length_h
        for name, count in BASELINE_DAYS.items()
    }
    actual = np.where(length_h > 0, days.kwh[rows] * length_h, 0)
    scored = np.isfinite(actual + curves[WEEK]).all(axis=1)
    if not scored.any():
        return None
    actual = actual[scored]
    total = actual.sum(axis=1)
    edges = np.array([made.class_edges_kwh for made in replay.forecasts])[scored]
    low, high = np.array([(made.low_kwh, made.high_kwh) for made in replay.forecasts])[scored].T
    classes = class_of(total, edges)

    def judge(curve: Floats) -> Score:
        missed = curve - actual
        return Score(
            daily_mae_kwh=float(np.abs(missed.sum(axis=1)).mean()),
            hourly_rmse_kwh=float(np.sqrt((missed**2).mean())),
            bias_kwh=float(missed.sum(axis=1).mean()),
            class_right=float((class_of(curve.sum(axis=1).round(3), edges) == classes).mean()),
        )

    return Scorecard(
        days=len(total),
        by_method={name: judge(curve[scored]) for name, curve in curves.items()},
        in_range=float(((low <= total) & (total <= high)).mean()),
        commonest_class=float(np.bincount(classes).max() / len(classes)),
    )
