"""What a file's values show that its names leave unsaid, and what to ask where they do not.

Four things are judged: whether energy is a running total, which end of its interval a time marks,
whether the shape of the day suits the role and the unit, and whether stored readings agree.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from dayshape.arrays import Floats
from dayshape.errors import UserError
from dayshape.importing.options import ImportOptions, Kind, Stamps
from dayshape.importing.series import (
    SAMPLE_ROWS,
    RawSeries,
    clock,
    gaps_s,
    offset_s,
    shape_misfit,
    spans,
    typical,
)
from dayshape.importing.slots import COVERED_S, STEP_S, ColumnsByDay, DayColumns, energy_wh, known_s
from dayshape.importing.vocabulary import flow_of, flows_in_title, saying, says, unit_named, words
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S, SLOTS_PER_DAY, SLOTS_PER_HOUR

# The believed readings of the file's role on a UTC day.
StoredDay = Callable[[int], DayColumns | None]

# Where only the edges of a file could tell, a shift shorter than this is not worth a question.
LEAST_ASKED_STEP_S: Final = 600
COMPARED_DAYS: Final = 45
LEAST_COMPARED_STEPS: Final = 12
SHIFTS_S: Final = range(-14 * HOUR_S, 14 * HOUR_S + 1, 900)
# Two meters of one flow differ by less than this share, and two flows by more.
CLOSE_MISFIT: Final = 0.25
# A clamp may read a third off. More is another unit, or another number of phases.
LEAST_SCALE: Final = 1.5
# Asleep, an inverter or an export register shows a trickle at most.
NIGHT_SHARE_OF_SUN: Final = 0.04
STANDBY_W: Final = 50.0
SUNNY: Final = "it flows by day and hardly at night, as export or generation does"


def kind_of(registers: list[RawSeries], max_w: float) -> Kind:
    """Tell running counters from amounts. A file's registers are all one or all the other."""
    if registers[0].quantity == "power":
        return "interval"
    if registers[0].kind:
        return registers[0].kind
    if registers[0].held:
        return "counter"
    rises = falls = 0
    too_much = False
    for series in registers:
        wh = np.abs(series.values[np.isfinite(series.values) & (series.values != 0)][:SAMPLE_ROWS])
        rises += int((wh[1:] > wh[:-1]).sum())
        falls += int((wh[1:] < wh[:-1]).sum())
        step_s = typical(gaps_s(series.time_s[:SAMPLE_ROWS])) or DAY_S
        if typical(wh) * HOUR_S > max_w * step_s:
            too_much = True
            # A net meter falls often, but never by much of its reading.
            if typical(np.abs(np.diff(wh))) < 0.02 * typical(wh) and wh.min() < wh.max():
                return "counter"
    if too_much and (falls <= max(rises / 4, 3)):
        return "counter"
    if falls >= rises / 4 or (registers[0].length_s is not None and falls > rises / 100):
        return "interval"
    if any(says(series.name, "counter") for series in registers) or (not falls and rises >= 24):
        return "counter"
    if falls > rises / 100 and any(map(_saws_above_zero, registers)):
        return "interval"
    if rises < (100 if falls else 12) and (registers[0].stamps or says(registers[0].name, "use")):
        return "interval"
    raise UserError(
        f"{registers[0].name!r} mostly rises, so it may be a running total or the energy of each "
        "row. Give --kind counter or --kind interval."
    )


def _saws_above_zero(series: RawSeries) -> bool:
    """Say whether values climb and then drop, but not to nothing as a daily counter does."""
    wh = series.values[np.isfinite(series.values)][:SAMPLE_ROWS]
    change_wh = np.diff(wh)
    rise_wh, falls = typical(change_wh[change_wh > 0]), change_wh < 0
    return min(-typical(change_wh[falls]), typical(wh[1:][falls])) > 3 * rise_wh


def read_at_ends(series: RawSeries) -> RawSeries:
    """Return a counter whose rows are periods with each reading at the end of its period."""
    if series.length_s is None or typical(series.length_s) <= 0 or says(series.name, "start"):
        return series
    start_s, length_s = spans(series)
    return replace(series, time_s=start_s + length_s, length_s=None)


def ending_short(series: RawSeries) -> RawSeries:
    """Turn times such as 0:29 or 23:59:59 into the ends that they stand for."""
    first_s = series.time_s[:100]
    if series.stamps == "start" or series.held or typical(gaps_s(first_s)) < LEAST_ASKED_STEP_S:
        return series
    for short_s in (1, 60):
        if not ((first_s + short_s) % 300).any():
            return replace(series, time_s=series.time_s + short_s, stamps="end")
    return series


