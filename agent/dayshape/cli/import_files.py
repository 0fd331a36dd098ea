"""`dayshape import`: load meter or weather history from files."""

import gc
import io
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, get_args
from zoneinfo import ZoneInfo

import click

from dayshape.cli.options import config_option, json_option, print_json_lines, progress
from dayshape.config.schema import Config
from dayshape.config.sources import Role
from dayshape.importing.options import DateOrder, DecimalMark, ImportOptions, Kind, Stamps

if TYPE_CHECKING:
    from dayshape.importing.summary import FileSummary, ImportSummary, MeterSummary, WeatherSummary

EXISTING_FILE: Final = click.Path(exists=True, dir_okay=False, path_type=Path)
FACTOR: Final = click.FloatRange(1e-9, 1e9)
CLOCK: Final = "%Y-%m-%d %H:%M"


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ValueError, LookupError, OSError) as error:
        raise ValueError(
            f"{name!r} is no zone such as Europe/Berlin, UTC or Etc/GMT-10."
        ) from error


def _condition(text: str) -> tuple[str, str]:
    column, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not COLUMN=VALUE.")
    return column, value


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError as error:
        raise ValueError(f"{name!r} is no encoding such as utf-16 or cp1252.") from error
    return name


def _choice(literal: object) -> "click.Choice[str]":
    return click.Choice(get_args(literal), case_sensitive=False)


@click.command("import")
@config_option
@click.argument("files", nargs=-1, required=True, type=EXISTING_FILE)
@click.option("--dry-run", is_flag=True, help="Show what would be stored, and store nothing.")
@click.option("--role", type=_choice(Role), help="What the files measure.  [default: grid]")
@click.option("--name", metavar="NAME", help="Of a part or an excluded load, such as heat_pump.")
@click.option("--replace", is_flag=True, help="Put the files in place of stored readings.")
@click.option("--unit", multiple=True, metavar="UNIT", help="Such as kWh, W, F or mph. Repeatable.")
@click.option(
    "--column", multiple=True, metavar="NAME", help="A column or series to add. Repeatable."
)
@click.option("--export-column", multiple=True, metavar="NAME", help="One to subtract. Repeatable.")
@click.option(
    "--export-file", multiple=True, type=EXISTING_FILE, help="A file to subtract. Repeatable."
)
@click.option("--add", is_flag=True, help="Add the files up, as tariffs or phases of one meter.")
@click.option("--temperature-column", metavar="NAME", help="The outdoor temperature.")
@click.option("--humidity-column", metavar="NAME", help="The relative humidity.")
@click.option("--wind-column", metavar="NAME", help="The wind speed.")
@click.option("--irradiance-column", metavar="NAME", help="The sun on level ground.")
@click.option("--time-column", multiple=True, metavar="NAME", help="Twice for a date and a time.")
@click.option(
    "--where", multiple=True, type=_condition, metavar="COLUMN=VALUE", help="Read only such rows."
)
@click.option("--kind", type=_choice(Kind), help="Is energy each row's own, or a running total?")
@click.option("--stamps", type=_choice(Stamps), help="Which end of its interval a time marks.")
@click.option(
    "--timezone", type=_zone, metavar="ZONE", help="Of times without an offset, if not the home's."
)
@click.option("--date-order", type=_choice(DateOrder), help="How to read 01/02/2025.")
@click.option("--decimal", type=_choice(DecimalMark), help="The decimal mark.")
@click.option("--scale", type=FACTOR, metavar="FACTOR", help="Multiply power and energy by this.")
@click.option("--invert", is_flag=True, help="Flip the sign, where export or charging is positive.")
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook, or the file in a zip.")
@click.option(
    "--encoding", type=_encoding, default="utf-8-sig", metavar="NAME", help="Such as utf-16-le."
)
@json_option
def command(
    config: Config,
    files: tuple[Path, ...],
    dry_run: bool,
    as_json: bool,
    role: Role | None,
    **given: Any,
) -> None:
    """Load meter or weather history from FILES.

    A file is CSV, NEM12, a workbook, Green Button XML, JSON, a zip of these, or Home Assistant's
    database. Most need no options, and one that does is refused with a message that names the
    option. All the files are stored or none, and repeating an import changes nothing.
    """
    # Modules and rows are many small objects, and searching them for cycles is wasted time.
    gc.set_threshold(100_000)
    from dayshape.importing.load import import_files

    gc.freeze()
    options = ImportOptions(role=role or "grid", role_assumed=not role, **given)
    with progress("Reading") as advance:
        summary = import_files(
            config, files, options, dry_run=dry_run, now_s=time.time(), progress=advance
        )
    if as_json:
        print_json_lines([summary])
    else:
        for file in summary.files:
            click.echo(f"{file.file} ({file.format})")
            for label, text in _file_lines(file):
                click.echo(f"  {label:<9}{text}")
        click.echo(_outcome(summary))
    if config.weather_service and not dry_run:
        from dayshape.cli.weather import fetch_after_import

        fetch_after_import(config)


