"""The units that a config or a payload may name."""

from typing import Final, Literal

Quantity = Literal["power", "energy", "temperature", "humidity", "wind", "irradiance"]
# A value times the first, plus the second, is in W, Wh, °C, %, m/s or W/m².
Conversion = tuple[float, float]

UNITS: Final[dict[Quantity, dict[str, Conversion]]] = {
    "power": {"W": (1, 0), "kW": (1e3, 0)},
    "energy": {"Wh": (1, 0), "kWh": (1e3, 0), "MWh": (1e6, 0), "Wmin": (1 / 60, 0)},
    "temperature": {"C": (1, 0), "F": (5 / 9, -160 / 9), "K": (1, -273.15)},
    "humidity": {"%": (1, 0)},
    "wind": {"m/s": (1, 0), "km/h": (1 / 3.6, 0), "mph": (0.44704, 0), "kn": (1852 / 3600, 0)},
    "irradiance": {"W/m2": (1, 0), "kW/m2": (1e3, 0)},
}
# Hardly any source uses another unit for these, so a config may leave it out.
USUAL_UNITS: Final[dict[Quantity, str]] = {"humidity": "%", "irradiance": "W/m2"}
_OTHER_SPELLINGS: Final = {
    "W": ("watt", "watts"),
    "kW": ("kilowatt", "kilowatts"),
    "C": ("°c", "ºc", "℃", "degc", "celsius"),
    "F": ("°f", "ºf", "℉", "degf", "fahrenheit"),
    "K": ("kelvin",),
    "%": ("pct", "percent", "%rh"),
    "m/s": ("ms", "mps"),
    "km/h": ("kmh", "kph"),
    "mph": ("mp/h", "mi/h"),
    "kn": ("kt", "knot", "knots"),
    "W/m2": ("w/m²", "w/m^2", "wm2", "wm-2"),
    "kW/m2": ("kw/m²",),
}
_BY_SPELLING: Final = {
    (quantity, spelling): found
    for quantity, units in UNITS.items()
    for name, found in units.items()
    for spelling in (name.lower(), *_OTHER_SPELLINGS.get(name, ()))
}


def conversion(quantity: Quantity, unit: str) -> Conversion | None:
    """Look a unit up in any letter case. None means that it does not measure `quantity`."""
    if unit.strip() == "mWh":  # a billionth of the MWh that it would be taken for
        return None
    return _BY_SPELLING.get((quantity, unit.replace(" ", "").lower()))


def unit_mistake(quantity: Quantity, unit: str) -> str:
    """Say why `conversion` found nothing, and what to write."""
    choices = ", ".join(UNITS[quantity])
    if quantity == "power" and conversion("energy", unit):
        return f"{unit} measures energy. Use one of {choices}, or `energy` for a running total."
    if quantity == "energy" and conversion("power", unit):
        return f"{unit} measures power. Use one of {choices}, or `power` for a momentary value."
    if unit.lower() in ("va", "kva"):
        return f"{unit} is apparent power, which overstates use. Read the meter's energy counter."
    return f"unknown unit {unit[:40]!r}. Use one of {choices}."
