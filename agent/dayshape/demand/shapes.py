"""Signals for a day's curve: reasons for each hour to differ from the recent profile, in kWh."""

import numpy as np

from dayshape.demand.days import HOURS, TINY_KWH, Floats
from dayshape.demand.evidence import Evidence, mix
from dayshape.demand.model import SHAPE_SIGNALS


def shape_signals(seen: Evidence) -> Floats:
    """Return (n, 24, signals)."""
    signals = _recent_profiles(seen) | _days_alike(seen)
    return np.stack([signals[name] for name in SHAPE_SIGNALS], axis=2)


def _recent_profiles(seen: Evidence) -> dict[str, Floats]:
    profile, spread, on_the_clock = seen.profile_kwh, seen.hour_spread_kwh, seen.blocks.on_the_clock
    above = on_the_clock(seen.recent_kwh) - profile[:, None]
    capped = above.clip(-spread[:, None], spread[:, None])
    short = mix(above, seen.weights(4))
    # A heater's hours repeat from one day to the next, and a cooker's do not.
    weights = seen.weights(20)
    repeats = mix(capped[:, 1:] * capped[:, :-1], weights[:, :-1])
    repeats /= mix(capped**2, weights) + TINY_KWH**2
    last_hour = (above[:, 0, seen.blocks.hour - 1] * seen.fresh)[:, None]
    return {
        "last_days_capped": mix(capped, seen.weights(2.5)),
        "last_days_repeating": _smoothed(repeats).clip(min=0) * mix(above, seen.weights(2)),
        "short": short,
        "short_smoothed": _smoothed(short),
        "long": mix(above, seen.weights(45)),
        "neighbours": _smoothed(_smoothed(_smoothed(profile))) - profile,
        "neighbours_spread": _smoothed(spread) - spread,
        "base_load": seen.base_load_change_kw(14)[:, None] * np.ones(HOURS),
        "last_hour": last_hour * 0.4 ** np.arange(HOURS),
        "last_hour_lasting": last_hour * 0.85 ** np.arange(HOURS),
    }


def _days_alike(seen: Evidence) -> dict[str, Floats]:
    everyday = seen.past_relevance * seen.past.fading(45)
    mean_kwh = mix(seen.past_kwh, everyday / (everyday.sum(axis=1)[:, None] + 1e-300))
    above = seen.past_kwh - mean_kwh[:, None]
    spread = seen.hour_spread_kwh[:, None]

    def apart(kwh: Floats, weights: Floats, doubt: float) -> Floats:
        return mix(kwh, weights / (weights.sum(axis=1)[:, None] + doubt))

    same_weekday = everyday * seen.same_weekday(seen.rows)
    capped = above.clip(-spread, spread)
    similar = apart(above, seen.similar, 0.5)
    return {
        "same_weekday_capped": apart(
            capped - apart(capped, everyday, 1e-9)[:, None], same_weekday, 2
        ),
        "same_weekday_smoothed": _smoothed(apart(above, same_weekday, 2)),
        "same_part_of_week": apart(above, everyday * seen.same_part_of_week(seen.rows), 2),
        "similar_days": similar,
        "similar_days_smoothed": _smoothed(similar),
    }


def _smoothed(hourly: Floats) -> Floats:
    return (np.roll(hourly, 1, axis=1) + hourly + np.roll(hourly, -1, axis=1)) / 3
