"""Follow entities, and hand their states to the intake as messages on their ids."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any, Final

import msgspec

from dayshape.config.entities import FORECAST_SUFFIX, LINK_TOPIC, is_external
from dayshape.config.schema import HomeAssistant
from dayshape.config.sources import (
    UNITS,
    ForecastSource,
    MeterSource,
    Source,
    WeatherSource,
    conversion,
)
from dayshape.errors import UserError
from dayshape.home_assistant.client import Client, RefusedError, TokenError, connected

log = logging.getLogger(__name__)

Deliver = Callable[[str, bytes], None]

# Home Assistant sends only changes. While it is there, an unchanged state is said again.
REPEAT_S: Final = 60.0
_SLOWEST_REPEAT_S: Final = 3900.0
_UNKNOWN_PACE_S: Final = 200.0
_LONGEST_RETRY_S: Final = 30.0
_TOKEN_RETRY_S: Final = 900
_NO_VALUE: Final = ("unavailable", "unknown")
_WEATHER_ATTRIBUTES: Final = {
    "temperature": "temperature",
    "humidity": "humidity",
    "wind": "wind_speed",
}
# Units that Home Assistant has and a config has not, as a multiple of one that it has.
_RARE_UNITS: Final = {
    "mW": (1e-3, "W"),
    "MW": (1e3, "kW"),
    "mWh": (1e-3, "Wh"),
    "GWh": (1e3, "MWh"),
    "J": (1 / 3600, "Wh"),
    "kJ": (1 / 3.6, "Wh"),
    "MJ": (1 / 3.6, "kWh"),
    "GJ": (1 / 3.6, "MWh"),
    "ft/s": (0.3048, "m/s"),
}


def entities_of(source: Source) -> list[str]:
    if isinstance(source, ForecastSource):
        return [source.entity or ""]
    topics = (value.topic or "" for key in source.QUANTITIES for value in source.values(key))
    return list(dict.fromkeys(topics))


def is_counting(state: str | None, attributes: dict[str, Any]) -> bool:
    return state not in _NO_VALUE and str(attributes.get("state_class")).startswith("total")


def document(entity: str, state: str, attributes: dict[str, Any]) -> dict[str, Any]:
    """Return a state with its value also under the name of what its unit measures."""
    found: dict[str, Any] = {"state": state, "attributes": attributes}
    if state in _NO_VALUE:
        return found | dict.fromkeys(UNITS, state)
    if entity.startswith("weather."):
        for key, name in _WEATHER_ATTRIBUTES.items():
            found |= _measure(key, attributes.get(name), attributes.get(f"{name}_unit", "%"))
        return found
    found |= _measure("state", state, attributes.get("unit_of_measurement"))
    unit = found["unit"] = found.pop("state_unit")
    measured: set[str] = {
        name for name in UNITS if isinstance(unit, str) and conversion(name, unit)
    }
    # A meter or a station that finds no unit of its own is offered this one, and says why not.
    for kind in (MeterSource, WeatherSource):
        if not measured & set(kind.QUANTITIES.values()):
            measured.add(next(iter(kind.QUANTITIES)))
    for name in measured:
        found |= {name: found["state"], f"{name}_unit": unit}
    return found


def _measure(key: str, value: Any, unit: Any) -> dict[str, Any]:
    if isinstance(unit, str) and unit in _RARE_UNITS:
        try:
            value, unit = float(value) * _RARE_UNITS[unit][0], _RARE_UNITS[unit][1]
        except (TypeError, ValueError):
            value = None
    return {key: value, f"{key}_unit": unit}


@dataclass
class _Entity:
    state: str | None = None  # None while Home Assistant has not sent one
    attributes: dict[str, Any] = field(default_factory=dict)
    last_value: str | None = None
    changed_s: float = -inf
    intervals_s: deque[float] = field(default_factory=lambda: deque(maxlen=3))
    due_s: float = inf

    @property
    def is_counter(self) -> bool:
        return is_counting(self.state, self.attributes)

    def repeat_s(self) -> float:
        """A counter that is polled hourly has not stood still for the hour, so wait that out."""
        if not self.is_counter:
            return REPEAT_S
        usual_s = min(self.intervals_s, default=_UNKNOWN_PACE_S)
        return min(max(1.5 * usual_s, REPEAT_S), _SLOWEST_REPEAT_S)


class States:
    """Turns `subscribe_entities` events into messages. No I/O and no clock."""

    def __init__(self, sources: Sequence[Source], deliver: Deliver) -> None:
        self._deliver = deliver
        self.entities = {
            entity: _Entity()
            for source in sources
            if not is_external(source.entity or "")
            for entity in entities_of(source)
            if not is_external(entity)
        }
        self._read = {
            entity
            for source in sources
            if not isinstance(source, ForecastSource)
            for entity in entities_of(source)
        }
        self.returns = 0  # how often readings have resumed after a gap

    def take(self, event: dict[str, Any], now_s: float) -> None:
        for entity, whole in event.get("a", {}).items():
            self._set(entity, whole["s"], whole.get("a", {}), now_s)
        for entity, change in event.get("c", {}).items():
            known, added = self.entities[entity], change.get("+", {})
            attributes = known.attributes | added.get("a", {})
            for name in change.get("-", {}).get("a", ()):
                attributes.pop(name, None)
            self._set(entity, added.get("s", known.state), attributes, now_s)
        for entity in event.get("r", ()):
            self._set(entity, "unavailable", {}, now_s)

    def repeat(self, now_s: float) -> None:
        for entity, known in self.entities.items():
            if now_s >= known.due_s:
                self._send(entity, known, now_s)

    def forget(self) -> None:
        for known in self.entities.values():
            known.state, known.due_s = None, inf

    def _set(self, entity: str, state: str, attributes: dict[str, Any], now_s: float) -> None:
        known = self.entities[entity]
        was_away = known.state is None or known.state in _NO_VALUE
        known.state, known.attributes = state, attributes
        if state in _NO_VALUE:
            self._send(entity, known, now_s)
            return
        self.returns += was_away
        if state != known.last_value:
            if not was_away and known.changed_s > -inf:
                known.intervals_s.append(now_s - known.changed_s)
            known.last_value, known.changed_s = state, -inf if was_away else now_s
        elif known.is_counter and (was_away or known.due_s < inf):
            # It may be the old total, restored. Believed now, it would make the gap a zero.
            known.due_s = min(known.due_s, now_s + known.repeat_s())
            return
        self._send(entity, known, now_s)

    def _send(self, entity: str, known: _Entity, now_s: float) -> None:
        known.due_s = inf if known.state in _NO_VALUE else now_s + known.repeat_s()
        if entity in self._read and known.state is not None:
            found = document(entity, known.state, known.attributes)
            self._deliver(entity, msgspec.json.encode(found))

    def forecast(self, entity: str, rows: list[dict[str, Any]] | None) -> None:
        if not rows:
            return
        attributes = self.entities[entity].attributes
        wind_unit = attributes.get("wind_speed_unit")
        found = {
            "forecast": [row | _measure("wind", row.get("wind_speed"), wind_unit) for row in rows],
            "temperature_unit": attributes.get("temperature_unit"),
            "wind_unit": _measure("wind", 0, wind_unit)["wind_unit"],
        }
        self._deliver(entity + FORECAST_SUFFIX, msgspec.json.encode(found))


class Follower:
    """Keeps a subscription up on a thread of its own, which is where `deliver` is called."""

    def __init__(
        self,
        settings: HomeAssistant,
        sources: Sequence[Source],
        deliver: Deliver,
        steady_s: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._deliver, self._steady_s = settings, deliver, steady_s
        self.states = States(sources, deliver)
        self._forecasts = [one.entity or "" for one in sources if isinstance(one, ForecastSource)]
        self._is_stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name="entities", daemon=True)
        self.is_connected, self.connections = False, 0
        self.problem: str | None = None
        self._refusals: dict[str, str] = {}

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._is_stopping.set()
        self._thread.join(2)

    def mistakes(self, source: Source) -> list[str]:
        """Say why a source can give nothing. One missing counter of several may be a former one."""
        entities = [one for one in entities_of(source) if one in self.states.entities]
        if not self.is_connected or not entities:
            return []
        if all(self.states.entities[one].state is None for one in entities):
            return [f"Home Assistant has no entity {' or '.join(entities)}."]
        refusal = isinstance(source, ForecastSource) and self._refusals.get(entities[0])
        return [refusal] if refusal else []

    def _keep_up(self) -> None:
        retry_s = 0.0
        while not self._is_stopping.wait(retry_s):
            token_ns = self._token_saved_ns()
            try:
                with connected(self._settings) as client:
                    self._follow(client)
            except Exception as error:
                retry_s = 1.0 if self.is_connected else min(2 * retry_s + 1, _LONGEST_RETRY_S)
                self._lose(error)
                if isinstance(error, TokenError):
                    self._wait_for_another_token(token_ns)

    def _wait_for_another_token(self, refused_ns: int | None) -> None:
        """Each refusal raises an alert in Home Assistant, and enough of them a ban."""
        for _ in range(_TOKEN_RETRY_S):
            if self._is_stopping.wait(1) or self._token_saved_ns() != refused_ns:
                return

    def _token_saved_ns(self) -> int | None:
        assert self._settings.token_file
        with suppress(OSError):
            return self._settings.token_file.stat().st_mtime_ns
        return None

    def _lose(self, error: Exception) -> None:
        problem = str(error)
        if not isinstance(error, UserError):
            problem = f"Home Assistant sent something unexpected ({error!r:.100})."
        if problem != self.problem:
            log.warning("%s", problem)
        was_connected, self.is_connected, self.problem = self.is_connected, False, problem
        self.states.forget()
        if was_connected:
            self._deliver(LINK_TOPIC, b"offline")

    def _follow(self, client: Client) -> None:
        # With an empty list, Home Assistant would send every entity.
        wanted = list(self.states.entities)
        states_id = client.send("subscribe_entities", entity_ids=wanted) if wanted else 0
        if not wanted:
            self._note_connected()
        forecasts: dict[int, str] = {}
        available: set[str] = set()
        while not self._is_stopping.is_set():
            try:
                message = client.receive(1)
            except TimeoutError:
                message = {}
            number, event = message.get("id"), message.get("event")
            if message.get("success") is False:
                if number == states_id:
                    raise RefusedError("its states", message["error"])
                if entity := forecasts.pop(number or 0, None):
                    refused = RefusedError(f"an hourly forecast from {entity}", message["error"])
                    self._refusals[entity] = f"{refused}."
            elif event and number in forecasts:
                self._refusals.pop(forecasts[number], None)
                self.states.forecast(forecasts[number], event["forecast"])
            elif event is not None and number == states_id:
                self.states.take(event, self._steady_s())
                if not self.is_connected:
                    self._note_connected()
                self._renew_forecasts(client, forecasts, available)
            self.states.repeat(self._steady_s())

    def _renew_forecasts(self, client: Client, forecasts: dict[int, str], up: set[str]) -> None:
        """A subscription dies in silence with its entity, as when the integration is reloaded."""
        for entity in self._forecasts:
            if self.states.entities[entity].state in (None, "unavailable"):
                up.discard(entity)
            elif entity not in up:
                up.add(entity)
                for number in [number for number, one in forecasts.items() if one == entity]:
                    client.send("unsubscribe_events", subscription=number)
                    del forecasts[number]
                fields = {"entity_id": entity, "forecast_type": "hourly"}
                forecasts[client.send("weather/subscribe_forecast", **fields)] = entity

    def _note_connected(self) -> None:
        log.info("Connected to Home Assistant at %s.", self._settings.url)
        self.is_connected, self.problem = True, None
        self.connections += 1
        self._deliver(LINK_TOPIC, b"online")
