"""`dayshape init`"""

import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Any, Final

import click

from dayshape.cli.options import config_option_for, print_table, progress
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.records.readings import BATTERY, DAY_S, GRID, HOUSE, SLOT_S, SOLAR
from dayshape.setup.choices import choose, listen, reads
from dayshape.setup.new_config import Entry, NewConfig
from dayshape.setup.survey import Survey
from dayshape.storage.history import read_history

_FILE: Final = click.Path(exists=True, dir_okay=False, resolve_path=True)


@click.command()
@config_option_for(Path, "The file to write.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@click.option("--home-assistant", metavar="URL", help="Take all from its Energy dashboard.")
@click.option("--token-file", type=_FILE, help="A file that holds Home Assistant's access token.")
@click.option("--part", multiple=True, metavar="DEVICE", help="Of that dashboard: forecast apart.")
@click.option("--exclude", multiple=True, metavar="DEVICE", help="Of that dashboard: leave out.")
@click.option("--host", help="The broker.  [default: 127.0.0.1, or Home Assistant's machine]")
@click.option("--port", type=click.IntRange(1, 65535), help="[default: 1883, or 8883 with TLS]")
@click.option("--username", help="The broker's user name.")
@click.option("--password-file", type=_FILE, help="A file that holds the broker's password.")
@click.option("--tls", is_flag=True, help="Connect with TLS.")
@click.option("--ca-file", type=_FILE, help="Connect with TLS, and trust this authority.")
@click.option("--offline", is_flag=True, help="Write a config for history files, with no broker.")
@click.option("--name", default="home", help="The home's name in topics.")
@click.option("--timezone", help="Such as Europe/Berlin.  [default: this computer's]")
@click.option("--country", help="Such as DE or DE-BY, for public holidays.")
@click.option("--latitude", type=click.FloatRange(-90, 90), help="Degrees north.")
@click.option("--longitude", type=click.FloatRange(-180, 180), help="Degrees east.")
@click.option(
    "--weather-service/--no-weather-service",
    default=None,
    help="Fetch weather from Open-Meteo, which is sent the place.  [default: off]",
)
@click.option("--weather-server", metavar="URL", help="An Open-Meteo server of your own.")
@click.option("--state-dir", help="Where history and models go.  [default: state, by the config]")
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    help="How long to listen.  [default: 10, and up to 310 until a meter is heard]",
)
@click.option("--meter", multiple=True, metavar="TOPIC[=ROLE[:NAME]]", help="Use this meter.")
@click.option("--weather", multiple=True, metavar="TOPIC", help="Use this weather or forecast.")
@click.option("--unit", multiple=True, metavar="TOPIC=UNIT", help="A unit that a source omits.")
@click.option("--device", multiple=True, metavar="NAME=TOPIC", help="Add a meter unheard.")
@click.option(
    "--ask/--yes",
    " /-y",
    default=None,
    help="Ask questions, or take the flags and defaults.  [default: ask on a terminal]",
)
def command(config: Path, force: bool, ask: bool | None, **flags: Any) -> None:
    """Write a config, from what the broker carries or from Home Assistant."""
    if config.exists() and not force:
        raise UserError(f"{config} exists. Name another file with -c, or replace it with --force.")
    new = NewConfig(config, flags, may_ask=sys.stdin.isatty() if ask is None else ask)
    if flags["home_assistant"]:
        _from_home_assistant(new)
    elif flags["token_file"] or flags["part"] or flags["exclude"]:
        raise UserError("--token-file, --part and --exclude go with --home-assistant.")
    else:
        _from_broker(new)


def _from_broker(new: NewConfig) -> None:
    for name, _, topic in (one.partition("=") for one in new.flags["device"]):
        new.entries.append(Entry("meter", {"device": name, "topic": topic}, "Named by --device."))
    new.settle_zone()
    new.settle_place()
    new.settle_broker("127.0.0.1")
    config = new.load()
    survey = Survey(config.home)
    if heard := listen(new, config.mqtt, survey) if config.mqtt else []:
        rows = ((one.source.KIND, one.device or "unknown", one.name, reads(one)) for one in heard)
        print_table(("Kind", "Device", "Topic", "Reads"), rows)
    house_load = choose(new, heard, survey)
    new.offer_weather_service()
    config = new.write()
    if not (config.weather_service or config.weather_forecast):
        click.echo("It has no weather forecast. `init --weather-service` uses Open-Meteo's.")
    click.echo("Next: `dayshape import FILE` for any history, `dayshape train`, `dayshape run`.")
    for line in house_load:
        click.echo(line)


def _from_home_assistant(new: NewConfig) -> None:
    from dayshape.cli import model, results
    from dayshape.cli.weather import fetch_after_import
    from dayshape.home_assistant.statistics import catch_up
    from dayshape.setup.dashboard import fill_from_dashboard

    meters = fill_from_dashboard(new, time.time())
    rows = (
        (f"{m.role} {m.name or ''}", ", ".join(m.energy or m.power), ", ".join(m.energy_export))
        for m in meters
    )
    print_table(("Role", "Adds", "Takes away"), rows)
    config = new.write()
    with progress("Importing statistics") as advance:
        notes = catch_up(config, time.time(), advance)
    for note in notes:
        click.echo(note)
    if _show_totals(config):
        fetch_after_import(config)
        # The config and the history stand by now, and the daemon tries each of these again.
        for step, options in ((model.train, {"nightly": True}), (results.forecast, {})):
            try:
                click.get_current_context().invoke(step, config=config, **options)
            except UserError as error:
                click.echo(error)
            click.echo()
    click.echo("Next: `dayshape run`.")


def _show_totals(config: Config) -> bool:
    """Print the sums behind house load, where a wrong sign shows. Say whether there is any."""
    from dayshape.analysis.slots import known_span_s, read_slots

    with read_history(config.state_dir) as history:
        if (span_s := known_span_s(history)) is None:
            click.echo("There is no history yet. The first forecast comes after a full day.")
            return False
        count = (span_s[1] - span_s[0]) // SLOT_S + 1
        named = {"grid, net": GRID, "solar": SOLAR, "battery, net": BATTERY, **history.parts()}
        rows = []
        for name, series in {**named, "house load": HOUSE}.items():
            slots = read_slots(history, span_s[0], count, series)
            if days := slots.known_s.sum(dtype=float) / DAY_S:
                kwh = slots.kwh.sum(dtype=float)
                rows.append((name, f"{days:,.1f}", f"{kwh:,.1f}", f"{kwh / days:.2f}"))
        first, last = (datetime.fromtimestamp(one, config.home.timezone).date() for one in span_s)
        print_table(("", ">Days", ">kWh", ">kWh a day"), rows, f"From {first} to {last}")
        for problem in history.problems():
            click.echo(problem)
    return True
