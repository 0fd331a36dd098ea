"""A fleet server's folder, with simulated homes as the collector would have left them."""

import yaml

from dayshape.analysis.model import current_model
from dayshape.fleet.homes import FleetHomes
from dayshape.storage.history import HISTORY_FILE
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
