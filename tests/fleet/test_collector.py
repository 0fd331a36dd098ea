"""The collector, given what a faulty gateway might send."""

import json
from array import array
from datetime import date
from shutil import copytree, rmtree

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayshape.daemon.extensions.sharing import answer, read_week
from dayshape.fleet.collector import ANSWER_TIMEOUT_S, MAX_ASKED_HOMES, Collector
from dayshape.fleet.homes import KEY_FILE, FleetHomes
from dayshape.records.readings import DAY_S, HOUSE, SlotDay, WeatherHour
from dayshape.records.sharing import (
    MEASURED,
    WEEK_S,
    GatewaySummary,
    SharedWeek,
    WeeksAnswer,
    WeeksRequest,
)
from dayshape.storage.gateway_id import gateway_key
from dayshape.storage.history import (
    HISTORY_FILE,
    HistoryWriter,
    has_history,
    pack,
    read_history,
    unpack,
)
from dayshape.storage.signing import sign_message
from tests.support.models import NOW
from tests.support.recording import START_S, Gateway, counter, uneven

ID = "ab" * 16
NOW_S = NOW.timestamp()
WEEK = int(NOW_S // WEEK_S)
DAY = pack(SlotDay(array("f", range(40, 328)), array("f", [300] * 288)))
GATEWAY_WEEKS = range(START_S // WEEK_S, START_S // WEEK_S + 4)
KEY, OTHER_KEY = bytes(32), bytes(range(32))


class Server:
    def __init__(self, folder, max_homes=100):
        self.homes, self.sent = FleetHomes(folder), []
        self.collector = Collector(self.homes, max_homes, self.sent.append)

    def hear(self, kind, record, gateway=ID, key=None):
        payload = record if isinstance(record, bytes) else msgspec.json.encode(record)
        topic = f"dayshape-fleet/{gateway}/{kind}"
        payload = sign_message(topic, payload, key) if key else payload
        self.collector.receive(topic, payload, False)
        self.collector.work(NOW_S)
        return payload

    def offer(
        self,
        weeks=(WEEK,),
        gateway=ID,
        zone="Europe/Berlin",
        country=None,
        digest=1,
        key=None,
        **more,
    ):
        summary = GatewaySummary(zone, country, dict.fromkeys(weeks, digest), **more)
        return self.hear("summary", summary, gateway, key)

    def answer(self, week=WEEK, key=None, **changes):
        shared = {"digest": 1, "days": {7 * week: DAY}, "weather": [], "weather_forecast": []}
        nonce = json.loads(self.sent[-1].payload)["nonce"] if key else ""
        return self.hear(
            "readings", WeeksAnswer({week: SharedWeek(**shared | changes)}, nonce), key=key
        )

    def history(self):
        return read_history(self.homes.folder_of(ID))

    def days(self):
        if not has_history(self.homes.folder_of(ID)):
            return []
        with self.history() as history:
            return [day for day, _ in history.packed_days(HOUSE)]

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
    "fault",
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
def test_a_bad_or_unasked_answer_stores_nothing(tmp_path, fault):
    (server := Server(tmp_path)).offer()

    server.answer(**fault)

    assert server.days() == []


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


@pytest.mark.parametrize("key", [None, OTHER_KEY])
def test_an_id_is_held_to_its_first_key_until_the_operator_lets_another_in(tmp_path, caplog, key):
    (first := Server(tmp_path)).offer(key=KEY)
    first.answer(key=key)
    assert first.days() == []
    first.answer(key=KEY)

    (restarted := Server(tmp_path)).offer([], zone="Asia/Tokyo", key=key)

    folder = first.homes.folder_of(ID)
    assert (restarted.asked(), restarted.days()) == ([], [7 * WEEK])
    assert "Berlin" in (folder / "dayshape.yaml").read_text()
    assert "not signed with the key" in caplog.text
    (folder / KEY_FILE).unlink()
    restarted.offer(digest=2, key=key)
    assert restarted.asked() == [[WEEK]]


def test_a_signed_message_cannot_be_changed_moved_or_played_again(tmp_path):
    server = Server(tmp_path)
    old_summary = server.offer(key=KEY, sent_s=100)
    old_answer = server.answer(key=KEY)
    server.offer(key=KEY, sent_s=200, digest=2)
    server.hear("readings", old_answer)
    server.answer(key=KEY, digest=2, days={7 * WEEK + 1: DAY})

    server.hear("summary", old_summary)
    server.hear("summary", old_summary.replace(b'"sent_s":100', b'"sent_s":300'))
    server.hear("summary", old_summary, gateway="cd" * 16)

    assert (len(server.asked()), server.days()) == (2, [7 * WEEK, 7 * WEEK + 1])
    assert len(server.homes.folders()) == 1


def test_a_clock_that_ran_ahead_shuts_no_later_summary_out(tmp_path):
    (server := Server(tmp_path)).offer([], key=KEY, sent_s=int(NOW_S) + 10**8)

    server.offer(key=KEY, sent_s=int(NOW_S))

    assert server.asked() == [[WEEK]]


def test_a_new_id_gets_a_new_key_that_only_its_owner_can_read(tmp_path):
    key = gateway_key(tmp_path)
    assert gateway_key(tmp_path) == key
    (tmp_path / "gateway-id").unlink()

    assert gateway_key(tmp_path) != key
    assert (tmp_path / "gateway-key").stat().st_mode & 0o077 == 0


def test_a_forgotten_week_goes_with_its_weather_once_the_gateway_confirms_it(tmp_path):
    weather = {name: [(WEEK * WEEK_S, 1, 1, 1, 3600)] for name in ("weather", "weather_forecast")}
    (server := Server(tmp_path)).offer()
    server.answer(**weather, irradiance_wm2={WEEK * WEEK_S: 1100})
    with server.history() as history:
        assert history.weather() == [(WEEK * WEEK_S, 1, 1, 1, 3600, 1100)]

    server.offer([])
    assert server.days() == [7 * WEEK]
    server.answer(days={}, withdrawn={7 * WEEK: bytes([MEASURED] * 288)}, **weather)
    server.offer([])

    with server.history() as history:
        assert server.days() == history.weather() == history.weather(forecast=True) == []
    assert len(server.asked()) == 2


def test_what_an_earlier_collector_stored_is_kept_where_the_gateway_has_lost_it(tmp_path):
    with HistoryWriter(FleetHomes(tmp_path).folder_of(ID)) as history, history.transaction():
        for day in (7 * (WEEK - 5), 7 * WEEK - 1, 7 * WEEK):
            history.put_slots(day, HOUSE, unpack(DAY))

    (server := Server(tmp_path)).offer()
    server.answer(days={7 * WEEK + 1: DAY})

    assert server.days() == [7 * (WEEK - 5), 7 * WEEK - 1, 7 * WEEK, 7 * WEEK + 1]


def synchronise(server, gateway):
    """Return the server's kWh on each of 16 days, once it has all that it asks for."""
    with read_history(gateway.state_dir) as history:
        weeks = {week: read_week(history, week, NOW_S) for week in GATEWAY_WEEKS}
        digests = {week: shared.digest for week, shared in weeks.items() if not shared.is_empty}
        for _ in range(2):
            server.sent.clear()
            server.hear("summary", GatewaySummary("UTC", None, digests))
            for message in server.sent:
                request = msgspec.json.decode(message.payload, type=WeeksRequest)
                server.hear("readings", answer(history, request, NOW_S))
    assert not server.sent
    with server.history() as history:
        days = (history.slots(HOUSE, START_S // DAY_S + day) for day in range(16))
        return [round(sum(day.measured_wh) / 1000) for day in days]


def test_a_dead_card_costs_the_server_nothing_and_what_is_forgotten_or_undone_goes(tmp_path):
    server, old, new = Server(tmp_path / "server"), *(Gateway(tmp_path / n) for n in "ab")
    old.load("first.csv", uneven(500), range(12))
    with HistoryWriter(old.state_dir) as history, history.transaction():
        history.put_weather(WeatherHour(START_S + day * DAY_S, 20) for day in range(12))
    assert synchronise(server, old) == [12] * 12 + [0] * 4

    old.command("history", "forget", "--until", "2025-06-06", "--yes")
    assert synchronise(server, old) == [0] * 4 + [12] * 8 + [0] * 4

    new.load("second.csv", uneven(750), range(12, 14))
    new.load("third.csv", uneven(1000), range(14, 16))
    assert synchronise(server, new) == [0] * 4 + [12] * 8 + [18, 18, 24, 24]

    new.command("history", "undo", "--yes")
    assert synchronise(server, new) == [0] * 4 + [12] * 8 + [18, 18, 0, 0]
    with server.history() as history:
        assert [(row[0] - START_S) // DAY_S for row in history.weather()] == list(range(4, 12))


def test_a_counter_bridging_a_restored_backup_does_not_flatten_measured_days(tmp_path):
    server, gateway = Server(tmp_path / "server"), Gateway(tmp_path / "home", {"m": uneven(500)})
    gateway.start(counter("m"))
    gateway.run(30)
    gateway.stop()
    copytree(gateway.state_dir, tmp_path / "backup")
    gateway.start()
    gateway.run(48)
    gateway.stop()
    assert synchronise(server, gateway)[:3] == [12] * 3

    rmtree(gateway.state_dir)
    copytree(tmp_path / "backup", gateway.state_dir)
    gateway.run(1)
    gateway.start()
    gateway.run(48)
    gateway.stop()

    assert not any(gateway.days(3)[2].measured_wh)
    assert synchronise(server, gateway)[:3] == [12] * 3


def test_the_total_of_a_frozen_counter_replaces_the_zeros_that_were_shared_meanwhile(tmp_path):
    seconds = array("f", [300] * 288)
    (server := Server(tmp_path)).offer()
    server.answer(days={7 * WEEK: pack(SlotDay(covered_s=seconds))})

    server.offer(digest=2)
    caught_up = SlotDay(bridged_wh=array("f", [40] * 288), bridged_s=seconds)
    server.answer(digest=2, days={7 * WEEK: pack(caught_up)})

    with server.history() as history:
        assert history.slots(HOUSE, 7 * WEEK) == caught_up


def test_absences_are_kept_only_while_they_are_shared(tmp_path):
    (server := Server(tmp_path)).offer(away=[date(2026, 5, 1)])
    server.answer()
    server.offer(away=[date(2026, 7, 1)])  # from a new card
    with server.history() as history:
        assert history.announcements().away == [date(2026, 5, 1), date(2026, 7, 1)]

    server.offer()

    with server.history() as history:
        assert history.announcements().away == []


def test_what_an_earlier_gateway_believed_is_checked_on_arrival(tmp_path):
    backwards = pack(SlotDay(array("f", range(-328, -40)), array("f", [300] * 288)))
    (server := Server(tmp_path)).offer()

    server.answer(days={7 * WEEK + day: backwards for day in range(7)})

    assert server.days() == []
