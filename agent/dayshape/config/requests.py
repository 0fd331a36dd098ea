"""A request on its way from the daemon to a child process, and the child's way to answer it."""

import sqlite3
import sys
from collections.abc import Callable
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec

from dayshape.config.schema import Config, HomeSettings
from dayshape.config.tariff import Tariff
from dayshape.errors import UserError
from dayshape.records.jobs import EXIT_UNREADABLE_HISTORY, JobRequest

Request = TypeVar("Request", bound=JobRequest)
Asked = TypeVar("Asked")


def request_for(kind: type[Request], config: Config, now_s: float, **own_fields: Any) -> Request:
    return kind(
        state_dir=str(config.state_dir),
        home_name=config.home.name,
        timezone=config.home.timezone.key,
        country=config.home.country,
        tariff=msgspec.to_builtins(config.tariff, enc_hook=str),
        now_s=now_s,
        **own_fields,
    )


def home_of(request: JobRequest) -> HomeSettings:
    zone = ZoneInfo(request.timezone)
    return HomeSettings(name=request.home_name, timezone=zone, country=request.country)


def tariff_of(request: JobRequest) -> Tariff | None:
    if request.tariff is None:
        return None
    return msgspec.convert(request.tariff, Tariff, dec_hook=_from_text)


def answer_request(kind: type[Asked], work: Callable[[Asked], object]) -> None:
    """Be a child of the daemon: write what `work` returns, or exit with one line that says why not.

    Bytes are written as they are, and anything else as JSON.
    """
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=kind, dec_hook=_from_text)
    try:
        answer = work(request)
    except (UserError, OSError) as error:
        sys.exit(str(error))
    except sqlite3.Error as error:
        print(f"the history cannot be used: {error}", file=sys.stderr)
        sys.exit(EXIT_UNREADABLE_HISTORY)
    sys.stdout.buffer.write(answer if isinstance(answer, bytes) else msgspec.json.encode(answer))


def _from_text(kind: type, text: str) -> object:
    return kind(text)  # a path or a zone
