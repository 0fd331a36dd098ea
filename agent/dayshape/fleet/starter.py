"""Rebuild the starter model from a fleet's homes."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Final

from dayshape.analysis.model import Model, current_model
from dayshape.analysis.table import load_table
from dayshape.config.loading import load_config
from dayshape.errors import UserError
from dayshape.fleet.homes import HOME_CONFIG
from dayshape.storage.history import read_history
from dayshape.training.trainer import train_starter

# All are in memory at once. Ids are random, so the first by id are a fair sample.
MAX_HOMES: Final = 50
SPAN: Final = timedelta(days=364)


def fleet_starter(folders: Sequence[Path], now: datetime) -> Model:
    """Learn from the last year of a sample of homes, each of which has a model of its own."""
    if not folders:
        raise UserError("No home has enough days to learn a starter from yet.")
    tables = []
    for folder in sorted(folders)[:MAX_HOMES]:
        config = load_config(folder / HOME_CONFIG)
        own = current_model(config.state_dir)
        first = max(own.first_date, own.last_date - SPAN)
        with read_history(config.state_dir) as history:
            tables.append(load_table(history, config.home.timezone, first, own.last_date))
    return train_starter(tables, now)
