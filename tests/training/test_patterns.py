import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dayshape.errors import UserError
from dayshape.patterns.clustering import MAX_TREE_DAYS
from dayshape.patterns.model import PatternModel
from dayshape.training.trainer import train_starter_patterns
from tests.benchmarks.pattern_quality import (
    explained_shares,
    kept_after_retraining,
    kept_under_noise,
    pattern_ids,
)
from tests.support.day_tables import bump_w, public_home, simulated_days, table_of, trained_patterns

WEEK = [19] * 5 + [12] * 2


def varied_days(days):
    return simulated_days(np.random.default_rng(0).uniform(5, 22, days))


def ids_by_name(model):
    return {pattern.name: pattern.id for pattern in model.patterns}


@pytest.mark.parametrize("method", ["default", "paper"])
def test_weekdays_and_weekends_become_two_named_patterns(method):
    table = table_of(simulated_days(WEEK * 8))

    model = trained_patterns(table, None, 2, method)

    weekend, workday = sorted(model.patterns, key=lambda pattern: pattern.days)
    assert (weekend.name, weekend.weekdays) == (
        "medium weekend, busy midday",
        ["Saturday", "Sunday"],
    )
    assert (workday.name, workday.days) == ("medium weekday, busy evening", 40)
    assert workday.energy_kwh == pytest.approx(8.8, rel=0.05)
    assert workday.spread_w[19 * 4] > 5 * workday.spread_w[3 * 4]
    assert list(pattern_ids(model, table)) == ([workday.id] * 5 + [weekend.id] * 2) * 8


@pytest.mark.parametrize(("days", "patterns"), [(3, 1), (20, 2), (100, 4), (365, 8), (1500, 8)])
def test_more_days_support_more_patterns(days, patterns):
    model = trained_patterns(table_of(varied_days(days)))

    assert min(patterns, 5) <= len(model.patterns) <= patterns
    assert sum(pattern.days for pattern in model.patterns) == days


def test_the_papers_method_places_days_beyond_the_trees_limit():
    model = trained_patterns(table_of(simulated_days(WEEK * 180)), None, 2, "paper")

    assert MAX_TREE_DAYS < 7 * 180
    assert sorted(pattern.days for pattern in model.patterns) == [2 * 180, 5 * 180]


def test_freak_days_neither_make_a_pattern_nor_bend_one():
    power_w = varied_days(365)
    power_w[[20, 90, 200, 300]] += bump_w(2, 1, 80)

    model = trained_patterns(table_of(power_w), None, 8)

    assert len(model.patterns) == 8
    assert min(pattern.days for pattern in model.patterns) >= 8
    assert max(pattern.mean_w[2 * 4] for pattern in model.patterns) < 250


