"""Load users' files into the history, all of them or none, and sum up what was read and changed."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from pathlib import Path
from typing import Final
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from dayshape.config.schema import Config
from dayshape.config.sources import NAMED_ROLES, UNITS, PartName, Role
from dayshape.errors import UserError
from dayshape.house.catalogue import Catalogue, Change, Correction, StoredSource
from dayshape.house.derivation import Derivation
from dayshape.house.trace import INVERT
from dayshape.importing.files import FileContents, FileReader
from dayshape.importing.options import ImportOptions, Kind
from dayshape.importing.series import Rejection, typical
from dayshape.importing.slots import (
    BRIDGED_S,
    COVERED_S,
    STEP_S,
    ColumnsByDay,
    DayColumns,
    add_registers,
    disagree,
    energy_wh,
    known_s,
    negate,
    overlaid,
    run_together,
    to_columns,
    to_slot_day,
)
from dayshape.importing.vocabulary import known_unit, units_of
from dayshape.metering.slots import NOTHING, SLIGHT_WH
from dayshape.records.readings import (
    BATTERY,
    HOUR_S,
    HOUSE,
    SLOT_S,
    SLOTS_PER_DAY,
    SOLAR,
    SlotDay,
    WeatherHour,
)
from dayshape.storage.corrections import days_of, import_weather
from dayshape.storage.history import (
    WEATHER_FIELDS,
    History,
    HistoryWriter,
    deflate,
    has_history,
    in_memory,
    inflate,
    read_history,
)
from dayshape.storage.sources import derive

_MOST_NOTES: Final = 5
_COUNTED_IN: Final = (
    "House load that `export` wrote is taken to have this flow counted in already. If it does "
    "not, forget that import and import the grid meter's own file."
)


class Changes(Struct):
    """What an import did to the history, or would do."""

    added_hours: float = 0
    replaced_hours: float = 0  # by other values that are at least as fine
    kept_hours: float = 0  # where the stored readings are finer or more complete
    set_aside_hours: float = 0  # of the files, that cannot be true
    weather_hours: int = 0
    notes: list[str] = []


@dataclass
class Import:
    """What one source brings: a file, or several that add up to one meter."""

    source: StoredSource
    days: ColumnsByDay
    weather: list[WeatherHour]


class MeterSummary(Struct, kw_only=True):
    """Times are to the nearest 5-minute slot outwards."""

    role: Role
    kind: Kind | None
    start: datetime
    end: datetime
    step_s: float
    energy_kwh: float
    hours: float  # whose energy is known
    bridged_hours: float  # of those, the ones whose shape is not
    gaps: int
    gap_hours: float
    longest_gap_start: datetime | None
    longest_gap_hours: float


class WeatherSummary(Struct, kw_only=True):
    start: datetime
    end: datetime
    hours: int
    gap_hours: int
    mean_temperature_c: float | None
    mean_humidity_pct: float | None
    mean_wind_speed_ms: float | None
    mean_irradiance_wm2: float | None


class FileSummary(Struct, kw_only=True):
    file: str
    format: str
    added: list[str]  # the columns or registers that were read
    subtracted: list[str]
    rows: int
    duplicates: int
    rejected: int
    rejections: list[Rejection]
    meter: MeterSummary | None
    weather: WeatherSummary | None
    notes: list[str]


class ImportSummary(Struct):
    files: list[FileSummary]
    changes: Changes
    dry_run: bool


def import_files(
    config: Config,
    paths: Sequence[Path],
    options: ImportOptions | None = None,
    *,
    dry_run: bool = False,
    now_s: float | None = None,
    progress: Callable[[float], None] = lambda _share: None,
) -> ImportSummary:
    """Store the readings in these files, and say what was read and what changed.

    Readings over a day after `now_s` are rejected. Repeating an import changes nothing.
    """
    options, state_dir = _checked(options or ImportOptions()), config.state_dir
    zone = config.home.timezone
    paths = [*(path for path in paths if path not in options.export_file), *options.export_file]
    # All is read before the lock is taken: a running daemon waits for as long as it is held.
    with read_history(state_dir) if has_history(state_dir) else in_memory(state_dir) as history:
        reader, files = FileReader(config, options, history), list[FileContents]()
        for path in paths:
            files.append(
                reader.read(path, now_s, lambda share: progress((len(files) + share) / len(paths)))
            )
        summaries = [_summarise(file, options.role, zone) for file in files]
        imports = [_as_import(*one, reader, options, history) for one in _meters(files, options)]
        if dry_run:
            with history.draft() as draft:
                return ImportSummary(summaries, store(draft, imports, zone.key), dry_run)
    with HistoryWriter(state_dir) as writer, writer.transaction():
        return ImportSummary(summaries, store(writer, imports, zone.key), dry_run)


def _checked(options: ImportOptions) -> ImportOptions:
    """Return the options with each unit by its usual name."""
    for spelling in options.unit:
        if not known_unit(spelling):
            choices = ", ".join(units_of(tuple(UNITS)))
            raise UserError(f"--unit {spelling!r} is unknown. Use one of {choices}.")
    if options.name is None and options.role == "part":
        raise UserError("--role part needs --name, such as --name heat_pump.")
    if options.name is not None and options.role not in NAMED_ROLES:
        raise UserError("--name goes with --role part or --role exclude.")
    try:
        msgspec.convert(options.name, PartName | None)
    except msgspec.ValidationError:
        raise UserError(f"--name {options.name!r} is not a name like heat_pump.") from None
    return replace(options, unit=tuple(dict.fromkeys(filter(None, map(known_unit, options.unit)))))


def _as_import(
    files: list[FileContents],
    days: ColumnsByDay,
    reader: FileReader,
    options: ImportOptions,
    history: History,
) -> Import:
    """Compare the files of one meter with what is stored, unless they are meant to differ."""
    name = ", ".join(file.path.name for file in files).encode(errors="replace").decode()
    is_house = options.role == "grid" and any(file.is_house_load for file in files)
    role = HOUSE if is_house and not _is_only_the_grid(days, history) else options.role
    try:
        if not (options.replace or role == HOUSE or _is_mended(name, days, options, history)):
            reader.compare(days, any(file.zone_assumed for file in files))
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
    source = StoredSource(
        id=0,
        kind="import",
        name=name,
        role=role,
        part=options.name,
        channel="",
        max_power_w=reader.max_power_w,
        replaces=options.replace,
        counter_runs=[run for file in files for run in file.counter_runs],
    )
    return Import(source, days, [hour for file in files for hour in file.weather])


def _is_mended(name: str, days: ColumnsByDay, options: ImportOptions, history: History) -> bool:
    """Say whether a stored file is read again in another way. A new download may have its name."""
    is_rescaled = options.scale or (options.unit and options.column)
    if not (days and (options.invert or options.stamps or options.timezone or is_rescaled)):
        return False
    namesakes = (source for source in history.catalogue().sources if source.name == name)
    spans = filter(None, (history.span(source.channel) for source in namesakes))
    return any(abs(first - min(days)) <= 1 and abs(last - max(days)) <= 1 for first, last in spans)


def _is_only_the_grid(days: ColumnsByDay, history: History) -> bool:
    """What `export` wrote has solar counted in, unless it shows export and is from elsewhere."""
    exports = any(energy_wh(columns).min() < -SLIGHT_WH for columns in days.values())
    return exports and not any(history.packed_days(HOUSE, min(days), max(days)))


def _meters(
    files: list[FileContents], options: ImportOptions
) -> list[tuple[list[FileContents], ColumnsByDay]]:
    """Return each file with its readings, or all with their sum if they add up to one meter."""
    exports = [file for file in files if file.only_export and file.days]
    others = [file for file in files if not file.only_export and file.days]
    if not options.add:
        _refuse_two_meters(others)
        _refuse_two_meters(exports)
    if not (options.add or exports):
        return [([file], file.days) for file in files]
    main, export = _one_account(others, options), _one_account(exports, options)
    if export and not main:
        raise UserError(
            f"{exports[0].path}: it holds only export, which alone would pass for the whole "
            f"{options.role} flow. Import it in one command with the file of imports, or give "
            "--role solar if it is what the panels made."
        )
    negate(export)
    return [(files, add_registers([(1, main), (-1, export)]) if export else main)]


def _one_account(files: list[FileContents], options: ImportOptions) -> ColumnsByDay:
    """Add files up, or else lay each over those before it, as the history would."""
    registers = [file.days for file in files]
    if options.add and files:
        return add_registers([(1, days) for days in registers], all_needed=run_together(registers))
    return reduce(overlaid, registers, {})


def _refuse_two_meters(files: list[FileContents]) -> None:
    earlier: ColumnsByDay = {}
    for file in files:
        if disagree(earlier, file.days):
            raise UserError(
                f"{file.path}: it has other readings for the same times as a file before it. If "
                "it is the export, give it as --export-file. If it is another tariff or phase, "
                "give --add. If it is another meter, import it apart, with its --role."
            )
        earlier |= file.days


def _summarise(contents: FileContents, role: Role, zone: ZoneInfo) -> FileSummary:
    account = contents.account
    return FileSummary(
        file=str(contents.path).encode(errors="replace").decode(),
        format=account.format,
        added=[name for name, sign in contents.series if sign > 0],
        subtracted=[name for name, sign in contents.series if sign < 0],
        rows=account.rows,
        duplicates=account.duplicates,
        rejected=sum(rejection.count for rejection in account.rejections),
        rejections=account.rejections,
        meter=_meter_summary(contents.days, role, contents.kind, zone) if contents.days else None,
        weather=_weather_summary(contents.weather, zone) if contents.weather else None,
        notes=account.notes,
    )


def _meter_summary(
    days: ColumnsByDay, role: Role, kind: Kind | None, zone: ZoneInfo
) -> MeterSummary:
    numbers = np.array(sorted(days))
    stack = np.array([days[day] for day in numbers.tolist()])
    known, covered = known_s(stack) > 0, stack[:, COVERED_S] > 0
    slots = (numbers[:, None] * SLOTS_PER_DAY + np.arange(SLOTS_PER_DAY))[known]
    missing = np.diff(slots, append=slots[-1] + 1) - 1

    def start_of(slot: int) -> datetime:
        return datetime.fromtimestamp(int(slot) * SLOT_S, zone)

    def hours(seconds: float) -> float:
        return round(float(seconds) / HOUR_S, 2)

    return MeterSummary(
        role=role,
        kind=kind,
        start=start_of(slots[0]),
        end=start_of(slots[-1] + 1),
        step_s=round(typical(stack[:, STEP_S][covered if covered.any() else known])),
        energy_kwh=round(float(energy_wh(stack).sum(dtype=np.float64)) / 1000, 3),
        hours=hours(known_s(stack).sum(dtype=np.float64)),
        bridged_hours=hours(stack[:, BRIDGED_S].sum(dtype=np.float64)),
        gaps=int(np.count_nonzero(missing)),
        gap_hours=hours(missing.sum() * SLOT_S),
        longest_gap_start=start_of(slots[missing.argmax()] + 1) if missing.any() else None,
        longest_gap_hours=hours(missing.max() * SLOT_S),
    )


def _weather_summary(hours: list[WeatherHour], zone: ZoneInfo) -> WeatherSummary:
    def mean(name: str) -> float | None:
        values = [value for hour in hours if (value := getattr(hour, name)) is not None]
        return round(sum(values) / len(values), 2) if values else None

    start_s, end_s = hours[0].start_s, hours[-1].start_s + HOUR_S
    return WeatherSummary(
        start=datetime.fromtimestamp(start_s, zone),
        end=datetime.fromtimestamp(end_s, zone),
        hours=len(hours),
        gap_hours=(end_s - start_s) // HOUR_S - len(hours),
        mean_temperature_c=mean("temperature_c"),
        mean_humidity_pct=mean("humidity_pct"),
        mean_wind_speed_ms=mean("wind_speed_ms"),
        mean_irradiance_wm2=mean("irradiance_wm2"),
    )


# Into the history


def store(history: History, imports: Sequence[Import], zone: str) -> Changes:
    """Add the imports as one change. What would only repeat an earlier one is left out."""
    catalogue, changes = history.catalogue(), Changes()
    before = Derivation(history.catalogue(), history.channels)
    added = _enter_news(history, catalogue, imports, changes)

    def read(day: int) -> dict[str, SlotDay]:
        new = [(one.source.channel, to_slot_day(one.days[day])) for one in added if day in one.days]
        return dict(sorted([*history.channels(day).items(), *new]))

    def tally(after: Derivation, day: int) -> None:
        if of_day := [one for one in added if day in one.days]:
            _note_doubts(after, day, of_day, changes.notes)
        for group in {one.source.group for one in of_day}:
            _count(before, after, day, [o for o in of_day if o.source.group == group], changes)

    if added:
        days = {day for one in added for day in one.days}
        if withdrawal := catalogue.changes[-1].correction:
            days |= days_of(history, catalogue, withdrawal)
        catalogue.take_zone(zone)
        derive(history, catalogue, days, read=read, each_day=tally)
    # The readings go in last, so that deriving need not unpack what is still at hand.
    for one in added:
        channel = one.source.channel
        history.put_packed((n, channel, deflate(day.tobytes())) for n, day in one.days.items())
    for name in ("added_hours", "replaced_hours", "kept_hours", "set_aside_hours"):
        setattr(changes, name, round(getattr(changes, name), 2))
    return changes


def _enter_news(
    history: History, catalogue: Catalogue, imports: Sequence[Import], changes: Changes
) -> list[Import]:
    """Enter the imports that bring anything new, store their weather, and return them."""
    added, withdrawn = [], []
    for one in imports:
        one.source.checksum = _checksum(one.days)
    for one, is_repeat in zip(imports, _repeats(history, catalogue, imports), strict=True):
        source, weather = one.source, _new_weather(history, one.weather)
        if is_repeat or not one.days:
            one.days, source.role, source.part = {}, "weather", None
        for other in _in_another_role(catalogue, source) if one.days else ():
            withdrawn.append(other.id)
            changes.notes.append(
                f"{source.name} was imported as {other.part or other.role} before. "
                "That import is now forgotten."
            )
        if one.days or weather:
            catalogue.add(source)
            added.append(one)
        if weather:
            import_weather(history, source, weather)
            changes.weather_hours += len({hour.start_s for hour in weather})
    withdrawal = Correction(sources=withdrawn, is_whole=True) if withdrawn else None
    catalogue.changes.append(Change(imported=[o.source.id for o in added], correction=withdrawal))
    return added


def _checksum(days: ColumnsByDay) -> int:
    """Return a checksum of the energy, whatever its sign."""
    checksum = 0
    for day in sorted(days):
        checksum = zlib.crc32(np.abs(days[day][:3:2]).tobytes(), checksum + day & 0xFFFFFFFF)
    return checksum


def _in_another_role(catalogue: Catalogue, own: StoredSource) -> list[StoredSource]:
    """The same file's same readings cannot be two things, so the role given last is meant."""
    return [
        other
        for other in catalogue.sources
        if (other.name, other.checksum) == (own.name, own.checksum) and other.role != "weather"
        if other.group != own.group and not catalogue.is_forgotten(other)
    ]


