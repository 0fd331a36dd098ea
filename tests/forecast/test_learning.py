import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dayshape.analysis.model import starter_model
from dayshape.errors import UserError
from dayshape.forecast.fitting import fit_starter
from dayshape.forecast.linear import robust_ridge
from dayshape.forecast.model import ForecastModel
from tests.support.demand_homes import heated, hindcast_of, hourly_table, lived_in, own_model


def train_starter_demand(tables):
    return fit_starter([table.series() for table in tables], "", None)


def test_training_is_repeatable_and_survives_json():
    first, second = (own_model(hourly_table(*heated(40))).demand for _ in range(2))

    content = msgspec.json.encode(first)
    assert content == msgspec.json.encode(second)
    assert msgspec.json.decode(content, type=ForecastModel) == first


def test_too_few_days_are_refused_with_the_remedy():
    with pytest.raises(UserError, match="needs 2 complete days"):
        own_model(hourly_table(lived_in(1)))
    with pytest.raises(UserError, match="complete days in a row"):
        train_starter_demand([hourly_table(lived_in(1))])


def test_a_meter_that_is_offline_every_night_still_trains():
    hours = lived_in(20)
    hours[:, 1:5] = np.nan

    assert own_model(hourly_table(hours)).demand.days == 20


def test_a_homes_own_days_take_over_from_the_starter():
    hours = lived_in(200)
    hours[2::7] *= 1.5

    wednesdays = [
        own_model(hourly_table(hours[:days])).demand.horizons[0].weights["wednesday"]
        for days in (2, 30, 200)
    ]

    start = starter_model().demand.horizons[0].weights["wednesday"]
    assert wednesdays[0] == pytest.approx(start, abs=0.02)
    assert wednesdays[0] < wednesdays[1] < wednesdays[2]


def test_a_starter_learns_the_same_from_large_homes_as_from_small():
    homes = [heated(60, seed) for seed in range(2)]

    plain = train_starter_demand([hourly_table(*home) for home in homes])
    mixed = train_starter_demand(
        [hourly_table(*homes[0]), hourly_table(20 * homes[1][0], homes[1][1])]
    )

    assert plain.rules[0].effects[0] > 0.2
    assert mixed.rules[0].effects == pytest.approx(plain.rules[0].effects, abs=0.005)
    assert mixed.class_edges_kwh == pytest.approx(plain.class_edges_kwh, abs=0.05)


def test_a_few_wild_rows_barely_move_the_fit():
    random = np.random.default_rng(0)
    inputs, ones = random.normal(size=(300, 2)), np.ones(300)
    target = inputs @ [2, -1] + random.normal(0, 0.3, 300)
    target[:10] += 100 * inputs[:10, 0]

    fitted, _ = robust_ridge(inputs, target, 0.3 * ones, ones, np.zeros(2), np.eye(2))

    assert fitted == pytest.approx([2, -1], abs=0.1)


def places(value):
    """Yield every container in a JSON value with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else sorted({0, len(value) - 1}):
            yield value, key
            yield from places(value[key])


@pytest.fixture(scope="module")
def trained():
    table = hourly_table(*heated(10))
    return table, {method: own_model(table, method=method) for method in ("default", "paper")}


@settings(max_examples=300)
@given(
    place=st.integers(0, 10**6),
    method=st.sampled_from(["default", "paper"]),
    damage=st.sampled_from(["delete", None, 0, -1, 49, -999, 1e300, 1e-300, 10**30, "x", [], {}]),
)
def test_a_damaged_model_is_refused_or_still_forecasts(trained, place, method, damage):
    table, models = trained
    document = msgspec.to_builtins(models[method].demand)
    everywhere = list(places(document))
    container, key = everywhere[place % len(everywhere)]
    if damage == "delete":
        del container[key]
    else:
        container[key] = damage
    try:
        demand = msgspec.convert(document, ForecastModel)
    except msgspec.ValidationError:
        return

    expected = hindcast_of(table, msgspec.structs.replace(models[method], demand=demand))

    assert np.isfinite(expected.hourly_kwh[1:]).all()
    assert np.isfinite(expected.class_edges_kwh).all()
