from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayshape.publishing.curve import STEPS_MINUTES, load_curve
from tests.support.daemon import BERLIN
from tests.support.results import outlook

CLOCK_CHANGES = [
    ("Europe/Berlin", "2026-03-29"),
    ("Europe/Berlin", "2026-10-25"),
    ("America/Santiago", "2026-09-06"),  # has no midnight
    ("America/Havana", "2026-11-01"),  # has two
    ("Australia/Lord_Howe", "2026-04-05"),  # by half an hour
    ("Australia/Lord_Howe", "2026-10-04"),
    ("Asia/Kathmandu", "2026-06-10"),
]


def berlin_curve(text, basis="load"):
    return load_curve(outlook(datetime.fromisoformat(text).replace(tzinfo=BERLIN), basis), BERLIN)


def test_watts_start_at_the_current_half_hour_and_reach_into_the_third_day():
    watts = list(berlin_curve("2026-06-10 13:40").load_power_forecast.items())

    assert watts[:2] == [("2026-06-10T13:30:00+02:00", 1130), ("2026-06-10T14:00:00+02:00", 1140)]
    assert watts[-1] == ("2026-06-12T14:00:00+02:00", 3140)


def test_the_running_total_starts_at_midnight_and_has_its_closing_point():
    curve = berlin_curve("2026-06-10 13:40")
    points = msgspec.to_builtins(curve.load_forecast)

    assert points[0] == {"last_updated": "2026-06-10T00:00:00+02:00", "energy": 0}
    assert points[2] == {"last_updated": "2026-06-10T02:00:00+02:00", "energy": 2.01}
    assert points[-1]["last_updated"] == curve.end.isoformat() == "2026-06-12T14:30:00+02:00"


def test_a_repeated_hour_comes_twice_with_its_own_values():
    watts = berlin_curve("2026-10-25 00:00").load_power_forecast

    assert watts["2026-10-25T02:00:00+02:00"] == 1020
    assert watts["2026-10-25T02:00:00+01:00"] == 1030
    assert watts["2026-10-26T00:00:00+01:00"] == 2000


def test_a_skipped_hour_is_left_out():
    watts = berlin_curve("2026-03-29 00:00").load_power_forecast

    assert [time for time in watts if time.startswith("2026-03-29T02")] == []
    assert watts["2026-03-29T03:00:00+02:00"] == 1020


def test_the_range_follows_the_outer_quantiles_at_the_same_times():
    curve = berlin_curve("2026-10-25 00:00")

    assert curve.load_power_low == {t: round(w / 2) for t, w in curve.load_power_forecast.items()}
    assert curve.load_power_high["2026-10-25T02:00:00+01:00"] == 1545


def test_a_net_flow_has_no_curve():
    assert berlin_curve("2026-06-10 13:40", basis="net") is None


def test_no_load_is_negative():
    forecasts = outlook(datetime(2026, 6, 10, tzinfo=BERLIN))
    forecasts.days[0].hourly_kwh[0] = -0.02

    assert min(load_curve(forecasts, BERLIN).load_power_forecast.values()) == 0


@given(
    st.sampled_from(CLOCK_CHANGES), st.integers(-3 * 86_400, 86_400), st.sampled_from(STEPS_MINUTES)
)
def test_both_shapes_cover_two_days_without_a_gap_and_agree(change, offset_s, minutes):
    zone = ZoneInfo(change[0])
    now_s = datetime.fromisoformat(change[1]).replace(tzinfo=zone).timestamp() + offset_s
    forecasts = outlook(datetime.fromtimestamp(now_s, zone))

    curve = load_curve(forecasts, zone, minutes)

    times_s = [datetime.fromisoformat(time).timestamp() for time in curve.load_power_forecast]
    assert {later - earlier for earlier, later in pairwise(times_s)} == {60 * minutes}
    assert times_s[0] <= now_s < times_s[0] + 60 * minutes
    last_day = (curve.end + timedelta(minutes=minutes - 1)).date() > forecasts.days[-1].date
    assert curve.end.timestamp() >= now_s + 48 * 3600 or last_day
    steps_kwh = [watts * minutes / 60_000 for watts in curve.load_power_forecast.values()]
    assert sum(steps_kwh[: 48 * 60 // minutes]) == pytest.approx(curve.next_48h_kwh, abs=0.03)
    totals = {point.last_updated.timestamp(): point.energy for point in curve.load_forecast}
    for start_s, end_s in pairwise(time_s for time_s in totals if time_s >= times_s[0]):
        inside = [kwh for s, kwh in zip(times_s, steps_kwh, strict=True) if start_s <= s < end_s]
        assert totals[end_s] - totals[start_s] == pytest.approx(sum(inside), abs=0.002)
    assert len(msgspec.json.encode(curve)) < 16_384 or minutes == 15
