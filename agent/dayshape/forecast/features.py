"""Everything known when each of a batch of forecasts is made, before any model weighs it."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Final, Self

import numpy as np

from dayshape.arrays import Flags, Floats, Ints
from dayshape.forecast.model import SHAPE_SIGNALS, TOTAL_SIGNALS, WEEKDAYS
from dayshape.forecast.occupancy import QUIET_HOURS, Recent, weighted_mean, weighted_quantile
from dayshape.forecast.series import HOURS, TINY_KWH, Blocks, Series, hourly_means

SUNDAY: Final = 6
# Comparing two blocks: their hours in eight groups of three, the latest counting most.
_LIKENESS: Final = np.repeat(np.eye(8), 3, axis=0) * 0.5 ** (np.arange(HOURS)[::-1, None] / 20)


class Evidence:
    """What a batch of n forecasts can see. Hourly values start at 00:00 unless stated.

    `recent` holds blocks that end at the hour of issue, and gives the level. `past` holds whole
    days, which the weekday and similar days need. At midnight they are the same.
    """

    def __init__(
        self,
        days: Series,
        blocks: Blocks,
        whole_days: Blocks,
        rows: Ints,
        lead_days: int,
        most_empty: float,
    ) -> None:
        self.days, self.blocks, self.rows, self._lead_days = days, blocks, rows, lead_days
        self.holiday = days.holiday[rows] & (days.weekday[rows] < 5)
        issued = rows - lead_days
        self.recent = Recent.recall(blocks, issued)
        self.past = self.recent if blocks is whole_days else Recent.recall(whole_days, issued)
        self.recent_kwh = blocks.kwh[self.recent.block]  # (n, 84, 24), oldest hour first
        self.past_kwh = whole_days.kwh[self.past.block]
        self.past_row = (whole_days.row[self.past.block] - 1).clip(min=0)
        newest = blocks.row[self.recent.block[:, 0]]
        self.gap_days = (days.ordinal[rows] - lead_days - days.ordinal[newest]).clip(0, 99) * 1.0
        # How far the last hours can be trusted to say anything about the day to come.
        self.fresh = (self.gap_days <= 1) * (1 - self.recent.one_off[:, 0])
        self.empty_now = np.minimum(self.recent.empty_now * self.fresh, most_empty)
        self.recent, self.past = self.recent.given(self.empty_now), self.past.given(self.empty_now)
        self.past_relevance = self.past.relevance * (self.past.block > 0)
        self.level_kwh = weighted_mean(self.recent.total_kwh, self.weights(5))
        self._gross_kwh = np.abs(blocks.kwh).sum(axis=1)[self.recent.block] + TINY_KWH
        self.scale_kwh = weighted_mean(self._gross_kwh, self.weights(7))
        self.profile_kwh = blocks.on_the_clock(mix(self.recent_kwh, self.weights(14)))

    def weights(self, half_life_days: float) -> Floats:
        """Return weights for the recent blocks that add up to one."""
        weights = self.recent.relevance * self.recent.fading(half_life_days)
        shares: Floats = weights / weights.sum(axis=1)[:, None]
        return shares

    def change(self, by_block: Floats, half_life_days: float) -> Floats:
        """Return how far a measure of the newest block lies above its recent mean."""
        values = by_block[self.recent.block]
        return values[:, 0] - weighted_mean(values, self.weights(half_life_days))

    def base_load_change_kw(self, half_life_days: float) -> Floats:
        quiet_kw = np.sort(self.blocks.kwh)[:, :QUIET_HOURS].mean(axis=1)
        change_kw: Floats = self.change(quiet_kw, half_life_days) * self.fresh
        return change_kw

    def usual_kwh(self) -> Floats:
        both = np.stack([self.recent.total_kwh, self._gross_kwh], axis=1)
        return weighted_mean(both, self.weights(60)[:, None])

    def limits_kwh(self) -> Floats:
        totals = np.where(self.recent.valid, self.recent.total_kwh, self.recent.total_kwh[:, :1])
        lowest = totals.min(axis=1)
        floor = np.where(self.recent.net, lowest - self.scale_kwh, 0.7 * lowest.clip(min=0))
        return np.stack([floor, totals.max(axis=1) + self.scale_kwh], axis=1)

    @cached_property
    def surprise_kwh(self) -> Floats:
        """Return how far each past day lay from the days around it, (n, 84)."""
        position = np.arange(self.past.block.shape[1])
        near = 0.5 ** (np.abs(position[:, None] - position) / 3)
        np.fill_diagonal(near, 1e-6)
        weights = self.past_relevance
        around = (self.past.total_kwh * weights) @ near / (weights @ near + 1e-300)
        surprise: Floats = self.past.total_kwh - around
        return surprise

    @cached_property
    def spread_kwh(self) -> Floats:
        weights = self.past_relevance * self.past.fading(20)
        # A new home is given a typical spread until its own days outweigh it.
        typical = 0.15 * self.scale_kwh
        own = weighted_mean(np.abs(self.surprise_kwh) - typical[:, None], weights, doubt=2)
        return typical + own + 0.02 * self.scale_kwh

    @cached_property
    def hour_spread_kwh(self) -> Floats:
        profile = np.roll(self.profile_kwh, -self.blocks.hour, axis=1)
        strayed = mix(np.abs(self.recent_kwh - profile[:, None]), self.weights(14))
        return self.blocks.on_the_clock(strayed) + 0.02 * self.scale_kwh[:, None] / HOURS

    @cached_property
    def kind(self) -> Ints:
        """Return each day's weekday, counting a public holiday as a Sunday."""
        return np.where(self.days.holiday & (self.days.weekday < 5), SUNDAY, self.days.weekday)

    def same_weekday(self, rows: Ints) -> Flags:
        same: Flags = self.kind[self.past_row] == self.kind[rows][:, None]
        return same

    def same_part_of_week(self, rows: Ints) -> Flags:
        same: Flags = (self.kind[self.past_row] >= 5) == (self.kind[rows] >= 5)[:, None]
        return same

    @cached_property
    def similar(self) -> Floats:
        """Weigh each past day by how much the hours before it resembled the latest ones."""
        marks = (np.sign(self.blocks.kwh) * np.sqrt(np.abs(self.blocks.kwh))) @ _LIKENESS
        before = self.blocks.latest(self.past_row - self._lead_days)
        distance = ((marks[before] - marks[self.recent.block[:, :1]]) ** 2).sum(axis=2)
        weights = self.past_relevance * (before > 0) * self.past.fading(30)
        usual = weighted_mean(distance, weights)[:, None] + TINY_KWH
        weights = weights * np.exp(-3 * self.fresh[:, None] * distance / usual)
        likeness: Floats = weights * np.where(self.same_part_of_week(self.rows), 1, 0.5)
        return likeness


