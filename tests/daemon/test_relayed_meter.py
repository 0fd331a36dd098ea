"""A meter that Home Assistant relays, on the real daemon with real Mosquitto."""

from tests.support.mosquitto import Observer, wait_for
from tests.support.rig import Rig

RELAYED = {"device": "ha-statestream", "topic": "home/meter/state", "power": {"unit": "W"}}


def test_it_goes_offline_with_home_assistant_whose_status_discovery_reads_too(mosquitto, tmp_path):
    with Observer(mosquitto.port) as observer:
        rig = Rig(tmp_path, mosquitto.port, observer, [RELAYED])
        with rig.daemon():
            observer.publish("homeassistant/status", "offline")

            def is_offline():
                rig.clock.advance(60)
                rig.clock.wait_for_a_whole_tick()
                return observer.latest("health")["sources"][0]["state"] == "offline"

            wait_for(is_offline)
