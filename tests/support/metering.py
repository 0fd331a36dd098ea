"""Made-up meters: on a real broker, or driving an intake with a store behind it."""

import json
import threading
from contextlib import contextmanager
from pathlib import Path

from dayshape.config.loading import parse_config
from dayshape.metering.intake import Intake
from dayshape.records.readings import DAY_S, SLOT_S, SlotDay
from tests.support.mosquitto import Observer

# Midnight UTC at the start of 2026-01-15.
T0 = 1_768_435_200
HEAD = "home: {timezone: Europe/Berlin}\nstate_dir: state\n"

POWER = "{topic: m, power: {unit: W}}"
COUNTER = "{topic: m, energy: {unit: kWh}}"
BOTH = "{topic: m, power: {field: w, unit: W}, energy: {field: kwh, unit: kWh}, partial: true}"
STAMPED = BOTH[:-1] + ", time: {field: t}}"
MAINS = ("tele/mains/SENSOR", {"ENERGY": {"Total": 1234.5, "Power": 432}})


@contextmanager
def publishing(broker, *messages):
    """Repeat (topic, payload) pairs on a real broker, as devices would."""
    done = threading.Event()
    with Observer(broker.port) as devices:

        def repeat():
            while not done.wait(0.05):
                devices.publish_all(messages)

        thread = threading.Thread(target=repeat)
        thread.start()
        try:
            yield devices
        finally:
            done.set()
            thread.join()


def config_of(source, kind="meter", folder=Path()):
    return parse_config(f"{HEAD}{kind}: [{source}]", folder / "dayshape.yaml")


def column(days, name, start_s=None, end_s=None):
    """Return one column's values, for the slots that start within a span."""
    return [
        value
        for day, slots in sorted(days.items())
        for slot, value in enumerate(getattr(slots, name))
        if (start_s is None or start_s <= day * DAY_S + slot * SLOT_S)
        and (end_s is None or day * DAY_S + slot * SLOT_S < end_s)
    ]


def energy_wh(days, *span):
    return sum(column(days, "measured_wh", *span)) + sum(column(days, "bridged_wh", *span))


class Gateway:
    """Times count from T0."""

    def __init__(self, source, kind="meter"):
        self.config = config_of(source, kind)
        self.days, self.weather, self.forecast = {}, {}, {}
        self.state = None
        self.restart()

    def restart(self):
        """As after kill -9: whatever was not drained is gone."""
        self.intake = Intake(self.config, self.state)

    def send(self, at_s, payload, topic="m", retained=False):
        if not isinstance(payload, bytes):
            payload = (payload if isinstance(payload, str) else json.dumps(payload)).encode()
        self.intake.handle(topic, payload, retained, T0 + at_s)

    def send_every(self, step_s, payloads, start_s=0, topic="m"):
        for n, payload in enumerate(payloads):
            self.send(start_s + n * step_s, payload, topic)
            self.drain(start_s + n * step_s)
        return self

    def drain(self, at_s, *, mid_burst=False):
        """As the daemon does, drain again if readings were waiting for the end of their burst."""
        batch = self.intake.drain(T0 + at_s)
        for (day, _), change in batch.changes.items():
            self.days.setdefault(day, SlotDay()).add(change)
        self.weather |= {hour.start_s - T0: hour for hour in batch.weather}
        self.forecast |= {hour.start_s - T0: hour for hour in batch.weather_forecast}
        self.state = batch.ledger_state
        return self.drain(at_s) if self.intake.has_late_readings and not mid_burst else self

    def slots(self, name, *span):
        return column(self.days, name, *(T0 + edge for edge in span))

    def wh(self, *span):
        return energy_wh(self.days, *(T0 + edge for edge in span))

    def covered_s(self, *span):
        return sum(self.slots("covered_s", *span))

    def bridged_s(self, *span):
        return sum(self.slots("bridged_s", *span))

    def health(self, at_s):
        return self.intake.health(T0 + at_s)[0]
