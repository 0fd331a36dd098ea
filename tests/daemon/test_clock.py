from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest

from dayshape.daemon.clock import Timetable
from dayshape.records.readings import DAY_S, HOUR_S, midnight_s
from tests.support.daemon import BERLIN, berlin_s


@pytest.mark.parametrize(
    ("zone_name", "day"),
    [
        ("Europe/Berlin", date(2026, 3, 29)),
        ("Europe/Berlin", date(2026, 10, 25)),
        ("America/Santiago", date(2026, 9, 6)),
        ("America/Santiago", date(2026, 4, 5)),
        ("America/Havana", date(2026, 11, 1)),
        ("Australia/Lord_Howe", date(2026, 4, 5)),
        ("Australia/Lord_Howe", date(2026, 10, 4)),
        ("Asia/Kathmandu", date(2026, 6, 10)),
    ],
)
def test_hourly_work_is_due_at_each_local_hour_across_a_clock_change(zone_name, day):
    zone = ZoneInfo(zone_name)
    timetable = Timetable(zone, minute=0)
    times_s = range(midnight_s(day, zone) - DAY_S, midnight_s(day, zone) + DAY_S, 300)

    due_s = [time_s for time_s in times_s if timetable.take(time_s + 0.5)]

    on_the_hour_s = [s for s in times_s if datetime.fromtimestamp(s, zone).minute == 0]
    assert set(on_the_hour_s[1:]) <= set(due_s)
    assert len(due_s) <= len(on_the_hour_s) + 2


def test_missed_runs_are_made_up_once_and_a_clock_set_back_delays_none():
    timetable, start_s = Timetable(BERLIN, hour=4, minute=10), berlin_s("2026-06-10 09:00")
    timetable.mark_done(start_s)

    assert [timetable.take(start_s + 400 * DAY_S) for _ in range(2)] == [True, False]
    assert not timetable.take(start_s)
    assert timetable.take(start_s + 20 * HOUR_S)
