"""The real daemon, a broker and a simulated home's devices, with days passing quickly."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Final, TypeVar
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from dayshape.analysis.model import Model, encode_model, starter_model
from dayshape.broker import Connection, connect
from dayshape.config.loading import load_config
from dayshape.daemon.clock import DrivenClock
from dayshape.daemon.service import Daemon
from dayshape.demo.home import WEATHER_COLUMNS, SimulatedHome
from dayshape.errors import UserError
from dayshape.importing.load import import_files
from dayshape.publishing.topics import Message
from dayshape.records.readings import HOUR_S, SLOT_S, midnight_s
from dayshape.records.results import DayReport, Forecast
from dayshape.storage.history import read_history
from dayshape.storage.models import ModelStore
from dayshape.training.trainer import train_model

Published = TypeVar("Published", DayReport, Forecast)

HISTORY_DAYS: Final = 150
LIVE_DAYS: Final = 7
ZONE: Final = ZoneInfo("Europe/Berlin")
REAL_S_PER_SLOT: Final = 0.012
RESULT_TIMEOUT_S: Final = 120
CONFIG: Final = """\
home: {{name: demo, timezone: {zone}}}
mqtt: {{host: 127.0.0.1, port: {port}, mqtt5: false}}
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
web: {{host: 127.0.0.1, port: {web_port}}}
"""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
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
        "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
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


class Stage:
    """Plays the home's devices, and hears the daemon as any other subscriber would."""

    def __init__(self, folder: Path, seed: int, broker_port: int) -> None:
        path, web_port = folder / "dayshape.yaml", free_port()
        path.write_text(CONFIG.format(zone=ZONE, port=broker_port, web_port=web_port))
        self._folder, self._config = folder, load_config(path)
        self._home = SimulatedHome(seed, ZONE)
        self.page, today = f"http://127.0.0.1:{web_port}/", datetime.now(ZONE).date()
        self.live_days = [today + timedelta(days=n) for n in range(-LIVE_DAYS, 0)]
        self._clock = DrivenClock(midnight_s(self.live_days[0], ZONE))
        self._heard: dict[str, bytes] = {}
        self._total_kwh = 12_000.0
        self._devices: Connection

    def train(self, progress: Callable[[float], None]) -> Model:
        """Import the days before the live ones, and install a model of them."""
        config, first = self._config, self.live_days[0] - timedelta(days=HISTORY_DAYS)
        import_files(config, self._home.write_history(self._folder, first, HISTORY_DAYS))
        with read_history(config.state_dir) as history:
            now = datetime.fromtimestamp(self._clock.now_s(), UTC)
            model = train_model(history, config.home, starter_model(), now, progress=progress)
        ModelStore(config.state_dir).install(encode_model(model))
        return model

    @contextmanager
    def running(self) -> Iterator[None]:
        assert self._config.mqtt
        # On one connection, TCP would hold each reading back behind an acknowledgement.
        listener = connect(self._config.mqtt, ["dayshape/demo/#", "simulated/meter"], self._hear)
        self._devices = connect(self._config.mqtt, [], self._hear)
        daemon = Daemon(self._config, self._clock)
        thread = threading.Thread(target=daemon.run, name="daemon")
        thread.start()
        try:
            self._wait_for("dayshape/demo/status", lambda payload: payload == b"online")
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
            time.sleep(max(began_s + REAL_S_PER_SLOT - time.monotonic(), 0))
        time.sleep(0.5)  # the broker gets no share of our fast clock
        self._clock.advance_to(self._clock.now_s() + 10)
        return (
            self._result("dayshape/demo/day", DayReport, day),
            self._result("dayshape/demo/forecast/tomorrow", Forecast, day + timedelta(days=2)),
        )

    def _send_readings(self, now_s: int, power_w: float | None) -> None:
        stamp = datetime.fromtimestamp(now_s, ZONE).isoformat()
        meter = {"timestamp": stamp, "total_kwh": round(self._total_kwh, 4)}
        self._heard.pop("simulated/meter", None)
        self._send("meter", meter if power_w is None else {**meter, "power_w": power_w})
        if now_s % HOUR_S == 0:
            values = self._home.weather(np.array([now_s]))[0].tolist()
            weather = dict(zip(WEATHER_COLUMNS, values, strict=True))
            self._send("weather", {"timestamp": stamp, **weather})
        if power_w is None or now_s % (6 * HOUR_S) == HOUR_S:
            self._send("forecast", self._home.open_meteo_forecast(now_s))
        # On a busy machine the clock would outrun the broker, and the meter's would seem wrong.
        self._wait_for("simulated/meter")

    def _send(self, device: str, payload: object) -> None:
        message = Message(f"simulated/{device}", msgspec.json.encode(payload), retain=False)
        self._devices.publish(message)

    def _hear(self, topic: str, payload: bytes, _retained: bool) -> None:
        self._heard[topic] = payload

    def _result(self, topic: str, kind: type[Published], day: date) -> Published:
        decode = msgspec.json.Decoder(kind).decode
        return decode(self._wait_for(topic, lambda payload: decode(payload).date == day))

    def _wait_for(self, topic: str, is_wanted: Callable[[bytes], bool] = bool) -> bytes:
        deadline_s = time.monotonic() + RESULT_TIMEOUT_S
        while not ((payload := self._heard.get(topic)) and is_wanted(payload)):
            if time.monotonic() > deadline_s:
                raise UserError(f"The demo waited in vain for a message on {topic}.")
            time.sleep(0.002)
        return payload
