"""Ways of reading the last days, for the network to weigh.

Past days are first restated as they would have gone in the coming weather. A hint is then one
reading of them, in kWh above their mean. Context has no unit, and tells which hints to believe.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np

from dayshape.arrays import Floats
from dayshape.forecast import settings
from dayshape.forecast.features import Lookback, Situations
from dayshape.forecast.model import SUN, TEMPERATURE
from dayshape.forecast.occupancy import weighted_mean
from dayshape.forecast.response import (
    COOLING,
    FELT,
    HEATING,
    HOURS_APART,
    POOLING,
    SUNLIGHT,
    Exposure,
)
from dayshape.forecast.series import HOURS, TINY_KWH

_HOUR: Final = np.arange(HOURS)
_SMOOTHING: Final = (HOURS_APART <= 1) / 3
# Comparing two blocks: their hours in eight groups of three, the latest counting most.
_LIKENESS: Final = np.repeat(np.eye(8), 3, axis=0) * 0.5 ** (_HOUR[::-1, None] / 20)
_MONTH: Final = np.s_[:, :28]


def mix(kwh: Floats, weights: Floats, doubt: float = 1e-30) -> Floats:
    """Average (n, days, 24) over its days. `doubt` is the weight of an imagined day of zeros."""
    shares = weights / (weights.sum(axis=1)[:, None] + doubt)
    mixed: Floats = (shares[:, None].astype(kwh.dtype) @ kwh)[:, 0]
    return mixed


def _quantiles(kwh: Floats, weights: Floats, days: int, shares: tuple[float, ...]) -> list[Floats]:
    """Return each column's quantiles over the days of (n, 84, columns) that count most."""
    rows = np.arange(len(kwh))[:, None]
    chosen = np.argsort(-weights, axis=1, kind="stable")[:, :days]
    counts = weights[rows, chosen] >= 0.02 * weights.max(axis=1)[:, None]
    ranked = np.sort(np.where(counts[:, :, None], kwh[rows, chosen], np.inf), axis=1)
    places = np.rint((counts.sum(axis=1)[:, None] - 1) * np.array(shares)).astype(np.intp)
    return list(ranked[rows, places].swapaxes(0, 1))


class Restated:
    """The blocks behind n forecasts, in the coming weather. Each is (n, 84, 24), from 00:00."""

    def __init__(
        self, seen: Lookback, day: Situations, exposures: dict[int, Exposure], coming: Floats
    ) -> None:
        self.seen, self.day, self.coming = seen, day, coming
        self.exposure, block = exposures[seen.blocks.hour], seen.recent.block
        self.weights = seen.weights(settings.PROFILE_HALF_LIFE_DAYS)
        self.counted = seen.recent.relevance * seen.recent.fading(14)
        self.response = self.exposure.response(seen.recent, seen.scale_kwh)
        least_kwh = np.where(day.net, -np.inf, 0).astype(np.float32)[:, None, None]
        self.by_temperature, self.by_sun = self.exposure.effects_kwh(block, self.response, coming)
        kwh = np.maximum(self.exposure.kwh[block] + self.by_temperature + self.by_sun, least_kwh)
        self.whole_days = kwh
        if seen.blocks.hour:
            effects = exposures[0].effects_kwh(seen.past.block, self.response, coming)
            self.whole_days = np.maximum(
                exposures[0].kwh[seen.past.block] + sum(effects), least_kwh
            )
        self.profile = mix(kwh, self.weights)
        self.above = kwh - self.profile[:, None]
        self.hour_kwh = day.scale_kwh[:, None] / HOURS
        # A new home is given a typical spread until its own days outweigh it.
        typical = 0.25 * np.abs(self.profile) + 0.1 * self.hour_kwh
        own = mix(np.abs(self.above) - typical[:, None].astype("f"), self.counted, 1.5)
        self.spread = typical + own + 0.02 * self.hour_kwh
        self.capped = self.cap(self.above)
        self.usual = self.exposure.usual(block[_MONTH], self.weights[_MONTH])
        self.lead_h = day.ahead_h[:, None] + _HOUR

    def cap(self, kwh: Floats) -> Floats:
        spread = self.spread[:, None].astype(np.float32)
        return kwh.clip(-spread, spread)

    def in_order(self, hourly: Floats) -> Floats:
        """Put the hours of blocks in the order of time, the newest last."""
        return np.roll(hourly, -self.seen.blocks.hour, axis=-1)

    @cached_property
    def last_hours(self) -> Floats:
        return self.in_order(self.above[:, 0] * self.seen.recent.relevance[:, :1])


