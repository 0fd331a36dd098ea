"""Weather by location, from a stand-in on loopback."""

import socket
import time
from datetime import date, datetime

import msgspec
import pytest

from dayshape.config.loading import load_config
from dayshape.daemon.clock import DrivenClock
from dayshape.errors import UserError
from dayshape.importing.open_meteo import fetch_weather, weather_request
from dayshape.records.readings import DAY_S, HOUR_S, HOUSE, SlotDay, WeatherHour
from dayshape.storage.history import HistoryWriter, read_history
from tests.support.daemon import BERLIN, berlin_s, daemon_thread, dayshape, write_config
from tests.support.models import fails
from tests.support.mosquitto import Observer
from tests.support.open_meteo import OpenMeteo, irradiance_wm2, temperature_c

NOW_S = berlin_s("2026-06-10 09:00")
TODAY = int(NOW_S // DAY_S)


@pytest.fixture
def clock():
    return DrivenClock(NOW_S)


@pytest.fixture
def service(clock):
    with OpenMeteo(clock.now_s) as service:
        yield service


def configure(folder, settings, port=1, latitude=52.51987):
    home = {"timezone": BERLIN.key, "latitude": latitude, "longitude": 13.40495}
    return write_config(folder, port, home=home, weather_service=settings)


def with_load(config, days):
    with HistoryWriter(config.parent / "state") as history, history.transaction():
        for day in days:
            history.put_slots(day, HOUSE, SlotDay())
    return config


def load_file(folder, last: date, days):
    end_s = int(berlin_s(str(last)))
    rows = [f"{time_s},500" for time_s in range(end_s - days * DAY_S, end_s, HOUR_S)]
    (folder / "load.csv").write_text("\n".join(["timestamp,power_w", *rows]))
    return folder / "load.csv"


def fetch(config, now_s=NOW_S, **changes):
    request = weather_request(load_config(config), now_s)
    return fetch_weather(msgspec.structs.replace(request, **changes))


def stored(config, forecast=False):
    with read_history(config.parent / "state") as history:
        return {row[0]: WeatherHour(*row) for row in history.weather(forecast=forecast)}


def true_hour(start_s):
    return WeatherHour(start_s, temperature_c(start_s), 70, 5, HOUR_S, irradiance_wm2(start_s))


def test_every_hour_is_filled_with_radiation_moved_to_the_hour_that_it_is_of(tmp_path, service):
    config = with_load(configure(tmp_path, service.settings), range(TODAY - 500, TODAY))

    fetch(config)

    past_s = range((TODAY - 501) * DAY_S, int(NOW_S), HOUR_S)
    assert stored(config) == {start_s: true_hour(start_s) for start_s in past_s}
    coming = [hour for hour in stored(config, forecast=True).values() if hour.start_s >= NOW_S]
    assert coming == [true_hour(int(NOW_S) + n * HOUR_S) for n in range(96)]
    assert {(q["latitude"], q["longitude"]) for _, q in service.requests} == {("52.52", "13.40")}
    assert len(service.requests) == 3


def test_nulls_stay_gaps_and_are_asked_for_again_only_by_hand(tmp_path, service):
    config = with_load(configure(tmp_path, service.settings), range(TODAY - 40, TODAY))
    service.null_days, noon_s = [TODAY - 20], (TODAY - 20) * DAY_S + 12 * HOUR_S
    fetch(config)
    assert noon_s not in stored(config)
    service.null_days, service.requests = [], []

    fetch(config, NOW_S + 600)
    assert service.requests == []

    assert fetch(config, again=True).past_days == 2
    assert stored(config)[noon_s] == true_hour(noon_s)


def test_what_the_home_measured_is_kept_and_a_corrected_place_replaces_the_rest(tmp_path, service):
    config = with_load(configure(tmp_path, service.settings, latitude=-52.52), [TODAY - 30])
    start_s = (TODAY - 30) * DAY_S
    with HistoryWriter(tmp_path / "state") as history, history.transaction():
        history.put_weather([WeatherHour(start_s, temperature_c=-3.25)])
    fetch(config)

    fetch(configure(tmp_path, service.settings))

    hours = stored(config)
    assert hours[start_s] == msgspec.structs.replace(true_hour(start_s), temperature_c=-3.25)
    assert hours[start_s + HOUR_S] == true_hour(start_s + HOUR_S)


def test_a_long_history_is_fetched_within_the_free_limit_of_a_minute(tmp_path, service):
    config = with_load(configure(tmp_path, service.settings), range(TODAY - 9000, TODAY, 10))
    answer = service.answer
    service.answer = lambda path, query: answer(path, query | {"end_date": query.get("start_date")})

    assert fetch(config).days_left > 1000

    spans = [
        date.fromisoformat(query["end_date"]) - date.fromisoformat(query["start_date"])
        for _, query in service.requests[1:]
    ]
    assert 400 < 1 + sum((span.days + 1) / 14 for span in spans) < 600
    assert fetch(config).days_left == 0


def dripping(handler):
    handler.reply(200, b"")
    while not handler.server.closing.wait(0.05):
        handler.wfile.write(b" ")


def endless(handler):
    handler.reply(200, b"")
    while not handler.server.closing.is_set():
        handler.wfile.write(b" " * 100_000)


def saying(status, content):
    return lambda handler: handler.reply(status, content)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (saying(400, {"error": True, "reason": "Latitude is\nwrong"}), "400: Latitude is wrong"),
        (saying(429, {"error": True, "reason": "Daily limit"}), "too many requests.*Daily limit"),
        (saying(502, b"<html>"), "refused the request .HTTP 502"),
        (saying(200, b"<html>Sign in to the hotel</html>"), "cannot be used"),
        (saying(200, {"hourly": {"time": [0], "temperature_2m": [1, 2]}}), "2 values for 1 times"),
        (saying(200, {"hourly": {"time": [0], "temperature_2m": [1]}}), "no hour to come"),
        (lambda handler: handler.server.closing.wait(), "timed out"),
        (dripping, "timed out"),
        (endless, "limit of 2 MB"),
        (lambda handler: None, "gave no answer"),
    ],
)
def test_a_failure_is_named_after_one_request_and_changes_nothing(tmp_path, service, fault, cause):
    config = with_load(configure(tmp_path, service.settings), [TODAY - 30])
    fetch(config)
    before, service.fault, service.requests = stored(config, forecast=True), fault, []

    with pytest.raises(UserError, match=cause):
        fetch(config, again=True, timeout_s=0.5 if cause == "timed out" else 20)

    assert (stored(config, forecast=True), len(service.requests)) == (before, 1)


