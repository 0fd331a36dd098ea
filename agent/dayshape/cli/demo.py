"""`dayshape demo`"""

import signal
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final
from zoneinfo import ZoneInfo

import click

from dayshape.cli.options import progress
from dayshape.records.days import DayReport
from dayshape.records.forecasts import Forecast
from dayshape.records.readings import midnight_s

HISTORY_DAYS: Final = 150
LIVE_DAYS: Final = 7
ZONE: Final = "Europe/Berlin"


@click.command()
@click.option("--exit", "exit_early", is_flag=True, help="End after the first results.")
@click.option("--seed", type=click.IntRange(0), default=1, help="Simulate another home.")
def command(exit_early: bool, seed: int) -> None:
    """Run the whole product on a simulated home. It needs no broker, config or network."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), TemporaryDirectory(prefix="dayshape-demo-") as folder:
        _perform(Path(folder), seed, exit_early)


def _perform(folder: Path, seed: int, exit_early: bool) -> None:
    from dayshape.analysis.model import encode_model, starter_model
    from dayshape.daemon.clock import DrivenClock
    from dayshape.demo.home import SimulatedHome
    from dayshape.demo.stage import Stage, embedded_broker, write_config
    from dayshape.importing.load import import_files
    from dayshape.storage.history import read_history
    from dayshape.storage.models import ModelStore
    from dayshape.training.trainer import train_model

    home = SimulatedHome(seed, ZoneInfo(ZONE))
    first_live = datetime.now(home.zone).date() - timedelta(days=LIVE_DAYS)
    clock = DrivenClock(midnight_s(first_live, home.zone))
    with embedded_broker() as port:
        click.echo(f"A simulated home with a heat pump, and a broker on 127.0.0.1:{port}.")
        config = write_config(folder, home, port)
        first = first_live - timedelta(days=HISTORY_DAYS)
        import_files(config, home.write_history(folder, first, HISTORY_DAYS))
        with read_history(config.state_dir) as history, progress("Training") as advance:
            now = datetime.fromtimestamp(clock.now_s(), UTC)
            model = train_model(history, config.home, starter_model(), now, progress=advance)
        ModelStore(config.state_dir).install(encode_model(model))
        click.echo(f"Trained model {model.id} on {HISTORY_DAYS} simulated days. Its patterns:")
        for pattern in model.patterns.patterns:
            click.echo(f"  {pattern.id}  {pattern.name}")
        stage = Stage(config, home, clock)
        with stage.running():
            assert config.web
            page = f"http://{config.web.host}:{config.web.port}/"
            click.echo("The daemon is running, and a day passes every few seconds.")
            click.echo(f"The home's page is at {page}")
            for number in range(1 if exit_early else LIVE_DAYS):
                day = first_live + timedelta(days=number)
                with progress(f"{day:%A}") as advance:
                    results = stage.play(day, advance)
                _show(*results)
            if not exit_early:
                click.echo(f"\nThe simulated clock has reached today. See {page}")
                click.echo("Press Ctrl-C to stop.")
            while not exit_early:
                time.sleep(1)


def _show(report: DayReport, forecast: Forecast) -> None:
    from dayshape.report.forecasts import reasons

    click.secho(f"\ndayshape/demo/day  {report.date:%A %Y-%m-%d}", bold=True)
    click.echo(
        f"  {report.energy_kwh:.1f} kWh, class {report.demand_class}, "
        f"pattern: {report.pattern_name}"
    )
    if report.unusual:
        click.echo(f"  Unusual: {report.reason}")
    click.secho(f"dayshape/demo/forecast/tomorrow  {forecast.date:%A %Y-%m-%d}", bold=True)
    click.echo(
        f"  {forecast.energy_kwh:.1f} kWh ({forecast.low_kwh:.1f} to {forecast.high_kwh:.1f}), "
        f"class {forecast.demand_class}, likely pattern: {forecast.pattern_name}"
    )
    start, *changes = reasons(forecast, digits=1)
    click.echo(f"  {start.kwh:5.1f} kWh  {start.name}")
    for change in changes:
        click.echo(f"  {change.kwh:+5.1f} kWh  {change.name}")
