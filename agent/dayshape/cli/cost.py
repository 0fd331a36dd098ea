"""`dayshape cost` and `compare`: what another tariff or a battery would save, or a change did."""

import math
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dayshape.cli import options
from dayshape.config.loading import load_tariff
from dayshape.config.schema import Config
from dayshape.config.tariff import Tariff
from dayshape.errors import UserError
from dayshape.report.words import counted
from dayshape.storage.history import read_history

if TYPE_CHECKING:
    from dayshape.analysis.costs import CostCase

HEADERS = ("Tariff", ">Battery", "Control", ">Import kWh", ">Export kWh", ">Cost", ">Saving")


class Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail("nan is not a number.", param, ctx) if math.isnan(number) else number


@click.command("cost")
@options.config_option
@click.option(
    "--tariff",
    "tariff_files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A tariff's YAML file, instead of the config's tariff. Repeat it to compare several.",
)
@click.option(
    "--battery",
    "sizes_kwh",
    multiple=True,
    type=Number(0, 1000),
    metavar="KWH",
    help="A battery's usable size. Repeat it to compare several.",
)
@click.option(
    "--battery-kw",
    type=Number(0, 1000, min_open=True),
    metavar="KW",
    help="Its power, in and out.  [default: half its size]",
)
@click.option(
    "--efficiency",
    type=Number(0.3, 1),
    default=0.9,
    metavar="SHARE",
    help="The share of what is charged that comes back.",
)
@options.since_option
@options.until_option
@options.json_option
def command(
    config: Config,
    tariff_files: tuple[Path, ...],
    sizes_kwh: tuple[float, ...],
    battery_kw: float | None,
    efficiency: float,
    since: date,
    until: date,
    as_json: bool,
) -> None:
    """Show what the stored history would have cost under each tariff, with each battery.

    A battery that the home already has is taken out first, and each new one starts empty.
    """
    from dayshape.analysis.costs import PricedFlow
    from dayshape.money.prices import Prices

    tariffs = _tariffs(config, tariff_files)
    prices = {name: Prices(tariff, config.home.timezone) for name, tariff in tariffs.items()}
    with read_history(config.state_dir) as history, options.progress("Replaying") as advance:
        period = PricedFlow(history, config.home, prices, since, until)
        cases = period.cases(sizes_kwh, battery_kw, efficiency, advance)
    if as_json:
        options.print_json_lines(cases)
    else:
        options.print_table(HEADERS, map(_row, cases))
    for note in _notes(cases, efficiency):
        click.echo(note, err=as_json)


def _tariffs(config: Config, paths: tuple[Path, ...]) -> dict[str, Tariff]:
    if not paths:
        if config.tariff is None:
            raise UserError("There are no prices. Add `tariff` to the config, or give --tariff.")
        return {config.tariff.name or "config": config.tariff}
    tariffs = {path: load_tariff(path) for path in paths}
    names = [tariff.name or path.stem for path, tariff in tariffs.items()]
    return {
        name if names.count(name) == 1 else str(path): tariff
        for name, (path, tariff) in zip(names, tariffs.items(), strict=True)
    }


def _row(case: "CostCase") -> list[str]:
    return [
        case.tariff,
        f"{case.battery_kwh:g} kWh, {case.battery_kw:g} kW" if case.battery_kwh else "-",
        case.control,
        f"{case.import_kwh:,.1f}",
        f"{case.export_kwh:,.1f}",
        f"{case.cost:,.2f} {case.currency or ''}".rstrip(),
        f"{case.saving:,.2f}" if case.battery_kwh else "-",
    ]


def _notes(cases: "list[CostCase]", efficiency: float) -> Iterator[str]:
    first = cases[0]
    yield (
        f"{first.first_date} to {first.last_date}: {counted(first.days, 'day')} with readings, "
        f"covering {math.floor(1000 * first.coverage) / 10:g}% of the time at steps of "
        f"{first.step_minutes:g} minutes. Nothing is scaled to fill gaps or a year."
    )
    if first.step_minutes > 60:
        yield "Steps this long hide when energy flows: trust only flat prices."
    for case in cases:
        if case.control == "none" and (cost := case.metered_cost) is not None:
            taken_out = "the home's own battery is taken out"
            yield f"{case.tariff}: {taken_out}. With it, the cost was {cost:,.2f}."
    if any(case.battery_kwh for case in cases):
        yield (
            f"Savings are against no battery, at {efficiency:.0%} efficiency, and leave out its "
            "price and wear. `planned` follows each midnight's forecast."
        )


@click.command("compare")
@options.config_option
@options.date_option("--date", "changed", required=True, help="The first day after it.")
@options.date_option("--since", help="Start with this day.  [default: a year before]")
@options.until_option
@options.json_option
def compare_command(
    config: Config, changed: date, since: date | None, until: date, as_json: bool
) -> None:
    """Show whether a change, such as insulation or a heat pump, moved the home's use."""
    from dayshape.analysis.comparison import compare, days_around

    with read_history(config.state_dir) as history:
        found = compare(days_around(history, config.home, changed, since, until), changed)
    if as_json:
        options.print_json_lines([found])
        return
    change = f"{found.change_kwh_per_day:+.2f} kWh a day"
    span = f"{found.low_kwh_per_day:+.2f} to {found.high_kwh_per_day:+.2f} kWh a day"
    if found.change_share is not None:
        change = f"{found.change_share:+.1%}, or {change}"
        span = f"{found.low_share:+.1%} to {found.high_share:+.1%}"
    verdict = "That could be no change at all."
    if found.low_kwh_per_day > 0 or found.high_kwh_per_day < 0:
        way = "fell" if found.change_kwh_per_day < 0 else "rose"
        verdict = f"Use {way} by more than the weather explains. Habits drift too."
    click.echo(
        f"Since {found.changed_on}, at the same weather: {change} (90% range {span}).\n"
        f"{verdict}\n\n"
        f"  Used       {found.actual_kwh_per_day:.2f} kWh a day, on {found.days_after} days to "
        f"{found.last_date} at a mean of {found.temperature_after_c} °C\n"
        f"  Expected   {found.expected_kwh_per_day:.2f} kWh a day, from {found.days_before} days "
        f"since {found.first_date} at a mean of {found.temperature_before_c} °C"
    )
