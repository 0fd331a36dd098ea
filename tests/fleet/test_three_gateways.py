"""Three real daemons, all named `home`, each bridged from its own Mosquitto to the fleet's."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from dayshape.daemon.clock import DrivenClock
from dayshape.storage.history import ANNOUNCEMENTS_STATE, HISTORY_FILE, HistoryWriter, read_history
from tests.support.daemon import COMMAND, daemon_process, daemon_thread, write_config
from tests.support.fleet import model_ids, server_config
from tests.support.models import NOW, serving, store_days, succeeds
from tests.support.mosquitto import Mosquitto, Observer, require_mosquitto, wait_for

MANUAL = (Path(__file__).parents[2] / "docs" / "fleet.md").read_text()
COLLECT = (*COMMAND, "fleet", "collect", "-c")


def from_manual(first_word):
    return re.search(rf"```\n({first_word}.*?)```", MANUAL, re.DOTALL)[1]


def central_broker(folder):
    """It takes any user name without a password, and then applies the manual's rules."""
    (rules := folder / "acl").write_text(from_manual("pattern"))
    return Mosquitto(folder, f"allow_anonymous true\nacl_file {rules}")


def bridged_broker(folder, gateway_id, port):
    bridge = from_manual("connection").replace("GATEWAY_ID", gateway_id)
    bridge = re.sub(r"address .*", f"address 127.0.0.1:{port}", bridge)
    return Mosquitto(folder, "allow_anonymous true\n" + re.sub(r"bridge_ca.*", "", bridge))


def contents(state_dir):
    if not (state_dir / HISTORY_FILE).exists() or not (state_dir / HISTORY_FILE).stat().st_size:
        return None
    with read_history(state_dir) as history:
        return history.version and (list(history.packed_days("house")), history.weather())


def test_three_homes_are_collected_trained_and_each_gets_its_own_model(tmp_path):
    require_mosquitto()
    clock, key = DrivenClock(NOW.timestamp()), tmp_path / "fleet.key"
    succeeds("model", "keygen", "--out", key)
    sections = {"fleet": {"share": True}, "updates": {"public_key_file": "../fleet.pub"}}
    with ExitStack() as stack:
        central = stack.enter_context(central_broker(tmp_path))
        server = server_config(tmp_path / "server", central.port, username="fleet")
        configs, observers, folders = [], [], []
        for seed, days in enumerate([30, 45, 130]):
            store_days(folder := tmp_path / f"gateway{seed}", days, seed=seed)
            gateway_id = succeeds("fleet", "id", "-c", write_config(folder, 1)).strip()
            port = stack.enter_context(bridged_broker(folder, gateway_id, central.port)).port
            configs.append(write_config(folder, port, **sections))
            observers.append(stack.enter_context(Observer(port)))
            folders.append(tmp_path / "server" / "homes" / gateway_id)
            stack.enter_context(daemon_thread(configs[-1], clock))

        def is_collected():
            held = [contents(config.parent / "state") for config in configs]
            return held == list(map(contents, folders))

        with daemon_process(server, COLLECT) as collector:
            wait_for(is_collected, "the first collection")
        assert collector.returncode == 0

        # While the collector is down, the first home measures 600 W for the last two hours.
        times_s = range(int(clock.now_s()) - 7200, int(clock.now_s()), 60)
        observers[0].publish_all(("home/meter", {"t": t, "w": 600}) for t in times_s)
        wait_for(lambda: not is_collected(), "the readings to be stored")
        with daemon_process(server, COLLECT):
            wait_for(is_collected, "what the collector missed")

        assert all((folder / "gateway.pub").exists() for folder in folders)
        summary = succeeds("fleet", "train", "-c", server, "--key", key, "--publish")
        assert "3 trained" in summary
        for observer, model_id in zip(observers, model_ids(folders), strict=True):
            for topic in ("day", "forecast/tomorrow"):
                observer.latest(topic, lambda result, wanted=model_id: result["model"] == wanted)
        assert len({serving(config).id for config in configs}) == 3

        neighbours = (folders[1] / "model.signed.json").read_bytes()
        observers[0].publish("dayshape/home/model/update", neighbours)
        observers[0].latest("health", lambda health: "another home" in " ".join(health["notes"]))


def test_nothing_is_shared_unless_configured(mosquitto, tmp_path):
    store_days(tmp_path, 3)
    config = write_config(tmp_path, mosquitto.port)

    with (
        Observer(mosquitto.port, "#") as observer,
        daemon_thread(config, DrivenClock(NOW.timestamp())),
    ):
        observer.latest("health", lambda health: health["model"])

    assert not [topic for topic, _ in observer.messages if topic.startswith("dayshape-fleet")]
    assert not (tmp_path / "state" / "gateway-id").exists()


@pytest.mark.parametrize("chosen", [False, True])
def test_absences_are_shared_only_by_choice(mosquitto, tmp_path, chosen):
    store_days(tmp_path, 3)
    with HistoryWriter(tmp_path / "state") as history, history.transaction():
        history.put_state(ANNOUNCEMENTS_STATE, b'{"away": ["2026-06-12"]}')
    fleet = {"share": True} | ({"share_absences": True} if chosen else {})
    config = write_config(tmp_path, mosquitto.port, fleet=fleet)

    with (
        Observer(mosquitto.port, "dayshape-fleet/#") as observer,
        daemon_thread(config, DrivenClock(NOW.timestamp())),
    ):
        wait_for(lambda: observer.messages, "a summary")

    assert json.loads(observer.messages[0][1])["away"] == (["2026-06-12"] if chosen else None)