def _repeats(history: History, catalogue: Catalogue, imports: Sequence[Import]) -> list[bool]:
    """Say of each import whether it is stored already, uncorrected, and would win nothing back."""
    files = [source for source in reversed(catalogue.sources) if source.kind == "import"]
    corrected = Derivation(catalogue, history.channels).corrected

    def is_twin(one: Import, other: StoredSource) -> bool:
        own = one.source
        if (own.group, own.checksum) != (other.group, other.checksum):
            return False
        stored = {day: inflate(packed) for day, packed in history.packed_days(other.channel)}
        is_same = stored == {day: columns.tobytes() for day, columns in one.days.items()}
        return is_same and other.replaces >= own.replaces and not catalogue.corrections(other)

    def is_displaced(one: Import, later: StoredSource) -> bool:
        first, last = history.span(later.channel) or (0, -1)
        ours = {day: columns for day, columns in one.days.items() if first <= day <= last}
        theirs = {day: to_columns(corrected(later.channel, day) or NOTHING) for day in ours}
        under = overlaid(ours, theirs, replaces=later.replaces)
        over = overlaid(theirs, ours, replaces=one.source.replaces)
        return not all(np.allclose(under[n][:STEP_S], over[n][:STEP_S], 1e-3, 0.05) for n in ours)

    def is_repeat(one: Import, twin: StoredSource) -> bool:
        later = (o for o in files if o.id > twin.id and o.group == twin.group and o not in twins)
        return not any(is_displaced(one, other) for other in later)

    twins = [next((other for other in files if is_twin(one, other)), None) for one in imports]
    pairs = zip(imports, twins, strict=True)
    return [twin is not None and is_repeat(one, twin) for one, twin in pairs]


