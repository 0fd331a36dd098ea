"""EMHASS's own code plans on the curve that the daemon publishes: `make test-emhass`."""

import asyncio
import json
import logging
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import emhass
import pytest
import time_machine
from emhass import command_line, utils

from dayshape.daemon.clock import DrivenClock
from dayshape.records.readings import midnight_s
from tests.support.daemon import daemon_thread, import_simulated, write_config
from tests.support.mosquitto import Observer, free_port

log = logging.getLogger("emhass")


async def emhass_plan(folder, zone, watts, step_minutes, **repeated):
    """Do what EMHASS does for a POST to either recipe's action, with its default settings."""
    package = Path(emhass.__file__).parent
    paths = {
        "data_path": folder,
        "root_path": package,
        "defaults_path": package / "data" / "config_defaults.json",
        "associations_path": package / "data" / "associations.csv",
    }
    # Without a token it asks Home Assistant nothing, and given the sun it fetches no weather.
    secrets = {"hass_url": f"http://127.0.0.1:{free_port()}/", "long_lived_token": ""}
    secrets |= {"time_zone": zone.key, "Latitude": 50, "Longitude": 10, "Altitude": 0}
    posted = {"load_power_forecast": watts, "pv_power_forecast": [0] * 100, **repeated}
    config = await utils.build_config(paths, log, paths["defaults_path"])
    config |= {"optimization_time_step": step_minutes, "weather_forecast_method": "list"}
    params = await utils.build_params(paths, secrets, config, log)
    action = "naive-mpc-optim" if repeated else "dayahead-optim"
    inputs = await command_line.set_input_data_dict(
        paths, "profit", json.dumps(params), json.dumps(posted), action, log
    )
    optimise = command_line.naive_mpc_optim if repeated else command_line.dayahead_forecast_optim
    return await optimise(inputs, log, debug=True)


@pytest.mark.parametrize(
    ("zone_name", "local_time", "step_minutes", "steps"),
    [
        ("Europe/Berlin", "2026-06-10 13:05", 30, 48),
        ("Europe/Berlin", "2026-06-10 23:50", 15, 96),
        ("Europe/Berlin", "2026-03-28 12:05", 30, 46),
        ("Europe/Berlin", "2026-03-29 00:05", 30, 46),
        ("Europe/Berlin", "2026-10-24 12:05", 30, 50),
        ("Europe/Berlin", "2026-10-25 00:05", 60, 25),
        ("Australia/Adelaide", "2026-04-04 18:05", 30, 50),
    ],
)
def test_emhass_plans_on_our_values(
    mosquitto, tmp_path, monkeypatch, caplog, zone_name, local_time, step_minutes, steps
):
    zone = ZoneInfo(zone_name)
    now = datetime.fromisoformat(local_time).replace(tzinfo=zone)
    monkeypatch.delenv("SUPERVISOR_TOKEN", raising=False)
    config = write_config(tmp_path, mosquitto.port, zone=zone_name)
    import_simulated(config, now.date(), 40)
    with Observer(mosquitto.port) as observer, daemon_thread(config, DrivenClock(now.timestamp())):
        watts = observer.latest("forecast/curve")["load_power_forecast"]
        days = [observer.latest(f"forecast/{day}") for day in ("today", "tomorrow")]

    with time_machine.travel(now.timestamp()):
        plan = asyncio.run(emhass_plan(tmp_path, zone, watts, step_minutes))
        repeated = {"prediction_horizon": 24, "soc_init": 0.55}
        again = asyncio.run(emhass_plan(tmp_path, zone, watts, step_minutes, **repeated))

    hourly_kwh = [kwh for day in days for kwh in day["hourly_kwh"]]
    hours = [int(at.timestamp() - midnight_s(now.date(), zone)) // 3600 for at in plan.index]
    assert len(plan) == steps
    assert plan["P_Load"].tolist() == pytest.approx([1000 * hourly_kwh[n] for n in hours], abs=0.5)
    assert again["P_Load"].tolist() == plan["P_Load"].tolist()[:24]
    assert set(plan["optim_status"]) == {"Optimal"}
    assert [one.message for one in caplog.records if one.levelno >= logging.WARNING] == []
