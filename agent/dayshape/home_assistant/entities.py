"""Follow entities, and hand their states to the intake as messages on their ids."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any, Final

import msgspec

from dayshape.config.schema import HomeAssistant
from dayshape.config.sources import (
    FORECAST_SUFFIX,
    LINK_TOPIC,
    UNITS,
    MeterSource,
    Source,
    WeatherSource,
    conversion,
    is_external,
)
from dayshape.errors import UserError
from dayshape.home_assistant.client import Client, Json, RefusedError, TokenError, connected

log = logging.getLogger(__name__)

Deliver = Callable[[str, bytes], None]

# Home Assistant sends only changes. While it is there, an unchanged state is said again.
_REPEAT_S: Final = 60.0
_SLOWEST_REPEAT_S: Final = 3900.0
_UNKNOWN_PACE_S: Final = 200.0
_LONGEST_RETRY_S: Final = 30
# Each refusal of a token raises an alert in Home Assistant, and enough of them a ban.
_TOKEN_RETRY_S: Final = 900
_NO_VALUE: Final = (None, "unavailable", "unknown")
_WEATHER_NAMES: Final = {"temperature": "temperature", "humidity": "humidity", "wind": "wind_speed"}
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
    topics = (value.topic for key in source.QUANTITIES for value in source.values(key))
    return list(dict.fromkeys(topic or source.entity or "" for topic in topics))


def document(entity: str, state: str, attributes: Json) -> Json:
    """Return a state with its value also under the name of what its unit measures."""
    found: Json = {"state": state, "attributes": attributes}
    if state in _NO_VALUE:
        return found | dict.fromkeys(UNITS, state)
    if entity.startswith("weather."):
        for key, name in _WEATHER_NAMES.items():
            unit = attributes.get(f"{name}_unit", "%")
            found[key], found[f"{key}_unit"] = _in_known_unit(attributes.get(name), unit)
        return found
    value, unit = _in_known_unit(state, attributes.get("unit_of_measurement"))
    found |= {"state": value, "unit": unit}
    for kind in (MeterSource, WeatherSource):
        own = list(kind.QUANTITIES.values())
        # A meter or a station that finds no unit of its own is offered this one, and says why not.
        name = next((one for one in own if conversion(one, str(unit))), own[0])
        found |= {name: value, f"{name}_unit": unit}
    return found


def _in_known_unit(value: Any, unit: Any) -> tuple[Any, Any]:
    if str(unit) not in _RARE_UNITS:
        return value, unit
    factor, unit = _RARE_UNITS[unit]
    with suppress(TypeError, ValueError):
        return float(value) * factor, unit
    return None, unit


class _State:
    def __init__(self) -> None:
        self.state: str | None = None  # None while Home Assistant has not sent one
        self.attributes: Json = {}
        self.last_value: str | None = None
        self.changed_s, self.due_s = -inf, inf
        self.intervals_s: deque[float] = deque(maxlen=3)

    @property
    def is_counter(self) -> bool:
        return str(self.attributes.get("state_class")).startswith("total")

    def repeat_s(self) -> float:
        """A counter that is polled hourly has not stood still for the hour, so wait that out."""
        usual_s = min(self.intervals_s, default=_UNKNOWN_PACE_S) if self.is_counter else 0
        return min(max(1.5 * usual_s, _REPEAT_S), _SLOWEST_REPEAT_S)

    def change(self, state: str | None, attributes: Json, now_s: float) -> bool:
        """Take a new state, and say whether it is to be passed on at once."""
        was_away = self.state in _NO_VALUE
        self.state, self.attributes = state, attributes
        if state in _NO_VALUE:
            return True
        if state != self.last_value:
            if not was_away and self.changed_s > -inf:
                self.intervals_s.append(now_s - self.changed_s)
            self.last_value, self.changed_s = state, -inf if was_away else now_s
        elif self.is_counter:
            # It may be the old total, restored. Believed now, it would make the gap a zero.
            self.due_s = min(self.due_s, now_s + self.repeat_s())
            return False
        return True


class States:
    """Turns `subscribe_entities` events into messages. No I/O and no clock."""

    def __init__(self, sources: Sequence[Source], deliver: Deliver) -> None:
        live = [source for source in sources if not is_external(source.entity or "")]
        self.entities = {e: _State() for s in live for e in entities_of(s) if not is_external(e)}
        self._read = {e for s in live if s.KIND != "weather_forecast" for e in entities_of(s)}
        self._deliver = deliver
        self.returns = 0  # how often readings have resumed after a gap

    def take(self, event: Json, now_s: float) -> None:
        """Its keys are `a`dded, `c`hanged and `r`emoved, and theirs `s`tate and `a`ttributes."""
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

    def _set(self, entity: str, state: str | None, attributes: Json, now_s: float) -> None:
        known = self.entities[entity]
        self.returns += known.state in _NO_VALUE and state not in _NO_VALUE
        if known.change(state, attributes, now_s):
            self._send(entity, known, now_s)

    def _send(self, entity: str, known: _State, now_s: float) -> None:
        known.due_s = inf if known.state in _NO_VALUE else now_s + known.repeat_s()
        if entity in self._read and known.state is not None:
            found = document(entity, known.state, known.attributes)
            self._deliver(entity, msgspec.json.encode(found))

    def forecast(self, entity: str, rows: list[Json] | None) -> None:
        attributes = self.entities[entity].attributes
        found = {"forecast": rows, "temperature_unit": attributes.get("temperature_unit")}
        for row in rows or ():
            wind = row.get("wind_speed"), attributes.get("wind_speed_unit")
            row["wind"], found["wind_unit"] = _in_known_unit(*wind)
        if rows:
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
        self.is_connected, self.connections = False, 0
        self.problem: str | None = None
        # For each weather entity that is to give a forecast: why it does not, if it refuses.
        self._refusals = {s.entity or "": "" for s in sources if s.KIND == "weather_forecast"}
        self._is_stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name="entities", daemon=True)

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
        refusal = source.KIND == "weather_forecast" and self._refusals[entities[0]]
        return [refusal] if refusal else []

    def _keep_up(self) -> None:
        retry_s = 0
        while not self._is_stopping.is_set():
            tried_ns = self._token_saved_ns()
            try:
                with connected(self._settings) as client:
                    self._follow(client)
            except Exception as error:
                retry_s = 1 if self.is_connected else min(2 * retry_s + 1, _LONGEST_RETRY_S)
                self._lose(error)
                for _ in range(_TOKEN_RETRY_S if isinstance(error, TokenError) else retry_s):
                    if self._is_stopping.wait(1) or self._token_saved_ns() != tried_ns:
                        break

    def _token_saved_ns(self) -> int | None:
        with suppress(OSError):
            return Path(self._settings.token_file or "").stat().st_mtime_ns
        return None

    def _lose(self, error: Exception) -> None:
        unexpected = f"Home Assistant sent something unexpected ({error!r:.100})."
        if (problem := str(error) if isinstance(error, UserError) else unexpected) != self.problem:
            log.warning("%s", problem)
        was_connected, self.is_connected, self.problem = self.is_connected, False, problem
        self.states.forget()
        if was_connected:
            self._deliver(LINK_TOPIC, b"offline")

    def _follow(self, client: Client) -> None:
        # For an empty list Home Assistant would send every entity, so name one that it has not.
        wanted = list(self.states.entities) or ["sensor.dayshape_none"]
        states_id = client.send("subscribe_entities", entity_ids=wanted)
        forecasts: dict[int, str] = {}  # by subscription
        while not self._is_stopping.is_set():
            message = {}
            with suppress(TimeoutError):
                message = client.receive(1)
            number, event, error = message.get("id"), message.get("event"), message.get("error")
            if number == states_id and error:
                raise RefusedError("its states", error)
            if number == states_id and event is not None:
                self.states.take(event, self._steady_s())
                self._note_connected()
                self._renew_forecasts(client, forecasts)
            elif number in forecasts and error:
                refusal = RefusedError(f"an hourly forecast from {forecasts[number]}", error)
                self._refusals[forecasts[number]] = f"{refusal}."
            elif number in forecasts and event:
                self._refusals[forecasts[number]] = ""
                self.states.forecast(forecasts[number], event["forecast"])
            self.states.repeat(self._steady_s())

    def _renew_forecasts(self, client: Client, forecasts: dict[int, str]) -> None:
        """A subscription dies in silence with its entity, as when the integration is reloaded."""
        states = self.states.entities
        available = {e for e in self._refusals if states[e].state not in (None, "unavailable")}
        for number in [number for number in forecasts if forecasts[number] not in available]:
            client.send("unsubscribe_events", subscription=number)
            del forecasts[number]
        for entity in available - set(forecasts.values()):
            fields = {"entity_id": entity, "forecast_type": "hourly"}
            forecasts[client.send("weather/subscribe_forecast", **fields)] = entity

    def _note_connected(self) -> None:
        if not self.is_connected:
            log.info("Connected to Home Assistant at %s.", self._settings.url)
            self.is_connected, self.problem = True, None
            self.connections += 1
            self._deliver(LINK_TOPIC, b"online")
