"""The daemon's recording parts without a broker or a process, and the commands beside them."""

import json
from datetime import UTC, datetime

from click.testing import CliRunner

from dayshape.cli.main import dayshape
from dayshape.config.loading import load_config
from dayshape.daemon.clock import Clock
from dayshape.daemon.inbox import Inbox
from dayshape.daemon.recorder import SAVED_AT_STATE, Recorder
from dayshape.metering.intake import Intake
from dayshape.records.readings import DAY_S, HOUR_S, HOUSE, SLOT_S
from dayshape.storage.history import LEDGER_STATE, has_history, read_history

START_S = int(datetime(2025, 6, 2, tzinfo=UTC).timestamp())


def iso(time_s):
    return datetime.fromtimestamp(time_s, UTC).isoformat()


def uneven(mean_w, seed=0):
    """Return a load that differs from hour to hour, with the same energy every day."""
    shares = [0.5 + (7 * hour + seed) % 24 / 23 for hour in range(24)]
    return lambda time_s: mean_w * shares[int(time_s) // HOUR_S % 24]


def sun(peak_w):
    return lambda time_s: max(peak_w * (1 - abs(int(time_s) // HOUR_S % 24 - 12) / 6), 0)


def meter(topic, role="grid", **keys):
    return {"topic": topic, "role": role, "power": {"field": "w", "unit": "W"}, **keys}


def counter(topic, role="grid", **keys):
    return {"topic": topic, "role": role, "energy": {"field": "wh", "unit": "Wh"}, **keys}


class SteppedClock(Clock):
    def __init__(self):
        self.true_s, self.wrong_by_s, self.is_trusted, self.is_awaited = START_S, 0, False, False

    def now_s(self):
        return self.true_s + self.wrong_by_s

    def steady_s(self):
        return self.true_s

    def is_about_to_be_set(self):
        return self.is_awaited

    def is_synchronised(self):
        return self.is_trusted


class Gateway:
    """`loads` gives each topic's watts at a time, or None while it is silent."""

    def __init__(self, folder, loads=None):
        folder.mkdir(exist_ok=True)
        self.folder, self.loads, self.clock = folder, loads or {}, SteppedClock()
        self.path, self.state_dir = folder / "dayshape.yaml", folder / "state"
        self.totals_wh, self.recorder = {}, None
        self.configure()

    def configure(self, *meters):
        settings = {"home": {"timezone": "UTC"}, "state_dir": "state", "meter": meters}
        self.path.write_text(json.dumps({**settings, "mqtt": {"host": "127.0.0.1", "port": 1}}))

    def start(self, *meters):
        self.stop()
        if meters:
            self.configure(*meters)
        config = load_config(self.path)
        self.topics = [source.topic for source in config.meter]
        self.recorder = Recorder(config, self.clock.now_s())
        intake = Intake(config, self.recorder.state(LEDGER_STATE))
        self.inbox = Inbox(intake, self.clock, self.recorder)
        self._report()

    def stop(self):
        if self.recorder:
            self.inbox.stop_waiting()
            self.inbox.set_connected(False)
            self._save()
            self.recorder.close()
            self.recorder = None

    def run(self, hours, step_s=SLOT_S):
        for _ in range(round(hours * HOUR_S / step_s)):
            for topic, load in self.loads.items():
                wh = (load(self.clock.true_s) or 0) * step_s / HOUR_S
                self.totals_wh[topic] = self.totals_wh.get(topic, 0) + wh
            self.clock.true_s += step_s
            if self.recorder:
                self._report()
                if self.clock.true_s % (12 * HOUR_S) == 0 and not self.inbox.is_holding:
                    self._save()
        if self.recorder and not self.inbox.is_holding:
            self._save()

    def _report(self):
        self.inbox.tick()
        for topic in self.topics:
            if (watts := self.loads[topic](self.clock.true_s)) is not None:
                reading = {"w": watts, "wh": 1e6 + self.totals_wh.get(topic, 0)}
                self.inbox.handle(topic, json.dumps(reading).encode(), False)

    def _save(self):
        self.recorder.add(self.inbox.drain())
        self.recorder.put_state(SAVED_AT_STATE, b"%d" % (self.clock.now_s() - 60))
        if self.recorder.save(self.clock.now_s()) is None:
            assert self.recorder.keep_crash_copy()

    def attempt(self, *arguments, answer=None):
        words = [*map(str, arguments), "-c", str(self.path)]
        return CliRunner().invoke(dayshape, words, input=answer, catch_exceptions=False)

    def command(self, *arguments):
        result = self.attempt(*arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    def sources(self):
        return [json.loads(line) for line in self.command("history", "list", "--json").splitlines()]

    def write(self, name, load, times_s, step_s=HOUR_S):
        """Write a file of a load's energy in the steps that begin at these times."""

        def wh(start_s):
            return sum(map(load, range(start_s, start_s + step_s, SLOT_S))) * SLOT_S / HOUR_S

        rows = (f"{iso(s)},{iso(s + step_s)},{wh(s):.4f}\n" for s in times_s)
        (self.folder / name).write_text("start,end,energy_wh\n" + "".join(rows))
        return self.folder / name

    def load(self, name, load, days, *options, step_s=HOUR_S):
        times_s = range(START_S + days.start * DAY_S, START_S + days.stop * DAY_S, step_s)
        path = self.write(name, load, times_s, step_s)
        return self.command("import", path, "--kind", "interval", *options)

    def days(self, count, series=HOUSE):
        if not has_history(self.state_dir):
            return []
        with read_history(self.state_dir) as history:
            return [history.slots(series, START_S // DAY_S + day) for day in range(count)]

    def daily_kwh(self, count, series=HOUSE):
        totals_wh = (sum(day.measured_wh) + sum(day.bridged_wh) for day in self.days(count, series))
        return [round(wh / 1000, 1) for wh in totals_wh]
