"""Whatever a user does, in any order, each hour holds the energy that was true, or a gap.

The model knows what every meter really saw, which of them were configured in each hour, and what
each import and correction says. It knows nothing of slots, terms or layers.
"""

import os
import random
from itertools import product
from typing import NamedTuple

import pytest
from msgspec.structs import astuple

from dayshape.records.readings import DAY_S, HOUR_S
from tests.support.recording import START_S, Gateway, counter, iso, meter, sun, uneven

SEEDS = int(os.environ.get("DAYSHAPE_SEQUENCES", "8"))
WHOLE_HOUR_S = HOUR_S - 1
L1, L2, SUN = uneven(700), uneven(400, seed=5), sun(500)


def car(time_s):
    return 7000 * (time_s // HOUR_S % 48 in (2, 3))


def first_phase(time_s):
    return L1(time_s) + car(time_s) - SUN(time_s) + 300


LOADS = {"l1": first_phase, "l2": L2, "l2b": L2, "pv": SUN, "pvb": SUN, "car": car, "carb": car}
SIGNS = {"grid": 1, "solar": 1, "exclude": -1}


class Hour(NamedTuple):
    wh: float
    covered_s: float
    known_s: float

    @classmethod
    def of(cls, day, hour):
        measured_wh, covered_s, bridged_wh, bridged_s, _ = (
            sum(column[hour * 12 : hour * 12 + 12]) for column in astuple(day)
        )
        return cls(measured_wh + bridged_wh, covered_s, covered_s + bridged_s)


class Run:
    def __init__(self, folder, seed):
        self.random, self.home = random.Random(seed), Gateway(folder, LOADS)
        self.kinds = {topic: self.random.choice([meter, counter, counter]) for topic in LOADS}
        # A counter alone cannot tell when, in a long rest, its first step was taken.
        self.kinds |= dict.fromkeys(["car", "carb", "pv"], meter)
        self.roles = {"l1": "grid"}
        self.roles_by_hour, self.recorded = [], set()
        self.distorted = set()  # hours in which a change has made a spread total untrue
        self.changes = []  # ("import", name, role, hours, Wh by hour) or ("laid", names, hours, by)
        self.outages = []  # the hours over which a counter may have been spread
        self.log = []
        self.restart()

    def true_wh(self, role, hour, roles):
        topics = [topic for topic, own in roles.items() if own == role]
        return sum(LOADS[topic](START_S + hour * HOUR_S) for topic in topics) if topics else None

    def pass_time(self, hours):
        first = len(self.roles_by_hour)
        self.roles_by_hour += [dict(self.roles)] * hours
        if self.home.recorder:
            self.recorded.update(range(first, first + hours))
        self.home.run(hours)

    # What a user does

    def record(self):
        self.pass_time(self.random.randint(3, 30))

    def restart(self):
        self.home.start(*(self.kinds[topic](topic, role) for topic, role in self.roles.items()))
        self.pass_time(2)

    def outage(self):
        self.home.stop()
        first = len(self.roles_by_hour)
        self.pass_time(self.random.randint(1, 20))
        self.outages.append(range(first, len(self.roles_by_hour)))
        self.restart()

    def edit_config(self):
        topic, roles = self.random.choice(
            [("l2", ["grid"]), ("pv", ["solar"]), ("car", ["exclude", "exclude", "grid"])]
        )
        self.roles = {name: role for name, role in self.roles.items() if not name.startswith(topic)}
        if self.random.random() < 0.75:
            self.roles[topic + self.random.choice(["", "b"])] = self.random.choice(roles)
        self.restart()

    def clock_leaps(self):
        self.home.clock.wrong_by_s = self.random.choice([-3, 2, 20, 400]) * DAY_S
        self.home.run(1 / 12)
        reboots = self.random.random() < 0.5
        if reboots:
            self.home.stop()
        self.home.clock.wrong_by_s = 0
        if reboots:
            self.home.start()
        self.home.run(11 / 12)
        self.outages.append(range(len(self.roles_by_hour), len(self.roles_by_hour) + 1))
        self.roles_by_hour.append(dict(self.roles))

    def import_file(self):
        role, hours = self.random.choice(["grid", "grid", "solar"]), self.stretch()
        factor, name = self.random.choice([1, 1, 1, 1.5]), f"file{len(self.log)}.csv"
        # A solar file is of whole days, or its end would look like an inverter that went to sleep.
        if role == "solar":
            hours = range(hours.start // 24 * 24, (hours.stop - 1) // 24 * 24 + 24)
        every = self.roles_by_hour if role == "grid" else [{"pv": "solar"}] * hours.stop
        by_hour = {hour: factor * self.true_wh(role, hour, every[hour]) for hour in hours}
        times_s = [START_S + hour * HOUR_S for hour in hours]
        path = self.home.write(name, lambda s: by_hour[(s - START_S) // HOUR_S], times_s)
        replace = ["--replace"] * (factor != 1)
        if replace:
            self.distorted.update(hours)
        self.home.attempt("import", path, "--kind", "interval", "--role", role, *replace)
        if name in [source["name"] for source in self.home.sources()]:
            self.changes.append(("import", name, role, by_hour))

    def correct(self):
        sources = [one for one in self.home.sources() if one["kind"] != "set aside"]
        hours, source = self.stretch(), self.random.choice(sources)
        by, chosen = self.random.choice([None, None, 1.25, 0.8]), ["--source", source["id"]]
        names = {(source["name"], source["role"])}
        if by is None and self.random.random() < 0.3:
            chosen, names = [], {(one["name"], one["role"]) for one in sources}
        since, until = (iso(START_S + hour * HOUR_S) for hour in (hours.start, hours.stop))
        words = ["forget"] if by is None else ["scale", "--by", by]
        words += [*chosen, "--since", since, "--until", until, "--yes"]
        if self.home.attempt("history", *words).exit_code == 0:
            self.changes.append(("laid", names, hours, by))
            self.distorted.update(hours)

    def undo(self):
        if self.changes:
            self.home.command("history", "undo", "--yes")
            self.changes.pop()

    def stretch(self):
        stop = self.random.randint(2, len(self.roles_by_hour))
        return range(max(stop - self.random.randint(3, 40), 0), stop)

    # The model

    def as_corrected(self, name, role, hour, wh):
        for kind, names, hours, by in self.changes:
            if kind == "laid" and (name, role) in names and hour in hours:
                wh = None if by is None or wh is None else wh * by
        return wh

    def accounts_wh(self, role, hour):
        """Return what each account of a role says. A role that nothing measures adds nothing."""
        time_s, roles = START_S + hour * HOUR_S, self.roles_by_hour[hour]
        live = [
            self.as_corrected(topic, role, hour, LOADS[topic](time_s))
            for topic in roles
            if roles[topic] == role
        ]
        files = [
            self.as_corrected(name, role, hour, by_hour[hour])
            for kind, name, own, by_hour in self.changes
            if kind == "import" and own == role and hour in by_hour
        ]
        accounts = [wh for wh in files if wh is not None]
        if live and None not in live:
            accounts.append(sum(live))
        if role != "grid" and (
            not (live or accounts) or not (SUN if role == "solar" else car)(time_s)
        ):
            accounts.append(0)
        return [SIGNS[role] * wh for wh in accounts]

    def check_total(self, stored, hours):
        """Accounts may take turns within an hour, but never add up to more than any."""
        allowed = [
            [sum(one) for one in product(*(self.accounts_wh(role, hour) for role in SIGNS))]
            for hour in hours
        ]
        stored_wh = sum(stored[hour].wh for hour in hours)
        assert all(allowed), (hours, stored_wh, self.log)
        least_wh, most_wh = sum(map(min, allowed)), sum(map(max, allowed))
        assert least_wh - 2 <= stored_wh <= most_wh + 2, (hours, self.log)

    def check(self):
        """Return the hours that are measured. A spread total is checked over its whole outage."""
        count = len(self.roles_by_hour)
        stored = [
            Hour.of(day, hour) for day in self.home.days(count // 24 + 30) for hour in range(24)
        ]
        assert not any(hour.known_s for hour in stored[count + 1 :]), self.log
        measured = {hour for hour in range(count) if stored[hour].covered_s > WHOLE_HOUR_S}
        known = {hour for hour in range(count) if stored[hour].known_s > WHOLE_HOUR_S}
        for hour in measured | known.difference(*self.outages):
            self.check_total(stored, [hour])
        for hours in self.outages:
            if known.issuperset(hours) and self.distorted.isdisjoint(hours):
                self.check_total(stored, hours)
        return measured


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_sequence_leaves_the_true_energy_or_a_gap(tmp_path, seed):
    run = Run(tmp_path, seed)
    steps = [run.record, run.edit_config, run.import_file, run.correct, run.outage] * 2
    steps += [run.restart, run.clock_leaps, run.undo]

    for step in run.random.choices(steps, k=16):
        run.log.append((step.__name__, len(run.roles_by_hour)))
        step()
        run.check()
    while run.changes:
        run.undo()
    run.distorted.clear()
    run.home.stop()

    assert run.recorded - run.check() == set()
