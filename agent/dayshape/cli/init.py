"""`dayshape init`: listen to the broker, recognise devices, and write a config."""

import os
import sys
import threading
import time
from pathlib import Path
from typing import Any, Final

import click

from dayshape.broker.connection import connect
from dayshape.cli.config_text import Entry, settings_text, sources_text
from dayshape.cli.init_choices import by_flags, by_questions, name_of, reads
from dayshape.cli.options import DEFAULT_CONFIG
from dayshape.cli.readout import keep_rejections_off_the_terminal
from dayshape.cli.terminal import print_table
from dayshape.config.countries import public_holidays
from dayshape.config.loading import parse_config
from dayshape.config.profiles import load_profile, profile_paths
from dayshape.config.schema import Home, Mqtt
from dayshape.errors import UserError
from dayshape.metering.survey import MOST_TOPICS, Found, Survey, recognise

_ROUND_S: Final = 10.0
# Tasmota reports every five minutes unless told otherwise.
_LONGEST_S: Final = 310.0
_FILE: Final = click.Path(exists=True, dir_okay=False, resolve_path=True)


def _system_zone() -> str | None:
    named = os.environ.get("TZ", "").lstrip(":") or str(Path("/etc/localtime").resolve())
    zone = named.rpartition("zoneinfo/")[2]
    return None if zone.startswith("/") else zone


@click.command()
@click.option(
    "-c",
    "--config",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    default=DEFAULT_CONFIG,
    envvar="DAYSHAPE_CONFIG",
    show_default=True,
    help="The file to write.",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@click.option("--host", help="The broker.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(1, 65535), help="[default: 1883, or 8883 with TLS]")
@click.option("--username", help="The broker's user name.")
@click.option("--password-file", type=_FILE, help="A file that holds the broker's password.")
@click.option("--tls", is_flag=True, help="Connect with TLS.")
@click.option("--ca-file", type=_FILE, help="Connect with TLS, and trust this authority.")
@click.option("--offline", is_flag=True, help="Write a config for history files, with no broker.")
@click.option("--name", default="home", show_default=True, help="The home's name in topics.")
@click.option("--timezone", help="Such as Europe/Berlin.  [default: this computer's]")
@click.option("--country", help="Such as DE or DE-BY, for public holidays.")
@click.option("--state-dir", help="Where history and models go.  [default: state, by the config]")
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    help="How long to listen.  [default: 10, and up to 310 until a meter is heard]",
)
@click.option("--meter", multiple=True, metavar="TOPIC[=ROLE]", help="Use this meter.")
@click.option("--weather", multiple=True, metavar="TOPIC", help="Use this weather or forecast.")
@click.option("--unit", multiple=True, metavar="TOPIC=UNIT", help="A unit that a source omits.")
@click.option("--device", multiple=True, metavar="NAME=TOPIC", help="Add a meter unheard.")
@click.option(
    "--ask/--yes",
    " /-y",
    default=None,
    help="Ask questions, or take the flags and defaults.  [default: ask on a terminal]",
)
def command(path: Path, force: bool, ask: bool | None, **flags: Any) -> None:
    """Listen to the broker and write a config."""
    if path.exists() and not force:
        raise UserError(f"{path} exists. Name another file with -c, or replace it with --force.")
    ask = sys.stdin.isatty() if ask is None else ask
    text = _settings(flags, ask)
    entries = [
        Entry("meter", {"device": name, "topic": topic}, "Named on the command line.", True)
        for name, _, topic in (one.partition("=") for one in flags["device"])
    ]
    config = parse_config(text + sources_text(entries), path)
    public_holidays(config.home.country)
    if config.mqtt:
        heard = _listen(
            config.mqtt, config.home, path, flags["seconds"], bool(entries), flags["meter"]
        )
        if ask and not (flags["meter"] or flags["weather"] or flags["unit"]):
            entries += by_questions(heard)
        else:
            chosen = (flags["meter"], flags["weather"], flags["unit"])
            entries += by_flags(heard, *chosen, has_meter=bool(entries))
    text += sources_text(entries)
    config = parse_config(text, path)
    if config.mqtt and not config.meter:
        raise UserError(
            "No meter was recognised or chosen, so nothing was written. Listen for longer with "
            "--seconds, or name one with --device, as in --device tasmota=tele/mains/SENSOR."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    click.echo(f"Wrote {path}, with days in the time zone {config.home.timezone}.")
    click.echo("Next: `dayshape import FILE` for any history, `dayshape train`, `dayshape run`.")


def _settings(flags: dict[str, Any], ask: bool) -> str:
    """Return the config's text up to its sources."""

    def answer(name: str, question: str, default: str | None) -> str | None:
        return flags[name] or (click.prompt(question, default) if ask else default)

    zone = answer("timezone", "Time zone", _system_zone())
    if not zone:
        raise UserError("This computer's time zone is unknown. Give it with --timezone.")
    home = {"name": flags["name"], "timezone": zone, "country": flags["country"]}
    mqtt = {}
    if not flags["offline"]:
        mqtt["host"] = answer("host", "Broker", "127.0.0.1")
        mqtt |= {key: flags[key] for key in ("port", "username", "password_file", "tls")}
    tls = {"tls": {"ca_file": flags["ca_file"]}} if mqtt and flags["ca_file"] else {}
    state_dir = (
        str(Path(flags["state_dir"]).expanduser().absolute()) if flags["state_dir"] else "state"
    )
    return settings_text(home, state_dir, {**mqtt, **tls})


def _listen(
    mqtt: Mqtt, home: Home, path: Path, seconds: float | None, has_meter: bool, awaited: list[str]
) -> list[Found]:
    keep_rejections_off_the_terminal()
    profiles = {name: load_profile(file) for name, file in profile_paths(path.parent).items()}
    survey, lock = Survey(), threading.Lock()

    def on_message(topic: str, payload: bytes, retained: bool) -> None:
        with lock:
            survey.add(topic, payload, retained, time.time())

    connection = connect(mqtt, ["#"], on_message)
    try:
        click.echo(f"Listening to {connection.endpoint}...", err=True)
        for round_ in range(int(_LONGEST_S / _ROUND_S)):
            time.sleep(_ROUND_S if seconds is None else seconds)
            with lock:
                heard = recognise(survey, profiles, home)
            meters = [name_of(found) for found in heard if found.source.KIND == "meter"]
            all_heard = all(one in meters or one.rpartition("=")[0] in meters for one in awaited)
            if seconds is not None or (all_heard and (meters or has_meter)):
                break
            if round_ == 0:
                click.echo("No meter yet. Some report only every five minutes; waiting.", err=True)
    finally:
        connection.stop()
    if survey.is_full:
        click.echo(f"The broker is busy: at most {MOST_TOPICS} topics were examined.", err=True)
    rows = [(f.source.KIND, f.device, name_of(f), reads(f)) for f in heard]
    if rows:
        print_table(("Kind", "Device", "Topic", "Reads"), rows)
    else:
        click.echo(f"Heard {len(survey.topics)} topics, and recognised no device.", err=True)
    return heard
