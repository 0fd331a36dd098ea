"""`fleet train`, on local processes and on a real Dask cluster."""

import os
import re
import shutil
import signal
import subprocess
from array import array
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from dayshape.analysis.model import read_model
from dayshape.config.loading import load_config
from dayshape.fleet.status import fleet_status, worst_first
from dayshape.fleet.total import gather_total, usual_place
from dayshape.fleet.training import fingerprint, keeps_patterns, train_home, with_new_forecast
from dayshape.fleet.workers import HomeBatch, pack_home
from dayshape.records.readings import DAY_S, HOUSE, SlotDay
from dayshape.storage.history import ANNOUNCEMENTS_STATE, HISTORY_FILE, HistoryWriter, read_history
from dayshape.storage.models import ModelStore
from dayshape.training.trainer import table_before
from tests.support.daemon import COMMAND
from tests.support.dask_cluster import dask_cluster
from tests.support.fleet import (
    collected_home,
    model_ids,
    server_config,
    simulated_fleet,
    simulated_watts,
)
from tests.support.models import (
    NOW,
    admit,
    fails,
    run,
    simulated_home,
    succeeds,
    trained,
)


def timeless_files(folders):
    contents = (ModelStore(folder).installed()[0].read_bytes() for folder in folders)
    return [re.sub(rb'"created_at":"[^"]+"', b"", content) for content in contents]


