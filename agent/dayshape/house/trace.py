"""One source's power through all its days, as the plausibility rules read it, and their doubts.

Slots are numbered from 1970 here, so that a stretch may run over any number of days.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from functools import cached_property, lru_cache
from math import inf
from typing import Final, Literal, NamedTuple, TypeVar

from dayshape.metering.slots import NOTHING, SlotWatts, is_measured_whole, mean, mean_watts
from dayshape.records.readings import SLOT_S, SLOTS_PER_DAY, SLOTS_PER_HOUR, SlotDay

# New readings can change the verdict this many days away, and back to the start of a new doubt.
REACH_DAYS: Final = 2
# What a source did longer ago than this is not held against it.
PAST_DAYS: Final = 56
_FURTHEST_DAYS: Final = 400

MEND: Final = "`dayshape history scale` mends the stored readings"
INVERT: Final = f"set `invert: true`, and {MEND}"
RESCALE: Final = f"Correct its `unit` or `scale`, and {MEND}"

T = TypeVar("T")
Fault = Literal["zero", "stuck", "rescaled", "reversed", "jump", "negative"]
# A source's slots by UTC day.
Account = Callable[[int], SlotDay | None]


class Doubt(NamedTuple):
    """A stretch that is set aside. The text names its likely cause and the remedy."""

    kind: Fault
    source: str
    start_s: int
    end_s: int
    text: str


def doubt(kind: Fault, source: str, slots: range, zone: tzinfo, what: str, remedy: str) -> Doubt:
    start_s = slots.start * SLOT_S
    since = f"{datetime.fromtimestamp(start_s, zone):%Y-%m-%d %H:%M}"
    text = f"{source} {what}, so its readings from {since} are set aside. {remedy}."
    return Doubt(kind, source, start_s, slots.stop * SLOT_S, text)


def slots_of(first_day: int, last_day: int) -> range:
    return range(first_day * SLOTS_PER_DAY, (last_day + 1) * SLOTS_PER_DAY)


def widened(slots: range, by: int) -> range:
    return range(slots.start - by, slots.stop + by)


class TraceDay:
    """Most days are sound, which their hourly means and extremes show at little cost."""

    def __init__(self, slots: SlotDay) -> None:
        self.slots = slots
        if is_measured_whole(slots):
            wh = slots.measured_wh.tolist()
            self.hourly_w = dict(enumerate(map(sum, _by_hour(wh))))
            self.high_w, self.is_bridged = max(wh) * SLOTS_PER_HOUR, False
        else:
            hours = enumerate(map(_known, _by_hour(self.watts)))
            self.hourly_w = {hour: mean(known) for hour, known in hours if known}
            self.high_w, self.is_bridged = max(_known(self.watts), default=0), any(slots.bridged_s)
        self.sizes_w = sorted(map(abs, self.hourly_w.values()))
        self.least_w = self.sizes_w[0] if self.sizes_w else inf

    @cached_property
    def watts(self) -> SlotWatts:
        return mean_watts(self.slots)


# Judges a stretch of slots.
StretchRule = Callable[["Trace", range], Doubt | None]


class Trace:
    """A source, with its readings. They must not change meanwhile."""

    def __init__(
        self, name: str, role: str, zone: tzinfo, read: Account, max_power_w: float
    ) -> None:
        self.name, self.role, self.zone, self.max_power_w = name, role, zone, max_power_w
        self.day = lru_cache(2 * PAST_DAYS)(lambda day: TraceDay(read(day) or NOTHING))
        self.night = lru_cache(8)(self._night)
        # A fault may last for years, and is not judged afresh from each of its slots.
        self._judged: dict[StretchRule, tuple[range, Doubt | None]] = {}

    def doubt(self, kind: Fault, slots: range, what: str, remedy: str) -> Doubt:
        return doubt(kind, self.name, slots, self.zone, what, remedy)

    def at(self, slot: int) -> float | None:
        return self.day(slot // SLOTS_PER_DAY).watts[slot % SLOTS_PER_DAY]

    def step_s(self, slot: int) -> float:
        return self.day(slot // SLOTS_PER_DAY).slots.step_s[slot % SLOTS_PER_DAY]

    def watts(self, slots: range) -> list[float]:
        """Return the known values among some slots."""
        found: list[float] = []
        for day in range(slots.start // SLOTS_PER_DAY, (slots.stop - 1) // SLOTS_PER_DAY + 1):
            first = day * SLOTS_PER_DAY
            found += _known(self.day(day).watts[max(slots.start - first, 0) : slots.stop - first])
        return found

    def _night(self, day: int) -> range:
        """Return the slots from 23:00 to 04:00 in the night that the local date of `day` ends."""
        dawn = datetime.combine(date(1970, 1, 1) + timedelta(days=day), time(4), self.zone)
        start, stop = (int(t.timestamp()) // SLOT_S for t in (dawn - timedelta(hours=5), dawn))
        return range(start, stop)

    def stretch(self, slot: int, low_w: float, high_w: float, days: int = _FURTHEST_DAYS) -> range:
        """Return the slots around one that stay within bounds. Only a day's gap parts them."""

        def end(way: int) -> int:
            last = slot
            for near in range(slot + way, slot + way * (days * SLOTS_PER_DAY + 1), way):
                watts = self.at(near)
                if watts is not None and low_w <= watts <= high_w:
                    last = near
                elif watts is not None or abs(near - last) >= SLOTS_PER_DAY:
                    break
            return last

        return range(end(-1), end(1) + 1)

    def judge(
        self, rule: StretchRule, day: int, low_w: float, high_w: float
    ) -> Iterator[Doubt | None]:
        """Apply a rule to each stretch within bounds that reaches into a day."""
        seen = range(0)
        for slot, watts in zip(slots_of(day, day), self.day(day).watts, strict=True):
            if watts is not None and low_w <= watts <= high_w and slot not in seen:
                if rule not in self._judged or slot not in self._judged[rule][0]:
                    slots = self.stretch(slot, low_w, high_w)
                    self._judged[rule] = slots, rule(self, slots)
                seen, verdict = self._judged[rule]
                yield verdict


def quiet_w(watts: list[float]) -> float:
    return sorted(map(abs, watts))[len(watts) // 4]


def _by_hour(values: list[T]) -> Iterator[tuple[T, ...]]:
    return zip(*[iter(values)] * SLOTS_PER_HOUR, strict=True)


def _known(watts: Iterable[float | None]) -> list[float]:
    return [w for w in watts if w is not None]
