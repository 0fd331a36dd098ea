import subprocess
import sys

import pytest

from dayshape.cli.main import COMMANDS
from tests.support.daemon import COMMAND, write_config


def run(*arguments, python=()):
    command = [sys.executable, *python, *COMMAND[1:], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_starts_without_numpy(name):
    done = run(*name.split(), "--help", python=["-X", "importtime"])
    assert done.returncode == 0
    assert "click" in done.stderr
    assert "numpy" not in done.stderr


def test_check_starts_without_numpy(tmp_path):
    config = write_config(tmp_path, 1, home={"timezone": "Europe/Berlin", "country": "DE"})
    done = run("check", "--seconds", 0, "-c", config, python=["-X", "importtime"])
    assert done.returncode == 0
    assert "numpy" not in done.stderr


@pytest.mark.parametrize("name", ["days", "forecast", "train", "export", "backtest"])
@pytest.mark.parametrize(("content", "cause"), [(None, "no history"), (b"junk" * 999, "damaged")])
def test_a_missing_or_damaged_history_gets_one_message(tmp_path, name, content, cause):
    config = write_config(tmp_path, 1)
    if content:
        (tmp_path / "state").mkdir()
        (tmp_path / "state" / "history.sqlite").write_bytes(content)

    done = run(name, "-c", config)

    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert cause in done.stderr
