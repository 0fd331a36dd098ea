"""Signals for a day's total. Each is in kWh, so that weights carry over between homes.

To add one, compute it here, name it in `model.TOTAL_SIGNALS`, and
rebuild the starter model.
"""

from typing import Final

import numpy as np

from dayshape.demand.averages import weighted_mean, weighted_quantile
from dayshape.demand.days import HOURS, Floats, Ints
from dayshape.demand.evidence import Evidence, mix
from dayshape.demand.model import TOTAL_SIGNALS, WEEKDAYS

# A day counts toward its weekday's habit up to this share of the days around it.
LARGEST_SURPRISE: Final = 1.5


def total_signals(seen: Evidence) -> Floats:
    """Return (n, signals): reasons for the day's total to differ from the recent level."""
    signals = _latest_days(seen) | _latest_hours(seen) | _calendar(seen)
    return np.stack([signals[name] for name in TOTAL_SIGNALS], axis=1)


def _latest_days(seen: Evidence) -> dict[str, Floats]:
    recent, level, spread = seen.recent, seen.level_kwh, seen.spread_kwh
    # A day that counts for nothing in the level must not come back in through these.
    counts = recent.relevance[:, :2]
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

    late_base = HOURS * seen.change(seen.blocks.kwh[:, 18:].min(axis=1), 5)
    signals = {
        "last_hour": over(above, 23, 24),
        "last_hours_capped": over(capped, 21, 24),
        "late_hours_capped": over(capped, 17, 21),
        "middle_hours": over(above, 9, 17),
        "early_hours_capped": over(capped, 0, 6),
        "late_base_load": late_base.clip(-2 * spread, 2 * spread),
    }
    base_load = {"base_load": HOURS * seen.base_load_change_kw(5)}
    return {name: signal * seen.fresh for name, signal in signals.items()} | base_load


def _calendar(seen: Evidence) -> dict[str, Floats]:
    rows, scale = seen.rows, seen.scale_kwh
    around = np.abs(seen.past.total_kwh - seen.surprise_kwh)
    around = np.where(seen.past.exports[:, None], scale[:, None], around + 0.01 * scale[:, None])
    shares = (seen.surprise_kwh / around).clip(-LARGEST_SURPRISE, LARGEST_SURPRISE)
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
        "holiday": seen.holiday,
    } | {name: (seen.kind[rows] == n) - 1 / 7 for n, name in enumerate(WEEKDAYS)}
    return {name: share * lived_in_kwh for name, share in signals.items()}
