"""The random id that tells a gateway from all the others in a fleet, and the key that proves it."""

import os
import re
from pathlib import Path
from typing import Final

from dayshape.errors import UserError
from dayshape.storage.files import write_atomically
from dayshape.storage.models import ModelStore

_FILE: Final = "gateway-id"
_KEY_FILE: Final = "gateway-key"


def is_gateway_id(text: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{32}", text) is not None


def stored_gateway_id(state_dir: Path) -> str | None:
    path = state_dir / _FILE
    if not path.exists():
        return None
    text = path.read_text("ascii", "replace").strip()
    if not is_gateway_id(text):
        raise UserError(
            f"{path} must hold this gateway's id, 32 hexadecimal digits. Put the id back, or "
            "delete the file to join the fleet as a new home."
        )
    return text


def gateway_id(state_dir: Path) -> str:
    """Return the id, which is generated the first time."""
    if known := stored_gateway_id(state_dir):
        return known
    with ModelStore(state_dir).locked():
        if not (state_dir / _FILE).exists():
            write_atomically(state_dir / _FILE, f"{os.urandom(16).hex()}\n".encode())
    return gateway_id(state_dir)


def gateway_key(state_dir: Path) -> bytes:
    """Return the private key. A new id gets a new one, so clones of a disk image share none."""
    path, own_id = state_dir / _KEY_FILE, gateway_id(state_dir)
    if path.exists():
        found = re.fullmatch(r"(\w{32}) ([0-9a-f]{64})\s*", path.read_text("ascii", "replace"))
        if not found:
            raise UserError(
                f"{path} is damaged. Put it back from a backup, or delete it and ask the fleet's "
                "operator to let this gateway's new key in."
            )
        if found[1] == own_id:
            return bytes.fromhex(found[2])
    key = os.urandom(32)
    write_atomically(path, f"{own_id} {key.hex()}\n".encode(), mode=0o600)
    return key