@dataclass(frozen=True)
class Clues:
    """What one way of reading gives for each hour: hints in kWh, and context."""

    hints: list[Floats]
    context: list[Floats]


def _recent_days(past: Restated) -> Clues:
    """Means and quantiles of each hour, over a few days or many."""
    above, profile, weights = past.above, past.profile, past.seen.weights
    last_days = above[:, :7] * past.seen.recent.relevance[:, :7, None]
    # A heater's hours repeat from one day to the next, and a cooker's do not.
    repeats = (
        mix(past.capped[:, 1:] * past.capped[:, :-1], past.counted[:, :-1], 3) / past.spread**2
    )
    changes = np.abs(np.diff(past.capped[_MONTH], axis=1))
    return Clues(
        hints=[
            *(last_days[:, age] for age in (0, 1, 6)),
            last_days[:, 0] @ _SMOOTHING,
            mix(above, weights(1.5)),
            mix(past.capped, weights(2.5)),
            mix(above, weights(4)) @ _SMOOTHING,
            mix(above, weights(45)),
            np.roll(profile, 1, axis=1) - profile,
            np.roll(profile, -1, axis=1) - profile,
            profile @ np.linalg.matrix_power(_SMOOTHING, 3) - profile,
            *_quantiles(above, past.weights, 7, (0, 0.5, 1)),
            *_quantiles(above, past.weights, 28, (0.1, 0.3, 0.5, 0.7, 0.9)),
            *_quantiles(above, weights(45), 70, (0.15, 0.5, 0.85)),
        ],
        context=[
            np.arcsinh(profile / past.hour_kwh),
            np.log(past.spread / past.hour_kwh) + 1,
            2 * repeats @ _SMOOTHING,
            np.arcsinh(mix(np.abs(above), weights(2)) / past.spread) - 1,
            np.arcsinh(mix(changes, weights(3)[:, : changes.shape[1]]) / past.spread) - 0.7,
        ],
    )


def _latest_hours(past: Restated) -> Clues:
    """The last readings, as if they went on: at their level, by their amount or in proportion."""
    latest, size = past.above[:, 0] + past.profile, np.abs(past.profile)
    expected = past.in_order(size + 0.1 * past.hour_kwh)[:, -5:].sum(axis=1)
    return Clues(
        hints=[
            *(
                (kwh[:, None] - past.profile) * past.seen.recent.relevance[:, :1]
                for kwh in (latest.min(axis=1), np.median(latest, axis=1))
            ),
            past.last_hours[:, -1:] * 0.7**past.lead_h,
            past.last_hours[:, -3:].mean(axis=1)[:, None] * 0.97**past.lead_h,
            size * (past.last_hours[:, -5:].sum(axis=1) / expected).clip(-1, 2)[:, None],
        ],
        context=[
            0.8**past.lead_h,
            *(wave(n * _HOUR * 2 * np.pi / HOURS) for n in (1, 2) for wave in (np.sin, np.cos)),
        ],
    )


