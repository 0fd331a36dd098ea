"""How many sound homes `fleet status` names, and how many with a faulty meter.

    python -m tests.benchmarks.fleet_status [train|denver] [EVERY]

Each home of the corpus, or every EVERYth, is looked at on four days as it is, and on one day
with each fault, which began 3 to 20 days before.
"""

import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from dayshape.fleet.status import home_status
from dayshape.fleet.workers import pack_home
from dayshape.records.readings import DAY_S, SLOT_S
from tests.benchmarks.homes import CORPUS, corpus_homes
from tests.benchmarks.plausibility import read_home
from tests.support.fleet import FAULTS, collected_home

DAYS = 60
ALL_FAULTS = FAULTS | {"times 5": lambda w: 5 * w, "a fifth": lambda w: w / 5}


def problems(zone, watts, end_s, step_s):
    now = datetime.fromtimestamp(end_s, UTC)
    with tempfile.TemporaryDirectory() as scratch:
        folder = collected_home(Path(scratch), 0, watts, now, zone=zone.key, step_s=step_s)
        return home_status(pack_home(folder), now).problems


def main(which="train", every="1"):
    names = list(corpus_homes("train"))
    if which == "denver":
        names = [name for name in corpus_homes("test") if name.startswith("sundance")]
    random, named, tried = np.random.default_rng(0), Counter(), Counter()
    for name in names[:: int(every)]:
        zone, first_day, watts, step_s = read_home(CORPUS / "homes" / name)
        # A sound home is one that has readings at the time, and not all of them zero.
        ends = [
            end
            for end in range(DAYS * 288, len(watts), 12)
            if (watts[end - 288 : end] > 0).mean() > 0.5
        ]
        ends = random.choice(ends, 4).tolist() if ends else []
        for end, fault in [*((end, None) for end in ends), *zip(ends[:1] * 99, ALL_FAULTS)]:  # noqa: B905
            seen, since = watts[end - DAYS * 288 : end].copy(), 12 * random.integers(72, 480)
            if fault:
                seen[-since:] = ALL_FAULTS[fault](seen[-since:])
            found = problems(zone, seen, first_day * DAY_S + end * SLOT_S, step_s)
            tried[fault] += 1
            named[fault] += bool(found)
            if bool(found) != bool(fault) and fault in (None, *FAULTS):
                print(name, fault or "sound", *found)
    for fault, count in tried.items():
        print(f"{fault or 'sound':14}{named[fault]:4} of {count} named")


if __name__ == "__main__":
    main(*sys.argv[1:])
