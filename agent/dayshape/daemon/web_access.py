"""Who may read what the daemon serves. The page shows when a house is empty."""

import base64
import hmac
import ipaddress
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from dayshape.config.schema import Web
from dayshape.errors import UserError

LEAST_TOKEN_CHARACTERS: Final = 16
_MAKE_ONE: Final = "Make one with: python3 -c 'import secrets; print(secrets.token_urlsafe())'"


def required_token(settings: Web) -> bytes | None:
    """Return the token that requests must bring, or None where loopback is protection enough."""
    if settings.token_file:
        return _read_token(settings.token_file)
    if not is_loopback(settings.host):
        raise UserError(
            f"web.host: {settings.host} is open to other machines, and the page shows when the "
            f"house is empty. Use 127.0.0.1, or set web.token_file to a file with a token. "
            f"{_MAKE_ONE}"
        )
    return None


def is_loopback(host: str) -> bool:
    """A name is never looked up, since whoever runs its DNS would decide the answer."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_addressed_to_loopback(host_header: str) -> bool:
    """A web site that points its own name at 127.0.0.1 still has to send that name."""
    try:
        return is_loopback(urlsplit(f"//{host_header.strip()}").hostname or "")
    except ValueError:
        return False


def brings_token(authorization: str, token: bytes) -> bool:
    """Accept it as a bearer token, or as the password that a browser asks for."""
    scheme, _, credentials = authorization.partition(" ")
    given = credentials.strip().encode("latin-1")
    if scheme.lower() == "basic":
        try:
            given = base64.b64decode(given).partition(b":")[2]
        except ValueError:
            return False
    return scheme.lower() in ("basic", "bearer") and hmac.compare_digest(given, token)


def _read_token(path: Path) -> bytes:
    try:
        token = path.read_text("utf-8-sig").strip()
    except OSError as error:
        raise UserError(f"web.token_file: cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise UserError(f"web.token_file: save {path} as UTF-8 text.") from None
    if len(token) < LEAST_TOKEN_CHARACTERS or not token.isprintable():
        raise UserError(
            f"web.token_file: {path} must hold one line of at least {LEAST_TOKEN_CHARACTERS} "
            f"characters. {_MAKE_ONE}"
        )
    return token.encode()
