"""Fill a new config from what Home Assistant knows: the home, and its Energy dashboard."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, Final
from urllib.parse import urlsplit

import click
from msgspec import Struct

from dayshape.config.schema import public_holidays
from dayshape.config.sources import is_external
from dayshape.errors import UserError
from dayshape.home_assistant.client import Client, Json, RefusedError, connected
from dayshape.records.readings import DAY_S
from dayshape.setup.new_config import Entry, NewConfig, as_yaml

_SET_IT_UP: Final = (
    "In Home Assistant, open Settings, Dashboards, Energy and add your grid connection."
)
# For each type of source: its role, the counters that add to house load, and those that take away.
# A battery's "from" is discharge in its total, and charge in its directions.
_TYPES: Final[dict[str, tuple[str, Sequence[str], Sequence[str]]]] = {
    "grid": ("grid", ["stat_energy_from"], ["stat_energy_to"]),
    "home": ("load", ["stat_energy_to"], []),
    "solar": ("solar", ["stat_energy_from"], []),
    "battery": ("battery", ["stat_energy_from"], ["stat_energy_to"]),
}
_BATTERY_DIRECTIONS: Final = (
    ["stat_energy_to_home", "stat_energy_to_grid"],
    ["stat_energy_from_grid", "stat_energy_from_solar"],
)
_HOURLY_FORECAST: Final = 2  # a bit of a weather entity's supported_features
# People leave a replaced meter on the dashboard, to keep its history.
_RETIRED_AFTER_S: Final = 14 * DAY_S


class Meter(Struct):
    role: str  # empty for a device that is not chosen
    energy: list[str]
    energy_export: list[str]
    power: list[str]
    # The rest is a device's.
    name: str | None = None  # fit for a config
    label: str = ""
    parent: str | None = None  # the counter whose total already contains this one's

    @property
    def counters(self) -> list[str]:
        return self.energy + self.energy_export


def fill_from_dashboard(new: NewConfig, now_s: float) -> list[Meter]:
    """Return the meters that are put to use. Flags overrule what Home Assistant says."""
    link = new.link_home_assistant()
    with connected(link) as client:
        known, preferences = client.ask("get_config"), read_preferences(client)
        states = {one["entity_id"]: one["attributes"] for one in client.ask("get_states")}
        sources = [one for one in preferences["energy_sources"] if one["type"] in _TYPES]
        meters = [meter for meter in map(_meter, sources) if meter.counters or meter.power]
        retired = _retired(client, meters, states, now_s)
    if not any(meter.role in ("grid", "load") for meter in meters):
        raise UserError(f"The Energy dashboard has no grid or home meter. {_SET_IT_UP}")
    new.flags |= {flag: one for flag, one in _home(known).items() if new.flags[flag] is None}
    try:
        new.settle_broker(urlsplit(link.url or "").hostname)  # nearly always the same machine
    except UserError as error:
        new.load()  # a mistake in the flags is no matter for later
        click.echo(f"{error}\nMend `mqtt` in the config, or no results will reach Home Assistant.")
    devices = list(_devices(preferences.get("device_consumption", []), states))
    if new.may_ask and devices and not (new.flags["part"] or new.flags["exclude"]):
        _ask_for_devices(devices)
    else:
        _choose(devices, new.flags["exclude"], new.flags["part"])
    meters = [*_joined(meters, retired), *sorted(devices, key=lambda one: one.role or "unused")]
    new.entries += [_entry(meter, retired) for meter in meters]
    new.offer_weather_service()
    new.entries += _weather_entries(states, in_use=not new.flags["weather_service"])
    new.more_lines += _tariff_lines(sources, known.get("currency"))
    return [meter for meter in meters if meter.role]


def read_preferences(client: Client) -> Any:
    try:
        return client.ask("energy/get_prefs")
    except RefusedError as error:
        if error.code not in ("not_found", "unknown_command"):
            raise
        raise UserError(f"The Energy dashboard is not set up. {_SET_IT_UP}") from None


def _home(known: Json) -> Json:
    try:
        public_holidays(country := known.get("country"))
    except UserError:
        country = None
    place = {key: round(known[key], 2) for key in ("latitude", "longitude")}
    return {"timezone": known["time_zone"], "country": country, **place}


def _flows(source: Json) -> list[Json]:
    """Older releases list the grid's counters and power sensors one level down."""
    return [source, *(f for key in ("flow_from", "flow_to", "power") for f in source.get(key, []))]


def _meter(source: Json) -> Meter:
    def named(keys: Sequence[str]) -> list[str]:
        return [flow[key] for flow in _flows(source) for key in keys if flow.get(key)]

    role, adding, taking = _TYPES[source["type"]]
    if role == "battery" and not named([*adding, *taking]):
        adding, taking = _BATTERY_DIRECTIONS
    return Meter(role, named(adding), named(taking), named(["stat_rate"]))


def _retired(client: Client, meters: list[Meter], states: Json, now_s: float) -> set[str]:
    """Return the counters that no integration provides any more, nor any utility."""
    counters = (one for meter in meters for one in meter.counters)
    absent = {one for one in counters if one not in states or states[one].get("restored")}
    since_s = now_s - _RETIRED_AFTER_S
    return {one for one in absent if not client.statistics(one, "sum", "day", since_s, now_s)}


