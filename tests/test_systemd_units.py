import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mosquitto import require

FOLDER = Path(__file__).parents[1] / "systemd"


def analyse(*arguments):
    require(shutil.which("systemd-analyze"), "systemd-analyze")
    done = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_units_verify(tmp_path):
    for unit in FOLDER.glob("dayshape*"):
        # The check wants the program to exist.
        text = unit.read_text().replace("/opt/dayshape/bin/dayshape", sys.executable)
        (tmp_path / unit.name).write_text(text)
    analyse("verify", "--recursive-errors=no", *tmp_path.iterdir())


@pytest.mark.parametrize("unit", sorted(FOLDER.glob("*.service")), ids=lambda unit: unit.name)
def test_a_service_is_hardened_to_2_or_better(unit):
    analyse("security", "--offline=true", "--threshold=20", unit)