def _new_weather(history: History, hours: list[WeatherHour]) -> list[WeatherHour]:
    """Return the hours that would change what is stored. Coarser values only fill what is empty."""

    def is_new(hour: WeatherHour, was: WeatherHour) -> bool:
        pairs = ((getattr(hour, name), getattr(was, name)) for name in WEATHER_FIELDS)
        may_replace = hour.step_s <= was.step_s
        return any(
            new is not None and (old is None or (may_replace and abs(new - old) > 0.006))
            for new, old in pairs
        )

    stored = history.weather_at([hour.start_s for hour in hours])
    return [h for h in hours if not (was := stored[h.start_s]) or is_new(h, was)]


def _note_doubts(after: Derivation, day: int, imports: list[Import], notes: list[str]) -> None:
    for source, doubt in after.doubts(day):
        # A doubt about house load may be a live meter's fault as well as the file's.
        remedy = "import it again with --invert" + ("" if source else f". If it is live, {INVERT}")
        text = doubt.text.replace(INVERT, remedy)
        is_news = len(notes) < _MOST_NOTES and text not in notes
        if is_news and source in (None, *(one.source for one in imports)):
            notes.append(text)
    is_supply = any(one.source.role in (SOLAR, BATTERY) for one in imports)
    if is_supply and _COUNTED_IN not in notes and after.flow((HOUSE, None), day):
        notes.append(_COUNTED_IN)


