"""The collector, given what a faulty gateway might send."""

import json
from array import array

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayshape.fleet.collector import ANSWER_TIMEOUT_S, MAX_ASKED_HOMES, Collector
from dayshape.fleet.homes import FleetHomes
from dayshape.fleet.weeks import held_digests
from dayshape.records.readings import SlotDay
from dayshape.records.sharing import WEEK_S, Readings, SharedWeek, Summary
from dayshape.storage.history import HISTORY_FILE, pack
from tests.support.models import NOW

ID = "ab" * 16
NOW_S = NOW.timestamp()
WEEK = int(NOW_S // WEEK_S)
DAY = pack(SlotDay(array("f", [40] * 288), array("f", [300] * 288)))


class Server:
    def __init__(self, folder, max_homes=100):
        self.homes, self.sent = FleetHomes(folder), []
        self.collector = Collector(self.homes, max_homes, self.sent.append)

    def hear(self, kind, record, gateway=ID):
        payload = record if isinstance(record, bytes) else msgspec.json.encode(record)
        self.collector.receive(f"dayshape-fleet/{gateway}/{kind}", payload, False)
        self.collector.work(NOW_S)

    def offer(self, weeks=(WEEK,), gateway=ID, zone="Europe/Berlin", country=None, digest=1):
        self.hear("summary", Summary(zone, country, dict.fromkeys(weeks, digest)), gateway)

    def answer(self, week=WEEK, **changes):
        shared = {"digest": 1, "days": {7 * week: DAY}, "weather": [], "weather_forecast": []}
        self.hear("readings", Readings({week: SharedWeek(**shared | changes)}))

    def asked(self):
        return [json.loads(message.payload)["weeks"] for message in self.sent]


def test_only_new_and_changed_weeks_are_asked_for_also_after_a_restart(tmp_path):
    first = Server(tmp_path)
    first.offer([WEEK - 1])
    first.answer(WEEK - 1)

    same, changed = Server(tmp_path), Server(tmp_path)
    same.offer([WEEK - 1, WEEK, WEEK + 50, 3])
    changed.offer([WEEK - 1], digest=2)

    assert (same.asked(), changed.asked()) == ([[WEEK]], [[WEEK - 1]])


def test_a_damaged_history_is_named_and_fetched_again_once_moved_away(tmp_path, caplog):
    server = Server(tmp_path)
    server.offer()
    server.answer()
    (history := server.homes.folder_of(ID) / HISTORY_FILE).write_bytes(b"not a database" * 100)

    server.offer()
    history.unlink()
    server.offer()

    assert f"Move {HISTORY_FILE}" in caplog.text
    assert server.asked() == [[WEEK], [WEEK]]


@pytest.mark.parametrize(
    "offer",
    [
        *({"gateway": text} for text in ("..", "", "home", ID.upper(), ID + "\n", ID + "0")),
        *({"zone": text} for text in ("../../zone", "Europe", "", "UTC\nstate_dir: x", "\0")),
        {"country": "DE\nx: 1"},
        {"weeks": range(9000)},
    ],
    ids=repr,
)
def test_a_bad_summary_creates_nothing(tmp_path, caplog, offer):
    Server(tmp_path / "fleet").offer(**offer)

    assert list(tmp_path.iterdir()) == []
    assert len(caplog.text.splitlines()) == 1


def test_norway_is_a_country_and_a_numeric_id_is_a_name(tmp_path):
    (server := Server(tmp_path)).offer(gateway="0" * 31 + "7", country="NO")

    assert server.asked() == [[WEEK]]


@pytest.mark.parametrize(
    "answer",
    [
        {"week": WEEK - 1},
        {"days": {5: DAY}},
        {"days": {7 * WEEK: DAY[:-9]}},
        {"days": {7 * WEEK: pack(SlotDay(array("f", [float("nan")] * 288)))}},
        {"weather": [(0, 1, 1, 1, 3600)]},
        {"weather": [(WEEK * WEEK_S + 1, 1, 1, 1, 3600)]},
        {"weather_forecast": [(WEEK * WEEK_S, 1e300, 1, 1, 3600)]},
    ],
)
def test_a_bad_or_unasked_answer_stores_nothing(tmp_path, answer):
    (server := Server(tmp_path)).offer()

    server.answer(**answer)

    assert held_digests(server.homes.folder_of(ID)) == {}


def test_homes_and_open_questions_are_bounded(tmp_path):
    server = Server(tmp_path, max_homes=MAX_ASKED_HOMES + 3)
    for number in range(MAX_ASKED_HOMES + 20):
        server.offer(gateway=f"{number:032x}")
    assert len(server.sent) == MAX_ASKED_HOMES

    server.collector.work(NOW_S + ANSWER_TIMEOUT_S + 1)

    assert len(server.sent) == len(server.homes.folders()) == MAX_ASKED_HOMES + 3


@given(st.sampled_from(["summary", "readings"]), st.binary() | st.just(b'{"x":' * 6000))
def test_no_payload_stops_the_collector(tmp_path_factory, kind, payload):
    (server := Server(tmp_path_factory.getbasetemp() / "fuzzed-fleet")).offer()

    server.hear(kind, payload)

    assert [folder.name for folder in server.homes.folders()] == [ID]
