"""`dayshape days`: every stored day under the current model."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Final

import click

from dayshape.cli.options import DATE, config_option, json_option, print_json_lines
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.records.days import DayReport
from dayshape.storage.history import read_history

ROW: Final = "{:14} {:>6}{} {:>8} {:>6} {:>7}  {:7}  {}"


@click.command()
@config_option
@json_option
@click.option("--since", type=DATE, metavar="DATE", help="Start with this day.")
@click.option("--until", type=DATE, metavar="DATE", help="Stop before this day.")
@click.option("--unusual", is_flag=True, help="Show only the unusual days.")
def command(
    config: Config, as_json: bool, since: datetime | None, until: datetime | None, unusual: bool
) -> None:
    """Show every stored day with its pattern, and say which days were unusual."""
    from dayshape.analysis.costs import add_costs
    from dayshape.analysis.days import report_days
    from dayshape.analysis.model import current_model
    from dayshape.analysis.table import stored_dates

    with read_history(config.state_dir) as history:
        if (stored := stored_dates(history, config.home.timezone)) is None:
            raise UserError(
                f"The history in {config.state_dir} has no meter readings yet. Load some with "
                "`dayshape import`, or collect them with `dayshape run`."
            )
        first, last = stored
        if since:
            first = max(first, since.date())
        if until:
            last = min(last, max(until.date(), stored[0]) - timedelta(days=1))
        if first > last:
            raise UserError(
                f"No stored day is within --since and --until: the history runs from {stored[0]} "
                f"to {stored[1]}."
            )
        reports = report_days(history, config.home, current_model(config.state_dir), first, last)
        for problem in add_costs(history, config.tariff, config.home.timezone, reports):
            click.echo(problem, err=True)
    shown = [report for report in reports if report.unusual or not unusual]
    if as_json:
        print_json_lines(shown)
    else:
        click.echo("\n".join([f"Days under model {reports[0].model}", *_lines(shown)]))


def _lines(reports: list[DayReport]) -> Iterator[str]:
    """Yield the table. Notes get lines of their own, since a sentence fits in no column."""
    cost = " {:>7}" if any(report.cost is not None for report in reports) else ""
    yield ROW.format(
        "Day", "kWh", cost.format("Cost"), "Expected", "Base W", "Covered", "Class", "Pattern"
    )
    told = date.min
    for report in reports:
        yield ROW.format(
            f"{report.date:%a %Y-%m-%d}",
            _number(report.energy_kwh, ".1f"),
            cost.format(_number(report.cost, ".2f")),
            _number(report.expected_kwh, ".1f"),
            _number(report.base_load_w, ".0f"),
            f"{report.coverage:.0%}",
            report.demand_class or "-",
            "-" if report.pattern is None else f"{report.pattern} {report.pattern_name}",
        )
        if report.reason:
            yield click.style(f"    Unusual: {report.reason}", fg="yellow")
        # A change stays in the reports for weeks, and its date may shift. A reader needs it once.
        if (change := report.lasting_change) and abs(change.since - told).days > 7:
            yield click.style(f"    {change.text}", fg="cyan")
            told = change.since


def _number(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)
