"""Stand-ins on loopback for Home Assistant and its Supervisor, and a simulated home's counters.

`tests/consumers/test_home_assistant_source.py` runs the same home in the real Home Assistant.
"""

import json
import threading
import time
from contextlib import closing, suppress
from datetime import datetime
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S

NOW_S = datetime.fromisoformat("2026-04-21T14:37Z").timestamp()
TOKEN = "a-token-that-must-stay-secret"
SUPERVISOR_TOKEN = "the-supervisors-own-secret"
COUNTER = {
    "unit_of_measurement": "kWh",
    "state_class": "total_increasing",
    "device_class": "energy",
}
PREFERENCES = {
    "energy_sources": [
        {
            "type": "grid",
            "stat_energy_from": "sensor.bought",
            "stat_energy_to": "sensor.sold",
            "number_energy_price": 0.31,
            "number_energy_price_export": 0.08,
            "cost_adjustment_day": 0,
        },
        {"type": "solar", "stat_energy_from": "sensor.solar"},
        {"type": "battery", "stat_energy_from": "sensor.given", "stat_energy_to": "sensor.stored"},
    ],
    "device_consumption": [
        {"stat_consumption": "sensor.pump", "name": "Heat pump"},
        {"stat_consumption": "sensor.car", "name": "Car"},
    ],
}


