"""What a battery would have saved, against its size."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from dayshape.analysis.savings import Case
from dayshape.report.plot import Plot, Tick, ticks_from_zero

# Readings further apart hide the flows that a battery lives on.
MAX_STEP_MINUTES: Final = 60


@dataclass(frozen=True)
class Savings:
    bare: Case  # with no battery
    sizes: list[tuple[Case, Case]]  # each size's self-use and planned
    plot: Plot | None  # None where the readings are too coarse to say, or nothing is saved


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
