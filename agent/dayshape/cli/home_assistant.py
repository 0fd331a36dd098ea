"""`dayshape init --home-assistant`, and `home-assistant remove`, which undoes the discovery."""

import threading
import time
from datetime import datetime
from pathlib import Path
from typing import Any, Final
from urllib.parse import urlsplit

import click
import msgspec

from dayshape.broker import connect
from dayshape.cli.config_text import Entry, config_text, wants_weather_service
from dayshape.cli.options import config_option, print_table, progress
from dayshape.config.countries import public_holidays
from dayshape.config.loading import parse_config
from dayshape.config.schema import Config, HomeAssistant, HomeAssistantUrl
from dayshape.errors import UserError
from dayshape.home_assistant.client import connected
from dayshape.home_assistant.dashboard import Dashboard, Device, read_dashboard
from dayshape.records.readings import BATTERY, DAY_S, GRID, HOUSE, SLOT_S, SOLAR


def write_config(path: Path, flags: dict[str, Any], ask: bool) -> None:
    """`flags` are those of `init`. Any that are given overrule what Home Assistant says."""
    link = _link(flags)
    with connected(link) as client:
        known = client.ask("get_config")
        dashboard = read_dashboard(client, time.time())
    flags |= {key: one for key, one in _home(known).items() if flags[key] is None}
    if not flags["offline"]:
        # Its broker is nearly always on the same machine.
        _settle_broker(path, flags, ask, urlsplit(link.url or "").hostname)
    parts, excluded = _chosen_devices(dashboard, flags, ask)
    meters = [*dashboard.meters, *dashboard.device_meters(parts, excluded)]
    entries = [Entry("meter", dashboard.keys(one), f"{one.role.title()}.", True) for one in meters]
    entries += [
        Entry("meter", dashboard.keys(one), "A device: make it a part, or exclude it.", False)
        for device in dashboard.devices
        if device not in (*parts, *excluded)
        for one in dashboard.device_meters([device], [])
    ]
    if flags["weather_service"] is None:
        flags["weather_service"] = ask and wants_weather_service()
    if entity := dashboard.weather_entity:
        entries += [
            Entry(kind, {"entity": entity}, "Home Assistant's own.", not flags["weather_service"])
            for kind in ("weather", "weather_forecast")
        ]
    tariff = {"currency": known.get("currency"), **dashboard.prices}
    text = config_text(
        flags,
        entries,
        home_assistant={"url": link.url, "token_file": str(link.token_file)},
        tariff=tariff if "import" in tariff else None,
    )
    if "import" not in tariff and str(tariff["currency"]).isalpha():
        text += f"\n# tariff: {{currency: {tariff['currency']}, import: 0.30}}\n"
    config = parse_config(text, path)
    public_holidays(config.home.country)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    print_table(
        ("Role", "Adds", "Takes away"),
        [
            (
                f"{one.role} {one.name or ''}",
                ", ".join(one.energy or one.power),
                ", ".join(one.energy_export),
            )
            for one in meters
        ],
    )
    click.echo(f"Wrote {path}, with days in the time zone {config.home.timezone}.")
    _first_results(config, dashboard)
    click.echo("Next: `dayshape run`.")


def _link(flags: dict[str, Any]) -> HomeAssistant:
    if not flags["token_file"]:
        raise UserError(
            "--home-assistant needs --token-file. Make a long-lived access token under Profile, "
            "Security in Home Assistant, and save it in a file."
        )
    try:
        url = msgspec.convert(flags["home_assistant"], HomeAssistantUrl)
    except msgspec.ValidationError:
        raise UserError(
            "--home-assistant takes an address such as http://homeassistant.local:8123."
        ) from None
    return HomeAssistant(url=url, token_file=Path(flags["token_file"]))


def _home(known: dict[str, Any]) -> dict[str, object]:
    try:
        public_holidays(country := known.get("country"))
    except UserError:
        country = None
    place = {key: round(known[key], 2) for key in ("latitude", "longitude")}
    return {"timezone": known["time_zone"], "country": country, **place}


def _settle_broker(path: Path, flags: dict[str, Any], ask: bool, likely_host: str | None) -> None:
    """Try the broker, whose address and login Home Assistant does not give away."""
    if not flags["host"]:
        question = "Broker, for the results"
        flags["host"] = click.prompt(question, likely_host) if ask else likely_host
    while mqtt := parse_config(config_text(flags, []), path).mqtt:
        try:
            connect(mqtt, [], lambda *_: None).stop()
            return
        except UserError as error:
            click.echo(error)
            wants_login = ask and "password" in str(error)
        name = wants_login and click.prompt("User name, or Enter to skip", "", show_default=False)
        if not name:
            click.echo("Mend `mqtt` in the config, or no results will reach Home Assistant.")
            return
        password_file = path.absolute().with_suffix(".mqtt-password")
        password_file.parent.mkdir(parents=True, exist_ok=True)
        password_file.touch(0o600)
        password_file.write_text(click.prompt("Password", hide_input=True), encoding="utf-8")
        flags |= {"username": name, "password_file": str(password_file)}


