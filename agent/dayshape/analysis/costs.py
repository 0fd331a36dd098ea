"""The cost of finished days and of forecasts, under the config's tariff."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.analysis.slots import grid_flow
from dayshape.analysis.table import YEAR
from dayshape.arrays import Floats
from dayshape.config.tariff import Tariff
from dayshape.errors import UserError
from dayshape.forecast.backtest import by_wall_clock
from dayshape.local_days import LocalDays
from dayshape.money.prices import Prices, slot_costs
from dayshape.records.results import DayReport, Forecast
from dayshape.storage.history import History


def add_costs(
    history: History,
    tariff: Tariff | None,
    zone: ZoneInfo,
    reports: Sequence[DayReport] = (),
    forecasts: Sequence[Forecast] = (),
) -> list[str]:
    """Fill in `cost`, and return what kept it out. A bad price file must not cost the forecast."""
    if tariff is None:
        return []
    try:
        prices = Prices(tariff, zone)
    except UserError as error:
        return [str(error)]
    if reports:
        _price_days(reports, history, prices, zone)
    for forecast in forecasts:
        day = LocalDays(forecast.date, forecast.date, zone)
        flow_kwh = day.spread(by_wall_clock(forecast.hourly_kwh, day.length_h[0]))
        forecast.cost = _total(slot_costs(flow_kwh, *prices.of(day)), prices)
    if forecasts and forecasts[0].cost is None:
        return [f"The price file lacks prices for {forecasts[0].date}. Add them to see its cost."]
    return []


def _price_days(
    reports: Sequence[DayReport], history: History, prices: Prices, zone: ZoneInfo
) -> None:
    """Give each of some consecutive days what its grid flow cost, and its base load in a year."""
    first, last = reports[0].date, reports[-1].date
    days, with_year = LocalDays(first, last, zone), LocalDays(first - YEAR, last, zone)
    flow, slot_prices = grid_flow(history, days), prices.of(with_year)
    costs, known_s = slot_costs(flow.kwh, *slot_prices[:, -len(days.cells) :]), flow.known_s
    price_sums, priced_slots = (
        np.add.reduceat(terms, with_year.edges[:-1], dtype=float)
        for terms in (np.nan_to_num(slot_prices[0]), np.isfinite(slot_prices[0]))
    )
    for row, report in enumerate(reports):
        if known_s[days.slots(row)].any():
            report.cost = _total(costs[days.slots(row)], prices)
        year = slice(row + 1, row + 1 + YEAR.days)
        if report.base_load_w is not None and priced_slots[year].any():
            mean_price = float(price_sums[year].sum() / priced_slots[year].sum())
            yearly_kwh = report.base_load_w * 24 * YEAR.days / 1000
            report.base_load_cost_per_year = round(yearly_kwh * mean_price, 2)


def _total(costs: Floats, prices: Prices) -> float | None:
    total = float(costs.sum()) + prices.standing_per_day
    return None if np.isnan(total) else round(total, 4)
