"""The text of a new config file."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import click
from msgspec import Struct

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


class Entry(Struct):
    """One source. Those not in use are written as comments, to be switched on by hand."""

    kind: str
    keys: dict[str, object]
    remark: str
    in_use: bool


def wants_weather_service() -> bool:
    try:
        return click.confirm("Fetch weather from Open-Meteo? It is sent your home's place.", False)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        return False  # piped answers need not reach an optional question


def config_text(
    flags: Mapping[str, Any], entries: Sequence[Entry], **sections: Mapping[str, object] | None
) -> str:
    """Return the config for `init`'s flags. Empty `sections` are left out."""
    home = {key: flags[key] for key in ("name", "timezone", "country", "latitude", "longitude")}
    mqtt = {}
    if not flags["offline"]:
        mqtt = {key: flags[key] for key in ("host", "port", "username", "password_file", "tls")}
        if flags["ca_file"]:
            mqtt["tls"] = {"ca_file": flags["ca_file"]}
    state_dir = (
        str(Path(flags["state_dir"]).expanduser().absolute()) if flags["state_dir"] else "state"
    )
    if flags["weather_service"]:
        service = sections["weather_service"] = {"name": "open-meteo"}
        if server := flags["weather_server"]:
            for kind in ("forecast", "archive"):
                service[f"{kind}_url"] = f"{server.rstrip('/')}/v1/{kind}"
    lines = [
        "# dayshape's config. `dayshape check` validates it and shows what is being read.",
        "",
        "# Days begin at midnight in this time zone. A country, such as DE, adds its holidays.",
        f"home: {_flow(home)}",
        "",
        "# History and models are kept here. A relative path starts from this file's folder.",
        f"state_dir: {_flow(state_dir)}",
        "",
        f"mqtt: {_flow(mqtt)}" if mqtt else "# mqtt: {host: 127.0.0.1, port: 1883}",
        *(f"{name}: {_flow(keys)}" for name, keys in sections.items() if keys),
    ]
    for kind, heading in _HEADINGS.items():
        listed = [entry for entry in entries if entry.kind == kind]
        lines += ["", f"# {heading}", f"{kind}:"]
        for entry in listed:
            lines += [
                f"  # {entry.remark}",
                f"  {'' if entry.in_use else '# '}- {_flow(entry.keys)}",
            ]
        if not listed:
            lines.append(f"  # - {_EXAMPLES[kind]}")
    return "\n".join(lines) + "\n"


def _flow(value: object) -> str:
    """Write a value as one line of YAML. Anyone on the broker can choose a topic's text."""
    if isinstance(value, Mapping):
        given = [(key, one) for key, one in value.items() if one is not None and one is not False]
        return "{" + ", ".join(f"{key}: {_flow(one)}" for key, one in given) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    is_plain = isinstance(value, str) and value.isascii() and value[:1].isalnum()
    if (
        is_plain
        and str(value).lower() != "null"
        and all(c.isalnum() or c in "/._-" for c in str(value))
    ):
        return str(value)
    return json.dumps(value, ensure_ascii=False)
