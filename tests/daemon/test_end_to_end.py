"""The daemon's whole job, through a real broker."""

import csv
import gzip
import select
import socket
import threading
import time
from datetime import date, datetime, timedelta
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer
from zoneinfo import ZoneInfo

import pytest

from dayshape.daemon.clock import DrivenClock
from dayshape.demo.home import SimulatedHome
from dayshape.demo.stage import embedded_broker
from dayshape.records.readings import midnight_s
from tests.support.daemon import (
    BERLIN,
    berlin_s,
    daemon_process,
    daemon_thread,
    dayshape,
    import_simulated,
    json_lines,
    write_config,
)
from tests.support.mosquitto import BINARY, Observer, wait_for


@pytest.fixture
def any_broker_port(request):
    if BINARY:
        yield request.getfixturevalue("mosquitto").port
    else:
        with embedded_broker() as port:
            yield port


def on(day):
    return lambda payload: payload["date"] == str(day)


def online(observer):
    observer.latest("status", lambda status: status == "online")


def replay_two_days(config, port, readings, zone):
    """Train, run, and publish (epoch, watts) minutes that end with yesterday."""
    today = datetime.now(zone).date()
    yesterday = today - timedelta(days=1)
    expected_kwh = sum(w for t, w in readings if t >= midnight_s(yesterday, zone)) / 60_000
    dayshape("train", "-c", config)
    with Observer(port) as observer, daemon_process(config) as daemon:
        online(observer)
        observer.publish_all(("home/meter", {"t": t, "w": w}) for t, w in readings)
        observer.latest("health", lambda health: health["sources"][0]["accepted"] == len(readings))
        day = observer.latest(
            "day", lambda day: day["energy_kwh"] == pytest.approx(expected_kwh, rel=0.001)
        )
        forecast = observer.latest("forecast/tomorrow", on(today + timedelta(days=1)))
        observer.latest("forecast/today", on(today))
        daemon.terminate()
        assert daemon.wait(30) == 0
        observer.latest("status", lambda status: status == "offline")

    offline = next(filter(on(yesterday), json_lines("days", "-c", config)))
    assert day["date"] == str(yesterday)
    assert day["pattern"] == offline["pattern"] is not None
    assert day["model"] == forecast["model"] == json_lines("model", "show", "-c", config)[0]["id"]
    assert not day["model"].startswith("starter")
    assert observer.payloads("reading/5min")[-1]["coverage"] == 1
    assert "temperature_c" in observer.payloads("reading/hour")[-1]


def test_a_simulated_home_gets_its_day_and_forecasts(any_broker_port, tmp_path):
    config = write_config(tmp_path, any_broker_port)
    first_live = datetime.now(BERLIN).date() - timedelta(days=2)
    import_simulated(config, first_live, 60)
    days = [SimulatedHome(1, BERLIN).day(first_live + timedelta(n), step_s=60) for n in (0, 1)]
    readings = [(int(t), float(w)) for day in days for t, w in zip(*day, strict=True)]

    replay_two_days(config, any_broker_port, readings, BERLIN)


def test_a_real_home_gets_its_day_and_forecasts(shared, mosquitto, tmp_path):
    zone = ZoneInfo("Europe/London")
    config = write_config(tmp_path, mosquitto.port, zone=zone.key)
    today = datetime.now(zone).date()
    end_s, live_s = midnight_s(today, zone), midnight_s(today - timedelta(days=2), zone)
    shift_s = end_s - midnight_s(date(2015, 6, 23), zone)
    live = {}
    for name in ("meter", "weather"):
        with gzip.open(shared / "homes" / "refit-20" / f"{name}.csv.gz", "rt") as file:
            header, *rows = csv.reader(file)
        rows = [(int(datetime.fromisoformat(t).timestamp()) + shift_s, *rest) for t, *rest in rows]
        with (tmp_path / f"{name}.csv").open("w") as file:
            csv.writer(file).writerows([header, *(row for row in rows if row[0] < live_s)])
        live[name] = [row for row in rows if live_s <= row[0] < end_s]
    dayshape("import", "-c", config, tmp_path / "meter.csv", tmp_path / "weather.csv")

    replay_two_days(config, mosquitto.port, [(t, float(w)) for t, w in live["meter"]], zone)


@pytest.mark.parametrize(("text", "hours"), [("2026-03-29", 23), ("2026-10-25", 25)])
def test_midnight_closes_a_new_homes_first_day_with_no_further_message(
    mosquitto, tmp_path, text, hours
):
    day = date.fromisoformat(text)
    start_s, end_s = midnight_s(day, BERLIN), midnight_s(day + timedelta(days=1), BERLIN)
    clock = DrivenClock(end_s - 30)
    config = write_config(tmp_path, mosquitto.port)
    with Observer(mosquitto.port) as observer, daemon_thread(config, clock):
        online(observer)
        observer.publish_all(("home/meter", {"t": t, "w": 1000}) for t in range(start_s, end_s, 60))
        observer.latest("health", lambda health: health["sources"][0]["accepted"] == hours * 60)
        observer.latest("reading/hour")
        assert observer.payloads("day") == []

        clock.advance_to(end_s + 10)

        report = observer.latest("day", on(day))
        forecast = observer.latest("forecast/today", on(day + timedelta(days=1)))

    assert report["energy_kwh"] == pytest.approx(hours, rel=1e-4)
    assert report["coverage"] == 1
    assert report["pattern"] is not None
    assert report["model"].startswith("starter")
    assert forecast["energy_kwh"] == pytest.approx(24, rel=0.15)
    assert forecast["weather"] == "none"
    hourly = {hour["start"]: hour["energy_wh"] for hour in observer.payloads("reading/hour")}
    assert list(hourly.values()) == pytest.approx([1000] * hours, abs=0.01)


