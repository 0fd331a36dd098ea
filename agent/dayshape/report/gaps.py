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


class Shares(NamedTuple):
    """Parts of some stretch of time."""

    missing: float
    total_only: float  # a counter or a daily total gave its energy, but not its shape


@dataclass(frozen=True)
class Gaps:
    shares: Shares
    count: int
    longest: list[Gap]
    strip: list[Shares]  # of equal parts of the history


def find_gaps(past: Past) -> Gaps | None:
    unknown = past.unknown.ravel()
    if unknown.all():
        return None
    first = int(unknown.argmin())
    # The last day's silence is a gap only if readings went on after it.
    goes_on = past.last_stored > past.reports[-1].date
    end = len(unknown) - (0 if goes_on else int(unknown[::-1].argmin()))
    slots = np.stack([unknown, past.unmeasured.ravel() & ~unknown])[:, first:end]
    origin = datetime.combine(past.reports[0].date, time()) + timedelta(seconds=first * SLOT_S)
    gaps = [
        Gap(origin + timedelta(seconds=run.start * SLOT_S), (run.stop - run.start) * SLOT_S // 60)
        for run in runs(slots[0])
    ]
    parts = np.array_split(slots, min(STRIP_CELLS, end - first), axis=1)
    return Gaps(
        shares=Shares(*slots.mean(axis=1).tolist()),
        count=len(gaps),
        longest=nlargest(LISTED, gaps, key=lambda gap: (gap.minutes, gap.start)),
        strip=[Shares(*part.mean(axis=1).tolist()) for part in parts],
    )
