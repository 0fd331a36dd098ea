"""The signals that a model weighs. Each is in kWh, so that weights carry over between homes.

To add one, compute it here, name it in `model.TOTAL_SIGNALS` or `model.SHAPE_SIGNALS`, and
rebuild the starter model.
"""

from typing import Final

import numpy as np

from dayshape.demand.days import HOURS, Floats, Ints
from dayshape.demand.evidence import Evidence, mix
from dayshape.demand.model import SHAPE_SIGNALS, TOTAL_SIGNALS, WEEKDAYS
from dayshape.demand.recent import weighted_mean, weighted_quantile

QUIET_HOURS: Final = 6


def total_signals(seen: Evidence) -> Floats:
    """Return (n, signals): reasons for the day's total to differ from the recent level."""
    signals = _latest_days(seen) | _latest_hours(seen) | _calendar(seen)
    return np.stack([signals[name] for name in TOTAL_SIGNALS], axis=1)


def _latest_days(seen: Evidence) -> dict[str, Floats]:
    recent, level, spread = seen.recent, seen.level_kwh, seen.spread_kwh
    # A day that counts for nothing in the level must not come back in through these.
    counts = recent.relevance(seen.empty_now)[:, :2]
    last, before_last = ((recent.total_kwh[:, :2] - level[:, None]) * counts).T
    median = weighted_quantile(recent.total_kwh, seen.weights(10), 0.5) - level
    similar = weighted_quantile(seen.past.total_kwh, seen.similar, 0.5) - level
    found = seen.similar.sum(axis=1)
    return {
        "last_day": last,
        "last_day_capped": last.clip(-spread, spread),
        "last_day_shortfall": np.minimum(last - median * counts[:, 0], 0),
        "day_before": before_last,
        "short_median": weighted_quantile(recent.total_kwh, seen.weights(2.5), 0.5) - level,
        "median": median,
        "long_mean": weighted_mean(recent.total_kwh, seen.weights(20)) - level,
        "similar_days": similar * found / (found + 0.2),
        "empty": seen.empty_now * recent.empty[:, 0] * last,
    }


def _latest_hours(seen: Evidence) -> dict[str, Floats]:
    kwh, hour, spread = seen.recent_kwh, seen.blocks.hour, seen.spread_kwh
    above = kwh[:, 0] - mix(kwh, seen.weights(7))
    usual_stray = np.roll(seen.hour_spread_kwh, -hour, axis=1)
    capped = 2 * above.clip(-usual_stray, usual_stray)

    def over(values: Floats, first: int, last: int) -> Floats:
        # The root keeps short and long stretches about equally noisy.
        stretch: Floats = values[:, first:last].sum(axis=1) * np.sqrt(HOURS / (last - first))
        return stretch

    def change(by_block: Floats) -> Floats:
        daily_kwh = HOURS * by_block[seen.recent.block]
        return daily_kwh[:, 0] - weighted_mean(daily_kwh, seen.weights(5))

    signals = {
        "last_hour": over(above, 23, 24),
        "last_hours_capped": over(capped, 21, 24),
        "late_hours_capped": over(capped, 17, 21),
        "middle_hours": over(above, 9, 17),
        "early_hours_capped": over(capped, 0, 6),
        "base_load": change(np.sort(seen.blocks.kwh)[:, :QUIET_HOURS].mean(axis=1)),
        "late_base_load": change(seen.blocks.kwh[:, 18:].min(axis=1)).clip(-2 * spread, 2 * spread),
    }
    return {name: signal * seen.fresh for name, signal in signals.items()}


def _calendar(seen: Evidence) -> dict[str, Floats]:
    days, rows, scale = seen.days, seen.rows, seen.scale_kwh
    around = np.abs(seen.past.total_kwh - seen.surprise_kwh)
    around = np.where(seen.past.exports[:, None], scale[:, None], around + 0.01 * scale[:, None])
    shares = (seen.surprise_kwh / around).clip(-0.6, 0.6)
    # An empty house keeps no weekly routine.
    lived_in_kwh = scale * (1 - seen.empty_now * seen.recent.empty[:, 0])

    def part_of_week(rows: Ints) -> Floats:
        weights = seen.past_relevance * seen.past.fading(40) * seen.same_part_of_week(rows)
        return weighted_mean(shares, weights, doubt=3)

    weekday = seen.past_relevance * seen.past.fading(60) * seen.same_weekday(rows)
    signals = {
        "same_weekday": weighted_mean(shares, weekday, doubt=2),
        "same_part_of_week": part_of_week(rows),
        "last_day_part_of_week": part_of_week(seen.past_row[:, 0]),
        "holiday": days.holiday[rows] & (days.weekday[rows] < 5),
    } | {name: (days.weekday[rows] == n) - 1 / 7 for n, name in enumerate(WEEKDAYS)}
    return {name: share * lived_in_kwh for name, share in signals.items()}


def shape_signals(seen: Evidence) -> Floats:
    """Return (n, 24, signals): reasons for each hour to differ from the recent profile."""
    profile, past = seen.profile_kwh, seen.past
    long = seen.profile(45)
    weights = seen.past_relevance * past.fading(45)
    past_mean = mix(seen.past_kwh, weights / (weights.sum(axis=1)[:, None] + 1e-300))

    def apart(weights: Floats, doubt: float) -> Floats:
        weights = weights / (weights.sum(axis=1)[:, None] + doubt)
        return mix(seen.past_kwh, weights) - past_mean * weights.sum(axis=1)[:, None]

    latest = seen.blocks.on_the_clock(seen.recent_kwh[:, 0]) - profile
    last_hour = latest[:, seen.blocks.hour - 1, None] * seen.fresh[:, None]
    short = seen.profile(4) - profile
    weekday = apart(weights * seen.same_weekday(seen.rows), 2)
    signals = {
        "last_days": seen.profile(1) - profile,
        "short": short,
        "short_smoothed": _smoothed(short),
        "long": long - profile,
        "neighbours": _smoothed(profile) - profile,
        "neighbours_when_new": (_smoothed(profile) - profile) / (weights.sum(axis=1)[:, None] + 1),
        "same_weekday": weekday,
        "same_weekday_smoothed": _smoothed(weekday),
        "same_part_of_week": apart(weights * seen.same_part_of_week(seen.rows), 2),
        "similar_days": apart(seen.similar, 0.5),
        "last_hour": last_hour * 0.4 ** np.arange(HOURS),
        "last_hour_lasting": last_hour * 0.85 ** np.arange(HOURS),
    }
    return np.stack([signals[name] for name in SHAPE_SIGNALS], axis=2)


def _smoothed(hourly: Floats) -> Floats:
    return (np.roll(hourly, 1, axis=1) + hourly + np.roll(hourly, -1, axis=1)) / 3
