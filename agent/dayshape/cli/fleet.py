"""`dayshape fleet`"""

import logging
import signal
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import click

from dayshape.cli.options import DEFAULT_CONFIG, config_option
from dayshape.cli.terminal import progress
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.fleet.homes import FleetHomes, ServerConfig, load_server_config
from dayshape.records.updates import DAYS_FOR_OWN_MODEL
from dayshape.storage.files import write_atomically
from dayshape.storage.gateway_id import gateway_id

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


@click.group()
def command() -> None:
    """Collect and train many homes."""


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
@click.option("--scheduler", metavar="ADDRESS", help="Train on this running Dask cluster.")
@click.option("--workers", type=click.IntRange(1), help="Local processes; one a core by default.")
@click.option("--key", type=FILE, help=f"Sign each model, into its home's {SIGNED_FILE}.")
@click.option("--publish", is_flag=True, help="Send each signed model to its gateway.")
@click.option("--all", "everything", is_flag=True, help="Train unchanged homes too.")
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
    from dayshape.fleet.shipping import publisher
    from dayshape.fleet.training import FleetTraining
    from dayshape.fleet.workers import dask_workers, local_workers
    from dayshape.storage.signing import read_key, sign

    if publish and not key:
        raise UserError("--publish needs --key, since gateways take only signed models.")
    if scheduler and workers:
        raise UserError("--workers is for local processes. A Dask cluster has its own.")
    homes = FleetHomes(config.state_dir)
    if not (folders := homes.folders()):
        raise UserError(f"There are no homes in {homes.root}. Gather some with `fleet collect`.")
    private_key, now = key and read_key(key, "private"), datetime.now(UTC)
    where = partial(dask_workers, scheduler) if scheduler else partial(local_workers, workers)
    training = FleetTraining(where, now, skip_unchanged=not everything, least_days=least_days)
    counts, with_models = Counter[str](), []
    with ExitStack() as stack:
        send = stack.enter_context(publisher(config.mqtt)) if publish else None
        advance = stack.enter_context(progress(f"Training {len(folders):,} homes"))
        for report in training.run(folders):
            counts[report.outcome] += 1
            advance(counts.total() / len(folders))
            if report.outcome != "unchanged":
                detail = report.model.id if report.model else report.reason
                line = f"{counts.total()}/{len(folders)} {report.folder.name} {report.outcome}"
                click.echo(f"{line}: {detail}", err=True)
            if report.model and report.model.home:
                with_models.append(report.folder)
                # Unchanged ones too: an earlier run may have stopped before it sent them.
                if private_key:
                    signed = sign(encode_model(report.model), report.model.home, private_key)
                    write_atomically(report.folder / SIGNED_FILE, signed)
                    if send:
                        send(report.model.home, signed)
    outcomes = ("trained", "unchanged", "waiting", "broken")
    tally = ", ".join(f"{counts[outcome]} {outcome}" for outcome in outcomes)
    click.echo(f"{len(folders)} homes: {tally}{f', {len(with_models)} published' * publish}.")
    if starter:
        from dayshape.fleet.starter import fleet_starter

        model = fleet_starter(with_models, now)
        write_atomically(starter, encode_model(model))
        click.echo(f"Model {model.id} is in {starter}.")
    if counts["broken"]:
        raise SystemExit(1)
