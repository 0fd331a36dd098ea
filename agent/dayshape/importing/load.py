"""Load users' files into the history: all of them, or nothing."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from dayshape.config.schema import Config
from dayshape.config.units import UNITS
from dayshape.errors import UserError
from dayshape.importing.changes import Changes, changed_days, known_hours, new_weather
from dayshape.importing.files import FileContents, negate, read_file
from dayshape.importing.merging import add_registers, disagree, overlay_days
from dayshape.importing.options import ImportOptions
from dayshape.importing.seams import Seams
from dayshape.importing.slots import Days, energy_wh
from dayshape.importing.summary import ImportSummary, summarise
from dayshape.importing.vocabulary import known_unit, units_of
from dayshape.metering.channels import file_channel
from dayshape.metering.house import house_load
from dayshape.records.readings import HOUSE
from dayshape.storage.history import HistoryWriter, has_history, pack, read_history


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
    options = _with_known_units(options or ImportOptions())
    role, seams = options.role, Seams(options.role)
    if is_stored := has_history(config.state_dir):
        with read_history(config.state_dir) as history:
            seams.recall(history)
    files = list(_read_all(config, paths, options, now_s, seams, progress))
    summaries = [summarise(file, role, config.home.timezone) for file in files]
    days = _combine(files, options)
    weather = [hour for file in files for hour in file.weather]
    is_house_load = role == "grid" and any(file.is_house_load for file in files)
    changes = Changes()
    if not dry_run:
        # All was read before the lock is taken: a running daemon waits for as long as it is held.
        with HistoryWriter(config.state_dir) as writer, writer.transaction():
            for day, channels in changed_days(writer, days, role, is_house_load, changes):
                own, house = channels[file_channel(role)], house_load(channels, config.meter)
                writer.put_packed(day, file_channel(role), packed := pack(own))
                writer.put_packed(day, HOUSE, packed if house is own else pack(house))
            seams.store(writer)
            writer.put_weather(new_weather(writer, weather, changes))
    elif is_stored:
        with read_history(config.state_dir) as history:
            for _ in changed_days(history, days, role, is_house_load, changes):
                pass
            new_weather(history, weather, changes)
    else:
        changes.added_hours = sum(known_hours(columns) for columns in days.values())
        changes.weather_hours = len({hour.start_s for hour in weather})
    for name in ("added_hours", "replaced_hours", "kept_hours"):
        setattr(changes, name, round(getattr(changes, name), 2))
    return ImportSummary(summaries, changes, dry_run)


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
    seams: Seams,
    progress: Callable[[float], None],
) -> Iterator[FileContents]:
    every = [*(path for path in paths if path not in options.export_file), *options.export_file]
    for done, path in enumerate(every):

        def report(share: float, done: int = done) -> None:
            progress((done + share) / len(every))

        file = read_file(path, config, options, now_s, seams, report)
        if path in options.export_file:
            if sum(energy_wh(columns).sum() for columns in file.days.values()) > 0:
                negate(file.days)
            file.only_export, file.series = True, [(name, -1) for name, _ in file.series]
        yield file


def _combine(files: list[FileContents], options: ImportOptions) -> Days:
    """Return one account of the role. Where files overlap, the finer stands, or else the later."""
    main: Days = {}
    export: Days = {}
    for file in files:
        days = export if file.only_export else main
        if options.add:
            days.update(add_registers([(1, days), (1, file.days)]))
        elif disagree(days, file.days):
            raise UserError(
                f"{file.path}: it has other readings for the same times as a file before it. If "
                "it is the export, give it as --export-file. If it is another tariff or phase, "
                "give --add. If it is another meter, import it apart, with its --role."
            )
        else:
            overlay_days(days, file.days)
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
