"""Set aside the slots that cannot be true, and say what is likely wrong.

`SourceCheck` weighs one source against what any home can do, and against its own past.
`metering.balance` then weighs the sources against each other, and `metering.agreement` has
already weighed each counter against its power. Readings are never changed: what is set aside
becomes a gap in the result, and is judged afresh whenever its day is derived.

The rules must leave alone what real homes do: a new charger, a holiday, a power cut, a very small
flat. `tests/benchmarks/plausibility.py` measures that, and how much of each fault is caught.
"""

from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime, time, timedelta, tzinfo
from functools import cache, lru_cache
from itertools import chain, groupby, pairwise
from math import inf
from operator import add, sub
from typing import Final, Literal, NamedTuple

from msgspec.structs import astuple

from dayshape.config.sources import DEFAULT_MAX_POWER_W, Role
from dayshape.metering.slots import mean, median
from dayshape.metering.stamps import SLOWEST_S
from dayshape.records.readings import HOUR_S, SLOT_S, SLOTS_PER_DAY, SLOTS_PER_HOUR, SlotDay

Kind = Literal["zero", "stuck", "rescaled", "reversed", "jump", "negative"]
Watts = list[float | None]

# New readings can change the verdict this many days away, and back to the start of a new doubt.
REACH_DAYS: Final = 2
_FURTHEST_DAYS: Final = 400
_PAST_DAYS: Final = 56
_PROBED_DAYS: Final = (1, 3, 7, 14, 28, _PAST_DAYS)

# Few power cuts last a day.
_ZERO_H: Final = 24
# The least time for which a value must repeat. Inverters clip and chargers hold steady for hours.
_STUCK_H: Final = {"grid": 6.25, "load": 6.25, "solar": 14.0}
_STUCK_OTHERWISE_H: Final = 24.0
_SAME_W: Final = 0.02
_STANDBY_W: Final = 50.0
# In kW, a house reads under 15, and much of the time under 1.5. A router alone draws more.
_KILOWATTS_MOST: Final = 15.0
_KILOWATTS_QUIET: Final = 1.5
# Shares of `max_power_w`: no home reaches the first, or stays above the second all day.
_SURGE_SHARE: Final = 0.6
_HEAVY_SHARE: Final = 0.14
# What a home may use in an outage beyond a multiple of its usual: a large car battery.
_OUTAGE_TIMES_USUAL: Final = 3.0
_OUTAGE_EXTRA_WH: Final = 100_000.0
# A home's quiet hours stay within this factor from day to day.
_SAME_LEVEL: Final = 3.2
_LIVED_IN_W: Final = 120.0

_MEND: Final = "`dayshape history scale` mends the stored readings"
_INVERT: Final = f"Its clamp is likely backwards: set `invert: true`, and {_MEND}"


class Doubt(NamedTuple):
    """A stretch that is set aside. The text names its likely cause and the remedy."""

    kind: Kind
    source: str
    start_s: int
    end_s: int
    text: str


def doubt(kind: Kind, source: str, slots: range, zone: tzinfo, what: str, remedy: str) -> Doubt:
    start_s = slots.start * SLOT_S
    since = f"{datetime.fromtimestamp(start_s, zone):%Y-%m-%d %H:%M}"
    text = f"{source} {what}, so its readings from {since} are set aside. {remedy}."
    return Doubt(kind, source, start_s, slots.stop * SLOT_S, text)


def mean_watts(slots: SlotDay) -> Watts:
    """Return each slot's mean power over its known time, or None where nothing is known."""
    energies_wh = map(add, slots.measured_wh, slots.bridged_wh)
    known_s = map(add, slots.covered_s, slots.bridged_s)
    return [
        wh * HOUR_S / s if s > 0.5 else None for wh, s in zip(energies_wh, known_s, strict=True)
    ]


def without(slots: SlotDay, gaps: Iterable[int]) -> SlotDay:
    """Return a copy of a day in which nothing is known of these slots."""
    columns = [column[:] for column in astuple(slots)]
    for slot in gaps:
        for column in columns:
            column[slot] = 0
    return SlotDay(*columns)