def mix(kwh: Floats, weights: Floats) -> Floats:
    """Sum (n, days, 24) over its days with weights (n, days)."""
    mixed: Floats = (weights[:, None] @ kwh)[:, 0]
    return mixed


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
    around = np.where(seen.past.net[:, None], scale[:, None], around + 0.01 * scale[:, None])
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


# Forecasts worked out at once. More would only cost memory.
BATCH: Final = 128
BASELINE_DAYS: Final = 7


@dataclass(frozen=True)
class Situations:
    """One row for each of n forecasts. Nothing here depends on a model."""

    row: Ints  # of the day forecast
    ahead_h: Floats  # from the newest usable block to the start of that day
    known_days: Ints  # 0 when there is nothing to go on
    holiday: Flags  # on a working day
    net: Flags
    empty_now: Floats  # 0 to 1, from the last hours
    empty_day: Floats  # 0 to 1, from the last 24
    level_kwh: Floats
    scale_kwh: Floats  # like the level, but positive on a net meter too
    spread_kwh: Floats  # how far recent days strayed from their neighbours
    usual_kwh: Floats  # (n, 2), the level and scale over some months
    limits_kwh: Floats  # (n, 2), outside which a total would be absurd
    signals_kwh: Floats  # (n, total signals)
    profile_kwh: Floats  # (n, 24)
    hour_spread_kwh: Floats  # (n, 24)
    shapes_kwh: Floats  # (n, 24, shape signals)
    recent_weather: Floats  # (n, 84, 3), of the blocks behind the level
    recent_weights: Floats  # (n, 84)
    baseline_kwh: Floats  # (n, 24), the 7-day mean

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, chosen: slice | Ints | Flags) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


def situations(days: Series, rows: Ints, ahead_h: int, most_empty: float = 1.0) -> Situations:
    """Describe the days `rows` as seen `ahead_h` hours before each begins.

    `most_empty` caps the belief that the house is empty, for when it has since come to life.
    """
    hour = -ahead_h % HOURS
    lead_days = (ahead_h + hour) // HOURS
    whole_days = Blocks.cut(days, 0)
    blocks = Blocks.cut(days, hour) if hour else whole_days
    week_kwh = hourly_means(days, hour, BASELINE_DAYS)
    parts = []
    for batch in np.array_split(rows, len(rows) // BATCH + 1):
        seen = Evidence(days, blocks, whole_days, batch, lead_days, most_empty)
        week = week_kwh[(batch - lead_days).clip(min=0)]
        parts.append(
            Situations(
                row=batch,
                ahead_h=ahead_h + HOURS * seen.gap_days,
                known_days=(seen.recent.block > 0).sum(axis=1),
                holiday=seen.holiday,
                net=seen.recent.net,
                empty_now=seen.empty_now,
                empty_day=seen.recent.empty[:, 0],
                level_kwh=seen.level_kwh,
                scale_kwh=seen.scale_kwh,
                spread_kwh=seen.spread_kwh,
                usual_kwh=seen.usual_kwh(),
                limits_kwh=seen.limits_kwh(),
                signals_kwh=total_signals(seen),
                profile_kwh=seen.profile_kwh,
                hour_spread_kwh=seen.hour_spread_kwh,
                shapes_kwh=shape_signals(seen),
                recent_weather=blocks.weather[seen.recent.block],
                recent_weights=seen.weights(3) + seen.weights(25),
                baseline_kwh=np.where(np.isfinite(week), week, seen.profile_kwh),
            )
        )
    return Situations.join(parts)