class SimulatedCounters:
    """A simulated home with solar, a battery, a heat pump and a car, in five-minute steps.

    Whatever the date, it ends in the same season: its values depend only on the time of day.
    """

    def __init__(self, end_s, days):
        self.start_s = int(end_s // HOUR_S * HOUR_S - days * DAY_S)
        time_s = np.arange(self.start_s, end_s // SLOT_S * SLOT_S, SLOT_S)
        random, hour, day = np.random.default_rng(1), time_s % DAY_S / HOUR_S, time_s // DAY_S
        winter = np.cos(2 * np.pi * (day - day[-1] + 95) / 365.25)
        cloud, cold, drives = random.random((3, days + 2))[:, (day - day[0]).astype(int)]
        pump_w = np.maximum(300 + 500 * winter + 400 * cold, 20) * random.uniform(
            0.7, 1.3, len(day)
        )
        car_w = 7000.0 * ((drives < 0.3) & (hour > 20) & (hour < 22.5))
        house_w = pump_w + random.gamma(4, 60, len(day)) + 700 * np.exp(-((hour - 18) ** 2) / 4)
        sun = np.maximum(np.cos((hour - 11) * np.pi / 12) - 0.4 * winter, 0)
        solar_w = 4000 * sun * (0.2 + 0.8 * cloud) * random.uniform(0.9, 1, len(day))
        battery_w, held_wh = np.zeros(len(day)), 0.0
        for slot, need_w in enumerate((house_w + car_w - solar_w).tolist()):
            battery_w[slot] = min(max(need_w, -3000, (held_wh - 8000) * 12), 3000, held_wh * 12)
            held_wh -= battery_w[slot] / 12
        grid_w = house_w + car_w - solar_w - battery_w
        self.house_wh, self.end_s = house_w / 12, self.start_s + len(day) * SLOT_S
        # The first hour has no total before it, and the last row none after.
        self.span_s = self.start_s + HOUR_S, self.end_s - SLOT_S
        watts = {"bought": grid_w, "sold": -grid_w, "given": battery_w, "stored": -battery_w}
        watts |= {"solar": solar_w, "pump": pump_w, "car": car_w}
        # The total at the end of each slot.
        self.kwh = {
            f"sensor.{name}": np.round(100 + np.cumsum(np.maximum(w, 0)) / 12_000, 3)
            for name, w in watts.items()
        }

    def rows(self, entity, step_s, since_s=0):
        """Return (start, total at the end) for each whole step."""
        every = step_s // SLOT_S
        totals = self.kwh[entity][every - 1 :: every].tolist()
        rows = ((self.start_s + n * step_s, kwh) for n, kwh in enumerate(totals))
        return [row for row in rows if row[0] >= since_s]

    def true_wh(self, since_s, until_s):
        first, stop = (max(int(one - self.start_s) // SLOT_S, 0) for one in (since_s, until_s))
        return float(self.house_wh[first:stop].sum())


def last_midnight_s():
    """Where a simulation ends if a process on the wall clock is to read it."""
    return time.time() // DAY_S * DAY_S


class _SocketServer:
    port = 0

    def __enter__(self):
        self._sockets = []
        self._server = serve(self._serve, "127.0.0.1", self.port, process_request=self._http)
        self.port = self._server.socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self.hang_up()

    def hang_up(self):
        for socket in list(self._sockets):
            socket.close()

    def _serve(self, socket):
        self._sockets.append(socket)
        with suppress(ConnectionClosed, OSError):
            socket.send(json.dumps({"type": "auth_required"}))
            if json.loads(socket.recv())["access_token"] == self.token:
                self._converse(socket)
            else:
                socket.send(json.dumps({"type": "auth_invalid", "message": "Invalid access token"}))
        self._sockets.remove(socket)


class StandInHass(_SocketServer):
    token, is_behind_a_waiting_proxy = TOKEN, False

    def __init__(self, counters=None):
        self.preferences = json.loads(json.dumps(PREFERENCES))
        self.config = {
            **{"state": "RUNNING", "time_zone": "Europe/Berlin", "country": "DE"},
            **{"latitude": 52.5163, "longitude": 13.3777, "currency": "EUR"},
        }
        self.states, self.forecast, self._subscribers = {}, [], []
        # By period and id, (start, value): a total in kWh, or a mean in the unit of `means`.
        self.rows, self.means = {"hour": {}, "5minute": {}}, {}
        for entity, kwh in counters.kwh.items() if counters else ():
            self.states[entity] = {"s": str(kwh[-1]), "a": COUNTER}
            self.rows["hour"][entity] = counters.rows(entity, HOUR_S)
            self.rows["5minute"][entity] = counters.rows(entity, SLOT_S, counters.end_s - 2 * DAY_S)

    def set(self, entity, state, attributes=COUNTER):
        self.states[entity] = new = {"s": str(state), "a": attributes}
        for socket, number, entities in list(self._subscribers):
            if entity in entities:
                with suppress(ConnectionClosed):
                    self._event(socket, number, {"c": {entity: {"+": new}}})

    def _http(self, connection, request):
        if self.is_behind_a_waiting_proxy:
            return connection.respond(HTTPStatus.BAD_GATEWAY, "Bad Gateway")
        if request.path != "/api/websocket":
            return connection.respond(HTTPStatus.NOT_FOUND, "Not found")
        return None

    def _event(self, socket, number, event):
        socket.send(json.dumps({"id": number, "type": "event", "event": event}))

    def _converse(self, socket):
        socket.send(json.dumps({"type": "auth_ok"}))
        for command in map(json.loads, socket):
            number, kind = command["id"], command["type"]
            reply = {"success": True, "result": self._result(kind, command)}
            if kind == "energy/get_prefs" and not self.preferences:
                reply = {"success": False, "error": {"code": "not_found", "message": "No prefs"}}
            socket.send(json.dumps({"id": number, "type": "result", **reply}))
            if kind == "subscribe_entities":
                wanted = command["entity_ids"]
                self._subscribers.append((socket, number, wanted))
                self._event(
                    socket, number, {"a": {e: self.states[e] for e in wanted if e in self.states}}
                )
            elif kind == "weather/subscribe_forecast":
                self._event(socket, number, {"type": "hourly", "forecast": self.forecast})

    def _result(self, kind, command):
        ids = [one for one in command.get("statistic_ids", ()) if one in self.rows["hour"]]
        if kind == "recorder/statistics_during_period":
            return {one: rows for one in ids if (rows := self._statistics(one, command))}
        return {
            "get_config": self.config,
            "energy/get_prefs": self.preferences,
            "get_states": [
                {"entity_id": entity, "state": one["s"], "attributes": one["a"]}
                for entity, one in self.states.items()
            ],
            "recorder/get_statistics_metadata": [
                {
                    "statistic_id": one,
                    "has_sum": one not in self.means,
                    "unit_class": self.means.get(one, ("energy",))[0],
                    "statistics_unit_of_measurement": self.means.get(one, ("", "kWh"))[1],
                }
                for one in ids
            ],
        }.get(kind)

    def _statistics(self, entity, command):
        since_s = datetime.fromisoformat(command["start_time"]).timestamp()
        until_s = datetime.fromisoformat(command.get("end_time", "2100-01-01T00:00Z")).timestamp()
        period, step_s = ("5minute", SLOT_S) if command["period"] == "5minute" else ("hour", HOUR_S)
        in_wh = entity not in self.means and command.get("units", {}).get("energy") == "Wh"
        return [
            {
                "start": start_s * 1000,
                "end": (start_s + step_s) * 1000,
                "mean" if entity in self.means else "sum": value * 1000 if in_wh else value,
            }
            for start_s, value in self.rows[period].get(entity, ())
            if since_s <= start_s < until_s
        ]


class StandInSupervisor(_SocketServer):
    """Names the broker, and passes Home Assistant's API through under a token of its own."""

    token = SUPERVISOR_TOKEN

    def __init__(self, hass_port, hass_token, broker):
        self._hass_port, self._hass_token, self.broker = hass_port, hass_token, broker

    def _http(self, connection, request):
        if request.path == "/core/websocket":
            return None
        if (request.path, request.headers.get("Authorization")) != (
            "/services/mqtt",
            f"Bearer {self.token}",
        ):
            return connection.respond(HTTPStatus.FORBIDDEN, "Forbidden")
        if not self.broker:
            refusal = {"result": "error", "message": "Service not enabled"}
            return connection.respond(HTTPStatus.BAD_REQUEST, json.dumps(refusal))
        data = {"ssl": False, "protocol": "3.1.1", "addon": "core_mosquitto", **self.broker}
        return connection.respond(HTTPStatus.OK, json.dumps({"result": "ok", "data": data}))

    def _converse(self, socket):
        url = f"ws://127.0.0.1:{self._hass_port}/api/websocket"
        with connect(url, proxy=None, max_size=None) as hass:
            hass.recv()
            hass.send(json.dumps({"type": "auth", "access_token": self._hass_token}))
            threading.Thread(target=_pipe, args=(socket, hass), daemon=True).start()
            _pipe(hass, socket)


def _pipe(source, target):
    with suppress(ConnectionClosed), closing(target):
        for message in source:
            target.send(message)


class Ingress(ThreadingHTTPServer):
    """Forwards from `peer` under a path prefix, as the Supervisor does, and frames that at `/`."""

    PREFIX = "/api/hassio_ingress/0123abcd"

    def __init__(self, port, peer):
        self.target_port, self.peer, self.strays = port, peer, []
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forwarder(BaseHTTPRequestHandler):
    def do_GET(self):
        server, status, headers = self.server, 200, [("Content-Type", "text/html")]
        body = (
            f'<iframe src="{server.PREFIX}/" style="width: 100%; height: 95vh"></iframe>'.encode()
        )
        if self.path.startswith(f"{server.PREFIX}/"):
            sent = {"Host": "homeassistant.local:8123", "X-Ingress-Path": server.PREFIX}
            add_on = HTTPConnection("127.0.0.1", server.target_port, 60, (server.peer, 0))
            with closing(add_on):
                add_on.request("GET", self.path.removeprefix(server.PREFIX), headers=sent)
                answer = add_on.getresponse()
                status, headers, body = answer.status, answer.getheaders(), answer.read()
        elif self.path not in ("/", "/favicon.ico"):
            server.strays.append(self.path)
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