class _Level(NamedTuple):
    """The size of a day's quiet, middling and busy hours."""

    quiet_w: float
    middle_w: float
    busy_w: float


class _Day:
    """A source's day, with the figures that tell quickly that nothing is wrong with it."""

    def __init__(self, slots: SlotDay) -> None:
        self.slots = slots
        self.is_bridged = slots.bridged_s != _NONE
        self._watts: Watts | None = None
        self.hourly_w: list[float]
        if slots.covered_s == _WHOLE and not self.is_bridged:
            wh = slots.measured_wh.tolist()
            self.low_w, self.high_w = min(wh) * SLOTS_PER_HOUR, max(wh) * SLOTS_PER_HOUR
            self.hourly_w = list(map(sum, zip(*[iter(wh)] * SLOTS_PER_HOUR, strict=True)))
            self.hours = _HOURS
            return
        hours = zip(*[iter(self.watts)] * SLOTS_PER_HOUR, strict=True)
        known = {n: found for n, hour in enumerate(hours) if (found := _known(hour))}
        self.hours, self.hourly_w = list(known), [*map(mean, known.values())]
        self.low_w = min(map(min, known.values()), default=0.0)
        self.high_w = max(map(max, known.values()), default=0.0)

    @property
    def watts(self) -> Watts:
        if self._watts is None:
            self._watts = mean_watts(self.slots)
        return self._watts


_NONE: Final = SlotDay().bridged_s
_WHOLE: Final = array("f", [SLOT_S] * SLOTS_PER_DAY)
_HOURS: Final = list(range(24))


