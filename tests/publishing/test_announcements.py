from contextlib import suppress
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayshape.errors import UserError
from dayshape.publishing.topics import MAX_AWAY_DAYS, set_away, set_extra
from dayshape.records.results import Announcements

TODAY = date(2026, 7, 1)
NOTHING = Announcements()


def test_a_span_includes_both_ends_and_can_be_withdrawn():
    trip = set_away(NOTHING, b'{"from": "2026-07-03", "to": "2026-07-05"}', TODAY)
    assert [day.day for day in trip.away] == [3, 4, 5]

    shorter = set_away(trip, b'{"dates": ["2026-07-05"], "away": false}', TODAY)
    assert [day.day for day in shorter.away] == [3, 4]


def test_off_ends_the_present_absence_and_keeps_past_days_and_later_trips():
    planned = set_away(NOTHING, b'{"dates": ["2026-12-24"]}', TODAY)
    away = set_away(planned, b"on", TODAY)
    assert len(away.away) == MAX_AWAY_DAYS + 1

    back = set_away(away, b"OFF", TODAY + timedelta(days=1))

    assert back.away == [TODAY, date(2026, 12, 24)]


def test_extra_energy_replaces_an_earlier_figure_and_zero_removes_it():
    first = set_extra(NOTHING, b'{"date": "2026-07-02", "kwh": 12}', TODAY)
    second = set_extra(first, b'{"date": "2026-07-02", "kwh": "7.5"}', TODAY)
    assert second.extra_kwh == {date(2026, 7, 2): 7.5}
    assert set_extra(second, b'{"date": "2026-07-02", "kwh": 0}', TODAY) == NOTHING


@pytest.mark.parametrize(
    ("command", "payload", "cause"),
    [
        (set_away, b'{"to": "2026-12-01"}', "limit of 90"),
        (set_away, b'{"from": "0001-01-01", "to": "9999-01-01"}', "366 days"),
        (set_away, b'{"from": "2026-07-09", "to": "2026-07-02"}', "is after"),
        (set_away, b'{"from": "2026-07-09"}', "No last day"),
        (set_away, b'{"until": "2026-07-09"}', "until"),
        (set_extra, b'{"date": "2026-06-30", "kwh": 5}', "between today"),
        (set_extra, b'{"date": "2026-07-02", "kwh": 5000}', "300"),
        (set_extra, b'{"date": "2026-07-02", "kwh": "nan"}', "kwh"),
    ],
)
def test_a_bad_announcement_is_refused_with_its_cause(command, payload, cause):
    with pytest.raises(UserError, match=cause):
        command(NOTHING, payload, TODAY)


@given(st.dates(), st.dates())
def test_no_span_reaches_past_the_limits(first, last):
    known = NOTHING
    with suppress(UserError):
        known = set_away(NOTHING, f'{{"from": "{first}", "to": "{last}"}}'.encode(), TODAY)
    assert len(known.away) <= MAX_AWAY_DAYS
    assert all(day >= TODAY for day in known.away)
