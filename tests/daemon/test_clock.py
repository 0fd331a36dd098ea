from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest

from dayshape.daemon.clock import Scheduler
from dayshape.records.readings import DAY_S, HOUR_S, midnight_s
from tests.support.daemon import BERLIN, berlin_s


def periodic(zone, last_run_s=0, **fields):
    """Return a function that ticks a scheduler, and says how often its work then ran."""
    scheduler, runs = Scheduler(zone), []
    scheduler.add_cron(lambda: runs.append(1), last_run_s, **fields)

    def runs_at(now_s):
        runs.clear()
        scheduler.run_due(now_s)
        return len(runs)

    return runs_at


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
    runs_at = periodic(zone, minute=0)
    times_s = range(midnight_s(day, zone) - DAY_S, midnight_s(day, zone) + DAY_S, 300)

    due_s = [time_s for time_s in times_s if runs_at(time_s + 0.5)]

    on_the_hour_s = [s for s in times_s if datetime.fromtimestamp(s, zone).minute == 0]
    assert set(on_the_hour_s[1:]) <= set(due_s)
    assert len(due_s) <= len(on_the_hour_s) + 2


def test_missed_runs_are_made_up_once_and_a_clock_set_back_delays_none():
    start_s = berlin_s("2026-06-10 09:00")
    runs_at = periodic(BERLIN, start_s, hour=4, minute=10)

    assert [runs_at(start_s + 400 * DAY_S) for _ in range(2)] == [1, 0]
    assert not runs_at(start_s)
    assert runs_at(start_s + 20 * HOUR_S)


def test_a_last_run_that_is_dated_in_the_future_delays_none():
    start_s = berlin_s("2026-06-10 09:00")
    runs_at = periodic(BERLIN, start_s + 400 * DAY_S, hour=4, minute=10)

    assert [runs_at(start_s + hours * HOUR_S) for hours in (0, 19, 20, 21)] == [0, 0, 1, 0]


def test_work_that_fails_is_logged_and_stops_neither_other_work_nor_its_next_run(caplog):
    scheduler, runs = Scheduler(BERLIN), []
    scheduler.add_cron(lambda: runs.append("broken") or 1 / 0, minute=0)
    scheduler.add_cron(lambda: runs.append("sound"), minute=0)

    for hour in (9, 9, 10):
        scheduler.run_due(berlin_s(f"2026-06-10 {hour:02}:30"))

    assert sorted(runs) == ["broken", "broken", "sound", "sound"]
    assert "ZeroDivisionError" in caplog.text
