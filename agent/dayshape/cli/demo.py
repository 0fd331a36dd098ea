"""`dayshape demo`"""

import signal
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from dayshape.cli.options import progress
from dayshape.records.results import DayReport, Forecast


@click.command()
@click.option("--exit", "exit_early", is_flag=True, help="End after the first results.")
@click.option("--seed", type=click.IntRange(0), default=1, help="Simulate another home.")
def command(exit_early: bool, seed: int) -> None:
    """Run the whole product on a simulated home. It needs no broker, config or network."""
    from dayshape.demo.stage import HISTORY_DAYS, Stage, embedded_broker

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        TemporaryDirectory(prefix="dayshape-demo-") as folder,
        embedded_broker() as port,
    ):
        click.echo(f"A simulated home with a heat pump, and a broker on 127.0.0.1:{port}.")
        stage = Stage(Path(folder), seed, port)
        with progress("Training") as advance:
            model = stage.train(advance)
        click.echo(f"Trained model {model.id} on {HISTORY_DAYS} simulated days. Its patterns:")
        for pattern in model.patterns.patterns:
            click.echo(f"  {pattern.id}  {pattern.name}")
        with stage.running():
            click.echo("The daemon is running, and a day passes every few seconds.")
            click.echo(f"The home's page is at {stage.page}")
            for day in stage.live_days:
                with progress(f"{day:%A}") as advance:
                    results = stage.play(day, advance)
                _show(*results)
                if exit_early:
                    return
            click.echo(f"\nThe simulated clock has reached today. See {stage.page}")
            click.echo("Press Ctrl-C to stop.")
            while True:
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
