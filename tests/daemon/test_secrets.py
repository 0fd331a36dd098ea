import subprocess
from datetime import datetime
from urllib.request import urlopen

import pytest

from tests.support.daemon import BERLIN, COMMAND, daemon_process, import_simulated, write_config
from tests.support.mosquitto import Mosquitto, Observer, free_port, require_mosquitto, wait_for

PASSWORD = "tangerine-7-lighthouse"


@pytest.fixture
def guarded_broker(tmp_path):
    require_mosquitto()
    users = tmp_path / "users"
    subprocess.run(["mosquitto_passwd", "-c", "-b", users, "gateway", PASSWORD], check=True)
    with Mosquitto(tmp_path, f"allow_anonymous true\npassword_file {users}") as broker:
        yield broker


def config_with(folder, port, password, **sections):
    (folder / "password").write_text(password)
    mqtt = {"host": "127.0.0.1", "port": port, "username": "gateway", "password_file": "password"}
    return write_config(folder, port, mqtt=mqtt, **sections)


def test_the_password_reaches_no_log_topic_page_or_stored_file(guarded_broker, tmp_path):
    web_port = free_port()
    config = config_with(tmp_path, guarded_broker.port, PASSWORD, web={"port": web_port})
    import_simulated(config, datetime.now(BERLIN).date(), 5)
    with Observer(guarded_broker.port, "#") as observer, daemon_process(config):
        observer.latest("forecast/tomorrow")
        seen = [urlopen(f"http://127.0.0.1:{web_port}/{p}").read() for p in ("", "metrics")]

    seen += [topic.encode() + payload for topic, payload in observer.messages]
    seen += [path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file()]
    seen.append((tmp_path / "daemon.log").read_bytes())
    assert PASSWORD.encode() not in b"".join(seen)


def test_a_wrong_password_is_named_in_the_log_but_not_shown(guarded_broker, tmp_path):
    config, log = (
        config_with(tmp_path, guarded_broker.port, f"not-{PASSWORD}"),
        tmp_path / "daemon.log",
    )
    with daemon_process(config) as daemon:
        wait_for(lambda: "mqtt.password_file" in log.read_text(), "the refusal in the log")
        assert daemon.poll() is None
    assert PASSWORD not in log.read_text()


@pytest.mark.parametrize("line", ["password: {}", "password: '{}", "host: mqtt://me:{}@127.0.0.1"])
def test_a_password_typed_into_the_config_is_refused_without_being_repeated(tmp_path, line):
    config = tmp_path / "dayshape.yaml"
    config.write_text(f"home: {{timezone: UTC}}\nstate_dir: s\nmqtt:\n  {line.format(PASSWORD)}\n")

    done = subprocess.run([*COMMAND, "run", "-c", config], capture_output=True, text=True)

    assert done.returncode == 1
    assert done.stderr.startswith("Error: ")
    assert PASSWORD not in done.stdout + done.stderr
