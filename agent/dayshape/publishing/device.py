"""A home as a device, in the terms that Home Assistant and Homie share."""

import hashlib
import re
import unicodedata
from typing import Final, Literal, NamedTuple

from dayshape.records.forecasts import DEMAND_CLASSES


class Quantity(NamedTuple):
    key: str  # the field of `Summary`
    name: str
    group: Literal["forecast", "yesterday", "home"]
    datatype: Literal["float", "boolean", "string", "enum"] = "float"
    unit: str | None = None
    options: tuple[str, ...] = ()


QUANTITIES: Final = (
    Quantity("tomorrow_class", "Tomorrow's class", "forecast", "enum", options=DEMAND_CLASSES),
    Quantity("tomorrow_energy", "Tomorrow's energy", "forecast", unit="kWh"),
    Quantity("tomorrow_low", "Tomorrow's low estimate", "forecast", unit="kWh"),
    Quantity("tomorrow_high", "Tomorrow's high estimate", "forecast", unit="kWh"),
    Quantity("today_energy", "Today's expected total", "forecast", unit="kWh"),
    Quantity("today_remaining", "Today's remainder", "forecast", unit="kWh"),
    Quantity("curve", "Next 48 hours", "forecast", unit="kWh"),
    Quantity("yesterday_energy", "Yesterday's energy", "yesterday", unit="kWh"),
    Quantity("yesterday_pattern", "Yesterday's pattern", "yesterday", "string"),
    Quantity("unusual_day", "Unusual day", "yesterday", "boolean"),
    Quantity("unusual_reason", "Unusual day's reason", "yesterday", "string"),
    Quantity("base_load", "Base load", "yesterday", unit="W"),
    Quantity("forecast_error", "Forecast error", "home", unit="kWh"),
    Quantity("health", "Health", "home", "enum", options=("ok", "degraded")),
)


def device_name(home_name: str) -> str:
    return f"dayshape {home_name}"


def slug(home_name: str) -> str:
    """Return the device's name in lowercase ASCII letters, digits and single hyphens."""
    plain = unicodedata.normalize("NFKD", device_name(home_name).casefold())
    unaccented = "".join(letter for letter in plain if not unicodedata.combining(letter))
    return "-".join(re.findall("[a-z0-9]+", unaccented))


def device_id(home_name: str) -> str:
    """Return an id of its own for each name: where the slug loses anything, a hash follows."""
    readable = slug(home_name)
    if readable == f"dayshape-{home_name}":
        return readable
    return f"{readable}--{hashlib.sha256(home_name.encode()).hexdigest()[:12]}"