def _like_days(past: Restated) -> Clues:
    """How the same weekdays went, and the days that came after hours like the latest."""
    seen = past.seen
    everyday = seen.past_relevance * seen.past.fading(45)
    above = past.whole_days - mix(past.whole_days, everyday)[:, None]
    capped = past.cap(above)
    same_weekday = everyday * seen.same_weekday(seen.rows)
    same_part_of_week = seen.same_part_of_week(seen.rows)

    marks = (np.sign(seen.blocks.kwh) * np.sqrt(np.abs(seen.blocks.kwh))) @ _LIKENESS
    before = seen.blocks.latest(seen.past_row - seen.lead_days)
    distance = ((marks[before] - marks[seen.recent.block[:, :1]]) ** 2) @ np.ones(8)
    similar = seen.past_relevance * (before > 0) * seen.past.fading(30)
    usual = weighted_mean(distance, similar)[:, None] + TINY_KWH * seen.scale_kwh[:, None]
    similar *= np.exp(-3 * seen.fresh[:, None] * distance / usual) * (1 + same_part_of_week) / 2
    weekday, after_similar = mix(above, same_weekday, 2), mix(above, similar, 0.5)
    return Clues(
        hints=[
            weekday,
            weekday @ _SMOOTHING,
            mix(capped - mix(capped, everyday)[:, None], same_weekday, 2),
            mix(above, everyday * same_part_of_week, 2),
            *_quantiles(above, everyday * (same_part_of_week + 1e-3), 14, (0.2, 0.5, 0.8)),
            after_similar,
            after_similar @ _SMOOTHING,
        ],
        context=[],
    )


def _like_weather(past: Restated) -> Clues:
    """How hours and days of about the coming temperature went. A thermostat is no straight line."""
    recent = past.seen.recent
    apart_c = np.nan_to_num(
        past.exposure.drivers[FELT][recent.block] - past.coming[:, None, :, FELT]
    )
    by_age = (recent.relevance * recent.fading(20)).astype(np.float32)
    by_hour = by_age[:, :, None] * np.exp(-0.5 * (apart_c / 2.5) ** 2)
    by_day = by_age * (1e-3 + np.exp(-0.5 * (apart_c.mean(axis=2) / 2) ** 2))
    count = by_hour.sum(axis=1)
    mean = (by_hour * past.above).sum(axis=1) / (count + 0.5)
    spread = ((by_hour * np.abs(past.above - mean[:, None])).sum(axis=1) + past.spread) / (
        count + 1
    )
    as_it_was = past.exposure.kwh[recent.block] + past.by_sun - past.profile[:, None]
    return Clues(
        hints=[mean, *_quantiles(as_it_was, by_day, 7, (0.15, 0.5, 0.85))],
        context=[np.log1p(count) - 1.5, 2 * np.log(spread / past.spread)],
    )


def _change_of_weather(past: Restated) -> Clues:
    """What restating added, what the last week says it missed, and the same in proportion."""
    recent, size = past.seen.recent, np.abs(past.profile)
    felt_c, sun = past.coming[:, :, FELT], past.coming[:, :, SUNLIGHT]
    hints = [
        mix(past.by_temperature, past.weights),
        mix(past.by_sun, past.weights),
        (past.by_temperature[:, 0] + past.by_sun[:, 0]) * recent.relevance[:, :1],
    ]
    context = [
        (felt_c - 12) / 10,
        (felt_c - past.usual[:, :, FELT]) / 4,
        2 * sun,
        4 * (sun - past.usual[:, :, SUNLIGHT]),
    ]
    week = past.seen.weights(7)[_MONTH]
    for driver in (HEATING, COOLING):
        earlier = past.exposure.drivers[driver][recent.block[_MONTH]]
        changes = np.nan_to_num(past.coming[:, None, :, driver] - earlier)
        change = mix(changes, week)
        lower = changes - change[:, None]
        slope = (
            -mix(lower * past.above[_MONTH], week) @ POOLING / ((mix(lower**2, week) + 1) @ POOLING)
        )
        degrees = np.nan_to_num(past.usual[:, :, driver]) + 3
        hints += [slope * change, size * (change / degrees).clip(-1, 2)]
        context.append(
            np.arcsinh(2 * past.response[driver] * degrees / (size + 0.1 * past.hour_kwh))
        )
    return Clues(hints, context)


