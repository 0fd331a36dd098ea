"""`dayshape forecast`: today and tomorrow, with the reasons for each number."""

from datetime import UTC, datetime
from typing import Final

import click

from dayshape.cli.options import BARS, config_option, json_option, print_json_lines, print_table
from dayshape.cli.weather import credit_service
from dayshape.config.schema import Config
from dayshape.records.forecasts import Forecast

WEATHER: Final = {"forecast": "the forecast", "recent": "as on recent days", "none": "unknown"}
AGAINST_RECENT: Final = {
    "lower": "lower than most days of the last four weeks",
    "usual": "like the last four weeks",
    "higher": "higher than most days of the last four weeks",
}
STALE_DAYS: Final = 2


@click.command()
@config_option
@json_option
def command(config: Config, as_json: bool) -> None:
    """Show the forecast for today and tomorrow."""
    from dayshape.analysis.costs import add_costs
    from dayshape.analysis.forecasts import outlook
    from dayshape.analysis.model import current_model
    from dayshape.storage.history import read_history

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
