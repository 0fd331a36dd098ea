"""Every key of the config file, apart from those of a source."""

from collections.abc import Container
from datetime import date
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from msgspec import Meta, field

from dayshape.config.sources import ForecastSource, MeterSource, Section, Source, WeatherSource
from dayshape.config.tariff import Tariff
from dayshape.errors import UserError

# A description is the remedy shown when a value is missing or wrong.
Port = Annotated[int, Meta(ge=1, le=65535, description="a port number from 1 to 65535")]
Host = Annotated[str, Meta(pattern=r"^[\w.:-]+\Z", description="a host name or an IP address")]
HomeName = Annotated[
    str,
    Meta(pattern=r"^[^/+#\x00-\x1f\x7f]{1,64}\Z", description="1 to 64 characters, no / + or #"),
]
TopicPrefix = Annotated[
    str, Meta(pattern=r"^[^+#\x00-\x1f\x7f]{1,128}\Z", description="a topic without + or #")
]
Country = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z]{2}(-\w{1,8})?\Z",
        description="a country code such as DE, or with its region such as DE-BY",
    ),
]
Latitude = Annotated[float, Meta(ge=-90, le=90, description="degrees north, from -90 to 90")]
Longitude = Annotated[float, Meta(ge=-180, le=180, description="degrees east, from -180 to 180")]
Url = Annotated[
    str, Meta(pattern=r"^https?://[!-~]{1,500}\Z", description="an address such as https://host/")
]
HomeAssistantUrl = Annotated[
    str,
    Meta(
        pattern=r"^(?!.*[@?#])(http|ws)s?://[!-~]{1,500}\Z",
        description="an address such as http://homeassistant.local:8123",
    ),
]


class HomeSettings(Section, frozen=True, kw_only=True):
    name: HomeName = "home"
    timezone: ZoneInfo
    country: Country | None = None
    latitude: Latitude | None = None
    longitude: Longitude | None = None


class Tls(Section, frozen=True, kw_only=True):
    ca_file: Path | None = None  # the system's authorities if left out
    cert_file: Path | None = None
    key_file: Path | None = None


class Mqtt(Section, frozen=True, kw_only=True):
    host: Host
    port: Port | None = None  # 1883, or 8883 with TLS
    username: str | None = None
    password_file: Path | None = None
    tls: bool | Tls = False
    mqtt5: bool = True  # false goes straight to 3.1.1


class Updates(Section, frozen=True, kw_only=True):
    public_key_file: Path | None = None
    # Left out, the gateway trains itself unless models come from elsewhere.
    train_nightly: bool | None = None

    @property
    def trains_here(self) -> bool:
        return self.public_key_file is None if self.train_nightly is None else self.train_nightly


class HomeAssistant(Section, frozen=True, kw_only=True):
    discovery: bool = True
    prefix: TopicPrefix = "homeassistant"
    url: HomeAssistantUrl | None = None  # for sources that name an entity
    token_file: Path | None = None


class Homie(Section, frozen=True, kw_only=True):
    enabled: bool = False
    prefix: TopicPrefix = "homie"


class WeatherService(Section, frozen=True, kw_only=True):
    name: Literal["open-meteo"]
    forecast_url: Url = "https://api.open-meteo.com/v1/forecast"
    archive_url: Url = "https://archive-api.open-meteo.com/v1/archive"


class Curve(Section, frozen=True, kw_only=True):
    step_minutes: Literal[15, 30, 60] = 30


class Web(Section, frozen=True, kw_only=True):
    host: Host = "127.0.0.1"
    port: Port = 8321
    token_file: Path | None = None
    trusted_proxy: Host | None = None  # the only address served, since it checks who is asking


class Fleet(Section, frozen=True, kw_only=True):
    share: bool = False
    share_absences: bool = False  # announced days away, past and to come
    # For `fleet collect`, which makes a folder for each id that it hears.
    max_homes: Annotated[int, Meta(ge=1, description="a number of homes, 1 or more")] = 10_000


class Config(Section, frozen=True, kw_only=True):
    home: HomeSettings
    state_dir: Path
    mqtt: Mqtt | None = None
    meter: list[MeterSource] = field(default_factory=list)
    weather: list[WeatherSource] = field(default_factory=list)
    weather_forecast: list[ForecastSource] = field(default_factory=list)
    weather_service: WeatherService | None = None
    curve: Curve = Curve()
    tariff: Tariff | None = None
    updates: Updates = Updates()
    home_assistant: HomeAssistant = HomeAssistant()
    homie: Homie = Homie()
    web: Web | None = None
    fleet: Fleet = Fleet()

    def entity_sources(self) -> list[Source]:
        return [one for one in (*self.meter, *self.weather, *self.weather_forecast) if one.entity]


def public_holidays(country: str | None) -> Container[date]:
    if country is None:
        return ()
    import holidays  # large, and the daemon never needs it

    code, _, region = country.upper().partition("-")
    try:
        return holidays.country_holidays(code, subdiv=region or None)
    except NotImplementedError:
        raise UserError(
            f"home.country: {country} has no calendar of holidays. Use a code such as GB, "
            "add a region as in GB-SCT, or leave the key out."
        ) from None
