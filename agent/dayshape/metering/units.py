"""Units as devices and people spell them, and their conversion to W, Wh, °C, % and m/s."""

from typing import Final

from dayshape.config.units import Conversion, Quantity, conversion, unit_mistake
from dayshape.errors import UserError

# Past these, a value is a sensor's error code or is in another unit.
WEATHER_RANGES: Final[dict[Quantity, tuple[float, float]]] = {
    "temperature": (-70.0, 60.0),
    "humidity": (0.0, 105.0),
    "wind": (0.0, 75.0),
}


def require_conversion(quantity: Quantity, unit: str, *, key: str) -> Conversion:
    """Return `(factor, offset)`: a value times the factor, plus the offset, is in our unit."""
    found = conversion(quantity, unit)
    if found is None:
        raise UserError(f"{key}: {unit_mistake(quantity, unit)}")
    return found


def watts_per(unit: str, *, key: str) -> float:
    return require_conversion("power", unit, key=key)[0]


def watt_hours_per(unit: str, *, key: str) -> float:
    return require_conversion("energy", unit, key=key)[0]
