"""`dayshape compare`: use since a date against before it, at the same weather."""

from datetime import date, datetime
from typing import TYPE_CHECKING

import click

from dayshape.cli.options import DATE, config_option, json_option, print_json_lines
from dayshape.config.schema import Config
from dayshape.storage.history import read_history

if TYPE_CHECKING:
    from dayshape.analysis.comparison import Comparison


@click.command("compare")
@config_option
@click.option(
    "--date", "changed", type=DATE, required=True, metavar="DATE", help="The first day after it."
)
@click.option(
    "--since", type=DATE, metavar="DATE", help="Start with this day.  [default: a year before]"
)
@click.option("--until", type=DATE, metavar="DATE", help="Stop before this day.")
@json_option
def command(
    config: Config, changed: datetime, since: datetime | None, until: datetime | None, as_json: bool
) -> None:
    """Show whether a change, such as insulation or a heat pump, moved the home's use."""
    from dayshape.analysis.comparison import compare, daily_use

    with read_history(config.state_dir) as history:
        last = until.date() if until else date.max
        use = daily_use(history, config.home, changed.date(), since and since.date(), last)
    found = compare(use, changed.date())
    if as_json:
        print_json_lines([found])
    else:
        click.echo(_in_words(found))


def _in_words(found: "Comparison") -> str:
    change = f"{found.change_kwh_per_day:+.2f} kWh a day"
    span = f"{found.low_kwh_per_day:+.2f} to {found.high_kwh_per_day:+.2f} kWh a day"
    if found.change_share is not None:
        change = f"{found.change_share:+.1%}, or {change}"
        span = f"{found.low_share:+.1%} to {found.high_share:+.1%}"
    verdict = "That could be no change at all."
    if found.low_kwh_per_day > 0 or found.high_kwh_per_day < 0:
        way = "fell" if found.change_kwh_per_day < 0 else "rose"
        verdict = f"Use {way} by more than the weather explains. Habits drift too."
    return (
        f"Since {found.changed_on}, at the same weather: {change} (90% range {span}).\n"
        f"{verdict}\n\n"
        f"  Used       {found.actual_kwh_per_day:.2f} kWh a day, on {found.days_after} days to "
        f"{found.last_date} at a mean of {found.temperature_after_c} °C\n"
        f"  Expected   {found.expected_kwh_per_day:.2f} kWh a day, from {found.days_before} days "
        f"since {found.first_date} at a mean of {found.temperature_before_c} °C"
    )
