"""Summaries of recent days that the signals share: level, spread, profile and similar days."""

from functools import cached_property
from typing import Final

import numpy as np

from dayshape.demand.announced import QUIET_HOURS
from dayshape.demand.averages import weighted_mean
from dayshape.demand.blocks import Blocks
from dayshape.demand.days import HOURS, TINY_KWH, Days, Flags, Floats, Ints
from dayshape.demand.recent import Recent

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
        days: Days,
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
        floor = np.where(self.recent.exports, lowest - self.scale_kwh, 0.7 * lowest.clip(min=0))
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
