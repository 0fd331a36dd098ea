"""The fleet server's config, and its homes: a folder each, on which every command works."""

import sqlite3
from pathlib import Path
from typing import Final

import yaml
from msgspec import field

from dayshape.config.loading import parse_config
from dayshape.config.schema import Fleet, Home, Mqtt
from dayshape.config.sources import Section
from dayshape.config.yaml_file import read_file
from dayshape.errors import UserError
from dayshape.storage.backup import is_damage
from dayshape.storage.files import write_atomically
from dayshape.storage.gateway_id import is_gateway_id
from dayshape.storage.history import HISTORY_FILE

HOME_CONFIG: Final = "dayshape.yaml"


class ServerConfig(Section, frozen=True, kw_only=True):
    state_dir: Path
    mqtt: Mqtt | None = None
    fleet: Fleet = field(default_factory=Fleet)
    home: Home | None = None  # every other config has one, so it is allowed and ignored


def load_server_config(path: Path) -> ServerConfig:
    if not path.exists():
        raise UserError(
            f"{path}: there is no such config file. Name yours with -c; a fleet server's needs "
            "only `state_dir` and `mqtt`."
        )
    return read_file(path, ServerConfig)


def explained(fault: Exception) -> str:
    """Word a home's fault for whoever runs the fleet."""
    if isinstance(fault, sqlite3.Error) and is_damage(fault):
        return (
            f"its history is damaged ({fault}). Move {HISTORY_FILE}* out of its folder, and "
            "`fleet collect` fetches it again"
        )
    is_worded = isinstance(fault, UserError | OSError | ValueError | sqlite3.Error)
    return str(fault) if is_worded else repr(fault)


class FleetHomes:
    def __init__(self, state_dir: Path) -> None:
        self.root = state_dir / "homes"

    def folders(self) -> list[Path]:
        return sorted(path for path in self.root.glob("*") if path.is_dir())

    def folder_of(self, gateway_id: str) -> Path:
        """The only place where a gateway's text becomes part of a path."""
        if not is_gateway_id(gateway_id):
            raise UserError("its id is not 32 hexadecimal digits")
        return self.root / gateway_id

    def describe(self, gateway_id: str, timezone: str, country: str | None) -> None:
        """Check what a gateway says of itself, and write it down if it is news."""
        path = self.folder_of(gateway_id) / HOME_CONFIG
        home = {"name": gateway_id, "timezone": timezone} | (
            {"country": country} if country else {}
        )
        text = yaml.safe_dump({"home": home, "state_dir": "."})
        if path.exists() and path.read_bytes() == text.encode():
            return
        parse_config(text, Path("its summary"))
        self.root.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
        self.root.mkdir(mode=0o750, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, text.encode())
