"""What sources read, and the house load that follows, in words: for `init` and `check`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

import click

from dayshape.config.sources import MeterSource, Role

_FORMATS: Final = {
    "power": ("{:.1f} W", 1),
    "energy": ("total {:.3f} kWh", 1000),
    "energy_export": ("exported {:.3f} kWh", 1000),
    "energy_interval": ("{:.1f} Wh a report", 1),
    "temperature": ("{:.1f} °C", 1),
    "humidity": ("{:.0f} %", 1),
    "wind": ("wind {:.1f} m/s", 1),
    "irradiance": ("sun {:.0f} W/m²", 1),
}
# What a role's positive and its negative power mean.
_DIRECTIONS: Final[dict[Role, tuple[str, str]]] = {
    "grid": ("importing", "exporting"),
    "solar": ("generating", "drawing"),
    "battery": ("discharging", "charging"),
    "load": ("using", "giving back"),
    "exclude": ("using", "giving back"),
    "part": ("using", "giving back"),
}
# Meters that are read a moment apart disagree by this much.
_SLACK_W: Final = 50.0

# Each meter with its power, or None if it has shown none.
Powers = Sequence[tuple[MeterSource, float | None]]


def in_words(values: Mapping[str, float]) -> str:
    return ", ".join(
        text.format(values[key] / divisor)
        for key, (text, divisor) in _FORMATS.items()
        if key in values
    )


def show_house_load(powers: Powers, *, err: bool = False) -> None:
    """Print each meter's direction and the resulting load, so that a wrong sign is seen."""
    if powers:
        click.echo("\n".join(["", *_house_load_lines(powers)]), err=err)


def _house_load_lines(powers: Powers) -> Iterator[str]:
    roles = {meter.role for meter, _ in powers}
    supplies = ("load",) if "load" in roles else ("grid", "solar", "battery")
    signs: dict[str, int] = {**dict.fromkeys(supplies, 1), "exclude": -1}
    for meter, watts in powers:
        doing = "no power shown"
        if watts is not None:
            doing = f"{_DIRECTIONS[meter.role][watts < 0]} {abs(watts):.0f} W"
        if meter.role == "part":
            doing += ", inside house load and not added"
        elif meter.role == "exclude":
            doing += ", left out of house load"
        elif meter.role not in signs:
            doing += ", not added while the load meter reports"
        yield f"  {meter.role} {meter.name or meter.topic}: {doing}"

    counted = [(meter, watts) for meter, watts in powers if meter.role in signs]
    load_w = sum(signs[meter.role] * (watts or 0.0) for meter, watts in counted)
    unknown = " or ".join(meter.topic for meter, watts in counted if watts is None)
    if not roles & {"grid", "load"}:
        yield "House load: none, since no meter has the role grid or load."
    elif unknown:
        yield f"House load: not known yet, with no power from {unknown}."
    elif load_w < -_SLACK_W:
        hint = "" if roles & {"solar", "load"} else "If you have solar panels, add their meter. "
        yield f"House load: {load_w:.0f} W, and no house uses less than nothing."
        yield f"{hint}If a direction above is wrong, give that meter `invert: true`."
    else:
        yield f"House load: {load_w:.0f} W."
        if sum(watts or 0.0 for meter, watts in powers if meter.role == "part") > load_w + _SLACK_W:
            yield "Its parts use more than that. Is one of them outside the main meter?"


def keep_rejections_off_the_terminal() -> None:
    """These commands report rejections themselves, so Python need not print them as well."""
    logging.getLogger("dayshape.metering").addHandler(logging.NullHandler())
