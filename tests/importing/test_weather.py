from datetime import UTC, timedelta

import pytest

from dayshape.errors import UserError
from dayshape.storage.history import read_history
from tests.support.history_files import AUTUMN, JUNE, times

DAILY = ["date,temperature_c", "2025-10-25,5", "2025-10-26,6", "2025-10-27,7"]


def temperatures(home):
    return [row.temperature_c for row in home.rows()]


def test_daily_weather_is_spread_over_each_local_day(home):
    home.load(DAILY)

    assert temperatures(home) == [5] * 24 + [6] * 25 + [7] * 24


@pytest.mark.parametrize("order", [1, -1])
def test_daily_weather_never_replaces_hourly(home, order):
    hourly = ["time,temperature_c", *(f"{t.isoformat()},-1" for t in times(AUTUMN, 24))]

    for lines in [hourly, DAILY][::order]:
        home.load(lines)

    assert temperatures(home)[23:25] == [-1, 6]


def test_finer_weather_is_averaged_and_converted(home):
    rows = (f"{t:%F %R},{32 + 18 * (n % 2)},20,60,36,99" for n, t in enumerate(times(JUNE, 12, 10)))

    home.load(["time,Temp (°F),Dew point (°F),Humidity,Wind km/h,Wind gust km/h", *rows])

    found = {(row.temperature_c, row.humidity_pct, row.wind_speed_ms) for row in home.rows()}
    assert found == {(5, 60, 10)}


def test_a_temperature_needs_its_unit(home):
    lines = ["date,temperature", "2025-06-20,50", "2025-06-21,50"]

    with pytest.raises(UserError, match="--unit with one of C, F"):
        home.load(lines)

    assert home.load(lines, unit=("F",)).weather.mean_temperature_c == 10


def test_one_offset_above_the_header_holds_through_a_clock_change(home):
    stamps = (t.astimezone(UTC) + timedelta(hours=2) for t in times(AUTUMN, 48))
    above = ["latitude,utc_offset_seconds,timezone", "52.5,7200,Europe/Berlin", ""]

    home.load(
        [*above, "time,temperature_2m (°C)", *(f"{t:%FT%R},{n}" for n, t in enumerate(stamps))]
    )

    assert (home.first_stamp(), temperatures(home)) == (AUTUMN.isoformat(), list(range(48)))


def test_a_sensors_error_code_is_rejected(home):
    rows = (f"{t:%F %R},{-999 if n == 1 else 4}" for n, t in enumerate(times(JUNE, 3)))

    assert home.load(["time,temperature_c", *rows]).rejected == 1
    assert temperatures(home) == [4, None, 4]


@pytest.mark.parametrize(
    ("name", "factor", "first"),
    [
        ("irradiance_wm2", 1, 0),
        ("GHI", 1, 0),
        ("Solar Radiation (W/m^2)", 1, 0),
        ("Globalstrahlung [kW/m²]", 0.001, 0),
        ("Global radiation (J/cm2)", 0.36, 0),
        ("shortwave_radiation (W/m²)", 1, -1),  # Open-Meteo's mean of the hour before
    ],
)
def test_the_sun_is_read_as_the_mean_of_its_hour(home, name, factor, first):
    rows = (f"{t:%F %R},{100 * n * factor:.4f},7" for n, t in enumerate(times(JUNE, 6)))

    summary = home.load([f"time,{name},Diffuse radiation (W/m²)", *rows])

    with read_history(home.config.state_dir) as history:
        hours = history.weather(0, 2**32)
    assert [hour[-1] for hour in hours] == pytest.approx(range(0, 600, 100), abs=0.1)
    assert (hours[0][0], summary.meter) == (JUNE.timestamp() + 3600 * first, None)


def test_a_days_sun_is_not_spread_over_its_night(home):
    summary = home.load([f"{DAILY[0]},irradiance_wm2", *(f"{row},90" for row in DAILY[1:])])

    assert "the sun is read by the hour" in summary.notes[0]
