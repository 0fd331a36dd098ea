"""Replay a home's grid flow under tariffs and battery sizes, and add up what each would cost."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import pairwise, product
from typing import Final, Literal

import msgspec
import numpy as np

from dayshape.analysis.costs import YEAR_DAYS, Flow, flow_without_battery, metered_flow
from dayshape.analysis.model import starter_model
from dayshape.analysis.table import load_table, stored_dates
from dayshape.arrays import Flags, Floats, Ints
from dayshape.config.schema import Home
from dayshape.errors import UserError
from dayshape.forecast.backtest import Protocol, replayed_kwh
from dayshape.forecast.series import Series
from dayshape.money.battery import Batteries, plan, run, self_use
from dayshape.money.prices import Billing, slot_costs, wall_clock_s
from dayshape.records.forecasts import Announcements
from dayshape.records.readings import SLOT_S, SLOTS_PER_DAY, SLOTS_PER_HOUR, local_date, midnight_s
from dayshape.storage.history import History

Control = Literal["none", "self-use", "planned"]
_CONTROLS: Final[tuple[Control, ...]] = ("self-use", "planned")
DAY: Final = timedelta(days=1)
MOST_CASES: Final = 200
# A price file may have holes. With more missing than this, a total would mislead.
MOST_UNPRICED_SHARE: Final = 0.02


class Case(msgspec.Struct, kw_only=True):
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


@dataclass(frozen=True)
class BatteryChoice:
    sizes_kwh: Sequence[float] = ()
    power_kw: float | None = None  # if left out, each fills in two hours
    efficiency: float = 0.9

    def kw(self, size_kwh: float) -> float:
        return size_kwh and (self.power_kw or size_kwh / 2)


@dataclass(frozen=True)
class Period:
    """Whole local days of flow and prices. Every tariff is judged on the same slots."""

    dates: list[date]
    edges: Ints  # the first slot of each day, and the end of the last
    flow: Flow  # without any battery
    metered_kwh: Floats | None  # with the home's own, if it has one
    counted: Flags
    import_price: Floats  # (slots, tariffs), NaN where a file has none
    export_price: Floats

    @classmethod
    def load(
        cls, history: History, home: Home, billings: Mapping[str, Billing], since: date, until: date
    ) -> "Period":
        zone = home.timezone
        if (stored := stored_dates(history, zone)) is None:
            raise UserError("There are no meter readings yet. Load some with `dayshape import`.")
        first, last = max(since, stored[0]), min(max(until, stored[0]) - DAY, stored[1])
        nothing = UserError(
            f"Those days have no readings. The history runs from {stored[0]} to {stored[1]}."
        )
        if first > last:
            raise nothing
        dates = [first + timedelta(days=n) for n in range((last - first).days + 2)]
        start_s = midnight_s(first, zone)
        edges = np.array([midnight_s(day, zone) - start_s for day in dates]) // SLOT_S
        count = int(edges[-1])
        flow, had_battery = flow_without_battery(history, start_s, count)
        if not flow.known.any():
            raise nothing
        prices = np.array([one.slot_prices(start_s, count) for one in billings.values()])
        unpriced = np.isnan(prices).any(axis=1) & flow.known
        for (name, billing), slots in zip(billings.items(), unpriced, strict=True):
            if slots.sum() > MOST_UNPRICED_SHARE * flow.known.sum():
                raise UserError(
                    f"The tariff {name} has no price for {slots.sum() / flow.known.sum():.0%} of "
                    f"the readings, first on {local_date(start_s + slots.argmax() * SLOT_S, zone)}."
                    " Its prices run from {} to {}: ".format(*billing.priced_dates())
                    + "add the rest, or choose days with --since and --until."
                )
        return cls(
            dates[:-1],
            edges,
            flow,
            metered_flow(history, start_s, count).kwh if had_battery else None,
            flow.known & ~unpriced.any(axis=0),
            *prices.transpose(1, 2, 0),
        )

    def days(self) -> Iterator[tuple[date, slice]]:
        """Yield each day that has readings, with its slots."""
        for day, (start, end) in zip(self.dates, pairwise(self.edges.tolist()), strict=True):
            if self.counted[start:end].any():
                yield day, slice(start, end)

    def sums(self, grid_kwh: Floats, slots: slice, tariff: Ints) -> Floats:
        """Return the import, export and cost of flows (slots, cases), each under its tariff."""
        grid_kwh = grid_kwh * self.counted[slots, None] * np.ones(len(tariff))
        prices = self.import_price[slots, tariff], self.export_price[slots, tariff]
        amounts = grid_kwh.clip(0), (-grid_kwh).clip(0), slot_costs(grid_kwh, *prices)
        return np.array([amount.sum(axis=0) for amount in amounts])


def run_batteries(
    period: Period,
    batteries: Batteries,
    tariff: Ints,
    is_planned: Flags,
    expected_kwh: Mapping[date, Floats],
    progress: Callable[[float], None] = lambda _share: None,
) -> Floats:
    """Return `Period.sums` for each battery. A day without a forecast or prices is self-use."""
    sums = np.zeros((3, len(tariff)))
    stored_kwh: Floats = np.zeros(len(tariff))
    flow_kwh = period.flow.kwh
    for day, slots in period.days():
        schedule = self_use(batteries, slots.stop - slots.start)
        buy, sell = period.import_price[slots, tariff], period.export_price[slots, tariff]
        plans = is_planned & np.isfinite(buy + sell).all(axis=0)
        if day in expected_kwh and plans.any():
            made = plan(
                batteries[plans],
                stored_kwh[plans],
                expected_kwh[day],
                buy[:, plans],
                sell[:, plans],
            )
            for name, limits in vars(made).items():
                getattr(schedule, name)[:, plans] = limits
        counted = period.counted[slots]
        grid_kwh, stored_kwh = run(batteries, schedule, stored_kwh, flow_kwh[slots], counted)
        sums += period.sums(grid_kwh, slots, tariff)
        progress(slots.stop / len(flow_kwh))
    return sums


def replay_costs(
    history: History,
    home: Home,
    billings: Mapping[str, Billing],
    choice: BatteryChoice,
    since: date = date.min,
    until: date = date.max,
    progress: Callable[[float], None] = lambda _share: None,
) -> list[Case]:
    """Return a line for each tariff, size and control, from `since` and before `until`."""
    names, sizes_kwh = list(billings), sorted(set(choice.sizes_kwh) - {0})
    if len(names) * len(sizes_kwh) > MOST_CASES:
        raise UserError(f"Tariffs times battery sizes may come to {MOST_CASES}. Give fewer.")
    period = Period.load(history, home, billings, since, until)
    every, everything = np.arange(len(names)), slice(None)
    bare = period.sums(period.flow.kwh[:, None], everything, every)
    lines: dict[tuple[int, float, Control], Floats] = {
        (number, 0.0, "none"): sums for number, sums in enumerate(bare.T)
    }
    if keys := list(product(range(len(names)), sizes_kwh, _CONTROLS)):
        tariff, sizes, controls = map(np.array, zip(*keys, strict=True))
        most_kwh = np.array([choice.kw(size) for size in sizes]) / SLOTS_PER_HOUR
        batteries = Batteries(sizes, most_kwh, choice.efficiency)
        expected_kwh = issued_forecasts(history, home, period.dates[0], period.dates[-1])
        sums = run_batteries(
            period, batteries, tariff, controls == "planned", expected_kwh, progress
        )
        lines |= dict(zip(keys, sums.T, strict=True))

    metered = period.metered_kwh
    metered_costs = None if metered is None else period.sums(metered[:, None], everything, every)[2]
    days, known_s = len(list(period.days())), period.flow.known_s * period.counted
    steps_s = np.maximum(period.flow.step_s, SLOT_S)
    cases = []
    for (number, size_kwh, control), (import_kwh, export_kwh, cost) in lines.items():
        terms = billings[names[number]].tariff
        standing = terms.standing_per_day * days
        cases.append(
            Case(
                tariff=names[number],
                battery_kwh=size_kwh,
                control=control,
                import_kwh=_rounded(import_kwh),
                export_kwh=_rounded(export_kwh),
                cost=_rounded(cost + standing),
                saving=_rounded(bare[2, number] - cost),
                metered_cost=(
                    None if metered_costs is None else _rounded(metered_costs[number] + standing)
                ),
                currency=terms.currency and terms.currency.upper(),
                battery_kw=choice.kw(size_kwh),
                first_date=period.dates[0],
                last_date=period.dates[-1],
                days=days,
                coverage=_rounded(known_s.mean() / SLOT_S),
                step_minutes=round(float(np.average(steps_s, weights=known_s)) / 60, 1),
            )
        )
    return sorted(cases, key=lambda case: names.index(case.tariff))


def _rounded(value: float | np.floating) -> float:
    return round(float(value), 4) + 0.0


def flow_series(history: History, home: Home, first: date, last: date) -> Series:
    """Return the flow without a battery as the forecaster takes it, with the home's weather."""
    zone = home.timezone
    table = load_table(history, zone, first, last)
    times_s = np.arange(midnight_s(first, zone), midnight_s(last + DAY, zone), SLOT_S)
    flow = flow_without_battery(history, int(times_s[0]), len(times_s))[0]
    cells = wall_clock_s(times_s, zone) // SLOT_S
    cells -= (first - date(1970, 1, 1)).days * SLOTS_PER_DAY
    # What a counter bridged became known only when its outage ended.
    energy_wh, covered = (
        np.bincount(cells, values, table.known.size).reshape(table.known.shape).astype(np.float32)
        for values in (flow.measured_wh, np.minimum(flow.covered_s / SLOT_S, 1))
    )
    measured = replace(table, energy_wh=energy_wh, known=covered, covered=covered)
    unannounced = replace(measured, gross_dates=frozenset(), announcements=Announcements())
    return unannounced.series(home.country)


def by_slot(series: Series, hourly_kwh: Floats) -> dict[date, Floats]:
    """Spread forecasts by wall-clock hour, (days, 24), over the real slots of their days."""
    slots = (series.length_h * SLOTS_PER_HOUR).round().astype(int)
    return {
        series.date_of(row): np.repeat(hourly_kwh[row] / SLOTS_PER_HOUR, slots[row])
        for row in np.flatnonzero(np.isfinite(hourly_kwh).all(axis=1)).tolist()
    }


def issued_forecasts(history: History, home: Home, first: date, last: date) -> dict[date, Floats]:
    """Return the flow that would have been forecast at each day's midnight."""
    stored = stored_dates(history, home.timezone) or (first, last)
    series = flow_series(history, home, max(first - YEAR_DAYS * DAY, stored[0]), last)
    return by_slot(series, replayed_kwh(series, starter_model().forecaster(), Protocol()))