@pytest.mark.parametrize("kinds", [[19], WEEK, [7, 13, 19]])
def test_a_long_history_has_only_the_patterns_that_differ(kinds):
    model = trained_patterns(table_of(simulated_days(kinds * (420 // len(kinds)))))

    assert len(model.patterns) == len(set(kinds))


def test_twins_are_merged_at_the_next_training_and_the_others_keep_their_ids():
    table = table_of(simulated_days(WEEK * 60))
    old = trained_patterns(table, None, 3)

    new = trained_patterns(table, old)

    assert len(new.patterns) == 2
    assert {pattern.id for pattern in new.patterns} < {pattern.id for pattern in old.patterns}


@pytest.mark.parametrize("count", [8, 32])
def test_however_many_patterns_are_asked_for_no_two_share_their_words(count):
    model = trained_patterns(table_of(simulated_days(WEEK * 60)), None, count)

    words = {frozenset(pattern.name.split()) for pattern in model.patterns}
    assert len(words) == len(model.patterns) > 7


@pytest.mark.parametrize(("days", "bad_days", "sun_kwh"), [(42, 7, 0), (364, 21, 0), (84, 14, 6)])
@pytest.mark.parametrize(
    "fault", [lambda w: 2500, lambda w: 10 * w, lambda w: -w], ids=["stuck", "tenfold", "reversed"]
)
def test_a_bad_stretch_neither_makes_a_pattern_nor_bends_one(fault, days, bad_days, sun_kwh):
    power_w = simulated_days(WEEK * (days // 7)) - bump_w(13, 2, sun_kwh)
    sound = trained_patterns(table_of(power_w))
    # From one afternoon to another.
    bad = slice((days - bad_days - 2) * 288 + 180, (days - 2) * 288 + 180)
    power_w.ravel()[bad] = fault(power_w.ravel()[bad])

    model = trained_patterns(table_of(power_w), sound)

    assert ids_by_name(model) == ids_by_name(sound)
    for pattern, old in zip(model.patterns, sound.patterns, strict=True):
        assert pattern.energy_kwh == pytest.approx(old.energy_kwh, rel=0.03)


@pytest.mark.parametrize("level_w", [0, 400])
def test_identical_days_make_one_pattern(level_w):
    assert len(trained_patterns(table_of(np.full((100, 288), float(level_w)))).patterns) == 1


def test_too_few_days_or_too_many_patterns_are_explained():
    power_w = varied_days(10)
    with pytest.raises(UserError, match="10 usable days allow 1 to 10"):
        trained_patterns(table_of(power_w), None, 11)
    power_w[2:, :100] = np.nan
    with pytest.raises(UserError, match="to train on has 2"):
        trained_patterns(table_of(power_w))


def test_training_again_on_the_same_days_changes_nothing():
    table = table_of(varied_days(200))
    model = trained_patterns(table)

    assert trained_patterns(table) == model
    assert trained_patterns(table, model) == model


@pytest.mark.parametrize("method", ["default", "paper"])
def test_a_new_habit_gets_a_new_id_and_the_old_ones_keep_theirs(method):
    power_w = simulated_days(WEEK * 8 + [6] * 20)
    power_w[56:] *= 0.5
    old = trained_patterns(table_of(power_w[:56]), None, 2)

    new = trained_patterns(table_of(power_w), old, 3, method)

    assert ids_by_name(new) == ids_by_name(old) | {"very light day, busy early morning": 3}


def test_an_id_that_has_gone_is_not_given_out_again():
    table = table_of(simulated_days([6, 12, 19] * 20))
    three = trained_patterns(table, None, 3)
    one = trained_patterns(table, three, 1)

    again = trained_patterns(table, one, 3)

    assert [pattern.id for pattern in again.patterns if pattern.id != one.patterns[0].id] == [4, 5]


def test_the_starter_sees_shapes_and_not_the_sizes_of_homes():
    small, large = (table_of(size * simulated_days([7, 19] * 8, size)) for size in (1, 10))

    starter = train_starter_patterns([small, large])

    assert set(ids_by_name(starter)) == {
        "medium day, busy early morning",
        "medium day, busy evening",
    }


@settings(max_examples=25)
@given(
    arrays(float, (16, 4), elements=st.floats(-1e5, 1e6)),
    st.sampled_from([None, 1, 5, 8]),
    st.sampled_from(["default", "paper"]),
)
@pytest.mark.filterwarnings("error")
def test_any_history_trains_to_a_model_that_survives_json(quarters_w, count, method):
    table = table_of(quarters_w.repeat(72, axis=1))

    model = trained_patterns(table, trained_patterns(table.rows(0, 14)), count, method)

    assert msgspec.json.decode(msgspec.json.encode(model), type=PatternModel) == model


def test_a_public_homes_patterns_explain_its_days_and_hold_steady(shared, tmp_path):
    _, table = public_home("hue-04", tmp_path)
    table = table.rows(0, 600)

    ours, paper, k_means = explained_shares(table)

    assert ours > max(paper, 0.9 * k_means)
    assert kept_under_noise(trained_patterns(table), table) > 0.94
    assert min(kept_after_retraining(table)) > 0.9
