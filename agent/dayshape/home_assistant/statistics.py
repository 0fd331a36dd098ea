"""Lay Home Assistant's statistics into the history, wherever the live readings have gaps.

The first import and the filling of an outage are one case: each source is read from where it was
last left off. The daemon runs this module as a child, with its config as JSON on standard input.

Rows are missing, or stand still, for the time that Home Assistant or a sensor was away. Where the
counter then leaps, that time is bridged. Otherwise it is a gap.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Final, NamedTuple

import msgspec
import numpy as np

from dayshape.arrays import Flags, Floats
from dayshape.config.requests import answer_request
from dayshape.config.schema import Config
from dayshape.config.sources import (
    MeterSource,
    Quantity,
    Source,
    Value,
    conversion,
    is_external,
    live_channels,
)
from dayshape.home_assistant.client import Client, Json, connected
from dayshape.home_assistant.entities import entities_of
from dayshape.house.catalogue import source_of
from dayshape.house.derivation import Derivation
from dayshape.importing.counters import counter_days
from dayshape.importing.series import RawSeries, RowTally
from dayshape.importing.slots import (
    BRIDGED_S,
    BRIDGED_WH,
    COVERED_S,
    MEASURED_WH,
    STEP_S,
    ColumnsByDay,
    add_registers,
    interval_days,
    known_s,
    to_columns,
    to_slot_day,
)
from dayshape.importing.weather import weather_hours
from dayshape.metering.slots import WHOLE_S
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S, SLOTS_PER_DAY, SlotDay
from dayshape.storage.history import HistoryWriter, has_history, read_history
from dayshape.storage.sources import fill_meters, recorded_until_s

_MARKS_STATE: Final = "statistics"
_EARLIEST_S: Final = 1_262_304_000  # 2010: a utility's statistics may be older than the house's
# Late rows are looked for this far back. Five-minute rows last ten days, unless told otherwise.
_AWAITED_S: Final = 45 * DAY_S
_REVISED_FOR_S: Final = 7 * DAY_S  # by a utility, in its external statistic
_EDIT_SHOWN_S: Final = 7 * DAY_S
_MOST_NOTES: Final = 3
_MOST_STANDSTILLS_A_ROW: Final = 0.02
# A house uses at least this share of its usual power during an outage.
_LEAST_SHARE: Final = 0.25
_SUPPLIES: Final = ("grid", "solar", "battery", "load")
# What Home Assistant is asked to convert each class of unit to.
_UNITS: Final = {"energy": "Wh", "power": "W", "temperature": "°C", "speed": "m/s"}

Outages = set[tuple[float, float]]  # each from one row's end to the next's


class _ReadSpan(msgspec.Struct):
    """The span of a source's statistics that is its to lay, as far as it has been read."""

    entities: list[str]
    first_s: float = _EARLIEST_S
    until_s: float = _EARLIEST_S
    former: list[str] = []  # entities that were taken off

    def resume_s(self, source: Source) -> float:
        return self.until_s - (_REVISED_FOR_S if is_external(source.topic) else DAY_S)


class _Statistic(NamedTuple):
    """One statistic, oldest first: the total at each row's end, or the mean over it."""

    entity: str
    quantity: Quantity
    sign: int
    end_s: Floats
    length_s: Floats
    values: Floats

    def take(self, rows: Flags | slice) -> "_Statistic":
        return _Statistic(*self[:3], self.end_s[rows], self.length_s[rows], self.values[rows])

    def means(self) -> RawSeries:
        start_s, length_s = self.end_s - self.length_s, self.length_s.astype(np.float32)
        return RawSeries(self.entity, self.quantity, 1, start_s, self.sign * self.values, length_s)


