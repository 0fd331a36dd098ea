"""What a battery would have saved, against its size."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Final

import numpy as np

from dayshape.analysis.costs import YEAR_DAYS
from dayshape.analysis.savings import BatteryChoice, Case, replay_costs
from dayshape.config.schema import Home
from dayshape.config.tariff import Tariff
from dayshape.money.prices import Billing
from dayshape.report.plot import Plot, Tick, ticks_from_zero
from dayshape.storage.history import History

BATTERIES: Final = BatteryChoice(sizes_kwh=(2.5, 5.0, 7.5, 10.0, 15.0))
# Readings further apart hide the flows that a battery lives on.
MAX_STEP_MINUTES: Final = 60


@dataclass(frozen=True)
class Savings:
    bare: Case  # with no battery
    sizes: list[tuple[Case, Case]]  # each size's self-use and planned
    plot: Plot | None  # None where the readings are too coarse to say, or nothing is saved


def replay_last_year(history: History, home: Home, tariff: Tariff, last: date) -> list[Case]:
    """Replay the usual sizes over the year to `last`, or to the end of the prices."""
    billing = Billing.of(tariff, home.timezone)
    priced_from, priced_until = billing.priced_dates()
    until = min(last, priced_until) + timedelta(days=1)
    since = max(until - timedelta(days=YEAR_DAYS), priced_from)
    return replay_costs(history, home, {tariff.name or "config": billing}, BATTERIES, since, until)


def view_savings(cases: list[Case]) -> Savings:
    (bare,), self_use, planned = (
        [case for case in cases if case.control == control]
        for control in ("none", "self-use", "planned")
    )
    if bare.step_minutes > MAX_STEP_MINUTES:
        return Savings(bare, [], None)
    sizes = list(zip(self_use, planned, strict=True))
    if not any(round(case.saving, 2) for case in cases):
        return Savings(bare, sizes, None)
    sizes_kwh = np.array([0, *(case.battery_kwh for case in self_use)])
    plot = Plot(
        "What a battery would have saved, by its size",
        f"{bare.currency or 'Money'} saved, by the battery's size in kWh",
        (0, sizes_kwh[-1]),
        [Tick(size_kwh, f"{size_kwh:g}") for size_kwh in sizes_kwh.tolist()],
        ticks_from_zero([case.saving for case in cases]),
    )
    for style, line in (("expected", planned), ("baseline", self_use)):
        plot.line(style, sizes_kwh, np.array([0, *(case.saving for case in line)]))
    return Savings(bare, sizes, plot)
