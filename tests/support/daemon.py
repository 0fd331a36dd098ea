"""Run the real daemon: as a process on the wall clock, or in a thread on a driven one."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import yaml

from dayshape.config.loading import load_config
from dayshape.daemon.service import Daemon
from dayshape.demo.home import SimulatedHome
from dayshape.importing.load import import_files
from dayshape.records.readings import DAY_S, HOUSE, SLOT_S
from dayshape.storage.history import read_history, unpack

BERLIN = ZoneInfo("Europe/Berlin")
COMMAND = [sys.executable, "-m", "dayshape"]
POWER = {"topic": "home/meter", "power": {"field": "w", "unit": "W"}}
STAMPED_POWER = {**POWER, "time": {"field": "t"}}
COUNTER = {"topic": "home/meter", "energy": {"field": "wh", "unit": "Wh"}}


def write_config(folder, port, meters=(STAMPED_POWER,), zone="Europe/Berlin", **sections):
    folder.mkdir(exist_ok=True)
    document = {
        "home": {"name": "home", "timezone": zone},
        "mqtt": {"host": "127.0.0.1", "port": port},
        "state_dir": "state",
        "meter": list(meters),
        "updates": {"train_nightly": False},
    }
    path = folder / "dayshape.yaml"
    path.write_text(yaml.safe_dump(document | sections))
    return path


def import_simulated(config_path, until: date, days, seed=1):
    """Import simulated days up to the one before `until`."""
    config = load_config(config_path)
    home = SimulatedHome(seed, config.home.timezone)
    import_files(config, home.write_history(config_path.parent, until - timedelta(days), days))


def berlin_s(text):
    return datetime.fromisoformat(text).replace(tzinfo=BERLIN).timestamp()


def dayshape(*arguments):
    """Run a command that must succeed, and return its standard output."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def json_lines(*arguments):
    return [json.loads(line) for line in dayshape(*arguments, "--json").splitlines()]


def stored_wh(config_path, first_s=0, end_s=2**40):
    """Return the house's stored energy in the slots that start in a span."""
    with read_history(config_path.parent / "state") as history:
        days = [(day, unpack(packed)) for day, packed in history.packed_days(HOUSE)]
    return sum(
        slots.measured_wh[slot] + slots.bridged_wh[slot]
        for day, slots in days
        for slot in range(DAY_S // SLOT_S)
        if first_s <= day * DAY_S + slot * SLOT_S < end_s
    )


@contextmanager
def daemon_process(config_path, command=(*COMMAND, "run", "-c"), **options):
    """Yield the process, whose log is `daemon.log` beside its config."""
    with config_path.with_name("daemon.log").open("a") as log:
        process = subprocess.Popen([*command, config_path], stderr=log, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


@contextmanager
def daemon_thread(config_path, clock, **options):
    daemon = Daemon(load_config(config_path), clock, **options)
    thread = threading.Thread(target=daemon.run)
    thread.start()
    try:
        yield daemon
    finally:
        daemon.stop()
        thread.join()
