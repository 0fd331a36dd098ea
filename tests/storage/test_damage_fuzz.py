"""However a history file is damaged, it is found to be, or else everything in it can be used."""

import random
from datetime import date, datetime

import pytest

from dayshape.analysis.job import analyse
from dayshape.config.loading import load_config
from dayshape.config.requests import AnalysisRequest
from dayshape.daemon.recorder import Recorder
from dayshape.errors import UserError
from dayshape.storage.history import HISTORY_FILE
from tests.support.daemon import BERLIN, import_simulated, write_config

NOW_S = datetime(2026, 6, 10, 9, tzinfo=BERLIN).timestamp()


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    config = write_config(tmp_path_factory.mktemp("sound"), 1)
    import_simulated(config, date(2026, 6, 10), 4)
    return (config.parent / "state" / HISTORY_FILE).read_bytes()


def damaged(content, chance):
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 3, 20])):
        content[chance.randrange(len(content))] = chance.randrange(256)
    return content


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4))
def test_the_daemon_ends_up_with_a_history_that_works(sound, tmp_path, seed):
    chance = random.Random(seed)
    for number in range(30):
        config = load_config(write_config(tmp_path / str(number), 1))
        config.state_dir.mkdir()
        (config.state_dir / HISTORY_FILE).write_bytes(damaged(sound, chance))
        try:
            recorder = Recorder(config, NOW_S)
        except UserError as error:
            assert "upgrade dayshape" in str(error)  # the damage hit the format version
            continue

        assert recorder.save(NOW_S) is not None, recorder.problem
        recorder.close()
        yesterday = date(2026, 6, 9)
        result = analyse(
            AnalysisRequest(
                state_dir=config.state_dir,
                home=config.home,
                now_s=NOW_S,
                first_day=yesterday,
                last_day=yesterday,
            )
        )
        assert result.outlook or recorder.restored
        assert not result.outlook or 5 < result.outlook.days[1].energy_kwh < 25