def settle_stamps(
    registers: list[RawSeries], zone: ZoneInfo, stored: StoredDay
) -> tuple[Stamps | None, str]:
    """Return the end of its interval that each time was found to mark, or a question to ask."""
    series = max(registers, key=lambda one: len(one.time_s))
    step_s = typical(gaps_s(series.time_s))
    if series.stamps or series.held or not 0 < step_s < DAY_S / 2:
        return None, ""
    first_s = min(one.time_s[0] for one in registers)
    last_s = max(one.time_s[-1] for one in registers)

    # Whole days begin and end at midnight: the home's, or that of the clock that wrote the times.
    # `starts` and `ends` say so for each reading of the times, by clock and by edge of the file.
    home_offsets_s = offset_s(first_s, zone), offset_s(last_s, zone)
    edges_s = np.array([home_offsets_s, series.offsets_s or home_offsets_s], float)
    edges_s += [first_s, last_s + step_s]
    starts, ends = edges_s % DAY_S == 0, (edges_s - step_s) % DAY_S == 0
    lasts_whole_days = (last_s + step_s - first_s) % DAY_S == 0
    if any(opens and (closes or lasts_whole_days) for opens, closes in starts):
        return "start", ""
    if found := series.likely_stamps or _stored_stamps(registers, step_s, stored):
        return found, ""
    # Samples taken at any moment are no intervals.
    on_grid = (series.time_s[:100] % min(step_s, 900) == 0).all()
    hardly_matters = step_s < LEAST_ASKED_STEP_S or not on_grid
    if (starts.any() and not ends.any()) or (hardly_matters and not ends.all(axis=1).any()):
        return "start", ""
    likely = ends.any() and not starts.any()
    hint = "as if each time ended" if likely else "and nothing shows if a time starts or ends"
    return None, (
        f"it runs from {clock(first_s, zone)} to {clock(last_s, zone)}, {hint} its interval. "
        "Give --stamps end, or --stamps start if times start their intervals."
    )


