"""Where readings are missing, from the first one until now."""

from dataclasses import dataclass
from datetime import datetime
from heapq import nlargest
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.analysis.slots import house_slots, known_span_s
from dayshape.arrays import Flags
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S
from dayshape.report.plot import runs
from dayshape.storage.history import History

# Hourly meters and the daemon's spacing of its writes leave the history this far behind.
LATE_S: Final = 2 * HOUR_S
STRETCH_S: Final = 400 * DAY_S
LISTED: Final = 5
MOST_LISTED: Final = 200
STRIP_CELLS: Final = 72
# Where more of the time than this is known only as totals, that is how the home is metered.
MOSTLY_TOTALS: Final = 0.5


@dataclass(frozen=True)
class Coverage:
    """Consecutive slots of real time, which neither midnights nor clock changes cut."""

    start_s: int
    measured: Flags
    known: Flags  # measured, or a counter or a daily total gave the energy

    def measured_share(self, start_s: int, end_s: int) -> float:
        first, end = (max(time_s - self.start_s, 0) // SLOT_S for time_s in (start_s, end_s))
        return float(self.measured[first:end].sum() * SLOT_S / (end_s - start_s))


class Gap(NamedTuple):
    start: datetime
    minutes: int
    has_total: bool = False  # a counter gave its energy afterwards


class Shares(NamedTuple):
    """Parts of some stretch of time."""

    missing: float
    total_only: float


@dataclass(frozen=True)
class Gaps:
    first: datetime
    last: datetime
    silence: Gap | None  # from the last reading until now
    shares: Shares  # between the first reading and the last
    count: int  # of those whose energy is lost
    latest: list[Gap]
    longest: list[Gap]  # of the earlier ones
    earlier: list[Gap]
    strip: list[Shares]  # of equal parts of the time from `first` to `last`


def read_coverage(history: History, start_s: int, now_s: int) -> Coverage:
    """Return the slots from `start_s` to the last reading that is not in the future."""
    end_s = min(now_s, (known_span_s(history) or (0, start_s))[1] + SLOT_S)
    measured, known = [np.zeros(0, bool)], [np.zeros(0, bool)]
    for stretch_s in range(start_s, end_s, STRETCH_S):
        count = min(end_s - stretch_s, STRETCH_S) // SLOT_S
        _, covered_s, _, bridged_s, _ = house_slots(history, stretch_s, count)
        measured.append(covered_s >= SLOT_S / 2)
        known.append(covered_s + bridged_s >= SLOT_S / 2)
    return Coverage(start_s, np.concatenate(measured), np.concatenate(known))


def find_gaps(coverage: Coverage, now: datetime, zone: ZoneInfo) -> Gaps | None:
    if not coverage.known.any():
        return None
    first, end = int(coverage.known.argmax()), int(np.flatnonzero(coverage.known)[-1]) + 1

    def time_of(slot: int) -> datetime:
        return datetime.fromtimestamp(coverage.start_s + (first + slot) * SLOT_S, zone)

    def gaps_in(flags: Flags, *, has_total: bool) -> list[Gap]:
        return [
            Gap(time_of(run.start), (run.stop - run.start) * SLOT_S // 60, has_total)
            for run in runs(flags)
        ]

    slots = np.stack([~coverage.known, coverage.known & ~coverage.measured])[:, first:end]
    shares = Shares(*slots.mean(axis=1).tolist())
    lost = gaps_in(slots[0], has_total=False)
    bridged = gaps_in(slots[1], has_total=True) if shares.total_only < MOSTLY_TOTALS else []
    newest_first = sorted(lost + bridged, key=lambda gap: -gap.start.timestamp())

    last, silence = time_of(end - first), None
    if (silent_s := int(now.timestamp() - last.timestamp())) >= LATE_S:
        silence = Gap(last, silent_s // 60)
        # After a long silence, the strip would show nothing else.
        if silent_s // SLOT_S <= end - first:
            slots = np.hstack([slots, np.repeat([[True], [False]], silent_s // SLOT_S, axis=1)])
            last = now
    parts = np.array_split(slots, min(STRIP_CELLS, slots.shape[1]), axis=1)
    return Gaps(
        first=time_of(0),
        last=last,
        silence=silence,
        shares=shares,
        count=len(lost),
        latest=newest_first[:LISTED],
        longest=nlargest(LISTED, newest_first[LISTED:], key=lambda gap: gap.minutes),
        earlier=newest_first[LISTED:MOST_LISTED],
        strip=[Shares(*part.mean(axis=1).tolist()) for part in parts],
    )
