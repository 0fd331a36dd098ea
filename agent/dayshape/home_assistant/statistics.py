"""Lay Home Assistant's statistics into the history, wherever the live readings have gaps.

The first import and the filling of an outage are one case: each source is read from where it was
last left off. The daemon runs this module as a child, with its config as JSON on standard input.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, Final, NamedTuple

import msgspec
import numpy as np

from dayshape.arrays import Flags, Floats
from dayshape.config.entities import is_external
from dayshape.config.schema import Config
from dayshape.config.sources import (
    Conversion,
    MeterSource,
    Quantity,
    Source,
    Value,
    conversion,
    live_channels,
)
from dayshape.errors import UserError
from dayshape.home_assistant.client import Client, connected
from dayshape.home_assistant.entities import entities_of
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
    Intervals,
    add_registers,
    known_s,
    spread_all,
    to_columns,
    to_slot_day,
)
from dayshape.importing.weather import weather_hours
from dayshape.metering.slots import WHOLE_S
from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S, SLOTS_PER_DAY, WeatherHour
from dayshape.storage.history import HistoryWriter, has_history, read_history
from dayshape.storage.sources import fill_meters

MARKS_STATE: Final = "statistics"
_EARLIEST_S: Final = 1_262_304_000  # 2010: a utility's statistics may be older than the house's
_PIECE_S: Final = 365 * DAY_S
# Late rows are looked for this far back. Five-minute rows last ten days, unless told otherwise.
_AWAITED_S: Final = 45 * DAY_S
_REVISED_FOR_S: Final = 7 * DAY_S  # by a utility, in its external statistic
_MOST_NOTES: Final = 3
_MOST_STANDSTILLS_A_ROW: Final = 0.02
# A house uses at least this share of its usual power during an outage.
_LEAST_SHARE: Final = 0.25
_SUPPLIES: Final = ("grid", "solar", "battery", "load")
# What Home Assistant is asked to convert each class of unit to.
_UNITS: Final = {"energy": "Wh", "power": "W", "temperature": "°C", "speed": "m/s"}

Span = tuple[float, float]


class Statistic(NamedTuple):
    """One statistic, oldest first: the total at each row's end, or the mean over it."""

    quantity: Quantity
    end_s: Floats
    length_s: Floats
    values: Floats

    def take(self, rows: Flags | slice) -> "Statistic":
        return Statistic(self.quantity, self.end_s[rows], self.length_s[rows], self.values[rows])


class ReadSpan(msgspec.Struct):
    """The span of a source's statistics that is its to lay, as far as it has been read."""

    entities: list[str]
    first_s: float
    until_s: float


class _Row(msgspec.Struct):
    start: float  # in milliseconds, as is `end`
    end: float
    sum: float | None = None
    mean: float | None = None


class _Read(NamedTuple):
    key: str  # the source's, such as energy_export
    value: Value
    rows: Statistic