def _stored_stamps(registers: list[RawSeries], step_s: float, stored: StoredDay) -> Stamps | None:
    """Say whether each row is like the stored step after its time, or the one before."""
    series = max(registers, key=lambda one: (one.sign, len(one.time_s)))
    slots = round(step_s / SLOT_S)
    days = range(int(series.time_s[0] // DAY_S), int(series.time_s[-1] // DAY_S) + 1)
    rows = []
    for day in _newest_stored(days, stored) if slots else ():
        wh = _three_days(day, stored)
        own = slice(*np.searchsorted(series.time_s, [day * DAY_S, (day + 1) * DAY_S]))
        at = ((series.time_s[own] - (day - 1) * DAY_S) // SLOT_S).astype(int)
        # An import register knows nothing of export.
        wh = np.maximum(wh, 0) if np.nanmin(series.values[own], initial=0) >= 0 else wh
        sums = np.convolve(wh, np.ones(slots), "valid")
        rows.append([series.values[own], sums[at], sums[at - slots]])
    table = np.concatenate(rows, axis=1) if rows else np.zeros((3, 0))
    table = table[:, ~np.isnan(table).any(axis=0)]
    start, end = (shape_misfit(table[0], sums, LEAST_COMPARED_STEPS) for sums in table[1:])
    if min(start, end) < CLOSE_MISFIT and _clearly_less(min(start, end), max(start, end)):
        return "start" if start < end else "end"
    return None


def check_export_counted(series: RawSeries) -> None:
    """Stop where the power beside a column of energy shows export, and the energy does not."""
    if series.power_w is None or not (series.power_w < -STANDBY_W).mean() > 0.02:
        return
    exporting = (series.power_w[1:] < -STANDBY_W) & (series.power_w[:-1] < -STANDBY_W)
    is_counter = series.kind == "counter"
    wh = np.diff(series.values) if is_counter else series.values[1:]
    if (wh[exporting] == 0).sum() > 0.8 * exporting.sum():
        raise UserError(
            f"its power shows export that {series.name!r} does not count. Name the column of "
            "power with --column."
        )


def check_units(registers: list[RawSeries], options: ImportOptions) -> None:
    """Stop where --unit calls a counter power, or calls power a counter."""
    for series in registers if options.unit and not options.kind else ():
        values = series.values[:100_000][np.isfinite(series.values[:100_000])]
        change = np.diff(values)
        rises, falls = int((change > 0).sum()), int((change < 0).sum())
        # A net counter falls often too, but never by much of its reading.
        swings = typical(np.abs(change[change != 0])) > 0.1 * typical(np.abs(values))
        if series.quantity == "power" and rises > 200 and falls < rises / 100:
            raise UserError(
                f"{series.name!r} hardly ever falls, so it is a running total and no power. Give "
                "its --unit of energy, or --kind interval if it is power."
            )
        if series.quantity == "energy" and series.held and swings and falls > max(rises / 2, 10):
            raise UserError(
                f"{series.name!r} rises and falls as power does. Give --unit W or kW, name only "
                "the counters with --column, or give --kind interval or counter if it is energy."
            )


class DayShape(NamedTuple):
    """Mean power by local time. It is NaN where a file is too short or too coarse to show it."""

    night_w: float  # 22:00 to 4:00
    noon_w: float  # 10:00 to 16:00
    evening_w: float  # 19:00 to 22:00
    is_silent_at_night: bool
    drawn_share: float  # of all the energy that flowed either way

    @property
    def is_sunny(self) -> bool:
        return self.noon_w > 0 and self.night_w < NIGHT_SHARE_OF_SUN * self.noon_w


def check_role(
    path: Path,
    registers: list[RawSeries],
    days: ColumnsByDay,
    zone: ZoneInfo,
    options: ImportOptions,
) -> str:
    """Stop where a file's shape or names are unlike its role. Return any lesser doubt."""
    if options.role_assumed:
        return _check_grid(path, registers, _day_shape(days, zone), options)
    if options.column or options.role not in ("solar", "battery", "load"):
        return ""
    shape, first = _day_shape(days, zone), registers[0]
    flows = {flow_of(series.name) for series in registers}
    insist = f"If it is right as it is, give --column {first.name!r}"
    insist += " and name what is subtracted with --export-column." if len(flows) > 1 else "."
    at_night = abs(shape.night_w) > max(STANDBY_W, NIGHT_SHARE_OF_SUN * abs(shape.noon_w))
    if options.role == "solar" and at_night and flows & {"import", "use", "mains"}:
        raise UserError(f"{first.name!r} flows at night, so it is not the panels'. {insist}")
    backwards = shape.noon_w > STANDBY_W and max(shape.evening_w, shape.night_w) < -STANDBY_W
    if options.role == "battery" and backwards and len(registers) == 1:
        raise UserError(
            "as read, the battery discharges at noon and charges all evening and night. Give "
            f"--invert if charging is positive in it. {insist}"
        )
    if options.role == "load" and shape.is_sunny and "use" not in flows:
        raise UserError(f"{SUNNY}. Give --role solar if it is the panels'. {insist}")
    # A load's own meter may have a register of export, but that hardly moves.
    moved = {one.sign: np.nanmax(one.values) - np.nanmin(one.values) for one in registers}
    if options.role == "load" and moved.get(-1, 0) > 0.01 * moved.get(1, 0):
        raise UserError(f"it has export, which no load has. Give --role grid for that. {insist}")
    return ""


def _check_grid(
    path: Path, registers: list[RawSeries], shape: DayShape, options: ImportOptions
) -> str:
    """Ask about a file that was given no role, unless it looks like the grid meter's."""
    name, flows = registers[0].name, {flow_of(series.name) for series in registers}
    # The plain format is a logger's, whose backwards days are set aside one by one.
    if shape.night_w < -min(STANDBY_W, 0.1 * abs(shape.noon_w)) and name != "power_w":
        raise UserError(
            "it exports through the night. Give --invert if its directions are the other way "
            "round, --role battery if it is a battery's, or --role grid if it is right."
        )
    if any(series.sign < 0 for series in registers):
        # At most an inverter's standby was ever drawn.
        if shape.noon_w < -STANDBY_W and shape.drawn_share < 0.002:
            raise UserError(
                "it exports by day and never imports, as the meter of solar panels does. Give "
                "--role solar if it is that, or --role grid if it is the grid meter."
            )
        return ""
    shapeless, is_named = np.isnan(shape.noon_w), flows & {"import", "net", "mains"}
    titled = flows_in_title(path.stem) if registers[0].quantity == "energy" else {}
    other = titled.keys() & ({"gas", "export", "solar"} if shapeless else {"gas", "export"})
    appliance = "" if says(name, "mains") else saying(name, "appliance")
    if flows <= {"solar", "battery", "charge", "discharge", "export"}:  # named with --column
        appliance = saying(name, flow_of(name))
    is_day_tariff = options.add or (says(name, "tariff") and not says(name, "counter"))
    if shape.is_sunny and not is_day_tariff:
        why = SUNNY
    elif word := appliance or (shapeless and not is_named and saying(name, "feed_in")):
        why = f"{name[:80]!r} speaks of {word!r}"
    elif other and not (is_named or "import" in titled or says(path.stem, "electric")):
        why = f"its name speaks of {titled[min(other)]!r}"
    else:
        return ""
    doubt = (
        f"{why}, so it may not be what the home drew from the grid. Give --role grid if it is. "
        "Otherwise give --role solar, or --role part or exclude with a --name, or give it as "
        "--export-file beside the file of imports."
    )
    # A database's dump of a counter, named only by its unit, whose logger is off at night.
    is_dump = registers[0].kind == "counter" and unit_named(words(name).partition(" ")[0])
    if is_dump and shape.is_silent_at_night and not (appliance or other):
        return f"It was read as the grid meter's, but {doubt}"
    raise UserError(doubt)


def _day_shape(days: ColumnsByDay, zone: ZoneInfo) -> DayShape:
    wh, seconds = np.zeros(SLOTS_PER_DAY), np.zeros(SLOTS_PER_DAY)
    drawn_wh, moved_wh = 0.0, 1e-9
    for day in sorted(days)[:: len(days) // 50 + 1]:
        shaped = (days[day][COVERED_S] > 0) & (days[day][STEP_S] <= 3 * HOUR_S)
        shift = offset_s(day * DAY_S, zone) // SLOT_S + 2 * SLOTS_PER_HOUR
        own_wh = energy_wh(days[day]) * shaped
        wh += np.roll(own_wh, shift)
        seconds += np.roll(known_s(days[day]) * shaped, shift)
        drawn_wh += float(own_wh.clip(0).sum())
        moved_wh += float(np.abs(own_wh).sum())
    # The slots start at 22:00.
    edges = SLOTS_PER_HOUR * np.array([0, 6, 12, 18, 21])
    parts_wh, parts_s = (np.add.reduceat(amounts, edges) for amounts in (wh, seconds))
    night_s, _, noon_s, _, _ = parts_s
    # Inverters write no rows at night, so several days without one are dark too.
    if noon_s < 3 * HOUR_S or (night_s < 3 * HOUR_S and noon_s < 9 * HOUR_S):
        return DayShape(np.nan, np.nan, np.nan, False, np.nan)
    night_w, _, noon_w, _, evening_w = parts_wh * HOUR_S / np.maximum(parts_s, HOUR_S)
    return DayShape(night_w, noon_w, evening_w, night_s < 0.1 * noon_s, drawn_wh / moved_wh)


class _Adjustment(NamedTuple):
    """A way to move and scale a file, and by what share it then differs from stored readings."""

    misfit: float
    factor: float
    shift_s: int  # on the newest day
    zone_offset_s: int | None  # if the shifts are those of reading its times at this offset


class _SharedDays:
    """The newest days that both the files and the history have, at the coarser of their steps."""

    def __init__(self, shared: list[int], days: ColumnsByDay, stored: StoredDay) -> None:
        self.own_step_s = _step_s(map(days.get, shared))
        step_s = min(max(self.own_step_s, _step_s(map(stored, shared)), 900) - 60, DAY_S)
        self.slots = next(n for n in (3, 6, 12, 24, 72, SLOTS_PER_DAY) if n * SLOT_S >= step_s)
        self._own_wh = np.array([_three_days(day, days.get) for day in shared])
        self._stored_wh = self._moved(np.array([_three_days(day, stored) for day in shared]), 0)

    def _moved(self, wh: Floats, shifts_s: Floats | int) -> Floats:
        """Return the energy of each step in the middle of three days, once they are shifted."""
        shifts = np.reshape(shifts_s // SLOT_S, (-1, 1)).astype(int)
        slots = SLOTS_PER_DAY - shifts.clip(-SLOTS_PER_DAY, SLOTS_PER_DAY) + range(SLOTS_PER_DAY)
        return np.asarray(np.take_along_axis(wh, slots, axis=1).reshape(-1, self.slots).sum(axis=1))

    def fit(
        self, shifts_s: Floats | int, at_s: int | None = None, *, scaled: bool = True
    ) -> _Adjustment:
        pairs = np.array([self._moved(self._own_wh, shifts_s), self._stored_wh])
        ours, theirs = pairs[:, ~np.isnan(pairs).any(axis=0)]
        own_wh, stored_wh, factor = np.abs(ours).sum(), np.abs(theirs).sum(), 1.0
        enough = 2 if self.slots == SLOTS_PER_DAY else LEAST_COMPARED_STEPS
        if len(ours) < enough or not (own_wh and stored_wh):
            return _Adjustment(np.inf, 1, 0, None)
        # Any flat line is a multiple of any other, so there only a slip of units counts.
        least_scale = 50 if theirs.std() < 0.05 * stored_wh / len(theirs) else LEAST_SCALE
        if scaled and max(stored_wh / own_wh, own_wh / stored_wh) >= least_scale:
            factor = stored_wh / own_wh
        if scaled and ours @ theirs < 0:
            factor = -factor
        misfit = np.abs(factor * ours - theirs).sum() / stored_wh
        return _Adjustment(misfit, factor, int(np.ravel(shifts_s)[0]), at_s)


def check_against_stored(
    days: ColumnsByDay,
    stored: StoredDay,
    zone: ZoneInfo,
    options: ImportOptions,
    *,
    zone_assumed: bool,
) -> None:
    """Stop where the files fit the stored readings clearly better shifted, negated or scaled."""
    if not (shared := _newest_stored(days, stored)):
        return
    both = _SharedDays(shared, days, stored)
    as_it_is, best = both.fit(0, scaled=False), both.fit(0)
    if not _clearly_less(0, as_it_is.misfit) or np.isinf(as_it_is.misfit):
        return
    if both.slots <= SLOTS_PER_HOUR:
        # Another zone moves each day by its own amount, where the clocks change between them.
        offsets_s = np.array([offset_s((day + 0.5) * DAY_S, zone) for day in shared])
        fits = [both.fit(offsets_s - at_s, at_s) for at_s in SHIFTS_S if at_s % HOUR_S == 0]
        fits += map(both.fit, SHIFTS_S)
        shifted = min(fits, key=lambda one: (round(one.misfit, 3), abs(one.shift_s)))
        best = shifted if _clearly_less(shifted.misfit, best.misfit) else best
    if best.misfit < CLOSE_MISFIT and _clearly_less(best.misfit, as_it_is.misfit):
        raise UserError(_question(best, both.own_step_s, options, zone_assumed=zone_assumed))


def _step_s(days: Iterable[DayColumns | None]) -> float:
    steps_s = np.concatenate([columns[STEP_S] for columns in days if columns is not None])
    return typical(steps_s[steps_s > 0])


def _clearly_less(misfit: float, other: float) -> bool:
    return other > 2.5 * misfit + 0.05


def _question(
    fit: _Adjustment, step_s: float, options: ImportOptions, *, zone_assumed: bool
) -> str:
    changes, remedies = [], []
    if fit.shift_s or fit.zone_offset_s is not None:
        way = "later" if fit.shift_s > 0 else "earlier"
        changes.append(f"{abs(fit.shift_s) / 60:g} minutes {way}" if fit.shift_s else "shifted")
        ways = []
        if abs(abs(fit.shift_s) - step_s) < 1 and (fit.shift_s < 0 or options.stamps == "end"):
            ways.append(f"--stamps {'end' if fit.shift_s < 0 else 'start'}")
        if zone_assumed and options.timezone:
            ways.append("another --timezone")
        elif zone_assumed and (offset := fit.zone_offset_s) is not None:
            ways.append(f"--timezone {f'Etc/GMT{-offset // HOUR_S:+}' if offset else 'UTC'}")
        remedies += [" or ".join(ways)] if ways else []
    if fit.factor < 0:
        changes.append("with its sign flipped")
        if options.role != "solar":
            remedies.append("no --invert" if options.invert else "--invert")
    if abs(fit.factor) != 1:
        changes.append(f"times {abs(fit.factor):.4g}")
        remedies.append("--scale, or its true --unit with --column")
    advice = f"If the file is at fault, give {' and '.join(remedies)}. " if remedies else ""
    return (
        f"it fits the {options.role} readings stored for the same days far better "
        f"{' and '.join(changes)}. {advice}If the stored readings are wrong, give --replace to "
        "put the file in their place; `dayshape history undo` takes that back."
    )


def _newest_stored(days: Iterable[int], stored: StoredDay) -> list[int]:
    shared = (day for day in sorted(days, reverse=True) if stored(day) is not None)
    return list(islice(shared, COMPARED_DAYS))


def _three_days(day: int, read: StoredDay) -> Floats:
    """Return Wh by slot from the day before to the day after, NaN where a slot is not whole."""
    wh = np.full((3, SLOTS_PER_DAY), np.nan)
    for row, columns in enumerate(map(read, (day - 1, day, day + 1))):
        if columns is not None:
            seconds = known_s(columns)
            whole = seconds > 0.9 * SLOT_S
            wh[row, whole] = energy_wh(columns)[whole] * SLOT_S / seconds[whole]
    return wh.ravel()
