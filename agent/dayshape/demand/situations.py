"""Everything known when each of a batch of forecasts is made, before any model weighs it."""

from dataclasses import dataclass, fields
from typing import Final, Self

import numpy as np

from dayshape.demand.blocks import Blocks
from dayshape.demand.days import HOURS, Days, Flags, Floats, Ints, trailing_mean
from dayshape.demand.evidence import Evidence
from dayshape.demand.shapes import shape_signals
from dayshape.demand.signals import total_signals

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
    exports: Flags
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


def situations(days: Days, rows: Ints, ahead_h: int, most_empty: float = 1.0) -> Situations:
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
                exports=seen.recent.exports,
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


def hourly_means(days: Days, hour: int, count: int) -> Floats:
    """Return each hour's mean over its last `count` days, as known at `hour` on each day."""
    means = np.vstack([np.full(HOURS, np.nan), trailing_mean(days.kwh, count)])
    last_known = np.where(np.isfinite(means), np.arange(len(means))[:, None], 0)
    means = np.take_along_axis(means, np.maximum.accumulate(last_known), axis=0)
    return np.hstack([means[1:, :hour], means[:-1, hour:]])