def test_an_import_fetches_its_weather_and_survives_an_outage(tmp_path):
    file = load_file(tmp_path, datetime.now(BERLIN).date(), 30)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}/?apikey=secret"
        config = configure(
            tmp_path, {"name": "open-meteo", "forecast_url": url, "archive_url": url}
        )
        dayshape("import", "-c", config, file)
        refusal = fails("weather", "fetch", "-c", config)
    assert "refused" in refusal and "secret" not in refusal

    with OpenMeteo() as service:
        dayshape("import", "-c", configure(tmp_path, service.settings), file)
        assert min(stored(config)) < time.time() - 30 * DAY_S
        assert "CC BY 4.0" in dayshape("weather", "fetch", "-c", config)


def test_without_a_service_the_command_says_what_to_add(tmp_path):
    assert "weather_service: {name" in fails("weather", "fetch", "-c", write_config(tmp_path, 1))


def test_the_daemon_keeps_the_last_forecast_through_an_outage_until_it_is_stale(
    tmp_path, mosquitto, service, clock
):
    config = write_config(tmp_path, mosquitto.port)
    dayshape("import", "-c", config, load_file(tmp_path, date(2026, 6, 10), 20))
    configure(tmp_path, service.settings, mosquitto.port)
    with Observer(mosquitto.port) as observer, daemon_thread(config, clock):
        observer.latest("forecast/tomorrow", lambda forecast: forecast["weather"] == "forecast")
        observer.latest("health", lambda health: "Open-Meteo.com" in str(health["notes"]))
        service.fault, service.requests = saying(429, b""), []

        clock.advance_to(NOW_S + 4 * HOUR_S)
        health = observer.latest("health", lambda health: "still in use" in str(health["notes"]))
        latest = observer.latest("forecast/tomorrow", lambda f: "T13:00" in f["issued_at"])
        assert (latest["weather"], len(service.requests)) == ("forecast", 1)
        assert "Open-Meteo" not in str(health["problems"])

        clock.advance_to(NOW_S + 4 * DAY_S)
        observer.latest("health", lambda health: "forecast is stale" in str(health["problems"]))
        observer.latest("forecast/tomorrow", lambda forecast: forecast["weather"] != "forecast")

        service.fault = None
        clock.advance_to(clock.now_s() + HOUR_S)
        observer.latest("forecast/tomorrow", lambda forecast: forecast["weather"] == "forecast")
