import subprocess

from tests.support.daemon import COMMAND


def test_the_demo_shows_a_day_and_a_forecast_and_leaves_nothing_behind(tmp_path):
    done = subprocess.run(
        [*COMMAND, "demo", "--exit"], cwd=tmp_path, capture_output=True, text=True
    )

    assert (done.returncode, done.stderr) == (0, "")
    for expected in ("simulated", "dayshape/demo/day", "dayshape/demo/forecast/tomorrow", "kWh"):
        assert expected in done.stdout
    assert "page is at http://127.0.0.1:" in done.stdout
    assert "None" not in done.stdout
    assert list(tmp_path.iterdir()) == []
