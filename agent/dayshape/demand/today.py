"""Correct the rest of today by how the hours so far differed from the midnight forecast."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from dayshape.demand.days import HOURS, Floats
from dayshape.demand.draft import Draft
from dayshape.demand.model import TODAY_SIGNALS, DemandModel

# An oven or a car says little about the hours after it, so a miss counts up to this many spreads.
LARGEST_MISS: Final = 2.5
DEEPEST_CUT: Final = 0.8
# The range shrinks as if the hours erred independently: with the root of what is left.
RANGE_NARROWING: Final = 0.5


def today_signals(missed_kwh: Floats, hour_spread_kwh: Floats) -> Floats:
    """Return (n, hours left, signals), each in kWh for the hour that it corrects.

    `missed_kwh` (n, hours so far) is actual minus forecast, or NaN. `hour_spread_kwh` is (n, 24).
    """
    hour = missed_kwh.shape[1]
    so_far, left = hour_spread_kwh[:, :hour], hour_spread_kwh[:, hour:]
    usual = hour_spread_kwh.mean(axis=1)[:, None]
    limit = LARGEST_MISS * np.maximum(so_far, usual)
    missed = np.nan_to_num(missed_kwh).clip(-limit, limit)
    # Quiet night hours are too little evidence to scale the whole day by.
    in_spreads = missed.sum(axis=1)[:, None] / (so_far.sum(axis=1)[:, None] + 6 * usual)
    signals = {
        "last_hour": missed[:, -1:].sum(axis=1)[:, None] * np.ones_like(left),
        "last_hours": missed[:, -4:].sum(axis=1)[:, None] / 4 * np.ones_like(left),
        "so_far": in_spreads * left,
    }
    return np.stack([signals[name] for name in TODAY_SIGNALS], axis=2)


def correction_kw(model: DemandModel, missed_kwh: Floats, hour_spread_kwh: Floats) -> Floats:
    """Return what to add to each of the 24 hours, (n, 24); zero for those that are over."""
    hour = missed_kwh.shape[1]
    gains = np.array([model.today_gains[name] for name in TODAY_SIGNALS]).T[: HOURS - hour]
    left = (today_signals(missed_kwh, hour_spread_kwh) * gains).sum(axis=2)
    return np.pad(left, ((0, 0), (hour, 0)))


@dataclass(frozen=True)
class SoFar:
    """Today until now, by wall-clock hour. Shapes are (24,)."""

    hour: int
    energy_kwh: Floats
    extra_kwh: Floats  # the part of it that was announced
    known_h: Floats
    open_h: Floats  # the time still to come


def correct(
    draft: Draft, model: DemandModel, so_far: SoFar, length_h: Floats, hour_spread_kwh: Floats
) -> None:
    """Put what was measured in place of its forecast, and correct the hours still to come."""
    expected_kw = draft.hourly_kwh / np.where(length_h > 0, length_h, 1)
    judged_h = np.where(so_far.known_h >= 0.5, so_far.known_h, np.nan)
    missed_kw = (so_far.energy_kwh - so_far.extra_kwh) / judged_h - expected_kw
    change_kw = correction_kw(model, missed_kw[None, : so_far.hour], hour_spread_kwh[None])[0]
    if draft.least_kwh == 0:
        change_kw = np.maximum(change_kw, -DEEPEST_CUT * expected_kw)
        draft.least_kwh = float(so_far.energy_kwh.sum())
    unknown_h = (length_h - so_far.known_h).clip(min=0)
    draft.adjust("Used so far, against the forecast", so_far.energy_kwh + expected_kw * unknown_h)
    draft.adjust("Rest of the day, corrected", draft.hourly_kwh + change_kw * so_far.open_h)
    unknown_share = hour_spread_kwh @ unknown_h / (hour_spread_kwh @ length_h)
    draft.errors_kwh = draft.errors_kwh * unknown_share**RANGE_NARROWING
