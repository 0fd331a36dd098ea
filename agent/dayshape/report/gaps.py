"""Where readings are missing, from the first one until now."""

from datetime import datetime
from heapq import nlargest
from typing import Final, NamedTuple

import numpy as np

from dayshape.analysis.slots import known_span_s, read_slots
from dayshape.arrays import Flags
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S
from dayshape.report.plot import runs
from dayshape.storage.history import History

# Hourly meters and the daemon's spacing of its writes leave the history this far behind.
LATE_S: Final = 2 * HOUR_S
STRETCH_S: Final = 400 * DAY_S  # read at once
LISTED: Final = 5
MOST_LISTED: Final = 200
STRIP_CELLS: Final = 72
# Where more of the time than this is known only as totals, that is how the home is metered.
MOSTLY_TOTALS: Final = 0.5


class Coverage:
    """The slots of real time from `start_s` to the last reading that is not in the future."""

    def __init__(self, history: History, start_s: int, now_s: float) -> None:
        end_s = min(int(now_s), (known_span_s(history) or (0, start_s))[1] + SLOT_S)
        stretches = [np.zeros((2, 0), bool)]
        for first_s in range(start_s, end_s, STRETCH_S):
            slots = read_slots(history, first_s, min(end_s - first_s, STRETCH_S) // SLOT_S)
            stretches.append(np.array([slots.covered_s, slots.known_s]) >= SLOT_S / 2)
        # A slot is also known if a counter or a daily total gave its energy.
        self.start_s, (self.measured, self.known) = start_s, np.hstack(stretches)

    def measured_share(self, start_s: int, end_s: int) -> float:
        first, end = (max(time_s - self.start_s, 0) // SLOT_S for time_s in (start_s, end_s))
        return float(self.measured[first:end].sum() * SLOT_S / (end_s - start_s))


class Gap(NamedTuple):
    start: datetime
    minutes: int
    has_total: bool = False  # a counter gave its energy afterwards


class Gaps:
    """The gaps in some coverage that has a reading. `now` is in the home's zone."""

    def __init__(self, coverage: Coverage, now: datetime) -> None:
        first, end = (np.flatnonzero(coverage.known)[[0, -1]] + [0, 1]).tolist()

        def time_of(slot: int) -> datetime:
            return datetime.fromtimestamp(coverage.start_s + (first + slot) * SLOT_S, now.tzinfo)

        def gaps_in(flags: Flags, *, has_total: bool) -> list[Gap]:
            return [
                Gap(time_of(run.start), (run.stop - run.start) * SLOT_S // 60, has_total)
                for run in runs(flags)
            ]

        slots = np.stack([~coverage.known, coverage.known & ~coverage.measured])[:, first:end]
        self.missing_share, self.total_only_share = slots.mean(axis=1).tolist()
        gaps = gaps_in(slots[0], has_total=False)
        self.count = len(gaps)  # of those whose energy is lost
        if self.total_only_share < MOSTLY_TOTALS:
            gaps += gaps_in(slots[1], has_total=True)
        gaps.sort(key=lambda gap: -gap.start.timestamp())
        self.latest, self.earlier = gaps[:LISTED], gaps[LISTED:MOST_LISTED]
        self.longest = nlargest(LISTED, gaps[LISTED:], key=lambda gap: gap.minutes)

        self.first, self.last = time_of(0), time_of(end - first)
        silent_s = int(now.timestamp() - self.last.timestamp())
        self.silence = Gap(self.last, silent_s // 60) if silent_s >= LATE_S else None
        # After a long silence, the strip would show nothing else.
        if self.silence and silent_s // SLOT_S <= end - first:
            slots = np.hstack([slots, np.repeat([[True], [False]], silent_s // SLOT_S, axis=1)])
            self.last = now
        # The same two shares, of equal parts of the time from `first` to `last`.
        parts = np.array_split(slots, min(STRIP_CELLS, slots.shape[1]), axis=1)
        self.strip = [part.mean(axis=1).tolist() for part in parts]
