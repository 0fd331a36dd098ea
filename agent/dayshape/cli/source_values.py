"""A source's values in words, for `init` and `check`."""

import logging
from collections.abc import Mapping
from typing import Final

_FORMATS: Final = {
    "power": ("{:.1f} W", 1),
    "energy": ("total {:.3f} kWh", 1000),
    "energy_export": ("exported {:.3f} kWh", 1000),
    "energy_interval": ("{:.1f} Wh a report", 1),
    "temperature": ("{:.1f} °C", 1),
    "humidity": ("{:.0f} %", 1),
    "wind": ("wind {:.1f} m/s", 1),
}


def in_words(values: Mapping[str, float]) -> str:
    return ", ".join(
        text.format(values[key] / divisor)
        for key, (text, divisor) in _FORMATS.items()
        if key in values
    )


def keep_rejections_off_the_terminal() -> None:
    """These commands report rejections themselves, so Python need not print them as well."""
    logging.getLogger("dayshape.metering").addHandler(logging.NullHandler())
