from datetime import date

import pytest

from dayshape.daemon.clock import DrivenClock
from tests.support.daemon import berlin_s, daemon_thread, import_simulated, write_config
from tests.support.mosquitto import Observer, wait_for


def test_announcements_change_the_forecast_and_survive_a_restart(mosquitto, tmp_path):
    config = write_config(tmp_path, mosquitto.port)
    import_simulated(config, date(2026, 6, 10), 40)
    clock = DrivenClock(berlin_s("2026-06-10 00:10"))
    with Observer(mosquitto.port) as observer:
        with daemon_thread(config, clock):
            usual_kwh = observer.latest("forecast/tomorrow")["energy_kwh"]
            observer.publish("dayshape/home/set/away", "ON", retain=True)
            observer.latest("health", lambda health: health["rejected_commands"] == 1)
            assert observer.latest("announcements")["away"] == []

            observer.publish("dayshape/home/set/extra", {"date": "2026-06-11", "kwh": 20})
            busy = observer.latest("forecast/tomorrow", lambda f: f["energy_kwh"] > usual_kwh + 1)
            assert busy["energy_kwh"] == pytest.approx(usual_kwh + 20, abs=0.05)

            observer.publish("dayshape/home/set/extra", {"date": "2026-06-11", "kwh": 0})
            observer.publish("dayshape/home/set/away", {"from": "2026-06-11", "to": "2026-06-14"})
        observer.messages.clear()
        with daemon_thread(config, clock):
            empty = observer.latest("forecast/tomorrow", lambda forecast: forecast["away"])
    assert empty["energy_kwh"] < 0.8 * usual_kwh


def test_stored_forecasts_are_scored_in_health(mosquitto, tmp_path):
    config = write_config(tmp_path, mosquitto.port)
    import_simulated(config, date(2026, 6, 10), 40)
    clock = DrivenClock(berlin_s("2026-06-10 00:01"))
    with Observer(mosquitto.port) as observer, daemon_thread(config, clock):
        promised_kwh = observer.latest("forecast/today")["energy_kwh"]
        clock.advance_to(berlin_s("2026-06-10 12:01"))
        wait_for(lambda: "T12:01" in observer.latest("forecast/today")["issued_at"])
        clock.advance_to(berlin_s("2026-06-12 05:00"))
        import_simulated(config, date(2026, 6, 12), 2)

        error = observer.latest("health", lambda h: len(h["forecast_error"]) == 2)["forecast_error"]

    used_kwh = [d["energy_kwh"] for d in observer.payloads("day") if d["date"] == "2026-06-10"]
    assert error["midnight"]["days"] == error["noon"]["days"] == 1
    assert error["midnight"]["mae_kwh"] == pytest.approx(abs(promised_kwh - used_kwh[-1]), abs=0.02)
    assert error["midnight"]["baseline_mae_kwh"] > 0
