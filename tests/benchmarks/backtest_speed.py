"""A two-year backtest beside EMHASS's MLForecaster on the same hours, in CPU seconds.

    python -m tests.benchmarks.backtest_speed EMHASS_PYTHON

EMHASS_PYTHON is the interpreter of an environment with `pip install emhass`.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.homes import imported_home

HOME = "hue-22"  # 707 days


def timed(*command):
    """Return a command's CPU seconds and its output."""
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.run(command, check=True, capture_output=True, env=one_thread).stdout
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, output


def main(emhass_python, folder):
    config, hours = imported_home(HOME, folder), folder / "hours.csv"
    dayshape = (sys.executable, "-m", "dayshape")
    hours.write_bytes(timed(*dayshape, "export", "--step", "1h", "-c", config)[1])
    ours_s, _ = timed(*dayshape, "backtest", "--json", "-c", config)
    theirs_s, output = timed(emhass_python, Path(__file__).with_name("emhass_replay.py"), hours)
    print(f"dayshape backtest, whole command  {ours_s:6.1f} s")
    print(f"EMHASS, whole process             {theirs_s:6.1f} s")
    print(f"EMHASS, after its imports         {float(output):6.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))
