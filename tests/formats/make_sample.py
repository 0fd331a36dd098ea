"""Keep a sample of a new history or model format, made by the product from a simulated home.

    python -m tests.formats.make_sample NAME

A sample that has been released is never made again or edited.
"""

import json
import shutil
import sys
import tempfile
from datetime import date
from pathlib import Path

from dayshape.storage.history import HISTORY_FILE, read_history
from tests.support.daemon import COUNTER, dayshape, import_simulated, json_lines
from tests.support.mosquitto import Mosquitto, Observer
from tests.support.rig import Rig


def contents(config):
    """Return what every later release must still find."""
    with read_history(config.parent / "state") as history:
        issued_kwh = [forecast.energy_kwh for forecast in history.issued_forecasts()]
        away = [str(day) for day in history.announcements().away]
    hours = json_lines("export", "--step", "1h", "-c", config)
    (model,) = json_lines("model", "show", "-c", config)
    columns = ("energy_wh", "coverage", "temperature_c", "humidity_pct", "wind_speed_ms")
    return {
        "first_hour": hours[0]["timestamp"],
        "sums": {name: round(sum(hour[name] or 0 for hour in hours), 1) for name in columns},
        "issued_kwh": issued_kwh,
        "away": away,
        "sources": json_lines("history", "list", "-c", config),
        "model": model["id"],
        "patterns": [[each["id"], each["name"]] for each in model["patterns"]["patterns"]],
    }


def main(folder, sample):
    with Mosquitto(folder) as broker, Observer(broker.port) as observer:
        rig = Rig(folder, broker.port, observer, [COUNTER])
        import_simulated(rig.config, date(2026, 6, 10), 16)
        pump = folder / "pump.csv"
        pump.write_text("timestamp,power_w\n2026-06-01T10:00Z,80\n2026-06-01T11:00Z,50\n")
        dayshape("import", pump, "--role", "part", "--name", "pump", "-c", rig.config)
        dayshape("history", "scale", "--source", 3, "--by", 2, "--yes", "-c", rig.config)
        dayshape("train", "-c", rig.config)
        rig.clock.advance(2 * 3600)  # to noon, when tomorrow's forecast is stored
        with rig.daemon():
            rig.send(31)
            observer.publish("dayshape/home/set/away", {"dates": ["2026-12-24"]})
            observer.latest("announcements", lambda said: said["away"])
            observer.latest("forecast/tomorrow")
    sample.mkdir()
    (sample / "contents.json").write_text(json.dumps(contents(rig.config), indent=1) + "\n")
    shutil.copy(rig.state_dir / HISTORY_FILE, sample)
    shutil.copy(rig.state_dir / "models" / "000001.json", sample / "model.json")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), Path(__file__).with_name(sys.argv[1]))
