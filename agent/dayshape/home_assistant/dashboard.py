"""What Home Assistant knows of the home, and its Energy dashboard as the keys of sources."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Final

from dayshape.config.entities import is_external
from dayshape.errors import UserError
from dayshape.home_assistant.client import Client, RefusedError
from dayshape.home_assistant.entities import is_counting
from dayshape.records.readings import DAY_S

SET_IT_UP: Final = (
    "In Home Assistant, open Settings, Dashboards, Energy and add your grid connection."
)
# For each kind of source: its role, the counters that add to house load, and those that take away.
# A battery's "from" is discharge in its total, and charge in its directions.
_KINDS: Final[dict[str, tuple[str, Sequence[str], Sequence[str]]]] = {
    "grid": ("grid", ("stat_energy_from",), ("stat_energy_to",)),
    "home": ("load", ("stat_energy_to",), ()),
    "solar": ("solar", ("stat_energy_from",), ()),
    "battery": ("battery", ("stat_energy_from",), ("stat_energy_to",)),
}
_BATTERY_DIRECTIONS: Final = (
    ("stat_energy_to_home", "stat_energy_to_grid"),
    ("stat_energy_from_grid", "stat_energy_from_solar"),
)
_HOURLY_FORECAST: Final = 2  # a bit of a weather entity's supported_features
# People leave a replaced meter on the dashboard, to keep its history.
_RETIRED_AFTER_S: Final = 14 * DAY_S


@dataclass
class Meter:
    role: str
    energy: list[str]
    energy_export: list[str] = field(default_factory=list)
    power: list[str] = field(default_factory=list)
    name: str | None = None

    @property
    def counters(self) -> list[str]:
        return self.energy + self.energy_export


@dataclass(frozen=True)
class Device:
    statistic: str
    label: str
    name: str  # fit for a config
    power: str | None
    parent: str | None  # the device whose total already contains this one's


@dataclass
class Dashboard:
    meters: list[Meter]
    devices: list[Device]
    # Fixed prices by `import` and `export`, where the whole grid has one.
    prices: dict[str, float]
    weather_entity: str | None
    retired: set[str]
    counters: set[str]  # every counter that has a value now, on the dashboard or not

    def keys(self, meter: Meter) -> dict[str, object]:
        """Return a meter as a config has it. Its `entity` decides whether it is read live."""
        in_use = [one for one in meter.counters if one not in self.retired]
        first = next(iter([*filter(is_external, in_use), *in_use, *meter.power, *meter.counters]))
        keys: dict[str, object] = {"entity": first, "role": meter.role, "name": meter.name}
        for key in ("energy", "energy_export", "power"):
            values = [{"entity": entity} for entity in getattr(meter, key)]
            keys[key] = values[0] if len(values) == 1 else values or None
        return keys

    def find(self, wish: str) -> Device:
        """Return the device that a user means, by its id or name in any spelling."""
        found = [one for one in self.devices if wish.strip().lower() == one.statistic] or [
            one for one in self.devices if _slug(wish) in (one.name, _slug(one.label))
        ]
        if len(found) != 1:
            listed = ", ".join(f"{one.name} ({one.statistic})" for one in self.devices) or "none"
            how = "several devices" if found else "no device"
            raise UserError(f"The Energy dashboard has {how} {wish[:60]!r}. It lists: {listed}.")
        return found[0]

    def device_meters(self, parts: Sequence[Device], excluded: Sequence[Device]) -> list[Meter]:
        if both := set(parts) & set(excluded):
            raise UserError(f"{both.pop().name} cannot be both a part and excluded. Choose one.")
        chosen = {one.statistic: one for one in (*excluded, *parts)}
        parents = {one.statistic: one.parent for one in self.devices}
        for device in chosen.values():
            above = device.parent
            for _ in parents:  # bounded, since nothing keeps a dashboard from holding a circle
                if above in chosen and above != device.statistic:
                    raise UserError(
                        f"{chosen[above].name} already contains {device.name}, which would count "
                        "twice. Choose one of them."
                    )
                above = parents.get(above or "")
        return [
            Meter(
                "exclude" if one in excluded else "part",
                [one.statistic],
                power=[one.power] if one.power else [],
                name=one.name,
            )
            for one in chosen.values()
        ]


def read_preferences(client: Client) -> dict[str, Any]:
    try:
        preferences: dict[str, Any] = client.ask("energy/get_prefs")
    except RefusedError as error:
        if error.code not in ("not_found", "unknown_command"):
            raise
        raise UserError(f"The Energy dashboard is not set up. {SET_IT_UP}") from None
    return preferences


def read_dashboard(client: Client, now_s: float) -> Dashboard:
    preferences = read_preferences(client)
    every = client.ask("get_states")
    states = {one["entity_id"]: one["attributes"] for one in every}
    counters = {one["entity_id"] for one in every if is_counting(one["state"], one["attributes"])}
    sources = preferences["energy_sources"]
    meters = [meter for meter in map(_meter, sources) if meter and (meter.counters or meter.power)]
    if not any(meter.role in ("grid", "load") for meter in meters):
        raise UserError(f"The Energy dashboard has no grid or home meter. {SET_IT_UP}")
    # `restored` marks an entity that no integration provides any more.
    absent = {
        one
        for meter in meters
        for one in meter.counters
        if states.get(one, {"restored": True}).get("restored")
    }
    recent = absent and client.ask(
        "recorder/statistics_during_period",
        start_time=datetime.fromtimestamp(now_s - _RETIRED_AFTER_S, UTC).isoformat(),
        statistic_ids=sorted(absent),
        period="day",
        types=["sum"],
    )
    retired = absent - set(recent)
    weather = (
        entity
        for entity, attributes in sorted(states.items())
        if entity.startswith("weather.")
        and attributes.get("supported_features", 0) & _HOURLY_FORECAST
    )
    devices = list(_devices(preferences.get("device_consumption", []), states))
    return Dashboard(
        _joined(meters, retired), devices, _prices(sources), next(weather, None), retired, counters
    )


def _meter(source: dict[str, Any]) -> Meter | None:
    if source["type"] not in _KINDS:
        return None
    role, adding, taking = _KINDS[source["type"]]
    # Older releases list the grid's counters and power sensors one level down.
    places = [
        source,
        *(one for key in ("flow_from", "flow_to", "power") for one in source.get(key, [])),
    ]

    def named(keys: Sequence[str]) -> list[str]:
        return [place[key] for place in places for key in keys if place.get(key)]

    if role == "battery" and not named([*adding, *taking]):
        adding, taking = _BATTERY_DIRECTIONS
    return Meter(role, named(adding), named(taking), named(["stat_rate"]))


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
    for meter in joined:
        for entities in (meter.energy, meter.energy_export, meter.power):
            entities[:] = dict.fromkeys(entities)
    return joined


def _devices(listed: list[dict[str, Any]], states: dict[str, Any]) -> Iterator[Device]:
    taken: set[str] = set()
    for number, one in enumerate(listed, 1):
        statistic = one["stat_consumption"]
        bare = re.split("[.:]", statistic)[-1]
        label = one.get("name") or states.get(statistic, {}).get("friendly_name") or bare
        name = _slug(label) or _slug(bare)
        name = f"{name}_{number}" if name in taken else name
        taken.add(name)
        yield Device(statistic, label, name, one.get("stat_rate"), one.get("included_in_stat"))


def _slug(label: str) -> str:
    plain = unicodedata.normalize("NFKC", label).lower()
    return "_".join(re.findall(r"[^\W_]+", plain))[:28].strip("_")


def _prices(sources: list[dict[str, Any]]) -> dict[str, float]:
    found: dict[str, set[float | None]] = {"import": set(), "export": set()}
    for grid in (source for source in sources if source["type"] == "grid"):
        for flow in (grid, *grid.get("flow_from", [])):
            if flow.get("stat_energy_from"):
                found["import"].add(flow.get("number_energy_price"))
        if grid.get("stat_energy_to"):
            found["export"].add(grid.get("number_energy_price_export"))
        found["export"].update(flow.get("number_energy_price") for flow in grid.get("flow_to", []))
    return {
        key: price
        for key, prices in found.items()
        if len(prices) == 1 and (price := prices.pop()) is not None
    }