@contextmanager
def training_under_way(config, *options):
    """Yield `fleet train` once it has finished its first home."""
    command = [*COMMAND, "fleet", "train", "-c", config, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"trained" in process.stderr.readline()
        yield process


def children_of(process):
    return Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()


def test_unchanged_homes_are_skipped_and_broken_ones_stop_nothing(tmp_path):
    config, (changed, damaged, misdescribed, _) = simulated_fleet(tmp_path, 4, 30)
    simulated_home(tmp_path / "homes" / "new", 5)
    train = ("fleet", "train", "-c", config, "--workers", 1)
    assert "4 trained, 0 unchanged, 1 waiting" in succeeds(*train)
    with HistoryWriter(changed) as history, history.transaction():
        history.put_slots(history.span()[1] - 3, HOUSE, SlotDay())
    (damaged / HISTORY_FILE).write_bytes(b"not a database" * 100)
    home_config = misdescribed / "dayshape.yaml"
    home_config.write_text(home_config.read_text().replace("  name", "  country: XX\n  name"))

    result = run(*train, "--starter", tmp_path / "starter")

    assert result.exit_code == 1
    assert "1 trained, 1 unchanged, 1 waiting, 2 broken" in result.stdout
    assert f"{damaged.name} broken: its history is damaged" in result.stderr
    assert f"{misdescribed.name} broken: home.country" in result.stderr
    starter = read_model(tmp_path / "starter")
    assert admit(simulated_home(tmp_path / "newcomer", 0), starter).outcome == "installed"


def test_todays_readings_do_not_count_as_a_change_until_tomorrow(tmp_path):
    config = load_config(simulated_home(tmp_path, 5))

    def fingerprint_at(now):
        with read_history(config.state_dir) as history:
            return fingerprint(table_before(history, config.home, now.date()), config.home)

    before = fingerprint_at(NOW)
    with HistoryWriter(tmp_path / "state") as history, history.transaction():
        slots = SlotDay(array("f", [9] * 288), array("f", [300] * 288))
        history.put_slots(int(NOW.timestamp() // DAY_S), HOUSE, slots)

    assert fingerprint_at(NOW) == before != fingerprint_at(NOW + timedelta(1))
    with HistoryWriter(tmp_path / "state") as history, history.transaction():
        history.put_state(ANNOUNCEMENTS_STATE, b'{"away": ["2026-06-08"]}')
    assert fingerprint_at(NOW) != before


def test_a_home_that_joined_today_waits(tmp_path):
    folder = collected_home(tmp_path, 1, simulated_watts(1, NOW)[-6:], NOW)

    assert train_home(pack_home(folder), NOW, 14, everything=False).outcome == "waiting"


def test_a_settled_home_learns_its_patterns_once_a_week_and_after_its_past_is_cut(tmp_path):
    config = load_config(path := simulated_home(tmp_path, 130))
    model = trained(path, NOW - timedelta(1))

    with read_history(config.state_dir) as history:
        table = table_before(history, config.home, NOW.date())
    kept = [keeps_patterns(table, config.home, model, NOW + timedelta(n)) for n in range(8)]
    renewed = with_new_forecast(table, config.home, model, NOW)
    cut = replace(model, first_date=model.first_date - timedelta(1))

    assert not keeps_patterns(table, config.home, cut, NOW)
    assert kept == sorted(kept, reverse=True)
    assert (kept[0], kept[6]) == (True, False)
    assert renewed.patterns is model.patterns
    assert renewed.demand == trained(path).demand != model.demand
    assert admit(path, renewed).outcome == "installed"


def test_a_killed_run_is_resumed_and_a_killed_local_worker_loses_no_home(tmp_path):
    config, folders = simulated_fleet(tmp_path, 10, 30)
    with training_under_way(config, "--workers", "1") as first:
        first.kill()
        first.communicate(timeout=60)  # its workers hold the pipes until they have ended too
    with training_under_way(config, "--workers", "1") as second:
        os.kill(int(children_of(second)[-1]), signal.SIGKILL)
        summary, _ = second.communicate()

    assert re.search(rb"[2-9] trained, [1-8] unchanged, 0 waiting, 0 broken", summary)
    assert not any(model_id.startswith("starter") for model_id in model_ids(folders))


def test_dask_gives_the_same_results_as_local_workers_though_one_is_killed(tmp_path):
    local, folders = simulated_fleet(tmp_path / "local", 8, 30)
    succeeds("fleet", "train", "-c", local, "--workers", 1)
    shutil.copytree(tmp_path / "local", tmp_path / "cluster")
    shutil.copytree(folders[0], alone := tmp_path / "alone")

    succeeds("fleet", "train", "-c", local, "--all", "--workers", 1)
    succeeds("train", "-c", alone / "dayshape.yaml")
    with (
        dask_cluster(tmp_path, workers=2) as (address, processes),
        training_under_way(tmp_path / "cluster/fleet.yaml", "--all", "--scheduler", address) as job,
    ):
        processes[-1].kill()
        summary, _ = job.communicate()
        now, cluster = NOW, HomeBatch(folders, scheduler=address)
        statuses = sorted(fleet_status(cluster, now), key=worst_first)
        total = gather_total(cluster, usual_place(folders), now)

    here = HomeBatch(folders, 1)
    assert statuses == sorted(fleet_status(here, now), key=worst_first)
    assert all(status.mae_kwh for status in statuses)
    local_kwh = gather_total(here, usual_place(folders), now).series.kwh
    assert np.allclose(total.series.kwh, local_kwh, equal_nan=True)
    assert b"8 trained" in summary
    on_dask = timeless_files(sorted((tmp_path / "cluster/homes").iterdir()))
    assert on_dask == timeless_files(folders)
    assert on_dask[:1] == timeless_files([alone])
    assert len(set(on_dask)) == 8


def test_a_dask_worker_of_another_release_is_named(tmp_path):
    config, _ = simulated_fleet(tmp_path, 1, 3)
    (tmp_path / "dayshape.py").touch()  # the cluster starts in this folder, and imports it

    with dask_cluster(tmp_path, workers=1) as (address, _):
        assert "Install dayshape" in fails("fleet", "status", "-c", config, "--scheduler", address)


def test_mistakes_are_named_before_any_training(tmp_path):
    config = server_config(tmp_path)
    assert "no homes" in fails("fleet", "train", "-c", config)
    simulated_fleet(tmp_path, 1, 3)
    assert "needs --key" in fails("fleet", "train", "-c", config, "--publish")
    assert "private key" in fails("fleet", "train", "-c", config, "--key", config)
    assert "mqtt" in fails("fleet", "collect", "-c", config)
