"""What is known when each of a batch of forecasts is made, before any model weighs it.

To add a term to the forecast, add a row to `FEATURES` and rebuild the starter model.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Final, NamedTuple, Self

import numpy as np

from dayshape.arrays import Flags, Floats, Ints
from dayshape.forecast import settings
from dayshape.forecast.model import WEEKDAYS
from dayshape.forecast.occupancy import Recent, weighted_mean, weighted_quantile
from dayshape.forecast.series import DAYLIGHT, HOURS, TINY_KWH, Series

LEVEL: Final = "Recent level"
CALENDAR: Final = "Day of the week"
SUNDAY: Final = 6
# Forecasts worked out at once. More would only cost memory.
BATCH: Final = 96


class Lookback:
    """What n forecasts can see of the past.

    `recent` holds blocks that end at the hour of issue, and gives the level. `past` holds whole
    days, which weekdays need. At midnight they are the same.
    """

    def __init__(
        self,
        series: Series,
        rows: Ints,
        ahead_h: int,
        most_empty: float,
    ) -> None:
        hour = -ahead_h % HOURS
        self.series, self.rows, self.lead_days = series, rows, (ahead_h + hour) // HOURS
        self.blocks, self.whole_days = series.blocks(hour), series.blocks(0)
        self.holiday = series.holiday[rows] & (series.weekday[rows] < 5)
        self.issue_rows = rows - self.lead_days
        recent = Recent.recall(self.blocks, self.issue_rows)
        past = Recent.recall(self.whole_days, self.issue_rows) if hour else recent
        newest = series.ordinal[self.blocks.row[recent.block[:, 0]]]
        gap_days = (series.ordinal[rows] - self.lead_days - newest).clip(0, 99)
        self.ahead_h = ahead_h + HOURS * gap_days.astype(np.float64)
        # How far the last hours can be trusted to say anything about the day to come.
        self.fresh = (gap_days <= 1) * (1 - recent.one_off[:, 0])
        self.empty_now = np.minimum(recent.empty_now * self.fresh, most_empty)
        # The hours that end a trip would pass for a quiet day at home.
        trip = recent.empty[:, 1 : 1 + settings.TRIP_DAYS].min(axis=1)
        self.fresh *= 1 - trip * recent.travel[:, 0] * (1 - self.empty_now)
        self.recent = recent.given(self.empty_now)
        self.past = past.given(self.empty_now) if hour else self.recent
        self.past_row = (self.whole_days.row[past.block] - 1).clip(min=0)
        self.past_relevance = self.past.relevance * (past.block > 0)
        self._weights: dict[float, Floats] = {}
        self.level_kwh = weighted_mean(recent.total_kwh, self.weights(5))
        self.gross_kwh = np.abs(self.blocks.kwh).sum(axis=1)[recent.block] + TINY_KWH
        self.scale_kwh = weighted_mean(self.gross_kwh, self.weights(7))

    @classmethod
    def in_batches(
        cls, series: Series, rows: Ints, ahead_h: int, most_empty: float = 1.0
    ) -> Iterator[Self]:
        """See the days `rows` from `ahead_h` hours before each begins.

        `most_empty` caps the belief that the house is empty, for when it has since come to life.
        """
        for batch in np.array_split(rows, len(rows) // BATCH + 1):
            yield cls(series, batch, ahead_h, most_empty)

    def weights(self, half_life_days: float) -> Floats:
        """Return weights for the recent blocks that add up to one."""
        if half_life_days not in self._weights:
            weights = self.recent.relevance * self.recent.fading(half_life_days)
            self._weights[half_life_days] = weights / weights.sum(axis=1)[:, None]
        return self._weights[half_life_days]

    def change(self, measure: Callable[[Floats], Floats], half_life_days: float) -> Floats:
        """Return how far a measure of the newest block lies above its recent mean.

        On a net meter it sees no daylight, where a cloud would pass for a change in use.
        """
        kwh, block = self.blocks.kwh, self.recent.block
        values = measure(kwh)[block]
        if self.recent.net.any():
            dark = ~np.roll(DAYLIGHT, -self.blocks.hour)
            by_night = np.where(dark, kwh, np.median(kwh[:, dark], axis=1)[:, None])
            values = np.where(self.recent.net[:, None], measure(by_night)[block], values)
        return values[:, 0] - weighted_mean(values, self.weights(half_life_days))

    def capped(self, kwh: Floats, spreads: float) -> Floats:
        capped: Floats = kwh.clip(-spreads * self.spread_kwh, spreads * self.spread_kwh)
        return capped

    def median_kwh(self, half_life_days: float) -> Floats:
        return weighted_quantile(self.recent.total_kwh, self.weights(half_life_days), 0.5)

    @cached_property
    def last_day_kwh(self) -> Floats:
        # A day that counts for nothing in the level must not come back in through this.
        return self.change(lambda kwh: kwh.sum(axis=1), 5) * self.recent.relevance[:, 0]

    def latest_hours_kwh(self, first: int, last: int) -> Floats:
        # The root keeps short and long stretches about equally noisy.
        change_kwh = self.change(lambda kwh: kwh[:, first:last].sum(axis=1), 7)
        scaled: Floats = change_kwh * np.sqrt(HOURS / (last - first)) * self.fresh
        return scaled

    @cached_property
    def quiet_hours_kwh(self) -> Floats:
        quiet_kw = self.change(lambda kwh: np.sort(kwh)[:, : settings.QUIET_HOURS].mean(axis=1), 5)
        change_kwh: Floats = HOURS * quiet_kw * self.fresh
        return change_kwh

    @cached_property
    def surprise_kwh(self) -> Floats:
        """Return how far each past day lay from the days around it, (n, 84)."""
        position = np.arange(self.past.block.shape[1])
        near = (0.5 ** (position / 3))[np.abs(position[:, None] - position)]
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
        spread_kwh: Floats = typical + own + 0.02 * self.scale_kwh
        return spread_kwh

    @cached_property
    def kind(self) -> Ints:
        """Return each day's weekday, counting a public holiday as a Sunday."""
        series = self.series
        return np.where(series.holiday & (series.weekday < 5), SUNDAY, series.weekday)

    def same_weekday(self, rows: Ints) -> Flags:
        same: Flags = self.kind[self.past_row] == self.kind[rows][:, None]
        return same

    def same_part_of_week(self, rows: Ints) -> Flags:
        same: Flags = (self.kind[self.past_row] >= 5) == (self.kind[rows] >= 5)[:, None]
        return same

    def weekday_span_kwh(self) -> Floats:
        """Return (n, 2): the lowest and highest total of the last same weekdays; NaN if none."""
        alike = self.same_weekday(self.rows) & (self.past.block > 0)
        alike &= alike.cumsum(axis=1) <= settings.RANGE_WEEKS
        kwh = np.where(alike, self.past.total_kwh, np.nan)
        return np.column_stack([np.fmin.reduce(kwh, axis=1), np.fmax.reduce(kwh, axis=1)])

    @cached_property
    def lived_in_kwh(self) -> Floats:
        """Return the size of the weekly routine. An empty house keeps none."""
        kwh: Floats = self.scale_kwh * (1 - self.empty_now * self.recent.empty[:, 0])
        return kwh

    def habit_kwh(self, alike: Flags, half_life_days: float, doubt: float) -> Floats:
        """Return how far the past days that are `alike` lay above the days around them."""
        scale = self.scale_kwh[:, None]
        around = np.abs(self.past.total_kwh - self.surprise_kwh) + 0.01 * scale
        shares = self.surprise_kwh / np.where(self.past.net[:, None], scale, around)
        weights = self.past_relevance * self.past.fading(half_life_days) * alike
        share = weighted_mean(
            shares.clip(-settings.LARGEST_SURPRISE, settings.LARGEST_SURPRISE), weights, doubt
        )
        habit: Floats = share * self.lived_in_kwh
        return habit


