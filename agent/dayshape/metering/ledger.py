"""The one energy ledger, for live messages and files alike.

    ledger = Ledger().start(Traits())
    for time_s, wh in readings:  # in time order; a reading that goes back in time is skipped
        ledger.counter(time_s, wh)  # or .power(time_s, watts), or .enter for all at one time
    days = ledger.take()  # {UTC day: SlotDay}, with export negative

Power is booked as it comes, each value holding until the next. Each counter's register then
corrects it: the counter gives the total, power gives the shape, and they are never added.

A ledger's fields are all that it needs after a restart, and `start` gives it its settings.
"""

from bisect import bisect_left, bisect_right
from math import inf
from operator import itemgetter
from typing import Final, Self

from msgspec import Struct, field

from dayshape.metering.agreement import WINDOW_S, Agreement
from dayshape.metering.bookings import Book, Piece, Span, Spans, totals
from dayshape.metering.counter import CHANGED_UNIT, SMALL_RISE_WH, Faults, Rise, plausible_wh
from dayshape.metering.register import Register, Traits
from dayshape.metering.slots import SlotsByDay
from dayshape.metering.stamps import (
    ALWAYS_HELD_S,
    BURST_S,
    IDLE_HELD_S,
    IDLE_W,
    LIVE_S,
    SLOWEST_S,
    UNCHANGED_HELD_S,
    Pace,
    grid_s,
)
from dayshape.records.readings import DAY_S, HOUR_S

# By the source's key, such as power. None says that the value is unavailable.
Sums = dict[str, float | None]
Reading = tuple[float, Sums]
time_of: Final = itemgetter(0)

_UNHEARD_S: Final = 900.0
_FIRST_HELD_S: Final = 960.0
_UNCHANGED_STEP_S: Final = 60.0
# What may run unseen between power readings: a shower, or where they are sparse a water heater.
_UNSEEN_W: Final = 12_000.0
_UNSEEN_IF_SPARSE_W: Final = 28_000.0
_SPARSE_S: Final = 150.0


