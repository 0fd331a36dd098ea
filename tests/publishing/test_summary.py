from datetime import datetime, timedelta

import pytest

from dayshape.publishing.summary import Summary, summarise
from tests.support.daemon import BERLIN
from tests.support.results import health, result

NOON = datetime(2026, 6, 10, 12, tzinfo=BERLIN)


def summary(issued=NOON, minutes_later=0, **changes):
    now = issued + timedelta(minutes=minutes_later)
    return summarise(result(issued, **changes), health(now), BERLIN)


def test_nothing_is_claimed_before_a_result():
    assert summarise(None, health(NOON), BERLIN) == Summary(health="ok")


@pytest.mark.parametrize(("hour", "minutes"), [(12, 180), (23, 75)])
def test_a_forecast_lasts_three_hours_but_not_long_past_midnight(hour, minutes):
    issued = NOON.replace(hour=hour)

    assert summary(issued, minutes - 1).tomorrow_energy == 50.76
    assert summary(issued, minutes - 1).forecast_until == issued + timedelta(minutes=minutes)
    assert summary(issued, minutes).tomorrow_energy is None


def test_an_older_day_is_not_shown_as_yesterday():
    assert summary(minutes_later=12 * 60 + 14).yesterday_pattern == "flat"
    assert summary(minutes_later=12 * 60 + 15).yesterday_pattern is None


def test_a_day_that_cannot_be_judged_is_neither_usual_nor_unusual():
    assert summary().unusual_day is False
    assert summary(pattern=None, pattern_name=None).unusual_day is None


def test_a_long_reason_fits_a_home_assistant_state():
    assert summary(unusual=True, reason="x" * 300).unusual_reason == "x" * 255


def test_a_net_flow_has_totals_but_no_curve():
    net = summary(basis="net")

    assert (net.tomorrow_energy, net.curve) == (50.76, None)
