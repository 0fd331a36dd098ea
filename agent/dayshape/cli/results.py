"""`dayshape days`, `forecast`, `report` and `backtest`: what a model makes of the history."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import click

from dayshape.analysis.model import current_model, read_model, starter_model
from dayshape.cli import options
from dayshape.cli.options import BARS, cell, print_json_lines, print_table
from dayshape.cli.weather import credit_service
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.patterns.model import Method
from dayshape.records.results import ISSUES, DayReport, Forecast
from dayshape.report import NEEDS_EXTRA, can_render_page
from dayshape.storage.history import read_history

if TYPE_CHECKING:
    from dayshape.forecast.backtest import Scorecard

ROW: Final = "{:14} {:>6}{} {:>8} {:>6} {:>7}  {:7}  {}"
WEATHER_USED: Final = {"forecast": "the forecast", "recent": "as on recent days", "none": "unknown"}
AGAINST_RECENT: Final = {
    "lower": "lower than most days of the last four weeks",
    "usual": "like the last four weeks",
    "higher": "higher than most days of the last four weeks",
}
STALE_DAYS: Final = 2


@click.command()
@options.config_option
@options.json_option
@options.since_option
@options.until_option
@click.option("--unusual", is_flag=True, help="Show only the unusual days.")
def days(config: Config, as_json: bool, since: date, until: date, unusual: bool) -> None:
    """Show every stored day with its pattern, and say which days were unusual."""
    from dayshape.analysis.costs import add_costs
    from dayshape.analysis.days import report_days
    from dayshape.analysis.table import stored_within

    with read_history(config.state_dir) as history:
        first, last = stored_within(history, config.home.timezone, since, until)
        reports = report_days(history, config.home, current_model(config.state_dir), first, last)
        for problem in add_costs(history, config.tariff, config.home.timezone, reports):
            click.echo(problem, err=True)
    shown = [report for report in reports if report.unusual or not unusual]
    if as_json:
        print_json_lines(shown)
    else:
        click.echo("\n".join([f"Days under model {reports[0].model}", *_day_lines(shown)]))


def _day_lines(reports: list[DayReport]) -> Iterator[str]:
    """Yield the table. Notes get lines of their own, since a sentence fits in no column."""
    cost = " {:>7}" if any(report.cost is not None for report in reports) else ""
    yield ROW.format(
        "Day", "kWh", cost.format("Cost"), "Expected", "Base W", "Covered", "Class", "Pattern"
    )
    told = date.min
    for report in reports:
        yield ROW.format(
            f"{report.date:%a %Y-%m-%d}",
            cell(report.energy_kwh, ".1f"),
            cost.format(cell(report.cost, ".2f")),
            cell(report.expected_kwh, ".1f"),
            cell(report.base_load_w, ".0f"),
            f"{report.coverage:.0%}",
            cell(report.demand_class),
            "-" if report.pattern is None else f"{report.pattern} {report.pattern_name}",
        )
        if report.reason:
            yield click.style(f"    Unusual: {report.reason}", fg="yellow")
        # A change stays in the reports for weeks, and its date may shift. A reader needs it once.
        if (change := report.lasting_change) and abs(change.since - told).days > 7:
            yield click.style(f"    {change.text}", fg="cyan")
            told = change.since


@click.command()
@options.config_option
@options.json_option
def forecast(config: Config, as_json: bool) -> None:
    """Show the forecast for today and tomorrow."""
    from dayshape.analysis.costs import add_costs
    from dayshape.analysis.forecasts import outlook

    with read_history(config.state_dir) as history:
        credit_service(config)
        made = outlook(history, config.home, current_model(config.state_dir), datetime.now(UTC))
        for problem in add_costs(history, config.tariff, config.home.timezone, (), made.days):
            click.echo(problem, err=True)
    today, tomorrow = made.days[:2]
    if today.readings_until and (today.date - today.readings_until).days > STALE_DAYS:
        click.echo(f"The readings end on {today.readings_until}, so this is a guess.", err=True)
    if as_json:
        print_json_lines([today, tomorrow])
        return
    _print_day("Today", today)
    _print_day("Tomorrow", tomorrow)
    for issue, scored in made.accuracy.items():
        click.echo(
            f"The last {scored.days} {issue} forecasts were out by {scored.mae_kwh:.2f} kWh on "
            f"average, and the 7-day mean by {scored.baseline_mae_kwh:.2f} kWh."
        )
    click.echo(f"Model {today.model}")


def _print_day(name: str, day: Forecast) -> None:
    net = " net of export" if day.basis == "net" else ""
    click.secho(
        f"{name}, {day.date:%a %Y-%m-%d}: {day.energy_kwh:.1f} kWh{net}, {day.demand_class}",
        bold=True,
    )
    chances = (f"{name} {chance:.0%}" for name, chance in day.class_probabilities.items())
    facts = {
        "80% range": f"{day.low_kwh:.1f} to {day.high_kwh:.1f} kWh",
        "So far": day.used_kwh and f"{day.used_kwh:.1f} kWh, with {day.remaining_kwh:.1f} to come",
        "Cost": day.cost is not None and f"{day.cost:.2f}",
        "Classes": ", ".join(chances),
        "Compared": AGAINST_RECENT[day.against_recent],
        "Parts": ", ".join(f"{name} {part.energy_kwh:.1f} kWh" for name, part in day.parts.items()),
        "Pattern": day.pattern_name,
        "Weather": WEATHER_USED[day.weather],
        "By hour": f"00 {_bars(day.hourly_kwh)} 24, at most {max(day.hourly_kwh):.2f} kWh",
    }
    for label, fact in facts.items():
        if fact:
            click.echo(f"  {label:<10} {fact}")
    print_table(
        ["Why", ">Strength", ">kWh"],
        [
            *([term.name, "", f"{term.kwh:+.2f}"] for term in day.terms),
            *([rule.text, f"{rule.strength:.2f}", f"{rule.kwh:+.2f}"] for rule in day.rules),
            ["Total", "", f"{day.energy_kwh:.2f}"],
        ],
    )


def _bars(hourly_kwh: list[float]) -> str:
    bottom = min(0, *hourly_kwh)
    height = max(hourly_kwh) - bottom or 1
    return "".join(BARS[round((kwh - bottom) / height * (len(BARS) - 1))] for kwh in hourly_kwh)


@click.command()
@options.config_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path),
    required=True,
    help="The HTML file to write, or - for standard output.",
)
def report(config: Config, out: Path) -> None:
    """Write one self-contained HTML page about the home.

    It shows when the house is empty, so take care where you put it.
    """
    if not can_render_page():
        raise UserError(NEEDS_EXTRA)
    from dayshape.report.page import render_page

    page = render_page(config.state_dir, config.home, datetime.now(UTC), config.tariff).encode()
    with click.open_file(out, "wb") as file:
        file.write(page)
    if str(out) != "-":
        click.echo(f"Wrote {out}, {len(page) / 1000:,.0f} kB.", err=True)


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
def backtest(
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