def hour_clues(past: Restated) -> tuple[Floats, Floats]:
    """Return the hints (n, 24, hints) and the context (n, 24, inputs)."""
    ways = (_recent_days, _latest_hours, _like_days, _like_weather, _change_of_weather)
    clues = [way(past) for way in ways]
    hints = [hint for each in clues for hint in each.hints]
    context = np.broadcast_arrays(*(value for each in clues for value in each.context))
    return np.stack(hints, axis=2, dtype="f"), np.nan_to_num(np.stack(context, axis=2, dtype="f"))


def day_hints_kwh(past: Restated) -> Floats:
    totals = past.above.sum(axis=2, keepdims=True)
    return np.column_stack(
        [
            *_quantiles(totals, past.weights, 7, (0, 0.5, 1)),
            *_quantiles(totals, past.weights, 28, (0.1, 0.3, 0.5, 0.7, 0.9)),
            2 * past.last_hours.reshape(-1, 4, 6).sum(axis=2),
        ]
    )


def _persistence(values: Floats, weights: Floats, lag: int) -> Floats:
    """Return twice the correlation of (n, steps) with itself, `lag` steps apart."""
    steps = values.shape[1]
    together = weighted_mean(values[:, lag:] * values[:, :-lag], weights[:, : steps - lag], 5)
    share: Floats = together / (weighted_mean(values**2, weights[:, :steps]) + 0.01)
    return 2 * share


def day_context(past: Restated) -> Floats:
    """Describe the day and the home's character."""
    seen, day, recent, above_kwh = past.seen, past.day, past.seen.recent, past.above.sum(axis=2)
    days = np.arcsinh(above_kwh / day.spread_kwh[:, None]) * recent.relevance
    moves = (days[:, :-1] - days[:, 1:]) * recent.valid[:, 1:]
    by_day = recent.fading(30) * recent.valid
    unit_kwh = (past.spread + past.spread.mean(axis=1)[:, None]) / 2
    hours = np.arcsinh(past.above[_MONTH] / unit_kwh[:, None]) * recent.relevance[_MONTH][..., None]
    by_hour = by_day[_MONTH].repeat(HOURS, axis=1)
    hours = past.in_order(hours)[:, :, ::-1].reshape(by_hour.shape)
    squares = hours * hours
    skew = weighted_mean(squares * hours, by_hour) / (weighted_mean(squares, by_hour) + 0.02) ** 1.5
    raw_kwh = recent.total_kwh - weighted_mean(recent.total_kwh, past.counted)[:, None]
    restated_kwh, raw_kwh = (
        weighted_mean(np.abs(kwh), past.counted) + 0.02 * day.scale_kwh
        for kwh in (above_kwh, raw_kwh)
    )
    return np.column_stack(
        [
            seen.kind[seen.rows, None] == np.arange(7),
            day.holiday,
            day.net,
            0.5 ** (day.ahead_h / 6),
            0.5 ** (day.ahead_h / 36),
            np.full(len(day), np.sin(seen.blocks.hour * 2 * np.pi / HOURS)),
            3 / (day.known_days + 2),
            day.known_days / recent.valid.shape[1],
            day.empty_now,
            recent.empty[:, :3],
            recent.empty[:, :14].mean(axis=1),
            np.arcsinh(2 * recent.liveliness * seen.fresh[:, None]),
            np.log(day.spread_kwh / day.scale_kwh) + 2,
            np.log(restated_kwh / day.spread_kwh).clip(min=-1),
            2 * np.log(restated_kwh / raw_kwh).clip(min=-1.2),
            np.log(day.usual_kwh[:, 1] / day.scale_kwh).clip(-2, 2),
            *(_persistence(days, by_day, lag) for lag in (1, 2, 7)),
            _persistence(moves, by_day, 1),
            *(_persistence(hours, by_hour, lag) for lag in (1, 3, 12, 24)),
            np.arcsinh(skew),
            np.isfinite(day.weather[:, [TEMPERATURE, SUN]]),
        ]
    ).astype(np.float32)
