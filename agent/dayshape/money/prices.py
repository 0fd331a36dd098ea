"""A tariff's prices for each 5-minute slot, and what a flow of energy costs at them."""

import re
from datetime import date, timedelta
from itertools import chain
from typing import Final
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.arrays import Floats, LocalDays
from dayshape.config.tariff import DAY_MINUTES, Price, PriceFile, Rate, Tariff
from dayshape.errors import UserError
from dayshape.records.readings import DAY_S, SLOT_S, SLOTS_PER_DAY, local_date

# What a column's name may say of its unit, and the scale that makes that a price for a kWh.
_SMALL_UNITS: Final = ((r"mwh", 0.001), (r"\b(c|ct|cents?|p|pence|[öø]re|rp|gr)\b\W*kwh|¢", 0.01))
# In these currencies, a usual price above that for a kWh is one in cents, or for a MWh.
_LARGE_CURRENCIES: Final = ("EUR", "GBP", "USD", "CHF", "CAD", "AUD", "NZD")
_DEAREST_USUAL_PRICE: Final = 3
# With fewer of its rows than this on a steady step, a file lists changes and has no holes.
_STEADY_SHARE: Final = 0.75


class Prices:
    """A tariff in a home's zone, with its files read."""

    def __init__(self, tariff: Tariff, zone: ZoneInfo) -> None:
        self.standing_per_day = tariff.standing_per_day
        self.currency = tariff.currency and tariff.currency.upper()
        self._import = self._direction("import", tariff.import_price, zone)
        self._export = self._direction("export", tariff.export_price, zone)
        # The days that lie wholly within the prices.
        self.first_date = max(self._import.first_date, self._export.first_date)
        self.last_date = min(self._import.last_date, self._export.last_date)

    def of(self, days: LocalDays) -> Floats:
        """Return the import and the export price, (2, slots), with NaN where a file has none."""
        return np.array([self._import.of(days), self._export.of(days)])

    def _direction(self, key: str, price: Price, zone: ZoneInfo) -> "_Rates | _FilePrices":
        prices: _Rates | _FilePrices
        if isinstance(price, PriceFile):
            prices = _FilePrices(price, zone)
        else:
            prices = _Rates(price if isinstance(price, list) else [Rate(price=price)])
        if self.currency in _LARGE_CURRENCIES and prices.usual > _DEAREST_USUAL_PRICE:
            raise UserError(
                f"The tariff's `{key}` comes to {prices.usual:g} {self.currency} for a kWh. Write "
                "28 cents as 0.28; give a file `scale: 0.01` for cents, or 0.001 for a MWh."
            )
        return prices


def slot_costs(flow_kwh: Floats, import_price: Floats, export_price: Floats) -> Floats:
    """Export is a negative flow. Where nothing flows, a missing price does not matter."""
    price = np.where(flow_kwh > 0, import_price, export_price)
    return np.where(flow_kwh == 0, 0, flow_kwh * price)


class _Rates:
    """Prices by the month, the weekday and the home's clock."""

    first_date, last_date = date.min, date.max

    def __init__(self, rates: list[Rate]) -> None:
        by_minute = np.empty((12, 7, DAY_MINUTES))
        for rate in reversed(rates):  # so that the first match counts
            months, weekdays = list(rate.month_numbers()), list(rate.weekday_numbers())
            by_minute[np.ix_(months, weekdays, list(chain(*rate.minutes())))] = rate.price
        self._by_cell: Floats = by_minute.reshape(12, 7, SLOTS_PER_DAY, -1).mean(axis=3)
        self.usual = float(np.median([rate.price for rate in rates]))

    def of(self, days: LocalDays) -> Floats:
        return np.ravel([self._by_cell[d.month - 1, d.weekday()] for d in days.dates])[days.cells]


class _FilePrices:
    """Prices from a file, each for a stretch of real time."""

    def __init__(self, source: PriceFile, zone: ZoneInfo) -> None:
        try:
            start_s, length_s, prices = _read(source, zone)
        except OSError as error:
            raise UserError(f"The price file {source.file}: {error.strerror}.") from error
        except UserError as error:
            # The table reader names import's options, which are keys here.
            text = re.sub(r"--([a-z-]+)", lambda o: f"`{o[1].replace('-', '_')}`", str(error))
            raise UserError(f"The price file {source.file}: {text}") from error
        prices = prices * source.scale + source.add
        self.usual = float(np.median(prices))
        # Running sums of the priced time and of price times time, at each row's start and end.
        self._times_s = np.column_stack([start_s, start_s + length_s]).ravel()
        self._sums = np.kron([length_s, prices * length_s], [0, 1]).cumsum(axis=1)
        self.first_date = local_date(self._times_s[0] - 1, zone) + timedelta(days=1)
        self.last_date = local_date(self._times_s[-1], zone) - timedelta(days=1)

    def of(self, days: LocalDays) -> Floats:
        edges_s = np.arange(days.start_s, days.end_s + 1, SLOT_S)
        priced_s, summed = (np.diff(np.interp(edges_s, self._times_s, sums)) for sums in self._sums)
        # Rounded, so that the slots of one price are equal to the last digit.
        return np.where(priced_s > SLOT_S / 2, (summed / priced_s.clip(min=1)).round(9), np.nan)


def _read(source: PriceFile, zone: ZoneInfo) -> tuple[Floats, Floats, Floats]:
    """Return the start, length and price of a file's rows, oldest first."""
    # Most homes have no price file, and the table reader is slow to load.
    from dayshape.importing.readers.table import read_prices
    from dayshape.importing.series import spans

    series = read_prices(source, zone)
    for unit, scale in _SMALL_UNITS:
        if re.search(unit, series.name.lower()) and abs(source.scale) > 10 * scale:
            raise UserError(
                f"{series.name!r} is not in whole currency for a kWh. "
                f"Give `scale: {scale * source.scale:g}`."
            )
    start_s, length_s = spans(series)
    gaps_s = np.diff(start_s)
    if series.length_s is None and series.stamps != "end" and _lists_changes(gaps_s):
        length_s = np.append(gaps_s, gaps_s.max())
    priced = ~np.isnan(series.values)
    return start_s[priced], length_s[priced].astype(float), series.values[priced]


def _lists_changes(gaps_s: Floats) -> bool:
    """Say whether a row comes only when the price changes, so that each holds until the next."""
    is_steady = np.isclose(gaps_s[1:], gaps_s[:-1], rtol=0.1)
    return bool(np.median(gaps_s) > DAY_S or is_steady.sum() < _STEADY_SHARE * len(is_steady))
