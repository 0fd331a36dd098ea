"""`dayshape fleet`"""

import logging
import signal
from collections import Counter
from contextlib import nullcontext
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import click
import msgspec

from dayshape.cli import options
from dayshape.cli.options import FILE, cell, json_option, print_json_lines, progress
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.fleet.homes import (
    FleetHomes,
    ServerConfig,
    load_server_config,
    publisher,
    update_topic,
)
from dayshape.records.jobs import DAYS_FOR_OWN_MODEL
from dayshape.records.readings import HOUR_S, midnight_s
from dayshape.records.sharing import TOTAL_TOPIC
from dayshape.storage.files import write_atomically
from dayshape.storage.gateway_id import gateway_id

if TYPE_CHECKING:
    from dayshape.fleet.forecast import FleetForecast
    from dayshape.fleet.workers import HomeBatch

SIGNED_FILE = "model.signed.json"

server_config_option = options.config_option_for(
    load_server_config, "The fleet server's config file, with `state_dir` and `mqtt`."
)
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="A running Dask cluster.")
workers_option = click.option(
    "--workers", type=click.IntRange(1), help="Local processes; one a core by default."
)


def _batch(config: ServerConfig, scheduler: str | None, workers: int | None) -> "HomeBatch":
    from dayshape.fleet.workers import HomeBatch

    if scheduler and workers:
        raise UserError("--workers is for local processes. A Dask cluster has its own.")
    return HomeBatch(FleetHomes(config.state_dir).required_folders(), workers, scheduler)


@click.group()
def command() -> None:
    """Collect, watch, train and forecast many homes."""


@command.command("id")
@options.config_option
def show_id(config: Config) -> None:
    """On a gateway: print its id in the fleet, for the broker's user name and access rules."""
    click.echo(gateway_id(config.state_dir))


@command.command()
@server_config_option
def collect(config: ServerConfig) -> None:
    """Store what gateways share, a history for each, until SIGTERM or Ctrl-C."""
    from dayshape.fleet import collector

    if config.mqtt is None:
        raise UserError("mqtt: `fleet collect` needs this section, with the broker's `host`.")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", force=True)
    logging.getLogger("dayshape").setLevel(logging.INFO)
    signals: list[int] = []
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, lambda number, _frame: signals.append(number))
    homes = FleetHomes(config.state_dir)
    collector.collect(config.mqtt, homes, config.fleet.max_homes, lambda: bool(signals))


@command.command()
@server_config_option
@click.argument("home_id", metavar="ID")
@click.argument("text", metavar="LABEL")
def label(config: ServerConfig, home_id: str, text: str) -> None:
    """Name a home in `fleet status`. The start of its id will do; the label stays on the server."""
    click.echo(f"{FleetHomes(config.state_dir).set_label(home_id, text).name}: {text}")


@command.command()
@server_config_option
@json_option
@scheduler_option
@workers_option
def status(config: ServerConfig, as_json: bool, **workers: Any) -> None:
    """Show each home's readings, model, recent error and problems, worst first."""
    from dayshape.fleet.status import fleet_status, worst_first

    batch, homes = _batch(config, **workers), []
    with progress(f"Checking {len(batch.folders):,} homes") as advance:
        for home in fleet_status(batch, datetime.now(UTC)):
            homes.append(home)
            advance(len(homes) / len(batch.folders))
    homes.sort(key=worst_first)
    if as_json:
        print_json_lines(homes)
        return
    id_length = 8 if len({home.id[:8] for home in homes}) == len(homes) else None
    options.print_records(
        homes,
        {
            "Id": lambda home: home.id[:id_length],
            "Label": lambda home: home.label,
            "Last reading": lambda home: cell(home.last_reading, "%Y-%m-%d %H:%M"),
            ">Covered": lambda home: f"{home.coverage:.0%}",
            "Model": lambda home: home.model and (home.model_until or "starter"),
            ">Error kWh": lambda home: cell(home.mae_kwh, ".1f"),
            "Problems": lambda home: ", ".join(text.partition(":")[0] for text in home.problems),
        },
    )
    for home in homes:
        for problem in home.problems:
            click.echo(f"{home.id}{f' ({home.label})' if home.label else ''} {problem}")
    troubled, unsigned = sum(bool(h.problems) for h in homes), sum(not h.signed for h in homes)
    click.echo(f"{len(homes)} homes: {troubled} with problems, {unsigned} not yet signing.")


