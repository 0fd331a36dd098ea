"""The keys of a meter, weather or forecast source."""

from typing import Final, Literal

from msgspec import Struct

Role = Literal["grid", "solar", "battery", "load", "exclude"]

# Three phases of 100 A. Anything above is taken for an error code or a wrong unit.
DEFAULT_MAX_POWER_W: Final = 70_000.0


class Value(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    field: str | None = None
    unit: str | None = None


class Source(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    topic: str
    device: str | None = None
    time: Value | None = None


class MeterSource(Source, frozen=True, kw_only=True):
    role: Role = "grid"
    power: Value | None = None
    energy: Value | None = None
    energy_export: Value | None = None


class WeatherSource(Source, frozen=True, kw_only=True):
    temperature: Value | None = None
    humidity: Value | None = None
    wind: Value | None = None


class ForecastSource(WeatherSource, frozen=True, kw_only=True):
    pass