class Feature(NamedTuple):
    """A reason for a day to differ from the recent level, in kWh so that it suits any home."""

    label: str  # of the term that shows it
    kwh: Callable[[Lookback], Any]


def _weekday(day: int) -> Feature:
    return Feature(
        CALENDAR, lambda seen: ((seen.kind[seen.rows] == day) - 1 / 7) * seen.lived_in_kwh
    )


FEATURES: Final = {
    "median": Feature(LEVEL, lambda seen: seen.median_kwh(10) - seen.level_kwh),
    "long_mean": Feature(
        LEVEL, lambda seen: weighted_mean(seen.recent.total_kwh, seen.weights(20)) - seen.level_kwh
    ),
    "short_median": Feature("Last few days", lambda seen: seen.median_kwh(2.5) - seen.level_kwh),
    "last_day": Feature("Last few days", lambda seen: seen.last_day_kwh),
    "last_day_capped": Feature("Last few days", lambda seen: seen.capped(seen.last_day_kwh, 1)),
    "last_daylight": Feature(
        "Sunshine on the last day",
        lambda seen: (
            (seen.recent.total_kwh[:, 0] - seen.level_kwh) * seen.recent.relevance[:, 0]
            - seen.last_day_kwh
        ),
    ),
    "empty": Feature(
        "Empty house", lambda seen: seen.empty_now * seen.recent.empty[:, 0] * seen.last_day_kwh
    ),
    "last_hour": Feature("Latest hours", lambda seen: seen.latest_hours_kwh(23, 24)),
    "last_hours": Feature(
        "Latest hours", lambda seen: seen.capped(seen.latest_hours_kwh(21, 24), 1.5)
    ),
    "late_hours": Feature(
        "Latest hours", lambda seen: seen.capped(seen.latest_hours_kwh(17, 21), 1.5)
    ),
    "quiet_hours": Feature("Use in the quietest hours", lambda seen: seen.quiet_hours_kwh),
    "same_weekday": Feature(
        CALENDAR, lambda seen: seen.habit_kwh(seen.same_weekday(seen.rows), 60, 2)
    ),
    "same_part_of_week": Feature(
        CALENDAR, lambda seen: seen.habit_kwh(seen.same_part_of_week(seen.rows), 40, 3)
    ),
    "last_day_part_of_week": Feature(
        CALENDAR, lambda seen: seen.habit_kwh(seen.same_part_of_week(seen.past_row[:, 0]), 40, 3)
    ),
    **{name: _weekday(day) for day, name in enumerate(WEEKDAYS)},
    "holiday": Feature(CALENDAR, lambda seen: seen.holiday * seen.lived_in_kwh),
}


