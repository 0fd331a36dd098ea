"""Load users' files into the history, all of them or none, as the meters that they make up."""

from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path

import msgspec
from msgspec.structs import replace

from dayshape.config.schema import Config
from dayshape.config.sources import NAMED_ROLES, UNITS, PartName
from dayshape.errors import UserError
from dayshape.house.catalogue import StoredSource
from dayshape.importing.files import FileContents, FileReader
from dayshape.importing.options import ImportOptions
from dayshape.importing.slots import (
    ColumnsByDay,
    add_registers,
    disagree,
    energy_wh,
    negate,
    overlaid,
    run_together,
)
from dayshape.importing.store import Import, store
from dayshape.importing.summary import ImportSummary, summarise
from dayshape.importing.vocabulary import known_unit, units_of
from dayshape.metering.slots import SLIGHT_WH
from dayshape.records.readings import (
    HOUSE,
)
from dayshape.storage.history import (
    History,
    HistoryWriter,
    has_history,
    in_memory,
    read_history,
)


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
        summaries = [summarise(file, options.role, zone) for file in files]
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
