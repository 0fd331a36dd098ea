"""One authenticated connection to Home Assistant's WebSocket API."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count, pairwise
from pathlib import Path
from typing import Any, Final

import msgspec
from websockets import ConnectionClosed, InvalidHandshake, InvalidStatus, WebSocketException
from websockets.sync.client import connect
from websockets.sync.connection import Connection

from dayshape.config.schema import HomeAssistant
from dayshape.errors import UserError
from dayshape.records.readings import DAY_S, HOUR_S

# The states of ten thousand entities take about 6 MiB.
MOST_MESSAGE_BYTES: Final = 32 * 1024 * 1024
CONNECT_TIMEOUT_S: Final = 10
ANSWER_TIMEOUT_S: Final = 120
_PIECE_S: Final = 365 * DAY_S
_STATISTICS: Final = "recorder/statistics_during_period"
_MAKE_A_TOKEN: Final = "Make a long-lived access token under Profile, Security in Home Assistant."

# The library's log would show each frame, and one of them holds the token.
_NO_LOG: Final = logging.Logger("websockets", logging.CRITICAL + 1)

Json = dict[str, Any]


class TokenError(UserError):
    """Trying again soon is no use, and may get this address banned."""


class RefusedError(UserError):
    """Home Assistant understood a command, and would not or could not carry it out."""

    def __init__(self, kind: str, error: Json) -> None:
        super().__init__(f"Home Assistant refused {kind}: {str(error.get('message'))[:200]}")
        self.code = error.get("code")


class Client:
    def __init__(self, socket: Connection) -> None:
        self._socket = socket
        self._ids = count(1)

    def send(self, kind: str, **fields: object) -> int:
        """Send a command, and return the id that its result and events will carry."""
        number = next(self._ids)
        self._socket.send(msgspec.json.encode({"id": number, "type": kind, **fields}), text=True)
        return number

    def receive(self, timeout_s: float) -> Json:
        """Return the next message, or raise TimeoutError."""
        message = self._socket.recv(timeout_s, decode=False)
        return msgspec.json.decode(message, type=Json)

    def ask(self, kind: str, **fields: object) -> Any:
        """Return a command's result. Not for use beside subscriptions, whose events it drops."""
        number = self.send(kind, **fields)
        while (reply := self.receive(ANSWER_TIMEOUT_S)).get("id") != number:
            pass
        if not reply.get("success"):
            raise RefusedError(kind, reply.get("error") or {})
        return reply.get("result")

    def statistics(
        self, entity: str, kind: str, period: str, since_s: float, until_s: float, **fields: object
    ) -> list[tuple[float, float, float]]:
        """Return each row's start, end, and `sum` or `mean`. There is no paging: ask in pieces."""
        edges_s = [*range(int(since_s // HOUR_S * HOUR_S), int(until_s), _PIECE_S), until_s]
        fields |= {"statistic_ids": [entity], "period": period, "types": [kind]}
        found = []
        for start, end in pairwise(datetime.fromtimestamp(s, UTC).isoformat() for s in edges_s):
            answer = self.ask(_STATISTICS, start_time=start, end_time=end, **fields)
            rows = (row for row in answer.get(entity, ()) if row.get(kind) is not None)
            found += [(row["start"] / 1000, row["end"] / 1000, row[kind]) for row in rows]
        return found


@contextmanager
def connected(settings: HomeAssistant) -> Iterator[Client]:
    """Yield a client once Home Assistant has fully started. Every failure is a UserError."""
    assert settings.url
    assert settings.token_file
    token = _read_token(settings.token_file)
    with _failures_in_words(settings.url), _open(settings.url) as socket:
        client = Client(socket)
        if client.receive(CONNECT_TIMEOUT_S).get("type") != "auth_required":
            raise InvalidHandshake("it did not ask for a token")
        socket.send(msgspec.json.encode({"type": "auth", "access_token": token}), text=True)
        if client.receive(CONNECT_TIMEOUT_S).get("type") != "auth_ok":
            raise TokenError(
                f"Home Assistant refused the token in {settings.token_file}. {_MAKE_A_TOKEN}"
            )
        # Until then its entities are missing, or show what they read before the restart.
        if client.ask("get_config").get("state") != "RUNNING":
            raise UserError("Home Assistant is still starting.")
        yield client


@contextmanager
def _failures_in_words(url: str) -> Iterator[None]:
    try:
        yield
    except (InvalidHandshake, msgspec.DecodeError, RecursionError) as error:
        # So says the Supervisor, or another proxy, while Home Assistant restarts.
        if isinstance(error, InvalidStatus) and (code := error.response.status_code) >= 500:
            raise UserError(f"Home Assistant at {url} cannot be reached: HTTP {code}.") from None
        raise UserError(
            f"{url} does not answer as Home Assistant does ({str(error)[:100]}). Give the address "
            "of its start page, such as http://homeassistant.local:8123."
        ) from None
    except ConnectionClosed:
        raise UserError(f"Home Assistant at {url} cannot be reached: it hung up.") from None
    except (OSError, ValueError, WebSocketException) as error:
        why = getattr(error, "strerror", None) or str(error)[:100] or "timed out"
        raise UserError(f"Home Assistant at {url} cannot be reached: {why}.") from None


def _open(url: str) -> Connection:
    """A ws address is taken as it is, for proxies that serve the API under another path."""
    return connect(
        url if url.startswith("ws") else f"ws{url[4:].rstrip('/')}/api/websocket",
        proxy=None,
        compression=None,
        open_timeout=CONNECT_TIMEOUT_S,
        close_timeout=1,
        max_size=MOST_MESSAGE_BYTES,
        logger=_NO_LOG,
    )


def _read_token(path: Path) -> str:
    try:
        token = path.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        # The path is left out: it may be the token itself, and this goes to `health`.
        raise UserError(
            f"Cannot read home_assistant.token_file: {error.strerror}. It takes the path of a "
            "file that holds the token."
        ) from None
    if not re.fullmatch(r"[\w.~+/=-]{1,4096}", token, re.ASCII):
        raise UserError(f"{path} must hold only the token, as UTF-8 text. {_MAKE_A_TOKEN}")
    return token
