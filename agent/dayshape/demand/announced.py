"""What residents announce: days away, and extra energy on a date."""

from typing import Final

import numpy as np

from dayshape.demand.days import HOURS, TINY_KWH, Days, Floats, filled, row_before, trailing_mean

USUAL_DAYS: Final = 14
AWAY_DAYS: Final = 28
QUIET_HOURS: Final = 6
# Fridges and pumps cycle, so an empty house averages a little more than its quietest hours.
EMPTY_OVER_QUIET: Final = 1.1


def spent_extra_kwh(days: Days) -> Floats:
    """Return where each announced extra shows in the load, (days, 24): above the usual."""
    if not days.extra_kwh.any():
        return np.zeros_like(days.kwh)
    usual = row_before(trailing_mean(days.kwh, USUAL_DAYS))
    excess = np.nan_to_num(days.kwh - usual).clip(min=0)
    share = days.extra_kwh / np.maximum(excess.sum(axis=1), TINY_KWH)
    spent: Floats = excess * share.clip(0, 1)[:, None]
    return spent


def empty_house_kwh(days: Days, today: int) -> Floats:
    """Return the 24 hours to expect of this house when empty, from the days before `today`.

    Earlier days away show it. Without any, it is the quietest hours of ordinary days.
    """
    rows = np.flatnonzero(np.isfinite(days.kwh[:today]).any(axis=1))[-AWAY_DAYS:]
    if not len(rows):
        return np.zeros(HOURS)
    kwh = filled(days.kwh[rows])
    # Panels go on generating in an empty house, so their hours say nothing about its base load.
    dark = kwh[:, (kwh >= 0).all(axis=0)]
    quiet = np.median(np.sort(dark)[:, :QUIET_HOURS].mean(axis=1)) if dark.size else np.inf
    away = days.kwh[rows[days.away[rows]][-3:]]
    estimate = np.minimum(np.median(kwh, axis=0), EMPTY_OVER_QUIET * quiet)
    # The first and last day of a trip are often partly at home: the lower median leaves them out.
    curve: Floats = np.nanquantile(np.vstack([away, estimate]), 0.5, axis=0, method="lower")
    return curve
