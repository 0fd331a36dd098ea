"""What the daemon costs a gateway, on a simulated home with a year of history.

    python -m tests.benchmarks.footprint [memory] [messages] [http] [day_of_writes] [writes]

`day_of_writes` counts all that a whole day writes, on a driven clock. `writes` checks it for a
quarter of an hour on the real one: it sees no night, and an hour's jobs count fourfold or never.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from datetime import datetime
from itertools import product
from pathlib import Path

from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S, midnight_s
from dayshape.storage.backup import BACKUP_BYTES_PER_DAY, BACKUP_FILE
from tests.benchmarks.processes import cost, cpu_s, job_cost, print_rows, proc_number, resident_mib
from tests.support import driven_daemon
from tests.support.daemon import BERLIN, daemon_process, dayshape, import_simulated, write_config
from tests.support.mosquitto import Mosquitto, Observer, free_port, wait_for
from tests.support.web import fetch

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
HTTP_ALONE = """
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(bytes(int(self.path[1:])))
    def log_message(self, *_):
        pass
server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print(flush=True)
server.serve_forever()
"""
HTTP_PATHS = "/ /health /metrics /day /forecast/tomorrow /forecast/curve /forecast/curve?step=15"
REQUESTS = 400
WRITE_MINUTES = 15


def home_with_history(folder, port, days=365, **sections):
    config = write_config(
        folder,
        port,
        [METER],
        home={"name": "home", "timezone": BERLIN.key, "country": "DE"},
        weather=[WEATHER],
        **sections,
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


def request_cpu_us(process, port, path):
    clock = (~process.pid << 3) | 2  # Linux's id for a process's CPU time, ended threads included
    started_s = time.clock_gettime(clock)
    for _ in range(REQUESTS):
        fetch(port, path, Accept_Encoding="gzip")
    return (time.clock_gettime(clock) - started_s) / REQUESTS * 1e6


def http(folder, port):
    """The floor is Python's own server, answering with as many ready bytes."""
    ours, bare, rows = free_port(), free_port(), []
    config = home_with_history(folder, port, web={"port": ours})
    floor = subprocess.Popen([sys.executable, "-c", HTTP_ALONE, str(bare)], stdout=subprocess.PIPE)
    try:
        floor.stdout.readline()
        with settled_daemon(config, port) as (daemon, _):
            wait_for(lambda: fetch(ours).status == 200, "the page")
            for path in HTTP_PATHS.split():
                size = len(fetch(ours, path, Accept_Encoding="gzip").body)
                ours_us = request_cpu_us(daemon, ours, path)
                floor_us = request_cpu_us(floor, bare, f"/{size}")
                figures = f"{ours_us:.0f}", f"{floor_us:.0f}", f"{ours_us / floor_us:.1f}"
                rows.append([f"`{path}`", size, *figures])
    finally:
        floor.kill()
    print_rows(["Path", "Bytes", "CPU µs a request", "`http.server` alone", "Ratio"], *rows)


def wait_for_jobs(daemon, clock):
    """Return once no child has run for some ticks, since one job may start the next."""
    idle_ticks = 0
    while idle_ticks < 3:
        clock.wait_for_a_whole_tick()
        children = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text()
        idle_ticks = 0 if children else idle_ticks + 1


def play_slot(observer, clock, chance, total_kwh):
    """A slot's row is as large from a reading every 20 s as from one a second."""
    for second in range(0, SLOT_S, 20):
        power_w = round(150 + chance.expovariate(1 / 300), 1)
        total_kwh += power_w * 20 / HOUR_S / 1000
        messages = [("home/meter", {"power": power_w, "energy": round(total_kwh, 3)})]
        if second % 60 == 0:
            messages.append(("home/weather", {"c": round(chance.gauss(10, 1), 1)}))
        handled = clock.cells[driven_daemon.MESSAGES]
        clock.advance(20)
        observer.publish_all(messages)
        clock.wait_until(driven_daemon.MESSAGES, handled + len(messages))
        if second % 60 == 0:
            clock.wait_for_a_whole_tick()
    return total_kwh


def day_of_writes(folder, port):
    """After each slot the kernel is made to write back, as it would have in that time."""
    config = home_with_history(folder, port, updates={"train_nightly": True})
    start_s = midnight_s(datetime.now(BERLIN).date(), BERLIN) + DAY_S - 2 * HOUR_S + 25
    clock, backup = driven_daemon.SharedClock(config, start_s), folder / "state" / BACKUP_FILE
    chance, total_kwh, written = random.Random(5), 98_765.0, Counter()

    def counts():
        own = proc_number(daemon.pid, f"task/{daemon.pid}/io", "write_bytes")
        return own, proc_number(daemon.pid, "io", "write_bytes") - own, backup.stat().st_mtime

    with (
        Observer(port, "dayshape/home/status") as observer,
        daemon_process(config, driven_daemon.COMMAND) as daemon,
    ):
        observer.latest("status")
        wait_for(backup.exists)
        # The first two hours hold what only a start writes, and are left out.
        for slot in range(-2 * HOUR_S // SLOT_S, DAY_S // SLOT_S):
            os.sync()
            before = counts()
            total_kwh = play_slot(observer, clock, chance, total_kwh)
            wait_for_jobs(daemon, clock)
            own, children, backed_up = (
                new - old for new, old in zip(counts(), before, strict=True)
            )
            if slot >= 0:
                backup_bytes = backup.stat().st_size if backed_up else 0
                written["Commits"] += own - backup_bytes
                written["Backup"] += backup_bytes
                written["Jobs and training"] += children
    written["MB a day"] = written.total()
    print_rows(list(written), [f"{count / 1e6:.2f}" for count in written.values()])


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
    main([globals()[name] for name in sys.argv[1:]] or [memory, messages, http, day_of_writes])
