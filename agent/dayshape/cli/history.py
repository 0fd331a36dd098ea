"""`dayshape history` and `export`: see the stored readings, and put wrong ones right."""

import math
import re
import sys
import time
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, Final, TypeVar
from zoneinfo import ZoneInfo

import click
import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from dayshape.cli.options import config_option, json_option, print_json_lines, print_table
from dayshape.cli.weather import credit_service
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.house.catalogue import NEVER, Correction, StoredSource
from dayshape.metering.slots import energy_wh, known_s
from dayshape.records.readings import HOUR_S, SLOT_S
from dayshape.storage import corrections, future
from dayshape.storage.history import (
    EditableHistory,
    History,
    HistoryWriter,
    read_history,
    unpack,
)

CLOCK: Final = "%Y-%m-%d %H:%M"
_LARGEST_FACTOR: Final = 1e6
_DAYS_AGO: Final = {"today": 0, "yesterday": 1}
_Command = TypeVar("_Command", bound=Callable[..., Any])


class SourceLine(Struct):
    id: int
    kind: str
    name: str
    role: str
    part: str | None
    start: datetime | None
    end: datetime | None
    energy_kwh: float | None
    corrections: list[str]


class Effect(Struct):
    """What a change does to house load, on the UTC days that it changes."""

    change: str
    days: int = 0
    kwh_before: float = 0
    kwh_after: float = 0
    hours_before: float = 0
    hours_after: float = 0


@click.group("history")
def command() -> None:
    """See where the readings came from, and put wrong ones right.

    All of it works while the daemon runs. Results and the model follow.
    """


def _changing(function: _Command) -> _Command:
    yes = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
    return config_option(yes(json_option(function)))


def _stretch(function: _Command) -> _Command:
    since = click.option("--since", metavar="TIME", help="A local date or time: 2026-03-01T14:00.")
    until = click.option("--until", metavar="TIME", help="Up to then; a date means its start.")
    return since(until(function))


@command.command("list")
@config_option
@json_option
def list_sources(config: Config, as_json: bool) -> None:
    """Show every import and live source."""
    zone = config.home.timezone
    with read_history(config.state_dir) as history:
        lines = [_line(total, zone) for total in corrections.source_totals(history)]
    if as_json:
        print_json_lines(lines)
        return
    rows = (
        [
            str(line.id),
            line.kind,
            line.name,
            " ".join(filter(None, (line.role, line.part))),
            *(f"{moment:{CLOCK}}" if moment else "" for moment in (line.start, line.end)),
            "" if line.energy_kwh is None else f"{line.energy_kwh:,.1f}",
            "; ".join(line.corrections),
        ]
        for line in lines
    )
    print_table([">Id", "Kind", "Name", "Role", "From", "To", ">kWh", "Corrections"], rows)


@command.command()
@click.option("--source", type=int, metavar="ID", help="From `history list`.  [default: all]")
@_stretch
@_changing
def forget(
    config: Config, source: int | None, yes: bool, as_json: bool, **span: str | None
) -> None:
    """Drop readings. Whatever they had covered shows again."""
    if source is None and not any(span.values()):
        raise click.UsageError("Say what to forget, with --source, --since or --until.")
    _change(config, _correcting(config.home.timezone, source, None, **span), yes, as_json)


@command.command()
@click.option("--source", type=int, required=True, metavar="ID", help="From `history list`.")
@click.option("--by", type=float, required=True, metavar="FACTOR", help="Such as -1 or 0.001.")
@_stretch
@_changing
def scale(
    config: Config, source: int, by: float, yes: bool, as_json: bool, **span: str | None
) -> None:
    """Multiply readings, to mend a wrong sign or unit."""
    if not (math.isfinite(by) and 1 / _LARGEST_FACTOR <= abs(by) <= _LARGEST_FACTOR):
        raise UserError(
            "--by must lie between a millionth and a million, of either sign. "
            "To drop readings, use `dayshape history forget`."
        )
    _change(config, _correcting(config.home.timezone, source, by, **span), yes, as_json)


@command.command()
@click.option("--source", type=int, metavar="ID", help="From `history list`.  [default: latest]")
@_changing
def restore(config: Config, source: int | None, yes: bool, as_json: bool) -> None:
    """Bring back readings that a wrong clock set aside."""

    def bring_back(history: EditableHistory) -> str:
        return f"Bring back the readings of {_names(future.restore(history, source, time.time()))}"

    _change(config, bring_back, yes, as_json)


@command.command()
@_changing
def undo(config: Config, yes: bool, as_json: bool) -> None:
    """Take back the last import or correction."""

    def take_back(history: EditableHistory) -> str:
        change, sources = corrections.undo(history)
        if change.restored:
            return f"Set the readings of {_names(sources)} aside again"
        if change.imported or change.correction is None:
            return f"Take back the import of {_names(sources)}"
        done = _in_words(change.correction, config.home.timezone)
        return f"Take back that {_names(sources)} was {done}"

    _change(config, take_back, yes, as_json)


def _correcting(
    zone: ZoneInfo, source: int | None, factor: float | None, since: str | None, until: str | None
) -> Callable[[EditableHistory], str]:
    since_s, until_s = _time_s("--since", since, zone), _time_s("--until", until, zone)
    if since_s is not None and until_s is not None and since_s >= until_s:
        raise UserError("--until must be later than --since. A date means the start of that day.")

    def correct(history: EditableHistory) -> str:
        sources = corrections.correct(history, source, since_s, until_s, factor, time.time())
        action = "Forget" if factor is None else f"Multiply by {factor:g}"
        return f"{action} the readings of {_names(sources)}{_span(since_s, until_s, zone)}"

    return correct


