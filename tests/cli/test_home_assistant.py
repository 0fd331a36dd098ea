import pytest
from click.testing import CliRunner

from dayshape.cli.home_assistant import clear_discovery
from dayshape.cli.main import dayshape
from dayshape.config.loading import load_config
from dayshape.errors import UserError
from tests.support.daemon import write_config
from tests.support.mosquitto import Mosquitto, Observer, require_mosquitto
from tests.support.results import retained

OURS, THEIRS = (f"homeassistant/device/dayshape-{name}/config" for name in ("home", "barn"))


def remove(config):
    return CliRunner().invoke(dayshape, ["home-assistant", "remove", "-c", str(config)])


def test_only_this_homes_device_is_removed(mosquitto, tmp_path):
    with Observer(mosquitto.port) as observer:
        observer.publish_all([(OURS, "{}"), (THEIRS, "{}")], retain=True)
    config = write_config(tmp_path, mosquitto.port)

    first, second = remove(config), remove(config)

    assert list(retained(mosquitto.port)) == [THEIRS]
    assert first.exit_code == second.exit_code == 0
    assert "Removed" in first.output and "discovery: false" in first.output
    assert "no device" in second.output


def test_a_removal_that_the_broker_drops_is_reported(tmp_path):
    require_mosquitto()
    (tmp_path / "acl").write_text("topic read #\n")
    with Mosquitto(tmp_path, f"allow_anonymous true\nacl_file {tmp_path / 'acl'}") as broker:
        config = load_config(write_config(tmp_path, broker.port))

        with pytest.raises(UserError, match=f"read and write {OURS}"):
            clear_discovery(config, timeout_s=0.3)


def test_a_config_without_a_broker_is_explained(tmp_path):
    config = tmp_path / "dayshape.yaml"
    config.write_text("home: {timezone: UTC}\nstate_dir: state\n")

    assert "mqtt: `home-assistant remove` needs this section" in remove(config).output
