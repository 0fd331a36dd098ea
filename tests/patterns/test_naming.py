import numpy as np
import pytest

from dayshape.patterns.naming import TrainingDays, name_patterns, usual_season, usual_weekdays
from tests.support.day_tables import FIRST_DATE, bump_w

DAY = np.arange(364)
USUAL_W = 200 + bump_w(18.5, 1, 5)
WINTER = (DAY < 54) | (DAY >= 329)
SCATTERED = DAY % 5 == 0


def name_of(power_w, members=SCATTERED, temperature_c=np.nan, old=None):
    """Name some days of a year in which the others are all alike."""
    days_w = np.where(members[:, None], power_w, USUAL_W)
    dates = np.datetime64(FIRST_DATE) + DAY
    days = TrainingDays(dates, days_w, np.ones(len(DAY)), temperature_c + 0.0 * DAY)
    return str(name_patterns(days, members.astype(int), {1: old} if old else {})[1])


@pytest.mark.parametrize(
    ("power_w", "name"),
    [
        (1.4 * USUAL_W, "heavy day, usual shape"),
        (USUAL_W + bump_w(3, 1, 9), "very heavy day, busy night"),
        (np.full(288, 200), "very light day, flat"),
        (np.zeros(288), "minimal day, flat"),
        (200 + bump_w(9, 1, 2.5) + bump_w(15.5, 1, 2.5), "medium day, busy morning and afternoon"),
    ],
)
def test_a_name_says_how_the_days_differ_from_the_homes_others(power_w, name):
    assert name_of(power_w) == name


@pytest.mark.parametrize(
    ("members", "temperature_c", "occasion"),
    [
        (DAY % 7 >= 5, np.nan, "weekend"),
        (DAY % 7 == 2, np.nan, "weekday"),
        (WINTER, np.where(WINTER, 1, 14), "cold day"),
        (WINTER, np.where(WINTER, 29, 17), "warm day"),
        (WINTER & (DAY % 7 >= 5), np.where(WINTER, 1, 14), "cold weekend"),
        (WINTER, np.nan, "Dec-Feb day"),
        (SCATTERED, np.where(WINTER, 1, 14), "day"),
    ],
)
def test_a_name_gives_the_occasion_where_there_is_one(members, temperature_c, occasion):
    assert name_of(1.4 * USUAL_W, members, temperature_c) == f"heavy {occasion}, usual shape"


def test_a_name_outlasts_a_small_drift_but_not_a_large_one():
    old = "heavy day, usual shape"

    assert name_of(1.6 * USUAL_W, old=old) == old != name_of(1.6 * USUAL_W)
    assert name_of(2 * USUAL_W, old=old) == "very heavy day, usual shape"
    assert name_of(1.4 * np.roll(USUAL_W, -72), old=old) == "heavy day, busy midday"


def test_weekdays_and_seasons_are_named_only_where_they_matter():
    weekdays, months = np.arange(720) % 7, np.arange(720) // 30 % 12
    weekend, winter = weekdays >= 5, np.isin(months, [10, 11, 0, 1])

    assert usual_weekdays(weekend, weekdays) == ["Saturday", "Sunday"]
    assert usual_season(winter, months) == "November to February"
    assert usual_weekdays(winter, weekdays) == []
    assert usual_season(weekend, months) is None
