"""`dayshape check`"""

import os
import time
from collections.abc import Iterator

import click
import msgspec

from dayshape.cli.options import config_option, json_option, print_json_lines
from dayshape.config.schema import Config, Mqtt, public_holidays
from dayshape.setup.same_meter import counted_twice
from dayshape.storage.history import HISTORY_FILE


@click.command()
@config_option
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=10,
    help="How long to wait for silent sources. 0 validates without connecting.",
)
@json_option
def command(config: Config, seconds: float, as_json: bool) -> None:
    """Validate the config and show what is being read."""
    public_holidays(config.home.country)
    meters = config.meter
    click.echo("\n".join(["The config is valid.", *_unreadable(config)]), err=as_json)
    if not os.access(config.state_dir / HISTORY_FILE, os.F_OK):
        click.echo(f"This user sees no history in {config.state_dir} yet.", err=as_json)
    if missing := [f"`{name}`" for name in ("mqtt", "meter") if not getattr(config, name)]:
        needs = " and ".join(missing)
        click.echo(f"It serves the offline commands. `run` also needs {needs}.", err=as_json)
    elif not any(meter.role in ("grid", "load") for meter in meters):
        click.echo("No meter has the role grid or load, so there is no house load.", err=as_json)
    if config.mqtt and seconds:
        _show_sources(config, config.mqtt, seconds, as_json)
    else:
        for _, sentence in counted_twice(meters, [{}] * len(meters)):
            click.echo(f"Warning: {sentence}", err=as_json)


def _unreadable(section: msgspec.Struct, above: str = "") -> Iterator[str]:
    for key, value in msgspec.structs.asdict(section).items():
        if isinstance(value, msgspec.Struct):
            yield from _unreadable(value, f"{above}{key}.")
        elif key.endswith("_file") and value and not os.access(value, os.R_OK):
            yield f"{above}{key}: this user cannot read {value}; the daemon must."


def _show_sources(config: Config, mqtt: Mqtt, seconds: float, as_json: bool) -> None:
    from dayshape.setup.diagnosis import diagnose, house_load_lines, in_words, live_values

    found = diagnose(config, mqtt, seconds)
    values = [live_values(feed) for feed in found if feed.source.KIND == "meter"]
    repeats = list(counted_twice(config.meter, values))
    for index, (feed, notes) in enumerate(found.items()):
        health, shown = feed.health(time.time()), feed.shown()
        notes += [f"Warning: {sentence}" for second, sentence in repeats if second == index]
        if as_json:
            print_json_lines([{**msgspec.structs.asdict(health), "values": shown, "notes": notes}])
        else:
            what = getattr(feed.source, "role", health.kind.replace("_", " "))
            heading = f"\n{health.topic} ({what}): {health.state}"
            click.echo("\n  ".join(filter(None, (heading, in_words(shown), *notes))))
    if config.meter:
        click.echo("\n".join(house_load_lines(config.meter, values)), err=as_json)
    if repeats:
        click.echo("A meter seems to be counted twice; see the warning above.", err=as_json)
