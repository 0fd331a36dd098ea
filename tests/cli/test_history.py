"""`dayshape history`, beside a recorder that keeps the history open."""

import json

import pytest

from dayshape.records.readings import DAY_S
from dayshape.storage.history import read_history
from tests.support.recording import START_S, Gateway, iso, meter, sun, uneven

LOAD = uneven(1000)


@pytest.fixture
def home(tmp_path):
    """Two days in a file, then a live meter that overlaps the second and reads twice too much."""
    gateway = Gateway(tmp_path, {"main": lambda time_s: 2 * LOAD(time_s), "pv": sun(1000)})
    gateway.load("utility.csv", LOAD, range(2))
    gateway.run(24)
    gateway.start(meter("main"))
    gateway.run(48)
    yield gateway
    gateway.stop()


def test_every_source_is_listed(home):
    shown = [
        [line[key] for key in ("id", "kind", "name", "role", "start", "energy_kwh")]
        for line in home.sources()
    ]

    assert shown == [
        [1, "import", "utility.csv", "grid", "2025-06-02T00:00:00Z", pytest.approx(48)],
        [2, "live", "main", "grid", "2025-06-03T00:00:00Z", pytest.approx(96)],
    ]
    assert "utility.csv" in home.command("history", "list")


@pytest.mark.parametrize(
    ("words", "kwh"),
    [
        ("forget --source 2", [24, 24, 0]),
        ("forget --source 1", [0, 48, 48]),
        ("forget --since 2025-06-03 --until 2025-06-04", [24, 0, 48]),
        ("forget --source 2 --until 2025-06-04T02:00+02:00", [24, 24, 48]),
        ("scale --source 2 --by 0.5", [24, 24, 24]),
        ("scale --source 2 --by 0.5 --since 2025-06-04", [24, 48, 24]),
    ],
)
def test_a_correction_spares_later_readings_and_can_be_taken_back(home, words, kwh):
    before = home.days(3)

    home.command("history", *words.split(), "--yes")
    home.run(24)

    assert home.daily_kwh(4) == [*kwh, 48]
    home.command("history", "undo", "--yes")
    assert home.days(3) == before


def test_a_file_fills_a_forgotten_stretch_and_says_so(home):
    home.command("history", "forget", "--since", "2025-06-04", "--yes")

    said = home.load("later.csv", LOAD, range(2, 3))

    assert (home.daily_kwh(3)[2], "24 hours of readings added." in said) == (24, True)


def test_the_same_file_comes_back_after_it_was_forgotten(home):
    home.command("history", "forget", "--source", "1", "--yes")

    home.load("utility.csv", LOAD, range(2), "--replace")

    assert home.daily_kwh(3) == [24, 24, 48]


def test_a_solar_meter_that_is_forgotten_whole_leaves_the_grid_as_it_was(home):
    home.start(meter("main"), meter("pv", "solar"))
    home.run(24)
    assert home.daily_kwh(4)[3] == 54

    home.command("history", "forget", "--source", "3", "--yes")

    assert home.daily_kwh(4)[3] == 48


def test_weather_is_put_back_as_it_was(home):
    def temperatures_c():
        with read_history(home.state_dir) as history:
            return [row[1] for row in history.weather()]

    for name, degrees in (("right.csv", [5, 6, 7]), ("wrong.csv", [41, 43, 45, 47])):
        rows = (f"{iso(START_S + 3600 * n)},{value}\n" for n, value in enumerate(degrees))
        (home.folder / name).write_text("timestamp,temperature_c\n" + "".join(rows))
        home.command("import", home.folder / name)

    for first, second, left_c in [(3, 4, [41, 43, 45, 47]), (4, 3, [5, 6, 7])]:
        home.command("history", "forget", "--source", first, "--yes")
        home.command("history", "forget", "--source", second, "--yes")
        assert temperatures_c() == []
        home.command("history", "undo", "--yes")
        assert temperatures_c() == left_c
        home.command("history", "undo", "--yes")
    home.command("history", "forget", "--source", "4", "--yes")
    assert temperatures_c() == [5, 6, 7]
    home.command("history", "undo", "--yes")
    assert temperatures_c() == [41, 43, 45, 47]
    home.command("history", "undo", "--yes")
    assert temperatures_c() == [5, 6, 7]


@pytest.mark.parametrize(("answer", "kwh"), [("n\n", 48), ("", 48), ("y\n", 24)])
def test_it_shows_what_would_change_and_asks(home, answer, kwh):
    result = home.attempt("history", "scale", "--source", "2", "--by", "0.5", answer=answer)

    assert "from 96.0 kWh in 48 hours to 48.0 kWh in 48 hours" in result.output
    assert (home.daily_kwh(3)[2], result.exit_code == 0) == (kwh, kwh == 24)


@pytest.mark.parametrize(
    "text", ["2025-6-3 9:00", "2025/06/03, 09:00", "3.6.2025 9", "2025-06-03t09:00:00 UTC"]
)
def test_a_time_may_be_typed_in_any_way_that_has_one_meaning(home, text):
    assert "from 2025-06-03 09:00." in home.command("history", "forget", "--since", text, "--yes")


def test_json_is_one_object(home):
    said = home.command("history", "undo", "--yes", "--json")

    assert (json.loads(said)["kwh_after"], len(home.sources())) == (0, 1)


def test_a_mistake_is_named_and_changes_nothing(home):
    mistakes = {
        "forget": "--source, --since or --until",
        "forget --source 9": "history list",
        "forget --since 3/6/2025": "no date or time",
        "forget --since 2025-06-04 --until 2025-06-04": "must be later",
        f"forget --since {iso(START_S + 9 * DAY_S)}": "no such readings",
        "scale --source 2 --by 0": "history forget",
        "scale --source 2 --by nan": "--by must",
    }
    for words, complaint in mistakes.items():
        result = home.attempt("history", *words.split(), "--yes")
        assert (result.exit_code > 0, complaint in result.output) == (True, True), words

    assert home.daily_kwh(3) == [24, 48, 48]
