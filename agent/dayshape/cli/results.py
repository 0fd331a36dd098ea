"""`dayshape days`, `forecast` and `report`: what the current model makes of the history."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Final

import click

from dayshape.cli import options
from dayshape.cli.options import BARS, cell, print_json_lines, print_table
from dayshape.cli.weather import credit_service
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.records.results import DayReport, Forecast
from dayshape.report import NEEDS_EXTRA, can_render_page
from dayshape.storage.history import read_history

ROW: Final = "{:14} {:>6}{} {:>8} {:>6} {:>7}  {:7}  {}"
WEATHER: Final = {"forecast": "the forecast", "recent": "as on recent days", "none": "unknown"}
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
    from dayshape.analysis.model import current_model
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
    from dayshape.analysis.model import current_model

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
        "Weather": WEATHER[day.weather],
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
    click.echo(f"Wrote {out}, {len(page) / 1000:,.0f} kB.", err=True)