def catch_up(
    config: Config, now_s: float, progress: Callable[[float], None] = lambda _share: None
) -> list[str]:
    """Store what the statistics add to the history, and return what was amiss with them."""
    names = [*live_channels(config.meter), *(f"weather/{one.topic}" for one in config.weather)]
    every = zip(names, (*config.meter, *config.weather), strict=True)
    sources = {name: source for name, source in every if source.entity}
    marks = _marks(config, sources)
    found: dict[str, list[_Read]] = {}
    with connected(config.home_assistant) as client:
        for name, since_s in _windows(sources, marks).items():
            found[name] = list(_download(client, sources[name], since_s, now_s))
            progress(len(found) / (len(sources) + 1))
    meters = zip(names, config.meter, strict=False)
    supplies = [name for name, meter in meters if meter.role in _SUPPLIES]
    if all(name in sources and not is_external(sources[name].topic) for name in supplies):
        found = _without_standstills(found, supplies)
    counted = _counted_outages([one for name in supplies for one in found.get(name, ())])

    notes: list[str] = []
    slots: dict[str, ColumnsByDay] = {}
    weather: list[WeatherHour] = []
    for name, source in sources.items():
        account, mark = RowTally(), marks[name]
        if isinstance(source, MeterSource):
            slots[name] = _from(mark.first_s, _meter_days(source, found[name], counted, account))
            if not found[name] and mark.until_s == _EARLIEST_S:
                account.note("Home Assistant has no statistics of it, so no history and no filling")
        else:
            weather += _weather(found[name], config, account)
        # The importer words these for files, and a counter's can be many.
        amiss = account.notes[-_MOST_NOTES:] or [one.example for one in account.rejections]
        notes += [f"{source.topic}: {s.removeprefix('In this file, ').rstrip('.')}." for s in amiss]
        ends_s = (float(read.rows.end_s[-1]) for read in found[name] if len(read.rows.end_s))
        mark.until_s = max(mark.until_s, now_s - _AWAITED_S, *ends_s)

    with HistoryWriter(config.state_dir) as writer, writer.transaction():
        gaps, derivation = {}, Derivation(writer.catalogue(), writer.channels)
        for name, days in slots.items():
            for day, columns in days.items():
                if name in derivation.channels(day) and (live := derivation.corrected(name, day)):
                    is_whole = to_columns(live)[COVERED_S] >= WHOLE_S
                    # A longer row stays entire: its total, less what is live, goes to the gap.
                    columns[:, is_whole & (is_whole.all() | (columns[STEP_S] <= SLOT_S))] = 0
            gaps[name] = {day: to_slot_day(one) for day, one in days.items() if one.any()}
        fill_meters(writer, config.meter, config.home.timezone.key, gaps)
        writer.put_weather(weather)
        writer.put_record(MARKS_STATE, marks)
    return notes


def _marks(config: Config, sources: dict[str, Source]) -> dict[str, ReadSpan]:
    """Return the stored marks, brought into line with the config."""
    marks: dict[str, ReadSpan] = {}
    if has_history(config.state_dir):
        with read_history(config.state_dir) as history:
            marks = history.record(MARKS_STATE, dict[str, ReadSpan]) or {}
    for name, source in sources.items():
        entities = entities_of(source)
        mark = marks.setdefault(name, ReadSpan(entities, _EARLIEST_S, _EARLIEST_S))
        if set(mark.entities) - set(entities):
            mark.first_s = mark.until_s  # the past would lose that counter if it were read again
        elif set(entities) - set(mark.entities):
            mark.until_s = mark.first_s
        mark.entities = entities
    return marks


def _windows(sources: dict[str, Source], marks: dict[str, ReadSpan]) -> dict[str, float]:
    """Return when each source's download starts. Supplies are judged together, so share theirs."""
    since_s = {
        name: marks[name].until_s - (_REVISED_FOR_S if is_external(source.topic) else DAY_S)
        for name, source in sources.items()
    }
    supplies = [name for name, one in sources.items() if getattr(one, "role", "") in _SUPPLIES]
    return since_s | dict.fromkeys(supplies, min((since_s[name] for name in supplies), default=0))


def _download(client: Client, source: Source, since_s: float, now_s: float) -> Iterator[_Read]:
    """Yield the statistics of a source's values. A meter's power serves only without a counter."""
    described = client.ask("recorder/get_statistics_metadata", statistic_ids=entities_of(source))
    by_id = {one["statistic_id"]: one for one in described}
    wanted = [
        (key, value, quantity, factors)
        for key, quantity in source.QUANTITIES.items()
        for value in source.values(key)
        if value.field in ("state", key) and key != "energy_interval" and value.topic in by_id
        if (factors := _factors(by_id[value.topic], quantity, value))
    ]
    has_counter = any(quantity == "energy" for _, _, quantity, _ in wanted)
    for key, value, quantity, (factor, offset) in wanted:
        if quantity == "power" and has_counter:
            continue
        arguments = client, value.topic or "", quantity == "energy"
        rows = _table(*arguments, "hour", since_s, now_s)
        if isinstance(source, MeterSource):
            fine = _table(*arguments, "5minute", max(since_s, now_s - _AWAITED_S), now_s)
            # They take over at their first whole hour, or at once where there is nothing earlier.
            if len(fine):
                cut_s = np.ceil(fine[0, 0] / HOUR_S) * HOUR_S
                hours = rows[rows[:, 1] <= cut_s]
                rows = np.concatenate((hours, fine[fine[:, 0] >= hours[:, 1].max(initial=0)]))
        if len(rows):
            start_s, end_s, values = rows.T
            yield _Read(
                key, value, Statistic(quantity, end_s, end_s - start_s, values * factor + offset)
            )


