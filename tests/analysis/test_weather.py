"""A weather sensor against the forecast source, on simulated weather."""

import numpy as np
import pytest

from dayshape.analysis.weather import believed_weather, sensor_doubts
from dayshape.records.readings import DAY_S, HOUR_S, WeatherHour
from dayshape.storage.history import HistoryWriter

START_S, DAYS = 20_500 * DAY_S, 60
END_S = START_S + DAYS * DAY_S
HOURS = np.arange(DAYS * 24)
SUN = np.maximum(np.sin((HOURS % 24 - 7) / 10 * np.pi), 0) * (HOURS % 24 < 18)


def weather(seed):
    """Return the true temperature, and a forecast whose errors last for half a day."""
    chance = np.random.default_rng(seed)
    truth = 6 + 4 * SUN + np.interp(HOURS, np.arange(DAYS) * 24, chance.normal(0, 3, DAYS))
    return truth, truth + np.repeat(chance.normal(0, 1.5, 2 * DAYS), 12)


@pytest.fixture
def history(tmp_path):
    with HistoryWriter(tmp_path) as history:
        yield history


def store(history, sensor, forecast):
    def hours(values, humidity):
        known = np.flatnonzero(np.isfinite(values)).tolist()
        return [WeatherHour(START_S + n * HOUR_S, values[n], humidity) for n in known]

    with history.transaction():
        history.put_weather(hours(sensor, 70))
        history.put_weather_forecast(hours(forecast, 80))


@pytest.mark.parametrize("seed", range(5))
def test_a_sound_sensor_is_left_alone(history, seed):
    truth, forecast = weather(seed)
    store(history, truth + 0.5, forecast)

    assert np.array_equal(believed_weather(history, START_S, END_S)[0][:, 0], truth + 0.5)
    assert sensor_doubts(history, END_S - 1) == ([], [])


@pytest.mark.parametrize(
    ("misread", "cause"),
    [
        (lambda truth: 20 + truth / 10, "indoors"),
        (lambda truth: truth + 8 * SUN, "in the sun"),
        (lambda truth: truth * 1.8 + 32, "seems to be in °F"),
        (lambda truth: 0 * truth - 19, "below"),
    ],
)
def test_a_misplaced_sensor_is_set_aside_from_its_fault_to_its_repair(history, misread, cause):
    truth, forecast = weather(1)
    store(
        history, np.where((HOURS >= 20 * 24) & (HOURS < 40 * 24), misread(truth), truth), forecast
    )

    observed = believed_weather(history, START_S, END_S)[0]

    assert np.array_equal(observed[23 * 24 : 40 * 24, 0], forecast[23 * 24 : 40 * 24])
    assert set(observed[23 * 24 : 40 * 24, 1]) == {80}
    for sound in slice(20 * 24), slice(47 * 24, None):
        assert np.array_equal(observed[sound, 0], truth[sound])
    (problem,), _ = sensor_doubts(history, START_S + 35 * DAY_S)
    assert cause in problem
    assert sensor_doubts(history, START_S + 47 * DAY_S) == ([], [])


def test_a_verdict_outlasts_an_outage_of_the_forecast_and_is_the_same_for_any_span(history):
    truth, forecast = weather(2)
    store(history, truth + 15, np.where(HOURS < 50 * 24, forecast, np.nan))

    whole = believed_weather(history, START_S, END_S)[0]
    part = believed_weather(history, START_S + 48 * DAY_S - 1800, END_S - DAY_S)[0]

    assert np.isnan(whole[50 * 24 :, 0]).all()
    assert np.array_equal(part, whole[48 * 24 : -24], equal_nan=True)


def test_a_forecast_in_fahrenheit_is_corrected_and_the_sensor_kept(history):
    truth, forecast = weather(3)
    store(history, np.where(HOURS < 57 * 24, truth, np.nan), forecast * 1.8 + 32)

    observed, expected = believed_weather(history, START_S, END_S)

    assert np.array_equal(observed[: 57 * 24, 0], truth[: 57 * 24])
    assert expected[:, 0] == pytest.approx(forecast)
    assert "forecast seems to be in °F" in sensor_doubts(history, START_S + 56 * DAY_S)[0][0]
