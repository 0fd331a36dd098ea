"""`dayshape fleet`"""

import logging
import signal
from collections import Counter
from contextlib import ExitStack, nullcontext
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from dayshape.cli.options import (
    DEFAULT_CONFIG,
    config_option,
    json_option,
    print_json_lines,
    print_table,
    progress,
)
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.fleet.homes import (
    FleetHomes,
    ServerConfig,
    last_heard,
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
    from dayshape.fleet.workers import StartWorkers

SIGNED_FILE = "model.signed.json"
FILE = click.Path(dir_okay=False, path_type=Path)

server_config_option = click.option(
    "-c",
    "--config",
    type=FILE,
    default=DEFAULT_CONFIG,
    envvar="DAYSHAPE_CONFIG",
    show_default=True,
    callback=lambda _context, _option, path: load_server_config(path),
    help="The fleet server's config file, with `state_dir` and `mqtt`.",
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Work on this running Dask cluster."
)
workers_option = click.option(
    "--workers", type=click.IntRange(1), help="Local processes; one a core by default."
)


def _workers(scheduler: str | None, count: int | None) -> "StartWorkers":
    from dayshape.fleet.workers import dask_workers, local_workers

    if scheduler and count:
        raise UserError("--workers is for local processes. A Dask cluster has its own.")
    return partial(dask_workers, scheduler) if scheduler else partial(local_workers, count)


@click.group()
def command() -> None:
    """Collect, watch, train and forecast many homes."""


@command.command("id")
@config_option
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
def status(config: ServerConfig, as_json: bool, scheduler: str | None, workers: int | None) -> None:
    """Show each home's readings, model, recent error and problems, worst first."""
    from dayshape.fleet.status import fleet_status, worst_first

    folders, homes = FleetHomes(config.state_dir).required_folders(), []
    with progress(f"Checking {len(folders):,} homes") as advance:
        for home in fleet_status(_workers(scheduler, workers), folders, datetime.now(UTC)):
            homes.append(home)
            advance(len(homes) / len(folders))
    homes.sort(key=worst_first)
    if as_json:
        print_json_lines(homes)
        return
    are_short_ids_unique = len({home.id[:8] for home in homes}) == len(homes)
    print_table(
        ["Id", "Label", "Last reading", ">Covered", "Model", ">Error", "Problems"],
        (
            [
                home.id[:8] if are_short_ids_unique else home.id,
                home.label or "-",
                f"{home.last_reading:%Y-%m-%d %H:%M}" if home.last_reading else "-",
                f"{home.coverage:.0%}",
                str(home.model_until or "starter") if home.model else "-",
                "-" if home.mae_kwh is None else f"{home.mae_kwh:.1f} kWh",
                ", ".join(problem.partition(":")[0] for problem in home.problems),
            ]
            for home in homes
        ),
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
@click.option(
    "--publish", is_flag=True, help=f"Also send it, on {TOTAL_TOPIC}/today and /tomorrow."
)
def forecast(
    config: ServerConfig, as_json: bool, scheduler: str | None, workers: int | None, publish: bool
) -> None:
    """Forecast the fleet's total for today and tomorrow, by the hour."""
    from dayshape.analysis.model import starter_model
    from dayshape.fleet.forecast import forecast_total
    from dayshape.fleet.total import gather_total, usual_place

    start, folders = _workers(scheduler, workers), FleetHomes(config.state_dir).required_folders()
    place, now = config.home or usual_place(folders), datetime.now(UTC)
    with publisher(config.mqtt) if publish else nullcontext() as send:
        total = gather_total(start, folders, place, now)
        days = forecast_total(total, starter_model().forecaster(), now)
        for name, day in zip(("today", "tomorrow"), days, strict=True):
            if send:
                send(f"{TOTAL_TOPIC}/{name}", msgspec.json.encode(day))
    if as_json:
        print_json_lines(days)
        return
    for day in days:
        start_s = midnight_s(day.date, place.timezone)
        hours = zip(day.hourly_kwh, day.hourly_low_kwh, day.hourly_high_kwh, strict=True)
        click.secho(
            f"{day.date:%a %Y-%m-%d}: {day.energy_kwh:,.1f} kWh, with an 80% range of "
            f"{day.low_kwh:,.1f} to {day.high_kwh:,.1f}",
            bold=True,
        )
        print_table(
            ["Hour", ">kWh", ">Low", ">High"],
            (
                [
                    f"{datetime.fromtimestamp(start_s + n * HOUR_S, place.timezone):%H:%M}",
                    *(f"{kwh:,.1f}" for kwh in hour),
                ]
                for n, hour in enumerate(hours)
            ),
        )
    click.echo(
        f"{total.homes} homes, of which {total.estimated_homes} are broken or late, and estimated. "
        f"Readings end at {days[0].readings_until:%Y-%m-%d %H:%M}; times are in {place.timezone}."
    )


@command.command()
@server_config_option
@scheduler_option
@workers_option
@click.option("--key", type=FILE, help=f"Sign each model, into its home's {SIGNED_FILE}.")
@click.option("--publish", is_flag=True, help="Send each signed model to its gateway.")
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Train unchanged homes too, and learn all patterns anew.",
)
@click.option(
    "--least-days",
    type=click.IntRange(3),
    default=DAYS_FOR_OWN_MODEL,
    show_default=True,
    help="Usable days that a home's first model needs.",
)
@click.option("--starter", type=FILE, help="Also rebuild the starter model, into this file.")
def train(
    config: ServerConfig,
    scheduler: str | None,
    workers: int | None,
    key: Path | None,
    publish: bool,
    everything: bool,
    least_days: int,
    starter: Path | None,
) -> None:
    """Train every home that has changed. Exits with 1, after all the rest, if any is broken.

    An interrupted run keeps the homes that it finished: start it again to do the rest.
    """
    from dayshape.analysis.model import encode_model
    from dayshape.fleet.training import fleet_starter, train_fleet
    from dayshape.storage.signing import read_key, sign

    if publish and not key:
        raise UserError("--publish needs --key, since gateways take only signed models.")
    start, folders = _workers(scheduler, workers), FleetHomes(config.state_dir).required_folders()
    private_key, now = key and read_key(key, "private"), datetime.now(UTC)
    counts, with_models, troubled = Counter[str](), [], 0
    with ExitStack() as stack:
        send = stack.enter_context(publisher(config.mqtt)) if publish else None
        advance = stack.enter_context(progress(f"Training {len(folders):,} homes"))
        for folder, result in train_fleet(start, folders, now, least_days, everything):
            counts[result.outcome] += 1
            troubled += result.has_problems or bool(last_heard(folder).faults)
            advance(counts.total() / len(folders))
            if result.outcome != "unchanged":
                line = f"{counts.total()}/{len(folders)} {folder.name} {result.outcome}"
                click.echo(f"{line}: {result.detail}", err=True)
            if result.home:
                with_models.append(folder)
                # Unchanged ones too: an earlier run may have stopped before it sent them.
                if private_key:
                    signed = sign(result.model, result.home, private_key)
                    write_atomically(folder / SIGNED_FILE, signed)
                    if send:
                        send(update_topic(result.home), signed)
    outcomes = ("trained", "unchanged", "waiting", "broken")
    tally = ", ".join(f"{counts[outcome]} {outcome}" for outcome in outcomes)
    click.echo(f"{len(folders)} homes: {tally}{f', {len(with_models)} published' * publish}.")
    if troubled:
        click.echo(f"Silent or faulty meters: {troubled}. `dayshape fleet status` names them.")
    if starter:
        model = fleet_starter(with_models, now)
        write_atomically(starter, encode_model(model))
        click.echo(f"Model {model.id} is in {starter}.")
    if counts["broken"]:
        raise SystemExit(1)
