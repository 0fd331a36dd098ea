"""How each hour's load has followed the weather in recent weeks.

The rules remember every season, but know only daily means. This says in which hours it matters.
"""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from dayshape.arrays import Floats, Ints
from dayshape.forecast import settings
from dayshape.forecast.model import SUN, TEMPERATURE
from dayshape.forecast.occupancy import Recent
from dayshape.forecast.series import HOURS, Blocks, row_before, trailing_mean

HEATING, COOLING, SUNLIGHT, FELT = range(4)

HOURS_APART: Final = np.abs((np.arange(HOURS)[:, None] - np.arange(HOURS) + 12) % HOURS - 12)
# Each hour is pooled with its neighbours, and a little with the whole day.
POOLING: Final = np.exp(-0.5 * (HOURS_APART / 1.5) ** 2) + 0.06


def drivers_of(weather: Floats, weather_before: Floats) -> Floats:
    """Return (days, 24, 4): degrees of heating and of cooling, kW/m² of sun, and the felt °C.

    What is felt early in a day comes from the day before it in `weather_before`.
    """
    today_c, before_c = weather[:, :, TEMPERATURE], row_before(weather_before[:, :, TEMPERATURE])
    both_c = np.hstack([np.where(np.isnan(before_c), today_c[:, :1], before_c), today_c])
    age_h = np.arange(HOURS, 2 * HOURS) - np.arange(2 * HOURS)[:, None]
    lag = np.sum(
        [share / hours * np.exp(-np.abs(age_h) / hours) for share, hours in settings.LAGS], axis=0
    )
    lag *= age_h >= 0
    felt_c = both_c @ (lag / lag.sum(axis=0))
    beyond_c = np.stack([settings.BALANCE_C[0] - felt_c, felt_c - settings.BALANCE_C[1]], axis=2)
    degrees = (beyond_c + np.sqrt(beyond_c**2 + settings.BALANCE_WIDTH_C**2)) / 2
    return np.dstack([degrees, weather[:, :, SUN] / 1000, felt_c]).astype(np.float32)


@dataclass(frozen=True)
class Exposure:
    """Blocks with their weather, their hours from 00:00 whenever they end."""

    kwh: Floats  # (blocks, 24)
    drivers: Floats  # (4, blocks, 24)
    changes: Floats  # (blocks, 24, 4): of the first three drivers and of the load; 0 if unknown

    @classmethod
    def of(cls, blocks: Blocks, drivers: Floats) -> Self:
        both = np.roll(np.dstack([blocks.of(drivers), blocks.kwh.astype("f")]), blocks.hour, axis=1)
        fitted = both[:, :, [HEATING, COOLING, SUNLIGHT, -1]]
        fitted[0] = np.nan
        changes = np.nan_to_num(
            fitted - row_before(trailing_mean(fitted, settings.RESPONSE_BASE_DAYS))
        )
        columns = both.transpose(2, 0, 1).copy()
        return cls(columns[-1], columns[:-1], changes)

    def response(self, recent: Recent, scale_kwh: Floats) -> Floats:
        """Return (3, n, 24): kWh for a unit of each driver, by ridge regression."""
        block = recent.block
        # A day is compared with those before it, so all of them must be ordinary ones.
        weights = recent.relevance * (block > 1)
        for lag in range(1, settings.RESPONSE_BASE_DAYS + 1):
            older = np.where(recent.valid[:, lag:], recent.relevance[:, lag:], 1)
            weights[:, :-lag] = np.minimum(weights[:, :-lag], older)
        weights *= recent.fading(settings.RESPONSE_HALF_LIFE_DAYS)
        first, last = block.min(initial=len(self.kwh)), block.max(initial=0)
        changes = self.changes[first : last + 1]
        by_block = np.zeros((len(block), len(changes)))
        np.put_along_axis(by_block, block - first, weights, axis=1)
        products = (changes[..., None] * changes[..., None, :]).reshape(len(changes), HOURS * 16)
        sums = (POOLING @ (by_block @ products).reshape(-1, HOURS, 16)).reshape(-1, HOURS, 4, 4)
        gram, moment, unexplained = sums[..., :3, :3], sums[..., :3, 3], sums[..., 3, 3]
        hour_kwh = scale_kwh[:, None] / HOURS
        count = weights.sum(axis=1)[:, None] * POOLING[0].sum()
        plausible = np.where(
            recent.net[:, None], settings.PLAUSIBLE_NET_RESPONSE, settings.PLAUSIBLE_RESPONSE
        )
        # The second round counts as noise only what the first did not explain.
        for _ in range(2):
            noise = (unexplained + settings.NOISY_HOURS * hour_kwh**2) / (
                count + settings.NOISY_HOURS
            )
            # Neighbouring hours err together, so they are fewer observations than they seem.
            stiffness = 2 * noise[..., None] / (plausible * hour_kwh)[:, None] ** 2
            pulled = gram + stiffness[..., None] * np.eye(3)
            response = np.linalg.solve(pulled, moment[..., None])[..., 0]
            explained = (response * (moment + stiffness * response)).sum(axis=2)
            unexplained = (sums[..., 3, 3] - explained).clip(min=0)
        return response.transpose(2, 0, 1).astype(np.float32)

    def effects_kwh(self, block: Ints, response: Floats, other: Floats) -> tuple[Floats, Floats]:
        """Return what `other` drivers (n, 24, 4) would add to blocks: by temperature, by sun."""

        def effect(driver: int) -> Floats:
            if np.isnan(other[:, :, driver]).all():
                return np.zeros((*block.shape, HOURS), np.float32)
            change = other[:, None, :, driver] - self.drivers[driver][block]
            change[np.isnan(change)] = 0
            kwh: Floats = change * response[driver][:, None]
            return kwh

        return effect(HEATING) + effect(COOLING), effect(SUNLIGHT)

    def usual(self, block: Ints, weights: Floats) -> Floats:
        """Return the drivers' weighted means over the blocks, (n, 24, 4); NaN if unknown."""
        values, shares = self.drivers[:, block], weights[:, None].astype(np.float32)
        known = np.isfinite(values)
        counted = shares @ known.astype(np.float32)
        means: Floats = shares @ np.where(known, values, 0) / np.where(counted > 0, counted, np.nan)
        return means[:, :, 0].transpose(1, 2, 0)
