"""CPU time of the live path, on simulated readings.

python -m tests.benchmarks.intake
"""

import json
import time
from datetime import UTC, datetime

from dayshape.metering.intake import Intake
from tests.support.metering import BOTH, POWER, STAMPED, T0, config_of

MESSAGES = 20_000


def stamp(n):
    return datetime.fromtimestamp(T0 + n, UTC).isoformat()


def tasmota(n):
    energy = {"Total": 5 + n // 6 / 1000, "Today": 1.2, "Period": 0, "Power": 600, "Voltage": 230}
    return {"Time": stamp(n + 3600)[:19], "ENERGY": energy}


def shelly(n):
    phases = {f"{p}_{name}": 230.1 for p in "abc" for name in ("voltage", "current", "act_power")}
    return {"params": {"ts": T0 + n, "em:0": {**phases, "total_act_power": 600.5}}}


def dsmr(n):
    fields = {f"electricity_{way}_{t}": "70.000" for way in ("delivered", "returned") for t in "12"}
    fields |= {"electricity_currently_delivered": "0.600", "electricity_currently_returned": "0"}
    return {**fields, "electricity_delivered_1": f"{5 + n / 6000:.3f}", "timestamp": stamp(n)}


def counted(n):
    return {"t": stamp(n), "w": 600.5, "kwh": 5 + n / 6000}


CASES = {
    "bare power": (POWER, "m", lambda _n: 600.5),
    "JSON power and counter": (BOTH, "m", counted),
    "the same with its own time": (STAMPED, "m", counted),
    "tasmota": ("{device: tasmota, topic: m/SENSOR}", "m/SENSOR", tasmota),
    "shelly-gen2": ("{device: shelly-gen2, topic: m}", "m/events/rpc", shelly),
    "dsmr-reader": ("{device: dsmr-reader, topic: m}", "m", dsmr),
    "amsreader": (
        "{device: amsreader, topic: m}",
        "m",
        lambda n: {"t": T0 + n, "data": {"P": 600}},
    ),
}


def message_cost(source, topic, make):
    intake = Intake(config_of(source), None)
    payloads = [json.dumps(make(n)).encode() for n in range(MESSAGES)]
    started_s = time.process_time()
    for n, payload in enumerate(payloads):
        intake.handle(topic, payload, False, T0 + n + 0.2)
        if n % 60 == 0:
            state = intake.drain(T0 + n + 0.3).ledger_state
    return (time.process_time() - started_s) / MESSAGES * 1e6, len(state)


def main():
    print(f"{'One message a second, drains included':40}{'us CPU':>8}{'state bytes':>13}")
    for name, case in CASES.items():
        cost_us, state_bytes = min(message_cost(*case) for _ in range(3))
        print(f"{name:40}{cost_us:8.1f}{state_bytes:13}")


if __name__ == "__main__":
    main()