class SourceCheck:
    """Judges one source. `read` gives its slots on any UTC day; they must not change meanwhile.

    For a home's house load alone, as a fleet server has it, give the role `grid`.
    """

    def __init__(
        self,
        name: str,
        role: Role,
        zone: tzinfo,
        read: Callable[[int], SlotDay | None],
        max_power_w: float = DEFAULT_MAX_POWER_W,
    ) -> None:
        self._name, self._role, self._zone, self._max_w = name, role, zone, max_power_w
        self._is_main = role in ("grid", "load")
        self._day = lru_cache(2 * _PAST_DAYS)(lambda day: _Day(read(day) or SlotDay()))
        self._level = cache(self._level_of)
        self._is_flat_at_midnight = lru_cache(2)(self._repeats_around_start)
        self._level_verdict = lru_cache(4)(self._judge_level)
        self._night_exports = lru_cache(8)(self._exports_all_night)
        # The stretch that each rule judged last, which may reach over many days.
        self._judged: dict[str, tuple[range, Doubt | None]] = {}

    def believed(self, day: int, beside: Collection[Role] = ()) -> tuple[SlotDay, list[Doubt]]:
        """Return a day without what is set aside, and why. A sound day is returned as it was read.

        `beside` holds the roles of the other sources that make up house load with this one.
        """
        today, first = self._day(day), day * SLOTS_PER_DAY
        if not today.hours:
            return today.slots, []
        # One circuit of several may be idle, and a battery can hold the grid at zero for days.
        is_whole = self._is_main and self._role not in beside
        is_whole &= self._role == "load" or "battery" not in beside
        found = [
            *self._flat(day, is_whole),
            *self._too_large(day),
            *(self._too_small(day) if is_whole else ()),
            *(self._rescaled(day) if is_whole else ()),
            *self._reversed(day, beside),
        ]
        doubts: list[Doubt] = []
        gaps: set[int] = set()
        for one in filter(None, found):
            start, stop = one.start_s // SLOT_S - first, one.end_s // SLOT_S - first
            if more := set(range(max(start, 0), min(stop, SLOTS_PER_DAY))) - gaps:
                gaps |= more
                doubts.append(one)
        return (without(today.slots, gaps) if gaps else today.slots), doubts

    def _doubt(self, kind: Kind, slots: range, what: str, remedy: str) -> Doubt:
        return doubt(kind, self._name, slots, self._zone, what, remedy)

    def _watts(self, slots: range) -> list[float]:
        """Return the known values among some slots, which are numbered from 1970."""
        found: list[float] = []
        for day in range(slots.start // SLOTS_PER_DAY, (slots.stop - 1) // SLOTS_PER_DAY + 1):
            first = day * SLOTS_PER_DAY
            found += _known(self._day(day).watts[max(slots.start - first, 0) : slots.stop - first])
        return found

    def _stretch(self, slot: int, low_w: float, high_w: float, days: int = _FURTHEST_DAYS) -> range:
        """Return the slots around one that stay within bounds. Only a day's gap parts them."""
        ends = []
        for way in (-1, 1):
            end = at = slot
            while abs(at - end) < SLOTS_PER_DAY and abs(at - slot) < days * SLOTS_PER_DAY:
                at += way
                if (watts := self._day(at // SLOTS_PER_DAY).watts[at % SLOTS_PER_DAY]) is None:
                    continue
                if not low_w <= watts <= high_w:
                    break
                end = at
            ends.append(end)
        return range(ends[0], ends[1] + 1)

    def _judge(
        self,
        rule: Callable[[range, float], Doubt | None],
        day: int,
        suspects: Iterable[int],
        bounds: Callable[[float], tuple[float, float]],
    ) -> Iterator[Doubt | None]:
        """Apply a rule once to the stretch around each of a day's suspect slots."""
        slots, verdict = self._judged.get(rule.__name__, (range(0), None))
        yield verdict
        for suspect in suspects:
            slot = day * SLOTS_PER_DAY + suspect
            if slot not in slots and (watts := self._day(day).watts[suspect]) is not None:
                slots = self._stretch(slot, *bounds(watts))
                self._judged[rule.__name__] = slots, (verdict := rule(slots, watts))
                yield verdict

    def _flat(self, day: int, is_whole: bool) -> Iterator[Doubt | None]:
        today = self._day(day)
        hourly_w, suspects = today.hourly_w, []
        # A run that counts spans whole hours of this day, or else of the day next to it.
        for n in range(2, len(hourly_w), 2):
            if abs(hourly_w[n] - hourly_w[n - 2]) < _SAME_W:
                suspects.append(today.hours[n] * SLOTS_PER_HOUR)
        if today.is_bridged:
            suspects += [n for n, s in enumerate(today.slots.bridged_s) if s > SLOT_S / 2]
        if self._is_flat_at_midnight(day):
            suspects.insert(0, today.hours[0] * SLOTS_PER_HOUR)
        if self._is_flat_at_midnight(day + 1):
            suspects.append((today.hours[-1] + 1) * SLOTS_PER_HOUR - 1)
        rule = self._judge_flat_whole if is_whole else self._judge_flat
        return self._judge(rule, day, sorted(suspects), _same_as)

    def _repeats_around_start(self, day: int) -> bool:
        hourly_w = self._day(day - 1).hourly_w[-3:] + self._day(day).hourly_w[:3]
        return min(map(abs, map(sub, hourly_w, hourly_w[1:])), default=inf) < _SAME_W

    def _judge_flat_whole(self, slots: range, watts: float) -> Doubt | None:
        if abs(watts) > 0.01 or len(self._watts(slots)) < _ZERO_H * SLOTS_PER_HOUR:
            return self._judge_flat(slots, watts)
        remedy = "The meter or its logger is likely out: check it, or import a file for that time"
        return self._doubt("zero", slots, "reads exactly zero for a day or more", remedy)

    def _judge_flat(self, slots: range, watts: float) -> Doubt | None:
        """A value that repeats is stuck, or else is a counter's rise spread over an outage."""
        day, slot = divmod(slots[len(slots) // 2], SLOTS_PER_DAY)
        middle = self._day(day).slots
        if middle.bridged_s[slot] > middle.covered_s[slot]:
            return self._judge_outage(slots, watts)
        least_h = max(
            _STUCK_H.get(self._role, _STUCK_OTHERWISE_H), 12 * middle.step_s[slot] / HOUR_S
        )
        is_idle = abs(watts) < (0.01 if self._is_main else _STANDBY_W)
        if is_idle or len(slots) < least_h * SLOTS_PER_HOUR:
            return None
        # A coarse meter repeats itself by nature, so a run must be long for this source too.
        start = slots.start
        days = [
            range(start - n * SLOTS_PER_DAY, start - (n - 1) * SLOTS_PER_DAY) for n in (1, 2, 3)
        ]
        before = [self._watts(one) for one in days]
        runs = [found for one in before if (found := _run_lengths(one, self._is_main))]
        if sum(map(len, runs)) < 6 or _is_coarse_standby(abs(watts), [*chain(*before)]):
            return None
        usual_h = median(map(max, runs)) / SLOTS_PER_HOUR
        hours = len(self._watts(slots)) / SLOTS_PER_HOUR
        if hours < max(least_h, min(4 * usual_h, 24 * REACH_DAYS)):
            return None
        remedy = "The meter, or the bridge that relays it, is likely stuck: restart it"
        return self._doubt("stuck", slots, f"keeps repeating {watts:.4g} W", remedy)

    def _judge_outage(self, slots: range, watts: float) -> Doubt | None:
        hours = len(slots) / SLOTS_PER_HOUR
        if abs(watts) * hours < _OUTAGE_EXTRA_WH:
            return None
        before = self._watts(range(slots.start - 7 * SLOTS_PER_DAY, slots.start))
        after = self._watts(range(slots.stop, slots.stop + REACH_DAYS * SLOTS_PER_DAY))
        sides = [before, after if len(after) >= SLOTS_PER_DAY or not before else []]
        usual_w = max((mean([*map(abs, side)]) for side in sides if side), default=inf)
        if (abs(watts) - _OUTAGE_TIMES_USUAL * usual_w) * hours < _OUTAGE_EXTRA_WH:
            return None
        what = f"moved by {watts * hours / 1000:,.0f} kWh in an outage, far more than is usual"
        remedy = "It is likely another meter; if so, an imported file can fill the gap"
        return self._doubt("jump", slots, what, remedy)

    def _too_large(self, day: int) -> Iterator[Doubt | None]:
        today, heavy_w = self._day(day), _HEAVY_SHARE * self._max_w
        if today.high_w < heavy_w:
            return iter(())
        suspects = [n for n, w in enumerate(today.watts) if w and w >= heavy_w]
        return self._judge(self._judge_heavy, day, suspects, lambda _: (heavy_w, inf))

    def _judge_heavy(self, slots: range, _watts: float) -> Doubt | None:
        watts, surge_w = self._watts(slots), _SURGE_SHARE * self._max_w
        around = self._watts(range(slots.start - SLOTS_PER_HOUR, slots.stop + SLOTS_PER_HOUR))
        # Of watts taken for kilowatts, only the quiet hours stay under `max_power_w`.
        is_alone = len(around) == len(watts) >= 2 * SLOTS_PER_HOUR and min(watts) > 0.6 * surge_w
        is_endless = len(slots) >= 20 * SLOTS_PER_HOUR and median(watts) > 0.4 * surge_w
        if max(watts) < surge_w and not (is_alone or is_endless):
            return None
        remedy = (
            f"Its unit is likely wrong: correct `unit`, and {_MEND}. A value near 65.5 kW is a "
            "negative one read as unsigned. If the load is real, raise `max_power_w`"
        )
        what = f"reads up to {max(watts) / 1000:.3g} kW, too much for a home"
        # The slots at either end hold some of the same readings.
        return self._doubt("rescaled", range(slots.start - 1, slots.stop + 1), what, remedy)

    def _too_small(self, day: int) -> Iterator[Doubt | None]:
        today = self._day(day)
        if today.low_w > _KILOWATTS_MOST:
            return iter(())
        suspects = [n for n, w in enumerate(today.watts) if w and abs(w) < _KILOWATTS_MOST]
        bounds = (-_KILOWATTS_MOST, _KILOWATTS_MOST)
        return self._judge(self._judge_slight, day, suspects, lambda _: bounds)

    def _judge_slight(self, slots: range, _watts: float) -> Doubt | None:
        watts = self._watts(slots) if len(slots) >= 2 * SLOTS_PER_HOUR else []
        # An idle meter flickers around zero, or reports seldom. A house in kW does neither.
        flickers = sum(a * b <= 0 for a, b in pairwise(watts))
        if len(watts) < 2 * SLOTS_PER_HOUR or flickers > len(watts) / 20:
            return None
        steps_s = (self._day(n // SLOTS_PER_DAY).slots.step_s[n % SLOTS_PER_DAY] for n in slots)
        if median(steps_s) > min(SLOWEST_S, len(watts) * SLOT_S / 6):
            return None
        # The slot before it may hold readings in both units.
        before = self._watts(range(slots.start - 3 * SLOTS_PER_DAY, slots.start - 1))
        if _quiet(watts) > max(_KILOWATTS_QUIET, _quiet(before or [0.0]) / 300):
            return None
        # For some hours, the sun can hold an import meter near zero. It will have done so before.
        if before and len(watts) < 20 * SLOTS_PER_HOUR:
            last_w, next_w = median(map(abs, before[-6:])), 1000 * median(map(abs, watts[:6]))
            idle = sum(abs(w) < _KILOWATTS_MOST for w in before)
            if idle > len(before) / 50 or not last_w / 5 < next_w < last_w * 5:
                return None
        slots = range(slots.start - bool(before), slots.stop + 1)
        what = f"reads about {median(watts):.2g} W, too little for a home"
        return self._doubt("rescaled", slots, what, f"It is likely kW: correct `unit`, and {_MEND}")

    def _level_of(self, day: int) -> _Level | None:
        sizes_w = sorted(map(abs, self._day(day).hourly_w))
        if (count := len(sizes_w)) < 18 or sizes_w[count // 5] < _KILOWATTS_QUIET:
            return None
        return _Level(sizes_w[count // 5], sizes_w[count // 2], sizes_w[-3])

    def _rescaled(self, day: int) -> Iterator[Doubt | None]:
        for near in (day - 1, day, day + 1):
            days, verdict = self._judged.get("level", (range(0), None))
            if near not in days:
                days, verdict = self._level_verdict(near)
                if len(days) > 1 or verdict:
                    self._judged["level"] = days, verdict
            yield verdict

    def _judge_level(self, day: int) -> tuple[range, Doubt | None]:
        """A new appliance adds to some hours. A wrong factor multiplies them all alike."""
        level = self._level(day)
        earlier = filter(None, map(self._level, [day - back for back in _PROBED_DAYS]))
        if not level or all(0.25 < one.quiet_w / level.quiet_w < 4 for one in earlier):
            return range(0), None

        def differs(other: int) -> bool:
            found = self._level(other)
            return bool(found and not 1 / _SAME_LEVEL < found.quiet_w / level.quiet_w < _SAME_LEVEL)

        first = next(n for n in range(day, day - _PAST_DAYS, -1) if differs(n - 1))
        limit = first + _PAST_DAYS - 1
        last = next((n for n in range(day, limit) if differs(n + 1)), limit)
        days = [n for n in range(first, last + 1) if self._level(n)]
        past = [n for n in range(first - _PAST_DAYS, first) if self._level(n)]
        if len(past) < 3 or sum(map(differs, past)) < 0.9 * len(past):
            return range(0), None
        now, usual = (
            _Level(*map(median, zip(*filter(None, map(self._level, some)), strict=True)))
            for some in (days[1:] or days, past)  # the first day may be half sound
        )
        factors = [a / b for a, b in zip(now, usual, strict=True)]
        factor = median(factors)
        swing = (now.busy_w - now.quiet_w + 1) / (usual.busy_w - usual.quiet_w + 1)
        is_up = min(factors) > 5 and max(factors) < 2.5 * min(factors) and swing > factor / 2.5
        # An empty house uses less too, so only a slip of the decimal point counts.
        is_down = any(all(0.7 < f * power < 1.4 for f in factors) for power in (10, 100))
        # Against an empty house, everything rises.
        if usual.busy_w < _LIVED_IN_W or not (is_up or (is_down and len(days) > 1)):
            return range(0), None
        bounds = (now.quiet_w / 2, inf) if is_up else (-inf, now.busy_w * 2)
        start, stop = days[0] * SLOTS_PER_DAY, (days[-1] + 1) * SLOTS_PER_DAY
        start, stop = (
            self._stretch(start, *bounds, 1).start,
            self._stretch(stop - 1, *bounds, 1).stop,
        )
        what = f"reads {factor:.2g} times what it used to, day and night"
        remedy = f"Its scale has likely changed: check `unit` and `scale`. {_MEND}, before or since"
        return range(first, last + 1), self._doubt("rescaled", range(start, stop), what, remedy)

    def _reversed(self, day: int, beside: Collection[Role]) -> Iterator[Doubt | None]:
        today = self._day(day)
        if self._role == "battery" or today.low_w > -_KILOWATTS_MOST:
            return
        if self._role == "load":
            suspects = [n for n, w in enumerate(today.watts) if w and w < 0]
            yield from self._judge(self._judge_negative, day, suspects, lambda _: (-inf, 0))
        elif self._role != "grid":
            # An inverter draws a little at night, and a charger may give some back.
            lowest_w = min(today.hourly_w)
            if lowest_w < -2 * _STANDBY_W and max(today.hourly_w) < -lowest_w / 10:
                slots = range(day * SLOTS_PER_DAY, (day + 1) * SLOTS_PER_DAY)
                yield self._doubt("reversed", slots, "runs backwards", _INVERT)
        elif "battery" not in beside:
            remedy = f"{_INVERT}. If a battery or generator exports then, add its meter"
            for night in filter(None, map(self._night_exports, range(day - 1, day + 3))):
                yield self._doubt("reversed", night, "exports all night", remedy)

    def _judge_negative(self, slots: range, _watts: float) -> Doubt | None:
        if len(slots) < SLOTS_PER_HOUR or mean(self._watts(slots)) > -_KILOWATTS_MOST:
            return None
        return self._doubt("reversed", slots, "is a load that runs backwards", _INVERT)

    def _night(self, day: int) -> range:
        """Return the slots from 23:00 to 04:00 in the night that the local date of `day` ends."""
        date = datetime.fromordinal(datetime(1970, 1, 1).toordinal() + day)  # noqa: DTZ001
        dawn = datetime.combine(date, time(4), self._zone)
        start, stop = (int(t.timestamp()) // SLOT_S for t in (dawn - timedelta(hours=5), dawn))
        return range(start, stop)

    def _exports_all_night(self, day: int) -> range | None:
        """Return the slots that a night of export discredits: until a night that imports."""
        night = self._night(day)
        watts = self._watts(night)
        if len(watts) < 3 * SLOTS_PER_HOUR or max(watts) >= 0 or mean(watts) > -_KILOWATTS_MOST:
            return None
        slots = self._stretch(night[len(night) // 2], -inf, 0, 1)
        # A battery may export for some hours. A backwards clamp does so from evening to morning.
        around = self._watts(range(slots.start - SLOTS_PER_HOUR, slots.stop + SLOTS_PER_HOUR))
        if len(slots) < 8 * SLOTS_PER_HOUR and max(around) > 0:
            return None
        later = self._night(day + 1)
        if max(self._watts(later), default=-1) < 0:
            return range(slots.start, later.stop)
        return slots


def _known(watts: Iterable[float | None]) -> list[float]:
    return [w for w in watts if w is not None]


def _quiet(watts: list[float]) -> float:
    return sorted(map(abs, watts))[len(watts) // 4]


def _same_as(watts: float) -> tuple[float, float]:
    """Return the bounds of a value that has been summed and stored in single precision."""
    margin_w = 0.002 + 5e-6 * abs(watts)
    return watts - margin_w, watts + margin_w


def _is_coarse_standby(watts: float, before: list[float]) -> bool:
    """Say whether a value is as low as the home goes, and too few steps of its meter to vary."""
    grain_w = min((b - a for a, b in pairwise(sorted({round(w) for w in before}))), default=inf)
    return watts < min(40 * grain_w, max(1.5 * _quiet(before), 2 * _STANDBY_W))


def _run_lengths(watts: list[float], with_idle: bool) -> list[int]:
    runs = groupby(round(w, 1) for w in watts)
    return [len(list(run)) for w, run in runs if w and (with_idle or abs(w) > _STANDBY_W)]
