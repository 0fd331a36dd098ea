"""Outages and memory with real Home Assistant as the source, in real time: about 36 minutes.

    .venv-home-assistant/bin/python -m tests.benchmarks.home_assistant .venv/bin/python

Simulated counters report every second, and Home Assistant compiles its own statistics from them.
It is down for eleven minutes. One daemon runs throughout; another is down for twenty-one.
"""

import math
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from dayshape.analysis.slots import read_slots
from dayshape.records.readings import SLOT_S
from dayshape.storage.history import read_history
from tests.consumers.running_hass import ServingHass
from tests.support.daemon import daemon_process, write_config
from tests.support.mosquitto import Mosquitto

# Each meter's role, its mean watts, and the sign with which it enters house load.
METERS = {
    "sensor.bought": ("grid", 2000, 1),
    "sensor.solar": ("solar", 700, 1),
    "sensor.given": ("battery", 300, 1),
    "sensor.car": ("exclude", 1400, -1),
    "sensor.pump": ("part", 500, 0),
}


def counted_wh(watts, time_s):
    """The power swings by half every twenty minutes, so that a wrong shape shows."""
    return watts * (time_s % 1e6 + 100 * math.sin(time_s / 200)) / 3600


def house_wh(time_s):
    return sum(sign * counted_wh(watts, time_s) for _, watts, sign in METERS.values())


def main(python, folder):
    began_s = time.time()

    def live_until(minute):
        while (now_s := time.time()) < began_s + 60 * minute:
            for entity, (_, watts, _) in METERS.items():
                ha.set(entity, round(counted_wh(watts, now_s) / 1000, 4))
            time.sleep(1)

    def daemon(name):
        meters = [{"entity": e, "role": role, "name": role} for e, (role, *_) in METERS.items()]
        link = {"url": ha.url, "token_file": str(folder / "token")}
        home = {"name": name, "timezone": "UTC"}
        path = write_config(folder / name, broker.port, meters, home=home, home_assistant=link)
        return daemon_process(path, (python, "-m", "dayshape", "run", "-c"))

    with Mosquitto(folder) as broker, ExitStack() as daemons:
        with (ha := ServingHass(folder / "hass", broker.port)):
            (folder / "token").write_text(ha.token)
            steady = daemons.enter_context(daemon("steady"))
            with daemon("interrupted"):
                live_until(3)
            live_until(11)
        time.sleep(max(began_s + 22 * 60 - time.time(), 0))
        with ha:
            live_until(24)
            daemons.enter_context(daemon("interrupted"))
            live_until(36)
            print(f"Resident: {psutil.Process(steady.pid).memory_info().rss / 2**20:.1f} MiB")
            daemons.close()

    first_s = int(began_s // SLOT_S + 2) * SLOT_S
    count = int(time.time() - 60 - first_s) // SLOT_S
    true_wh = [
        house_wh(first_s + (n + 1) * SLOT_S) - house_wh(first_s + n * SLOT_S) for n in range(count)
    ]
    print("true       ", *(f"{wh:6.1f}" for wh in true_wh), f"= {sum(true_wh):.1f} Wh")
    for name in ("steady", "interrupted"):
        with read_history(folder / name / "state") as history:
            wh, _, bridged_wh, bridged_s, _ = read_slots(history, first_s, count)
        wh += bridged_wh
        print(f"{name:11}", *(f"{one:6.1f}" for one in wh), f"= {wh.sum():.1f} Wh")
        print(" bridged, s", *(f"{one:6.0f}" for one in bridged_s))


if __name__ == "__main__":
    main(sys.argv[1], Path(tempfile.mkdtemp(prefix="dayshape-outages-")))
