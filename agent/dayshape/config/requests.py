"""A home's settings on their way to a child process, and back into a `Home` there."""

from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec

from dayshape.config.schema import Config, Home
from dayshape.config.tariff import Tariff
from dayshape.records.jobs import JobRequest

Request = TypeVar("Request", bound=JobRequest)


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


def home_of(request: JobRequest) -> Home:
    zone = ZoneInfo(request.timezone)
    return Home(name=request.home_name, timezone=zone, country=request.country)


def tariff_of(request: JobRequest) -> Tariff | None:
    if request.tariff is None:
        return None
    return msgspec.convert(request.tariff, Tariff, dec_hook=lambda kind, text: kind(text))
