"""Compare this machine's results with another's. `aarch64.sh` passes FOLDER and the COMMAND."""

import json
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

from dayshape.demo.home import SimulatedHome
from tests.benchmarks.processes import print_rows
from tests.support.daemon import BERLIN, COMMAND, write_config

DAYS = 365


def run(command, config, *arguments):
    done = subprocess.run([*command, *arguments, "-c", config], stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines() if "--json" in arguments]


def results(command, folder, files):
    config = write_config(folder, 1883)
    run(command, config, "import", *files)
    run(command, config, "train")
    return run(command, config, "days", "--json") + run(command, config, "forecast", "--json")


def main(folder, emulated):
    first = datetime.now(BERLIN).date() - timedelta(days=DAYS)
    files = SimulatedHome(23, BERLIN).write_history(folder, first, DAYS)
    here, there = (
        results(COMMAND, folder / "here", files),
        results(emulated, folder / "there", files),
    )
    pairs = list(zip(here, there, strict=True))
    keys = ("pattern", "pattern_name", "demand_class")
    same = [sum(ours[key] == theirs[key] for ours, theirs in pairs) for key in keys]
    worst_kwh = max(abs(ours["energy_kwh"] - theirs["energy_kwh"]) for ours, theirs in pairs)
    print_rows(
        ["Days and forecasts", *(f"Same {key}" for key in keys), "Largest difference, kWh"],
        [len(pairs), *same, f"{worst_kwh:.3f}"],
    )
    # A model trained here must pass the gate there, self-test included.
    run(COMMAND, folder / "here" / "dayshape.yaml", "train", "--out", folder / "model.json")
    run(emulated, folder / "there" / "dayshape.yaml", "model", "install", folder / "model.json")
    sys.exit(min(same) < len(pairs))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
