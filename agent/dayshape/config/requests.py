"""A request on its way from the daemon to a child process, and the child's way to answer it."""

import sqlite3
import sys
from collections.abc import Callable
from datetime import date, datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from dayshape.config.schema import Config, HomeSettings
from dayshape.config.tariff import Tariff
from dayshape.errors import UserError
from dayshape.records.jobs import EXIT_UNREADABLE_HISTORY
from dayshape.records.results import Forecast


class JobRequest(msgspec.Struct, kw_only=True):
    """What every child that works on a home is told."""

    state_dir: Path
    home: HomeSettings
    tariff: Tariff | None = None
    now_s: float

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self.now_s, self.home.timezone)


class AnalysisRequest(JobRequest, kw_only=True):
    # The finished days to report on, both included.
    first_day: date
    last_day: date


class PageRequest(JobRequest, kw_only=True):
    problems: tuple[str, ...] = ()  # those in `health`


class ChartRequest(JobRequest, kw_only=True):
    today: Forecast
    tomorrow: Forecast


class UpdateRequest(JobRequest, kw_only=True):
    model: bytes | None  # None to train one


Request = TypeVar("Request", bound=JobRequest)
Asked = TypeVar("Asked")


def request_for(kind: type[Request], config: Config, now_s: float, **own: Any) -> Request:
    return kind(
        state_dir=config.state_dir, home=config.home, tariff=config.tariff, now_s=now_s, **own
    )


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
