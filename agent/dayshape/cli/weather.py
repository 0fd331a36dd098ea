"""`dayshape weather fetch`"""

import time
from typing import TYPE_CHECKING

import click

from dayshape.cli.options import config_option, json_option, print_json_lines, progress
from dayshape.config.schema import Config
from dayshape.errors import UserError

if TYPE_CHECKING:
    from dayshape.importing.open_meteo import Fetched


@click.group()
def command() -> None:
    """Fetch weather by location, given `weather_service` in the config."""


@command.command()
@config_option
@json_option
def fetch(config: Config, as_json: bool) -> None:
    """Fetch the forecast, and fill in the weather for the stored history.

    What the home has measured or imported is kept. It also works while the daemon runs.
    """
    fetched = _fetch(config, again=True)
    if as_json:
        print_json_lines([fetched])
    click.echo(_in_words(fetched), err=as_json)


def fetch_after_import(config: Config) -> None:
    """Fill in the weather of new history, if a service is set. A failure is only a warning."""
    if config.weather_service:
        try:
            if (fetched := _fetch(config, again=False)).past_days or fetched.forecast_hours:
                click.echo(_in_words(fetched), err=True)
        except UserError as error:
            click.echo(f"{error} `dayshape weather fetch` tries the weather again.", err=True)


def credit_service(config: Config) -> None:
    """Its licence asks for credit wherever its data shows."""
    if config.weather_service:
        from dayshape.importing.open_meteo import CREDIT

        click.echo(CREDIT, err=True)


def _fetch(config: Config, *, again: bool) -> "Fetched":
    from dayshape.importing.open_meteo import fetch_weather, weather_request

    with progress("Fetching weather") as advance:
        return fetch_weather(weather_request(config, time.time(), again=again), advance)


def _in_words(fetched: "Fetched") -> str:
    from dayshape.importing.open_meteo import CREDIT

    text = f"Fetched weather for {fetched.past_days} earlier days"
    if fetched.forecast_hours:
        text += f", the last week and the next {fetched.forecast_hours} hours"
    if fetched.days_left:
        text += f". To keep within the free limits, {fetched.days_left} days are left for next time"
    return f"{text}.\n{CREDIT}"
