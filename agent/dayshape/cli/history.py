"""`dayshape history` and `export`: see the stored readings, and put wrong ones right."""

import re
import sys
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial, wraps
from typing import Final
from zoneinfo import ZoneInfo

import click
from msgspec import Struct

from dayshape.cli.options import (
    Command,
    cell,
    config_option,
    json_option,
    print_json_lines,
    print_records,
    yes_option,
)
from dayshape.cli.weather import credit_service
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.house.catalogue import NEVER, Correction, StoredSource
from dayshape.metering.slots import NOTHING, energy_wh, known_s
from dayshape.records.readings import HOUR_S, HOUSE, SLOT_S
from dayshape.storage import corrections
from dayshape.storage.history import History, HistoryWriter, read_history, unpack
from dayshape.storage.sources import totals

CLOCK: Final = "%Y-%m-%d %H:%M"
STEPS_S: Final = {"5min": SLOT_S, "1h": HOUR_S}
_LARGEST_FACTOR: Final = 1e6
_DAYS_AGO: Final = {"today": 0, "yesterday": 1}


class SourceLine(Struct):
    id: int
    kind: str
    name: str
    role: str
    part: str | None
    start: datetime | None
    end: datetime | None
    energy_kwh: float | None  # as corrected; None for weather alone
    corrections: list[str]


class Effect(Struct):
    """What a change does to house load, on the UTC days that it changes."""

    change: str
    days: int
    kwh_before: float
    kwh_after: float
    hours_before: float
    hours_after: float


@click.group("history")
def command() -> None:
    """See where the readings came from, and put wrong ones right.

    All of it works while the daemon runs. Results and the model follow.
    """


def _changing(change: Callable[..., str]) -> Callable[..., None]:
    """Make a command of a function that changes a history, and says in words what it did.

    It is first tried on a copy, so that the daemon never waits while the user thinks.
    """

    @config_option
    @yes_option
    @json_option
    @wraps(change)
    def run(config: Config, yes: bool, as_json: bool, **given: object) -> None:
        apply = partial(change, zone=config.home.timezone, **given)
        with read_history(config.state_dir) as history, history.draft() as draft:
            changes, before = draft.catalogue().changes, dict(draft.packed_days(HOUSE))
            effect = _effect(apply(draft), before, dict(draft.packed_days(HOUSE)))
        if not (yes and as_json):
            click.echo(f"{effect.change}.\n{_effect_in_words(effect)}", err=as_json)
        if not yes:
            click.confirm("Go ahead?", abort=True, err=True)
        with HistoryWriter(config.state_dir) as writer, writer.transaction():
            if writer.catalogue().changes != changes:
                raise UserError("Another import or correction came in between. Nothing changed.")
            apply(writer)
        if as_json:
            print_json_lines([effect])
        else:
            click.echo("Done.")

    return run


def _stretch(function: Command) -> Command:
    since = click.option("--since", metavar="TIME", help="A local date or time: 2026-03-01T14:00.")
    until = click.option("--until", metavar="TIME", help="Up to then; a date means its start.")
    return since(until(function))


@command.command("list")
@config_option
@json_option
def list_sources(config: Config, as_json: bool) -> None:
    """Show every import and live source."""
    zone, lines = config.home.timezone, []
    with read_history(config.state_dir) as history:
        catalogue = history.catalogue()
        for one, span_s, wh in totals(history):
            start, end = [datetime.fromtimestamp(s, zone) for s in span_s or ()] or (None, None)
            kwh = None if one.role == "weather" else round(wh / 1000, 3)
            laid = [_in_words(correction, zone) for correction in catalogue.corrections(one)]
            line = SourceLine(one.id, one.kind, one.name, one.role, one.part, start, end, kwh, laid)
            lines.append(line)
    columns: dict[str, Callable[[SourceLine], object]] = {
        ">Id": lambda line: line.id,
        "Kind": lambda line: line.kind,
        "Name": lambda line: line.name,
        "Role": lambda line: f"{line.role} {line.part or ''}".strip(),
        "From": lambda line: cell(line.start, CLOCK),
        "To": lambda line: cell(line.end, CLOCK),
        ">kWh": lambda line: cell(line.energy_kwh, ",.1f"),
        "Corrections": lambda line: "; ".join(line.corrections),
    }
    print_records(lines, columns, as_json=as_json)


@command.command()
@click.option("--source", type=int, metavar="ID", help="From `history list`.  [default: all]")
@_stretch
@_changing
def forget(history: History, zone: ZoneInfo, source: int | None, **span: str | None) -> str:
    """Drop readings. Whatever they had covered shows again."""
    if source is None and not any(span.values()):
        raise click.UsageError("Say what to forget, with --source, --since or --until.")
    return f"Forget {_correct(history, zone, source, None, **span)}"


