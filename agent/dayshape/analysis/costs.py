"""What days and forecasts cost, and what another tariff or a battery would have saved."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import product
from typing import Final, Literal
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from dayshape.analysis.model import starter_model
from dayshape.analysis.slots import grid_flow, metered
from dayshape.analysis.table import YEAR, load_table, stored_within
from dayshape.arrays import Flags, Floats, Ints, LocalDays
from dayshape.config.schema import HomeSettings
from dayshape.config.tariff import Tariff
from dayshape.errors import UserError
from dayshape.forecast.backtest import Protocol, by_wall_clock, replayed_kwh
from dayshape.forecast.series import Series
from dayshape.money.battery import Batteries, plan, run, self_use
from dayshape.money.prices import Prices, slot_costs
from dayshape.records.readings import BATTERY, SLOT_S, SLOTS_PER_DAY, SLOTS_PER_HOUR
from dayshape.records.results import Announcements, DayReport, Forecast
from dayshape.storage.history import History

Control = Literal["none", "self-use", "planned"]
_CONTROLS: Final[tuple[Control, ...]] = ("self-use", "planned")
EFFICIENCY: Final = 0.9
MOST_CASES: Final = 200
# A price file may have holes. With more missing than this, a total would mislead.
MOST_UNPRICED_SHARE: Final = 0.02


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


class CostCase(msgspec.Struct, kw_only=True):
    """One line of `cost`. Nothing is scaled: the sums are those of the readings that exist."""

    tariff: str
    battery_kwh: float
    control: Control
    import_kwh: float
    export_kwh: float
    cost: float
    saving: float  # against the same tariff without a battery
    metered_cost: float | None  # with the battery that the home really had
    currency: str | None
    battery_kw: float
    first_date: date
    last_date: date
    days: int  # with readings; each pays the standing charge
    coverage: float  # the share of the time between those dates that has readings and prices
    step_minutes: float  # the mean spacing of the readings


class PricedFlow:
    """A home's flow with no battery, from `since` and before `until`, and each tariff's prices.

    The arrays begin up to a year earlier, for the forecasts to learn from. Only the `counted`
    slots are paid for, and they are the same under every tariff.
    """

    def __init__(
        self,
        history: History,
        home: HomeSettings,
        tariffs: Mapping[str, Prices],
        since: date,
        until: date,
    ) -> None:
        self._history, self._home, self._tariffs = history, home, tariffs
        self.first, self.last = stored_within(history, home.timezone, since, until)
        start, _ = stored_within(history, home.timezone, self.first - YEAR)
        self.days = days = LocalDays(start, self.last, home.timezone)
        self._is_asked = days.cells >= (self.first - start).days * SLOTS_PER_DAY
        flow, (battery, has_battery) = grid_flow(history, days), metered(history, days, BATTERY)
        self._metered_kwh = flow.kwh if battery.known_s[self._is_asked].any() else None
        self.flow = flow.plus(battery, 1, has_battery)
        # (import and export, slots, tariffs)
        self._prices = np.stack([prices.of(days) for prices in tariffs.values()], axis=2)
        self.counted = self._priced(self._is_asked & (self.flow.known_s > 0))
        self.rows = np.flatnonzero(days.on_clock(self.counted.astype(float)).any(axis=1)).tolist()

    def _priced(self, known: Flags) -> Flags:
        """Return the known slots that every tariff has a price for, which must be nearly all."""
        if not known.any():
            raise UserError(f"The days from {self.first} to {self.last} have no readings.")
        unpriced = np.isnan(self._prices).any(axis=0).T & known
        for (name, prices), slots in zip(self._tariffs.items(), unpriced, strict=True):
            if (share := slots[known].mean()) > MOST_UNPRICED_SHARE:
                day = self.days.dates[self.days.cells[slots][0] // SLOTS_PER_DAY]
                raise UserError(
                    f"The tariff {name} has no price for {share:.0%} of the readings, first on "
                    f"{day}. Its prices run from {prices.first_date} to {prices.last_date}: add "
                    "the rest, or choose days with --since and --until."
                )
        return known & ~np.asarray(unpriced.any(axis=0))

    def series(self) -> Series:
        """Return the flow as a forecast took it, before any counter had bridged its outages."""
        home, none = self._home, np.zeros(len(self.counted))
        slots = self.flow._replace(bridged_wh=none, bridged_s=none)
        table = load_table(self._history, home.timezone, self.days.dates[0], self.last, slots=slots)
        table = replace(table, gross_dates=frozenset(), announcements=Announcements())
        return table.series(home.country)

    def forecast_kwh(self) -> Floats:
        """Return each slot's flow as forecast at its midnight; NaN with nothing to go on."""
        forecaster = starter_model().forecaster()
        return self.days.spread(replayed_kwh(self.series(), forecaster, Protocol(since=self.first)))

    def sums(self, grid_kwh: Floats, tariff: Ints, slots: slice = slice(None)) -> Floats:
        """Return the import, export and cost (cases, 3) of flows (slots, cases) by their tariff."""
        grid_kwh = grid_kwh * self.counted[slots, None] * np.ones(len(tariff))
        costs = slot_costs(grid_kwh, *self._prices[:, slots, tariff])
        return np.transpose(np.sum([grid_kwh.clip(0), (-grid_kwh).clip(0), costs], axis=1))

    def run(
        self,
        batteries: Batteries,
        tariff: Ints,
        is_planned: Flags,
        forecast_kwh: Floats,
        progress: Callable[[float], None] = lambda _share: None,
    ) -> Floats:
        """Return the `sums` with each battery. A day without a forecast or prices is self-use."""
        sums, flow_kwh = np.zeros((len(tariff), 3)), self.flow.kwh
        stored_kwh: Floats = np.zeros(len(tariff))
        for done, slots in enumerate(map(self.days.slots, self.rows), 1):
            buy, sell = self._prices[:, slots, tariff]
            schedule, expected_kwh = self_use(batteries, len(buy)), forecast_kwh[slots]
            plans = is_planned & np.isfinite(buy + sell + expected_kwh[:, None]).all(axis=0)
            if plans.any():
                prices = buy[:, plans], sell[:, plans]
                made = plan(batteries[plans], stored_kwh[plans], expected_kwh, *prices)
                for limits, planned in zip(schedule, made, strict=True):
                    limits[:, plans] = planned
            counted = self.counted[slots]
            grid_kwh, stored_kwh = run(batteries, schedule, stored_kwh, flow_kwh[slots], counted)
            sums += self.sums(grid_kwh, tariff, slots)
            progress(done / len(self.rows))
        return sums

    def cases(
        self,
        sizes_kwh: Sequence[float],
        power_kw: float | None = None,
        efficiency: float = EFFICIENCY,
        progress: Callable[[float], None] = lambda _share: None,
    ) -> list[CostCase]:
        """Return a line for each tariff, size and control. By default, a battery fills in 2 h."""
        kw = {size: power_kw or size / 2 for size in sorted(sizes_kwh) if size}
        every = range(len(self._tariffs))
        if len(every) * len(kw) > MOST_CASES:
            raise UserError(f"Tariffs times battery sizes may come to {MOST_CASES}. Give fewer.")
        bare = self.sums(self.flow.kwh[:, None], np.array(every))
        sums: dict[tuple[int, float, Control], Floats] = {(n, 0.0, "none"): bare[n] for n in every}
        if keys := list(product(every, kw, _CONTROLS)):
            tariff, sizes, controls = map(np.array, zip(*keys, strict=True))
            most_kwh = np.array([kw[size] for size in sizes]) / SLOTS_PER_HOUR
            batteries, is_planned = Batteries(sizes, most_kwh, efficiency), controls == "planned"
            found = self.run(batteries, tariff, is_planned, self.forecast_kwh(), progress)
            sums |= dict(zip(keys, found, strict=True))

        names, prices = zip(*self._tariffs.items(), strict=True)
        standing = [one.standing_per_day * len(self.rows) for one in prices]
        metered_costs: list[float | None] = [None] * len(names)
        if self._metered_kwh is not None:
            costs = self.sums(self._metered_kwh[:, None], np.array(every))[:, 2] + standing
            metered_costs = list(map(_rounded, costs))
        known_s = self.flow.known_s * self.counted
        coverage = _rounded(known_s[self._is_asked].mean() / SLOT_S)
        step_s = float(np.average(self.flow.step_s.clip(min=SLOT_S), weights=known_s))
        cases = [
            CostCase(
                tariff=names[n],
                battery_kwh=size_kwh,
                control=control,
                import_kwh=_rounded(import_kwh),
                export_kwh=_rounded(export_kwh),
                cost=_rounded(cost + standing[n]),
                saving=_rounded(bare[n, 2] - cost),
                metered_cost=metered_costs[n],
                currency=prices[n].currency,
                battery_kw=kw.get(size_kwh, 0.0),
                first_date=self.first,
                last_date=self.last,
                days=len(self.rows),
                coverage=coverage,
                step_minutes=round(step_s / 60, 1),
            )
            for (n, size_kwh, control), (import_kwh, export_kwh, cost) in sums.items()
        ]
        return sorted(cases, key=lambda case: names.index(case.tariff))


def _rounded(value: float | np.floating) -> float:
    return round(float(value), 4) + 0.0  # adding zero turns -0.0 into 0.0
