import pytest
from pytest import approx

from tests.support.metering import T0, Gateway

HOUR = 3600
STATION = "{topic: m, temperature: {field: f, unit: F}, humidity: {field: h}, time: {field: t}}"
OPEN_METEO = "{device: open-meteo, topic: m}"


def test_an_hours_mean_survives_repeats_and_a_restart():
    gateway = Gateway(STATION, "weather")
    gateway.send_every(1, [{"t": T0, "f": 32, "h": 80}] * 5)
    gateway.restart()

    hour = gateway.send_every(60, [{"t": T0 + 1800, "f": 50, "h": 103}], 1800).weather[0]

    assert (hour.temperature_c, hour.humidity_pct, hour.wind_speed_ms) == (approx(5), 90, None)


def test_an_impossible_value_is_refused_and_spares_its_neighbour():
    gateway = Gateway(STATION, "weather").send_every(60, [{"t": T0, "f": 3276.7, "h": 55}])

    assert (gateway.weather[0].temperature_c, gateway.weather[0].humidity_pct) == (None, 55)
    assert "check its unit" in gateway.health(0).last_rejection


def test_a_retained_observation_counts_only_with_its_own_time():
    gateway = Gateway(STATION, "weather")
    gateway.send(5 * HOUR, {"f": 90}, retained=True)
    gateway.send(5 * HOUR, {"t": T0 + HOUR, "f": 41}, retained=True)

    assert list(gateway.drain(5 * HOUR).weather) == [HOUR]


def test_a_sensor_that_reports_changes_holds_for_a_while():
    gateway = Gateway("{device: zigbee2mqtt, topic: m}", "weather")
    gateway.send(0, {"temperature": 7})
    for hour in range(8):
        gateway.drain(hour * HOUR + 60)

    assert [hour.temperature_c for hour in gateway.weather.values()] == [7, 7, 7]


def forecast(source, payload, at_s=0):
    gateway = Gateway(source, "weather_forecast")
    gateway.send(at_s, payload)
    return gateway.drain(at_s)


def test_one_offset_holds_across_a_clock_change():
    # Fetched in winter time, for a day in summer time.
    hourly = {"time": ["2026-03-29T15:00"], "temperature_2m": [9.5]}
    at_s = 72 * 24 * HOUR

    hours = forecast(OPEN_METEO, {"utc_offset_seconds": 3600, "hourly": hourly}, at_s).forecast

    assert list(hours) == [at_s + (24 + 14) * HOUR]


def test_rows_off_the_hour_or_hours_apart_are_interpolated():
    hourly = {"time": [T0 - 1800, T0 + 9000], "temperature_2m": [32, 42.8]}
    payload = {"hourly": hourly, "hourly_units": {"temperature_2m": "°F"}}

    hours = forecast(OPEN_METEO, payload).forecast

    assert [hour.temperature_c for hour in hours.values()] == approx([1, 3, 5])


@pytest.mark.parametrize(
    ("source", "payload", "cause"),
    [
        (OPEN_METEO, {"daily": {}}, "no list of times"),
        (OPEN_METEO, {"hourly": {"time": [T0], "temperature_2m": [1, 2]}}, "2 values for 1 times"),
        (OPEN_METEO, {"hourly": {"time": [0], "temperature_2m": [1]}}, "within a week"),
        (OPEN_METEO, {"hourly": {"time": [T0] * 2001}}, "limit of 2000"),
        (OPEN_METEO, {"hourly": {"time": [T0, T0 + 86400], "temperature_2m": [1, 2]}}, "hourly"),
        (
            "{device: openweathermap, topic: m}",
            {"list": [{"dt": T0, "main": {"temp": 41}}]},
            "unit",
        ),
    ],
)
def test_an_unusable_forecast_is_refused_with_its_cause(source, payload, cause):
    gateway = forecast(source, payload)

    assert gateway.forecast == {}
    assert cause in gateway.health(0).last_rejection


def sixteen_days(first_s):
    times_s = list(range(first_s, first_s + 16 * 24 * HOUR, HOUR))
    return {"hourly": {"time": times_s, "temperature_2m": [9] * len(times_s)}}


@pytest.mark.parametrize(("age_h", "state"), [(0, "ok"), (23, "ok"), (49, "stale"), (312, "stale")])
def test_a_retained_forecast_is_as_old_as_its_first_rows(age_h, state):
    gateway = Gateway(OPEN_METEO, "weather_forecast")

    gateway.send(0, sixteen_days(T0 - age_h * HOUR), retained=True)

    assert gateway.health(0).state == state
    assert bool(gateway.drain(0).forecast) == (state == "ok")


def test_a_live_forecast_may_bring_past_days_and_is_kept_for_four_days_ahead():
    gateway = forecast(OPEN_METEO, sixteen_days(T0 - 120 * HOUR))

    assert gateway.health(0).state == "ok"
    assert list(gateway.forecast) == list(range(-120 * HOUR, 96 * HOUR, HOUR))


def test_a_shared_topic_needs_no_match_until_a_second_sensor_is_heard():
    gateway = Gateway("{device: rtl_433, topic: r/events}", "weather")
    garden = {"model": "Nexus-TH", "id": 9, "temperature_C": 7}
    freezer = {"model": "Nexus-TH", "id": 31, "temperature_C": -19}

    gateway.send_every(60, [garden, {"model": "Doorbell"}, garden, freezer, freezer], 0, "r/events")

    assert gateway.weather[0].temperature_c == 7
    assert "match: {model: 'Nexus-TH', id: '9'}" in gateway.health(300).last_rejection
