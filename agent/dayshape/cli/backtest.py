"""`dayshape backtest`: replay the history and score the forecasts."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dayshape.analysis.model import Method, read_model, starter_model
from dayshape.cli import options
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.records.results import ISSUES
from dayshape.storage.history import read_history

if TYPE_CHECKING:
    from dayshape.forecast.backtest import Scorecard


@click.command()
@options.config_option
@options.json_option
@click.option(
    "--issued",
    type=click.Choice(ISSUES),
    default="midnight",
    help="Forecast each day at its own midnight, or at noon the day before.",
)
@options.method_option
@click.option("--retrain-days", type=click.IntRange(1, 3650), default=7, help="Between trainings.")
@click.option("--starter", type=options.FILE, help="A starter model, instead of the built-in one.")
@options.since_option
@options.until_option
@options.date_option("--train-until", help="Train once, on the days before DATE, and keep that.")
def command(
    config: Config, as_json: bool, method: Method, starter: Path | None, **timing: Any
) -> None:
    """Replay the history with no look-ahead, and score the forecasts beside simple baselines."""
    from dayshape.forecast.backtest import Protocol, score
    from dayshape.forecast.settings import SUN_ERROR_SHARE, WEATHER_ERROR_C
    from dayshape.training.backtest import backtest_history

    start = read_model(starter) if starter else starter_model()
    if not start.is_starter:
        raise UserError(
            f"{starter} is a home's own model, which may have seen the days to be replayed. "
            "Give one from `dayshape model starter`, or leave --starter out."
        )
    protocol = Protocol(paper=method == "paper", **timing)
    with read_history(config.state_dir) as history, options.progress("Replaying") as advance:
        series, forecasts = backtest_history(
            history, config.home, start, protocol, with_parts=as_json, progress=advance
        )
    note = (
        "Observed weather stands in for its forecast, with a seeded error of "
        f"{WEATHER_ERROR_C} °C a day, and of {SUN_ERROR_SHARE:.0%} in any day's sunshine."
        if any(made.weather != "none" for made in forecasts)
        else "The history has no weather, so none was used."
    )
    if as_json:
        options.print_json_lines(forecasts)
    else:
        when = "at midnight" if protocol.issued == "midnight" else "at noon the day before"
        first, last = forecasts[0].date, forecasts[-1].date
        trained = f"retrained every {protocol.retrain_days} days"
        if protocol.train_until:
            trained = f"trained on the days before {protocol.train_until}"
        click.echo(f"{first} to {last}, issued {when}, {trained}.")
        if early := sum(made.model == start.id for made in forecasts):
            click.echo(f"The starter forecast {early} of these {len(forecasts)} days.")
        click.echo()
        _print_scores(score(series, forecasts, protocol.issued))
    click.echo(note, err=as_json)


def _print_scores(card: "Scorecard | None") -> None:
    from dayshape.forecast.backtest import WEEK

    if card is None:
        click.echo("No day is complete enough to score.")
        return

    def ratio(error: float, baseline: float) -> str:
        return f"{error / baseline:.3f}" if baseline > 1e-6 else "-"

    week = card.by_method[WEEK]
    options.print_table(
        ["Forecast", ">Daily MAE", ">Ratio", ">Hourly RMSE", ">Ratio", ">Bias", ">Class"],
        [
            [
                name,
                f"{score.daily_mae_kwh:.2f}",
                ratio(score.daily_mae_kwh, week.daily_mae_kwh),
                f"{score.hourly_rmse_kwh:.3f}",
                ratio(score.hourly_rmse_kwh, week.hourly_rmse_kwh),
                f"{score.bias_kwh:+.2f}",
                f"{score.class_right:.1%}",
            ]
            for name, score in card.by_method.items()
        ],
        title=f"Complete days: {card.days}. Ratios are to the 7-day mean; lower is better.",
    )
    click.echo("Errors are in kWh. Class is how often the demand class was right.")
    click.echo(f"The 80% range held {card.in_range:.1%} of days.")
    click.echo(f"Always naming the commonest class would be right on {card.commonest_class:.1%}.")
