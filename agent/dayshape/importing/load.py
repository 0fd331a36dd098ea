"""Load users' files into the history: all of them, or nothing."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from dayshape.config.schema import Config
from dayshape.config.sources import UNITS, PartName
from dayshape.errors import UserError
from dayshape.house.catalogue import StoredSource
from dayshape.importing.changes import Import, store, stored_readings
from dayshape.importing.counters import CounterJoins, CounterRun
from dayshape.importing.evidence import StoredDay, check_against_stored
from dayshape.importing.files import FileContents, max_power_w, negate, read_file
from dayshape.importing.options import ImportOptions
from dayshape.importing.slots import (
    ColumnsByDay,
    add_registers,
    disagree,
    energy_wh,
    overlay_days,
    run_together,
)
from dayshape.importing.summary import ImportSummary, summarise
from dayshape.importing.vocabulary import known_unit, units_of
from dayshape.metering.slots import SLIGHT_WH
from dayshape.records.readings import HOUSE
from dayshape.storage.history import History, HistoryWriter, has_history, in_memory, read_history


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
    options, state_dir = _with_known_units(options or ImportOptions()), config.state_dir
    _check_name(options)
    # All is read before the lock is taken: a running daemon waits for as long as it is held.
    with read_history(state_dir) if has_history(state_dir) else in_memory(state_dir) as history:
        joins = CounterJoins(_earlier_imports(history, options))
        stored = cache(stored_readings(history, options.role, options.name))
        files, runs = [], []
        for file in _read_all(config, paths, options, now_s, joins, progress, stored):
            files.append(file)
            runs.append(joins.take_new_runs())
        summaries = [summarise(file, options.role, config.home.timezone) for file in files]
        imports = _as_imports(files, runs, config, options, history)
        _check_imports(imports, files, config, options, history, stored)
        if dry_run:
            with history.draft() as draft:
                return ImportSummary(
                    summaries, store(draft, imports, config.home.timezone.key), True
                )
    with HistoryWriter(state_dir) as writer, writer.transaction():
        changes = store(writer, imports, config.home.timezone.key)
    return ImportSummary(summaries, changes, dry_run)


def _check_imports(
    imports: list[Import],
    files: list[FileContents],
    config: Config,
    options: ImportOptions,
    history: History,
    stored: StoredDay,
) -> None:
    """Compare each import with the stored readings, unless it is meant to differ from them."""
    mends = (
        options.invert or options.stamps or options.timezone or (options.unit and options.column)
    )
    again = {source.name for source in history.catalogue().sources} if mends else set()
    zone_assumed = any(file.zone_assumed for file in files)
    for one in imports:
        if not (options.replace or one.source.name in again or one.source.role == HOUSE):
            try:
                zone = config.home.timezone
                check_against_stored(one.days, stored, zone, options, zone_assumed=zone_assumed)
            except UserError as error:
                raise UserError(f"{one.source.name}: {error}") from error


def _check_name(options: ImportOptions) -> None:
    if options.name is None:
        if options.role == "part":
            raise UserError("--role part needs --name, such as --name heat_pump.")
    elif options.role not in ("part", "exclude"):
        raise UserError("--name goes with --role part or --role exclude.")
    else:
        try:
            msgspec.convert(options.name, PartName)
        except msgspec.ValidationError:
            raise UserError(f"--name {options.name!r} is not a name like heat_pump.") from None


def _earlier_imports(history: History, options: ImportOptions) -> list[StoredSource]:
    catalogue = history.catalogue()
    return [
        source
        for source in catalogue.sources
        if (source.role, source.part) == (options.role, options.name)
        and not catalogue.corrections(source)
    ]


def _as_imports(
    files: list[FileContents],
    runs: list[list[CounterRun]],
    config: Config,
    options: ImportOptions,
    history: History,
) -> list[Import]:
    """Return an import for each file, or one for all if they add up to one meter."""

    def as_import(
        own: list[FileContents], own_runs: list[CounterRun], days: ColumnsByDay
    ) -> Import:
        is_house = options.role == "grid" and any(file.is_house_load for file in own)
        source = StoredSource(
            id=0,
            kind="import",
            name=", ".join(file.path.name for file in own).encode(errors="replace").decode(),
            role=HOUSE if is_house and not _is_only_the_grid(days, history) else options.role,
            part=options.name,
            channel="",
            zone=config.home.timezone.key,
            max_power_w=max_power_w(config, options.role),
            replaces=options.replace,
            counter_runs=list(own_runs),
        )
        return Import(source, days, [hour for file in own for hour in file.weather])

    if options.add or any(file.only_export for file in files):
        every_run = [run for own in runs for run in own]
        return [as_import(files, every_run, _combine(files, options))]
    earlier: ColumnsByDay = {}
    for file in files:
        _refuse_another_meter(earlier, file)
        earlier |= file.days
    return [as_import([file], own, file.days) for file, own in zip(files, runs, strict=True)]


def _is_only_the_grid(days: ColumnsByDay, history: History) -> bool:
    """What `export` wrote has solar counted in, unless it shows export and is from elsewhere."""
    exports = any(energy_wh(columns).min() < -SLIGHT_WH for columns in days.values())
    return exports and not any(history.packed_days(HOUSE, min(days), max(days)))


def _refuse_another_meter(earlier: ColumnsByDay, file: FileContents) -> None:
    if earlier and disagree(earlier, file.days):
        raise UserError(
            f"{file.path}: it has other readings for the same times as a file before it. If "
            "it is the export, give it as --export-file. If it is another tariff or phase, "
            "give --add. If it is another meter, import it apart, with its --role."
        )


def _with_known_units(options: ImportOptions) -> ImportOptions:
    for spelling in options.unit:
        if not known_unit(spelling):
            choices = ", ".join(units_of(tuple(UNITS)))
            raise UserError(f"--unit {spelling!r} is unknown. Use one of {choices}.")
    return replace(options, unit=tuple(dict.fromkeys(filter(None, map(known_unit, options.unit)))))


def _read_all(
    config: Config,
    paths: Sequence[Path],
    options: ImportOptions,
    now_s: float | None,
    joins: CounterJoins,
    progress: Callable[[float], None],
    stored: StoredDay,
) -> Iterator[FileContents]:
    every = [*(path for path in paths if path not in options.export_file), *options.export_file]
    for done, path in enumerate(every):

        def report(share: float, done: int = done) -> None:
            progress((done + share) / len(every))

        file = read_file(path, config, options, now_s, joins, report, stored)
        if path in options.export_file:
            if sum(energy_wh(columns).sum() for columns in file.days.values()) > 0:
                negate(file.days)
            file.only_export, file.series = True, [(name, -1) for name, _ in file.series]
        yield file


def _one_account(files: list[FileContents], options: ImportOptions) -> ColumnsByDay:
    registers = [file.days for file in files]
    if options.add and files:
        return add_registers([(1, days) for days in registers], all_needed=run_together(registers))
    days: ColumnsByDay = {}
    for file in files:
        _refuse_another_meter(days, file)
        overlay_days(days, file.days)
    return days


def _combine(files: list[FileContents], options: ImportOptions) -> ColumnsByDay:
    """Return one account of the role. Where files overlap, the finer stands, or else the later."""
    main, export = (
        _one_account([file for file in files if file.days and file.only_export == way], options)
        for way in (False, True)
    )
    if not export:
        return main
    if not main:
        path = next(file.path for file in files if file.only_export)
        raise UserError(
            f"{path}: it holds only export, which alone would pass for the whole "
            f"{options.role} flow. Import it in one command with the file of imports, or give "
            "--role solar if it is what the panels made."
        )
    negate(export)
    return add_registers([(1, main), (-1, export)])