def _chosen_devices(
    dashboard: Dashboard, flags: dict[str, Any], ask: bool
) -> tuple[list[Device], list[Device]]:
    if flags["part"] or flags["exclude"] or not (ask and dashboard.devices):
        return list(map(dashboard.find, flags["part"])), list(map(dashboard.find, flags["exclude"]))
    numbered = {str(number): one for number, one in enumerate(dashboard.devices, 1)}
    print_table(
        (">", "Device", "Statistic"), [(n, d.label, d.statistic) for n, d in numbered.items()]
    )

    def picked(question: str) -> list[Device]:
        answer = click.prompt(f"{question} Numbers, or Enter for none", "", show_default=False)
        return [
            numbered.get(one) or dashboard.find(one) for one in answer.replace(",", " ").split()
        ]

    while True:
        try:
            excluded = picked("Which are to be left out of house load, such as a car?")
            parts = picked("Which stay in it, and are also forecast apart, such as a heat pump?")
            dashboard.device_meters(parts, excluded)
        except UserError as error:
            click.echo(error)
        else:
            return parts, excluded


def _first_results(config: Config, dashboard: Dashboard) -> None:
    """Import the statistics, train, and show what came of it."""
    from dayshape.cli import forecast, train
    from dayshape.cli.weather import fetch_after_import
    from dayshape.home_assistant.revision import revise_past
    from dayshape.home_assistant.statistics import catch_up

    if revised := revise_past(config, dashboard, time.time()):
        click.echo(f"The stored past now follows the change to {', '.join(revised)}.")
    with progress("Importing statistics") as advance:
        notes = catch_up(config, time.time(), advance)
    for note in notes:
        click.echo(note)
    if not _show_house_load(config):
        click.echo("There is no history yet. The first forecast comes after a full day.")
        return
    fetch_after_import(config)
    context = click.get_current_context()
    # The config and the history stand by now, and the daemon tries each of these again.
    for step, options in ((train.command, {"nightly": True}), (forecast.command, {})):
        try:
            context.invoke(step, config=config, **options)
        except UserError as error:
            click.echo(error)
        click.echo()


def _show_house_load(config: Config) -> bool:
    """Print the sums behind house load, where a wrong sign shows. Say whether there is any."""
    from dayshape.analysis.slots import house_slots, known_span_s
    from dayshape.storage.history import read_history

    with read_history(config.state_dir) as history:
        if (span_s := known_span_s(history)) is None:
            return False
        count = (span_s[1] - span_s[0]) // SLOT_S + 1
        named = {"grid, net": GRID, "solar": SOLAR, "battery, net": BATTERY, **history.parts()}
        rows = []
        for name, series in {**named, "house load": HOUSE}.items():
            wh, covered_s, bridged_wh, bridged_s, _ = house_slots(history, span_s[0], count, series)
            if days := float((covered_s + bridged_s).sum(dtype=float)) / DAY_S:
                kwh = float((wh + bridged_wh).sum(dtype=float)) / 1000
                rows.append((name, f"{days:,.1f}", f"{kwh:,.1f}", f"{kwh / days:.2f}"))
        problems = history.problems()
    first, last = (datetime.fromtimestamp(one, config.home.timezone).date() for one in span_s)
    print_table(("", ">Days", ">kWh", ">kWh a day"), rows, f"From {first} to {last}")
    for problem in problems:
        click.echo(problem)
    return True


_CONFIRMATION_S: Final = 5


@click.group()
def command() -> None:
    """Manage the device in Home Assistant."""


@command.command()
@config_option
def remove(config: Config) -> None:
    """Remove the device and its entities from Home Assistant."""
    from dayshape.publishing.sensors import device_name

    device = f'"{device_name(config.home.name)}"'
    if clear_discovery(config, _CONFIRMATION_S):
        click.echo(f"Removed {device} from Home Assistant.")
    else:
        click.echo(f"The broker held no device {device}. If Home Assistant had one, it is gone.")
    if config.home_assistant.discovery:
        click.echo(
            "The daemon will announce it again. To keep it away, set "
            "`home_assistant: {discovery: false}` and restart the daemon."
        )


def clear_discovery(config: Config, timeout_s: float) -> bool:
    """Return whether the broker held the device."""
    from dayshape.broker import connect
    from dayshape.publishing.discovery import discovery_topic
    from dayshape.publishing.topics import Message

    if config.mqtt is None:
        raise UserError("mqtt: `home-assistant remove` needs this section, to reach the broker.")
    topic = discovery_topic(config.home_assistant.prefix, config.home.name)
    was_announced, is_cleared = threading.Event(), threading.Event()
    # A broker drops a forbidden message in silence, so wait to hear ours come back.
    connection = connect(
        config.mqtt,
        [topic],
        lambda _t, payload, _r: (was_announced if payload else is_cleared).set(),
    )
    try:
        connection.publish(Message(topic, b""))
        if not is_cleared.wait(timeout_s):
            raise UserError(
                f"The broker did not confirm the removal. Let mqtt.username read and write {topic}."
            )
    finally:
        connection.stop()
    return was_announced.is_set()