@command.command()
@click.option("--source", type=int, required=True, metavar="ID", help="From `history list`.")
@click.option("--by", type=float, required=True, metavar="FACTOR", help="Such as -1 or 0.001.")
@_stretch
@_changing
def scale(history: History, zone: ZoneInfo, source: int, by: float, **span: str | None) -> str:
    """Multiply readings, to mend a wrong sign or unit."""
    if not 1 / _LARGEST_FACTOR <= abs(by) <= _LARGEST_FACTOR:
        raise UserError(
            "--by must lie between a millionth and a million, of either sign. "
            "To drop readings, use `dayshape history forget`."
        )
    return f"Multiply by {by:g} {_correct(history, zone, source, by, **span)}"


@command.command()
@click.option("--source", type=int, metavar="ID", help="From `history list`.  [default: latest]")
@_changing
def restore(history: History, zone: ZoneInfo, source: int | None) -> str:
    """Bring back readings that a wrong clock set aside."""
    return (
        f"Bring back the readings of {_names(corrections.bring_back(history, source, time.time()))}"
    )


@command.command()
@_changing
def undo(history: History, zone: ZoneInfo) -> str:
    """Take back the last import or correction."""
    change, sources = corrections.undo(history)
    if change.restored:
        return f"Set the readings of {_names(sources)} aside again"
    if change.imported or change.correction is None:
        return f"Take back the import of {_names(sources)}"
    return f"Take back that {_names(sources)} was {_in_words(change.correction, zone)}"


def _correct(
    history: History, zone: ZoneInfo, source: int | None, factor: float | None, **span: str | None
) -> str:
    asked = Correction(sources=[], factor=factor, is_whole=set(span.values()) == {None})
    if span["since"] is not None:
        asked.since_s = _time_s("--since", span["since"], zone)
    if span["until"] is not None:
        asked.until_s = _time_s("--until", span["until"], zone)
    if asked.since_s >= asked.until_s:
        raise UserError("--until must be later than --since. A date means the start of that day.")
    sources = corrections.correct(history, source, asked, time.time())
    return f"the readings of {_names(sources)}{_span(asked, zone)}"


def _effect(change: str, before: dict[int, bytes], after: dict[int, bytes]) -> Effect:
    days = [day for day in before | after if before.get(day) != after.get(day)]
    pairs = (
        [unpack(house[d]) if d in house else NOTHING for house in (before, after)] for d in days
    )
    changed = [(old, new) for old, new in pairs if old != new]
    both = [old for old, _ in changed], [new for _, new in changed]
    kwh = [round(sum(sum(energy_wh(day)) for day in house) / 1000, 3) for house in both]
    hours = [round(sum(sum(known_s(day)) for day in house) / HOUR_S, 2) for house in both]
    return Effect(change, len(changed), *kwh, *hours)


def _effect_in_words(effect: Effect) -> str:
    if not effect.days:
        return "House load stays as it is."
    return (
        f"House load on the days that this touches goes from {effect.kwh_before:,.1f} kWh in "
        f"{effect.hours_before:,g} hours to {effect.kwh_after:,.1f} kWh in "
        f"{effect.hours_after:,g} hours."
    )


def _time_s(option: str, text: str, zone: ZoneInfo) -> int:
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


def _names(sources: list[StoredSource]) -> str:
    return ", ".join(f"{source.name} ({source.role})" for source in sources)


def _in_words(correction: Correction, zone: ZoneInfo) -> str:
    done = "forgotten" if correction.factor is None else f"multiplied by {correction.factor:g}"
    return done + _span(correction, zone)


def _span(correction: Correction, zone: ZoneInfo) -> str:
    return "".join(
        f" {word} {datetime.fromtimestamp(time_s, zone):{CLOCK}}"
        for word, time_s in (("from", correction.since_s), ("until", correction.until_s))
        if abs(time_s) < NEVER
    )


@click.command("export")
@config_option
@click.option("--step", type=click.Choice(list(STEPS_S)), default="1h", help="The time of a row.")
@json_option
def export_command(config: Config, step: str, as_json: bool) -> None:
    """Write the stored house load and weather to standard output as CSV.

    A timestamp starts its row. In a gap, energy and power are empty and coverage is 0.
    """
    from dayshape.analysis.export import export_lines

    with read_history(config.state_dir) as history:
        credit_service(config)
        for lines in export_lines(history, config.home.timezone, STEPS_S[step], as_json=as_json):
            sys.stdout.buffer.write(lines)