def catch_up(
    config: Config, now_s: float, progress: Callable[[float], None] = lambda _share: None
) -> list[str]:
    """Store what the statistics add to the history, and return what was amiss with them."""
    meters = dict(zip(live_channels(config.meter), config.meter, strict=True))
    stations = {f"weather/{one.topic}": one for one in config.weather}
    sources = {name: one for name, one in (*meters.items(), *stations.items()) if one.entity}
    supplies = [name for name, meter in meters.items() if meter.role in _SUPPLIES]
    marks = _marks(config, sources)
    found: dict[str, list[_Statistic]] = {}
    with connected(config.home_assistant) as client:
        for name, source in sources.items():
            # Supplies are judged together, so they are read from the same time.
            peers = sources.keys() & supplies if name in supplies else [name]
            since_s = min(marks[one].resume_s(sources[one]) for one in peers)
            found[name] = _download(client, source, since_s, now_s)
            progress(len(found) / (len(sources) + 1))
    if all(name in sources and not is_external(sources[name].topic) for name in supplies):
        still_s = _standstills_s([rows for name in supplies for rows in found[name]])
        found = {name: [r.take(~np.isin(r.end_s, still_s)) for r in found[name]] for name in found}
    counted = {span for name in supplies for r in found.get(name, ()) for span in _leap_spans(r)}

    notes, weather, slots = list(_taken_off(marks, sources, now_s)), [], {}
    for name, source in sources.items():
        own = [rows for rows in found[name] if len(rows.values)]
        tally, mark = RowTally(), marks[name]
        if name in stations:
            weather += weather_hours([rows.means() for rows in own], config.home.timezone, tally)
        else:
            slots[name] = _meter_days(meters[name], own, counted, config, tally)
            if not own and mark.until_s == _EARLIEST_S:
                tally.note("Home Assistant has no statistics of it, so no history and no filling")
        # The importer words these for files, and a counter's can be many.
        amiss = tally.notes[-_MOST_NOTES:] or [one.example for one in tally.rejections]
        notes += [f"{source.topic}: {s.removeprefix('In this file, ').rstrip('.')}." for s in amiss]
        mark.until_s = max(mark.until_s, now_s - _AWAITED_S, *(float(r.end_s[-1]) for r in own))

    with HistoryWriter(config.state_dir) as writer, writer.transaction():
        live = Derivation(writer.catalogue(), writer.channels)
        gaps = {name: dict(_gaps(name, slots[name], marks[name], live)) for name in slots}
        fill_meters(writer, config.meter, config.home.timezone.key, gaps)
        writer.put_weather(weather)
        writer.put_record(_MARKS_STATE, marks)
    return notes


def _marks(config: Config, sources: dict[str, Source]) -> dict[str, _ReadSpan]:
    """Return the stored marks, brought into line with the config.

    An added counter brings its past. Any other edit holds from then on: read again, the past would
    lose a counter that was taken off, and count twice one that was moved to another meter.
    """
    marks, edited_s = dict[str, _ReadSpan](), _EARLIEST_S
    if has_history(config.state_dir):
        with read_history(config.state_dir) as history:
            marks = history.record(_MARKS_STATE, dict[str, _ReadSpan]) or {}
            edited_s = max(edited_s, recorded_until_s(history, history.catalogue()))
    summed = {name: {*one.entities, *one.former} for name, one in marks.items() if _adds_up(name)}
    for name, source in sources.items():
        mark, entities = marks.setdefault(name, _ReadSpan([])), entities_of(source)
        added, dropped = {*entities} - {*mark.entities}, {*mark.entities} - {*entities}
        if _adds_up(name) and any(added & summed[other] for other in summed.keys() - {name}):
            mark.first_s = mark.until_s = edited_s
        elif dropped:
            mark.first_s = mark.until_s
        elif added:
            mark.until_s = mark.first_s
        mark.entities, mark.former = entities, sorted({*mark.former, *dropped} - {*entities})
    return marks


def _adds_up(channel: str) -> bool:
    return source_of(channel).role in (*_SUPPLIES, "exclude")


def _taken_off(
    marks: dict[str, _ReadSpan], sources: dict[str, Source], now_s: float
) -> Iterator[str]:
    """Nothing tells a corrected mistake from a replaced meter, so say what the past is made of."""
    gone: set[str] = set()
    for name, mark in marks.items():
        entities, since_s = (
            (mark.former, mark.first_s) if name in sources else (mark.entities, mark.until_s)
        )
        if _adds_up(name) and now_s - since_s < _EDIT_SHOWN_S:
            gone.update(entities)
    if gone:
        yield (
            f"Earlier days still count {', '.join(sorted(gone))} as before. If that was a mistake, "
            "read them afresh: give `init` another --state-dir, or reinstall the add-on."
        )


