"""Simulated homes of every sort that the page has to suit."""

from datetime import date, datetime, timedelta

import numpy as np
import yaml

from dayshape.analysis.model import encode_model, starter_model
from dayshape.config.loading import load_config
from dayshape.demo.home import SimulatedHome
from dayshape.importing.load import import_files
from dayshape.storage.history import read_history
from dayshape.storage.models import ModelStore
from dayshape.training.trainer import train_model
from tests.support.daemon import BERLIN

# The clocks go back on the day after.
NOW = datetime(2026, 10, 24, 14, 30, tzinfo=BERLIN)
TODAY = NOW.date()


def build_home(
    folder,
    days,
    *,
    until: date = TODAY,
    name="home",
    weather=True,
    step_s=900,
    edit=lambda _time, watts: watts,
    training=None,
):
    """Import the days before `until`, train if given the options to, and return the config.

    `edit` may change each reading, or drop it by returning None.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "dayshape.yaml"
    home = {"name": name, "timezone": BERLIN.key}
    path.write_text(yaml.safe_dump({"home": home, "state_dir": "state"}))
    config = load_config(path)
    files = SimulatedHome(1, BERLIN).write_history(folder, until - timedelta(days), days, step_s)
    header, *lines = files[0].read_text().splitlines()
    rows = (line.split(",") for line in lines)
    edited = ((stamp, edit(datetime.fromisoformat(stamp), float(watts))) for stamp, watts in rows)
    files[0].write_text("\n".join([header, *(f"{s},{w}" for s, w in edited if w is not None)]))
    import_files(config, files if weather else files[:1])
    if training is not None:
        with read_history(config.state_dir) as history:
            now = datetime.combine(until, NOW.timetz())
            model = train_model(history, config.home, starter_model(), now, **training)
        ModelStore(config.state_dir).install(encode_model(model))
    return config


def with_solar(time, watts):
    return round(watts - 4000 * max(np.cos((time.hour - 13) * np.pi / 11), 0) ** 2, 1)


def without(start, end):
    """Return an `edit` that drops the readings between two local times."""
    return lambda time, watts: None if start <= time.isoformat() < end else watts
