"""Time `dayshape import` beside a bare csv-module read and SQLite insert of the same rows.

    python -m tests.benchmarks.importing [YEARS...]

The files are simulated. Both sides run as whole processes, and the figures are CPU time.
"""

import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from dayshape.cli.options import print_table

ZONE = ZoneInfo("Europe/Berlin")
BARE = """
import csv, sqlite3, sys
with open(sys.argv[1], newline="") as file, sqlite3.connect(sys.argv[2]) as db:
    rows = csv.reader(file, delimiter=sys.argv[3])
    names = [f"c{n}" for n, _ in enumerate(next(rows))]
    db.execute(f"CREATE TABLE readings ({', '.join(names)})")
    db.executemany(f"INSERT INTO readings VALUES ({', '.join('?' * len(names))})", rows)
"""


def readings(years, minutes):
    """Yield a start, an end and mean watts."""
    rng, first = random.Random(1), datetime(2015, 1, 1, tzinfo=UTC)
    start = first.astimezone(ZONE)
    for step in range(1, years * 365 * 1440 // minutes + 1):
        end = (first + timedelta(minutes=minutes * step)).astimezone(ZONE)
        yield start, end, rng.lognormvariate(6, 0.7)
        start = end


def power(years, minutes):
    yield "timestamp,power_w"
    for start, _, watts in readings(years, minutes):
        yield f"{start.isoformat()},{watts:.1f}"


def counter(years, minutes):
    yield "time,Import kWh"
    kwh = 4000.0
    for _, end, watts in readings(years, minutes):
        kwh += watts * minutes / 60_000
        yield f"{end:%Y-%m-%d %H:%M},{kwh:.3f}"


def periods(years, minutes):
    yield "Consumption (kWh), Start, End"
    for start, end, watts in readings(years, minutes):
        yield f"{watts * minutes / 60_000:.4f}, {start.isoformat()}, {end.isoformat()}"


def registers(years, minutes):
    yield "Van datum;Van tijdstip;Tot datum;Tot tijdstip;Register;Volume;Eenheid"
    for start, end, watts in readings(years, minutes):
        times = f"{start:%d-%m-%Y;%H:%M:%S};{end:%d-%m-%Y;%H:%M:%S}"
        yield f"{times};Afname Dag;{watts * minutes / 60_000:.3f};kWh".replace(".", ",")
        yield f"{times};Injectie Dag;0,000;kWh"


CASES = [(power, 1), (counter, 1), (periods, 1), (power, 5), (registers, 15), (periods, 30)]


def write(path, layout, years, minutes):
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in layout(years, minutes))


def measure(folder, *arguments):
    """Return a Python process's CPU seconds and peak MiB."""
    # An installed program has its bytecode cached.
    cache = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "cache")}
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | cache) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare(layout, years, minutes):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path, config = folder / "meter.csv", folder / "dayshape.yaml"
        # A child starts from its parent's peak memory, so the parent stays small.
        writer = multiprocessing.Process(target=write, args=(path, layout, years, minutes))
        writer.start()
        writer.join()
        config.write_text(f"home: {{timezone: {ZONE}}}\nstate_dir: state\n")
        separator = ";" if layout is registers else ","
        measure(folder, "-c", "import csv, dayshape.cli.import_files, dayshape.importing.load")
        measure(folder, "-m", "dayshape", "import", "--help")
        bare_s, _ = measure(folder, "-c", BARE, path, folder / "bare.sqlite", separator)
        import_s, peak_mib = measure(folder, "-m", "dayshape", "import", "-c", config, path)
        export_s, _ = measure(folder, "-m", "dayshape", "export", "-c", config, "--step", "5min")
    figures = (bare_s, import_s, import_s / bare_s, peak_mib, export_s)
    return [f"{layout.__name__}, {minutes} min", str(years), *(f"{n:.2f}" for n in figures)]


def main():
    spans = [int(years) for years in sys.argv[1:]] or [1, 10]
    print_table(
        ["File", ">Years", ">Bare s", ">Import s", ">Ratio", ">Peak MiB", ">Export s"],
        [compare(layout, years, minutes) for years in spans for layout, minutes in CASES],
    )


if __name__ == "__main__":
    main()
