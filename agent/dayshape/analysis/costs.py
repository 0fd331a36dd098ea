"""What a home drew from the grid and fed into it, and the cost of its days and forecasts."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.analysis.slots import house_slots, known_span_s
from dayshape.arrays import Flags, Floats
from dayshape.config.tariff import Tariff
from dayshape.errors import UserError
from dayshape.money.prices import Billing, slot_costs, wall_clock_s
from dayshape.records.days import DayReport
from dayshape.records.forecasts import Forecast
from dayshape.records.readings import (
    BATTERY,
    EXCLUDED,
    GRID,
    HOUR_S,
    HOUSE,
    SLOT_S,
    SLOTS_PER_DAY,
    SOLAR,
    midnight_s,
)
from dayshape.storage.history import History

YEAR_DAYS: Final = 365


class Flow(NamedTuple):
    """`SlotDay`'s columns, for any run of slots. Export is negative."""

    measured_wh: Floats
    covered_s: Floats
    bridged_wh: Floats
    bridged_s: Floats
    step_s: Floats

    @property
    def kwh(self) -> Floats:
        return (self.measured_wh + self.bridged_wh) / 1000

    @property
    def known_s(self) -> Floats:
        return np.minimum(self.covered_s + self.bridged_s, SLOT_S)

    @property
    def known(self) -> Flags:
        return self.known_s > 0

    def plus(self, other: "Flow", sign: int, where: Flags) -> "Flow":
        """Add another flow in some slots. Where that one is missing, so is the sum."""
        share = np.minimum(self.known_s / np.maximum(other.known_s, 1e-9), 1)
        added_wh = sign * 1000 * other.kwh * share
        is_measured = self.covered_s > 0
        summed = self._replace(
            measured_wh=self.measured_wh + added_wh * is_measured,
            bridged_wh=self.bridged_wh + added_wh * ~is_measured,
            step_s=np.maximum(self.step_s, other.step_s),
        )
        return Flow(*np.where(where, np.array(summed) * other.known, self))


def metered_flow(history: History, start_s: int, count: int) -> Flow:
    """Return the grid meter's flow, or before and after its time what the other meters imply."""
    grid, has_grid = _stored(history, GRID, start_s, count)
    if has_grid.all():
        return grid
    flow = _stored(history, HOUSE, start_s, count)[0]
    excluded = {EXCLUDED, *(s for s in history.parts().values() if s.startswith(EXCLUDED))}
    for series in sorted(excluded):
        # Just what was taken out of house load, which is nothing on a day without a charge.
        load = _stored(history, series, start_s, count)[0]
        flow = flow.plus(load, 1, load.known)
    for series in (SOLAR, BATTERY):
        source, is_metered = _stored(history, series, start_s, count)
        flow = flow.plus(source, -1, is_metered)
    return Flow(*np.where(has_grid, grid, flow))


def flow_without_battery(history: History, start_s: int, count: int) -> tuple[Flow, bool]:
    """Return the flow as it would have been with no battery, and whether there was one."""
    battery, has_battery = _stored(history, BATTERY, start_s, count)
    flow = metered_flow(history, start_s, count)
    return flow.plus(battery, 1, has_battery), bool(battery.known.any())


def _stored(history: History, series: str, start_s: int, count: int) -> tuple[Flow, Flags]:
    """Return a series, and the slots between its first reading ever and its last."""
    flow = Flow(*house_slots(history, start_s, count, series).astype(float))
    span_s = known_span_s(history, series)
    if span_s is None:
        return flow, np.zeros(count, bool)
    times_s = start_s + SLOT_S * np.arange(count)
    return flow, (times_s >= span_s[0]) & (times_s <= span_s[1])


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
    billing = Billing.of(tariff, zone)
    try:
        _price_days(reports, history, billing, zone)
        _price_forecasts(forecasts, billing, zone)
    except UserError as error:
        return [str(error)]
    if forecasts and forecasts[0].cost is None:
        return [f"The price file lacks prices for {forecasts[0].date}. Add them to see its cost."]
    return []


def _price_days(
    reports: Sequence[DayReport], history: History, billing: Billing, zone: ZoneInfo
) -> None:
    """Give each of some consecutive days what its grid flow cost, and its base load in a year."""
    if not reports:
        return
    starts_s = [midnight_s(day.date, zone) for day in reports] + [_end_s(reports[-1].date, zone)]
    edges = (np.array(starts_s) - starts_s[0]) // SLOT_S
    count = int(edges[-1])
    flow = metered_flow(history, starts_s[0], count)
    costs = slot_costs(flow.kwh, *billing.slot_prices(starts_s[0], count))
    year = YEAR_DAYS * SLOTS_PER_DAY
    prices = billing.imports.of_slots(starts_s[0] - year * SLOT_S, year + count)
    summed, priced = (np.r_[0, np.nancumsum(terms)] for terms in (prices, np.isfinite(prices)))
    for report, start, end in zip(reports, edges, edges[1:], strict=False):
        if flow.known[start:end].any():
            report.cost = _total(costs[start:end], billing)
        if report.base_load_w is not None and (slots := priced[year + end] - priced[end]):
            mean_price = float((summed[year + end] - summed[end]) / slots)
            yearly_kwh = report.base_load_w * 24 * YEAR_DAYS / 1000
            report.base_load_cost_per_year = round(yearly_kwh * mean_price, 2)


def _price_forecasts(forecasts: Sequence[Forecast], billing: Billing, zone: ZoneInfo) -> None:
    for forecast in forecasts:
        start_s = midnight_s(forecast.date, zone)
        flow_kwh = _in_slots(forecast.hourly_kwh, forecast.date, zone)
        costs = slot_costs(flow_kwh, *billing.slot_prices(start_s, len(flow_kwh)))
        forecast.cost = _total(costs, billing)


def _in_slots(hourly_kwh: list[float], day: date, zone: ZoneInfo) -> Floats:
    """Spread a forecast's 23, 24 or 25 hours evenly over the day's slots."""
    times_s = np.arange(midnight_s(day, zone), _end_s(day, zone), SLOT_S)
    # Where clocks move by half an hour, one of the day's hours is not an hour long.
    is_whole = len(times_s) * SLOT_S == len(hourly_kwh) * HOUR_S
    hours = (times_s - times_s[0] if is_whole else wall_clock_s(times_s, zone)) // HOUR_S
    hours -= hours[0]
    hours = hours.clip(0, len(hourly_kwh) - 1)
    spread: Floats = np.array(hourly_kwh)[hours] / np.bincount(hours)[hours]
    return spread


def _end_s(day: date, zone: ZoneInfo) -> int:
    return midnight_s(day + timedelta(days=1), zone)


def _total(costs: Floats, billing: Billing) -> float | None:
    total = float(costs.sum()) + billing.tariff.standing_per_day
    return None if np.isnan(total) else round(total, 4)
