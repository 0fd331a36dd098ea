"""Where readings are missing, between the first one and the last."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta
from heapq import nlargest
from typing import Final, NamedTuple

import numpy as np

from dayshape.records.readings import SLOT_S
from dayshape.report.facts import Past
from dayshape.report.plot import runs

LISTED: Final = 5
STRIP_CELLS: Final = 72


class Gap(NamedTuple):
    start: datetime  # on the wall clock
    minutes: int
    is_bridged: bool  # a counter gave its energy


@dataclass(frozen=True)
class Gaps:
    measured_share: float
    count: int
    longest: list[Gap]
    strip: list[float]  # the missing share of equal parts of the history


def find_gaps(past: Past) -> Gaps | None:
    unmeasured, unknown = past.unmeasured.ravel(), past.unknown.ravel()
    if unknown.all():
        return None
    first = int(unknown.argmin())
    # The last day's silence is a gap only if readings went on after it.
    goes_on = past.last_stored > past.reports[-1].date
    end = len(unknown) - (0 if goes_on else int(unknown[::-1].argmin()))
    unmeasured, unknown = unmeasured[first:end], unknown[first:end]
    origin = datetime.combine(past.reports[0].date, time()) + timedelta(seconds=first * SLOT_S)
    gaps = list(runs(unmeasured))
    return Gaps(
        measured_share=1 - float(unmeasured.mean()),
        count=len(gaps),
        longest=[
            Gap(
                start=origin + timedelta(seconds=gap.start * SLOT_S),
                minutes=(gap.stop - gap.start) * SLOT_S // 60,
                is_bridged=not unknown[gap].any(),
            )
            for gap in nlargest(LISTED, gaps, key=lambda gap: gap.stop - gap.start)
        ],
        strip=[
            float(part.mean())
            for part in np.array_split(unmeasured, min(STRIP_CELLS, len(unmeasured)))
        ],
    )
