"""A stand-in for Open-Meteo on loopback, which answers as its documentation says it does."""

import json
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from dayshape.records.readings import DAY_S, HOUR_S

ARCHIVE_DELAY_DAYS = 5


def temperature_c(time_s, latitude=52.52):
    return round(latitude / 10 + time_s // HOUR_S % 24 / 2, 1)


def irradiance_wm2(start_s):
    """Return the mean of the hour that starts then."""
    return 10.0 * (start_s // HOUR_S % 24)


class OpenMeteo(ThreadingHTTPServer):
    """`fault`, if set, answers in its place. `requests` holds each path with its query."""

    def __init__(self, now_s=time.time):
        super().__init__(("127.0.0.1", 0), Handler)
        self.now_s, self.requests, self.fault, self.null_days = now_s, [], None, ()
        self.closing = threading.Event()
        root = f"http://127.0.0.1:{self.server_port}/v1"
        urls = {"forecast_url": f"{root}/forecast", "archive_url": f"{root}/archive"}
        self.settings = {"name": "open-meteo", **urls}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, path, query):
        today = int(self.now_s() // DAY_S)
        if path.endswith("forecast"):
            first = today - int(query.get("past_days", 0))
            end = known = today + int(query.get("forecast_days", 7))
        else:
            first, last = (
                int(datetime.fromisoformat(query[key]).replace(tzinfo=UTC).timestamp() // DAY_S)
                for key in ("start_date", "end_date")
            )
            end, known = last + 1, today - ARCHIVE_DELAY_DAYS
            if not first <= last <= today:
                return 400, {"error": True, "reason": "Parameter 'end_date' is out of range"}
        times_s = range(first * DAY_S, end * DAY_S, HOUR_S)
        values = {
            "temperature_2m": lambda s: temperature_c(s, float(query["latitude"])),
            "relative_humidity_2m": lambda s: 70,
            "wind_speed_10m": lambda s: 5 if query.get("wind_speed_unit") == "ms" else 18,
            "shortwave_radiation": lambda s: irradiance_wm2(s - HOUR_S),
        }
        hourly = {
            name: [
                values[name](s) if s // DAY_S < known and s // DAY_S not in self.null_days else None
                for s in times_s
            ]
            for name in query["hourly"].split(",")
        }
        texts = [f"{datetime.fromtimestamp(s, UTC):%Y-%m-%dT%H:%M}" for s in times_s]
        times = list(times_s) if query.get("timeformat") == "unixtime" else texts
        return 200, {"utc_offset_seconds": 0, "hourly": {"time": times, **hourly}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        self.server.requests.append((address.path, query))
        with suppress(OSError):  # the client may have had enough
            if self.server.fault:
                self.server.fault(self)
            else:
                self.reply(*self.server.answer(address.path, query))

    def reply(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    def log_message(self, *_):
        pass