def _joined(meters: list[Meter], retired: set[str]) -> list[Meter]:
    """Make one meter of the grid's tariffs and connections, and of a meter and its forerunners.

    Inverters and batteries stay apart, since each falls silent at its own times.
    """

    def is_retired(meter: Meter) -> bool:
        return bool(meter.counters) and set(meter.counters) <= retired

    joined: list[Meter] = []
    for meter in sorted(meters, key=is_retired):
        first = next((one for one in joined if one.role == meter.role), None)
        if first and (meter.role == "grid" or is_retired(meter)):
            first.energy += meter.energy
            first.energy_export += meter.energy_export
            first.power += [] if is_retired(meter) else meter.power
        else:
            joined.append(meter)
    return joined


def _entry(meter: Meter, retired: set[str]) -> Entry:
    # A source's own `entity` decides whether it is read live, or only from statistics.
    in_use = [one for one in meter.counters if one not in retired]
    first, *_ = *filter(is_external, in_use), *in_use, *meter.power, *meter.counters
    keys: dict[str, object] = {"entity": first, "role": meter.role or "part", "name": meter.name}
    for key in ("energy", "energy_export", "power"):
        values = [{"entity": entity} for entity in dict.fromkeys(getattr(meter, key))]
        keys[key] = values[0] if len(values) == 1 else values or None
    remark = meter.role.title() or "A device: make it a part, or exclude it"
    return Entry("meter", keys, f"{remark}.", bool(meter.role))


def _devices(listed: list[Json], states: Json) -> Iterator[Meter]:
    taken: set[str] = set()
    for number, one in enumerate(listed, 1):
        counter, power = one["stat_consumption"], [one["stat_rate"]] if one.get("stat_rate") else []
        bare = re.split("[.:]", counter)[-1]
        label = one.get("name") or states.get(counter, {}).get("friendly_name") or bare
        name = _slug(label) or _slug(bare)
        name = f"{name}_{number}" if name in taken else name
        taken.add(name)
        yield Meter("", [counter], [], power, name, label, one.get("included_in_stat"))


def _slug(label: str) -> str:
    plain = unicodedata.normalize("NFKC", label).lower()
    return "_".join(re.findall(r"[^\W_]+", plain))[:28].strip("_")


def _ask_for_devices(devices: list[Meter]) -> None:
    numbered = {str(number): one.energy[0] for number, one in enumerate(devices, 1)}
    for number, device in zip(numbered, devices, strict=True):
        click.echo(f"{number:>3}  {device.label} ({device.energy[0]})")

    def picked(question: str) -> list[str]:
        answer = click.prompt(f"{question} Numbers, or Enter for none", "", show_default=False)
        wishes = answer.replace(",", " ").split()
        return [numbered.get(wish) or _find(devices, wish).energy[0] for wish in wishes]

    while True:
        try:
            excluded = picked("Which are to be left out of house load, such as a car?")
            parts = picked("Which stay in it, and are also forecast apart, such as a heat pump?")
            return _choose(devices, excluded, parts)
        except UserError as error:
            click.echo(error)


def _choose(devices: list[Meter], excluded: Sequence[str], parts: Sequence[str]) -> None:
    """Give each device its role, unless some energy would then count twice."""
    by_counter = {device.energy[0]: device for device in devices}
    roles = {_find(devices, wish).energy[0]: "exclude" for wish in excluded}
    for part in (_find(devices, wish) for wish in parts):
        if roles.setdefault(part.energy[0], "part") != "part":
            raise UserError(f"{part.name} cannot be both a part and excluded. Choose one.")
    for counter, device in by_counter.items():
        device.role, above = roles.get(counter, ""), device
        # Bounded, since nothing keeps a dashboard from holding a circle.
        for _ in devices if device.role else ():
            above = by_counter.get(above.parent or "", above)
            if above is not device and above.energy[0] in roles:
                raise UserError(
                    f"{above.name} already contains {device.name}, which would count twice. "
                    "Choose one of them."
                )


def _find(devices: list[Meter], wish: str) -> Meter:
    """Return the device that a user means, by its id or name in any spelling."""
    found = [one for one in devices if wish.strip().lower() in one.energy]
    found = found or [one for one in devices if _slug(wish) in (one.name, _slug(one.label))]
    if len(found) != 1:
        listed = ", ".join(f"{one.name} ({one.energy[0]})" for one in devices) or "none"
        how = "several devices" if found else "no device"
        raise UserError(f"The Energy dashboard has {how} {wish[:60]!r}. It lists: {listed}.")
    return found[0]


def _weather_entries(states: Json, *, in_use: bool) -> Iterator[Entry]:
    stations = (one for one in sorted(states) if one.startswith("weather."))
    hourly = [e for e in stations if states[e].get("supported_features", 0) & _HOURLY_FORECAST]
    for kind in ("weather", "weather_forecast") if hourly else ():
        yield Entry(kind, {"entity": hourly[0]}, "Home Assistant's own.", in_use)


def _tariff_lines(sources: list[Json], currency: str | None) -> list[str]:
    """A price is written only where the whole grid has that one: nothing says when each applies."""
    flows = [flow for source in sources if source["type"] == "grid" for flow in _flows(source)]
    prices = {
        "import": {one.get("number_energy_price") for one in flows if one.get("stat_energy_from")},
        "export": {
            one.get("number_energy_price_export" if "type" in one else "number_energy_price")
            for one in flows
            if one.get("stat_energy_to")
        },
    }
    tariff = {"currency": currency} | {key: p.pop() for key, p in prices.items() if len(p) == 1}
    if tariff.get("import") is None:
        return [f"# tariff: {as_yaml({'currency': currency, 'import': 0.3})}"]
    return [f"tariff: {as_yaml(tariff)}"]
