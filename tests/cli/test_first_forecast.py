"""From an empty folder to a forecast, with a simulated Tasmota meter and a simulated export."""

import math
import subprocess
import sys
from datetime import UTC, datetime, timedelta

from tests.support.metering import MAINS, publishing
from tests.support.mosquitto import Observer


def test_init_import_train_and_run_give_a_forecast_with_no_edited_line(mosquitto, tmp_path):
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    rows = [
        f"{midnight - timedelta(hours=n):%Y-%m-%dT%H:%M}Z,{0.5 + 0.2 * math.sin(n / 3.8):.3f}"
        for n in range(45 * 24, 0, -1)
    ]
    (tmp_path / "export.csv").write_text("\n".join(["Start,Consumption (kWh)", *rows]))
    dayshape = [sys.executable, "-m", "dayshape"]
    init = ["init", "--yes", "--port", str(mosquitto.port), "--timezone", "UTC", "--seconds", "0.5"]

    with publishing(mosquitto, MAINS), Observer(mosquitto.port) as results:
        for command in (init, ["import", "export.csv"], ["train"]):
            subprocess.run([*dayshape, *command], cwd=tmp_path, check=True)
        with subprocess.Popen([*dayshape, "run"], cwd=tmp_path) as daemon:
            try:
                forecast = results.latest("forecast/tomorrow")
            finally:
                daemon.terminate()

    assert 10 < forecast["energy_kwh"] < 14
    assert not forecast["model"].startswith("starter")
