"""What the gate lets in, what it keeps out, and the way back."""

import os
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
from msgspec.structs import replace

from dayshape.analysis.model import encode_model, starter_model, with_id
from dayshape.config.loading import load_config
from dayshape.records.jobs import DAYS_FOR_OWN_MODEL
from dayshape.storage.history import read_history
from dayshape.storage.models import KEPT_MODELS, ModelStore
from dayshape.training.gate import open_gate, paired_errors, train_nightly
from dayshape.training.self_test import sealed
from dayshape.training.trainer import table_before
from tests.support.daemon import COMMAND
from tests.support.models import (
    NOW,
    TODAY,
    admit,
    edited,
    fails,
    serving,
    simulated_home,
    store_days,
    succeeds,
    successor,
    trained,
    with_nan_weight,
    with_reversed_weights,
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    config = simulated_home(tmp_path_factory.mktemp("original"), 90)
    assert admit(config, trained(config)).outcome == "installed"
    return config


@pytest.fixture
def model(original):
    return serving(original)


@pytest.fixture
def home(tmp_path, original):
    return shutil.copytree(original.parent, tmp_path, dirs_exist_ok=True) / original.name


def nightly(config_path, now=NOW):
    config = load_config(config_path)
    with open_gate(config.state_dir, config.home, now) as gate:
        return train_nightly(gate)


def with_other_class_edges(model):
    edges_kwh = [2 * edge for edge in model.demand.class_edges_kwh]
    return with_id(replace(model, demand=replace(model.demand, class_edges_kwh=edges_kwh)))


UNSOUND = {
    "does not match its id": lambda good: encode_model(good).replace(b'"days":', b'"days":1', 1),
    "truncated": lambda good: encode_model(good)[:-500],
    "larger than the limit": lambda good: encode_model(good) + b" " * 1_000_000,
    "NaN": with_nan_weight,
    "upgrade dayshape": lambda good: edited(good, format=3, novelty=True),
    "another home: 'next door'": lambda good: successor(good, home="next door"),
    "those of Asia/Tokyo": lambda good: successor(good, timezone="Asia/Tokyo"),
    "no self-test": lambda good: edited(good, self_test=None),
    "fails its self-test": with_other_class_edges,
}


@pytest.mark.parametrize("reason", UNSOUND)
def test_an_unsound_model_is_refused_even_by_force(home, model, reason):
    attempt = admit(home, UNSOUND[reason](successor(model)), forced=True)

    assert attempt.outcome == "refused"
    assert reason in attempt.reason
    assert serving(home).id == model.id
    assert ModelStore(home.parent / "state").journal().attempts[0] == attempt


@pytest.mark.parametrize(
    ("reason", "make"),
    [
        ("created at", lambda good: successor(good, hours=-1)),
        ("days end on", lambda good: successor(good, last_date=TODAY - timedelta(10))),
        ("daily error", with_reversed_weights),
        ("it is a starter", lambda good: sealed(replace(starter_model(), created_at=NOW))),
    ],
)
def test_an_older_or_clearly_worse_model_needs_force(home, model, reason, make):
    assert reason in admit(home, make(model)).reason
    assert serving(home).id == model.id
    assert admit(home, make(model), forced=True).outcome == "installed"


def test_a_model_of_a_much_larger_house_is_clearly_worse(home, tmp_path):
    larger = trained(simulated_home(tmp_path / "larger", 90, seed=2, scale=3))

    assert "distance from its patterns" in admit(home, successor(larger)).reason


def test_having_learned_from_the_compared_days_earns_no_credit(home, model):
    config = load_config(home)
    with read_history(config.state_dir) as history:
        table = table_before(history, config.home, TODAY)
    poor, long_ago = with_reversed_weights(model), TODAY - timedelta(80)
    poor, unseen = (replace(each, last_date=long_ago) for each in (poor, model))

    assert paired_errors(table, config.home, unseen, poor)[0].ratio < 0.7
    assert paired_errors(table, config.home, model, poor)[0].ratio == 1
    assert paired_errors(table, config.home, unseen, model)[0].ratio < 1


@pytest.mark.parametrize("days", [1, 10])
def test_a_gateway_with_little_history_takes_a_model(tmp_path, model, days):
    assert admit(simulated_home(tmp_path, days), model).outcome == "installed"


def test_a_model_trained_on_an_export_installs(home, tmp_path):
    laptop, out = simulated_home(tmp_path / "laptop", 0), tmp_path / "model.json"
    export = tmp_path / "export.csv"
    export.write_text(succeeds("export", "-c", home, "--step", "1h"))
    succeeds("import", export, "-c", laptop)
    succeeds("train", "-c", laptop, "--out", out)

    assert "was installed" in succeeds("model", "install", out, "-c", home)


def test_the_gateways_own_nightly_model_does_not_outdate_a_users_of_the_same_days(tmp_path, model):
    config = simulated_home(tmp_path, 90)
    nightly(config, NOW + timedelta(hours=2))

    assert "older" in admit(config, successor(model), "mqtt").reason
    assert admit(config, successor(model), "install").outcome == "installed"


@pytest.mark.parametrize("hours", [-1, 1])
def test_of_two_until_models_the_one_with_later_days_wins_in_either_order(tmp_path, model, hours):
    earlier = successor(model, hours, last_date=TODAY - timedelta(30))
    forwards, backwards = (simulated_home(tmp_path / name, 0) for name in "ab")
    admit(forwards, earlier)
    admit(backwards, model)

    assert admit(forwards, model).outcome == "installed"
    assert "--force" in admit(backwards, earlier).reason


def test_later_days_do_not_excuse_a_replay_however_recent(tmp_path, model):
    config, moment_later = simulated_home(tmp_path, 0), NOW + timedelta(milliseconds=300)
    admit(config, successor(model, created_at=moment_later, last_date=TODAY - timedelta(30)))

    assert "0:00:01 earlier" in admit(config, model, "mqtt").reason


def test_a_file_saved_by_a_windows_editor_installs(tmp_path, model):
    (path := tmp_path / "model.json").write_text(encode_model(model).decode(), "utf-8-sig")

    assert "was installed" in succeeds("model", "install", path, "-c", simulated_home(tmp_path, 0))


def test_a_model_dated_in_the_future_does_not_shut_out_later_days(home, model):
    admit(home, successor(model, hours=9000, last_date=model.last_date - timedelta(1)))

    assert admit(home, successor(model)).outcome == "installed"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it switches off x86 instructions")
def test_the_self_test_passes_on_another_processors_arithmetic(home, model, tmp_path):
    (path := tmp_path / "model.json").write_bytes(encode_model(successor(model)))
    features = " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", []))
    plain = {"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": features}

    subprocess.run(
        [*COMMAND, "model", "install", path, "-c", home], env=os.environ | plain, check=True
    )

    assert serving(home).id == successor(model).id