def _change(
    config: Config, apply: Callable[[EditableHistory], str], yes: bool, as_json: bool
) -> None:
    """Try a change on a copy, so that the daemon never waits while the user thinks."""
    with read_history(config.state_dir) as history, history.draft() as draft:
        changes, before = draft.catalogue().changes, dict(draft.packed_house_days())
        effect = _effect(apply(draft), before, draft)
    if not (yes and as_json):
        click.echo(f"{effect.change}.\n{_effect_in_words(effect)}", err=as_json)
    if not yes:
        click.confirm("Go ahead?", abort=True, err=True)
    with HistoryWriter(config.state_dir) as writer, writer.transaction():
        if writer.catalogue().changes != changes:
            raise UserError("Another import or correction came in between. Nothing was changed.")
        apply(writer)
    if as_json:
        print_json_lines([effect])
    else:
        click.echo("Done.")


def _effect(change: str, before: dict[int, bytes], draft: History) -> Effect:
    after = dict(draft.packed_house_days())
    days = [day for day in before.keys() | after.keys() if before.get(day) != after.get(day)]
    kwh, hours = [], []
    for house in (before, after):
        changed = [unpack(house[day]) for day in days if day in house]
        kwh.append(round(sum(sum(energy_wh(slots)) for slots in changed) / 1000, 3))
        hours.append(round(sum(sum(known_s(slots)) for slots in changed) / HOUR_S, 2))
    return Effect(change, len(days), kwh[0], kwh[1], hours[0], hours[1])


def _effect_in_words(effect: Effect) -> str:
    if not effect.days:
        return "House load stays as it is."
    return (
        f"House load on the days that this touches goes from {effect.kwh_before:,.1f} kWh in "
        f"{effect.hours_before:,g} hours to {effect.kwh_after:,.1f} kWh in "
        f"{effect.hours_after:,g} hours."
    )


def _time_s(option: str, text: str | None, zone: ZoneInfo) -> int | None:
    if text is None:
        return None
    try:
        moment = _moment(text.strip(), zone)
        time_s = int(moment.replace(tzinfo=moment.tzinfo or zone).timestamp())
        datetime.fromtimestamp(time_s, zone)
    except (ValueError, OverflowError):
        raise UserError(
            f"{option}: {text!r} is no date or time such as 2026-03-01 or 2026-03-01T14:00."
        ) from None
    return time_s


def _moment(text: str, zone: ZoneInfo) -> datetime:
    """Read ISO times, also with digits left out, and 1.3.2026. Only 1/3/2026 could mean either."""
    now, (day, _, clock) = datetime.now(zone), re.sub(r"(?<=\d)[Tt]|,? +", " ", text).partition(" ")
    if text.lower() == "now":
        return now
    if day.lower() in _DAYS_AGO:
        day = str(now.date() - timedelta(days=_DAYS_AGO[day.lower()]))
    elif found := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", day):
        day = "{}-{:0>2}-{:0>2}".format(*found.groups())
    elif found := re.fullmatch(r"(\d\d?)\.(\d\d?)\.(\d{4})", day):
        day = "{2}-{1:0>2}-{0:0>2}".format(*found.groups())
    clock = re.sub(r"^(\d)(?=:|$)", r"0\1", clock).upper().replace("UTC", "Z").replace(" ", "")
    return datetime.fromisoformat(f"{day}T{clock or '00'}")


def _line(total: corrections.SourceTotal, zone: ZoneInfo) -> SourceLine:
    source, span_s, wh, laid = total
    start, end = (datetime.fromtimestamp(s, zone) for s in span_s) if span_s else (None, None)
    kwh = None if wh is None else round(wh / 1000, 3)
    words = [_in_words(correction, zone) for correction in laid]
    return SourceLine(
        source.id, source.kind, source.name, source.role, source.part, start, end, kwh, words
    )


def _names(sources: list[StoredSource]) -> str:
    return ", ".join(f"{source.name} ({source.role})" for source in sources)


def _in_words(correction: Correction, zone: ZoneInfo) -> str:
    done = "forgotten" if correction.factor is None else f"multiplied by {correction.factor:g}"
    return done + _span(correction.since_s, correction.until_s, zone)


def _span(since_s: int | None, until_s: int | None, zone: ZoneInfo) -> str:
    return "".join(
        f" {word} {datetime.fromtimestamp(time_s, zone):{CLOCK}}"
        for word, time_s in (("from", since_s), ("until", until_s))
        if time_s is not None and abs(time_s) < NEVER
    )


STEPS_S: Final = {"5min": SLOT_S, "1h": HOUR_S}


@click.command("export")
@config_option
@click.option(
    "--step",
    type=click.Choice(list(STEPS_S)),
    default="1h",
    show_default=True,
    help="The time that one row covers.",
)
@json_option
def export_command(config: Config, step: str, as_json: bool) -> None:
    """Write the stored house load and weather to standard output as CSV.

    A timestamp starts its row. In a gap, energy and power are empty and coverage is 0.
    """
    from dayshape.analysis.export import ExportRow, export_rows

    with read_history(config.state_dir) as history:
        credit_service(config)
        if not as_json:
            _print_csv([ExportRow.__struct_fields__])
        for rows in export_rows(history, config.home.timezone, STEPS_S[step]):
            if as_json:
                print_json_lines(rows)
            else:
                _print_csv(map(astuple, rows))


def _print_csv(rows: Iterable[tuple[object, ...]]) -> None:
    # No cell needs quoting, and msgspec writes numbers several times faster than the csv module.
    arrays = msgspec.json.Encoder().encode_lines(rows)
    sys.stdout.buffer.write(arrays.translate(None, b'[]"').replace(b"null", b""))