def _gaps(
    channel: str, days: ColumnsByDay, mark: _ReadSpan, live: Derivation
) -> Iterator[tuple[int, SlotDay]]:
    """Yield the slots that are a meter's to lay, less those that it has measured live."""
    for day, columns in days.items():
        columns[:, : max(int(mark.first_s // SLOT_S) - day * SLOTS_PER_DAY, 0)] = 0
        if channel in live.channels(day) and (slots := live.corrected(channel, day)):
            is_whole = to_columns(slots)[COVERED_S] >= WHOLE_S
            # A longer row stays entire: its total, less what is live, goes to the gap.
            columns[:, is_whole & (is_whole.all() | (columns[STEP_S] <= SLOT_S))] = 0
        if columns.any():
            yield day, to_slot_day(columns)


def _download(client: Client, source: Source, since_s: float, now_s: float) -> list[_Statistic]:
    """Return the statistics of a source's values. A meter's power serves only without a counter."""
    described = client.ask("recorder/get_statistics_metadata", statistic_ids=entities_of(source))
    readable = [
        (key, quantity, value, about)
        for key, quantity in source.QUANTITIES.items()
        for value in source.values(key)
        for about in described
        if about["statistic_id"] == value.topic and value.field in ("state", key)
        if key != "energy_interval" and (quantity != "energy" or about.get("has_sum"))
        if conversion(quantity, value.unit or _asked_unit(about, value))
    ]
    counters = [one for one in readable if one[1] == "energy"]
    found = []
    for key, quantity, value, about in counters or readable:
        entity, unit = about["statistic_id"], _asked_unit(about, value)
        units = {about["unit_class"]: unit} if about.get("unit_class") in _UNITS else {}
        ask = partial(client.statistics, entity, "sum" if counters else "mean", units=units)
        table = np.array(ask("hour", since_s, now_s)).reshape(-1, 3)
        if source.KIND == "meter":
            fine = ask("5minute", max(since_s, now_s - _AWAITED_S), now_s)
            table = _refined(table, np.array(fine)) if fine else table
        factor, offset = conversion(quantity, value.unit or unit) or (1, 0)
        start_s, end_s, values = table.T
        sign = -1 if (key == "energy_export") != getattr(source, "invert", False) else 1
        values = (values * factor + offset) * value.scale
        found.append(_Statistic(entity, quantity, sign, end_s, end_s - start_s, values))
    return found


def _asked_unit(about: Json, value: Value) -> str:
    """A unit in the config overrules the entity's, so the numbers must then come unconverted."""
    own: str = about.get("statistics_unit_of_measurement") or ""
    return own if value.unit else _UNITS.get(about.get("unit_class") or "", own)


def _refined(hours: Floats, fine: Floats) -> Floats:
    """Five-minute rows take over at their first whole hour, or at once if none is earlier."""
    hours = hours[hours[:, 1] <= np.ceil(fine[0, 0] / HOUR_S) * HOUR_S]
    return np.concatenate((hours, fine[fine[:, 0] >= hours[:, 1].max(initial=0)]))


def _standstills_s(supplies: list[_Statistic]) -> Floats:
    """Return the ends of the rows in which no supply moved, since no house uses exactly nothing."""
    ends_s = np.unique(np.concatenate([[], *(rows.end_s[1:] for rows in supplies)]))
    moved_s = [rows.end_s[1:][np.diff(rows.values) != 0] for rows in supplies]
    is_still = ~np.isin(ends_s, np.concatenate([[], *moved_s]))
    standstills = int((np.diff(is_still, prepend=False) & is_still).sum())
    # Many of them show a coarse or slowly polled counter, whose ticks the ledger spreads.
    is_coarse = standstills > max(2, _MOST_STANDSTILLS_A_ROW * len(ends_s))
    return ends_s[:0] if is_coarse else ends_s[is_still]


def _leaps(rows: _Statistic) -> Flags:
    """Mark each interval with missing rows over which the counter went on counting.

    A meter's own counter then leaps by all that was used. One that Home Assistant adds up, or a
    sleeping inverter's, carries on as if no time had passed.
    """
    periods, rises = np.diff(rows.end_s) / rows.length_s[1:], np.diff(rows.values)
    rates = np.pad(rises / np.diff(rows.end_s), 1, constant_values=np.nan)
    beside = np.stack((rates[:-2], rates[2:])) * rows.length_s[1:]
    ordinary = np.fmax(np.fmax(*beside), np.fmin(*beside) * (1 + _LEAST_SHARE * (periods - 1)))
    return np.asarray((periods > 1) & ~(rises <= ordinary) & (rises != 0))


def _leap_spans(rows: _Statistic) -> Outages:
    leaps = np.flatnonzero(_leaps(rows)) if rows.quantity == "energy" else ()
    return {(rows.end_s[index], rows.end_s[index + 1]) for index in leaps}


def _meter_days(
    meter: MeterSource, found: list[_Statistic], counted: Outages, config: Config, tally: RowTally
) -> ColumnsByDay:
    max_w, zone = meter.max_power_w, config.home.timezone
    if found and found[0].quantity == "power":
        phases = [(1, interval_days(rows.means(), max_w, zone, tally)) for rows in found]
        return add_registers(phases, all_needed=True)
    registers = []
    for rows in found:
        days: ColumnsByDay = {}
        for run in _counter_runs(rows, counted):
            for day, columns in counter_days(run, max_w, tally).items():
                days[day] = np.where(known_s(columns) > 0, columns, days.get(day, columns))
        _bridge_leaps(days, rows)
        registers.append((rows.sign, days))
    return add_registers(registers) if registers else {}


def _counter_runs(rows: _Statistic, counted: Outages) -> Iterator[RawSeries]:
    """Yield each stretch of one pace that a counter accounts for, outages included."""
    if rows.length_s[-1] == SLOT_S:
        # Only the next row will tell whether an outage cut this one short.
        rows = rows.take(slice(-1))
    end_s, wh = rows.end_s, rows.values
    if len(wh) < 2:
        return
    is_missing = np.diff(end_s) > rows.length_s[1:]
    is_lost = is_missing & ~_leaps(rows)
    # One that stood still while the home's other counters went on was idle.
    for index in np.flatnonzero(is_lost & (np.diff(wh) == 0)):
        is_lost[index] = (end_s[index], end_s[index + 1]) not in counted
    starts = [0, *np.flatnonzero(is_lost | (np.diff(rows.length_s) != 0)), len(wh) - 1]
    # The row before a leap was cut short, so it belongs to the outage.
    is_kept = np.append(~is_missing | is_lost, True)
    is_kept[starts] = True
    for first, last in pairwise(np.unique(starts)):
        kept = first + np.flatnonzero(is_kept[first : last + 1])
        time_s, totals = end_s[kept], wh[kept]
        if is_lost[first]:
            time_s[0] = end_s[first + 1] - rows.length_s[first + 1]
        # Adjusting a sum can make it negative.
        yield RawSeries(rows.entity, "energy", 1, time_s, totals - min(totals.min(), 0))


def _bridge_leaps(days: ColumnsByDay, rows: _Statistic) -> None:
    """The ledger would take a short outage for a slow meter's pace, and call it measured."""
    for index in np.flatnonzero(_leaps(rows)):
        # From the row before, which the outage cut short, to the one that shows the leap.
        first_s, end_s = rows.end_s[index] - rows.length_s[index], rows.end_s[index + 1]
        for at in range(int(first_s // SLOT_S), int(end_s // SLOT_S)):
            if (columns := days.get(at // SLOTS_PER_DAY)) is not None:
                slot = columns[:, at % SLOTS_PER_DAY]
                slot[[BRIDGED_WH, BRIDGED_S]] += slot[[MEASURED_WH, COVERED_S]]
                slot[[MEASURED_WH, COVERED_S]] = 0


if __name__ == "__main__":
    answer_request(Config, lambda config: catch_up(config, time.time()))
