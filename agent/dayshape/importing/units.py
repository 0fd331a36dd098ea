"""A file's units in terms of those that the config knows."""

from typing import Final

from dayshape.config.units import UNITS, Quantity, conversion
from dayshape.errors import UserError
from dayshape.importing.series import Floats

METERED: Final[tuple[Quantity, ...]] = ("energy", "power")
WEATHER: Final[tuple[Quantity, ...]] = ("temperature", "humidity", "wind")


def units_of(quantities: tuple[Quantity, ...]) -> list[str]:
    return [unit for quantity in quantities for unit in UNITS[quantity]]


def known_unit(spelling: str) -> str | None:
    """Return the usual name of a unit, from any spelling that the config accepts."""
    for quantity, units in UNITS.items():
        if found := conversion(quantity, spelling):
            return next(unit for unit in units if units[unit] == found)
    return None


def quantity_of(unit: str) -> Quantity:
    return next(quantity for quantity, units in UNITS.items() if unit in units)


def convert(value: float, unit: str, to_unit: str) -> float:
    units = UNITS[quantity_of(unit)]
    return (value * units[unit][0] + units[unit][1] - units[to_unit][1]) / units[to_unit][0]


def to_base(values: Floats, unit: str) -> Floats:
    """Turn values into W, Wh, °C, % or m/s, in place."""
    factor, offset = UNITS[quantity_of(unit)][unit]
    values *= factor
    values += offset
    return values


def settle_unit(
    name: str,
    stated: str | None,
    given: tuple[str, ...],
    quantities: tuple[Quantity, ...],
    *,
    override: bool,
) -> str:
    """Return the unit of a column from what its file states and what --unit says."""
    offered = [unit for unit in given if quantity_of(unit) in quantities]
    if stated and not (override and len(offered) == 1):
        rivals = [unit for unit in offered if quantity_of(unit) == quantity_of(stated)]
        if rivals and stated not in rivals:
            raise UserError(
                f"{name!r} is in {stated}, but --unit says {rivals[0]}. Leave --unit out or, "
                "if the file is wrong, name the column too, as with --column."
            )
        return stated
    if len(offered) > 1:
        offered = [unit for unit in offered if quantity_of(unit) in METERED]
    if len(offered) != 1:
        choices = units_of(METERED if "energy" in quantities else quantities)
        raise UserError(
            f"it does not state the unit of {name!r}. Give --unit with one of {', '.join(choices)}."
        )
    return offered[0]
