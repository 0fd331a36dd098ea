"""`dayshape backtest`: replay the history and score the forecasts."""

from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dayshape.cli.options import config_option, json_option, print_json_lines
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.records.forecasts import ISSUES, Issue

if TYPE_CHECKING:
    from dayshape.analysis.model import Method
    from dayshape.forecast.backtest import Scorecard

DAY = click.DateTime(["%Y-%m-%d"])


@click.command()
@config_option
@json_option
@click.option(
    "--issued",
    type=click.Choice(ISSUES),
    default="midnight",
    show_default=True,
    help="Forecast each day at its own midnight, or at noon the day before.",
)
@click.option(
    "--method",
    type=click.Choice(["default", "paper"]),
    default="default",
    show_default=True,
    help="`paper` uses the hourly map and Mamdani rules as published.",
)
@click.option(
    "--retrain-days",
    type=click.IntRange(1, 3650),
    default=7,
    show_default=True,
    help="Days between trainings.",
)
@click.option(
    "--starter",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Start from this starter model instead of the built-in one.",
)
@click.option("--since", type=DAY, metavar="DATE", help="The first day to forecast (YYYY-MM-DD).")
@click.option("--until", type=DAY, metavar="DATE", help="Stop before this day.")
@click.option(
    "--train-until",
    type=DAY,
    metavar="DATE",
    help="Train once, on the days before DATE, and keep that model.",
)
def command(
    config: Config,
    as_json: bool,
    issued: Issue,
    method: "Method",
    retrain_days: int,
    starter: Path | None,
    since: datetime | None,
    until: datetime | None,
    train_until: datetime | None,
) -> None:
    """Replay the history with no look-ahead, and score the forecasts beside simple baselines."""
    from dayshape.analysis.model import read_model, starter_model
    from dayshape.analysis.table import load_table, part_channels
    from dayshape.cli.options import progress
    from dayshape.forecast.backtest import Protocol, score
    from dayshape.forecast.settings import SUN_ERROR_SHARE, WEATHER_ERROR_C
    from dayshape.storage.history import read_history
    from dayshape.training.backtest import backtest_home
    from dayshape.training.trainer import table_before

    start = read_model(starter) if starter else starter_model()
    if not start.is_starter:
        raise UserError(
            f"{starter} is a home's own model, which may have seen the days to be replayed. "
            "Give one from `dayshape model starter`, or leave --starter out."
        )
    protocol = Protocol(
        issued=issued,
        paper=method == "paper",
        retrain_days=retrain_days,
        since=since.date() if since else date.min,
        until=until.date() if until else date.max,
        train_until=train_until.date() if train_until else None,
    )
    with read_history(config.state_dir) as history:
        table = table_before(history, config.home, date.max)
        first, last = table.first_date, table.date_of(len(table) - 1)
        parts = {
            name: load_table(history, table.zone, first, last, channel)
            for name, channel in (part_channels(history, first) if as_json else {}).items()
        }
    with progress("Replaying") as advance:
        series, forecasts = backtest_home(table, config.home, start, protocol, parts, advance)
    if not forecasts:
        raise UserError(
            f"No day to forecast lies between --since and --until: the history runs from {first} "
            f"to {last}."
        )
    note = (
        "Observed weather stands in for its forecast, with a seeded error of "
        f"{WEATHER_ERROR_C} °C a day, and of {SUN_ERROR_SHARE:.0%} in any day's sunshine."
        if any(made.weather != "none" for made in forecasts)
        else "The history has no weather, so none was used."
    )
    if as_json:
        print_json_lines(forecasts)
    else:
        when = "at midnight" if issued == "midnight" else "at noon the day before"
        first, last = forecasts[0].date, forecasts[-1].date
        trained = f"retrained every {retrain_days} days"
        if protocol.train_until:
            trained = f"trained on the days before {protocol.train_until}"
        click.echo(f"{first} to {last}, issued {when}, {trained}.")
        if early := sum(made.model == start.id for made in forecasts):
            click.echo(f"The starter forecast {early} of these {len(forecasts)} days.")
        click.echo()
        _print_scores(score(series, forecasts, issued))
    click.echo(note, err=as_json)


def _print_scores(card: "Scorecard | None") -> None:
    from dayshape.cli.options import print_table
    from dayshape.forecast.backtest import WEEK

    if card is None:
        click.echo("No day is complete enough to score.")
        return

    def ratio(error: float, baseline: float) -> str:
        return f"{error / baseline:.3f}" if baseline > 1e-6 else "-"

    week = card.by_method[WEEK]
    print_table(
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
