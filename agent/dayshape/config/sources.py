"""The keys of a meter, weather or forecast source.

In a loaded config every `device` has been spelled out from its profile.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, ClassVar, Final, Literal
from zoneinfo import ZoneInfo

from msgspec import UNSET, Meta, Struct, UnsetType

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


SOURCE_LISTS: Final = ("meter", "weather", "weather_forecast")

Role = Literal["grid", "solar", "battery", "load", "exclude", "part"]
# Only these are told apart by name. The others are summed by role, whatever they are called.
NAMED_ROLES: Final = ("part", "exclude")
# Format 1 kept all the imports of a role under this one key.
FORMER_FILE_KEY: Final = "file"

# An entity's id serves as its topic. This one says whether Home Assistant is there: it has no
# dot, so no entity has this id.
LINK_TOPIC: Final = "Home Assistant"
FORECAST_SUFFIX: Final = "/forecast"

# Three phases of 100 A. Anything above is taken for an error code or a wrong unit.
DEFAULT_MAX_POWER_W: Final = 70_000.0

# A description is the remedy shown when a value is missing or wrong.
Topic = Annotated[
    str,
    Meta(
        pattern=r"^(?=[^\x00-\x1f\x7f]{1,256}\Z)((\+|[^/+#]*)/)*(\+|#|[^/+#]*)\Z",
        description="an MQTT topic, where + stands for a whole level and # for the last",
    ),
]
# An id with a colon is an external statistic, which has no live state.
Entity = Annotated[
    str,
    Meta(
        pattern=r"^[a-z0-9_]{1,64}[.:][a-z0-9_]{1,190}\Z",
        description="an entity's id in lower case, such as sensor.grid_power",
    ),
]
Field = Annotated[
    str, Meta(max_length=256, description="a JMESPath such as ENERGY.Power, up to 256 characters")
]
Seconds = Annotated[float, Meta(ge=1, le=86_400, description="seconds, from 1 to 86400")]
Watts = Annotated[float, Meta(ge=100, le=1e7, description="watts, from 100 to 10000000")]
Scale = Annotated[float, Meta(ge=-1e9, le=1e9, description="a factor such as 0.001 or -1")]
PartName = Annotated[
    str, Meta(pattern=r"^\w([\w .-]{0,30}\w)?\Z", description="a short name such as heat_pump")
]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Value(Section, frozen=True, kw_only=True):
    """Where one number is found, and what it means."""

    field: Field | None = None  # the whole payload if left out
    unit: str | None = None
    topic: Topic | None = None  # the source's if left out
    # Likewise. Unset, it stays out of the checksum that is stored with a counter's position.
    entity: Entity | UnsetType = UNSET
    scale: Scale = 1.0
    # Values of different parts are summed. Those of one part are alternatives.
    part: str = ""
    unit_field: Field | None = None
    unit_topic: Topic | None = None
    negative_when: Field | None = None

    @property
    def has_unit(self) -> bool:
        return bool(self.unit or self.unit_field or self.unit_topic)


# `false` switches off what a profile would read.
Values = Value | list[Value] | bool | None


class Time(Section, frozen=True, kw_only=True):
    field: Field
    timezone: ZoneInfo | None = None  # of times without an offset; the home's if left out
    offset_field: Field | None = None  # seconds ahead of UTC, given apart from the times


class Availability(Section, frozen=True, kw_only=True):
    topic: Topic


class Keepalive(Section, frozen=True, kw_only=True):
    topic: Topic
    payload: str = ""
    first_payload: str | None = None  # sent after each connect
    every_s: Seconds = 30.0


class Source(Section, frozen=True, kw_only=True):
    # The config's list that holds such sources, and what each of their value keys measures.
    KIND: ClassVar[str]
    QUANTITIES: ClassVar[dict[str, Quantity]]

    topic: Topic
    entity: Entity | None = None  # in place of `topic`, for a source in Home Assistant
    device: str | None = None
    time: Time | bool | None = None
    match: dict[str, str] = {}
    # The fields that separate devices on one topic. If several are heard, `match` must choose.
    told_apart_by: list[Field] = []
    partial: bool = False
    on_change: bool = False
    timeout_s: Seconds | None = None
    availability: list[Availability] | Availability | bool | None = None
    keepalive: Keepalive | bool | None = None

    def values(self, key: str) -> list[Value]:
        given: Values = getattr(self, key)
        return given if isinstance(given, list) else [given] if isinstance(given, Value) else []

    def availability_topics(self) -> list[str]:
        given = self.availability if isinstance(self.availability, list) else [self.availability]
        return [one.topic for one in given if isinstance(one, Availability)]


class MeterSource(Source, frozen=True, kw_only=True):
    KIND: ClassVar[str] = "meter"
    QUANTITIES: ClassVar[dict[str, Quantity]] = {
        "power": "power",
        "energy_export": "energy",
        "energy": "energy",
        "energy_interval": "energy",
    }

    role: Role = "grid"
    name: PartName | None = None  # a named part or excluded load is forecast apart
    power: Values = None
    energy: Values = None
    energy_export: Values = None
    energy_interval: Values = None
    counts_both_ways: bool = False  # `energy` rises with export too
    net_when: Field | None = None  # once this is true or not 0, `energy` falls with export
    invert: bool = False
    max_power_w: Watts = DEFAULT_MAX_POWER_W


class WeatherSource(Source, frozen=True, kw_only=True):
    KIND: ClassVar[str] = "weather"
    QUANTITIES: ClassVar[dict[str, Quantity]] = {
        "temperature": "temperature",
        "humidity": "humidity",
        "wind": "wind",
        "irradiance": "irradiance",
    }

    temperature: Values = None
    humidity: Values = None
    wind: Values = None
    irradiance: Values = None


class ForecastSource(WeatherSource, frozen=True, kw_only=True):
    KIND: ClassVar[str] = "weather_forecast"

    # A list of objects, one for each time. If left out, every field is a list.
    rows: Field | None = None


def is_external(entity: str) -> bool:
    """An external statistic, such as a utility's, has no state and arrives hours or days late."""
    return ":" in entity


def channel_prefix(role: str, part: str | None) -> str:
    return f"{role}:{part}/" if part and role in NAMED_ROLES else f"{role}/"


def live_channels(meters: Sequence[MeterSource]) -> list[str]:
    """Return each meter's channel. Its key is its topic, numbered where that is taken."""
    taken = Counter({f"{meter.role}/{FORMER_FILE_KEY}" for meter in meters})
    names = []
    for meter in meters:
        name = channel_prefix(meter.role, meter.name) + meter.topic
        taken[name] += 1
        names.append(name if taken[name] == 1 else f"{name}#{taken[name]}")
    return names
