"""What weather can read in °C, % and m/s. The units themselves are in `config.units`."""

from typing import Final

from dayshape.config.units import Quantity

# Past these, a value is a sensor's error code or is in another unit.
WEATHER_RANGES: Final[dict[Quantity, tuple[float, float]]] = {
    "temperature": (-70.0, 60.0),
    "humidity": (0.0, 105.0),
    "wind": (0.0, 75.0),
    "irradiance": (-20.0, 2000.0),
}
