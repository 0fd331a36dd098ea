"""How much of the public homes the plausibility rules set aside, and how much of a fault.

python -m tests.benchmarks.plausibility [--faults | --meters] [--list] [EVERY]

reads ../shared/homes and every EVERYth `train` home of the corpus. `--list` prints each stretch
that is set aside. `--faults` spoils one week of each home in each way, and prints the share of
that week which is caught. `--meters` takes the corpus's homes that have solar, a heat pump or a
car metered apart, with their grid flow worked out, through the rules between meters too. Its
rows for a battery and a car add a simulated one of each to those homes.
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
GRID, SOLAR, BATTERY, CAR = "grid/main", "solar/roof", "battery/cellar", "exclude/car"
# Each file's channel, and what it adds to the grid's flow. The car is inside the corpus's load.
APART = {"solar": (SOLAR, -1), "heat_pump": ("part:heat/pump", 0), "car": (CAR, 0)}
MISREAD = [
    *((SOLAR, factor) for factor in (1, 2, 3, 10, 0.1, -1)),
    *((BATTERY, factor) for factor in (1, 0.1)),
    (CAR, 0.1),
]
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


def read_flows(folder):
    """Return a home's zone, first UTC day and step, and the watts of each channel."""
    zone, first_day, load_w, step_s = read_home(folder)
    flows = {GRID: load_w}
    for name, (channel, sign) in APART.items():
        if (folder / f"{name}.csv.gz").exists():
            _, own_day, watts, _ = read_home(folder, name)
            index = np.arange(len(load_w)) + (first_day - own_day) * SLOTS_PER_DAY
            inside = (index >= 0) & (index < len(watts))
            flows[channel] = np.where(inside, watts[index * inside], np.nan)
            flows[GRID] = flows[GRID] + sign * flows[channel]
    return zone, first_day, step_s, flows


def with_battery_and_car(flows):
    """Add a simulated car that charges every third night, and a battery of 10 kWh and 5 kW."""
    hours = np.arange(len(flows[GRID])) // 12
    car_w = 7000.0 * (hours % 72 // 3 == 2)
    grid_w, stored_wh, battery_w = flows[GRID] + car_w, 0, []
    for watts in np.nan_to_num(grid_w[::12]).tolist():
        battery_w.append(max(min(watts, 5000, stored_wh), -5000, stored_wh - 10_000))
        stored_wh -= battery_w[-1]
    battery_w = np.repeat(battery_w, 12)
    return flows | {GRID: grid_w - battery_w, BATTERY: battery_w, CAR: car_w + flows.get(CAR, 0)}


def set_aside(home, flows, counts, every_day, listing):
    """Return how many of the slots that count are set aside, and how many count."""
    name, zone, first_day, step_s = home
    readers = {channel: reader(first_day, watts, step_s) for channel, watts in flows.items()}
    catalogue, aside, total = Catalogue(), 0, 0
    for channel in flows:
        source = catalogue.add(source_of(channel))
        source.zone, source.terms = zone.key, [MeterTerm(0, 0)]

    def channels(day):
        return {channel: slots for channel, read in readers.items() if (slots := read(day))}

    derivation = Derivation(catalogue, channels)
    for day, wanted in list(enumerate(counts.reshape(-1, SLOTS_PER_DAY), first_day))[::every_day]:
        house = derivation.series(day).get(HOUSE) or SlotDay()
        gone = (wanted & (np.array(known_s(house)) == 0)).sum()
        aside, total = aside + gone, total + wanted.sum()
        if listing and gone:
            texts = [one.text.split(" are set")[0] for _, one in derivation.doubts(day)]
            print(f"{name:16}{gone / 12:4.0f} h  {texts}")
    return np.array([aside, total])


def between_meters(folders, listing):
    """Print the share of house load that is set aside, as metered and with one meter misread."""
    slots = dict.fromkeys(MISREAD, 0)
    for folder in folders:
        *home, metered = read_flows(folder)
        simulated = with_battery_and_car(metered)
        for channel, factor in MISREAD:
            flows = metered if channel == SOLAR else simulated
            # A fault is looked for where it matters, and in a sample of the days.
            is_sound = factor == 1
            counts = ~np.isnan(sum(flows.values())) & (is_sound | (abs(flows[channel]) > 200))
            flows = flows | {channel: flows[channel] * factor}
            slots[channel, factor] += set_aside(
                (folder.name, *home), flows, counts, 1 if is_sound else 31, listing and is_sound
            )
    for (channel, factor), (aside, total) in slots.items():
        hours = f"{total / 12:,.0f} hours in {len(folders)} homes"
        print(f"{channel:16}times {factor:<4}{aside / total:9.3%} of {hours}")


if __name__ == "__main__":
    every = next((int(word) for word in sys.argv[1:] if word.isdigit()), 1)
    homes = ((folder.name, read_home(folder)) for folder in folders(every))
    if "--meters" in sys.argv:
        sunny = sorted(path.parent for path in SHARED.glob("corpus/homes/*/solar.csv.gz"))
        is_train = set(folders(1)).__contains__
        for use, wanted in (("train", True), ("test", False)):
            print(f"The corpus's {use} homes")
            own = [folder for folder in sunny if is_train(folder) == wanted]
            between_meters(own[::every], "--list" in sys.argv)
    elif "--faults" in sys.argv:
        faults_caught(homes)
    else:
        false_alarms(homes, "--list" in sys.argv)
