"""`dayshape init`: listen to the broker, recognise devices, and write a config."""

import os
import sys
import threading
import time
from pathlib import Path
from typing import Any, Final

import click

from dayshape.broker import connect
from dayshape.cli.check import keep_rejections_off_the_terminal, show_house_load
from dayshape.cli.config_text import Entry, config_text, wants_weather_service
from dayshape.cli.init_choices import by_flags, by_questions, entries_for, is_main, reads
from dayshape.cli.options import DEFAULT_CONFIG, print_table
from dayshape.config.countries import public_holidays
from dayshape.config.loading import parse_config
from dayshape.config.profiles import load_profile, profile_paths
from dayshape.config.schema import Config, Home, Mqtt
from dayshape.config.sources import MeterSource
from dayshape.errors import UserError
from dayshape.metering.same_meter import counted_twice
from dayshape.metering.survey import MOST_TOPICS, Found, Survey, latest_values, recognise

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
@click.option("--name", default="home", show_default=True, help="The home's name in topics.")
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
def command(path: Path, force: bool, ask: bool | None, **flags: Any) -> None:
    """Write a config, from what the broker carries or from Home Assistant."""
    if path.exists() and not force:
        raise UserError(f"{path} exists. Name another file with -c, or replace it with --force.")
    ask = sys.stdin.isatty() if ask is None else ask
    if flags["home_assistant"]:
        from dayshape.cli.home_assistant import write_config

        write_config(path, flags, ask)
        return
    if flags["token_file"] or flags["part"] or flags["exclude"]:
        raise UserError("--token-file, --part and --exclude go with --home-assistant.")
    _ask_for_zone_and_broker(flags, ask)
    entries = [
        Entry("meter", {"device": name, "topic": topic}, "Named on the command line.", True)
        for name, _, topic in (one.partition("=") for one in flags["device"])
    ]
    if flags["weather_service"]:
        _ask_for_place(flags, ask)
    config, survey = parse_config(config_text(flags, entries), path), Survey()
    public_holidays(config.home.country)
    is_asking = ask and not (flags["meter"] or flags["weather"] or flags["unit"])
    if config.mqtt:
        heard = _listen(config.mqtt, config.home, survey, path, flags)
        if is_asking:
            choices = by_questions(heard)
        else:
            named = (flags["meter"], flags["weather"], flags["unit"])
            choices = by_flags(heard, *named, has_meter=bool(entries))
        entries += entries_for(heard, choices)
    while repeat := next(counted_twice(*_meters(flags, entries, path, survey)), None):
        index, sentence = repeat
        if not is_asking:
            raise UserError(
                f"{sentence} Nothing was written. Name only one of them; if they really are "
                "separate circuits, add the other to the config afterwards."
            )
        entry = [one for one in entries if one.kind == "meter" and one.in_use][index]
        entry.in_use, entry.remark = False, sentence
        click.echo(f"{sentence} The second is written as a comment.")
    meters, shown = _meters(flags, entries, path, survey)
    if config.mqtt and not meters:
        raise UserError(
            "No meter was recognised or chosen, so nothing was written. Choose one that is listed "
            "with --meter and --unit, listen for longer with --seconds, or name one with "
            "--device, as in --device tasmota=tele/mains/SENSOR."
        )
    if ask and flags["weather_service"] is None and wants_weather_service():
        flags["weather_service"] = True
        _ask_for_place(flags, ask)
    text = config_text(flags, entries)
    _write(path, text, parse_config(text, path))
    show_house_load([(m, values.get("power")) for m, values in zip(meters, shown, strict=True)])


def _ask_for_zone_and_broker(flags: dict[str, Any], ask: bool) -> None:
    def answer(name: str, question: str, default: str | None) -> None:
        flags[name] = flags[name] or (click.prompt(question, default) if ask else default)

    answer("timezone", "Time zone", _system_zone())
    if not flags["timezone"]:
        raise UserError("This computer's time zone is unknown. Give it with --timezone.")
    if not flags["offline"]:
        answer("host", "Broker", "127.0.0.1")


def _ask_for_place(flags: dict[str, Any], ask: bool) -> None:
    for name, way, most in (("latitude", "north", 90), ("longitude", "east", 180)):
        if flags[name] is None and not ask:
            raise UserError("--weather-service needs --latitude and --longitude.")
        if flags[name] is None:
            question = f"{name.title()}, in degrees {way}"
            flags[name] = click.prompt(question, type=click.FloatRange(-most, most))


def _meters(
    flags: dict[str, Any], entries: list[Entry], path: Path, survey: Survey
) -> tuple[list[MeterSource], list[dict[str, float]]]:
    """Return the meters as the daemon would load them, and what each makes of what was heard."""
    config = parse_config(config_text(flags, entries), path)
    return config.meter, [latest_values(meter, survey, config.home) for meter in config.meter]


def _write(path: Path, text: str, config: Config) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    click.echo(f"Wrote {path}, with days in the time zone {config.home.timezone}.")
    if not (config.weather_service or config.weather_forecast):
        click.echo("It has no weather forecast. `init --weather-service` uses Open-Meteo's.")
    click.echo("Next: `dayshape import FILE` for any history, `dayshape train`, `dayshape run`.")


def _listen(
    mqtt: Mqtt, home: Home, survey: Survey, path: Path, flags: dict[str, Any]
) -> list[Found]:
    keep_rejections_off_the_terminal()
    profiles = {name: load_profile(file) for name, file in profile_paths(path.parent).items()}
    seconds, lock = flags["seconds"], threading.Lock()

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
            meters = [found for found in heard if found.source.KIND == "meter"]
            names = {found.name for found in meters}
            all_heard = all({one, one.rpartition("=")[0]} & names for one in flags["meter"])
            has_main = any(is_main(f) and (f.device or f.is_tasmota_script) for f in meters)
            if seconds is not None or (
                all_heard and (has_main or flags["meter"] or flags["device"])
            ):
                break
            if round_ == 0:
                click.echo(
                    "No known meter yet. Waiting, since some report every five minutes.", err=True
                )
    finally:
        connection.stop()
    if survey.is_full:
        click.echo(f"The broker is busy: at most {MOST_TOPICS} topics were examined.", err=True)
    rows = [(f.source.KIND, f.device or "unknown", f.name, reads(f)) for f in heard]
    if rows:
        print_table(("Kind", "Device", "Topic", "Reads"), rows)
    else:
        click.echo(f"Heard {len(survey.topics)} topics, and recognised no device.", err=True)
    return heard
