import numpy as np
import pytest

from dayshape.arrays import coarsen
from dayshape.patterns.naming import has_outgrown, name_pattern, usual_season, usual_weekdays
from tests.support.day_tables import bump_w

EVENING_W = coarsen(200 + bump_w(18.5, 1, 5), 24)


@pytest.mark.parametrize(
    ("power_w", "name"),
    [
        (200 + bump_w(18.5, 1, 9), "evening peak, heavy"),
        (np.full(288, 300), "flat and low"),
        (np.zeros(288), "flat and very low"),
        (200 + bump_w(7, 1, 2.5) + bump_w(19, 1, 3), "morning and evening peaks, medium"),
        (100 + bump_w(0, 1, 9) + bump_w(24, 1, 8), "night peak, very heavy"),
    ],
)
def test_a_name_says_shape_and_size(power_w, name):
    assert name_pattern(coarsen(power_w, 24), 10, []) == name


def test_like_patterns_get_different_names():
    names = []
    for _ in range(32):
        names.append(name_pattern(EVENING_W, 10, names))

    assert names[1] == "evening peak, medium, top at 18:00"
    assert len(set(names)) == 32


def test_a_name_outlasts_a_small_drift_but_not_a_large_one():
    assert not has_outgrown(1.2 * EVENING_W, EVENING_W)
    assert has_outgrown(2 * EVENING_W, EVENING_W)
    assert has_outgrown(np.roll(EVENING_W, -5), EVENING_W)


def test_weekdays_and_seasons_are_named_only_where_they_matter():
    weekdays, months = np.arange(720) % 7, np.arange(720) // 30 % 12
    weekend, winter = weekdays >= 5, np.isin(months, [10, 11, 0, 1])

    assert usual_weekdays(weekend, weekdays) == ["Saturday", "Sunday"]
    assert usual_season(winter, months) == "November to February"
    assert usual_weekdays(winter, weekdays) == []
    assert usual_season(weekend, months) is None


def test_a_home_that_uses_nothing_is_not_called_high():
    assert name_pattern(np.zeros(24), 0, []) == "flat and very low"