def _file_lines(file: "FileSummary") -> Iterator[tuple[str, str]]:
    less = f", less {', '.join(map(repr, file.subtracted))}" if file.subtracted else ""
    yield "read", f"{', '.join(map(repr, file.added)) or 'nothing'}{less}"
    if file.meter:
        yield from _meter_lines(file.meter)
    if file.weather:
        yield from _weather_lines(file.weather)
    duplicates = f", {file.duplicates:,} repeated" if file.duplicates else ""
    yield "rows", f"{file.rows:,}, {file.rejected:,} rejected{duplicates}"
    for rejection in file.rejections:
        yield "rejected", f"{rejection.count:,}: {rejection.reason} ({rejection.example})"
    for note in file.notes:
        yield "note", note


def _meter_lines(meter: "MeterSummary") -> Iterator[tuple[str, str]]:
    step = f"{meter.step_s / 60:.4g} min" if meter.step_s >= 60 else f"{meter.step_s:g} s"
    yield "span", f"{meter.start:{CLOCK}} to {meter.end:{CLOCK}}, every {step}"
    source = ", from running counters" if meter.kind == "counter" else ""
    yield "total", f"{meter.energy_kwh:,.2f} kWh of {meter.role} in {meter.hours:,g} hours{source}"
    if start := meter.longest_gap_start:
        longest = f"the longest {meter.longest_gap_hours:,g} hours from {start:{CLOCK}}"
        yield "gaps", f"{meter.gaps:,}, together {meter.gap_hours:,g} hours, {longest}"
    else:
        yield "gaps", "none"
    if meter.bridged_hours:
        yield "spread", f"{meter.bridged_hours:,g} hours have a known total but no shape"


def _weather_lines(weather: "WeatherSummary") -> Iterator[tuple[str, str]]:
    span = f"{weather.start:{CLOCK}} to {weather.end:{CLOCK}}"
    yield "weather", f"{span}, {weather.hours:,} hours, {weather.gap_hours:,} missing"
    means = {
        "°C": weather.mean_temperature_c,
        "% humidity": weather.mean_humidity_pct,
        "m/s wind": weather.mean_wind_speed_ms,
        "W/m² sun": weather.mean_irradiance_wm2,
    }
    known = (f"{mean:.2f} {unit}" for unit, mean in means.items() if mean is not None)
    yield "mean", ", ".join(known)


def _outcome(summary: "ImportSummary") -> str:
    changes = summary.changes
    hours = {
        "of readings added": changes.added_hours,
        "of stored readings replaced": changes.replaced_hours,
        "of readings set aside": changes.set_aside_hours,
        "of weather added or updated": changes.weather_hours,
    }
    done = ", ".join(f"{count:,g} hours {what}" for what, count in hours.items() if count)
    sentences = [f"{done}."] if done else []
    if changes.replaced_hours:
        sentences.append("`dayshape history undo` brings the replaced ones back.")
    if changes.kept_hours:
        sentences.append(
            f"For {changes.kept_hours:,g} hours the history keeps the finer readings that it has. "
            "If those are wrong, import again with --replace."
        )
    text = " ".join(sentences) or "Nothing new: the history already has all of this."
    text = "\n".join([text, *changes.notes])
    return f"Dry run, so nothing was stored. Otherwise: {text}" if summary.dry_run else text
