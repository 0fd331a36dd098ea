"""A fleet server's folder, with simulated homes as the collector would have left them."""

from datetime import timedelta

import numpy as np
import yaml

from dayshape.analysis.model import current_model
from dayshape.demo.home import SimulatedHome
from dayshape.fleet.homes import SHARED_CHANNEL, FleetHomes, shared_source
from dayshape.house.catalogue import Catalogue
from dayshape.records.readings import HOUSE, SLOT_S
from dayshape.storage.history import HISTORY_FILE, HistoryWriter, deflate
from dayshape.storage.sources import derive
from tests.support.daemon import BERLIN
from tests.support.models import store_days


def server_config(folder, port=None, **mqtt):
    folder.mkdir(exist_ok=True)
    broker = {"mqtt": {"host": "127.0.0.1", "port": port, **mqtt}} if port else {}
    (path := folder / "fleet.yaml").write_text(yaml.safe_dump({"state_dir": "."} | broker))
    return path


def simulated_fleet(folder, count, days):
    """Return the server's config file and the homes' folders."""
    config, homes = server_config(folder), FleetHomes(folder)
    for seed in range(count):
        store_days(folder, days, seed=seed)
        homes.describe(gateway := f"{seed:032x}", BERLIN.key, None)
        (folder / "state" / HISTORY_FILE).rename(homes.folder_of(gateway) / HISTORY_FILE)
    return config, homes.folders()


def model_ids(folders):
    return [current_model(folder).id for folder in folders]


FAULTS = {
    "silent": lambda w: w * np.nan,
    "zero": lambda w: 0 * w,
    "stuck": lambda w: np.full_like(w, np.nanmedian(w)),
    "reversed": lambda w: -w,
    "times 10": lambda w: 10 * w,
    "times 1000": lambda w: 1000 * w,
    "a tenth": lambda w: w / 10,
    "a thousandth": lambda w: w / 1000,
}


def simulated_watts(days, end, seed=1):
    """Return a simulated home's five-minute watts, up to a time."""
    home, last = SimulatedHome(seed, BERLIN), end.astimezone(BERLIN).date()
    made = (home.day(last - timedelta(back)) for back in range(days, -1, -1))
    times_s, watts = map(np.concatenate, zip(*made, strict=True))
    return watts[times_s + SLOT_S <= end.timestamp()]


def collected_home(folder, number, watts, end, is_checked=True, zone=BERLIN.key, step_s=SLOT_S):
    """Store five-minute watts that run up to a time, NaN being a gap, and return the folder."""
    (homes := FleetHomes(folder)).describe(gateway := f"{number:032x}", zone, None)
    first_day, before = divmod(int(end.timestamp()) // SLOT_S - len(watts), 288)
    watts = np.pad(watts, (before, -(before + len(watts)) % 288), constant_values=np.nan)
    known = np.isfinite(watts := watts.reshape(-1, 288))
    columns = [np.nan_to_num(watts) / 12, known * SLOT_S, 0 * known, 0 * known, known * step_s]
    days = enumerate(np.stack(columns, axis=1).astype("f"), first_day)
    days = {day: deflate(slots.tobytes()) for day, slots in days if slots.any()}
    with HistoryWriter(homes.folder_of(gateway)) as history, history.transaction():
        for day, packed in days.items():
            history.put_packed([(day, SHARED_CHANNEL if is_checked else HOUSE, packed)])
        if is_checked:
            (catalogue := Catalogue([shared_source()])).take_zone(zone)
            derive(history, catalogue, days)
    return homes.folder_of(gateway)
