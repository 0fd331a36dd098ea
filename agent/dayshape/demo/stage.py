"""The real daemon, a broker and a simulated home's devices, with days passing quickly."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Final, TypeVar

import msgspec
import numpy as np

from dayshape.broker import Connection, connect
from dayshape.config.loading import load_config
from dayshape.config.schema import Config
from dayshape.daemon.clock import DrivenClock
from dayshape.daemon.service import Daemon
from dayshape.demo.home import SimulatedHome
from dayshape.errors import UserError
from dayshape.publishing.topics import Message, Topics
from dayshape.records.days import DayReport
from dayshape.records.forecasts import Forecast
from dayshape.records.readings import HOUR_S, SLOT_S

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


@contextmanager
def embedded_broker() -> Iterator[int]:
    """Yield the port of a running broker."""
    try:
        from amqtt.broker import Broker
    except ImportError:
        raise UserError(
            "The demo needs the `demo` extra. In the dayshape folder: pip install '.[demo]'"
        ) from None
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)  # they log every connection
    port = free_port()
    settings = {
        "listeners": {"default": {"type": "tcp", "bind": f"{LOOPBACK}:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }

    async def start() -> Broker:
        broker = Broker(settings)
        await broker.start()
        return broker

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    threading.Thread(target=loop.run_forever, name="broker", daemon=True).start()
    broker = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield port
    finally:
        asyncio.run_coroutine_threadsafe(broker.shutdown(), loop).result()
        loop.call_soon_threadsafe(loop.stop)


Result = TypeVar("Result", DayReport, Forecast)

_REAL_S_PER_SLOT: Final = 0.012
_RESULT_TIMEOUT_S: Final = 120
_METER: Final = "simulated/meter"
_CONFIG: Final = """\
home: {{name: demo, timezone: {zone}}}
mqtt: {{host: {host}, port: {port}, mqtt5: false}}
state_dir: state
meter:
  - topic: simulated/meter
    power: {{field: power_w, unit: W}}
    energy: {{field: total_kwh, unit: kWh}}
    time: {{field: timestamp}}
weather:
  - topic: simulated/weather
    temperature: {{field: temperature_c, unit: C}}
    humidity: {{field: humidity_pct}}
    wind: {{field: wind_speed_ms, unit: m/s}}
    time: {{field: timestamp}}
weather_forecast:
  - {{device: open-meteo, topic: simulated/forecast}}
updates: {{train_nightly: false}}
web: {{host: {host}, port: {web_port}}}
"""


def write_config(folder: Path, home: SimulatedHome, broker_port: int) -> Config:
    path = folder / "dayshape.yaml"
    ports = {"port": broker_port, "web_port": free_port()}
    path.write_text(_CONFIG.format(zone=home.zone.key, host=LOOPBACK, **ports))
    return load_config(path)


class Stage:
    """Plays the home's devices, and hears the daemon as any other subscriber would."""

    def __init__(self, config: Config, home: SimulatedHome, clock: DrivenClock) -> None:
        self._config, self._home, self._clock = config, home, clock
        self._topics = Topics(config.home.name)
        self._heard: dict[str, bytes] = {}
        self._total_kwh = 12_000.0
        self._devices: Connection

    @contextmanager
    def running(self) -> Iterator[None]:
        assert self._config.mqtt
        # On one connection, TCP would hold each reading back behind an acknowledgement.
        listener = connect(self._config.mqtt, [self._topics["#"], _METER], self._hear)
        self._devices = connect(self._config.mqtt, [], self._hear)
        daemon = Daemon(self._config, self._clock)
        thread = threading.Thread(target=daemon.run, name="daemon")
        thread.start()
        try:
            self._wait(lambda: self._heard.get(self._topics["status"]) == b"online", "status")
            self._send_readings(int(self._clock.now_s()), None)
            yield
        finally:
            daemon.stop()
            thread.join()
            self._devices.stop()
            listener.stop()

    def play(self, day: date, progress: Callable[[float], None]) -> tuple[DayReport, Forecast]:
        """Let a day pass from its midnight. Return its report and the forecast for tomorrow."""
        times_s, powers_w = self._home.day(day)
        for slot, start_s in enumerate(times_s.tolist()):
            began_s = time.monotonic()
            self._total_kwh += float(powers_w[slot]) * SLOT_S / HOUR_S / 1000
            self._clock.advance_to(start_s + SLOT_S)
            self._send_readings(start_s + SLOT_S, float(powers_w[min(slot + 1, len(times_s) - 1)]))
            progress(slot / len(times_s))
            time.sleep(max(began_s + _REAL_S_PER_SLOT - time.monotonic(), 0))
        time.sleep(0.5)  # the broker gets no share of our fast clock
        self._clock.advance_to(self._clock.now_s() + 10)
        return (
            self._result("day", DayReport, day),
            self._result("forecast/tomorrow", Forecast, day + timedelta(days=2)),
        )

    def _send_readings(self, now_s: int, power_w: float | None) -> None:
        stamp = datetime.fromtimestamp(now_s, self._home.zone).isoformat()
        meter = {"timestamp": stamp, "total_kwh": round(self._total_kwh, 4)}
        self._heard.pop(_METER, None)
        self._send("meter", meter if power_w is None else {**meter, "power_w": power_w})
        if now_s % HOUR_S == 0:
            names = ("temperature_c", "humidity_pct", "wind_speed_ms")
            values = self._home.weather(np.array([now_s]))[0].tolist()
            self._send("weather", {"timestamp": stamp, **dict(zip(names, values, strict=True))})
        if power_w is None or now_s % (6 * HOUR_S) == HOUR_S:
            self._send("forecast", self._home.open_meteo_forecast(now_s))
        # On a busy machine the clock would outrun the broker, and the meter's would seem wrong.
        self._wait(lambda: _METER in self._heard, _METER)

    def _send(self, device: str, payload: object) -> None:
        message = Message(f"simulated/{device}", msgspec.json.encode(payload), retain=False)
        self._devices.publish(message)

    def _hear(self, topic: str, payload: bytes, _retained: bool) -> None:
        self._heard[topic] = payload

    def _result(self, name: str, kind: type[Result], day: date) -> Result:
        def latest() -> Result:
            return msgspec.json.decode(self._heard[self._topics[name]], type=kind)

        self._wait(lambda: self._topics[name] in self._heard and latest().date == day, name)
        return latest()

    def _wait(self, has_arrived: Callable[[], bool], name: str) -> None:
        deadline_s = time.monotonic() + _RESULT_TIMEOUT_S
        while not has_arrived():
            if time.monotonic() > deadline_s:
                raise UserError(f"The demo waited in vain for a message on {name}.")
            time.sleep(0.002)
