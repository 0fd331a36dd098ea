"""Every released history and model format opens, whole. The samples are of a simulated home."""

import json
import shutil
from pathlib import Path

import pytest

from dayshape.analysis import model
from dayshape.storage import history
from tests.formats.make_sample import contents
from tests.support.daemon import COUNTER, json_lines, write_config
from tests.support.models import succeeds
from tests.support.mosquitto import Observer
from tests.support.rig import WH_PER_READING, Rig

SAMPLES = sorted(path.parent for path in Path(__file__).parent.glob("*/contents.json"))
each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda folder: folder.name)


def lay_out(sample, state_dir):
    (state_dir / "models").mkdir(parents=True)
    shutil.copy(sample / history.HISTORY_FILE, state_dir)
    shutil.copy(sample / "model.json", state_dir / "models" / "000001.json")


def test_the_current_formats_have_a_sample():
    current = f"history-{history.FORMAT_VERSION}-model-{model.FORMAT_VERSION}"
    assert current in [sample.name for sample in SAMPLES]


@each_sample
def test_a_sample_keeps_its_contents_and_still_forecasts(sample, tmp_path):
    config, expected = write_config(tmp_path, 1), json.loads((sample / "contents.json").read_text())
    lay_out(sample, tmp_path / "state")

    assert {key: found for key, found in contents(config).items() if key in expected} == expected
    assert json_lines("forecast", "-c", config)[1]["model"] == expected["model"]
    assert json_lines("days", "-c", config)[0]["pattern"] in dict(expected["patterns"])


@each_sample
def test_a_shown_model_is_a_file_that_can_be_installed(sample, tmp_path):
    config, shown = write_config(tmp_path, 1), tmp_path / "shown.json"
    lay_out(sample, tmp_path / "state")
    shown.write_text(succeeds("model", "show", "--json", "-c", config))

    assert json.loads(shown.read_text()) == json.loads((sample / "model.json").read_text())
    assert "changes nothing" in succeeds("model", "install", shown, "-c", config)


@each_sample
def test_the_daemon_carries_on_from_a_samples_counter(sample, mosquitto, tmp_path):
    with Observer(mosquitto.port) as observer:
        rig = Rig(tmp_path, mosquitto.port, observer, [COUNTER])
        lay_out(sample, rig.state_dir)
        before_wh = rig.stored_wh()
        rig.clock.advance(2 * 3600 + 900)
        rig.sent = 90  # the sample ends with reading 30
        with rig.daemon():
            rig.send(2)

    assert rig.stored_wh() - before_wh == pytest.approx(61 * WH_PER_READING, abs=0.01)
    assert not (rig.state_dir / "damaged").exists()
