"""`dayshape weather fetch`, and what other commands do for the weather service.

The service's module is imported where it is used, as most commands need no HTTP.
"""

import time

import click

from dayshape.cli.options import config_option, json_option, print_json_lines, progress
from dayshape.config.schema import Config
from dayshape.errors import UserError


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
    _fetch(config, by_hand=True, as_json=as_json)


def fetch_after_import(config: Config) -> None:
    """Fill in the weather of new history, if a service is set. A failure is only a warning."""
    try:
        if config.weather_service:
            _fetch(config, by_hand=False)
    except UserError as error:
        click.echo(f"{error} `dayshape weather fetch` tries the weather again.", err=True)


def credit_service(config: Config) -> None:
    """Its licence asks for credit wherever its data shows."""
    if config.weather_service:
        from dayshape.importing.open_meteo import CREDIT

        click.echo(CREDIT, err=True)


def _fetch(config: Config, *, by_hand: bool, as_json: bool = False) -> None:
    from dayshape.importing.open_meteo import CREDIT, fetch_weather, weather_request

    with progress("Fetching weather") as advance:
        fetched = fetch_weather(weather_request(config, time.time(), again=by_hand), advance)
    text = f"Fetched weather for {fetched.past_days} earlier days"
    if fetched.forecast_hours:
        text += f", the last week and the next {fetched.forecast_hours} hours"
    if fetched.days_left:
        text += f". To keep within the free limits, {fetched.days_left} days are left for next time"
    if as_json:
        print_json_lines([fetched])
    if by_hand or fetched.past_days or fetched.forecast_hours:
        click.echo(f"{text}.\n{CREDIT}", err=as_json or not by_hand)
