"""How much of the public homes the plausibility rules set aside, and how much of a fault.

python -m tests.benchmarks.plausibility [--faults | --meters] [--list] [EVERY]

reads ../shared/homes and every EVERYth `train` home of the corpus. `--list` prints each stretch
that is set aside. `--faults` spoils one week of each home in each way, and prints the share of
that week which is caught. `--meters` takes the corpus's homes that have solar, a heat pump or a
car metered apart, with their grid flow worked out, through the rules between meters too.
"""

import csv
import sys
import time
from array import array
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import yaml

from dayshape.house.catalogue import Catalogue, MeterTerm, source_of
from dayshape.house.derivation import Derivation
from dayshape.house.plausibility import SourceCheck
from dayshape.metering.slots import known_s
from dayshape.records.readings import DAY_S, HOUSE, SLOT_S, SLOTS_PER_DAY, SlotDay

SHARED = Path(__file__).parents[3] / "shared"
# Each file's channel, and what it adds to the grid's flow. The car is inside the corpus's load.
APART = {"solar": ("solar/roof", -1), "heat_pump": ("part:heat/pump", 0), "car": ("exclude/car", 0)}
FAULTS = {
    "zero": lambda w: 0 * w,
    "stuck": lambda w: np.full_like(w, w[np.argmax(w > 0)]),
    "reversed": lambda w: -w,
    "times 10": lambda w: 10 * w,
    "times 1000": lambda w: 1000 * w,
    "a tenth": lambda w: w / 10,
    "a thousandth": lambda w: w / 1000,
}


def folders(every):
    if not SHARED.is_dir():
        raise SystemExit("The public data sets are not in ../shared.")
    with (SHARED / "corpus" / "index.csv").open() as index:
        train = [row["name"] for row in csv.DictReader(index) if row["use"] == "train"]
    yield from sorted((SHARED / "homes").iterdir())
    yield from (SHARED / "corpus" / "homes" / name for name in train[::every])