def test_a_stored_model_serves_on_when_new_code_would_fail_its_self_test(home, model):
    ModelStore(home.parent / "state").install(encode_model(with_other_class_edges(model)))

    assert serving(home).id == with_other_class_edges(model).id


def test_a_rollback_is_not_undone_by_the_same_file(home, model):
    second, third = successor(model, 1), successor(model, 2)
    for later in (second, third):
        admit(home, later)

    assert "Choose from" in fails("model", "rollback", "nonesuch", "-c", home)
    succeeds("model", "rollback", model.id, "-c", home)

    assert all("rolled back" in admit(home, later).reason for later in (second, third))
    assert serving(home).id == model.id
    assert admit(home, successor(model, 3)).outcome == "installed"
    assert third.id in succeeds("model", "list", "-c", home)


def test_rolling_back_ends_at_the_starter(home):
    succeeds("model", "rollback", "-c", home)

    assert serving(home).is_starter
    assert "none before it" in fails("model", "rollback", "-c", home)
    assert "rolled back" in fails("train", "-c", home)
    succeeds("train", "-c", home, "--force")


def test_installs_at_once_leave_the_newest_serving(home, model):
    rivals = [successor(model, hours) for hours in (3, 8, 1, 6, 2, 7, 5, 4)]

    with ThreadPoolExecutor(len(rivals)) as pool:
        attempts = list(pool.map(lambda rival: admit(home, rival), rivals))

    store = ModelStore(home.parent / "state")
    assert serving(home).id == successor(model, 8).id
    assert all(attempt in store.journal().attempts for attempt in attempts)
    assert len(store.installed()) <= KEPT_MODELS


def test_nightly_training_leaves_a_new_home_on_the_starter(tmp_path):
    assert nightly(simulated_home(tmp_path, 0)).outcome == "waiting"
    config = simulated_home(tmp_path, DAYS_FOR_OWN_MODEL)

    assert nightly(config, NOW - timedelta(1)).outcome == "waiting"
    assert serving(config).is_starter
    assert nightly(config).outcome == "installed"


@pytest.mark.parametrize("days", [0, 5])
def test_nightly_training_on_a_few_days_does_not_replace_a_laptops_model(tmp_path, model, days):
    admit(config := simulated_home(tmp_path, days), model)

    reason = nightly(config).reason
    assert f"model {model.id} serves until" in reason
    assert "model rollback" in reason
    assert serving(config).id == model.id


def test_nightly_training_carries_on_from_an_early_model_made_by_hand(tmp_path):
    config = simulated_home(tmp_path, 10)
    admit(config, trained(config, NOW - timedelta(2)))

    assert nightly(config).outcome == "installed"


def test_nightly_training_keeps_what_the_user_chose_and_train_resets_it(home):
    succeeds("train", "-c", home, "--method", "paper", "--patterns", 20, "--until", "2026-06-01")

    succeeds("train", "-c", home, "--nightly")
    kept = serving(home)
    succeeds("train", "-c", home)

    assert (kept.method, len(kept.patterns.patterns)) == ("paper", 20)
    assert kept.last_date == TODAY - timedelta(1)
    assert (serving(home).method, serving(home).chosen_patterns) == ("default", None)


def test_nightly_training_follows_a_home_that_has_doubled(home):
    store_days(home.parent, 20, until=TODAY + timedelta(20), scale=2)

    assert nightly(home, NOW + timedelta(20)).outcome == "installed"
