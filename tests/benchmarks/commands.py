"""Time every command and the live path on a month, a year and ten years of simulated history.

    python -m tests.benchmarks.commands [SEED]

Each cell is the whole process's CPU seconds (for `run` to its first forecast, elapsed ones), then
its ratio to the floor: starting Python and importing the libraries that the command cannot do
without. Pass a new seed for a new home.
"""

import shutil
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from dayshape.demo.home import SimulatedHome
from tests.benchmarks.footprint import FLOOD, METER, message_cpu_us, settled_daemon
from tests.benchmarks.processes import cost, job_cost, print_rows
from tests.support.daemon import BERLIN, daemon_process, write_config
from tests.support.mosquitto import Mosquitto, Observer

SIZES = {"A month": 30, "A year": 365, "Ten years": 3652}
FLOORS = {
    "click": "import click",
    "paho": "import click, yaml, msgspec, paho.mqtt.client",
    "numpy": "import click, yaml, msgspec, sqlite3, numpy",
    "skfuzzy": "import click, yaml, msgspec, sqlite3, skfuzzy",
}


def seconds_to_forecast(config, port):
    with Observer(port) as observer:
        time.sleep(0.3)
        observer.messages.clear()
        started_s = time.perf_counter()
        with daemon_process(config):
            observer.latest("forecast/tomorrow")
            return time.perf_counter() - started_s


def measure(folder, port, seed, days):
    """Yield a name, its floor and its seconds."""
    config = write_config(folder, port, [METER])
    first = datetime.now(BERLIN).date() - timedelta(days=days)
    files = SimulatedHome(seed, BERLIN).write_history(folder, first, days)
    model = folder / "model.json"

    def timed(line, *paths, runs=3):
        return cost("-m", "dayshape", *line.split(), *paths, "-c", config, runs=runs).seconds

    yield "--help", "click", cost("-m", "dayshape", "--help").seconds
    yield "check", "paho", timed("check --seconds 0")
    yield "import", "numpy", timed("import", *files, runs=1)
    yield "export --step 5min", "numpy", timed("export --step 5min")
    yield "export --step 1h", "numpy", timed("export --step 1h")
    yield "train", "skfuzzy", timed("train --out", model)
    yield "model install", "skfuzzy", timed("model install", model, runs=1)
    for line in ("model show", "days", "days --json", "forecast", "backtest"):
        yield line, "skfuzzy", timed(line, runs=1 if line == "backtest" else 3)
    yield "report", "skfuzzy", timed("report --out", folder / "page.html")
    yield "the analysis job", "skfuzzy", job_cost(config).seconds
    yield "run, to its first forecast", "skfuzzy", seconds_to_forecast(config, port)
    with settled_daemon(config, port) as running:
        yield (
            f"run, CPU for {FLOOD:,} messages",
            None,
            message_cpu_us(*running, port, 1) * FLOOD / 1e6,
        )
    shutil.rmtree(folder)


def main(folder, port, seed):
    floors_s = {name: cost("-c", code).seconds for name, code in FLOORS.items()}
    columns = [list(measure(folder / str(days), port, seed, days)) for days in SIZES.values()]
    rows = []
    for cells in zip(*columns, strict=True):
        name, floor, _ = cells[0]
        ratios = (f" ({s / floors_s[floor]:.1f}×)" if floor else "" for *_, s in cells)
        shown = (f"{s:.2f}{ratio}" for (*_, s), ratio in zip(cells, ratios, strict=True))
        rows.append([name, f"{floor} {floors_s[floor]:.2f}" if floor else "", *shown])
    print_rows(["Command", "Floor", *SIZES], *rows)


if __name__ == "__main__":
    settings = f"allow_anonymous true\nmax_queued_messages {2 * FLOOD}"
    with tempfile.TemporaryDirectory() as name, Mosquitto(Path(name), settings) as broker:
        main(Path(name), broker.port, int(sys.argv[1]) if sys.argv[1:] else 73)