def read_home(folder, name="meter"):
    """Return the zone, the first UTC day, the watts of each slot from then, and their step."""
    rows = pd.read_csv(folder / f"{name}.csv.gz")
    times_s = pd.DatetimeIndex(pd.to_datetime(rows.timestamp, utc=True, format="ISO8601"))
    times_s = times_s.as_unit("s").asi8
    step_s, first_day = int(np.median(np.diff(times_s))), int(times_s[0] // DAY_S)
    slots = (times_s - first_day * DAY_S) // SLOT_S
    size = (slots[-1] // SLOTS_PER_DAY + 2) * SLOTS_PER_DAY
    sums, counts = np.zeros(size), np.zeros(size)
    for later in range(max(step_s // SLOT_S, 1)):
        sums += np.bincount(slots + later, rows.power_w, size)
        counts += np.bincount(slots + later, minlength=size)
    zone = ZoneInfo(yaml.safe_load((folder / "about.yaml").read_text())["timezone"])
    return zone, first_day, sums / np.where(counts, counts, np.nan), step_s


def reader(first_day, watts, step_s):
    known = ~np.isnan(watts).reshape(-1, SLOTS_PER_DAY)
    columns = [np.nan_to_num(watts).reshape(known.shape) / 12, known * SLOT_S, 0 * known, 0 * known]
    columns = np.stack([*columns, known * step_s], axis=1).astype(np.float32)

    def read(day):
        if 0 <= day - first_day < len(columns):
            return SlotDay(*(array("f", one.tobytes()) for one in columns[day - first_day]))
        return None

    return read


def judge(zone, first_day, watts, step_s, days=None):
    """Return which known slots are set aside, and the doubts."""
    known, read = ~np.isnan(watts).reshape(-1, SLOTS_PER_DAY), reader(first_day, watts, step_s)
    check, doubts, aside = SourceCheck("It", "grid", zone, read), {}, np.zeros_like(known)
    for day in days or range(len(known)):
        slots, found = check.believed(first_day + day)
        if found:
            aside[day] = known[day] & (np.array(slots.covered_s) == 0)
            doubts |= {(one.kind, one.start_s): one for one in found}
    return aside.ravel(), list(doubts.values())


def false_alarms(homes, listing):
    slots, total, cpu_s = Counter(), 0, 0
    for name, (zone, first_day, watts, step_s) in homes:
        started_s = time.process_time()
        aside, doubts = judge(zone, first_day, watts, step_s)
        cpu_s += time.process_time() - started_s
        total += np.isfinite(watts).sum()
        for one in doubts:
            span = slice(*((s - first_day * DAY_S) // SLOT_S for s in (one.start_s, one.end_s)))
            count, aside[span] = aside[span].sum(), False
            slots[one.kind] += count
            if listing:
                start = datetime.fromtimestamp(one.start_s, UTC)
                print(f"{name:24}{start:%F %R}{count / 12:7.0f} h  {one.text.split(', so')[0]}")
    print(
        f"{total / 12:,.0f} hours, {cpu_s / total * SLOTS_PER_DAY * 1e6:.0f} us a day. Set aside:"
    )
    for kind, count in [*slots.most_common(), ("all", slots.total())]:
        print(f"{kind:12}{count / total:9.3%}")


def faults_caught(homes):
    shares, rng = {name: [] for name in FAULTS}, np.random.default_rng(0)
    for _, (zone, first_day, watts, step_s) in homes:
        if len(watts) < 60 * SLOTS_PER_DAY:
            continue
        start = 12 * rng.integers(30 * 24, len(watts) // 12 - 10 * 24)
        week, day = slice(start, start + 7 * SLOTS_PER_DAY), int(start // SLOTS_PER_DAY)
        if (watts[week] > 0).mean() < 0.9:
            continue
        for name, spoil in FAULTS.items():
            spoilt = watts.copy()
            spoilt[week] = spoil(watts[week])
            aside, _ = judge(zone, first_day, spoilt, step_s, range(day, day + 8))
            shares[name].append(aside[week].sum() / np.isfinite(spoilt[week]).sum())
    for name, found in shares.items():
        print(f"{name:14}{np.mean(found):6.0%} of the hours, in {len(found)} homes")


def between_meters(every, listing):
    """Print the share of house load that is set aside, as metered and with solar misread."""
    homes = sorted({path.parent for path in SHARED.glob("corpus/homes/*/solar.csv.gz")})[::every]
    for factor in (1, 10, 0.1, -1):
        lost = total = 0
        for folder in homes:
            zone, first_day, load_w, step_s = read_home(folder)
            flows = {"grid/main": load_w}
            for name, (channel, sign) in APART.items():
                if (folder / f"{name}.csv.gz").exists():
                    _, own_day, watts, _ = read_home(folder, name)
                    index = np.arange(len(load_w)) + (first_day - own_day) * SLOTS_PER_DAY
                    inside = (index >= 0) & (index < len(watts))
                    flows[channel] = np.where(inside, watts[index * inside], np.nan)
                    flows["grid/main"] = flows["grid/main"] + sign * flows[channel]
            # A fault is looked for where it matters, and in a sample of the days.
            counts = ~np.isnan(sum(flows.values())) & ((factor == 1) | (flows["solar/roof"] > 200))
            flows["solar/roof"] = flows["solar/roof"] * factor
            readers = {name: reader(first_day, watts, step_s) for name, watts in flows.items()}
            catalogue = Catalogue()
            for channel in flows:
                source = catalogue.add(source_of(channel))
                source.zone, source.terms = zone.key, [MeterTerm(0, 0)]

            def channels(day, readers=readers):
                return {name: slots for name, read in readers.items() if (slots := read(day))}

            derivation, aside = Derivation(catalogue, channels), 0
            for n, wanted in list(enumerate(counts.reshape(-1, SLOTS_PER_DAY)))[
                :: 1 if factor == 1 else 30
            ]:
                house = derivation.series(first_day + n).get(HOUSE) or SlotDay()
                total += wanted.sum()
                aside += (gone := (wanted & (np.array(known_s(house)) == 0)).sum())
                if listing and gone and factor == 1:
                    texts = [
                        one.text.split(" are set")[0] for _, one in derivation.doubts(first_day + n)
                    ]
                    print(f"{folder.name:16}{gone / 12:4.0f} h  {texts}")
            lost += aside
        hours = f"{total / 12:,.0f} hours in {len(homes)} homes"
        print(f"solar times {factor:<4}{lost / total:9.3%} of {hours}")


if __name__ == "__main__":
    every = next((int(word) for word in sys.argv[1:] if word.isdigit()), 1)
    homes = ((folder.name, read_home(folder)) for folder in folders(every))
    if "--meters" in sys.argv:
        between_meters(every, "--list" in sys.argv)
    elif "--faults" in sys.argv:
        faults_caught(homes)
    else:
        false_alarms(homes, "--list" in sys.argv)