def test_every_day_missed_while_down_is_reported_in_order(mosquitto, tmp_path):
    config = write_config(tmp_path, mosquitto.port)
    import_simulated(config, date(2026, 3, 28), 20)
    with Observer(mosquitto.port) as observer:
        with daemon_thread(config, DrivenClock(berlin_s("2026-03-28 09:00"))):
            observer.latest("day", on("2026-03-27"))
        import_simulated(config, date(2026, 3, 30), 2)
        observer.messages.clear()
        with daemon_thread(config, DrivenClock(berlin_s("2026-03-31 09:00"))):
            observer.latest("day", on("2026-03-30"))

    assert [(day["date"], day["pattern"] is None) for day in observer.payloads("day")] == [
        ("2026-03-28", False),
        ("2026-03-29", False),
        ("2026-03-30", True),
    ]


def test_a_new_model_serves_without_a_restart_and_a_damaged_one_does_not(mosquitto, tmp_path):
    config = write_config(tmp_path, mosquitto.port)
    import_simulated(config, date(2026, 5, 1), 40)
    clock = DrivenClock(berlin_s("2026-05-01 09:00"))
    with Observer(mosquitto.port) as observer, daemon_thread(config, clock):
        observer.latest("day", lambda day: day["model"].startswith("starter"))
        dayshape("train", "-c", config)
        own = observer.latest("day", lambda day: not day["model"].startswith("starter"))["model"]

        (tmp_path / "state" / "models" / "000002.json").write_text('{"format": 1, "id": "')

        health = observer.latest("health", lambda health: "refused" in str(health["problems"]))
    assert health["model"]["id"] == observer.payloads("forecast/tomorrow")[-1]["model"] == own


def test_the_forecast_says_which_weather_it_rests_on(mosquitto, tmp_path):
    source = {"device": "open-meteo", "topic": "home/forecast"}
    config = write_config(tmp_path, mosquitto.port, weather_forecast=[source])
    import_simulated(config, date(2026, 2, 1), 40)
    now_s = int(berlin_s("2026-02-01 00:30"))
    with Observer(mosquitto.port) as observer, daemon_thread(config, DrivenClock(now_s)):
        online(observer)
        assert observer.latest("forecast/tomorrow")["weather"] == "recent"

        observer.publish("home/forecast", SimulatedHome(1, BERLIN).open_meteo_forecast(now_s))

        observer.latest("forecast/tomorrow", lambda forecast: forecast["weather"] == "forecast")


def test_bad_messages_are_counted_logged_sparingly_and_cost_nothing_else(mosquitto, tmp_path):
    config = write_config(tmp_path, mosquitto.port)
    bad = [b"\xff\xfe", b'{"w": NaN}', b'{"w": 1e999}', b"[" * 50_000] * 50 + [b"7" * 2_000_000]
    with Observer(mosquitto.port) as observer, daemon_process(config):
        online(observer)
        observer.publish_all(("home/meter", payload) for payload in bad)
        observer.publish("home/meter", {"w": 500, "t": datetime.now(BERLIN).isoformat()})

        wait_for(lambda: [h for h in observer.payloads("health") if h["sources"][0]["accepted"]])

    assert observer.payloads("health")[-1]["sources"][0]["rejected"] == len(bad)
    assert len((tmp_path / "daemon.log").read_text().splitlines()) < 15


class SlowLink(BaseRequestHandler):
    """Relays to the broker, and hands on each of its answers in two pieces."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.broker_port)) as broker:
            while True:
                source = select.select([self.request, broker], [], [])[0][0]
                if not (content := source.recv(65_536)):
                    return
                if source is broker:
                    self.request.sendall(content[:1])
                    time.sleep(0.05)
                    self.request.sendall(content[1:])
                else:
                    broker.sendall(content)


def test_without_tls_no_openssl_is_loaded_and_a_packet_may_arrive_in_pieces(mosquitto, tmp_path):
    with ThreadingTCPServer(("127.0.0.1", 0), SlowLink) as link, Observer(mosquitto.port) as seen:
        link.broker_port = mosquitto.port
        threading.Thread(target=link.serve_forever, args=(0.02,), daemon=True).start()
        with daemon_process(write_config(tmp_path, link.server_address[1])) as daemon:
            seen.latest("health", timeout_s=30)
            loaded = Path(f"/proc/{daemon.pid}/maps").read_text()
            assert not [
                name for name in ("libssl", "_asyncio", "_multiprocessing") if name in loaded
            ]
        link.shutdown()
    assert "Traceback" not in (tmp_path / "daemon.log").read_text()
