"""A tariff's prices for each 5-minute slot, and what a flow of energy costs at them."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from itertools import chain
from typing import Final
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.arrays import Floats, Ints
from dayshape.config.tariff import DAY_MINUTES, Price, PriceFile, Rate, Tariff
from dayshape.errors import UserError
from dayshape.records.readings import DAY_S, SLOT_S, SLOTS_PER_DAY, local_date

_THURSDAY: Final = 3  # 1970-01-01
# What a column's name may say of its unit, and the scale that makes that a price for a kWh.
_SMALL_UNITS: Final = ((r"mwh", 0.001), (r"\b(c|ct|cents?|p|pence|[öø]re|rp|gr)\b\W*kwh|¢", 0.01))
# In these currencies, a usual price above that for a kWh is one in cents, or for a MWh.
_LARGE_CURRENCIES: Final = ("EUR", "GBP", "USD", "CHF", "CAD", "AUD", "NZD")
_DEAREST_USUAL_PRICE: Final = 3
# With fewer of its rows than this on a steady step, a file lists changes and has no holes.
_STEADY_SHARE: Final = 0.75


class Prices:
    """One direction's prices. A file is read once, when they are first asked for."""

    def __init__(self, price: Price, zone: ZoneInfo) -> None:
        self.price, self._zone = price, zone

    def of_slots(self, start_s: int, count: int) -> Floats:
        """Return the mean price in each slot, or NaN where a file has none."""
        edges_s = start_s + SLOT_S * np.arange(count + 1)
        if isinstance(self.price, PriceFile):
            return _slot_means(*self._rows, edges_s) * self.price.scale + self.price.add
        if isinstance(self.price, list):
            days, seconds = np.divmod(wall_clock_s(edges_s[:-1], self._zone), DAY_S)
            months = days.astype("M8[D]").astype("M8[M]").astype(int) % 12
            prices: Floats = self._by_week[months, (days + _THURSDAY) % 7, seconds // SLOT_S]
            return prices
        return np.full(count, self.price)

    def usual(self) -> float:
        if isinstance(self.price, PriceFile):
            return float(np.median(self._rows[2])) * self.price.scale + self.price.add
        if isinstance(self.price, list):
            return float(np.median([rate.price for rate in self.price]))
        return self.price

    def dates(self) -> tuple[date, date]:
        if not isinstance(self.price, PriceFile):
            return date.min, date.max
        start_s, length_s, _ = self._rows
        before, after = (
            local_date(s, self._zone) for s in (start_s[0] - 1, (start_s + length_s)[-1])
        )
        return before + timedelta(days=1), after - timedelta(days=1)

    @cached_property
    def _by_week(self) -> Floats:
        """Return the price by month, weekday and slot of the day."""
        assert isinstance(self.price, list)
        rates: list[Rate] = self.price
        table = np.empty((12, 7, DAY_MINUTES))
        for rate in reversed(rates):
            months, days = list(rate.month_numbers()), list(rate.weekday_numbers())
            table[np.ix_(months, days, list(chain(*rate.minutes())))] = rate.price
        means: Floats = table.reshape(12, 7, SLOTS_PER_DAY, -1).mean(axis=3)
        return means

    @cached_property
    def _rows(self) -> tuple[Floats, Floats, Floats]:
        assert isinstance(self.price, PriceFile)
        try:
            return _read(self.price, self._zone)
        except OSError as error:
            raise UserError(f"The price file {self.price.file}: {error.strerror}.") from error
        except UserError as error:
            # The table reader names import's options, which are keys here.
            text = re.sub(r"--([a-z-]+)", lambda o: f"`{o[1].replace('-', '_')}`", str(error))
            raise UserError(f"The price file {self.price.file}: {text}") from error


@dataclass(frozen=True)
class Billing:
    """A tariff in a home's zone."""

    tariff: Tariff
    imports: Prices
    exports: Prices

    @classmethod
    def of(cls, tariff: Tariff, zone: ZoneInfo) -> "Billing":
        return cls(tariff, Prices(tariff.import_price, zone), Prices(tariff.export_price, zone))

    def slot_prices(self, start_s: int, count: int) -> tuple[Floats, Floats]:
        currency = (self.tariff.currency or "").upper()
        for key, prices in (("import", self.imports), ("export", self.exports)):
            if currency in _LARGE_CURRENCIES and prices.usual() > _DEAREST_USUAL_PRICE:
                raise UserError(
                    f"The tariff's `{key}` comes to {prices.usual():g} {currency} for a kWh. Write "
                    "28 cents as 0.28; give a file `scale: 0.01` for cents, or 0.001 for a MWh."
                )
        return self.imports.of_slots(start_s, count), self.exports.of_slots(start_s, count)

    def priced_dates(self) -> tuple[date, date]:
        """Return the first and last day that lie wholly within the prices."""
        firsts, lasts = zip(self.imports.dates(), self.exports.dates(), strict=True)
        return max(firsts), min(lasts)


def slot_costs(flow_kwh: Floats, import_price: Floats, export_price: Floats) -> Floats:
    """Export is a negative flow. Where nothing flows, a missing price does not matter."""
    price = np.where(flow_kwh > 0, import_price, export_price)
    return np.where(flow_kwh == 0, 0, flow_kwh * price)


def wall_clock_s(times_s: Ints, zone: ZoneInfo) -> Ints:
    """Return rising UTC times as seconds since 1970 on the wall clock."""
    from dayshape.importing.wall_clock import clock_changes, offset_s

    changes = clock_changes(times_s[0], times_s[-1], zone)
    first_s = changes[0].before_s if changes else offset_s(times_s[0], zone)
    offsets_s = np.array([first_s, *(change.after_s for change in changes)])
    passed = np.searchsorted([change.time_s for change in changes], times_s, side="right")
    wall_s: Ints = times_s + offsets_s[passed]
    return wall_s


def _slot_means(start_s: Floats, length_s: Floats, prices: Floats, edges_s: Ints) -> Floats:
    knots_s = np.column_stack([start_s, start_s + length_s]).ravel()

    def in_slots(amounts: Floats) -> Floats:
        running = np.cumsum(np.column_stack([np.zeros(len(amounts)), amounts]).ravel())
        return np.asarray(np.diff(np.interp(edges_s, knots_s, running)))

    priced_s = in_slots(length_s)
    # Rounded, so that the slots of one price are equal to the last digit.
    means = (in_slots(prices * length_s) / np.maximum(priced_s, 1)).round(9)
    return np.where(priced_s > SLOT_S / 2, means, np.nan)


def _read(source: PriceFile, home_zone: ZoneInfo) -> tuple[Floats, Floats, Floats]:
    """Return the start, length and price of a file's rows, oldest first."""
    # Most homes have no price file, and the table reader is slow to load.
    from dayshape.importing.readers.table import read_prices
    from dayshape.importing.series import spans

    series = read_prices(source, home_zone)
    for unit, scale in _SMALL_UNITS:
        if re.search(unit, series.name.lower()) and abs(source.scale) > 10 * scale:
            raise UserError(
                f"{series.name!r} is not in whole currency for a kWh. "
                f"Give `scale: {scale * source.scale:g}`."
            )
    start_s, length_s = spans(series)
    if series.length_s is None and series.stamps != "end" and _lists_changes(np.diff(start_s)):
        length_s = np.append(np.diff(start_s), np.diff(start_s).max())
    priced = ~np.isnan(series.values)
    return start_s[priced], length_s[priced].astype(float), series.values[priced]


def _lists_changes(gaps_s: Floats) -> bool:
    """Say whether a row comes only when the price changes, so that each holds until the next."""
    usual_s = np.median(gaps_s)
    is_steady = np.isclose(gaps_s[1:], gaps_s[:-1], rtol=0.1)
    return bool(usual_s > DAY_S or is_steady.sum() < _STEADY_SHARE * len(is_steady))
