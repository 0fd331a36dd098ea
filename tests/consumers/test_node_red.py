"""The Node-RED recipe in real Node-RED: `make test-node-red`."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from datetime import datetime, timedelta

import msgspec

from dayshape.daemon.clock import DrivenClock
from dayshape.demo.home import SimulatedHome
from dayshape.publishing.curve import load_curve
from tests.consumers.recipes import EMHASS, OPEN_METEO, recipe, recording_server
from tests.support.daemon import BERLIN, daemon_thread, import_simulated, write_config
from tests.support.mosquitto import Observer, wait_for
from tests.support.results import outlook

# With neither root, Node-RED opens no port.
SETTINGS = {"httpAdminRoot": False, "httpNodeRoot": False, "telemetry": {"enabled": False}}


@contextmanager
def node_red(folder, port, address):
    """Run the flow, set up as its description asks, and yield its log."""
    text = recipe("node-red-flow.json", {EMHASS: address, OPEN_METEO: address, "1883": str(port)})
    flow = json.loads(text)
    for variable in flow[0]["env"]:
        variable["value"] = "50.1"
    (folder / "flows.json").write_text(json.dumps(flow))
    (folder / "settings.js").write_text(f"module.exports = {json.dumps(SETTINGS)}")
    log = folder / "node-red.log"
    command = [os.environ["NODE_RED"], "-u", folder, "-s", folder / "settings.js", "flows.json"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output) as process:
        try:
            wait_for(lambda: "Connected to broker" in log.read_text(), "Node-RED")
            yield log
        finally:
            process.terminate()
    assert "[error]" not in log.read_text()


def posted(requests):
    return [json.loads(body) for path, body in requests if path == "/action/dayahead-optim"]


def test_the_flow_brings_the_weather_and_takes_the_curve_to_emhass(mosquitto, tmp_path):
    source = {"device": "open-meteo", "topic": "home/forecast"}
    config = write_config(tmp_path / "home", mosquitto.port, weather_forecast=[source])
    import_simulated(config, datetime.now(BERLIN).date(), 40)
    weather = SimulatedHome(1, BERLIN).open_meteo_forecast(int(time.time()))
    with (
        recording_server(json.dumps(weather).encode()) as (address, requests),
        Observer(mosquitto.port) as observer,
        node_red(tmp_path, mosquitto.port, address),
        daemon_thread(config, DrivenClock(time.time())),
    ):
        observer.latest("forecast/tomorrow", lambda forecast: forecast["weather"] == "forecast")

        def has_the_latest_curve():
            watts = observer.latest("forecast/curve")["load_power_forecast"]
            return posted(requests)[-1:] == [{"load_power_forecast": watts}]

        wait_for(has_the_latest_curve)

    assert any("/v1/forecast?latitude=50.1&longitude=50.1&" in path for path, _ in requests)


def test_the_flow_drops_old_curves_and_tells_of_each_unusual_day_once(mosquitto, tmp_path):
    now = datetime.now(BERLIN)
    old, fresh = (load_curve(outlook(now - timedelta(hours=h)), BERLIN) for h in (4, 0))
    curves = [msgspec.json.encode(old), b"", msgspec.json.encode(fresh)]
    days = [("2026-06-01", False), ("2026-06-02", True), ("2026-06-02", True), ("2026-06-03", True)]
    with (
        recording_server() as (address, requests),
        Observer(mosquitto.port, "home/forecast") as observer,
        node_red(tmp_path, mosquitto.port, address) as log,
    ):
        wait_for(lambda: observer.messages, "the flow to be under way")
        observer.publish_all(("dayshape/home/forecast/curve", curve) for curve in curves)
        observer.publish_all(
            ("dayshape/home/day", {"date": date, "unusual": unusual, "reason": "Odd."})
            for date, unusual in days
        )
        wait_for(lambda: posted(requests) and "2026-06-03: Odd." in log.read_text())

    assert posted(requests) == [{"load_power_forecast": fresh.load_power_forecast}]
    assert log.read_text().count(": Odd.") == 2
