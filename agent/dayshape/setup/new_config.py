"""The config that `init` is making, and the questions that every way of making one shares."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any, Final

import click
import msgspec

from dayshape.broker import connect
from dayshape.config.loading import parse_config
from dayshape.config.schema import Config, HomeAssistant, HomeAssistantUrl, public_holidays
from dayshape.errors import UserError

_HEAD: Final = """\
# dayshape's config. `dayshape check` validates it and shows what is being read.

# Days begin at midnight in this time zone. A country, such as DE, adds its holidays.
home: {home}

# History and models are kept here. A relative path starts from this file's folder.
state_dir: {state_dir}
"""
_HEADINGS: Final = {
    "meter": "Roles: grid, solar, battery, load (the house), part (within it), exclude (a car).",
    "weather": "Optional: outdoor weather.",
    "weather_forecast": "Optional: a weather forecast, from the broker or a weather entity.",
}
_EXAMPLES: Final = {
    "meter": "{device: tasmota, topic: tele/mains/SENSOR}",
    "weather": "{device: zigbee2mqtt, topic: zigbee2mqtt/garden}",
    "weather_forecast": "{device: open-meteo, topic: home/forecast}",
}
_NEEDS_NO_QUOTES: Final = re.compile(r"(?!null$)[a-z0-9][\w/.-]*", re.ASCII | re.IGNORECASE)


class Entry(msgspec.Struct):
    """One source. Those not in use are written as comments, to be switched on by hand."""

    kind: str
    keys: dict[str, object]
    remark: str
    in_use: bool = True


class NewConfig(msgspec.Struct):
    path: Path
    flags: dict[str, Any]  # those of `init`; answers fill in the ones that were left out
    may_ask: bool
    entries: list[Entry] = []
    more_lines: list[str] = []

    def link_home_assistant(self) -> HomeAssistant:
        url, token_file = self.flags["home_assistant"], self.flags["token_file"]
        if not token_file:
            raise UserError(
                "--home-assistant needs --token-file. Make a long-lived access token under "
                "Profile, Security in Home Assistant, and save it in a file."
            )
        try:
            msgspec.convert(url, HomeAssistantUrl)
        except msgspec.ValidationError:
            example = "http://homeassistant.local:8123"
            raise UserError(f"--home-assistant takes an address such as {example}.") from None
        self.more_lines.append(f"home_assistant: {as_yaml({'url': url, 'token_file': token_file})}")
        return HomeAssistant(url=url, token_file=Path(token_file))

    def settle_zone(self) -> None:
        named = os.environ.get("TZ", "").lstrip(":") or str(Path("/etc/localtime").resolve())
        zone = named.rpartition("zoneinfo/")[2]
        if not self._settle("timezone", "Time zone", None if zone.startswith("/") else zone):
            raise UserError("This computer's time zone is unknown. Give it with --timezone.")

    def settle_broker(self, likely_host: str | None) -> None:
        """Try the broker, and ask for a login if it wants one."""
        if not self.flags["offline"]:
            self._settle("host", "Broker", likely_host)
        while mqtt := self.load().mqtt:
            try:
                connect(mqtt, [], lambda *_: None).stop()
                return
            except UserError as error:
                if not (self.may_ask and "password" in str(error) and self._ask_for_login(error)):
                    raise

    def _ask_for_login(self, refusal: UserError) -> bool:
        if name := click.prompt(f"{refusal}\nUser name, or Enter to skip", "", show_default=False):
            file = self.path.absolute().with_suffix(".mqtt-password")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch(0o600)
            file.write_text(click.prompt("Password", hide_input=True), encoding="utf-8")
            self.flags |= {"username": name, "password_file": str(file)}
        return bool(name)

    def offer_weather_service(self) -> None:
        if self.may_ask and self.flags["weather_service"] is None:
            question = "Fetch weather from Open-Meteo? It is sent your home's place."
            try:
                self.flags["weather_service"] = click.confirm(question, False)
            except click.Abort:  # piped answers need not reach an optional question
                if sys.stdin.isatty():
                    raise
        self.settle_place()

    def settle_place(self) -> None:
        """Only the weather service needs it."""
        for flag, way, most in (("latitude", "north", 90), ("longitude", "east", 180)):
            question, degrees = f"{flag.title()}, in degrees {way}", click.FloatRange(-most, most)
            if self.flags["weather_service"] and self._settle(flag, question, type=degrees) is None:
                raise UserError("--weather-service needs --latitude and --longitude.")

    def _settle(self, flag: str, question: str, default: str | None = None, **how: Any) -> object:
        if self.flags[flag] in (None, ""):
            self.flags[flag] = click.prompt(question, default, **how) if self.may_ask else default
        return self.flags[flag]

    def load(self) -> Config:
        """Return the config so far as the daemon would load it, or raise its mistakes."""
        config = parse_config(self.text(), self.path)
        public_holidays(config.home.country)
        return config

    def write(self) -> Config:
        config = self.load()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(self.text(), encoding="utf-8")
        click.echo(f"Wrote {self.path}, with days in the time zone {config.home.timezone}.")
        return config

    def text(self) -> str:
        flags = self.flags
        home = {key: flags[key] for key in ("name", "timezone", "country", "latitude", "longitude")}
        state_dir = flags["state_dir"] and str(Path(flags["state_dir"]).expanduser().absolute())
        mqtt = {key: flags[key] for key in ("host", "port", "username", "password_file", "tls")}
        if flags["ca_file"]:
            mqtt["tls"] = {"ca_file": flags["ca_file"]}
        lines = [
            _HEAD.format(home=as_yaml(home), state_dir=as_yaml(state_dir or "state")),
            "# mqtt: {host: 127.0.0.1}" if flags["offline"] else f"mqtt: {as_yaml(mqtt)}",
            *self.more_lines,
        ]
        if flags["weather_service"]:
            server = (flags["weather_server"] or "").rstrip("/")
            urls = {f"{api}_url": f"{server}/v1/{api}" for api in ("forecast", "archive") if server}
            lines.append(f"weather_service: {as_yaml({'name': 'open-meteo', **urls})}")
        for kind, heading in _HEADINGS.items():
            listed = [_entry_text(entry) for entry in self.entries if entry.kind == kind]
            lines += ["", f"# {heading}", f"{kind}:", *(listed or [f"  # - {_EXAMPLES[kind]}"])]
        return "\n".join(lines) + "\n"


def _entry_text(entry: Entry) -> str:
    return f"  # {entry.remark}\n  {'' if entry.in_use else '# '}- {as_yaml(entry.keys)}"


def as_yaml(value: object) -> str:
    """Write a value on one line, less its unset keys. Anyone on the broker can choose a topic."""
    if isinstance(value, dict):
        given = [(key, one) for key, one in value.items() if one is not None and one is not False]
        return "{" + ", ".join(f"{key}: {as_yaml(one)}" for key, one in given) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_yaml, value)) + "]"
    if isinstance(value, str) and _NEEDS_NO_QUOTES.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=False)
