import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayshape.patterns.divergence import nearest_to_forecast, rank_patterns
from dayshape.patterns.mixture import fit_mixtures
from dayshape.patterns.model import MAX_POWER_W, PatternModel
from tests.support.day_tables import simulated_days, table_of, trained_patterns


@pytest.fixture(scope="module")
def encoded():
    return msgspec.json.encode(trained_patterns(table_of(simulated_days([7, 13, 19] * 12))))


@pytest.mark.parametrize(
    ("key", "value", "fault"),
    [
        ("mean_w", [1.0] * 95, "mean_w"),
        ("fitted_w", [0.0] * 288, "fitted_w"),
        ("fitted_log_w", [float("nan")] * 288, "fitted_log_w"),
        ("name", "two\nlines", "printable"),
        ("id", 2, "of its own"),
        ("id", 99, "next_id"),
        ("weekdays", ["Caturday"], "weekdays"),
        ("patterns", [], "1 to 32"),
        ("merges", [{"left": 0, "right": 1, "height": 1}] * 2, "one tree"),
        ("reference_w", 0, "reference_w"),
        ("lift_w", -5, "lift_w"),
        ("measured_share", 2, "measured_share"),
    ],
)
def test_an_unsound_model_is_refused_with_the_cause(encoded, key, value, fault):
    document = msgspec.json.decode(encoded)
    (document if key in document else document["patterns"][0])[key] = value

    with pytest.raises(msgspec.ValidationError, match=fault):
        msgspec.convert(document, PatternModel)


@given(
    st.lists(st.sampled_from([1e-4, 1, MAX_POWER_W]), min_size=3, max_size=3),
    st.floats(-25, 25),
    st.sampled_from(["default", "paper"]),
)
@pytest.mark.filterwarnings("error")
def test_any_model_that_decodes_can_match_a_day(encoded, powers_w, log_w, method):
    document = msgspec.json.decode(encoded) | {"method": method}
    document["patterns"][0] |= {
        "fitted_w": np.repeat(powers_w, 96).tolist(),
        "mean_w": powers_w * 32,
        "fitted_log_w": [log_w] * 288,
    }
    model = msgspec.convert(document, PatternModel)

    ranks, divergences = rank_patterns(model, fit_mixtures(simulated_days([7]), np.ones(1), method))

    assert sorted(ranks[0]) == [0, 1, 2]
    assert 0 <= divergences[0] < np.inf
    assert nearest_to_forecast(model, np.zeros(24)) in range(3)
