"""A swap of models, killed with SIGKILL before each of its lines in turn."""

import itertools
import os
import signal
import sys

import pytest

from dayshape.analysis.model import encode_model, find_model
from dayshape.storage import files, models
from dayshape.storage.models import KEPT_MODELS, ModelStore
from tests.support.models import admit, serving, simulated_home, successor, trained

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def survives(action, lines):
    """Run `action` in a child that is killed after that many lines of the store's code."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -signal.SIGKILL)
        return code == 0
    passed = itertools.count()

    def trace(frame, _event, _argument):
        if frame.f_code.co_filename in (files.__file__, models.__file__):
            if next(passed) == lines:
                os.kill(os.getpid(), signal.SIGKILL)
            return trace
        return None

    try:
        sys.settrace(trace)
        action()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize("is_rollback", [False, True])
def test_one_whole_model_serves_wherever_a_swap_is_killed(tmp_path, is_rollback):
    first = trained(simulated_home(tmp_path, 5))
    *kept, new = (successor(first, hours) for hours in range(KEPT_MODELS + 1))
    store, served = ModelStore(tmp_path / "state"), []

    def swap():
        if is_rollback:
            store.withdraw_after(store.installed()[3])
        else:
            store.install(encode_model(new))

    for lines in itertools.count():
        store.withdraw_after(None)
        for number, model in enumerate(kept, 1):
            (store.folder / f"{number:06}.json").write_bytes(encode_model(model))
        is_finished = survives(swap, lines)
        model, damaged = find_model(tmp_path / "state")
        assert not damaged
        served.append(model.id)
        if is_finished:
            break

    wanted = kept[1] if is_rollback else new
    assert [model_id for model_id, _ in itertools.groupby(served)] == [kept[-1].id, wanted.id]
    assert len(served) > 20
    assert sorted(store.folder.iterdir(), reverse=True) == store.installed()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write in another user's folder")
def test_a_first_install_under_sudo_leaves_the_folder_to_the_daemons_user(tmp_path):
    os.chown(tmp_path, 1234, 4321)

    (store := ModelStore(tmp_path)).install(b"{}")

    assert (store.folder.stat().st_uid, store.folder.stat().st_gid) == (1234, 4321)


def test_a_damaged_file_or_journal_blocks_nothing(tmp_path):
    config = simulated_home(tmp_path, 5)
    old, new = trained(config), successor(trained(config))
    admit(config, old)
    admit(config, new)
    ModelStore(tmp_path / "state").installed()[0].write_bytes(b"\0" * 100)
    (tmp_path / "state" / "model-updates.json").write_bytes(b"\xff{")

    assert serving(config).id == old.id
    assert admit(config, new).outcome == "installed"
