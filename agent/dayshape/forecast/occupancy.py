"""Who was at home: one-off days, empty houses, and what residents announce.

A day counts for little when it was a one-off, or when the house was empty then and is not now.
That is what keeps a party out of next week's forecast and brings it back at once after a trip.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dayshape.arrays import Flags, Floats, Ints
from dayshape.forecast import settings
from dayshape.forecast.series import HOURS, TINY_KWH, Blocks, Series, filled, known_mean


def weighted_mean(values: Floats, weights: Floats, doubt: float = 1e-300) -> Floats:
    """Average along the last axis. `doubt` is the weight of an imagined zero among the values."""
    mean: Floats = (values * weights).sum(axis=-1) / (weights.sum(axis=-1) + doubt)
    return mean


def weighted_quantile(values: Floats, weights: Floats, share: float) -> Floats:
    """Return a smoothed quantile of each row, which moves gradually as days are added."""
    order = np.argsort(values, axis=1, kind="stable")
    values, weights = (np.take_along_axis(array, order, axis=1) for array in (values, weights))
    rank = (np.cumsum(weights, axis=1) - weights / 2) / (weights.sum(axis=1)[:, None] + 1e-300)
    return weighted_mean(values, weights * np.exp(-0.5 * ((rank - share) / 0.12) ** 2))


@dataclass(frozen=True)
class Recent:
    """For each of n forecasts, its last 84 blocks, newest first. Shapes are (n, 84)."""

    block: Ints
    valid: Flags
    age_days: Floats
    total_kwh: Floats
    empty: Floats  # 0 to 1
    travel: Floats  # 0 to 1: empty, or the low day of leaving or coming back
    one_off: Floats  # 0 to 1
    relevance: Floats  # how much the block says about a day to come, whatever its age
    empty_now: Floats  # (n,), 0 to 1: whether the last hours were as still as an empty house's
    liveliness: Floats  # (n, 2): change from hour to hour in the last block and its last hours,
    # as the log of its ratio to the usual
    net: Flags  # (n,)
    sporadic: Flags  # (n,): a part that runs on some days and not on others, such as a car

    @classmethod
    def recall(cls, blocks: Blocks, rows: Ints) -> Self:
        """Look back from the days `rows`. With no block yet, the blank one is all there is."""
        block = (blocks.latest(rows)[:, None] - np.arange(settings.WINDOW_BLOCKS)).clip(min=0)
        valid = block > 0
        valid[:, 0] = True
        age_days = (blocks.clock[block[:, :1]] - blocks.clock[block]).astype(np.float64)
        total_kwh = blocks.kwh.sum(axis=1)[block]
        net = blocks.net[block[:, 0]]
        sporadic = _is_sporadic(total_kwh, valid) & blocks.is_part
        # On a net meter, a still day is as likely to be a cloudy one, and a car's is no holiday.
        telling = blocks.measured[block] & ~(net | sporadic)[:, None]
        # A load that hardly varies at any time says nothing about who is in.
        noise_kwh = 0.01 * np.abs(total_kwh) / HOURS + TINY_KWH

        def below_lively(values: Floats, ends: tuple[float, float]) -> Floats:
            share = (values + noise_kwh) / (np.abs(_lively(values, valid)) + noise_kwh)
            below: Floats = telling * (1 - _ramp(share, ends))
            return below

        # What fills a gap is a lived-in day's load, and must not pass for a sign of life.
        activity = np.nan_to_num(known_mean(blocks.change_kwh, axis=1))
        late_activity = known_mean(blocks.change_kwh[:, 1 - settings.LATE_HOURS :], axis=1)
        late_activity = np.where(np.isfinite(late_activity), late_activity, activity)
        empty = below_lively(activity[block], settings.EMPTY_ACTIVITY)
        late = below_lively(late_activity[block], settings.STILL_ACTIVITY)
        low = below_lively(total_kwh, settings.LOW_TOTAL)
        empty *= low
        travel = np.maximum(empty, _larger_neighbour(empty) * low)
        weights = valid * 0.5 ** (age_days / 30) * (1.01 - travel)
        one_off = one_offs(blocks.kwh, block, weights, age_days)
        relevance = valid * blocks.known[block] ** 2 * (1.001 - one_off)
        # Once generation is measured, the days of export before it say nothing about the load.
        relevance *= 1 - 0.999 * (
            (blocks.kwh.min(axis=1) < -settings.NOISE_KWH)[block] & ~net[:, None]
        )
        relevance *= 1 - 0.999 * _bygone(total_kwh, valid)
        lively = np.stack([activity[block], late_activity[block]], axis=1) + noise_kwh[:, None]
        liveliness = np.log(lively[:, :, 0] / weighted_mean(lively, (weights * relevance)[:, None]))
        return cls(
            block,
            valid,
            age_days,
            total_kwh,
            empty,
            travel,
            one_off,
            relevance,
            late[:, 0],
            liveliness * telling[:, :1],
            net,
            sporadic,
        )

    def given(self, empty_now: Floats) -> Self:
        """Leave out the days away in as far as the house is lived in now, and their time too."""
        skipped = self.travel * (1 - empty_now[:, None])
        return replace(
            self,
            empty_now=empty_now,
            relevance=self.relevance * (1.001 - skipped),
            age_days=self.age_days - (np.cumsum(skipped, axis=1) - skipped),
        )

    def fading(self, half_life_days: float) -> Floats:
        fading: Floats = np.exp(self.age_days * (np.log(0.5) / half_life_days))
        return fading


def _lively(values: Floats, valid: Flags) -> Floats:
    """Return (n, 1): what a lived-in day comes to, which is a high one that the home keeps up.

    Beside the evenings on which a car is charged, every other day would look like a holiday.
    """
    values = np.where(valid, values, np.inf)
    kept_up = np.minimum(values, np.minimum(np.roll(values, 1, 1), np.roll(values, -1, 1)))
    # Not a smoothed quantile, into which one spike would leak.
    place = 3 * valid.sum(axis=1)[:, None] // 4
    high, lasting = (
        np.take_along_axis(np.sort(np.where(valid, each, np.inf)), place, axis=1)
        for each in (values, kept_up)
    )
    lively: Floats = np.minimum(high, settings.LIVELY_OVER_LASTING * lasting)
    return lively


def one_offs(kwh: Floats, chosen: Ints, weights: Floats, age_days: Floats) -> Floats:
    """Mark, from 0 to 1, which `chosen` (n, days; newest first) of the days `kwh` stand alone.

    A high day is no one-off if the day next to it was high at the same hours, as when heating
    comes on, or if such days keep coming, as when a car is charged every week.
    """
    total_kwh = kwh.sum(axis=1)[chosen]
    usual = weighted_quantile(total_kwh, weights, 0.5)[:, None]
    spread = weighted_quantile(np.abs(total_kwh - usual), weights, 0.6)[:, None]
    spread += 0.05 * np.abs(usual) + TINY_KWH
    above = np.where(weights > 0, total_kwh - usual, 0)
    shared_kwh = np.minimum(kwh, np.vstack([kwh[:1], kwh[:-1]])).sum(axis=1)[chosen]
    with_older = shared_kwh - weighted_quantile(shared_kwh, weights, 0.5)[:, None]
    with_newer = np.pad(with_older, ((0, 0), (1, 0)))[:, :-1]
    times, within_days = settings.RECURRING
    recurring = np.sort(np.pad(above * (age_days < within_days), ((0, 0), (times, 0))))[:, -times]
    backing = np.maximum(np.maximum(with_older, with_newer), recurring[:, None])
    return _ramp(above / np.maximum(settings.ONE_OFF_SPREADS * spread, 2 * backing), (1, 1.6))


def _is_sporadic(total_kwh: Floats, valid: Flags) -> Flags:
    """Say which loads have lately come on again and again after days of being off."""
    times, within_days = settings.RECURRING
    total_kwh, valid = total_kwh[:, :within_days], valid[:, :within_days]
    is_on = total_kwh > settings.OFF_SHARE * (total_kwh * valid).max(axis=1)[:, None]
    starts: Ints = (is_on[:, :-1] & ~is_on[:, 1:] & valid[:, 1:]).sum(axis=1)
    return starts >= times


def _bygone(total_kwh: Floats, valid: Flags) -> Floats:
    """Mark, from 0 to 1, the days of a spell far above what a steady home did before and since."""
    ranked = np.sort(np.where(valid, total_kwh, np.inf))
    places = (valid.sum(axis=1)[:, None] * np.array([0.2, 0.75])).astype(np.intp)
    low, high = np.take_along_axis(ranked, places, axis=1).T[:, :, None]
    is_steady, times = (
        low > 0.3 * high,
        total_kwh / np.maximum(high, total_kwh[:, :1]).clip(min=TINY_KWH),
    )
    spell = np.where(is_steady, _ramp(times, settings.BYGONE), 0)
    # A fault seldom begins or ends at the edge of a block.
    bygone: Floats = np.maximum(spell, _larger_neighbour(spell) * (times > 1))
    return bygone


def _ramp(values: Floats, ends: tuple[float, float]) -> Floats:
    return ((values - ends[0]) / (ends[1] - ends[0])).clip(0, 1)


def _larger_neighbour(values: Floats) -> Floats:
    padded = np.pad(values, ((0, 0), (1, 1)))
    return np.maximum(padded[:, :-2], padded[:, 2:])


def empty_house_kwh(series: Series, today: int) -> Floats:
    """Return the 24 hours to expect of this house when empty, from the days before `today`.

    Earlier days away show it. Without any, it is the quietest hours of ordinary days.
    """
    rows = np.flatnonzero(np.isfinite(series.kwh[:today]).any(axis=1))[-settings.AWAY_DAYS :]
    if not len(rows):
        return np.zeros(HOURS)
    kwh = filled(series.kwh[rows])
    # Panels go on generating in an empty house, so their hours say nothing about its quiet hours.
    dark = kwh[:, (kwh >= 0).all(axis=0)]
    quiet = (
        np.median(np.sort(dark)[:, : settings.QUIET_HOURS].mean(axis=1)) if dark.size else np.inf
    )
    away = series.kwh[rows[series.away[rows]][-3:]]
    estimate = np.minimum(np.median(kwh, axis=0), settings.EMPTY_OVER_QUIET * quiet)
    # The first and last day of a trip are often partly at home: the lower median leaves them out.
    curve: Floats = np.nanquantile(np.vstack([away, estimate]), 0.5, axis=0, method="lower")
    return curve