@command.command()
@server_config_option
@json_option
@scheduler_option
@workers_option
@click.option("--publish", is_flag=True, help=f"Also send it: {TOTAL_TOPIC}/today, /tomorrow.")
def forecast(config: ServerConfig, as_json: bool, publish: bool, **workers: Any) -> None:
    """Forecast the fleet's total for today and tomorrow, by the hour."""
    from dayshape.analysis.model import starter_model
    from dayshape.fleet.forecast import forecast_total
    from dayshape.fleet.total import gather_total, usual_place

    batch, now = _batch(config, **workers), datetime.now(UTC)
    place = config.home or usual_place(batch.folders)
    with publisher(config.mqtt) if publish else nullcontext() as send:
        days = forecast_total(gather_total(batch, place, now), starter_model().forecaster(), now)
        if send:
            for name, day in zip(("today", "tomorrow"), days, strict=True):
                send(f"{TOTAL_TOPIC}/{name}", msgspec.json.encode(day))
    if as_json:
        print_json_lines(days)
        return
    for day in days:
        _print_hours(day, place.timezone)
    click.echo(
        f"{day.homes} homes, of which {day.estimated_homes} are broken or late, and estimated. "
        f"Readings end at {day.readings_until:%Y-%m-%d %H:%M}; times are in {place.timezone}."
    )


def _print_hours(day: "FleetForecast", zone: ZoneInfo) -> None:
    def row(hour: int, *kwh: float) -> list[str]:
        start = datetime.fromtimestamp(midnight_s(day.date, zone) + hour * HOUR_S, zone)
        return [f"{start:%H:%M}", *(f"{each:,.1f}" for each in kwh)]

    click.secho(
        f"{day.date:%a %Y-%m-%d}: {day.energy_kwh:,.1f} kWh, with an 80% range of "
        f"{day.low_kwh:,.1f} to {day.high_kwh:,.1f}",
        bold=True,
    )
    rows = map(row, count(), day.hourly_kwh, day.hourly_low_kwh, day.hourly_high_kwh)
    options.print_table(["Hour", ">kWh", ">Low", ">High"], rows)


@command.command()
@server_config_option
@scheduler_option
@workers_option
@click.option("--key", type=FILE, help=f"Sign each model, into its home's {SIGNED_FILE}.")
@click.option("--publish", is_flag=True, help="Send each signed model to its gateway.")
@click.option("--all", "everything", is_flag=True, help="Even unchanged homes, and all patterns.")
@click.option(
    "--least-days",
    type=click.IntRange(3),
    default=DAYS_FOR_OWN_MODEL,
    help="Usable days that a home's first model needs.",
)
@click.option("--starter", type=FILE, help="Also rebuild the starter model, into this file.")
def train(
    config: ServerConfig,
    key: Path | None,
    publish: bool,
    everything: bool,
    least_days: int,
    starter: Path | None,
    **workers: Any,
) -> None:
    """Train every home that has changed. Exits with 1, after all the rest, if any is broken.

    An interrupted run keeps the homes that it finished: start it again to do the rest.
    """
    from dayshape.analysis.model import encode_model
    from dayshape.fleet.training import fleet_starter, train_fleet
    from dayshape.storage.signing import read_key, sign

    if publish and not key:
        raise UserError("--publish needs --key, since gateways take only signed models.")
    batch, private_key = _batch(config, **workers), key and read_key(key, "private")
    now, homes = datetime.now(UTC), len(batch.folders)
    counts, with_models, troubled = Counter[str](), list[Path](), 0
    with (
        publisher(config.mqtt) if publish else nullcontext() as send,
        progress(f"Training {homes:,} homes") as advance,
    ):
        for folder, result in train_fleet(batch, now, least_days, everything):
            counts[result.outcome] += 1
            troubled += result.has_problems
            advance(counts.total() / homes)
            if result.outcome != "unchanged":
                line = f"{counts.total()}/{homes} {folder.name} {result.outcome}: {result.detail}"
                click.echo(line, err=True)
            if result.home:
                with_models.append(folder)
            # Unchanged ones too: an earlier run may have stopped before it sent them.
            if result.home and private_key:
                signed = sign(result.model, result.home, private_key)
                write_atomically(folder / SIGNED_FILE, signed)
                if send:
                    send(update_topic(result.home), signed)
    outcomes = ("trained", "unchanged", "waiting", "broken")
    tally = ", ".join(f"{counts[outcome]} {outcome}" for outcome in outcomes)
    click.echo(f"{homes} homes: {tally}{f', {len(with_models)} published' * publish}.")
    if troubled:
        click.echo(f"Silent or faulty meters: {troubled}. `dayshape fleet status` names them.")
    if starter:
        model = fleet_starter(with_models, now)
        write_atomically(starter, encode_model(model))
        click.echo(f"Model {model.id} is in {starter}.")
    if counts["broken"]:
        raise SystemExit(1)
