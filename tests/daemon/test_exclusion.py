"""Two daemons with one name on a broker, and what must not be taken for that."""

import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayshape.daemon.clock import Clock
from dayshape.daemon.exclusion import RollCall
from dayshape.publishing.topics import Topics
from tests.support.daemon import COMMAND, POWER, daemon_process, write_config
from tests.support.mosquitto import Observer, wait_for

OTHER_METER = {**POWER, "topic": "barn/meter"}


@pytest.fixture
def observer(mosquitto):
    with Observer(mosquitto.port) as observer:
        yield observer


def online(observer):
    observer.latest("status", lambda status: status == "online")


def refusal(config):
    done = subprocess.run(
        [*COMMAND, "run", "-c", config], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1
    return done.stderr.splitlines()[-1]


def test_another_home_and_a_clone_are_refused_and_take_no_reading(mosquitto, observer, tmp_path):
    first = write_config(tmp_path / "first", mosquitto.port, [POWER])
    with daemon_process(first) as daemon:
        observer.latest("health")
        shutil.copytree(tmp_path / "first", tmp_path / "clone")

        assert "home.name" in refusal(
            write_config(tmp_path / "barn", mosquitto.port, [OTHER_METER])
        )
        assert "old gateway" in refusal(tmp_path / "clone" / first.name)

        observer.publish("home/meter", {"w": 500})
        observer.latest("health", lambda health: "second daemon" in str(health["notes"]))
        assert daemon.poll() is None
        assert observer.payloads("status") == ["online"]
    assert "connection was lost" not in first.with_name("daemon.log").read_text()


@pytest.mark.parametrize("meter", [POWER, OTHER_METER], ids=["clone", "another home"])
def test_of_two_that_were_waiting_for_the_broker_one_stays(mosquitto, tmp_path, meter):
    mosquitto.stop()
    configs = [
        write_config(tmp_path / n, mosquitto.port, [m]) for n, m in [("a", POWER), ("b", meter)]
    ]
    with daemon_process(configs[0]) as one, daemon_process(configs[1]) as other:
        wait_for(lambda: all("Retrying" in c.with_name("daemon.log").read_text() for c in configs))
        mosquitto.start()
        wait_for(lambda: one.poll() or other.poll(), "a refusal")
        with Observer(mosquitto.port) as observer:
            online(observer)
        assert {one.poll(), other.poll()} == {1, None}


def test_what_a_dead_daemon_left_on_the_broker_refuses_nobody(mosquitto, observer, tmp_path):
    call = {"process": "dead", "held_s": 9e9}
    for name, payload in ("status", "online"), ("health", {"state": "ok"}), ("roll-call", call):
        observer.publish(f"dayshape/home/{name}", payload, retain=True)
    with daemon_process(write_config(tmp_path, mosquitto.port)) as daemon:
        observer.latest("health", lambda health: "sources" in health)
        observer.publish_all(("dayshape/home/roll-call", each) for each in (call, b"\xff", b"[]"))
        observer.publish("dayshape/home/set/away", "ON")
        observer.latest("announcements", lambda said: said["away_today"])
        assert daemon.poll() is None


def test_a_daemon_that_knows_no_roll_call_is_found_by_its_health(mosquitto, observer, tmp_path):
    observer.publish("dayshape/home/status", "online", retain=True)
    observer.client.message_callback_add(
        "dayshape/home/set/extra", lambda client, *_: client.publish("dayshape/home/health", "{}")
    )

    assert "home.name" in refusal(write_config(tmp_path, mosquitto.port))


class StillClock(Clock):
    time_s = 0.0

    def elapsed_s(self):
        return self.time_s


@given(st.integers(0, 100_000), st.booleans())
def test_of_two_that_hold_the_name_exactly_one_gives_way_and_not_the_much_earlier(lead_s, swap):
    clock = StillClock()
    earlier, later = (RollCall(None, Topics("home"), clock, lambda: None) for _ in range(2))
    earlier.hold()
    clock.time_s += lead_s
    later.hold()

    messages = [(earlier if swap else later).call()]
    for message in messages:
        messages += filter(None, (one.reply(message.payload, False) for one in (earlier, later)))

    assert earlier.is_refused != later.is_refused
    assert later.is_refused or lead_s <= 5