class Ledger(Struct, array_like=True, dict=True):
    imports: Register | None = None
    exports: Register | None = None
    known: Spans = field(default_factory=Spans)
    outages: list[Piece] = []
    # How often power is read, its latest value, and how far that is booked.
    pace: Pace = field(default_factory=Pace)
    held_w: float | None = None
    held_since_s: float = -inf
    held_booked_s: float = -inf
    held_lasts_s: float = 0.0  # the step of which it is the mean, if that is known
    interrupted_s: float = -inf
    agreement: Agreement = field(default_factory=Agreement)

    def start(self, traits: Traits, faults: Faults | None = None, book: Book | None = None) -> Self:
        self._traits, self.faults = traits, faults or Faults()
        self._book = book or Book(self.known, self.outages)
        self._is_stamped, self._earlier_w = True, 0.0
        self._start_registers()
        return self

    def _start_registers(self) -> None:
        self._registers = [one for one in (self.imports, self.exports) if one]
        for one in self._registers:
            other = next((two.counter for two in self._registers if two is not one), None)
            one.start(self._traits, self._book, self.agreement, other)
            one.counter.start(self._traits.max_power_w, self.faults)

    def resume(self, stopped_s: float, *, same_counters: bool, has_power: bool) -> None:
        """Carry on after a restart, perhaps with other settings."""
        self.interrupted_s = stopped_s
        if self._traits.on_change:
            self.held_w = None  # it may have changed while we were away
        if not same_counters:
            self.imports = self.exports = None
        if not (same_counters and has_power):
            self.agreement = Agreement()
        self._start_registers()

    def enter(self, reading: Reading, is_stamped: bool = True, lasts_s: float = 0.0) -> None:
        """Take all that was read at one time, which `is_stamped` if it is the source's own."""
        (time_s, sums), self._is_stamped = reading, is_stamped
        if (watts := sums.get("power")) is not None:
            self.power(time_s, watts, lasts_s)
        elif "power" in sums:
            self.interrupt(time_s, ends_power=True)
        if (wh := sums.get("energy_export")) is not None:
            self._count(self.exports or self._new_register(-1), time_s, wh)
        if (wh := sums.get("energy")) is not None:
            self._count(self.imports or self._new_register(1), time_s, wh)
        elif (wh := sums.get("energy_interval")) is not None:
            self._amount(self.imports or self._new_register(1), time_s, wh)

    def enter_all(self, readings: list[Reading], step_s: float) -> None:
        """Take stamped readings in order, whose power is the mean of `step_s` if that is not 0."""
        self._is_stamped, self.held_lasts_s = True, step_s
        for reading in readings:
            self.enter(reading, True, step_s)

    def power(self, time_s: float, watts: float, lasts_s: float = 0.0) -> None:
        """Take a power reading. It holds until the next, or for `lasts_s` if that is known."""
        if time_s < self.held_since_s:
            return
        if self._traits.sign_lags and self.held_w is not None:
            self._mend_sign(self.held_w, watts)
        self._hold_towards(time_s)
        self.pace.note(time_s - self.held_since_s)
        self.held_w, self.held_since_s, self.held_lasts_s = watts, time_s, lasts_s
        if self.held_booked_s < time_s:
            self.held_booked_s = time_s

    def counter(self, time_s: float, wh: float) -> None:
        """Take a reading of the running total of imported, produced or used energy."""
        self._count(self.imports or self._new_register(1), time_s, wh)

    def raise_counters(self, import_wh: float, export_wh: float) -> None:
        """The counters will read this much more from now on, though nothing was used."""
        for register in self._registers:
            register.counter.raise_by(import_wh if register.sign > 0 else export_wh)

    def interrupt(self, time_s: float, *, ends_power: bool) -> None:
        """The source or the link to it went down, so a counter's next rise may span an outage."""
        if ends_power and time_s >= self.held_since_s:
            self._hold_towards(time_s)
            self.held_w = None
        self.interrupted_s = time_s

    def shift(self, by_s: float) -> None:
        """Follow a clock that was set. Time that is already booked is not booked again."""
        self.held_w, self.held_since_s, self.held_booked_s = None, -inf, -inf
        for register in self._registers:
            register.shift(by_s)

    def skip(self, by_s: float, now_s: float) -> None:
        """The clock has leapt ahead. Only a counter can show whether that time really passed."""
        if self._traits.on_change:
            self.interrupt(now_s - by_s, ends_power=True)
        for register in self._registers:
            register.counter.skipped_s = by_s

    def take(self, now_s: float = inf, *, is_live: bool = False) -> SlotsByDay:
        """Return and forget all that was booked."""
        self._hold_last(now_s, is_live)
        days, self._book.days, self._book.earliest_s = self._book.days, {}, inf
        return days

    def forget(self, before_s: float, most_holes: int) -> None:
        """Drop the holes and outages that no late reading is likely to fill."""
        moved_s = min((one.counter.moved_s for one in self._registers), default=inf)
        self._book.forget(before_s, most_holes, moved_s)

    def fill_in(self, readings: list[Reading], step_s: float, newest_s: float) -> None:
        """Book ordered readings from before the newest, in outages and where nothing is known."""
        for outage in list(self.outages):
            found = Book(Spans(), [])
            self._replay(readings, (outage[0], outage[1]), step_s, found)
            if found.known.edges_s:
                self._book.reshape(outage, found)
        # What follows a counter's last reading is the counter's to account for.
        until_s = min([newest_s, *(one.counter.seen_s or inf for one in self._registers)])
        for hole in self.known.holes(min(readings[0][0], until_s), until_s):
            self._replay(readings, hole, step_s, self._book)

    def _replay(self, readings: list[Reading], span: Span, step_s: float, book: Book) -> None:
        """Book the readings within a span through a ledger of their own."""
        first = bisect_left(readings, span[0], key=time_of)
        if inside := readings[first : bisect_right(readings, span[1], key=time_of)]:
            verdict = Agreement(self.agreement.believed, self.agreement.problem)
            other = Ledger(pace=Pace(self.pace.recent_s[:]), agreement=verdict)
            other.start(self._traits, book=book).enter_all(inside, step_s)
            other._hold_last(span[1], is_live=True)

    @property
    def earliest_s(self) -> float:
        """Return the oldest time that a counter has corrected since `take`."""
        return self._book.earliest_s

    @property
    def is_settled(self) -> bool:
        """Say whether a new ledger would make the same of what follows as this one will."""
        return all(one.counter.is_settled and not one.leap for one in self._registers)

    def lasting_problem(self, off_track_s: float) -> str:
        """Return what is still wrong. A counter may be off its track for `off_track_s`."""
        for register in self._registers:
            counter = register.counter
            if counter.scale != 1:
                return CHANGED_UNIT
            # An export counter that restarts each day stands at zero until the sun is up.
            patience_s = max(off_track_s, DAY_S * (register.sign < 0))
            if counter.strays and counter.heard_s - counter.seen_s > patience_s:
                return (
                    f"its counter reads {counter.strays.last_wh / 1e3:.10g} kWh, which does not "
                    f"follow from {counter.position_wh / 1e3:.10g}, so it is not counted; check "
                    "the device, and the counter's `unit` and `scale`"
                )
        return self.agreement.problem

    def patience_s(self) -> float:
        """Return how long the source may normally be silent."""
        if self.held_since_s > -inf or self._traits.timeout_s:
            return max(self._holds_s(), 2.5 * self.pace.usual_s(), LIVE_S)
        return self.imports.pace.patience_s(LIVE_S, SLOWEST_S) if self.imports else _UNHEARD_S

    # Power

    def _mend_sign(self, held_w: float, next_w: float) -> None:
        """Turn the held power round if the next reading is much the same size the other way."""
        if held_w * next_w < 0 and abs(held_w + next_w) < 0.2 * abs(held_w - self._earlier_w):
            if not self.imports:  # a counter sets right what is already booked
                wh = held_w * (self.held_booked_s - self.held_since_s) / HOUR_S
                self._book.correct(self.held_since_s, self.held_booked_s, -2 * wh)
            self.held_w = held_w = -held_w
        self._earlier_w = held_w

    def _holds_s(self) -> float:
        """Return how long the latest power reading holds while the source is silent."""
        if stated_s := self.held_lasts_s or self._traits.timeout_s:
            return stated_s
        if self._traits.on_change:
            return self._unchanged_s(self.held_w or 0.0)
        if self._is_stamped:  # on an exact grid of stamps, a missing step is a gap
            return grid_s(self.pace.recent_s) or self.pace.patience_s(ALWAYS_HELD_S, SLOWEST_S)
        return self.pace.patience_s(ALWAYS_HELD_S, _FIRST_HELD_S)

    def _unchanged_s(self, watts: float) -> float:
        """Power may stay the same for hours, but its counter would then have gone on reporting."""
        if abs(watts) <= IDLE_W:
            return IDLE_HELD_S
        if not (register := self.imports if watts > 0 else self.exports):
            return UNCHANGED_HELD_S
        heard_for_s = max(register.counter.heard_s - self.held_since_s, 0)
        two_ticks_s = 2 * register.counter.tick_wh * HOUR_S / abs(watts)
        silent_s = max(register.pace.patience_s(_FIRST_HELD_S, UNCHANGED_HELD_S), two_ticks_s)
        return min(heard_for_s + silent_s, UNCHANGED_HELD_S)

    def _step_end_s(self) -> float:
        return self.held_since_s + (self.held_lasts_s or min(self.pace.usual_s(), self._holds_s()))

    def _hold_towards(self, time_s: float) -> None:
        """Book the held power up to the next reading, or for one step if that is too far off."""
        if self.held_w is None or time_s <= self.held_booked_s:
            return
        silent_s, recent_s = time_s - self.held_since_s, self.pace.recent_s
        # Most readings come within a few seconds, or at the pace of all those before.
        is_usual = silent_s <= 2 * BURST_S or recent_s.count(silent_s) == len(recent_s) > 0
        is_usual = is_usual and not (self._traits.timeout_s or self.held_lasts_s)
        self._hold(time_s if is_usual or silent_s <= self._holds_s() else self._step_end_s())

    def _hold_last(self, now_s: float, is_live: bool) -> None:
        """Only while a source `is_live` does its silence say that nothing has changed."""
        if self._traits.on_change and is_live:
            self._hold(min(now_s, self.held_since_s + self._holds_s()))
        # A counter that came with the last power has the last word on the total.
        elif not self.imports or self.imports.counter.seen_s < self.held_since_s:
            self._hold(min(now_s, self._step_end_s()))

    def _hold(self, until_s: float) -> None:
        """Book the held power up to `until_s`, as disputed if it cannot be believed."""
        watts, traits = self.held_w, self._traits
        if watts is None or until_s <= self.held_booked_s:
            return
        step_s = self.held_lasts_s or until_s - self.held_since_s
        if traits.on_change:
            step_s = min(step_s, _UNCHANGED_STEP_S)
        if self.agreement.believed == "neither" or abs(watts) > traits.max_power_w:
            step_s = -step_s
        for start_s, end_s in self._book.measure(self.held_booked_s, until_s, watts, step_s):
            for register in self._registers:
                wh = register.sign * watts * (end_s - start_s) / HOUR_S
                register.shape.add(start_s, end_s, wh if wh > 0 else 0.0)
                if wh < 0:
                    register.opposed_wh -= wh
        self.held_booked_s = until_s

    # Counters

    def _new_register(self, sign: int) -> Register:
        register = Register(sign, self.held_booked_s)
        if sign > 0:
            self.imports, register.counter.is_net = register, self._traits.is_net
        else:
            self.exports = register
        self._start_registers()
        return register

    def _count(self, register: Register, time_s: float, wh: float) -> None:
        counter = register.counter
        interval_s = time_s - counter.heard_s
        if time_s < register.since_s or interval_s < 0:
            return
        if self.held_booked_s < time_s and self.held_w is not None:
            self._hold_towards(time_s)
        is_large = wh * counter.scale - counter.position_wh > SMALL_RISE_WH
        vouched_w = self._vouched_w(register.shape.pieces) if is_large else inf
        for rise in counter.read(time_s, wh, len(self._registers) == 1, vouched_w):
            self._settle(register, rise)
        if interval_s > BURST_S or time_s - counter.silence[1] > BURST_S:
            register.pace.note(interval_s)

    def _amount(self, register: Register, time_s: float, wh: float) -> None:
        """Take the energy used since the source's last report, for a source without a counter."""
        start_s, usual_s = register.counter.seen_s, register.pace.usual_s()
        if time_s <= start_s:
            return
        register.counter.seen_s = time_s
        if time_s - start_s > BURST_S / 2:
            register.pace.note(time_s - start_s)
        if time_s - start_s > (1.5 * usual_s or SLOWEST_S):
            start_s = time_s - usual_s  # the reports in between are lost, and their energy too
        if start_s < time_s and 0 <= wh <= plausible_wh(time_s - start_s, self._traits.max_power_w):
            self._hold_towards(time_s)
            self._settle(register, Rise(start_s, start_s, time_s, wh))

    def _vouched_w(self, pieces: list[Piece]) -> float:
        """Return the most that a counter can have risen by, going by the power since it moved."""
        if self.held_w is None or not pieces or self.agreement.problem:
            return inf
        seen_w = max(abs(self.held_w), *(wh * HOUR_S / (b - a) for a, b, wh in pieces))
        return seen_w + (_UNSEEN_W if self.pace.usual_s() < _SPARSE_S else _UNSEEN_IF_SPARSE_W)

    def _settle(self, register: Register, rise: Rise) -> None:
        """Book a rise while the counter is believed, and else only go on comparing it."""
        agreement, is_import = self.agreement, register.sign > 0
        is_rest = is_import and agreement.seconds and agreement.add_rest(rise)
        if is_import and not is_rest and agreement.seconds >= WINDOW_S:
            agreement.close_window(register.counter.jumped_by)
            agreement.mend(self._book, register.shape.pieces, self.pace.usual_s())
        if agreement.believed == "counter":
            register.settle(rise, self.interrupted_s, self.held_w)
        elif rise.wh and not is_rest:
            pieces = register.shape.take(rise.end_s)
            if is_import:
                register.compare(rise, *totals(pieces))
            register.opposed_wh = 0.0
