"""The fleet server's config and broker, and its homes.

Each home is a folder, named by its gateway's id, with a config that any command can use.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

import msgspec
import yaml

from dayshape.broker import connect
from dayshape.config.loading import load_config, parse_config
from dayshape.config.schema import Config, Fleet, HomeSettings, Mqtt
from dayshape.config.sources import Section
from dayshape.config.yaml_file import read_file
from dayshape.errors import UserError
from dayshape.house.catalogue import StoredSource
from dayshape.publishing.topics import Message, Topics
from dayshape.records.sharing import MODEL_UPDATE, fleet_topic
from dayshape.storage.backup import is_damage
from dayshape.storage.files import write_atomically
from dayshape.storage.gateway_id import is_gateway_id
from dayshape.storage.history import HISTORY_FILE

HOME_CONFIG: Final = "dayshape.yaml"
KEY_FILE: Final = "gateway.pub"
LABEL_FILE: Final = "label"
HEARD_FILE: Final = "heard.json"
TRAINED_ON_FILE: Final = "trained-on"
MAX_LABEL_LENGTH: Final = 80
SHARED_CHANNEL: Final = "grid/file"
HOME_FAULTS: Final = (UserError, OSError, sqlite3.Error)


class ServerConfig(Section, frozen=True, kw_only=True):
    state_dir: Path
    mqtt: Mqtt | None = None
    fleet: Fleet = msgspec.field(default_factory=Fleet)
    home: HomeSettings | None = None  # its zone and country are those of `fleet forecast`


def load_server_config(path: Path) -> ServerConfig:
    if not path.exists():
        raise UserError(
            f"{path}: there is no such config file. Name yours with -c; a fleet server's needs "
            "only `state_dir` and `mqtt`."
        )
    return read_file(path, ServerConfig)


def config_of(folder: Path) -> Config:
    if not (folder / HOME_CONFIG).exists():
        raise UserError(f"{folder} has no {HOME_CONFIG}. If it is no home, move it away")
    return load_config(folder / HOME_CONFIG)


def explained(fault: Exception) -> str:
    """Word a home's fault for whoever runs the fleet."""
    if isinstance(fault, sqlite3.Error) and is_damage(fault):
        return (
            f"its history is damaged ({fault}). Move {HISTORY_FILE}* out of its folder, and "
            "`fleet collect` fetches it again"
        )
    return str(fault) if isinstance(fault, (*HOME_FAULTS, ValueError)) else repr(fault)


class LatestSummary(msgspec.Struct):
    """What is kept of a gateway's latest summary."""

    sent_s: int = 0
    faults: list[str] = []


def last_heard(folder: Path) -> LatestSummary:
    """The next summary replaces a file that is lost or damaged."""
    try:
        return msgspec.json.decode((folder / HEARD_FILE).read_bytes(), type=LatestSummary)
    except (FileNotFoundError, ValueError):
        return LatestSummary()


def note_heard(folder: Path, heard: LatestSummary) -> None:
    if heard != last_heard(folder):
        write_atomically(folder / HEARD_FILE, msgspec.json.encode(heard))


def shared_source() -> StoredSource:
    """House load may be net of unmetered solar, so it is judged as a grid meter is."""
    return StoredSource(id=0, kind="import", name="House load", role="grid", channel=SHARED_CHANNEL)


def label_of(folder: Path) -> str | None:
    if not (path := folder / LABEL_FILE).is_file():
        return None
    words = " ".join(path.read_text("utf-8-sig", "replace").split())
    return "".join(filter(str.isprintable, words))[:MAX_LABEL_LENGTH] or None


class FleetHomes:
    def __init__(self, state_dir: Path) -> None:
        self.root = state_dir / "homes"

    def folders(self) -> list[Path]:
        return sorted(path for path in self.root.glob("*") if path.is_dir())

    def required_folders(self) -> list[Path]:
        if not (folders := self.folders()):
            raise UserError(f"There are no homes in {self.root}. Gather some with `fleet collect`.")
        return folders

    def set_label(self, start_of_id: str, label: str) -> Path:
        found = [path for path in self.required_folders() if path.name.startswith(start_of_id)]
        found = [path for path in found if path.name == start_of_id] or found
        if len(found) != 1:
            raise UserError(
                f"{len(found)} homes have an id that begins with {start_of_id!r}. "
                "`dayshape fleet status` lists them."
            )
        if len(label) > MAX_LABEL_LENGTH or not label.isprintable():
            raise UserError(f"A label is one line of at most {MAX_LABEL_LENGTH} characters.")
        write_atomically(found[0] / LABEL_FILE, f"{label}\n".encode())
        return found[0]

    def folder_of(self, gateway_id: str) -> Path:
        """The only place where a gateway's text becomes part of a path."""
        if not is_gateway_id(gateway_id):
            raise UserError("its id is not 32 hexadecimal digits")
        return self.root / gateway_id

    def describe(self, gateway_id: str, timezone: str, country: str | None) -> None:
        """Check what a gateway says of itself, and write it down if it is news."""
        path = self.folder_of(gateway_id) / HOME_CONFIG
        home = {"name": gateway_id, "timezone": timezone}
        if country:
            home["country"] = country
        text = yaml.safe_dump({"home": home, "state_dir": "."})
        if path.exists() and path.read_bytes() == text.encode():
            return
        parse_config(text, Path("its summary"))
        self.root.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
        self.root.mkdir(mode=0o750, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, text.encode())


def update_topic(home: str) -> str:
    """`home` is a home's name or a gateway's id."""
    return fleet_topic(home, MODEL_UPDATE) if is_gateway_id(home) else Topics(home)[MODEL_UPDATE]


@contextmanager
def publisher(mqtt: Mqtt | None) -> Iterator[Callable[[str, bytes], None]]:
    """Yield a function of a topic and a payload, which returns once the broker has it.

    It is retained, so a gateway that is away gets the latest on its return.
    """
    if mqtt is None:
        raise UserError("mqtt: publishing needs this section, with the broker's `host`.")
    connection = connect(mqtt, [], lambda *_: None)
    try:
        yield lambda topic, payload: connection.deliver(Message(topic, payload))
    finally:
        connection.stop()