class Rows:
    """A dataclass of arrays that have a row for each of n forecasts."""

    __dataclass_fields__: Any

    def _columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self._columns()[0])

    def __getitem__(self, chosen: slice | Ints | Flags) -> Self:
        return type(self)(*(column[chosen] for column in self._columns()))

    @classmethod
    def join(cls, batches: list[Self]) -> Self:
        return cls(
            *(
                type(parts[0]).join(list(parts))
                if isinstance(parts[0], Rows)
                else np.concatenate(parts)
                for parts in zip(*(batch._columns() for batch in batches), strict=True)
            )
        )


@dataclass(frozen=True)
class Situations(Rows):
    """What the home's own weights and rules are applied to."""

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
    span_kwh: Floats  # (n, 2), that the range of a sporadic load must hold; NaN for others
    features_kwh: Floats  # (n, features)
    weather: Floats  # (n, variables), the day's means
    recent_weather: Floats  # (n, variables, 84), of the blocks behind the level
    recent_shares: Floats  # the same: how much each counts; NaN if too few are known

    @classmethod
    def of(cls, seen: Lookback, daily_weather: Floats) -> Self:
        """`daily_weather` (days, variables) is what the forecasts are told of each day."""
        recent = seen.recent
        weights = (seen.weights(3) + seen.weights(25))[:, None] / 2
        weather = seen.blocks.weather.T[:, recent.block].swapaxes(0, 1)
        # Where weather has only just begun to arrive, today's is the one to compare with.
        scarce = (weights * np.isfinite(weather)).sum(
            axis=2, keepdims=True
        ) <= settings.KNOWN_WEATHER
        today = daily_weather[seen.issue_rows.clip(min=0), :, None]
        weather = np.where(scarce & np.isnan(weather), today, weather)
        weights = weights * np.isfinite(weather)
        known = weights.sum(axis=2, keepdims=True)
        totals = np.where(recent.valid, recent.total_kwh, recent.total_kwh[:, :1])
        lowest = totals.min(axis=1)
        floor = np.where(recent.net, lowest - seen.scale_kwh, 0.7 * lowest.clip(min=0))
        both = np.stack([recent.total_kwh, seen.gross_kwh], axis=1)
        return cls(
            row=seen.rows,
            ahead_h=seen.ahead_h,
            known_days=(recent.block > 0).sum(axis=1),
            holiday=seen.holiday,
            net=recent.net,
            empty_now=seen.empty_now,
            empty_day=recent.empty[:, 0],
            level_kwh=seen.level_kwh,
            scale_kwh=seen.scale_kwh,
            spread_kwh=seen.spread_kwh,
            usual_kwh=weighted_mean(both, seen.weights(60)[:, None]),
            limits_kwh=np.stack([floor, totals.max(axis=1) + seen.scale_kwh], axis=1),
            span_kwh=np.where(recent.sporadic[:, None], seen.weekday_span_kwh(), np.nan),
            features_kwh=np.stack([feature.kwh(seen) for feature in FEATURES.values()], axis=1),
            weather=daily_weather[seen.rows],
            recent_weather=np.where(weights > 0, weather, 0).astype(np.float32),
            recent_shares=(
                weights / np.where(known > settings.KNOWN_WEATHER, known, np.nan)
            ).astype("f"),
        )


def error_width_kwh(seen: Situations, total_kwh: Floats) -> Floats:
    """Return the unit of a model's `errors`: recent spread, more for a day above the level."""
    relative = 1 + (total_kwh - seen.level_kwh) / seen.scale_kwh
    width: Floats = seen.spread_kwh * np.sqrt(relative.clip(0.1, 4))
    return width
