"""What the daemon costs a gateway, on a simulated home with a year of history.

    python -m tests.benchmarks.footprint [memory] [messages] [writes]

`writes` takes a quarter of an hour of real time, because the kernel's write-back runs on real time.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import datetime
from itertools import product
from pathlib import Path

from dayshape.storage.backup import BACKUP_BYTES_PER_DAY
from tests.benchmarks.processes import cost, cpu_s, job_cost, print_rows, proc_number, resident_mib
from tests.support.daemon import BERLIN, daemon_process, dayshape, import_simulated, write_config
from tests.support.mosquitto import Mosquitto, Observer, wait_for

METER = {
    "topic": "home/meter",
    "power": {"field": "power", "unit": "W"},
    "energy": {"field": "energy", "unit": "kWh"},
}
WEATHER = {"topic": "home/weather", "temperature": {"field": "c", "unit": "C"}}
FLOOD = 20_000
PAHO_ALONE = """
import sys
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5, MQTTv311
client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5 if sys.argv[2] == "5" else MQTTv311)
client.on_connect = lambda *_: client.subscribe("home/meter", qos=1)
client.on_message = lambda *_: None
client.connect("127.0.0.1", int(sys.argv[1]))
while True:
    client.loop(0.2)
"""
WRITE_MINUTES = 15


def home_with_history(folder, port, days=365, **mqtt):
    config = write_config(
        folder,
        port,
        [METER],
        home={"name": "home", "timezone": BERLIN.key, "country": "DE"},
        mqtt={"host": "127.0.0.1", "port": port, **mqtt},
        weather=[WEATHER],
    )
    import_simulated(config, datetime.now(BERLIN).date(), days, seed=41)
    dayshape("train", "-c", config)
    return config


@contextmanager
def settled_daemon(config, port):
    with Observer(port) as observer:
        time.sleep(0.3)
        observer.messages.clear()  # what an earlier daemon left retained
        with daemon_process(config) as daemon:
            observer.latest("forecast/tomorrow")
            time.sleep(3)
            yield daemon, observer


def reading(number):
    power_w = 300 + number * 7919 % 2000 / 10
    return json.dumps(
        {"power": power_w, "voltage": 230.1, "energy": round(98765 + number / 9e3, 3)}
    )


def message_cpu_us(daemon, observer, port, qos):
    lines = "".join(f"{reading(0)}\n" for _ in range(FLOOD)) + "the end\n"
    before = observer.latest("health")["sources"][0]
    started_s = cpu_s(daemon.pid)
    sender = f"mosquitto_pub -h 127.0.0.1 -p {port} -t home/meter -q {qos} -l"
    subprocess.run(sender.split(), input=lines.encode(), check=True)
    after = observer.latest("health", lambda h: h["sources"][0]["rejected"] > before["rejected"])
    assert after["sources"][0]["accepted"] - before["accepted"] == FLOOD
    return (cpu_s(daemon.pid) - started_s) / FLOOD * 1e6


def memory(folder, port):
    config = home_with_history(folder, port)
    with settled_daemon(config, port) as (daemon, observer):
        message_cpu_us(daemon, observer, port, qos=1)
        daemon_mib = resident_mib(daemon.pid)
    job, floor = job_cost(config), cost("-c", "import skfuzzy")
    print_rows(
        ["Process", "MiB", "Seconds", "Times `import skfuzzy`"],
        ["Daemon", f"{daemon_mib:.1f}", "", ""],
        ["Analysis job", f"{job.peak_mib:.0f}", f"{job.seconds:.2f}", f"{job[0] / floor[0]:.2f}"],
        ["`import skfuzzy`", f"{floor.peak_mib:.0f}", f"{floor.seconds:.2f}", "1"],
    )


def messages(folder, port):
    """Both sides take the same flood at the same time, so a busy machine slows both alike."""
    rows = []
    for version, qos in product(("3.1.1", "5"), (0, 1)):
        config = write_config(
            folder / f"{version}-{qos}",
            port,
            [METER],
            mqtt={"host": "127.0.0.1", "port": port, "mqtt5": version == "5"},
        )
        floor = subprocess.Popen([sys.executable, "-c", PAHO_ALONE, str(port), version])
        try:
            with Observer(port) as observer, daemon_process(config) as daemon:
                wait_for(lambda: observer.payloads("roll-call"))
                observer.latest(
                    "health", lambda h: h["analysed_at"] and not h["sources"][0]["accepted"]
                )
                started_s = cpu_s(floor.pid)
                ours_us = message_cpu_us(daemon, observer, port, qos)
                floor_us = (cpu_s(floor.pid) - started_s) / FLOOD * 1e6
        finally:
            floor.kill()
        rows.append(
            [version, qos, f"{ours_us:.0f}", f"{floor_us:.0f}", f"{ours_us / floor_us:.1f}"]
        )
    print_rows(["MQTT", "QoS", "CPU µs a message", "paho alone", "Ratio"], *rows)


def writes(folder, port):
    with settled_daemon(home_with_history(folder, port), port) as (daemon, observer):
        # The count takes in ended jobs. Those of a start, such as matplotlib's listing of fonts,
        # happen once, and must not be scaled to a day.
        time.sleep(90)
        before = proc_number(daemon.pid, "io", "write_bytes")
        started_s = time.monotonic()
        for second in range(60 * WRITE_MINUTES):
            observer.publish("home/meter", reading(second))
            if second % 60 == 0:
                observer.publish("home/weather", {"c": 10 + second / 1000})
            time.sleep(max(started_s + second + 1 - time.monotonic(), 0))
        written = proc_number(daemon.pid, "io", "write_bytes") - before
    live_mb, backup_mb = written * 1440 / WRITE_MINUTES / 1e6, BACKUP_BYTES_PER_DAY / 1e6
    print_rows(
        ["MB a day: readings and jobs", "Backups, at most", "Total"],
        [f"{live_mb:.1f}", f"{backup_mb:.1f}", f"{live_mb + backup_mb:.1f}"],
    )


def main(parts):
    for part in parts:
        # Beside the checkout, since a temporary folder may be in memory.
        Path("build").mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=Path("build").absolute()) as name:
            settings = f"allow_anonymous true\nmax_queued_messages {2 * FLOOD}"
            with Mosquitto(Path(name), settings) as broker:
                part(Path(name), broker.port)


if __name__ == "__main__":
    main([globals()[name] for name in sys.argv[1:]] or [memory, messages, writes])