def _factors(described: dict[str, Any], quantity: Quantity, value: Value) -> Conversion | None:
    """Return what turns a statistic's rows into our unit, or None if it measures something else."""
    if quantity == "energy" and not described.get("has_sum"):
        return None
    own_unit = described.get("statistics_unit_of_measurement") or ""
    sent = conversion(quantity, _UNITS.get(described.get("unit_class") or "", own_unit))
    if not value.unit:
        return sent
    # The config overrules the entity's unit, so undo what Home Assistant made of that.
    stated, own = conversion(quantity, value.unit), conversion(quantity, own_unit)
    if not (stated and sent and own):
        return stated
    ratio = stated[0] / own[0]
    return sent[0] * ratio, (sent[1] - own[1]) * ratio + stated[1]


def _table(
    client: Client, statistic: str, is_total: bool, period: str, since_s: float, until_s: float
) -> Floats:
    """Return shape (rows, 3): start, end and value. There is no paging, so ask in pieces."""
    kind = "sum" if is_total else "mean"
    table: list[tuple[float, float, float | None]] = []
    edges_s = [*range(int(since_s // HOUR_S * HOUR_S), int(until_s), _PIECE_S), until_s]
    for start_s, end_s in pairwise(edges_s):
        answer = client.ask(
            "recorder/statistics_during_period",
            start_time=datetime.fromtimestamp(start_s, UTC).isoformat(),
            end_time=datetime.fromtimestamp(end_s, UTC).isoformat(),
            statistic_ids=[statistic],
            period=period,
            types=[kind],
            units=_UNITS,
        )
        rows = msgspec.convert(answer.get(statistic, []), list[_Row])
        table += [(row.start / 1000, row.end / 1000, getattr(row, kind)) for row in rows]
    found = np.array(table, np.float64).reshape(-1, 3)
    return found[np.isfinite(found[:, 2])]


def counting_span_s(client: Client, now_s: float, statistic: str) -> tuple[int, int] | None:
    """Return when a counter's statistics give their first total, and when it last moved."""
    _, end_s, wh = _table(client, statistic, True, "hour", _EARLIEST_S, now_s).T
    if not len(wh):
        return None
    return int(end_s[0]), int(end_s[1:][np.diff(wh) != 0].max(initial=end_s[0]))


def _without_standstills(
    found: dict[str, list[_Read]], supplies: Sequence[str]
) -> dict[str, list[_Read]]:
    """Drop the rows in which no supply moved.

    Home Assistant writes them for the time that it was down, and no house uses exactly nothing.
    """
    read = [one.rows for name in supplies for one in found[name]]
    if not read:
        return found
    ends_s = np.unique(np.concatenate([rows.end_s[1:] for rows in read]))
    moved_s = np.concatenate([rows.end_s[1:][np.diff(rows.values) != 0] for rows in read])
    is_still = ~np.isin(ends_s, moved_s)
    standstills = int((np.diff(is_still, prepend=False) & is_still).sum())
    if standstills > max(2, _MOST_STANDSTILLS_A_ROW * len(ends_s)):
        return found  # a coarse or slowly polled counter, whose ticks the ledger spreads

    def kept(one: _Read) -> _Read:
        return one._replace(rows=one.rows.take(~np.isin(one.rows.end_s, ends_s[is_still])))

    return {name: list(map(kept, own)) for name, own in found.items()}


def _meter_days(
    meter: MeterSource, found: list[_Read], counted: set[Span], account: RowTally
) -> ColumnsByDay:
    registers = []
    for key, value, rows in found:
        sign = (-1 if key == "energy_export" else 1) * (-1 if meter.invert else 1)
        if rows.quantity == "energy":
            days: ColumnsByDay = {}
            for time_s, wh in _counter_runs(
                rows._replace(values=rows.values * value.scale), counted
            ):
                # Adjusting a sum can make it negative.
                series = RawSeries(value.topic or "", "energy", 1, time_s, wh - min(wh.min(), 0))
                for day, columns in counter_days(series, meter.max_power_w, account).items():
                    days[day] = np.where(known_s(columns) > 0, columns, days.get(day, columns))
            _bridge_missing_rows(days, rows)
            registers.append((sign, days))
        elif len(rows.values):
            watts = sign * value.scale * rows.values
            wh = np.where(np.abs(watts) > meter.max_power_w, np.nan, watts * rows.length_s / HOUR_S)
            means = Intervals(rows.end_s - rows.length_s, rows.length_s.astype(np.float32), wh)
            registers.append((1, dict(spread_all(means))))
    is_power = any(one.rows.quantity == "power" for one in found)
    return add_registers(registers, all_needed=is_power) if registers else {}


def _bridge_missing_rows(days: ColumnsByDay, rows: Statistic) -> None:
    """The ledger would take a short outage for a slow meter's pace, and call it measured."""
    for index in np.flatnonzero(_leaps(rows)):
        # From the row before, which the outage cut short, to the one that shows the leap.
        first_s, end_s = rows.end_s[index] - rows.length_s[index], rows.end_s[index + 1]
        for at in range(int(first_s // SLOT_S), int(end_s // SLOT_S)):
            if (columns := days.get(at // SLOTS_PER_DAY)) is not None:
                slot = columns[:, at % SLOTS_PER_DAY]
                slot[[BRIDGED_WH, BRIDGED_S]] += slot[[MEASURED_WH, COVERED_S]]
                slot[[MEASURED_WH, COVERED_S]] = 0


def _leaps(rows: Statistic) -> Flags:
    """Mark each interval with missing rows over which the counter went on counting.

    A meter's own counter then leaps by all that was used. One that Home Assistant adds up, or a
    sleeping inverter's, carries on as if no time had passed.
    """
    periods, rises = np.diff(rows.end_s) / rows.length_s[1:], np.diff(rows.values)
    rates = np.pad(rises / np.diff(rows.end_s), 1, constant_values=np.nan)
    beside = np.stack((rates[:-2], rates[2:])) * rows.length_s[1:]
    ordinary = np.fmax(np.fmax(*beside), np.fmin(*beside) * (1 + _LEAST_SHARE * (periods - 1)))
    return np.asarray((periods > 1) & ~(rises <= ordinary) & (rises != 0))


def _counted_outages(found: list[_Read]) -> set[Span]:
    return {
        (rows.end_s[index], rows.end_s[index + 1])
        for _, _, rows in found
        if rows.quantity == "energy" and len(rows.values) > 1
        for index in np.flatnonzero(_leaps(rows))
    }


def _counter_runs(rows: Statistic, counted: set[Span]) -> Iterator[tuple[Floats, Floats]]:
    """Yield the times and totals of each stretch that a counter accounts for, outages included."""
    if len(rows.values) and rows.length_s[-1] == SLOT_S:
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
    # The row before a leap was cut short, so it belongs to the outage.
    is_kept = np.append(~is_missing | is_lost, True)
    is_kept[0] = True
    changes_pace = rows.length_s[1:] != rows.length_s[:-1]
    starts = np.flatnonzero(is_lost | changes_pace)
    is_kept[starts] = True
    for first, last in pairwise(np.unique([0, *starts, len(wh) - 1])):
        span = slice(first, last + 1)
        time_s = end_s[span].copy()
        if is_lost[first]:
            time_s[0] = time_s[1] - rows.length_s[first + 1]
        yield time_s[is_kept[span]], wh[span][is_kept[span]]


def _from(first_s: float, days: ColumnsByDay) -> ColumnsByDay:
    first_day, first_slot = divmod(int(first_s // SLOT_S), SLOTS_PER_DAY)
    if first_day in days:
        days[first_day][:, :first_slot] = 0
    return {day: columns for day, columns in days.items() if day >= first_day}


def _weather(found: list[_Read], config: Config, account: RowTally) -> list[WeatherHour]:
    series = {
        rows.quantity: RawSeries(
            value.topic or "",
            rows.quantity,
            1,
            rows.end_s - rows.length_s,
            rows.values * value.scale,
            rows.length_s.astype(np.float32),
            stamps="start",
        )
        for _, value, rows in found
        if len(rows.values)
    }
    return weather_hours(list(series.values()), config.home.timezone, account)


def main() -> None:
    given = msgspec.json.decode(
        sys.stdin.buffer.read(), type=Config, dec_hook=lambda kind, text: kind(text)
    )
    try:
        sys.stdout.buffer.write(msgspec.json.encode(catch_up(given, time.time())))
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
