"""The model file: its schema, and that no change to it gives a traceback."""

import json
from contextlib import suppress
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dayshape.analysis.days import report_days
from dayshape.analysis.forecasts import outlook
from dayshape.analysis.model import decode_model, encode_model, model_schema, starter_model
from dayshape.config.loading import load_config
from dayshape.errors import UserError
from dayshape.storage.history import read_history
from dayshape.storage.models import ModelStore
from dayshape.storage.signing import without_signature
from dayshape.training.self_test import sealed
from tests.support.models import NOW, admit, file_of, simulated_home, succeeds, trained

SCHEMA = Path(__file__).parents[2] / "models" / "model.schema.json"
ODD_NUMBERS = [0, -1, 1, 2, 50, -50, 1e-300, 1e-4, 999.0, 1e7, 1e10, -1e9, 1e308, 2**63, 10**30]
ODD_TEXTS = ["", "paper", "default", "[/b]", "\n", "é" * 99, "0001-01-01", "9999-12-31T23:59:59Z"]
ODD_VALUES = st.sampled_from([*ODD_NUMBERS, *ODD_TEXTS, None, True, False, [], {}, [[0]]])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return simulated_home(tmp_path_factory.mktemp("home"), 16)


@pytest.fixture(scope="module")
def files(home):
    models = (trained(home), trained(home, method="paper"), starter_model())
    return [encode_model(model) for model in models]


def test_the_committed_schema_is_current():
    remedy = "run: dayshape model schema > models/model.schema.json"
    assert json.loads(SCHEMA.read_bytes()) == json.loads(succeeds("model", "schema")), remedy


def test_real_models_fit_the_schema_and_a_misspelt_one_does_not(files):
    validator = jsonschema.Draft202012Validator(json.loads(model_schema()))

    for content in files:
        validator.validate(json.loads(content))
    assert not validator.is_valid(json.loads(files[0].replace(b"mean_w", b"maen_w")))


def test_a_reformatted_model_is_the_same_model(files):
    pretty = json.dumps(json.loads(files[0]), indent=2, sort_keys=True).replace("\n", "\r\n")

    assert decode_model(pretty.encode()) == decode_model(files[0])


@pytest.mark.parametrize("opening", [b"[", b'{"model":'])
def test_deep_nesting_is_refused(opening):
    for parse in (decode_model, without_signature):
        with pytest.raises(UserError, match="not a valid model"):
            parse(b'{"patterns":' + opening * 100_000)


@settings(max_examples=300)
@given(st.integers(0, 2), st.floats(0, 1), st.integers(0, 30), st.binary(max_size=6))
def test_changed_bytes_are_refused_or_change_nothing_but_the_time(files, n, where, cut, new):
    content, start = files[n], int(where**4 * len(files[n]))

    with suppress(UserError):
        model = decode_model(without_signature(content[:start] + new + content[start + cut :]))
        original = decode_model(content)
        model.created_at = original.created_at
        assert model == original


def mutate(document, data):
    """Change, scale or remove one part, at any depth."""
    node, key = (
        document,
        data.draw(st.sampled_from(["demand"] * 9 + ["patterns"] * 6 + [*document])),
    )
    while isinstance(child := node.get(key) if isinstance(node, dict) else node[key], dict | list):
        if not child or data.draw(st.integers(0, 9)) == 9:
            break
        keys = sorted(child) if isinstance(child, dict) else range(len(child))
        node, key = child, data.draw(st.sampled_from(keys))
    action = data.draw(st.sampled_from(["number"] * 3 + ["scale", "other", "remove"]))
    if action == "remove":
        del node[key]
    elif action == "scale" and isinstance(child, float):
        node[key] = child * data.draw(st.sampled_from([-1, 0, 1e-6, 1e3]))
    else:
        node[key] = data.draw(st.sampled_from(ODD_NUMBERS) if action == "number" else ODD_VALUES)


@settings(max_examples=100)
@given(st.integers(0, 2), st.data())
def test_a_mutated_model_with_a_matching_id_is_refused_or_works(home, files, n, data):
    config, document = load_config(home), json.loads(files[n])
    mutate(document, data)
    content = file_of(document)

    assert admit(home, content).reason
    ModelStore(config.state_dir).withdraw_after(None)
    try:
        model = decode_model(content)
    except UserError:
        return
    sealed(model)
    with read_history(config.state_dir) as history:
        last = NOW.date().replace(day=9)
        (report,) = report_days(history, config.home, model, last, last)
        forecasts = outlook(history, config.home, model, NOW).days
    assert np.isfinite([report.divergence, *(day.energy_kwh for day in forecasts)]).all()
