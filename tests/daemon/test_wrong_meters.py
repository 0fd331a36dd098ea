"""Faulty meters reach `health` and `export`, on the real daemon with real Mosquitto."""

import time

from pytest import approx

from tests.support.daemon import daemon_process, json_lines, write_config
from tests.support.mosquitto import Observer

HOUR, DAY = 3600, 86_400


def test_faults_are_named_in_health_and_leave_gaps(mosquitto, tmp_path):
    meters = [{"device": "generic", "topic": role, "role": role} for role in ("grid", "exclude")]
    config = write_config(tmp_path, mosquitto.port, meters, "UTC")
    start_s = (int(time.time()) // DAY - 1) * DAY
    with Observer(mosquitto.port) as observer, daemon_process(config):
        observer.latest("status", lambda status: status == "online")
        for n in range(6 * 12 + 1):
            # The grid's counter jumps by 5 kWh at 01:00. The car charges from another supply.
            grid = {"power_w": 480, "total_kwh": 50.001 + n * 0.04 + 5 * (n > 12)}
            for topic, fields in ("grid", grid), ("exclude", {"power_w": 7400 * (36 <= n < 60)}):
                observer.publish(topic, {**fields, "timestamp": start_s + 300 * n})

        def names_both(health):
            text = " ".join(health["problems"])
            return "counter jumped" in text and "not behind the main meter" in text

        assert observer.latest("health", names_both)["state"] == "degraded"

    rows = json_lines("export", "-c", config, "--step", "1h")
    assert [row["energy_wh"] for row in rows[:6]] == approx([480, 480, 480, None, None, 480])