def _count(
    before: Derivation, after: Derivation, day: int, own: list[Import], changes: Changes
) -> None:
    """Count what the imports of one role did to a day, slot by slot."""
    group, given = own[0].source.group, own[-1].days[day]
    is_house = group[0] == HOUSE
    if after.source_counts[group] == 1 and not is_house and not after.doubts(day):
        changes.added_hours += _hours(known_s(given))
        return
    given_s = np.max([known_s(one.days[day]) for one in own], axis=0)
    believed = (after.believed(one.source.channel, day) or NOTHING for one in own)
    is_believed = np.max([known_s(to_columns(slots)) for slots in believed], axis=0) > 0
    old, new = (
        to_columns(one.series(day).get(HOUSE, NOTHING) if is_house else one.shown(group, day))
        for one in (before, after)
    )
    is_same = np.isclose(new[:STEP_S], old[:STEP_S], rtol=1e-3, atol=0.05).all(axis=0)
    is_same &= np.isclose(new[STEP_S], old[STEP_S], rtol=0.2) | (new[STEP_S] > old[STEP_S])
    differs = ~np.isclose(energy_wh(given), energy_wh(new), rtol=1e-3, atol=0.05)
    changes.added_hours += _hours((known_s(new) - known_s(old))[is_believed & ~is_same].clip(0))
    changes.replaced_hours += _hours(known_s(old)[is_believed & ~is_same])
    if not is_house:
        changes.kept_hours += _hours(known_s(given)[is_believed & is_same & differs])
    changes.set_aside_hours += _hours(given_s[~is_believed])


def _hours(seconds: DayColumns) -> float:
    return float(seconds.sum()) / HOUR_S
